//! The log's records, in files that follow each other. Only the last one grows. Any other can be [written anew](rewriting) or deleted
//! by itself, which is how room goes back to the file system.
//!
//! A write may end with a *note*, of which only the latest counts. A cluster's node keeps its applied index there.

mod file;
mod frames;
mod recovery;
mod rewriting;
mod waste;

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use file::{GROWING, LogFile, Opened};
use frames::{Directory, encode_write, size_of};
use parking_lot::{Mutex, RwLock};
use quick_cache::Weighter;
use quick_cache::sync::Cache;
pub(super) use recovery::Found;
use waste::Wastes;
pub(crate) use waste::{FileUse, Waste};

use super::{sync_folder, write_whole};
use crate::error::Result;
use crate::{Position, Record};

const CACHE_BYTES: u64 = 32 << 20;
const MOST_OPEN_FILES: usize = 128;

pub(crate) struct Records {
    folder: PathBuf,
    /// A file is closed once it has this size.
    file_bytes: u64,
    files: RwLock<Files>,
    /// The latest note. It is held while the last file is written.
    note: Mutex<Option<Vec<u8>>>,
    wastes: Mutex<Wastes>,
    /// By their serials.
    opened: Cache<u64, Arc<Opened>>,
    /// By the file's serial, and the block's offsets.
    blocks: Cache<(u64, [u64; 2]), Arc<[Record]>, Bytes>,
}

struct Files {
    /// Each begins where the one before ends.
    closed: Vec<LogFile>,
    last: LogFile,
    growing: Opened,
}

/// A file, its handle, and the offsets of a block in it.
type BlockAddress = (LogFile, Arc<File>, [u64; 2]);

#[derive(Clone)]
struct Bytes;

impl<K> Weighter<K, Arc<[Record]>> for Bytes {
    fn weight(&self, _: &K, records: &Arc<[Record]>) -> u64 {
        (100 + 48 * records.len() + size_of(records)) as u64
    }
}

impl Records {
    fn new(folder: &Path, file_bytes: u64, files: Files, note: Option<Vec<u8>>) -> Self {
        Self {
            folder: folder.to_owned(),
            file_bytes,
            files: RwLock::new(files),
            note: Mutex::new(note),
            wastes: Mutex::default(),
            opened: Cache::new(MOST_OPEN_FILES),
            blocks: Cache::with_weighter((CACHE_BYTES >> 14) as usize, CACHE_BYTES, Bytes),
        }
    }

    /// The last position, or 0.
    pub fn end(&self) -> Position {
        let files = self.files.read();
        files.growing.directory.last().max(files.last.positions.start - 1)
    }

    pub fn size(&self) -> u64 {
        let files = self.files.read();
        files.closed.iter().map(|file| file.bytes).sum::<u64>() + files.growing.directory.end()
    }

    pub fn is_growing_at(&self, position: Position) -> bool {
        position >= self.files.read().last.positions.start
    }

    pub fn note(&self) -> Option<Vec<u8>> {
        self.note.lock().clone()
    }

    /// Adds all or none, but does not sync them.
    pub(super) fn append(&self, records: &[Record], note: Option<Vec<u8>>) -> Result<()> {
        let (bytes, lines) = encode_write(records, note.as_deref());
        let mut latest = self.note.lock();
        if self.files.read().growing.directory.end() >= self.file_bytes {
            self.begin_file(latest.as_deref())?;
        }
        let handle = self.files.read().growing.handle.clone();
        (&*handle).write_all(&bytes)?;
        let mut files = self.files.write();
        lines.into_iter().for_each(|line| files.growing.directory.add(line));
        drop(files);
        if let Some(note) = note {
            self.add_waste(GROWING, Waste { gone: note.len() as u64, replaced: 0 });
            *latest = Some(note);
        }
        Ok(())
    }

    /// A file is synced before the next begins.
    pub(super) fn sync(&self) -> Result<()> {
        let handle = self.files.read().growing.handle.clone();
        Ok(handle.sync_data()?)
    }

    /// Closes the last file, unless it has no record.
    pub fn roll(&self) -> Result<()> {
        let note = self.note.lock();
        if self.files.read().growing.directory.last() == 0 {
            Ok(())
        } else {
            self.begin_file(note.as_deref())
        }
    }

    /// The next file comes first, so that the note is never lost. If the last file has only notes, the next takes its name.
    fn begin_file(&self, note: Option<&[u8]>) -> Result<()> {
        self.sync()?;
        let next = LogFile::new(self.end() + 1..GROWING, 0);
        let (last, directory) = {
            let files = self.files.read();
            (files.last.clone(), files.growing.directory.clone())
        };
        let closed = match directory.last() {
            0 => None,
            _ => Some(LogFile::new(
                last.positions.start..next.positions.start,
                file::finish(&last.path(&self.folder), &directory)?,
            )),
        };
        let growing = create(&next.path(&self.folder), note)?;
        let mut files = self.files.write();
        if let Some(closed) = closed {
            fs::rename(last.path(&self.folder), closed.path(&self.folder))?;
            files.closed.push(closed);
        }
        files.last = next;
        files.growing = growing;
        drop(files);
        Ok(sync_folder(&self.folder)?)
    }

    /// The records whose last position is `from` or later: at least one if there is any, and until they fill `bytes`.
    pub fn read(&self, mut from: Position, bytes: usize) -> Result<Vec<Record>> {
        let (mut records, mut size) = (Vec::new(), 0);
        while let Some(block) = self.block_with(from)? {
            for record in &block[block.partition_point(|record| record.last < from)..] {
                size += record.bytes.len();
                from = record.last + 1;
                records.push(record.clone());
                if size >= bytes {
                    return Ok(records);
                }
            }
        }
        Ok(records)
    }

    fn block_with(&self, from: Position) -> Result<Option<Arc<[Record]>>> {
        let Some((file, handle, offsets)) = self.find_block(from)? else { return Ok(None) };
        let read = || file.read_block(&handle, offsets).map(Arc::from);
        self.blocks.get_or_insert_with(&(file.serial, offsets), read).map(Some)
    }

    /// A file is opened under the lock, since another may take its name.
    fn find_block(&self, from: Position) -> Result<Option<BlockAddress>> {
        let files = self.files.read();
        let within = |file: &LogFile, opened: &Opened| {
            Some((file.clone(), opened.handle.clone(), opened.directory.block_with(from)?))
        };
        for file in &files.closed[files.closed.partition_point(|file| file.positions.end <= from)..] {
            if let Some(found) = within(file, &*self.open(file)?) {
                return Ok(Some(found));
            }
        }
        Ok(within(&files.last, &files.growing))
    }

    fn open(&self, file: &LogFile) -> Result<Arc<Opened>> {
        self.opened.get_or_insert_with(&file.serial, || file.open(&self.folder).map(Arc::new))
    }
}

/// Makes a growing file.
fn create(path: &Path, note: Option<&[u8]>) -> Result<Opened> {
    let (bytes, lines) = encode_write(&[], note);
    write_whole(path, &bytes)?;
    let mut directory = Directory::default();
    lines.into_iter().for_each(|line| directory.add(line));
    Ok(Opened { handle: Arc::new(File::options().read(true).append(true).open(path)?), directory })
}
