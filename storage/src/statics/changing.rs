//! Applies the log's entries to the static data. The tables are written first, so that a reader finds all that memory tells of.

use std::collections::BTreeMap;

use bdpl_event::{Quad, Term};
use foldhash::HashMap;

use super::block::{Block, BlockHead, Origin, SLOTS, postings_of, write_block};
use super::{CHANGE, Finder, Graph, LOAD, Load, REMOVAL, Statics, TOTALS, Totals, footprint, key_of};
use crate::disk::{Disk, Table, Writes};
use crate::entry::encode;
use crate::error::Result;
use crate::index::RecordPostings;
use crate::pack::Pack;
use crate::{Content, Entry, GraphChange, GraphCounts, Position};

/// What one entry comes to.
#[derive(Default)]
struct Step {
    totals: Totals,
    writes: Writes,
    /// Of each new block: its number, its postings, and about its size.
    blocks: Vec<(u64, RecordPostings, usize)>,
    graphs: Vec<(Option<Term>, Graph)>,
    load: Option<(Position, Load)>,
}

impl Statics {
    /// Does nothing for an entry that is not of static data, or that has been applied.
    pub fn apply(&self, disk: &Disk, entry: &Entry) -> Result<()> {
        if !matches!(entry.content, Content::Graphs(_) | Content::Staged(_) | Content::Loaded(_)) {
            return Ok(());
        }
        let _writing = self.writing.lock();
        let (position, totals) = (entry.first, self.known.read().totals);
        if position <= totals.applied {
            return Ok(());
        }
        let mut step = Step { totals: Totals { applied: position, ..totals }, ..Step::default() };
        let load_at = |load: Position| {
            let new = || Load { blocks: totals.blocks..totals.blocks, ..Load::default() };
            Load { last: position, ..self.known.read().loads.get(&load).cloned().unwrap_or_else(new) }
        };
        match &entry.content {
            Content::Graphs(change) => self.change(disk, change, &mut step)?,
            Content::Staged(staged) => {
                let mut load = load_at(staged.load);
                step.remove(disk, Origin::Load(staged.load), staged.removed.iter().copied())?;
                step.add(
                    Origin::Load(staged.load),
                    &Vec::from_iter(&Pack::open(staged.added.clone())?.quads()?),
                );
                load.blocks.end = step.totals.blocks;
                step.load = Some((staged.load, load));
            }
            Content::Loaded(loaded) => {
                self.count(&loaded.graphs, &mut step);
                step.load = Some((loaded.load, Load { committed: Some(position), ..load_at(loaded.load) }));
            }
            _ => {}
        }
        self.take(disk, step, entry.content.changes_statics())
    }

    /// Like [`Statics::apply`], for a caller that can wait while a full segment is written.
    pub fn catch_up(&self, disk: &Disk, entry: &Entry) -> Result<()> {
        self.apply(disk, entry)?;
        if self.seal_if_full(disk)? { self.finish_sealing(disk) } else { Ok(()) }
    }

    /// It removes what is there, and then adds what is not.
    fn change(&self, disk: &Disk, change: &GraphChange, step: &mut Step) -> Result<()> {
        let mut finder = Finder::new(self, disk, None);
        let mut counts = Counts::default();
        let mut removed: BTreeMap<u64, u64> = BTreeMap::new();
        let mut is_there: HashMap<&Quad, bool> = HashMap::default();
        for quad in &change.removed {
            if is_there.insert(quad, false).is_none()
                && let Some(number) = finder.number_of(quad)?
            {
                *removed.entry(number / SLOTS).or_default() |= 1 << (number % SLOTS);
                counts.of(&quad.graph).removed += 1;
            }
        }
        let mut added = Vec::new();
        for quad in &change.added {
            let was_there = match is_there.insert(quad, true) {
                Some(known) => known,
                None => finder.number_of(quad)?.is_some(),
            };
            if !was_there {
                added.push(quad);
                counts.of(&quad.graph).added += 1;
            }
        }
        let origin = Origin::Change(step.totals.applied);
        step.remove(disk, origin, removed.into_iter())?;
        step.add(origin, &added);
        step.totals.footprint = step.totals.footprint.saturating_add(footprint(change));
        self.count(&counts.list, step);
        Ok(())
    }

