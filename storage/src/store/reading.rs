//! Reads the log: entry by entry, or the events that an index points to.

use std::ops::Range;
use std::sync::Arc;

use bdpl_event::{Term, Time};
use foldhash::HashMap;
use itertools::Itertools;

use super::Store;
use super::archive::ReadAhead;
use crate::entry::{Head, Sort};
use crate::error::Result;
use crate::index::{Extents, key};
use crate::pack::{Pack, Timing};
use crate::{Content, Entry, Offloaded, Position, Stored};

/// Which of a stream's events to read.
#[derive(Clone, Debug)]
pub struct Scan {
    pub stream: Term,
    pub positions: Range<Position>,
    pub times: Range<Time>,
}

impl Scan {
    pub fn new(stream: &Term, positions: Range<Position>) -> Self {
        Self { stream: stream.clone(), positions, times: Time::NEVER..Time::FOREVER }
    }
}

impl Store {
    /// The next entries that end after `after` and no later than `until`. None means that there are no more.
    pub fn entries(&self, after: Position, until: Position) -> Result<Vec<Arc<Entry>>> {
        const MOST_FROM_TAIL: usize = 256;
        let until = until.min(self.end());
        if after >= until {
            return Ok(Vec::new());
        }
        let state = self.state();
        if state.tail.front().is_some_and(|oldest| oldest.first <= after + 1) {
            let from_tail = state.tail.range(state.tail.partition_point(|entry| entry.last() <= after)..);
            return Ok(from_tail
                .take_while(|entry| entry.last() <= until)
                .take(MOST_FROM_TAIL)
                .cloned()
                .collect());
        }
        drop(state);
        let records = self.disk.read(after + 1, 512 << 10)?;
        records
            .iter()
            .take_while(|record| record.last <= until)
            .map(|record| Entry::from_record(record).map(Arc::new))
            .collect()
    }

    /// Like [`Store::entries`], but those that another store keeps are fetched, if they are of a stream that is `wanted`.
    /// Gives also the position up to which there are no others.
    pub fn entries_with(
        &self,
        after: Position,
        until: Position,
        wanted: &dyn Fn(&Term) -> bool,
    ) -> Result<(Vec<Arc<Entry>>, Position)> {
        const MOST_FETCHED: u64 = 4096;
        let (mut entries, mut fetched, mut reader) = (Vec::new(), 0, self.far_reader(wanted));
        let found = self.entries(after, until)?;
        let mut reached = if found.is_empty() { until.min(self.end()) } else { after };
        for entry in found {
            reached = entry.last();
            match &entry.content {
                Content::Offloaded(offloaded) if offloaded.streams().any(wanted) => {
                    entries.extend(reader.fill_in(&entry)?.into_iter().map(Arc::new));
                    fetched += entry.content.positions();
                }
                Content::Offloaded(_) => {}
                _ => entries.push(entry),
            }
            if fetched >= MOST_FETCHED {
                break;
            }
        }
        Ok((entries, reached))
    }

    /// Oldest first, and none below the stream's start offset.
    pub fn scan(&self, Scan { stream, positions, times }: Scan) -> impl Iterator<Item = Result<Stored>> {
        let positions = positions.start.max(self.stream(&stream).start_offset())..positions.end;
        let key = key::of_stream(&stream);
        let positions = self.postings(key, positions).around(times.clone());
        let is_wanted = move |stored: &Stored| {
            *stored.logged.event.stream() == stream && times.contains(&stored.logged.event.time())
        };
        self.far_reader(|_| true)
            .events_at(positions)
            .filter(move |stored| stored.as_ref().map_or(true, &is_wanted))
    }

    /// Like [`Store::scan`] up to `end`, for several streams together, each from a position of its own.
    pub fn scan_all(
        &self,
        streams: Vec<(Term, Position)>,
        end: Position,
    ) -> impl Iterator<Item = Result<Stored>> {
        let starts: HashMap<Term, Position> = streams
            .into_iter()
            .map(|(stream, start)| (stream.clone(), start.max(self.stream(&stream).start_offset())))
            .collect();
        // An error comes first. Two streams may share a key, and so their positions.
        let rank = |found: &Result<Position>| found.as_ref().ok().copied();
        let positions = starts
            .iter()
            .map(|(stream, start)| self.postings(key::of_stream(stream), *start..end + 1))
            .kmerge_by(move |a, b| rank(a) < rank(b))
            .dedup_by(move |a, b| rank(a) == rank(b));
        let is_wanted = move |stored: &Stored| {
            starts.get(stored.logged.event.stream()).is_some_and(|start| stored.position >= *start)
        };
        self.far_reader(|_| true)
            .events_at(positions)
            .filter(move |stored| stored.as_ref().map_or(true, &is_wanted))
    }

