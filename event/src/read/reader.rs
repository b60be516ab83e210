use oxttl::nquads::LowLevelNQuadsParser;
use oxttl::trig::LowLevelTriGParser;
use oxttl::{NQuadsParser, TriGParser, TurtleSyntaxError};

use super::contexts::parse;
use super::grouper::Grouper;
use super::json_frames::{Edge, JsonFrames};
use super::quick::{Helper, PART_BYTES, Part, Quick, Scanned, Unit};
use super::recent::{Origin, Recent};
use super::trig_braces::TriGBraces;
use super::{EventFormat, ReadError, ReadOptions, Shaper, Skipped, cause_of};
use crate::place::count_lines;
use crate::{Event, vocab};

/// Reads events from bytes that come in pieces of any size, in bounded memory.
///
/// After an error it must not be fed again, but the events before the fault can still be taken.
///
/// ```
/// use bdpl_event::{EventFormat, EventReader, ReadOptions, vocab};
///
/// let text = "<urn:call:1> { <urn:call:1> <http://example.org/caller> 'Ada' }";
/// let options = ReadOptions::new("calls.trig", vocab::stream("Calls"));
/// let events = EventReader::read_all(EventFormat::TriG, options, text.as_bytes())?;
/// assert_eq!(events[0].id().text(), "urn:call:1");
/// assert_eq!(events[0].stream(), &vocab::stream("Calls"));
/// # Ok::<(), bdpl_event::ReadError>(())
/// ```
pub struct EventReader {
    syntax: Syntax,
    grouper: Grouper,
    recent: Recent,
    /// How far the parser has been fed.
    position: Origin,
    /// Where the next quad's graph, line or object began.
    origin: Origin,
    /// Whether the text so far shows that the open graph is whole.
    is_graph_closed: bool,
    quick: Option<Box<Quick>>,
    helpers: Vec<Helper>,
    /// The fewest bytes that a helper thread is given.
    min_part_bytes: usize,
    /// Whether the parser has nothing left over from what it was fed, so that it need not get what comes next.
    is_at_rest: bool,
    /// The bytes so far that the parser has not had. It is made anew after each fault that is skipped.
    parser_start: u64,
    /// Whether text is being passed over after a skipped error in TriG, which lasts until the next `}`.
    is_passing_over: bool,
}

enum Syntax {
    TriG(Box<LowLevelTriGParser>, TriGBraces),
    NQuads(Box<LowLevelNQuadsParser>),
    JsonLd(JsonFrames),
}

/// The parts of the piece at hand that other threads scan.
#[derive(Default)]
struct Ahead<'scope> {
    parts: std::collections::VecDeque<Part<'scope>>,
    /// How often the prefixes had changed when they began.
    changes: u64,
}

/// How long a live input has been idle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    /// A brief pause ends an event whose end is marked: by `}`, or in N-Quads by an empty line.
    Brief,
    /// A long pause also ends an N-Quads event at the end of any line, since that format marks no end.
    Long,
}

/// One JSON-LD object is parsed whole, since its `@context` may come last.
const MAX_JSON_OBJECT_BYTES: u64 = 256 << 20;
/// Text that gives no quad may be this many times an event's size: escapes and comments take room.
const SLACK: u64 = 8;

impl EventReader {
    pub fn new(format: EventFormat, options: ReadOptions) -> Self {
        let syntax = match format {
            EventFormat::TriG => {
                let parser = TriGParser::new().with_base_iri(vocab::IDS).unwrap_or_default();
                Syntax::TriG(Box::new(parser.low_level()), TriGBraces::default())
            }
            EventFormat::NQuads => Syntax::NQuads(Box::new(NQuadsParser::new().low_level())),
            EventFormat::JsonLd => Syntax::JsonLd(JsonFrames::default()),
        };
        Self {
            syntax,
            recent: Recent::new(&options.name),
            grouper: Grouper::new(options),
            position: Origin::default(),
            origin: Origin::default(),
            is_graph_closed: false,
            quick: Some(Box::default()),
            helpers: Vec::new(),
            min_part_bytes: PART_BYTES,
            is_at_rest: format != EventFormat::JsonLd,
            parser_start: 0,
            is_passing_over: false,
        }
    }

    /// Without a shaper, all that lies outside named graphs is one event, and only `:endTime` gives a time.
    pub fn with_shaper(mut self, shaper: impl Shaper + 'static) -> Self {
        self.grouper.shaper = Some(Box::new(shaper));
        self
    }

    pub fn format(&self) -> EventFormat {
        match self.syntax {
            Syntax::TriG(..) => EventFormat::TriG,
            Syntax::NQuads(_) => EventFormat::NQuads,
            Syntax::JsonLd(_) => EventFormat::JsonLd,
        }
    }

