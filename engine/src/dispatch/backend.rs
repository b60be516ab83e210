//! The [`StateBackend`] that keeps every key group in memory, in the buffers and windows that the operators work on.

use std::collections::BTreeSet;

use super::engine::Engine;
use super::query::Query;
use crate::results::Windows;
use crate::state::{ForeignGroup, KeyGroup, KeyGroupId, StateBackend};

impl Engine {
    /// Gives a query once it has been regrouped. The next checkpoint still learns which groups have changed.
    pub(super) fn regrouped(&mut self, slot: usize) -> &Query {
        let mut changed = BTreeSet::new();
        let query = &mut self.queries[slot];
        query.regroup(&mut changed);
        if !changed.is_empty()
            && let Some(tracker) = &mut self.tracker
        {
            tracker.changed.entry(slot).or_default().extend(changed);
        }
        query
    }

    /// Gives a query's state by key group. Gives `None` if no such query is running, or if the engine has work under way.
    pub fn state_backend(&mut self, id: &str) -> Option<impl StateBackend + use<'_>> {
        let slot = self.running_slot(id)?;
        self.is_idle().then_some(MemoryBackend { engine: self, slot })
    }
}

impl Query {
    /// Assigns what is new or has changed to its key group, and adds the groups that have changed to `changed`.
    pub(super) fn regroup(&mut self, changed: &mut BTreeSet<KeyGroupId>) {
        self.state.regroup(&self.program.layout, changed);
        self.windows.regroup(&self.program.results.stages, changed);
    }
}

struct MemoryBackend<'a> {
    engine: &'a mut Engine,
    slot: usize,
}

impl MemoryBackend<'_> {
    fn regrouped(&mut self) -> &Query {
        self.engine.regrouped(self.slot)
    }

    fn remove(&mut self, id: KeyGroupId) {
        self.regrouped();
        let (program, windows, mut handle) = self.engine.state_of(self.slot);
        handle.remove_group(id, None);
        windows.remove_groups(&program.results.stages, &[id], &mut handle);
    }
}

impl StateBackend for MemoryBackend<'_> {
    fn groups(&mut self) -> Vec<KeyGroupId> {
        let query = self.regrouped();
        let groups: BTreeSet<KeyGroupId> = query.state.groups().chain(query.windows.groups()).collect();
        groups.into_iter().collect()
    }

    fn tied_to_common(&mut self) -> Vec<KeyGroupId> {
        let query = self.regrouped();
        let mut groups = BTreeSet::new();
        for entry in query.state.copy_group(KeyGroupId::COMMON) {
            let spec = &query.program.layout.buffers[entry.buffer];
            groups.extend(entry.found.solutions.iter().map(|solution| spec.group_of_solution(solution)));
        }
        groups.remove(&KeyGroupId::COMMON);
        groups.into_iter().collect()
    }

    fn copy(&mut self, id: KeyGroupId) -> KeyGroup {
        let query = self.regrouped();
        let stages = &query.program.results.stages;
        let entries = query.state.copy_group(id);
        let next_due =
            entries.iter().filter_map(|entry| entry.due).chain(query.windows.next_due(stages, id)).min();
        let windows = query.windows.copy_group(stages, id);
        KeyGroup { id, fingerprint: query.plan.fingerprint, next_due, entries, windows }
    }

    fn take(&mut self, id: KeyGroupId) -> KeyGroup {
        let group = self.copy(id);
        self.remove(id);
        group
    }

    fn put(&mut self, group: KeyGroup) -> Result<(), ForeignGroup> {
        let Query { plan, program, .. } = &self.engine.queries[self.slot];
        let last_serial = self.engine.counters.last_serial;
        let fits =
            group.entries.iter().all(|entry| entry.fits(&program.layout) && entry.serial <= last_serial);
        if group.fingerprint != plan.fingerprint || !fits {
            return Err(ForeignGroup);
        }
        let shares = Windows::read(&program.results.stages, &group.windows)?;
        self.remove(group.id);
        let (program, windows, mut handle) = self.engine.state_of(self.slot);
        if group.id == KeyGroupId::COMMON {
            // A match of several keys moves to one key's group when its other solutions are cancelled.
            handle.remove_later_versions(&group.entries);
        }
        handle.restore(group.entries);
        windows.insert(&program.results.stages, shares, &mut handle);
        Ok(())
    }
}
