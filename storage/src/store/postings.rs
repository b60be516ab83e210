//! The positions that have a key, or several, across the log's segments.

use std::ops::Range;

use bdpl_event::Time;
use smallvec::SmallVec;

use super::Store;
use crate::Position;
use crate::error::Result;
use crate::index::{Extents, SealedSegment};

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
                (
                    segment.with_all((&self.store.disk, &self.store.lists), &self.keys, start..end)?,
                    segment.end,
                )
            }
            None if self.is_in_time(&state.open.extents) => state.open.with_all(&self.keys, start..end),
            None => (Vec::new(), end),
        };
        (self.ready, self.positions.start) = (found.into_iter(), next);
        Ok(())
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
