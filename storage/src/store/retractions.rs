//! Which events stand. An event that has been retracted stays in the log, and in the pages of its stream.

use std::ops::Range;

use bdpl_event::Term;

use super::{Store, StreamState};
use crate::error::Result;
use crate::index::key;
use crate::{Logged, Position, Stored};

impl Store {
    /// Whether the event at `position` had been retracted before the position `before`.
    pub fn is_retracted(&self, logged: &Logged, position: Position, before: Position) -> Result<bool> {
        let stream = logged.event.stream();
        self.has_retraction(stream, logged.event.id(), self.stream(stream).retractions_of(position, before))
    }

    pub(super) fn has_retraction(&self, stream: &Term, id: &Term, within: Range<Position>) -> Result<bool> {
        if within.is_empty() {
            return Ok(false);
        }
        Ok(self.postings(key::of_retraction(stream, id), within).next().transpose()?.is_some())
    }

    /// Whether a publisher has ever sent a retraction, which may come before the event that it withdraws.
    pub fn has_sent_retractions(&self) -> bool {
        self.state().has_sent_retractions
    }

    /// The last event on this stream that has this id, wherever it is kept.
    pub fn event_with(&self, id: &Term, stream: &Term) -> Result<Option<Stored>> {
        let Some(position) = self.position_of(id, stream)? else { return Ok(None) };
        if position < self.stream(stream).start_offset() {
            return self.reader().event(position);
        }
        self.far_reader(|_| true).event(position)
    }
}

impl StreamState {
    /// The positions below `before` at which the event at `position` may have been retracted.
    pub(super) fn retractions_of(&self, position: Position, before: Position) -> Range<Position> {
        let Some([first, last]) = self.more.retractions else { return 0..0 };
        let first = if self.more.has_sent_retractions { first } else { first.max(position) };
        first..before.min(last + 1)
    }
}
