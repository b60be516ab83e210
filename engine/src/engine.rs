use std::collections::VecDeque;
use std::sync::Arc;

use bdpl_compiler::{Operator, Plan, Streams, TimeSource};
use bdpl_event::{Event, Time};
use bdpl_sparql::Context;
use foldhash::{HashMap, HashSet};
use slab::Slab;

use crate::agenda::{Agenda, Cause, Delivery, Task};
use crate::clocks::{Clocks, Drive};
use crate::index::{BlockIndex, Candidate};
use crate::program::Program;
use crate::query::{Query, Scratch, State, Tally, Turn};
use crate::timers::{Due, Rank, Timer};
use crate::{Limits, Notice, Output, Suspension};

mod completion;

use completion::Completed;

/// Runs any number of queries over one sequence of events.
///
/// Give it work with [`Engine::push`] and [`Engine::advance`], and call [`Engine::poll`] until that gives nothing.
#[derive(Debug, Default)]
pub struct Engine {
    limits: Limits,
    pub(crate) queries: Slab<Query>,
    by_id: HashMap<String, usize>,
    index: BlockIndex,
    pub(crate) clocks: Clocks,
    agenda: Agenda,
    pub(crate) tally: Tally,
    /// Matches that have not become results yet.
    completed: VecDeque<Completed>,
    /// The event that completed them, which is history only after that.
    delivered: Option<Event>,
    outbox: VecDeque<Output>,
    last_ticket: u64,
    scratch: Scratch,
    candidates: Vec<Candidate>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is a query with the id `{0}` already")]
pub struct DuplicateQuery(pub String);

/// What an engine has done, and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Pushed, not derived.
    pub events: u64,
    /// Rows and derived events.
    pub results: u64,
    /// Matches that came too late for their NOT to be decided.
    pub late: u64,
    /// Matches whose FOR expression gave no time.
    pub without_deadline: u64,
    /// Deadlines that have not fired.
    pub pending: usize,
    pub waiting: usize,
    pub peak_waiting: usize,
    /// Events that some waiting match holds.
    pub live_events: usize,
    /// The estimate that [`Limits::state_bytes`] is held against, over all queries.
    pub state_bytes: usize,
    pub timers: usize,
    /// Queries, their entries in the index of blocks, and their clocks.
    pub registrations: usize,
}

/// When and why a query takes a turn.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Occasion {
    is_firing: bool,
    cause: Cause,
    /// When what is derived from it counts as having arrived.
    arrival: Time,
}

impl Engine {
    pub fn new(limits: Limits) -> Self {
        Self { limits, ..Self::default() }
    }

    /// The query sees the events that are polled from now on.
    pub fn add(&mut self, plan: Arc<Plan>) -> Result<(), DuplicateQuery> {
        self.add_at(plan, Time::NEVER).map(drop)
    }

    pub(crate) fn add_at(&mut self, plan: Arc<Plan>, clock: Time) -> Result<usize, DuplicateQuery> {
        if self.by_id.contains_key(&plan.id) {
            return Err(DuplicateQuery(plan.id.clone()));
        }
        self.tally.last_serial += 1;
        let (slot, serial) = (self.queries.vacant_key(), self.tally.last_serial);
        let program = Arc::new(Program::new(plan.clone()));
        let anchors = (0..).zip(&plan.nodes).filter_map(|(node, planned)| match &planned.operator {
            Operator::Block(block) => {
                Some((node, self.index.insert(block, Candidate { serial, node, query: slot as u32 })))
            }
            _ => None,
        });
        let anchors = anchors.collect();
        let could_hear_itself = plan.reads == Streams::All
            && program.results.template.as_ref().is_some_and(|template| template.may_set_time());
        self.clocks.join(
            slot,
            Drive {
                streams: plan.reads.clone(),
                time: plan.time,
                deaf_to: could_hear_itself.then_some(serial),
            },
            clock,
        );
        self.by_id.insert(plan.id.clone(), slot);
        Ok(self.queries.insert(Query {
            state: State::new(&program),
            program,
            serial,
            anchors,
            suspension: None,
        }))
    }

