//! `(d, sliding)`: each match gives the rows of its groups, over the times from clock - `d` to the clock, both included.
//! For ISTREAM and DSTREAM, each time at which something leaves is an evaluation too. The window holds each solution's
//! arguments until they leave.

use bdpl_compiler::Change;
use bdpl_event::{Span, Time};

use super::evaluation::{Addition, Bounds, Evaluator, Touched, distinct};
use super::state::Expiry;
use crate::model::{Suspension, Values};
use crate::results::grouping::{Arguments, Contribution};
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
        let (touched, gone) = self.evict(due - length + MOMENT);
        if self.grouping.change == Change::All {
            return Ok(());
        }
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

    /// Takes out all that lies before `start`. For ISTREAM and DSTREAM, gives the groups that have lost some solutions,
    /// and the keys of those that have lost all.
    pub fn evict(&mut self, start: Time) -> (Touched, Vec<Values>) {
        let groups = &mut self.state.groups;
        let expiries = &mut self.state.expiries;
        let is_reported = self.grouping.change != Change::All;
        let mut touched = Touched::new();
        let mut gone = Vec::new();
        while let Some(Expiry { group, .. }) = expiries.pop_front_if(|expiry| expiry.time < start) {
            groups.withdraw(self.grouping, group);
            if groups.all[group].size == 0 {
                let key = groups.close(group);
                if is_reported {
                    gone.push(key);
                }
            } else if is_reported {
                touched.push(group);
            }
        }
        if expiries.capacity() > 4 * expiries.len() + 1024 {
            expiries.shrink_to_fit();
        }
        touched.retain(|number| groups.all.get(*number).is_some());
        (distinct(touched), gone)
    }
}
