//! The runtime of one node: it runs the workers that the node is given, and answers for all.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bdpl_engine::{Engine, Observer, catch_disk_failure};
use bdpl_event::{Term, Time};
use bdpl_federation::Federation;
use bdpl_sparql::Cancellation;
use bdpl_storage::{Condition, Position, Store, StoreError, WriteBatch};
use bdpl_tasks::supervisor::{self, Thread};
use bdpl_tasks::{Instant, Watch};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::authorization::Policies;
use crate::context::{Context, RuntimeSettings};
use crate::definition::{Definition, Registration};
use crate::driver::Outcome;
use crate::error::{Result, RuntimeError};
use crate::placement::{Placement, WorkerId};
use crate::planner::Planner;
use crate::query::Query;
use crate::registry::{Question, WorkerHandle, WorkerNews};
use crate::report::Report;
use crate::tables::{ANSWERS, DEPARTURES, WORKERS, WorkerRecord, workers_of};
use crate::trial::{self, TrialRange};
use crate::worker::{HANDOVERS, Worker};

/// How long a request waits for a worker, which may be in the middle of a slow event.
const PATIENCE: Duration = Duration::from_secs(1);

const BEFORE_RESTART: Duration = Duration::from_secs(5);

/// The standing queries of one store.
pub struct Runtime {
    context: Arc<Context>,
    planner: Arc<Planner>,
    runs: Mutex<BTreeMap<WorkerId, Run>>,
}

/// A worker on this node.
struct Run {
    context: Arc<Context>,
    handle: Arc<WorkerHandle>,
    /// How its recovery went, once that is over.
    recovery: Arc<Watch<Option<Result<()>>>>,
    thread: Thread,
}

pub struct WorkerSummary {
    pub id: WorkerId,
    pub placement: Placement,
    /// The number of positions that the worker has not come to.
    pub lag: u64,
}

/// Asks one worker for a report on each of these queries.
#[derive(Clone, Serialize, Deserialize)]
pub struct ReportRequest {
    pub worker: WorkerId,
    pub queries: Vec<String>,
}

impl Runtime {
    /// No worker runs before [`Runtime::host`].
    pub fn open(
        store: Arc<Store>,
        federation: Arc<Federation>,
        policies: Arc<Policies>,
        settings: RuntimeSettings,
    ) -> Result<Self> {
        let context = Arc::new(Context::new(store, federation, policies, settings)?);
        Ok(Self { planner: Arc::new(Planner::new(context.clone())?), context, runs: Mutex::default() })
    }

    /// Logs a query's registration, together with the changes in `with`. The caller holds the catalog's lock.
    pub fn register(
        &self,
        definition: &Definition,
        plan: &Query,
        registration: Registration,
        with: WriteBatch,
    ) -> Result<()> {
        self.planner.register(definition, plan, registration, with)
    }

    /// Logs a query's removal, together with the changes in `with`. The caller holds the catalog's lock.
    pub fn remove(&self, id: &str, with: WriteBatch) -> Result<()> {
        self.planner.remove(id, with)
    }

    /// Moves the queries whose streams are going to another partition, and those that have no shard yet. The caller holds the catalog's lock.
    pub fn reassign(&self) -> Result<()> {
        if self.may_need_reassigning() { self.planner.reassign() } else { Ok(()) }
    }

    /// Whether [`Runtime::reassign`] may have anything to do.
    pub fn may_need_reassigning(&self) -> bool {
        self.context.federation.has_partitions()
            || self.workers().iter().any(|worker| worker.placement.is_empty())
    }

    pub fn has_idle_workers(&self) -> bool {
        !self.context.registry.idle().is_empty()
    }

    /// Retires the workers that have no query, and deletes their checkpoints. The caller holds the catalog's lock.
    pub fn retire_idle_workers(&self) -> Result<()> {
        let store = &self.context.store;
        for worker in self.context.registry.idle() {
            let record = WorkerRecord { placement: worker.placement.clone(), is_retired: true, start: None };
            let position = store.commit(WriteBatch::default().put(&WORKERS, &worker.id, &record))?.position;
            crate::checkpoint::delete(store, worker.id, &WORKERS.is_at(&worker.id, Some(position)))?;
        }
        Ok(())
    }

