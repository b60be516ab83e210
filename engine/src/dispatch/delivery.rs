//! Takes an event to the queries that may match it: at once, by way of the reorder buffer, or as a late event.

use bdpl_compiler::TimeSource;
use bdpl_event::{Event, Stamp};

use super::engine::Engine;
use super::query::{Indexed, Query, Trigger};
use crate::index::Candidate;
use crate::model::{InputEvent, Point};
use crate::time::{Buffered, Cause, Cut, Delivery, InputOrder, MOMENT};

/// An event whose turn has come in one query.
pub(super) struct Sighting<'a> {
    pub event: &'a Event,
    pub stamp: Stamp,
    pub place: u64,
    pub cause: Cause,
    pub is_late: bool,
}

impl Engine {
    #[inline]
    pub(super) fn deliver(&mut self, delivery: Box<Delivery>) {
        self.counters.position += 1;
        let mut candidates = std::mem::take(&mut self.candidates);
        self.index.find(&delivery.event, &mut candidates);
        if self.observer.is_some() && delivery.is_history {
            self.show_observer(&delivery, &candidates);
        }
        if delivery.is_history && !self.history_readers.is_empty() {
            self.check_history(&delivery);
        }
        let mut is_charged = false;
        for blocks in candidates.chunk_by(|a, b| a.serial == b.serial) {
            if self.is_for(blocks[0].query as usize, &delivery) {
                self.take_to(blocks, &delivery, &mut is_charged);
            }
        }
        self.candidates = candidates;
        self.delivered = Some(delivery);
    }

    #[inline]
    pub(super) fn is_for(&self, slot: usize, delivery: &Delivery) -> bool {
        let Query { plan, serial, program, .. } = &self.queries[slot];
        let is_own = delivery.author == Some(*serial);
        let must_name = delivery.is_named_only || is_own;
        delivery.seen_by != Some(*serial)
            && (is_own || !delivery.is_muted)
            && delivery.only.is_none_or(|only| only == plan.time)
            && (!must_name || plan.named_streams.contains(delivery.event.stream()))
            // Any event is a candidate for starting a schedule.
            && (!program.operators.needs_order() || plan.reads.contains(delivery.event.stream()))
            && self.clocks.shows_to(slot, &delivery.event)
            && !self.agenda.is_cut_off(delivery.cause, *serial)
    }

    #[inline]
    fn take_to(&mut self, blocks: &[Candidate], delivery: &Delivery, is_charged: &mut bool) {
        let slot = blocks[0].query as usize;
        let query = &mut self.queries[slot];
        let Delivery { ref event, place, cause, .. } = *delivery;
        let stamp = delivery.stamp_for(query.plan.time);
        let nodes = blocks.iter().map(|block| block.node);
        let is_relayed = delivery.is_derived && delivery.author.is_none();
        let is_at_once = match query.plan.time {
            TimeSource::Event => !query.is_ordered || delivery.author == Some(query.serial),
            TimeSource::Arrival => !is_relayed,
        };
        if is_at_once && query.program.is_stateless && self.mode.waits && event.is_revised() {
            // Its earlier revision may have given results with the same ids, and only a repair knows of those.
            return self.take_late(blocks, delivery, stamp);
        }
        if is_at_once {
            return self.see(slot, nodes, Sighting { event, stamp, place, cause, is_late: false });
        }
        let order = InputOrder::new(stamp, query.serial);
        let clock = self.clocks.reading_of(slot).time;
        let head = &mut query.state.head;
        let is_late = order.stamp.time < clock
            || head.last_input.as_ref().is_some_and(|last| order <= *last)
            || (!order.is_echo && Some(order.stamp.time) <= head.last_due);
        if is_late {
            self.take_late(blocks, delivery, order.stamp);
        } else if !delivery.is_derived && order.ready_at() <= clock {
            let stamp = order.stamp.clone();
            head.last_input = Some(order);
            self.see(slot, nodes, Sighting { event, stamp, place, cause, is_late: false });
        } else {
            let buffered = Buffered {
                event: event.clone(),
                place,
                cause: delivery.is_derived.then_some(cause),
                is_charged: !std::mem::replace(is_charged, true),
                slot,
                nodes: nodes.collect(),
            };
            self.buffer(order, buffered);
        }
    }

    /// Takes an event that has left the reorder buffer to its query.
    pub(super) fn let_go(&mut self, order: InputOrder, buffered: Buffered) {
        let Buffered { event, place, cause, slot, nodes, .. } = buffered;
        let cause = cause.unwrap_or_else(|| self.agenda.cause_of_input(&order.stamp));
        let query = &mut self.queries[slot];
        query.buffered -= 1;
        if self.agenda.is_cut_off(cause, query.serial) {
            return;
        }
        let stamp = order.stamp.clone();
        query.state.head.last_input = Some(order);
        self.counters.position += 1;
        self.see(slot, nodes.into_iter(), Sighting { event: &event, stamp, place, cause, is_late: false });
    }

    /// Offers an event to these leaves of a query.
    #[inline]
    pub(super) fn see(
        &mut self,
        slot: usize,
        nodes: impl Iterator<Item = u32> + Clone,
        sighting: Sighting<'_>,
    ) {
        let query = &self.queries[slot];
        if query.repairs.catch_up.is_some() {
            // Its repair will read the event.
            let unseen_from = &mut self.queries[slot].repairs.unseen_from;
            *unseen_from =
                Some(unseen_from.map_or(sighting.stamp.time, |from| from.min(sighting.stamp.time)));
            return self.note_change(slot);
        }
        let Sighting { event, place, .. } = sighting;
        let needs_order = query.program.operators.needs_order();
        let (mut trigger, time) = self.trigger_of(slot, sighting);
        if !query.program.is_stateless {
            trigger.now = self.now_for(slot, time.time);
            trigger.is_early &= trigger.now == time.time;
        }
        let input = InputEvent { event, time, position: self.counters.position, place };
        self.run_operators(slot, &trigger, Some(event), |active| {
            let operators = &active.program.operators;
            if needs_order {
                let may_match = |node| nodes.clone().any(|candidate| candidate as usize == node);
                return operators.take_in_order(input, may_match, &mut active.context);
            }
            nodes.into_iter().try_for_each(|node| operators.offer(node as usize, input, &mut active.context))
        });
        let query = &self.queries[slot];
        if query.state.head.is_entangled && query.repairs.split_from.is_some() {
            // The order among different keys' matches now counts, and the repair of single keys has not kept it.
            self.owe_all(slot, trigger.at.time);
        }
        let query = &self.queries[slot];
        if needs_order && query.state.head.has_begun && query.indexed == Indexed::All {
            self.unindex(slot, Indexed::Blocks);
        }
        self.count_work(slot);
    }

    /// Gives the trigger at an event's own time, and that time.
    #[inline]
    pub(super) fn trigger_of(&self, slot: usize, sighting: Sighting<'_>) -> (Trigger, Point) {
        let Sighting { event, stamp, place, cause, is_late } = sighting;
        let plan = &self.queries[slot].plan;
        let is_early = stamp.time + MOMENT == event.time();
        let time = Point { time: if is_early { event.time() } else { stamp.time }, is_early };
        let trigger = Trigger {
            now: time.time,
            at: Cut { time: stamp.time, place },
            seed: if plan.has_chance { event.id().hash_without_revision() } else { 0 },
            stamp,
            is_firing: false,
            is_early,
            is_late,
            cause,
            arrival: if plan.time == TimeSource::Arrival { time.time } else { self.arrival },
        };
        (trigger, time)
    }
}
