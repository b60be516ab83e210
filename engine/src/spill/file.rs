//! One file of a spill set. It has three tables, and then the items in their order:
//!
//! - where each item begins, and where the last ends, in four bytes each;
//! - each key of each item in eight bytes, with the item's number in two, ascending;
//! - the numbers of the items that fall due, in that order, in two bytes each.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bdpl_event::Time;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::blocks::{BlockReader, stored_size, to_blocks};
use super::store::{FileName, SpillFile, SpillStore, fail, file_name};

pub(crate) const MOST_FILE_ITEMS: usize = 1 << 16;
/// A file takes no more items once it has this size.
pub(crate) const MOST_FILE_BYTES: usize = 16 << 20;
const OFFSET_BYTES: usize = 4;
const KEY_BYTES: usize = 10;
const NUMBER_BYTES: usize = 2;
/// One key in this many is kept in memory, so that a search reads about one block of the table.
const KEYS_PER_FENCE: usize = 64;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Item {
    /// A set gives its items in the order of these numbers.
    pub rank: u64,
    /// The hashes by which the item is found. They are the same in every run.
    pub keys: SmallVec<[u64; 2]>,
    pub due: Option<Time>,
    pub base: Base,
    /// The owner's encoding. It is stored after the rest.
    #[serde(skip)]
    pub bytes: Vec<u8>,
}

/// What must be added to the numbers in an item, because another engine has taken it over since it was written.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Base {
    /// A set adds this by itself.
    pub rank: u64,
    pub position: u64,
}

/// What must be known of a file to read it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(super) struct FileHead {
    pub name: FileName,
    pub items: usize,
    pub keys: usize,
    pub dues: usize,
    content_bytes: usize,
    /// The least and the greatest rank.
    pub ranks: [u64; 2],
}

impl FileHead {
    pub fn bytes(&self) -> usize {
        stored_size(self.content_bytes)
    }

    fn keys_offset(&self) -> usize {
        OFFSET_BYTES * (self.items + 1)
    }

    fn dues_offset(&self) -> usize {
        self.keys_offset() + KEY_BYTES * self.keys
    }
}

#[derive(Debug)]
pub(super) struct ItemFile {
    pub head: FileHead,
    pub blocks: BlockReader,
    fences: Vec<u64>,
}

impl ItemFile {
    /// There must be from 1 to [`MOST_FILE_ITEMS`] items.
    pub fn write(mut items: Vec<Item>, store: &dyn SpillStore) -> io::Result<Self> {
        items.sort_by_key(|item| item.rank);
        let numbered = || items.iter().zip(0..=u16::MAX);
        let mut keys = Vec::from_iter(
            numbered().flat_map(|(item, number)| item.keys.iter().map(move |key| (*key, number))),
        );
        keys.sort_unstable();
        keys.dedup();
        let mut dues = Vec::from_iter(numbered().filter_map(|(item, number)| Some((item.due?, number))));
        dues.sort_unstable();
        let mut head = FileHead {
            name: 0,
            items: items.len(),
            keys: keys.len(),
            dues: dues.len(),
            content_bytes: 0,
            ranks: [items[0].rank, items[items.len() - 1].rank],
        };
        let mut content = vec![0; head.keys_offset()];
        for (key, number) in &keys {
            content.extend(key.to_le_bytes().into_iter().chain(number.to_le_bytes()));
        }
        content.extend(dues.iter().flat_map(|(_, number)| number.to_le_bytes()));
        for (number, item) in items.into_iter().map(Some).chain([None]).enumerate() {
            let offset =
                u32::try_from(content.len()).map_err(|_| io::Error::from(io::ErrorKind::FileTooLarge))?;
            content[OFFSET_BYTES * number..][..OFFSET_BYTES].copy_from_slice(&offset.to_le_bytes());
            if let Some(item) = item {
                content = postcard::to_extend(&item, content).map_err(io::Error::other)?;
                content.extend(item.bytes);
            }
        }
        head.content_bytes = content.len();
        let bytes = to_blocks(&{ content });
        head.name = file_name(&bytes);
        Ok(Self {
            blocks: BlockReader::new(store.write(head.name, &bytes)?, head.content_bytes),
            fences: keys.iter().step_by(KEYS_PER_FENCE).map(|(key, _)| *key).collect(),
            head,
        })
    }

    pub fn open(head: FileHead, file: Arc<dyn SpillFile>) -> Self {
        let mut opened =
            Self { head, blocks: BlockReader::new(file, head.content_bytes), fences: Vec::new() };
        opened.fences = (0..head.keys).step_by(KEYS_PER_FENCE).map(|row| opened.key(row).0).collect();
        opened
    }

    pub fn item(&self, number: u16) -> Item {
        let offsets: [u8; 2 * OFFSET_BYTES] = self.blocks.array(OFFSET_BYTES * usize::from(number));
        let offsets = u64::from_le_bytes(offsets);
        let (start, end) = (offsets as u32 as usize, (offsets >> 32) as usize);
        let mut bytes = self.blocks.bytes(start, end - start);
        let (item, rest) = postcard::take_from_bytes::<Item>(&bytes).unwrap_or_else(|error| fail(error));
        bytes.drain(..bytes.len() - rest.len());
        Item { bytes, ..item }
    }

    /// Gives one row of the table of keys.
    pub fn key(&self, row: usize) -> (u64, u16) {
        read_key(self.blocks.array(self.head.keys_offset() + KEY_BYTES * row))
    }

    /// Gives the whole table of keys.
    pub fn keys(&self) -> Vec<(u64, u16)> {
        let table = self.blocks.bytes(self.head.keys_offset(), KEY_BYTES * self.head.keys);
        table.as_chunks().0.iter().map(|row| read_key(*row)).collect()
    }

    /// Gives the rows of the table of keys that have this one.
    pub fn rows_of(&self, key: u64) -> Range<usize> {
        self.first_row(|other| other < key)..self.first_row(|other| other <= key)
    }

    fn first_row(&self, is_before: impl Fn(u64) -> bool) -> usize {
        let fence = self.fences.partition_point(|key| is_before(*key));
        let mut rows = fence.saturating_sub(1) * KEYS_PER_FENCE..self.head.keys.min(fence * KEYS_PER_FENCE);
        while !rows.is_empty() {
            let middle = rows.start.midpoint(rows.end);
            rows = if is_before(self.key(middle).0) { middle + 1..rows.end } else { rows.start..middle };
        }
        rows.start
    }

    /// Gives the number of the item in one row of the table of those that fall due.
    pub fn due(&self, row: usize) -> u16 {
        u16::from_le_bytes(self.blocks.array(self.head.dues_offset() + NUMBER_BYTES * row))
    }
}

fn read_key([key @ .., low, high]: [u8; KEY_BYTES]) -> (u64, u16) {
    (u64::from_le_bytes(key), u16::from_le_bytes([low, high]))
}
