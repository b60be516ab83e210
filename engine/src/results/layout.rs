//! Where values lie in a solution once its match is complete.

use std::sync::Arc;

use bdpl_compiler::Shape;
use bdpl_event::vocab::XSD_INTEGER;
use bdpl_event::{Term, Time};
use bdpl_sparql::Expr;
use bdpl_sparql::algebra::slot_in;
use oxrdf::Variable;
use smallvec::{SmallVec, smallvec};
use spargebra::algebra::Expression;

use crate::model::{Solution, Solutions, Values};

/// Gives slots to variables as they turn up.
pub(super) struct Slots<'a> {
    pub shape: &'a Shape,
    pub variables: Vec<Variable>,
}

impl Slots<'_> {
    pub fn slot(&mut self, variable: &Variable) -> usize {
        slot_in(&mut self.variables, variable)
    }

    /// `name` is one that no query can have.
    pub fn hidden(&mut self, name: &str) -> usize {
        self.slot(&Variable::new_unchecked(name))
    }

    pub fn expression(&mut self, expression: &Expression) -> Expr {
        Expr::new(expression, &self.shape.dialect, &mut |variable| self.slot(variable))
    }
}

/// The solutions of one match, or of one evaluation in one partition.
#[derive(Debug)]
pub(crate) struct Batch {
    pub solutions: Solutions,
    /// The first and the last time of all solutions, or of each that the layout's `origin` tells apart.
    pub(super) times: SmallVec<[[Time; 2]; 1]>,
    /// What THROTTLE goes by.
    pub throttle: Option<Arc<ThrottleKey>>,
}

/// The partition and the group of a result, and its time. Results that THROTTLE passes or drops together share one.
#[derive(Debug)]
pub(crate) struct ThrottleKey {
    pub values: Values,
    pub time: Time,
}

/// Each batch gives its rows, or one event by the CONSTRUCT with that number.
pub(crate) type Products = SmallVec<[(usize, Batch); 1]>;

impl Batch {
    pub fn new(solutions: Solutions, times: [Time; 2]) -> Self {
        Self { solutions, times: smallvec![times], throttle: None }
    }
}

#[derive(Debug)]
pub(crate) struct RowLayout {
    /// The number of slots: those of the pattern, and then those that are bound after it.
    pub(super) width: usize,
    /// The slot that tells which of a batch's times a solution has.
    pub(super) origin: usize,
    /// The slots of WINDOW_START and WINDOW_END.
    pub(super) bounds: Option<[usize; 2]>,
}

impl RowLayout {
    /// Makes room for the variables that are bound after the pattern.
    pub fn widen(&self, solutions: Solutions) -> Solutions {
        if solutions.width() == self.width { solutions } else { Solutions::of(self.width, solutions.iter()) }
    }

    /// Gives a solution's first and last time.
    pub fn times_of(&self, batch: &Batch, solution: &Solution) -> [Time; 2] {
        if batch.times.len() == 1 {
            return batch.times[0];
        }
        let number = solution[self.origin].as_ref().and_then(Term::integer);
        batch.times[number.unwrap_or_default() as usize]
    }

    /// Makes a batch of the solutions of groups, each with its times.
    pub(super) fn batch_of(&self, rows: impl IntoIterator<Item = (Vec<Option<Term>>, [Time; 2])>) -> Batch {
        let mut batch =
            Batch { solutions: Solutions::new(self.width), times: SmallVec::new(), throttle: None };
        for (solution, times) in rows {
            if batch.times.last() != Some(&times) {
                batch.times.push(times);
            }
            let number = batch.times.len() - 1;
            let origin = (number > 0).then(|| Term::typed(&number.to_string(), &XSD_INTEGER));
            batch.solutions.push(solution)[self.origin] = origin;
        }
        batch
    }

    /// Makes a batch of each solution.
    pub(super) fn rows_of<'a>(&'a self, batch: &'a Batch) -> impl Iterator<Item = Batch> + 'a {
        let row =
            |solution| Batch::new(Solutions::of(self.width, [solution]), self.times_of(batch, solution));
        batch.solutions.iter().map(row)
    }

    pub(super) fn set_bounds(&self, solution: &mut Solution, bounds: [Time; 2]) {
        if let Some([start, end]) = self.bounds {
            solution[start] = Some(bounds[0].to_term());
            solution[end] = Some(bounds[1].to_term());
        }
    }
}
