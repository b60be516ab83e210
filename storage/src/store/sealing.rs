//! Writing a full segment's index takes a third of a second, for which the log does not wait. Until that is done, the last of the sealed
//! segments is read from memory.

use std::sync::Arc;

use bdpl_tasks::supervisor;
use parking_lot::MutexGuard;

use super::Store;
use crate::batch::survey;
use crate::error::Result;
use crate::index::{OpenSegment, SealedSegment};
use crate::{Entry, Position};

impl Store {
    /// For the thread that writes the log. It waits only if the segment before is not written yet.
    pub(super) fn seal_if_full(self: &Arc<Self>) -> Result<()> {
        let next = self.end() + 1;
        if self.state().is_full_before(next) {
            let _alone = self.finish_sealing()?;
            self.change_state(|state| _ = state.begin_segment(next));
            let store = self.clone();
            supervisor::spawn("seal", move || drop(store.finish_sealing()))?;
        }
        if self.statics().seal_if_full(&self.disk)? {
            let store = self.clone();
            supervisor::spawn("seal", move || {
                drop(store.statics().finish_sealing(&store.disk).inspect_err(|error| store.fail(error)))
            })?;
        }
        Ok(())
    }

    /// Builds the index of a sealed segment from the entries that `keep` leaves of its records.
    pub(super) fn index_anew(&self, first: Position, keep: impl Fn(Entry) -> Vec<Entry>) -> Result<()> {
        let Some(old) = self.written_segments()?.into_iter().find(|known| known.first == first) else {
            return Ok(());
        };
        let (mut index, mut next) = (OpenSegment::new(first), first);
        while next < old.end {
            let records = self.disk.read(next, 1 << 20)?;
            next = records.last().map_or(old.end, |record| record.last + 1);
            for record in records.iter().take_while(|record| record.last < old.end) {
                for entry in keep(Entry::from_record(record)?) {
                    index.add(&entry, &survey(&entry.content, None).0, &[], 0);
                }
            }
        }
        let new = old.reseal(index, &self.disk)?;
        self.change_state(|state| {
            if let Some(slot) = state.sealed.iter_mut().find(|known| known.first == first) {
                *slot = Arc::new(new);
            }
        });
        old.retire(&self.disk)
    }

    /// While its guard is held, all sealed segments and their ids are on disk.
    pub(super) fn finish_sealing(&self) -> Result<MutexGuard<'_, ()>> {
        let alone = self.sealing.lock();
        let last = self.state().sealed.last().cloned();
        if let Some(last) = last
            && let Some(written) = last.write(&self.disk).inspect_err(|error| self.fail(error))?
        {
            self.change_state(|state| state.replace_last_segment(written));
        }
        Ok(alone)
    }

    /// Oldest first.
    pub(super) fn written_segments(&self) -> Result<Vec<Arc<SealedSegment>>> {
        self.finish_sealing().map(|_alone| self.state().sealed.clone())
    }
}
