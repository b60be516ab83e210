//! Gives the room of events back that another store keeps, and brings them back.
//!
//! Such a record is replaced by a stub that tells only the stream at each position. A segment's index then keeps the
//! positions of streams and of derived events, but none of the stubs' terms.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Weak};

use bdpl_event::{Term, Time};

use super::Store;
use super::reading::Reader;
use crate::batch::survey;
use crate::disk::{Table, Writes};
use crate::entry::{Head, Sort};
use crate::error::{Result, StoreError};
use crate::index::IdKey;
use crate::index::{IdLine, encode_lines, key, lines_on};
use crate::{Content, Entry, Offloaded, Position, Record, Stored};

/// The stores that keep copies of streams.
pub trait Archive: Send + Sync {
    /// The events at these positions of a stream, ascending, without those that the store does not have.
    fn events(&self, stream: &Term, positions: &[Position]) -> Result<Vec<Stored>>;

    /// Tells the archive that an event is missing there, and gives the error for its reader.
    fn report_missing(&self, stream: &Term, position: Position) -> StoreError;

    /// Below this, no store has events of the stream left to delete. Until then, the log must tell their positions.
    fn deleted_below(&self, stream: &Term) -> Position;
}

/// A stretch of the log whose index is written.
#[derive(Clone, Debug)]
pub struct Segment {
    pub positions: Range<Position>,
    /// Of its last record.
    pub arrival: Time,
}

impl Store {
    /// Names this log among all. A restored backup has another.
    pub fn identity(&self) -> &str {
        &self.identity
    }

    pub fn attach(&self, archive: Weak<dyn Archive>) {
        let _ = self.archive.set(archive);
    }

    pub(super) fn archive(&self) -> Option<Arc<dyn Archive>> {
        self.archive.get()?.upgrade()
    }

