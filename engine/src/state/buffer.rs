//! A partial-match buffer: entries in the order of their coming, hashed on the variables that a partner must share.

use std::any::Any;
use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, VecDeque};
use std::fmt::Debug;
use std::num::{NonZeroU32, NonZeroU64};

use bdpl_event::Time;
use foldhash::HashMap;
use itertools::{Either, Itertools};

use super::group::{GroupedSlab, KeyGroupId};
use super::layout::BufferSpec;
use super::spilled::SpilledEntries;
use crate::model::{ANY_KEY, Hashes, Match};
use crate::spill::Order;
use crate::time::Cause;

/// What an operator has worked out for an entry, so that the next event need not go over all before it. Only the
/// operator knows the type. Progress is a cache: it is not stored, and the operator must be able to work it out again.
pub(crate) trait Progress: Any + Debug + Send + Sync {
    fn bytes(&self) -> usize;
}

impl dyn Progress {
    pub fn downcast<T: Progress>(self: Box<Self>) -> Option<Box<T>> {
        (self as Box<dyn Any>).downcast().ok()
    }
}

#[derive(Debug)]
pub(crate) struct Entry {
    pub found: Box<Match>,
    /// The serial grows with each entry, over all buffers of the engine.
    pub serial: u64,
    /// Once the clock passes this time, the entry expires or its deadline fires.
    pub due: Option<Time>,
    pub cause: Cause,
    pub progress: Option<Box<dyn Progress>>,
    /// What the entry was charged to the memory account.
    pub(super) bytes: usize,
    /// The hash under which the entry is in the index of partitions. It is kept because all the entry's solutions may be
    /// cancelled before the entry is removed.
    pub(super) partition: Option<NonZeroU64>,
}

impl Entry {
    #[inline]
    pub(super) fn new(found: Box<Match>, serial: u64, due: Option<Time>) -> Self {
        Self { found, serial, due, cause: Cause::default(), progress: None, bytes: 0, partition: None }
    }
}

#[derive(Debug)]
struct Linked {
    entry: Entry,
    hashes: Hashes,
    older: Link,
    newer: Link,
}

/// A slot, in a form that keeps [`Linked`] to two lines of the cache.
type Link = Option<NonZeroU32>;

#[inline]
fn link_to(slot: u32) -> Link {
    NonZeroU32::new(!slot)
}

#[inline]
fn slot_of(link: NonZeroU32) -> usize {
    !link.get() as usize
}

/// Entries with their slots.
pub(crate) type Entries<'a> = Box<dyn Iterator<Item = (u32, &'a Entry)> + 'a>;

/// Appending, removing and finding the oldest or newest partner take constant time, whatever else waits.
#[derive(Debug, Default)]
pub(super) struct Buffer {
    entries: GroupedSlab<Linked>,
    /// For each hash, the serial and the slot of its entries, oldest first.
    buckets: HashMap<u64, VecDeque<(u64, u32)>>,
    oldest: Link,
    newest: Link,
    /// The slots of the entries that have come back from disk, by their serials. They are not linked, since it would take a
    /// search to find their places.
    returned: BTreeMap<u64, u32>,
    has_any_key: bool,
    pub spilled: Option<Box<SpilledEntries>>,
}

/// The entries in memory.
impl Buffer {
    pub fn len(&self) -> usize {
        self.entries.len()
    }

    #[inline]
    pub fn get(&self, slot: u32) -> &Entry {
        &self.entries[slot as usize].entry
    }

    pub fn get_mut(&mut self, slot: u32) -> &mut Entry {
        &mut self.entries[slot as usize].entry
    }

    /// Gives an entry for a change to its progress, which is no change to its key group.
    pub fn transient_mut(&mut self, slot: u32) -> &mut Entry {
        &mut self.entries.transient_mut(slot as usize).entry
    }

    /// Adds an entry whose serial is greater than all others, and gives its slot.
    #[inline]
    pub fn append(&mut self, entry: Entry, hashes: Hashes) -> u32 {
        let slot = self.entries.vacant_slot() as u32;
        for hash in &hashes {
            self.buckets.entry(*hash).or_default().push_back((entry.serial, slot));
            self.has_any_key |= *hash == ANY_KEY;
        }
        self.link(entry, hashes)
    }

    /// Adds an entry at the place that its serial gives it, and gives its slot.
    pub fn insert(&mut self, entry: Entry, hashes: Hashes) -> u32 {
        let is_older = |link: NonZeroU32| self.entries[slot_of(link)].entry.serial < entry.serial;
        let slot = self.entries.vacant_slot() as u32;
        for hash in &hashes {
            let bucket = self.buckets.entry(*hash).or_default();
            bucket.insert(bucket.partition_point(|other| other.0 < entry.serial), (entry.serial, slot));
            self.has_any_key |= *hash == ANY_KEY;
        }
        if self.newest.is_none_or(is_older) {
            return self.link(entry, hashes);
        }
        self.returned.insert(entry.serial, slot);
        self.entries.insert(Linked { entry, hashes, older: None, newer: None }) as u32
    }

    #[inline]
    fn link(&mut self, entry: Entry, hashes: Hashes) -> u32 {
        let older = self.newest;
        let slot = self.entries.insert(Linked { entry, hashes, older, newer: None }) as u32;
        *self.newer_link(older) = link_to(slot);
        self.newest = link_to(slot);
        slot
    }

