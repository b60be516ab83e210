//! The values by which matches are found, partitioned and grouped. Equal integers of any types are one value.

use bdpl_event::Term;
use smallvec::{SmallVec, smallvec};

use super::matches::{Match, Solution, mix};

/// The hashes of a match's solutions, without repeats. If a solution leaves a variable of the key unbound, the only
/// hash is [`ANY_KEY`].
pub(crate) type Hashes = SmallVec<[u64; 2]>;

/// The hash of a match that may join with any other.
pub(crate) const ANY_KEY: u64 = 0;

/// What a match is looked up by.
#[derive(Clone, Debug, Default)]
pub(crate) struct KeyHashes {
    pub in_memory: Hashes,
    /// The hashes that are the same in every run. Only a query with entries on disk works them out.
    pub on_disk: Option<Box<Hashes>>,
}

/// What matches are hashed on.
#[derive(Clone, Debug, Default)]
pub(crate) struct JoinKey {
    pub slots: Vec<usize>,
    /// For EQUALS, the first and the last time are part of the key.
    pub has_times: bool,
}

impl JoinKey {
    pub fn on(slots: Vec<usize>) -> Self {
        Self { slots, has_times: false }
    }

    /// Whether all matches have one hash.
    pub fn is_empty(&self) -> bool {
        self.slots.is_empty() && !self.has_times
    }

    /// Hashes one solution, in which an unbound variable is a value like any other. Times are left out.
    pub fn exact_hash(&self, solution: &Solution) -> u64 {
        let values = self.slots.iter().map(|slot| solution[*slot].as_ref().map_or(0, Term::join_hash));
        values.fold(1, mix).max(ANY_KEY + 1)
    }

    #[inline]
    pub fn hashes(&self, found: &Match) -> Hashes {
        let mut start = 1;
        if self.has_times {
            start = mix(mix(start, found.extent.first_time.0 as u64), found.extent.last_time.0 as u64);
        }
        let mut hashes = Hashes::new();
        for solution in found.solutions.iter() {
            let mut hash = start;
            for slot in &self.slots {
                let Some(value) = &solution[*slot] else { return smallvec![ANY_KEY] };
                hash = mix(hash, value.join_hash());
            }
            hashes.push(hash.max(ANY_KEY + 1));
        }
        if hashes.len() > 1 {
            hashes.sort_unstable();
            hashes.dedup();
        }
        hashes
    }
}

/// Whether two solutions have equal values, or both no value, in each of these slots.
pub(crate) fn agree(slots: &[usize], a: &Solution, b: &Solution) -> bool {
    slots.iter().all(|slot| is_same(&a[*slot], &b[*slot]))
}

fn is_same(a: &Option<Term>, b: &Option<Term>) -> bool {
    match (a, b) {
        (Some(a), Some(b)) => a.joins(b),
        _ => a.is_none() && b.is_none(),
    }
}

/// The values that identify a partition or a group of GROUP BY.
#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Values(pub SmallVec<[Option<Term>; 2]>);

impl Values {
    pub fn of(slots: &[usize], solution: &Solution) -> Self {
        Self(slots.iter().map(|slot| solution[*slot].clone()).collect())
    }
}

impl PartialEq for Values {
    fn eq(&self, other: &Self) -> bool {
        self.0.iter().zip(&other.0).all(|(a, b)| is_same(a, b))
    }
}

impl Eq for Values {}

impl std::hash::Hash for Values {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        for value in &self.0 {
            state.write_u64(value.as_ref().map_or(0, Term::join_hash));
        }
    }
}
