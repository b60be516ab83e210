//! Creating, changing and ending subscriptions. Nothing here touches those in memory, which follow the catalog.

use std::sync::Arc;

use bdpl_event::Time;
use bdpl_storage::{Position, WriteBatch};
use bdpl_tasks::LockGuard;

use super::Subscriptions;
use crate::error::{BusError, Result};
use crate::feed::Feed;
use crate::settings::Settings;
use crate::subscription::{
    Delivery, HISTORY_ENDS, LIFECYCLE_CHANGES, Lifecycle, PROGRESS, Phase, Progress, SETTINGS, Subscription,
};

impl Subscriptions {
    /// Refuses what [`Subscriptions::put`] would, and a callback that may not be reached. This may wait for a name server, so call
    /// it with no lock held.
    pub fn check(&self, id: &str, settings: &Settings) -> Result<()> {
        match self.validate(id, settings)? {
            (_, Delivery::Push(push)) => push.check(),
            _ => Ok(()),
        }
    }

    /// Creates or replaces a subscription, and says whether it is new. `change` is given the old one, and gives the settings and what
    /// else to log with them. `terminates` counts only if the subscription starts afresh.
    pub fn put<E: From<BusError>>(
        &self,
        id: &str,
        terminates: Option<Time>,
        change: impl FnOnce(Option<&Subscription>) -> Result<(Settings, WriteBatch), E>,
    ) -> Result<bool, E> {
        let _changing = self.begin_change()?;
        let old = self.get(id).ok();
        let (settings, mut with) = change(old.as_deref())?;
        let (feed, _) = self.validate(id, &settings)?;
        let is_same_stream = old.as_ref().is_some_and(|old| old.feed.selection.one() == feed.selection.one());
        let _searching = old.as_ref().filter(|old| old.settings.is_shared()).map(|old| old.searching.lock());
        let mut first_leased = None;
        if let Some(old) = &old
            && !(settings.is_shared() && is_same_stream && settings.after.is_none())
        {
            with = old.delete_leases(with)?;
            let leased = old.leased_positions()?.into_iter();
            first_leased = leased.filter(|position| is_same_stream && !old.is_being_retried(*position)).min();
        }
        if let Some(old) =
            old.as_ref().filter(|old| old.settings.callback.is_some() && settings.callback.is_none())
        {
            with = old.call_off_retries(with)?;
        }
        let has_new_callback = old.as_ref().is_some_and(|old| old.settings.callback != settings.callback);
        let batch_with = |mut progress: Progress| {
            if let Some(position) = settings.after {
                progress.position = position;
                progress.lost_before = None;
            } else if let Some(position) = first_leased {
                progress.position = position - 1;
            }
            if progress.lifecycle.is_gone && has_new_callback {
                progress.lifecycle = Lifecycle { held_at: None, is_gone: false, ..progress.lifecycle };
            }
            WriteBatch::default().put(&SETTINGS, id, &settings).put(&PROGRESS, id, &progress).then(with)
        };
        let lifecycle = Lifecycle { terminates: terminates.map(|time| time.0), ..Lifecycle::default() };
        let fresh = Progress { position: feed.cursor(), lifecycle, ..Progress::default() };
        match &old {
            // The streams of a pattern never change.
            Some(old) if is_same_stream => old.submit(batch_with).wait()?,
            Some(old) => old.submit(|_| batch_with(fresh)).wait()?,
            None => {
                let batch = batch_with(fresh).only_if([SETTINGS.is_at(id, None)]);
                self.store.commit(batch).map_err(BusError::from)?;
            }
        }
        self.refresh()?;
        Ok(old.is_none())
    }

    fn validate(&self, id: &str, settings: &Settings) -> Result<(Feed, Delivery)> {
        if self.get(id).is_err() && self.entries.lock().len() >= self.limit {
            return Err(BusError::TooManySubscriptions(self.limit));
        }
        settings.check()?;
        let (feed, delivery) = self.open_feed(id, settings, settings.after)?;
        if let Delivery::Pull(pull_point, _) = &delivery {
            self.pull_point(pull_point)?;
        }
        if settings.after.is_some() {
            feed.check_kept()?;
        }
        Ok((feed, delivery))
    }

    /// Removes a subscription, or a pull point with its subscriptions. What `check` gives is logged together with the removal.
    pub fn remove<E: From<BusError>>(
        &self,
        id: &str,
        check: impl FnOnce(&Settings) -> Result<WriteBatch, E>,
    ) -> Result<(), E> {
        let _changing = self.begin_change()?;
        let old = self.get(id)?;
        let with = check(&old.settings)?;
        Ok(self.delete(&self.members_of(&old), with)?)
    }

    /// With `None`, the subscription lasts until it is ended.
    pub fn renew(&self, id: &str, terminates: Option<Time>) -> Result<()> {
        let _changing = self.begin_change()?;
        let subscription = self.get_unended(id)?;
        let lifecycle = Lifecycle { terminates: terminates.map(|time| time.0), ..subscription.lifecycle() };
        self.set_lifecycle(&subscription, lifecycle, WriteBatch::default())
    }

    /// What comes during a pause is delivered after it.
    pub fn set_paused(&self, id: &str, is_paused: bool) -> Result<()> {
        let _changing = self.begin_change()?;
        let subscription = self.get_unended(id)?;
        let mut lifecycle = subscription.lifecycle();
        lifecycle.held_at = if is_paused { lifecycle.held_at.or(Some(self.store.end())) } else { None };
        lifecycle.is_gone &= is_paused;
        self.set_lifecycle(&subscription, lifecycle, WriteBatch::default())
    }

