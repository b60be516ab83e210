//! Raises the streams' start offsets, which readers obey at once. What lies below them is [deleted](super::cleaning) later.

use bdpl_event::{Span, Term, Time};

use super::Store;
use crate::error::{Result, StoreError};
use crate::{Condition, Counters, Position, Receipt, WriteBatch};

/// How much of a stream is kept. With neither bound, all of it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Retention {
    /// Since an event's arrival.
    pub age: Option<Span>,
    /// Of the events' text, with IRIs in full.
    pub bytes: Option<u64>,
}

impl Store {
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
}
