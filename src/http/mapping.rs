//! What a request says of how its rows are to be read.

use bdpl::Mapping;
use serde_json::{Map, Value, json};

use super::request::{Request, bad_request};
use crate::platform::Problem;

/// As the command line names them.
const PARAMETERS: [&str; 13] = [
    "vocab",
    "type",
    "time-column",
    "time-format",
    "time-zone",
    "map",
    "separator",
    "decimal",
    "header-line",
    "columns",
    "rows",
    "encoding",
    "on-error",
];

impl Request {
    /// From its parameters and its charset. The route takes the `others` too.
    pub fn mapping(&mut self, others: &[&str]) -> Result<Mapping, Problem> {
        self.parameters.iter_mut().for_each(|(name, _)| *name = name.replace('_', "-"));
        self.allow_only(&[others, &PARAMETERS].concat())?;
        let mut fields = Map::new();
        for (name, text) in PARAMETERS.iter().filter_map(|name| Some((*name, self.parameter(name)?))) {
            let value = match name {
                "time-column" => self.all(name).collect(),
                "columns" => text.split(',').collect(),
                "header-line" => json!(self.number::<u64>(name)?),
                // The `+` of an offset that was not escaped arrives as a space.
                "time-zone" => text.replace(' ', "+").into(),
                _ => Value::from(text),
            };
            fields.insert(name.replace('-', "_"), value);
        }
        let mapping: Mapping = serde_json::from_value(fields.into())
            .map_err(|error| bad_request(format!("a parameter will not do: {error}")))?;
        // Clients say UTF-8 of any file, and that is the first guess anyway.
        let charset = self.charset().filter(|name| !name.eq_ignore_ascii_case("utf-8"));
        Ok(Mapping { encoding: mapping.encoding.clone().or(charset), ..mapping })
    }
}
