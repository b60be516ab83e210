//! Changes of the static data that are too large for one write batch.

use std::time::Duration;

use bdpl_event::{Quad, Span, Term};
use bdpl_tasks::Instant;
use foldhash::HashMap;
use itertools::Itertools;

use super::Store;
use crate::catalog::Table;
use crate::error::{Result, StoreError};
use crate::pack::Packer;
use crate::statics::{Counts, Finder};
use crate::{Condition, Content, GraphChange, GraphCounts, Loaded, Position, Receipt, Staged, WriteBatch};

/// The loads that are under way, each under a random number. A load is known by the position of its entry.
const LOADS: Table<u64, ()> = Table::of_markers("static-load/", "load of static data");

/// A part holds the log up for a few milliseconds.
const QUADS_PER_PART: usize = 4096;
const TEXT_PER_PART: usize = 1 << 20;
const BLOCKS_PER_PART: usize = 512;
/// A load can tell the quads that it changes up to this many, with this much text.
const MOST_TOLD: [usize; 2] = [100_000, 64 << 20];
/// A load that has nothing to log shows this often that it goes on.
const BETWEEN_PARTS: Duration = Duration::from_secs(30);
/// After this long with no part, another node's load is taken for dead.
const LONGEST_SILENCE: Span = Span(600_000_000_000);

/// A change that is logged in parts, and that readers see all at once when it is committed. If it is dropped before that, it is undone.
pub struct GraphLoad<'a> {
    store: &'a Store,
    key: u64,
    began: Position,
    counts: Counts,
    /// The quads that it was given and that were there already, as a mask for each block.
    kept: HashMap<u64, u64>,
    /// What it changes, and the size of that, for as long as it is small.
    change: Option<(GraphChange, usize)>,
    last_part: Instant,
}

impl Store {
    pub fn begin_load(&self) -> Result<GraphLoad<'_>> {
        let key = bdpl_tasks::random();
        self.loading.lock().insert(key);
        let mut load = GraphLoad {
            store: self,
            key,
            began: 0,
            counts: Counts::default(),
            kept: HashMap::default(),
            change: Some(Default::default()),
            last_part: Instant::now(),
        };
        load.began = self.commit(WriteBatch::default().put(&LOADS, &key, &()))?.position;
        Ok(load)
    }

    /// Ends the loads that a crash has cut off. One node does this for all.
    pub fn give_up_dead_loads(&self) -> Result<()> {
        for (key, began) in LOADS.keys(self)? {
            let is_silent = || {
                Ok::<_, StoreError>(
                    self.statics().last_part_of(began)
                        <= self.position_at(bdpl_tasks::now() - LONGEST_SILENCE)?,
                )
            };
            let is_own = self.loading.lock().contains(&key);
            if !is_own && (!self.is_replicated() || is_silent()?) {
                self.commit(WriteBatch::default().delete(&LOADS, &key))?;
            }
        }
        Ok(())
    }

    pub(super) fn is_loading(&self, load: Position) -> Result<bool> {
        Ok(LOADS.keys(self)?.iter().any(|(_, began)| *began == load))
    }
}

