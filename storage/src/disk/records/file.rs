//! One file of the log. Its name tells its positions: `FIRST.log` while it grows, and `FIRST-END.log` once it is closed.

use std::fs::{self, File};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use positioned_io::{ReadAt, WriteAt};

use super::frames::{Directory, decode_block};
use crate::error::{Result, StoreError};
use crate::{Position, Record};

/// The end of the positions of a file that is not closed.
pub(super) const GROWING: Position = Position::MAX;

#[derive(Clone, Debug)]
pub(super) struct LogFile {
    pub positions: Range<Position>,
    pub bytes: u64,
    /// No other has it, not even one that takes this one's name.
    pub serial: u64,
}

/// A file that can be read.
pub(super) struct Opened {
    pub handle: Arc<File>,
    pub directory: Directory,
}

impl LogFile {
    pub fn new(positions: Range<Position>, bytes: u64) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { positions, bytes, serial: NEXT.fetch_add(1, Ordering::Relaxed) }
    }

    /// It is `None` for a file with another name.
    pub fn at(path: &Path) -> Result<Option<Self>> {
        let positions = || {
            let name = path.file_name()?.to_str()?.strip_suffix(".log")?;
            match name.split_once('-') {
                Some((first, end)) => Some(first.parse().ok()?..end.parse().ok()?),
                None => Some(name.parse().ok()?..GROWING),
            }
        };
        positions().map(|positions| Ok(Self::new(positions, fs::metadata(path)?.len()))).transpose()
    }

    pub fn path(&self, folder: &Path) -> PathBuf {
        folder.join(self.name())
    }

    fn name(&self) -> String {
        match self.positions {
            Range { start, end: GROWING } => format!("{start:020}.log"),
            Range { start, end } => format!("{start:020}-{end:020}.log"),
        }
    }

    /// For a closed file.
    pub fn open(&self, folder: &Path) -> Result<Opened> {
        let handle = File::open(self.path(folder))?;
        let damaged = || self.damaged("has lost its directory");
        let mut start = [0; 8];
        handle.read_exact_at(self.bytes.checked_sub(8).ok_or_else(damaged)?, &mut start)?;
        let start = u64::from_be_bytes(start);
        let mut trailer = vec![0; self.bytes.checked_sub(start).ok_or_else(damaged)? as usize];
        handle.read_exact_at(start, &mut trailer)?;
        Ok(Opened {
            handle: Arc::new(handle),
            directory: Directory::from_trailer(&trailer).ok_or_else(damaged)?,
        })
    }

    pub fn read_block(&self, handle: &File, [start, end]: [u64; 2]) -> Result<Vec<Record>> {
        let mut bytes = vec![0; (end - start) as usize];
        handle.read_exact_at(start, &mut bytes)?;
        decode_block(&bytes).ok_or_else(|| self.damaged(&format!("fails its checksum after byte {start}")))
    }

    /// Ends a file after the frames of this directory, and gives it the name of these positions.
    pub fn close(&self, folder: &Path, directory: &Directory, positions: Range<Position>) -> Result<Self> {
        let closed = Self::new(positions, finish(&self.path(folder), directory)?);
        fs::rename(self.path(folder), closed.path(folder))?;
        Ok(closed)
    }

    pub fn damaged(&self, how: &str) -> StoreError {
        StoreError::Damaged(format!("the log's file {} {how}", self.name()))
    }
}

/// Writes a file's directory after its frames, and syncs it. Gives its length.
pub(super) fn finish(path: &Path, directory: &Directory) -> Result<u64> {
    let mut handle = File::options().write(true).open(path)?;
    let trailer = directory.trailer();
    let length = directory.end() + trailer.len() as u64;
    handle.write_all_at(directory.end(), &trailer)?;
    handle.set_len(length)?;
    handle.sync_all()?;
    Ok(length)
}
