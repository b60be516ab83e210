//! One clock, with the timers and the buffered events of its queries.

use std::collections::BTreeSet;

use bdpl_event::{Span, Stamp, Time};
use serde::{Deserialize, Serialize};

use super::flows::{ClockSource, Upstream};
use super::reorder::{Buffered, InputOrder, ReorderBuffer, Turn};
use super::timers::{Due, Priority, Timer, Timers};
use super::waiting::Bounds;

/// What a clock shows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct ClockReading {
    /// All timers before this time have fired, and all events up to it have been seen.
    pub time: Time,
    /// The greatest time of an event that the clock has heard of.
    pub greatest: Time,
}

impl ClockReading {
    pub const START: Self = Self { time: Time::NEVER, greatest: Time::NEVER };
}

/// What a snapshot has of a clock.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct SavedClock {
    pub reading: ClockReading,
    pub began: Option<Time>,
    /// Whether it has yet to move by the events that were last announced.
    pub is_unsettled: bool,
}

#[derive(Debug)]
pub(crate) struct Clock {
    pub reading: ClockReading,
    pub timers: Timers,
    pub(super) buffer: ReorderBuffer,
    pub(super) source: ClockSource,
    pub(super) upstream: Upstream,
    pub(super) bounds: Bounds,
    /// When the clock first heard of an event. A stream that has never had one is waited for from then.
    pub(super) began: Option<Time>,
    /// The time that the clock is on its way to, if it is.
    pub(super) target: Option<Time>,
    pub(super) queries: BTreeSet<usize>,
    /// Whether another clock has the same source, and only a different time keeps them apart.
    pub(super) has_twin: bool,
    /// Whether the last checkpoint has the clock as it is now.
    pub(super) is_checkpointed: bool,
}

/// What a clock's move brings about, taken out of its queue.
#[derive(Debug)]
pub(crate) enum Work {
    Timer { due: Due, timer: Timer, target: Time },
    Event(InputOrder, Buffered),
}

/// Orders the work of all clocks. A reader works after its writers, also where these decide a moment late.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Next<'a> {
    pub time: Time,
    pub level: (bool, u32),
    pub what: Kind<'a>,
}

/// The kinds of work at one time, in their order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind<'a> {
    Event(&'a Turn),
    Deadline(&'a Due),
    Echo(&'a Turn),
    Expiry(&'a Due),
}

impl Kind<'_> {
    /// The same order, as far as queries that do not read each other need it.
    pub fn numbers(self) -> [u64; 3] {
        match self {
            Self::Event((order, query)) => [0, order.stamp.root(), *query],
            Self::Deadline(due) => [1, due.order, 0],
            Self::Echo((order, query)) => [2, order.stamp.root(), *query],
            Self::Expiry(due) => [3, due.order, 0],
        }
    }
}

impl Clock {
    /// How far the clock stays behind events that are taken as they come.
    #[inline]
    pub(super) fn lag(&self) -> Span {
        self.upstream.lateness + self.upstream.margin
    }

    /// Finds the first work on the way to the clock's target. Buffered events from `bound` on are left for later.
    #[inline]
    pub(super) fn next(&self, bound: Option<&Stamp>) -> Option<(Time, Kind<'_>)> {
        let target = self.target?;
        let timer = self.timers.first().filter(|due| due.time < target).map(|due| {
            (
                due.time,
                if due.priority() == Priority::EXPIRY { Kind::Expiry(due) } else { Kind::Deadline(due) },
            )
        });
        if self.buffer.is_empty() {
            return timer;
        }
        let is_ready =
            |(order, _): &&Turn| order.ready_at() <= target && bound.is_none_or(|bound| order.stamp < *bound);
        let event = self.buffer.first().filter(is_ready).map(|turn| {
            (turn.0.stamp.time, if turn.0.is_echo { Kind::Echo(turn) } else { Kind::Event(turn) })
        });
        timer.into_iter().chain(event).min()
    }

    /// The time that the clock must reach for a buffered event to be seen or a deadline to fire.
    pub(super) fn awaited(&self) -> Option<Time> {
        let event = self.buffer.first().map(|(order, _)| order.ready_at());
        let deadline = self.timers.first_deadline().map(|due| Time(due.time.0 + 1));
        event.into_iter().chain(deadline).min()
    }
}
