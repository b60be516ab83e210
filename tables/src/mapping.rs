//! The settings by which rows become events.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use bdpl_compiler::{Diagnostic, QueryLimits};
use bdpl_event::{Encoding, Term, vocab};
use oxrdf::NamedNodeRef;
use serde::{Deserialize, Serialize};

use crate::InputFormat;
use crate::csv::BLANKS;
use crate::findings::Sort;
use crate::map::Map;
use crate::time::{TimeFormat, USUAL, Zone};

/// How rows become events, as a user says it and as a stream keeps it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema), schemars(extend("required" = [])))]
#[serde(default, deny_unknown_fields)]
pub struct Mapping {
    /// What the IRI of each column begins with.
    pub vocab: Option<String>,
    /// A name in the vocabulary, an IRI, or `{column}`.
    #[serde(rename = "type")]
    pub class: Option<String>,
    #[serde(alias = "time_column", deserialize_with = "one_or_many")]
    #[cfg_attr(feature = "schema", schemars(extend("type" = ["array", "string", "null"])))]
    pub time_columns: Option<Vec<String>>,
    pub time_format: Option<String>,
    pub time_zone: Option<String>,
    /// The text of a CONSTRUCT.
    pub map: Option<String>,
    pub separator: Option<String>,
    pub decimal: Option<Decimal>,
    pub header_line: Option<u64>,
    /// The names of the columns, for a file with no header.
    pub columns: Option<Vec<String>>,
    /// The key of the array that holds the rows of a JSON object.
    pub rows: Option<String>,
    pub encoding: Option<String>,
    pub on_error: Option<OnError>,
    /// The column that holds each record's own id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id_column: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dedupe: Option<Dedupe>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub header: Option<Header>,
    /// The name of a workbook's sheet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sheet: Option<String>,
    /// The types of columns, by their names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub column_types: Option<BTreeMap<String, GivenType>>,
}

/// Whether a table's first line names its columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Header {
    Present,
    Absent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum GivenType {
    Text,
    Number,
}

impl From<GivenType> for Sort {
    fn from(given: GivenType) -> Self {
        match given {
            GivenType::Text => Self::Text,
            GivenType::Number => Self::Number,
        }
    }
}

