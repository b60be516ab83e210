//! Reads the events that stand in the order of time, however they lie in the log.
//!
//! The index narrows a search to the events that it may want. Their times are read and sorted, a portion at a time so that
//! the memory is bounded, and then the events are read in that order.

use std::ops::{Range, RangeInclusive};

use bdpl_event::{Stamp, Term, Time};
use foldhash::HashMap;
use itertools::Itertools;

use super::reading::Reader;
use super::{Store, StreamState};
use crate::error::Result;
use crate::index::{Extents, key, keys_between, of_made};
use crate::pack::Timing;
use crate::{Position, Stored};

/// How many events are sorted at a time.
const PORTION: usize = 1 << 19;
/// Events that have been read for their times are kept up to this size, so as to be read only once.
const MOST_KEPT_BYTES: usize = 32 << 20;
/// Going through this many postings takes about as long as reading one event.
const POSTINGS_PER_EVENT: usize = 100;

#[derive(Clone, Debug)]
pub struct Search {
    pub streams: Vec<Term>,
    pub subject: Subject,
    /// The times by which the subject is ordered.
    pub times: RangeInclusive<Time>,
    pub positions: Range<Position>,
    /// The streams' start offsets count as they were at this position.
    pub start_offsets_at: Position,
}

#[derive(Clone, Debug)]
pub enum Subject {
    /// Events by their stamps. With terms, those that have none that joins with one of them may be left out.
    Events(Option<Vec<Term>>),
    /// Events by their arrival. The result of a query with `TIME arrival` counts as having arrived when it was made.
    Arrivals,
    /// The results of the query with this id, by when they were made. With repair keys, only those that have one of them.
    Results(Term, Option<Vec<u64>>),
    /// The results in format 1, by their stamps.
    UnstampedResults,
}

struct Ordered<'a> {
    store: &'a Store,
    search: Search,
    streams: HashMap<Term, StreamState>,
    /// The position after the log's end when the search began.
    end: Position,
    reader: Reader<'a>,
    /// The portion at hand, with the next event last.
    portion: Vec<Item>,
    /// The last event of the portions so far, if there may be more.
    last: Option<(Stamp, Position)>,
    has_more: bool,
}

struct Item {
    order: (Stamp, Position),
    stored: Option<Box<Stored>>,
}

/// What a search needs to know of one segment of the index.
struct Segment {
    positions: Range<Position>,
    has_repair_keys: bool,
    /// Those of the search's streams.
    extents: Extents,
}

