//! Subscriptions that outlive connections and restarts: webhooks, queues and pull points.
//!
//! The catalog is the truth. A change is a commit and then a [refresh](Subscriptions::refresh), which is also how every other node
//! learns of it.

mod changes;
mod following;
mod pull_points;

use std::collections::BTreeMap;
use std::sync::Arc;

use bdpl_event::Term;
use bdpl_storage::{Position, Store};
use bdpl_tasks::Lock;
use following::{Entry, PendingChanges, Share};
use parking_lot::Mutex;
use tokio::runtime::Handle;

use crate::error::{BusError, Result};
use crate::feed::{Authorizer, Feed};
use crate::selection::{Filter, Selection};
use crate::settings::Settings;
use crate::subscription::{Delivery, SETTINGS, Subscription};
use crate::topics::Topics;

/// Turns stored settings into what a subscription needs to run. So the bus knows neither users nor protocols.
pub trait Binder: Send + Sync {
    fn bind(&self, id: &str, settings: &Settings) -> Result<Binding>;
}

pub struct Binding {
    pub selection: Selection,
    /// A filter of the protocol's own, in place of that in the settings.
    pub filter: Option<Arc<dyn Filter>>,
    pub authorizer: Arc<dyn Authorizer>,
    pub delivery: Delivery,
}

pub struct Subscriptions {
    store: Arc<Store>,
    topics: Arc<Topics>,
    binder: Box<dyn Binder>,
    runtime: Handle,
    limit: usize,
    entries: Mutex<BTreeMap<String, Entry>>,
    pending: Arc<PendingChanges>,
    share: Mutex<Share>,
    /// This lock is held for the whole of a change or a refresh. Its holder may wait for the log, but never for a name server or a client.
    changing: Lock,
}

impl Subscriptions {
    /// Loads the stored subscriptions. No webhook is delivered until [`Subscriptions::take_share`], and then on `runtime`.
    pub fn start(
        topics: Arc<Topics>,
        binder: Box<dyn Binder>,
        runtime: Handle,
        limit: usize,
    ) -> Result<Self> {
        let store = topics.store.clone();
        let subscriptions = Self {
            pending: store.listen(|| Ok::<_, BusError>(Arc::default()))?,
            store,
            topics,
            binder,
            runtime,
            limit,
            entries: Mutex::default(),
            share: Mutex::new(Share::Unassigned),
            changing: Lock::default(),
        };
        for (id, _) in SETTINGS.keys(&subscriptions.store)? {
            subscriptions.load(&id)?;
        }
        Ok(subscriptions)
    }

    /// The subscriptions that pass the test, in the order of their ids.
    pub fn matching(&self, is_wanted: impl Fn(&Subscription) -> bool) -> Vec<Arc<Subscription>> {
        let entries = self.entries.lock();
        entries.values().map(|entry| &entry.subscription).filter(|one| is_wanted(one)).cloned().collect()
    }

    pub fn all(&self) -> Vec<Arc<Subscription>> {
        self.matching(|_| true)
    }

    pub fn get(&self, id: &str) -> Result<Arc<Subscription>> {
        match self.entries.lock().get(id) {
            Some(entry) => Ok(entry.subscription.clone()),
            None => Err(BusError::UnknownSubscription(id.to_owned())),
        }
    }

    /// Moves each filter past what it does not want, and saves how far each subscription has come. Call this before a stream's
    /// start offset rises, or a restart would take those events for lost.
    pub fn keep_up(&self, stream: &Term, start_offset: Position) {
        for subscription in self.matching(|one| one.feed.selection.covers(stream)) {
            subscription.feed.skip_unwanted(start_offset);
            let saved = subscription.state.lock().progress.position;
            if saved + 1 < start_offset && subscription.feed.cursor() > saved {
                subscription.save();
            }
        }
    }

    fn open_feed(&self, id: &str, settings: &Settings, after: Option<Position>) -> Result<(Feed, Delivery)> {
        let Binding { selection, filter, authorizer, delivery } = self.binder.bind(id, settings)?;
        let mut feed = Feed::open(&self.topics, selection, after, settings.filter.as_deref(), authorizer)?;
        feed.has_retractions = settings.has_retractions();
        if filter.is_some() {
            feed.filter = filter;
        }
        Ok((feed, delivery))
    }
}
