//! Tells which files of a set may have a key, in five to eight bytes for each key. It may name too many.

use smallvec::SmallVec;

use crate::model::mix;

/// Names a file within its set. Two files may have one tag.
pub(super) type Tag = u16;

/// A hash table with linear probing. A slot has 16 bits of its key and the file's tag, and 0 is an empty one. Nothing is
/// taken out, and the table cannot grow: its owner makes another from the files.
#[derive(Debug, Default)]
pub(super) struct Directory {
    slots: Vec<u32>,
    used: usize,
}

impl Directory {
    pub fn for_keys(count: usize) -> Self {
        Self { slots: vec![0; 2 * count + 64], used: 0 }
    }

    pub fn bytes(&self) -> usize {
        size_of_val(&self.slots[..])
    }

    pub fn has_room_for(&self, count: usize) -> bool {
        self.used + count < self.slots.len() / 5 * 4
    }

    /// Whether so few keys are left that another table would be much smaller.
    pub fn is_oversized_for(&self, count: usize) -> bool {
        self.slots.len() > 8 * count + 4096
    }

    pub fn insert(&mut self, key: u64, tag: Tag) {
        let (mut at, fingerprint) = self.start_of(key);
        while self.slots[at] != 0 {
            at = self.after(at);
        }
        self.slots[at] = fingerprint << 16 | u32::from(tag);
        self.used += 1;
    }

    #[inline]
    pub fn find(&self, key: u64) -> SmallVec<[Tag; 8]> {
        let (mut at, fingerprint) = self.start_of(key);
        let mut tags = SmallVec::new();
        while self.slots[at] != 0 {
            if self.slots[at] >> 16 == fingerprint {
                tags.push(self.slots[at] as Tag);
            }
            at = self.after(at);
        }
        tags
    }

    #[inline]
    fn start_of(&self, key: u64) -> (usize, u32) {
        let at = (u128::from(key) * self.slots.len() as u128) >> 64;
        (at as usize, ((mix(0, key) >> 48) as u32).max(1))
    }

    #[inline]
    fn after(&self, at: usize) -> usize {
        if at + 1 == self.slots.len() { 0 } else { at + 1 }
    }
}
