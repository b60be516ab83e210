//! A set of items on disk. Finding the items of a key takes a few reads however many there are, and a key that the set lacks
//! takes none.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bdpl_event::Time;
use foldhash::HashMap;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use super::directory::{Directory, Tag};
use super::file::{Base, FileHead, Item, ItemFile, MOST_FILE_BYTES, MOST_FILE_ITEMS};
use super::merging::{Cursor, Merged, Order};
use super::store::{FileName, SpillFile, SpillStore, fail};

/// An [`Address`] has 15 bits for its file.
const MOST_FILES: usize = 1 << 15;
/// The files may hold this much that has been removed, beside as much as they hold that has not.
const SPARE_BYTES: usize = MOST_FILE_BYTES;
/// Past this many removed items of one key, a file remembers where the others begin.
const MOST_SKIPPED: usize = 16;

/// Names an item until its set is next added to or [tidied](SpillSet::tidy). It is below 2^31.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address(pub u32);

impl Address {
    pub(super) fn new(file: usize, number: u16) -> Self {
        Self((file as u32) << 16 | u32::from(number))
    }

    fn file(self) -> usize {
        (self.0 >> 16) as usize
    }

    fn number(self) -> u16 {
        self.0 as u16
    }
}

/// A set that has been deserialised must be [attached](SpillSet::attach) to its files.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct SpillSet {
    files: Vec<Member>,
    len: usize,
    /// Without it, each search looks into each file.
    #[serde(skip)]
    directory: Option<Directory>,
    #[serde(skip)]
    last_tag: Tag,
}

/// A file as part of one set.
#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Member {
    head: FileHead,
    base: Base,
    /// A bit for each item, or none while no item has been removed.
    removed: Vec<u64>,
    left: usize,
    /// The first row of those that fall due whose item may be left.
    due_row: usize,
    /// The time, the rank and the number of that item, once it has been read.
    #[serde(skip)]
    first_due: Option<(Time, u64, u16)>,
    #[serde(skip)]
    file: Option<Arc<ItemFile>>,
    #[serde(skip)]
    tag: Tag,
    /// For keys that have lost many items, the rows outside which all are removed.
    #[serde(skip)]
    narrowed: Mutex<HashMap<Option<u64>, Range<usize>>>,
}

/// A copy has no directory.
impl Clone for SpillSet {
    fn clone(&self) -> Self {
        Self { files: self.files.clone(), len: self.len, directory: None, last_tag: self.last_tag }
    }
}

impl Clone for Member {
    fn clone(&self) -> Self {
        Self { removed: self.removed.clone(), file: self.file.clone(), narrowed: Mutex::default(), ..*self }
    }
}

/// Reading.
impl SpillSet {
    #[inline]
    pub fn len(&self) -> usize {
        self.len
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// Gives the name and the size of each file.
    pub fn files(&self) -> impl Iterator<Item = (FileName, usize)> {
        self.files.iter().map(|file| (file.head.name, file.head.bytes()))
    }

    /// Estimates the memory that the set takes.
    pub fn memory_bytes(&self) -> usize {
        const FILE_BYTES: usize = 8 << 10;
        let of_file = |file: &Member| FILE_BYTES + file.head.keys / 8 + size_of_val(&file.removed[..]);
        self.files.iter().map(of_file).sum::<usize>() + self.directory.as_ref().map_or(0, Directory::bytes)
    }

    pub fn get(&self, address: Address) -> Item {
        self.files[address.file()].item(address.number())
    }

    pub fn iter(&self, order: Order) -> Merged<'_> {
        Merged::new(&self.files, (0..self.files.len()).map(|file| Cursor::new(file, None)), order)
    }