    pub fn shaper(&self) -> Option<&dyn Shaper> {
        self.grouper.shaper.as_deref()
    }

    /// Leaves everything to the library. For holding the two ways equal.
    #[doc(hidden)]
    pub fn without_quick_path(self) -> Self {
        Self { quick: None, ..self }
    }

    /// Lets this many threads read TriG and N-Quads. Each needs 64 KB or more of one piece.
    pub fn with_threads(self, count: usize) -> Self {
        self.with_parts(count, PART_BYTES)
    }

    #[doc(hidden)]
    pub fn with_parts(self, count: usize, min_part_bytes: usize) -> Self {
        Self { helpers: (1..count as u64).map(Helper::new).collect(), min_part_bytes, ..self }
    }

    /// Reads a whole document, and passes over warnings.
    pub fn read_all(format: EventFormat, options: ReadOptions, text: &[u8]) -> Result<Vec<Event>, ReadError> {
        let mut reader = Self::new(format, options);
        reader.feed(text)?;
        reader.finish()?;
        Ok(reader.take_events())
    }

    pub fn feed(&mut self, bytes: &[u8]) -> Result<(), ReadError> {
        self.feed_piece(bytes).map_err(|fault| self.after_fault(fault))
    }

    /// The graphs before a fault are whole.
    fn after_fault(&mut self, fault: ReadError) -> ReadError {
        self.grouper.shape(&self.recent).err().unwrap_or(fault)
    }

    fn feed_piece(&mut self, bytes: &[u8]) -> Result<(), ReadError> {
        self.recent.trim(self.origin.offset);
        self.recent.push(bytes);
        // The piece may begin or end in the middle of a letter.
        let start = bytes.iter().take(3).take_while(|byte| **byte & 0xC0 == 0x80).count();
        let text = str::from_utf8(&bytes[start..])
            .or_else(|fault| str::from_utf8(&bytes[start..start + fault.valid_up_to()]))
            .unwrap_or_default();
        let is_trig = matches!(self.syntax, Syntax::TriG(..));
        let max_bytes = self.grouper.max_event_bytes();
        if self.helpers.is_empty() || matches!(self.syntax, Syntax::JsonLd(_)) {
            return self.read(bytes, (start, text), &mut Ahead::default());
        }
        let mut helpers = std::mem::take(&mut self.helpers);
        let outcome = std::thread::scope(|scope| {
            let mut ahead = Ahead::default();
            if let Some(quick) = &self.quick {
                let parts =
                    quick.share((text, is_trig, max_bytes), (&mut helpers, self.min_part_bytes), scope);
                ahead = Ahead { parts: parts.into(), changes: quick.changes };
            }
            self.read(bytes, (start, text), &mut ahead)
        });
        self.helpers = helpers;
        outcome
    }

    /// `text` is what of the bytes is UTF-8, from `start` on.
    fn read(
        &mut self,
        mut bytes: &[u8],
        (start, text): (usize, &str),
        ahead: &mut Ahead<'_>,
    ) -> Result<(), ReadError> {
        let whole = bytes.len();
        loop {
            let at = (whole - bytes.len()).checked_sub(start);
            if let Some(at) = at.filter(|at| self.is_at_rest && text.is_char_boundary(*at)) {
                bytes = &bytes[self.read_quickly(text, at, ahead)? - at..];
            }
            if bytes.is_empty() {
                return self.check_progress();
            }
            self.is_at_rest = false;
            let (length, edge) = match &mut self.syntax {
                Syntax::TriG(_, braces) => (braces.next_brace(bytes), None),
                Syntax::NQuads(_) => (memchr::memchr2(b'\n', b'\r', bytes), None),
                Syntax::JsonLd(frames) => {
                    bytes.iter().enumerate().find_map(|(at, byte)| Some((at, frames.read(*byte)?))).unzip()
                }
            };
            let (piece, rest) = bytes.split_at(length.map_or(bytes.len(), |at| at + 1));
            bytes = rest;
            self.position.offset += piece.len() as u64;
            self.position.lines_before += count_lines(piece.strip_suffix(b"\r").unwrap_or(piece));
            self.read_piece(piece, length.is_some(), edge)?;
        }
    }