impl GraphLoad<'_> {
    /// Adds those of the quads that are not there.
    pub fn add(&mut self, mut quads: &[Quad]) -> Result<()> {
        while !quads.is_empty() {
            let statics = self.store.statics();
            let mut finder = Finder::new(&statics, &self.store.disk, Some(self.began));
            let mut text = 0;
            let fits = |quad: &&Quad| {
                let has_room = text < TEXT_PER_PART;
                text += quad.triple.text_len();
                has_room
            };
            let part;
            (part, quads) = quads.split_at(quads.iter().take(QUADS_PER_PART).take_while(fits).count());
            let mut new = Vec::with_capacity(part.len());
            for quad in part.iter().unique() {
                let counts = self.counts.of(&quad.graph);
                match finder.number_of(quad)? {
                    Some(number) => *self.kept.entry(number / 64).or_default() |= 1 << (number % 64),
                    None => {
                        counts.added += 1;
                        self.remember(quad, |change| &mut change.added);
                        new.push(quad);
                    }
                }
            }
            self.stage(Vec::new(), &new)?;
        }
        Ok(())
    }

    /// Removes all that a graph has and that was not [added](GraphLoad::add).
    pub fn remove_rest(&mut self, graph: &Option<Term>) -> Result<()> {
        let statics = self.store.statics();
        let mut masks: Vec<(u64, u64)> = Vec::new();
        self.counts.of(graph);
        for found in Finder::new(&statics, &self.store.disk, None).quads_in(graph.clone()) {
            let (number, quad) = found?;
            let (block, bit) = (number / 64, 1 << (number % 64));
            if self.kept.get(&block).is_some_and(|kept| kept & bit != 0) {
                continue;
            }
            self.counts.of(graph).removed += 1;
            self.remember(&quad, |change| &mut change.removed);
            if let Some((_, mask)) = masks.last_mut().filter(|(last, _)| *last == block) {
                *mask |= bit;
                continue;
            }
            if masks.len() == BLOCKS_PER_PART {
                self.stage(std::mem::take(&mut masks), &[])?;
            }
            masks.push((block, bit));
        }
        self.stage(masks, &[])
    }

    /// All that it changes, unless that is too much to hold.
    pub fn change(&self) -> Option<&GraphChange> {
        self.change.as_ref().map(|(change, _)| change)
    }

    fn remember(&mut self, quad: &Quad, side: impl FnOnce(&mut GraphChange) -> &mut Vec<Quad>) {
        self.change.take_if(|(change, text)| {
            side(change).push(quad.clone());
            *text += quad.triple.text_len();
            change.added.len() + change.removed.len() > MOST_TOLD[0] || *text > MOST_TOLD[1]
        });
    }

    /// For each graph that it has been given.
    pub fn counts(&self) -> &[GraphCounts] {
        &self.counts.list
    }

    /// One of those graphs that has changed since the load began. It must then not be committed.
    pub fn overtaken(&self) -> Option<&Option<Term>> {
        let statics = self.store.statics();
        self.counts()
            .iter()
            .map(|counts| &counts.graph)
            .find(|graph| statics.last_change_of(graph) > self.began)
    }

    /// Commits it, with the changes in `with` after it, as [`Store::commit_graphs`] does.
    pub fn commit(&self, with: WriteBatch, checked_through: Position) -> Result<Receipt> {
        let loaded = Content::Loaded(Loaded { load: self.began, graphs: self.counts.list.clone() });
        let batch = WriteBatch::default().and(loaded).delete(&LOADS, &self.key).then(with);
        self.store.commit_graphs(batch.only_if([self.goes_on()]), checked_through)
    }

    fn stage(&mut self, removed: Vec<(u64, u64)>, added: &[&Quad]) -> Result<()> {
        if removed.is_empty() && added.is_empty() && self.last_part.elapsed() < BETWEEN_PARTS {
            return Ok(());
        }
        let staged = Staged { load: self.began, removed, added: Packer::of_quads(added.iter().copied()) };
        let batch = WriteBatch { is_new_data: !added.is_empty(), ..WriteBatch::default() };
        self.store.commit(batch.and(Content::Staged(staged)).only_if([self.goes_on()]))?;
        self.last_part = Instant::now();
        Ok(())
    }

    fn goes_on(&self) -> Condition {
        LOADS.is_at(&self.key, Some(self.began))
    }
}

impl Drop for GraphLoad<'_> {
    /// If this fails, the load is given up later.
    fn drop(&mut self) {
        if LOADS.position(self.store, &self.key).is_some() {
            let _ = self.store.commit(WriteBatch::default().delete(&LOADS, &self.key));
        }
        self.store.loading.lock().remove(&self.key);
    }
}
