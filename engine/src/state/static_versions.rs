//! Which version of the static data goes with each span of a query's time.

use bdpl_event::Time;
use serde::{Deserialize, Serialize};

use crate::time::Cut;

const MOST_CHANGES: usize = 4096;

/// A version is named by a place in the order of arrival, and has the changes before that place.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct StaticVersions {
    /// The version before the first change.
    pub base: u64,
    /// Whether, before the first change, each event has the version of its own arrival, unless that is older than `base`.
    pub follows_arrival: bool,
    /// What comes after each cut has that version. The cuts ascend.
    changes: Vec<(Cut, u64)>,
    /// Whether the last version has been used.
    pub is_used: bool,
}

impl StaticVersions {
    /// `arrival` is the place of the event at hand or, for a timer, of the last event.
    pub fn at(&self, time: Time, place: u64, arrival: u64) -> u64 {
        match self.changes.partition_point(|(cut, _)| !cut.includes(time, place)).checked_sub(1) {
            Some(last) => self.changes[last].1,
            None if self.follows_arrival => self.base.max(arrival),
            None => self.base,
        }
    }

    /// Gives all after `cut` this version. If the oldest span has to be forgotten for that, gives that span's end.
    pub fn change(&mut self, cut: Cut, version: u64) -> Option<Cut> {
        match self.changes.last_mut() {
            Some(last) if !self.is_used => last.1 = version,
            None if !self.is_used && !self.follows_arrival => self.base = version,
            _ => self.changes.push((cut, version)),
        }
        self.is_used = false;
        if self.changes.len() > MOST_CHANGES { self.forget_oldest() } else { None }
    }

    /// Whether a span that has ended has an older version than this.
    pub fn is_older_than(&self, version: u64) -> bool {
        self.base < version && !self.changes.is_empty()
    }

    /// Gives the end of the span that it forgets.
    pub fn forget_oldest(&mut self) -> Option<Cut> {
        let (forgotten, base) = (!self.changes.is_empty()).then(|| self.changes.remove(0))?;
        self.base = base;
        self.follows_arrival = false;
        Some(forgotten)
    }
}
