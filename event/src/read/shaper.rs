//! The seam at which graphs that are not yet events become such.

use crate::{Draft, Time};

/// Finds the events in graphs that have no `:endTime`, or several.
pub trait Shaper: Send {
    /// Whether it is also given the graphs that are events as they are.
    fn wants_all(&self) -> bool;

    /// Takes graphs of one document. All that it gives comes with the index of the graph that it is from.
    /// `has_seen_times` says whether an earlier event of the input has had an `:endTime`.
    fn shape(&mut self, graphs: Vec<Draft>, has_seen_times: bool) -> Vec<(usize, Shaped)>;

    /// Where it has found the times, and why there.
    fn explain(&self) -> Option<String>;

    /// Whether a graph has rightly given no event.
    fn has_left_out(&self) -> bool;
}

pub enum Shaped {
    /// With the time that it gets if it has no `:endTime`.
    Event(Draft, Option<Time>),
    Fault(String),
    Warning(String),
}
