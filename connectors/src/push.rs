//! Gives a subscription's events to its sink: in order, and each until it is taken or is a dead letter.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use bdpl_bus::{BusError, Cause, DeadLetter, Page, Push, Subscription};
use bdpl_storage::{Position, Stored};
use futures_util::future::BoxFuture;
use prometheus::{HistogramVec, histogram_opts};
use tokio::time::{Instant, sleep, sleep_until, timeout_at};

use crate::error::{ConnectorError, blocking};
use crate::sink::{Batch, Sink};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// The jitter keeps the subscriptions of one receiver from coming back all at once. It makes a pause up to twice as long.
const RETRIES: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(FIRST_PAUSE)
    .with_max_delay(Duration::from_secs(LONGEST_PAUSE.as_secs() / 2))
    .with_jitter()
    .without_max_times();
/// After a crash, what was delivered in this long may be delivered again.
const SAVE_AFTER: Duration = Duration::from_millis(250);
/// A backlog is read this many events at a time, however few go in one POST.
const READ_AHEAD: usize = 128;

/// The histogram of the time that each POST to a callback takes. It is the whole process's.
pub fn delivery_latency() -> &'static HistogramVec {
    static LATENCY: LazyLock<HistogramVec> = LazyLock::new(|| {
        let opts = histogram_opts!(
            "bdpl_webhook_delivery_duration_seconds",
            "The time from the start of a POST to a callback until its answer or its failure",
            vec![0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0]
        );
        HistogramVec::new(opts, &["outcome"]).expect("the names and the buckets are valid")
    });
    &LATENCY
}

/// The sink of a user's subscription.
pub(crate) trait Subscriber: Sink + Clone + Sync {
    /// Refuses settings that could never be delivered with. The check may block, to resolve a name.
    fn check(&self) -> Result<(), BusError>;
}

/// Delivers through a copy of the sink.
pub(crate) struct Pusher<S>(pub S);

impl<S: Subscriber> Push for Pusher<S> {
    fn check(&self) -> Result<(), BusError> {
        self.0.check()
    }

    fn deliver(&self, subscription: Arc<Subscription>) -> BoxFuture<'static, ()> {
        let sink = self.0.clone();
        let most = if sink.sends_singly() { 1 } else { subscription.settings.batch_size() };
        let task = Task {
            subscription,
            sink,
            ahead: Vec::new(),
            save_at: None,
            retries: None,
            most,
            overdue_through: 0,
            refusals: (0, 0),
        };
        Box::pin(task.run())
    }

    fn test(&self, subscription: Arc<Subscription>, event: Stored) -> BoxFuture<'static, Result<(), Cause>> {
        let mut sink = self.0.clone();
        let send = async move {
            sink.send(Batch { is_test: true, ..Batch::new(&subscription, vec![event])? }, &mut 0).await
        };
        Box::pin(async move { send.await.map_err(|error| Arc::new(error) as Cause) })
    }
}

struct Task<S> {
    subscription: Arc<Subscription>,
    sink: S,
    /// The events that have been read, and not sent yet.
    ahead: Vec<Stored>,
    /// When the progress is due to be saved, if it has changed.
    save_at: Option<Instant>,
    /// The pauses to come, while the last delivery has failed.
    retries: Option<ExponentialBackoff>,
    /// The most events in the next batch. A refusal halves it, and it grows back with each success.
    most: usize,
    /// The events up to this position have waited for their batch to fill once, and do not wait again.
    overdue_through: Position,
    /// The position of the last event that was refused alone, and how often it has been.
    refusals: (Position, u32),
}

impl<S: Sink> Task<S> {
    async fn run(mut self) {
        loop {
            let is_active = self.subscription.is_active();
            if !is_active || self.save_at.is_some_and(|due| due <= Instant::now()) {
                self.save();
            }
            if !is_active {
                self.ahead = Vec::new();
                self.subscription.wait_until_active().await;
                continue;
            }
            let outcome = if self.subscription.has_retries() {
                self.deliver_retries().await
            } else {
                self.deliver_batch().await
            };
            match outcome {
                Ok(()) => {}
                Err(ConnectorError::Gone) => self.pause().await,
                Err(ConnectorError::Bus(BusError::Refused(_))) => {
                    self.subscription.feed.wait_until_authorized().await;
                    // That wait ends at once if the server is stopping.
                    sleep(FIRST_PAUSE).await;
                }
                // With a pause here, a short retention would overtake the subscription again before every try.
                Err(ConnectorError::Bus(BusError::Gone { earliest, .. })) => {
                    self.subscription.skip_lost(earliest);
                    self.subscription.save();
                    self.ahead.clear();
                }
                Err(error) => self.back_off(error).await,
            }
        }
    }