    /// Takes graphs or lines from `start` on for as long as it can, and gives where they end.
    fn read_quickly(&mut self, text: &str, start: usize, ahead: &mut Ahead<'_>) -> Result<usize, ReadError> {
        let Some(quick) = self.quick.as_deref_mut() else { return Ok(start) };
        let grouper = &mut self.grouper;
        let mut at = start;
        let is_trig = matches!(self.syntax, Syntax::TriG(..));
        let max_bytes = grouper.max_event_bytes();
        if matches!(&self.syntax, Syntax::TriG(parser, _) if !quick.follow(parser)) {
            return Ok(start);
        }
        let mut scanned = Vec::new().into_iter();
        loop {
            while let Some(part) = ahead.parts.pop_front_if(|part| part.start <= at) {
                if part.start == at && ahead.changes == quick.changes {
                    scanned = part.finish().into_iter();
                }
            }
            let Unit { origin, length, lines } = match scanned.next() {
                Some(Scanned { unit, name, triples, bytes }) => {
                    quick.name = name;
                    quick.triples = triples;
                    quick.bytes = bytes;
                    unit
                }
                None if let Some(unit) = quick.next(&text[at..], is_trig, &mut grouper.terms, max_bytes) => {
                    unit
                }
                None => break,
            };
            let start = self.position.on(origin, lines[0]);
            self.position = start.on(length - origin, lines[1]);
            self.origin = self.position;
            self.is_graph_closed = is_trig;
            at += length;
            if !quick.triples.is_empty() {
                grouper.add(&quick.name, quick.bytes, quick.triples.drain(..), start, &self.recent)?;
            }
        }
        // A live input's last event ends in a line break, which must not keep the next from being read here.
        if is_trig && text[at..].bytes().all(|byte| b" \n".contains(&byte)) {
            self.position = self.position.after(&text.as_bytes()[at..]);
            at = text.len();
        }
        self.parser_start += (at - start) as u64;
        Ok(at)
    }

    /// Says that a live input has nothing more for now, so that its last event need not wait for the next.
    pub fn pause(&mut self, pause: Pause) -> Result<(), ReadError> {
        let is_between_lines =
            matches!(self.syntax, Syntax::NQuads(_)) && self.origin.offset == self.position.offset;
        let is_over = self.is_graph_closed || (pause == Pause::Long && is_between_lines);
        if (is_over && self.grouper.is_in_named_graph()) || self.grouper.is_after_its_graph() {
            self.grouper.end_graph_early(&self.recent)?;
        }
        self.grouper.shape(&self.recent)
    }

    /// Ends the input.
    pub fn finish(&mut self) -> Result<(), ReadError> {
        self.read_end().map_err(|fault| self.after_fault(fault))
    }

    fn read_end(&mut self) -> Result<(), ReadError> {
        match &mut self.syntax {
            Syntax::TriG(_, braces) if self.is_passing_over && braces.is_in_long_string() => {
                let fault = self.cut_short("a string in three quotes");
                self.grouper.skip(fault)?;
            }
            Syntax::TriG(parser, _) => parser.end(),
            Syntax::NQuads(_) => self.begin_line(),
            Syntax::JsonLd(frames) if frames.is_in_document() => {
                let fault = self.cut_short("a JSON document");
                self.grouper.skip(fault)?;
            }
            Syntax::JsonLd(_) => {}
        }
        if let Some(error) = self.drain_parser()? {
            let bytes = self.bytes_of(&error);
            // A last line with no line break is read only now, and may be wrong anywhere.
            let fault = if matches!(self.syntax, Syntax::NQuads(_)) && bytes.end < self.position.offset {
                self.fault(ReadError::new(self.recent.place(bytes), error.message()))
            } else {
                self.cut_short(&format!("a statement or graph ({})", error.message()))
            };
            self.grouper.skip(fault)?;
            self.spoil();
        }
        self.grouper.finish(&self.recent)
    }

    /// The events that are complete and have not been taken.
    pub fn take_events(&mut self) -> Vec<Event> {
        std::mem::take(&mut self.grouper.events)
    }

    /// Makes the reader record where each event begins, for [`EventReader::take_lines`]. Call this before feeding.
    pub fn record_lines(&mut self) {
        self.grouper.lines = Some(Vec::new());
    }

    /// The line of each event since the last call, if lines are recorded.
    pub fn take_lines(&mut self) -> Vec<u64> {
        self.grouper.lines.as_mut().map(std::mem::take).unwrap_or_default()
    }

    /// The warnings since the last call, about input that was odd but did not stop the reading.
    pub fn take_warnings(&mut self) -> Vec<ReadError> {
        std::mem::take(&mut self.grouper.warnings)
    }

    pub fn take_skipped(&mut self) -> Skipped {
        std::mem::take(&mut self.grouper.skipped)
    }

