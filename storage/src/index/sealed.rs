use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fjall::Slice;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::{Extent, Extents, LongLists, OpenSegment, within};
use crate::Position;
use crate::disk::{Disk, Table, Writes};
use crate::entry::encode;
use crate::error::{Result, StoreError};

/// What stays in memory of a full segment.
#[derive(Debug)]
pub(crate) struct SealedSegment {
    pub first: Position,
    pub end: Position,
    pub extents: Extents,
    /// Whether it has the keys of spans of time, which an index need not.
    pub has_times: bool,
    /// Whether it has the keys that a repair looks for, which an index in format 1 has not.
    pub has_repair_keys: bool,
    table: Table,
    /// No other has it, not even the same segment with other postings.
    serial: u64,
    pages: u64,
    /// What the keys of its pages begin with. An index that is built anew takes the other, so that readers are not disturbed.
    side: u8,
    /// A Bloom filter in which a key's bits lie in one word, so that it takes one fetch from memory.
    filter: Vec<u64>,
    /// The whole index, in place of the pages and the filter, until it is written.
    pub unwritten: Option<OpenSegment>,
}

#[derive(Serialize, Deserialize)]
struct Description<'a> {
    positions: [Position; 2],
    extents: Vec<(u64, Extent)>,
    pages: u64,
    filter: &'a [u8],
}

/// One of a page's, which follow each other in the order of their keys.
#[derive(Serialize, Deserialize)]
struct Line<'a> {
    key: [u8; 8],
    count: usize,
    /// The gaps between the postings. Empty for a long list, which is stored apart.
    gaps: &'a [u8],
}

const KEYS_PER_PAGE: usize = 128;
const KEYS_PER_WORD: usize = 4;
const LONGEST_IN_PAGE: usize = 128;

/// What a stored key begins with.
const DESCRIPTION: u8 = 0;
const SIDES: [u8; 2] = [1, 2];

impl SealedSegment {
    /// It ends where the next begins, even after a gap that was trimmed.
    pub fn in_memory(table: Table, open: OpenSegment, end: Position) -> Self {
        let (first, extents) = (open.first, open.extents.clone());
        Self {
            first,
            end,
            extents,
            has_times: true,
            has_repair_keys: true,
            table,
            serial: next_serial(),
            pages: 0,
            side: SIDES[0],
            filter: Vec::new(),
            unwritten: Some(open),
        }
    }

    /// Gives what takes its place, unless it is written already.
    pub fn write(&self, disk: &Disk) -> Result<Option<Self>> {
        let Some(open) = &self.unwritten else { return Ok(None) };
        disk.write_in_parts(open.ids.writes(disk)?)?;
        // A lookup in a table file is mostly answered by its filter, which is far faster than one in memory.
        disk.begin_flush(Table::Ids)?;
        self.write_pages(self.side, open, disk).map(Some)
    }

    /// The same segment with other postings. Its ids and extents stay.
    pub fn reseal(&self, mut open: OpenSegment, disk: &Disk) -> Result<Self> {
        open.extents = self.extents.clone();
        self.write_pages(SIDES[usize::from(self.side == SIDES[0])], &open, disk)
    }

    fn write_pages(&self, side: u8, open: &OpenSegment, disk: &Disk) -> Result<Self> {
        let (new, writes) = Self::seal_on(self.table, side, open, self.end);
        // A crash may have left some.
        new.delete_pages(disk)?;
        disk.write_in_parts(writes).map(|()| new)
    }

