//! The engine's fields, and how one query is activated, stopped or suspended.

use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bdpl_compiler::{Pool, Streams, TimeSource};
use bdpl_event::{Event, Time};
use bdpl_sparql::Context;
use foldhash::HashMap;
use slab::Slab;

use super::changes::{ChangeTracker, Difference};
use super::foresight::Foreseeing;
use super::output::Output;
use super::program::Program;
use super::query::{Completed, Indexed, Query, Subject, Trigger};
use crate::index::{Candidate, PredicateIndex};
use crate::model::{
    Decision, Limits, Match, Notice, QueryAuthorizer, Runs, Statics, StaticsCache, Suspension, guarded, mix,
};
use crate::operators::{Activation, Listener, OperatorContext, Scratch};
use crate::results::Windows;
use crate::spill::{BudgetShare, SpillSet};
use crate::state::{EngineCounters, RepairState, StateHandle};
use crate::time::{Agenda, Clocks, Cut, Delivery, Ending, MOMENT, Writer};
use crate::trace::Observer;

/// Runs any number of queries over one sequence of events.
///
/// Give it work with [`Engine::push`] and [`Engine::advance`], and call [`Engine::poll`] until that gives nothing.
#[derive(Debug, Default)]
pub struct Engine {
    pub(super) limits: Limits,
    pub(super) mode: EngineMode,
    /// A query's index here is its *slot*.
    pub(super) queries: Slab<Query>,
    pub(super) by_id: HashMap<String, usize>,
    /// The programs, by the address of their parameterised plan.
    pub(super) programs: Pool<Program>,
    pub(super) index: PredicateIndex,
    pub(super) clocks: Clocks,
    pub(super) agenda: Agenda,
    pub(super) counters: EngineCounters,
    pub(super) completed: VecDeque<Completed>,
    /// The event that has led to the `completed` matches. It becomes history only after them.
    pub(super) delivered: Option<Box<Delivery>>,
    pub(super) outbox: VecDeque<Output>,
    pub(super) last_ticket: u64,
    pub(super) scratch: Scratch,
    pub(super) candidates: Vec<Candidate>,
    pub(super) statics: StaticsCache,
    /// The place of the last input.
    pub(super) place: u64,
    /// When that input arrived.
    pub(super) arrival: Time,
    /// How many queries go by the time of arrival.
    pub(super) arrival_queries: usize,
    /// The queries in the order of time whose historic parts read events.
    pub(super) history_readers: BTreeSet<usize>,
    /// The greatest time for which any of them has been answered.
    pub(super) asked_until: Option<Time>,
    /// The queries that are owed a repair.
    pub(super) indebted: BTreeSet<usize>,
    /// The queries that get a savepoint once the engine rests.
    pub(super) due_savepoints: Vec<usize>,
    /// The queries of other engines whose results are relayed to this one, by their ids.
    pub(super) foreign_writers: HashMap<String, (Streams, Writer)>,
    /// The runs that are known before they are decided. With `None`, each run is reported when it is decided.
    pub(super) runs: Option<Runs>,
    /// The runs that have been decided, unless the engine repairs its queries for them.
    pub(super) decisions: Vec<Decision>,
    pub(super) foreseeing: Option<Box<Foreseeing>>,
    /// Whether the engine takes one query over events that are known to be in order.
    pub(super) is_replay: bool,
    /// Whether THROTTLE is left to a repair.
    pub(super) is_unthrottled: bool,
    pub(super) is_muted: bool,
    /// How far the input has ended.
    pub(super) ended: Option<Ending>,
    pub(super) observer: Option<Box<Observer>>,
    pub(super) leaves_out_seen: bool,
    pub(super) tracker: Option<ChangeTracker>,
    pub(super) budget: BudgetShare,
    /// Once the state has grown by more, it is held against the budget.
    pub(super) allowed_growth: usize,
    pub(super) spill_failure: Option<String>,
    /// For a replay, where it shows the size of its state.
    pub(super) gauge: Option<Arc<AtomicU64>>,
    /// The queries that have any [effort](Query::effort), and some that have been removed.
    pub(super) busy: Vec<usize>,
}

/// How an engine on a server differs from one on files.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct EngineMode {
    /// Clocks go by the watermarks of what is [announced](Engine::announce), and a late event is owed a
    /// [repair](Engine::begin_repair). Otherwise each event moves the clocks, and a late one is taken as it comes.
    pub waits: bool,
    /// The engine works on a log. A query gets the results of those with another source of time when it comes to them
    /// there, and a query with only EVERY follows the wall clock.
    pub has_log: bool,
    /// A SELECT derives an event for each row, which only queries that name its stream see.
    pub publishes_rows: bool,
    /// Each query is [added with a rank](Engine::add_ranked), and keeps that when it is adopted.
    pub keeps_ranks: bool,
}

