//! Every node knows every subscription, from the catalog, and delivers its own share of the webhooks.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bdpl_storage::{CatalogChange, Listener, Position, StoreError};
use bdpl_tasks::supervisor;
use parking_lot::Mutex;
use tokio::task::AbortHandle;

use super::Subscriptions;
use crate::error::Result;
use crate::leases::CURSORS;
use crate::subscription::{Delivery, LIFECYCLE_CHANGES, PROGRESS, SETTINGS, Saved, Subscription};

pub(super) struct Entry {
    pub subscription: Arc<Subscription>,
    /// The task that delivers the subscription, if it is a webhook in this node's share.
    task: Option<DeliveryTask>,
}

/// Dropping this ends the task.
struct DeliveryTask(AbortHandle);

impl Drop for DeliveryTask {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// The webhooks that this node delivers.
pub(super) enum Share {
    Unassigned,
    /// The test is given a subscription's id.
    Assigned(Box<dyn Fn(&str) -> bool + Send>),
    Stopped,
}

/// The subscriptions whose catalog entries have changed since the last refresh, each with the positions of its first and last change.
///
/// The listener only collects them, because loading a subscription compiles its filter, which must not hold up the log.
#[derive(Default)]
pub(super) struct PendingChanges(Mutex<BTreeMap<String, RangeInclusive<Position>>>);

impl Listener for PendingChanges {
    fn catalog_changed(&self, changes: &[CatalogChange<'_>]) -> Result<(), StoreError> {
        for change in changes {
            let id =
                SETTINGS.key_in(change)?.or(PROGRESS.key_in(change)?).or(LIFECYCLE_CHANGES.key_in(change)?);
            let Some(id) = id.or(CURSORS.key_in(change)?) else { continue };
            let mut pending = self.0.lock();
            let first = pending.get(&id).map_or(change.position, |positions| *positions.start());
            pending.insert(id, first..=change.position);
        }
        Ok(())
    }
}

impl Subscriptions {
    /// Takes up every change to the subscriptions that is in this node's log by now.
    pub fn refresh(&self) -> Result<()> {
        if self.pending.0.lock().is_empty() {
            return Ok(());
        }
        let _changing = self.changing.lock();
        // A listener hears of a change before the catalog shows it.
        let end = self.store.end();
        let mut due = self.pending.0.lock().clone();
        due.retain(|_, positions| *positions.start() <= end);
        for id in due.keys() {
            self.load(id)?;
            let mut pending = self.pending.0.lock();
            if pending.get(id).is_some_and(|positions| *positions.end() <= end) {
                pending.remove(id);
            }
        }
        Ok(())
    }

    /// Makes one subscription in memory what the catalog says.
    pub(super) fn load(&self, id: &str) -> Result<()> {
        let version = SETTINGS.position(&self.store, id);
        let saved = Saved::load(&self.store, id)?;
        let known = self.get(id).ok().filter(|known| Some(known.version) == version);
        let settings = if known.is_some() { None } else { SETTINGS.value(&self.store, id)? };
        if SETTINGS.position(&self.store, id) != version {
            // The log has gone on between the reads, which therefore may not belong together.
            return self.load(id);
        }
        let Some(version) = version else {
            self.entries.lock().remove(id);
            return Ok(());
        };
        let saved =
            saved.ok_or_else(|| StoreError::Damaged(format!("the subscription `{id}` has no progress")))?;
        if let Some(known) = known {
            known.merge(saved);
        } else if let Some(settings) = settings {
            let (feed, delivery) = self.open_feed(id, &settings, Some(saved.progress.position))?;
            let subscription = Arc::new(Subscription::new(id, settings, version, feed, delivery, saved));
            let mut entries = self.entries.lock();
            // The old task ends before the new one starts, so that two never post at once.
            entries.remove(id);
            entries.insert(id.to_owned(), Entry { task: self.start_task(&subscription), subscription });
        }
        Ok(())
    }

    /// From now on, delivers just the webhooks whose ids pass the test, each from where it was last saved.
    pub fn take_share(&self, is_own: impl Fn(&str) -> bool + Send + 'static) {
        self.set_share(Share::Assigned(Box::new(is_own)));
    }

    /// Ends all deliveries for good, and saves how far each webhook has come.
    pub fn stop_delivering(&self) {
        self.set_share(Share::Stopped);
    }

    fn set_share(&self, new: Share) {
        let mut entries = self.entries.lock();
        match &mut *self.share.lock() {
            Share::Stopped => return,
            share => *share = new,
        }
        for Entry { subscription, task } in entries.values_mut() {
            if task.is_none() {
                *task = self.start_task(subscription);
            } else if !self.is_own(&subscription.id) {
                *task = None;
                subscription.hand_over();
            }
        }
    }

    fn is_own(&self, id: &str) -> bool {
        matches!(&*self.share.lock(), Share::Assigned(is_own) if is_own(id))
    }

    fn start_task(&self, subscription: &Arc<Subscription>) -> Option<DeliveryTask> {
        let Delivery::Push(push) = &subscription.delivery else { return None };
        if !self.is_own(&subscription.id) {
            return None;
        }
        let push = push.clone();
        let subscription = subscription.clone();
        let task =
            supervisor::spawn_task(&self.runtime, "webhook", move || push.deliver(subscription.clone()));
        Some(DeliveryTask(task.abort_handle()))
    }

    /// Gives the number of webhooks that this node delivers, and for each that fails its id, its count of failures and its last error.
    pub fn own_webhooks(&self) -> (usize, Vec<(String, u64, String)>) {
        let mut count = 0;
        let mut failing = Vec::new();
        for (id, entry) in self.entries.lock().iter().filter(|(_, entry)| entry.task.is_some()) {
            count += 1;
            let state = entry.subscription.state.lock();
            if let Some(error) = &state.last_error {
                failing.push((id.clone(), state.failures, error.clone()));
            }
        }
        (count, failing)
    }
}
