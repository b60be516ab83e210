//! A repair brings a query's state and its results to what they would have been had its late events come in their turn.
//!
//! The query goes on meanwhile. So a repair works in *rounds*, each up to where the query's clock stood when the round began,
//! and any thread can do those. If the late events still matter there, the repair's state takes the place of the query's
//! after a round during which the engine has stood still.
//!
//! A query that is added [with a past](Engine::add_with_past) catches up by a repair too.

mod archive;
mod diff;
mod pass;
mod replay;
mod trial;

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

pub use archive::{Archive, Correction, Found, Input, Losses, Published, Revisions};
use bdpl_compiler::Plan;
use bdpl_event::{Span, Stamp, Time};
use diff::{Scope, Tally};
use pass::Pass;
use replay::{Replay, SLOT, Setup};
pub use trial::Trial;

use super::engine::Engine;
use super::query::Query;
use crate::model::Suspension;
use crate::model::words::counted;
use crate::spill::fail;
use crate::state::{Debt, LateSpan, Savepoint};
use crate::time::{Buffered, Cut, Ending, InputOrder, MOMENT};

/// In a cycle of queries, repairs may lead to each other without end. After this many, the past is left as it is.
const MOST_ROUNDS: u8 = 64;

/// A query that is owed a repair, or has one under way.
#[derive(Clone, Debug)]
pub struct Owed {
    pub query: Arc<Plan>,
    pub rank: u64,
    /// The late events that no repair has been begun for.
    pub events: u64,
    pub is_catch_up: bool,
}

pub struct Repair {
    setup: Setup,
    /// A replay that is never run, for what its query knows.
    model: Replay,
    debt: Debt,
    /// The spans that no pass has been begun for.
    spans: VecDeque<LateSpan>,
    scope: Scope,
    losses: Losses,
    memory: Option<Span>,
    opened: BTreeMap<String, u64>,
    is_catch_up: bool,
    is_entangled: bool,
    is_endless: bool,
    ended: Option<Ending>,
    /// The query's clock and its savepoints, and the place in the order of arrival, when the round began.
    target: Time,
    savepoints: Vec<Arc<Savepoint>>,
    place: u64,
    /// The pass that has come to the target.
    pass: Option<Pass>,
    /// The times of the savepoints that no longer hold, and those that take their places.
    stale_savepoints: Vec<Range<Time>>,
    patched: Vec<Arc<Savepoint>>,
    /// For a query that catches up, the stored events that are ahead of its clock.
    ahead: Vec<Input>,
    tally: Tally,
    unrepaired: u64,
    /// How far in the history its passes have looked.
    asked_until: Option<Stamp>,
}

impl Repair {
    pub fn query(&self) -> &Arc<Plan> {
        &self.setup.plan
    }

    /// The query sees the events that arrived after this place, and those of its past.
    pub fn rank(&self) -> u64 {
        self.setup.rank
    }

    /// The archive for this round must have just what had arrived by this place.
    pub fn place(&self) -> u64 {
        self.place
    }

    /// The places up to which the query must not see each of these streams. See [`Engine::open_stream`].
    pub fn opened(&self) -> &BTreeMap<String, u64> {
        &self.opened
    }

    /// Gives a number that follows the bytes of the state which the repair has built, in memory and on disk.
    pub fn state_gauge(&self) -> Arc<AtomicU64> {
        self.setup.empty.gauge.clone().unwrap_or_default()
    }

    pub fn is_catch_up(&self) -> bool {
        self.is_catch_up
    }

    /// Whether it must be [finished](Engine::finish_repair) before the engine is given anything after this round's place.
    pub fn is_at_present(&self) -> bool {
        self.pass.is_some()
    }

    /// Adds no result that was made up to this time.
    pub fn leave_until(&mut self, time: Time) {
        self.scope.floor = self.scope.floor.max(Some(Cut { time, place: Cut::TIMER }));
    }

    /// Does one round. After an error or a [failure of the disk](crate::catch_disk_failure), the repair must be [given up](Engine::abandon_repair).
    pub fn run<'a, A: Archive<'a>>(&mut self, archive: &mut A) -> Result<(), A::Error> {
        loop {
            let mut pass = match (self.pass.take(), self.spans.pop_front()) {
                (Some(pass), _) => pass,
                (None, Some(span)) => match self.begin_pass(span, archive)? {
                    Some(pass) => pass,
                    None => continue,
                },
                (None, None) => return Ok(()),
            };
            let has_ended = self.go_on(&mut pass, archive)?;
            if let Some(Suspension::Disk(cause)) = &pass.replay.query().suspension {
                fail(cause);
            }
            self.asked_until =
                self.asked_until.take().max(pass.replay.query().state.head.asked_until.clone());
            if !has_ended || pass.replay.query().suspension.is_some() {
                self.pass = Some(pass);
                return Ok(());
            }
            self.tally = pass.diff.tally;
        }
    }

