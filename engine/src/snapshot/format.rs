//! Version 3 of the state, as plain data.

use std::sync::Arc;

use bdpl_event::{Term, Time, Watermark};
use serde::{Deserialize, Serialize};

use super::tables::{EventKey, Reader, SavedMatch, Tables, Writer};
use crate::results::WindowHead;
use crate::spill::FileName;
use crate::state::{
    BufferId, EngineCounters, KeyGroupId, QueryHead, RepairState, Savepoint, Spilled, StoredEntry,
    WindowShare,
};
use crate::time::{Buffered, InputOrder, SavedClock};

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Snapshot {
    /// A checkpoint of changes has the id of the checkpoint before it. A full snapshot has none.
    pub follows: Option<u128>,
    /// A checkpoint's id is its digest, except that a merged one keeps the id of the last that went into it.
    pub merged_up_to: Option<u128>,
    pub counters: EngineCounters,
    pub tables: Tables,
    /// The clocks by their ids. They are apart from the queries, since one event moves the clock of thousands.
    pub clocks: Vec<(usize, SavedClock)>,
    /// A snapshot of one query has none.
    pub streams: Option<SavedStreams>,
    /// The ids of the queries that have been removed since the checkpoint before.
    pub removed: Vec<String>,
    /// The queries in the order of their ranks.
    pub queries: Vec<SavedQuery>,
    /// The files of the queries' sets, for a snapshot that must be whole by itself. A checkpoint only names them.
    pub files: Vec<(FileName, Vec<u8>)>,
}

/// What an engine knows of its input.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedStreams {
    /// When the last events arrived, the wall clock, and the last tick.
    pub times: [Time; 3],
    pub place: u64,
    /// Among changes, only those that have changed.
    pub watermarks: Vec<(Term, Watermark)>,
}

/// An event in the reorder buffer.
#[derive(Serialize, Deserialize)]
pub(crate) struct SavedBuffered {
    order: InputOrder,
    event: EventKey,
    place: u64,
    is_charged: bool,
    nodes: Vec<u32>,
}

impl SavedBuffered {
    pub fn write(order: &InputOrder, buffered: &Buffered, writer: &mut Writer) -> Self {
        let Buffered { event, place, is_charged, nodes, .. } = buffered;
        // It has no position yet, and this one is far from all others.
        let event =
            writer.event(event, !(place ^ order.stamp.hops().last().map_or(0, |hop| hop.digest >> 1)));
        Self { order: order.clone(), event, place: *place, is_charged: *is_charged, nodes: nodes.to_vec() }
    }

    pub fn read(&self, reader: &Reader, slot: usize) -> Option<(InputOrder, Buffered)> {
        let Self { order, event, place, is_charged, nodes } = self;
        let event = reader.event(*event)?.clone();
        Some((
            order.clone(),
            Buffered {
                event,
                place: *place,
                cause: None,
                is_charged: *is_charged,
                slot,
                nodes: nodes[..].into(),
            },
        ))
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedQuery {
    pub id: String,
    pub rank: u64,
    pub fingerprint: u128,
    pub uses_arrival: bool,
    pub suspension: Option<String>,
    pub clock: usize,
    pub buffer_count: usize,
    pub head: QueryHead,
    pub repairs: RepairState,
    /// Each savepoint with its number. Among changes, one that the checkpoint before has is only named.
    pub savepoints: Vec<(u64, Option<Arc<Savepoint>>)>,
    pub buffered: Vec<SavedBuffered>,
    /// All of them, also among changes.
    pub spilled: Spilled,
    /// The head of each stage's window.
    pub windows: Vec<Option<WindowHead>>,
    /// Whether `groups` has all the query's groups, and not just those that have changed.
    pub is_whole: bool,
    /// The groups in the order of their ids. Among changes, an empty group is one that has been removed.
    pub groups: Vec<SavedGroup>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedGroup {
    pub id: KeyGroupId,
    pub entries: Vec<SavedEntry>,
    pub windows: Vec<WindowShare>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct SavedEntry {
    pub buffer: BufferId,
    pub found: SavedMatch,
    pub serial: u64,
    pub due: Option<Time>,
}

impl SavedGroup {
    pub fn write(
        id: KeyGroupId,
        entries: &[StoredEntry],
        windows: Vec<WindowShare>,
        writer: &mut Writer,
    ) -> Self {
        let save = |entry: &StoredEntry| SavedEntry {
            buffer: entry.buffer,
            found: writer.write_match(&entry.found),
            serial: entry.serial,
            due: entry.due,
        };
        Self { id, entries: entries.iter().map(save).collect(), windows }
    }

    /// Gives `None` if the group refers to something that the reader's tables lack.
    pub fn read_entries(&self, reader: &Reader) -> Option<Vec<StoredEntry>> {
        let read = |entry: &SavedEntry| {
            Some(StoredEntry {
                buffer: entry.buffer,
                found: reader.read_match(&entry.found)?,
                serial: reader.base.last_serial + entry.serial,
                due: entry.due,
            })
        };
        self.entries.iter().map(read).collect()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.windows.is_empty()
    }
}
