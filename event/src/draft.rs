use std::io::Write;

use foldhash::{HashMap, HashSet};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::event::FEW_TRIPLES;
use crate::vocab::{END_TIME, IDS, STREAM};
use crate::{Digest, Event, Kind, Stamp, Term, Time, TimeError, Triple, write_hex};

/// A graph as it was sent, which may lack an id, a stream or a time.
#[derive(Clone, Debug, Default)]
pub struct Draft {
    /// The graph's name. A blank node counts as no id.
    pub name: Option<Term>,
    pub triples: Vec<Triple>,
}

/// What a [`Draft`] gets for each part that it lacks.
#[derive(Clone, Copy, Debug)]
pub struct Defaults<'a> {
    pub stream: &'a Term,
    pub time: Time,
    /// Tells apart the minted ids of events with the same content.
    pub serial: u64,
    /// What a minted id follows from, in place of the event's content.
    pub seed: Option<u128>,
}

/// Why a graph is no event.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EventError {
    #[error("the :endTime {value} is no time: {cause}")]
    WrongTime { value: Term, cause: TimeError },
    #[error("the event has two times, {0} and {1}: expected one :endTime")]
    TwoTimes(Term, Term),
    #[error(
        "the :stream {0} is no IRI: expected one such as <http://streams.event-processing.org/ids/Calls#stream>"
    )]
    WrongStream(Term),
    #[error("the event names two streams, {0} and {1}: expected one :stream")]
    TwoStreams(Term, Term),
    #[error(
        "both {0} and {1} have a :stream: expected one event in a graph, so give each a named graph of its own"
    )]
    TwoNodes(Term, Term),
}

impl EventError {
    /// The term to point at in the input.
    pub fn culprit(&self) -> &Term {
        match self {
            Self::WrongTime { value, .. } | Self::WrongStream(value) => value,
            Self::TwoTimes(_, second) | Self::TwoStreams(_, second) | Self::TwoNodes(_, second) => second,
        }
    }
}

impl Draft {
    /// Finds the event node, makes blank nodes local to the event, and adds what is missing.
    pub fn finish(mut self, defaults: Defaults<'_>) -> Result<Event, EventError> {
        self.drop_repeats();
        let id = match &self.name {
            Some(name) if name.kind() == Kind::Iri => name.clone(),
            _ => {
                let of_seed = |seed: u128| Digest::new().bytes(&seed.to_be_bytes()).clone();
                let mut digest = defaults.seed.map_or_else(|| self.digest(), of_seed);
                digest.term(defaults.stream).number(defaults.serial);
                Term::iri(&format!("{IDS}{:032x}", digest.finish()))
            }
        };
        self.localise_blank_nodes(&id);
        let node = self.find_node(&id)?;
        self.finish_at(id, node, defaults, |_| None)
    }

    /// Like [`Draft::finish`], for a graph that the platform derived, whose id and node are known.
    pub fn finish_derived(self, id: Term, node: Term, defaults: Defaults<'_>) -> Result<Event, EventError> {
        self.finish_stamped(id, node, defaults, |_| None)
    }

    /// Like [`Draft::finish_derived`], for a query's result. `stamp_at` is given the event's time.
    pub fn finish_stamped(
        mut self,
        id: Term,
        node: Term,
        defaults: Defaults<'_>,
        stamp_at: impl FnOnce(Time) -> Option<Stamp>,
    ) -> Result<Event, EventError> {
        self.drop_repeats();
        self.localise_blank_nodes(&id);
        self.finish_at(id, node, defaults, stamp_at)
    }

    /// The subject that would be the event's node, if any would.
    pub fn central_node(&self) -> Option<Term> {
        let id = self.name.clone().unwrap_or_else(|| Term::blank("unnamed"));
        self.find_node(&id).ok().filter(|node| self.subjects(None).any(|subject| subject == node))
    }

    fn finish_at(
        mut self,
        id: Term,
        node: Term,
        defaults: Defaults<'_>,
        stamp_at: impl FnOnce(Time) -> Option<Stamp>,
    ) -> Result<Event, EventError> {
        let stream = self.stream_of(&node)?.unwrap_or_else(|| {
            self.triples.push(Triple::new(&node, &STREAM, defaults.stream));
            defaults.stream.clone()
        });
        let time = self.time_of(&node)?.unwrap_or_else(|| {
            self.triples.push(Triple::new(&node, &END_TIME, &defaults.time.to_term()));
            defaults.time
        });
        Ok(Event::from_stamped_parts([id, node, stream], time, self.triples, stamp_at(time)))
    }

    fn drop_repeats(&mut self) {
        let triples = &mut self.triples;
        if triples.len() <= FEW_TRIPLES && (1..triples.len()).all(|at| !triples[..at].contains(&triples[at]))
        {
            return;
        }
        let mut seen = HashSet::default();
        triples.retain(|triple| seen.insert(triple.clone()));
    }

    fn terms(&self) -> impl Iterator<Item = &Term> {
        self.triples.iter().flat_map(Triple::terms)
    }