    /// Gives the items that have any of these keys.
    pub fn find(&self, keys: impl IntoIterator<Item = u64>, order: Order) -> Merged<'_> {
        let cursors = keys
            .into_iter()
            .flat_map(|key| self.files_with(key).into_iter().map(move |file| Cursor::new(file, Some(key))));
        Merged::new(&self.files, cursors, order)
    }

    /// If this gives false, no item has the key. It reads no file.
    #[inline]
    pub fn may_have(&self, key: u64) -> bool {
        self.len > 0 && self.directory.as_ref().is_none_or(|directory| !directory.find(key).is_empty())
    }

    fn files_with(&self, key: u64) -> Vec<usize> {
        let Some(directory) = &self.directory else { return (0..self.files.len()).collect() };
        let mut tags = directory.find(key);
        if tags.is_empty() {
            return Vec::new();
        }
        tags.sort_unstable();
        (0..self.files.len()).filter(|file| tags.binary_search(&self.files[*file].tag).is_ok()).collect()
    }

    /// Gives the time, the rank and the address of the item that falls due first.
    pub fn first_due(&mut self) -> Option<(Time, u64, Address)> {
        let first_of = |(at, file): (usize, &mut Member)| {
            file.first_due().map(|(time, rank, number)| (time, rank, Address::new(at, number)))
        };
        self.files.iter_mut().enumerate().filter_map(first_of).min()
    }

    /// Makes a set of the items that have any of these keys.
    pub fn only(&self, keys: impl IntoIterator<Item = u64>) -> Self {
        let mut kept: HashMap<usize, Member> = HashMap::default();
        for key in keys {
            for at in self.files_with(key) {
                let file = &self.files[at];
                let numbers = file.open().rows_of(key).map(|row| file.number_in(Some(key), row));
                for number in numbers.filter(|number| !file.is_removed(*number)) {
                    kept.entry(at).or_insert_with(|| file.emptied()).bring_back(number);
                }
            }
        }
        let files = Vec::from_iter(kept.into_values());
        Self { len: files.iter().map(|file| file.left).sum(), files, ..Self::default() }
    }
}

/// Changing.
impl SpillSet {
    /// The item must not have been removed before.
    pub fn remove(&mut self, address: Address) {
        self.files[address.file()].remove(address.number());
        self.len -= 1;
    }

    /// Removes the items that have any of these keys, and gives their number.
    pub fn remove_keys(&mut self, keys: impl IntoIterator<Item = u64>) -> usize {
        let addresses = Vec::from_iter(self.find(keys, Order::OldestFirst).map(|(address, _)| address));
        for address in &addresses {
            self.remove(*address);
        }
        addresses.len()
    }

    /// Adds up to [`MOST_FILE_ITEMS`] items as one file, or after an error none. Small files go into that too, so that
    /// the number of files follows the size of the set.
    pub fn add(&mut self, mut items: Vec<Item>, store: &dyn SpillStore) -> io::Result<()> {
        if self.files.len() >= MOST_FILES {
            return Err(io::Error::from(io::ErrorKind::FileTooLarge));
        }
        let added = items.len();
        let merged = self.files_to_merge(&items);
        for at in &merged {
            let cursors = std::iter::once(Cursor::new(*at, None));
            items.extend(Merged::new(&self.files, cursors, Order::OldestFirst).map(|(_, item)| item));
        }
        if items.is_empty() {
            return Ok(());
        }
        let file = ItemFile::write(items, store)?;
        let mut numbers = 0..;
        self.files.retain(|_| numbers.next().is_some_and(|at| !merged.contains(&at)));
        self.last_tag = self.last_tag.wrapping_add(1);
        self.files.push(Member::new(file, self.last_tag));
        match (&mut self.directory, self.files.last()) {
            (Some(directory), Some(file)) if directory.has_room_for(file.head.keys) => {
                file.list_in(directory)
            }
            _ => self.index(),
        }
        // Indexing reads the file. If that fails, the owner has not counted these items either.
        self.len += added;
        Ok(())
    }

    /// Adds any number of items. It [fails](fail) if they cannot be written.
    pub fn extend(&mut self, items: impl Iterator<Item = Item>, store: &dyn SpillStore) {
        let mut items = items.peekable();
        while items.peek().is_some() {
            let mut bytes = 0;
            let mut some = Vec::new();
            while let Some(item) = items.next_if(|_| some.len() < MOST_FILE_ITEMS && bytes < MOST_FILE_BYTES)
            {
                bytes += item.bytes.len();
                some.push(item);
            }
            self.add(some, store).unwrap_or_else(|error| fail(error));
        }
    }