    /// The description comes last: without it, the pages count for nothing.
    fn seal_on(table: Table, side: u8, open: &OpenSegment, end: Position) -> (Self, Writes) {
        let mut keys: Vec<_> = open.postings.iter().map(|(key, postings)| (*key, postings)).collect();
        keys.sort_unstable_by_key(|(key, _)| *key);
        let mut segment = Self {
            first: open.first,
            end,
            extents: open.extents.clone(),
            has_times: true,
            has_repair_keys: true,
            table,
            serial: next_serial(),
            pages: (keys.len() / KEYS_PER_PAGE + 1) as u64,
            side,
            filter: vec![0; keys.len() / KEYS_PER_WORD + 1],
            unwritten: None,
        };
        let (mut writes, mut gaps) = (Writes::new(), Vec::new());
        for on_page in keys.chunk_by(|a, b| segment.page_of(a.0) == segment.page_of(b.0)) {
            let mut page = Vec::new();
            for (key, postings) in on_page {
                gaps.clear();
                // Writing to memory cannot fail.
                let _ = postings.iter().try_fold(0, |last, posting| {
                    postcard::to_io(&(posting - last), &mut gaps).map(|_| *posting)
                });
                if gaps.len() > LONGEST_IN_PAGE {
                    writes.push((
                        table,
                        segment.stored_key(true, *key),
                        Some(std::mem::take(&mut gaps).into()),
                    ));
                }
                let _ = postcard::to_io(
                    &Line { key: key.to_be_bytes(), count: postings.len(), gaps: &gaps },
                    &mut page,
                );
            }
            writes.push((table, segment.stored_key(false, segment.page_of(on_page[0].0)), Some(page.into())));
        }
        for (key, _) in keys {
            let (word, bits) = segment.bits_of(key);
            segment.filter[word] |= bits;
        }
        let description = Description {
            positions: [segment.first, segment.end],
            extents: segment.extents.clone().into_iter().collect(),
            pages: segment.pages,
            filter: &segment.filter.iter().flat_map(|word| word.to_le_bytes()).collect::<Vec<_>>(),
        };
        writes.push((
            table,
            segment.prefix(DESCRIPTION).into(),
            Some(encode(&(description, side, segment.has_times, segment.has_repair_keys)).into()),
        ));
        (segment, writes)
    }

    /// Oldest first.
    pub fn load_all(disk: &Disk, table: Table) -> Result<Vec<Self>> {
        let mut segments = Vec::new();
        disk.each(table, &[DESCRIPTION], |_, value| {
            let (Description { positions: [first, end], extents, pages, filter }, rest) =
                postcard::take_from_bytes(value)?;
            let (side, has_times) = (*rest.first().unwrap_or(&SIDES[0]), rest.get(1) == Some(&1));
            let filter = filter.as_chunks().0.iter().map(|word| u64::from_le_bytes(*word)).collect();
            segments.push(Self {
                first,
                end,
                extents: extents.into_iter().collect(),
                has_times,
                has_repair_keys: rest.get(2) == Some(&1),
                table,
                serial: next_serial(),
                pages,
                side,
                filter,
                unwritten: None,
            });
            Ok(())
        })?;
        Ok(segments)
    }

    pub fn delete(&self, disk: &Disk) -> Result<()> {
        disk.write(vec![(self.table, self.prefix(DESCRIPTION).into(), None)])?;
        self.delete_pages(disk)
    }

    fn delete_pages(&self, disk: &Disk) -> Result<()> {
        let mut writes = Writes::new();
        disk.each(self.table, &self.prefix(self.side), |key, _| {
            writes.push((self.table, key.into(), None));
            Ok(())
        })?;
        disk.write(writes)
    }

    #[inline]
    pub fn may_have(&self, key: u64) -> bool {
        if let Some(open) = &self.unwritten {
            return open.postings.contains_key(&key);
        }
        let (word, bits) = self.bits_of(key);
        self.filter[word] & bits == bits
    }

