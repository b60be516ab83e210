//! The static graphs on disk, in every version that is kept. A *version* is named by the position of its last change.
//!
//! Quads lie in [blocks](block), in the order of their coming, and an index like the log's finds them by their terms. Memory holds only the
//! index's filters, a line for each graph and each change, and a cache of lookups.

mod block;
mod changing;
mod cleaning;
mod pending;
mod search;
mod segments;
mod shelf;

use std::ops::Range;
use std::sync::Arc;

use bdpl_event::{Digest, Term};
use block::{BlockHead, Origin};
pub(crate) use changing::Counts;
use fjall::Slice;
use foldhash::HashMap;
use parking_lot::Mutex;
pub use pending::Pending;
pub(crate) use search::Finder;
use serde::{Deserialize, Serialize};
pub(crate) use shelf::StaticShelf;

use crate::disk::{Disk, Table, position_in};
use crate::entry::encode;
use crate::error::Result;
use crate::index::{LongLists, OpenSegment, SealedSegment};
use crate::lock::Shared;
use crate::{GraphChange, Position};

/// What a key of the table begins with.
const TOTALS: u8 = 0;
const GRAPH: u8 = 1;
const CHANGE: u8 = 2;
const LOAD: u8 = 3;
/// With the position of what has removed quads, and their block.
const REMOVAL: u8 = 4;
/// With a segment's first number: how many of the quads in its index have been deleted.
const DELETED: u8 = 5;

/// A key after its first byte: numbers that sort as they should.
fn key_of<const COUNT: usize>(sort: u8, numbers: [u64; COUNT]) -> Slice {
    [&[sort][..], numbers.map(u64::to_be_bytes).as_flattened()].concat().into()
}

pub(crate) struct Statics {
    known: Shared<Known>,
    /// Held while blocks are changed.
    writing: Mutex<()>,
    /// Held while a segment is written. It is true once no more may be.
    sealing: Mutex<bool>,
    /// The position below which all removals have been looked at.
    cleaned: Mutex<Position>,
    lists: LongLists,
    cache: shelf::Cache,
}

