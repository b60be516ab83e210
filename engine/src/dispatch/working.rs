//! The loop that does the engine's work. Results reach their readers first. Then the clocks that are on their way arrive.
//! Only then does the next task begin, which sets clocks on their way in turn, and is done once they have arrived.

use super::engine::Engine;
use super::output::Output;
use crate::time::{Pace, Task, Work};

impl Engine {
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
                continue;
            }
            if let Some(delivery) = self.delivered.take()
                && delivery.is_history
                && !self.leaves_out_seen
            {
                return Some(Output::Seen {
                    event: delivery.event,
                    position: self.counters.position,
                    stamp: delivery.stamp,
                    is_derived: delivery.is_derived,
                    is_named_only: delivery.is_named_only,
                });
            }
            if self.counters.grown > self.allowed_growth {
                self.keep_budget();
                continue;
            }
            if !self.work() {
                if !self.due_savepoints.is_empty() {
                    self.take_savepoints();
                }
                return self.outbox.pop_front();
            }
        }
    }

    /// Does one piece of work, and says whether there was any.
    #[inline]
    fn work(&mut self) -> bool {
        if let Some(delivery) = self.agenda.derived.pop_front() {
            self.deliver(delivery);
            return true;
        }
        if self.agenda.current.is_none() {
            // What is relayed waits for its cause.
            let awaits_cause = self.agenda.is_relaying && !self.agenda.inputs.is_empty();
            if awaits_cause || !self.clocks.is_moving() {
                let Some(task) = self.next_task() else { return false };
                self.begin(task);
            }
        }
        if self.clocks.is_moving() && !matches!(self.agenda.current, Some(Task::Relay(_))) {
            let bound = match &self.agenda.current {
                Some(Task::Deliver(delivery)) => Some(&delivery.stamp),
                _ => None,
            };
            match self.clocks.pop_work(bound, &mut self.agenda.step) {
                Some(Work::Timer { due, timer, target }) => self.fire(due, timer, target),
                Some(Work::Event(order, buffered)) => self.let_go(order, buffered),
                None => {
                    self.clocks.arrive();
                    self.end_task();
                }
            }
        } else {
            self.end_task();
        }
        true
    }

    #[inline]
    fn next_task(&mut self) -> Option<Task> {
        if self.foreseeing.is_some()
            && let Some(delivery) = self.next_foreseen()
        {
            return Some(Task::Relay(delivery));
        }
        self.agenda.inputs.pop_front()
    }

    /// Sets the clocks on their way that a task moves.
    #[inline]
    fn begin(&mut self, mut task: Task) {
        self.agenda.is_relaying = matches!(task, Task::Relay(_));
        if !self.agenda.is_relaying {
            self.agenda.step.begin_input();
        }
        match &mut task {
            Task::Deliver(delivery) => {
                delivery.cause = self.agenda.begin_input(&delivery.stamp);
                self.arrival = delivery.arrival;
                let pace = match &self.foreseeing {
                    _ if self.mode.waits => Pace::Watermarks,
                    Some(foreseeing) if foreseeing.knows_ends() => Pace::Foreseen,
                    _ => Pace::AsGiven,
                };
                self.clocks.aim_by(delivery, pace);
            }
            Task::Relay(delivery) => delivery.cause = self.agenda.begin_input(&delivery.stamp),
            Task::Retract(_) => {}
            Task::Settle => {
                self.agenda.begin_move();
                self.clocks.aim_unsettled();
            }
            Task::Advance(time) => {
                self.agenda.begin_move();
                self.clocks.aim_all(*time);
            }
            Task::Tick(wall) => {
                self.agenda.begin_move();
                self.arrival = self.arrival.max(*wall);
                self.clocks.aim_by_wall(*wall);
            }
            Task::Release | Task::Flush | Task::Finish(_) => self.agenda.begin_move(),
        }
        self.agenda.current = Some(task);
    }

    /// The clocks have arrived.
    #[inline]
    fn end_task(&mut self) {
        match self.agenda.current.take() {
            Some(Task::Deliver(delivery)) => {
                self.place = self.place.max(delivery.place);
                self.deliver(delivery);
            }
            Some(Task::Relay(delivery)) => self.deliver(delivery),
            Some(Task::Retract(delivery)) => self.withdraw(&delivery),
            // What these set free may be the input of another query, so they go one step at a time.
            Some(task @ (Task::Release | Task::Flush | Task::Finish(_))) => {
                if self.clocks.aim_at_greatest()
                    || matches!(task, Task::Finish(ending) if self.end_next(ending))
                {
                    self.agenda.current = Some(task);
                } else if matches!(task, Task::Flush) {
                    self.stop_schedules();
                }
            }
            Some(Task::Settle | Task::Advance(_) | Task::Tick(_)) | None => {}
        }
    }
}
