//! Finds static quads on disk, with the versions that have them.

use std::ops::Range;
use std::sync::Arc;

use bdpl_event::{Quad, Term};
use smallvec::SmallVec;

use super::Statics;
use super::block::{ANY, Block, Origin, SLOTS, key_of_all, key_of_graph, key_of_term, key_of_triple};
use crate::Position;
use crate::disk::Disk;
use crate::error::Result;
use crate::index::SealedSegment;
use crate::view::{Terms, fits};

pub(super) type Keys = SmallVec<[u64; 4]>;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Sought {
    pub terms: Terms,
    /// With `None`, any graph.
    pub name: Option<Term>,
}

#[derive(Clone)]
pub(super) struct Found {
    pub number: u64,
    pub quad: Quad,
    /// The versions that have it.
    pub life: Range<Position>,
}

impl Sought {
    pub fn keys(&self) -> Keys {
        let of_terms =
            std::array::from_fn(|place| self.terms[place].as_ref().map(|term| key_of_term(place, term)));
        let mut keys = match of_terms {
            [Some(subject), Some(predicate), Some(object)] => {
                Keys::from_elem(key_of_all([subject, predicate, object]), 1)
            }
            some => some.into_iter().flatten().collect(),
        };
        keys.extend(self.name.as_ref().map(|name| key_of_graph(Some(name))));
        keys.extend(keys.is_empty().then_some(ANY));
        keys
    }

    fn fits(&self, quad: &Quad) -> bool {
        fits(&self.terms, &quad.triple) && (self.name.is_none() || self.name == quad.graph)
    }
}

/// Reads quads by their numbers. It keeps the last block, so it must not be used across a change that matters to its owner.
pub(crate) struct Finder<'a> {
    statics: &'a Statics,
    disk: &'a Disk,
    /// A load whose quads count as there, although it is not committed.
    own_load: Option<Position>,
    block: Option<Block>,
}

impl<'a> Finder<'a> {
    pub fn new(statics: &'a Statics, disk: &'a Disk, own_load: Option<Position>) -> Self {
        Self { statics, disk, own_load, block: None }
    }

    /// The number of a quad that is there now.
    pub fn number_of(&mut self, quad: &Quad) -> Result<Option<u64>> {
        /// A triple that more graphs than this have is looked up together with its graph.
        const FEW: usize = 4;
        let keys = [key_of_triple(&quad.triple), key_of_graph(quad.graph.as_ref())];
        let mut numbers = self.numbers(&keys[..1], 0..u64::MAX).take(FEW + 1).collect::<Result<Vec<_>>>()?;
        if numbers.len() > FEW {
            numbers = self.numbers(&keys, 0..u64::MAX).collect::<Result<_>>()?;
        }
        // Only the latest can still be there, unless loads overlap.
        for number in numbers.into_iter().rev() {
            if self.present(number)?.as_ref() == Some(quad) {
                return Ok(Some(number));
            }
        }
        Ok(None)
    }

