//! The reorder buffer of a clock: the events that its queries may match, until the clock reaches their times.

use std::cmp::Ordering;
use std::collections::BTreeMap;

use bdpl_event::{Event, Stamp, Time};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::agenda::Cause;

/// What a buffered event is charged beside its own size.
const ENTRY_BYTES: usize = 300;

/// An event's place in the order of one query.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct InputOrder {
    pub stamp: Stamp,
    /// Whether the event follows from a timer of this very query. It then comes after the query's timers of that time, or it
    /// could cancel its own cause.
    pub is_echo: bool,
}

impl InputOrder {
    #[inline]
    pub fn new(stamp: Stamp, query: u64) -> Self {
        Self { is_echo: stamp.fired_by() == Some(query), stamp }
    }

    /// The time that the clock must reach for the event to be seen.
    #[inline]
    pub fn ready_at(&self) -> Time {
        Time(self.stamp.time.0 + i128::from(self.is_echo))
    }
}

impl Ord for InputOrder {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (self.stamp.time, self.is_echo, &self.stamp).cmp(&(other.stamp.time, other.is_echo, &other.stamp))
    }
}

impl PartialOrd for InputOrder {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// An event that waits for its turn in one query.
#[derive(Clone, Debug)]
pub(crate) struct Buffered {
    pub event: Event,
    pub place: u64,
    /// An input gets its cause only when its turn comes.
    pub cause: Option<Cause>,
    /// Whether the event's size is charged here, and not for another query.
    pub is_charged: bool,
    pub slot: usize,
    /// The leaves that may match the event, ascending.
    pub nodes: SmallVec<[u32; 4]>,
}

impl Buffered {
    pub fn bytes(&self) -> usize {
        ENTRY_BYTES + if self.is_charged { self.event.footprint() } else { 0 }
    }
}

/// The key is an event's order, and the serial of its query.
pub(crate) type Turn = (InputOrder, u64);

#[derive(Debug, Default)]
pub(crate) struct ReorderBuffer {
    events: BTreeMap<Turn, Buffered>,
    pub bytes: usize,
}

impl ReorderBuffer {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    #[inline]
    pub fn first(&self) -> Option<&Turn> {
        self.events.keys().next()
    }

    pub fn last(&self) -> Option<&Turn> {
        self.events.keys().next_back()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Turn, &Buffered)> {
        self.events.iter()
    }

    /// Gives false if the query has this very event in the buffer already.
    pub fn insert(&mut self, turn: Turn, buffered: Buffered) -> bool {
        self.bytes += buffered.bytes();
        let old = self.events.insert(turn, buffered);
        self.bytes -= old.as_ref().map_or(0, Buffered::bytes);
        old.is_none()
    }

    pub fn remove(&mut self, turn: &Turn) -> Option<Buffered> {
        self.events.remove(turn).inspect(|buffered| self.bytes -= buffered.bytes())
    }

    pub fn pop_first(&mut self) -> Option<(Turn, Buffered)> {
        self.events.pop_first().inspect(|(_, buffered)| self.bytes -= buffered.bytes())
    }

    /// Gives the number of events that were taken out.
    pub fn remove_where(&mut self, test: impl Fn(&Buffered) -> bool) -> usize {
        let before = self.events.len();
        self.events.retain(|_, buffered| {
            let is_gone = test(buffered);
            self.bytes -= if is_gone { buffered.bytes() } else { 0 };
            !is_gone
        });
        before - self.events.len()
    }

    pub fn absorb(&mut self, mut other: Self) {
        self.bytes += other.bytes;
        self.events.append(&mut other.events);
    }

    /// Gives the last events, last first, until they make up `bytes`. They are all of times after `after`.
    pub fn last_events(&self, mut bytes: usize, after: Time) -> impl Iterator<Item = (&Turn, &Buffered)> {
        let later = self.events.iter().rev().take_while(move |((order, _), buffered)| {
            let is_wanted = bytes > 0 && order.stamp.time > after;
            bytes = bytes.saturating_sub(buffered.bytes());
            is_wanted
        });
        later.filter(|((order, _), _)| !order.is_echo)
    }
}
