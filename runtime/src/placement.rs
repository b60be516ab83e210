//! Which worker runs a query.
//!
//! A query's [`Placement`] is the set of all that it may have to wait for: the other stores that its historic part asks, and the
//! placements of the queries whose results it reads. A query that waits for nothing gets a *shard*, so that independent queries use
//! all cores and nodes. Each placement has one worker, which waits for just the workers whose placements are subsets of its own. So
//! workers never wait in a circle, and a store that is down holds up no query that does not depend on it.

use std::collections::BTreeSet;
use std::fmt;

use bdpl_event::Digest;
use bdpl_storage::catalog::{Key, ParseKey};
use bdpl_storage::{FIRST_CHECKPOINT_ID, Position};
use serde::{Deserialize, Serialize};

/// Something that a query may have to wait for. It is stored and shown as text.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Dependency {
    /// The SERVICE endpoints at one origin, for the administrator's queries.
    ServiceHost(String),
    /// All SERVICE endpoints of one user's queries, so that a user can neither use up the workers nor stall another user's.
    ServicesOf(String),
    Partition(String),
    /// Counted from 0.
    Shard(u8),
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Placement(BTreeSet<Dependency>);

/// Who has derived a result: the worker of a placement, or a repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkerId(pub u64);

impl Placement {
    pub(crate) fn of_shard(shard: u8) -> Self {
        Self::from_iter([Dependency::Shard(shard)])
    }

    pub fn worker(&self) -> WorkerId {
        if self.is_empty() {
            return WorkerId::UNSHARDED;
        }
        let mut names = Vec::from_iter(self.0.iter().map(Dependency::to_string));
        names.sort();
        let mut digest = Digest::new();
        for name in names {
            digest.bytes(name.as_bytes());
        }
        WorkerId(FIRST_CHECKPOINT_ID | digest.finish() as u64 >> 2)
    }

    /// The partitions and SERVICEs.
    pub fn other_stores(&self) -> impl Iterator<Item = &Dependency> {
        self.0.iter().filter(|dependency| !matches!(dependency, Dependency::Shard(_)))
    }

    pub(crate) fn has_other_stores(&self) -> bool {
        self.other_stores().next().is_some()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub(crate) fn len(&self) -> usize {
        self.0.len()
    }

    pub(crate) fn contains_all(&self, other: &Self) -> bool {
        other.0.is_subset(&self.0)
    }

    /// Whether the worker of `other` waits for this placement's, and sees its results beside their causes.
    pub(crate) fn feeds(&self, other: &Self) -> bool {
        self != other && other.contains_all(self)
    }

    pub(crate) fn sole_shard(&self) -> Option<u8> {
        let mut shards = self.shards();
        let first = shards.next()?;
        shards.next().is_none().then_some(first)
    }

    /// Adds `more`. A placement with two shards gets all `shard_count`, so that there is just one worker for all such.
    pub(crate) fn widen(&mut self, more: &Self, shard_count: u8) {
        self.0.extend(more.0.iter().cloned());
        if self.shards().count() > 1 {
            self.0.extend((0..shard_count).map(Dependency::Shard));
        }
    }

    fn shards(&self) -> impl Iterator<Item = u8> {
        self.0.iter().filter_map(|dependency| match dependency {
            Dependency::Shard(shard) => Some(*shard),
            _ => None,
        })
    }
}

impl FromIterator<Dependency> for Placement {
    fn from_iter<I: IntoIterator<Item = Dependency>>(dependencies: I) -> Self {
        Self(dependencies.into_iter().collect())
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = Vec::from_iter(self.0.iter().map(Dependency::to_string));
        f.write_str(&if names.is_empty() { "main".to_owned() } else { names.join(", ") })
    }
}

impl fmt::Display for Dependency {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::ServiceHost(origin) => write!(f, "SERVICE {origin}"),
            Self::ServicesOf(user) => write!(f, "SERVICE of {user}"),
            Self::Partition(name) => f.write_str(name),
            Self::Shard(shard) => write!(f, "shard {}", u16::from(*shard) + 1),
        }
    }
}

impl From<Dependency> for String {
    fn from(dependency: Dependency) -> Self {
        dependency.to_string()
    }
}

/// A partition's name has no space.
impl From<String> for Dependency {
    fn from(text: String) -> Self {
        let shard = || text.strip_prefix("shard ")?.parse::<u8>().ok()?.checked_sub(1);
        if let Some(user) = text.strip_prefix("SERVICE of ") {
            Self::ServicesOf(user.to_owned())
        } else if let Some(origin) = text.strip_prefix("SERVICE ") {
            Self::ServiceHost(origin.to_owned())
        } else if let Some(shard) = shard() {
            Self::Shard(shard)
        } else {
            Self::Partition(text)
        }
    }
}

impl WorkerId {
    /// The worker of the empty placement, in which version 0.1.0 ran a single server's queries. They are moved out to the shards.
    pub(crate) const UNSHARDED: Self = Self(0);

    /// A repair is named by its query's rank, which is the position at which that was registered.
    pub(crate) fn of_repair(rank: Position) -> Self {
        Self(rank)
    }

    pub(crate) fn is_repair(self) -> bool {
        (1..FIRST_CHECKPOINT_ID).contains(&self.0)
    }
}

impl Key for WorkerId {
    fn to_text(&self) -> String {
        self.0.to_string()
    }
}

impl ParseKey for WorkerId {
    fn parse(text: &str) -> Option<Self> {
        text.parse().ok().map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_is_named_by_the_sorted_texts_of_its_placement() {
        let texts = ["SERVICE http://a", "SERVICE of ann", "shard 10", "shard 2", "zoo"];
        let placement: Placement = serde_json::from_value(texts.into()).unwrap();
        let mut digest = Digest::new();
        for text in texts {
            digest.bytes(text.as_bytes());
        }
        assert_eq!(placement.worker().0, FIRST_CHECKPOINT_ID | digest.finish() as u64 >> 2);
        assert_eq!(Vec::from_iter(placement.shards()), [1, 9]);
        assert_eq!(placement.other_stores().count(), 3);
    }
}
