//! When a worker's queries are repaired. A repair's rounds run on threads of their own, so that the other queries go on. Only
//! a last, short round runs on the worker's.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bdpl_engine::Owed;
use bdpl_governance::{Mode, Policy, Refusal};
use bdpl_storage::{Position, StoreError};
use bdpl_tasks::Instant;
use bdpl_tasks::supervisor::{self, Thread};
use parking_lot::Mutex;

use super::{LONGEST_SLEEP, RunningQuery, Worker};
use crate::authorization::check_query;
use crate::context::Context;
use crate::error::{Result, RuntimeError};
use crate::history::HistoryReader;
use crate::registry::Stall;
use crate::repair::{Debtor, RepairJob};

/// A repair begins once no late event has come for the first of these times, or the second after the first late event.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(250)];
/// With this many late events, it is likely that an upload is under way, which should be one repair.
const MANY_EVENTS: u64 = 2000;
const PAUSES_FOR_MANY: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(30)];
/// For how long a query waits for the repair of one whose results it reads.
const PATIENCE_WITH_WRITER: Duration = Duration::from_secs(2);
const AFTER_FAILURE: Duration = Duration::from_secs(1);
/// For each worker. Repairs, replacements and queries with `since` are counted apart, so that none queues behind another kind.
const MOST_AT_ONCE: usize = 4;
/// When a repair is this near to its worker, or has had this many rounds, the worker takes it the rest of the way.
const NEAR: Position = 2000;
const MOST_ROUNDS: u32 = 16;

/// A worker's repairs, by the ids of their queries.
#[derive(Default)]
pub(super) struct Repairs {
    waiting: BTreeMap<String, Waiting>,
    running: BTreeMap<String, Running>,
}

/// A repair that has not begun.
struct Waiting {
    since: Instant,
    /// When the number of its late events last grew, and that number.
    grown: Instant,
    events: u64,
    /// Why its last try has failed.
    failure: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Repair,
    Replacement,
    Since,
}

struct Running {
    kind: Kind,
    first_place: Position,
    rounds: u32,
    /// The repair is stopped by itself.
    context: Arc<Context>,
    stall: Stall,
    progress: Arc<AtomicU64>,
    /// The bytes of the state that it has built.
    state: Arc<AtomicU64>,
    is_paused: Arc<AtomicBool>,
    thread: Option<Thread>,
    ended: Arc<Mutex<Option<Result<RepairJob>>>>,
}

impl Waiting {
    fn new(failure: Option<String>) -> Self {
        Self { since: Instant::now(), grown: Instant::now(), events: 0, failure }
    }

    fn remaining(&mut self, owed: &Owed) -> Duration {
        if owed.events > self.events {
            (self.events, self.grown) = (owed.events, Instant::now());
        }
        let [quiet, longest] = match self.failure {
            Some(_) => [AFTER_FAILURE; 2],
            None if owed.is_catch_up => return Duration::ZERO,
            None if owed.events >= MANY_EVENTS => PAUSES_FOR_MANY,
            None => PAUSES,
        };
        (self.grown + quiet).remaining().min((self.since + longest).remaining())
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(thread) = self.thread.take() {
            self.context.request_stop();
            thread.join();
        }
    }
}

impl Repairs {
    pub fn call_off_all(&mut self) {
        self.running.clear();
    }

    pub fn first_places(&self) -> impl Iterator<Item = Position> {
        self.running.values().map(|running| running.first_place)
    }

    /// How far in the log a query that catches up has come.
    pub fn progress(&self, id: &str) -> Position {
        self.running.get(id).map_or(0, |running| running.progress.load(Ordering::Relaxed))
    }

    /// Gives each query that is catching up, with the bytes of the state that it has so far, and the switch that pauses it.
    pub fn catching_up(&self) -> impl Iterator<Item = (&String, u64, &AtomicBool)> {
        let running = self.running.iter().filter(|(_, running)| running.kind != Kind::Repair);
        running.map(|(id, running)| (id, running.state.load(Ordering::Relaxed), &*running.is_paused))
    }

    /// The failure of a store that a query's repair waits for.
    pub fn stall(&self, id: &str) -> Option<String> {
        let stall = self.running.get(id).and_then(|running| running.stall.lock().clone());
        stall.or_else(|| self.waiting.get(id)?.failure.clone())
    }
}