    /// Parsers label anonymous nodes at random, so blank nodes count by their order of appearance.
    fn digest(&self) -> Digest {
        let mut digest = Digest::new();
        let mut numbers: HashMap<&Term, u64> = HashMap::default();
        for term in self.terms() {
            if term.kind() == Kind::Blank {
                let next = numbers.len() as u64;
                digest.number(*numbers.entry(term).or_insert(next));
            } else {
                digest.term(term);
            }
        }
        digest
    }

    fn localise_blank_nodes(&mut self, id: &Term) {
        if self.terms().all(|term| term.kind() != Kind::Blank) {
            return;
        }
        // The number of each blank node where it stands, by their order of appearance.
        let mut numbers = HashMap::default();
        let mut places = Vec::new();
        let mut content = 0_u64;
        for term in self.terms() {
            content = if term.kind() == Kind::Blank {
                let next = numbers.len();
                places.push(*numbers.entry(term).or_insert(next));
                xxh3_64_with_seed(&[], content ^ places[places.len() - 1] as u64)
            } else {
                xxh3_64_with_seed(term.text().as_bytes(), content)
            };
        }
        // The id keeps events' nodes apart, whoever wrote them. The content need only tell apart those that have one id.
        let mut scope = [b'b'; 25];
        write_hex(Digest::new().bytes(id.text().as_bytes()).number(content).finish(), &mut scope[1..]);
        let label = |number: usize| {
            let mut label = Vec::with_capacity(32);
            label.extend(scope);
            // Writing to memory cannot fail.
            let _ = write!(label, "n{number}");
            Term::blank(&String::from_utf8_lossy(&label))
        };
        let mut renamed = Vec::from_iter((0..numbers.len()).map(label));
        if let Some(own) = self.name.as_ref().and_then(|name| numbers.get(name)) {
            renamed[*own] = id.clone();
        }
        let terms = self
            .triples
            .iter_mut()
            .flat_map(|triple| [&mut triple.subject, &mut triple.predicate, &mut triple.object]);
        for (term, number) in terms.filter(|term| term.kind() == Kind::Blank).zip(places) {
            *term = renamed[number].clone();
        }
    }

    fn find_node(&self, id: &Term) -> Result<Term, EventError> {
        let with_stream = self.subjects(Some(&STREAM));
        if let Some(first) = with_stream.clone().next() {
            let Some(second) = with_stream.clone().find(|subject| *subject != first) else {
                return Ok(first.clone());
            };
            // An event may describe its members, streams and all.
            let node = self.max_central(with_stream, id);
            return node.cloned().ok_or_else(|| EventError::TwoNodes(first.clone(), second.clone()));
        }
        let node = self.max_central(self.subjects(None), id).or_else(|| sole(self.subjects(Some(&END_TIME))));
        Ok(node.cloned().unwrap_or_else(|| {
            if id.text().contains('#') { id.clone() } else { Term::iri(&format!("{}#event", id.text())) }
        }))
    }

    fn subjects<'a>(&'a self, with: Option<&'a Term>) -> impl Iterator<Item = &'a Term> + Clone {
        let having = move |triple: &&Triple| with.is_none_or(|predicate| triple.predicate == *predicate);
        self.triples.iter().filter(having).map(|triple| &triple.subject)
    }

    /// `<id>#event`, else `<id>`, else the one candidate that is no object.
    fn max_central<'a>(
        &self,
        candidates: impl Iterator<Item = &'a Term> + Clone,
        id: &Term,
    ) -> Option<&'a Term> {
        let is_fragment = |term: &&Term| term.text().strip_prefix(id.text()) == Some("#event");
        candidates.clone().find(is_fragment).or_else(|| candidates.clone().find(|term| *term == id)).or_else(
            || {
                let objects: HashSet<&Term> = self.triples.iter().map(|triple| &triple.object).collect();
                sole(candidates.filter(|term| !objects.contains(term)))
            },
        )
    }

    fn values<'a>(&'a self, node: &'a Term, predicate: &'a Term) -> impl Iterator<Item = &'a Term> {
        let about = move |triple: &&Triple| triple.predicate == *predicate && triple.subject == *node;
        self.triples.iter().filter(about).map(|triple| &triple.object)
    }

    fn stream_of(&self, node: &Term) -> Result<Option<Term>, EventError> {
        let mut streams = self.values(node, &STREAM);
        match (streams.next(), streams.next()) {
            (Some(first), Some(second)) => Err(EventError::TwoStreams(first.clone(), second.clone())),
            (Some(stream), None) if stream.kind() != Kind::Iri => {
                Err(EventError::WrongStream(stream.clone()))
            }
            (stream, _) => Ok(stream.cloned()),
        }
    }

    fn time_of(&self, node: &Term) -> Result<Option<Time>, EventError> {
        let mut found: Option<(&Term, Time)> = None;
        for value in self.values(node, &END_TIME) {
            let time = Time::from_term(value)
                .map_err(|cause| EventError::WrongTime { value: value.clone(), cause })?;
            match found {
                Some((first, known)) if known != time => {
                    return Err(EventError::TwoTimes(first.clone(), value.clone()));
                }
                _ => found = Some((value, time)),
            }
        }
        Ok(found.map(|(_, time)| time))
    }
}

fn sole<'a>(mut terms: impl Iterator<Item = &'a Term>) -> Option<&'a Term> {
    let first = terms.next()?;
    terms.all(|term| term == first).then_some(first)
}
