use std::sync::Arc;

use bdpl_event::{Event, EventReader, Pause, Quad, ReadError, ReadOptions, Skipped, Term, Time};

use crate::column::{Column, Convention};
use crate::csv::Csv;
use crate::findings::{Explanation, Findings, Revision};
use crate::ids::RowKey;
use crate::json::Json;
use crate::rdf::DocumentShaper;
use crate::rows::{Rest, Row, Rows};
use crate::{Dedupe, InputFormat, MessageFacts, Numbering, Rules, TableFormat, TypedColumn};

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
    Csv(Box<Csv>),
    Json(Box<Json>),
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

    /// Reads rows as earlier ones were read. Call this before feeding.
    pub fn with_findings(mut self, findings: Findings) -> Self {
        self.rows.timing.earlier.clone_from(&findings.times);
        self.rows.earlier = findings;
        self
    }

    /// Says when the next bytes came, for an input that is sent and not just read. A time near that is likely to be a row's own.
    pub fn set_arrival(&mut self, arrival: Time) {
        self.rows.timing.arrival = Some(arrival);
    }

    /// What the reader was given by [`Reader::with_findings`], and all that the rows have shown since.
    pub fn findings(&self) -> Findings {
        let mut new = Findings::default();
        // What an option says holds for this input alone.
        if self.rows.rules.given.time_columns.is_none() {
            new.times = self.rows.timing.findings();
        }
        if let Some((columns, convention)) = self.columns() {
            let found = columns.into_iter().filter(|column| column.is_found());
            new.columns.extend(
                found.filter_map(|column| Some((column.name.path.clone(), column.finding(convention)?))),
            );
        }
        if let (Syntax::Json(json), None) = (&self.syntax, &self.rows.rules.given.rows) {
            new.envelopes.clone_from(&json.envelopes);
        }
        let mut all = self.rows.earlier.clone();
        all.add(new);
        all
    }

    /// Just the columns in which digits are text. Other files must read columns of these names alike, or a join would fail.
    pub fn codes(&self) -> Findings {
        let mut codes = Findings::default();
        if let Some((columns, convention)) = self.columns() {
            let found = columns.into_iter().filter(|column| column.has_digits_as_text());
            codes.columns.extend(
                found.filter_map(|column| Some((column.name.path.clone(), column.finding(convention)?))),
            );
        }
        codes
    }

    /// If a column's later cells have shown another type than the first ones did, what it takes to read all its cells alike.
    pub fn revision(&self) -> Option<Revision> {
        let (columns, convention) = self.columns()?;
        let column = columns.into_iter().find(|column| column.is_revised(convention))?.name.path.clone();
        Some(Revision {
            column,
            findings: Findings { columns: self.findings().columns, ..self.rows.earlier.clone() },
        })
    }

    /// The input's format, once that is known. All JSON counts as [`TableFormat::Json`], and TSV as CSV.
    pub fn format(&self) -> Option<InputFormat> {
        match &self.syntax {
            Syntax::Unsettled(..) => None,
            Syntax::Rdf(reader) => Some(InputFormat::Rdf(reader.format())),
            Syntax::Csv(_) => Some(InputFormat::Table(TableFormat::Csv)),
            Syntax::Json(_) => Some(InputFormat::Table(TableFormat::Json)),
        }
    }

    /// How the input has been read so far, and why.
    pub fn explain(&self) -> Explanation {
        let layout = match &self.syntax {
            Syntax::Rdf(reader) => {
                let time = reader.shaper().and_then(|shaper| shaper.explain());
                return Explanation {
                    time: time.unwrap_or_else(|| "each event's :endTime".to_owned()),
                    ..Explanation::default()
                };
            }
            Syntax::Csv(csv) => csv.explain(),
            Syntax::Json(json) => json.explain(),
            Syntax::Unsettled(..) => None,
        };
        let (time, zone) = self.rows.explain_time();
        let columns = self.columns().map(|(columns, _)| columns).unwrap_or_default();
        let columns =
            columns.into_iter().filter_map(|column| Some((column.name.path.clone(), column.explain()?)));
        let is_zone_assumed = self.rows.timing.is_zone_assumed(&self.rows.rules);
        Explanation { time, zone, is_zone_assumed, layout, columns: columns.collect() }
    }

    fn columns(&self) -> Option<(Vec<&Column>, &Convention)> {
        match &self.syntax {
            Syntax::Csv(csv) => csv.columns(),
            Syntax::Json(json) => Some(json.columns()),
            _ => None,
        }
    }

    /// Reads a whole text with a reader that `new` makes, and once more if a column's type [is revised](Reader::revision).
    pub fn read_whole(text: &[u8], new: impl Fn() -> Self) -> Result<Self, ReadError> {
        let read = |mut reader: Self| reader.feed(text).and_then(|()| reader.finish()).map(|()| reader);
        let first = read(new())?;
        let Some(Revision { findings, .. }) = first.revision() else { return Ok(first) };
        drop(first);
        read(new().with_findings(findings))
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

    /// Says that the next bytes are this message. Call this before feeding.
    pub fn begin_message(&mut self, message: MessageFacts<'_>) {
        self.rows.begin_message(message);
    }

    /// Reads another message of JSON rows after [`Reader::finish`], which costs far less than making a reader for each.
    ///
    /// It gives false if a new reader might read the message otherwise, or would tell its error better. This one is then of no more use.
    pub fn read_next(&mut self, format: Option<InputFormat>, text: &[u8], message: MessageFacts<'_>) -> bool {
        let is_json = || matches!(InputFormat::settle(format, text, true), Some(InputFormat::Table(table)) if table.is_json());
        if !matches!(self.syntax, Syntax::Json(_)) || self.has_news() || !is_json() {
            return false;
        }
        self.begin_message(message);
        self.feed(text).and_then(|()| self.finish()).is_ok()
            && !self.has_news()
            && !self.rows.events.is_empty()
    }

    /// Whether the rows have shown something that is not in the findings that the reader was given.
    fn has_news(&self) -> bool {
        let Syntax::Json(json) = &self.syntax else { return true };
        let has_new_time = self.rows.rules.given.time_columns.is_none() && self.rows.timing.has_news();
        has_new_time || json.has_news(&self.rows)
    }

    /// Takes a row whose values have their types already. The rules still give its vocabulary, its class and its map.
    pub fn read_typed(&mut self, row: &[TypedColumn], message: MessageFacts<'_>) -> Result<(), ReadError> {
        self.begin_message(message);
        let fields = self.rows.fields_of(row);
        self.rows.take(Ok(Row { time: Some(message.time), is_json: true, ..Row::of_table(&fields, 0..0) }))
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
            Syntax::Json(_) => self.read(Rest::NoneForNow),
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

    /// Whether the input may rightly give no event: a map has left something out, or an envelope was empty.
    pub fn may_be_empty(&self) -> bool {
        match &self.syntax {
            Syntax::Rdf(reader) => reader.shaper().is_some_and(|shaper| shaper.has_left_out()),
            _ => self.rows.left_out + self.rows.empty_envelopes > 0,
        }
    }

    fn settle(&mut self, is_enough: bool) -> Result<(), ReadError> {
        let Syntax::Unsettled(known, start) = &mut self.syntax else { return Ok(()) };
        let Some(format) = InputFormat::settle(*known, start, is_enough) else { return Ok(()) };
        let start = std::mem::take(start);
        self.syntax = match format {
            InputFormat::Rdf(format) => {
                let shaper = DocumentShaper::new(
                    self.rows.rules.clone(),
                    &self.rows.options,
                    self.rows.timing.arrival.is_some(),
                );
                let mut reader = EventReader::new(format, self.rows.options.clone())
                    .with_threads(self.threads)
                    .with_shaper(shaper);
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
            Syntax::Csv(csv) => csv.read(rest, &mut self.rows).map(|()| csv.offset()),
            Syntax::Json(json) => json.read(rest, &mut self.rows).map(|()| json.offset()),
            _ => return Ok(()),
        };
        offset.map(|offset| self.rows.text.trim(offset))
    }
}

impl Syntax {
    fn of(format: TableFormat) -> Self {
        if format.is_json() {
            Self::Json(Box::new(Json::new(format == TableFormat::JsonLines)))
        } else {
            Self::Csv(Box::new(Csv::new(format == TableFormat::Tsv)))
        }
    }
}
