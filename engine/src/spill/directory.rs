//! Tells which files of a set may have a key, in five to eight bytes for each key. It may name too many.

use smallvec::SmallVec;

use crate::model::mix;

const PAGE_SLOTS: usize = 1 << 16;

/// Names a file within its set. Two files may have one tag.
pub(super) type Tag = u16;

/// A hash table with linear probing. A slot has 16 bits of its key and the file's tag, and 0 is an empty one. Nothing is
/// taken out, and the table cannot grow: its owner makes another from the files.
#[derive(Debug, Default)]
pub(super) struct Directory {
    /// The slots lie in pages, so that the next table can take this one's memory. A single block would stay beside it for a while.
    pages: Vec<Vec<u32>>,
    slots: usize,
    used: usize,
}

impl Directory {
    pub fn for_keys(count: usize) -> Self {
        let slots = 2 * count + 64;
        let pages = (0..slots).step_by(PAGE_SLOTS).map(|first| vec![0; PAGE_SLOTS.min(slots - first)]);
        Self { pages: pages.collect(), slots, used: 0 }
    }

    pub fn bytes(&self) -> usize {
        self.slots * size_of::<u32>()
    }

    pub fn has_room_for(&self, count: usize) -> bool {
        self.used + count < self.slots / 5 * 4
    }

    /// Whether so few keys are left that another table would be much smaller.
    pub fn is_oversized_for(&self, count: usize) -> bool {
        self.slots > 8 * count + 4096
    }

    pub fn insert_all(&mut self, keys: &[u64], tag: Tag) {
        for some in keys.chunks(64) {
            // A short loop has many fetches from memory under way at once, which the inserts then need not wait for.
            std::hint::black_box(some.iter().fold(0, |sum, key| sum ^ self.slot(self.start_of(*key).0)));
            for key in some {
                self.insert(*key, tag);
            }
        }
    }

    fn insert(&mut self, key: u64, tag: Tag) {
        let (mut at, fingerprint) = self.start_of(key);
        while self.slot(at) != 0 {
            at = self.after(at);
        }
        self.pages[at / PAGE_SLOTS][at % PAGE_SLOTS] = fingerprint << 16 | u32::from(tag);
        self.used += 1;
    }

    #[inline]
    pub fn find(&self, key: u64) -> SmallVec<[Tag; 8]> {
        let (mut at, fingerprint) = self.start_of(key);
        let mut tags = SmallVec::new();
        while self.slot(at) != 0 {
            if self.slot(at) >> 16 == fingerprint {
                tags.push(self.slot(at) as Tag);
            }
            at = self.after(at);
        }
        tags
    }

    #[inline]
    fn slot(&self, at: usize) -> u32 {
        self.pages[at / PAGE_SLOTS][at % PAGE_SLOTS]
    }

    #[inline]
    fn start_of(&self, key: u64) -> (usize, u32) {
        let at = (u128::from(key) * self.slots as u128) >> 64;
        (at as usize, ((mix(0, key) >> 48) as u32).max(1))
    }

    #[inline]
    fn after(&self, at: usize) -> usize {
        if at + 1 == self.slots { 0 } else { at + 1 }
    }
}
