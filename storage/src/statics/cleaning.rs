//! Deletes the quads that only versions have which are no longer kept, and those of loads that were given up.

use std::collections::BTreeMap;
use std::ops::Range;

use fjall::Slice;

use super::block::{ANY, Block, BlockHead, Origin, SLOTS, write_block};
use super::{CHANGE, DELETED, LOAD, REMOVAL, Statics, TOTALS, key_of};
use crate::Position;
use crate::disk::{Disk, Table, Writes, position_in};
use crate::entry::encode;
use crate::error::Result;

/// The log waits while so many blocks are cleaned.
const BLOCKS_AT_ONCE: usize = 64;

impl Statics {
    /// Keeps the versions from the one before `oldest_change` on. `is_loading` tells whether the load that began at a position goes on.
    pub fn clean(
        &self,
        disk: &Disk,
        oldest_change: Position,
        is_loading: impl Fn(Position) -> Result<bool>,
    ) -> Result<()> {
        let mut cleaned = self.cleaned.lock();
        let mut has_deleted = false;
        let unfinished = Vec::from_iter(
            self.known.read().loads.iter().filter(|(_, load)| load.committed.is_none()).map(|(id, _)| *id),
        );
        for id in unfinished {
            // In this order, since a load is committed here before the catalog shows its end.
            if !is_loading(id)? && self.known.read().effect_of(Origin::Load(id)) == Position::MAX {
                self.undo(disk, id)?;
                has_deleted = true;
            }
        }
        let oldest = self.version_before(oldest_change);
        if oldest > *cleaned {
            self.forget_before(disk, oldest)?;
            // A load that began earlier may have been committed since the last time.
            let began = self
                .known
                .read()
                .loads
                .iter()
                .filter(|(_, load)| load.committed > Some(*cleaned))
                .map(|(id, _)| *id)
                .fold(*cleaned, Position::min);
            self.clean_removals(disk, began..oldest + 1, None)?;
            *cleaned = oldest;
            has_deleted = true;
        }
        if has_deleted { self.clean_index(disk) } else { Ok(()) }
    }

    fn forget_before(&self, disk: &Disk, oldest: Position) -> Result<()> {
        let _writing = self.writing.lock();
        let mut known = self.known.write();
        known.totals.oldest = oldest;
        let count = known.changes.partition_point(|change| change.0 < oldest);
        let mut writes = vec![(Table::Statics, key_of(TOTALS, []), Some(encode(&known.totals).into()))];
        writes.extend(
            known
                .changes
                .drain(..count)
                .map(|(position, _)| (Table::Statics, key_of(CHANGE, [position]), None)),
        );
        drop(known);
        disk.write_in_parts(writes)
    }

    fn undo(&self, disk: &Disk, id: Position) -> Result<()> {
        self.clean_removals(disk, id..id + 1, Some(id))?;
        let blocks = self.known.read().loads.get(&id).map(|load| load.blocks.clone()).unwrap_or_default();
        for first in blocks.clone().step_by(BLOCKS_AT_ONCE) {
            self.clean_blocks(
                disk,
                first..blocks.end.min(first + BLOCKS_AT_ONCE as u64),
                Some(id),
                Writes::new(),
            )?;
        }
        disk.write(vec![(Table::Statics, key_of(LOAD, [id]), None)])?;
        self.known.write().loads.remove(&id);
        Ok(())
    }

    /// Cleans the blocks from which the changes and loads at these positions have removed quads.
    fn clean_removals(&self, disk: &Disk, origins: Range<Position>, undone: Option<Position>) -> Result<()> {
        let (mut from, end) = (key_of(REMOVAL, [origins.start]), key_of(REMOVAL, [origins.end]));
        loop {
            let lines = disk.first_in(Table::Statics, &from[..]..&end[..], BLOCKS_AT_ONCE)?;
            let Some((last, _)) = lines.last() else { return Ok(()) };
            from = [&last[..], &[0]].concat().into();
            let mut keys: Vec<Slice> = Vec::new();
            for (key, _) in lines {
                let (origin, known) = (position_in(&key[..key.len() - 8])?, self.known.read());
                let counts_from = if known.loads.contains_key(&origin) {
                    known.effect_of(Origin::Load(origin))
                } else {
                    origin
                };
                keys.extend((undone.is_some() || counts_from <= known.totals.oldest).then_some(key));
            }
            let mut blocks = keys.iter().map(|key| position_in(key)).collect::<Result<Vec<_>>>()?;
            blocks.sort_unstable();
            blocks.dedup();
            self.clean_blocks(
                disk,
                blocks.into_iter(),
                undone,
                keys.into_iter().map(|key| (Table::Statics, key, None)).collect(),
            )?;
        }
    }

    /// `undone` is a load that was given up.
    fn clean_blocks(
        &self,
        disk: &Disk,
        numbers: impl Iterator<Item = u64>,
        undone: Option<Position>,
        mut writes: Writes,
    ) -> Result<()> {
        let _writing = self.writing.lock();
        let is_undone = |origin: Origin| Some(origin) == undone.map(Origin::Load);
        let mut deleted: BTreeMap<u64, u64> = BTreeMap::new();
        for number in numbers {
            let Some(mut block) = Block::read(disk, number)? else { continue };
            let (known, old) = (self.known.read(), &block.head);
            let forgotten =
                old.removals.iter().filter(|(origin, _)| known.effect_of(*origin) <= known.totals.oldest);
            let slots = if is_undone(old.added) {
                0
            } else {
                forgotten.fold(old.slots, |slots, (_, mask)| slots & !mask)
            };
            let removals = old
                .removals
                .iter()
                .copied()
                .filter(|(origin, mask)| mask & slots != 0 && !is_undone(*origin));
            let head = BlockHead { added: old.added, slots, removals: removals.collect() };
            let segment =
                known.sealed.get(known.sealed.partition_point(|segment| segment.end <= number * SLOTS));
            let first = segment.map_or(known.open.first, |segment| segment.first);
            drop(known);
            if slots != old.slots || head.removals != old.removals {
                *deleted.entry(first).or_default() += u64::from((old.slots & !slots).count_ones());
                let quads = if slots == 0 { Vec::new() } else { block.quads()? };
                write_block(
                    number,
                    &head,
                    quads.iter().filter(|(slot, _)| slots >> slot & 1 == 1).map(|(_, quad)| quad),
                    &mut writes,
                );
            }
        }
        for (first, more) in deleted {
            let count = deleted_in(disk, first)? + more;
            writes.push((Table::Statics, key_of(DELETED, [first]), Some(encode(&count).into())));
        }
        disk.write(writes)
    }

    /// A segment's index is built anew once half of its quads are deleted.
    fn clean_index(&self, disk: &Disk) -> Result<()> {
        self.finish_sealing(disk)?;
        let sealed = self.known.read().sealed.clone();
        for segment in sealed.into_iter().filter(|segment| segment.unwritten.is_none()) {
            let (first, deleted) = (segment.first, deleted_in(disk, segment.first)?);
            if deleted > 0
                && 2 * deleted as usize >= segment.look_up((disk, &self.lists), ANY, 0..u64::MAX, 0)?.0
            {
                self.index_anew(disk, segment)?;
                disk.write(vec![(Table::Statics, key_of(DELETED, [first]), None)])?;
            }
        }
        Ok(())
    }
}

fn deleted_in(disk: &Disk, segment: u64) -> Result<u64> {
    let count =
        disk.get(Table::Statics, &key_of(DELETED, [segment]))?.map(|bytes| postcard::from_bytes(&bytes));
    Ok(count.transpose()?.unwrap_or(0))
}
