//! What a query keeps so that it can be repaired.

use std::collections::BTreeMap;

use bdpl_event::{Stamp, Time};
use serde::{Deserialize, Serialize};

use super::debt::Debt;
use super::savepoint::Savepoints;
use super::static_versions::StaticVersions;
use crate::time::Cut;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct RepairState {
    pub debt: Option<Box<Debt>>,
    /// The debt of the repair that is under way. After a restore it is owed again.
    pub in_repair: Option<Box<Debt>>,
    /// While there is one, the query has no state and sees no event.
    pub catch_up: Option<CatchUp>,
    /// The results up to here stand, whatever a repair finds.
    pub floor: Option<Cut>,
    /// The query has seen no event that arrived up to this place.
    pub sees_after: u64,
    /// Whether the query has had `since`, and so answers for the earlier results of its id too.
    pub owns_earlier_results: bool,
    /// For a query that names no stream: the place at which its owner was given each stream that came later.
    pub opened: BTreeMap<String, u64>,
    /// The last event that was counted as late.
    #[serde(skip)]
    /// When the latest result was made that a repair has retracted.
    pub retracted_until: Option<Time>,
    pub last_late: Option<Stamp>,
    /// The least time among the events that have come during this round of its catching up.
    #[serde(skip)]
    pub unseen_from: Option<Time>,
    pub statics: StaticVersions,
    /// The time from which single keys have been repaired. Since then, the order among different keys' matches is lost.
    pub split_from: Option<Time>,
    /// The events and timers since the last savepoint, and their number at which to think of the next.
    pub work: u64,
    pub savepoint_at: u64,
    /// A checkpoint has the savepoints apart, so as to write each only once.
    #[serde(skip)]
    pub savepoints: Savepoints,
}

/// A query's way through the stored events.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct CatchUp {
    /// The query needs its state, and its results, from this time on.
    pub from: Time,
}

impl RepairState {
    /// Makes the debt of a repair that will not be finished part of what is owed.
    pub fn owe_again(&mut self) {
        match (self.in_repair.take(), &mut self.debt) {
            (Some(unfinished), Some(debt)) => debt.absorb(*unfinished),
            (unfinished @ Some(_), debt) => *debt = unfinished,
            (None, _) => {}
        }
    }
}
