//! The end of the input.

use bdpl_event::{Firing, Stamp, Time};

use super::engine::Engine;
use super::query::{Query, Trigger};
use crate::time::{Ending, Phase, Priority};

impl Engine {
    /// Stops every EVERY, also one that has not begun.
    pub(super) fn stop_schedules(&mut self) {
        let queries = self.queries.iter().filter(|(_, query)| query.program.operators.needs_order());
        for slot in Vec::from_iter(queries.map(|(slot, _)| slot)) {
            let (program, _, mut handle) = self.state_of(slot);
            handle.query.head.has_begun = true;
            for (buffer, spec) in program.layout.buffers.iter().enumerate() {
                if spec.priority == Priority::EVERY {
                    handle.clear_buffer(buffer);
                }
            }
        }
    }

    /// Ends some greedy runs or closes a window, and says whether there was any left.
    pub(super) fn end_next(&mut self, ending: Ending) -> bool {
        self.ended = self.ended.max(Some(ending));
        self.end_next_runs() || (ending == Ending::All && self.close_next_window())
    }

    /// Ends the greedy runs of the first query that has any, unless an open window may still add a row to them.
    fn end_next_runs(&mut self) -> bool {
        let with_runs = self.queries.iter().filter(|(_, query)| query.undecided().next().is_some());
        let first = with_runs.min_by_key(|(slot, query)| (self.clocks.level_of(*slot), query.serial));
        let Some((slot, query)) = first else { return false };
        let is_awaited = |(other, writer): (usize, &Query)| {
            self.clocks.level_of(other) < self.clocks.level_of(slot)
                && writer.windows.open_until().next().is_some()
        };
        if self.queries.iter().any(is_awaited) {
            return false;
        }
        self.agenda.step.reach_query(query.serial);
        let set_by = query.undecided().flat_map(|buffer| buffer.in_memory()).last();
        let set_by = set_by.map(|(_, entry)| entry.cause).unwrap_or_default();
        let at_rest = self.at_rest(slot);
        let trigger = Trigger {
            stamp: Stamp::of_timer(at_rest.now, query.serial, Priority::FIRST.number(), Firing::default()),
            cause: self.agenda.cause_of_deadline(set_by),
            ..at_rest
        };
        self.run_operators(slot, &trigger, None, |active| {
            active.program.operators.end_input(&mut active.context)
        });
        true
    }

    /// Closes the open window that ends first.
    fn close_next_window(&mut self) -> bool {
        let decided = self.queries.iter().filter(|(_, query)| query.undecided().next().is_none());
        let open = decided.flat_map(|(slot, query)| {
            // A window takes the results of those that end with it and that it reads.
            let level = self.clocks.level_of(slot);
            query.windows.open_until().map(move |due| (due.time, level, due, slot))
        });
        let Some((_, _, due, slot)) = open.min() else { return false };
        let Some(timer) = self.clocks.of(slot).timers.remove(&due) else { return false };
        self.agenda.step.reach(Phase::LastWindows, due.time, [1, due.order, 0]);
        self.fire(due, timer, due.time);
        true
    }

    /// Starts a query's schedules at the time on its clock, or at `time` if that is later.
    pub(super) fn start_schedules(&mut self, slot: usize, time: Time) {
        let trigger = Trigger::at(self.now_for(slot, time));
        self.run_operators(slot, &trigger, None, |active| {
            active.program.operators.start(&mut active.context)
        });
    }
}
