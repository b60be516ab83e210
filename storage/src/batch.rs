//! What is asked to be logged. All that can be worked out beforehand is, on the caller's thread.

use bdpl_event::vocab::{END_TIME, PRODUCER_REFERENCE, XSD_INTEGER};
use bdpl_event::{Event, Kind, Term, Time};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::index::{Identity, RecordPostings, TimePostings, id_key, key, of_made};
use crate::{Content, Counters, GraphChange, Logged, Position};

/// Changes that are logged together, in this order, or not at all.
#[derive(Default)]
pub struct WriteBatch {
    pub(crate) parts: Vec<Part>,
    /// Whether it brings data from outside, which must leave the disk's reserve alone.
    pub(crate) is_new_data: bool,
    pub(crate) shares_ids: Option<SharesIds>,
    pub(crate) conditions: Vec<Condition>,
    pub(crate) is_unfenced: bool,
    /// By id. Only [`Store::save_checkpoints`](crate::Store::save_checkpoints) sets them.
    pub(crate) checkpoints: Vec<(u64, Vec<u8>)>,
}

/// What must hold where a write batch comes to lie in the log, or else it is refused.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Condition {
    /// The catalog entry with this key was set at this position or, with 0, is not there.
    CatalogEntry(String, Position),
    /// The stream with this IRI has this start offset.
    StartOffset(String, Position),
    /// Its events and static graphs take none of each other's names, or else it is a conflict.
    Name(NameCheck),
}

type SharesIds = Box<dyn Fn(&Term, &Term) -> bool + Send>;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Receipt {
    pub accepted: u64,
    pub duplicates: u64,
    /// The last position that it took or, if all were duplicates, the last that one of them has.
    pub position: Position,
}

/// The content of one entry, with what the log and the indexes need of it.
#[derive(Debug)]
pub(crate) struct Part {
    pub content: Content,
    pub pack: Vec<u8>,
    pub postings: RecordPostings,
    /// Of each event.
    pub identities: Vec<Identity>,
    pub added_time: Option<Time>,
}

/// Keeps the names of static graphs and the ids of events apart.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NameCheck {
    /// No new event may have the name of this static graph, while that has a triple.
    Graph(String),
    /// The same, for each static graph that got its very first triple after this position.
    GraphsAfter(Position),
    /// No new static graph may have the id of an event that came after this position.
    EventsAfter(Position),
}

/// Reading one event means reading its record, so records are small. [`RecordPostings`] has a bit for each event.
const EVENTS_PER_RECORD: usize = 64;
const TEXT_PER_RECORD: usize = 128 << 10;

impl WriteBatch {
    /// `added_time` is the time that the events got which were sent with none.
    pub fn publish(events: Vec<Event>, added_time: Option<Time>) -> Self {
        let events = events.into_iter().map(|event| Logged::new(event, None, false));
        Self { is_new_data: true, ..Self::default() }.with(events, added_time)
    }

    /// `test` is given the stream of a new event, and another that has its id. Only if it passes is that a conflict.
    pub fn sharing_ids(self, test: impl Fn(&Term, &Term) -> bool + Send + 'static) -> Self {
        Self { shares_ids: Some(Box::new(test)), ..self }
    }

    /// With the changes of `other` after its own.
    pub fn then(mut self, other: Self) -> Self {
        self.parts.extend(other.parts);
        self.only_if(other.conditions)
    }

    /// It counts whether or not the node that proposes it is a member.
    pub fn unfenced(self) -> Self {
        Self { is_unfenced: true, ..self }
    }

    pub fn only_if(mut self, conditions: impl IntoIterator<Item = Condition>) -> Self {
        self.conditions.extend(conditions);
        self
    }

    pub fn is_empty(&self) -> bool {
        self.parts.is_empty()
    }

    pub(crate) fn bytes(&self) -> usize {
        let of_part = |part: &Part| {
            part.pack.len()
                + if let Content::Catalog { value: Some(value), .. } = &part.content {
                    value.len()
                } else {
                    0
                }
        };
        self.parts.iter().map(of_part).chain(self.checkpoints.iter().map(|(_, bytes)| bytes.len())).sum()
    }

    pub fn events(self, events: impl IntoIterator<Item = Logged>) -> Self {
        self.with(events, None)
    }

    pub(crate) fn catalog_entry(self, key: String, value: Option<Vec<u8>>) -> Self {
        self.and(Content::Catalog { key, value })
    }

    pub fn graphs(mut self, change: GraphChange) -> Self {
        self.is_new_data = true;
        self.and(Content::Graphs(change))
    }

    pub fn tick(self, wall: Time) -> Self {
        self.and(Content::Tick(wall))
    }

    /// `dropped` is what lies between the stream's present start offset and this one, with the greatest time there. With none,
    /// it is all of the stream.
    pub(crate) fn start_offset(self, stream: &Term, dropped: Option<(Position, Counters, Time)>) -> Self {
        // The writer alone knows what the stream holds by then, and turns what is dropped into what is kept.
        let all = (Position::MAX, Counters { events: u64::MAX, bytes: u64::MAX }, None);
        let (below, kept, lost) = dropped.map_or(all, |(below, dropped, lost)| (below, dropped, Some(lost)));
        self.and(Content::StartOffset { stream: stream.clone(), below, kept, lost })
    }

