//! PostgreSQL's values, which come as text, as terms.

use std::sync::LazyLock;

use bdpl_event::{Term, vocab};
use serde::{Deserialize, Serialize};

static XSD_DATE: LazyLock<Term> = LazyLock::new(|| Term::iri(&format!("{}date", vocab::XSD)));
static XSD_TIME: LazyLock<Term> = LazyLock::new(|| Term::iri(&format!("{}time", vocab::XSD)));

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum ColumnType {
    Boolean,
    Integer,
    Decimal,
    Double,
    Date,
    Time,
    Timestamp,
    #[default]
    Text,
}

/// The built-in types that are not text, each with its OID and its name in `pg_type`.
const BUILT_IN: [(u32, &str, ColumnType); 12] = [
    (16, "bool", ColumnType::Boolean),
    (20, "int8", ColumnType::Integer),
    (21, "int2", ColumnType::Integer),
    (23, "int4", ColumnType::Integer),
    (26, "oid", ColumnType::Integer),
    (700, "float4", ColumnType::Double),
    (701, "float8", ColumnType::Double),
    (1082, "date", ColumnType::Date),
    (1083, "time", ColumnType::Time),
    (1114, "timestamp", ColumnType::Timestamp),
    (1184, "timestamptz", ColumnType::Timestamp),
    (1700, "numeric", ColumnType::Decimal),
];

impl ColumnType {
    pub fn with_oid(oid: u32) -> Option<Self> {
        BUILT_IN.iter().find(|(own, ..)| *own == oid).map(|(.., found)| *found)
    }

    pub fn named(name: &str) -> Self {
        BUILT_IN.iter().find(|(_, own, _)| *own == name).map_or(Self::Text, |(.., found)| *found)
    }

    pub fn term(self, text: &str) -> Term {
        match (self, text) {
            (Self::Boolean, _) => {
                Term::typed(if text == "t" { "true" } else { "false" }, &vocab::XSD_BOOLEAN)
            }
            (Self::Integer, _) => Term::typed(text, &vocab::XSD_INTEGER),
            (Self::Decimal | Self::Double, "NaN" | "Infinity" | "-Infinity") => {
                Term::typed(&text.replace("Infinity", "INF"), &vocab::XSD_DOUBLE)
            }
            (Self::Decimal, _) => Term::typed(text, &vocab::XSD_DECIMAL),
            (Self::Double, _) => Term::typed(text, &vocab::XSD_DOUBLE),
            (Self::Text, _) => Term::string(text),
            // XML Schema has no such times, or spells them otherwise.
            _ if text.ends_with("infinity") || text.ends_with(" BC") => Term::string(text),
            (Self::Date, _) => Term::typed(text, &XSD_DATE),
            (Self::Time, _) => Term::typed(text, &XSD_TIME),
            (Self::Timestamp, _) => {
                Term::typed(&text.replace(' ', "T").replace("+00", "Z"), &vocab::XSD_DATE_TIME)
            }
        }
    }
}