    /// A piece runs up to a brace, a line's end or a JSON edge if `is_whole`, else to the end of the bytes.
    fn read_piece(&mut self, piece: &[u8], is_whole: bool, edge: Option<Edge>) -> Result<(), ReadError> {
        match &mut self.syntax {
            Syntax::TriG(_, braces) if self.is_passing_over => {
                braces.take_lacking();
                self.is_passing_over = !(is_whole && self.ends_with_closing_brace());
                self.parser_start = self.position.offset;
                self.origin = if is_whole { self.position } else { self.origin };
                return Ok(());
            }
            Syntax::TriG(parser, braces) => {
                parser.extend_from_slice(piece);
                // The line may end in the middle of an escape, which is up to ten bytes long.
                if let Some(byte) = braces.take_lacking() {
                    parser.extend_from_slice(&[byte; 10]);
                }
            }
            Syntax::NQuads(_) if is_whole => self.begin_line(),
            Syntax::NQuads(_) => return Ok(()),
            Syntax::JsonLd(_) => return edge.map_or(Ok(()), |edge| self.read_json_edge(edge)),
        }
        let quads_before = self.grouper.total_bytes();
        if let Some(error) = self.drain_parser()? {
            let message = match error.message() {
                "Unexpected end of file" => "the line ends in the middle of a string or an IRI",
                message => message,
            };
            let fault = self.fault(ReadError::new(self.recent.place(self.bytes_of(&error)), message));
            self.grouper.skip(fault)?;
            self.spoil();
            self.restart(is_whole);
            return Ok(());
        }
        if is_whole {
            let is_empty_line = || piece.ends_with(b"\n") && self.ends_with_empty_line();
            self.is_graph_closed |= piece.ends_with(b"}") || is_empty_line();
            self.is_at_rest =
                piece.ends_with(if matches!(self.syntax, Syntax::TriG(..)) { b"}" } else { b"\n" });
            self.origin = self.position;
            if piece.ends_with(b"{") {
                self.origin.offset -= 1;
            }
        } else if self.grouper.is_in_document() && self.grouper.total_bytes() > quads_before {
            // A document has no braces, and may be far longer than an event.
            self.origin = self.position;
        }
        Ok(())
    }

    /// Each line of N-Quads gets a parser of its own, so that a quote left open swallows no other line.
    fn begin_line(&mut self) {
        let mut parser = NQuadsParser::new().low_level();
        parser.extend_from_slice(self.unsettled());
        parser.end();
        self.syntax = Syntax::NQuads(Box::new(parser));
        self.parser_start = self.origin.offset;
    }

    /// Drops the event that a fault lies in.
    fn spoil(&mut self) {
        match self.syntax {
            Syntax::NQuads(_) => {
                self.grouper.spoil_line(String::from_utf8_lossy(self.unsettled()).into_owned())
            }
            _ => self.grouper.spoil(),
        }
    }

    /// The library's own recovery would give the rest of a bad graph as if it were whole.
    fn restart(&mut self, is_whole: bool) {
        self.is_passing_over =
            matches!(self.syntax, Syntax::TriG(..)) && !(is_whole && self.ends_with_closing_brace());
        self.parser_start = self.position.offset;
        self.origin = if self.is_passing_over && !is_whole { self.origin } else { self.position };
        if let Syntax::TriG(old, _) = &mut self.syntax {
            let with_prefix =
                |new: TriGParser, (name, iri)| new.clone().with_prefix(name, iri).unwrap_or(new);
            let new = old.prefixes().fold(TriGParser::new(), with_prefix);
            let new = old.base_iri().and_then(|base| new.clone().with_base_iri(base).ok()).unwrap_or(new);
            **old = new.low_level();
        }
    }

    /// Whether the text so far ends with `}`, even on a line that a stray quote has made into a string.
    fn ends_with_closing_brace(&self) -> bool {
        self.unsettled().trim_ascii_end().ends_with(b"}")
    }

    /// What has been fed since the origin.
    fn unsettled(&self) -> &[u8] {
        &self.recent.since(self.origin.offset)[..(self.position.offset - self.origin.offset) as usize]
    }

    fn ends_with_empty_line(&self) -> bool {
        let start = self.position.offset.saturating_sub(3);
        let last = &self.recent.since(start)[..(self.position.offset - start) as usize];
        last.ends_with(b"\n\n") || last.ends_with(b"\n\r\n")
    }

