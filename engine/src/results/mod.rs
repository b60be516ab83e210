//! What becomes of a completed match: the historic part, a stage for each SELECT, THROTTLE, and then rows or events.

mod construct;
mod grouping;
mod historic;
mod layout;
mod pipeline;
pub(crate) mod probe;
mod program;
mod stage;
mod throttle;
mod window;

pub(crate) use construct::{Author, Names, Template};
pub use historic::{HistoricAnswer, HistoricRequest};
pub(crate) use layout::{Batch, Products, ThrottleKey};
pub(crate) use pipeline::Pipeline;
pub(crate) use program::Results;
pub(crate) use window::{WindowHead, Windows};

/// The parts of a window as they are stored, for the migration of older snapshots.
pub(crate) mod stored {
    pub(crate) use super::grouping::{Arguments, Contribution, Group};
    pub(crate) use super::stage::SortKey;
    pub(crate) use super::window::{Ahead, Line, Share};
}
