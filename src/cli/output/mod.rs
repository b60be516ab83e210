//! Chooses which results are printed, and prints them.

mod flatten;
mod format;
mod table;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fmt::Display;
use std::io::{self, BufReader, BufWriter, IsTerminal, Seek, Stdout, Write};
use std::rc::Rc;

use bdpl::{EventFormat, Outcome, OutputFormat, Query, Term, Writer, vocab};
use bdpl_tables::{RowFormat, RowWriter};
use flatten::Flattener;
pub use format::Format;
use oxrdf::Variable;
use sparesults::QueryResultsFormat;
use table::Table;
use tempfile::SpooledTempFile;

use super::failure::{self, Failure};

pub fn print_lines(lines: impl IntoIterator<Item = impl Display>) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    for line in lines {
        writeln!(out, "{line}").map_err(Failure::Output)?;
    }
    Ok(())
}

pub struct Printer {
    out: Output,
    /// The one query whose results are printed. With none, it is all derived events.
    only: Option<Query>,
    sink: Sink,
    /// The number of results that have been printed.
    pub count: u64,
    /// The retractions that the format cannot show, and that have gone to standard error.
    pub unshown_retractions: u64,
}

enum Sink {
    Events(Box<Writer>),
    /// With a flattener, the rows are events.
    Rows(Rows, Option<Flattener>),
}

enum Rows {
    Table(Table),
    Results(RowWriter<Output>),
}

/// Standard output, which can be flushed while a serializer owns it.
#[derive(Clone)]
struct Output(Rc<RefCell<BufWriter<Target>>>);

enum Target {
    Direct(Stdout),
    /// The results may have to be worked out again, so they are shown only at the end.
    Held(SpooledTempFile),
}

impl Output {
    fn new(is_held: bool) -> Self {
        const MOST_IN_MEMORY: usize = 16 << 20;
        let target = if is_held {
            Target::Held(SpooledTempFile::new(MOST_IN_MEMORY))
        } else {
            Target::Direct(io::stdout())
        };
        Self(Rc::new(RefCell::new(BufWriter::with_capacity(64 << 10, target))))
    }

    fn finish(&mut self) -> io::Result<()> {
        self.flush()?;
        if let Target::Held(held) = self.0.borrow_mut().get_mut() {
            held.rewind()?;
            io::copy(&mut BufReader::with_capacity(256 << 10, held), &mut io::stdout().lock())?;
        }
        io::stdout().flush()
    }
}

impl Write for Target {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match self {
            Self::Direct(out) => out.write(bytes),
            Self::Held(held) => held.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Self::Direct(out) = self { out.flush() } else { Ok(()) }
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.borrow_mut().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.borrow_mut().flush()
    }
}

impl Printer {
    /// A printer that `is_held` shows nothing until it is finished.
    pub fn new(
        queries: &[Query],
        format: Option<Format>,
        only_id: Option<&str>,
        is_held: bool,
    ) -> Result<Self, Failure> {
        let event_format = format.and_then(Format::for_events);
        let only = choose(queries, only_id, event_format.is_some())?;
        let printed = only.as_ref().map_or(queries, std::slice::from_ref);
        let columns = only.as_ref().and_then(|query| query.columns());
        let out = Output::new(is_held);
        let sink = match (columns, event_format, format) {
            (Some(_), Some(_), _) => {
                return Err(Failure::Usage(
                    "a SELECT gives rows: expected --format csv, tsv, json, jsonl, parquet or table"
                        .to_owned(),
                ));
            }
            (Some(columns), None, format) => {
                Sink::Rows(Rows::new(format, columns.to_vec(), printed, &out)?, None)
            }
            (None, None, Some(Format::Jsonl)) => {
                Sink::Events(Box::new(Writer::new(OutputFormat::JsonLines, [])))
            }
            (None, None, Some(format)) => {
                let flattener = Flattener::new(printed);
                Sink::Rows(Rows::new(Some(format), flattener.columns(), printed, &out)?, Some(flattener))
            }
            (None, format, _) => {
                let prefixes = prefixes(printed);
                let prefixes = prefixes.iter().map(|(name, iri)| (name.as_str(), iri.as_str()));
                Sink::Events(Box::new(Writer::new(
                    OutputFormat::Rdf(format.unwrap_or(EventFormat::TriG)),
                    prefixes,
                )))
            }
        };
        Ok(Self { out, only, sink, count: 0, unshown_retractions: 0 })
    }

    /// A printer for rows that a server gave.
    pub fn of_rows(format: Option<Format>, columns: Vec<Variable>) -> Result<Self, Failure> {
        let out = Output::new(false);
        Ok(Self {
            sink: Sink::Rows(Rows::new(format, columns, &[], &out)?, None),
            out,
            only: None,
            count: 0,
            unshown_retractions: 0,
        })
    }

    pub fn row(&mut self, values: &[Option<Term>]) -> io::Result<()> {
        if let Sink::Rows(rows, _) = &mut self.sink { rows.write(values, &mut self.out) } else { Ok(()) }
    }

