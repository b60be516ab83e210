//! What becomes of an event that is behind a query's clock, or that is withdrawn after the query has seen it.

use std::collections::BTreeMap;

use bdpl_compiler::TimeSource;
use bdpl_event::{Span, Stamp, Time};

use super::delivery::Sighting;
use super::engine::{Active, Engine};
use super::query::{Completed, Query, Subject};
use crate::index::Candidate;
use crate::model::{Solution, Solutions, guarded, split};
use crate::state::{Debt, KeyGroupId, LateKeys};
use crate::time::{Delivery, InputOrder};

impl Engine {
    #[cold]
    pub(super) fn take_late(&mut self, blocks: &[Candidate], delivery: &Delivery, stamp: Stamp) {
        let slot = blocks[0].query as usize;
        let Delivery { ref event, place, cause, .. } = *delivery;
        let nodes = blocks.iter().map(|block| block.node);
        if self.queries[slot].plan.time == TimeSource::Arrival || self.is_replay {
            return self.see(slot, nodes, Sighting { event, stamp, place, cause, is_late: false });
        }
        let Some(keys) = self.keys_of(blocks, delivery) else { return };
        if self.mode.waits {
            return self.owe(slot, delivery, keys);
        }
        self.count_late(slot, delivery);
        let is_dropped = self.clocks.lateness_of(slot) > Span::ZERO;
        if let Some(observer) = &mut self.observer {
            let fate = if is_dropped { "it is left out" } else { "it is taken as it comes" };
            observer.tell(&self.queries[slot].plan, event, format_args!("it is late, and {fate}"));
        }
        if !is_dropped {
            self.see(slot, nodes, Sighting { event, stamp, place, cause, is_late: true });
        }
    }

    /// Takes an event out of the reorder buffers, and notes it for the queries that have seen it.
    pub(super) fn withdraw(&mut self, delivery: &Delivery) {
        self.check_history(delivery);
        let mut candidates = Vec::new();
        self.index.find(&delivery.event, &mut candidates);
        for blocks in candidates.chunk_by(|a, b| a.serial == b.serial) {
            let slot = blocks[0].query as usize;
            let Query { plan, serial, repairs, .. } = &self.queries[slot];
            let opened = repairs.opened.get(delivery.event.stream().text()).copied().unwrap_or(0);
            if plan.time == TimeSource::Arrival
                || delivery.place <= repairs.sees_after.max(opened)
                || !self.is_for(slot, delivery)
            {
                continue;
            }
            if !self.unbuffer(slot, &delivery.event, InputOrder::new(delivery.stamp.clone(), *serial))
                && self.mode.waits
                && let Some(keys) = self.keys_of(blocks, delivery)
            {
                self.owe(slot, delivery, keys);
            }
        }
    }

    /// An event is also late for a query whose historic part should have seen it.
    #[inline]
    pub(super) fn check_history(&mut self, delivery: &Delivery) {
        let Delivery { event, stamp, .. } = delivery;
        if self.is_replay || (Some(stamp.time) > self.asked_until && self.indebted.is_empty()) {
            return;
        }
        let is_late = |slot: &usize| {
            let Query { plan, state, repairs, serial, .. } = &self.queries[*slot];
            // Another engine is at work for the query, and may have come as far as its clock.
            let is_replayed = repairs.in_repair.is_some() || repairs.catch_up.is_some();
            let is_passed = state.head.asked_until.as_ref().is_some_and(|asked| asked.sees(stamp))
                || (is_replayed && stamp.time < self.clocks.reading_of(*slot).time);
            let is_own = [delivery.seen_by, delivery.author].contains(&Some(*serial));
            is_passed && !is_own && plan.history().contains(event.stream()) && self.may_read(*slot, delivery)
        };
        for slot in Vec::from_iter(self.history_readers.iter().copied().filter(is_late)) {
            if self.mode.waits {
                self.owe(slot, delivery, None);
                self.debt_of(slot).reaches_present = true;
            } else {
                self.count_late(slot, delivery);
            }
        }
    }

    /// A query's owner must not learn from its counts of an event that is hidden from them.
    fn may_read(&self, slot: usize, delivery: &Delivery) -> bool {
        let plan = &self.queries[slot].plan;
        (!delivery.is_named_only || plan.history().listed().is_some())
            && self.clocks.shows(self.clocks.source_of(slot), &delivery.event)
    }

    fn count_late(&mut self, slot: usize, delivery: &Delivery) {
        self.note_change(slot);
        let query = &mut self.queries[slot];
        // The pattern and the historic part may both read the event.
        if query.repairs.last_late.as_ref() != Some(&delivery.stamp) {
            query.repairs.last_late = Some(delivery.stamp.clone());
            query.state.head.counters.late += 1;
            self.counters.late += 1;
        }
        if let Some(foreseeing) = &mut self.foreseeing {
            foreseeing.note_late(delivery);
        }
    }

    fn owe(&mut self, slot: usize, delivery: &Delivery, keys: LateKeys) {
        let before = self.queries[slot].state.head.counters.late;
        self.count_late(slot, delivery);
        let query = &self.queries[slot];
        let events = query.state.head.counters.late - before;
        let tell = |observer: &mut crate::Observer| {
            observer.tell(&query.plan, &delivery.event, "it is late, and is repaired")
        };
        let is_traced = self.observer.as_deref_mut().is_some_and(tell);
        let debt = self.debt_of(slot);
        debt.add_span(delivery.stamp.time, delivery.stamp.time, events);
        debt.add_keys(keys);
        debt.round = debt.round.max(delivery.round);
        debt.is_traced |= is_traced;
    }

