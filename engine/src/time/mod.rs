//! Clocks, timers, and the order in which events are seen. Nothing here knows what a timer is for.

mod agenda;
mod clock;
mod clocks;
mod cut;
mod flows;
mod moving;
mod reorder;
mod step;
mod timers;
mod waiting;

pub(crate) use agenda::{Agenda, Cause, Delivery, Ending, Task};
pub(crate) use clock::{ClockReading, SavedClock, Work};
pub(crate) use clocks::Clocks;
pub use cut::Cut;
pub(crate) use flows::{ClockSource, Writer};
pub(crate) use moving::Pace;
pub(crate) use reorder::{Buffered, InputOrder, Turn};
pub(crate) use step::Phase;
pub use step::Step;
pub(crate) use timers::{Due, MOMENT, Priority, Timer, Timers};
