//! The files of an engine's state on disk. The engine has each under a name in the store's scratch folder. A checkpoint gives it a
//! second name, which a restart, a backup and the other nodes find.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::{fmt, fs};

use bdpl_engine::{FileName, SpillFile, SpillStore, file_name};
use bdpl_event::Digest;
use bdpl_storage::{Condition, FIRST_CHECKPOINT_ID, Store, StoreError};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::error::{Result, RuntimeError};
use crate::spill::{OpenFile, OpenFiles};

/// No worker's id, and no part's, has both these bits.
const OF_FILE: u64 = 3 << 61;

pub(crate) struct StateFiles {
    store: Arc<Store>,
    open: OpenFiles,
}

impl fmt::Debug for StateFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the files of the queries' state")
    }
}

impl SpillStore for StateFiles {
    fn write(&self, name: FileName, bytes: &[u8]) -> io::Result<Arc<dyn SpillFile>> {
        let make = || -> io::Result<_> {
            self.store.check_room_for_scratch(bytes.len()).map_err(io::Error::other)?;
            let (mut file, path) = NamedTempFile::new_in(self.store.scratch_folder())?.into_parts();
            file.write_all(bytes)?;
            Ok(OpenFile::new(file, path, true))
        };
        Ok(self.open.get_or_make(name, make)?)
    }

    fn find(&self, name: FileName) -> Option<Arc<dyn SpillFile>> {
        Some(self.open.get(name)?)
    }
}

/// The files of one checkpoint or handover. Each has a number, which another gets once the file is no longer needed.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct FileList {
    numbers: BTreeMap<FileName, u32>,
    /// No file of an earlier list had this number or a greater one.
    end: u32,
}

/// The id of a worker, or the position of a move.
type Owner = u64;

fn id_of(owner: Owner, number: u32) -> u64 {
    FIRST_CHECKPOINT_ID | OF_FILE | Digest::new().number(owner).number(number).finish() as u64 >> 4
}

impl FileList {
    /// Gives the ids of the files that this list has and `next` does not.
    pub fn outdated_by(&self, owner: Owner, next: &Self) -> Vec<u64> {
        let outdated = self.numbers.iter().filter(|(name, _)| !next.numbers.contains_key(name));
        outdated.map(|(_, number)| id_of(owner, *number)).collect()
    }

    /// Gives the ids of the files that a crash has left beside this list.
    pub fn strays(&self, owner: Owner, store: &Store) -> Result<Vec<u64>, StoreError> {
        let used = BTreeSet::from_iter(self.numbers.values());
        let mut strays = Vec::new();
        for number in (0..).filter(|number| !used.contains(number)) {
            let id = id_of(owner, number);
            match store.has_checkpoint(id)? {
                true => strays.push(id),
                false if number >= self.end => break,
                false => {}
            }
        }
        Ok(strays)
    }

    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty()
    }
}

impl StateFiles {
    pub fn new(store: Arc<Store>) -> Self {
        Self { store, open: OpenFiles::default() }
    }

    /// Saves those of these files that the `last` list lacks, and gives the list of them all.
    pub fn save(
        &self,
        owner: Owner,
        names: &[FileName],
        last: &FileList,
        conditions: &[Condition],
    ) -> Result<FileList> {
        let used = BTreeSet::from_iter(last.numbers.values());
        let mut free = (0..).filter(|number| !used.contains(number));
        let mut list = FileList { numbers: BTreeMap::new(), end: last.end };
        for name in names {
            let number = match last.numbers.get(name) {
                Some(number) => *number,
                None => {
                    let file = self.open.get(*name);
                    let path = file.as_ref().and_then(|file| file.path.as_ref());
                    let (path, number) =
                        path.zip(free.next()).ok_or_else(|| RuntimeError::checkpoint("a file is missing"))?;
                    self.store.save_file_as_checkpoint(id_of(owner, number), path, conditions)?;
                    number
                }
            };
            list.numbers.insert(*name, number);
            list.end = list.end.max(number + 1);
        }
        Ok(list)
    }

    /// Opens a list's files, which an engine then finds for as long as the handles are held. With `checks`, each is read whole.
    pub fn open(&self, owner: Owner, list: &FileList, checks: bool) -> Result<Vec<Arc<OpenFile>>> {
        let open = |(name, number): (&FileName, &u32)| {
            self.open.get_or_make(*name, || -> Result<_, StoreError> {
                let path = NamedTempFile::new_in(self.store.scratch_folder())?.into_temp_path();
                self.store.link_checkpoint(id_of(owner, *number), &path)?;
                if checks && file_name(&fs::read(&path)?) != *name {
                    return Err(StoreError::Damaged("it fails its checksum".to_owned()));
                }
                Ok(OpenFile::new(File::open(&path)?, path, true))
            })
        };
        let unusable =
            |error| RuntimeError::checkpoint(format!("a file of its state cannot be opened: {error}"));
        list.numbers.iter().map(open).collect::<Result<_, _>>().map_err(unusable)
    }
}
