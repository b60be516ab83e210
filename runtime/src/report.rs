//! What a worker tells of a query.

use std::time::Duration;

use bdpl_engine::QueryStats;
use serde::{Deserialize, Serialize};

/// How a query stands.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub stats: Option<QueryStats>,
    pub is_backfilling: bool,
    /// The failure of another store that its worker waits for.
    pub stall: Option<String>,
    /// Positions that its worker has not come to.
    pub lag: u64,
    pub left_out: LeftOut,
    /// Why the query stands still with its state kept, if it does.
    pub pause: Option<String>,
    /// The processor time that it has taken since its worker began.
    pub cpu: Duration,
}

/// Results that were cut or not valid, with what was said of the last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LeftOut {
    pub count: u64,
    pub(crate) last: Option<String>,
}

impl Report {
    pub fn registering(is_backfilling: bool) -> Self {
        Self { stats: (!is_backfilling).then(QueryStats::default), is_backfilling, ..Self::default() }
    }

    /// Adds up the reports of two shares of one query.
    pub fn beside(self, other: Self) -> Self {
        Self {
            stats: self.stats.zip(other.stats).map(|(own, other)| own.beside(other)),
            is_backfilling: self.is_backfilling || other.is_backfilling,
            stall: self.stall.or(other.stall),
            lag: self.lag.max(other.lag),
            pause: self.pause.or(other.pause),
            cpu: self.cpu + other.cpu,
            left_out: LeftOut {
                count: self.left_out.count + other.left_out.count,
                last: self.left_out.last.or(other.left_out.last),
            },
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.stats.as_ref().is_some_and(|stats| stats.suspension.is_some())
    }

    pub fn last_error(&self) -> Option<String> {
        let suspension = self.stats.as_ref().and_then(|stats| stats.suspension.as_ref());
        suspension
            .map(|reason| format!("the query is suspended, because {reason}"))
            .or_else(|| self.pause.as_ref().map(|reason| format!("the query is paused, because {reason}")))
            .or_else(|| self.stall.clone())
            .or_else(|| self.left_out.last.clone())
    }
}