impl Worker {
    /// Begins the repairs that are due. Gives how long it is until the next may be.
    pub(super) fn start_repairs(&mut self) -> Result<Duration> {
        let mut soonest = LONGEST_SLEEP;
        // While output is suppressed, the log has results that the engine has not come to.
        if !self.executor.engine.owes_repairs() || self.executor.cursor < self.executor.suppressed_through {
            self.repairs.waiting.clear();
            return Ok(soonest);
        }
        let all = self.executor.engine.owed();
        for owed in &all {
            let id = &owed.query.id;
            if self.repairs.running.contains_key(id) {
                continue;
            }
            let waiting = self.repairs.waiting.entry(id.clone()).or_insert_with(|| Waiting::new(None));
            let remaining = waiting.remaining(owed);
            let has_patience = waiting.since.elapsed() < PATIENCE_WITH_WRITER;
            let kind = self.kind_of(owed);
            // What the writer's repair publishes would undo this one.
            let comes_first = |other: &Owed| {
                let is_awaited =
                    if owed.is_catch_up { other.is_catch_up && other.rank < owed.rank } else { has_patience };
                is_awaited
                    && other.rank != owed.rank
                    && other.query.feeds(&owed.query)
                    && (owed.is_catch_up || !owed.query.feeds(&other.query))
            };
            if !remaining.is_zero() {
                soonest = soonest.min(remaining);
            } else if self.repairs.running.values().filter(|running| running.kind == kind).count()
                < MOST_AT_ONCE
                && !all.iter().any(comes_first)
            {
                self.start_repair(owed, kind)?;
            }
        }
        Ok(soonest)
    }

    fn kind_of(&self, owed: &Owed) -> Kind {
        match self.running.get(&owed.query.id) {
            _ if !owed.is_catch_up => Kind::Repair,
            Some(query) if query.stored.definition.since.is_some() => Kind::Since,
            _ => Kind::Replacement,
        }
    }

    fn start_repair(&mut self, owed: &Owed, kind: Kind) -> Result<()> {
        let context = Arc::new(self.context.fenced_by(self.context.fence.clone()));
        let stall = Stall::default();
        let Some(job) = self.begin_job(owed, context.clone(), stall.clone())? else { return Ok(()) };
        let progress = job.progress.clone();
        let first_place = self.executor.cursor;
        let mut running = Running {
            kind,
            first_place,
            rounds: 0,
            context,
            stall,
            progress,
            state: job.repair.state_gauge(),
            is_paused: job.is_paused.clone(),
            thread: None,
            ended: Arc::default(),
        };
        self.start_round(&mut running, job)?;
        self.repairs.running.insert(owed.query.id.clone(), running);
        Ok(())
    }

    fn begin_job(&mut self, owed: &Owed, context: Arc<Context>, stall: Stall) -> Result<Option<RepairJob>> {
        let id = &owed.query.id;
        // The reason for a failure is shown until a try has come through.
        if let Some(waiting) = self.repairs.waiting.remove(id).filter(|waiting| waiting.failure.is_some()) {
            self.repairs.waiting.insert(id.clone(), waiting);
        }
        self.executor.commit()?;
        let Some(RunningQuery { stored, .. }) = self.running.get(id) else { return Ok(None) };
        let mut history = HistoryReader::new(context, stall, self.executor.policy().clone());
        history.position = self.executor.cursor;
        let debtor =
            Debtor { stored, owed, worker: self.handle.id, logs_answers: self.executor.logs_answers(id) };
        Ok(RepairJob::begin(&mut self.executor.engine, debtor, history))
    }

    fn start_round(&self, running: &mut Running, mut job: RepairJob) -> Result<()> {
        let ended = running.ended.clone();
        let handle = self.handle.clone();
        let store = self.context.store.clone();
        let round = move || {
            let outcome = supervisor::attempt("repair", || job.run(false));
            let outcome = outcome.unwrap_or_else(|| {
                Err(StoreError::Io("a repair met a fault in this program".to_owned()).into())
            });
            *ended.lock() = Some(outcome.map(|()| job));
            handle.post(&store, |inbox| inbox.has_round_ended = true);
        };
        running.rounds += 1;
        running.thread = Some(supervisor::spawn_once("repair", round).map_err(StoreError::from)?);
        Ok(())
    }

    /// Finishes the repairs whose rounds have ended, or gives them another.
    pub(super) fn take_in_rounds(&mut self) -> Result<()> {
        let ended =
            Vec::from_iter(self.repairs.running.extract_if(.., |_, running| running.ended.lock().is_some()));
        for (id, mut running) in ended {
            if let Some(thread) = running.thread.take() {
                thread.join();
            }
            let Some(outcome) = running.ended.lock().take() else { continue };
            let mut job = match outcome {
                Ok(job) => job,
                Err(error) => {
                    self.note_failure(&id, &error);
                    continue;
                }
            };
            self.accounts.add(&id, std::mem::take(&mut job.cpu));
            if !job.repair.is_at_present() {
                self.finish(job)?;
                continue;
            }
            self.executor.commit()?;
            let is_near = self.executor.cursor - job.repair.place() < NEAR || running.rounds >= MOST_ROUNDS;
            if !self.executor.engine.continue_repair(&mut job.repair, self.executor.cursor) {
                continue;
            }
            job.history.set_policy(self.executor.policy().clone());
            if is_near {
                job.history.context = self.context.clone();
                job.history.cancellation = self.context.cancellation.clone();
                job.history.stall = self.handle.stall.clone();
                self.run_last_round(job)?;
            } else {
                self.start_round(&mut running, job)?;
                self.repairs.running.insert(id, running);
            }
        }
        Ok(())
    }

