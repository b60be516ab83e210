//! Subscriptions that outlive connections and restarts: webhooks, and queues that are pulled from.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use bdpl_event::{Term, vocab};
use bdpl_storage::{Position, Proposal, StoreError};
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

use crate::error::{BusError, Result};
use crate::{Feed, Pass, Reaches, Settings, Topics, lock, webhook};

/// What the keys of their notes begin with.
const SETTINGS: &str = "subscription/";
const PROGRESS: &str = "delivered/";

/// Gives the pass of the subscription with this id.
pub type Passes = Box<dyn Fn(&str, &Settings) -> Arc<dyn Pass> + Send + Sync>;

pub struct Subscriptions {
    topics: Arc<Topics>,
    outbound: Reaches,
    passes: Passes,
    runtime: Handle,
    most: usize,
    running: Mutex<BTreeMap<String, Running>>,
    /// Held for the whole of a change, which waits for the disk.
    changing: Mutex<()>,
}

struct Running {
    subscription: Arc<Subscription>,
    worker: Option<AbortHandle>,
}

pub(crate) struct Subscription {
    pub id: String,
    pub settings: Settings,
    pub feed: Arc<Feed>,
    pub state: Mutex<State>,
}

#[derive(Default)]
pub(crate) struct State {
    pub progress: Progress,
    pub last_error: Option<String>,
    pub failures: u64,
    pub is_unsaved: bool,
    /// It has been changed or removed, and must save nothing more.
    is_retired: bool,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Progress {
    position: Position,
    pub delivered: u64,
    pub lost_before: Option<Position>,
}

#[derive(Clone, Debug)]
pub struct Status {
    pub id: String,
    pub settings: Settings,
    /// Nothing up to here is left to deliver.
    pub position: Position,
    pub lag: Option<u64>,
    /// How many events the callback has taken.
    pub delivered: u64,
    /// Since the last success.
    pub failures: u64,
    pub last_error: Option<String>,
    /// Retention took events below this position before they were delivered.
    pub lost_before: Option<Position>,
}

impl Subscriptions {
    /// Goes on with those that are stored. `runtime` runs the webhooks.
    pub fn start(
        topics: Arc<Topics>,
        outbound: Reaches,
        passes: Passes,
        runtime: Handle,
        most: usize,
    ) -> Result<Self> {
        let all = Self {
            topics,
            outbound,
            passes,
            runtime,
            most,
            running: Mutex::default(),
            changing: Mutex::default(),
        };
        let store = &all.topics.store;
        for (id, position, note) in store.notes(SETTINGS) {
            let damaged =
                |error| StoreError::Damaged(format!("the subscription `{id}` cannot be read: {error}"));
            let settings = serde_json::from_slice(&note).map_err(damaged)?;
            let progress = store.note(&format!("{PROGRESS}{id}")).map(|note| serde_json::from_slice(&note.1));
            let progress =
                progress.unwrap_or(Ok(Progress { position, ..Progress::default() })).map_err(damaged)?;
            all.run(all.prepare(&id, settings, progress)?);
        }
        Ok(all)
    }

    /// Creates or replaces one, with the settings that `change` makes of the present ones. What else that gives is logged
    /// together with them. True if it is new.
    pub fn put<E: From<BusError>>(
        &self,
        id: &str,
        change: impl FnOnce(Option<&Settings>) -> Result<(Settings, Proposal), E>,
    ) -> Result<bool, E> {
        let _alone = lock(&self.changing);
        let old = self.find(id).ok();
        let (settings, with) = change(old.as_ref().map(|old| &old.settings))?;
        Ok(self.replace(id, old.as_deref(), settings, with).map(|()| old.is_none())?)
    }

    fn replace(
        &self,
        id: &str,
        old: Option<&Subscription>,
        mut settings: Settings,
        with: Proposal,
    ) -> Result<()> {
        if old.is_none() && lock(&self.running).len() >= self.most {
            return Err(BusError::TooManySubscriptions(self.most));
        }
        settings.check()?;
        let kept =
            old.filter(|old| old.feed.stream == vocab::stream(&settings.stream)).map(Subscription::progress);
        let mut progress =
            kept.unwrap_or(Progress { position: self.topics.store.end(), ..Progress::default() });
        let after = settings.after.take();
        if let Some(position) = after {
            progress = Progress { position, lost_before: None, ..progress };
        }
        let new = self.prepare(id, settings, progress)?;
        let outbound = self.outbound.of(new.feed.pass.is_restricted());
        new.settings.callback.as_deref().map_or(Ok(()), |url| outbound.check(url))?;
        after.map_or(Ok(()), |_| new.feed.check_kept())?;
        let notes =
            Proposal::default().note(format!("{SETTINGS}{id}"), serde_json::to_vec(&new.settings).ok());
        self.commit_retiring(old, new.with_progress(notes, progress).then(with))?;
        self.run(new);
        Ok(())
    }

    /// What `check` gives is logged together with the removal.
    pub fn remove<E: From<BusError>>(
        &self,
        id: &str,
        check: impl FnOnce(&Settings) -> Result<Proposal, E>,
    ) -> Result<(), E> {
        let _alone = lock(&self.changing);
        let old = self.find(id)?;
        let notes =
            Proposal::default().note(format!("{SETTINGS}{id}"), None).note(format!("{PROGRESS}{id}"), None);
        self.commit_retiring(Some(&old), notes.then(check(&old.settings)?))?;
        lock(&self.running).remove(id);
        Ok(())
    }

    /// Of each: its id, its stream and its owner.
    pub fn list(&self) -> Vec<(String, Term, Option<String>)> {
        let brief = |Running { subscription, .. }: &Running| {
            (subscription.id.clone(), subscription.feed.stream.clone(), subscription.settings.owner.clone())
        };
        lock(&self.running).values().map(brief).collect()
    }

