use std::sync::Arc;

use bdpl_event::{Event, EventReader, Pause, Quad, ReadError, ReadOptions, Skipped, Term};

use crate::Numbering;
use crate::csv::{Csv, Rest};
use crate::field::Field;
use crate::ids::RowKey;
use crate::json::Json;
use crate::rows::Rows;
use crate::{Dedupe, InputFormat, Rules, TableFormat};

/// Reads events in any format from UTF-8 that comes in pieces, as an [`EventReader`] does for RDF.
///
/// ```
/// use bdpl_event::{ReadOptions, vocab};
/// use bdpl_tables::{Mapping, Reader};
///
/// let rules = Mapping::default().compile("", Default::default())?;
/// let mut reader = Reader::new(None, rules, ReadOptions::new("a.csv", vocab::stream("Readings")));
/// reader.feed(b"time;celsius\n31.01.2024 12:00;21,5\n")?;
/// reader.finish()?;
/// let event = &reader.take_events()[0];
/// assert_eq!(event.time().to_string(), "2024-01-31T12:00:00Z");
/// assert_eq!(event.triples()[1].object.text(), "21.5");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct Reader {
    syntax: Syntax,
    rows: Box<Rows>,
    threads: usize,
}

enum Syntax {
    /// The format is not known yet. This holds what is known of it, and the bytes so far.
    Unsettled(Option<InputFormat>, Vec<u8>),
    Rdf(Box<EventReader>),
    Csv(Csv),
    Json(Json),
}

/// A whole text is taken in pieces of this size, which keeps the search for a fault's line short.
const PIECE_BYTES: usize = 64 << 10;

impl Reader {
    /// If no format is given, the first bytes tell it.
    ///
    /// With an `id_seed` of its own, each row and event that has no id is a new one, unless the rules' `dedupe` says otherwise.
    pub fn new(format: Option<InputFormat>, rules: Arc<Rules>, mut options: ReadOptions) -> Self {
        options.skips_errors |= rules.skips_errors();
        if rules.given.dedupe == Some(Dedupe::Content) {
            options.id_seed = None;
        }
        Self {
            syntax: Syntax::Unsettled(format, Vec::new()),
            rows: Box::new(Rows::new(rules, options)),
            threads: 1,
        }
    }

    /// Makes a reader that gives a table's rows as [quads](Reader::take_quads).
    pub(crate) fn of_data(table: TableFormat, rules: Arc<Rules>, options: ReadOptions) -> Self {
        let mut reader = Self { syntax: Syntax::of(table), ..Self::new(None, rules, options) };
        reader.rows.quads = Some(Vec::new());
        reader
    }