/// A query at work.
pub(super) struct Active<'a> {
    pub program: &'a Program,
    pub windows: &'a mut Windows,
    pub context: OperatorContext<'a>,
    /// The engine's observer, unless that listens to the context.
    pub observer: Option<&'a mut Observer>,
}

impl Engine {
    pub fn new(limits: Limits) -> Self {
        Self::with_mode(limits, EngineMode::default())
    }

    pub fn with_mode(limits: Limits, mode: EngineMode) -> Self {
        Self { limits, mode, runs: mode.waits.then(Runs::default), ..Self::default() }
    }

    pub fn mode(&self) -> EngineMode {
        self.mode
    }

    /// The first authorizer must be set before any query is added.
    pub fn set_authorizer(&mut self, authorizer: Arc<dyn QueryAuthorizer>) {
        self.clocks.authorizer = Some(authorizer);
    }

    /// Gives STATIC and REASONING their data, from the next event that is polled on.
    pub fn set_statics(&mut self, statics: Option<Arc<dyn Statics>>) {
        self.statics = StaticsCache::new(statics);
    }

    /// The static data has changed at this place. What a query has evaluated so far keeps its version in a repair.
    pub fn change_statics(&mut self, place: u64) {
        let readers = self.queries.iter().filter(|(_, query)| {
            !query.program.is_stateless && (query.plan.reads_statics || query.plan.historic.is_some())
        });
        for slot in Vec::from_iter(readers.map(|(slot, _)| slot)) {
            self.note_change(slot);
            let cut = Cut { time: self.clocks.reading_of(slot).time, place };
            let repairs = &mut self.queries[slot].repairs;
            // While a query catches up, another engine uses its versions.
            repairs.statics.is_used |= repairs.catch_up.is_some();
            repairs.floor = repairs.floor.max(repairs.statics.change(cut, place + 1));
        }
    }

    /// The versions of the static data before this one are gone, so what was evaluated with them is not repaired any more.
    pub fn forget_statics(&mut self, oldest: u64) {
        let readers = self.queries.iter().filter(|(_, query)| query.repairs.statics.is_older_than(oldest));
        for slot in Vec::from_iter(readers.map(|(slot, _)| slot)) {
            self.note_change(slot);
            let repairs = &mut self.queries[slot].repairs;
            while repairs.statics.is_older_than(oldest) {
                repairs.floor = repairs.floor.max(repairs.statics.forget_oldest());
            }
        }
    }

    /// Gives the source of time of a query that runs here and is not catching up, or of a foreign writer.
    pub fn source_of(&self, id: &str) -> Option<TimeSource> {
        match self.running_slot(id).map(|slot| &self.queries[slot]) {
            Some(query) => query.repairs.catch_up.is_none().then_some(query.plan.time),
            None => self.foreign_writers.get(id).map(|(_, writer)| writer.source.time),
        }
    }

    /// Whether any query goes by this source of time.
    pub fn has_queries_by(&self, source: TimeSource) -> bool {
        match source {
            TimeSource::Arrival => self.arrival_queries > 0,
            TimeSource::Event => self.queries.len() > self.arrival_queries,
        }
    }

    /// While it is muted, the engine takes the results of queries in the order of time only to the queries that derive
    /// them. That is for going over a log again, which has what was really published, to be [relayed](Engine::relay).
    pub fn mute(&mut self, is_muted: bool) {
        self.is_muted = is_muted;
    }

    /// Makes an engine with no query that has the limits, the budget, the authorizer and the static data of this one.
    pub(super) fn sibling(&self, mode: EngineMode) -> Self {
        let mut engine = Self::with_mode(self.limits, mode);
        engine.clocks.authorizer = self.clocks.authorizer.clone();
        engine.statics = self.statics.clone();
        engine.set_budget(self.budget.budget.clone());
        engine
    }

    /// Leaves out [`Output::Seen`], for a caller that keeps no history.
    pub fn leave_out_seen(&mut self) {
        self.leaves_out_seen = true;
    }

    pub(super) fn is_idle(&self) -> bool {
        self.agenda.is_empty()
            && !self.clocks.is_moving()
            && self.completed.is_empty()
            && self.delivered.is_none()
            && self.outbox.is_empty()
    }

    /// Gives the slot of a query that is not suspended.
    pub(super) fn running_slot(&self, id: &str) -> Option<usize> {
        self.by_id.get(id).copied().filter(|slot| self.queries[*slot].suspension.is_none())
    }