    /// The positions of a stream's events that have not been swept away, also below its start offset.
    pub fn positions(
        &self,
        stream: &Term,
        within: Range<Position>,
    ) -> impl Iterator<Item = Result<Position>> + use<'_> {
        self.postings(key::of_stream(stream), within)
    }

    /// The events at those positions, wherever they are kept.
    pub fn events_of(
        &self,
        stream: &Term,
        within: Range<Position>,
    ) -> impl Iterator<Item = Result<Stored>> + use<'_> {
        self.far_reader(|_| true).events_at(self.positions(stream, within))
    }

    /// The stream of the event at a position, with no look at another store.
    pub fn stream_at(&self, position: Position) -> Result<Option<Term>> {
        self.reader().stream_at(position)
    }

    /// The events at those of the positions that the log itself has.
    pub fn local_events(&self, positions: &[Position]) -> Result<Vec<Stored>> {
        self.reader().events_at(positions.iter().copied().map(Ok)).collect()
    }

    /// Those of the copies that are of this log's events. A copy of the data folder gives the same positions to other
    /// events, but not in the same nanosecond, and even a stub has the time of its arrival.
    pub fn logged_among(&self, copies: Vec<Stored>) -> Result<Vec<Stored>> {
        let mut record: Option<(Range<Position>, Time)> = None;
        let mut logged = Vec::new();
        for copy in copies {
            if record.as_ref().is_none_or(|(positions, _)| !positions.contains(&copy.position)) {
                record = self.events_record_at(copy.position)?;
            }
            if record.as_ref().is_some_and(|(_, arrival)| *arrival == copy.arrival) {
                logged.push(copy);
            }
        }
        Ok(logged)
    }

    /// The positions and the arrival of the record with this position, if it is of events or a stub.
    fn events_record_at(&self, position: Position) -> Result<Option<(Range<Position>, Time)>> {
        let Some(record) = self.disk.read(position, 0)?.pop() else { return Ok(None) };
        let (head, _) = Head::of(&record)?;
        let positions = head.first(record.last)?..record.last + 1;
        let is_of_events = matches!(head.sort, Sort::Events { .. } | Sort::Offloaded { .. });
        Ok((is_of_events && positions.contains(&position)).then_some((positions, Time(head.arrival))))
    }

    /// The position, the arrival with the time, and the size of each event of a stream. An event that its store has lost is given the
    /// average size, so that retention can pass it.
    pub(super) fn sizes<'a>(
        &'a self,
        stream: &'a Term,
        within: Range<Position>,
    ) -> impl Iterator<Item = Result<(Position, [Time; 2], u64)>> + use<'a> {
        let kept = self.stream(stream).kept;
        let mut reader = self.reader();
        let mut ahead = ReadAhead::default();
        let mut size_at = move |position: Position| {
            let mut stored = reader.event(position)?;
            let is_offloaded = stored.is_none() && reader.stream_at(position)?.as_ref() == Some(stream);
            if is_offloaded {
                stored = ahead.find(self, stream, position)?;
            }
            Ok(match stored {
                Some(Stored { arrival, logged, .. }) if logged.event.stream() == stream => {
                    Some((position, [arrival, logged.event.time()], logged.event.text_len() as u64))
                }
                None if is_offloaded => self
                    .events_record_at(position)?
                    .map(|(_, arrival)| (position, [arrival; 2], kept.bytes.div_ceil(kept.events.max(1)))),
                _ => None,
            })
        };
        self.positions(stream, within).filter_map(move |position| position.and_then(&mut size_at).transpose())
    }

    /// Whether the indexes were built anew at this start, and so lack the ids of offloaded events.
    pub fn has_rebuilt_indexes(&self) -> bool {
        self.options.accepts_damage
    }

    /// Adds the ids of offloaded events to an index that was built anew.
    pub fn restore_ids(&self, events: &[Stored]) -> Result<()> {
        let _alone = self.finish_sealing()?;
        let mut by_id: BTreeMap<IdKey, Vec<IdLine>> = BTreeMap::new();
        for stored in events {
            let (_, identities) = survey(&Content::Events(vec![stored.logged.clone()]), None);
            for identity in identities {
                let time = stored.logged.event.time().0 as u64;
                let line = IdLine { position: stored.position, digest: identity.digest, time };
                by_id.entry(identity.id).or_default().push(line);
            }
        }
        let mut writes = Writes::new();
        for (id, mut lines) in by_id {
            lines.extend(lines_on(&self.disk, &id)?);
            lines.sort_by_key(|line| line.position);
            lines.dedup_by_key(|line| line.position);
            writes.push((Table::Ids, id.into(), Some(encode_lines(&lines).into())));
        }
        self.disk.write(writes)
    }

    /// The first sealed segment that has an event of the stream at `from` or later, and the position of its last there.
    pub fn sealed_with(&self, stream: &Term, from: Position) -> Result<Option<(Segment, Position)>> {
        let (key, sealed) = (key::of_stream(stream), self.written_segments()?);
        let later = &sealed[sealed.partition_point(|segment| segment.end <= from)..];
        let found = later
            .iter()
            .find_map(|segment| Some((segment.first..segment.end, segment.extents.get(&key)?.last)));
        let Some((positions, last)) = found else { return Ok(None) };
        let Some(record) = self.disk.read(positions.end - 1, 0)?.pop() else { return Ok(None) };
        Ok(Some((Segment { positions, arrival: Time(Head::of(&record)?.0.arrival) }, last)))
    }

    /// Replaces each record of a segment by a stub, if all its events are `kept_elsewhere`.
    pub fn offload(&self, segment: &Segment, kept_elsewhere: impl Fn(&Term, Position) -> bool) -> Result<()> {
        self.rewrite(segment, |entry| {
            // The index must go on telling what has been retracted.
            let is_kept = entry.events().all(|(position, logged)| {
                !logged.is_retraction && kept_elsewhere(logged.event.stream(), position)
            });
            let Content::Events(events) = &entry.content else { return Ok(None) };
            Ok(is_kept.then(|| vec![Entry { content: Content::Offloaded(Offloaded::of(events)), ..*entry }]))
        })
    }

    /// Puts the events of each stub in a segment back, if it has any of the stream.
    pub fn bring_back(&self, segment: &Segment, stream: &Term) -> Result<()> {
        let mut reader = self.far_reader(|_| true);
        self.rewrite(segment, |entry| match &entry.content {
            Content::Offloaded(offloaded) if offloaded.streams().any(|known| known == stream) => {
                reader.fill_in(entry).map(Some)
            }
            _ => Ok(None),
        })
    }

    /// `change` gives the entries that take the place of one, if any do.
    fn rewrite(
        &self,
        segment: &Segment,
        mut change: impl FnMut(&Entry) -> Result<Option<Vec<Entry>>>,
    ) -> Result<()> {
        let deletions = self.deletions.lock();
        if deletions.holds > 0 {
            return Err(StoreError::BackupRunning);
        }
        let (records, positions) = (self.disk.records()?, &segment.positions);
        if records.is_growing_at(positions.end - 1) {
            self.roll(&records)?;
        }
        // The indexes cannot be made again from a stub.
        drop(self.finish_sealing()?);
        self.disk.sync()?;
        records.rewrite(positions.clone(), &mut |record| {
            let changed =
                if positions.contains(&record.last) { change(&Entry::from_record(&record)?)? } else { None };
            let Some(entries) = changed else { return Ok(vec![record]) };
            let new: Vec<Record> =
                entries.iter().map(|entry| entry.to_record(&entry.content.pack())).collect();
            let size: usize = new.iter().map(|record| record.bytes.len()).sum();
            self.check_space(size > record.bytes.len(), size).map(|()| new)
        })?;
        self.index_anew(positions.start, |entry| vec![entry])
    }
}

