//! Holds the engine to its share of the memory budget. What is past that goes to disk, which changes no result.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use super::engine::Engine;
use super::query::Query;
use crate::model::{Suspension, guarded};
use crate::spill::{BudgetShare, FileName, SpillSet, StateBudget};
use crate::state::SetId;
use crate::time::Timer;

/// The engine counts its memory each time that its state has grown by this part of the budget.
const PARTS_OF_BUDGET: usize = 32;
/// Counting takes time for each query, so an engine with many lets its state grow by this much for each.
const GROWTH_PER_QUERY: usize = 256;
/// A query over its budget keeps savepoints in memory only up to this size.
const SMALL_SAVEPOINTS: usize = 256 << 10;

/// What takes memory, and can go to disk.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Holder {
    Query(usize),
    ReorderBuffer(usize),
}

impl Query {
    pub fn sets(&self) -> impl Iterator<Item = (SetId, &SpillSet)> {
        let entries = self.state.sets().map(|(buffer, set)| (SetId::Entries(buffer), set));
        let events = self.spilled_events.iter().map(|events| (SetId::Events, &events.set));
        entries.chain(self.windows.sets()).chain(events).filter(|(_, set)| !set.is_empty())
    }

    /// Gives the size of each file that the query or its savepoints have.
    pub fn files(&self) -> BTreeMap<FileName, usize> {
        let saved = self.repairs.savepoints.iter().flat_map(|savepoint| savepoint.spilled.iter());
        self.sets().map(|(_, set)| set).chain(saved.map(|(_, set)| set)).flat_map(SpillSet::files).collect()
    }

    fn savepoint_bytes(&self) -> usize {
        self.repairs.savepoints.iter().map(|savepoint| savepoint.memory_bytes()).sum()
    }
}

impl Engine {
    /// Until it has a budget, an engine keeps all its state in memory. It must have no query yet.
    pub fn set_budget(&mut self, budget: Arc<StateBudget>) {
        self.budget = BudgetShare::of(budget);
    }

    /// Says why the engine is past its budget, if state could not be written. Its owner should give it no more work, and
    /// try to [keep the budget](Engine::keep_budget) again later.
    pub fn spill_failure(&self) -> Option<&str> {
        self.spill_failure.as_deref()
    }

    /// Gives the names of the files that a [checkpoint](Engine::checkpoint) of these queries, or of all, would name.
    pub fn files(&self, ids: Option<&[String]>) -> Vec<FileName> {
        let queries =
            self.queries.iter().filter(|(_, query)| ids.is_none_or(|ids| ids.contains(&query.plan.id)));
        BTreeMap::from_iter(queries.flat_map(|(_, query)| query.files())).into_keys().collect()
    }

    /// Counts the engine's memory, and moves state to disk if it has too much. The engine does this by itself as its state
    /// grows, but not when that of other engines does.
    #[cold]
    pub fn keep_budget(&mut self) {
        self.spill_failure = None;
        let mut holders = self.count_memory();
        let excess = self.budget.excess();
        if excess > 0 {
            // The largest give up most, so that a small query stays in memory beside a large one.
            holders.sort_unstable_by(|a, b| b.cmp(a));
            let level = level_for(holders.iter().map(|(bytes, _)| *bytes), excess);
            for (bytes, holder) in holders.into_iter().take_while(|(bytes, _)| *bytes > level) {
                let outcome = match holder {
                    Holder::Query(slot) => self.spill_query(slot, 1.0 - level as f64 / bytes as f64),
                    Holder::ReorderBuffer(clock) => self.spill_buffered(clock, bytes - level),
                };
                if let Err(error) = outcome {
                    self.spill_failure = Some(error.to_string());
                    break;
                }
            }
            self.compact();
            self.count_memory();
        }
        if let Some(gauge) = &self.gauge {
            let bytes = self.state_sizes().map(|(_, in_memory, on_disk)| in_memory as u64 + on_disk).sum();
            gauge.store(bytes, Ordering::Relaxed);
        }
        self.counters.grown = 0;
        self.allowed_growth = (self.budget.limit() / PARTS_OF_BUDGET)
            .max(GROWTH_PER_QUERY * self.queries.len().saturating_sub(16));
    }

    /// Tells the budget what the engine holds, and gives the bytes of each holder.
    fn count_memory(&mut self) -> Vec<(usize, Holder)> {
        let mut holders = Vec::new();
        let mut indexes = 0;
        for (slot, query) in &self.queries {
            holders.push((query.state.memory.bytes + query.savepoint_bytes(), Holder::Query(slot)));
            indexes += query.sets().map(|(_, set)| set.memory_bytes()).sum::<usize>();
        }
        holders
            .extend(self.clocks.buffered_bytes().map(|(clock, bytes)| (bytes, Holder::ReorderBuffer(clock))));
        holders.retain(|(bytes, _)| *bytes > 0);
        // The indexes of what is on disk cannot go there, and must leave some room for the rest.
        let used =
            holders.iter().map(|(bytes, _)| bytes).sum::<usize>() + indexes.min(self.budget.limit() / 2);
        self.budget.set_used(used);
        holders
    }

    /// Moves a query's state to disk, so that it costs little to save and to hand to another engine.
    pub fn spill(&mut self, id: &str) -> io::Result<()> {
        self.running_slot(id).map_or(Ok(()), |slot| self.spill_query(slot, 1.0))
    }

