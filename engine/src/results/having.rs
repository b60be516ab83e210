//! HAVING without GROUP BY. Its aggregates range over the solutions of all matches whose last time is inside the
//! outermost window, or with no such window, over the match's own. A match costs the same however many are held.

use std::collections::BTreeMap;

use bdpl_compiler::{Plan, Window};
use bdpl_event::{Digest, Term, Time};
use bdpl_sparql::algebra::{Variables, possible};
use bdpl_sparql::{Accumulator, Context, Expr, Typing};
use spargebra::algebra::{AggregateExpression, AggregateFunction};

use super::Layout;
use crate::Suspension;
use crate::matches::{Solution, Solutions};
use crate::query::Turn;
use crate::timers::{Due, Rank, Timer, Timers};

#[derive(Debug)]
pub(crate) struct Having {
    condition: Expr,
    aggregates: Vec<Aggregate>,
    window: Option<Window>,
}

#[derive(Debug)]
struct Aggregate {
    slot: usize,
    function: AggregateFunction,
    is_distinct: bool,
    argument: Argument,
}

#[derive(Debug)]
enum Argument {
    Expression(Expr),
    /// For `COUNT(*)`, the slots that tell solutions apart. Without DISTINCT, none.
    Solution(Vec<usize>),
}

/// For each solution in the window, by its time and ticket: the argument of each aggregate.
pub(crate) type HeldValues = BTreeMap<(Time, u64), Box<[Option<Term>]>>;

#[derive(Debug)]
pub(crate) struct HavingState {
    pub held: HeldValues,
    accumulators: Vec<Accumulator>,
    last_ticket: u64,
    /// The timer that frees what leaves the window while no match comes.
    armed: Option<Due>,
}

pub(super) fn all_variables(plan: &Plan) -> Variables {
    &plan.root().possible
        | &plan.historic.as_ref().map(|historic| possible(&historic.pattern)).unwrap_or_default()
}

impl Having {
    pub(super) fn new(having: &bdpl_compiler::Having, layout: &mut Layout<'_>) -> Self {
        let aggregates = having.aggregates.iter().map(|(variable, aggregate)| {
            let (function, is_distinct, argument) = match aggregate {
                AggregateExpression::FunctionCall { name, expr, distinct } => {
                    (name.clone(), *distinct, Argument::Expression(layout.expression(expr)))
                }
                AggregateExpression::CountSolutions { distinct } => {
                    let slots = all_variables(layout.plan)
                        .iter()
                        .filter(|_| *distinct)
                        .map(|variable| layout.slot(variable))
                        .collect();
                    (AggregateFunction::Count, *distinct, Argument::Solution(slots))
                }
            };
            Aggregate { slot: layout.slot(variable), function, is_distinct, argument }
        });
        Self {
            aggregates: aggregates.collect(),
            condition: layout.expression(&having.condition),
            window: having.window,
        }
    }

    pub fn aggregate_count(&self) -> usize {
        self.aggregates.len()
    }

    /// Counts the solutions of a match whose last time is `time`, and keeps those for which the condition holds.
    pub fn apply(
        &self,
        solutions: &mut Solutions,
        time: Time,
        turn: &mut Turn<'_>,
    ) -> Result<(), Suspension> {
        let mut state = self.take_state(turn);
        let (clock, is_firing) = (turn.context.now, turn.is_firing);
        state.evict(turn, |time| self.window.is_some_and(|window| window.holds(time, clock, is_firing)));
        for solution in solutions.iter() {
            let values = self
                .aggregates
                .iter()
                .map(|aggregate| aggregate.argument.of(solution, &mut turn.context))
                .collect();
            state.hold((time, state.last_ticket + 1), values, turn);
        }
        let totals: Vec<Option<Term>> = state.accumulators.iter().map(Accumulator::value).collect();
        self.put_back(state, turn);

        for solution in solutions.iter_mut() {
            self.aggregates
                .iter()
                .zip(&totals)
                .for_each(|(aggregate, total)| solution[aggregate.slot] = total.clone());
        }
        solutions.retain(|solution| self.condition.holds(solution, None, &mut turn.context));
        turn.check_state()
    }

