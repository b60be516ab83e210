//! Key groups, and the slab in which all keyed state lives.

use std::collections::BTreeSet;
use std::ops::{Index, IndexMut};

use bdpl_event::{Kind, Term};
use serde::{Deserialize, Serialize};
use slab::Slab;

use crate::model::mix;

/// The name of a [key group](super::KeyGroup) within its query. It is a hash of the key's values that is the same on
/// every machine and in every run. Keys with the same hash share a group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct KeyGroupId(u64);

impl KeyGroupId {
    /// The group of the state that belongs to no single key.
    pub const COMMON: Self = Self(0);

    /// Names the group of the key with these values, in any order.
    pub fn of<'a>(values: impl IntoIterator<Item = &'a Term>) -> Self {
        // Values with one text and different types do not join, and a repair finds the events of only one of them.
        let tag = |term: &Term| match (term.kind(), term.language(), term.datatype()) {
            (Kind::Integer, ..) | (_, _, None) => 0,
            (_, Some(language), _) => language.bytes().map(u64::from).fold(1, mix),
            (_, None, Some(datatype)) => datatype.lasting_hash(),
        };
        Self(
            values
                .into_iter()
                .map(|term| term.hash_without_revision() ^ tag(term))
                .fold(0, u64::wrapping_add),
        )
    }

    pub fn number(self) -> u64 {
        self.0
    }

    /// Gives the key under which the group's items are on disk. The common group is never looked for there.
    pub fn on_disk(self) -> Option<u64> {
        (self != Self::COMMON).then_some(self.0)
    }
}

/// A slab that can tell which of its items belong to a key group, and which groups have changed.
///
/// Each write goes through this type, so none can be missed. Items are assigned to their groups only by
/// [`GroupedSlab::regroup`]: an item that comes and goes between two checkpoints is never hashed, and a slab that is
/// never regrouped keeps nothing beside its items.
#[derive(Debug)]
pub(crate) struct GroupedSlab<T> {
    items: Slab<T>,
    /// `None` means that no item has been assigned to a group.
    index: Option<Box<GroupIndex>>,
}

#[derive(Debug, Default)]
struct GroupIndex {
    members: BTreeSet<(KeyGroupId, u32)>,
    slots: Vec<SlotState>,
    /// The slots that have been written since the last regrouping, each once.
    written: Vec<u32>,
}

#[derive(Clone, Copy, Debug, Default)]
struct SlotState {
    group: Option<KeyGroupId>,
    is_written: bool,
}

impl GroupIndex {
    fn note_write(&mut self, slot: usize) {
        if slot >= self.slots.len() {
            self.slots.resize(slot + 1, SlotState::default());
        }
        if !self.slots[slot].is_written {
            self.slots[slot].is_written = true;
            self.written.push(slot as u32);
        }
    }
}

impl<T> Default for GroupedSlab<T> {
    fn default() -> Self {
        Self { items: Slab::new(), index: None }
    }
}

impl<T> GroupedSlab<T> {
    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    pub fn get(&self, slot: usize) -> Option<&T> {
        self.items.get(slot)
    }

    pub fn iter(&self) -> impl Iterator<Item = (usize, &T)> {
        self.items.iter()
    }

    /// Gives the slot that the next item will get.
    pub fn vacant_slot(&self) -> usize {
        self.items.vacant_key()
    }

    #[inline]
    pub fn insert(&mut self, item: T) -> usize {
        let slot = self.items.insert(item);
        self.note_write(slot);
        slot
    }

    #[inline]
    pub fn remove(&mut self, slot: usize) -> T {
        self.note_write(slot);
        self.items.remove(slot)
    }

    /// Gives an item for a change to a part of it that is not stored, such as a link or a cache.
    #[inline]
    pub fn transient_mut(&mut self, slot: usize) -> &mut T {
        &mut self.items[slot]
    }

    /// Whether the slab is empty, and still has the room that a burst took.
    #[inline]
    pub fn is_oversized(&self) -> bool {
        self.items.is_empty() && self.items.capacity() > 1024
    }

    /// Gives back the room of an empty slab. What has been removed still counts as a change.
    pub fn release(&mut self) {
        if self.items.is_empty() {
            self.items = Slab::new();
        }
    }

    #[inline]
    fn note_write(&mut self, slot: usize) {
        if let Some(index) = &mut self.index {
            index.note_write(slot);
        }
    }

    /// Assigns the items that have been written since the last call to their groups, and adds each group that has
    /// gained, lost or changed an item to `changed`.
    pub fn regroup(&mut self, group_of: impl Fn(&T) -> KeyGroupId, changed: &mut BTreeSet<KeyGroupId>) {
        if self.index.is_none() && self.items.is_empty() {
            return;
        }
        let index = self.index.get_or_insert_with(|| {
            let mut index = Box::<GroupIndex>::default();
            for (slot, _) in &self.items {
                index.note_write(slot);
            }
            index
        });
        for slot in std::mem::take(&mut index.written) {
            let group = self.items.get(slot as usize).map(&group_of);
            let before =
                std::mem::replace(&mut index.slots[slot as usize], SlotState { group, is_written: false });
            if let Some(before) = before.group {
                index.members.remove(&(before, slot));
                changed.insert(before);
            }
            if let Some(group) = group {
                index.members.insert((group, slot));
                changed.insert(group);
            }
        }
        if self.items.is_empty() {
            self.index = None;
        }
    }

    /// Gives a group's items, as of the last [regrouping](GroupedSlab::regroup).
    pub fn items_of(&self, group: KeyGroupId) -> Vec<&T> {
        self.members(group).into_iter().map(|slot| &self.items[slot]).collect()
    }

    /// Gives the slots of a group's items in ascending order, as of the last [regrouping](GroupedSlab::regroup).
    pub fn members(&self, group: KeyGroupId) -> Vec<usize> {
        let Some(index) = &self.index else { return Vec::new() };
        index.members.range((group, 0)..=(group, u32::MAX)).map(|(_, slot)| *slot as usize).collect()
    }
}

impl<T> Index<usize> for GroupedSlab<T> {
    type Output = T;

    #[inline]
    fn index(&self, slot: usize) -> &T {
        &self.items[slot]
    }
}

impl<T> IndexMut<usize> for GroupedSlab<T> {
    #[inline]
    fn index_mut(&mut self, slot: usize) -> &mut T {
        self.note_write(slot);
        &mut self.items[slot]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn regroup(slab: &mut GroupedSlab<u64>) -> Vec<u64> {
        let mut changed = BTreeSet::new();
        slab.regroup(|item| KeyGroupId(*item), &mut changed);
        changed.into_iter().map(|group| group.0).collect()
    }

    #[test]
    fn only_a_slab_that_has_been_regrouped_tracks_writes_and_only_by_slot() {
        let mut slab = GroupedSlab::default();
        let kept = slab.insert(1);
        slab[kept] = 2;
        assert!(slab.index.is_none());

        assert_eq!(regroup(&mut slab), [2]);
        for item in 10..1000 {
            let slot = slab.insert(item);
            slab.remove(slot);
        }
        assert_eq!(slab.index.as_ref().unwrap().written.len(), 1);
        assert_eq!(regroup(&mut slab), [0_u64; 0], "what came and went is no change");

        slab[kept] = 3;
        assert_eq!(regroup(&mut slab), [2, 3]);
        slab.remove(kept);
        slab.release();
        assert_eq!(regroup(&mut slab), [3]);
        assert!(slab.index.is_none());
    }
}
