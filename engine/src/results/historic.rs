use std::borrow::Cow;
use std::sync::Arc;

use bdpl_compiler::Plan;
use bdpl_event::{Stamp, Term};
use bdpl_sparql::algebra::{endpoints, reads_data};
use bdpl_sparql::{Cell, Context, Entailed, Fault, Pattern, Schema, Source, Typing};

use super::layout::Slots;
use super::probe::{Data, Failure, PatternProbe};
use crate::model::words::Words;
use crate::model::{Solutions, Suspension, guarded};
use crate::time::Cut;

/// The historic part, ready to be evaluated for each solution of a match.
#[derive(Debug)]
pub(crate) struct Historic {
    pattern: Pattern,
    inputs: Vec<usize>,
    /// Pairs of a cell of the pattern's solutions and a slot of the match's.
    exports: Vec<(usize, usize)>,
    /// A historic part that reads no data has only BIND, FILTER and VALUES, and the engine evaluates it by itself.
    pub reads_data: bool,
}

impl Historic {
    pub(super) fn new(historic: &bdpl_compiler::Historic, slots: &mut Slots<'_>) -> Self {
        let pattern = Pattern::new(
            &historic.pattern,
            &historic.inputs,
            &slots.shape.dialect.with_typing(Typing::Strict),
        );
        let slot_of = |variable| slots.variables.iter().position(|known| known == variable);
        Self {
            inputs: historic.inputs.iter().filter_map(slot_of).collect(),
            exports: pattern
                .variables()
                .iter()
                .enumerate()
                .filter_map(|(cell, variable)| Some((cell, slot_of(variable)?)))
                .collect(),
            reads_data: reads_data(&historic.pattern),
            pattern,
        }
    }

    /// Extends each solution in every way that the pattern allows.
    pub fn extend(
        &self,
        solutions: &Solutions,
        source: Option<&dyn Source>,
        context: &mut Context,
        most: usize,
    ) -> Result<Solutions, Suspension> {
        let mut extended = Solutions::new(solutions.width());
        for solution in solutions.iter() {
            let inputs: Vec<Cell<'_>> =
                self.inputs.iter().map(|slot| solution[*slot].as_ref().map(Cow::Borrowed)).collect();
            let mut emit = |cells: &[Cell<'_>]| {
                let longer = extended.push(solution.iter().cloned());
                for (cell, slot) in &self.exports {
                    longer[*slot] = cells[*cell].as_deref().cloned();
                }
                !extended.exceeds(most)
            };
            match source {
                Some(source) => self.pattern.query(source, &inputs, context, &mut emit)?,
                None => self.pattern.match_event(None, &inputs, context, &mut emit)?,
            }
            if extended.exceeds(most) {
                return Err(Suspension::Solutions(most));
            }
        }
        Ok(extended)
    }

    /// Says why the pattern extends these solutions in no way. Another endpoint is not asked again for that.
    pub fn why_empty(
        &self,
        plan: &Plan,
        solutions: &Solutions,
        data: Data<'_>,
        context: &Context,
    ) -> Option<Failure> {
        let planned = plan.historic.as_ref()?;
        if endpoints(&planned.pattern).next().is_some() {
            return None;
        }
        let steps = PatternProbe::new(
            Words(plan),
            &planned.pattern,
            planned.inputs.clone(),
            plan.dialect.with_typing(Typing::Strict),
        );
        let first = solutions.iter().next()?;
        steps.fail(data, &Vec::from_iter(self.inputs.iter().map(|slot| first[*slot].clone())), context)
    }
}

/// A match that needs its historic part evaluated. The request holds all that this takes, so any thread can do it.
#[derive(Clone, Debug)]
pub struct HistoricRequest {
    pub(crate) plan: Arc<Plan>,
    pub(crate) historic: Arc<Historic>,
    pub(crate) solutions: Solutions,
    pub(crate) context: Context,
    pub(crate) most_solutions: usize,
    pub(crate) before: u64,
    pub(crate) until: Option<Stamp>,
    pub(crate) at: Cut,
    pub(crate) statics_before: u64,
    pub(crate) identity: u64,
    pub(crate) schema: Option<Arc<Schema>>,
    /// Whether an empty answer is to come with its cause.
    pub(crate) asks_why: bool,
    pub(crate) ticket: u64,
}

/// What [`crate::Engine::resume`] takes.
#[derive(Debug)]
pub struct HistoricAnswer {
    pub(crate) solutions: Result<Solutions, Suspension>,
    pub(crate) why_empty: Option<Failure>,
    pub(crate) ticket: u64,
}

impl HistoricAnswer {
    /// Gives the cells of all the answer's solutions in a row, unless the evaluation went past a limit.
    pub fn cells(&self) -> Option<&[Option<Term>]> {
        self.solutions.as_ref().ok().map(Solutions::cells)
    }
}

impl HistoricRequest {
    /// Gives the query, whose `historic` says which streams and graphs are read.
    pub fn query(&self) -> &Arc<Plan> {
        &self.plan
    }

    /// For a match in the order of time, the historic part must see just the events that this stamp [sees](Stamp::sees).
    pub fn until(&self) -> Option<&Stamp> {
        self.until.as_ref()
    }

    /// Otherwise it must see just the events whose [positions](crate::Engine::position) are below this.
    pub fn before(&self) -> u64 {
        self.before
    }

    /// The time and the [place](crate::Audience::place) of the event or the timer that has completed the match.
    pub fn at(&self) -> Cut {
        self.at
    }

    /// The historic part must see the changes to the static data before this place.
    pub fn statics_before(&self) -> u64 {
        self.statics_before
    }

    /// Tells the match from the query's others, in the same way in every run.
    pub fn identity(&self) -> u64 {
        self.identity
    }

    /// Makes the answer that has these [cells](HistoricAnswer::cells). With none, the match is dropped.
    pub fn answer(&self, cells: Vec<Option<Term>>) -> HistoricAnswer {
        let width = self.solutions.width();
        HistoricAnswer {
            solutions: Ok(Solutions::of(width, cells.chunks(width))),
            why_empty: None,
            ticket: self.ticket,
        }
    }

    /// Makes the answer that leaves the match out or, if another store has failed, suspends the query.
    pub fn give_up(&self, fault: Fault) -> HistoricAnswer {
        HistoricAnswer { solutions: Err(fault.into()), why_empty: None, ticket: self.ticket }
    }

    /// Fails only if the store does, and may then be tried again.
    pub fn evaluate(&self, history: &dyn Source) -> Result<HistoricAnswer, Fault> {
        let entailed = self.schema.clone().map(|schema| Entailed(history, schema));
        let history = entailed.as_ref().map_or(history, |entailed| entailed);
        let solutions = guarded(|| {
            self.historic.extend(
                &self.solutions,
                Some(history),
                &mut self.context.clone(),
                self.most_solutions,
            )
        });
        if let Err(Suspension::Evaluation(fault @ (Fault::Store(_) | Fault::Remote(_)))) = solutions {
            return Err(fault);
        }
        let mut why_empty = None;
        if self.asks_why && solutions.as_ref().is_ok_and(Solutions::is_empty) {
            why_empty =
                self.historic.why_empty(&self.plan, &self.solutions, Data::Store(history), &self.context);
        }
        Ok(HistoricAnswer { solutions, why_empty, ticket: self.ticket })
    }
}
