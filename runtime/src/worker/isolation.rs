//! Keeps one query from holding up the others. A query that is costly, or must pause, is *set apart*: it gets a worker of its own, which
//! begins where this one stands.

use std::sync::Arc;
use std::time::Duration;

use bdpl_storage::{Condition, Position, WriteBatch};

use super::Worker;
use crate::checkpoint::{CheckpointWriter, EngineState, WorkerState};
use crate::error::{Result, RuntimeError};
use crate::placement::Placement;
use crate::planner::Leaver;
use crate::tables::{DEPARTURES, Departure, QUERIES};

/// How often a busy worker looks for a costly query, and for how long it must have been behind.
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);
const LONGEST_BEHIND: Duration = Duration::from_millis(250);
/// After a query could not be set apart.
const BETWEEN_TRIES: Duration = Duration::from_millis(500);

impl Worker {
    pub(super) fn isolate_costly(&mut self) -> Result<()> {
        if self.accounts.settled_at.elapsed() < BETWEEN_LOOKS {
            return Ok(());
        }
        match self.settle_accounts() {
            Some(id) if self.caught_up_at.elapsed() > LONGEST_BEHIND => self.set_apart(&id, true).map(drop),
            _ => Ok(()),
        }
    }

    /// The owner of its queries, if it must [take turns](bdpl_tasks::Turns): it is behind, and other owners have workers too.
    pub(super) fn owner_in_line(&self) -> Option<Option<Arc<str>>> {
        let placement = &self.handle.placement;
        if self.caught_up_at.elapsed() < LONGEST_BEHIND
            || placement.has_other_stores()
            || self.held_up_by.is_some()
        {
            return None;
        }
        let owner = placement.owner();
        self.context.registry.active().iter().any(|other| other.placement.owner() != owner).then_some(owner)
    }

    /// Says whether the query has left.
    pub(super) fn set_apart(&mut self, id: &str, is_for_others: bool) -> Result<bool> {
        let is_replaying =
            self.executor.cursor < self.executor.suppressed_through || self.executor.is_upgrading;
        if is_replaying || !self.next_try_apart.remaining().is_zero() {
            return Ok(false);
        }
        self.executor.commit()?;
        let ids = match self.planner.clone().set_apart(id, is_for_others, self) {
            Ok(ids) => ids,
            Err(error @ RuntimeError::Interrupted(_)) => return Err(error),
            Err(error) => {
                tracing::warn!(query = id, %error, "the query could not be set apart");
                Vec::new()
            }
        };
        if ids.is_empty() {
            self.next_try_apart = bdpl_tasks::Instant::now() + BETWEEN_TRIES;
            return Ok(false);
        }
        tracing::info!(query = id, "the query has a worker of its own from now on");
        self.checkpoints.is_wanted = true;
        self.let_go(&ids).map(|()| true)
    }

    fn let_go(&mut self, ids: &[String]) -> Result<()> {
        for id in ids {
            self.end(id)?;
        }
        self.list_queries();
        Ok(())
    }

    /// Reads which queries this worker has set apart since the checkpoint that it has loaded. It runs them until it comes to that place.
    pub(super) fn load_departures(&mut self) -> Result<()> {
        for ((worker, _), row) in DEPARTURES.rows(&self.context.store)? {
            if worker == self.handle.id
                && Some(row.position) > self.handle.since
                && row.value.cursor >= self.executor.cursor
            {
                self.departures.push(row.value);
            }
        }
        self.follow_departures()
    }

    #[inline]
    pub(super) fn follow_departures(&mut self) -> Result<()> {
        while let Some(at) =
            self.departures.iter().position(|departure| departure.cursor <= self.executor.cursor)
        {
            let Departure { queries, .. } = self.departures.swap_remove(at);
            self.let_go(&queries)?;
        }
        Ok(())
    }

    /// Ends the queries that the log removes further on, for a worker that might take long to get there.
    pub(super) fn end_removed(&mut self) -> Result<()> {
        let last_change = self.context.registry.last_query_change();
        if last_change <= self.executor.cursor.max(self.removals_seen)
            || self.context.store.end() < last_change
        {
            return Ok(());
        }
        self.removals_seen = last_change;
        let mut removed = Vec::new();
        for (id, query) in &self.running {
            let row = QUERIES.get(&self.context.store, id)?;
            let is_new =
                |position: Position| position > query.stored.position && query.stored.share.is_none();
            if row.is_none_or(|row| is_new(row.position) && row.value.definition.replaces.is_none()) {
                removed.push(id.clone());
            }
        }
        if removed.is_empty() { Ok(()) } else { self.let_go(&removed) }
    }
}

impl Leaver for Worker {
    fn placement(&self) -> &Placement {
        &self.handle.placement
    }

    fn cursor(&self) -> Position {
        self.executor.cursor
    }

    fn position_of(&self, id: &str) -> Option<Position> {
        self.running.get(id).map(|query| query.stored.position)
    }

    fn query_count(&self) -> usize {
        self.running.len()
    }

    fn save_for(&mut self, placement: &Placement, ids: &[String], condition: &Condition) -> Result<()> {
        for id in ids {
            self.call_off_repair(id);
        }
        self.executor.doubt_differences();
        let (leaving, staying): (Vec<_>, Vec<_>) = self
            .running
            .values()
            .map(|query| query.stored.clone())
            .partition(|query| ids.contains(&query.id));
        let left_out = self.executor.left_out.iter().filter(|(id, _)| ids.contains(id));
        let state = WorkerState {
            cursor: self.executor.cursor,
            running: leaving,
            left_out: left_out.map(|(id, left_out)| (id.clone(), left_out.clone())).collect(),
            writers: self.writers.values().cloned().chain(staying).collect(),
            ..WorkerState::default()
        };
        let engine = &self.executor.engine;
        let engine = EngineState {
            bytes: engine.checkpoint_of(ids).map_err(RuntimeError::checkpoint)?,
            files: engine.files(Some(ids)),
        };
        let mut conditions = self.context.fence.clone();
        conditions.push(condition.clone());
        CheckpointWriter::new(placement.worker()).write(&self.context, state, engine, &conditions)
    }

    fn commit(&self, batch: WriteBatch) -> Result<()> {
        Ok(self.context.commit(batch)?)
    }
}
