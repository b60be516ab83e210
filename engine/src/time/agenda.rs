//! What the engine has been given to do, and the budgets of what is derived.

use std::collections::VecDeque;

use bdpl_compiler::TimeSource;
use bdpl_event::{Event, Stamp, Time};
use foldhash::{HashMap, HashSet};

use super::step::Step;

/// The event or deadline that a chain of derivations began with, and how long the chain is by now.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cause {
    id: u64,
    pub depth: u32,
}

/// A delivery is in a box, since it moves four times.
#[derive(Debug)]
pub(crate) enum Task {
    /// An input, which moves the clocks.
    Deliver(Box<Delivery>),
    /// A result of another engine. It waits for its turn, which the next task of another kind brings.
    Relay(Box<Delivery>),
    /// The event is withdrawn.
    Retract(Box<Delivery>),
    /// All events that were announced have been given.
    Settle,
    Advance(Time),
    /// The wall clock, less the idle delay, shows this time.
    Tick(Time),
    /// The reorder buffers are emptied.
    Release,
    /// No event follows, so the reorder buffers are emptied, and then EVERY stops.
    Flush,
    /// This comes after a flush.
    Finish(Ending),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Ending {
    /// The greedy runs end.
    Runs,
    /// The open windows close too.
    All,
}

#[derive(Clone, Debug)]
pub(crate) struct Delivery {
    pub event: Event,
    pub stamp: Stamp,
    pub arrival: Time,
    /// The event's place in the order of arrival. A derived event has the place at which it was derived.
    pub place: u64,
    /// No input that has been announced, and is still to come, has an earlier time.
    pub horizon: Time,
    pub cause: Cause,
    /// The serial of the query that derived it in this engine.
    pub author: Option<u64>,
    /// Whether it is a result that comes beside its cause, from this engine or another.
    pub is_derived: bool,
    pub is_named_only: bool,
    /// The serial of a query that has seen it already.
    pub seen_by: Option<u64>,
    /// If this is given, only the queries with this source of time get the event.
    pub only: Option<TimeSource>,
    /// Whether only its author gets it.
    pub is_muted: bool,
    /// Whether the event is to become history now. One that comes in two deliveries does so only once.
    pub is_history: bool,
    /// How many repairs in a row have led to the event.
    pub round: u8,
}

impl Delivery {
    /// The event's place in the order of a query with this source of time.
    #[inline]
    pub fn stamp_for(&self, source: TimeSource) -> Stamp {
        if source == TimeSource::Event || self.event.time() == self.arrival {
            self.stamp.clone()
        } else {
            self.stamp.at(self.arrival)
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Agenda {
    pub inputs: VecDeque<Task>,
    /// The task whose clocks are on their way.
    pub current: Option<Task>,
    /// The results that have not been taken to the queries yet.
    pub derived: VecDeque<Box<Delivery>>,
    /// Whether the last task was a [`Task::Relay`].
    pub is_relaying: bool,
    pub step: Step,
    last_cause: u64,
    /// The first cause that arose from the input under way.
    first_cause: u64,
    /// The causes of the results that have come as inputs, by their ancestors, and the time of these.
    ancestors: (Time, HashMap<Stamp, Cause>),
    /// How many events have been derived, by cause and query.
    derived_counts: HashMap<(u64, u64), usize>,
    /// The causes and queries that went past the limit.
    cut_off: HashSet<(u64, u64)>,
}

impl Agenda {
    pub fn is_empty(&self) -> bool {
        self.inputs.is_empty() && self.current.is_none() && self.derived.is_empty()
    }

    /// Begins the budgets of an input with this stamp, and gives its cause. The results of one event share a budget, also
    /// if they come as inputs.
    #[inline]
    pub fn begin_input(&mut self, stamp: &Stamp) -> Cause {
        if stamp.hops().is_empty() || stamp.time != self.ancestors.0 {
            self.forget_budgets();
        }
        self.first_cause = self.last_cause + 1;
        self.cause_of_input(stamp)
    }

    /// Gives the cause of an input whose turn has come.
    #[inline]
    pub fn cause_of_input(&mut self, stamp: &Stamp) -> Cause {
        let depth = stamp.hops().len() as u32;
        let cause = self.new_cause();
        if depth == 0 {
            return cause;
        }
        self.ancestors.0 = stamp.time;
        Cause { depth, ..*self.ancestors.1.entry(stamp.ancestor()).or_insert(cause) }
    }

    /// Begins the budgets of a move of the clocks that no event makes.
    pub fn begin_move(&mut self) {
        self.forget_budgets();
        self.first_cause = self.new_cause().id;
    }

    #[inline]
    fn forget_budgets(&mut self) {
        if !self.derived_counts.is_empty() || !self.ancestors.1.is_empty() {
            self.derived_counts = HashMap::default();
            self.ancestors.1 = HashMap::default();
            self.cut_off.clear();
        }
    }

    /// A deadline that was set during this same input goes on with its chain, or a query that feeds its own
    /// deadlines would never end.
    pub fn cause_of_deadline(&mut self, set_by: Cause) -> Cause {
        if set_by.id >= self.first_cause { set_by } else { self.new_cause() }
    }

    /// Gives a test for the causes that a deadline must [go on with](Agenda::cause_of_deadline) to keep a chain from being endless.
    pub fn chains(&self) -> impl Fn(Cause) -> bool + use<> {
        let first_cause = if self.is_empty() { u64::MAX } else { self.first_cause };
        move |cause| cause.depth > 0 && cause.id >= first_cause
    }

    /// Counts one more event that a query derives from a cause, and gives how many that makes. A large one counts
    /// as several, so that the limit on their number bounds their memory too.
    pub fn count_derived(&mut self, cause: Cause, author: u64, event: &Event) -> usize {
        let weight = 1 + event.footprint() / (16 << 10);
        let count = self.derived_counts.entry((cause.id, author)).or_default();
        *count += weight;
        *count
    }

    /// The query has derived too much from this cause. It neither derives nor sees any more of what follows from it.
    pub fn cut_off(&mut self, cause: Cause, author: u64) {
        self.cut_off.insert((cause.id, author));
    }

    #[inline]
    pub fn is_cut_off(&self, cause: Cause, author: u64) -> bool {
        !self.cut_off.is_empty() && self.cut_off.contains(&(cause.id, author))
    }

    /// Makes a cause for one of many results that each have a budget of their own.
    pub fn cause_beside(&mut self, other: Cause) -> Cause {
        Cause { depth: other.depth, ..self.new_cause() }
    }

    pub fn new_cause(&mut self) -> Cause {
        self.last_cause += 1;
        Cause { id: self.last_cause, depth: 0 }
    }
}
