//! What a worker and its repairs share.

use std::sync::Arc;
use std::time::Duration;

use backon::{BlockingRetryable, ExponentialBuilder};
use bdpl_engine::StateBudget;
use bdpl_event::{Span, Time};
use bdpl_federation::Federation;
use bdpl_sparql::Cancellation;
use bdpl_storage::{Condition, Store, StoreError, WriteBatch};
use bdpl_tasks::{Instant, Stop};
use parking_lot::Mutex;

use crate::authorization::{NewStreams, Policies};
use crate::checkpoint::StateFiles;
use crate::error::{Result, RuntimeError};
use crate::registry::{Registry, Stall};

#[derive(Clone, Copy, Debug)]
pub struct RuntimeSettings {
    pub engine: bdpl_engine::Limits,
    /// How long after it is due a deadline fires on an idle stream, so that an event on its way is still in time.
    pub idle_delay: Duration,
    /// For how long after a start no deadline fires, so that publishers can send what they could not.
    pub restart_grace: Duration,
    /// The number of workers among which independent queries are divided.
    pub shards: u8,
    /// The number of matches whose historic parts are asked of other stores together.
    pub look_ahead: usize,
    /// The most that one worker holds of what other stores have answered.
    pub fetched_bytes: usize,
    /// The most that a trial holds of its own results, for its historic part.
    pub trial_bytes: usize,
    /// Whether a query whose checkpoint is lost is rebuilt from what the log has.
    pub accepts_damage: bool,
    /// The quota of state of a user who has none of their own.
    pub user_state_bytes: Option<u64>,
}

impl RuntimeSettings {
    /// The time that a tick would be given now.
    pub(crate) fn tick_time(&self) -> Time {
        bdpl_tasks::now() - Span(self.idle_delay.as_nanos() as i128)
    }
}

pub(crate) struct Context {
    pub store: Arc<Store>,
    pub federation: Arc<Federation>,
    pub policies: Arc<Policies>,
    pub new_streams: Arc<NewStreams>,
    pub registry: Arc<Registry>,
    pub settings: RuntimeSettings,
    pub state_files: Arc<StateFiles>,
    /// All engines on this node share it.
    pub budget: Arc<StateBudget>,
    pub turns: Arc<bdpl_tasks::Turns>,
    /// Until then, the silence of a stream may be that of publishers who have not yet reconnected.
    pub grace_ends: Instant,
    /// That the worker is not retired, and is still this node's. Nothing that it commits counts otherwise.
    pub fence: Vec<Condition>,
    /// It ends the worker's evaluations and requests when the worker is stopped.
    pub cancellation: Cancellation,
    /// Why the worker has stopped, or stands still while it tries the log again.
    pub failure: Mutex<Option<RuntimeError>>,
    stop: Stop,
}

impl Context {
    pub fn new(
        store: Arc<Store>,
        federation: Arc<Federation>,
        policies: Arc<Policies>,
        settings: RuntimeSettings,
    ) -> Result<Self> {
        let has_publishers = store.streams().iter().any(|(_, stream)| stream.times().is_some());
        let grace_ends =
            Instant::now() + if has_publishers { settings.restart_grace } else { Duration::ZERO };
        let state_files = Arc::new(StateFiles::new(store.clone()));
        Ok(Self {
            new_streams: NewStreams::new(store.clone()),
            budget: StateBudget::new(settings.engine.state_bytes, state_files.clone()),
            state_files,
            turns: Arc::default(),
            registry: Registry::load(&store)?,
            store,
            federation,
            policies,
            settings,
            grace_ends,
            fence: Vec::new(),
            cancellation: Cancellation::default(),
            failure: Mutex::default(),
            stop: Stop::default(),
        })
    }

    /// A context for one run of one worker, which is stopped by itself.
    pub fn fenced_by(&self, fence: Vec<Condition>) -> Self {
        Self {
            store: self.store.clone(),
            federation: self.federation.clone(),
            policies: self.policies.clone(),
            new_streams: self.new_streams.clone(),
            registry: self.registry.clone(),
            settings: self.settings,
            state_files: self.state_files.clone(),
            budget: self.budget.clone(),
            turns: self.turns.clone(),
            grace_ends: self.grace_ends,
            fence,
            cancellation: Cancellation::default(),
            failure: Mutex::default(),
            stop: Stop::default(),
        }
    }

    pub fn request_stop(&self) {
        self.cancellation.cancel();
        self.stop.request();
        self.store.wake();
    }

    /// Waits for so long, or until the worker is stopped.
    pub fn pause(&self, duration: Duration) {
        self.stop.pause(duration);
    }

    pub fn is_stopping(&self) -> bool {
        self.cancellation.check().is_err()
    }

    pub fn commit(&self, batch: WriteBatch) -> Result<(), StoreError> {
        self.store.commit(batch.only_if(self.fence.clone())).map(drop)
    }

    /// Tries `work` until it succeeds or the worker is stopped. Meanwhile another store's failure shows in `stall`, and the log's in `failure`.
    #[inline]
    pub fn retry<T, E: Into<RuntimeError>>(
        &self,
        stall: &Stall,
        mut work: impl FnMut() -> Result<T, E>,
    ) -> Result<T> {
        let error = match work() {
            Ok(outcome) => return Ok(outcome),
            Err(error) => error.into(),
        };
        if self.is_stopping() {
            return Err(error);
        }
        tracing::warn!(%error, "standing queries wait for a store");
        let mut has_log_failed = false;
        let show = |error: &RuntimeError, _| match error.remote_cause() {
            Some(cause) => *stall.lock() = Some(cause.to_owned()),
            None => {
                has_log_failed = true;
                *self.failure.lock() = Some(error.clone());
            }
        };
        let pauses = ExponentialBuilder::new()
            .with_min_delay(Duration::from_millis(100))
            .with_max_delay(Duration::from_secs(1))
            .without_max_times();
        let stop = self.stop.clone();
        let mut first_error = Some(error);
        let attempt = || first_error.take().map_or_else(|| work().map_err(Into::into), Err);
        let outcome = attempt
            .retry(pauses)
            .sleep(move |pause| _ = stop.pause(pause))
            .when(|_| !self.is_stopping())
            .notify(show)
            .call();
        if has_log_failed {
            *self.failure.lock() = None;
        }
        *stall.lock() = None;
        outcome
    }
}