    /// For a query that catches up: reads the events that were stored before its registration, and are still to come for it.
    pub fn read_ahead<'a, A: Archive<'a>>(&mut self, archive: &mut A) -> Result<(), A::Error> {
        if self.is_catch_up && self.model.query().is_ordered {
            self.ahead =
                archive.inputs(self.target + MOMENT..=Time::FOREVER, None).collect::<Result<_, _>>()?;
            // The engine will be given the others.
            self.ahead.retain(|input| input.place <= self.place);
        }
        Ok(())
    }
}

impl Engine {
    /// Gives the queries that are owed a repair or have one under way, in the order of their ranks.
    pub fn owed(&self) -> Vec<Owed> {
        let owed = |slot: &usize| {
            let Query { plan, serial, repairs, .. } = &self.queries[*slot];
            let events = repairs.debt.as_ref().map_or(0, |debt| debt.events());
            Owed { query: plan.clone(), rank: *serial, events, is_catch_up: repairs.catch_up.is_some() }
        };
        let mut all = Vec::from_iter(self.indebted.iter().map(owed));
        all.sort_by_key(|owed| owed.rank);
        all
    }

    pub fn owes_repairs(&self) -> bool {
        !self.indebted.is_empty()
    }

    /// Begins the repair that a query is owed, unless one is under way. The engine must be at rest after `place`.
    pub fn begin_repair(&mut self, id: &str, place: u64, losses: Losses) -> Option<Repair> {
        let slot = self.running_slot(id).filter(|slot| self.queries[*slot].repairs.in_repair.is_none())?;
        let debt = self.take_debt(slot, place)?;
        let query = &self.queries[slot];
        let Query { plan, serial, repairs, state, program, .. } = query;
        let is_catch_up = repairs.catch_up.is_some();
        let is_entangled = state.head.is_entangled;
        let reads_own_results = plan.hears_itself() || plan.feeds(plan);
        let keys = debt
            .keys
            .clone()
            .filter(|_| program.indexed_slot.is_some() && !is_entangled && !reads_own_results);
        let memory = query.memory();
        let owns_all = repairs.owns_earlier_results && (plan.share.is_none() || keys.is_some());
        let lost_state = losses.inputs.map(|lost| memory.map_or(Time::FOREVER, |memory| lost + memory));
        // With `since`, what cannot be worked out again stands, and what has been published is not published again.
        let clock = self.clocks.reading_of(slot).time;
        let stands_until = lost_state.map(|time| time.min(clock)).max(losses.results);
        let stands_until = stands_until.filter(|_| is_catch_up && repairs.owns_earlier_results);
        let scope = Scope {
            from: losses.results.filter(|_| !is_catch_up).map_or(Time::NEVER, |lost| lost + MOMENT),
            until: Time::FOREVER,
            floor: repairs.floor.max(stands_until.map(|time| Cut { time, place: Cut::TIMER })),
            kept_until: repairs
                .floor
                .map(|floor| floor.time - MOMENT)
                .max(stands_until.or(lost_state.filter(|_| is_catch_up))),
            author: (!owns_all).then_some(*serial),
            keys: keys.as_ref().map(|keys| keys.keys().map(|key| key.number()).collect()),
            throttle: plan.options.throttle,
            allowance: (!is_catch_up)
                .then(|| (self.limits.repair_results.saturating_mul(debt.events().max(1)), debt.noted_at)),
            is_late: !is_catch_up,
            round: debt.round.saturating_add(1),
        };
        let setup = Setup {
            empty: Engine { gauge: Some(Arc::default()), ..self.sibling(self.mode) },
            plan: plan.clone(),
            rank: *serial,
            statics: repairs.statics.clone(),
            began_at: state.head.began_at,
            keys,
        };
        let mut repair = Repair {
            model: setup.replay(Time::NEVER, None, None),
            setup,
            spans: debt.spans.iter().copied().collect(),
            scope,
            losses,
            memory,
            opened: repairs.opened.clone(),
            is_catch_up,
            is_entangled,
            ended: self.ended,
            is_endless: debt.round >= MOST_ROUNDS,
            debt: Debt {
                reaches_present: debt.reaches_present || plan.feeds(plan) || query.foresees(),
                ..debt
            },
            target: Time::NEVER,
            savepoints: Vec::new(),
            place,
            pass: None,
            stale_savepoints: Vec::new(),
            patched: Vec::new(),
            ahead: Vec::new(),
            tally: Tally::default(),
            unrepaired: 0,
            asked_until: None,
        };
        self.continue_repair(&mut repair, place);
        let query = &self.queries[slot];
        if losses.inputs.is_some()
            && repair.savepoints.is_empty()
            && !is_catch_up
            && !query.program.is_stateless
        {
            let needed_from =
                memory.zip(repair.spans.front()).map(|(memory, span)| span.first - memory - MOMENT);
            if needed_from <= losses.inputs {
                repair
                    .savepoints
                    .push(Arc::new(query.capture(&repair.setup.keys).to_savepoint(repair.target)));
            }
        }
        Some(repair)
    }