    /// The workers that are not retired, on whichever node they run.
    pub fn workers(&self) -> Vec<WorkerSummary> {
        let end = self.context.store.end();
        let summary = |worker: &Arc<WorkerHandle>| WorkerSummary {
            id: worker.id,
            placement: worker.placement.clone(),
            lag: end.saturating_sub(worker.progress()),
        };
        self.context.registry.active().iter().map(summary).collect()
    }

    /// Runs just these workers, each for as long as its conditions stay the same. This does not wait for those that end.
    pub fn host(&self, wanted: &BTreeMap<WorkerId, Vec<Condition>>) -> Result<()> {
        let mut runs = self.runs.lock();
        if self.context.is_stopping() {
            return Ok(());
        }
        let mut fences = BTreeMap::new();
        for handle in self.context.registry.active() {
            if let Some(conditions) = wanted.get(&handle.id) {
                let mut fence = conditions.clone();
                fence.push(WORKERS.is_at(&handle.id, handle.since));
                fences.insert(handle.id, (handle, fence));
            }
        }
        runs.retain(|id, run| {
            if fences.get(id).is_none_or(|(_, fence)| *fence != run.context.fence) {
                run.context.request_stop();
            }
            let is_over = run.context.is_stopping() && run.thread.has_ended();
            if is_over {
                run.handle.update_status(|status| status.is_here = false);
            }
            !is_over
        });
        for (id, (handle, fence)) in fences {
            if let std::collections::btree_map::Entry::Vacant(slot) = runs.entry(id) {
                slot.insert(Run::start(
                    Arc::new(self.context.fenced_by(fence)),
                    handle,
                    self.planner.clone(),
                )?);
            }
        }
        Ok(())
    }

    /// Waits until each worker on this node has loaded its checkpoint, and fails if one cannot.
    pub fn wait_for_recovery(&self) -> Result<()> {
        let recoveries = Vec::from_iter(self.runs.lock().values().map(|run| run.recovery.clone()));
        recoveries.iter().try_for_each(|recovery| recovery.wait(|outcome| outcome.clone()))
    }

    /// Each worker commits, and saves a checkpoint.
    pub fn stop(&self) {
        self.context.request_stop();
        let runs = std::mem::take(&mut *self.runs.lock());
        for run in runs.values() {
            run.context.request_stop();
        }
        for run in runs.into_values() {
            run.thread.join();
        }
    }

    /// Why a worker on this node has stopped, or stands still.
    pub fn failure(&self) -> Option<RuntimeError> {
        let runs = self.runs.lock();
        runs.values()
            .filter(|run| !run.context.is_stopping())
            .find_map(|run| run.context.failure.lock().clone())
    }

    /// The time up to which the silence of a stream is believed now.
    pub fn tick_time(&self) -> Time {
        self.context.settings.tick_time()
    }

    /// Whether publishing must wait for this user, or with `None` for the administrator, because their own queries are far behind. A
    /// worker that is behind because of another store must not keep events out.
    pub fn is_congested(&self, user: Option<&str>) -> bool {
        let is_theirs = |owner: &Option<Arc<str>>| owner.as_deref() == user;
        let workers = self.context.registry.active();
        workers.iter().any(|worker| {
            worker.status(|status| status.congested_by.iter().any(is_theirs)) && worker.stalled().is_none()
        })
    }

    /// Says why a query's worker is paused, if it is.
    pub fn pause_of(&self, id: &str) -> Result<Option<String>> {
        let workers = workers_of(&self.context.store, id)?;
        Ok(workers.into_iter().find_map(|worker| self.context.registry.get(worker)?.pause()))
    }

