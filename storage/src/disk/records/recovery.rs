//! Opens the log's files after a stop or a crash. Nothing is changed until the caller has seen where the log ends.

use std::cmp::Reverse;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::file::{GROWING, LogFile, Opened};
use super::frames::Directory;
use super::{Files, Records, create};
use crate::Position;
use crate::disk::{sync_folder, write_whole};
use crate::error::{Result, StoreError};

/// The files as they are.
pub(in crate::disk) struct Found {
    folder: PathBuf,
    /// Oldest first. One that is not closed, or is damaged, has the directory of its whole writes.
    files: Vec<(LogFile, Option<Directory>)>,
    /// What a rewriting has left that was cut off.
    leftovers: Vec<PathBuf>,
    note: Option<Vec<u8>>,
    /// The first thing that is wrong.
    pub damage: Option<StoreError>,
}

impl Found {
    /// With `checks_all`, the closed files are read too.
    pub fn in_folder(folder: &Path, checks_all: bool) -> Result<Self> {
        let mut found = Self {
            folder: folder.to_owned(),
            files: Vec::new(),
            leftovers: Vec::new(),
            note: None,
            damage: None,
        };
        let mut files = Vec::new();
        for entry in if folder.exists() { folder.read_dir()?.collect() } else { Vec::new() } {
            let path = entry?.path();
            files.extend(LogFile::at(&path)?);
            found
                .leftovers
                .extend(path.extension().is_some_and(|extension| extension == "new").then_some(path));
        }
        files.sort_by_key(|file| (file.positions.start, Reverse(file.positions.end)));
        for file in files {
            let end = found.end();
            if file.positions.end <= end + 1 {
                found.leftovers.push(file.path(folder));
                continue;
            }
            if file.positions.start != end + 1 {
                found.damage.get_or_insert(
                    file.damaged(&format!(
                        "does not follow position {end}, at which the files before it end"
                    )),
                );
            }
            let directory =
                if file.positions.end == GROWING || checks_all { found.scan(&file)? } else { None };
            found.files.push((file, directory));
        }
        Ok(found)
    }

    /// Gives nothing for a closed file that is sound.
    fn scan(&mut self, file: &LogFile) -> Result<Option<Directory>> {
        let (directory, note) = Directory::of_writes(&fs::read(file.path(&self.folder))?);
        if file.positions.end == GROWING {
            self.note = note;
        } else if file.open(&self.folder).is_ok_and(|opened| opened.directory.end() == directory.end()) {
            return Ok(None);
        }
        Ok(Some(directory))
    }

    /// The last position, or 0.
    pub fn end(&self) -> Position {
        match self.files.last() {
            Some((file, Some(directory))) if file.positions.end == GROWING => {
                directory.last().max(file.positions.start - 1)
            }
            Some((file, _)) => file.positions.end - 1,
            None => 0,
        }
    }

    /// Cuts off what is not whole, and fills any gap with an empty file.
    pub fn mend(mut self, file_bytes: u64) -> Result<Records> {
        let folder = self.folder.clone();
        fs::create_dir_all(&folder)?;
        self.leftovers.iter().try_for_each(fs::remove_file)?;
        let end = self.end();
        let (last, growing) = match self.files.pop_if(|(file, _)| file.positions.end == GROWING) {
            Some((file, directory)) => {
                let directory = directory.unwrap_or_default();
                let handle = File::options().read(true).append(true).open(file.path(&folder))?;
                File::options().write(true).open(file.path(&folder))?.set_len(directory.end())?;
                handle.sync_all()?;
                (file, Opened { handle: Arc::new(handle), directory })
            }
            None => {
                let file = LogFile::new(end + 1..GROWING, 0);
                let opened = create(&file.path(&folder), None)?;
                (file, opened)
            }
        };
        let mut closed: Vec<LogFile> = Vec::new();
        let starts = Vec::from_iter(
            self.files.iter().map(|(file, _)| file.positions.start).chain([last.positions.start]),
        );
        fill_gap(&folder, &mut closed, starts[0])?;
        for ((file, directory), next) in self.files.into_iter().zip(&starts[1..]) {
            closed.push(match directory {
                Some(directory) => {
                    file.close(&folder, &directory, file.positions.start..file.positions.end.min(*next))?
                }
                None => file,
            });
            fill_gap(&folder, &mut closed, *next)?;
        }
        sync_folder(&folder)?;
        folder.parent().map_or(Ok(()), sync_folder)?;
        Ok(Records::new(&folder, file_bytes, Files { closed, last, growing }, self.note))
    }
}

fn fill_gap(folder: &Path, closed: &mut Vec<LogFile>, next: Position) -> Result<()> {
    let end = closed.last().map_or(1, |file| file.positions.end);
    if end < next {
        let trailer = Directory::default().trailer();
        let empty = LogFile::new(end..next, trailer.len() as u64);
        write_whole(&empty.path(folder), &trailer)?;
        closed.push(empty);
    }
    Ok(())
}