    /// Gives what a query is owed, and notes that as being in repair.
    fn take_debt(&mut self, slot: usize, place: u64) -> Option<Debt> {
        self.note_change(slot);
        let repairs = &mut self.queries[slot].repairs;
        let mut debt = repairs.debt.take();
        if let Some(catch_up) = repairs.catch_up {
            let debt = debt.insert(Box::new(Debt {
                keys: None,
                reaches_present: true,
                ..Debt::new(place, catch_up.from)
            }));
            debt.add_span(catch_up.from, catch_up.from, 0);
        }
        repairs.in_repair.clone_from(&debt);
        debt.map(|debt| *debt)
    }

    fn slot_of_repair(&self, repair: &Repair) -> Option<usize> {
        let slot = self.running_slot(&repair.query().id)?;
        let query = &self.queries[slot];
        (query.serial == repair.rank() && query.repairs.in_repair.is_some()).then_some(slot)
    }

    /// Gives a repair its next round, up to the present. Gives false if its query no longer runs.
    pub fn continue_repair(&mut self, repair: &mut Repair, place: u64) -> bool {
        let Some(slot) = self.slot_of_repair(repair) else { return false };
        let unseen_from = self.queries[slot].repairs.unseen_from.take();
        let Query { repairs, program, .. } = &self.queries[slot];
        repair.place = place;
        repair.target = if program.is_stateless { Time::FOREVER } else { self.clocks.reading_of(slot).time };
        // After single keys have been repaired, a savepoint no longer has the order among different keys' matches.
        let split_from = repairs.split_from.filter(|_| repair.is_entangled).unwrap_or(Time::FOREVER);
        let is_usable = |savepoint: &&Arc<Savepoint>| {
            Some(savepoint.time) > repair.losses.inputs && savepoint.time < split_from
        };
        repair.savepoints = repairs.savepoints.iter().filter(is_usable).cloned().collect();
        if let Some(pass) = &mut repair.pass {
            let known = |savepoint: &Arc<Savepoint>| {
                repair
                    .patched
                    .iter()
                    .rfind(|own| own.time == savepoint.time && own.last_input == savepoint.last_input)
            };
            repair.savepoints.retain(|savepoint| known(savepoint).is_none());
            pass.replay.engine.queries[SLOT].repairs.statics = repairs.statics.clone();
            pass.replay.engine.clocks.authorizer.clone_from(&self.clocks.authorizer);
            pass.replay.engine.statics = self.statics.clone();
            // Such a query has no clock, so each round goes to the end of time, and the next goes back for what has come since.
            if let Some(from) = unseen_from.filter(|_| program.is_stateless) {
                pass.replay.rewind(from);
            }
        }
        true
    }

    /// The query is owed the repair again.
    pub fn abandon_repair(&mut self, id: &str) {
        if let Some(slot) = self.running_slot(id) {
            self.note_change(slot);
            self.queries[slot].repairs.owe_again();
        }
    }

    /// Suspends a query whose repair has met a failure of the disk, for an owner that cannot try again later.
    pub fn fail_repair(&mut self, id: &str, cause: String) {
        if let Some(slot) = self.running_slot(id) {
            self.suspend(slot, Suspension::Disk(cause));
        }
    }