    /// Counts the queries that are paused, and those that are suspended, on all nodes.
    pub fn idle_queries(&self) -> [usize; 2] {
        let counts = self
            .context
            .registry
            .active()
            .into_iter()
            .map(|worker| worker.status(|status| [status.paused_queries, status.suspended_queries]));
        counts.fold([0, 0], |sum, more| [sum[0] + more[0], sum[1] + more[1]])
    }

    /// Gives, for each stream, a position up to which no worker will need its events again. A worker that is far behind keeps only
    /// the streams of its own queries.
    pub fn safe_positions(&self) -> impl Fn(&Term) -> Position + use<> {
        let end = self.context.store.end();
        let workers = self.context.registry.active();
        let needs = Vec::from_iter(
            workers.iter().map(|worker| worker.status(|status| (status.safe, status.streams.clone()))),
        );
        move |stream| {
            let needing = needs
                .iter()
                .filter(|(_, streams)| streams.as_ref().is_none_or(|streams| streams.contains(stream)));
            needing.map(|(safe, _)| *safe).fold(end, Position::min)
        }
    }

    /// No worker will need the log up to here again, not even after a crash.
    pub fn safe_position(&self) -> Position {
        // In this order, since a worker is in the registry before the log shows its first query.
        let end = self.context.store.end();
        self.context
            .registry
            .active()
            .iter()
            .map(|worker| worker.status(|status| status.safe))
            .fold(end, Position::min)
    }

    /// Forgets what only a worker needs that goes over the log up to `safe` again.
    pub fn forget_through(&self, safe: Position) {
        self.context.policies.forget_through(safe);
    }

    /// Deletes the catalog entries that only such a worker needs. One node does this for all.
    pub fn delete_through(&self, safe: Position) -> Result<()> {
        let store = &self.context.store;
        let mut batch = self.context.policies.delete_through(safe, WriteBatch::default())?;
        for (key, _) in HANDOVERS.keys(store)?.iter().filter(|(_, position)| *position <= safe) {
            let files = HANDOVERS.value(store, key)?.map(|handover| handover.files(*key));
            crate::checkpoint::delete_ids(store, files.unwrap_or_default(), &[])?;
            batch = batch.delete(&HANDOVERS, key);
        }
        for (key, _) in DEPARTURES.keys(store)?.iter().filter(|(_, position)| *position <= safe) {
            batch = batch.delete(&DEPARTURES, key);
        }
        for (key, _) in ANSWERS.keys(store)?.iter().filter(|(_, position)| *position <= safe) {
            batch = batch.delete(&ANSWERS, key);
        }
        if batch.is_empty() { Ok(()) } else { Ok(store.commit(batch).map(drop)?) }
    }

    /// Asks workers on this node. The reports count all that is logged by now, unless a worker is far behind.
    pub fn reports(&self, requests: Vec<ReportRequest>) -> Vec<Vec<Report>> {
        let store = &self.context.store;
        let began = Instant::now();
        let end = store.end();
        let mut asked = Vec::new();
        for ReportRequest { worker, queries } in requests {
            let handle = self.context.registry.get(worker).filter(|handle| !handle.is_retired);
            let count = queries.len();
            let reply = Arc::new(Watch::new(None));
            let mut patience = Duration::ZERO;
            if let Some(handle) = &handle
                && handle.stalled().is_none()
                && handle.wait_until_here_at(end, (began + PATIENCE).remaining())
            {
                handle.post(store, |inbox| {
                    inbox.questions.push(Question { ids: queries, reply: reply.clone() })
                });
                patience = 3 * PATIENCE;
            }
            asked.push((handle, count, reply, patience));
        }
        let mut reports = Vec::new();
        for (handle, count, reply, patience) in asked {
            let given = reply.wait_for((began + patience).remaining(), Option::take);
            reports.push(given.unwrap_or_else(|| {
                let lag = handle.as_ref().map_or(0, |handle| end.saturating_sub(handle.progress()));
                let pause = handle.as_ref().and_then(|handle| handle.pause());
                let stall = handle.and_then(|handle| handle.stalled());
                vec![Report { lag, stall, pause, ..Report::default() }; count]
            }));
        }
        reports
    }

