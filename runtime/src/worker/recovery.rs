//! Saves a worker's checkpoints, and brings the worker back from the last.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bdpl_storage::Position;
use bdpl_tasks::Instant;

use super::Worker;
use super::accounts::Accounts;
use super::repairs::Repairs;
use crate::checkpoint::{self, CheckpointWriter, Loaded, WorkerState};
use crate::context::Context;
use crate::definition::StoredQuery;
use crate::error::{Result, RuntimeError};
use crate::executor::Executor;
use crate::input::InputReader;
use crate::planner::Planner;
use crate::registry::WorkerHandle;
use crate::tables::{MOVES, QUERIES, SHARES, placement_of, watermarks, writers_for};

/// A checkpoint is due after this much work, which bounds a restart, or this long, which lets retention go on.
const SAVE_AFTER_WORK: Duration = Duration::from_secs(1);
const SAVE_AFTER: Duration = Duration::from_secs(5);
/// But saving takes no more than one part in this many of the time.
const SAVING_SHARE: u32 = 10;
/// Once a restart would have to repeat this much work, saving may take a greater part.
const MUCH_WORK: Duration = Duration::from_secs(2);
const GREATER_SAVING_SHARE: u32 = 4;

/// Tells when the next checkpoint is due.
pub(super) struct CheckpointTimer {
    /// The cursor of the last checkpoint.
    cursor: Position,
    saved_at: Instant,
    took: Duration,
    /// What going over the log since then would take.
    work: Duration,
    /// Whether a query has caught up, which a restart would otherwise do again.
    pub is_wanted: bool,
}

impl CheckpointTimer {
    fn new(cursor: Position, took: Duration) -> Self {
        Self { cursor, saved_at: Instant::now(), took, work: Duration::ZERO, is_wanted: false }
    }

    fn is_due(&self, cursor: Position) -> bool {
        let age = self.saved_at.elapsed();
        let is_old = cursor > self.cursor && (self.work > SAVE_AFTER_WORK || age > SAVE_AFTER);
        let share = if self.work > MUCH_WORK { GREATER_SAVING_SHARE } else { SAVING_SHARE };
        (self.is_wanted || is_old) && age > self.took * share
    }
}

impl Worker {
    fn new(context: &Arc<Context>, handle: &Arc<WorkerHandle>, planner: &Arc<Planner>) -> Result<Self> {
        Ok(Self {
            executor: Executor::new(context.clone(), handle.clone())?,
            reader: InputReader::new(context.store.clone(), handle.id),
            context: context.clone(),
            handle: handle.clone(),
            held_up_by: None,
            running: BTreeMap::new(),
            uncompiled: BTreeMap::new(),
            writers: BTreeMap::new(),
            repairs: Repairs::default(),
            last_looked: Instant::now(),
            writer: CheckpointWriter::new(handle.id),
            checkpoints: CheckpointTimer::new(0, Duration::ZERO),
            next_tick: context.grace_ends,
            planner: planner.clone(),
            accounts: Accounts::new(),
            caught_up_at: Instant::now(),
            next_try_apart: Instant::now(),
            departures: Vec::new(),
            removals_seen: 0,
            pause: None,
            paused_catch_ups: BTreeMap::new(),
            next_check: Instant::now(),
            streams_needed: None,
        })
    }

    /// This is how every worker begins: a new one, one after a restart, and one that another node has had.
    pub fn recover(
        context: &Arc<Context>,
        handle: &Arc<WorkerHandle>,
        planner: &Arc<Planner>,
    ) -> Result<Self> {
        let mut worker = Self::new(context, handle, planner)?;
        let restored = checkpoint::load(context, handle.id)
            .and_then(|Loaded { state, engine, files: _held }| worker.restore(state, &engine));
        if let Err(error) = restored {
            if !context.settings.accepts_damage {
                return Err(error);
            }
            tracing::warn!(%error, "the standing queries fill their windows again from the log");
            worker = Self::new(context, handle, planner)?;
            worker.rebuild_all()?;
        }
        worker.executor.take_policy(worker.executor.cursor);
        worker.list_queries();
        worker.executor.move_to(worker.executor.cursor)?;
        worker.executor.drain(worker.executor.cursor + 1)?;
        worker.load_departures()?;
        worker.reload_recent()?;
        worker.mark_saved(Duration::ZERO);
        Ok(worker)
    }

    fn restore(&mut self, state: WorkerState, engine: &[u8]) -> Result<()> {
        let WorkerState {
            cursor,
            running,
            backfills,
            left_out,
            mut writers,
            is_upgrading,
            is_of_earlier_version,
        } = state;
        if cursor > self.context.store.end() {
            return Err(RuntimeError::checkpoint(format!("it is at position {cursor}, past the log's end")));
        }
        self.executor.cursor = cursor;
        self.executor.left_out = left_out;
        self.executor.take_policy(cursor);
        self.executor.is_upgrading = is_upgrading;
        if is_of_earlier_version {
            self.learn_watermarks()?;
            writers = writers_for(&self.context.store, &self.handle.placement)?;
        }
        for writer in writers {
            self.set_writer(&writer.id.clone(), Some(writer));
        }
        self.adopt_saved(running, engine)?;
        backfills.into_iter().try_for_each(|backfill| self.adopt_backfill(backfill))
    }

