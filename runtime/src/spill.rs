//! The files of the state that does not fit in memory.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Weak};

use bdpl_engine::{FileName, SpillFile, SpillStore, StateBudget};
use parking_lot::Mutex;
use positioned_io::ReadAt;
use tempfile::TempPath;

#[derive(Debug)]
pub(crate) struct OpenFile {
    file: File,
    /// The file is deleted with this. One that has no path goes even if the process is killed.
    #[cfg_attr(not(feature = "workers"), expect(dead_code, reason = "only a checkpoint needs the path"))]
    pub path: Option<TempPath>,
}

impl SpillFile for OpenFile {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(offset, bytes)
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
        make: impl FnOnce() -> Result<(File, Option<TempPath>), E>,
    ) -> Result<Arc<OpenFile>, E> {
        if let Some(known) = self.get(name) {
            return Ok(known);
        }
        let (file, path) = make()?;
        let mut files = self.0.lock();
        if files.len() == files.capacity() {
            files.retain(|_, file| file.strong_count() > 0);
        }
        let known = files.get(&name).and_then(Weak::upgrade);
        let file = known.unwrap_or_else(|| Arc::new(OpenFile { file, path }));
        files.insert(name, Arc::downgrade(&file));
        Ok(file)
    }
}

/// Files in the system's folder for temporary ones.
#[derive(Debug, Default)]
struct TemporaryFiles(OpenFiles);

impl SpillStore for TemporaryFiles {
    fn write(&self, name: FileName, bytes: &[u8]) -> io::Result<Arc<dyn SpillFile>> {
        let make = || tempfile::tempfile().and_then(|mut file| file.write_all(bytes).map(|()| (file, None)));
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
