//! Changes a query's state, and keeps the timers, the memory account and the counters in step with it.

use std::num::NonZeroU64;

use bdpl_event::Time;

use super::accounting::MemoryAccount;
use super::buffer::{Entry, Progress};
use super::counters::EngineCounters;
use super::expiry_marks::ExpiryMarks;
use super::group::KeyGroupId;
use super::key_group::StoredEntry;
use super::layout::{BufferId, BufferSpec, Role, StateLayout};
use super::query::QueryState;
use super::spilled::{SpilledEntries, is_spilled, slot_of};
use super::view::BufferView;
use crate::model::{KeyHashes, Match, Solution, agree};
use crate::spill::Order;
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
        let slot = self.query.buffers[buffer].append(entry, hashes.in_memory);
        self.register(buffer, slot, partition, due);
        slot
    }

    #[inline]
    fn charge(&mut self, buffer: BufferId, entry: &mut Entry) {
        self.layout.trim(&mut entry.found);
        let before = self.query.memory.bytes;
        entry.bytes += self.query.memory.charge(&entry.found);
        self.counters.grown += self.query.memory.bytes - before;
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
        self.count_waiting(1);
    }

    #[inline]
    pub(super) fn count_waiting(&mut self, more: usize) {
        self.counters.waiting += more;
        self.counters.peak_waiting = self.counters.peak_waiting.max(self.counters.waiting);
    }

    /// Takes an entry out, and cancels its timer.
    #[inline]
    pub fn remove(&mut self, buffer: BufferId, slot: u32) -> Entry {
        if let Some(spilled) = self.query.spilled_at(buffer, slot) {
            let entry = spilled.remove(slot);
            self.query.memory.adjust(entry.bytes, 0);
            self.counters.waiting -= 1;
            return entry;
        }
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

    /// Takes the solutions out of an entry that `keeps` refuses. Gives false if none is left, and the entry must be removed.
    #[inline]
    pub fn retain_solutions(
        &mut self,
        buffer: BufferId,
        slot: u32,
        keeps: impl FnMut(&Solution) -> bool,
    ) -> bool {
        let Some(spilled) = self.query.spilled_at(buffer, slot) else {
            let solutions = &mut self.query.buffers[buffer].get_mut(slot).found.solutions;
            solutions.retain(keeps);
            return !solutions.is_empty();
        };
        let was_fetched = spilled.fetched(slot).is_some();
        let solutions = &mut spilled.fetch_mut(slot).found.solutions;
        let before = solutions.len();
        solutions.retain(keeps);
        let after = solutions.len();
        if after == before && !was_fetched {
            spilled.forget(slot);
        }
        after > 0
    }

    /// Puts other progress in an entry, and gives what was there.
    pub fn swap_progress(
        &mut self,
        buffer: BufferId,
        slot: u32,
        new: Option<Box<dyn Progress>>,
    ) -> Option<Box<dyn Progress>> {
        let own = &mut self.query.buffers[buffer];
        let entry = match own.spilled.as_mut().filter(|_| is_spilled(slot)) {
            Some(spilled) if new.is_none() && spilled.fetched(slot).is_none() => return None,
            Some(spilled) => spilled.fetch_mut(slot),
            None => own.transient_mut(slot),
        };
        let before = entry.progress.as_ref().map_or(0, |progress| progress.bytes());
        let after = new.as_ref().map_or(0, |progress| progress.bytes());
        entry.bytes = entry.bytes + after - before;
        self.query.memory.adjust(before, after);
        self.counters.grown += after.saturating_sub(before);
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
        for (id, (spec, buffer)) in self.layout.buffers.iter().zip(&self.query.buffers).enumerate() {
            let Some(spilled) = &buffer.spilled else { continue };
            if spec.role == Role::Retained || !is_meant(spec) {
                continue;
            }
            // Under PARTITION BY, a partition is a key group.
            let items = match KeyGroupId::of(partition.slots.iter().flat_map(|slot| &like[*slot])).on_disk() {
                Some(key) => spilled.set.find([key], Order::OldestFirst),
                None => spilled.set.iter(Order::OldestFirst),
            };
            let own = items
                .filter(|(_, item)| agree(&partition.slots, SpilledEntries::read(item).found.first(), like));
            entries.extend(own.map(|(address, _)| (id, slot_of(address))));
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
        self.timers.reset(armed, due, Timer { query: self.slot, buffer: Timer::WINDOW, slot: stage as u32 });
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
        self.clear_on_disk(buffer);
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
            self.remove_group_on_disk(buffer, group);
        }
    }

    /// Puts entries back that [fit](StoredEntry::fits), each at the place in its buffer that it had.
    pub fn restore(&mut self, mut entries: Vec<StoredEntry>) {
        entries.sort_unstable_by_key(|entry| entry.serial);
        for StoredEntry { buffer, found, serial, due } in entries {
            self.insert(buffer, Entry::new(found, serial, due));
        }
    }

    /// Puts an entry in memory, at the place in its buffer that its serial gives it.
    pub(super) fn insert(&mut self, buffer: BufferId, mut entry: Entry) {
        let hashes = self.layout.buffers[buffer].hashes(&entry.found);
        self.charge(buffer, &mut entry);
        let partition = entry.partition;
        let due = self.due(buffer, &entry);
        let slot = self.query.buffers[buffer].insert(entry, hashes);
        self.register(buffer, slot, partition, due);
    }
}