    /// Gives what a query is owed, for more to be added.
    pub(super) fn debt_of(&mut self, slot: usize) -> &mut Debt {
        self.note_change(slot);
        self.indebted.insert(slot);
        let clock = self.clocks.reading_of(slot).time;
        let place = self.place;
        let debt = self.queries[slot].repairs.debt.get_or_insert_with(|| Box::new(Debt::new(place, clock)));
        debt.places[1] = place;
        debt
    }

    /// Has a query repaired from this time on, since its results may not be those that were published.
    pub fn doubt(&mut self, id: &str, from: Time) {
        if let Some(slot) = self.running_slot(id) {
            self.owe_all(slot, from);
        }
    }

    /// Has all of a query's keys repaired, from this time up to the present.
    #[cold]
    pub(super) fn owe_all(&mut self, slot: usize, from: Time) {
        let debt = self.debt_of(slot);
        debt.add_span(from, from, 0);
        debt.keys = None;
        debt.reaches_present = true;
        debt.noted_at = debt.noted_at.min(from);
    }

    /// Takes the runs that a query has just decided, after their last rows.
    #[cold]
    pub(super) fn take_decisions(&mut self, slot: usize) {
        let decisions = std::mem::take(&mut self.scratch.decisions);
        if !self.mode.waits {
            return self.decisions.extend(decisions);
        }
        for decision in decisions {
            self.owe_run(slot, decision.time, &decision.like);
        }
    }

    /// The first completed match is a run that lies before what has decided it. If its result may have been published and
    /// retracted before, this has a repair give it, with a revision, and says so.
    #[cold]
    pub(super) fn leave_run_to_repair(&mut self) -> bool {
        let Some(Completed { query: slot, trigger, .. }) = self.completed.front() else { return false };
        let (slot, time) = (*slot, trigger.at.time);
        let repairs = &self.queries[slot].repairs;
        if repairs.in_repair.is_none() && repairs.retracted_until < Some(time) {
            return false;
        }
        if let Some(Completed { subject: Subject::Match(run), .. }) = self.completed.pop_front() {
            run.solutions.iter().for_each(|solution| self.owe_run(slot, time, solution));
            self.debt_of(slot).reaches_present = true;
        }
        true
    }

    pub(super) fn owe_run(&mut self, slot: usize, time: Time, like: &Solution) {
        let mut keys = Some(BTreeMap::new());
        add_key(&mut keys, &self.queries[slot], like);
        let debt = self.debt_of(slot);
        debt.add_span(time, time, 0);
        debt.add_keys(keys);
    }

    /// Gives the keys whose state or results an event can change, or nothing if it matches no block.
    fn keys_of(&mut self, blocks: &[Candidate], delivery: &Delivery) -> Option<LateKeys> {
        let slot = blocks[0].query as usize;
        let query = &self.queries[slot];
        // What a block asks for may only be entailed.
        if query.plan.options.reasons {
            return Some(None);
        }
        let starts_schedule = query.plan.has_schedule() && !query.state.head.has_begun;
        let Delivery { ref event, place, cause, .. } = *delivery;
        let sighting = Sighting { event, stamp: delivery.stamp.clone(), place, cause, is_late: true };
        let (trigger, _) = self.trigger_of(slot, sighting);
        let Active { program, mut context, .. } = self.activate(slot, &trigger);
        let share = context.activation().plan.share;
        let probed = guarded(|| {
            let mut matches: Vec<Solutions> = Vec::new();
            for block in blocks {
                if let Some(solutions) = program.operators.probe(block.node as usize, event, &mut context)? {
                    matches.extend(split(context.partition(), share, solutions));
                }
            }
            Ok(matches)
        });
        drop(context);
        // The repair meets the same limits, and tells of them.
        self.scratch.notices.clear();
        let Ok(matches) = probed else { return Some(None) };
        let mut keys = Some(BTreeMap::new());
        for solutions in &matches {
            let mut own = Some(BTreeMap::new());
            for solution in solutions.iter() {
                add_key(&mut own, &self.queries[slot], solution);
            }
            // One match with several keys ties them together.
            let own = own.filter(|own| own.len() == 1);
            self.queries[slot].state.head.is_entangled |= own.is_none() && solutions.len() > 1;
            keys = keys.zip(own).map(|(keys, own)| keys.into_iter().chain(own).collect());
        }
        (starts_schedule || !matches.is_empty()).then(|| keys.filter(|_| !starts_schedule))
    }
}

fn add_key(keys: &mut LateKeys, query: &Query, solution: &Solution) {
    let slots = &query.program.results.repair_key;
    let indexed = query.program.indexed_slot.and_then(|slot| solution[slot].clone());
    match (&mut *keys, indexed) {
        (Some(keys), Some(term)) if slots.iter().all(|slot| solution[*slot].is_some()) => {
            keys.insert(KeyGroupId::of(slots.iter().flat_map(|slot| &solution[*slot])), term);
        }
        _ => *keys = None,
    }
}
