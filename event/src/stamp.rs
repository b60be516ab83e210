//! An event's place in the order of time.
//!
//! Events go by their times. Among those of one time, the matches of EVERY come first, then the inputs in the order of
//! their arrival, and last what deadlines and windows have made. What is derived from one of these follows it, breadth
//! first. Nothing in a stamp depends on when the work was done, so a live query, a repair and `bdpl run` agree on it.

use std::cmp::Ordering;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::Time;

/// The lesser stamp is seen first.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Stamp {
    /// This is the event's own time, or a nanosecond less for a result that lies just before the end of its window.
    pub time: Time,
    /// The position of an input, or [`FIRED`] with the timer's order, or 0 for EVERY.
    root: u64,
    descent: Option<Arc<Descent>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct Descent {
    firing: Firing,
    hops: Vec<Hop>,
}

/// The time and the [root](Stamp::root) of an event. It orders the timers that one query has for one time, by the events
/// that set them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Firing {
    pub time: Time,
    pub root: u64,
}

/// One step by which a query derived an event from an event or a timer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Hop {
    /// The query's place among all.
    pub query: u64,
    /// The first member of the match.
    pub first: Firing,
    /// Ascends among the results of one match or window, where those have an order.
    pub number: u32,
    /// Part of the result's id, which orders the rest.
    pub digest: u64,
}

const FIRED: u64 = 1 << 63;

impl Stamp {
    /// `position` ascends with the arrival of inputs, and is at least 1.
    #[inline]
    pub const fn of_input(time: Time, position: u64) -> Self {
        Self { time, root: position, descent: None }
    }

    /// For a match of EVERY.
    pub const fn of_schedule(time: Time) -> Self {
        Self { time, root: 0, descent: None }
    }

    /// `priority` orders the kinds of timer that one query has.
    pub fn of_timer(time: Time, query: u64, priority: u8, firing: Firing) -> Self {
        let descent = (firing != Firing::default()).then(|| Arc::new(Descent { firing, hops: Vec::new() }));
        Self { time, root: FIRED | query << 8 | u64::from(priority), descent }
    }

    /// The stamp of an event that is derived from what has this stamp.
    pub fn then(&self, hop: Hop) -> Self {
        let hops = self.hops().iter().copied().chain([hop]).collect();
        Self {
            time: self.time,
            root: self.root,
            descent: Some(Arc::new(Descent { firing: self.firing(), hops })),
        }
    }

    /// The stamp of an event that is derived from what has this stamp, and has another time.
    pub fn then_at(&self, time: Time, hop: Hop) -> Self {
        let firing = Firing { time: self.time, root: self.root };
        let mut cause = Self::of_timer(time, 0, 0, firing);
        cause.descent = Some(Arc::new(Descent { firing, hops: self.hops().to_vec() }));
        cause.then(hop)
    }

    /// Orders the inputs and timers of one time that events follow from.
    #[inline]
    pub fn root(&self) -> u64 {
        self.root
    }

    /// The query whose timer the event follows from, if it does from one.
    #[inline]
    pub fn fired_by(&self) -> Option<u64> {
        (self.root & FIRED != 0).then_some((self.root & !FIRED) >> 8)
    }

    /// The same place among the events of another time.
    pub fn at(&self, time: Time) -> Self {
        Self { time, ..self.clone() }
    }

    pub fn hops(&self) -> &[Hop] {
        self.descent.as_ref().map_or(&[], |descent| &descent.hops)
    }

    fn firing(&self) -> Firing {
        self.descent.as_ref().map_or_else(Firing::default, |descent| descent.firing)
    }

    /// The input that the event follows from or, for a timer, that timer's result.
    pub fn ancestor(&self) -> Self {
        let descent = self.fired_by().map(|_| {
            Arc::new(Descent { firing: self.firing(), hops: self.hops().iter().copied().take(1).collect() })
        });
        Self { descent, ..*self }
    }

    /// Whether `other` is history for a match with this stamp. A timer fires after those of other queries at its time.
    pub fn sees(&self, other: &Self) -> bool {
        let is_own_timer = self.fired_by().is_some() && self.hops().is_empty();
        other < self || (is_own_timer && other.time == self.time && other.fired_by() != self.fired_by())
    }
}

impl Ord for Stamp {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        (self.time, self.root).cmp(&(other.time, other.root)).then_with(|| {
            let [own, theirs] = [self.hops(), other.hops()];
            (self.firing(), own.len(), own).cmp(&(other.firing(), theirs.len(), theirs))
        })
    }
}

impl PartialOrd for Stamp {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_derived_follows_its_cause_breadth_first() {
        let hop = |query| Hop { query, first: Firing::default(), number: 0, digest: 0 };
        let input = Stamp::of_input(Time(5), 9);
        let timer = Stamp::of_timer(Time(5), 1, 0, Firing::default());
        let ascending = [
            Stamp::of_input(Time(4), 20),
            Stamp::of_schedule(Time(5)).then(hop(3)),
            input.clone(),
            input.then(hop(1)),
            input.then(hop(2)),
            input.then(hop(1)).then(hop(2)),
            Stamp::of_input(Time(5), 10),
            Stamp::of_input(Time(7), 1).then_at(Time(5), hop(4)),
            timer.then(hop(1)),
            Stamp::of_input(Time(6), 1),
        ];
        assert!(ascending.is_sorted_by(|a, b| a < b));
        assert!(timer.sees(&Stamp::of_timer(Time(5), 2, 0, Firing::default()).then(hop(2))));
        assert!(!timer.sees(&timer.then(hop(1))));
    }
}
