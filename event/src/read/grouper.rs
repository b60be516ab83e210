use foldhash::HashMap;
use oxrdf::{Quad, TermRef};

use super::recent::{Origin, Recent};
use super::{MissingTime, ReadError, ReadOptions, Skipped, TRIPLE_BYTES, too_much};
use crate::term::TermCache;
use crate::vocab::END_TIME;
use crate::{Defaults, Draft, Event, Kind, Term, Time, Triple};

/// `None` is the default graph.
pub(super) type GraphName = Option<Term>;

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
        let graph = self.open.get_or_insert_with(|| Graph {
            name: name.clone(),
            origin,
            line: if self.lines.is_some() { recent.line_of_event(origin) } else { 0 },
            end: u64::MAX,
            triples: Vec::with_capacity(room),
            bytes: 0,
        });
        graph.bytes += bytes;
        graph.triples.extend(triples);
        graph
            .check_size(self.options.max_event_bytes, recent)
            .or_else(|fault| self.skip(fault).map(|()| self.spoil()))
    }

    /// Ends the open graph although more of it might come.
    pub fn end_graph_early(&mut self, recent: &Recent) -> Result<(), ReadError> {
        if self.options.regroup {
            return Ok(());
        }
        if let Some(graph) = &self.open {
            self.ended_early = Some(graph.name.clone());
        }
        self.end_graph(recent)
    }

    /// Ends the open graph, and the scope of every name that is no IRI.
    pub fn end_document(&mut self, recent: &Recent) -> Result<(), ReadError> {
        self.end_graph(recent)?;
        self.held_by_name.remove(&None);
        self.spoiled = None;
        Ok(())
    }

    pub fn end_graph(&mut self, recent: &Recent) -> Result<(), ReadError> {
        let Some(graph) = self.open.take() else { return Ok(()) };
        if !self.options.regroup {
            return self.emit(graph, recent).or_else(|fault| self.skip(fault));
        }
        let at = *self.held_by_name.entry(graph.name.clone()).or_insert(self.held.len());
        let Some(known) = self.held.get_mut(at) else {
            self.held.push(graph);
            return Ok(());
        };
        if known.bytes > self.options.max_event_bytes {
            // It has been skipped for its size, and so is all that comes of it later.
            return Ok(());
        }
        known.triples.extend(graph.triples);
        known.bytes += graph.bytes;
        let Err(fault) = known.check_size(self.options.max_event_bytes, recent) else { return Ok(()) };
        known.triples.clear();
        self.skip(fault)
    }

    pub fn finish(&mut self, recent: &Recent) -> Result<(), ReadError> {
        self.end_graph(recent)?;
        self.held_by_name = HashMap::default();
        let mut whole = std::mem::take(&mut self.held).into_iter().filter(|graph| !graph.triples.is_empty());
        whole.try_for_each(|graph| self.emit(graph, recent).or_else(|fault| self.skip(fault)))
    }

    fn emit(&mut self, graph: Graph, recent: &Recent) -> Result<(), ReadError> {
        let draft =
            Draft { name: graph.name.or_else(|| self.options.default_graph.clone()), triples: graph.triples };
        let time = match self.options.missing_time {
            MissingTime::Previous(first) => self.last_time.or(first),
            MissingTime::Fixed(time) => Some(time),
        };
        if time.is_none() && !draft.has_time() {
            let message = "the first event has no :endTime, so it is at the epoch, 1970-01-01T00:00:00Z";
            self.warnings.push(ReadError::new(recent.place_of_event(graph.origin), message));
        }
        let timed = |triple: &&Triple| triple.predicate == *END_TIME;
        let times_given = draft.triples.iter().filter(timed).count();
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
        let hint = if self.name.is_none() { " (all that is outside named graphs is one event)" } else { "" };
        let message = format!("the event that begins here is larger than the limit of {limit} bytes{hint}");
        Err(ReadError::too_large(recent.place_of_event(self.origin), message))
    }
}
