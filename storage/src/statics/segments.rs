//! The index of the static quads, by their numbers. As in the log's, the open segment is in memory, and a restart makes it again.

use std::ops::Range;
use std::sync::Arc;

use super::Statics;
use super::block::{Block, SLOTS, postings_of};
use crate::disk::{Disk, Table, position_in};
use crate::error::Result;
use crate::index::{OpenSegment, RecordPostings, SealedSegment};

/// A segment is full at this many numbers, however few of them have quads.
const MOST_NUMBERS: u64 = 1 << 21;

impl Statics {
    pub(super) fn load_index(&self, disk: &Disk) -> Result<()> {
        let sealed = Vec::from_iter(SealedSegment::load_all(disk, Table::Quads)?.into_iter().map(Arc::new));
        let first = sealed.last().map_or(0, |segment| segment.end);
        let mut known = self.known.write();
        known.sealed = sealed;
        known.open = OpenSegment::new(first);
        drop(known);
        each_block(disk, first..u64::MAX, |numbers, postings, bytes| {
            self.known.write().open.add_postings(numbers, postings, bytes);
            if self.seal_if_full(disk)? { self.finish_sealing(disk) } else { Ok(()) }
        })
    }

    /// For the thread that applies entries. If it says yes, [`Statics::finish_sealing`] is due.
    pub fn seal_if_full(&self, disk: &Disk) -> Result<bool> {
        let known = self.known.read();
        let is_full = known.open.is_full() || known.open.end - known.open.first >= MOST_NUMBERS;
        drop(known);
        if is_full {
            self.finish_sealing(disk)?;
            let known = &mut *self.known.write();
            let end = known.open.end;
            let full = std::mem::replace(&mut known.open, OpenSegment::new(end));
            known.sealed.push(Arc::new(SealedSegment::in_memory(Table::Quads, full, end)));
        }
        Ok(is_full)
    }

    pub fn finish_sealing(&self, disk: &Disk) -> Result<()> {
        let is_closed = self.sealing.lock();
        let last = self.known.read().sealed.last().cloned().filter(|_| !*is_closed);
        if let Some(written) = last.map(|last| last.write(disk)).transpose()?.flatten() {
            self.put_segment(written);
        }
        Ok(())
    }

    /// Waits for a segment that is being written, and lets no other be.
    pub fn close(&self) {
        *self.sealing.lock() = true;
    }

    /// Builds a written segment's index from the blocks that are left. With none it goes, unless it tells where the open one begins.
    pub(super) fn index_anew(&self, disk: &Disk, old: Arc<SealedSegment>) -> Result<()> {
        let mut index = OpenSegment::new(old.first);
        each_block(disk, old.first..old.end, |numbers, postings, bytes| {
            index.add_postings(numbers, postings, bytes);
            Ok(())
        })?;
        if index.end == index.first && old.end != self.known.read().open.first {
            self.known.write().sealed.retain(|other| other.first != old.first);
            return old.delete(disk);
        }
        self.put_segment(old.reseal(index, disk)?);
        old.retire(disk)
    }

    fn put_segment(&self, new: SealedSegment) {
        if let Some(slot) = self.known.write().sealed.iter_mut().rfind(|known| known.first == new.first) {
            *slot = Arc::new(new);
        }
    }
}

/// Visits the numbers, the postings and about the size of each block with these numbers.
fn each_block(
    disk: &Disk,
    numbers: Range<u64>,
    mut visit: impl FnMut(Range<u64>, &RecordPostings, usize) -> Result<()>,
) -> Result<()> {
    let (mut next, end) = (numbers.start / SLOTS, (numbers.end / SLOTS).to_be_bytes());
    loop {
        let lines = disk.first_in(Table::Blocks, &next.to_be_bytes()[..]..&end[..], 64)?;
        if lines.is_empty() {
            return Ok(());
        }
        for (key, bytes) in lines {
            let number = position_in(&key)?;
            let quads = Block::decode(number, &bytes)?.quads()?;
            next = number + 1;
            visit(
                number * SLOTS..next * SLOTS,
                &postings_of(quads.iter().map(|(slot, quad)| (*slot, quad))),
                bytes.len(),
            )?;
        }
    }
}
