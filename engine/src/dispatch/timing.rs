//! Fires the timers that a clock passes on its way.

use std::hint::black_box;

use bdpl_compiler::TimeSource;
use bdpl_event::{Firing, PREFETCHED, Stamp, Time, prefetch_events};
use smallvec::SmallVec;

use super::engine::Engine;
use super::query::{Completed, Query, Subject, Trigger};
use crate::model::{Match, Member};
use crate::results::{Pipeline, Products};
use crate::time::{Due, MOMENT, Priority, Timer};

impl Engine {
    /// The clock is on its way to `target`.
    pub(super) fn fire(&mut self, due: Due, timer: Timer, target: Time) {
        if timer.slot == Timer::ON_DISK {
            return self.recall(timer);
        }
        let slot = timer.query as usize;
        if let Some(upcoming) = self.clocks.of(slot).timers.upcoming(&due) {
            self.prefetch(&upcoming);
        }
        let head = &mut self.queries[slot].state.head;
        head.last_due = head.last_due.max(Some(due.time));
        let is_expiry = due.priority() == Priority::EXPIRY;
        let trigger =
            if is_expiry { Trigger::at(self.now_for(slot, due.time)) } else { self.begin_timed(&due, timer) };
        let stage = timer.slot as usize;
        if timer.buffer != Timer::WINDOW {
            self.run_operators(slot, &trigger, None, |active| {
                active.program.operators.on_timer(
                    timer.buffer as usize,
                    timer.slot,
                    target,
                    &mut active.context,
                )
            });
        } else if is_expiry {
            self.run_operators(slot, &trigger, None, |active| {
                let mut pipeline = Pipeline {
                    results: &active.program.results,
                    windows: active.windows,
                    context: &mut active.context,
                    products: &mut Products::new(),
                };
                pipeline.on_window_timer(stage, due.time)
            });
        } else {
            self.completed.push_back(Completed::new(slot, Subject::Window { stage, due: due.time }, trigger));
        }
        self.count_work(slot);
    }

    /// Brings a query's clock to a timer that may give results, and gives the trigger of those results.
    fn begin_timed(&mut self, due: &Due, timer: Timer) -> Trigger {
        let now = self.now_for(timer.query as usize, due.clock());
        let Query { plan, program, state, windows, serial, .. } = &mut self.queries[timer.query as usize];
        let priority = due.priority();
        state.head.fired_until = Some(now);
        let mut trigger = Trigger::at(due.time);
        let mut firing = Firing::default();
        let set_by = if timer.buffer == Timer::WINDOW {
            windows.cause(timer.slot as usize)
        } else {
            let entry = state.buffer(&program.layout, timer.buffer as usize).get(timer.slot);
            firing = entry.found.last_member().map(firing_of).unwrap_or_default();
            if plan.has_chance {
                trigger.seed ^= entry.found.identity().rotate_left(1);
            }
            entry.cause
        };
        trigger.cause = match priority {
            Priority::EVERY => self.agenda.new_cause(),
            _ => self.agenda.cause_of_deadline(set_by),
        };
        trigger.stamp = match priority {
            Priority::EVERY => Stamp::of_schedule(now),
            Priority::CLOSE | Priority::LATE_CLOSE => {
                Stamp::of_timer(now - MOMENT, *serial, priority.number(), firing)
            }
            _ => Stamp::of_timer(now, *serial, priority.number(), firing),
        };
        trigger.is_early = matches!(priority, Priority::CLOSE | Priority::LATE_CLOSE);
        trigger.is_firing = priority.is_deadline();
        trigger.now = now;
        trigger.arrival = if plan.time == TimeSource::Arrival { now } else { self.arrival };
        trigger
    }

    /// What has waited for a window's length has long left the cache.
    #[inline(never)]
    fn prefetch(&self, timers: &[Timer]) {
        let mut matches: SmallVec<[&Match; PREFETCHED]> = SmallVec::new();
        for timer in
            timers.iter().filter(|timer| timer.buffer != Timer::WINDOW && timer.slot != Timer::ON_DISK)
        {
            let Query { program, state, .. } = &self.queries[timer.query as usize];
            matches.push(&state.buffer(&program.layout, timer.buffer as usize).get(timer.slot).found);
        }
        black_box(matches.iter().fold(0, |sum, found| {
            sum ^ found.members.len() ^ found.solutions.cells().len() ^ found.extent.last_position as usize
        }));
        let members = matches.iter().flat_map(|found| found.members.iter().take(2));
        prefetch_events(members.map(|member| &member.event));
    }
}

pub(super) fn firing_of(member: &Member) -> Firing {
    let stamp = member.event.stamp(member.place);
    Firing { time: stamp.time, root: stamp.root() }
}
