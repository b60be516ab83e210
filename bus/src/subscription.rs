//! One stored subscription: how far it has come, and how long it lasts.

use std::sync::Arc;
use std::time::Duration;

use bdpl_event::{Event, Time};
use bdpl_storage::catalog::Table;
use bdpl_storage::{Condition, Position, Receipt, Store, StoreError, Stored, WriteBatch};
use bdpl_tasks::{Instant, Lock, Watch};
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::error::{BusError, Cause, Result};
use crate::feed::{Bounds, Feed};
use crate::leases::CURSORS;
use crate::settings::Settings;

pub(crate) const SETTINGS: Table<String, Settings> = Table::json("subscription/", "subscription");
pub(crate) const PROGRESS: Table<String, Progress> =
    Table::json("delivered/", "progress of the subscription");
/// Each change to a [`Lifecycle`] sets this marker. It fences off saves of the old lifecycle, and restarts no delivery.
pub(crate) const LIFECYCLE_CHANGES: Table<String, ()> =
    Table::of_markers("subscription-lifecycle/", "lifecycle of the subscription");
/// Up to the position of its marker, a subscription's events are history. The [`Authorizer`](crate::Authorizer) sets and reads the
/// marker, and the bus deletes it with the subscription.
pub const HISTORY_ENDS: Table<String, ()> = Table::of_markers("history/", "history of the subscription");

/// Retention takes more every second from a subscriber that is down, and the log need not say so each time.
const BETWEEN_LOSS_WARNINGS: Duration = Duration::from_secs(60);

/// How a subscription's events reach the subscriber.
pub enum Delivery {
    /// The subscriber reads and acknowledges them.
    Queue,
    Push(Arc<dyn Push>),
    /// The subscription is a pull point, and its own events are those that were sent straight to it.
    PullPoint(Render),
    /// The events wait in the pull point with this id.
    Pull(String, Render),
}

/// Writes the message that a pull point hands out for an event.
pub type Render = Box<dyn Fn(&Event) -> String + Send + Sync>;

/// Sends a subscription's events to its callback.
pub trait Push: Send + Sync {
    /// Refuses a callback that may not be reached. The check may block, to resolve a name.
    fn check(&self) -> Result<()>;

    /// Delivers until the future is dropped. One node at a time runs it.
    fn deliver(&self, subscription: Arc<Subscription>) -> BoxFuture<'static, ()>;

    /// Sends one event once, as a test. The subscription stays where it is.
    fn test(&self, subscription: Arc<Subscription>, event: Stored) -> BoxFuture<'static, Result<(), Cause>>;
}

/// A subscription with one version of its settings. New settings make a new `Subscription`.
pub struct Subscription {
    pub id: String,
    pub settings: Settings,
    pub feed: Arc<Feed>,
    pub delivery: Delivery,
    /// The position of the catalog entry that has the settings.
    pub(crate) version: Position,
    pub(crate) state: Mutex<State>,
    /// A pull point or a shared queue holds this lock while it searches for one client.
    pub(crate) searching: Lock,
    lifecycle_changed: watch::Sender<()>,
}