    /// How many of these positions have the key and, unless they are more than `most`, which.
    pub fn look_up(
        &self,
        (disk, lists): (&Disk, &LongLists),
        key: u64,
        range: Range<Position>,
        most: usize,
    ) -> Result<(usize, Vec<Position>)> {
        if let Some(open) = &self.unwritten {
            return Ok(counted(open.positions(key, range), most));
        }
        let in_range = |postings: &[u32]| counted(within(postings, self.first, range.clone()), most);
        if let Some(postings) = lists.get(self.serial, key) {
            return Ok(in_range(&postings));
        }
        let page = disk.get(self.table, &self.stored_key(false, self.page_of(key)))?;
        let is_whole = range.start <= self.first && range.end >= self.end;
        let mut rest = page.as_deref().unwrap_or_default();
        while !rest.is_empty() {
            let line: Line<'_>;
            (line, rest) = postcard::take_from_bytes(rest)?;
            match line.key.cmp(&key.to_be_bytes()) {
                std::cmp::Ordering::Less => {}
                std::cmp::Ordering::Greater => break,
                _ if is_whole && line.count > most => return Ok((line.count, Vec::new())),
                _ if !line.gaps.is_empty() => return Ok(in_range(&postings_of(line.gaps)?)),
                _ => {
                    let lacking = || StoreError::Io("the index of a segment is being deleted".to_owned());
                    let gaps = disk.get(self.table, &self.stored_key(true, key))?.ok_or_else(lacking)?;
                    let postings: Arc<[u32]> = postings_of(&gaps)?.into();
                    lists.insert(self.serial, key, postings.clone());
                    return Ok(in_range(&postings));
                }
            }
        }
        Ok((0, Vec::new()))
    }

    /// Every position in the range that has all the keys, and maybe others that have some.
    pub fn with_all(
        &self,
        stored: (&Disk, &LongLists),
        keys: &[u64],
        range: Range<Position>,
    ) -> Result<Vec<Position>> {
        /// Going through this many postings takes about as long as reading one event.
        const POSTINGS_PER_EVENT: usize = 100;
        let mut counts: SmallVec<[(usize, u64); 6]> = SmallVec::new();
        for key in keys {
            let count = if keys.len() > 1 { self.look_up(stored, *key, 0..Position::MAX, 0)?.0 } else { 0 };
            counts.push((count, *key));
        }
        counts.sort_unstable();
        let Some(((_, rarest), others)) = counts.split_first() else { return Ok(Vec::new()) };
        let (_, mut found) = self.look_up(stored, *rarest, range.clone(), usize::MAX)?;
        for (count, key) in others {
            if *count > POSTINGS_PER_EVENT * found.len() {
                break;
            }
            let (_, with_key) = self.look_up(stored, *key, range.clone(), usize::MAX)?;
            let mut with_key = with_key.into_iter().peekable();
            found.retain(|position| {
                while with_key.next_if(|other| other < position).is_some() {}
                with_key.peek() == Some(position)
            });
        }
        Ok(found)
    }

    /// For a segment that another has replaced. A reader holds it only for one lookup, and would take a missing page for an empty one.
    pub fn retire(self: Arc<Self>, disk: &Disk) -> Result<()> {
        while Arc::strong_count(&self) > 1 {
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        self.delete_pages(disk)
    }

    fn page_of(&self, key: u64) -> u64 {
        scale(key, self.pages)
    }

    /// The word is chosen by a key's high bits, and the six in it by its low ones.
    #[inline]
    fn bits_of(&self, key: u64) -> (usize, u64) {
        let bits = (0..6).fold(0, |bits, part| bits | 1 << ((key >> (6 * part)) & 63));
        (scale(key, self.filter.len() as u64) as usize, bits)
    }

    fn prefix(&self, sort: u8) -> Vec<u8> {
        [&[sort][..], &self.first.to_be_bytes()].concat()
    }

    fn stored_key(&self, is_long_list: bool, number: u64) -> Slice {
        [&self.prefix(self.side)[..], &[is_long_list.into()], &number.to_be_bytes()].concat().into()
    }
}

fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

fn postings_of(mut gaps: &[u8]) -> Result<Vec<u32>> {
    let (mut postings, mut last) = (Vec::with_capacity(gaps.len()), 0_u32);
    while !gaps.is_empty() {
        let gap: u32;
        (gap, gaps) = postcard::take_from_bytes(gaps)?;
        last = last.saturating_add(gap);
        postings.push(last);
    }
    Ok(postings)
}

fn counted(positions: impl ExactSizeIterator<Item = Position>, most: usize) -> (usize, Vec<Position>) {
    (positions.len(), if positions.len() > most { Vec::new() } else { positions.collect() })
}

/// Maps keys to `0..count`, keeping their order.
#[inline]
fn scale(key: u64, count: u64) -> u64 {
    ((u128::from(key) * u128::from(count)) >> 64) as u64
}
