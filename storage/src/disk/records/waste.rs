//! Counts the bytes of each file that are no longer needed, so that a file is read and written anew only when that pays.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::Records;
use super::file::{GROWING, LogFile};
use crate::Position;
use crate::error::Result;

/// In bytes before compression.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Waste {
    /// What no one can read any more.
    pub gone: u64,
    /// What only a reader needs that has yet to pass the file.
    pub replaced: u64,
}

/// By the first position of each file.
#[derive(Default)]
pub(super) struct Wastes {
    by_file: BTreeMap<Position, (Waste, Option<u64>)>,
    unsaved: BTreeSet<Position>,
}

/// A file that has waste.
pub(crate) struct FileUse {
    pub positions: Range<Position>,
    /// Before compression.
    pub content_bytes: u64,
    pub waste: Waste,
}

impl FileUse {
    pub fn is_growing(&self) -> bool {
        self.positions.end == GROWING
    }
}

impl Wastes {
    fn change(&mut self, start: Position, change: impl FnOnce(&mut Waste)) {
        change(&mut self.by_file.entry(start).or_default().0);
        self.unsaved.insert(start);
    }
}

impl Records {
    pub fn add_waste(&self, position: Position, more: Waste) {
        let files = self.files.read();
        let file = files.closed.get(files.closed.partition_point(|file| file.positions.end <= position));
        self.wastes.lock().change(file.unwrap_or(&files.last).positions.start, |waste| {
            waste.gone += more.gone;
            waste.replaced += more.replaced;
        });
    }

    /// Adds what was saved for a file, which may not be there any more.
    pub fn load_waste(&self, start: Position, waste: Waste) {
        self.add_waste(start, waste);
        self.wastes.lock().unsaved.insert(start);
    }

    /// For a file that has been written anew.
    pub fn remove_waste(&self, start: Position, removed: Waste) {
        let mut wastes = self.wastes.lock();
        let (waste, _) = wastes.by_file.remove(&start).unwrap_or_default();
        let rest = Waste {
            gone: waste.gone.saturating_sub(removed.gone),
            replaced: waste.replaced.saturating_sub(removed.replaced),
        };
        wastes.unsaved.insert(start);
        if rest != Waste::default() {
            wastes.change(start, |waste| *waste = rest);
        }
    }

    pub(super) fn move_waste(&self, from: &[LogFile], to: Position) {
        let mut wastes = self.wastes.lock();
        for start in from.iter().map(|file| file.positions.start) {
            if let Some((more, _)) = wastes.by_file.remove(&start) {
                wastes.unsaved.insert(start);
                wastes.change(to, |waste| {
                    *waste = Waste { gone: waste.gone + more.gone, replaced: waste.replaced + more.replaced }
                });
            }
        }
        wastes.by_file.entry(to).and_modify(|(_, content_bytes)| *content_bytes = None);
    }

    /// What has changed since the last call.
    pub fn take_unsaved_waste(&self) -> Vec<(Position, Option<Waste>)> {
        let wastes = &mut *self.wastes.lock();
        let unsaved = std::mem::take(&mut wastes.unsaved).into_iter();
        unsaved.map(|start| (start, wastes.by_file.get(&start).map(|(waste, _)| *waste))).collect()
    }

    /// Oldest first. It is for the thread that rewrites files.
    pub fn wasteful(&self) -> Result<Vec<FileUse>> {
        let (closed, last, growing_bytes) = {
            let files = self.files.read();
            (files.closed.clone(), files.last.clone(), files.growing.directory.content_bytes)
        };
        let mut found = Vec::new();
        for file in closed.into_iter().chain([last]) {
            let start = file.positions.start;
            let Some((waste, known)) = self.wastes.lock().by_file.get(&start).copied() else { continue };
            let content_bytes = match known {
                _ if file.positions.end == GROWING => growing_bytes,
                Some(bytes) => bytes,
                None => {
                    let bytes = self.open(&file)?.directory.content_bytes;
                    self.wastes.lock().by_file.entry(start).and_modify(|(_, known)| *known = Some(bytes));
                    bytes
                }
            };
            found.push(FileUse { positions: file.positions, content_bytes, waste });
        }
        Ok(found)
    }
}