#[derive(Default)]
pub(crate) struct State {
    pub progress: Progress,
    /// The position of the subscription's marker in [`LIFECYCLE_CHANGES`].
    lifecycle_version: Option<Position>,
    pub last_error: Option<String>,
    pub failures: u64,
    pub is_unsaved: bool,
    /// The `lost_before` that the server's log has told of, and when it last did.
    logged_loss: Option<Position>,
    loss_logged_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    pub position: Position,
    pub delivered: u64,
    pub lost_before: Option<Position>,
    /// The `lost_before` that the callback, or the client of the pull point, has been told of.
    pub told_of_loss: Option<Position>,
    #[serde(default, rename = "life")]
    pub lifecycle: Lifecycle,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Lifecycle {
    /// The termination time, in nanoseconds since the epoch.
    pub terminates: Option<i128>,
    /// The log's end when the subscription was paused or ended. What came before that is in its pull point, if it has one.
    pub held_at: Option<Position>,
    pub is_ended: bool,
    /// Whether it is paused because its callback has said that it is gone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_gone: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Phase {
    Active,
    Paused,
    /// The subscription stays only until its messages have been taken from its pull point.
    Ended,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub phase: Phase,
    pub terminates: Option<Time>,
    /// Nothing up to here is left to deliver.
    pub position: Position,
    pub lag: Option<u64>,
    /// How many events the callback or the pull point has taken.
    pub delivered: u64,
    /// How many deliveries have failed since the last success.
    pub failures: u64,
    pub last_error: Option<String>,
    /// Retention took events below this position before they were delivered.
    pub lost_before: Option<Position>,
    /// Whether its owner may no longer read the stream.
    pub is_stopped: bool,
    /// How many events of a shared queue have been leased, and not acknowledged. They are part of the lag.
    pub leased: u64,
    pub dead_letters: u64,
}

impl Lifecycle {
    pub fn phase(self) -> Phase {
        if self.is_ended || self.terminates.is_some_and(|end| end <= bdpl_tasks::now().0) {
            Phase::Ended
        } else if self.held_at.is_some() {
            Phase::Paused
        } else {
            Phase::Active
        }
    }
}

impl Subscription {
    pub(crate) fn new(
        id: &str,
        settings: Settings,
        version: Position,
        feed: Feed,
        delivery: Delivery,
        saved: Saved,
    ) -> Self {
        let Saved { progress, lifecycle_version } = saved;
        let state =
            State { progress, lifecycle_version, logged_loss: progress.lost_before, ..State::default() };
        Self {
            id: id.to_owned(),
            settings,
            feed: Arc::new(feed),
            delivery,
            version,
            state: Mutex::new(state),
            searching: Lock::default(),
            lifecycle_changed: watch::channel(()).0,
        }
    }

    pub(crate) fn lifecycle(&self) -> Lifecycle {
        self.state.lock().progress.lifecycle
    }

    pub fn is_active(&self) -> bool {
        self.lifecycle().phase() == Phase::Active
    }

    pub async fn wait_until_active(&self) {
        // The sender lives as long as `self`, so the wait cannot fail.
        let _ = self.lifecycle_changed.subscribe().wait_for(|()| self.is_active()).await;
    }

    pub async fn wait_for_retries(&self) {
        // Asking for retries sets the lifecycle's marker.
        let _ = self.lifecycle_changed.subscribe().wait_for(|()| self.has_retries()).await;
    }

    /// Pauses it because its callback is gone, and returns once that is on disk. The next refresh takes it up.
    pub fn pause_as_gone(&self) -> Result<()> {
        let held_at = Some(self.store().end());
        let write = self.submit(|progress| {
            let progress = Progress {
                lifecycle: Lifecycle { held_at, is_gone: true, ..progress.lifecycle },
                ..progress
            };
            WriteBatch::default().put(&PROGRESS, &self.id, &progress).put(&LIFECYCLE_CHANGES, &self.id, &())
        });
        write.wait()
    }

    /// Whether the catalog still has the settings and the lifecycle that this has.
    pub(crate) fn is_up_to_date(&self) -> bool {
        let lifecycle_version = self.state.lock().lifecycle_version;
        SETTINGS.position(self.store(), &self.id) == Some(self.version)
            && LIFECYCLE_CHANGES.position(self.store(), &self.id) == lifecycle_version
    }

    pub(crate) fn progress(&self) -> Progress {
        self.up_to_date(self.state.lock().progress)
    }

    fn up_to_date(&self, progress: Progress) -> Progress {
        let lost_before = progress.lost_before.max(self.feed.lost_before());
        Progress { position: self.feed.cursor(), lost_before, ..progress }
    }