    /// Chooses the files that are no larger than what they join, and, while the set [is wasteful](Self::is_wasteful), those
    /// that have lost most.
    fn files_to_merge(&self, items: &[Item]) -> Vec<usize> {
        let mut count = items.len();
        let mut bytes: usize = items.iter().map(|item| item.bytes.len()).sum();
        let is_wasteful = self.is_wasteful();
        let mut by_size = Vec::from_iter(self.files.iter().enumerate());
        by_size.sort_by_key(|(_, file)| file.left);
        let mut merged = Vec::new();
        for (at, file) in by_size {
            let is_worth_it = file.left <= count || (is_wasteful && 2 * file.left <= file.head.items);
            let fits = count + file.left <= MOST_FILE_ITEMS && bytes + file.bytes_left() <= MOST_FILE_BYTES;
            if is_worth_it && (fits || count == 0) {
                count += file.left;
                bytes += file.bytes_left();
                merged.push(at);
            }
        }
        merged
    }

    /// Whether the files are so much larger than their items that some should be written anew, by [adding](SpillSet::add) none.
    pub fn is_wasteful(&self) -> bool {
        let total: usize = self.files().map(|(_, bytes)| bytes).sum();
        total > 2 * self.bytes_left() + SPARE_BYTES
    }

    /// Estimates the bytes of the items.
    pub fn bytes_left(&self) -> usize {
        self.files.iter().map(Member::bytes_left).sum()
    }

    /// Lets go of the files that have no item left.
    pub fn tidy(&mut self) {
        let before = self.files.len();
        self.files.retain(|file| file.left > 0);
        if self.files.len() < before
            && self.directory.as_ref().is_some_and(|directory| directory.is_oversized_for(self.key_count()))
        {
            self.index();
        }
    }

    /// Makes the directory anew.
    pub fn index(&mut self) {
        // The old one is freed first.
        self.directory = None;
        let mut directory = Directory::for_keys(self.key_count());
        for (tag, file) in (1..).zip(&mut self.files) {
            file.tag = tag;
            file.list_in(&mut directory);
        }
        self.last_tag = self.files.len() as Tag;
        self.directory = Some(directory);
    }

    fn key_count(&self) -> usize {
        self.files.iter().map(|file| file.head.keys).sum()
    }
}

/// Snapshots.
impl SpillSet {
    /// Gives the bytes of each file, by its name.
    pub fn contents(&self) -> impl Iterator<Item = io::Result<(FileName, Vec<u8>)>> {
        self.files.iter().map(|file| Ok((file.head.name, file.open().blocks.whole()?)))
    }

    /// Opens the files of a set that has been deserialised. Gives `None` if one is not found.
    pub fn attach(&mut self, find: &dyn Fn(FileName) -> Option<Arc<dyn SpillFile>>) -> Option<()> {
        for file in &mut self.files {
            file.file = Some(Arc::new(ItemFile::open(file.head, find(file.head.name)?)));
        }
        Some(())
    }

    /// Adds to the numbers of all items.
    pub fn shift(&mut self, by: Base) {
        for file in &mut self.files {
            file.base.rank += by.rank;
            file.base.position += by.position;
            file.first_due = None;
        }
    }
}

impl Member {
    fn new(file: ItemFile, tag: Tag) -> Self {
        Self {
            head: file.head,
            base: Base::default(),
            removed: Vec::new(),
            left: file.head.items,
            due_row: 0,
            first_due: None,
            file: Some(Arc::new(file)),
            tag,
            narrowed: Mutex::default(),
        }
    }

    fn open(&self) -> &ItemFile {
        self.file.as_deref().unwrap_or_else(|| fail("a file of its state is missing"))
    }

    pub fn ranks(&self) -> [u64; 2] {
        self.head.ranks.map(|rank| rank + self.base.rank)
    }

    fn bytes_left(&self) -> usize {
        self.head.bytes() / self.head.items * self.left
    }

    pub fn item(&self, number: u16) -> Item {
        let mut item = self.open().item(number);
        item.rank += self.base.rank;
        item.base.position += self.base.position;
        item
    }

    /// Gives the number of the item in a row of the table of keys. With no key, rows are numbers.
    pub fn number_in(&self, key: Option<u64>, row: usize) -> u16 {
        if key.is_some() { self.open().key(row).1 } else { row as u16 }
    }

    /// Gives the rows of a key, from the first in this order whose item is left.
    pub fn rows_left(&self, key: Option<u64>, order: Order) -> Range<usize> {
        let known = self.narrowed.lock().get(&key).cloned();
        let mut rows =
            known.unwrap_or_else(|| key.map_or(0..self.head.items, |key| self.open().rows_of(key)));
        let before = rows.len();
        while order.take(&mut rows.clone()).is_some_and(|row| self.is_removed(self.number_in(key, row))) {
            order.take(&mut rows);
        }
        if before - rows.len() > MOST_SKIPPED {
            self.narrowed.lock().insert(key, rows.clone());
        }
        rows
    }