    pub fn print(&mut self, outcome: Outcome) -> io::Result<()> {
        let is_chosen = |query: &Query| self.only.as_ref().map(|only| Query::ptr_eq(only, query));
        let printed = match (outcome, &mut self.sink) {
            (Outcome::Row { query, values }, Sink::Rows(rows, _)) if is_chosen(&query) == Some(true) => {
                rows.write(&values, &mut self.out)
            }
            (Outcome::Event { query, event }, sink) if is_chosen(&query) != Some(false) => match sink {
                Sink::Events(writer) => writer.write(&event, &mut self.out),
                Sink::Rows(rows, flattener) => flattener
                    .as_ref()
                    .map_or(Ok(()), |flattener| rows.write(&flattener.row(&event), &mut self.out)),
            },
            (Outcome::Retraction { query, event, values }, sink)
                if is_chosen(&query).unwrap_or(values.is_none()) =>
            {
                if let Sink::Events(writer) = sink {
                    return writer.write(&event, &mut self.out);
                }
                let shown = |value: &Option<Term>| value.as_ref().map_or("", Term::text).to_owned();
                let result = match values {
                    Some(values) => format!("the row {}", Vec::from_iter(values.iter().map(shown)).join(",")),
                    None => format!("the event {}", event.retracts().map_or("", Term::text)),
                };
                self.unshown_retractions += 1;
                self.flush()?;
                failure::say(bdpl_event::printable(&format!(
                    "retracted: {result} no longer holds, since an event came late"
                )));
                return Ok(());
            }
            _ => return Ok(()),
        };
        printed.map(|()| self.count += 1)
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if let Sink::Rows(Rows::Table(table), _) = &mut self.sink {
            table.flush(&mut self.out)?;
        }
        self.out.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        match self.sink {
            Sink::Events(writer) => writer.finish(&mut self.out)?,
            Sink::Rows(Rows::Table(mut table), _) => table.finish(&mut self.out)?,
            Sink::Rows(Rows::Results(writer), _) => drop(writer.finish()?),
        }
        self.out.finish()
    }
}

/// The query that `--only` names, or else the one SELECT, unless the format asks for the derived events.
fn choose(queries: &[Query], id: Option<&str>, wants_events: bool) -> Result<Option<Query>, Failure> {
    let ids = |queries: &[&Query]| {
        queries.iter().take(20).map(|query| bdpl_event::printable(&query.id)).collect::<Vec<_>>().join(", ")
    };
    if let Some(id) = id {
        let unknown = || {
            Failure::Usage(format!(
                "--only names no query: expected one of {}",
                ids(&Vec::from_iter(queries))
            ))
        };
        return queries.iter().find(|query| query.id == id).cloned().map(Some).ok_or_else(unknown);
    }
    let selects: Vec<&Query> = queries.iter().filter(|query| query.columns().is_some()).collect();
    let has_construct = selects.len() < queries.len();
    match selects[..] {
        [] => Ok(None),
        [only] if !(wants_events && has_construct) => Ok(Some(only.clone())),
        _ if has_construct => {
            failure::warn(format_args!(
                "printing the derived events: for the rows of a SELECT, add --only and one of {}",
                ids(&selects)
            ));
            Ok(None)
        }
        _ => Err(Failure::Usage(format!(
            "the rows of only one SELECT can be printed: add --only and one of {}",
            ids(&selects)
        ))),
    }
}

/// The queries' own prefixes, and the usual ones where those leave the name free.
fn prefixes(queries: &[Query]) -> BTreeMap<String, String> {
    let usual = [("", vocab::TYPES), ("e", vocab::IDS), ("s", vocab::STREAMS)]
        .map(|(name, iri)| (name.to_owned(), iri.to_owned()));
    let mut prefixes = BTreeMap::from(usual);
    prefixes.extend(queries.iter().flat_map(|query| query.dialect.prefixes.as_ref().clone()));
    // Every query has these, and results seldom do.
    prefixes.retain(|name, _| !["fn", "owl", "rdf", "rdfs"].contains(&name.as_str()));
    prefixes
}

impl Rows {
    fn new(
        format: Option<Format>,
        columns: Vec<Variable>,
        queries: &[Query],
        out: &Output,
    ) -> Result<Self, Failure> {
        let format =
            match format.unwrap_or(if io::stdout().is_terminal() { Format::Table } else { Format::Csv }) {
                Format::Table => return Ok(Self::Table(Table::new(&columns, prefixes(queries)))),
                Format::Tsv => RowFormat::Standard(QueryResultsFormat::Tsv),
                Format::Json => RowFormat::Standard(QueryResultsFormat::Json),
                Format::Jsonl => RowFormat::JsonLines,
                Format::Parquet if io::stdout().is_terminal() => {
                    return Err(Failure::Usage(
                        "Parquet is no text: send it to a file, as in `> results.parquet`".to_owned(),
                    ));
                }
                Format::Parquet => RowFormat::Parquet,
                Format::CsvExact => RowFormat::Standard(QueryResultsFormat::Csv),
                _ => RowFormat::SafeCsv,
            };
        RowWriter::new(format, columns, out.clone()).map(Self::Results).map_err(Failure::Output)
    }

    fn write(&mut self, values: &[Option<Term>], out: &mut Output) -> io::Result<()> {
        match self {
            Self::Table(table) => table.add(values, out),
            Self::Results(writer) => writer.write(values),
        }
    }
}
