//! The late events that a query has not been repaired for, by their times and their keys.

use std::collections::BTreeMap;

use bdpl_event::{Term, Time};
use serde::{Deserialize, Serialize};

use super::group::KeyGroupId;

/// With more keys, it is quicker to go over all events than to find those of each key.
const MOST_KEYS: usize = 1024;
const MOST_SPANS: usize = 64;

/// Each key, with the term by which its events are found. `None` is all keys.
pub(crate) type LateKeys = Option<BTreeMap<KeyGroupId, Term>>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Debt {
    /// They ascend, and do not overlap.
    pub spans: Vec<LateSpan>,
    pub keys: LateKeys,
    /// The first and the last place at which a late event arrived.
    pub places: [u64; 2],
    /// The query's clock when the first arrived. Later results are no part of the past.
    pub noted_at: Time,
    /// Whether the historic part reads a late event, so that any later result may change.
    pub reaches_present: bool,
    /// The most repairs in a row that have led to one of the events.
    pub round: u8,
    /// Whether an observer follows one of the events.
    pub is_traced: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct LateSpan {
    pub first: Time,
    pub last: Time,
    pub events: u64,
}

impl Debt {
    pub fn new(place: u64, noted_at: Time) -> Self {
        Self {
            spans: Vec::new(),
            keys: Some(BTreeMap::new()),
            places: [place; 2],
            noted_at,
            reaches_present: false,
            round: 0,
            is_traced: false,
        }
    }

    pub fn events(&self) -> u64 {
        self.spans.iter().map(|span| span.events).sum()
    }

    pub fn add_keys(&mut self, keys: LateKeys) {
        match (&mut self.keys, keys) {
            (Some(own), Some(mut more)) if own.len() + more.len() <= MOST_KEYS => {
                while let Some((key, term)) = more.pop_first() {
                    own.insert(key, term);
                }
            }
            _ => self.keys = None,
        }
    }

    pub fn add_span(&mut self, first: Time, last: Time, events: u64) {
        let from = self.spans.partition_point(|span| span.last < first);
        let to = self.spans.partition_point(|span| span.first <= last);
        let joined = self.spans.drain(from..to).fold(LateSpan { first, last, events }, LateSpan::joined);
        self.spans.insert(from, joined);
        if self.spans.len() > 2 * MOST_SPANS {
            self.join_nearest();
        }
    }

    /// Closes all but the widest gaps.
    fn join_nearest(&mut self) {
        let mut gaps = Vec::from_iter(self.spans.windows(2).map(|pair| pair[1].first.0 - pair[0].last.0));
        gaps.sort_unstable();
        let widest_closed = gaps[gaps.len() - MOST_SPANS];
        self.spans.dedup_by(|next, span| {
            let is_near = next.first.0 - span.last.0 <= widest_closed;
            if is_near {
                *span = span.joined(*next);
            }
            is_near
        });
    }

    pub fn absorb(&mut self, other: Self) {
        for span in other.spans {
            self.add_span(span.first, span.last, span.events);
        }
        self.add_keys(other.keys);
        self.places = [self.places[0].min(other.places[0]), self.places[1].max(other.places[1])];
        self.noted_at = self.noted_at.min(other.noted_at);
        self.reaches_present |= other.reaches_present;
        self.round = self.round.max(other.round);
        self.is_traced |= other.is_traced;
    }
}

impl LateSpan {
    fn joined(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            last: self.last.max(other.last),
            events: self.events + other.events,
        }
    }
}
