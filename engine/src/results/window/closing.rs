//! Ends an interval whose groups are partly on disk. If each row is a result by itself, the window's timer fires again and
//! again, and gives some rows each time, so that they are never all in memory.

use std::collections::{BTreeMap, VecDeque};

use bdpl_compiler::Frame;
use bdpl_event::{Term, Time};

use super::evaluation::Evaluator;
use super::spilled::read_group;
use crate::model::Suspension;
use crate::spill::{Order, SpillSet};

/// The rows, or the contributions that leave, for each time that the timer fires.
pub(super) const PIECE: usize = 1024;

type Row = (Vec<Option<Term>>, [Time; 2]);

/// The groups whose rows have not been given. No checkpoint has this, since the engine does not rest meanwhile.
#[derive(Debug)]
pub(super) struct Closing {
    in_memory: VecDeque<usize>,
    on_disk: SpillSet,
}

impl Closing {
    pub fn is_reporting(&self) -> bool {
        !self.in_memory.is_empty() || !self.on_disk.is_empty()
    }
}

impl Evaluator<'_, '_> {
    /// Gives the next rows of the interval with these bounds, and says whether those were the last.
    pub fn report_spilled(&mut self, bounds: [Time; 2], is_in_pieces: bool) -> Result<bool, Suspension> {
        let mut closing = match self.state.spilled_mut().closing.take() {
            Some(closing) => closing,
            None if self.grouping.keeps_solutions => {
                Closing { in_memory: VecDeque::new(), on_disk: SpillSet::default() }
            }
            None => Closing {
                in_memory: self.state.groups.in_order().into(),
                on_disk: self.state.spilled_mut().groups.clone(),
            },
        };
        let rows = if is_in_pieces {
            self.next_rows(&mut closing, bounds)
        } else if self.keeps_only_first_rows() {
            self.first_rows(&mut closing, bounds)?
        } else {
            std::iter::from_fn(|| closing.is_reporting().then(|| self.next_rows(&mut closing, bounds)))
                .flatten()
                .collect()
        };
        self.give(rows);
        let is_done = !closing.is_reporting();
        self.state.spilled_mut().closing = Some(closing);
        Ok(is_done)
    }

    /// Gives the rows of the next groups, in the order of their serials.
    fn next_rows(&self, closing: &mut Closing, bounds: [Time; 2]) -> Vec<Row> {
        let mut rows = Vec::new();
        let mut read = Vec::new();
        let mut on_disk = closing.on_disk.iter(Order::OldestFirst).peekable();
        while rows.len() < PIECE {
            let in_memory = closing.in_memory.front().map(|number| &self.state.groups.all[*number]);
            let next = on_disk.next_if(|(_, item)| in_memory.is_none_or(|group| item.rank < group.serial));
            let solution = match (next, in_memory) {
                (Some((address, item)), _) => {
                    read.push(address);
                    self.grouping.solution_of(&read_group(&item).0, bounds, self.layout)
                }
                (None, Some(group)) => {
                    closing.in_memory.pop_front();
                    self.grouping.solution_of(group, bounds, self.layout)
                }
                (None, None) => break,
            };
            rows.push((solution, bounds));
        }
        drop(on_disk);
        for address in read {
            closing.on_disk.remove(address);
        }
        closing.on_disk.tidy();
        rows
    }

    fn keeps_only_first_rows(&self) -> bool {
        self.stage.limit < usize::MAX
            && !self.stage.is_distinct
            && self.stage.reseeds_without.is_none()
            && self.context.partition().is_empty()
    }

    /// Gives just the rows that ORDER BY and LIMIT may keep.
    fn first_rows(&mut self, closing: &mut Closing, bounds: [Time; 2]) -> Result<Vec<Row>, Suspension> {
        let most = self.stage.offset.saturating_add(self.stage.limit);
        let mut first = BTreeMap::new();
        let mut number = 0_u64;
        while closing.is_reporting() {
            for row in self.next_rows(closing, bounds) {
                let mut computed = row.0.clone();
                number += 1;
                if self.stage.compute(&mut computed, self.context)? {
                    first.insert((self.stage.sort_keys(&computed, &mut self.context.sparql), number), row);
                }
                if first.len() > most {
                    first.pop_last();
                }
            }
        }
        Ok(first.into_values().collect())
    }

    /// Lets go of what leaves the window at the end of an interval, and says whether that was all.
    pub fn empty_spilled(&mut self, next_end: Time, is_in_pieces: bool) -> bool {
        if let Frame::Hopping { length, .. } = self.frame {
            self.evict(next_end - length, if is_in_pieces { PIECE } else { usize::MAX });
            if self.state.first_contribution().is_some_and(|first| first < next_end - length) {
                return false;
            }
            self.state.spilled_mut().closing = None;
        } else {
            self.close_all();
        }
        true
    }
}