    #[inline]
    pub fn remove(&mut self, slot: u32) -> Entry {
        let Linked { entry, hashes, older, newer } = self.entries.remove(slot as usize);
        if self.returned.is_empty() || self.returned.remove(&entry.serial).is_none() {
            *self.newer_link(older) = newer;
            *self.older_link(newer) = older;
        }
        for hash in hashes {
            let Some(bucket) = self.buckets.get_mut(&hash) else { continue };
            if bucket.len() == 1 {
                self.buckets.remove(&hash);
                self.has_any_key &= hash != ANY_KEY;
            } else if bucket[0].0 == entry.serial {
                bucket.pop_front();
            } else {
                bucket.remove(bucket.partition_point(|other| other.0 < entry.serial));
            }
        }
        if self.entries.is_oversized() {
            self.entries.release();
            self.buckets = HashMap::default();
        }
        entry
    }

    /// Gives the link from an entry to the next newer one. From no entry, that link leads to the oldest.
    #[inline]
    fn newer_link(&mut self, from: Link) -> &mut Link {
        match from {
            Some(from) => &mut self.entries.transient_mut(slot_of(from)).newer,
            None => &mut self.oldest,
        }
    }

    #[inline]
    fn older_link(&mut self, from: Link) -> &mut Link {
        match from {
            Some(from) => &mut self.entries.transient_mut(slot_of(from)).older,
            None => &mut self.newest,
        }
    }

    pub fn regroup(&mut self, spec: &BufferSpec, changed: &mut BTreeSet<KeyGroupId>) {
        self.entries.regroup(|linked| spec.group_of(&linked.entry.found), changed);
    }

    /// Gives the slots of a key group's entries, oldest first.
    pub fn members(&self, group: KeyGroupId) -> Vec<u32> {
        let mut slots = Vec::from_iter(self.entries.members(group).into_iter().map(|slot| slot as u32));
        slots.sort_unstable_by_key(|slot| self.get(*slot).serial);
        slots
    }

    #[inline]
    pub fn oldest(&self) -> Option<(u32, &Entry)> {
        if !self.returned.is_empty() {
            return self.walk(Order::OldestFirst).next();
        }
        let slot = slot_of(self.oldest?) as u32;
        Some((slot, self.get(slot)))
    }

    pub fn walk(&self, order: Order) -> impl Iterator<Item = (u32, &Entry)> {
        let is_forward = order == Order::OldestFirst;
        let next = move |link: &NonZeroU32| {
            let linked = &self.entries[slot_of(*link)];
            if is_forward { linked.newer } else { linked.older }
        };
        let first = if is_forward { self.oldest } else { self.newest };
        let linked = std::iter::successors(first, next).map(|link| slot_of(link) as u32);
        let returned = self.returned.values().copied();
        let returned = if is_forward { Either::Left(returned) } else { Either::Right(returned.rev()) };
        let turn = move |slot: &u32| order.turn_of(self.get(*slot).serial);
        linked.merge_by(returned, move |a, b| turn(a) < turn(b)).map(|slot| (slot, self.get(slot)))
    }

    /// Shows `visit` each entry that could join with a match of these hashes, for as long as `visit` returns true.
    #[inline]
    pub fn visit(&self, hashes: &Hashes, order: Order, mut visit: impl FnMut(u32, &Entry) -> bool) {
        match hashes[..] {
            [hash] if hash != ANY_KEY && !self.has_any_key => {
                let Some(bucket) = self.buckets.get(&hash) else { return };
                let mut slots = bucket.iter().map(|(_, slot)| *slot);
                let show = |slot| visit(slot, self.get(slot));
                match order {
                    Order::OldestFirst => slots.all(show),
                    Order::NewestFirst => slots.rev().all(show),
                };
            }
            _ => {
                self.matching(hashes, order).all(|(slot, entry)| visit(slot, entry));
            }
        }
    }

    pub fn matching<'a>(&'a self, hashes: &Hashes, order: Order) -> Entries<'a> {
        match hashes[..] {
            [ANY_KEY] => Box::new(self.walk(order)),
            _ => Box::new(self.merged(hashes, order)),
        }
    }

    /// Gives the entries of several buckets in one order, each once.
    fn merged<'a>(
        &'a self,
        hashes: &Hashes,
        order: Order,
    ) -> impl Iterator<Item = (u32, &'a Entry)> + use<'a> {
        let buckets =
            Vec::from_iter(hashes.iter().chain(&[ANY_KEY]).filter_map(|hash| self.buckets.get(hash)));
        let count = buckets.len();
        let head = move |list: usize, taken: usize| {
            let bucket = buckets[list];
            let at = match order {
                Order::OldestFirst => taken,
                Order::NewestFirst => bucket.len().checked_sub(taken + 1)?,
            };
            let (serial, slot) = *bucket.get(at)?;
            Some((Reverse(order.turn_of(serial)), list, taken, slot))
        };
        let mut heads: BinaryHeap<_> = (0..count).filter_map(|list| head(list, 0)).collect();
        let slots = std::iter::from_fn(move || {
            let (_, list, taken, slot) = heads.pop()?;
            heads.extend(head(list, taken + 1));
            Some(slot)
        });
        slots.dedup().map(|slot| (slot, self.get(slot)))
    }
}
