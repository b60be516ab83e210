//! The saved states of the log's readers. Each is a file beside the log, under a number, and is part of every backup.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use super::Store;
use crate::disk::{rename, write_whole};
use crate::error::{Result, StoreError};
use crate::{Condition, WriteBatch};

const FILE_NAME: &str = "snapshot";

/// A checkpoint's id is 0, or this or more, so that it is never taken for a position.
pub const FIRST_CHECKPOINT_ID: u64 = 1 << 63;

pub(super) fn checkpoint_file(folder: &Path, id: u64) -> PathBuf {
    folder.join(if id == 0 { FILE_NAME.to_owned() } else { format!("{FILE_NAME}-{id:x}") })
}

pub(super) fn scratch_folder(folder: &Path) -> PathBuf {
    folder.join("spill")
}

/// Puts a file in the place of whatever is at `to`. Some file systems have no hard links.
fn link(from: &Path, to: &Path) -> Result<()> {
    let new = to.with_extension("new");
    unless_missing(fs::remove_file(&new))?;
    if fs::hard_link(from, &new).is_err() {
        fs::copy(from, &new)?;
        File::options().write(true).open(&new)?.sync_all()?;
    }
    rename(&new, to)?;
    // A rename between two names of one file does nothing.
    Ok(unless_missing(fs::remove_file(new)).map(drop)?)
}

fn unless_missing<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Store {
    /// Has every node keep these checkpoints, in this order, if the conditions hold. Empty bytes delete the checkpoint with that id.
    pub fn save_checkpoints(&self, checkpoints: Vec<(u64, Vec<u8>)>, conditions: &[Condition]) -> Result<()> {
        let batch = WriteBatch { checkpoints, conditions: conditions.to_vec(), ..WriteBatch::default() };
        self.sequencer.save_checkpoints(self, batch)
    }

    /// Like [`Store::save_checkpoints`], for the bytes of a file in the [scratch folder](Store::scratch_folder) that never changes.
    pub fn save_file_as_checkpoint(&self, id: u64, path: &Path, conditions: &[Condition]) -> Result<()> {
        if self.is_replicated() {
            self.save_checkpoints(vec![(id, fs::read(path)?)], conditions)?;
            // The node then needs only one copy.
            return self.link_checkpoint(id, path);
        }
        File::options().write(true).open(path)?.sync_all()?;
        let _checkpointing = self.checkpointing.lock();
        self.disk.check_open()?;
        if !self.holds(conditions) {
            return Err(StoreError::Unmet);
        }
        link(path, &checkpoint_file(self.disk.folder(), id))
    }

    /// Gives a checkpoint's file a second name in the scratch folder, under which it outlasts its deletion.
    pub fn link_checkpoint(&self, id: u64, path: &Path) -> Result<()> {
        link(&checkpoint_file(self.disk.folder(), id), path)
    }

    /// A folder on the log's file system, which is emptied at each start.
    pub fn scratch_folder(&self) -> PathBuf {
        scratch_folder(self.disk.folder())
    }

    /// Fails unless a file of this size leaves half of the disk's reserve.
    pub fn check_room_for_scratch(&self, bytes: usize) -> Result<()> {
        self.check_space_with(2, bytes)
    }

    pub fn checkpoint(&self, id: u64) -> Result<Option<Vec<u8>>> {
        Ok(unless_missing(fs::read(checkpoint_file(self.disk.folder(), id)))?)
    }

    pub fn has_checkpoint(&self, id: u64) -> Result<bool> {
        Ok(fs::exists(checkpoint_file(self.disk.folder(), id))?)
    }

    /// Whether the conditions on catalog entries hold at the log's end.
    pub fn holds(&self, conditions: &[Condition]) -> bool {
        conditions.iter().all(|condition| match condition {
            Condition::CatalogEntry(key, position) => {
                self.catalog_entry(key).map_or(0, |entry| entry.0) == *position
            }
            Condition::StartOffset(..) | Condition::Name(_) => true,
        })
    }

    pub(super) fn write_checkpoints(
        &self,
        checkpoints: &[(u64, Vec<u8>)],
        conditions: &[Condition],
    ) -> Result<()> {
        if checkpoints.is_empty() {
            return Ok(());
        }
        let _checkpointing = self.checkpointing.lock();
        self.disk.check_open()?;
        if !self.holds(conditions) {
            return Err(StoreError::Unmet);
        }
        // A checkpoint must not outlast the part of the log that it has read.
        self.disk.sync_records()?;
        for (id, bytes) in checkpoints {
            let file = checkpoint_file(self.disk.folder(), *id);
            if bytes.is_empty() {
                unless_missing(fs::remove_file(file))?;
            } else {
                write_whole(&file, bytes)?;
            }
        }
        Ok(())
    }

    /// Opens all checkpoints as they are at one moment. A file that is open stays as it is when another takes its name.
    pub(super) fn open_checkpoints(&self) -> io::Result<Vec<(u64, File)>> {
        let _checkpointing = self.checkpointing.lock();
        let mut ids = vec![0];
        for file in self.disk.folder().read_dir()? {
            let name = file?.file_name();
            let digits = name.to_str().and_then(|name| name.strip_prefix(FILE_NAME)?.strip_prefix('-'));
            ids.extend(digits.and_then(|digits| u64::from_str_radix(digits, 16).ok()));
        }
        ids.sort_unstable();
        let mut files = Vec::new();
        for id in ids {
            if let Some(file) = unless_missing(File::open(checkpoint_file(self.disk.folder(), id)))? {
                files.push((id, file));
            }
        }
        Ok(files)
    }
}