    /// Has the dead letters at these positions delivered again, and gives their number. Each stays until it is taken.
    pub fn retry(&self, id: &str, positions: &[Position]) -> Result<usize> {
        let _changing = self.begin_change()?;
        let subscription = self.get_unended(id)?;
        let mut due = positions.to_vec();
        due.retain(|position| !subscription.is_being_retried(*position));
        if due.is_empty() {
            return Ok(positions.len());
        }
        let mut batch = subscription.mark_retries(WriteBatch::default(), &due);
        if subscription.settings.is_shared() {
            batch = subscription.add_ended_lease(batch, &due, 0);
        } else if !matches!(subscription.delivery, Delivery::Push(_)) {
            return Err(BusError::NoRetries(id.to_owned()));
        }
        self.set_lifecycle(&subscription, subscription.lifecycle(), batch)?;
        Ok(positions.len())
    }

    /// As [`Subscriptions::remove`], but what is in a pull point already stays there.
    pub fn end(&self, id: &str, with: WriteBatch) -> Result<()> {
        let _changing = self.begin_change()?;
        self.end_at(self.get_unended(id)?, self.store.end(), with)
    }

    /// Logs what retention has taken from subscribers, ends the subscriptions whose time is up, and removes the ended ones
    /// that have nothing left to give.
    pub fn expire(&self) -> Result<()> {
        let subscriptions = self.all();
        let highest_start_offset =
            self.store.streams().iter().map(|(_, state)| state.start_offset()).max().unwrap_or(0);
        for subscription in &subscriptions {
            subscription.log_loss(highest_start_offset);
        }
        for subscription in &subscriptions {
            self.expire_one(subscription)?;
            if subscription.settings.is_shared() && subscription.feed.authorize().is_ok() {
                subscription.give_up_leases()?;
            }
        }
        Ok(())
    }

    pub(super) fn expire_one(&self, subscription: &Arc<Subscription>) -> Result<()> {
        let is_due = || {
            let lifecycle = subscription.lifecycle();
            let is_drained = Some(subscription.feed.cursor()) >= lifecycle.held_at;
            lifecycle.phase() == Phase::Ended && (!lifecycle.is_ended || is_drained)
        };
        if !is_due() {
            return Ok(());
        }
        let _changing = self.begin_change()?;
        if !is_due() || !self.is_current(subscription) {
            return Ok(());
        }
        let last = match subscription.lifecycle().terminates {
            Some(end) => self.store.position_at(Time(end))?,
            None => Position::MAX,
        };
        self.end_at(subscription.clone(), last, WriteBatch::default())
    }

    /// `last` is the position up to which the subscription has lasted.
    fn end_at(&self, subscription: Arc<Subscription>, last: Position, with: WriteBatch) -> Result<()> {
        let lifecycle = subscription.lifecycle();
        let last = last.min(lifecycle.held_at.unwrap_or(Position::MAX));
        if matches!(subscription.delivery, Delivery::Pull(..)) && subscription.has_any_until(last) {
            let lifecycle = Lifecycle { held_at: Some(last), is_ended: true, ..lifecycle };
            return self.set_lifecycle(&subscription, lifecycle, with);
        }
        self.delete(&[subscription], with)
    }

    fn set_lifecycle(
        &self,
        subscription: &Subscription,
        lifecycle: Lifecycle,
        with: WriteBatch,
    ) -> Result<()> {
        let id = &subscription.id;
        let write = subscription.submit(|progress| {
            let progress = Progress { lifecycle, ..progress };
            WriteBatch::default().put(&PROGRESS, id, &progress).put(&LIFECYCLE_CHANGES, id, &()).then(with)
        });
        write.wait()?;
        self.refresh()
    }

    fn delete(&self, subscriptions: &[Arc<Subscription>], with: WriteBatch) -> Result<()> {
        let shared = subscriptions.iter().filter(|one| one.settings.is_shared());
        let _searching = Vec::from_iter(shared.map(|one| one.searching.lock()));
        let mut batch = WriteBatch::default();
        for subscription in subscriptions {
            let id = &subscription.id;
            batch = subscription.delete_leases(batch)?;
            batch = subscription.delete_letters(batch, &subscription.dead_letter_positions()?);
            batch = batch.delete(&SETTINGS, id).delete(&PROGRESS, id);
            batch = batch.only_if(subscription.conditions(&subscription.state.lock()));
            for markers in [&LIFECYCLE_CHANGES, &HISTORY_ENDS] {
                if markers.position(&self.store, id).is_some() {
                    batch = batch.delete(markers, id);
                }
            }
        }
        self.store.commit(batch.then(with))?;
        self.refresh()
    }

    /// While the guard is held, the subscriptions in memory are those of the catalog, and no other thread changes them.
    pub(super) fn begin_change(&self) -> Result<LockGuard<'_>> {
        let changing = self.changing.lock();
        self.refresh()?;
        Ok(changing)
    }

    /// Whether the subscription has been neither replaced nor removed.
    pub(super) fn is_current(&self, subscription: &Subscription) -> bool {
        self.get(&subscription.id).is_ok_and(|current| current.version == subscription.version)
    }

    fn get_unended(&self, id: &str) -> Result<Arc<Subscription>> {
        let subscription = self.get(id)?;
        if subscription.lifecycle().phase() == Phase::Ended {
            return Err(BusError::UnknownSubscription(id.to_owned()));
        }
        Ok(subscription)
    }
}
