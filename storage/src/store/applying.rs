//! Applies a group of write batches that has its place in the order: on a single server, and on each node of a cluster alike.

use std::sync::Arc;

use super::Store;
use super::group::{Group, GroupTerms};
use super::sequencer::Outcomes;
use super::state::State;
use crate::error::{Result, StoreError};
use crate::{Content, Entry, Position, Record, WriteBatch};

/// An entry of the log that sets or removes a catalog entry. [`Table::read`](crate::catalog::Table::read) decodes it.
#[derive(Clone, Copy, Debug)]
pub struct CatalogChange<'a> {
    pub position: Position,
    pub key: &'a str,
    pub value: Option<&'a [u8]>,
}

impl<'a> CatalogChange<'a> {
    #[inline]
    pub fn of(position: Position, content: &'a Content) -> Option<Self> {
        let Content::Catalog { key, value } = content else { return None };
        Some(Self { position, key, value: value.as_deref() })
    }
}

/// Keeps something in memory in step with the catalog. This is the one way in which a change takes effect, whichever node made it.
pub trait Listener: Send + Sync {
    /// Takes the changes of one group, once they are logged and before readers see them. After a failed write they may come again.
    ///
    /// The thread that writes the log calls this, so it must not wait for that. After an error, the store takes no more writes.
    fn catalog_changed(&self, changes: &[CatalogChange<'_>]) -> Result<()>;
}

impl Store {
    /// Adds the listener that `load` makes. The log stands still meanwhile, so the listener misses nothing.
    pub fn listen<L: Listener + 'static, E>(
        &self,
        load: impl FnOnce() -> Result<Arc<L>, E>,
    ) -> Result<Arc<L>, E> {
        self.while_standing_still(|| {
            let listener = load()?;
            self.listeners.lock().push(listener.clone());
            Ok(listener)
        })
    }

    /// Runs `work` between two groups, when readers see all that the listeners have heard of. It must not wait for a write.
    pub fn while_standing_still<T>(&self, work: impl FnOnce() -> T) -> T {
        let _standing_still = self.applying.lock();
        work()
    }

    /// The caller holds `applying`, and `append` puts the records on the disk.
    pub(super) fn apply(
        &self,
        terms: GroupTerms,
        batches: Vec<WriteBatch>,
        append: impl FnOnce(&[Record]) -> Result<()>,
    ) -> Result<Outcomes> {
        let mut group = Group::new(self, terms);
        let mut outcomes = Vec::with_capacity(batches.len());
        for mut batch in batches {
            let checkpoints = std::mem::take(&mut batch.checkpoints);
            let outcome = group.decide(batch);
            match &outcome {
                Ok(_) => self.write_checkpoints(&checkpoints, &[])?,
                Err(error) if error.is_refusal() => {}
                Err(error) => return Err(error.clone()),
            }
            outcomes.push(outcome);
        }
        group.commit(|records, entries| {
            append(records)?;
            self.tell_listeners(entries);
            Ok(())
        })?;
        Ok(outcomes)
    }

    fn tell_listeners<'a>(&self, entries: impl Iterator<Item = &'a Entry>) {
        let changes =
            Vec::from_iter(entries.filter_map(|entry| CatalogChange::of(entry.first, &entry.content)));
        if changes.is_empty() {
            return;
        }
        for listener in self.listeners.lock().iter() {
            if let Err(error) = listener.catalog_changed(&changes) {
                tracing::error!(%error, "the log takes no more writes");
                self.damage.get_or_init(|| error);
            }
        }
    }

    /// After a failed write, opens the database anew once there is room. The caller holds `applying`.
    pub(super) fn recover_from_failure(&self) -> Result<()> {
        if !self.has_failed() {
            return Ok(());
        }
        self.check_space(true, 0)?;
        // Whoever deletes may be waiting for the log to stand still.
        let Some(_no_deletion) = self.deletions.try_lock() else {
            return self.failure.lock().clone().map_or(Ok(()), Err);
        };
        let _sealing = self.sealing.lock();
        self.statics().close();
        self.disk.reopen(false)?;
        let state = State::recover(&self.disk, &self.options)?;
        // The write that failed may have reached the disk.
        let records = self.disk.read(self.end() + 1, usize::MAX)?;
        let entries = records.iter().map(Entry::from_record).collect::<Result<Vec<_>, StoreError>>()?;
        self.tell_listeners(entries.iter());
        self.change_state(|old| *old = state);
        *self.failure.lock() = None;
        self.wake();
        tracing::info!("the log takes writes again");
        Ok(())
    }
}
