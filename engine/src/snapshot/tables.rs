//! The tables of terms and events, by which a number stands for each in a snapshot.

use std::collections::BTreeMap;

use bdpl_event::{Event, Kind, Stamp, Term, Time, Triple};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use crate::model::{Extent, Match, Member, Solutions};
use crate::state::EngineCounters;

type TermNumber = usize;
/// An event's position, and which of the events with that position it is.
pub(super) type EventKey = (u64, u64);

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Tables {
    pub(super) terms: Vec<SavedTerm>,
    pub(super) events: BTreeMap<EventKey, SavedEvent>,
    /// The stamps of the derived events.
    pub(super) stamps: BTreeMap<EventKey, Stamp>,
}

#[derive(Serialize, Deserialize)]
pub(super) enum SavedTerm {
    Iri(String),
    Blank(String),
    LangString(String, String),
    /// The datatype is an earlier term.
    Typed(String, TermNumber),
}

#[derive(Serialize, Deserialize)]
pub(super) struct SavedEvent {
    /// The id, the node and the stream.
    names: [TermNumber; 3],
    time: Time,
    triples: Vec<[TermNumber; 3]>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedMatch {
    /// Each member with its block and its place.
    pub(super) members: Vec<(EventKey, u32, u64)>,
    pub(super) width: usize,
    pub(super) cells: Vec<Option<TermNumber>>,
    pub(super) positions: [u64; 2],
    pub(super) times: [Time; 2],
    /// Whether it starts early, ends early, and is backdated.
    pub(super) flags: [bool; 3],
}

#[derive(Default)]
pub(crate) struct Writer {
    tables: Tables,
    numbers: HashMap<Term, TermNumber>,
    /// The events that have been written, by position. REASONING makes several events of one.
    versions: HashMap<u64, Vec<Event>>,
}

impl Writer {
    pub fn finish(self) -> Tables {
        self.tables
    }

    pub fn write_match(&mut self, found: &Match) -> SavedMatch {
        let Match { members, solutions, extent } = found;
        SavedMatch {
            members: members
                .iter()
                .map(|member| (self.event(&member.event, member.position), member.block, member.place))
                .collect(),
            width: solutions.width(),
            cells: solutions.cells().iter().map(|cell| cell.as_ref().map(|term| self.term(term))).collect(),
            positions: [extent.first_position, extent.last_position],
            times: [extent.first_time, extent.last_time],
            flags: [extent.starts_early, extent.ends_early, extent.is_backdated],
        }
    }

    /// Equal events with one `position` are written once.
    pub(super) fn event(&mut self, event: &Event, position: u64) -> EventKey {
        let versions = self.versions.entry(position).or_default();
        let is_same = |other: &Event| std::ptr::eq(other.triples(), event.triples()) || other == event;
        if let Some(version) = versions.iter().position(is_same) {
            return (position, version as u64);
        }
        let key = (position, versions.len() as u64);
        versions.push(event.clone());
        let names = [event.id(), event.node(), event.stream()].map(|term| self.term(term));
        let triples =
            event.triples().iter().map(|triple| triple.terms().map(|term| self.term(term))).collect();
        self.tables.stamps.extend(event.own_stamp().map(|stamp| (key, stamp.clone())));
        self.tables.events.insert(key, SavedEvent { names, time: event.time(), triples });
        key
    }

    fn term(&mut self, term: &Term) -> TermNumber {
        if let Some(number) = self.numbers.get(term) {
            return *number;
        }
        let text = term.text().to_owned();
        let saved = match (term.language(), term.datatype()) {
            (Some(language), _) => SavedTerm::LangString(text, language.to_owned()),
            (None, Some(datatype)) => SavedTerm::Typed(text, self.term(datatype)),
            (None, None) if term.kind() == Kind::Blank => SavedTerm::Blank(text),
            (None, None) => SavedTerm::Iri(text),
        };
        let number = self.tables.terms.len();
        self.numbers.insert(term.clone(), number);
        self.tables.terms.push(saved);
        number
    }
}

/// The reader's methods give `None` for a number that stands for nothing.
pub(crate) struct Reader {
    terms: Vec<Term>,
    events: HashMap<EventKey, Event>,
    /// The counters of the engine that takes the state over. Positions and serials go on from them, to stay unique.
    pub base: EngineCounters,
}

impl Reader {
    pub fn new(tables: &Tables, base: EngineCounters) -> Option<Self> {
        let mut reader =
            Self { terms: Vec::with_capacity(tables.terms.len()), events: HashMap::default(), base };
        for term in &tables.terms {
            reader.terms.push(match term {
                SavedTerm::Iri(text) => Term::iri(text),
                SavedTerm::Blank(text) => Term::blank(text),
                SavedTerm::LangString(text, language) => Term::lang_string(text, language),
                SavedTerm::Typed(text, datatype) => Term::typed(text, reader.terms.get(*datatype)?),
            });
        }
        for (key, event) in &tables.events {
            let names = reader.three_terms(event.names)?;
            let triple = |numbers: &[TermNumber; 3]| {
                let [subject, predicate, object] = reader.three_terms(*numbers)?;
                Some(Triple { subject, predicate, object })
            };
            let triples = event.triples.iter().map(triple).collect::<Option<_>>()?;
            reader.events.insert(
                *key,
                Event::from_stamped_parts(names, event.time, triples, tables.stamps.get(key).cloned()),
            );
        }
        Some(reader)
    }

    pub(super) fn event(&self, key: EventKey) -> Option<&Event> {
        self.events.get(&key)
    }

    fn three_terms(&self, [a, b, c]: [TermNumber; 3]) -> Option<[Term; 3]> {
        Some([self.terms.get(a)?, self.terms.get(b)?, self.terms.get(c)?].map(Term::clone))
    }

    pub fn read_match(&self, saved: &SavedMatch) -> Option<Box<Match>> {
        if saved.cells.is_empty() || !saved.cells.len().is_multiple_of(saved.width) {
            return None;
        }
        let cell = |cell: &Option<TermNumber>| match cell {
            Some(number) => Some(Some(self.terms.get(*number)?.clone())),
            None => Some(None),
        };
        let cells: Vec<Option<Term>> = saved.cells.iter().map(cell).collect::<Option<_>>()?;
        let member = |(key, block, place): &(EventKey, u32, u64)| {
            Some(Member {
                event: self.events.get(key)?.clone(),
                position: self.base.position + key.0,
                block: *block,
                place: *place,
            })
        };
        Some(Box::new(Match {
            members: saved.members.iter().map(member).collect::<Option<_>>()?,
            solutions: Solutions::of(saved.width, cells.chunks(saved.width)),
            extent: Extent {
                first_position: self.base.position + saved.positions[0],
                last_position: self.base.position + saved.positions[1],
                first_time: saved.times[0],
                last_time: saved.times[1],
                starts_early: saved.flags[0],
                ends_early: saved.flags[1],
                is_backdated: saved.flags[2],
            },
        }))
    }
}