    /// The quads that a graph has now, with their numbers, and without those of its own load.
    pub fn quads_in(mut self, graph: Option<Term>) -> impl Iterator<Item = Result<(u64, Quad)>> + use<'a> {
        self.own_load = None;
        let end = self.statics.known.read().version_before(Position::MAX).1;
        self.numbers(&[key_of_graph(graph.as_ref())], 0..end).filter_map(move |number| {
            let is_in_graph = |number| {
                Ok(self.present(number)?.filter(|quad| quad.graph == graph).map(|quad| (number, quad)))
            };
            number.and_then(is_in_graph).transpose()
        })
    }

    /// In any version, oldest first.
    pub(super) fn find(
        mut self,
        sought: Sought,
        numbers: Range<u64>,
    ) -> impl Iterator<Item = Result<Found>> + use<'a> {
        self.numbers(&sought.keys(), numbers).filter_map(move |number| {
            let read = |number| Ok(self.read(number)?.filter(|found| sought.fits(&found.quad)));
            number.and_then(read).transpose()
        })
    }

    /// It is empty for a quad that has been deleted.
    pub(super) fn life_of(&mut self, number: u64) -> Result<Range<Position>> {
        let (statics, own_load) = (self.statics, self.own_load);
        let Some(Block { head, .. }) =
            self.block_of(number)?.filter(|block| block.head.slots >> (number % SLOTS) & 1 == 1)
        else {
            return Ok(0..0);
        };
        let life = statics.known.read().life_of(head, number % SLOTS);
        Ok(if Some(head.added) == own_load.map(Origin::Load) { 0..life.end } else { life })
    }

    fn present(&mut self, number: u64) -> Result<Option<Quad>> {
        Ok(self.read(number)?.filter(|found| found.life.end == Position::MAX).map(|found| found.quad))
    }

    fn read(&mut self, number: u64) -> Result<Option<Found>> {
        let life = self.life_of(number)?;
        let Some(block) = self.block.as_mut().filter(|_| !life.is_empty()) else { return Ok(None) };
        Ok(block.quad(number % SLOTS)?.map(|quad| Found { number, quad, life }))
    }

    fn block_of(&mut self, number: u64) -> Result<Option<&mut Block>> {
        if self.block.as_ref().is_none_or(|block| block.number != number / SLOTS) {
            self.block = Block::read(self.disk, number / SLOTS)?;
        }
        Ok(self.block.as_mut())
    }

    /// Every number that has all the keys, and maybe others.
    fn numbers(&self, keys: &[u64], numbers: Range<u64>) -> Numbers<'a> {
        Numbers {
            statics: self.statics,
            disk: self.disk,
            keys: keys.into(),
            rest: numbers,
            ready: Vec::new().into_iter(),
        }
    }
}

/// Ascending. It holds no lock between its steps.
struct Numbers<'a> {
    statics: &'a Statics,
    disk: &'a Disk,
    keys: Keys,
    /// Those that have not been looked at.
    rest: Range<u64>,
    ready: std::vec::IntoIter<u64>,
}

impl Numbers<'_> {
    /// Gives some, and where to go on.
    fn look_further(&self) -> Result<(Vec<u64>, u64)> {
        let (known, Range { start, end }) = (self.statics.known.read(), self.rest.clone());
        let later = &known.sealed[known.sealed.partition_point(|segment| segment.end <= start)..];
        let mut within = later.iter().take_while(|segment| segment.first < end);
        let segment = within.find(|segment| self.keys.iter().all(|key| segment.may_have(*key))).cloned();
        let Some(segment) = segment else { return Ok(known.open.with_all(&self.keys, start..end)) };
        drop(known);
        Ok((segment.with_all((self.disk, &self.statics.lists), &self.keys, start..end)?, segment.end))
    }
}

impl Iterator for Numbers<'_> {
    type Item = Result<u64>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.len() == 0 && !self.rest.is_empty() {
            match self.look_further() {
                Ok((found, next)) => (self.ready, self.rest.start) = (found.into_iter(), next),
                Err(error) => {
                    self.rest = 0..0;
                    return Some(Err(error));
                }
            }
        }
        self.ready.next().map(Ok)
    }
}

impl Statics {
    /// About how many of the numbers below `end` have the key.
    pub(super) fn count_with(&self, disk: &Disk, key: u64, end: u64) -> Result<usize> {
        /// Counting stops here, and the rest is guessed from how many numbers it took.
        const MANY: usize = 100_000;
        let known = self.known.read();
        let (mut count, mut counted_from) = (known.open.positions(key, 0..end).len(), known.open.first);
        let earlier =
            known.sealed.iter().rev().filter(|segment| segment.first < end && segment.may_have(key));
        let segments: Vec<Arc<SealedSegment>> = earlier.cloned().collect();
        drop(known);
        for segment in segments {
            if count >= MANY {
                return Ok((count as u128 * u128::from(end)
                    / u128::from(end.saturating_sub(counted_from).max(1)))
                    as usize);
            }
            count += segment.look_up((disk, &self.lists), key, 0..end, 0)?.0;
            counted_from = segment.first;
        }
        Ok(count)
    }
}
