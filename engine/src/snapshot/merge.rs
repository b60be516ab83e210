//! From a full checkpoint and the changes since to one full checkpoint.

use std::collections::BTreeMap;

use foldhash::HashMap;

use super::envelope::{SnapshotError, decode, encode};
use super::format::{SavedBuffered, SavedGroup, SavedQuery, SavedStreams, Snapshot};
use super::tables::{Reader, Writer};
use crate::state::{EngineCounters, KeyGroupId};
use crate::time::SavedClock;

/// Applies the bytes of [`Engine::checkpoint_changes`](crate::Engine::checkpoint_changes), oldest first, to those of the
/// [`Engine::checkpoint`](crate::Engine::checkpoint) before them.
///
/// An engine can be restored from the result, which is also a base for the changes that follow. Changes that are missing
/// or out of order give [`SnapshotError::MissingBase`].
pub fn merge_checkpoints(base: &[u8], changes: &[&[u8]]) -> Result<Vec<u8>, SnapshotError> {
    let mut merged = Merged::default();
    for bytes in std::iter::once(&base).chain(changes) {
        let (snapshot, id) = decode(bytes)?;
        merged.apply(snapshot, id)?;
    }
    let snapshot = merged.finish().ok_or(SnapshotError::Damaged)?;
    Ok(encode(&snapshot).0)
}

#[derive(Default)]
struct Merged {
    last_id: Option<u128>,
    counters: EngineCounters,
    /// The reader of each checkpoint that has been applied.
    readers: Vec<Reader>,
    clocks: HashMap<usize, SavedClock>,
    streams: Option<SavedStreams>,
    /// Each query with the number of its reader.
    queries: HashMap<String, (SavedQuery, usize, Groups)>,
}

/// The groups of one query, each with the number of its reader.
type Groups = BTreeMap<KeyGroupId, (usize, SavedGroup)>;

impl Merged {
    fn apply(&mut self, snapshot: Snapshot, id: u128) -> Result<(), SnapshotError> {
        if snapshot.follows.is_none() {
            *self = Self::default();
        } else if snapshot.follows != self.last_id {
            return Err(SnapshotError::MissingBase);
        }
        let reader = self.readers.len();
        self.readers
            .push(Reader::new(&snapshot.tables, EngineCounters::default()).ok_or(SnapshotError::Damaged)?);
        self.last_id = Some(id);
        self.counters = snapshot.counters;
        self.clocks.extend(snapshot.clocks);
        if let Some(streams) = snapshot.streams {
            let earlier = self.streams.take().into_iter().flat_map(|earlier| earlier.watermarks);
            let watermarks: HashMap<_, _> = earlier.chain(streams.watermarks).collect();
            self.streams = Some(SavedStreams { watermarks: watermarks.into_iter().collect(), ..streams });
        }
        for id in &snapshot.removed {
            self.queries.remove(id);
        }
        for mut query in snapshot.queries {
            let mut groups = Groups::new();
            if !query.is_whole {
                let earlier;
                (earlier, _, groups) = self.queries.remove(&query.id).ok_or(SnapshotError::Damaged)?;
                for (number, savepoint) in
                    query.savepoints.iter_mut().filter(|(_, savepoint)| savepoint.is_none())
                {
                    *savepoint = earlier
                        .savepoints
                        .iter()
                        .find(|(known, _)| known == number)
                        .and_then(|(_, known)| known.clone());
                }
            }
            for group in std::mem::take(&mut query.groups) {
                if group.is_empty() {
                    groups.remove(&group.id);
                } else {
                    groups.insert(group.id, (reader, group));
                }
            }
            self.queries.insert(query.id.clone(), (query, reader, groups));
        }
        Ok(())
    }

    /// Writes new tables, without the terms, events and clocks that nothing refers to any more.
    fn finish(self) -> Option<Snapshot> {
        let mut in_order = Vec::from_iter(self.queries.into_values());
        in_order.sort_by_key(|(query, ..)| query.rank);
        let mut writer = Writer::default();
        let mut clocks = BTreeMap::new();
        let mut queries = Vec::new();
        for (mut query, reader, groups) in in_order {
            for saved in &mut query.buffered {
                let (order, buffered) = saved.read(&self.readers[reader], 0)?;
                *saved = SavedBuffered::write(&order, &buffered, &mut writer);
            }
            clocks.insert(query.clock, *self.clocks.get(&query.clock)?);
            query.is_whole = true;
            for (id, (reader, group)) in groups {
                let entries = group.read_entries(&self.readers[reader])?;
                query.groups.push(SavedGroup::write(id, &entries, group.windows, &mut writer));
            }
            queries.push(query);
        }
        Some(Snapshot {
            merged_up_to: self.last_id,
            counters: self.counters,
            tables: writer.finish(),
            clocks: clocks.into_iter().collect(),
            streams: self.streams,
            queries,
            ..Snapshot::default()
        })
    }
}
