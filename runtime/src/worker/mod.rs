//! A worker runs the queries of one placement. It follows the log, registers what that says, gives the ticks and saves the checkpoints.

mod accounts;
mod adoption;
mod handover;
mod isolation;
mod pausing;
mod recovery;
mod registering;
mod repairs;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bdpl_event::{Term, Time};
use bdpl_storage::{Position, WriteBatch};
use bdpl_tasks::Instant;
pub(crate) use handover::HANDOVERS;
use handover::PendingMove;

use crate::checkpoint::CheckpointWriter;
use crate::context::Context;
use crate::definition::StoredQuery;
use crate::error::Result;
use crate::executor::Executor;
use crate::input::{InputBatch, InputReader};
use crate::planner::Planner;
use crate::query::Query;
use crate::registry::WorkerHandle;
use crate::report::Report;
use crate::tables::{Departure, QUERIES, SHARES};

/// After this long a worker looks at its inbox, even if it has more to do.
const TIME_SLICE: Duration = Duration::from_millis(100);
/// Each tick is an entry of the log, so deadlines that lie close together share one.
const BETWEEN_TICKS: Duration = Duration::from_millis(50);
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
const MOST_RECENT_BYTES: usize = 128 << 20;

pub(crate) struct Worker {
    context: Arc<Context>,
    handle: Arc<WorkerHandle>,
    executor: Executor,
    reader: InputReader,
    /// The stall of the worker that this one waits for, if that is stalled.
    held_up_by: Option<String>,
    running: BTreeMap<String, RunningQuery>,
    uncompiled: BTreeMap<String, adoption::Uncompiled>,
    /// The queries of its feeders.
    writers: BTreeMap<String, StoredQuery>,
    repairs: repairs::Repairs,
    writer: CheckpointWriter,
    checkpoints: recovery::CheckpointTimer,
    /// No tick is given before this.
    next_tick: Instant,
    /// When it last looked whether one is due.
    last_looked: Instant,
    planner: Arc<Planner>,
    accounts: accounts::Accounts,
    /// When it was last at the end of the log.
    caught_up_at: Instant,
    /// No query is set apart before this.
    next_try_apart: Instant,
    /// While it goes over the log again, the places further on at which it has set queries apart.
    departures: Vec<Departure>,
    /// The queries that the log removes up to here have been ended ahead of their time.
    removals_seen: Position,
    /// Why it stands still, if it does.
    pause: Option<String>,
    paused_catch_ups: BTreeMap<String, String>,
    /// When its state is next measured.
    next_check: Instant,
    /// The streams that it needs, as of the last change to any query.
    streams_needed: Option<(Position, Option<Vec<Term>>)>,
}

struct RunningQuery {
    stored: StoredQuery,
    plan: Query,
}

impl Worker {
    /// Works until it is told to stop.
    pub fn run(mut self) -> Result<()> {
        let context = self.context.clone();
        let handle = self.handle.clone();
        let mut batch = InputBatch::default();
        while !context.is_stopping() {
            self.read_inbox()?;
            if self.is_paused()? {
                self.stand_still()?;
                continue;
            }
            if handle.placement.is_apart() && self.caught_up_at.elapsed() > LONGEST_SLEEP {
                self.end_removed()?;
            }
            let turn = self.owner_in_line().map(|owner| context.turns.take(owner));
            let began = Instant::now();
            if self.executor.cursor >= batch.end {
                batch = self.read()?;
            }
            let is_idle = self.executor.cursor >= context.store.end();
            self.work_on(&batch, began)?;
            drop(turn);
            self.executor.commit()?;
            self.show_status();
            self.isolate_costly()?;
            self.save_if_due(began.elapsed())?;
            let until_repair = self.start_repairs()?;
            if is_idle {
                let is_called = || context.is_stopping() || handle.has_mail();
                context.store.wait_past(
                    self.executor.cursor,
                    self.tick_if_due().min(until_repair),
                    is_called,
                );
                self.caught_up_at = Instant::now();
            } else if self.last_looked.elapsed() > BETWEEN_TICKS {
                // A busy stream may wait for a quiet one.
                self.tick_if_due();
            }
        }
        self.repairs.call_off_all();
        // A worker that is retired, or that another node has by now, has nothing to save.
        if !context.store.holds(&context.fence) {
            return Ok(());
        }
        self.save().inspect_err(
            |error| tracing::warn!(%error, "no checkpoint was saved, so the next start takes longer"),
        )
    }