    /// The quads since the last call. They no longer count against the limit on all the input.
    pub(crate) fn take_quads(&mut self) -> Vec<Quad> {
        self.rows.forget_size();
        self.rows.quads.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// See [`EventReader::with_threads`]. A table is read on one.
    pub fn with_threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// Lets the rows of a table that was stored before keep their ids.
    pub fn with_numbering(mut self, numbering: Numbering) -> Self {
        self.rows.numbering = numbering;
        self
    }

    /// Makes the reader record where each event begins, for [`Reader::take_lines`]. Call this before feeding.
    pub fn record_lines(&mut self) {
        self.rows.lines = Some(Vec::new());
    }

    /// The options that the reader uses, with what the rules add.
    pub fn options(&self) -> &ReadOptions {
        &self.rows.options
    }

    /// Makes the reader give the key of each good row in place of its event.
    pub(crate) fn give_keys(&mut self) {
        self.rows.keys = Some(Vec::new());
        self.rows.options.skips_errors = true;
    }

    /// The keys since the last call, or `None` once the input has turned out to be RDF.
    pub(crate) fn take_keys(&mut self) -> Option<Vec<RowKey>> {
        if let Syntax::Rdf(_) = self.syntax { None } else { self.rows.keys.as_mut().map(std::mem::take) }
    }

    /// Gives each row that has no such column this one.
    pub fn add_column(&mut self, name: &str, text: &str) {
        let field = Field {
            name: self.rows.name(None, name),
            owner: None,
            value: Term::string(text),
            is_listed: false,
            at: 0..0,
        };
        self.rows.extra.push(field);
    }

    /// Makes the reader look for the row on this line.
    pub fn seek_line(&mut self, line: u64) {
        self.rows.sought = Some((line, None));
    }

    /// The id of that row's event, once it has been read.
    pub fn found(&self) -> Option<&Term> {
        self.rows.sought.as_ref()?.1.as_ref()
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), ReadError> {
        match &mut self.syntax {
            Syntax::Rdf(reader) => reader.feed(bytes),
            Syntax::Unsettled(_, start) => {
                let (first, rest) = bytes.split_at(bytes.len().min(16 * PIECE_BYTES));
                start.extend(first);
                let is_enough = start.len() >= 16 * PIECE_BYTES;
                self.settle(is_enough)?;
                if rest.is_empty() { Ok(()) } else { self.feed(rest) }
            }
            _ => bytes.chunks(PIECE_BYTES).try_for_each(|piece| {
                self.rows.text.push(piece);
                self.read(Rest::More)
            }),
        }
    }

    pub fn pause(&mut self, pause: Pause) -> Result<(), ReadError> {
        match &mut self.syntax {
            Syntax::Rdf(reader) => reader.pause(pause),
            // The first lines may tell how the rest is to be read, so they get a moment to come.
            _ if pause == Pause::Long => self.read(Rest::NoneForNow),
            _ => Ok(()),
        }
    }

    /// The input has failed. What is known to be whole can still be taken.
    pub fn break_off(&mut self) -> Result<(), ReadError> {
        self.settle(true)?;
        self.pause(if matches!(self.syntax, Syntax::Rdf(_)) { Pause::Brief } else { Pause::Long })
    }

    pub fn finish(&mut self) -> Result<(), ReadError> {
        self.settle(true)?;
        match &mut self.syntax {
            Syntax::Rdf(reader) => reader.finish(),
            _ => {
                self.read(Rest::None)?;
                self.rows.finish(matches!(self.syntax, Syntax::Csv(_)));
                Ok(())
            }
        }
    }

    pub fn take_events(&mut self) -> Vec<Event> {
        if let Syntax::Rdf(reader) = &mut self.syntax {
            reader.take_events()
        } else {
            std::mem::take(&mut self.rows.events)
        }
    }

    /// The line of each event since the last call, if lines are recorded.
    pub fn take_lines(&mut self) -> Vec<u64> {
        if let Syntax::Rdf(reader) = &mut self.syntax {
            reader.take_lines()
        } else {
            self.rows.lines.as_mut().map(std::mem::take).unwrap_or_default()
        }
    }

    pub fn take_warnings(&mut self) -> Vec<ReadError> {
        if let Syntax::Rdf(reader) = &mut self.syntax {
            reader.take_warnings()
        } else {
            std::mem::take(&mut self.rows.warnings)
        }
    }

    pub fn take_skipped(&mut self) -> Skipped {
        if let Syntax::Rdf(reader) = &mut self.syntax {
            reader.take_skipped()
        } else {
            std::mem::take(&mut self.rows.skipped)
        }
    }

    /// The number of rows for which the map gave nothing.
    pub fn rows_left_out(&self) -> u64 {
        self.rows.left_out
    }

    pub fn rows_without_time(&self) -> u64 {
        self.rows.timeless
    }

    fn settle(&mut self, is_enough: bool) -> Result<(), ReadError> {
        let Syntax::Unsettled(known, start) = &mut self.syntax else { return Ok(()) };
        let Some(format) = InputFormat::settle(*known, start, is_enough) else { return Ok(()) };
        let start = std::mem::take(start);
        self.syntax = match format {
            InputFormat::Rdf(format) => {
                let mut reader =
                    EventReader::new(format, self.rows.options.clone()).with_threads(self.threads);
                if self.rows.lines.is_some() {
                    reader.record_lines();
                }
                Syntax::Rdf(Box::new(reader))
            }
            InputFormat::Table(format) => Syntax::of(format),
        };
        self.feed(&start)
    }

    fn read(&mut self, rest: Rest) -> Result<(), ReadError> {
        let offset = match &mut self.syntax {
            Syntax::Csv(csv) => csv.read(rest, &mut self.rows).map(|()| csv.offset),
            Syntax::Json(json) => json.read(rest, &mut self.rows).map(|()| json.offset),
            _ => return Ok(()),
        };
        offset.map(|offset| self.rows.text.trim(offset))
    }
}

impl Syntax {
    fn of(format: TableFormat) -> Self {
        if format.is_json() {
            Self::Json(Json::new(format == TableFormat::JsonLines))
        } else {
            Self::Csv(Csv::new(format == TableFormat::Tsv))
        }
    }
}
