//! An image is a store's tables as they stood at one moment, from which another node of its cluster begins. Unlike a backup, it has the
//! indexes, so it needs no more than the stubs of the events that other stores keep.
//!
//! It is framed as a backup is. In the place of records it has pages of keys and values, each under its table's number. The log is table 1, by the last position of each record.

use std::io::{BufRead, Write};
use std::path::Path;

use super::backup::{OF_END, make_whole, read_first_line, read_frame, write_checkpoint_frames, write_frame};
use super::checkpoints::checkpoint_file;
use super::{AppliedIndex, FIRST_CHECKPOINT_ID, Store};
use crate::Record;
use crate::disk::{Disk, Frozen, TABLES, Table, Writes, position_in, write_whole};
use crate::error::{FORMAT, Result, StoreError};

const MAGIC: &str = "bdpl image ";
const OF_LOG: u64 = 1;
const PAGE_BYTES: usize = 1 << 20;

impl Store {
    /// The log goes on growing meanwhile. Gives where in its journal a replica stood.
    pub fn write_image(&self, out: &mut impl Write) -> Result<Option<AppliedIndex>> {
        let _nothing_is_deleted = self.hold_deletions();
        let standing_still = self.applying.lock();
        let checkpoints = self.open_checkpoints()?;
        let (applied_index, end) = (self.sequencer.applied_index(), self.end());
        self.disk.at_one_moment(|moment| {
            drop(standing_still);
            writeln!(out, "{MAGIC}{FORMAT}")?;
            write_checkpoint_frames(out, checkpoints)?;
            let mut next = 1;
            while next <= end {
                let records = moment.records().read(next, PAGE_BYTES)?;
                next = records.last().map_or(end, |record| record.last) + 1;
                let mut page = Vec::new();
                for record in records.iter().take_while(|record| record.last <= end) {
                    postcard::to_io(&(&record.last.to_be_bytes()[..], &record.bytes[..]), &mut page)?;
                }
                write_frame(out, OF_LOG, &page)?;
            }
            TABLES.into_iter().try_for_each(|table| write_pages(&moment, table, 0, out))?;
            write_frame(out, OF_END, &[])?;
            Ok(out.flush()?)
        })?;
        Ok(applied_index)
    }

    /// Makes a replica that goes on from the applied index, in a folder that must not be there yet. It appears whole or not at all.
    pub fn restore_image(
        image: &mut impl BufRead,
        folder: &Path,
        applied_index: &AppliedIndex,
    ) -> Result<()> {
        read_first_line(image, MAGIC)?;
        make_whole(folder, |folder| {
            let disk = Disk::open(folder, false)?;
            loop {
                let frame = read_frame(image, 0)?;
                match frame.last {
                    OF_END => return applied_index.set_on(&disk),
                    id @ (0 | FIRST_CHECKPOINT_ID..) => {
                        write_whole(&checkpoint_file(folder, id), &frame.bytes)?
                    }
                    OF_LOG => {
                        let record = |(key, value): (&[u8], &[u8])| {
                            Ok(Record { last: position_in(key)?, bytes: value.to_vec() })
                        };
                        disk.append(
                            &lines_of(&frame.bytes)?.into_iter().map(record).collect::<Result<Vec<_>>>()?,
                        )?;
                    }
                    number => disk.write(read_page(number, &frame.bytes)?)?,
                }
            }
        })
    }
}

/// Each frame has the table's number, with `base` added to it.
pub(super) fn write_pages(moment: &Frozen<'_>, table: Table, base: u64, out: &mut impl Write) -> Result<()> {
    let (number, mut page) = (base + OF_LOG + 1 + table as u64, Vec::new());
    moment.each(table, |key, value| {
        postcard::to_io(&(key, value), &mut page)?;
        if page.len() > PAGE_BYTES {
            write_frame(out, number, &std::mem::take(&mut page))?;
        }
        Ok(())
    })?;
    Ok(write_frame(out, number, &page)?)
}

pub(super) fn read_page(number: u64, page: &[u8]) -> Result<Writes> {
    let table = number.checked_sub(OF_LOG + 1).and_then(|number| TABLES.get(number as usize));
    let table = *table.ok_or_else(|| StoreError::Damaged(format!("there is no table {number}")))?;
    Ok(lines_of(page)?.into_iter().map(|(key, value)| (table, key.into(), Some(value.into()))).collect())
}

fn lines_of(mut page: &[u8]) -> Result<Vec<(&[u8], &[u8])>> {
    let mut lines = Vec::new();
    while !page.is_empty() {
        let line;
        (line, page) = postcard::take_from_bytes(page)?;
        lines.push(line);
    }
    Ok(lines)
}
