//! Puts a copy of a query's state in the place of what the query has.

use super::capture::Capture;
use super::changes::Difference;
use super::engine::Engine;
use crate::model::{Match, Ranks};
use crate::results::Windows;
use crate::spill::SpillStore;
use crate::state::{KeyGroup, LateKeys, SetId, Spilled, StateHandle, StoredEntry};

/// What a capture has on disk is read into memory up to this part of the budget, so that a repair of a few keys writes no file.
const PARTS_OF_BUDGET: usize = 64;

impl Engine {
    /// Puts a capture in the place of what a query has for these keys. Its entries count as newer than all others.
    pub(super) fn graft(&mut self, slot: usize, capture: Capture, keys: &LateKeys) {
        let Capture { mut head, windows: heads, parts, mut spilled } = capture;
        let store = self.budget.store();
        let is_small = spilled.iter().map(|(_, set)| set.bytes_left()).sum::<usize>()
            < self.budget.limit() / PARTS_OF_BUDGET;
        self.remove_keys(slot, keys);
        let (program, windows, mut handle) = self.state_of(slot);
        let stages = &program.results.stages;
        for groups in parts {
            let mut spilled = std::mem::take(&mut spilled);
            let Some(mut shares) = Windows::read(stages, groups.iter().flat_map(|group| &group.windows))
            else {
                continue;
            };
            let mut entries = Vec::from_iter(groups.into_iter().flat_map(|group: KeyGroup| group.entries));
            if is_small {
                shares.load(stages, &spilled);
                entries.extend(entries_in(&std::mem::take(&mut spilled)));
            }
            graft_entries(entries, &spilled, &mut handle, &*store);
            windows.graft(stages, &heads, (shares, &spilled), &mut handle, &*store);
        }
        let own = &mut handle.query.head;
        own.fired_until = own.fired_until.max(head.fired_until);
        own.last_due = own.last_due.max(head.last_due);
        own.last_input = own.last_input.take().max(head.last_input.take());
        own.has_begun = head.has_begun || (own.has_begun && keys.is_some());
        own.began_at = own.began_at.or(head.began_at);
        own.is_entangled |= head.is_entangled;
    }

    fn remove_keys(&mut self, slot: usize, keys: &LateKeys) {
        if keys.is_some() {
            self.regroup(slot);
        }
        let (program, windows, mut handle) = self.state_of(slot);
        let throttle = program.throttle_buffer();
        handle.settle();
        if let Some(keys) = keys {
            for id in keys.keys() {
                handle.remove_group(*id, throttle);
            }
            handle.settle();
            return windows.remove_groups(
                &program.results.stages,
                &Vec::from_iter(keys.keys().copied()),
                &mut handle,
            );
        }
        windows.clear(&mut handle);
        for buffer in (0..program.layout.buffers.len()).filter(|buffer| Some(*buffer) != throttle) {
            handle.clear_buffer(buffer);
        }
        handle.query.head.expiry_marks = Default::default();
        let difference = &mut self.queries[slot].difference;
        if *difference != Difference::New {
            *difference = Difference::Whole;
        }
    }
}

/// Gives the entries new positions and serials, in the order of those that they have.
fn graft_entries(
    mut entries: Vec<StoredEntry>,
    spilled: &Spilled,
    handle: &mut StateHandle<'_>,
    store: &dyn SpillStore,
) {
    let mut serials = Vec::new();
    let mut positions = Vec::new();
    let mut note = |entry: &mut StoredEntry| {
        serials.push(entry.serial);
        for position in positions_in(&mut entry.found) {
            if positions.last() != Some(&*position) {
                positions.push(*position);
            }
        }
    };
    entries.iter_mut().for_each(&mut note);
    entries_in(spilled).for_each(|mut entry| note(&mut entry));
    let (serials, positions) = (Ranks::from(serials), Ranks::from(positions));
    let last_serial = handle.counters.last_serial;
    let base = handle.counters.position.max(handle.query.head.own_position);
    let renumber = |mut entry: StoredEntry| {
        entry.serial = last_serial + serials.of_number(entry.serial);
        for position in positions_in(&mut entry.found) {
            *position = base + positions.of_number(*position);
        }
        entry
    };
    handle.counters.position = base + positions.len();
    handle.query.head.own_position = handle.counters.position;
    handle.counters.last_serial += serials.len();
    handle.restore(entries.into_iter().map(renumber).collect());
    for (id, set) in spilled {
        if let SetId::Entries(buffer) = *id {
            handle.restore_on_disk(buffer, StateHandle::entries_of(buffer, set).map(renumber), store);
        }
    }
    handle.settle();
}

fn entries_in(spilled: &Spilled) -> impl Iterator<Item = StoredEntry> {
    let sets = spilled.iter().filter_map(|(id, set)| match id {
        SetId::Entries(buffer) => Some((*buffer, set)),
        _ => None,
    });
    sets.flat_map(|(buffer, set)| StateHandle::entries_of(buffer, set))
}

fn positions_in(found: &mut Match) -> impl Iterator<Item = &mut u64> {
    let members = found.members.iter_mut().map(|member| &mut member.position);
    members.chain([&mut found.extent.first_position, &mut found.extent.last_position])
}
