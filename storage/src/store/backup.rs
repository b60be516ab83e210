//! A backup is a first line that names the format, and then frames: each checkpoint, the pages of the static data's tables, each
//! record, and an empty one to end it. A frame is a position, a length and a checksum, of eight bytes each, and then that many bytes.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::path::Path;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::checkpoints::checkpoint_file;
use super::image::{read_page, write_pages};
use super::state::State;
use super::{FIRST_CHECKPOINT_ID, Store, StoreOptions};
use crate::disk::{Disk, STATIC_TABLES, remove_folder, rename, replaced_folder, write_whole};
use crate::entry::{Head, Sort};
use crate::error::{FORMAT, Result, StoreError, check_format};
use crate::{Entry, Position, Record};

const MAGIC: &str = "bdpl backup ";
const BATCH_BYTES: usize = 4 << 20;
/// The position in the last frame. A checkpoint's has its id.
pub(super) const OF_END: Position = Position::MAX;
/// A page has this and its table's number in place of a position.
const OF_TABLES: Position = 1 << 62;

impl Store {
    /// Writes all that is in the log by now, while it goes on growing, with the events that other stores keep. Gives the last position in it.
    pub fn back_up(&self, out: &mut impl Write) -> Result<Position> {
        let _nothing_is_deleted = self.hold_deletions();
        let standing_still = self.applying.lock();
        let checkpoints = self.open_checkpoints()?;
        let end = self.end();
        self.disk.at_one_moment(|moment| {
            drop(standing_still);
            writeln!(out, "{MAGIC}{FORMAT}")?;
            write_checkpoint_frames(out, checkpoints)?;
            STATIC_TABLES.into_iter().try_for_each(|table| write_pages(&moment, table, OF_TABLES, out))
        })?;
        let (mut done, mut far) = (0, self.far_reader(|_| true));
        while done < end {
            let records = self.disk.read(done + 1, BATCH_BYTES)?;
            done = records
                .last()
                .ok_or_else(|| StoreError::Damaged(format!("the log ends at position {done}, not at {end}")))?
                .last;
            for record in records.iter().take_while(|record| record.last <= end) {
                if !matches!(Head::of(record)?.0.sort, Sort::Offloaded { .. }) {
                    write_frame(out, record.last, &record.bytes)?;
                    continue;
                }
                for entry in far.fill_in(&Entry::from_record(record)?)? {
                    write_frame(out, entry.last(), &entry.to_record(&entry.content.pack()).bytes)?;
                }
            }
        }
        write_frame(out, OF_END, &[])?;
        out.flush()?;
        Ok(end)
    }

    /// Makes a store of a backup, in a folder that must not be there yet. It appears whole or not at all.
    pub fn restore(backup: &mut impl BufRead, folder: &Path) -> Result<Position> {
        make_whole(folder, |staging| unpack(backup, staging))
    }

    /// Puts the store in `new` in the place of the closed one in `folder`.
    pub fn replace(folder: &Path, new: &Path) -> Result<()> {
        let old = replaced_folder(folder);
        remove_folder(&old)?;
        rename(folder, &old)?;
        rename(new, folder)?;
        remove_folder(&old)
    }
}

pub(super) fn make_whole<T>(folder: &Path, fill: impl FnOnce(&Path) -> Result<T>) -> Result<T> {
    let staging = folder.with_extension("restoring");
    remove_folder(&staging)?;
    let made = fill(&staging).inspect_err(|_| drop(remove_folder(&staging)))?;
    rename(&staging, folder).map(|()| made)
}

pub(super) fn write_checkpoint_frames(out: &mut impl Write, checkpoints: Vec<(u64, File)>) -> io::Result<()> {
    checkpoints.into_iter().try_for_each(|(id, mut file)| {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        write_frame(out, id, &bytes)
    })
}

pub(super) fn read_first_line(input: &mut impl BufRead, magic: &str) -> Result<()> {
    let mut line = Vec::new();
    input.take(40).read_until(b'\n', &mut line)?;
    match String::from_utf8_lossy(&line).trim_end().strip_prefix(magic) {
        Some(version) => check_format(version),
        None => Err(StoreError::Damaged("this is no backup of bdpl".to_owned())),
    }
}

fn unpack(backup: &mut impl BufRead, folder: &Path) -> Result<Position> {
    read_first_line(backup, MAGIC)?;
    let disk = Disk::open(folder, false)?;
    let (mut records, mut size, mut end) = (Vec::new(), 0, 0);
    loop {
        let record = read_frame(backup, end)?;
        if size > BATCH_BYTES || record.last == OF_END {
            disk.append(&std::mem::take(&mut records))?;
            size = 0;
        }
        match record.last {
            OF_END => break,
            id @ (0 | FIRST_CHECKPOINT_ID..) => write_whole(&checkpoint_file(folder, id), &record.bytes)?,
            page @ OF_TABLES.. => disk.write(read_page(page - OF_TABLES, &record.bytes)?)?,
            last if last <= end => {
                return Err(StoreError::Damaged(format!("the backup goes back after position {end}")));
            }
            last => {
                (end, size) = (last, size + record.bytes.len());
                records.push(record);
            }
        }
    }
    State::recover(&disk, &StoreOptions::default())?;
    disk.sync().map(|()| end)
}

pub(super) fn write_frame(out: &mut impl Write, position: Position, bytes: &[u8]) -> io::Result<()> {
    out.write_all(
        [position, bytes.len() as u64, xxh3_64_with_seed(bytes, position)]
            .map(u64::to_be_bytes)
            .as_flattened(),
    )?;
    out.write_all(bytes)
}

pub(super) fn read_frame(backup: &mut impl Read, after: Position) -> Result<Record> {
    let damaged =
        || StoreError::Damaged(format!("the backup is cut short or changed after position {after}"));
    let (mut head, mut bytes) = ([[0; 8]; 3], Vec::new());
    match backup.read_exact(head.as_flattened_mut()) {
        Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Err(damaged()),
        outcome => outcome?,
    }
    let [last, length, checksum] = head.map(u64::from_be_bytes);
    // No record can be longer, so a damaged length is not believed.
    backup.take(length.min(u32::MAX.into())).read_to_end(&mut bytes)?;
    if xxh3_64_with_seed(&bytes, last) == checksum { Ok(Record { last, bytes }) } else { Err(damaged()) }
}
