//! The entries of one buffer that are on disk.
//!
//! An entry that an activation reads is *fetched*. It keeps its slot until the activation ends, and then moves back into memory.

use std::fmt;

use elsa::sync::FrozenMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::buffer::Entry;
use super::layout::{BufferSpec, StateLayout};
use crate::model::{
    ANY_KEY, Extent, KeyHashes, Match, Member, PackedEvent, PackedTerm, Solutions, TermReader, TermWriter,
};
use crate::spill::{Address, Base, Item, Order, SpillSet, fail};
use crate::time::Due;

/// The slot of an entry on disk is its address with this bit.
const ON_DISK: u32 = 1 << 31;
/// A search that comes to more entries than this leaves the others on disk.
const MOST_FETCHED: usize = 256;

#[inline]
pub(super) fn is_spilled(slot: u32) -> bool {
    slot & ON_DISK != 0
}

pub(super) fn slot_of(address: Address) -> u32 {
    address.0 | ON_DISK
}

pub(super) fn address_of(slot: u32) -> Address {
    Address(slot & !ON_DISK)
}

#[derive(Default)]
pub(super) struct SpilledEntries {
    pub set: SpillSet,
    fetched: FrozenMap<u32, Box<Entry>>,
    /// One timer stands for those of all entries on disk. It is due when the first of them is.
    pub armed: Option<Due>,
    /// Whether the set has changed since that timer was set.
    pub has_changed: bool,
}

impl fmt::Debug for SpilledEntries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} entries on disk", self.set.len())
    }
}

#[derive(Serialize, Deserialize)]
struct PackedMatch<'a> {
    /// Each event with its position, its place and its block.
    #[serde(borrow)]
    members: SmallVec<[(PackedEvent<'a>, u64, u64, u32); 2]>,
    width: usize,
    cells: SmallVec<[Option<PackedTerm<'a>>; 8]>,
    extent: Extent,
}

impl SpilledEntries {
    /// If this gives false, no entry on disk could join with a match of these hashes.
    #[inline]
    pub fn may_have(&self, spec: &BufferSpec, hashes: &KeyHashes) -> bool {
        keys_for(spec, hashes).is_none_or(|mut keys| keys.any(|key| self.set.may_have(key)))
    }

    pub fn find<'a>(
        &'a self,
        spec: &BufferSpec,
        hashes: &KeyHashes,
        order: Order,
    ) -> impl Iterator<Item = (u32, Item)> + use<'a> {
        let found = match keys_for(spec, hashes) {
            Some(keys) => self.set.find(keys, order),
            None => self.set.iter(order),
        };
        found.map(|(address, item)| (slot_of(address), item))
    }

    pub fn fetched(&self, slot: u32) -> Option<&Entry> {
        self.fetched.get(&slot)
    }

    pub fn has_room(&self) -> bool {
        self.fetched.len() < MOST_FETCHED
    }

    pub fn keep(&self, slot: u32, entry: Box<Entry>) -> &Entry {
        self.fetched.insert(slot, entry)
    }

    #[inline(never)]
    pub fn fetch(&self, slot: u32) -> &Entry {
        self.fetched(slot).unwrap_or_else(|| self.keep(slot, Self::read(&self.set.get(address_of(slot)))))
    }

    pub fn fetch_mut(&mut self, slot: u32) -> &mut Entry {
        self.fetched.as_mut().entry(slot).or_insert_with(|| Self::read(&self.set.get(address_of(slot))))
    }

    /// Leaves an entry on disk that has been fetched, and has not changed.
    pub fn forget(&mut self, slot: u32) {
        self.fetched.as_mut().remove(&slot);
    }

    #[inline(never)]
    pub fn remove(&mut self, slot: u32) -> Entry {
        let fetched = self.fetched.as_mut().remove(&slot);
        let entry = fetched.unwrap_or_else(|| Self::read(&self.set.get(address_of(slot))));
        self.set.remove(address_of(slot));
        self.has_changed = true;
        *entry
    }

    /// Removes the entries that have been fetched, and gives them, oldest first.
    pub fn take_fetched(&mut self) -> Vec<Entry> {
        let slots = Vec::from_iter(self.fetched.as_mut().keys().copied());
        let mut entries = Vec::from_iter(slots.into_iter().map(|slot| self.remove(slot)));
        entries.sort_unstable_by_key(|entry| entry.serial);
        self.fetched.as_mut().shrink_to(MOST_FETCHED);
        entries
    }

    pub fn is_settled(&mut self) -> bool {
        !self.has_changed && self.fetched.as_mut().is_empty()
    }

    pub fn write(layout: &StateLayout, spec: &BufferSpec, entry: &Entry) -> Item {
        let Match { members, solutions, extent } = &*entry.found;
        let mut terms = TermWriter::default();
        let mut packed_members = SmallVec::new();
        for member in members {
            let event = terms.event(&member.event, layout.needs_triples(member));
            packed_members.push((event, member.position, member.place, member.block));
        }
        let packed = PackedMatch {
            members: packed_members,
            width: solutions.width(),
            cells: solutions.cells().iter().map(|cell| cell.as_ref().map(|term| terms.term(term))).collect(),
            extent: *extent,
        };
        let mut keys = if spec.key.is_empty() { SmallVec::new() } else { spec.hashes_on_disk(&entry.found) };
        keys.extend(spec.group_of(&entry.found).on_disk().filter(|group| !keys.contains(group)));
        let bytes = postcard::to_extend(&packed, Vec::with_capacity(256)).unwrap_or_else(|error| fail(error));
        Item { rank: entry.serial, keys, due: entry.due, base: Base::default(), bytes }
    }

    pub fn read(item: &Item) -> Box<Entry> {
        let found = read_match(item).unwrap_or_else(|| fail("a match of its state cannot be read"));
        Box::new(Entry::new(found, item.rank, item.due))
    }
}

/// Gives the keys on disk of the entries that could join with a match of these hashes. With `None`, any could.
#[inline]
fn keys_for<'a>(spec: &BufferSpec, hashes: &'a KeyHashes) -> Option<impl Iterator<Item = u64> + use<'a>> {
    let keys = hashes.on_disk.as_deref().filter(|keys| !spec.key.is_empty() && keys[..] != [ANY_KEY])?;
    Some(keys.iter().copied().chain([ANY_KEY]))
}

fn read_match(item: &Item) -> Option<Box<Match>> {
    let packed: PackedMatch<'_> = postcard::from_bytes(&item.bytes).ok()?;
    let base = item.base.position;
    let mut terms = TermReader::default();
    let mut members = SmallVec::new();
    for (event, position, place, block) in packed.members {
        members.push(Member { event: terms.event(event)?, position: base + position, place, block });
    }
    let mut solutions = Solutions::new(packed.width);
    for cells in packed.cells.chunks(packed.width) {
        for (slot, cell) in solutions.push([]).iter_mut().zip(cells) {
            if let Some(packed) = cell {
                *slot = Some(terms.term(packed)?);
            }
        }
    }
    let mut extent = packed.extent;
    extent.first_position += base;
    extent.last_position += base;
    Some(Box::new(Match { members, solutions, extent }))
}