    /// Takes up what a repair has found. The engine must be polled afterwards.
    pub fn finish_repair(&mut self, mut repair: Repair) {
        let Some(slot) = self.slot_of_repair(&repair) else { return };
        self.note_change(slot);
        let repairs = &mut self.queries[slot].repairs;
        let current = Vec::from_iter(
            repairs.savepoints.iter().map(|savepoint| (savepoint.time, savepoint.last_input.clone())),
        );
        repairs.savepoints.retain(|time| {
            Some(time) > repair.losses.inputs
                && !repair.stale_savepoints.iter().any(|stale| stale.contains(&time))
        });
        for savepoint in
            repair.patched.iter().filter(|own| current.contains(&(own.time, own.last_input.clone())))
        {
            repairs.savepoints.insert((**savepoint).clone());
        }
        let first_changed = repair.stale_savepoints.iter().map(|stale| stale.start).min();
        if repair.setup.keys.is_some() {
            repairs.split_from = repairs.split_from.into_iter().chain(first_changed).min();
        } else if repair.is_entangled && repair.pass.is_some() {
            let split_from = repairs.split_from.take();
            repairs.savepoints.retain(|time| split_from.is_none_or(|from| time < from));
        }
        repairs.in_repair = None;
        repairs.statics.is_used |= repairs.catch_up.take().is_some();
        repairs.floor = repairs.floor.max(repair.scope.floor);
        if repairs.debt.is_none() {
            self.indebted.remove(&slot);
        }
        if let Some(pass) = repair.pass.take() {
            repair.tally = pass.diff.tally;
            self.guard(slot, |engine| engine.take_over(slot, pass.replay, &repair));
            if self.queries[slot].suspension.is_some() {
                return;
            }
        }
        let has_entangled = repair.setup.keys.is_some() && self.queries[slot].state.head.is_entangled;
        if let Some(from) = first_changed.filter(|_| has_entangled) {
            self.owe_all(slot, from);
        }
        self.keep_throttle(slot, &repair.tally);
        let Tally { retracted, added, is_over_allowance, retracted_until, .. } = repair.tally;
        let query = &mut self.queries[slot];
        let head = &mut query.state.head;
        head.asked_until = head.asked_until.take().max(repair.asked_until.take());
        self.asked_until = self.asked_until.max(head.asked_until.as_ref().map(|asked| asked.time));
        query.repairs.retracted_until = query.repairs.retracted_until.max(retracted_until);
        query.state.head.counters.unrepaired +=
            if is_over_allowance { repair.debt.events() } else { repair.unrepaired };
        query.repairs.savepoints.thin();
        if let Some(observer) = self.observer.as_deref_mut().filter(|_| repair.debt.is_traced) {
            let [retracted, added] = [retracted, added].map(|count| counted(count, "result", "results"));
            observer
                .say(&query.plan, format_args!("its repair has retracted {retracted}, and added {added}"));
        }
        for input in std::mem::take(&mut repair.ahead) {
            self.buffer_stored(slot, input);
        }
    }

    /// Puts the state of a replay that has come to the present in the place of the query's.
    fn take_over(&mut self, slot: usize, mut replay: Replay, repair: &Repair) {
        let replayed = replay.query();
        if let Some(suspension) = replayed.suspension.clone() {
            return self.suspend(slot, suspension);
        }
        let state = replayed.capture(&repair.setup.keys);
        let query = &mut self.queries[slot];
        let head = &mut query.state.head;
        if repair.is_catch_up {
            head.counters.matches.clone_from(&state.head.counters.matches);
            query.repairs.savepoints = replayed.repairs.savepoints.clone();
            query.repairs.savepoints.checkpointed = 0;
        }
        self.graft(slot, state, &repair.setup.keys);
        if self.clocks.source_of(slot).follows_wall {
            self.start_schedules(slot, Time::NEVER);
        }
        // The rounds after the first may have decided runs that no pass has been told of.
        let runs = replay.engine.runs.take().unwrap_or_default();
        for decision in std::mem::take(&mut replay.engine.decisions) {
            let is_known = runs.get(&decision.row).is_some_and(|known| known.contains(&decision.run));
            if !is_known && decision.time >= replay.began {
                self.owe_run(slot, decision.time, &decision.like);
            }
        }
    }

    /// THROTTLE goes by the results that stand, also by those that a repair has added.
    fn keep_throttle(&mut self, slot: usize, tally: &Tally) {
        let Some(span) = self.queries[slot].plan.options.throttle else { return };
        let trigger = self.at_rest(slot);
        let mut keys = Vec::from_iter(tally.throttled.values().filter(|key| key.time + span >= trigger.now));
        keys.sort_by_key(|key| key.time);
        self.run_operators(slot, &trigger, None, |active| {
            let Some(throttle) = &active.program.results.throttle else { return Ok(()) };
            keys.into_iter().try_for_each(|key| throttle.admits(key, &mut active.context).map(drop))
        });
    }

    fn buffer_stored(&mut self, slot: usize, Input { event, place, .. }: Input) {
        let mut candidates = Vec::new();
        self.index.find(&event, &mut candidates);
        let own = candidates.iter().filter(|candidate| candidate.query as usize == slot);
        let nodes: smallvec::SmallVec<_> = own.map(|candidate| candidate.node).collect();
        if !nodes.is_empty() && self.clocks.shows_to(slot, &event) {
            let order = InputOrder::new(event.stamp(place), self.queries[slot].serial);
            self.buffer(order, Buffered { event, place, cause: None, is_charged: true, slot, nodes });
        }
    }
}
