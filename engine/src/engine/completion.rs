//! Turns completed matches into results, one at a time, stopping at each that needs the history.

use std::sync::Arc;

use bdpl_compiler::Plan;
use bdpl_event::{Event, Hop, Lineage};
use smallvec::SmallVec;

use super::{Engine, Occasion, guarded};
use crate::agenda::{Delivery, Way};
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
        if let Err(suspension) = guarded(|| self.finish(completed)) {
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
        let program = self.queries[query].program.clone();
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

        let (mut rows, mut chosen) = (SmallVec::<[_; 1]>::new(), Vec::new());
        match results.template {
            Some(_) => chosen = results.chosen(&mut solutions, &mut context),
            None => results.rows(&mut solutions, &mut context, |values| rows.push(values)),
        }
        // Past the budget, expressions only seem to have no value.
        context.spend(0)?;
        self.queries[query].state.entropy = context.entropy;

        let matched = (&found.members[..], &found.extent);
        if let Some(template) = results.template.as_ref().filter(|_| !chosen.is_empty()) {
            return self.publish(query, occasion, |serial| {
                template.derive(plan, matched, &chosen, serial, limits.event_bytes)
            });
        }
        for values in rows {
            if self.conduct.publishes_rows {
                let template = results.row_template(plan);
                self.publish(query, occasion, |serial| {
                    template.derive(plan, matched, &[&values], serial, limits.event_bytes)
                })?;
            } else {
                self.count_result(query);
                self.outbox.push_back(Output::Row { query: plan.clone(), values });
            }
        }
        Ok(())
    }

    /// `derive` is given a number that tells the event from the query's others.
    fn publish(
        &mut self,
        slot: usize,
        Occasion { mut cause, arrival, .. }: Occasion,
        derive: impl FnOnce(u64) -> Result<Event, Notice>,
    ) -> Result<(), Suspension> {
        let (query, limits) = (&mut self.queries[slot], self.limits);
        let (plan, author): (Arc<Plan>, _) = (query.program.plan.clone(), query.serial);
        query.state.derived_count += 1;
        cause.depth += 1;
        // The last event of a chain still gives its rows, as it does where they are no events.
        let derived = if cause.depth > limits.chain.saturating_add(plan.columns().is_some().into()) {
            Err(Notice::ChainCut(limits.chain))
        } else {
            derive(query.state.derived_count)
        };
        let check = |event: Event| match self.clocks.guard.as_ref().filter(|_| self.conduct.publishes_rows) {
            Some(guard) => guard.check_result(&plan, &event).map(|()| event).map_err(Notice::Forbidden),
            None => Ok(event),
        };
        let output = match derived.and_then(check) {
            Ok(event) if self.agenda.count_derived(cause, author, &event) > limits.derived_events => {
                return Err(Suspension::DerivedEvents(limits.derived_events));
            }
            Ok(event) => {
                let lineage = self.next_lineage(author);
                self.agenda.push_derived(Delivery {
                    event: event.clone(),
                    arrival,
                    cause,
                    author: Some(author),
                    is_named_only: plan.columns().is_some(),
                    seen_by: None,
                    lineage: lineage.clone(),
                    way: Way::Own,
                });
                self.count_result(slot);
                Output::Derived { query: plan, event, lineage }
            }
            Err(notice) => Output::Notice { query: plan, notice },
        };
        self.outbox.push_back(output);
        Ok(())
    }

    fn next_lineage(&self, query: u64) -> Lineage {
        let hop = |firing| Hop { query, number: self.agenda.derived, firing };
        match (&self.delivered, &self.firing) {
            (Some(parent), _) => parent.lineage.then(hop(None)),
            (None, Some((parent, firing))) => parent.then(hop(Some(*firing))),
            (None, None) => Lineage::default(),
        }
    }

    fn count_result(&mut self, query: usize) {
        self.tally.results += 1;
        self.queries[query].state.counts.results += 1;
    }
}
