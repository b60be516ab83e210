//! Counters are stored as they are, so a change to their fields is a new version of the snapshot format.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct QueryCounters {
    /// The matches that each node has made.
    pub matches: Vec<u64>,
    pub results: u64,
    pub late: u64,
    pub retracted: u64,
    pub unrepaired: u64,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct EngineCounters {
    /// The position of the last event that was delivered. The first event has position 1.
    pub position: u64,
    /// The last serial that was given to a query or an entry.
    pub last_serial: u64,
    pub events: u64,
    pub results: u64,
    pub late: u64,
    pub without_deadline: u64,
    pub waiting: usize,
    pub peak_waiting: usize,
    /// The bytes that the state has been charged since it was last held against the budget.
    #[serde(skip)]
    pub grown: usize,
}

impl EngineCounters {
    /// Adds the counters of an engine whose queries are taken over. Their entries are counted as they are inserted.
    pub fn absorb(&mut self, other: &Self) {
        self.position += other.position;
        self.last_serial += other.last_serial;
        self.events += other.events;
        self.results += other.results;
        self.late += other.late;
        self.without_deadline += other.without_deadline;
        self.peak_waiting = self.peak_waiting.max(other.peak_waiting);
    }
}
