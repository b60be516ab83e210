//! The streams' watermarks as they are at the log's end. No delay is set in them.

use bdpl_event::{Term, Time, Watermark, Watermarks};

use super::Store;
use crate::Position;
use crate::catalog::Table;
use crate::error::Result;

/// The time that a source which is catching up has come to, by the source's number and its stream. The stream's watermark stays behind.
pub const HOLDS: Table<(u64, Term), Time> = Table::json("hold/", "hold on the stream");

impl Store {
    /// Gives the watermarks of the streams that publishers write to, with the last position in the log and when that arrived.
    pub fn watermarks(&self) -> Result<(Watermarks, Position, Time)> {
        let state = self.state();
        let (mut watermarks, end, arrival) = (state.watermarks.clone(), state.end, state.last_arrival);
        drop(state);
        for (stream, _) in self.streams() {
            if !watermarks.0.contains_key(&stream) {
                watermarks.0.extend(self.watermark(&stream, false)?.map(|watermark| (stream, watermark)));
            }
        }
        Ok((watermarks, end, arrival))
    }

    /// A stream whose events have moved no watermark is given one by its last event. That is so for a stream that has had no
    /// event since format 1 and, `with_derived`, for one that queries write.
    pub fn watermark(&self, stream: &Term, with_derived: bool) -> Result<Option<Watermark>> {
        if let Some(watermark) = self.state().watermarks.0.get(stream) {
            return Ok(Some(watermark.clone()));
        }
        let state = self.stream(stream);
        let (Some([_, greatest]), Some(last)) = (state.times(), self.reader().event(state.last)?) else {
            return Ok(None);
        };
        let mut watermark = Watermark::default();
        watermark.is_named_only = last.logged.is_named_only;
        watermark.observe(last.arrival, &[greatest.min(last.arrival)]);
        Ok((with_derived || last.logged.derivation.is_none()).then_some(watermark))
    }
}
