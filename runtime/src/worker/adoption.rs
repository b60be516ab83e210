//! Takes saved queries into a worker. A query that cannot be compiled, or whose saved state cannot be used, affects no other.

use bdpl_compiler::Plan;
use bdpl_engine::{QueryStats, SnapshotError};
use bdpl_event::Time;
use bdpl_storage::Position;

use super::Worker;
use crate::authorization::check_query;
use crate::checkpoint::Backfill;
use crate::definition::StoredQuery;
use crate::error::{Result, RuntimeError};
use crate::query::Query;

/// A stored query that this release cannot compile. It is shown as suspended until it is replaced or removed.
pub(super) struct Uncompiled {
    pub query: StoredQuery,
    pub reason: String,
}

impl Uncompiled {
    pub fn stats(&self) -> QueryStats {
        let mut stats = QueryStats::default();
        stats.suspension = Some(self.reason.clone().into());
        stats
    }
}

impl Worker {
    /// Gives `None`, and keeps the query among the uncompiled ones, if its text is no longer valid.
    pub(super) fn compile(&mut self, query: &StoredQuery) -> Option<Query> {
        let reason = match query.compile() {
            Ok(plan) => return Some(plan),
            Err(error) => error.to_string(),
        };
        tracing::error!(
            query = query.id,
            "the query is suspended, because {}",
            bdpl_event::printable(&reason)
        );
        self.uncompiled.insert(query.id.clone(), Uncompiled { query: query.clone(), reason });
        None
    }

    /// Takes in a query that an earlier release had on its way through the stored events.
    pub(super) fn adopt_backfill(
        &mut self,
        Backfill { query, replaces_through, ends_at, .. }: Backfill,
    ) -> Result<()> {
        let Some(plan) = ends_at.is_none().then(|| self.compile(&query)).flatten() else { return Ok(()) };
        let since = query.definition.since.filter(|_| replaces_through == 0).map(Time);
        self.begin_with_past(query, plan, since, None, false)
    }

    /// Makes the state of a query again for which there is none.
    pub(super) fn rebuild_from_log(&mut self, query: StoredQuery) -> Result<()> {
        let Some(plan) = self.compile(&query) else { return Ok(()) };
        self.begin_with_past(query, plan, None, None, false)
    }

    /// Takes in running queries with the engine's `state`.
    pub(super) fn adopt_saved(&mut self, queries: Vec<StoredQuery>, state: &[u8]) -> Result<()> {
        let mut compiled = Vec::new();
        for query in queries {
            compiled.extend(self.compile(&query).map(|plan| (query, plan)));
        }
        compiled.sort_by_key(|(query, _)| query.position);
        let plans = Vec::from_iter(compiled.iter().map(|(_, plan)| plan.clone()));
        let other_version = match self.executor.engine.adopt_where_possible(state, &plans) {
            Ok(_) => None,
            Err(error @ SnapshotError::Version(_)) => Some(error),
            Err(error) => return Err(RuntimeError::checkpoint(error)),
        };
        for (query, plan) in compiled {
            if self.executor.engine.has_query(&query.id) {
                self.set_running(query, plan);
            } else {
                self.rebuild(query, plan, other_version.as_ref())?;
            }
        }
        Ok(())
    }

    /// Makes a query's state again from the log, or suspends the query if the log no longer has all that this takes.
    fn rebuild(
        &mut self,
        query: StoredQuery,
        plan: Query,
        other_version: Option<&SnapshotError>,
    ) -> Result<()> {
        let obstacle =
            if plan.is_stateless() { None } else { self.obstacle_to_replay(&plan, query.start().after) };
        let Some(obstacle) = obstacle else {
            tracing::warn!(
                query = query.id,
                "the query's saved state cannot be used, and is made again from the log"
            );
            return self.begin_with_past(query, plan, None, None, false);
        };
        // The next checkpoint would destroy a state that the release which saved it can still read.
        if let Some(error) = other_version.filter(|error| error.is_of_later_release())
            && !self.context.settings.accepts_damage
        {
            return Err(RuntimeError::checkpoint(format!(
                "{error}. The query `{}` would lose what waits in it, since {obstacle}. Use the later release again",
                query.id
            )));
        }
        let reason = format!(
            "its saved state cannot be used, and cannot be made again since {obstacle}: register it again to start afresh"
        );
        // There is no other query with its id.
        let _ = self.executor.engine.add_ranked(plan.clone(), query.position);
        self.executor.engine.forbid(&query.id, reason);
        self.set_running(query, plan);
        self.executor.drain(self.executor.suppressed_through.max(self.executor.cursor) + 1)
    }

    /// Why going over the log after this position would not give the query the state that it had.
    fn obstacle_to_replay(&self, plan: &Plan, after: Position) -> Option<String> {
        let historic = plan.historic.as_ref().filter(|_| plan.remembers_results());
        for (stream, state) in self.context.store.streams() {
            let has_lost_events = plan.reads.contains(&stream) && state.start_offset() > after + 1;
            let has_lost_history = historic.is_some_and(|historic| historic.streams.contains(&stream))
                && state.start_offset() > 0;
            if has_lost_events || has_lost_history {
                return Some("retention has taken events that it needs".to_owned());
            }
        }
        // The log does not keep which streams its owner could read at each position.
        if plan.owner.is_some() && plan.reads.listed().is_none() {
            return Some("it names no stream".to_owned());
        }
        check_query(plan, true, self.executor.policy(), self.executor.policy())
            .err()
            .map(|refusal| refusal.to_string())
    }
}