    /// Those that have had an event after this position. For a recent one, their number does not matter.
    pub fn streams_after(&self, after: Position) -> Vec<Term> {
        let state = self.state();
        let is_recent = state.tail.front().is_some_and(|oldest| oldest.first <= after + 1);
        let recent = state.tail.range(state.tail.partition_point(|entry| entry.last() <= after)..);
        let size = recent.clone().try_fold(0, |size, entry| {
            Some(size + entry.content.positions()).filter(|size| *size < state.streams.len() as u64)
        });
        if is_recent && size.is_some() {
            let events = recent.flat_map(|entry| entry.events()).filter(|(position, _)| *position > after);
            return events.map(|(_, logged)| logged.event.stream()).unique().cloned().collect();
        }
        state
            .streams
            .iter()
            .filter(|(_, state)| state.last > after)
            .map(|(stream, _)| stream.clone())
            .collect()
    }

    /// How many events the stream has from this position on.
    pub fn count(&self, stream: &Term, from: Position) -> Result<u64> {
        self.count_in(stream, from..Position::MAX)
    }

    pub fn count_in(&self, stream: &Term, positions: Range<Position>) -> Result<u64> {
        let (key, from, state) =
            (key::of_stream(stream), positions.start.max(self.stream(stream).start_offset()), self.state());
        let positions = from..positions.end.max(from);
        let mut count = state.open.positions(key, positions.clone()).len();
        let segments: Vec<_> = state
            .sealed
            .iter()
            .filter(|segment| segment.end > from && segment.first < positions.end)
            .filter(|segment| segment.extents.contains_key(&key))
            .cloned()
            .collect();
        drop(state);
        for segment in segments {
            count += self.look_up(&segment, key, positions.clone(), 0)?.0;
        }
        Ok(count as u64)
    }

    /// The position after which the stream has its latest `count` events, or all that it keeps.
    pub fn position_before_last(&self, stream: &Term, count: u64) -> Result<Position> {
        let state = self.stream(stream);
        let (mut low, mut high, mut wanted) = (state.start_offset().max(1), state.last + 1, count);
        // From the end, in widening strides, so that older segments are not read.
        let mut stride = count.max(1);
        while low + 1 < high {
            let middle = high - stride.min((high - low) / 2);
            match self.count_in(stream, middle..high)? {
                found if found >= wanted => low = middle,
                found => (high, wanted, stride) = (middle, wanted - found, stride.saturating_mul(2)),
            }
        }
        Ok(low - 1)
    }

    /// The derived events at these positions, oldest first. Of those that another store keeps, only the `wanted` streams.
    pub fn derived<'a>(
        &'a self,
        positions: Range<Position>,
        wanted: &'a dyn Fn(&Term) -> bool,
    ) -> impl Iterator<Item = Result<Stored>> + use<'a> {
        self.far_reader(wanted).events_at(self.postings(key::DERIVED, positions))
    }

    /// The last position that had arrived by this time.
    pub fn position_at(&self, time: Time) -> Result<Position> {
        let (mut low, mut high) = (0, self.end());
        while low < high {
            let middle = low + (high - low).div_ceil(2);
            match self.disk.read(middle, 0)?.first() {
                Some(record) if Head::of(record)?.0.arrival <= time.0 => low = record.last,
                _ => high = middle - 1,
            }
        }
        Ok(low)
    }

    /// A position up to which no event of these streams, or with `None` of any, has this time or a later one.
    pub fn position_before(&self, time: Time, streams: Option<&[Term]>) -> Position {
        let (state, times) = (self.state(), time..Time::FOREVER);
        let has_later = |extents: &Extents| match streams {
            Some(streams) => streams
                .iter()
                .filter_map(|stream| extents.get(&key::of_stream(stream)))
                .any(|extent| extent.overlaps(&times)),
            None => extents.values().any(|extent| extent.overlaps(&times)),
        };
        state
            .sealed
            .iter()
            .find(|segment| has_later(&segment.extents))
            .map_or(state.open.first, |segment| segment.first)
            - 1
    }

    /// It passes over the events that another store keeps.
    pub(super) fn reader(&self) -> Reader<'_> {
        self.far_reader(|_| false)
    }

    pub(super) fn far_reader<'a>(&'a self, fetches: impl Fn(&Term) -> bool + 'a) -> Reader<'a> {
        Reader {
            store: self,
            positions: 0..0,
            at_hand: AtHand::Nothing,
            fetches: Box::new(fetches),
            ahead: HashMap::default(),
        }
    }
}

