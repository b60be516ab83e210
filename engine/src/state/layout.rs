//! The buffers that the operators of one plan have declared.

use bdpl_compiler::NodeId;
use smallvec::smallvec;

use super::group::KeyGroupId;
use crate::model::{JoinKey, KeyHashes, Match, Solution};
use crate::time::Priority;

/// The number of a buffer within its plan. Snapshots name buffers by it, so the order of their declaration is part of
/// the stored format.
pub(crate) type BufferId = usize;

#[derive(Debug)]
pub(crate) struct StateLayout {
    pub buffers: Vec<BufferSpec>,
    /// The horizons of outer operators come first.
    pub horizons: Vec<Horizon>,
    /// The number of slots in a solution of the pattern.
    pub width: usize,
    pub partition: JoinKey,
    /// Whether whole partitions are dropped, by RESET or a switch.
    pub drops_partitions: bool,
    /// Whether the query numbers what it sees by itself, to have the matches of EVERY among the events.
    pub has_own_positions: bool,
}

#[derive(Debug)]
pub(crate) struct BufferSpec {
    /// The node of the operator that owns the buffer.
    pub node: NodeId,
    pub key: JoinKey,
    pub lookup: Lookup,
    /// The priority of the entries' timers.
    pub priority: Priority,
    pub role: Role,
    /// Whether the buffer is, or leads to, what a leading NOT remembers.
    pub is_before_match: bool,
    /// The number of slots in the entries' solutions.
    pub width: usize,
    /// The slots whose values name an entry's key group.
    pub group_slots: Vec<usize>,
}

/// How the entries of a buffer are found.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lookup {
    /// An entry is found by the matches that may join with it, so an unbound variable fits any value.
    Join,
    /// An entry is found by the very values of its first solution.
    Exact,
    /// An entry is found only by its timer.
    Timer,
}

/// What the entries of a buffer are to the engine, which frees and explains them by that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    /// The entries are matches that wait for more.
    Waiting,
    /// The entries are matches that may lie between a waiting match and what comes.
    Between,
    /// The entries are the rows and the attempts of CONSECUTIVE.
    Rows,
    /// The entries stay when RESET or a switch drops their partition.
    Retained,
}

/// What a NOT forbids or a repetition collects matters only if it began after a match that still waits. No window frees
/// the entries of these `dependents`, so they are freed when the oldest entry of `waiting` has passed them.
#[derive(Debug)]
pub(crate) struct Horizon {
    pub waiting: BufferId,
    pub dependents: Vec<BufferId>,
}

impl BufferSpec {
    #[inline]
    pub fn hashes(&self, found: &Match) -> KeyHashes {
        match self.lookup {
            Lookup::Join => self.key.hashes(found),
            Lookup::Exact => smallvec![self.key.exact_hash(found.first())],
            Lookup::Timer => KeyHashes::new(),
        }
    }

    pub fn group_of_solution(&self, solution: &Solution) -> KeyGroupId {
        KeyGroupId::of(self.group_slots.iter().flat_map(|slot| &solution[*slot]))
    }

    /// A match whose solutions have different keys belongs to the common group.
    pub fn group_of(&self, found: &Match) -> KeyGroupId {
        let group = self.group_of_solution(found.first());
        if found.solutions.iter().skip(1).all(|other| self.group_of_solution(other) == group) {
            group
        } else {
            KeyGroupId::COMMON
        }
    }
}