    #[inline]
    pub fn is_removed(&self, number: u16) -> bool {
        self.removed.get(usize::from(number / 64)).is_some_and(|word| word >> (number % 64) & 1 == 1)
    }

    fn remove(&mut self, number: u16) {
        self.removed.resize(self.head.items.div_ceil(64), 0);
        self.removed[usize::from(number / 64)] |= 1 << (number % 64);
        self.left -= 1;
        self.first_due.take_if(|(.., first)| *first == number);
    }

    fn emptied(&self) -> Self {
        Self {
            removed: vec![u64::MAX; self.head.items.div_ceil(64)],
            left: 0,
            first_due: None,
            ..self.clone()
        }
    }

    fn bring_back(&mut self, number: u16) {
        self.left += usize::from(self.is_removed(number));
        self.removed[usize::from(number / 64)] &= !(1 << (number % 64));
    }

    fn first_due(&mut self) -> Option<(Time, u64, u16)> {
        while self.first_due.is_none() && self.left > 0 && self.due_row < self.head.dues {
            let number = self.open().due(self.due_row);
            if self.is_removed(number) {
                self.due_row += 1;
            } else {
                let item = self.item(number);
                self.first_due = Some((item.due?, item.rank, number));
            }
        }
        self.first_due
    }

    fn list_in(&self, directory: &mut Directory) {
        let left = self.open().keys().into_iter().filter(|(_, number)| !self.is_removed(*number));
        let mut keys = Vec::from_iter(left.map(|(key, _)| key));
        keys.dedup();
        directory.insert_all(&keys, self.tag);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;
    use crate::model::mix;
    use crate::spill::store::MemoryFiles;

    fn ranks(items: Merged<'_>) -> Vec<u64> {
        items.map(|(_, item)| item.rank).collect()
    }

    #[test]
    fn it_behaves_as_a_map_in_memory() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut set = SpillSet::default();
        let mut model: BTreeMap<u64, Item> = BTreeMap::new();
        for round in 0..300 {
            let mut items = Vec::new();
            for _ in 0..random.random_range(0..60) {
                // Some items are much older than the others of their file.
                let least = if random.random_bool(0.1) { 0 } else { round * 1000 };
                let rank = random.random_range(least..=round * 1000 + 999);
                let keys =
                    (0..random.random_range(0..3)).map(|_| mix(1, random.random_range(0..12))).collect();
                let due = random.random_bool(0.5).then(|| Time(random.random_range(0..500)));
                let item = Item {
                    rank,
                    keys,
                    due,
                    base: Base::default(),
                    bytes: vec![rank as u8; random.random_range(0..3000)],
                };
                if let std::collections::btree_map::Entry::Vacant(slot) = model.entry(rank) {
                    items.push(slot.insert(item).clone());
                }
            }
            set.add(items, &MemoryFiles).unwrap();
            let keys = [0; 2].map(|_| mix(1, random.random_range(0..14)));
            let has_key = |item: &&Item| item.keys.iter().any(|key| keys.contains(key));
            let mut wanted = Vec::from_iter(model.values().filter(has_key).map(|item| item.rank));
            assert_eq!(ranks(set.find(keys, Order::OldestFirst)), wanted);
            assert_eq!(ranks(set.only(keys).iter(Order::OldestFirst)), wanted);
            wanted.reverse();
            assert_eq!(ranks(set.clone().find(keys, Order::NewestFirst)), wanted);

            let order = if round % 2 == 0 { Order::OldestFirst } else { Order::NewestFirst };
            for (address, item) in Vec::from_iter(set.find(keys, order).take(random.random_range(0..40))) {
                assert_eq!(model.remove(&item.rank).unwrap().bytes, item.bytes);
                set.remove(address);
            }
            set.tidy();
            let first = model.values().filter_map(|item| Some((item.due?, item.rank))).min();
            assert_eq!(set.first_due().map(|(time, rank, _)| (time, rank)), first);
            assert_eq!(set.len(), model.len());
            assert!(set.files.len() < 20);
        }
        assert_eq!(ranks(set.iter(Order::OldestFirst)), Vec::from_iter(model.into_keys()));
    }
}
