use std::sync::Arc;

use foldhash::HashMap;
use oxrdf::{Quad, TermRef};

use super::recent::{Origin, Recent};
use super::{Contexts, MissingTime, ReadError, ReadOptions, Shaped, Shaper, Skipped, TRIPLE_BYTES, too_much};
use crate::term::TermCache;
use crate::vocab::END_TIME;
use crate::{Defaults, Draft, Event, Kind, Term, Time, Triple};

/// `None` is the default graph.
pub(super) type GraphName = Option<Term>;

/// With a shaper, what lies outside named graphs may be many events, and may have this much text.
const MAX_DOCUMENT_BYTES: usize = 1 << 30;
/// Graphs with no time wait up to this size for what the document says of them.
const MAX_UNSHAPED_BYTES: usize = 64 << 20;
/// The units of so many properties are watched.
const MAX_UNITS: usize = 100;

/// Gathers quads into events: a run of quads in one graph is an event.
pub(super) struct Grouper {
    options: ReadOptions,
    pub terms: TermCache,
    open: Option<Graph>,
    /// Every graph so far if `regroup` is set, and the index of each name among them.
    held: Vec<Graph>,
    held_by_name: HashMap<GraphName, usize>,
    /// The graph that was ended because the input paused, until the next quad shows whether it went on.
    ended_early: Option<GraphName>,
    /// The graph whose quads are passed over, because it has a fault.
    spoiled: Option<GraphName>,
    /// A line of N-Quads that could not be read, until the next quad shows whether it began that one's graph.
    bad_line: Option<(String, Option<GraphName>)>,
    pub shaper: Option<Box<dyn Shaper>>,
    /// The graphs that wait for the shaper, and their size.
    unshaped: Vec<Graph>,
    unshaped_bytes: usize,
    document: u64,
    has_seen_times: bool,
    /// The unit of each property's quantities, until it has had another.
    units: HashMap<Term, Option<String>>,
    count: u64,
    total_bytes: usize,
    has_ignored_time: bool,
    last_time: Option<Time>,
    pub events: Vec<Event>,
    /// If they are wanted, the line on which each of the events begins.
    pub lines: Option<Vec<u64>>,
    pub warnings: Vec<ReadError>,
    pub skipped: Skipped,
}

struct Graph {
    name: GraphName,
    document: u64,
    origin: Origin,
    /// The line on which the graph begins, if lines are recorded.
    line: u64,
    /// Where the next began, if that is known.
    end: u64,
    triples: Vec<Triple>,
    bytes: usize,
}

impl Grouper {
    pub fn new(options: ReadOptions) -> Self {
        Self {
            options,
            terms: TermCache::default(),
            open: None,
            held: Vec::new(),
            held_by_name: HashMap::default(),
            ended_early: None,
            spoiled: None,
            bad_line: None,
            skipped: Skipped::default(),
            shaper: None,
            unshaped: Vec::new(),
            unshaped_bytes: 0,
            document: 0,
            has_seen_times: false,
            units: HashMap::default(),
            count: 0,
            total_bytes: 0,
            has_ignored_time: false,
            last_time: None,
            events: Vec::new(),
            lines: None,
            warnings: Vec::new(),
        }
    }

    pub fn max_total_bytes(&self) -> usize {
        self.options.max_total_bytes
    }

    pub fn max_event_bytes(&self) -> usize {
        self.options.max_event_bytes
    }

    pub fn total_bytes(&self) -> usize {
        self.total_bytes
    }

    pub fn contexts(&self) -> Option<&Arc<dyn Contexts>> {
        self.options.contexts.as_ref()
    }

    /// Whether the open graph has no name, and may be many events.
    pub fn is_in_document(&self) -> bool {
        self.shaper.is_some() && self.open.as_ref().is_some_and(|graph| graph.name.is_none())
    }

    /// Whether the open graph has no name, and tells of the graph before it.
    pub fn is_after_its_graph(&self) -> bool {
        let subject =
            self.open.as_ref().and_then(|graph| graph.triples.first()).map(|triple| &triple.subject);
        self.is_in_document() && self.unshaped.last().is_some_and(|last| last.name.as_ref() == subject)
    }

    fn max_bytes(&self, name: &GraphName) -> usize {
        let limit = self.options.max_event_bytes;
        if name.is_none() && self.shaper.is_some() { limit.max(MAX_DOCUMENT_BYTES) } else { limit }
    }

