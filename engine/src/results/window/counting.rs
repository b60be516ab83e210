//! `(n, sliding)`, `(n, tumbling)` and no window. They count each group's matches, however many solutions those have, and no time frees
//! them. The first holds the arguments of each group's last `n`. The others hold only its aggregates.

use std::collections::VecDeque;

use bdpl_compiler::Frame;
use bdpl_event::{Span, Time};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

use super::{Addition, Bounds, Touched, Work, distinct};
use crate::Suspension;
use crate::results::grouping::{Arguments, footprint};

#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Counting {
    /// By the number of the group.
    tallies: HashMap<usize, Tally>,
    last_number: u64,
    pub bytes: usize,
}

#[derive(Debug, Default, Serialize, Deserialize)]
struct Tally {
    matches: usize,
    held: VecDeque<Held>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Held {
    number: u64,
    /// The number of its match's first solution.
    of_match: u64,
    time: Time,
    arguments: Arguments,
}

impl Held {
    fn bytes(&self) -> usize {
        size_of::<Self>() + footprint(&self.arguments)
    }
}

impl Work<'_, '_> {
    pub(super) fn add_to_counted(
        &mut self,
        frame: Frame,
        Addition { times: [_, time], solutions }: Addition,
    ) -> Touched {
        let (groups, counting, mut touched) =
            (&mut self.content.groups, &mut self.content.counting, Touched::new());
        let of_match = counting.last_number + 1;
        for (key, arguments) in solutions {
            counting.last_number += 1;
            let (group, number, leaves) =
                (groups.open(self.grouping, key), counting.last_number, matches!(frame, Frame::Last(_)));
            groups.add(self.grouping, group, [time; 2], leaves.then_some((Time::EPOCH, number)), &arguments);
            if leaves {
                let held = Held { number, of_match, time, arguments };
                counting.bytes += held.bytes();
                counting.tallies.entry(group).or_default().held.push_back(held);
            }
            touched.push(group);
        }
        let touched = distinct(touched);
        for group in touched.iter().filter(|_| frame != Frame::Unbounded) {
            let tally = counting.tallies.entry(*group).or_default();
            tally.matches += 1;
            if matches!(frame, Frame::Last(count) if tally.matches > count) {
                let oldest = tally.held.front().map(|held| held.of_match);
                while let Some(held) = tally.held.pop_front_if(|held| Some(held.of_match) == oldest) {
                    counting.bytes -= held.bytes();
                    groups.remove(self.grouping, *group, (Time::EPOCH, held.number), &held.arguments);
                }
                tally.matches -= 1;
                groups.all[*group].times[0] = tally.held.front().map_or(time, |held| held.time);
            }
        }
        touched
    }

    pub(super) fn report_counted(&mut self, frame: Frame, mut touched: Touched) -> Result<(), Suspension> {
        let Frame::Batch(count) = frame else {
            return self.report(&touched, Vec::new(), Bounds::Own(Span::ZERO));
        };
        let tallies = &mut self.content.counting.tallies;
        touched.retain(|group| {
            tallies.get(group).is_some_and(|tally| tally.matches == count) && tallies.remove(group).is_some()
        });
        self.report(&touched, Vec::new(), Bounds::Own(Span::ZERO))?;
        touched.into_iter().for_each(|number| drop(self.content.groups.close(number)));
        Ok(())
    }
}
