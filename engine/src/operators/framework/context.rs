//! All that an operator may see and do while its query works on one event or timer. That work is an *activation*.

use std::sync::Arc;

use bdpl_compiler::{NodeId, Plan, Window};
use bdpl_event::{Event, Time};
use bdpl_sparql::{Context, Schema};

use super::miss::Miss;
use super::overrun::{self, Search};
use crate::model::{Decision, KeyHashes, Limits, Match, Notice, Point, Runs, Solution, Suspension, mix};
use crate::state::{BufferId, BufferSpec, BufferView, Entry, Progress, StateHandle};
use crate::time::Cause;

/// Lists that are kept from one activation to the next, so that none allocates them.
#[derive(Debug, Default)]
#[expect(clippy::vec_box, reason = "the matches move on in their boxes")]
pub(crate) struct Scratch {
    pub(super) incoming: Vec<Box<Match>>,
    /// What the operator at hand has emitted.
    pub(super) outgoing: Vec<Box<Match>>,
    pub(super) deferred: Vec<(NodeId, Box<Match>)>,
    pub(super) row: Vec<(NodeId, Box<Match>)>,
    pub notices: Vec<Notice>,
    pub decisions: Vec<Decision>,
    /// The matches of the whole pattern.
    pub completed: Vec<Box<Match>>,
}

/// The circumstances of one activation, which no operator changes.
pub(crate) struct Activation<'a> {
    pub plan: &'a Plan,
    pub limits: &'a Limits,
    /// The schema of a query with REASONING.
    pub schema: Option<Arc<Schema>>,
    /// Whether a deadline is firing.
    pub is_firing: bool,
    /// Whether the work lies [just before](Point) the time on the clock.
    pub is_early: bool,
    /// Whether the event is behind the clock, and has been counted as late.
    pub is_late: bool,
    /// What RAND and UUID follow from.
    pub seed: u64,
    /// The runs that an earlier pass has found. With `None`, each run is reported when it is decided.
    pub runs: Option<&'a Runs>,
    /// Whether THROTTLE is left to a repair.
    pub is_unthrottled: bool,
    pub cause: Cause,
    /// The event that the query works on, unless it works on a timer.
    pub event: Option<&'a Event>,
}

pub(crate) struct OperatorContext<'a> {
    /// Evaluates expressions, and counts the budget of steps. Its `now` is the query's clock.
    pub sparql: Context,
    pub(super) activation: Activation<'a>,
    pub(super) position: u64,
    pub(super) state: StateHandle<'a>,
    pub(super) scratch: &'a mut Scratch,
    listener: Option<&'a mut (dyn Listener + 'static)>,
}