impl Store {
    /// Gives each event with its place in the order. Retractions are left out, and so is what has been retracted.
    pub fn in_order(&self, mut search: Search) -> impl Iterator<Item = Result<(Stamp, Stored)>> + use<'_> {
        let end = self.end() + 1;
        search.positions.end = search.positions.end.min(end);
        let streams = search.streams.iter().map(|stream| (stream.clone(), self.stream(stream))).collect();
        let wanted = search.streams.clone();
        let has_more = !search.times.is_empty();
        let reader = self.far_reader(move |stream| wanted.contains(stream));
        let mut ordered =
            Ordered { store: self, search, streams, end, reader, portion: Vec::new(), last: None, has_more };
        std::iter::from_fn(move || ordered.next().transpose())
    }

    fn segments(&self, positions: &Range<Position>, streams: &[u64]) -> Vec<Segment> {
        let state = self.state();
        let sealed = state
            .sealed
            .iter()
            .map(|sealed| (sealed.first..sealed.end, sealed.has_repair_keys, &sealed.extents));
        let mut segments = Vec::new();
        for (own, has_repair_keys, all) in
            sealed.chain([(state.open.first..positions.end, true, &state.open.extents)])
        {
            let positions = own.start.max(positions.start)..own.end.min(positions.end);
            if !positions.is_empty() {
                let extents = streams.iter().filter_map(|key| Some((*key, *all.get(key)?))).collect();
                segments.push(Segment { positions, has_repair_keys, extents });
            }
        }
        segments
    }

    /// Gives the positions within one segment that have a key of each clause, and maybe others that have one of the first.
    fn select(&self, positions: &Range<Position>, clauses: Vec<Vec<u64>>) -> Result<Vec<Position>> {
        let mut counted = Vec::new();
        for keys in clauses {
            let mut present = Vec::new();
            let mut sum = 0;
            for key in keys {
                let count = self.count_key(key, positions.clone())?;
                present.extend((count > 0).then_some(key));
                sum += count;
            }
            if sum == 0 {
                return Ok(Vec::new());
            }
            counted.push((sum, present));
        }
        counted.sort_unstable();
        let mut found: Option<Vec<Position>> = None;
        for (count, keys) in counted {
            if found.as_ref().is_some_and(|found| count > POSTINGS_PER_EVENT * found.len()) {
                break;
            }
            let mut own: Vec<Position> =
                keys.into_iter().flat_map(|key| self.postings(key, positions.clone())).try_collect()?;
            own.sort_unstable();
            own.dedup();
            if let Some(found) = &found {
                own.retain(|position| found.binary_search(position).is_ok());
            }
            found = Some(own);
        }
        Ok(found.unwrap_or_default())
    }

    /// How many of these positions within one segment have the key.
    fn count_key(&self, key: u64, positions: Range<Position>) -> Result<usize> {
        let state = self.state();
        let Some(segment) =
            state.sealed.get(state.sealed.partition_point(|segment| segment.end <= positions.start))
        else {
            return Ok(state.open.positions(key, positions).len());
        };
        if !segment.may_have(key) {
            return Ok(0);
        }
        let segment = segment.clone();
        drop(state);
        Ok(self.look_up(&segment, key, positions, 0)?.0)
    }
}

impl Subject {
    /// Gives an event's place in the order, unless it has none there.
    fn order_of(
        &self,
        Timing { time, stamp, made, is_by_arrival }: Timing,
        arrival: Time,
        position: Position,
    ) -> Option<Stamp> {
        Some(match (self, stamp, made) {
            (Self::Results(..), _, made) => Stamp::of_input(made?, position),
            (Self::Arrivals, Some(stamp), Some(made)) if is_by_arrival => stamp.at(made),
            (Self::Arrivals, ..) => Stamp::of_input(arrival, position),
            (Self::Events(_) | Self::UnstampedResults, stamp, _) => {
                stamp.unwrap_or(Stamp::of_input(time, position))
            }
        })
    }

    /// Gives the clauses that the events of a segment with these times meet, or `None` if the segment has no such event.
    fn clauses(&self, segment: &Segment, times: &Range<Time>) -> Option<Vec<Vec<u64>>> {
        // The time of a stamp may be just before that of its event.
        let around = times.start..Time(times.end.0 + 1);
        let spans = || keys_between([around.start, around.end]);
        let extents = || segment.extents.values();
        let mut clauses = Vec::new();
        match self {
            Self::Arrivals => {}
            Self::Results(query, keys) if segment.has_repair_keys => {
                clauses.push(match keys {
                    Some(keys) => keys.iter().map(|own| key::of_results(query, Some(*own))).collect(),
                    None => vec![key::of_results(query, None)],
                });
                clauses.push(spans().into_iter().map(of_made).collect());
            }
            Self::Results(..) => return None,
            _ if !extents().any(|extent| extent.overlaps(&around)) => return None,
            Self::UnstampedResults => {
                clauses.push(vec![if segment.has_repair_keys { key::UNSTAMPED } else { key::DERIVED }])
            }
            Self::Events(terms) if segment.has_repair_keys => {
                clauses.extend(terms.iter().map(|terms| terms.iter().map(key::of_value).collect()));
                if !extents().all(|extent| extent.is_within(&around)) {
                    clauses.push(spans());
                }
            }
            Self::Events(_) => {}
        }
        if extents().any(|extent| extent.overlaps(&(around.start..Time::FOREVER))) {
            for clause in &mut clauses {
                clause.push(key::OFFLOADED);
            }
        }
        clauses.push(segment.extents.keys().copied().collect());
        Some(clauses)
    }