    /// Takes up what any node has saved.
    pub(crate) fn merge(&self, Saved { progress: saved, lifecycle_version }: Saved) {
        let mut state = self.state.lock();
        self.feed.advance(saved.position);
        let own = &mut state.progress;
        own.delivered = own.delivered.max(saved.delivered);
        own.lost_before = own.lost_before.max(saved.lost_before);
        own.told_of_loss = own.told_of_loss.max(saved.told_of_loss);
        own.lifecycle = saved.lifecycle;
        let is_ahead = own.delivered > saved.delivered;
        if state.lifecycle_version == lifecycle_version {
            return;
        }
        state.lifecycle_version = lifecycle_version;
        drop(state);
        self.lifecycle_changed.send_replace(());
        // The change may have fenced off or overwritten this node's last save.
        if is_ahead {
            self.save();
        }
    }

    /// Moves past `count` events that the subscriber has got. `told_of_loss` is the loss that it was told of with them.
    pub fn record_delivery(&self, position: Position, count: usize, told_of_loss: Option<Position>) {
        let mut state = self.state.lock();
        self.feed.advance(position);
        state.progress.delivered += count as u64;
        state.progress.told_of_loss = state.progress.told_of_loss.max(told_of_loss);
        state.failures = 0;
        state.last_error = None;
        state.is_unsaved = true;
    }

    pub fn record_failure(&self, error: &dyn std::error::Error) {
        let mut state = self.state.lock();
        state.failures += 1;
        state.last_error = Some(error.to_string());
    }

    /// The position below which retention took events, if the subscriber has not been told of that.
    pub fn untold_loss(&self) -> Option<Position> {
        let Progress { lost_before, told_of_loss, .. } = self.progress();
        if lost_before > told_of_loss { lost_before } else { None }
    }

    /// Moves on to the oldest event that retention has kept, and records the loss.
    pub fn skip_lost(&self, earliest: Position) {
        // The cursor moves under the lock, so that it is never saved without the loss.
        let mut state = self.state.lock();
        state.progress.lost_before = state.progress.lost_before.max(Some(earliest));
        state.is_unsaved = true;
        self.feed.advance(earliest - 1);
    }

    /// Takes all events up to this position out of a queue, and returns once that is on disk.
    pub fn acknowledge(&self, position: Position) -> Result<()> {
        let end = self.store().end();
        if position > end {
            return Err(BusError::UnknownPosition { position, end });
        }
        self.feed.advance(position);
        self.begin_saving().wait()
    }

    /// Whether the subscription may have a message at this position or before.
    pub(crate) fn has_any_until(&self, last: Position) -> bool {
        let may_have_event = match self.feed.read(Bounds { last, ..Bounds::of(1) }) {
            Ok(page) => page.is_full,
            Err(error) => !matches!(error, BusError::Refused(_)),
        };
        may_have_event || self.feed.lost_before() > self.state.lock().progress.told_of_loss
    }

    /// Writes a line to the server's log if retention has taken more from the subscriber. `highest_start_offset` is of all streams.
    pub(crate) fn log_loss(&self, highest_start_offset: Position) {
        if self.state.lock().loss_logged_at.is_some_and(|at| at.elapsed() < BETWEEN_LOSS_WARNINGS) {
            return;
        }
        let progress = self.progress();
        // A webhook records its own losses. Its cursor may be on another node, or behind events that it has read already.
        let stands_still = self.settings.callback.is_none() && progress.lifecycle.phase() != Phase::Ended;
        let may_be_overtaken = stands_still && progress.position + 1 < highest_start_offset;
        let ahead = if may_be_overtaken { self.feed.overtaken_by() } else { None };
        let lost_before = progress.lost_before.max(ahead);
        let mut state = self.state.lock();
        if lost_before <= state.logged_loss {
            return;
        }
        state.logged_loss = lost_before;
        state.loss_logged_at = Some(Instant::now());
        drop(state);
        tracing::warn!(
            subscription = self.id,
            lost_before,
            "retention took events before the subscriber got them"
        );
    }

