//! Which worker runs a query.
//!
//! A query's [`Placement`] is the set of all that it may have to wait for: the other stores that its historic part asks, and the
//! placements of the queries whose results it reads. A query that waits for nothing gets a *shard*, so that independent queries use
//! all cores and nodes. Each placement has one worker, which waits for just the workers whose placements are subsets of its own. So
//! workers never wait in a circle, and a store that is down holds up no query that does not depend on it.
//!
//! Each user has shards of their own, so that the processors are [shared out](crate::turns) between users. A query that holds up the others of its
//! worker is [set apart](crate::worker), which is one more thing for its readers to wait for.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use bdpl_event::Digest;
use bdpl_storage::catalog::{Key, ParseKey};
use bdpl_storage::{FIRST_CHECKPOINT_ID, Position};
use itertools::Itertools;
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
    Shard(Shard),
    /// The query that was registered at this position has a worker to itself and its readers.
    Apart(Position),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shard {
    /// With no owner, a shard is the administrator's, and that of the users for whom there is no room for more workers.
    pub owner: Option<Arc<str>>,
    /// Counted from 0.
    pub number: u8,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Placement(BTreeSet<Dependency>);

/// Who has derived a result: the worker of a placement, or a repair.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct WorkerId(pub u64);

impl Placement {
    pub(crate) fn of_shard(shard: Shard) -> Self {
        Self::from_iter([Dependency::Shard(shard)])
    }

    /// The shards of one owner.
    pub(crate) fn of_shards(owner: &Option<Arc<str>>, count: u8) -> Self {
        (0..count).map(|number| Dependency::Shard(Shard { owner: owner.clone(), number })).collect()
    }

    /// The placements of the shares of a query that is spread over this one, in the order of their numbers.
    pub(crate) fn of_shares(&self) -> impl Iterator<Item = Self> {
        self.shards().cloned().map(Self::of_shard)
    }

    /// Whether its worker has queries that were set apart, or waits for one that has.
    pub(crate) fn is_apart(&self) -> bool {
        self.0.iter().any(|dependency| matches!(dependency, Dependency::Apart(_)))
    }

    /// Whether it has anything that is this user's alone.
    pub(crate) fn is_of(&self, user: &str) -> bool {
        self.0.iter().any(|dependency| match dependency {
            Dependency::ServicesOf(owner) => owner == user,
            Dependency::Shard(shard) => shard.owner.as_deref() == Some(user),
            _ => false,
        })
    }

    /// The first user who has a shard in it.
    pub(crate) fn owner(&self) -> Option<Arc<str>> {
        self.shards().find_map(|shard| shard.owner.clone())
    }

    /// Whether any user has a shard in it.
    pub(crate) fn is_of_users(&self) -> bool {
        self.shards().any(|shard| shard.owner.is_some())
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
        self.0.iter().filter(|dependency| !matches!(dependency, Dependency::Shard(_) | Dependency::Apart(_)))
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

    pub(crate) fn sole_shard(&self) -> Option<&Shard> {
        let mut shards = self.shards();
        let first = shards.next()?;
        shards.next().is_none().then_some(first)
    }

    /// Adds `more`. A placement with two shards of one owner gets all `shard_count`, so that there is just one worker for all such.
    pub(crate) fn widen(&mut self, more: &Self, shard_count: u8) {
        self.0.extend(more.0.iter().cloned());
        let owners = self.shards().map(|shard| shard.owner.clone()).duplicates().collect_vec();
        for owner in owners {
            self.0.extend(Self::of_shards(&owner, shard_count).0);
        }
    }

    fn shards(&self) -> impl Iterator<Item = &Shard> {
        self.0.iter().filter_map(|dependency| match dependency {
            Dependency::Shard(shard) => Some(shard),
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
            Self::Shard(Shard { owner: None, number }) => write!(f, "shard {}", u16::from(*number) + 1),
            Self::Shard(Shard { owner: Some(user), number }) => {
                write!(f, "shard {} of {user}", u16::from(*number) + 1)
            }
            Self::Apart(position) => write!(f, "query at {position}"),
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
        let shard = || {
            let rest = text.strip_prefix("shard ")?;
            let (number, owner) =
                rest.split_once(" of ").map_or((rest, None), |(number, user)| (number, Some(user.into())));
            Some(Shard { owner, number: number.parse::<u8>().ok()?.checked_sub(1)? })
        };
        if let Some(user) = text.strip_prefix("SERVICE of ") {
            Self::ServicesOf(user.to_owned())
        } else if let Some(origin) = text.strip_prefix("SERVICE ") {
            Self::ServiceHost(origin.to_owned())
        } else if let Some(shard) = shard() {
            Self::Shard(shard)
        } else if let Some(position) =
            text.strip_prefix("query at ").and_then(|position| position.parse().ok())
        {
            Self::Apart(position)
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
        let texts = [
            "SERVICE http://a",
            "SERVICE of ann",
            "query at 7",
            "shard 1 of a of b",
            "shard 10",
            "shard 2",
            "zoo",
        ];
        let placement: Placement = serde_json::from_value(texts.into()).unwrap();
        let mut digest = Digest::new();
        for text in texts {
            digest.bytes(text.as_bytes());
        }
        assert_eq!(placement.worker().0, FIRST_CHECKPOINT_ID | digest.finish() as u64 >> 2);
        let shards = placement.shards().map(|shard| (shard.owner.as_deref(), shard.number));
        assert_eq!(Vec::from_iter(shards), [(None, 1), (None, 9), (Some("a of b"), 0)]);
        assert_eq!(placement.other_stores().count(), 3);
    }
}
