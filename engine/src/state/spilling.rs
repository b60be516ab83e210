//! Moves a query's entries to disk and back. All but [`StateHandle::settle`] is for the time between two activations.

use std::io;

use super::buffer::Entry;
use super::group::KeyGroupId;
use super::handle::StateHandle;
use super::key_group::StoredEntry;
use super::layout::BufferId;
use super::spilled::{SpilledEntries, slot_of};
use crate::spill::{Item, MOST_FILE_BYTES, MOST_FILE_ITEMS, Order, SpillSet, SpillStore};
use crate::time::{Due, Timer};

/// So many entries come back together when the first on disk is about to fall due.
const RECALLED_TOGETHER: usize = 64;

impl StateHandle<'_> {
    /// Moves up to `count` of a buffer's oldest entries to disk, among those that `may_go`.
    pub fn spill(
        &mut self,
        buffer: BufferId,
        mut count: usize,
        may_go: &dyn Fn(&Entry) -> bool,
        store: &dyn SpillStore,
    ) -> io::Result<()> {
        let layout = self.layout;
        while count > 0 {
            let mut slots = Vec::new();
            let mut items = Vec::new();
            let mut bytes = 0;
            let oldest = self.buffer(buffer).in_memory().filter(|(_, entry)| may_go(entry));
            for (slot, entry) in oldest.take(count.min(MOST_FILE_ITEMS)) {
                let item = SpilledEntries::write(layout, &layout.buffers[buffer], entry);
                bytes += item.bytes.len();
                slots.push(slot);
                items.push(item);
                if bytes > MOST_FILE_BYTES {
                    break;
                }
            }
            if items.is_empty() {
                break;
            }
            count -= items.len();
            self.spilled(buffer).set.add(items, store)?;
            for slot in slots {
                self.remove(buffer, slot);
                self.counters.waiting += 1;
            }
        }
        Ok(())
    }

    /// Gives a buffer's entries on disk for a change, after which the state must be [settled](StateHandle::settle).
    fn spilled(&mut self, buffer: BufferId) -> &mut SpilledEntries {
        self.query.spilled_mut(buffer)
    }

    /// Reads the entries in a set of a buffer.
    pub fn entries_of(buffer: BufferId, set: &SpillSet) -> impl Iterator<Item = StoredEntry> {
        set.iter(Order::OldestFirst).map(move |(_, item)| {
            let Entry { found, serial, due, .. } = *SpilledEntries::read(&item);
            StoredEntry { buffer, found, serial, due }
        })
    }

    /// Puts entries straight on disk.
    pub fn restore_on_disk(
        &mut self,
        buffer: BufferId,
        entries: impl Iterator<Item = StoredEntry>,
        store: &dyn SpillStore,
    ) {
        let layout = self.layout;
        let write = |StoredEntry { found, serial, due, .. }| -> Item {
            SpilledEntries::write(layout, &layout.buffers[buffer], &Entry::new(found, serial, due))
        };
        let set = &mut self.spilled(buffer).set;
        let before = set.len();
        set.extend(entries.map(write), store);
        let added = set.len() - before;
        self.count_waiting(added);
    }

    pub(super) fn remove_group_on_disk(&mut self, buffer: BufferId, group: KeyGroupId) {
        if self.query.buffers[buffer].spilled.is_some() {
            self.counters.waiting -= self.spilled(buffer).set.remove_keys(group.on_disk());
        }
    }

    pub(super) fn clear_on_disk(&mut self, buffer: BufferId) {
        let Some(spilled) = self.query.buffers[buffer].spilled.take() else { return };
        self.counters.waiting -= spilled.set.len();
        if let Some(armed) = spilled.armed {
            self.timers.remove(&armed);
        }
    }

    /// The timer of a buffer's entries on disk has fired. The first of them come back, and have their own timers again.
    pub fn recall_due(&mut self, buffer: BufferId) {
        let spilled = self.spilled(buffer);
        spilled.armed = None;
        let mut entries = Vec::new();
        while entries.len() < RECALLED_TOGETHER
            && let Some((.., address)) = spilled.set.first_due()
        {
            entries.push(spilled.remove(slot_of(address)));
        }
        for entry in entries {
            self.put_back(buffer, entry);
        }
    }

    /// Ends an activation: what it has fetched moves into memory.
    #[inline]
    pub fn settle(&mut self) {
        if self.query.has_spilled {
            self.settle_buffers();
        }
    }

    #[inline(never)]
    fn settle_buffers(&mut self) {
        for buffer in 0..self.layout.buffers.len() {
            let Some(spilled) = &mut self.query.buffers[buffer].spilled else { continue };
            if spilled.is_settled() {
                continue;
            }
            let fetched = spilled.take_fetched();
            spilled.set.tidy();
            spilled.has_changed = false;
            let priority = self.layout.buffers[buffer].priority;
            let due = spilled
                .set
                .first_due()
                .map(|(time, serial, _)| Due::new(time, priority, self.serial, serial));
            let timer = Timer { query: self.slot, buffer: buffer as u32, slot: Timer::ON_DISK };
            // An entry that comes back may get the very timer that has stood for it.
            self.timers.reset(&mut spilled.armed, due, timer);
            if spilled.set.is_empty() {
                self.query.buffers[buffer].spilled = None;
            }
            for entry in fetched {
                self.put_back(buffer, entry);
            }
        }
        self.query.has_spilled = self.query.buffers.iter().any(|buffer| buffer.spilled.is_some());
    }

    fn put_back(&mut self, buffer: BufferId, entry: Entry) {
        self.counters.waiting -= 1;
        self.insert(buffer, entry);
    }
}