impl GivenType {
    /// Reads `NAME=TYPE`.
    pub fn of_column(text: &str) -> Result<(String, Self), &'static str> {
        let (name, sort) = text.rsplit_once('=').unwrap_or_default();
        let sort = serde_json::from_value(sort.into()).map_err(|_| "expected NAME=text or NAME=number")?;
        Ok((name.to_owned(), sort))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Decimal {
    #[serde(alias = ".")]
    Point,
    #[serde(alias = ",")]
    Comma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum OnError {
    Stop,
    Skip,
}

/// Which rows that have no id get the same one when they are sent again, and so are duplicates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "lowercase")]
pub enum Dedupe {
    /// All rows, and all RDF events.
    Content,
    /// The rows that have a time.
    Timed,
    /// None: each is a new event.
    None,
}

#[derive(Debug)]
pub enum MappingError {
    Setting(String),
    Map(Diagnostic),
}

/// A [`Mapping`] that has been checked, and is ready for use.
#[derive(Debug)]
pub struct Rules {
    pub encoding: Option<&'static Encoding>,
    pub(crate) given: Mapping,
    pub(crate) class: Option<Class>,
    pub(crate) time_format: Option<TimeFormat>,
    pub(crate) zone: Option<Zone>,
    pub(crate) separator: Option<u8>,
    pub(crate) map: Option<Map>,
}

#[derive(Debug)]
pub(crate) enum Class {
    Fixed(Term),
    InColumn(String),
}

impl Mapping {
    /// Takes the settings that this mapping leaves open from `other`.
    pub fn or(self, other: Self) -> Self {
        Self {
            vocab: self.vocab.or(other.vocab),
            class: self.class.or(other.class),
            time_columns: self.time_columns.or(other.time_columns),
            time_format: self.time_format.or(other.time_format),
            time_zone: self.time_zone.or(other.time_zone),
            map: self.map.or(other.map),
            separator: self.separator.or(other.separator),
            decimal: self.decimal.or(other.decimal),
            header_line: self.header_line.or(other.header_line),
            columns: self.columns.or(other.columns),
            rows: self.rows.or(other.rows),
            encoding: self.encoding.or(other.encoding),
            on_error: self.on_error.or(other.on_error),
            id_column: self.id_column.or(other.id_column),
            dedupe: self.dedupe.or(other.dedupe),
            header: self.header.or(other.header),
            sheet: self.sheet.or(other.sheet),
            column_types: [other.column_types, self.column_types].into_iter().flatten().reduce(
                |mut all, own| {
                    all.extend(own);
                    all
                },
            ),
        }
    }

    /// The mapping as JSON, with just the settings that are given.
    pub fn to_json(&self) -> serde_json::Value {
        let mut fields = serde_json::json!(self);
        if let Some(fields) = fields.as_object_mut() {
            fields.retain(|_, value| !value.is_null());
        }
        fields
    }

    /// Messages name `map_name` as the place of the map's text.
    pub fn compile(self, map_name: &str, limits: QueryLimits) -> Result<Arc<Rules>, MappingError> {
        let wrong = |name: &str, expected: &str, found: &str| {
            MappingError::Setting(format!(
                "expected {expected} as the {name}, found `{}`",
                bdpl_event::printable(found)
            ))
        };
        if NamedNodeRef::new(&format!("{}a", self.vocab())).is_err() {
            return Err(wrong("vocab", "the start of an IRI, such as http://example.org/,", self.vocab()));
        } else if self.header_line == Some(0) {
            return Err(wrong("header line", "1 or more, or else the names of the columns,", "0"));
        } else if let Some(name) = self.id_column.as_deref().filter(|name| name.trim().is_empty()) {
            return Err(wrong("id column", "the name of a column", name));
        }
        let separator = self.separator.as_deref().map(|text| match text.as_bytes() {
            b"tab" | b"\\t" => Ok(b'\t'),
            b"spaces" => Ok(BLANKS),
            [byte] if !b"\"\r\n\0".contains(byte) => Ok(*byte),
            _ => Err(wrong("separator", "one ASCII character, `tab` or `spaces`", text)),
        });
        let class = self.class.as_deref().map(|name| {
            match name.strip_prefix('{').and_then(|rest| rest.strip_suffix('}')) {
                Some(column) => Ok(Class::InColumn(column.to_owned())),
                None if name.is_empty() => Err(wrong("type", "a name, an IRI or {column}", name)),
                None => Ok(Class::Fixed(self.class_named(name))),
            }
        });
        let encoding = self.encoding.as_deref().map(|label| {
            Encoding::for_label_no_replacement(label.as_bytes())
                .ok_or_else(|| wrong("encoding", "a name such as utf-8, windows-1251 or shift_jis", label))
        });
        let time_format = self.time_format.as_deref().map(|text| {
            TimeFormat::new(text).ok_or_else(|| {
                wrong("time format", "seconds, milliseconds, microseconds, nanoseconds, excel, filetime, dotnet, or a pattern such as %d/%m/%Y %H:%M (with no %Z: give the zone as --time-zone)", text)
            })
        });
        let zone = self.time_zone.as_deref().map(|name| {
            Zone::named(name).ok_or_else(|| {
                wrong("time zone", "a name such as Europe/Copenhagen, or an offset such as +01:00,", name)
            })
        });
        Ok(Arc::new(Rules {
            encoding: encoding.transpose()?,
            class: class.transpose()?,
            time_format: time_format.transpose()?,
            zone: zone.transpose()?,
            separator: separator.transpose()?,
            map: self
                .map
                .as_deref()
                .map(|text| Map::new(map_name, text, limits))
                .transpose()
                .map_err(MappingError::Map)?,
            given: self,
        }))
    }

    fn vocab(&self) -> &str {
        self.vocab.as_deref().unwrap_or("http://example.org/")
    }

    pub(crate) fn term_named(&self, name: &str) -> Term {
        Term::iri(&[self.vocab(), &vocab::escape(name)].concat())
    }

    pub(crate) fn class_named(&self, name: &str) -> Term {
        let bare = name.trim_start_matches('<').trim_end_matches('>');
        if NamedNodeRef::new(bare).is_ok() { Term::iri(bare) } else { self.term_named(name) }
    }
}

impl Rules {
    /// The place of a column among those that are named as the time, and then those with a usual name.
    pub(crate) fn time_rank(&self, path: &str) -> Option<usize> {
        let given = self.given.time_columns.iter().flatten().map(String::as_str);
        given.chain(USUAL).position(|name| name.eq_ignore_ascii_case(path))
    }

    pub(crate) fn wants_no_time(&self) -> bool {
        self.given.time_columns.iter().flatten().any(|name| name.eq_ignore_ascii_case("arrival"))
    }

    pub fn sheet(&self) -> Option<&str> {
        self.given.sheet.as_deref()
    }

    /// Refuses an option that applies to none of the inputs, which have these formats.
    pub fn check_use(&self, formats: &[InputFormat], has_workbook: bool) -> Result<(), MappingError> {
        let has_table = |is_json: bool| {
            formats
                .iter()
                .any(|format| matches!(format, InputFormat::Table(table) if table.is_json() == is_json))
        };
        let (csv, json) = (("CSV", has_table(false)), ("JSON", has_table(true)));
        let rows = ("CSV and JSON", csv.1 || json.1);
        let given = &self.given;
        let uses = [
            ("--vocab", given.vocab.is_some(), rows),
            ("--type", given.class.is_some(), rows),
            ("--id-column", given.id_column.is_some(), rows),
            ("--column-type", given.column_types.is_some(), rows),
            ("a --map that reads columns", self.map.as_ref().is_some_and(Map::needs_rows), rows),
            ("--separator", given.separator.is_some(), csv),
            ("--decimal", given.decimal.is_some(), csv),
            ("--header", given.header.is_some(), csv),
            ("--header-line", given.header_line.is_some(), csv),
            ("--columns", given.columns.is_some(), csv),
            ("--rows", given.rows.is_some(), json),
            ("--sheet", given.sheet.is_some(), ("workbooks", has_workbook)),
        ];
        match uses.into_iter().find(|(_, is_given, (_, applies))| *is_given && !applies) {
            Some((name, _, (formats, _))) => Err(MappingError::Setting(format!(
                "{name} does not apply to this input: it is for {formats}"
            ))),
            None => Ok(()),
        }
    }

    pub fn skips_errors(&self) -> bool {
        self.given.on_error == Some(OnError::Skip)
    }

    /// Whether rows are known again by their content and their numbers. See [`Numbering`](crate::Numbering).
    pub fn recognises_rows(&self) -> bool {
        self.given.id_column.is_none() && matches!(self.given.dedupe, Some(Dedupe::Content | Dedupe::Timed))
    }

    /// Whether a map may give events another stream than the one that they were sent to.
    pub fn has_map(&self) -> bool {
        self.map.is_some()
    }
}

fn one_or_many<'a, D: serde::Deserializer<'a>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a name, or a list of names")]
    enum Names {
        One(String),
        Many(Vec<String>),
    }
    Ok(Option::deserialize(deserializer)?.map(|names| match names {
        Names::One(name) => vec![name],
        Names::Many(names) => names,
    }))
}

impl FromStr for Decimal {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(text.into()).map_err(|_| "expected point or comma")
    }
}

impl FromStr for Header {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(text.into()).map_err(|_| "expected present or absent")
    }
}

impl FromStr for OnError {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(text.into()).map_err(|_| "expected stop or skip")
    }
}

impl FromStr for Dedupe {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        serde_json::from_value(text.into()).map_err(|_| "expected content, timed or none")
    }
}

impl fmt::Display for MappingError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Setting(message) => f.write_str(message),
            Self::Map(error) => error.fmt(f),
        }
    }
}

impl std::error::Error for MappingError {}
