//! Puts new files in the place of closed ones: several in the place of one, or one in the place of several. One thread does so at a time.
//!
//! After a crash, old and new files may both be there. Those whose positions lie within another's are then the leftovers.

use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::path::{Path, PathBuf};

use super::Records;
use super::file::{LogFile, finish};
use super::frames::{Directory, encode_write, size_of};
use crate::disk::sync_folder;
use crate::error::Result;
use crate::{Position, Record};

/// Small files are merged once so many follow each other.
const FEWEST_MERGED: usize = 4;
const WRITE_BYTES: usize = 256 << 10;

/// Gives the records that take the place of one.
pub(crate) type Change<'a> = dyn FnMut(Record) -> Result<Vec<Record>> + 'a;

/// A file that is being written. It is deleted unless it has been renamed.
struct Draft {
    path: PathBuf,
    handle: File,
    start: Position,
    directory: Directory,
}

impl Draft {
    fn new(folder: &Path, start: Position) -> Result<Self> {
        let path = folder.join(format!("draft-{start}.new"));
        Ok(Self { handle: File::create(&path)?, path, start, directory: Directory::default() })
    }

    fn write(&mut self, records: &[Record]) -> Result<()> {
        let (bytes, lines) = encode_write(records, None);
        self.handle.write_all(&bytes)?;
        lines.into_iter().for_each(|line| self.directory.add(line));
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.path);
    }
}

impl Records {
    /// Writes each closed file anew that has any of these positions. `change` gets all of its records, in order.
    pub fn rewrite(&self, positions: Range<Position>, change: &mut Change<'_>) -> Result<()> {
        let has_any =
            |file: &&LogFile| file.positions.start < positions.end && positions.start < file.positions.end;
        let files = Vec::from_iter(self.files.read().closed.iter().filter(has_any).cloned());
        files.into_iter().try_for_each(|file| self.replace(&[file], change))
    }

    /// Merges one run of small files, and says whether there was one.
    pub fn merge_small(&self) -> Result<bool> {
        let is_small = |file: &LogFile| file.bytes < self.file_bytes / 4;
        let files = self.files.read();
        let mut runs = files.closed.chunk_by(|a, b| is_small(a) && is_small(b));
        let Some(run) = runs.find(|run| run.len() >= FEWEST_MERGED) else { return Ok(false) };
        let mut bytes = 0;
        let fits = |file: &&LogFile| {
            bytes += file.bytes;
            bytes <= self.file_bytes
        };
        let run = Vec::from_iter(run.iter().take_while(fits).cloned());
        drop(files);
        self.replace(&run, &mut |record| Ok(vec![record])).map(|()| true)
    }

    fn replace(&self, old: &[LogFile], change: &mut Change<'_>) -> Result<()> {
        let positions = old[0].positions.start..old[old.len() - 1].positions.end;
        let mut drafts = Vec::new();
        let mut draft = Draft::new(&self.folder, positions.start)?;
        let (mut ready, mut ready_bytes) = (Vec::new(), 0);
        for file in old {
            let opened = self.open(file)?;
            let mut from = file.positions.start;
            while let Some(offsets) = opened.directory.block_with(from) {
                for record in file.read_block(&opened.handle, offsets)? {
                    from = record.last + 1;
                    let changed = change(record)?;
                    ready_bytes += size_of(&changed);
                    ready.extend(changed);
                }
                if ready_bytes < WRITE_BYTES {
                    continue;
                }
                draft.write(&std::mem::take(&mut ready))?;
                ready_bytes = 0;
                if old.len() == 1 && draft.directory.end() > 2 * self.file_bytes && from < positions.end {
                    drafts.push(std::mem::replace(&mut draft, Draft::new(&self.folder, from)?));
                }
            }
        }
        draft.write(&ready)?;
        drafts.push(draft);
        let mut new = Vec::new();
        for (number, draft) in drafts.iter().enumerate() {
            let end = drafts.get(number + 1).map_or(positions.end, |next| next.start);
            new.push(LogFile::new(draft.start..end, finish(&draft.path, &draft.directory)?));
        }
        self.swap(old, &drafts, &new)
    }

    fn swap(&self, old: &[LogFile], drafts: &[Draft], new: &[LogFile]) -> Result<()> {
        let mut files = self.files.write();
        for (draft, file) in drafts.iter().zip(new) {
            fs::rename(&draft.path, file.path(&self.folder))?;
        }
        let at = files.closed.partition_point(|file| file.positions.start < old[0].positions.start);
        files.closed.splice(at..at + old.len(), new.iter().cloned());
        drop(files);
        self.move_waste(&old[1..], old[0].positions.start);
        sync_folder(&self.folder)?;
        for file in old {
            self.opened.remove(&file.serial);
            if file.positions != new[0].positions {
                fs::remove_file(file.path(&self.folder))?;
            }
        }
        // If an old file came back after a loss of power, it would hide what is done to the new ones.
        Ok(sync_folder(&self.folder)?)
    }
}
