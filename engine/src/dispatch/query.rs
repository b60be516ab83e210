//! A registered query, and what it has completed.

use std::collections::BTreeSet;
use std::sync::Arc;

use bdpl_compiler::{Plan, TimeSource};
use bdpl_event::{Span, Stamp, Time};

use super::buffering::SpilledEvents;
use super::changes::Difference;
use super::program::Program;
use super::publishing::Naming;
use crate::model::{Match, Suspension};
use crate::results::Windows;
use crate::results::probe::Failure;
use crate::state::{BufferView, KeyGroupId, QueryState, RepairState};
use crate::time::{Cause, Cut, MOMENT};

#[derive(Debug)]
pub(super) struct Query {
    pub plan: Arc<Plan>,
    pub program: Arc<Program>,
    /// The query's rank, or else its place in the order of registration.
    pub serial: u64,
    pub indexed: Indexed,
    pub difference: Difference,
    /// This is made when the query first derives an event.
    pub naming: Option<Box<Naming>>,
    /// Whether the query takes events in the order of time, and so may have to wait for them.
    pub is_ordered: bool,
    /// Whether a repair must start from a savepoint, since the query has no bounded [memory](Query::memory).
    pub keeps_savepoints: bool,
    /// How many of its events are in the reorder buffer.
    pub buffered: usize,
    pub spilled_events: Option<Box<SpilledEvents>>,
    /// The work that it has done since that was last [asked for](super::Engine::take_efforts), in steps.
    pub effort: u64,
    pub repairs: Box<RepairState>,
    pub state: QueryState,
    pub windows: Windows,
    pub suspension: Option<Suspension>,
}

impl Query {
    /// See [`Shape::memory`](bdpl_compiler::Shape::memory).
    pub fn memory(&self) -> Option<Span> {
        // An event may lie a moment before the time that its deadlines are counted from.
        self.plan.memory().filter(|_| !self.plan.hears_itself()).map(|memory| memory + MOMENT)
    }

    /// Whether the runs that other operators need in their turn are left to another pass.
    pub fn foresees(&self) -> bool {
        self.program.needs_foresight && self.plan.time == TimeSource::Event && !self.plan.hears_itself()
    }

    /// Gives the buffers that have entries which only a later event, or the end of the input, decides.
    pub fn undecided(&self) -> impl Iterator<Item = BufferView<'_>> {
        let buffers = self.program.operators.undecided_buffers();
        buffers
            .map(|buffer| self.state.buffer(&self.program.layout, buffer))
            .filter(|buffer| !buffer.is_empty())
    }

    /// Assigns what is new or has changed to its key group, and adds the groups that have changed to `changed`.
    pub fn regroup(&mut self, changed: &mut BTreeSet<KeyGroupId>) {
        self.state.regroup(&self.program.layout, changed);
        self.windows.regroup(&self.program.results.stages, changed);
    }
}

/// Which of a query's [entrances](Program::entrances) are in the index.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Indexed {
    All,
    /// The entrances that need only the first event have been taken out.
    Blocks,
    None,
}

impl Indexed {
    pub fn includes(self, needs_only_first_event: bool) -> bool {
        self == Self::All || (self == Self::Blocks && !needs_only_first_event)
    }
}

/// When and why a query is activated.
#[derive(Clone, Debug)]
pub(super) struct Trigger {
    /// What the stamps of the results follow from.
    pub stamp: Stamp,
    /// The value of NOW().
    pub now: Time,
    /// The time and the place of the event or the timer.
    pub at: Cut,
    /// What random numbers follow from.
    pub seed: u64,
    /// Whether the trigger is a deadline.
    pub is_firing: bool,
    /// Whether the trigger lies just before `now`.
    pub is_early: bool,
    /// Whether the event is taken although it is behind the clock.
    pub is_late: bool,
    pub cause: Cause,
    /// When the events that are derived count as having arrived.
    pub arrival: Time,
}

impl Trigger {
    /// A trigger that is no event.
    pub fn at(time: Time) -> Self {
        Self {
            stamp: Stamp::of_schedule(time),
            now: time,
            at: Cut { time, place: Cut::TIMER },
            seed: time.0 as u64,
            is_firing: false,
            is_early: false,
            is_late: false,
            cause: Cause::default(),
            arrival: time,
        }
    }

    pub fn is_timed(&self) -> bool {
        self.at.place == Cut::TIMER
    }
}

/// A match, or the timer of a window, that has not become results yet.
#[derive(Debug)]
pub(super) struct Completed {
    pub query: usize,
    pub subject: Subject,
    pub trigger: Trigger,
    /// This is later than the trigger for a greedy run, whose trigger is its last row.
    pub decided: Cut,
    pub history: History,
    pub why_empty: Option<Box<Failure>>,
}

#[derive(Debug)]
pub(super) enum Subject {
    Match(Box<Match>),
    Window { stage: usize, due: Time },
}

/// How far the historic part of a match has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum History {
    NotAsked,
    Asked { ticket: u64 },
    Answered,
}

impl Completed {
    pub fn new(query: usize, subject: Subject, trigger: Trigger) -> Self {
        Self { query, subject, decided: trigger.at, trigger, history: History::NotAsked, why_empty: None }
    }
}