    /// Notes that the next checkpoint must have a query's head.
    #[inline]
    pub(super) fn note_change(&mut self, slot: usize) {
        let difference = &mut self.queries[slot].difference;
        if *difference == Difference::None
            && let Some(tracker) = &mut self.tracker
        {
            *difference = Difference::Partial;
            tracker.changed.entry(slot).or_default();
        }
    }

    /// Regroups a query. The next checkpoint still learns which groups have changed.
    pub(super) fn regroup(&mut self, slot: usize) {
        let mut changed = BTreeSet::new();
        self.queries[slot].regroup(&mut changed);
        if !changed.is_empty()
            && let Some(tracker) = &mut self.tracker
        {
            tracker.changed.entry(slot).or_default().extend(changed);
        }
    }

    /// Gives a query's state for a change that evaluates nothing.
    pub(super) fn state_of(&mut self, slot: usize) -> (&Program, &mut Windows, StateHandle<'_>) {
        self.note_change(slot);
        let Query { program, state, windows, serial, .. } = &mut self.queries[slot];
        let handle = StateHandle {
            layout: &program.layout,
            query: state,
            timers: &mut self.clocks.of(slot).timers,
            counters: &mut self.counters,
            slot: slot as u32,
            serial: *serial,
        };
        (program, windows, handle)
    }

    /// A trigger at the time on a query's clock, for work that gives no result.
    pub(super) fn at_rest(&self, slot: usize) -> Trigger {
        Trigger::at(self.now_for(slot, Time::NEVER))
    }

    /// NOW() never goes back for a query that remembers anything.
    #[inline]
    pub(super) fn now_for(&self, slot: usize, time: Time) -> Time {
        time.max(self.clocks.reading_of(slot).time)
            .max(self.queries[slot].state.head.fired_until.unwrap_or(time))
    }