/// Gives events by position. It keeps the last record, so that neighbours cost little.
pub(super) struct Reader<'a> {
    store: &'a Store,
    positions: Range<Position>,
    at_hand: AtHand,
    /// The streams whose events it fetches, where another store keeps them.
    fetches: Box<dyn Fn(&Term) -> bool + 'a>,
    ahead: HashMap<Term, ReadAhead>,
}

enum AtHand {
    Entry(Arc<Entry>),
    Pack(Pack, Time),
    Offloaded(Offloaded),
    /// The positions are trimmed, or hold no event.
    Nothing,
}

impl Reader<'_> {
    pub fn events_at(
        mut self,
        positions: impl Iterator<Item = Result<Position>>,
    ) -> impl Iterator<Item = Result<Stored>> {
        positions.filter_map(move |position| position.and_then(|position| self.event(position)).transpose())
    }

    pub fn stream_at(&mut self, position: Position) -> Result<Option<Term>> {
        let number = self.go_to(position)?;
        match &self.at_hand {
            AtHand::Offloaded(offloaded) => Ok(offloaded.stream_of(number).cloned()),
            _ => Ok(self.event(position)?.map(|stored| stored.logged.event.stream().clone())),
        }
    }

    /// Gives the position's number in its record.
    fn go_to(&mut self, position: Position) -> Result<usize> {
        if !self.positions.contains(&position) {
            (self.positions, self.at_hand) = self.fetch(position)?;
        }
        Ok((position - self.positions.start) as usize)
    }

    /// Gives the times of the event at a position, and its arrival, unless only the whole event can be had.
    pub fn timing(&mut self, position: Position) -> Result<Option<(Timing, Time)>> {
        let number = self.go_to(position)?;
        match &self.at_hand {
            AtHand::Pack(pack, arrival) => Ok(Some((pack.timing(number)?, *arrival))),
            _ => Ok(None),
        }
    }

    pub fn event(&mut self, position: Position) -> Result<Option<Stored>> {
        let number = self.go_to(position)?;
        Ok(match &mut self.at_hand {
            AtHand::Entry(entry) => entry.events().nth(number).map(|(_, logged)| Stored {
                position,
                arrival: entry.arrival,
                logged: logged.clone(),
            }),
            AtHand::Pack(pack, arrival) => {
                Some(Stored { position, arrival: *arrival, logged: pack.event(number)? })
            }
            AtHand::Offloaded(offloaded) => {
                match offloaded.stream_of(number).filter(|stream| (self.fetches)(stream)) {
                    Some(stream) => {
                        self.ahead.entry(stream.clone()).or_default().event(self.store, stream, position)?
                    }
                    None => None,
                }
            }
            AtHand::Nothing => None,
        })
    }

    fn fetch(&self, position: Position) -> Result<(Range<Position>, AtHand)> {
        let state = self.store.state();
        let in_tail = state.tail.get(state.tail.partition_point(|entry| entry.last() < position));
        if let Some(entry) =
            in_tail.filter(|entry| entry.first <= position && !matches!(entry.content, Content::Offloaded(_)))
        {
            return Ok((entry.first..entry.last() + 1, AtHand::Entry(entry.clone())));
        }
        drop(state);
        let Some(record) = self.store.disk.read(position, 0)?.pop() else {
            return Ok((position..position + 1, AtHand::Nothing));
        };
        let (head, pack) = Head::of(&record)?;
        Ok(match (head.first(record.last)?, head.sort) {
            (first, _) if first > position => (position..first, AtHand::Nothing),
            (first, Sort::Events { .. }) => {
                let (start, arrival) = (record.bytes.len() - pack.len(), Time(head.arrival));
                (first..record.last + 1, AtHand::Pack(Pack::at(start, record.bytes)?, arrival))
            }
            (first, Sort::Offloaded { .. })
                if let Content::Offloaded(offloaded) = Entry::from_record(&record)?.content =>
            {
                (first..record.last + 1, AtHand::Offloaded(offloaded))
            }
            _ => (position..position + 1, AtHand::Nothing),
        })
    }
}
