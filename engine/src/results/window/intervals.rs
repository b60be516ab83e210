//! `(d, tumbling)` and `(d, sliding STEP s)`: when the clock reaches an interval's end `t`, each group with a match in
//! `[t - d, t)` gives a row. For ISTREAM and DSTREAM, the first empty interval after that is an evaluation too. A match
//! whose intervals have all ended is counted as late. A tumbling window holds only the aggregates of each group, and a
//! window with STEP holds each solution's arguments.

use bdpl_compiler::Frame;
use bdpl_event::Time;

use super::evaluation::{Addition, Bounds, Evaluator, Touched};
use super::state::Ahead;
use crate::model::{Point, Suspension, Values};
use crate::results::grouping::Arguments;
use crate::time::MOMENT;

impl Evaluator<'_, '_> {
    /// Gives the first end of an interval after this time.
    fn next_end(&self, time: Time) -> Time {
        match self.frame {
            Frame::Time(window) => window.end(time),
            Frame::Hopping { step, .. } => time.interval_end(step),
            _ => Time::FOREVER,
        }
    }

    pub fn add_to_interval(&mut self, addition: Addition) -> Touched {
        let now = self.context.point();
        let [first, last] = addition.times;
        let last = Point { time: last, is_early: now.is_early }.placed();
        // The interval that has just ended may still be open for the deadlines at its end.
        let is_open = self.grouping.closes_late && !self.grouping.keeps_solutions;
        let now = Point { is_early: now.is_early || is_open, ..now }.placed();
        if self.state.interval_end.take_if(|end| *end <= now).is_some() {
            self.close_all();
        }
        let end = self.state.interval_end.unwrap_or_else(|| self.next_end(now));
        self.state.interval_end = Some(end);
        let is_still_inside = matches!(self.frame, Frame::Hopping { length, .. } if last >= end - length);
        if !is_still_inside && self.next_end(last) < end {
            self.context.count_late();
        }
        let mut touched = Touched::new();
        for (key, arguments) in addition.solutions {
            touched.extend(self.place(end, key, [first, last], arguments));
        }
        touched
    }

    /// Keeps a solution, unless it is too late. Gives its group if it lies in the interval that ends at `end`.
    fn place(&mut self, end: Time, key: Values, times: [Time; 2], arguments: Arguments) -> Option<usize> {
        let [_, last] = times;
        if last >= end && !self.grouping.keeps_solutions {
            let number = self.state.next_number();
            self.state.ahead.insert(Ahead { number, key, times, arguments });
            return None;
        }
        match self.frame {
            Frame::Hopping { length, .. } if last >= end - length => {
                Some(self.contribute(key, times, arguments))
            }
            Frame::Time(window) if window.end(last) >= end => {
                let group = self.state.groups.open(self.grouping, key);
                self.state.groups.add(self.grouping, group, times, &arguments);
                Some(group)
            }
            _ => None,
        }
    }

    pub fn close_interval(&mut self) -> Result<(), Suspension> {
        // A query that reads its own results would get the first rows before the interval has ended.
        let is_in_pieces = self.state.spilled.is_some()
            && self.grouping.has_separate_rows
            && !self.context.activation().plan.hears_itself();
        self.go_on_closing(is_in_pieces)
    }

    pub fn go_on_closing(&mut self, is_in_pieces: bool) -> Result<(), Suspension> {
        let Some(end) = self.state.interval_end else { return Ok(()) };
        let next = self.next_end(end);
        let bounds = match self.frame {
            Frame::Hopping { length, .. } => [end - length, end],
            Frame::Time(window) => window.bounds(end - MOMENT),
            _ => return Ok(()),
        };
        if self.state.spilled.is_some() && !self.grouping.gives_changes() {
            if !self.report_spilled(bounds, is_in_pieces)? || !self.empty_spilled(next, is_in_pieces) {
                return Ok(());
            }
        } else {
            let groups = self.state.groups.in_order();
            let gone = self.state.shown.keys_where(|key| self.state.groups.find(key).is_none());
            self.report(&groups, &gone, Bounds::Common(bounds))?;
            match self.frame {
                Frame::Hopping { length, .. } => drop(self.evict(next - length, usize::MAX)),
                _ => self.close(&groups),
            }
        }
        for Ahead { key, times, arguments, .. } in self.take_ahead() {
            self.state.recall(self.stage, &key);
            self.place(next, key, times, arguments);
        }
        let state = &mut *self.state;
        state.tidy_spilled();
        let is_empty = state.groups.all.is_empty() && state.ahead.is_empty() && state.shown.lines.is_empty();
        state.interval_end = (!is_empty || state.spilled.is_some()).then_some(next);
        Ok(())
    }

    /// Takes out the solutions that lie ahead, in the order of their coming.
    fn take_ahead(&mut self) -> Vec<Ahead> {
        let ahead = &mut self.state.ahead;
        let slots = Vec::from_iter(ahead.iter().map(|(slot, _)| slot));
        let mut taken = Vec::from_iter(slots.into_iter().map(|slot| ahead.remove(slot)));
        ahead.release();
        taken.sort_unstable_by_key(|solution| solution.number);
        taken
    }

    pub fn close_all(&mut self) {
        self.state.spilled = None;
        self.close(&self.state.groups.in_order());
        self.state.expiries.clear();
    }
}
