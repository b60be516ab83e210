//! How an operator reads a buffer. It cannot tell an entry in memory from one on disk.

use itertools::Itertools;
use smallvec::smallvec;

use super::buffer::{Buffer, Entries, Entry};
use super::layout::BufferSpec;
use super::spilled::{SpilledEntries, is_spilled};
use crate::model::{ANY_KEY, KeyHashes, Match, Solution, agree};
use crate::spill::Order;
use crate::time::Due;

/// An entry's *slot* names it until it is removed, and at most until the end of the activation.
#[derive(Clone, Copy)]
pub(crate) struct BufferView<'a> {
    pub spec: &'a BufferSpec,
    pub(super) buffer: &'a Buffer,
    /// Whether any of the query's buffers has entries on disk. The hashes of one buffer also serve for others.
    pub(super) has_spilled: bool,
}

/// An entry that a search has come to.
enum Met<'a> {
    Held(&'a Entry),
    Read(Box<Entry>),
}

impl Met<'_> {
    fn entry(&self) -> &Entry {
        match self {
            Self::Held(entry) => entry,
            Self::Read(entry) => entry,
        }
    }
}

impl<'a> BufferView<'a> {
    pub fn len(self) -> usize {
        self.buffer.len() + self.buffer.spilled.as_ref().map_or(0, |spilled| spilled.set.len())
    }

    #[inline]
    pub fn is_empty(self) -> bool {
        self.len() == 0
    }

    /// Gives the hashes by which a match is kept in the buffer, or finds its partners there.
    #[inline]
    pub fn hashes(self, found: &Match) -> KeyHashes {
        KeyHashes {
            in_memory: self.spec.hashes(found),
            on_disk: self.has_spilled.then(|| Box::new(self.spec.hashes_on_disk(found))),
        }
    }

    #[inline]
    pub fn get(self, slot: u32) -> &'a Entry {
        match &self.buffer.spilled {
            Some(spilled) if is_spilled(slot) => spilled.fetch(slot),
            _ => self.buffer.get(slot),
        }
    }

    /// Gives the entries that are in memory, oldest first.
    pub fn in_memory(self) -> impl Iterator<Item = (u32, &'a Entry)> {
        self.buffer.walk(Order::OldestFirst)
    }

    /// Gives the timer of the first entry on disk that has one.
    pub fn first_due_on_disk(self) -> Option<Due> {
        self.buffer.spilled.as_ref()?.armed
    }

    #[inline]
    pub fn oldest(self) -> Option<(u32, &'a Entry)> {
        if self.buffer.spilled.is_none() { self.buffer.oldest() } else { self.oldest_matching(&any_key()) }
    }

    /// Shows `visit` each entry that could join with a match of these hashes, for as long as `visit` returns true.
    #[inline]
    pub fn visit(self, hashes: &KeyHashes, order: Order, mut visit: impl FnMut(u32, &Entry) -> bool) {
        match &self.buffer.spilled {
            Some(spilled) if spilled.may_have(self.spec, hashes) => {
                self.visit_with_spilled(spilled, hashes, order, &mut visit);
            }
            _ => self.buffer.visit(&hashes.in_memory, order, visit),
        }
    }

    /// Shows `visit` all entries, oldest first, for as long as it returns true.
    pub fn visit_all(self, visit: impl FnMut(u32, &Entry) -> bool) {
        self.visit(&any_key(), Order::OldestFirst, visit);
    }

    #[inline(never)]
    fn visit_with_spilled(
        self,
        spilled: &'a SpilledEntries,
        hashes: &KeyHashes,
        order: Order,
        visit: &mut dyn FnMut(u32, &Entry) -> bool,
    ) {
        for (slot, met) in self.meet(spilled, hashes, order) {
            let goes_on = visit(slot, met.entry());
            if let Met::Read(entry) = met
                && spilled.has_room()
            {
                spilled.keep(slot, entry);
            }
            if !goes_on {
                return;
            }
        }
    }

    /// Gives the entries that [`BufferView::visit`] shows, for a caller that must hold several at once. All that it comes to are
    /// brought into memory.
    pub fn matching(self, hashes: &KeyHashes, order: Order) -> Entries<'a> {
        let Some(spilled) = &self.buffer.spilled else {
            return self.buffer.matching(&hashes.in_memory, order);
        };
        Box::new(self.meet(spilled, hashes, order).map(|(slot, met)| match met {
            Met::Held(entry) => (slot, entry),
            Met::Read(entry) => (slot, spilled.keep(slot, entry)),
        }))
    }

    fn meet(
        self,
        spilled: &'a SpilledEntries,
        hashes: &KeyHashes,
        order: Order,
    ) -> impl Iterator<Item = (u32, Met<'a>)> + use<'a> {
        let wanted = hashes.in_memory.clone();
        let in_memory = self.buffer.matching(&wanted, order).map(|(slot, entry)| (slot, Met::Held(entry)));
        // The hashes on disk are coarser.
        let may_join = move |(_, met): &(u32, Met<'_>)| {
            wanted[..] == [ANY_KEY]
                || self
                    .spec
                    .hashes(&met.entry().found)
                    .iter()
                    .any(|own| *own == ANY_KEY || wanted.contains(own))
        };
        let on_disk =
            spilled.find(self.spec, hashes, order).map(|(slot, item)| match spilled.fetched(slot) {
                Some(entry) => (slot, Met::Held(entry)),
                None => (slot, Met::Read(SpilledEntries::read(&item))),
            });
        let turn = move |(_, met): &(u32, Met<'_>)| order.turn_of(met.entry().serial);
        in_memory.merge_by(on_disk.filter(may_join), move |a, b| turn(a) < turn(b))
    }

    /// Finds the oldest entry that could join with a match of these hashes.
    pub fn oldest_matching(self, hashes: &KeyHashes) -> Option<(u32, &'a Entry)> {
        self.find(hashes, |_| true)
    }

    /// Finds the oldest entry that has just the values of `like` in the buffer's key.
    pub fn find_exact(self, like: &Solution) -> Option<(u32, &'a Entry)> {
        let key = &self.spec.key;
        let hashes = KeyHashes {
            in_memory: smallvec![key.exact_hash(like)],
            on_disk: self.has_spilled.then(|| Box::new(smallvec![self.spec.hash_on_disk(like)])),
        };
        self.find(&hashes, |entry| agree(&key.slots, entry.found.first(), like))
    }

    fn find(self, hashes: &KeyHashes, test: impl Fn(&Entry) -> bool) -> Option<(u32, &'a Entry)> {
        let mut found = None;
        self.visit(hashes, Order::OldestFirst, |slot, entry| {
            found = test(entry).then_some(slot);
            found.is_none()
        });
        found.map(|slot| (slot, self.get(slot)))
    }
}

fn any_key() -> KeyHashes {
    KeyHashes { in_memory: smallvec![ANY_KEY], on_disk: None }
}