impl Reader<'_> {
    /// The events of a stub that it wants and that are still there, as one entry for each run of positions.
    pub fn fill_in(&mut self, stub: &Entry) -> Result<Vec<Entry>> {
        let mut entries: Vec<Entry> = Vec::new();
        for position in stub.first..=stub.last() {
            let Some(Stored { logged, arrival, .. }) = self.event(position)? else { continue };
            match entries
                .last_mut()
                .filter(|entry| entry.last() + 1 == position)
                .map(|entry| &mut entry.content)
            {
                Some(Content::Events(events)) => events.push(logged),
                _ => entries.push(Entry { first: position, arrival, content: Content::Events(vec![logged]) }),
            }
        }
        Ok(entries)
    }
}

/// The next events of one stream, from the store that keeps it.
#[derive(Default)]
pub(super) struct ReadAhead {
    asked: Range<Position>,
    events: Vec<Stored>,
    /// Most readers want one event, and some want all.
    count: usize,
}

impl ReadAhead {
    /// `None` if the event has been deleted.
    pub fn event(&mut self, store: &Store, stream: &Term, position: Position) -> Result<Option<Stored>> {
        let found = self.find(store, stream, position)?;
        if found.is_none() && position >= store.stream(stream).start_offset() {
            return Err(archive_for(store, stream)?.report_missing(stream, position));
        }
        Ok(found)
    }

    /// `None` if the other store does not have the event.
    fn find(&mut self, store: &Store, stream: &Term, position: Position) -> Result<Option<Stored>> {
        const MOST_BYTES: u64 = 2 << 20;
        let state = store.stream(stream);
        if !self.asked.contains(&position) {
            let most = (MOST_BYTES * state.kept.events / state.kept.bytes.max(1)).clamp(1, 2000) as usize;
            self.count = (self.count * 8).clamp(1, most);
            let positions: Vec<_> =
                store.positions(stream, position..Position::MAX).take(self.count).collect::<Result<_>>()?;
            self.events = match archive_for(store, stream)?.events(stream, &positions) {
                // Deleting a stream must free its readers from a store that is gone for good.
                Err(_) if position < store.stream(stream).start_offset() => return Ok(None),
                events => events?,
            };
            self.asked = position..positions.last().unwrap_or(&position) + 1;
        }
        let at = self.events.binary_search_by_key(&position, |stored| stored.position);
        Ok(at.ok().map(|at| self.events[at].clone()))
    }
}

fn archive_for(store: &Store, stream: &Term) -> Result<Arc<dyn Archive>> {
    store.archive().ok_or_else(|| StoreError::Offloaded(format!("no partition is known that keeps {stream}")))
}
