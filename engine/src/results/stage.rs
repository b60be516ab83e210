//! One SELECT, or the modifiers of a CONSTRUCT: grouping, the computed columns, HAVING, ORDER BY, DISTINCT, OFFSET and LIMIT.

use std::cmp::Reverse;

use bdpl_compiler::Frame;
use bdpl_event::Term;
use bdpl_sparql::{Context, Expr, order_key};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;
use spargebra::algebra::OrderExpression;

use super::grouping::Grouping;
use super::layout::Slots;
use crate::model::{Solution, Solutions, Suspension, hash_values, mix};
use crate::operators::OperatorContext;

#[derive(Debug)]
pub(crate) struct Stage {
    pub(super) number: usize,
    pub(super) grouping: Option<Box<Grouping>>,
    /// Each expression with its slot.
    computed: Vec<(usize, Expr)>,
    having: Option<Expr>,
    /// Each key of ORDER BY, and whether it descends.
    order: Vec<(Expr, bool)>,
    columns: Vec<usize>,
    pub(super) is_distinct: bool,
    pub(super) offset: usize,
    pub(super) limit: usize,
    /// The slots that the next stage must not see.
    dropped: Vec<usize>,
    /// If each row draws its own random numbers, the one slot that those do not follow from.
    pub(super) reseeds_without: Option<usize>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum SortKey {
    Ascending(String),
    Descending(Reverse<String>),
}

impl Stage {
    /// The order in which this gives out slots is part of the stored format, since ISTREAM and DSTREAM store whole solutions.
    pub(super) fn new(number: usize, stage: &bdpl_compiler::Stage, slots: &mut Slots<'_>) -> Self {
        let order = stage.order.iter().map(|key| match key {
            OrderExpression::Asc(key) => (slots.expression(key), false),
            OrderExpression::Desc(key) => (slots.expression(key), true),
        });
        Self {
            order: order.collect(),
            number,
            grouping: stage
                .grouping
                .as_ref()
                .map(|grouping| Box::new(Grouping::new(number, stage, grouping, slots))),
            computed: stage
                .computed
                .iter()
                .map(|(variable, expression)| (slots.slot(variable), slots.expression(expression)))
                .collect(),
            having: stage.having.as_ref().map(|having| slots.expression(having)),
            columns: stage.columns.iter().flatten().map(|variable| slots.slot(variable)).collect(),
            is_distinct: stage.is_distinct,
            offset: stage.offset,
            limit: stage.limit.unwrap_or(usize::MAX),
            dropped: Vec::new(),
            reseeds_without: None,
        }
    }

    /// Hides all slots from the next stage but those that are `kept`, and the stage's columns.
    pub(super) fn drop_all_but(&mut self, kept: &[usize], width: usize) {
        self.dropped =
            (0..width).filter(|slot| !self.columns.contains(slot) && !kept.contains(slot)).collect();
    }

    /// Gives the stage's grouping and its frame, if the stage aggregates over a window.
    #[inline]
    pub(super) fn window(&self) -> Option<(&Grouping, Frame)> {
        let grouping = self.grouping.as_deref()?;
        Some((grouping, grouping.frame?))
    }

    /// Applies all that comes after grouping.
    pub(super) fn apply_modifiers(
        &self,
        solutions: &mut Solutions,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        if !self.computed.is_empty() || self.having.is_some() {
            let mut passes = SmallVec::<[bool; 16]>::new();
            for solution in solutions.iter_mut() {
                passes.push(self.compute(solution, context)?);
            }
            let mut passes = passes.into_iter();
            solutions.retain(|_| passes.next() == Some(true));
        }
        self.sort(solutions, &mut context.sparql);
        if self.is_distinct && solutions.exceeds(1) {
            solutions.dedup_by(&self.columns);
        }
        if self.is_sliced() {
            *solutions =
                Solutions::of(solutions.width(), solutions.iter().skip(self.offset).take(self.limit));
        }
        Ok(())
    }

    /// Fills in the computed columns, and says whether HAVING holds. Each group has a budget of its own, past which its
    /// row is left out.
    pub(super) fn compute(
        &self,
        solution: &mut Solution,
        context: &mut OperatorContext<'_>,
    ) -> Result<bool, Suspension> {
        self.reseed(solution, context);
        let sparql = &mut context.sparql;
        for (slot, expression) in &self.computed {
            solution[*slot] = expression.evaluate(solution, None, sparql);
        }
        let passes = self.having.as_ref().is_none_or(|having| having.holds(solution, None, sparql));
        if self.grouping.as_ref().is_none_or(|grouping| grouping.keeps_solutions) {
            return Ok(passes);
        }
        let renewed = sparql.renew().map_err(Suspension::from);
        Ok(context.row_within_limits(renewed)? && passes)
    }

    /// A row's random numbers must not depend on which other rows its window gives.
    #[inline]
    pub(super) fn reseed(&self, solution: &Solution, context: &mut OperatorContext<'_>) {
        if let Some(left_out) = self.reseeds_without {
            let values =
                solution.iter().enumerate().map(|(slot, value)| value.as_ref().filter(|_| slot != left_out));
            context.reseed(mix(hash_values(values), self.number as u64));
        }
    }

    /// Whether the stage has OFFSET or LIMIT.
    pub(super) fn is_sliced(&self) -> bool {
        self.offset > 0 || self.limit < usize::MAX
    }

    pub(super) fn sort_keys(&self, solution: &Solution, sparql: &mut Context) -> Vec<SortKey> {
        let key = |(expression, descends): &(Expr, bool)| {
            let key = order_key(expression.evaluate(solution, None, sparql).as_ref(), expression.ordering());
            if *descends { SortKey::Descending(Reverse(key)) } else { SortKey::Ascending(key) }
        };
        self.order.iter().map(key).collect()
    }

    pub(super) fn sort(&self, solutions: &mut Solutions, sparql: &mut Context) {
        if !self.order.is_empty() && solutions.exceeds(1) {
            let mut sorted = Vec::from_iter(solutions.iter());
            sorted.sort_by_cached_key(|solution| self.sort_keys(solution, sparql));
            *solutions = Solutions::of(solutions.width(), sorted);
        }
    }

    /// Unbinds the slots that the next stage must not see.
    #[inline]
    pub(super) fn project(&self, solutions: &mut Solutions) {
        for slot in &self.dropped {
            for solution in solutions.iter_mut() {
                solution[*slot] = None;
            }
        }
    }

    #[inline]
    pub(super) fn row(&self, solution: &Solution) -> Vec<Option<Term>> {
        self.columns.iter().map(|slot| solution[*slot].clone()).collect()
    }
}
