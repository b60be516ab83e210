//! The values of `--format`.

use bdpl::EventFormat;
use clap::ValueEnum;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Trig,
    Nquads,
    Jsonld,
    Csv,
    /// CSV in which text that a spreadsheet would run as a formula stays as it is
    CsvExact,
    Tsv,
    Json,
    #[value(alias = "ndjson")]
    Jsonl,
    Table,
    Parquet,
}

impl Format {
    /// The RDF format, or `None` for a format of rows.
    pub fn for_events(self) -> Option<EventFormat> {
        match self {
            Self::Trig => Some(EventFormat::TriG),
            Self::Nquads => Some(EventFormat::NQuads),
            Self::Jsonld => Some(EventFormat::JsonLd),
            Self::Csv
            | Self::CsvExact
            | Self::Tsv
            | Self::Json
            | Self::Jsonl
            | Self::Table
            | Self::Parquet => None,
        }
    }
}
