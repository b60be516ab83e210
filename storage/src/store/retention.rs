//! Raises the streams' start offsets, which readers obey at once, and later deletes what lies below them.

use std::sync::Arc;

use bdpl_event::{Span, Term, Time};
use foldhash::HashMap;

use super::Store;
use crate::error::{Result, StoreError};
use crate::index::key;
use crate::{Condition, Content, Counters, Entry, Position, Receipt, WriteBatch};

/// How much of a stream is kept. With neither bound, all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// Since an event's arrival.
    pub age: Option<Span>,
    /// Of the events' text, with IRIs in full.
    pub bytes: Option<u64>,
}

#[derive(Default)]
pub(super) struct Deletions {
    /// The bytes that were deleted since room was last given back to the file system.
    pub bytes: u64,
    /// The number of backups under way. Nothing is deleted while there is one.
    pub holds: usize,
}

/// Keeps all records in the log until it is dropped. It is no lock, so a slow client makes no thread wait.
pub(super) struct DeletionHold<'a>(&'a Store);

impl Drop for DeletionHold<'_> {
    fn drop(&mut self) {
        self.0.deletions.lock().holds -= 1;
    }
}

impl Store {
    pub(super) fn hold_deletions(&self) -> DeletionHold<'_> {
        self.deletions.lock().holds += 1;
        DeletionHold(self)
    }

    /// Raises the stream's start offset past its oldest events, until the rest are within bounds. `warn` is told the new start offset first.
    pub fn expire(
        &self,
        stream: &Term,
        retention: Retention,
        now: Time,
        warn: impl FnOnce(Position),
    ) -> Result<()> {
        if retention == Retention::default() {
            return Ok(());
        }
        let (state, mut dropped, mut below) = (self.stream(stream), Counters::default(), 0);
        let mut lost = Time::NEVER;
        for size in self.sizes(stream, state.start_offset()..state.last + 1) {
            let (position, [arrival, time], bytes) = size?;
            let is_too_much =
                retention.bytes.is_some_and(|most| state.kept.bytes.saturating_sub(dropped.bytes) > most);
            if !is_too_much && retention.age.is_none_or(|age| arrival + age >= now) {
                break;
            }
            dropped = Counters { events: dropped.events + 1, bytes: dropped.bytes + bytes };
            below = position + 1;
            // One event with a wrong year must not end all repairs.
            lost = lost.max(time.min(arrival));
        }
        if dropped.events > 0 && self.stream(stream).start_offset() == state.start_offset() {
            warn(below);
            let unchanged = Condition::StartOffset(stream.text().to_owned(), state.start_offset());
            match self.commit(
                WriteBatch::default().start_offset(stream, Some((below, dropped, lost))).only_if([unchanged]),
            ) {
                // Another thread or node has raised it meanwhile.
                Err(StoreError::Unmet) => {}
                outcome => drop(outcome?),
            }
        }
        Ok(())
    }

    /// Raises the stream's start offset past all its events, together with the changes in `with`.
    pub fn empty(&self, stream: &Term, with: WriteBatch) -> Result<Receipt> {
        self.commit(with.start_offset(stream, None))
    }

    /// Deletes what no one can read any more, if all readers of the log have come to `safe` for good. That is a record
    /// whose events are all below their start offsets, a tick, and a catalog entry or a start offset that a later one replaced.
    pub fn sweep(&self, safe: Position) -> Result<()> {
        let Some(mut deletions) = self.deletions.try_lock() else { return Ok(()) };
        if deletions.holds > 0 {
            return Ok(());
        }
        let deleted = &mut deletions.bytes;
        let streams = self.streams();
        let archive = self.archive();
        let deleted_elsewhere =
            |stream| archive.as_ref().map_or(Position::MAX, |archive| archive.deleted_below(stream));
        let start_offsets: HashMap<&Term, Position> = streams
            .iter()
            .map(|(stream, state)| (stream, state.start_offset_at(safe + 1).min(deleted_elsewhere(stream))))
            .collect();
        for (stream, state) in streams.iter().filter(|(stream, state)| state.swept < start_offsets[stream]) {
            let is_gone = |entry: &Entry| {
                entry.streams().all(|(position, stream)| {
                    start_offsets.get(stream).is_some_and(|start_offset| position < *start_offset)
                })
            };
            *deleted +=
                self.trim_where(key::of_stream(stream), state.swept..start_offsets[stream], is_gone)?;
            // This is saved with the stream's next change. Until then, a restart only sweeps the same again.
            self.change_state(|state| {
                let Some(known) = state.streams.get_mut(stream) else { return };
                known.swept = start_offsets[stream];
                known.start_offsets.drain(
                    ..known
                        .start_offsets
                        .partition_point(|start_offset| start_offset.0 <= safe)
                        .saturating_sub(1),
                );
            });
        }
        *deleted += self.sweep_segments(safe)?;

        let (size, (free, _)) = (self.disk.size()?, self.disk.space()?);
        if *deleted > (size / 3).max(8 << 20) && free > size.saturating_sub(*deleted) {
            self.disk.compact()?;
            *deleted = 0;
        }
        Ok(())
    }

    fn sweep_segments(&self, safe: Position) -> Result<u64> {
        let sealed = self.written_segments()?;
        let streams = self.streams();
        let swept: HashMap<u64, Position> =
            streams.iter().map(|(stream, state)| (key::of_stream(stream), state.swept)).collect();
        let mut deleted = 0;
        // The last one tells where the open segment begins.
        for segment in sealed.iter().rev().skip(1).filter(|segment| segment.end <= safe) {
            if self.state().tidied < segment.end {
                deleted += self.trim_where(key::REPLACEABLE, segment.first..segment.end, |entry| {
                    self.is_replaced(entry, safe)
                })?;
            }
            if segment
                .extents
                .iter()
                .all(|(stream, extent)| swept.get(stream).is_some_and(|swept| extent.last < *swept))
            {
                self.change_state(|state| state.sealed.retain(|other| !Arc::ptr_eq(other, segment)));
                segment.delete(&self.disk)?;
            }
        }
        let tidied = sealed.iter().rev().skip(1).map(|segment| segment.end).find(|end| *end <= safe);
        self.change_state(|state| state.tidied = state.tidied.max(tidied.unwrap_or(0)));
        Ok(deleted)
    }

    /// A removal stays, or building the summary anew could bring back what it removed.
    fn is_replaced(&self, entry: &Entry, safe: Position) -> bool {
        match &entry.content {
            Content::Catalog { key, value: Some(_) } => {
                self.catalog_entry(key).is_none_or(|current| current.0 != entry.first)
            }
            Content::StartOffset { stream, .. } => self
                .stream(stream)
                .start_offsets
                .iter()
                .any(|start_offset| (entry.first + 1..=safe).contains(&start_offset.0)),
            Content::Tick(_) => true,
            _ => false,
        }
    }

    /// Gives the bytes that were deleted.
    fn trim_where(
        &self,
        key: u64,
        positions: std::ops::Range<Position>,
        is_gone: impl Fn(&Entry) -> bool,
    ) -> Result<u64> {
        let (mut done, mut bytes) = (0, 0);
        for position in self.postings(key, positions) {
            let position = position?;
            if position <= done {
                continue;
            }
            let Some(record) = self.disk.read(position, 0)?.pop() else { break };
            let entry = Entry::from_record(&record)?;
            done = if entry.first > position { entry.first - 1 } else { record.last };
            if entry.first > position || !is_gone(&entry) {
                continue;
            }
            self.forget_ids(entry.events().map(|(position, logged)| (position, logged.event.id())))?;
            self.disk.trim(&[record.last])?;
            bytes += record.bytes.len() as u64;
        }
        Ok(bytes)
    }
}
