//! A queue of what is due when.

use std::collections::{BTreeMap, VecDeque};

use bdpl_event::{PREFETCHED, Span, Time};
use smallvec::SmallVec;

/// When something is due: once the clock has passed `time`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Due {
    pub time: Time,
    /// Timers of one time are ordered by whether they are expiries, by their query's serial, and by their priority.
    /// Expiry comes last, since what another timer makes may still need what would expire.
    pub order: u64,
    pub serial: u64,
}

impl Due {
    #[inline]
    pub fn new(time: Time, priority: Priority, query: u64, serial: u64) -> Self {
        let is_expiry = u64::from(priority == Priority::EXPIRY);
        Self { time, order: is_expiry << 63 | query << 8 | u64::from(priority.0), serial }
    }

    #[inline]
    pub fn priority(&self) -> Priority {
        Priority(self.order as u8)
    }

    /// Says where the clock stands while the timer fires.
    pub fn clock(&self) -> Time {
        if (Priority::CLOSE..=Priority::EVERY).contains(&self.priority()) {
            self.time + MOMENT
        } else {
            self.time
        }
    }
}

/// What is due once the clock reaches a time is due once it has passed the time this much earlier.
pub(crate) const MOMENT: Span = Span(1);

/// Orders a query's timers of one time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Priority(u8);

impl Priority {
    pub const FIRST: Self = Self(0);
    /// The deadline of a NOT or a repetition that is inside nothing forbidden.
    pub const DEADLINE: Self = Self(250);
    /// A session ends, or something leaves a window whose changes are reported.
    pub const CHANGE: Self = Self(251);
    /// An interval ends. This and the next are set a [`MOMENT`] early.
    pub const CLOSE: Self = Self(252);
    pub const EVERY: Self = Self(253);
    /// An interval ends, after the deadlines at its very end, whose matches lie in it.
    pub const LATE_CLOSE: Self = Self(254);
    pub const EXPIRY: Self = Self(255);

    pub fn number(self) -> u8 {
        self.0
    }

    /// A deadline inside what is forbidden comes first, since it may cancel another.
    pub fn deadline(nots_around: usize) -> Self {
        Self(Self::DEADLINE.0.saturating_sub(nots_around.try_into().unwrap_or(u8::MAX)))
    }

