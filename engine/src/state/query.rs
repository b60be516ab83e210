//! The state of one query's pattern.

use std::collections::BTreeSet;

use bdpl_compiler::Plan;
use bdpl_event::{Stamp, Time};
use serde::{Deserialize, Serialize};

use super::accounting::MemoryAccount;
use super::buffer::Buffer;
use super::counters::QueryCounters;
use super::expiry_marks::ExpiryMarks;
use super::group::KeyGroupId;
use super::key_group::StoredEntry;
use super::layout::{BufferId, StateLayout};
use super::spilled::{SpilledEntries, is_spilled};
use super::view::BufferView;
use crate::spill::SpillSet;
use crate::time::InputOrder;

#[derive(Debug)]
pub(crate) struct QueryState {
    pub head: QueryHead,
    pub memory: MemoryAccount,
    /// The time and the position of the last match that the clock made. Another such match at that time comes straight
    /// after, so no snapshot needs this.
    pub(super) last_tick: Option<(Time, u64)>,
    pub(super) buffers: Box<[Buffer]>,
    /// Whether any buffer may have entries on disk.
    pub(super) has_spilled: bool,
    /// The hash of each entry's partition, its buffer and its slot. Only queries that drop whole partitions keep this.
    pub(super) partitions: BTreeSet<(u64, u32, u32)>,
}

/// The small part of a query's state that belongs to no key group. It is stored as it is.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct QueryHead {
    pub counters: QueryCounters,
    /// The last deadline that fired. The clock that the query shares may not have come so far yet.
    pub fired_until: Option<Time>,
    /// When the last timer of any kind was due.
    pub last_due: Option<Time>,
    /// The last event that the query has seen in its turn.
    pub last_input: Option<InputOrder>,
    /// The greatest stamp for which the historic part has been evaluated.
    pub asked_until: Option<Stamp>,
    /// For a query with its own positions, the position of the last thing that it has seen.
    pub own_position: u64,
    /// Whether the query has seen an event, which starts its EVERYs.
    pub has_begun: bool,
    pub began_at: Option<Time>,
    /// Whether one match has had several keys, so that the query can no longer be repaired key by key.
    pub is_entangled: bool,
    pub expiry_marks: ExpiryMarks,
}

impl QueryState {
    pub fn new(layout: &StateLayout, plan: &Plan) -> Self {
        let counters = QueryCounters { matches: vec![0; plan.nodes.len()], ..QueryCounters::default() };
        Self {
            head: QueryHead { counters, ..QueryHead::default() },
            memory: MemoryAccount::default(),
            last_tick: None,
            buffers: layout.buffers.iter().map(|_| Buffer::default()).collect(),
            has_spilled: false,
            partitions: BTreeSet::new(),
        }
    }

    #[inline]
    pub fn buffer<'a>(&'a self, layout: &'a StateLayout, id: BufferId) -> BufferView<'a> {
        BufferView { spec: &layout.buffers[id], buffer: &self.buffers[id], has_spilled: self.has_spilled }
    }

    /// Gives all buffers, in the order of their ids.
    pub fn buffers<'a>(&'a self, layout: &'a StateLayout) -> impl Iterator<Item = BufferView<'a>> {
        (0..self.buffers.len()).map(move |id| self.buffer(layout, id))
    }

    /// Gives a buffer's entries on disk, if the entry in this slot is one of them.
    #[inline]
    pub(super) fn spilled_at(&mut self, buffer: BufferId, slot: u32) -> Option<&mut SpilledEntries> {
        if is_spilled(slot) { self.buffers[buffer].spilled.as_deref_mut() } else { None }
    }

    pub(super) fn spilled_mut(&mut self, buffer: BufferId) -> &mut SpilledEntries {
        self.has_spilled = true;
        let spilled = self.buffers[buffer].spilled.get_or_insert_default();
        spilled.has_changed = true;
        spilled
    }

    /// Gives a buffer's set for a change, after which the state must be [settled](super::StateHandle::settle).
    pub fn set_mut(&mut self, buffer: BufferId) -> Option<&mut SpillSet> {
        (buffer < self.buffers.len()).then(|| &mut self.spilled_mut(buffer).set)
    }

    /// Gives the set of each buffer that has entries on disk.
    pub fn sets(&self) -> impl Iterator<Item = (BufferId, &SpillSet)> {
        self.buffers.iter().enumerate().filter_map(|(id, buffer)| Some((id, &buffer.spilled.as_ref()?.set)))
    }

    /// Counts a buffer's entries in memory.
    pub fn held(&self, buffer: BufferId) -> usize {
        self.buffers[buffer].len()
    }

    /// Assigns new and changed entries to their key groups, and adds the groups that have changed to `changed`.
    pub fn regroup(&mut self, layout: &StateLayout, changed: &mut BTreeSet<KeyGroupId>) {
        for (spec, buffer) in layout.buffers.iter().zip(&mut self.buffers) {
            buffer.regroup(spec, changed);
        }
    }

    /// Copies the entries of one group. The state must have been [regrouped](QueryState::regroup).
    pub fn copy_group(&self, group: KeyGroupId) -> Vec<StoredEntry> {
        let mut entries = Vec::new();
        for (id, buffer) in self.buffers.iter().enumerate() {
            entries
                .extend(buffer.members(group).into_iter().map(|slot| StoredEntry::of(id, buffer.get(slot))));
        }
        entries
    }
}