    fn save(&mut self) {
        if self.save_at.take().is_some() {
            self.subscription.save();
        }
    }

    async fn back_off(&mut self, error: ConnectorError) {
        self.ahead = Vec::new();
        if self.retries.is_none() {
            let subscription = &self.subscription.id;
            tracing::warn!(
                subscription,
                error = error.to_string(),
                "a delivery failed, and will be tried again"
            );
        }
        self.subscription.record_failure(&error);
        let retries = self.retries.get_or_insert_with(|| RETRIES.build());
        let asked = if let ConnectorError::Later { wait, .. } = error { wait } else { Duration::ZERO };
        sleep(retries.next().unwrap_or(LONGEST_PAUSE).max(asked)).await;
    }

    /// The events wait until the owner resumes the subscription, or gives it another callback.
    async fn pause(&mut self) {
        let subscription = self.subscription.clone();
        let paused = blocking(move || Ok::<_, ConnectorError>(subscription.pause_as_gone()?)).await;
        if let Err(error) = paused {
            return self.back_off(error).await;
        }
        tracing::warn!(
            subscription = self.subscription.id,
            "the callback is gone, so the subscription is paused"
        );
        let deadline = Instant::now() + LONGEST_PAUSE;
        while self.subscription.is_active() && Instant::now() < deadline {
            sleep(Duration::from_millis(10)).await;
        }
    }

    fn full_size(&self) -> usize {
        if self.sink.sends_singly() { 1 } else { self.subscription.settings.batch_size() }
    }

    /// Tries the dead letters that their owner has asked for again, one by one.
    async fn deliver_retries(&mut self) -> Result<(), ConnectorError> {
        for position in self.subscription.retries()? {
            let subscription = self.subscription.clone();
            subscription.feed.authorize()?;
            if !subscription.is_active() {
                break;
            }
            let letter = subscription
                .dead_letter(position)?
                .filter(|letter| subscription.feed.still_shows(&letter.event));
            if let Some(letter) = letter {
                let mut batch = Batch::new(&subscription, vec![letter.event.clone()])?;
                batch.retracted.extend(letter.retracted.clone().map(|target| (position, target)));
                match self.send(batch, &mut 0).await {
                    Ok(()) => subscription.record_delivery(position, 1, None),
                    Err(
                        ConnectorError::Undeliverable { reason, .. } | ConnectorError::PartlyTaken(reason),
                    ) => {
                        let time = bdpl_tasks::now();
                        self.set_aside(DeadLetter { reason, tries: letter.tries + 1, time, ..letter })
                            .await?;
                        continue;
                    }
                    Err(error) => return Err(error),
                }
            }
            self.retries = None;
            self.save_at.get_or_insert(Instant::now() + SAVE_AFTER);
            self.delete_dead_letters(vec![position]).await?;
        }
        Ok(())
    }

    async fn delete_dead_letters(&mut self, positions: Vec<Position>) -> Result<(), ConnectorError> {
        let subscription = self.subscription.clone();
        blocking(move || Ok(subscription.delete_dead_letters(&positions)?)).await
    }

    async fn set_aside(&mut self, letter: DeadLetter) -> Result<(), ConnectorError> {
        let subscription = self.subscription.clone();
        let (position, reason) = (letter.event.position, letter.reason.clone());
        blocking(move || Ok::<_, ConnectorError>(subscription.set_aside(&letter)?)).await?;
        tracing::warn!(
            subscription = self.subscription.id,
            position,
            reason,
            "an event has become a dead letter"
        );
        self.retries = None;
        Ok(())
    }

    /// The events at these positions are the next ones.
    async fn set_all_aside(&mut self, positions: &[Position], reason: &str) -> Result<(), ConnectorError> {
        let feed = self.subscription.feed.clone();
        let mut events = feed.peek(positions.len(), false).await?.events;
        events.retain(|stored| Some(&stored.position) <= positions.last());
        let mut batch = Batch::new(&self.subscription, events)?.with_retracted(&feed).await?;
        for event in batch.events {
            let retracted = batch.retracted.remove(&event.position);
            let reason = reason.to_owned();
            self.set_aside(DeadLetter { event, retracted, reason, tries: 1, time: bdpl_tasks::now() })
                .await?;
        }
        Ok(())
    }