    pub fn is_in_named_graph(&self) -> bool {
        self.open.as_ref().is_some_and(|graph| graph.name.is_some())
    }

    /// Counts a fault, or gives it back if faults end the reading.
    pub fn skip(&mut self, fault: ReadError) -> Result<(), ReadError> {
        if !self.options.skips_errors {
            return Err(fault);
        }
        self.skipped.add(fault);
        Ok(())
    }

    /// Drops the open graph, with what more comes of it.
    pub fn spoil(&mut self) {
        self.spoiled = self.open.take().map(|graph| graph.name);
        if let Some(at) = self.spoiled.as_ref().and_then(|name| self.held_by_name.remove(name)) {
            self.held[at].triples.clear();
        }
    }

    /// Drops the graph that a bad line of N-Quads names, or lies in the middle of.
    pub fn spoil_line(&mut self, line: String) {
        let open = self.open.as_ref().map(|graph| graph.name.clone());
        if open.as_ref().is_some_and(|name| is_named_in(name, &line)) {
            self.spoil();
        }
        self.bad_line = Some((line, open));
    }

    /// Takes one that the library has parsed.
    pub fn add_quad(&mut self, quad: Quad, origin: Origin, recent: &Recent) -> Result<(), ReadError> {
        // Most have the graph and the subject of the one before.
        let known = self
            .open
            .as_ref()
            .map(|graph| (graph.name.as_ref(), graph.triples.last().map(|triple| &triple.subject)))
            .unwrap_or_default();
        let again = |known: Option<&Term>, term: TermRef<'_>| {
            known.filter(|known| known.to_rdf() == term).cloned().unwrap_or_else(|| Term::from_rdf(term))
        };
        let name = match &quad.graph_name {
            oxrdf::GraphName::NamedNode(node) => Some(again(known.0, node.into())),
            oxrdf::GraphName::BlankNode(node) => Some(again(known.0, node.into())),
            oxrdf::GraphName::DefaultGraph => None,
        };
        let subject = again(known.1, (&quad.subject).into());
        let triple = Triple {
            subject,
            predicate: self.terms.share(&quad.predicate),
            object: self.terms.share(&quad.object),
        };
        self.add(&name, triple.text_len(), [triple].into_iter(), origin, recent)
    }

    /// `bytes` is the length of the triples' text.
    #[inline]
    pub fn add(
        &mut self,
        name: &GraphName,
        bytes: usize,
        triples: impl ExactSizeIterator<Item = Triple>,
        origin: Origin,
        recent: &Recent,
    ) -> Result<(), ReadError> {
        match self.bad_line.take() {
            Some((_, Some(around))) if around == *name && self.open.is_some() => self.spoil(),
            Some((line, _)) if is_named_in(name, &line) => self.spoiled = Some(name.clone()),
            _ => {}
        }
        self.spoiled.take_if(|spoiled| spoiled != name);
        if self.spoiled.is_some() {
            return Ok(());
        }
        if let Some(graph) = self.open.as_mut().filter(|graph| graph.name != *name) {
            // The graphs of one JSON object have the same origin.
            if origin.offset > graph.origin.offset {
                graph.end = origin.offset;
            }
            self.end_graph(recent)?;
        }
        if self.ended_early.take().is_some_and(|ended| ended == *name) {
            let message = "this graph goes on after a pause in the input, and so is two events: write each event at once";
            self.warnings.push(ReadError::new(recent.place_of_event(origin), message));
        }
        const EVENT_BYTES: usize = 512;
        let own =
            if self.open.is_none() { EVENT_BYTES + 3 * name.as_ref().map_or(0, Term::text_len) } else { 0 };
        self.total_bytes = self.total_bytes.saturating_add(bytes + TRIPLE_BYTES * triples.len() + own);
        if self.total_bytes > self.options.max_total_bytes {
            return Err(ReadError::too_large(
                recent.place_of_event(origin),
                too_much(self.options.max_total_bytes),
            ));
        }
        // A whole graph gets just the room that it needs, and one that comes triple by triple a guess.
        let room = if triples.len() > 1 { triples.len() } else { 8 };
        let max_bytes = self.max_bytes(name);
        let graph = self.open.get_or_insert_with(|| Graph {
            name: name.clone(),
            document: self.document,
            origin,
            line: if self.lines.is_some() { recent.line_of_event(origin) } else { 0 },
            end: u64::MAX,
            triples: Vec::with_capacity(room),
            bytes: 0,
        });
        graph.bytes += bytes;
        graph.triples.extend(triples);
        graph.check_size(max_bytes, recent).or_else(|fault| self.skip(fault).map(|()| self.spoil()))
    }

    /// Ends the open graph although more of it might come.
    pub fn end_graph_early(&mut self, recent: &Recent) -> Result<(), ReadError> {
        if self.options.regroup {
            return Ok(());
        }
        if let Some(graph) = self.open.as_ref().filter(|graph| graph.name.is_some()) {
            self.ended_early = Some(graph.name.clone());
        }
        self.end_graph(recent)
    }

    /// Ends the open graph, and the scope of every name that is no IRI.
    pub fn end_document(&mut self, recent: &Recent) -> Result<(), ReadError> {
        self.end_graph(recent)?;
        self.held_by_name.remove(&None);
        self.spoiled = None;
        self.document += 1;
        self.shape(recent)
    }

    pub fn end_graph(&mut self, recent: &Recent) -> Result<(), ReadError> {
        let Some(graph) = self.open.take() else { return Ok(()) };
        if !self.options.regroup {
            return self.pass_on(graph, recent);
        }
        let max_bytes = self.max_bytes(&graph.name);
        let at = *self.held_by_name.entry(graph.name.clone()).or_insert(self.held.len());
        let Some(known) = self.held.get_mut(at) else {
            self.held.push(graph);
            return Ok(());
        };
        if known.bytes > max_bytes {
            // It has been skipped for its size, and so is all that comes of it later.
            return Ok(());
        }
        known.triples.extend(graph.triples);
        known.bytes += graph.bytes;
        let Err(fault) = known.check_size(max_bytes, recent) else { return Ok(()) };
        known.triples.clear();
        self.skip(fault)
    }

    pub fn finish(&mut self, recent: &Recent) -> Result<(), ReadError> {
        self.end_graph(recent)?;
        self.held_by_name = HashMap::default();
        let mut whole = std::mem::take(&mut self.held).into_iter().filter(|graph| !graph.triples.is_empty());
        whole.try_for_each(|graph| self.pass_on(graph, recent))?;
        self.shape(recent)
    }

    /// Makes an event of a whole graph, or lets it wait for the shaper.
    #[inline]
    fn pass_on(&mut self, graph: Graph, recent: &Recent) -> Result<(), ReadError> {
        let times = graph.triples.iter().filter(|triple| triple.predicate == *END_TIME).count();
        let is_event = times == 1 || (times > 1 && graph.name.is_some());
        if self.unshaped.last().is_some_and(|last| times > 0 || last.document != graph.document) {
            self.shape(recent)?;
        }
        self.has_seen_times |= times > 0;
        if self.shaper.as_ref().is_none_or(|shaper| is_event && !shaper.wants_all()) {
            return self.emit(graph, (times, None), recent).or_else(|fault| self.skip(fault));
        }
        self.unshaped_bytes += graph.bytes + TRIPLE_BYTES * graph.triples.len();
        self.unshaped.push(graph);
        if times > 0 || self.unshaped_bytes > MAX_UNSHAPED_BYTES { self.shape(recent) } else { Ok(()) }
    }

    /// Has the shaper find the events in the graphs that wait.
    pub fn shape(&mut self, recent: &Recent) -> Result<(), ReadError> {
        let Some(shaper) = self.shaper.as_mut().filter(|_| !self.unshaped.is_empty()) else { return Ok(()) };
        let mut graphs = std::mem::take(&mut self.unshaped);
        self.total_bytes = self.total_bytes.saturating_sub(std::mem::take(&mut self.unshaped_bytes));
        let drafts = graphs
            .iter_mut()
            .map(|graph| Draft { name: graph.name.clone(), triples: std::mem::take(&mut graph.triples) });
        for (source, shaped) in shaper.shape(drafts.collect(), self.has_seen_times) {
            let Graph { document, origin, line, end, .. } = graphs[source];
            let place = || recent.place_of_event(origin);
            match shaped {
                Shaped::Event(Draft { name, triples }, time) => {
                    let bytes = triples.iter().map(Triple::text_len).sum();
                    let times = triples.iter().filter(|triple| triple.predicate == *END_TIME).count();
                    self.total_bytes = self.total_bytes.saturating_add(bytes + TRIPLE_BYTES * triples.len());
                    if self.total_bytes > self.options.max_total_bytes {
                        return Err(ReadError::too_large(place(), too_much(self.options.max_total_bytes)));
                    }
                    let graph = Graph { name, document, origin, line, end, triples, bytes };
                    self.emit(graph, (times, time), recent).or_else(|fault| self.skip(fault))?;
                }
                Shaped::Fault(message) => self.skip(ReadError::new(place(), message))?,
                Shaped::Warning(message) => self.warnings.push(ReadError::new(place(), message)),
            }
        }
        Ok(())
    }

    /// Quantities count as their numbers, which is wrong if one property has several units.
    fn watch_units(&mut self, graph: &Graph, recent: &Recent) {
        for Triple { predicate, object, .. } in &graph.triples {
            let Some((_, unit)) = object.quantity() else { continue };
            if !self.units.contains_key(predicate) && self.units.len() < MAX_UNITS {
                self.units.insert(predicate.clone(), Some(unit.to_owned()));
            }
            if let Some(other) =
                self.units.get_mut(predicate).and_then(|known| known.take_if(|known| known != unit))
            {
                let message = format!(
                    "{predicate} has quantities in `{other}` and in `{unit}`, and a query takes each for its number: units are not converted"
                );
                self.warnings.push(ReadError::new(
                    recent.place_in_event(graph.origin, graph.end, object.text()),
                    message,
                ));
            }
        }
    }

    /// `times_given` counts the graph's `:endTime`s, and `found` is the time that it has in another way.
    fn emit(
        &mut self,
        graph: Graph,
        (times_given, found): (usize, Option<Time>),
        recent: &Recent,
    ) -> Result<(), ReadError> {
        graph.check_size(self.options.max_event_bytes, recent)?;
        self.watch_units(&graph, recent);
        let draft =
            Draft { name: graph.name.or_else(|| self.options.default_graph.clone()), triples: graph.triples };
        let time = match self.options.missing_time {
            MissingTime::Previous(first) => self.last_time.or(first),
            MissingTime::Fixed(time) => Some(time),
        };
        let time = found.or(time);
        if time.is_none() && times_given == 0 {
            let message = "the first event has no :endTime, so it is at the epoch, 1970-01-01T00:00:00Z: --time-column names another property";
            self.warnings.push(ReadError::new(recent.place_of_event(graph.origin), message));
        }
        let timed = |triple: &&Triple| triple.predicate == *END_TIME;
        let event = draft
            .finish(Defaults {
                stream: &self.options.stream,
                time: time.unwrap_or(Time::EPOCH),
                serial: self.count,
                seed: self.options.id_seed,
            })
            .map_err(|error| {
                ReadError::new(recent.place_in_event(graph.origin, graph.end, error.culprit().text()), error)
            })?;
        let node = event.node();
        let is_ignored = times_given > 0 && event.triples().iter().filter(timed).count() > times_given;
        if is_ignored && !std::mem::replace(&mut self.has_ignored_time, true) {
            let message = format!(
                "this :endTime is not the event's time, since the event's node is {node}: give its subject the :stream"
            );
            self.warnings
                .push(ReadError::new(recent.place_in_event(graph.origin, graph.end, "endTime"), message));
        }
        self.count += 1;
        self.last_time = Some(event.time());
        self.events.push(event);
        if let Some(lines) = &mut self.lines {
            lines.push(graph.line);
        }
        Ok(())
    }
}

fn is_named_in(graph: &GraphName, line: &str) -> bool {
    let iri = graph.as_ref().filter(|name| name.kind() == Kind::Iri);
    iri.is_some_and(|name| ['>', '#'].iter().any(|end| line.contains(&format!("<{}{end}", name.text()))))
}

impl Graph {
    fn check_size(&self, limit: usize, recent: &Recent) -> Result<(), ReadError> {
        if self.bytes <= limit {
            return Ok(());
        }
        let hint = if self.name.is_none() {
            " (what is outside named graphs is one event, unless several nodes have times)"
        } else {
            ""
        };
        let message = format!("the event that begins here is larger than the limit of {limit} bytes{hint}");
        Err(ReadError::too_large(recent.place_of_event(self.origin), message))
    }
}
