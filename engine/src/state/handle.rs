//! Changes a query's state, and keeps the timers, the memory account and the counters in step with it.

use std::num::NonZeroU64;

use bdpl_event::Time;
use foldhash::HashSet;

use super::accounting::MemoryAccount;
use super::backend::StoredEntry;
use super::buffer::{BufferView, Entry, Progress};
use super::counters::EngineCounters;
use super::expiry_marks::ExpiryMarks;
use super::group::KeyGroupId;
use super::layout::{BufferId, BufferSpec, Role, StateLayout};
use super::query::QueryState;
use crate::model::{KeyHashes, Match, Solution, Solutions, agree};
use crate::time::{Cause, Due, Priority, Timer, Timers};

pub(crate) struct StateHandle<'a> {
    pub layout: &'a StateLayout,
    pub query: &'a mut QueryState,
    pub timers: &'a mut Timers,
    pub counters: &'a mut EngineCounters,
    /// The query's slot in the engine, by which its timers find it.
    pub slot: u32,
    /// The query's place in the order of registration, which orders its timers among those of other queries.
    pub serial: u64,
}

impl StateHandle<'_> {
    #[inline]
    pub fn buffer(&self, id: BufferId) -> BufferView<'_> {
        self.query.buffer(self.layout, id)
    }

    pub fn buffers(&self) -> impl Iterator<Item = BufferView<'_>> {
        self.query.buffers(self.layout)
    }

    /// Adds a new entry, and gives its slot.
    #[inline]
    pub fn append(
        &mut self,
        buffer: BufferId,
        found: Box<Match>,
        hashes: KeyHashes,
        due: Option<Time>,
        cause: Cause,
    ) -> u32 {
        self.counters.last_serial += 1;
        let mut entry = Entry::new(found, self.counters.last_serial, due);
        entry.cause = cause;
        self.charge(buffer, &mut entry);
        let partition = entry.partition;
        let due = self.due(buffer, &entry);
        let slot = self.query.buffers[buffer].append(entry, hashes);
        self.register(buffer, slot, partition, due);
        slot
    }

    #[inline]
    fn charge(&mut self, buffer: BufferId, entry: &mut Entry) {
        entry.bytes = self.query.memory.charge(&entry.found);
        if self.layout.drops_partitions && self.layout.buffers[buffer].role != Role::Retained {
            entry.partition = NonZeroU64::new(self.layout.partition.exact_hash(entry.found.first()));
        }
    }

    #[inline]
    fn register(&mut self, buffer: BufferId, slot: u32, partition: Option<NonZeroU64>, due: Option<Due>) {
        if let Some(partition) = partition {
            self.query.partitions.insert((partition.get(), buffer as u32, slot));
        }
        if let Some(due) = due {
            self.timers.insert(due, Timer { query: self.slot, buffer: buffer as u32, slot });
        }
        self.counters.waiting += 1;
        self.counters.peak_waiting = self.counters.peak_waiting.max(self.counters.waiting);
    }

    /// Takes an entry out, and cancels its timer.
    #[inline]
    pub fn remove(&mut self, buffer: BufferId, slot: u32) -> Entry {
        let entry = self.remove_fired(buffer, slot);
        if let Some(due) = self.due(buffer, &entry) {
            self.timers.remove(&due);
        }
        entry
    }

    /// Takes an entry out whose timer has fired.
    #[inline]
    pub fn remove_fired(&mut self, buffer: BufferId, slot: u32) -> Entry {
        let entry = self.query.buffers[buffer].remove(slot);
        if let Some(partition) = entry.partition {
            self.query.partitions.remove(&(partition.get(), buffer as u32, slot));
        }
        self.query.memory.release(&entry.found, entry.bytes);
        self.counters.waiting -= 1;
        entry
    }

    #[inline]
    fn due(&self, buffer: BufferId, entry: &Entry) -> Option<Due> {
        Some(Due::new(entry.due?, self.layout.buffers[buffer].priority, self.serial, entry.serial))
    }

    /// Gives an entry's solutions, for some to be taken out. An entry that has none left must be removed.
    pub fn solutions_mut(&mut self, buffer: BufferId, slot: u32) -> &mut Solutions {
        &mut self.query.buffers[buffer].get_mut(slot).found.solutions
    }

    /// Puts other progress in an entry, and gives what was there.
    pub fn swap_progress(
        &mut self,
        buffer: BufferId,
        slot: u32,
        new: Option<Box<dyn Progress>>,
    ) -> Option<Box<dyn Progress>> {
        let entry = self.query.buffers[buffer].transient_mut(slot);
        let before = entry.progress.as_ref().map_or(0, |progress| progress.bytes());
        let after = new.as_ref().map_or(0, |progress| progress.bytes());
        entry.bytes = entry.bytes + after - before;
        self.query.memory.adjust(before, after);
        std::mem::replace(&mut entry.progress, new)
    }

    /// Gives the buffer and the slot of each entry in the partition of `like`, among the buffers that are meant.
    pub fn partition_entries(
        &self,
        like: &Solution,
        is_meant: impl Fn(&BufferSpec) -> bool,
    ) -> Vec<(BufferId, u32)> {
        let partition = &self.layout.partition;
        let hash = partition.exact_hash(like);
        let mut entries = Vec::new();
        for (_, id, slot) in self.query.partitions.range((hash, 0, 0)..=(hash, u32::MAX, u32::MAX)) {
            let buffer = self.buffer(*id as usize);
            if is_meant(buffer.spec) && agree(&partition.slots, buffer.get(*slot).found.first(), like) {
                entries.push((*id as usize, *slot));
            }
        }
        entries
    }

    /// Moves the timer of a stage's window, which is `armed`, to `next`.
    #[inline]
    pub fn set_window_timer(
        &mut self,
        stage: usize,
        armed: &mut Option<Due>,
        next: Option<(Time, Priority)>,
    ) {
        let due = next.map(|(time, priority)| Due::new(time, priority, self.serial, stage as u64));
        if due == *armed {
            return;
        }
        if let Some(armed) = armed {
            self.timers.remove(armed);
        }
        if let Some(due) = due {
            self.timers.insert(due, Timer { query: self.slot, buffer: Timer::WINDOW, slot: stage as u32 });
        }
        *armed = due;
    }

    /// Gives the next of the query's own positions.
    pub fn next_position(&mut self) -> u64 {
        self.query.head.own_position += 1;
        self.query.head.own_position
    }

    /// Gives the position of a match that the clock makes at `now`. All such matches at one time share a position.
    pub fn tick_position(&mut self, now: Time, current: u64) -> u64 {
        if self.query.last_tick == Some((now, current)) {
            return current;
        }
        let position = self.next_position();
        self.query.last_tick = Some((now, position));
        position
    }

    pub fn clear_buffer(&mut self, buffer: BufferId) {
        while let Some((slot, _)) = self.buffer(buffer).oldest() {
            self.remove(buffer, slot);
        }
    }

    /// Lets go of every entry, for a query that is removed or suspended.
    pub fn clear(&mut self) {
        for buffer in 0..self.layout.buffers.len() {
            self.clear_buffer(buffer);
        }
        self.query.memory = MemoryAccount::default();
        self.query.head.expiry_marks = ExpiryMarks::default();
    }

    /// Removes the entries of one group, but for those in one buffer. The state must have been [regrouped](QueryState::regroup).
    pub fn remove_group(&mut self, group: KeyGroupId, except: Option<BufferId>) {
        for buffer in (0..self.layout.buffers.len()).filter(|buffer| Some(*buffer) != except) {
            for slot in self.query.buffers[buffer].members(group) {
                self.remove(buffer, slot);
            }
        }
    }

    /// Removes each entry that one of these `entries` is an earlier copy of.
    pub fn remove_later_versions(&mut self, entries: &[StoredEntry]) {
        let serials: HashSet<u64> = entries.iter().map(|entry| entry.serial).collect();
        for buffer in 0..self.layout.buffers.len() {
            let later = self.buffer(buffer).iter().filter(|(_, entry)| serials.contains(&entry.serial));
            for slot in Vec::from_iter(later.map(|(slot, _)| slot)) {
                self.remove(buffer, slot);
            }
        }
    }

    /// Puts entries back that [fit](StoredEntry::fits), each at the place in its buffer that it had.
    pub fn restore(&mut self, mut entries: Vec<StoredEntry>) {
        entries.sort_unstable_by_key(|entry| entry.serial);
        let mut last_slots = vec![None; self.layout.buffers.len()];
        for StoredEntry { buffer, found, serial, due } in entries {
            let hashes = self.layout.buffers[buffer].hashes(&found);
            let mut entry = Entry::new(found, serial, due);
            self.charge(buffer, &mut entry);
            let partition = entry.partition;
            let due = self.due(buffer, &entry);
            let slot = self.query.buffers[buffer].insert(entry, hashes, last_slots[buffer]);
            self.register(buffer, slot, partition, due);
            last_slots[buffer] = Some(slot);
        }
    }
}