    fn show_status(&self) {
        let is_empty = self.running.is_empty() && self.uncompiled.is_empty();
        let empty_at = is_empty.then_some(self.executor.cursor);
        let mut congested_by = BTreeSet::new();
        if self.executor.history.recent.bytes() > MOST_RECENT_BYTES {
            congested_by.extend(self.running.values().map(|query| query.plan.owner.clone()));
        }
        if self.handle.status(|status| status.empty_at != empty_at || status.congested_by != congested_by) {
            self.handle
                .update_status(|status| (status.empty_at, status.congested_by) = (empty_at, congested_by));
        }
    }

    /// The workers whose results this one sees beside their causes, the retired ones among them.
    fn feeders(&self) -> Vec<Arc<WorkerHandle>> {
        let mut workers = self.context.registry.all();
        workers.retain(|worker| worker.placement.feeds(&self.handle.placement));
        workers
    }

    /// Reads as far as the feeders have come. The batch is empty if one of them does not come further within a time slice.
    fn read(&mut self) -> Result<InputBatch> {
        let cursor = self.executor.cursor;
        // In this order, since a worker is in the registry before the log shows its first query.
        let mut until = self.context.store.end();
        let mut feeders = self.feeders();
        self.reader.follow(&feeders);
        feeders.retain(|feeder| !feeder.is_retired);
        self.held_up_by = None;
        for feeder in &feeders {
            feeder.wait_for(until.min(cursor + 1), TIME_SLICE);
            until = until.min(feeder.progress());
            if until <= cursor {
                self.held_up_by = feeders.iter().find_map(|feeder| {
                    feeder
                        .stalled()
                        .or_else(|| feeder.pause().map(|_| "it waits for a query that is paused".to_owned()))
                });
                break;
            }
        }
        if until <= cursor {
            Ok(InputBatch::default())
        } else {
            self.executor.history.retry(|| self.reader.read(cursor, until))
        }
    }

    /// Slow events must not keep the inbox, or a stop, waiting, so this leaves the batch once the time slice is over.
    fn work_on(&mut self, batch: &InputBatch, began: Instant) -> Result<()> {
        let mut moves = Vec::new();
        for step in batch.steps(self.executor.cursor) {
            let change = step.catalog_change();
            let next_move = change.as_ref().map(PendingMove::of).transpose()?.flatten();
            if next_move.is_none() && !moves.is_empty() {
                self.carry_out(std::mem::take(&mut moves))?;
            }
            self.executor.step(&self.reader, batch, &step)?;
            if let Some(next_move) = next_move {
                // Moves that follow each other are carried out together, and no other worker learns of this position before that.
                moves.push(next_move);
                self.executor.cursor = step.position;
                continue;
            }
            if let Some(change) = &change {
                self.follow_queries(change)?;
            }
            let earlier_policy = self.executor.follow_policy(&step)?;
            self.executor.move_to(step.position)?;
            if !self.departures.is_empty() {
                self.follow_departures()?;
            }
            if let Some(earlier) = earlier_policy {
                self.end_forbidden_repairs(&earlier)?;
            }
            let must_stop = began.elapsed() > TIME_SLICE || self.executor.engine.spill_failure().is_some();
            if must_stop && step.position < batch.end {
                return Ok(());
            }
        }
        if !moves.is_empty() {
            self.carry_out(moves)?;
        }
        self.executor.history.release_fetched();
        Ok(())
    }

    /// Tells the executor which queries it has. A worker that asks no other store need not, and may have very many.
    fn list_queries(&mut self) {
        if self.handle.placement.has_other_stores() {
            self.executor.set_queries(&Vec::from_iter(self.running.values().map(|query| query.plan.clone())));
        }
    }