    /// Removes a query and frees all that waits in it. False if there is none with this id.
    pub fn remove(&mut self, id: &str) -> bool {
        let Some(slot) = self.by_id.remove(id) else { return false };
        self.completed.retain(|completed| completed.query != slot);
        self.stop(slot);
        self.clocks.leave(slot);
        self.queries.remove(slot);
        true
    }

    /// Why a query no longer runs, if it does not.
    pub fn suspension(&self, id: &str) -> Option<&Suspension> {
        self.queries[*self.by_id.get(id)?].suspension.as_ref()
    }

    /// `arrival` is the event's time for queries with `TIME arrival`.
    #[inline]
    pub fn push(&mut self, event: Event, arrival: Time) {
        self.tally.events += 1;
        self.agenda.push_input(Task::Deliver(Delivery {
            event,
            arrival,
            cause: Cause::default(),
            author: None,
        }));
    }

    /// Moves every clock that is behind `time` to it, which fires the deadlines before it.
    pub fn advance(&mut self, time: Time) {
        self.agenda.push_input(Task::Advance(time));
    }

    /// Works until there is something to give out. `None` means that all input has been dealt with.
    #[inline]
    pub fn poll(&mut self) -> Option<Output> {
        loop {
            if let Some(output) = self.outbox.pop_front() {
                return Some(output);
            }
            if !self.completed.is_empty() {
                if let Some(request) = self.complete_next() {
                    return Some(Output::Historic(request));
                }
            } else if let Some(event) = self.delivered.take() {
                return Some(Output::Seen { event, position: self.tally.position });
            } else {
                self.work()?;
            }
        }
    }

    /// The position of the last event that was seen, pushed or derived. The first has position 1.
    pub fn position(&self) -> u64 {
        self.tally.position
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.agenda.is_empty()
            && self.completed.is_empty()
            && self.delivered.is_none()
            && self.outbox.is_empty()
    }

    pub fn stats(&self) -> Stats {
        let states = || self.queries.iter().map(|(_, query)| &query.state);
        let pending =
            self.queries.iter().flat_map(|(_, query)| query.program.stores.iter().zip(&query.state.stores));
        let pending = pending.filter(|(spec, _)| spec.rank == Rank::Deadline { shallowness: u8::MAX });
        let Tally { events, results, late, without_deadline, waiting, peak_waiting, .. } = self.tally;
        Stats {
            events,
            results,
            late,
            without_deadline,
            pending: pending.map(|(_, store)| store.len()).sum(),
            waiting,
            peak_waiting,
            live_events: states()
                .flat_map(|state| state.ledger.held_positions())
                .collect::<HashSet<_>>()
                .len(),
            state_bytes: states().map(|state| state.ledger.bytes).sum(),
            timers: self.clocks.timer_count(),
            registrations: self.queries.len() + self.index.len() + self.clocks.len(),
        }
    }

    /// Fires the next deadline that the next task's time passes or, with none left, does that task.
    #[inline]
    fn work(&mut self) -> Option<()> {
        let (moves, arrival) = match self.agenda.peek()? {
            Task::Deliver(Delivery { event, arrival, author, .. }) => {
                (self.clocks.moved_by(event.stream(), event.time(), *arrival, *author), *arrival)
            }
            Task::Advance(time) => (self.clocks.all_moved_to(*time), Time::NEVER),
        };
        while let Some((due, timer)) = self.clocks.pop_due(&moves) {
            self.on_due(due, timer, arrival);
            if !self.completed.is_empty() || !self.outbox.is_empty() {
                return Some(());
            }
        }
        self.clocks.apply(&moves);
        if let Task::Deliver(delivery) = self.agenda.pop()? {
            self.deliver(delivery);
        }
        Some(())
    }

