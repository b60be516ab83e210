//! A savepoint is a query's state at an earlier time, from which a repair can start.

use std::collections::BTreeMap;
use std::sync::Arc;

use bdpl_event::{Stamp, Time};
use serde::{Deserialize, Serialize};

use super::group::KeyGroupId;
use super::key_group::Spilled;

const MOST_SAVEPOINTS: usize = 64;
/// A query keeps this many savepoints whatever their size, and more while all fit in `MOST_BYTES`.
const FEWEST_SAVEPOINTS: usize = 3;
const MOST_BYTES: usize = 16 << 20;

/// The state is encoded, so that it holds no event alive.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Savepoint {
    /// The query has done all before this time, and has seen the events of this very time up to `last_input`.
    pub time: Time,
    pub last_input: Option<Stamp>,
    /// The heads of the query and of its windows.
    pub heads: Vec<u8>,
    /// The key groups, divided by their ids, so that one can be read without the others.
    pub pages: Arc<Vec<Vec<u8>>>,
    /// What the query had on disk.
    pub spilled: Arc<Spilled>,
    /// The groups that repairs have changed since.
    pub patches: BTreeMap<KeyGroupId, Arc<Vec<u8>>>,
}

impl Savepoint {
    fn bytes(&self) -> usize {
        let files = self.spilled.iter().flat_map(|(_, set)| set.files());
        self.memory_bytes() + files.map(|(_, bytes)| bytes).sum::<usize>()
    }

    pub fn memory_bytes(&self) -> usize {
        self.pages.iter().map(Vec::len).chain(self.patches.values().map(|patch| patch.len())).sum()
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Savepoints {
    /// In the order of their times, each with a number that is new whenever the savepoint is.
    pub all: Vec<(u64, Arc<Savepoint>)>,
    pub last_number: u64,
    /// The last checkpoint has the savepoints up to this number.
    pub checkpointed: u64,
}

impl Savepoints {
    pub fn iter(&self) -> impl DoubleEndedIterator<Item = &Arc<Savepoint>> {
        self.all.iter().map(|(_, savepoint)| savepoint)
    }

    pub fn retain(&mut self, keeps: impl Fn(Time) -> bool) {
        self.all.retain(|(_, savepoint)| keeps(savepoint.time));
    }

    /// Adds a savepoint, in the place of any with its time.
    pub fn insert(&mut self, savepoint: Savepoint) {
        let time = savepoint.time;
        self.retain(|other| other != time);
        self.last_number += 1;
        let at = self.all.partition_point(|(_, other)| other.time < time);
        self.all.insert(at, (self.last_number, Arc::new(savepoint)));
    }

    /// Drops savepoints until the rest are within bounds. Those that stay lie closer together the newer they are, since most
    /// late events are only a little late.
    pub fn thin(&mut self) {
        while self.all.len() > MOST_SAVEPOINTS
            || (self.all.len() > FEWEST_SAVEPOINTS
                && self.iter().map(|one| one.bytes()).sum::<usize>() > MOST_BYTES)
        {
            let times: Vec<Time> = self.iter().map(|savepoint| savepoint.time).collect();
            let newest = times[times.len() - 1];
            let worth = |at: usize| {
                (times[at + 1].0 - times[at - 1].0) as f64 / ((newest.0 - times[at].0) as f64).sqrt()
            };
            let least = (1..times.len() - 1).min_by(|a, b| worth(*a).total_cmp(&worth(*b)));
            self.all.remove(least.unwrap_or(0));
        }
    }
}
