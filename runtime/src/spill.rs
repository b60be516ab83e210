//! The files of the state that does not fit in memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

use bdpl_engine::{FileName, SpillFile, SpillStore, StateBudget};
use parking_lot::Mutex;
use positioned_io::ReadAt;
use tempfile::{NamedTempFile, TempPath};

/// So many files of the whole process stay open. The others are opened for each read, which leaves descriptors for the log and the clients.
const MOST_KEPT_OPEN: usize = 256;
static KEPT_OPEN: AtomicUsize = AtomicUsize::new(0);

#[derive(Debug)]
pub(crate) struct OpenFile {
    file: Option<File>,
    /// The file is deleted with this. One that has no path goes even if the process is killed.
    pub path: Option<TempPath>,
}

impl OpenFile {
    /// Unless it `needs_path`, a file that stays open loses its name.
    pub fn new(file: File, path: TempPath, needs_path: bool) -> Self {
        let add_one = |count| (count < MOST_KEPT_OPEN).then_some(count + 1);
        let stays_open = KEPT_OPEN.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add_one).is_ok();
        let keeps_path = needs_path || !stays_open || cfg!(not(unix));
        Self { file: stays_open.then_some(file), path: keeps_path.then_some(path) }
    }
}

impl Drop for OpenFile {
    fn drop(&mut self) {
        KEPT_OPEN.fetch_sub(usize::from(self.file.is_some()), Ordering::Relaxed);
    }
}

impl SpillFile for OpenFile {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        match &self.file {
            Some(file) => file.read_exact_at(offset, bytes),
            None => {
                File::open(self.path.as_ref().ok_or(io::ErrorKind::NotFound)?)?.read_exact_at(offset, bytes)
            }
        }
    }
}

/// The files on which there is a handle.
#[derive(Debug, Default)]
pub(crate) struct OpenFiles(Mutex<HashMap<FileName, Weak<OpenFile>>>);

impl OpenFiles {
    pub fn get(&self, name: FileName) -> Option<Arc<OpenFile>> {
        self.0.lock().get(&name)?.upgrade()
    }

    /// Gives the file that has this name, which `make` makes if there is none. Files with one name have the same bytes.
    pub fn get_or_make<E>(
        &self,
        name: FileName,
        make: impl FnOnce() -> Result<OpenFile, E>,
    ) -> Result<Arc<OpenFile>, E> {
        if let Some(known) = self.get(name) {
            return Ok(known);
        }
        let made = make()?;
        let mut files = self.0.lock();
        if files.len() == files.capacity() {
            files.retain(|_, file| file.strong_count() > 0);
        }
        let known = files.get(&name).and_then(Weak::upgrade);
        let file = known.unwrap_or_else(|| Arc::new(made));
        files.insert(name, Arc::downgrade(&file));
        Ok(file)
    }
}

/// Files in the system's folder for temporary ones.
#[derive(Debug, Default)]
struct TemporaryFiles(OpenFiles);

impl SpillStore for TemporaryFiles {
    fn write(&self, name: FileName, bytes: &[u8]) -> io::Result<Arc<dyn SpillFile>> {
        let make = || {
            let (mut file, path) = NamedTempFile::new()?.into_parts();
            file.write_all(bytes)?;
            Ok(OpenFile::new(file, path, false))
        };
        let in_folder =
            |error: io::Error| io::Error::other(format!("{}: {error}", tempfile::env::temp_dir().display()));
        Ok(self.0.get_or_make(name, make).map_err(in_folder)?)
    }

    fn find(&self, name: FileName) -> Option<Arc<dyn SpillFile>> {
        Some(self.0.get(name)?)
    }
}

/// Makes a budget for engines that need their state only while the process runs.
pub fn temporary_budget(bytes: usize) -> Arc<StateBudget> {
    StateBudget::new(bytes, Arc::new(TemporaryFiles::default()))
}