    /// Does the repair that a query is owed on the worker's own thread. Its way through the stored events counts only if
    /// it `may_catch_up`.
    pub(super) fn repair_now(&mut self, id: &str, may_catch_up: bool) -> Result<()> {
        if self.executor.cursor < self.executor.suppressed_through {
            return Ok(());
        }
        let is_meant = |owed: &Owed| owed.query.id == id && (may_catch_up || !owed.is_catch_up);
        let Some(owed) = self.executor.engine.owed().into_iter().find(is_meant) else { return Ok(()) };
        self.call_off_repair(id);
        self.list_queries();
        match self.begin_job(&owed, self.context.clone(), self.handle.stall.clone())? {
            Some(job) => self.run_last_round(job),
            None => Ok(()),
        }
    }

    fn run_last_round(&mut self, mut job: RepairJob) -> Result<()> {
        let outcome = job.run(true);
        *self.executor.measured_time.entry(job.repair.query().id.clone()).or_default() += job.cpu;
        match outcome {
            Ok(()) => self.finish(job),
            Err(error) => {
                self.note_failure(&job.repair.query().id, &error);
                Ok(())
            }
        }
    }

    fn finish(&mut self, job: RepairJob) -> Result<()> {
        let RepairJob { repair, notices, .. } = job;
        let id = repair.query().id.clone();
        let next = self.executor.cursor + 1;
        self.repairs.waiting.remove(&id);
        for notice in &notices {
            self.executor.count_left_out(&id, notice, next);
        }
        if repair.is_catch_up() {
            tracing::info!(query = id, "the query has caught up");
            self.checkpoints.is_wanted = true;
        }
        self.executor.engine.finish_repair(repair);
        self.executor.drop_prefetcher();
        // Other workers may have gone past the cursor, and so would not see what follows from it.
        self.executor.drain(next)
    }

    fn note_failure(&mut self, id: &str, error: &RuntimeError) {
        self.executor.engine.abandon_repair(id);
        let cause =
            error.remote_cause().map_or_else(|| format!("its repair has failed: {error}"), str::to_owned);
        if self.repairs.stall(id).is_none() && !self.context.is_stopping() {
            tracing::warn!(query = id, %error, "the query's repair waits for a store");
        }
        self.repairs.waiting.insert(id.to_owned(), Waiting::new(Some(cause)));
    }

    /// Ends the repair that is under way for a query, which is then owed again.
    pub(super) fn call_off_repair(&mut self, id: &str) {
        self.repairs.waiting.remove(id);
        if self.repairs.running.remove(id).is_some() {
            self.executor.engine.abandon_repair(id);
        }
    }

    /// A repair reads the past, and would not come to a revocation until it had read all that this takes away.
    pub(super) fn end_forbidden_repairs(&mut self, earlier: &Policy) -> Result<()> {
        for id in Vec::from_iter(self.repairs.running.keys().cloned()) {
            if self.executor.engine.suspension(&id).is_some() {
                self.call_off_repair(&id);
            }
        }
        for owed in self.executor.engine.owed() {
            let Err(refusal) = self.check_repair(&owed, earlier) else { continue };
            self.call_off_repair(&owed.query.id);
            if owed.is_catch_up {
                self.executor.forbid(&owed.query.id, refusal, self.executor.cursor)?;
            }
        }
        Ok(())
    }

    fn check_repair(&self, owed: &Owed, earlier: &Policy) -> Result<(), Refusal> {
        let plan = &owed.query;
        let Some(owner) = &plan.owner else { return Ok(()) };
        let now = self.executor.policy();
        check_query(plan, self.kind_of(owed) == Kind::Since, earlier, now)?;
        // Anyone can grant and revoke, so a query that names its streams must not depend on any other.
        if plan.reads.listed().is_some() && plan.history().listed().is_some() {
            return Ok(());
        }
        for (stream, _) in self.context.store.streams().into_iter().filter(|(_, state)| state.kept.events > 0)
        {
            for mode in [Mode::Read, Mode::Subscribe]
                .into_iter()
                .filter(|mode| earlier.allows(owner, *mode, stream.text()))
            {
                now.require(owner, mode, stream.text())?;
            }
        }
        Ok(())
    }
}
