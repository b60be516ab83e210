//! `(d, sliding)`: each match gives the rows of its groups, over the times from clock - `d` to the clock, both included.
//! For ISTREAM and DSTREAM, each time at which something leaves is an evaluation too. The window holds each solution's
//! arguments until they leave.

use bdpl_compiler::Change;
use bdpl_event::{Span, Time};

use super::closing::PIECE;
use super::evaluation::{Addition, Bounds, Evaluator, Touched, distinct};
use super::state::Expiry;
use crate::model::{Suspension, Values};
use crate::results::grouping::{Arguments, Contribution};
use crate::spill::fail;
use crate::time::MOMENT;

impl Evaluator<'_, '_> {
    pub fn add_to_sliding(&mut self, length: Span, addition: Addition) -> Touched {
        let start = self.context.now() - length;
        let mut touched = Touched::new();
        if addition.times[1] < start {
            self.context.count_late();
            return touched;
        }
        for (key, arguments) in addition.solutions {
            touched.push(self.contribute(key, addition.times, arguments));
        }
        distinct(touched)
    }

    pub fn report_sliding(&mut self, length: Span, touched: &[usize]) -> Result<(), Suspension> {
        let now = self.context.now();
        self.report(touched, &[], Bounds::Common([now - length, now]))
    }

    /// The clock is about to pass `due`.
    pub fn expire(&mut self, length: Span, due: Time) -> Result<(), Suspension> {
        let start = due - length + MOMENT;
        if self.grouping.change == Change::All {
            // The timer fires again for the rest.
            self.evict(start, PIECE);
            return Ok(());
        }
        let (touched, gone) = self.evict(start, usize::MAX);
        self.report(&touched, &gone, Bounds::Common([due - length, due]))
    }

    /// Adds a solution that will leave again, and gives the number of its group.
    pub fn contribute(&mut self, key: Values, [first, time]: [Time; 2], arguments: Arguments) -> usize {
        let number = self.state.next_number();
        let group = self.state.groups.open(self.grouping, key);
        self.state.groups.contribute(
            self.grouping,
            group,
            first,
            Contribution { time, number, of_match: 0, arguments },
        );
        let expiry = Expiry { time, number, group };
        let expiries = &mut self.state.expiries;
        if expiries.back().is_none_or(|last| last.time <= time) {
            expiries.push_back(expiry);
        } else {
            expiries.insert(expiries.partition_point(|other| other.time <= time), expiry);
        }
        group
    }

    /// Takes out what lies before `start`, up to `most` solutions. For ISTREAM and DSTREAM, gives the groups that have lost
    /// some solutions, and the keys of those that have lost all.
    pub fn evict(&mut self, start: Time, most: usize) -> (Touched, Vec<Values>) {
        let is_reported = self.grouping.change != Change::All;
        let mut touched = Vec::new();
        let mut gone = Vec::new();
        for _ in 0..most {
            let Some(group) = self.withdraw_first(start) else { break };
            let groups = &mut self.state.groups;
            if groups.all[group].size == 0 {
                let key = groups.close(group);
                gone.extend(is_reported.then_some(key));
            } else if is_reported {
                touched.push((group, groups.all[group].serial));
            }
        }
        let expiries = &mut self.state.expiries;
        if expiries.capacity() > 4 * expiries.len() + 1024 {
            expiries.shrink_to_fit();
        }
        // A group that has come back from disk may have the number of one that was closed.
        let groups = &self.state.groups.all;
        touched.retain(|(number, serial)| groups.get(*number).is_some_and(|group| group.serial == *serial));
        (distinct(touched.into_iter().map(|(number, _)| number).collect()), gone)
    }

    /// Takes out the first solution if it lies before `start`, and gives the number of its group.
    #[inline]
    fn withdraw_first(&mut self, start: Time) -> Option<usize> {
        if self.state.spilled.is_some()
            && let Some((key, contribution)) = self.state.take_spilled_contribution(start)
        {
            self.state.recall(self.stage, &key);
            let group =
                self.state.groups.find(&key).unwrap_or_else(|| fail("a group of its window is missing"));
            self.state.groups.subtract(self.grouping, group, &contribution);
            return Some(group);
        }
        let Expiry { group, .. } = self.state.expiries.pop_front_if(|expiry| expiry.time < start)?;
        self.state.groups.withdraw(self.grouping, group);
        Some(group)
    }
}
