//! What the log holds, and how it is written: a [`Head`] in postcard's encoding, and for events and quads a
//! [`Pack`] after it.

use bdpl_event::{Event, Quad, Term, Time};
use serde::{Deserialize, Serialize};

use crate::error::{Result, StoreError};
use crate::pack::{Pack, Packer};

/// A place in the log, counted from 1. Each event takes one, and so does each other entry.
pub type Position = u64;

#[derive(Clone, Debug)]
pub struct Entry {
    pub first: Position,
    /// It never goes back from one entry to the next. The entries that were committed together have the same.
    pub arrival: Time,
    pub content: Content,
}

/// An [`Entry`] as bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The last position that the entry takes.
    pub last: Position,
    pub bytes: Vec<u8>,
}

#[derive(Clone, Debug)]
pub enum Content {
    Events(Vec<Logged>),
    /// Sets or removes an entry of the [catalog](crate::catalog).
    Catalog {
        key: String,
        value: Option<Vec<u8>>,
    },
    Graphs(GraphChange),
    /// From here on, a stream's events below a position are gone, and this much is kept of it.
    StartOffset {
        stream: Term,
        below: Position,
        kept: Counters,
        /// The greatest time among the events that retention takes. There is none if the stream is deleted.
        lost: Option<Time>,
    },
    /// The wall clock has reached this time.
    Tick(Time),
    /// Events that another store keeps.
    Offloaded(Offloaded),
    Staged(Staged),
    Loaded(Loaded),
}

/// A part of a [load](crate::GraphLoad). No reader sees it before the load is committed.
#[derive(Clone, Debug)]
pub struct Staged {
    /// The position at which the load began.
    pub(crate) load: Position,
    /// Blocks of quads, each with a mask.
    pub(crate) removed: Vec<(u64, u64)>,
    /// A pack of quads, which most readers of the log never open.
    pub(crate) added: Vec<u8>,
}

/// Commits a load.
#[derive(Clone, Debug)]
pub struct Loaded {
    pub(crate) load: Position,
    pub(crate) graphs: Vec<GraphCounts>,
}

/// How many triples a change takes from a graph, and gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GraphCounts {
    pub graph: Option<Term>,
    pub removed: u64,
    pub added: u64,
}

/// What stays in the log of at most 64 events. Each has a bit in these masks.
#[derive(Clone, Debug)]
pub struct Offloaded {
    pub(crate) streams: Vec<(Term, u64)>,
    pub(crate) derived: u64,
}

impl Offloaded {
    pub(crate) fn of(events: &[Logged]) -> Self {
        let mut offloaded = Self { streams: Vec::new(), derived: 0 };
        for (number, Logged { event, derivation, .. }) in events.iter().enumerate() {
            match offloaded.streams.iter_mut().find(|(stream, _)| stream == event.stream()) {
                Some((_, mask)) => *mask |= 1 << number,
                None => offloaded.streams.push((event.stream().clone(), 1 << number)),
            }
            offloaded.derived |= u64::from(derivation.is_some()) << number;
        }
        offloaded
    }

    pub(crate) fn streams(&self) -> impl Iterator<Item = &Term> {
        self.streams.iter().map(|(stream, _)| stream)
    }

    pub(crate) fn stream_of(&self, number: usize) -> Option<&Term> {
        self.streams.iter().find(|(_, mask)| mask >> number & 1 == 1).map(|(stream, _)| stream)
    }
}

fn count_of<T>(streams: &[(T, u64)]) -> u64 {
    streams.iter().map(|(_, mask)| u64::from(mask.count_ones())).sum()
}

#[derive(Clone, Debug)]
pub struct Logged {
    pub event: Event,
    pub derivation: Option<Derivation>,
    /// Whether standing queries see it only if they name its stream.
    pub is_named_only: bool,
    /// Whether another event had its id when it came. The log sets this.
    pub is_twin: bool,
    /// Whether it [withdraws](Event::retracts) an event of its stream. No query and no SPARQL request sees it.
    pub is_retraction: bool,
}

impl Logged {
    pub fn new(event: Event, derivation: Option<Derivation>, is_named_only: bool) -> Self {
        Self { is_retraction: event.retracts().is_some(), event, derivation, is_named_only, is_twin: false }
    }