    /// The clock has passed `time`.
    pub fn on_due(&self, time: Time, turn: &mut Turn<'_>) {
        let mut state = self.take_state(turn);
        state.evict(turn, |held| self.window.is_some_and(|window| window.end(held) > time));
        state.armed = None;
        self.put_back(state, turn);
    }

    pub fn restore(&self, held: HeldValues, turn: &mut Turn<'_>) {
        let mut state = self.take_state(turn);
        held.into_iter().for_each(|(key, values)| state.hold(key, values, turn));
        self.put_back(state, turn);
    }

    fn take_state(&self, turn: &mut Turn<'_>) -> Box<HavingState> {
        turn.state.having.take().unwrap_or_else(|| {
            let new = |aggregate: &Aggregate| {
                Accumulator::new(&aggregate.function, aggregate.is_distinct, Typing::Loose)
            };
            let accumulators = self.aggregates.iter().filter_map(new).collect();
            Box::new(HavingState { held: HeldValues::new(), accumulators, last_ticket: 0, armed: None })
        })
    }

    fn put_back(&self, mut state: Box<HavingState>, turn: &mut Turn<'_>) {
        let (Some(window), Some(((oldest, _), _))) = (self.window, state.held.first_key_value()) else {
            state.evict(turn, |_| false);
            return state.disarm(turn.timers);
        };
        if state.armed.is_none() {
            let due = Due::new(window.end(*oldest), Rank::Having, turn.serial, 0);
            turn.timers.insert(due, Timer { query: turn.query, store: 0, slot: 0 });
            state.armed = Some(due);
        }
        turn.state.having = Some(state);
    }
}

impl Argument {
    fn of(&self, solution: &Solution, context: &mut Context) -> Option<Term> {
        match self {
            Self::Expression(expression) => expression.evaluate(solution, None, context),
            Self::Solution(slots) if slots.is_empty() => Some(bdpl_event::vocab::RDF_TYPE.clone()),
            Self::Solution(slots) => {
                let mut digest = Digest::new();
                for (column, term) in (0_u64..)
                    .zip(slots)
                    .filter_map(|(column, slot)| Some((column, solution[*slot].as_ref()?)))
                {
                    digest.number(column).term(term);
                }
                Some(Term::string(&digest.finish().to_string()))
            }
        }
    }
}

impl HavingState {
    pub fn disarm(&self, timers: &mut Timers) {
        if let Some(due) = &self.armed {
            timers.remove(due);
        }
    }

    fn hold(&mut self, key: (Time, u64), values: Box<[Option<Term>]>, turn: &mut Turn<'_>) {
        self.accumulators
            .iter_mut()
            .zip(&values)
            .for_each(|(accumulator, value)| accumulator.add(key.1, value.as_ref()));
        turn.state.ledger.bytes += footprint(&values);
        self.last_ticket = self.last_ticket.max(key.1);
        self.held.insert(key, values);
    }

    fn evict(&mut self, turn: &mut Turn<'_>, stays: impl Fn(Time) -> bool) {
        while let Some(oldest) = self.held.first_entry().filter(|oldest| !stays(oldest.key().0)) {
            let ((_, ticket), values) = oldest.remove_entry();
            self.accumulators
                .iter_mut()
                .zip(&values)
                .for_each(|(accumulator, value)| accumulator.remove(ticket, value.as_ref()));
            turn.state.ledger.bytes -= footprint(&values);
        }
    }
}

fn footprint(values: &[Option<Term>]) -> usize {
    64 + values.iter().map(|value| 64 + value.as_ref().map_or(0, |term| term.text().len())).sum::<usize>()
}