    pub fn status(&self) -> Result<Status> {
        let lag = self.feed.lag()?;
        let leased = if self.settings.is_shared() { self.leased_positions()?.len() as u64 } else { 0 };
        let dead_letters = self.dead_letter_count() as u64;
        let Progress { position, delivered, lost_before, lifecycle, .. } = self.progress();
        let lost_before = lost_before.max(self.feed.overtaken_by());
        let state = self.state.lock();
        let mut status = Status {
            phase: lifecycle.phase(),
            terminates: lifecycle.terminates.map(Time),
            position,
            lag: lag.map(|lag| lag + leased),
            delivered,
            failures: state.failures,
            last_error: state.last_error.clone(),
            lost_before,
            is_stopped: false,
            leased,
            dead_letters,
        };
        drop(state);
        if lifecycle.is_gone {
            status.last_error = Some("it is paused, because the callback answered 410 Gone".to_owned());
        }
        if let Err(refusal) = self.feed.authorize() {
            status.is_stopped = true;
            status.last_error = Some(format!("deliveries have stopped, because {refusal}"));
        } else if let Err(gone) = self.feed.check_kept() {
            status.failures = status.failures.max(1);
            status.last_error = Some(gone.to_string());
        }
        Ok(status)
    }

    /// The conditions that neither the settings nor the lifecycle have changed.
    pub(crate) fn conditions(&self, state: &State) -> [Condition; 2] {
        [
            SETTINGS.is_at(&self.id, Some(self.version)),
            LIFECYCLE_CHANGES.is_at(&self.id, state.lifecycle_version),
        ]
    }

    /// Submits the batch that `change` makes of the progress. The log refuses it if the settings or the lifecycle have changed.
    ///
    /// The state is locked meanwhile, so that the log gets the positions in their order.
    pub(crate) fn submit(&self, change: impl FnOnce(Progress) -> WriteBatch) -> PendingWrite {
        let mut state = self.state.lock();
        state.progress = self.up_to_date(state.progress);
        let batch = change(state.progress).only_if(self.conditions(&state));
        let outcome = Arc::new(Watch::new(None));
        let slot = outcome.clone();
        self.feed.topics.store.submit(batch, move |receipt| slot.set(Some(receipt)));
        PendingWrite(outcome)
    }

    /// Saves the progress of a webhook that this node no longer delivers, and forgets its failures.
    pub(crate) fn hand_over(&self) {
        let mut state = self.state.lock();
        state.failures = 0;
        state.last_error = None;
        if state.is_unsaved {
            drop(state);
            self.save();
        }
    }

    /// Saves the progress, without waiting for the disk.
    pub fn save(&self) {
        drop(self.begin_saving());
    }

    pub(crate) fn begin_saving(&self) -> PendingWrite {
        self.state.lock().is_unsaved = false;
        self.submit(|progress| WriteBatch::default().put(&PROGRESS, &self.id, &progress))
    }
}

/// A subscription's progress, as the catalog has it.
pub(crate) struct Saved {
    pub progress: Progress,
    pub lifecycle_version: Option<Position>,
}

impl Saved {
    pub fn load(store: &Store, id: &str) -> Result<Option<Self>> {
        // The marker is read first. With a marker that is newer than the progress, a save could bring an old lifecycle back.
        let lifecycle_version = LIFECYCLE_CHANGES.position(store, id);
        let Some(mut progress) = PROGRESS.value(store, id)? else { return Ok(None) };
        progress.position = progress.position.max(CURSORS.value(store, id)?.unwrap_or(0));
        Ok(Some(Self { progress, lifecycle_version }))
    }
}

#[must_use]
pub(crate) struct PendingWrite(Arc<Watch<Option<Result<Receipt, StoreError>>>>);

impl PendingWrite {
    /// Returns once the batch is on disk.
    pub fn wait(self) -> Result<()> {
        self.0.wait(Option::take)?;
        Ok(())
    }
}