    async fn send(&mut self, batch: Batch, accepted: &mut usize) -> Result<(), ConnectorError> {
        let began = Instant::now();
        let outcome = self.sink.send(batch, accepted).await;
        let label = if outcome.is_ok() { "success" } else { "failure" };
        delivery_latency().with_label_values(&[label]).observe(began.elapsed().as_secs_f64());
        outcome
    }

    async fn deliver_batch(&mut self) -> Result<(), ConnectorError> {
        let subscription = self.subscription.clone();
        if self.ahead.iter().take(self.most).any(|stored| !subscription.feed.still_shows(stored)) {
            self.ahead.clear();
        }
        if self.ahead.len() < self.most {
            self.ahead = tokio::select! {
                page = self.read_page() => page?.events,
                () = subscription.wait_for_retries() => return Ok(()),
            };
        }
        // The subscription may have been paused during the wait.
        if !subscription.is_active() {
            return Ok(());
        }
        let events = Vec::from_iter(self.ahead.drain(..self.most.min(self.ahead.len())));
        let positions = Vec::from_iter(events.iter().map(|stored| stored.position));
        self.overdue_through = self.overdue_through.max(positions.last().copied().unwrap_or(0));
        let lost_before = subscription.untold_loss();
        let batch = Batch { lost_before, ..Batch::new(&subscription, events)? }
            .with_retracted(&subscription.feed)
            .await?;
        // A result that is tried again after its retraction would stand for good.
        if !batch.retracted.is_empty() && subscription.dead_letter_count() > 0 {
            self.delete_dead_letters(batch.retracted.values().map(|target| target.position).collect())
                .await?;
        }
        let alone = match &batch.events[..] {
            [only] => Some((only.clone(), batch.retracted.get(&only.position).cloned())),
            _ => None,
        };
        let mut accepted = 0;
        let outcome = self.send(batch, &mut accepted).await;
        if let Some(last) = positions[..accepted].last() {
            subscription.record_delivery(*last, accepted, lost_before);
            self.retries = None;
            self.save_at.get_or_insert(Instant::now() + SAVE_AFTER);
        }
        match (outcome, alone) {
            (Ok(()), _) => self.most = self.full_size().min(self.most + self.most / 8 + 1),
            (Err(ConnectorError::Undeliverable { .. }), None) => {
                self.ahead.clear();
                self.most = ((positions.len() - accepted) / 2).max(1);
            }
            (Err(ConnectorError::Undeliverable { reason, .. }), Some((event, retracted))) => {
                let (position, count) = self.refusals;
                let tries = if position == event.position { count + 1 } else { 1 };
                self.refusals = (event.position, tries);
                self.most = 1;
                if tries < subscription.settings.most_tries() {
                    return Err(ConnectorError::Refused(reason));
                }
                self.set_aside(DeadLetter { event, retracted, reason, tries, time: bdpl_tasks::now() })
                    .await?;
            }
            (Err(ConnectorError::PartlyTaken(reason)), _) => self.set_all_aside(&positions, &reason).await?,
            (Err(error), _) => return Err(error),
        }
        Ok(())
    }

    /// Waits for an event, and then up to the delay for the batch to fill. The progress is saved meanwhile when that is due.
    async fn read_page(&mut self) -> Result<Page, BusError> {
        const LOOKS_PER_DELAY: u32 = 20;
        let feed = self.subscription.feed.clone();
        let is_retry = self.retries.is_some();
        let is_overdue = is_retry || feed.cursor() < self.overdue_through;
        let delay = if is_overdue { Duration::ZERO } else { self.subscription.settings.batch_delay()? };
        if !delay.is_zero() {
            // Each wait is to end in one batch.
            self.most = self.full_size();
        }
        let mut size = self.most;
        if delay.is_zero() && !is_retry {
            size = size.max(READ_AHEAD);
        }
        let must_fill = |page: &Page| !page.is_full && !delay.is_zero();

        let before_save = match self.save_at {
            Some(due) => timeout_at(due, feed.peek(size, true)).await.ok(),
            None => None,
        };
        let mut page = match before_save {
            Some(page) => page?,
            None => {
                self.save();
                feed.peek(size, true).await?
            }
        };
        let deadline = Instant::now() + delay;
        let step = (delay / LOOKS_PER_DELAY).clamp(Duration::from_millis(5), Duration::from_millis(250));
        while must_fill(&page) && Instant::now() < deadline {
            self.save();
            drop(page);
            sleep_until(deadline.min(Instant::now() + step)).await;
            page = feed.peek(size, true).await?;
        }
        Ok(page)
    }
}