    /// Activates a query for the work that comes after its pattern, or for the observer.
    #[inline(always)]
    pub(super) fn activate(&mut self, slot: usize, trigger: &Trigger) -> Active<'_> {
        self.activate_with(slot, trigger, None, false)
    }

    #[inline(always)]
    fn activate_with<'a>(
        &'a mut self,
        slot: usize,
        trigger: &Trigger,
        event: Option<&'a Event>,
        observer_listens: bool,
    ) -> Active<'a> {
        self.note_change(slot);
        let runs = if self.queries[slot].foresees() { self.runs.as_ref() } else { None };
        let Query { plan, program, state, windows, serial, repairs, .. } = &mut self.queries[slot];
        let Trigger { now, is_firing, is_early, is_late, cause, mut seed, .. } = *trigger;
        if plan.has_chance {
            seed = plan.id.bytes().map(u64::from).fold(seed, mix);
        }
        let mut sparql = Context::new(now, seed, self.limits.steps);
        sparql.constants = plan.constants.clone();
        let mut schema = None;
        if plan.reads_statics
            && let Some(view) = self.statics.view_of(plan, use_statics(repairs, program, trigger, self.place))
        {
            sparql.statics = Some(view.data);
            schema = view.schema;
        }
        let activation = Activation {
            plan,
            limits: &self.limits,
            schema,
            is_firing,
            is_early,
            is_late,
            seed,
            runs,
            is_unthrottled: self.is_unthrottled,
            cause,
            event,
        };
        let handle = StateHandle {
            layout: &program.layout,
            query: state,
            timers: &mut self.clocks.of(slot).timers,
            counters: &mut self.counters,
            slot: slot as u32,
            serial: *serial,
        };
        let mut observer = self.observer.as_deref_mut();
        let listener = observer.take_if(|_| observer_listens).map(|observer| observer as &mut dyn Listener);
        let context = OperatorContext::new(activation, sparql, handle, &mut self.scratch, listener);
        Active { program, windows, context, observer }
    }

    /// Lets a query's operators work, and queues the matches that they complete. `event` is what they work on, unless
    /// that is a timer.
    #[inline]
    pub(super) fn run_operators(
        &mut self,
        slot: usize,
        trigger: &Trigger,
        event: Option<&Event>,
        work: impl FnOnce(&mut Active<'_>) -> Result<(), Suspension>,
    ) {
        let mut active = self.activate_with(slot, trigger, event, true);
        let outcome = guarded(|| {
            let outcome = work(&mut active);
            active.program.operators.finish(outcome, &mut active.context)?;
            active.context.state_mut().settle();
            Ok(())
        });
        let steps = active.context.sparql.steps;
        drop(active);
        self.count_effort(slot, steps);
        if let Err(suspension) = outcome {
            return self.suspend(slot, suspension);
        }
        if !self.scratch.completed.is_empty() {
            let Query { is_ordered, ref program, .. } = self.queries[slot];
            // A window cannot go back for a run that it was not told of beforehand.
            let may_go_back = program.is_greedy()
                && is_ordered
                && !program.needs_foresight
                && program.shape.takes_runs_late();
            let matches = self.scratch.completed.drain(..);
            self.completed.extend(matches.map(|found| complete(slot, found, trigger, may_go_back)));
        }
        if !self.scratch.decisions.is_empty() {
            self.take_decisions(slot);
        }
        self.give_notices(slot);
    }

    #[inline]
    pub(super) fn count_effort(&mut self, slot: usize, steps: u64) {
        // An activation that looks at no triple takes about as long as this many steps.
        const STEPS_PER_ACTIVATION: u64 = 20;
        let effort = &mut self.queries[slot].effort;
        if *effort == 0 {
            self.busy.push(slot);
        }
        *effort += STEPS_PER_ACTIVATION + steps;
    }

    #[inline]
    pub(super) fn give_notices(&mut self, slot: usize) {
        if !self.scratch.notices.is_empty() {
            let plan = &self.queries[slot].plan;
            let notices = self.scratch.notices.drain(..);
            self.outbox.extend(notices.map(|notice| Output::Notice { query: plan.clone(), notice }));
        }
    }

    #[cold]
    pub(super) fn suspend(&mut self, slot: usize, suspension: Suspension) {
        self.stop(slot);
        let query = &mut self.queries[slot];
        query.suspension = Some(suspension.clone());
        self.outbox
            .push_back(Output::Notice { query: query.plan.clone(), notice: Notice::Suspended(suspension) });
    }

    /// Frees a query's state, and keeps events from reaching it.
    pub(super) fn stop(&mut self, slot: usize) {
        self.completed.retain(|completed| completed.query != slot);
        if self.queries[slot].indexed != Indexed::None {
            self.count_writer(slot, false);
        }
        if std::mem::take(&mut self.queries[slot].buffered) > 0 {
            self.clocks.unbuffer_where(slot, |_| true);
        }
        *self.spilled_events(slot) = SpillSet::default();
        self.settle_events(slot);
        *self.queries[slot].repairs = RepairState::default();
        self.history_readers.remove(&slot);
        self.indebted.remove(&slot);
        self.due_savepoints.retain(|other| *other != slot);
        let (_, windows, mut handle) = self.state_of(slot);
        windows.clear(&mut handle);
        handle.clear();
        self.scratch = Scratch::default();
        self.unindex(slot, Indexed::None);
        let difference = &mut self.queries[slot].difference;
        if *difference != Difference::New {
            *difference = Difference::Whole;
        }
    }

    /// Takes a query's entrances out of the index, but for those that are to be `left`.
    pub(super) fn unindex(&mut self, slot: usize, left: Indexed) {
        let query = &mut self.queries[slot];
        for (node, predicates, needs_only_first_event) in query.program.entrances() {
            if query.indexed.includes(needs_only_first_event) && !left.includes(needs_only_first_event) {
                let candidate = Candidate { serial: query.serial, node: node as u32, query: slot as u32 };
                self.index.remove(predicates, &query.plan.constants, candidate);
            }
        }
        query.indexed = left;
    }
}

/// Gives the version of the static data that goes with a trigger. `place` is that of the last input.
pub(super) fn use_statics(
    repairs: &mut RepairState,
    program: &Program,
    trigger: &Trigger,
    place: u64,
) -> u64 {
    if program.is_stateless {
        return repairs.statics.base.max(trigger.at.place);
    }
    repairs.statics.is_used = true;
    repairs.statics.at(
        trigger.at.time,
        trigger.at.place,
        if trigger.is_timed() { place } else { trigger.at.place },
    )
}

/// A match lies at its own times, whatever has decided it.
#[inline]
fn complete(slot: usize, found: Box<Match>, decider: &Trigger, may_go_back: bool) -> Completed {
    let mut trigger = decider.clone();
    if found.extent.is_backdated
        && may_go_back
        && let Some(last) = found.last_member()
    {
        trigger.stamp = last.event.stamp(last.place);
        trigger.now = found.extent.last_time;
        trigger.at = Cut { time: trigger.stamp.time, place: last.place };
        trigger.is_firing = false;
        trigger.is_early = found.extent.ends_early;
    } else if found.extent.ends_early && !trigger.is_early && found.extent.last_time == trigger.now {
        trigger.stamp.time = trigger.now - MOMENT;
        trigger.is_early = true;
    }
    Completed { decided: decider.at, ..Completed::new(slot, Subject::Match(found), trigger) }
}
