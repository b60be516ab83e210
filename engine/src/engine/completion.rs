//! Turns completed matches into results, one at a time, stopping at each that needs the history.

use super::{Engine, Occasion};
use crate::agenda::Delivery;
use crate::matches::Match;
use crate::{HistoricAnswer, HistoricRequest, Notice, Output, Suspension};

#[derive(Debug)]
pub(super) struct Completed {
    pub query: usize,
    found: Box<Match>,
    occasion: Occasion,
    history: History,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum History {
    NotAsked,
    Asked { ticket: u64 },
    Answered,
}

impl Completed {
    pub fn new(query: usize, found: Box<Match>, occasion: Occasion) -> Self {
        Self { query, found, occasion, history: History::NotAsked }
    }
}

impl Engine {
    /// Goes on after an [`Output::Historic`]. An answer to a request that is no longer open is ignored.
    pub fn resume(&mut self, answer: HistoricAnswer) {
        let Some(completed) = self
            .completed
            .front_mut()
            .filter(|next| next.history == History::Asked { ticket: answer.ticket })
        else {
            return;
        };
        let query = completed.query;
        match answer.solutions {
            Ok(solutions) => (completed.found.solutions, completed.history) = (solutions, History::Answered),
            Err(suspension) => return self.suspend(query, suspension),
        }
        // The request drew its random numbers from the next one.
        let mut turn = self.turn(query, Occasion::default());
        turn.context.random();
        turn.state.entropy = turn.context.entropy;
    }

    /// Deals with the first completed match, unless that must be handed out first.
    pub(super) fn complete_next(&mut self) -> Option<Box<HistoricRequest>> {
        let next = self.completed.front()?;
        let historic = self.queries[next.query].program.results.historic.as_ref();
        if next.history != History::Answered && historic.is_some_and(|historic| historic.reads_data) {
            return self.request().map(Box::new);
        }
        let completed = self.completed.pop_front()?;
        let query = completed.query;
        if let Err(suspension) = self.finish(completed) {
            self.suspend(query, suspension);
        }
        None
    }

    fn request(&mut self) -> Option<HistoricRequest> {
        let next = self.completed.front_mut()?;
        if next.history == History::NotAsked {
            self.last_ticket += 1;
            next.history = History::Asked { ticket: self.last_ticket };
        }
        let (query, occasion) = (next.query, next.occasion);
        let program = self.queries[query].program.clone();
        let solutions = program.results.widen(next.found.solutions.clone());
        let mut context = self.turn(query, occasion).context;
        context.entropy = context.random();
        // A deadline lies after the last event, and so sees it.
        let before = self.tally.position + u64::from(occasion.is_firing);
        Some(HistoricRequest {
            program,
            solutions,
            context,
            most_solutions: self.limits.solutions,
            before,
            ticket: self.last_ticket,
        })
    }

    fn finish(&mut self, Completed { query, found, occasion, .. }: Completed) -> Result<(), Suspension> {
        let (program, author) = (self.queries[query].program.clone(), self.queries[query].serial);
        let (results, plan, limits) = (&program.results, &program.plan, self.limits);
        let mut turn = self.turn(query, occasion);
        let mut solutions = results.widen(found.solutions);
        if let Some(historic) = results.historic.as_ref().filter(|historic| !historic.reads_data) {
            solutions = historic.extend(&solutions, None, &mut turn.context, limits.solutions)?;
        }
        if let Some(having) = &results.having {
            having.apply(&mut solutions, found.extent.last_time, &mut turn)?;
        }
        let mut context = turn.context;

        let Some(template) = &results.template else {
            let before = self.outbox.len();
            results.rows(&mut solutions, &mut context, |values| {
                self.outbox.push_back(Output::Row { query: plan.clone(), values });
            });
            // Past the budget, expressions only seem to have no value.
            context.spend(0).inspect_err(|_| self.outbox.truncate(before))?;
            self.tally.results += (self.outbox.len() - before) as u64;
            self.queries[query].state.entropy = context.entropy;
            return Ok(());
        };
        let chosen = results.chosen(&mut solutions, &mut context);
        context.spend(0)?;
        let state = &mut self.queries[query].state;
        state.entropy = context.entropy;
        if chosen.is_empty() {
            return Ok(());
        }
        state.derived_count += 1;
        let mut cause = occasion.cause;
        cause.depth += 1;
        let derived = if cause.depth > limits.chain {
            Err(Notice::ChainCut(limits.chain))
        } else {
            template.derive(
                plan,
                (&found.members, &found.extent),
                &chosen,
                state.derived_count,
                limits.event_bytes,
            )
        };
        let output = match derived {
            Ok(_) if self.agenda.count_derived(cause, author) > limits.derived_events => {
                return Err(Suspension::DerivedEvents(limits.derived_events));
            }
            Ok(event) => {
                self.agenda.push_derived(Delivery {
                    event: event.clone(),
                    arrival: occasion.arrival,
                    cause,
                    author: Some(author),
                });
                self.tally.results += 1;
                Output::Derived { query: plan.clone(), event }
            }
            Err(notice) => Output::Notice { query: plan.clone(), notice },
        };
        self.outbox.push_back(output);
        Ok(())
    }
}