/// Is told what the operators do, so that no operator needs code for traces. It must change no result.
pub(crate) trait Listener {
    /// A node has emitted a match.
    fn emitted(&mut self, node: NodeId, found: &Match, context: &OperatorContext<'_>);

    /// A match of `from` is about to be given to `parent`.
    fn arrives(&mut self, from: NodeId, parent: NodeId, found: &Match, context: &OperatorContext<'_>);

    /// The operator is done with what has [arrived](Listener::arrives).
    fn received(&mut self, node: NodeId, miss: Miss, context: &OperatorContext<'_>);

    /// A match is about to enter a buffer.
    fn inserted(&mut self, buffer: BufferId, found: &Match, due: Option<Time>, context: &OperatorContext<'_>);

    /// An entry's time has passed.
    fn fell_due(&mut self, buffer: BufferId, entry: &Entry, context: &OperatorContext<'_>);

    /// An entry has been taken out before its time.
    fn removed(&mut self, buffer: BufferId, entry: &Entry, context: &OperatorContext<'_>);
}

/// The engine's side.
impl<'a> OperatorContext<'a> {
    #[inline]
    pub fn new(
        activation: Activation<'a>,
        sparql: Context,
        state: StateHandle<'a>,
        scratch: &'a mut Scratch,
        listener: Option<&'a mut (dyn Listener + 'static)>,
    ) -> Self {
        let position = if state.layout.has_own_positions {
            state.query.head.own_position
        } else {
            state.counters.position
        };
        Self { sparql, activation, position, state, scratch, listener }
    }

    /// Gives the query's whole state to the stages after the pattern, and to traces. An operator has no use for it.
    #[inline]
    pub fn state(&self) -> &StateHandle<'a> {
        &self.state
    }

    #[inline]
    pub fn state_mut(&mut self) -> &mut StateHandle<'a> {
        &mut self.state
    }

    /// Makes the next random numbers follow from the activation and `part`, and not from those drawn so far.
    pub fn reseed(&mut self, part: u64) {
        self.sparql.entropy = mix(self.activation.seed, part);
    }

    #[inline]
    pub(super) fn tell(&mut self, news: impl FnOnce(&mut dyn Listener, &Self)) {
        if let Some(listener) = self.listener.take() {
            std::hint::cold_path();
            news(listener, self);
            self.listener = Some(listener);
        }
    }
}

/// The circumstances.
impl<'a> OperatorContext<'a> {
    #[inline]
    pub fn activation(&self) -> &Activation<'a> {
        &self.activation
    }

    /// Gives the time on the query's clock.
    #[inline]
    pub fn now(&self) -> Time {
        self.sparql.now
    }

    /// Gives the position of the last event, in the order in which the query sees them.
    #[inline]
    pub fn position(&self) -> u64 {
        self.position
    }

    /// Moves on to the position of a match that the clock makes now, between two events.
    pub fn take_tick_position(&mut self) {
        self.position = self.state.tick_position(self.sparql.now, self.position);
    }

    /// Gives the number of slots in a solution.
    #[inline]
    pub fn width(&self) -> usize {
        self.state.layout.width
    }

    /// Gives the slots of PARTITION BY.
    #[inline]
    pub fn partition(&self) -> &'a [usize] {
        &self.state.layout.partition.slots
    }

    #[inline]
    pub fn is_inside(&self, windows: &[Window], first: Point) -> bool {
        first.is_inside(windows, self.point(), self.activation.is_firing)
    }

    /// Gives the time on the query's clock, or the moment just before it.
    #[inline]
    pub fn point(&self) -> Point {
        Point { time: self.sparql.now, is_early: self.activation.is_early }
    }
}

/// Passing matches on.
impl OperatorContext<'_> {
    /// Gives a match to the operator's parent, once the operator has returned.
    #[inline]
    pub fn emit(&mut self, found: Box<Match>) {
        self.scratch.outgoing.push(found);
    }

    /// Puts a match of the child `from` off until every block has seen the event.
    pub fn defer(&mut self, from: NodeId, found: Box<Match>) {
        self.scratch.deferred.push((from, found));
    }

    /// Adds a match of `from` to the row that the event makes. A match with no member only says that the event is a row
    /// of its partition.
    pub fn add_to_row(&mut self, from: NodeId, found: Box<Match>) {
        self.scratch.row.push((from, found));
    }

    /// Notes a run that has been decided after its last row, in place of emitting its match.
    pub fn decide(&mut self, decision: Decision) {
        self.scratch.decisions.push(decision);
    }

    /// Notes that a match has several of the keys by which the query is repaired.
    pub fn entangle(&mut self) {
        self.state.query.head.is_entangled = true;
    }

    pub fn take_row(&mut self) -> Vec<(NodeId, Box<Match>)> {
        std::mem::take(&mut self.scratch.row)
    }
}

