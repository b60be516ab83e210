//! What a request says of how its rows are to be read.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use bdpl_tables::{GivenType, Mapping};
use serde_json::{Map, Value, json};

use super::request::{Request, bad_request};
use super::route::Parameter;
use crate::error::ServiceError;

/// The options for tables, as the command line names them.
pub(super) fn parameters() -> [Parameter; 18] {
    [
        Parameter::text("vocab", "For rows: what the IRI of each column begins with."),
        Parameter::text("type", "For rows: their class, as a name in that vocabulary, an IRI or `{column}`."),
        Parameter::texts(
            "time-column",
            "The column or property that holds the time: the first of these that is there. `arrival` takes none.",
        ),
        Parameter::text("time-format", "For rows: a strftime pattern, or a unit such as `seconds`."),
        Parameter::text("time-zone", "For rows: the zone of times that have none."),
        Parameter::text("map", "For rows: a SPARQL CONSTRUCT that is run on each."),
        Parameter::text("separator", "For CSV: what stands between cells."),
        Parameter::choice(
            "decimal",
            "For CSV: what stands before a fraction.",
            &["point", "comma", ".", ","],
        ),
        Parameter::whole("header-line", "For CSV: the line that names the columns.", 0),
        Parameter::choice(
            "header",
            "For CSV: whether its first line names the columns.",
            &["present", "absent"],
        ),
        Parameter::texts("column-type", "For rows: `NAME=text` or `NAME=number`."),
        Parameter::text("sheet", "For a workbook: the sheet that holds the rows."),
        Parameter::text("columns", "For CSV with no header: their names, with commas between them."),
        Parameter::text("rows", "For JSON: the key of the array that holds them."),
        Parameter::text("encoding", "Of the body, if it is not UTF-8."),
        Parameter::choice(
            "on-error",
            "Whether a bad row or event refuses all, or is left out.",
            &["stop", "skip"],
        ),
        Parameter::text("id-column", "For rows: the column that holds each record's own id."),
        Parameter::choice(
            "dedupe",
            "Which rows with no id are duplicates when they are sent again: all, those with a time, or none, which is the default.",
            &["content", "timed", "none"],
        ),
    ]
}

impl Request {
    /// The mapping that the request's parameters and its charset give.
    pub fn mapping(&self) -> Result<Mapping, ServiceError> {
        static NAMES: LazyLock<[&str; 18]> = LazyLock::new(|| parameters().map(|parameter| parameter.name));
        let mut fields = Map::new();
        for (name, text) in NAMES.iter().filter_map(|name| Some((*name, self.parameter(name)?))) {
            let value = match name {
                "time-column" => self.all(name).collect(),
                "columns" => text.split(',').collect(),
                "column-type" => {
                    let types =
                        self.all(name).map(GivenType::of_column).collect::<Result<BTreeMap<_, _>, _>>();
                    fields.insert(
                        "column_types".to_owned(),
                        json!(types.map_err(|cause| bad_request(format!("{cause} as `column-type`")))?),
                    );
                    continue;
                }
                "header-line" => json!(self.number::<u64>(name)?),
                // The `+` of an offset that was not escaped arrives as a space.
                "time-zone" => text.replace(' ', "+").into(),
                _ => Value::from(text),
            };
            fields.insert(name.replace('-', "_"), value);
        }
        let mapping: Mapping = serde_json::from_value(fields.into())
            .map_err(|error| bad_request(format!("a parameter will not do: {error}")))?;
        // Clients say UTF-8 of any file, and that must not override the stream's encoding.
        let charset = self.media_parameter("charset").filter(|name| !name.eq_ignore_ascii_case("utf-8"));
        let header = self.media_parameter("header").and_then(|said| said.to_ascii_lowercase().parse().ok());
        Ok(Mapping {
            encoding: mapping.encoding.clone().or(charset),
            header: mapping.header.or(header),
            ..mapping
        })
    }
}
