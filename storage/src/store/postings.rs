//! The positions that have a key, or several, across the log's segments.

use std::ops::Range;

use bdpl_event::Time;
use smallvec::SmallVec;

use super::Store;
use crate::Position;
use crate::error::Result;
use crate::index::{Extents, OpenSegment, SealedSegment};

/// Going through this many postings takes about as long as reading one event.
const POSTINGS_PER_EVENT: usize = 100;
const MOST_FROM_OPEN: usize = 1024;

pub(super) type Keys = SmallVec<[u64; 6]>;

impl Store {
    pub(super) fn postings(&self, key: u64, positions: Range<Position>) -> Postings<'_> {
        self.postings_of_all(Keys::from_elem(key, 1), positions)
    }

    /// Every position that has all the keys, and maybe others that have some.
    pub(super) fn postings_of_all(&self, keys: Keys, positions: Range<Position>) -> Postings<'_> {
        let positions = positions.start..positions.end.min(self.end() + 1);
        Postings { store: self, keys, positions, times: None, ready: Vec::new().into_iter() }
    }

    pub(super) fn look_up(
        &self,
        segment: &SealedSegment,
        key: u64,
        range: Range<Position>,
        most: usize,
    ) -> Result<(usize, Vec<Position>)> {
        segment.look_up((&self.disk, &self.lists), key, range, most)
    }
}

/// Ascending. It holds no lock between its steps.
pub(super) struct Postings<'a> {
    store: &'a Store,
    keys: Keys,
    /// Those that have not been looked at.
    positions: Range<Position>,
    times: Option<Range<Time>>,
    ready: std::vec::IntoIter<Position>,
}

impl Postings<'_> {
    /// For a stream's key: segments that have none of its events at these times are passed over.
    pub fn around(self, times: Range<Time>) -> Self {
        Self { times: Some(times), ..self }
    }

    fn is_in_time(&self, extents: &Extents) -> bool {
        let extent = || extents.get(self.keys.first()?);
        self.times.as_ref().is_none_or(|times| extent().is_some_and(|extent| extent.overlaps(times)))
    }

    fn fill(&mut self) -> Result<()> {
        let (state, Range { start, end }) = (self.store.state(), self.positions.clone());
        let later = &state.sealed[state.sealed.partition_point(|segment| segment.end <= start)..];
        let mut within = later.iter().take_while(|segment| segment.first < end);
        let segment = within.find(|segment| {
            self.keys.iter().all(|key| segment.may_have(*key)) && self.is_in_time(&segment.extents)
        });
        let (found, next) = match segment.cloned() {
            Some(segment) => {
                drop(state);
                (self.in_sealed(&segment)?, segment.end)
            }
            None => self.in_open(&state.open),
        };
        (self.ready, self.positions.start) = (found.into_iter(), next);
        Ok(())
    }

    fn in_sealed(&self, segment: &SealedSegment) -> Result<Vec<Position>> {
        let look_up = |key, range, most| self.store.look_up(segment, key, range, most);
        let mut counts: SmallVec<[(usize, u64); 6]> = SmallVec::new();
        for key in &self.keys {
            let count = if self.keys.len() > 1 { look_up(*key, 0..Position::MAX, 0)?.0 } else { 0 };
            counts.push((count, *key));
        }
        counts.sort_unstable();
        let Some(((_, rarest), others)) = counts.split_first() else { return Ok(Vec::new()) };
        let (_, mut found) = look_up(*rarest, self.positions.clone(), usize::MAX)?;
        for (count, key) in others {
            if *count > POSTINGS_PER_EVENT * found.len() {
                break;
            }
            let (_, with_key) = look_up(*key, self.positions.clone(), usize::MAX)?;
            let mut with_key = with_key.into_iter().peekable();
            found.retain(|position| {
                while with_key.next_if(|other| other < position).is_some() {}
                with_key.peek() == Some(position)
            });
        }
        Ok(found)
    }

    /// Gives also where to go on.
    fn in_open(&self, open: &OpenSegment) -> (Vec<Position>, Position) {
        let with = |key: &u64| open.positions(*key, self.positions.clone());
        let rarest =
            self.keys.iter().min_by_key(|key| with(key).len()).filter(|_| self.is_in_time(&open.extents));
        let mut found: Vec<Position> = rarest.into_iter().flat_map(with).take(MOST_FROM_OPEN).collect();
        let next = found.get(MOST_FROM_OPEN - 1).map_or(self.positions.end, |last| last + 1);
        for key in self.keys.iter().filter(|key| Some(*key) != rarest) {
            found.retain(|position| open.positions(*key, *position..position + 1).len() > 0);
        }
        (found, next)
    }
}

impl Iterator for Postings<'_> {
    type Item = Result<Position>;

    fn next(&mut self) -> Option<Self::Item> {
        while self.ready.len() == 0 && !self.positions.is_empty() {
            if let Err(error) = self.fill() {
                self.positions = 0..0;
                return Some(Err(error));
            }
        }
        self.ready.next().map(Ok)
    }
}
