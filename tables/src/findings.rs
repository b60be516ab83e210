//! What the rows of an input have shown of themselves. A stream keeps it, so that each batch is read as the earlier ones were.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Decimal;
use crate::words::option;

/// The limits on what is kept for one stream.
const MAX_COLUMNS: usize = 500;
const MAX_OTHERS: usize = 16;
const MAX_NAME_BYTES: usize = 256;

/// What was found out about rows, for [`Reader::with_findings`](crate::Reader::with_findings).
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(extend("required" = [])))]
#[serde(default, deny_unknown_fields)]
pub struct Findings {
    /// A row's time is in the first of these that it has.
    pub times: Vec<TimeColumns>,
    /// The type of each column, by its name.
    pub columns: BTreeMap<String, ColumnType>,
    /// The keys under which JSON objects have held their rows.
    pub envelopes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct TimeColumns {
    /// One column, or several that are read together, such as a date and a time of day.
    pub columns: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub order: Option<DateOrder>,
}

/// Which part comes first in a date such as 01/02/03.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum DateOrder {
    Day,
    Month,
    Year,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(deny_unknown_fields)]
pub struct ColumnType {
    #[serde(rename = "type")]
    pub sort: Sort,
    /// The decimal mark that its numbers have shown.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decimal: Option<Decimal>,
    /// The currency or percent sign that is dropped from its numbers.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unit: Option<String>,
}

/// How the cells of a column are read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(rename = "ColumnSort"))]
#[serde(rename_all = "lowercase")]
pub enum Sort {
    /// Codes, which are text even where they look like numbers.
    Text,
    /// Numbers, among which a mark such as `NA` stands for no value.
    Number,
    /// The same, and `1.0` is the integer 1.
    Integer,
    /// Mostly words. Each cell has the type that it would have in Turtle.
    Mixed,
}

/// How an input has been read, in words for its user.
#[derive(Clone, Debug, Default, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Explanation {
    /// Where the time was found, and why there.
    pub time: String,
    pub zone: Option<String>,
    /// Whether times have no zone, and nothing says which they are in.
    pub is_zone_assumed: bool,
    pub layout: Option<String>,
    /// Each column's name, and how it is read and why.
    pub columns: Vec<(String, String)>,
}

impl Findings {
    /// Adds what is new, as far as there is room. What was found before stays.
    pub fn add(&mut self, new: Self) {
        let is_short = |name: &String| name.len() <= MAX_NAME_BYTES;
        for time in new.times {
            if let Some(known) = self.times.iter_mut().find(|known| known.columns == time.columns) {
                known.order = known.order.or(time.order);
            } else if self.times.len() < MAX_OTHERS
                && (1..MAX_OTHERS).contains(&time.columns.len())
                && time.columns.iter().all(is_short)
            {
                self.times.push(time);
            }
        }
        for (name, column) in new.columns {
            if !is_short(&name) || !column.unit.iter().all(is_short) {
                continue;
            }
            if let Some(known) = self.columns.get_mut(&name) {
                known.decimal = known.decimal.or(column.decimal);
                known.unit = known.unit.take().or(column.unit);
            } else if self.columns.len() < MAX_COLUMNS {
                self.columns.insert(name, column);
            }
        }
        for key in new.envelopes {
            if self.envelopes.len() < MAX_OTHERS && is_short(&key) && !self.envelopes.contains(&key) {
                self.envelopes.push(key);
            }
        }
    }
}

/// An input must be read again with these findings, for all cells of this column to be read alike.
#[derive(Clone, Debug)]
pub struct Revision {
    pub column: String,
    pub findings: Findings,
}

impl Revision {
    /// What to say if the input cannot be read again.
    pub fn warning(&self) -> String {
        let column = &self.column;
        let [text, number] =
            ["text", "number"].map(|sort| option("column-type", &format!("{column}={sort}")));
        format!(
            "the first rows showed another type for `{column}` than the later ones: {text} or {number} reads all alike"
        )
    }
}
