use bdpl_engine::QueryStats;
use serde::{Deserialize, Serialize};

/// How a query stands.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub stats: Option<QueryStats>,
    pub(super) is_catching_up: bool,
    /// The failure of another store that its lane waits for.
    pub stall: Option<String>,
    /// Positions that its lane has not come to.
    pub lag: u64,
    pub left_out: LeftOut,
}

/// Results that were cut or not valid, with what was said of the last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LeftOut {
    pub count: u64,
    pub(super) last: Option<String>,
}

impl Report {
    pub fn registering(is_catching_up: bool) -> Self {
        Self { stats: (!is_catching_up).then(QueryStats::default), is_catching_up, ..Self::default() }
    }

    pub fn state(&self) -> &'static str {
        match &self.stats {
            _ if self.is_suspended() => "suspended",
            _ if self.stall.is_some() => "stalled",
            _ if self.is_catching_up => "catching-up",
            Some(_) => "running",
            None => "behind",
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.stats.as_ref().is_some_and(|stats| stats.suspension.is_some())
    }

    pub fn last_error(&self) -> Option<String> {
        let suspension = self.stats.as_ref().and_then(|stats| stats.suspension.as_ref());
        suspension
            .map(|reason| format!("the query is suspended, because {reason}"))
            .or_else(|| self.stall.clone())
            .or_else(|| self.left_out.last.clone())
    }
}