/// The operator's buffers.
impl OperatorContext<'_> {
    #[inline]
    pub fn buffer(&self, id: BufferId) -> BufferView<'_> {
        self.state.buffer(id)
    }

    /// Finds the first buffer that a node has declared, for operators of one kind that work together.
    pub fn first_buffer_of(&self, node: NodeId) -> Option<BufferId> {
        self.state.layout.buffers.iter().position(|spec| spec.node == node)
    }

    /// Gives the hashes by which a match is kept in a buffer, or finds its partners there.
    #[inline]
    pub fn hashes(&self, buffer: BufferId, found: &Match) -> KeyHashes {
        self.buffer(buffer).hashes(found)
    }

    #[inline]
    pub fn search(&mut self) -> Search<'_> {
        Search {
            sparql: &mut self.sparql,
            most_solutions: self.activation.limits.solutions,
            layout: self.state.layout,
            state: self.state.query,
            notices: &mut self.scratch.notices,
            is_firing: self.activation.is_firing,
            is_early: self.activation.is_early,
        }
    }

    /// Keeps a match until it is removed, or the clock passes `due`.
    #[inline]
    pub fn insert(&mut self, buffer: BufferId, found: Box<Match>, due: Option<Time>) {
        let hashes = self.hashes(buffer, &found);
        self.insert_with(buffer, found, hashes, due, None);
    }

    /// Does the same as [`OperatorContext::insert`], for a caller that has the hashes at hand, or progress to keep.
    #[inline]
    pub fn insert_with(
        &mut self,
        buffer: BufferId,
        found: Box<Match>,
        hashes: KeyHashes,
        due: Option<Time>,
        progress: Option<Box<dyn Progress>>,
    ) {
        self.tell(|listener, context| listener.inserted(buffer, &found, due, context));
        let slot = self.state.append(buffer, found, hashes, due, self.activation.cause);
        if let Some(progress) = progress {
            self.set_progress(buffer, slot, progress);
        }
    }

    #[inline]
    pub fn remove(&mut self, buffer: BufferId, slot: u32) -> Entry {
        let entry = self.state.remove(buffer, slot);
        self.tell(|listener, context| listener.removed(buffer, &entry, context));
        entry
    }

    /// Takes the solutions out of an entry that `keeps` refuses. If none is left, removes the entry and gives false.
    #[inline]
    pub fn retain_solutions(
        &mut self,
        buffer: BufferId,
        slot: u32,
        mut keeps: impl FnMut(&Solution, &mut Context) -> bool,
    ) -> bool {
        if !self.state.retain_solutions(buffer, slot, |solution| keeps(solution, &mut self.sparql)) {
            self.remove(buffer, slot);
            return false;
        }
        true
    }

    pub fn take_progress(&mut self, buffer: BufferId, slot: u32) -> Option<Box<dyn Progress>> {
        self.state.swap_progress(buffer, slot, None)
    }

    pub fn set_progress(&mut self, buffer: BufferId, slot: u32, progress: Box<dyn Progress>) {
        self.state.swap_progress(buffer, slot, Some(progress));
    }

    /// Removes every entry in the partition of `like` from the buffers that are meant, whoever owns them.
    pub fn drop_partition(&mut self, like: &Solution, is_meant: impl Fn(&BufferSpec) -> bool) {
        for (buffer, slot) in self.state.partition_entries(like, is_meant) {
            self.remove(buffer, slot);
        }
    }

    /// Notes that an entry has expired, for [`OperatorContext::may_have_expired`].
    pub fn mark_expired(&mut self, buffer: BufferId, expired: &Match) {
        let key = &self.state.layout.buffers[buffer].key;
        self.state.query.head.expiry_marks.note(buffer, key, expired);
    }

    /// Whether an entry that ended at `since` or later, and that may join with the solution, has been marked as expired.
    pub fn may_have_expired(&self, buffer: BufferId, solution: &Solution, since: Time) -> bool {
        let key = &self.state.layout.buffers[buffer].key;
        self.state.query.head.expiry_marks.reach(buffer, key, solution, since)
    }
}

/// Limits, and what is lost.
impl OperatorContext<'_> {
    /// Passes an outcome on, unless the budget has run out on the way to it.
    #[inline]
    pub fn within_budget(&mut self, outcome: Result<(), Suspension>) -> Result<(), Suspension> {
        outcome?;
        Ok(self.sparql.spend(0)?)
    }

    pub fn count_late(&mut self) {
        if self.activation.is_late {
            return;
        }
        self.state.counters.late += 1;
        self.state.query.head.counters.late += 1;
    }

    pub fn count_without_deadline(&mut self) {
        self.state.counters.without_deadline += 1;
    }

    pub fn notify(&mut self, notice: Notice) {
        self.scratch.notices.push(notice);
    }

    /// Notes that `event` is left out because of `cause`. Gives `cause` back if the activation cannot go on.
    #[cold]
    pub fn leave_out(&mut self, cause: Suspension, event: Option<&Event>) -> Result<(), Suspension> {
        overrun::leave_out(cause, event, &mut self.sparql, &mut self.scratch.notices)
    }

    /// Drops all that is on its way up through the operators. The matches that are complete already stand.
    #[cold]
    pub fn give_up(&mut self, cause: Suspension, event: Option<&Event>) -> Result<(), Suspension> {
        self.scratch.notices.push(Notice::over_limit(cause, event)?);
        self.scratch.outgoing.clear();
        self.scratch.row.clear();
        self.sparql.reset();
        Ok(())
    }

    /// Ends the work on one of many rows that each have a budget of their own. Gives false if the row is left out.
    #[inline]
    pub fn row_within_limits(&mut self, outcome: Result<(), Suspension>) -> Result<bool, Suspension> {
        let Err(cause) = self.within_budget(outcome) else { return Ok(true) };
        self.give_up(cause, None)?;
        Ok(false)
    }
}