    fn count(&self, counts: &[GraphCounts], step: &mut Step) {
        let (known, position) = (self.known.read(), step.totals.applied);
        let mut rank = known.graphs.len();
        for GraphCounts { graph: name, removed, added } in
            counts.iter().filter(|counts| counts.added + counts.removed > 0)
        {
            let mut graph = known.graphs.get(name).cloned().unwrap_or_else(|| {
                rank += 1;
                Graph { rank: rank - 1, first: position, ..Graph::default() }
            });
            let size = (graph.size + added).saturating_sub(*removed);
            graph.lives.retain(|[_, until]| *until > known.totals.oldest);
            match graph.lives.last_mut() {
                Some([_, until]) if graph.size > 0 && size == 0 => *until = position,
                _ if graph.size == 0 && size > 0 => graph.lives.push([position, Position::MAX]),
                _ => {}
            }
            step.graphs.push((name.clone(), Graph { size, last_change: position, ..graph }));
        }
    }

    fn take(&self, disk: &Disk, step: Step, is_change: bool) -> Result<()> {
        let Step { totals, mut writes, blocks, graphs, load } = step;
        let change = is_change.then_some((totals.applied, totals.blocks * SLOTS));
        writes.extend(graphs.iter().map(|(name, graph)| graph.line(name)));
        writes.extend(
            load.iter().map(|(id, load)| (Table::Statics, key_of(LOAD, [*id]), Some(encode(load).into()))),
        );
        writes.extend(
            change.map(|(position, end)| {
                (Table::Statics, key_of(CHANGE, [position]), Some(encode(&end).into()))
            }),
        );
        writes.push((Table::Statics, key_of(TOTALS, []), Some(encode(&totals).into())));
        disk.write(writes)?;
        // A large change must not keep readers waiting. They look at no block past their version's end.
        for (number, postings, bytes) in blocks {
            self.known.write().open.add_postings(number * SLOTS..(number + 1) * SLOTS, &postings, bytes);
        }
        let known = &mut *self.known.write();
        for (name, graph) in graphs {
            if known.graphs.insert(name.clone(), graph).is_none() {
                known.names.extend(name);
            }
        }
        known.last_load = load.as_ref().and_then(|(_, load)| load.committed).unwrap_or(known.last_load);
        known.loads.extend(load);
        known.changes.extend(change);
        known.totals = totals;
        Ok(())
    }
}

impl Step {
    /// `masks` has each block once.
    fn remove(&mut self, disk: &Disk, origin: Origin, masks: impl Iterator<Item = (u64, u64)>) -> Result<()> {
        for (number, mask) in masks {
            let Some(mut block) = Block::read(disk, number)? else { continue };
            block.head.removals.push((origin, mask));
            block.write(&mut self.writes);
            self.writes.push((Table::Statics, key_of(REMOVAL, [origin.position(), number]), Some([].into())));
        }
        Ok(())
    }

    fn add(&mut self, origin: Origin, mut quads: &[&Quad]) {
        /// Reading one quad means reading its block.
        const MOST_TEXT: usize = 16 << 10;
        while !quads.is_empty() {
            let (mut count, mut text) = (0, 0);
            while count < quads.len().min(SLOTS as usize) && text < MOST_TEXT {
                text += quads[count].triple.text_len();
                count += 1;
            }
            let some;
            (some, quads) = quads.split_at(count);
            let head = BlockHead {
                added: origin,
                slots: u64::MAX >> (SLOTS as usize - count),
                removals: Vec::new(),
            };
            write_block(self.totals.blocks, &head, some.iter().copied(), &mut self.writes);
            self.blocks.push((self.totals.blocks, postings_of((0..).zip(some.iter().copied())), text));
            self.totals.blocks += 1;
        }
    }
}

/// For each graph, in the order of their coming.
#[derive(Default)]
pub(crate) struct Counts {
    pub list: Vec<GraphCounts>,
    places: HashMap<Option<Term>, usize>,
}

impl Counts {
    pub fn of(&mut self, graph: &Option<Term>) -> &mut GraphCounts {
        let place = *self.places.entry(graph.clone()).or_insert(self.list.len());
        if place == self.list.len() {
            self.list.push(GraphCounts { graph: graph.clone(), removed: 0, added: 0 });
        }
        &mut self.list[place]
    }
}
