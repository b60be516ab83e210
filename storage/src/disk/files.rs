//! Changes to files and folders that a crash cannot leave half done.

use std::fs;
use std::path::{Path, PathBuf};

use crate::error::Result;

/// After a crash, the file is either as it was or has all the bytes.
pub(crate) fn write_whole(path: &Path, bytes: &[u8]) -> Result<()> {
    let new = path.with_extension("new");
    let written =
        fs::write(&new, bytes).and_then(|()| fs::OpenOptions::new().write(true).open(&new)?.sync_all());
    written.inspect_err(|_| drop(fs::remove_file(&new)))?;
    rename(&new, path)
}

pub(crate) fn rename(from: &Path, to: &Path) -> Result<()> {
    fs::rename(from, to)?;
    if let Some(folder) = to.parent().filter(|folder| folder.is_dir()) {
        sync_folder(folder)?;
    }
    Ok(())
}

/// Makes its entries durable. Only Unix can open a folder for that.
pub(super) fn sync_folder(folder: &Path) -> std::io::Result<()> {
    if cfg!(unix) {
        fs::File::open(folder)?.sync_all()?;
    }
    Ok(())
}

/// A folder that was just made is lost with the power, and all in it, until the folder above it is synced.
pub(super) fn sync_folders_above(folder: &Path) -> Result<()> {
    for above in fs::canonicalize(folder)?.ancestors().skip(1) {
        // A folder that this process cannot open or sync, such as a read-only one, is none in which it has made another.
        if sync_folder(above).is_err() {
            break;
        }
    }
    Ok(())
}

/// Where a store is put while another takes its place.
pub(crate) fn replaced_folder(folder: &Path) -> PathBuf {
    folder.with_extension("old")
}

/// A crash between the two renames of a replacement must not leave an empty store.
pub(super) fn undo_unfinished_replacement(folder: &Path) -> Result<()> {
    let replaced = replaced_folder(folder);
    if !folder.exists() && replaced.exists() {
        rename(&replaced, folder)?;
    }
    Ok(())
}

pub(crate) fn remove_folder(folder: &Path) -> Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(())
}