    /// Finds again what this worker and its feeders have derived that lies ahead in the log, and that a historic part reads.
    fn reload_recent(&mut self) -> Result<()> {
        self.executor.commit()?;
        self.executor.forget_recorded();
        let mut records_any = false;
        for query in self.running.values() {
            records_any |= self.executor.record_for(&query.plan);
        }
        if !records_any {
            return Ok(());
        }
        let context = self.context.clone();
        let stall = self.handle.stall.clone();
        let cursor = self.executor.cursor;
        let workers = Vec::from_iter(self.feeders().iter().chain([&self.handle]).map(|worker| worker.id.0));
        context.retry(&stall, || -> Result<()> {
            for stored in context.store.derived(cursor + 1..Position::MAX, &|_| false) {
                let logged = stored?.logged;
                let Some(derivation) = &logged.derivation else { continue };
                if workers.contains(&derivation.worker) && derivation.cause <= cursor {
                    self.executor.remember(&logged.event, logged.is_named_only)?;
                }
            }
            Ok(())
        })
    }

    fn read_inbox(&mut self) -> Result<()> {
        let inbox = self.handle.take_inbox();
        if inbox.has_round_ended {
            self.take_in_rounds()?;
        }
        if !inbox.questions.is_empty() && self.caught_up_at.elapsed() < TIME_SLICE {
            self.settle_accounts();
        }
        for question in inbox.questions {
            let wall = self.shown_wall();
            question.reply.set(Some(question.ids.iter().map(|id| self.report(id, wall)).collect()));
        }
        Ok(())
    }

    /// The clocks are shown as they will be if nothing is due before.
    fn shown_wall(&self) -> Time {
        if self.executor.cursor < self.context.store.end() || self.next_tick.remaining() > BETWEEN_TICKS {
            return Time::NEVER;
        }
        let due = self.executor.engine.next_tick().map_or(Time::FOREVER, |due| Time(due.0 - 1));
        self.context.settings.tick_time().min(due)
    }

    fn report(&self, id: &str, wall: Time) -> Report {
        let store = &self.context.store;
        let is_current = |query: &StoredQuery| {
            let position = match query.share {
                Some(share) => SHARES.position(store, &(share.number, id.to_owned())),
                None => QUERIES.position(store, id),
            };
            position == Some(query.position)
        };
        let stats = match (self.running.get(id), self.uncompiled.get(id)) {
            (Some(query), _) if is_current(&query.stored) => self.executor.engine.query_stats_at(id, wall),
            (_, Some(uncompiled)) if is_current(&uncompiled.query) => Some(uncompiled.stats()),
            _ => None,
        };
        let is_backfilling = stats.as_ref().is_some_and(|stats| stats.is_catching_up);
        let cursor = if is_backfilling { self.repairs.progress(id) } else { self.executor.cursor };
        // A query has not dealt with a late event until it is repaired.
        let is_repairing = stats.as_ref().is_some_and(|stats| stats.is_repairing);
        Report {
            stats: stats.filter(|_| !is_backfilling),
            is_backfilling,
            stall: self.repairs.stall(id).or_else(|| self.held_up_by.clone()),
            lag: store.end().saturating_sub(cursor).max(is_repairing.into()),
            left_out: self.executor.left_out.get(id).cloned().unwrap_or_default(),
            pause: self.pause.clone().or_else(|| self.paused_catch_ups.get(id).cloned()),
            cpu: self.accounts.total(id),
        }
    }

    /// Logs a tick if the streams' silence lets an event go or a deadline fire. Gives how long it is until that may be.
    fn tick_if_due(&mut self) -> Duration {
        self.last_looked = Instant::now();
        let Context { store, settings, .. } = &*self.context;
        let Some(due) = self.executor.engine.next_tick() else { return LONGEST_SLEEP };
        let now = settings.tick_time();
        let until_due =
            Duration::from_nanos((due.0 - now.0).clamp(0, LONGEST_SLEEP.as_nanos() as i128) as u64);
        let wait = until_due.max(self.next_tick.remaining());
        if !wait.is_zero() {
            return wait.min(LONGEST_SLEEP);
        }
        // While events are refused, the silence is the server's own, and afterwards it is as after a restart.
        let has_ticked =
            store.health_error().is_none() && self.context.commit(WriteBatch::default().tick(now)).is_ok();
        let pause = if has_ticked { BETWEEN_TICKS } else { settings.restart_grace.max(LONGEST_SLEEP) };
        self.next_tick = Instant::now() + pause;
        Duration::ZERO
    }
}