    #[inline]
    pub fn is_deadline(self) -> bool {
        self <= Self::DEADLINE
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timer {
    pub query: u32,
    pub buffer: u32,
    pub slot: u32,
}

impl Timer {
    /// The `buffer` of a window's timer. The `slot` is then the number of the window's stage.
    pub const WINDOW: u32 = u32::MAX;
    /// The `slot` of a timer that only brings what is about to fall due back from disk.
    pub const ON_DISK: u32 = u32::MAX;
    /// The `buffer` of such a timer, if that is the events which wait for their turn.
    pub const EVENTS: u32 = u32::MAX - 1;
}

/// Expiries are kept apart, since they alone do not fall due while the streams are idle.
#[derive(Debug, Default)]
pub(crate) struct Timers {
    deadlines: Queue,
    others: Queue,
}

impl Timers {
    pub fn len(&self) -> usize {
        self.deadlines.len() + self.others.len()
    }

    #[inline]
    pub fn first(&self) -> Option<&Due> {
        match (self.deadlines.first(), self.others.first()) {
            (Some(deadline), Some(other)) => Some(deadline.min(other)),
            (deadline, other) => deadline.or(other),
        }
    }

    pub fn first_deadline(&self) -> Option<&Due> {
        self.deadlines.first()
    }

    /// No timer may be due at the very same `due`.
    #[inline]
    pub fn insert(&mut self, due: Due, timer: Timer) {
        self.queue_of(&due).insert(due, timer);
    }

    #[inline]
    pub fn remove(&mut self, due: &Due) -> Option<Timer> {
        self.queue_of(due).remove(due)
    }

    /// Moves a timer that is `armed` to `due`.
    #[inline]
    pub fn reset(&mut self, armed: &mut Option<Due>, due: Option<Due>, timer: Timer) {
        if due == *armed {
            return;
        }
        if let Some(armed) = armed {
            self.remove(armed);
        }
        if let Some(due) = due {
            self.insert(due, timer);
        }
        *armed = due;
    }

    pub fn absorb(&mut self, Self { mut deadlines, mut others }: Self) {
        while let Some((due, timer)) = deadlines.pop_first().or_else(|| others.pop_first()) {
            self.insert(due, timer);
        }
    }

    /// Once for each batch of timers that fall due, gives the next batch, to be fetched into the cache. Its timers are
    /// from the same queue as `fired`.
    #[inline]
    pub fn upcoming(&mut self, fired: &Due) -> Option<SmallVec<[Timer; PREFETCHED]>> {
        let queue = self.queue_of(fired);
        queue.fired += 1;
        // A short queue stays in the cache.
        if !queue.fired.is_multiple_of(PREFETCHED) || queue.in_order.len() <= 16 * PREFETCHED {
            return None;
        }
        let next = queue.in_order.iter().take(4 * PREFETCHED).filter_map(|(_, timer)| *timer);
        Some(next.take(PREFETCHED).collect())
    }

    fn queue_of(&mut self, due: &Due) -> &mut Queue {
        if due.priority() == Priority::EXPIRY { &mut self.others } else { &mut self.deadlines }
    }
}

/// Most timers are set in the order in which they fall due, and for those a plain queue does. The rest go in a tree.
#[derive(Debug, Default)]
struct Queue {
    /// The timers ascend. A timer that is removed leaves a gap, but never at the front.
    in_order: VecDeque<(Due, Option<Timer>)>,
    gaps: usize,
    others: BTreeMap<Due, Timer>,
    first: Option<Due>,
    fired: usize,
}

impl Queue {
    fn len(&self) -> usize {
        self.in_order.len() - self.gaps + self.others.len()
    }

    #[inline]
    fn first(&self) -> Option<&Due> {
        self.first.as_ref()
    }

    fn insert(&mut self, due: Due, timer: Timer) {
        if self.in_order.back().is_none_or(|last| last.0 < due) {
            self.in_order.push_back((due, Some(timer)));
        } else {
            self.others.insert(due, timer);
        }
        if self.first.is_none_or(|first| due < first) {
            self.first = Some(due);
        }
    }

    fn pop_first(&mut self) -> Option<(Due, Timer)> {
        let due = self.first?;
        Some((due, self.remove(&due)?))
    }

    fn remove(&mut self, due: &Due) -> Option<Timer> {
        let at = match self.in_order.front() {
            Some(front) if front.0 == *due => Some(0),
            Some(front) if front.0 > *due => None,
            _ => self.guess(due).or_else(|| self.in_order.binary_search_by(|other| other.0.cmp(due)).ok()),
        };
        let mut timer = at.and_then(|at| self.in_order[at].1.take());
        if timer.is_some() {
            self.close_gaps();
        } else {
            timer = self.others.remove(due);
        }
        if self.first == Some(*due) {
            let firsts = self.in_order.front().map(|front| front.0).into_iter();
            self.first = firsts.chain(self.others.keys().next().copied()).min();
        }
        timer
    }

    /// Where all that waits has a timer in this queue, the serials count up by one.
    #[inline]
    fn guess(&self, due: &Due) -> Option<usize> {
        let behind = self.in_order.back()?.0.serial.checked_sub(due.serial)?;
        (self.in_order.len() - 1)
            .checked_sub(behind.try_into().ok()?)
            .filter(|at| self.in_order[*at].0 == *due)
    }

    /// Counts a new gap, and keeps to three gaps for each timer.
    fn close_gaps(&mut self) {
        self.gaps += 1;
        while self.in_order.pop_front_if(|front| front.1.is_none()).is_some() {
            self.gaps -= 1;
        }
        if self.gaps > 64 + self.in_order.len() / 4 * 3 {
            self.in_order.retain(|(_, timer)| timer.is_some());
            self.gaps = 0;
        }
        if self.in_order.is_empty() && self.in_order.capacity() > 1024 {
            self.in_order = VecDeque::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use rand::RngExt;
    use rand::SeedableRng;
    use rand::rngs::Xoshiro256PlusPlus;

    use super::*;

    #[test]
    fn it_behaves_as_a_sorted_map() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut timers = Queue::default();
        let mut model = BTreeMap::new();
        for step in 0..20_000 {
            let due = Due::new(
                Time(step / 4 + random.random_range(0..3)),
                Priority::EXPIRY,
                0,
                random.random_range(0..4),
            );
            let timer = Timer { query: step as u32, buffer: 0, slot: 0 };
            match random.random_range(0..20) {
                0 if step > 10_000 => assert_eq!(timers.pop_first(), model.pop_first()),
                _ if model.contains_key(&due) => assert_eq!(timers.remove(&due), model.remove(&due)),
                1..8 if let Some(last) = model.keys().nth_back(random.random_range(0..4)).copied() => {
                    assert_eq!(timers.remove(&last), model.remove(&last));
                }
                _ => {
                    timers.insert(due, timer);
                    model.insert(due, timer);
                }
            }
            assert_eq!((timers.len(), timers.first()), (model.len(), model.keys().next()));
            assert!(timers.in_order.len() <= 4 * model.len() + 260);
        }
    }
}