    /// Moves the oldest of a query's state to disk, up to this fraction of it.
    pub(super) fn spill_query(&mut self, slot: usize, fraction: f64) -> io::Result<()> {
        let store = self.budget.store();
        let largest_group = (self.budget.limit() / 16).max(1 << 20);
        let is_in_chain = self.agenda.chains();
        let query = &mut self.queries[slot];
        if query.savepoint_bytes() > SMALL_SAVEPOINTS {
            // The next is taken at once, and is on disk.
            query
                .repairs
                .savepoints
                .all
                .retain(|(_, savepoint)| savepoint.memory_bytes() < SMALL_SAVEPOINTS / 64);
            query.repairs.work = u64::MAX / 2;
            self.due_savepoints.extend(query.keeps_savepoints.then_some(slot));
        }
        self.try_spilling(slot, |engine| {
            let (program, windows, mut handle) = engine.state_of(slot);
            let stages = &program.results.stages;
            handle.settle();
            let mut outcome = windows.spill(stages, fraction, largest_group, &*store);
            for buffer in 0..program.layout.buffers.len() {
                let count = (handle.query.held(buffer) as f64 * fraction).ceil() as usize;
                outcome = outcome
                    .and_then(|()| handle.spill(buffer, count, &|entry| !is_in_chain(entry.cause), &*store));
            }
            handle.settle();
            windows.settle_all(stages, &mut handle);
            outcome
        })
    }

    /// Writes the files anew that have lost most of their items. It does a little each time that it is called.
    pub fn compact(&mut self) {
        let store = self.budget.store();
        let wasteful = self.queries.iter().flat_map(|(slot, query)| {
            query.sets().filter(|(_, set)| set.is_wasteful()).map(move |(id, _)| (slot, id))
        });
        for (slot, id) in Vec::from_iter(wasteful) {
            self.guard(slot, |engine| {
                engine.settle_sets(slot);
                // If there is no room for it, the old files do as well.
                let _ = engine.set_mut(slot, id).map(|set| set.add(Vec::new(), &*store));
                engine.settle_sets(slot);
            });
        }
    }

    /// Gives a set for a change, after which the query's sets must be [settled](Engine::settle_sets).
    fn set_mut(&mut self, slot: usize, id: SetId) -> Option<&mut SpillSet> {
        self.note_change(slot);
        let Query { program, state, windows, spilled_events, .. } = &mut self.queries[slot];
        match id {
            SetId::Entries(buffer) => state.set_mut(buffer),
            SetId::Groups(_) | SetId::Contributions(_) => windows.set_mut(&program.results.stages, id),
            SetId::Events => Some(&mut spilled_events.get_or_insert_default().set),
        }
    }

    /// Takes up the set of a snapshot. Gives `None` if the query has no such set.
    pub(super) fn restore_set(&mut self, slot: usize, id: SetId, mut set: SpillSet) -> Option<()> {
        set.index();
        let count = if let SetId::Entries(_) = id { set.len() } else { 0 };
        *self.set_mut(slot, id)? = set;
        self.counters.waiting += count;
        Some(())
    }

    pub(super) fn settle_sets(&mut self, slot: usize) {
        let (program, windows, mut handle) = self.state_of(slot);
        handle.settle();
        windows.settle_all(&program.results.stages, &mut handle);
        self.settle_events(slot);
    }

    /// Brings back what a timer of [state on disk](Timer::ON_DISK) stands for.
    #[cold]
    pub(super) fn recall(&mut self, timer: Timer) {
        let slot = timer.query as usize;
        // If this counted as growth, what has come back could go to disk again before its turn, for ever.
        let grown = self.counters.grown;
        self.guard(slot, |engine| {
            if timer.buffer == Timer::EVENTS {
                return engine.recall_events(slot);
            }
            let (.., mut handle) = engine.state_of(slot);
            handle.recall_due(timer.buffer as usize);
            handle.settle();
        });
        self.counters.grown = grown;
    }

    /// Does work that reads a query's files. If that fails, the query is suspended.
    pub(super) fn guard<T>(&mut self, slot: usize, work: impl FnOnce(&mut Self) -> T) -> Option<T> {
        guarded(|| Ok(work(self))).map_err(|suspension| self.suspend(slot, suspension)).ok()
    }

    /// Does work that writes files, and leaves the state as it was if it fails. Only an engine on a log can wait for the disk.
    pub(super) fn try_spilling(
        &mut self,
        slot: usize,
        work: impl FnOnce(&mut Self) -> io::Result<()>,
    ) -> io::Result<()> {
        match self.guard(slot, work) {
            Some(Err(error)) if self.mode.has_log && !self.is_replay => return Err(error),
            Some(Err(error)) => self.suspend(slot, Suspension::Disk(error.to_string())),
            Some(Ok(())) | None => {}
        }
        Ok(())
    }
}

/// Gives the size to which the largest of these, which descend, must all be cut to free `excess`.
fn level_for(sizes: impl Iterator<Item = usize>, excess: usize) -> usize {
    let mut sum = 0;
    let mut level = 0;
    for (count, size) in (1..).zip(sizes) {
        if size <= level {
            break;
        }
        sum += size;
        level = sum.saturating_sub(excess) / count;
    }
    level
}
