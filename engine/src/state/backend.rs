//! The seam at which a query's state is divided by key.

use bdpl_event::Time;
use serde::{Deserialize, Serialize};

use super::buffer::Entry;
use super::group::KeyGroupId;
use super::layout::{BufferId, StateLayout};
use crate::model::Match;

/// The state of one query, by *key group*.
///
/// A key group is all that a query remembers of one key: partial matches, their timers, aggregates and THROTTLE's
/// entries. The key is PARTITION BY. Without that, a partial match has [the variables that all steps
/// share](bdpl_compiler::Shape::key) as its key, and an aggregate has its GROUP BY. The rest is in the
/// [common group](KeyGroupId::COMMON): all state of a query with no key, a match whose solutions have several keys, and
/// aggregates that ISTREAM or DSTREAM compare across keys.
///
/// Operators work only on the groups that are in memory, so they never wait for a lookup. Whoever takes a group out
/// must put it back before the query gets an event that leads to its key, and before the query's clock passes the
/// [next timer](KeyGroup::next_due) of that group or of the common one. The common group, and the groups that are
/// [tied to it](StateBackend::tied_to_common), must be back before any event. While a group is out, the query's
/// snapshots and statistics lack it.
pub trait StateBackend {
    /// Lists the groups that hold anything.
    fn groups(&mut self) -> Vec<KeyGroupId>;

    /// Lists the groups of the keys that the common group's matches have. Such a match joins one key's group once its
    /// other solutions are cancelled, and an event of another key can cause that.
    fn tied_to_common(&mut self) -> Vec<KeyGroupId>;

    /// Copies a group. A group that holds nothing is copied as an empty one.
    fn copy(&mut self, id: KeyGroupId) -> KeyGroup;

    /// Takes a group out, with its timers and its share of the memory. To drop a group, take it and keep nothing.
    fn take(&mut self, id: KeyGroupId) -> KeyGroup;

    /// Puts a group in the place of whatever has its id. The group must come from the same query in the same engine.
    fn put(&mut self, group: KeyGroup) -> Result<(), ForeignGroup>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the key group does not fit the query that it was given to")]
pub struct ForeignGroup;

/// All that a query remembers of one key, apart from the engine.
#[derive(Clone, Debug)]
pub struct KeyGroup {
    pub(crate) id: KeyGroupId,
    /// The fingerprint of the query's plan.
    pub(crate) fingerprint: u128,
    pub(crate) next_due: Option<Time>,
    pub(crate) entries: Vec<StoredEntry>,
    pub(crate) windows: Vec<WindowShare>,
}

impl KeyGroup {
    pub fn id(&self) -> KeyGroupId {
        self.id
    }

    /// Gives the time of the group's first timer, which fires once the query's clock has passed that time.
    pub fn next_due(&self) -> Option<Time> {
        self.next_due
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.windows.is_empty()
    }
}

/// An entry outside its buffer.
#[derive(Clone, Debug)]
pub(crate) struct StoredEntry {
    pub buffer: BufferId,
    pub found: Box<Match>,
    pub serial: u64,
    pub due: Option<Time>,
}

impl StoredEntry {
    pub fn of(buffer: BufferId, entry: &Entry) -> Self {
        Self { buffer, found: entry.found.clone(), serial: entry.serial, due: entry.due }
    }

    pub fn fits(&self, layout: &StateLayout) -> bool {
        layout.buffers.get(self.buffer).is_some_and(|spec| spec.width == self.found.solutions.width())
    }
}

/// One key group's part of the window of one stage. Only the window knows the encoding.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct WindowShare {
    pub stage: usize,
    pub bytes: Vec<u8>,
}