    /// Runs a query over the stored events. `take` is given each result and says whether it wants more. It is also told of what is
    /// left out. This gives the engine, for what its observer has learnt.
    pub fn try_query(
        &self,
        plan: &Query,
        range: TrialRange,
        cancellation: &Cancellation,
        observer: Option<Observer>,
        take: &mut dyn FnMut(Outcome) -> bool,
    ) -> Result<Engine> {
        let deadline = Instant::now() + PATIENCE;
        let end = self.context.store.end();
        // A user does not wait for another's costly query.
        let is_awaited = |placement: &Placement| {
            plan.owner.as_ref().is_none_or(|user| {
                placement.is_of(user) || !(placement.is_of_users() || placement.is_apart())
            })
        };
        let is_working = |worker: &&Arc<WorkerHandle>| worker.stalled().is_none() && worker.pause().is_none();
        for worker in self
            .context
            .registry
            .active()
            .iter()
            .filter(is_working)
            .filter(|worker| is_awaited(&worker.placement))
        {
            worker.wait_for(end, deadline.remaining());
        }
        trial::run(&self.context, plan, range, cancellation, observer, take)
    }

    /// What the other nodes must be told of the workers on this one.
    pub fn news(&self) -> Vec<WorkerNews> {
        self.runs
            .lock()
            .values()
            .filter(|run| !run.context.is_stopping())
            .map(|run| run.handle.news())
            .collect()
    }

    /// Waits until the news may have changed since the last call, or the time is up.
    pub fn wait_for_news(&self, timeout: Duration) {
        self.context.registry.has_news.wait_for(timeout, |has_news| std::mem::take(has_news).then_some(()));
    }

    pub fn hear(&self, news: WorkerNews) {
        self.context.registry.hear(news);
    }
}

impl Run {
    fn start(context: Arc<Context>, handle: Arc<WorkerHandle>, planner: Arc<Planner>) -> Result<Self> {
        handle.take_inbox();
        *handle.stall.lock() = None;
        handle.update_status(|status| status.is_here = true);
        let recovery = Arc::new(Watch::new(None));
        let work = {
            let context = context.clone();
            let handle = handle.clone();
            let recovery = recovery.clone();
            move || {
                supervisor::run_once("queries", || run_worker(&context, &handle, &planner, &recovery));
                recovery.update(|outcome| {
                    _ = outcome.get_or_insert(Err(RuntimeError::checkpoint(
                        "loading it met a fault in this program",
                    )))
                });
            }
        };
        let thread = supervisor::spawn_once("queries", work).map_err(StoreError::from)?;
        Ok(Self { context, handle, recovery, thread })
    }
}

fn run_worker(
    context: &Arc<Context>,
    handle: &Arc<WorkerHandle>,
    planner: &Arc<Planner>,
    recovery: &Watch<Option<Result<()>>>,
) {
    while !context.is_stopping() {
        let run = || {
            let worker = Worker::recover(context, handle, planner);
            recovery
                .update(|outcome| _ = outcome.get_or_insert(worker.as_ref().map(drop).map_err(Clone::clone)));
            *context.failure.lock() = worker.as_ref().err().cloned();
            worker?.run()
        };
        let outcome =
            catch_disk_failure(run).unwrap_or_else(|cause| Err(RuntimeError::of_state_files(cause)));
        let Some(error) = outcome.err().filter(|_| !context.is_stopping()) else { return };
        tracing::error!(%error, "the standing queries have stopped");
        *context.failure.lock() = Some(error.clone());
        recovery.update(|outcome| _ = outcome.get_or_insert(Err(error.clone())));
        if !matches!(error, RuntimeError::Interrupted(_)) {
            return;
        }
        context.pause(BEFORE_RESTART);
    }
    // It was stopped before it could begin.
    recovery.update(|outcome| _ = outcome.get_or_insert(Ok(())));
}
