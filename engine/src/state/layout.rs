//! The buffers that the operators of one plan have declared.

use bdpl_compiler::NodeId;
use bdpl_event::Event;
use smallvec::smallvec;

use super::accounting::own_bytes;
use super::group::KeyGroupId;
use crate::model::{ANY_KEY, Hashes, JoinKey, Match, Member, Solution, mix};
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
    /// The blocks whose events a filter of a later operator reads. Of all other events, a match needs no triple.
    pub blocks_read_later: Vec<NodeId>,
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

/// To copy a smaller event without its triples would cost more time than it saves memory.
const SMALL_EVENT_BYTES: usize = 1024;

impl StateLayout {
    pub fn needs_triples(&self, member: &Member) -> bool {
        self.blocks_read_later.contains(&(member.block as usize))
    }

    /// Lets go of the triples of a match's large events. Its solutions have all that the query can still use of them.
    #[inline]
    pub fn trim(&self, found: &mut Match) {
        for member in &mut found.members {
            if member.event.footprint() > SMALL_EVENT_BYTES && !self.needs_triples(member) {
                member.event = without_triples(&member.event);
            }
        }
    }

    /// Estimates the bytes that work on a match goes over, by which a match that makes work is told from an ordinary one.
    pub fn weight(&self, found: &Match) -> usize {
        let read = found.members.iter().filter(|member| self.needs_triples(member));
        own_bytes(found) + read.map(|member| member.event.footprint()).sum::<usize>()
    }
}

#[cold]
fn without_triples(event: &Event) -> Event {
    let names = [event.id(), event.node(), event.stream()].map(Clone::clone);
    Event::from_stamped_parts(names, event.time(), Vec::new(), event.own_stamp().cloned())
}

impl BufferSpec {
    #[inline]
    pub fn hashes(&self, found: &Match) -> Hashes {
        match self.lookup {
            Lookup::Join => self.key.hashes(found),
            Lookup::Exact => smallvec![self.key.exact_hash(found.first())],
            Lookup::Timer => Hashes::new(),
        }
    }

    /// Gives the [hashes](BufferSpec::hashes) in the form that is the same in every run.
    pub fn hashes_on_disk(&self, found: &Match) -> Hashes {
        let is_open = |solution: &Solution| self.key.slots.iter().any(|slot| solution[*slot].is_none());
        match self.lookup {
            Lookup::Join if found.solutions.iter().any(is_open) => smallvec![ANY_KEY],
            Lookup::Join if self.key.has_times => {
                let times = mix(found.extent.first_time.0 as u64, found.extent.last_time.0 as u64);
                let with_times = |solution| mix(self.hash_on_disk(solution), times).max(ANY_KEY + 1);
                found.solutions.iter().map(with_times).collect()
            }
            Lookup::Join => found.solutions.iter().map(|solution| self.hash_on_disk(solution)).collect(),
            Lookup::Exact => smallvec![self.hash_on_disk(found.first())],
            Lookup::Timer => Hashes::new(),
        }
    }

    /// Most often a buffer has the query's key. This is then the number of the key group, so an entry has one key on disk.
    pub fn hash_on_disk(&self, solution: &Solution) -> u64 {
        KeyGroupId::of(self.key.slots.iter().flat_map(|slot| &solution[*slot])).number().max(ANY_KEY + 1)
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
