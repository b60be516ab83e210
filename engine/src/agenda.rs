//! The order in which events are seen.
//!
//! What is derived from an event comes after it and before the next input, first derived first. What is derived
//! from a deadline comes before the event that moved the clock.

use std::collections::VecDeque;

use bdpl_event::{Event, Time};
use foldhash::HashMap;

/// The event or deadline that a chain of derivations began with, and how long the chain is by now.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cause {
    id: u64,
    pub depth: u32,
}

#[derive(Debug)]
pub(crate) enum Task {
    Deliver(Delivery),
    Advance(Time),
    /// The wall clock shows this time.
    Tick(Time),
}

#[derive(Debug)]
pub(crate) struct Delivery {
    pub event: Event,
    pub arrival: Time,
    pub cause: Cause,
    /// The serial of the query that derived it.
    pub author: Option<u64>,
    pub is_named_only: bool,
    /// The serial of a query that has seen it already, in another engine.
    pub seen_by: Option<u64>,
}

#[derive(Debug, Default)]
pub(crate) struct Agenda {
    inputs: VecDeque<Task>,
    /// The input under way, and what has been derived from it.
    current: VecDeque<Task>,
    /// For each deadline under way, how many tasks at the back of `current` must wait for its results.
    held_back: Vec<usize>,
    last_cause: u64,
    /// The first cause that arose from the input under way.
    first_cause: u64,
    /// By cause and query.
    derived_counts: HashMap<(u64, u64), usize>,
}

impl Agenda {
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty() && self.current.is_empty()
    }

    pub fn push_input(&mut self, task: Task) {
        self.inputs.push_back(task);
    }

    /// The next task, which stays until [`Agenda::pop`].
    #[inline]
    pub fn peek(&mut self) -> Option<&Task> {
        while self.held_back.pop_if(|waiting| *waiting == self.current.len()).is_some() {}
        if self.current.is_empty() {
            let mut task = self.inputs.pop_front()?;
            if !self.derived_counts.is_empty() {
                self.derived_counts = HashMap::default();
            }
            let cause = self.new_cause();
            self.first_cause = cause.id;
            if let Task::Deliver(delivery) = &mut task {
                delivery.cause = cause;
            }
            self.current.push_back(task);
        }
        self.current.front()
    }

    pub fn pop(&mut self) -> Option<Task> {
        self.current.pop_front()
    }

    /// Whether the input under way is an event that has not been seen yet.
    pub fn holds_input(&self) -> bool {
        // Until it is seen, all that is derived goes before it.
        matches!(self.current.back(), Some(Task::Deliver(Delivery { author: None, .. })))
    }

    /// A deadline that was set during this same input goes on with its chain, or a query that feeds its own
    /// deadlines would never end.
    pub fn cause_of_deadline(&mut self, set_by: Cause) -> Cause {
        if set_by.id >= self.first_cause { set_by } else { self.new_cause() }
    }

    /// Makes what is derived next come before all that waits.
    pub fn hold_back(&mut self) {
        self.held_back.push(self.current.len());
    }

    /// Counts one more event that a query derives from a cause, and gives how many that makes. A large one counts
    /// as several, so that the limit on their number bounds their memory too.
    pub fn count_derived(&mut self, cause: Cause, author: u64, event: &Event) -> usize {
        let weight = 1 + event.footprint() / (16 << 10);
        *self.derived_counts.entry((cause.id, author)).and_modify(|count| *count += weight).or_insert(weight)
    }

    pub fn push_derived(&mut self, delivery: Delivery) {
        self.current
            .insert(self.current.len() - self.held_back.last().unwrap_or(&0), Task::Deliver(delivery));
    }

    fn new_cause(&mut self) -> Cause {
        self.last_cause += 1;
        Cause { id: self.last_cause, depth: 0 }
    }
}
