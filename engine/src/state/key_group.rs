//! A query's state is divided by key, so that a checkpoint or a repair can deal with a few keys alone.

use bdpl_event::Time;
use serde::{Deserialize, Serialize};

use super::buffer::Entry;
use super::group::KeyGroupId;
use super::layout::{BufferId, StateLayout};
use crate::model::Match;

/// A copy of all that a query has in memory of one key: partial matches, aggregates and THROTTLE's entries.
///
/// The key is PARTITION BY. Without that, a partial match has [the variables that all steps
/// share](bdpl_compiler::Shape::key) as its key, and an aggregate has its GROUP BY. The rest is in the
/// [common group](KeyGroupId::COMMON): all state of a query with no key, a match whose solutions have several keys, and
/// aggregates that ISTREAM or DSTREAM compare across keys.
#[derive(Clone, Debug)]
pub(crate) struct KeyGroup {
    pub id: KeyGroupId,
    pub entries: Vec<StoredEntry>,
    pub windows: Vec<WindowShare>,
}

impl KeyGroup {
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

/// Names one of a query's [sets on disk](crate::spill::SpillSet).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum SetId {
    Entries(BufferId),
    /// The groups of GROUP BY in the window of this stage.
    Groups(usize),
    /// The solutions that will leave that window again.
    Contributions(usize),
    /// The events that wait for their turn.
    Events,
}

/// Copies of those of a query's sets that are not empty.
pub(crate) type Spilled = Vec<(SetId, crate::spill::SpillSet)>;
