use std::io::{self, Write};

use bdpl_event::{Event, EventFormat, EventWriter};
use foldhash::HashMap;

use crate::flat::{csv_cell, csv_cells, fields_of, json_object};

/// Any syntax that events are given out in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OutputFormat {
    Rdf(EventFormat),
    /// Unless it is exact, text that a spreadsheet would run as a formula is made safe.
    Csv {
        is_exact: bool,
    },
    JsonLines,
    /// An array of what JSON Lines has on each line.
    Json,
}

impl OutputFormat {
    /// Every format, with its media type and then its other names.
    pub const ALL: [(Self, &'static [&'static str]); 7] = [
        (
            Self::Rdf(EventFormat::NQuads),
            &["application/n-quads", "text/x-nquads", "nquads", "n-quads", "nq"],
        ),
        (Self::Rdf(EventFormat::TriG), &["application/trig", "application/x-trig", "trig"]),
        (
            Self::Rdf(EventFormat::JsonLd),
            &["application/ld+json", "application/json", "jsonld", "json-ld", "ndjsonld"],
        ),
        (Self::Csv { is_exact: false }, &["text/csv", "csv"]),
        (Self::Csv { is_exact: true }, &["text/csv", "csv-exact"]),
        (
            Self::JsonLines,
            &["application/x-ndjson", "application/jsonl", "application/ndjson", "jsonl", "ndjson"],
        ),
        (Self::Json, &["application/json", "json"]),
    ];

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL
            .iter()
            .find(|(_, names)| names.iter().any(|own| own.eq_ignore_ascii_case(name)))
            .map(|(format, _)| *format)
    }

    pub fn media_type(self) -> &'static str {
        Self::ALL.iter().find(|(format, _)| *format == self).map_or("", |(_, names)| names[0])
    }
}

/// Writes events one by one, each in full at once. CSV gets a new header whenever an event has a column that the last lacks.
pub struct Writer {
    format: OutputFormat,
    rdf: EventWriter,
    columns: Vec<String>,
    places: HashMap<String, usize>,
    /// How many columns the last header had, or for JSON how many objects there were.
    written: usize,
}

impl Writer {
    /// TriG is shortened with `prefixes`.
    pub fn new<'a>(format: OutputFormat, prefixes: impl IntoIterator<Item = (&'a str, &'a str)>) -> Self {
        let rdf = EventWriter::new(
            if let OutputFormat::Rdf(format) = format { format } else { EventFormat::NQuads },
            prefixes,
        );
        Self { format, rdf, columns: Vec::new(), places: HashMap::default(), written: 0 }
    }

    /// A whole document, whose CSV has one header.
    pub fn document<'a>(mut self, events: impl Iterator<Item = &'a Event> + Clone) -> Vec<u8> {
        for event in events.clone() {
            self.expect(event);
        }
        let mut text = Vec::new();
        let written = events.into_iter().try_for_each(|event| self.write(event, &mut text));
        written
            .and_then(|()| self.finish(&mut text))
            .expect("events are valid RDF, and memory takes any write");
        text
    }

    /// The header and the rows that CSV would have.
    pub fn table(events: &[Event]) -> (Vec<String>, Vec<Vec<String>>) {
        let mut writer = Self::new(OutputFormat::Csv { is_exact: true }, []);
        let mut rows = Vec::from_iter(events.iter().map(|event| writer.row(event)));
        for row in &mut rows {
            row.resize(writer.columns.len(), String::new());
        }
        (writer.columns, rows)
    }

    /// Makes room in CSV for the columns of an event that is yet to be written.
    pub fn expect(&mut self, event: &Event) {
        if matches!(self.format, OutputFormat::Csv { .. }) {
            self.row(event);
        }
    }

    /// Adds one column to the header unless it is there, and gives the column's index.
    pub fn expect_column(&mut self, name: String) -> usize {
        const MAX_COLUMNS: usize = 2000;
        // Each row has a cell for each column, so events with names of their own would make a page grow with the square.
        let name = if self.columns.len() < MAX_COLUMNS || self.places.contains_key(&name) {
            name
        } else {
            "(others)".to_owned()
        };
        *self.places.entry(name).or_insert_with_key(|name| {
            self.columns.push(name.clone());
            self.columns.len() - 1
        })
    }

    pub fn write(&mut self, event: &Event, out: &mut impl Write) -> io::Result<()> {
        match self.format {
            OutputFormat::Rdf(_) => self.rdf.write(event, out),
            OutputFormat::JsonLines => writeln!(out, "{}", json_object(&fields_of(event))),
            OutputFormat::Json => {
                self.written += 1;
                writeln!(
                    out,
                    "{}{}",
                    if self.written == 1 { "[" } else { "," },
                    json_object(&fields_of(event))
                )
            }
            OutputFormat::Csv { is_exact } => {
                let row = self.row(event);
                let mut text = csv::Writer::from_writer(Vec::new());
                let is_wider = std::mem::replace(&mut self.written, row.len()) < row.len();
                for record in is_wider.then_some(&self.columns).into_iter().chain([&row]) {
                    text.write_record(
                        record
                            .iter()
                            .map(|cell| if is_exact { cell.clone() } else { csv_cell(cell).into_owned() }),
                    )?;
                }
                out.write_all(&text.into_inner().map_err(csv::IntoInnerError::into_error)?)
            }
        }
    }

    pub fn finish(self, out: &mut impl Write) -> io::Result<()> {
        match self.format {
            OutputFormat::Rdf(_) => self.rdf.finish(out),
            OutputFormat::Json => out.write_all(if self.written == 0 { b"[]\n" } else { b"]\n" }),
            _ => Ok(()),
        }
    }

    fn row(&mut self, event: &Event) -> Vec<String> {
        let mut cells = Vec::new();
        let mut row = Vec::new();
        csv_cells(&fields_of(event), "", &mut cells);
        for (name, text) in cells {
            let at = self.expect_column(name);
            row.resize(self.columns.len(), String::new());
            let gap = if row[at].is_empty() { "" } else { " " };
            row[at].extend([gap, &text]);
        }
        row
    }
}