    /// Whether it counts towards its stream's watermark. Otherwise that follows the queries that write the stream.
    pub fn moves_watermark(&self) -> bool {
        !self.is_retraction && self.derivation.as_ref().is_none_or(|of| of.is_by_arrival)
    }

    /// The id of the event that it withdraws.
    pub fn retracts(&self) -> Option<&Term> {
        if self.is_retraction { self.event.retracts() } else { None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Derivation {
    pub worker: u64,
    /// The id of the query, as a string.
    pub query: Term,
    /// How far the worker had come in the log.
    pub cause: Position,
    /// The time of the event or the timer that it follows from. A retraction has none, and neither has a result in format 1.
    pub made: Option<Time>,
    /// The key by which its query is repaired.
    pub key: Option<u64>,
    /// How many repairs in a row have led to it.
    pub round: u8,
    /// Whether its query has `TIME arrival`.
    pub is_by_arrival: bool,
}

/// An event in its place.
#[derive(Clone, Debug)]
pub struct Stored {
    pub position: Position,
    pub arrival: Time,
    pub logged: Logged,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GraphChange {
    pub removed: Vec<Quad>,
    pub added: Vec<Quad>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counters {
    pub events: u64,
    /// Their text, with IRIs in full.
    pub bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Head<'a> {
    pub arrival: i128,
    #[serde(borrow)]
    pub sort: Sort<'a>,
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Sort<'a> {
    Events { count: u64 },
    Catalog { key: &'a str, value: Option<&'a [u8]> },
    Graphs { removed: usize },
    StartOffset { stream: &'a str, below: Position, kept: Counters },
    Tick(i128),
    Offloaded { streams: Vec<(&'a str, u64)>, derived: u64 },
    Staged { load: Position, removed: Vec<(u64, u64)> },
    Loaded { load: Position, graphs: Vec<(Option<&'a str>, u64, u64)> },
}

/// Writing to memory cannot fail.
pub(crate) fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_allocvec(value).unwrap_or_default()
}

impl Head<'_> {
    /// With the bytes after it.
    pub fn of(record: &Record) -> Result<(Head<'_>, &[u8])> {
        Ok(postcard::take_from_bytes(&record.bytes)?)
    }

    pub fn first(&self, last: Position) -> Result<Position> {
        let count = match &self.sort {
            Sort::Events { count } => *count,
            Sort::Offloaded { streams, .. } => count_of(streams),
            _ => 1,
        };
        let first = count.checked_sub(1).and_then(|more| last.checked_sub(more));
        first.ok_or_else(|| StoreError::Damaged(format!("the record at {last} has {count} events")))
    }
}

impl Content {
    /// What follows the head.
    pub(crate) fn pack(&self) -> Vec<u8> {
        match self {
            Self::Events(events) => {
                let mut packer = Packer::for_events(events.len());
                events.iter().for_each(|logged| packer.add_event(logged));
                packer.finish()
            }
            Self::Graphs(change) => Packer::of_quads(change.removed.iter().chain(&change.added)),
            Self::Staged(staged) => staged.added.clone(),
            Self::StartOffset { lost: Some(lost), .. } => encode(lost),
            _ => Vec::new(),
        }
    }

    /// Whether readers see other static data from here on.
    pub fn changes_statics(&self) -> bool {
        matches!(self, Self::Graphs(_) | Self::Loaded(_))
    }

    /// The names of the static graphs that gain triples here. A name may come more than once.
    pub(crate) fn graphs_added_to(&self) -> Box<dyn Iterator<Item = &Term> + '_> {
        match self {
            Self::Graphs(change) => Box::new(change.added.iter().filter_map(|quad| quad.graph.as_ref())),
            Self::Loaded(loaded) => Box::new(
                loaded
                    .graphs
                    .iter()
                    .filter(|counts| counts.added > 0)
                    .filter_map(|counts| counts.graph.as_ref()),
            ),
            _ => Box::new(std::iter::empty()),
        }
    }

    /// As a record has it.
    pub(crate) fn to_bytes(&self, arrival: Time, pack: &[u8]) -> Vec<u8> {
        let sort = match self {
            Self::Events(events) => Sort::Events { count: events.len() as u64 },
            Self::Catalog { key, value } => Sort::Catalog { key, value: value.as_deref() },
            Self::Graphs(change) => Sort::Graphs { removed: change.removed.len() },
            Self::StartOffset { stream, below, kept, .. } => {
                Sort::StartOffset { stream: stream.text(), below: *below, kept: *kept }
            }
            Self::Tick(time) => Sort::Tick(time.0),
            Self::Offloaded(Offloaded { streams, derived }) => Sort::Offloaded {
                streams: streams.iter().map(|(stream, mask)| (stream.text(), *mask)).collect(),
                derived: *derived,
            },
            Self::Staged(Staged { load, removed, .. }) => {
                Sort::Staged { load: *load, removed: removed.clone() }
            }
            Self::Loaded(Loaded { load, graphs }) => Sort::Loaded {
                load: *load,
                graphs: graphs
                    .iter()
                    .map(|counts| (counts.graph.as_ref().map(Term::text), counts.removed, counts.added))
                    .collect(),
            },
        };
        [&encode(&Head { arrival: arrival.0, sort }), pack].concat()
    }

    pub(crate) fn positions(&self) -> u64 {
        match self {
            Self::Events(events) => events.len() as u64,
            Self::Offloaded(offloaded) => count_of(&offloaded.streams),
            _ => 1,
        }
    }
}

impl Entry {
    pub fn last(&self) -> Position {
        self.first + self.content.positions() - 1
    }

    /// Its events, if it has any, each with its position.
    pub fn events(&self) -> impl Iterator<Item = (Position, &Logged)> + Clone {
        (self.first..).zip(if let Content::Events(events) = &self.content { &events[..] } else { &[] })
    }

    /// The stream at each of its positions, also where the event is kept elsewhere.
    pub(crate) fn streams(&self) -> impl Iterator<Item = (Position, &Term)> {
        (self.first..=self.last()).enumerate().filter_map(|(number, position)| match &self.content {
            Content::Events(events) => Some((position, events[number].event.stream())),
            Content::Offloaded(offloaded) => Some((position, offloaded.stream_of(number)?)),
            _ => None,
        })
    }

    /// `pack` is that of its content.
    pub(crate) fn to_record(&self, pack: &[u8]) -> Record {
        Record { last: self.last(), bytes: self.content.to_bytes(self.arrival, pack) }
    }

    pub(crate) fn from_record(record: &Record) -> Result<Self> {
        let (head, rest) = Head::of(record)?;
        let first = head.first(record.last)?;
        let content = match head.sort {
            Sort::Events { count } => {
                let mut pack = Pack::open(rest.to_vec())?;
                Content::Events((0..count as usize).map(|number| pack.event(number)).collect::<Result<_>>()?)
            }
            Sort::Catalog { key, value } => {
                Content::Catalog { key: key.to_owned(), value: value.map(<[u8]>::to_vec) }
            }
            Sort::Graphs { removed } => {
                let mut pack = Pack::open(rest.to_vec())?;
                let count = pack.len();
                let mut quads = |numbers: std::ops::Range<usize>| {
                    numbers.map(|number| pack.quad(number)).collect::<Result<_>>()
                };
                Content::Graphs(GraphChange { removed: quads(0..removed)?, added: quads(removed..count)? })
            }
            Sort::StartOffset { stream, below, kept } => Content::StartOffset {
                stream: Term::iri(stream),
                below,
                kept,
                lost: postcard::from_bytes(rest).ok(),
            },
            Sort::Tick(time) => Content::Tick(Time(time)),
            Sort::Offloaded { streams, derived } => Content::Offloaded(Offloaded {
                streams: streams.into_iter().map(|(stream, mask)| (Term::iri(stream), mask)).collect(),
                derived,
            }),
            Sort::Staged { load, removed } => Content::Staged(Staged { load, removed, added: rest.to_vec() }),
            Sort::Loaded { load, graphs } => Content::Loaded(Loaded {
                load,
                graphs: graphs
                    .into_iter()
                    .map(|(graph, removed, added)| GraphCounts {
                        graph: graph.map(Term::iri),
                        removed,
                        added,
                    })
                    .collect(),
            }),
        };
        Ok(Self { first, arrival: Time(head.arrival), content })
    }
}