    pub(crate) fn and(mut self, content: Content) -> Self {
        self.parts.push(Part::new(content, None));
        self
    }

    fn with(mut self, events: impl IntoIterator<Item = Logged>, added_time: Option<Time>) -> Self {
        let mut events = events.into_iter().peekable();
        while events.peek().is_some() {
            let (mut some, mut text) = (Vec::new(), 0);
            while let Some(logged) =
                events.next_if(|_| some.len() < EVENTS_PER_RECORD && text < TEXT_PER_RECORD)
            {
                text += logged.event.text_len();
                some.push(logged);
            }
            self.parts.push(Part::new(Content::Events(some), added_time));
        }
        self
    }
}

impl Part {
    pub fn new(content: Content, added_time: Option<Time>) -> Self {
        let (postings, identities) = survey(&content, added_time);
        Self { pack: content.pack(), content, postings, identities, added_time }
    }
}

pub(crate) fn survey(content: &Content, added_time: Option<Time>) -> (RecordPostings, Vec<Identity>) {
    let events = match content {
        Content::Events(events) => events,
        Content::Offloaded(offloaded) => {
            let streams = offloaded.streams.iter().map(|(stream, mask)| (key::of_stream(stream), *mask));
            let derived = (offloaded.derived != 0).then_some((key::DERIVED, offloaded.derived));
            let all = offloaded.streams.iter().fold(0, |all, (_, mask)| all | mask);
            return (streams.chain(derived).chain([(key::OFFLOADED, all)]).collect(), Vec::new());
        }
        _ => return Default::default(),
    };
    // Each term's key, and the events that have it.
    let mut terms: HashMap<&Term, (u64, u64)> =
        HashMap::with_capacity_and_hasher(6 * events.len(), Default::default());
    let mut others: HashMap<u64, u64> = HashMap::default();
    let mut identities = Vec::with_capacity(events.len());
    let mut times = TimePostings::default();
    let mut made = TimePostings::default();
    for (number, logged) in events.iter().enumerate() {
        let event = &logged.event;
        let (mut blank_nodes, mut digest) = (HashMap::default(), 0_u64);
        for triple in event.triples() {
            let keys = triple.terms().map(|term| {
                let known = terms.entry(term).or_insert_with(|| (key::of_term(term), 0));
                known.1 |= 1 << number;
                let next = blank_nodes.len() as u64;
                if term.kind() == Kind::Blank { *blank_nodes.entry(term).or_insert(next) } else { known.0 }
            });
            let is_left_out = triple.predicate == *END_TIME || triple.predicate == *PRODUCER_REFERENCE;
            if !is_left_out || triple.subject != *event.node() {
                digest = digest.wrapping_add(xxh3_64(keys.map(u64::to_le_bytes).as_flattened()));
            }
        }
        for_each_key(logged, |key| *others.entry(key).or_default() |= 1 << number);
        times.add_time(event.time(), 1 << number);
        if let Some(time) = logged.derivation.as_ref().and_then(|of| of.made) {
            made.add_time(time, 1 << number);
        }
        let time = (Some(event.time()) != added_time).then_some(event.time().0 as u64);
        identities.push(Identity { id: id_key(event.id()), digest, time });
    }
    for (term, (_, events)) in &terms {
        times.add(term, *events);
        if term.kind() == Kind::Integer && !is_plain_integer(term) {
            *others.entry(key::of_value(term)).or_default() |= events;
        }
    }
    for (key, events) in times.keys().chain(made.keys().map(|(key, events)| (of_made(key), events))) {
        *others.entry(key).or_default() |= events;
    }
    (terms.into_values().chain(others).collect(), identities)
}

/// Visits the keys that an event has beside those of its terms and its times.
#[inline]
fn for_each_key(logged: &Logged, mut visit: impl FnMut(u64)) {
    let stream = logged.event.stream();
    visit(key::of_stream(stream));
    if let Some(id) = logged.retracts() {
        visit(key::of_retraction(stream, id));
    }
    let Some(derivation) = &logged.derivation else { return };
    visit(key::DERIVED);
    if derivation.made.is_some() {
        visit(key::of_results(&derivation.query, None));
        if derivation.key.is_some() {
            visit(key::of_results(&derivation.query, derivation.key));
        }
    } else if !logged.is_retraction {
        visit(key::UNSTAMPED);
    }
}

/// Whether an integer is written as [`key::of_value`] writes it.
#[inline]
fn is_plain_integer(term: &Term) -> bool {
    let has_no_sign_or_zero = matches!(term.text().as_bytes(), [b'0'] | [b'1'..=b'9', ..]);
    has_no_sign_or_zero
        && term.text().ends_with(|last: char| last.is_ascii_digit())
        && term.datatype() == Some(&XSD_INTEGER)
}