#[derive(Default)]
struct Known {
    totals: Totals,
    /// The position of each change, and the number at which the quads end after it.
    changes: Vec<(Position, u64)>,
    graphs: HashMap<Option<Term>, Graph>,
    /// In the order of their coming.
    names: Vec<Term>,
    /// By the position at which each began.
    loads: HashMap<Position, Load>,
    /// The position at which a load was last committed.
    last_load: Position,
    sealed: Vec<Arc<SealedSegment>>,
    open: OpenSegment,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Totals {
    /// The position of the last entry that was applied.
    applied: Position,
    blocks: u64,
    /// The oldest version that can be read.
    oldest: Position,
    /// See [`Statics::footprint_with`].
    footprint: usize,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Graph {
    /// How many graphs came before it.
    rank: usize,
    /// The position of the change that gave it its very first triple.
    first: Position,
    last_change: Position,
    size: u64,
    /// For each time that it had triples, the changes that gave it the first and took the last.
    lives: Vec<[Position; 2]>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Load {
    /// Those that it has added lie among these.
    blocks: Range<u64>,
    /// The position of its latest part.
    last: Position,
    committed: Option<Position>,
}

/// About the memory that a change's quads take.
fn footprint(change: &GraphChange) -> usize {
    change.added.iter().map(|quad| 300 + quad.triple.object.text().len()).sum()
}

impl Statics {
    pub fn load(disk: &Disk, cache_bytes: usize) -> Result<Self> {
        let mut known = Known::default();
        for sort in [TOTALS, GRAPH, CHANGE, LOAD] {
            disk.each(Table::Statics, &[sort], |key, value| {
                match sort {
                    TOTALS => known.totals = postcard::from_bytes(value)?,
                    GRAPH => {
                        let (name, graph): (Option<&str>, Graph) = postcard::from_bytes(value)?;
                        known.graphs.insert(name.map(Term::iri), graph);
                    }
                    CHANGE => known.changes.push((position_in(key)?, postcard::from_bytes(value)?)),
                    _ => _ = known.loads.insert(position_in(key)?, postcard::from_bytes(value)?),
                }
                Ok(())
            })?;
        }
        let mut names =
            Vec::from_iter(known.graphs.iter().filter_map(|(name, graph)| Some((graph.rank, name.clone()?))));
        names.sort_unstable_by_key(|(rank, _)| *rank);
        known.names = names.into_iter().map(|(_, name)| name).collect();
        known.last_load = known.loads.values().filter_map(|load| load.committed).max().unwrap_or(0);
        let statics = Self {
            known: Shared::new(known),
            writing: Mutex::default(),
            sealing: Mutex::default(),
            cleaned: Mutex::default(),
            lists: LongLists::new(),
            cache: shelf::Cache::new(cache_bytes),
        };
        statics.load_index(disk).map(|()| statics)
    }

    /// The position of the last entry that the tables on this disk have taken in.
    pub fn applied_on(disk: &Disk) -> Result<Position> {
        let totals = disk.get(Table::Statics, &[TOTALS])?.map(|bytes| postcard::from_bytes::<Totals>(&bytes));
        Ok(totals.transpose()?.map_or(0, |totals| totals.applied))
    }

    /// The version that holds before this position or, if that is no longer kept, the oldest that is.
    pub fn version_before(&self, before: Position) -> Position {
        self.known.read().version_before(before).0
    }

    pub fn oldest_version(&self) -> Position {
        self.known.read().totals.oldest
    }

    /// The position of the change that gave a graph its very first triple.
    pub fn first_position(&self, name: &Term) -> Option<Position> {
        self.known.read().graph(name).map(|graph| graph.first)
    }

    /// Whether the graph had a triple just before this position.
    pub fn has_graph(&self, name: &Term, before: Position) -> bool {
        self.known.read().graph(name).is_some_and(|graph| graph.is_there_before(before))
    }

    pub fn size_of(&self, graph: &Option<Term>) -> u64 {
        self.known.read().graphs.get(graph).map_or(0, |graph| graph.size)
    }

    pub fn last_change_of(&self, graph: &Option<Term>) -> Position {
        self.known.read().graphs.get(graph).map_or(0, |graph| graph.last_change)
    }

    /// The position of a load's latest part, or of its beginning.
    pub fn last_part_of(&self, load: Position) -> Position {
        self.known.read().loads.get(&load).map_or(load, |load| load.last)
    }

    /// Format 1 refused a change by this measure of all versions, and a journal of that format must be decided as it was.
    pub fn footprint_with(&self, change: &GraphChange) -> usize {
        self.known.read().totals.footprint.saturating_add(footprint(change))
    }
}

impl Known {
    #[inline]
    fn graph(&self, name: &Term) -> Option<&Graph> {
        if self.names.is_empty() { None } else { self.graphs.get(&Some(name.clone())) }
    }

    /// With the number at which its quads end.
    fn version_before(&self, before: Position) -> (Position, u64) {
        let before = before.max(self.totals.oldest + 1);
        self.changes[..self.changes.partition_point(|change| change.0 < before)]
            .last()
            .copied()
            .unwrap_or_default()
    }

    /// The position from which it counts. For a load that is not committed, that is never.
    fn effect_of(&self, origin: Origin) -> Position {
        match origin {
            Origin::Change(position) => position,
            Origin::Load(load) => {
                self.loads.get(&load).and_then(|load| load.committed).unwrap_or(Position::MAX)
            }
        }
    }

    /// The versions that have the quad in this slot.
    fn life_of(&self, head: &BlockHead, slot: u64) -> Range<Position> {
        let removals = head.removals.iter().filter(|(_, mask)| mask >> slot & 1 == 1);
        self.effect_of(head.added)
            ..removals.map(|(origin, _)| self.effect_of(*origin)).min().unwrap_or(Position::MAX)
    }
}

impl Graph {
    fn is_there_before(&self, before: Position) -> bool {
        let earlier = &self.lives[..self.lives.partition_point(|[from, _]| *from < before)];
        earlier.last().is_some_and(|[_, until]| before <= *until)
    }

    fn line(&self, name: &Option<Term>) -> (Table, Slice, Option<Slice>) {
        let name = name.as_ref().map(Term::text);
        let digest = Digest::new().bytes(&encode(&name)).finish();
        (
            Table::Statics,
            [&[GRAPH][..], &digest.to_be_bytes()].concat().into(),
            Some(encode(&(name, self)).into()),
        )
    }
}