    /// For a worker whose checkpoint has none.
    fn learn_watermarks(&mut self) -> Result<()> {
        let (watermarks, _, arrival) = watermarks(&self.context.store)?;
        self.executor.engine.set_watermarks(watermarks, arrival);
        Ok(())
    }

    /// With no checkpoint, the worker goes on from its last commit, and each query catches up from the log.
    fn rebuild_all(&mut self) -> Result<()> {
        let cursor = self.first_cursor_after_damage(self.executor.suppressed_through)?;
        self.executor.cursor = cursor;
        self.executor.take_policy(cursor);
        self.learn_watermarks()?;
        for writer in writers_for(&self.context.store, &self.handle.placement)? {
            self.set_writer(&writer.id.clone(), Some(writer));
        }
        for query in self.own_queries()?.into_iter().filter(|query| query.position <= cursor) {
            self.rebuild_from_log(query)?;
        }
        self.save()
    }

    /// A worker cannot go over offloaded events, nor over a move whose handover may have been deleted. Its repairs can.
    fn first_cursor_after_damage(&self, committed: Position) -> Result<Position> {
        let Context { store, federation, .. } = &*self.context;
        if store.streams().iter().any(|(stream, _)| federation.is_offloaded(stream, committed)) {
            return Ok(store.end());
        }
        Ok(MOVES.keys(store)?.into_iter().map(|(_, position)| position).fold(committed, Position::max))
    }

    /// The queries, and the shares of spread queries, that the catalog has for this worker, in the order of their registration.
    pub(super) fn own_queries(&self) -> Result<Vec<StoredQuery>> {
        let store = &self.context.store;
        let mut queries = Vec::new();
        for (id, row) in QUERIES.rows(store)? {
            if !row.value.is_spread() && placement_of(store, &id, &row.value)? == self.handle.placement {
                queries.push(row.value.to_query(&id, row.position));
            }
        }
        for ((_, id), row) in SHARES.rows(store)? {
            if row.value.placement == self.handle.placement {
                queries.push(row.value.to_query(&id, row.position));
            }
        }
        queries.sort_by_key(|query| query.position);
        Ok(queries)
    }

    /// `work` is what the worker has just done. A failure to write is not the worker's end: it only makes a restart longer.
    pub(super) fn save_if_due(&mut self, work: Duration) -> Result<()> {
        self.checkpoints.work += work;
        if !self.checkpoints.is_due(self.executor.cursor) {
            return Ok(());
        }
        match self.save() {
            Err(error @ RuntimeError::Interrupted(_)) => return Err(error),
            Err(error) => {
                tracing::warn!(%error, "no checkpoint was saved");
                self.checkpoints = CheckpointTimer::new(self.checkpoints.cursor, self.checkpoints.took);
            }
            Ok(()) => {}
        }
        Ok(())
    }

    /// All results must have been committed.
    pub(super) fn save(&mut self) -> Result<()> {
        let began = Instant::now();
        let cpu = bdpl_tasks::cpu_time();
        self.executor.engine.compact();
        self.executor.drain(self.executor.cursor + 1)?;
        if !self.executor.is_upgrading {
            self.executor.doubt_differences();
        }
        let running = self.running.values().map(|query| &query.stored);
        let uncompiled = self.uncompiled.values().map(|uncompiled| &uncompiled.query);
        let state = WorkerState {
            cursor: self.executor.cursor,
            running: running.chain(uncompiled).cloned().collect(),
            left_out: self.executor.left_out.clone(),
            writers: self.writers.values().cloned().collect(),
            is_upgrading: self.executor.is_upgrading,
            ..WorkerState::default()
        };
        self.writer.save(&self.context, state, &mut self.executor.engine, &self.context.fence)?;
        self.mark_saved(began.elapsed());
        self.accounts.pass_over(bdpl_tasks::cpu_time() - cpu);
        Ok(())
    }

    fn mark_saved(&mut self, took: Duration) {
        self.checkpoints = CheckpointTimer::new(self.executor.cursor, took);
        // Retention must not take what a repair reads.
        let catching_up =
            self.executor.engine.owed().into_iter().filter(|owed| owed.is_catch_up).map(|owed| owed.rank);
        let safe = catching_up.chain(self.repairs.first_places()).fold(self.executor.cursor, Position::min);
        self.handle.update_status(|status| status.safe = status.safe.max(safe));
    }
}