    pub fn settings(&self, id: &str) -> Result<Settings> {
        Ok(self.find(id)?.settings.clone())
    }

    pub fn status(&self, id: &str) -> Result<Status> {
        let subscription = self.find(id)?;
        let (lag, Progress { position, delivered, lost_before }) =
            (subscription.feed.lag()?, subscription.progress());
        let State { last_error, failures, .. } = &*lock(&subscription.state);
        let (id, settings, last_error) = (id.to_owned(), subscription.settings.clone(), last_error.clone());
        let mut status =
            Status { id, settings, position, lag, delivered, failures: *failures, last_error, lost_before };
        if let Err(refusal) = subscription.feed.check_pass() {
            status.last_error = Some(format!("deliveries have stopped, because {refusal}"));
        } else if let Err(gone @ BusError::Gone { earliest, .. }) = subscription.feed.check_kept() {
            (status.failures, status.last_error, status.lost_before) =
                (status.failures.max(1), Some(gone.to_string()), Some(earliest));
        }
        Ok(status)
    }

    /// The feed of a subscription that has no callback.
    pub fn queue(&self, id: &str) -> Result<(Arc<Feed>, Settings)> {
        let subscription = self.find(id)?;
        match subscription.settings.callback {
            Some(_) => Err(BusError::NoQueue(id.to_owned())),
            None => Ok((subscription.feed.clone(), subscription.settings.clone())),
        }
    }

    /// Takes all up to this position out of a queue, for good.
    pub fn acknowledge(&self, id: &str, position: Position) -> Result<()> {
        let store = &self.topics.store;
        if position > store.end() {
            return Err(BusError::UnknownPosition { position, end: store.end() });
        }
        self.queue(id)?.0.advance(position);
        let (sender, saved) = std::sync::mpsc::channel();
        self.find(id)?.save(move |outcome| drop(sender.send(outcome)));
        saved.recv().unwrap_or_else(|_| Err(BusError::UnknownSubscription(id.to_owned())))
    }

    /// Before a stream's floor rises: moves each filter past what it does not want, and saves how far each subscription has
    /// come. Otherwise a restart would take those events for lost.
    pub fn keep_up(&self, stream: &Term, floor: Position) {
        let running = lock(&self.running);
        let of_stream: Vec<_> = running
            .values()
            .map(|running| running.subscription.clone())
            .filter(|one| one.feed.stream == *stream)
            .collect();
        drop(running);
        for subscription in of_stream {
            subscription.feed.skip_unwanted(floor);
            let saved = lock(&subscription.state).progress.position;
            if saved + 1 < floor && subscription.feed.cursor() > saved {
                subscription.save(drop);
            }
        }
    }

    /// Saves how far each webhook has come.
    pub fn stop_delivering(&self) {
        for Running { subscription, worker } in lock(&self.running).values_mut() {
            if let Some(worker) = worker.take() {
                worker.abort();
                if lock(&subscription.state).is_unsaved {
                    subscription.save(drop);
                }
            }
        }
    }

    fn find(&self, id: &str) -> Result<Arc<Subscription>> {
        let found = lock(&self.running).get(id).map(|running| running.subscription.clone());
        found.ok_or_else(|| BusError::UnknownSubscription(id.to_owned()))
    }

    fn prepare(&self, id: &str, settings: Settings, progress: Progress) -> Result<Subscription> {
        let feed = self.topics.feed(
            &vocab::stream(&settings.stream),
            Some(progress.position),
            settings.filter.as_deref(),
            (self.passes)(id, &settings),
        )?;
        Ok(Subscription {
            id: id.to_owned(),
            settings,
            feed: Arc::new(feed),
            state: State { progress, ..State::default() }.into(),
        })
    }

    fn commit_retiring(&self, old: Option<&Subscription>, notes: Proposal) -> Result<()> {
        let retire = |is_retired| old.iter().for_each(|old| lock(&old.state).is_retired = is_retired);
        retire(true);
        self.topics.store.commit(notes).inspect_err(|_| retire(false))?;
        Ok(())
    }

    fn run(&self, subscription: Subscription) {
        let subscription = Arc::new(subscription);
        // The worker before it must be gone first, so that two never post at once.
        lock(&self.running)
            .entry(subscription.id.clone())
            .and_modify(|old| old.worker.take().iter().for_each(AbortHandle::abort));
        let deliver = |url| {
            self.runtime
                .spawn(webhook::deliver(subscription.clone(), url, self.outbound.clone()))
                .abort_handle()
        };
        let worker = subscription.settings.callback.clone().map(deliver);
        lock(&self.running).insert(subscription.id.clone(), Running { subscription, worker });
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.worker.iter().for_each(AbortHandle::abort);
    }
}

impl Subscription {
    fn progress(&self) -> Progress {
        Progress { position: self.feed.cursor(), ..lock(&self.state).progress }
    }

    fn with_progress(&self, proposal: Proposal, progress: Progress) -> Proposal {
        proposal.note(format!("{PROGRESS}{}", self.id), serde_json::to_vec(&progress).ok())
    }

    /// Under the lock, so that the log gets the positions in their order.
    pub fn save(&self, done: impl FnOnce(Result<()>) + Send + 'static) {
        let mut state = lock(&self.state);
        state.is_unsaved = false;
        if !state.is_retired {
            state.progress.position = self.feed.cursor();
            let proposal = self.with_progress(Proposal::default(), state.progress);
            self.feed.topics.store.submit(proposal, |outcome| done(outcome.map(drop).map_err(Into::into)));
        }
    }
}