    fn wants(&self, stored: &Stored) -> bool {
        let derivation = stored.logged.derivation.as_ref();
        match self {
            Self::Events(_) | Self::Arrivals => true,
            Self::Results(query, keys) => derivation.is_some_and(|of| {
                of.query == *query
                    && keys.as_ref().is_none_or(|keys| of.key.is_some_and(|key| keys.contains(&key)))
            }),
            Self::UnstampedResults => derivation.is_some_and(|of| of.made.is_none()),
        }
    }
}

impl Ordered<'_> {
    fn next(&mut self) -> Result<Option<(Stamp, Stored)>> {
        loop {
            let Some(Item { order: (stamp, position), stored }) = self.portion.pop() else {
                if !std::mem::take(&mut self.has_more) {
                    return Ok(None);
                }
                self.read_portion()?;
                continue;
            };
            let stored = match stored {
                Some(stored) => Some(*stored),
                None => self.reader.event(position)?,
            };
            if let Some(stored) = stored
                && self.is_wanted(&stored)?
            {
                return Ok(Some((stamp, stored)));
            }
        }
    }

    fn is_wanted(&self, stored: &Stored) -> Result<bool> {
        let Stored { position, logged, .. } = stored;
        let stream = logged.event.stream();
        let Some(state) = self.streams.get(stream) else { return Ok(false) };
        if logged.is_retraction
            || *position < state.start_offset_at(self.search.start_offsets_at)
            || !self.search.subject.wants(stored)
        {
            return Ok(false);
        }
        let retractions = state.retractions_of(*position, self.end);
        Ok(!self.store.has_retraction(stream, logged.event.id(), retractions)?)
    }

    fn read_portion(&mut self) -> Result<()> {
        let Search { subject, times, positions, start_offsets_at, .. } = &self.search;
        let mut times =
            self.last.as_ref().map_or(*times.start(), |(stamp, _)| stamp.time)..Time(times.end().0 + 1);
        let kept_from = self.streams.values().map(|state| state.start_offset_at(*start_offsets_at)).min();
        let mut positions = positions.start.max(kept_from.unwrap_or(0))..positions.end;
        if matches!(subject, Subject::Arrivals) {
            positions.start = positions.start.max(self.store.position_at(Time(times.start.0 - 1))?);
        }
        let streams = Vec::from_iter(self.streams.keys().map(key::of_stream));
        let mut bound = None;
        let mut kept_bytes = 0;
        for segment in self.store.segments(&positions, &streams) {
            let Some(clauses) = subject.clauses(&segment, &times) else { continue };
            for position in self.store.select(&segment.positions, clauses)? {
                let mut stored = None;
                let (timing, arrival) = match kept_bytes > MOST_KEPT_BYTES {
                    true if let Some(timing) = self.reader.timing(position)? => timing,
                    _ => {
                        let Some(event) = self.reader.event(position)? else { continue };
                        let timing = (Timing::of(&event.logged), event.arrival);
                        stored = (kept_bytes <= MOST_KEPT_BYTES).then(|| Box::new(event));
                        timing
                    }
                };
                let Some(stamp) = subject.order_of(timing, arrival, position) else { continue };
                let order = (stamp, position);
                let is_new = self.last.as_ref().is_none_or(|last| order > *last);
                if is_new
                    && times.contains(&order.0.time)
                    && bound.as_ref().is_none_or(|bound| order < *bound)
                {
                    kept_bytes += stored.as_ref().map_or(0, |stored| stored.logged.event.footprint());
                    self.portion.push(Item { order, stored });
                }
            }
            if self.portion.len() > PORTION {
                self.portion.sort_by(|a, b| a.order.cmp(&b.order));
                let first_left = self.portion.drain(PORTION..).next().map(|item| item.order);
                times.end = first_left.as_ref().map_or(times.end, |(stamp, _)| Time(stamp.time.0 + 1));
                bound = first_left;
            }
        }
        self.portion.sort_by(|a, b| b.order.cmp(&a.order));
        self.has_more = bound.is_some();
        self.last = self.portion.first().map(|item| item.order.clone());
        Ok(())
    }
}