    /// Hands the quads that the parser has ready to the grouper, up to the first syntax error.
    fn drain_parser(&mut self) -> Result<Option<TurtleSyntaxError>, ReadError> {
        loop {
            let next = match &mut self.syntax {
                Syntax::TriG(parser, _) => parser.parse_next(),
                Syntax::NQuads(parser) => parser.parse_next(),
                Syntax::JsonLd(_) => None,
            };
            match next {
                Some(Ok(quad)) => self.grouper.add_quad(quad, self.origin, &self.recent)?,
                Some(Err(error)) => return Ok(Some(error)),
                None => return Ok(None),
            }
            self.is_graph_closed = false;
        }
    }

    fn read_json_edge(&mut self, edge: Edge) -> Result<(), ReadError> {
        let last_byte = self.position.offset - 1..self.position.offset;
        match edge {
            Edge::ObjectStart => self.origin = Origin { offset: last_byte.start, ..self.position },
            Edge::ObjectEnd { ends_document } => {
                self.read_json_object()?;
                let is_snapshot = self.is_entity_snapshot();
                self.origin = self.position;
                if ends_document || is_snapshot {
                    self.grouper.end_document(&self.recent)?;
                }
            }
            Edge::ArrayEnd => self.grouper.end_document(&self.recent)?,
            Edge::Fault(message) => {
                return Err(self.fault(ReadError::new(self.recent.place(last_byte), message)));
            }
        }
        Ok(())
    }

    /// Whether the object is an entity of NGSI-LD with a context of its own. The next in its array may be the same entity at another time.
    fn is_entity_snapshot(&self) -> bool {
        let text =
            &self.recent.since(self.origin.offset)[..(self.position.offset - self.origin.offset) as usize];
        ["\"observedAt\"", "\"@context\""]
            .iter()
            .all(|key| memchr::memmem::find(text, key.as_bytes()).is_some())
    }

    fn read_json_object(&mut self) -> Result<(), ReadError> {
        self.check_json_values()?;
        let start = self.origin.offset;
        let text = &self.recent.since(start)[..(self.position.offset - start) as usize];
        let mut is_empty = true;
        for quad in parse(EventFormat::JsonLd.into(), text, self.grouper.contexts()) {
            match quad {
                Ok(quad) => self.grouper.add_quad(quad, self.origin, &self.recent)?,
                Err(error) => {
                    let fault = error.location().map_or(0..1, |fault| fault.start.offset..fault.end.offset);
                    let place = self.recent.place(start + fault.start..start + fault.end);
                    let fault = self.fault(ReadError::new(place, cause_of(&error)));
                    self.grouper.skip(fault)?;
                    if !is_empty {
                        self.grouper.spoil();
                    }
                    return Ok(());
                }
            }
            is_empty = false;
            self.is_graph_closed = false;
        }
        if is_empty && self.grouper.warnings.is_empty() {
            let message =
                "this object gives no RDF: expected JSON-LD, whose keys are IRIs or are named in a @context";
            self.grouper.warnings.push(ReadError::new(self.recent.place(start..start + 1), message));
        }
        self.is_graph_closed |= !is_empty && self.grouper.is_in_named_graph();
        Ok(())
    }

    fn check_json_values(&mut self) -> Result<(), ReadError> {
        let Syntax::JsonLd(frames) = &self.syntax else { return Ok(()) };
        let Some(message) = frames.excess(self.grouper.max_total_bytes()) else { return Ok(()) };
        Err(self.fault(ReadError::too_large(self.recent.place_of_event(self.origin), message)))
    }

    /// A string or comment that never ends gives no quad, so the limit on an event would not notice it.
    fn check_progress(&mut self) -> Result<(), ReadError> {
        self.check_json_values()?;
        let (limit, what) = match self.syntax {
            Syntax::JsonLd(_) => (MAX_JSON_OBJECT_BYTES, "one JSON object; put the events in an array"),
            _ => ((self.grouper.max_event_bytes() as u64).saturating_mul(SLACK), "the text of one event"),
        };
        if self.recent.end() - self.origin.offset <= limit {
            return Ok(());
        }
        let message = format!("what begins here is larger than the limit of {limit} bytes for {what}");
        Err(self.fault(ReadError::too_large(self.recent.place_of_event(self.origin), message)))
    }

    fn bytes_of(&self, error: &TurtleSyntaxError) -> std::ops::Range<u64> {
        self.parser_start + error.location().start.offset..self.parser_start + error.location().end.offset
    }

    fn cut_short(&mut self, what: &str) -> ReadError {
        let message = format!("the input ends in the middle of {what}: is it cut short?");
        self.fault(ReadError::new(self.recent.place_of_end(), message))
    }

    /// Gives out the last event before a fault if it is known to be whole.
    fn fault(&mut self, error: ReadError) -> ReadError {
        if self.is_graph_closed { self.grouper.end_graph(&self.recent).err().unwrap_or(error) } else { error }
    }
}
