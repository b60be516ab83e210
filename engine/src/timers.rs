//! A queue of what is due when.

use std::collections::{BTreeMap, VecDeque};

use bdpl_event::Time;

/// When something is due: once the clock has passed `time`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Due {
    pub time: Time,
    pub rank: Rank,
    /// The end of the query's serial, which fits where there would be padding.
    pub query: [u8; 6],
    pub serial: u64,
}

impl Due {
    #[inline]
    pub fn new(time: Time, rank: Rank, query: u64, serial: u64) -> Self {
        let [_, _, query @ ..] = query.to_be_bytes();
        Self { time, rank, query, serial }
    }
}

/// Orders timers of one time. A deadline inside what is forbidden comes first, since it may cancel another.
/// Expiry comes last, since a match that a deadline completes may still need the partner.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Rank {
    Deadline { shallowness: u8 },
    Expiry,
    Having,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Timer {
    pub query: u32,
    pub store: u32,
    pub slot: u32,
}

/// Deadlines are kept apart, since they alone fall due while the streams are idle.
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
    pub fn insert(&mut self, due: Due, timer: Timer) {
        self.queue_of(&due).insert(due, timer);
    }

    pub fn remove(&mut self, due: &Due) -> Option<Timer> {
        self.queue_of(due).remove(due)
    }

    pub fn absorb(&mut self, Self { mut deadlines, mut others }: Self) {
        while let Some((due, timer)) = deadlines.pop_first().or_else(|| others.pop_first()) {
            self.insert(due, timer);
        }
    }

    fn queue_of(&mut self, due: &Due) -> &mut Queue {
        if matches!(due.rank, Rank::Deadline { .. }) { &mut self.deadlines } else { &mut self.others }
    }
}

/// Most timers are set in the order in which they fall due, and for those a plain queue does. The rest go in a tree.
#[derive(Debug, Default)]
struct Queue {
    /// Ascending. A timer that is removed leaves a gap, but never at the front.
    in_order: VecDeque<(Due, Option<Timer>)>,
    gaps: usize,
    others: BTreeMap<Due, Timer>,
    first: Option<Due>,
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
            Some(front) if front.0 >= *due => Some(0).filter(|_| front.0 == *due),
            _ => self.in_order.binary_search_by(|other| other.0.cmp(due)).ok(),
        };
        let in_order = at.and_then(|at| self.in_order[at].1.take());
        let timer = in_order.inspect(|_| self.close_gaps()).or_else(|| self.others.remove(due));
        if self.first == Some(*due) {
            let firsts = self.in_order.front().map(|front| front.0).into_iter();
            self.first = firsts.chain(self.others.keys().next().copied()).min();
        }
        timer
    }

    /// Counts a new gap, and keeps the gaps from outnumbering the timers.
    fn close_gaps(&mut self) {
        self.gaps += 1;
        while self.in_order.pop_front_if(|front| front.1.is_none()).is_some() {
            self.gaps -= 1;
        }
        if self.gaps > 64 + self.in_order.len() / 2 {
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
    use super::*;

    #[test]
    fn it_behaves_as_a_sorted_map() {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut timers, mut model) = (Queue::default(), BTreeMap::new());
        for step in 0..20_000 {
            let due = Due {
                time: Time(step / 4 + random.i128(0..3)),
                rank: Rank::Expiry,
                query: [0; 6],
                serial: random.u64(0..4),
            };
            let timer = Timer { query: step as u32, store: 0, slot: 0 };
            match random.u8(0..20) {
                0 if step > 10_000 => assert_eq!(timers.pop_first(), model.pop_first()),
                _ if model.contains_key(&due) => assert_eq!(timers.remove(&due), model.remove(&due)),
                1..8 if let Some(last) = model.keys().nth_back(random.usize(0..4)).copied() => {
                    assert_eq!(timers.remove(&last), model.remove(&last));
                }
                _ => {
                    timers.insert(due, timer);
                    model.insert(due, timer);
                }
            }
            assert_eq!((timers.len(), timers.first()), (model.len(), model.keys().next()));
            assert!(timers.in_order.len() <= 2 * model.len() + 130);
        }
    }
}