    fn on_due(&mut self, due: Due, Timer { query, store, slot }: Timer, arrival: Time) {
        let (query, store) = (query as usize, store as usize);
        let mut occasion =
            Occasion { is_firing: matches!(due.rank, Rank::Deadline { .. }), arrival, ..Occasion::default() };
        if occasion.is_firing {
            let Query { state, program, .. } = &mut self.queries[query];
            state.fired_until = Some(due.time);
            occasion.cause = self.agenda.cause_of_deadline(state.stores[store].get_mut(slot).cause);
            if program.plan.time == TimeSource::Arrival {
                occasion.arrival = due.time;
            }
        }
        self.take_turn(query, occasion, |turn| match &turn.program.results.having {
            Some(having) if due.rank == Rank::Having => {
                having.on_due(due.time, turn);
                Ok(())
            }
            _ => turn.on_due(store, slot),
        });
        if !self.completed.is_empty() {
            self.agenda.hold_back();
        }
    }

    #[inline]
    fn deliver(&mut self, Delivery { event, arrival, cause, author }: Delivery) {
        self.tally.position += 1;
        let mut candidates = std::mem::take(&mut self.candidates);
        self.index.find(&event, &mut candidates);
        for blocks in candidates.chunk_by(|a, b| a.serial == b.serial) {
            let query = blocks[0].query as usize;
            let plan = &self.queries[query].program.plan;
            if author == Some(blocks[0].serial) && !plan.named_streams.contains(event.stream()) {
                continue;
            }
            let time = if plan.time == TimeSource::Event { event.time() } else { arrival };
            self.take_turn(query, Occasion { is_firing: false, cause, arrival }, |turn| {
                blocks.iter().try_for_each(|block| turn.offer(block.node as usize, &event, time))
            });
        }
        (self.candidates, self.delivered) = (candidates, Some(event));
    }

    /// Lets a query match, and queues what it completes. One that goes past a budget is suspended.
    #[inline]
    fn take_turn(
        &mut self,
        query: usize,
        occasion: Occasion,
        work: impl FnOnce(&mut Turn<'_>) -> Result<(), Suspension>,
    ) {
        let mut turn = self.turn(query, occasion);
        if let Err(suspension) = work(&mut turn).and_then(|()| turn.settle()) {
            return self.suspend(query, suspension);
        }
        if !self.scratch.completed.is_empty() {
            self.completed
                .extend(self.scratch.completed.drain(..).map(|found| Completed::new(query, found, occasion)));
        }
    }

    #[inline]
    pub(crate) fn turn(&mut self, query: usize, occasion: Occasion) -> Turn<'_> {
        let Query { program, state, .. } = &mut self.queries[query];
        let clock = self.clocks.of(query);
        Turn {
            context: Context::new(
                state.fired_until.map_or(clock.time, |fired| fired.max(clock.time)),
                state.entropy,
                self.limits.steps,
            ),
            program,
            state,
            timers: &mut clock.timers,
            tally: &mut self.tally,
            scratch: &mut self.scratch,
            limits: &self.limits,
            is_firing: occasion.is_firing,
            cause: occasion.cause,
            query: query as u32,
        }
    }

    #[cold]
    pub(crate) fn suspend(&mut self, slot: usize, suspension: Suspension) {
        self.completed.retain(|completed| completed.query != slot);
        self.stop(slot);
        let query = &mut self.queries[slot];
        query.suspension = Some(suspension.clone());
        self.outbox.push_back(Output::Notice {
            query: query.program.plan.clone(),
            notice: Notice::Suspended(suspension),
        });
    }

    /// Frees a query's state, and keeps events from reaching it.
    pub(crate) fn stop(&mut self, slot: usize) {
        self.turn(slot, Occasion::default()).clear();
        let query = &mut self.queries[slot];
        for (node, anchor) in std::mem::take(&mut query.anchors) {
            self.index.remove(&anchor, Candidate { serial: query.serial, node, query: slot as u32 });
        }
    }
}
