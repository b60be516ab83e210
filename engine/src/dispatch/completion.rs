//! Turns completed matches into results, one at a time, stopping at each that needs the history.

use bdpl_compiler::TimeSource;

use super::engine::{Active, Engine, use_statics};
use super::output::Output;
use super::publishing::Occasion;
use super::query::{Completed, History, Subject, Trigger};
use super::timing::firing_of;
use crate::model::{Notice, Suspension, guarded, hash_values, largest_event, mix};
use crate::results::{HistoricAnswer, HistoricRequest, Pipeline, Products};

impl Engine {
    /// Goes on after an [`Output::Historic`]. An answer to a request that is no longer open is ignored.
    pub fn resume(&mut self, answer: HistoricAnswer) {
        let Some(completed) = self.completed.front_mut() else { return };
        let Subject::Match(found) = &mut completed.subject else { return };
        if completed.history != (History::Asked { ticket: answer.ticket }) {
            return;
        }
        let slot = completed.query;
        match answer.solutions {
            Ok(solutions) => {
                found.solutions = solutions;
                completed.history = History::Answered;
                completed.why_empty = answer.why_empty.map(Box::new);
            }
            Err(cause) => {
                let notice = Notice::over_limit(cause, largest_event(&found.members));
                self.completed.pop_front();
                match notice {
                    Ok(notice) => self
                        .outbox
                        .push_back(Output::Notice { query: self.queries[slot].plan.clone(), notice }),
                    Err(suspension) => self.suspend(slot, suspension),
                }
            }
        }
    }

    /// Deals with the first completed match, unless that must be handed out for its historic part first.
    pub(super) fn complete_next(&mut self) -> Option<Box<HistoricRequest>> {
        let next = self.completed.front()?;
        let slot = next.query;
        if self.delivered.is_some() {
            self.agenda.step.reach_query(self.queries[slot].serial);
        }
        if next.trigger.at != next.decided && self.leave_run_to_repair() {
            return None;
        }
        let next = self.completed.front()?;
        let historic = self.queries[slot].program.results.historic.as_ref();
        if historic.is_some_and(|historic| historic.reads_data)
            && next.history != History::Answered
            && matches!(next.subject, Subject::Match(_))
        {
            return self.request().map(Box::new);
        }
        let completed = self.completed.pop_front()?;
        if let Err(suspension) = guarded(|| self.conclude(completed)) {
            self.suspend(slot, suspension);
        }
        self.give_notices(slot);
        None
    }

    fn request(&mut self) -> Option<HistoricRequest> {
        let next = self.completed.front_mut()?;
        if next.history == History::NotAsked {
            self.last_ticket += 1;
            next.history = History::Asked { ticket: self.last_ticket };
        }
        let Completed { query: slot, ref trigger, subject: Subject::Match(ref found), .. } = *next else {
            return None;
        };
        let query = &mut self.queries[slot];
        let plan = query.plan.clone();
        let historic = query.program.results.historic.clone()?;
        let solutions = query.program.results.layout.widen(found.solutions.clone());
        let observed = self.observer.is_some().then(|| found.clone());
        let identity = found.identity();
        let fingerprint = plan.fingerprint;
        let trigger = Trigger { seed: !identity, ..trigger.clone() };
        let statics_before = use_statics(&mut query.repairs, &query.program, &trigger, self.place);
        let until = (plan.time == TimeSource::Event).then(|| trigger.stamp.clone());
        let asked_until = &mut query.state.head.asked_until;
        *asked_until = asked_until.take().max(until.clone());
        self.asked_until = self.asked_until.max(until.as_ref().map(|until| until.time));
        let Active { context, observer, .. } = self.activate(slot, &trigger);
        let asks_why =
            observer.zip(observed).is_some_and(|(observer, found)| observer.asks_why(&found, &context));
        let schema = context.activation().schema.clone();
        let mut sparql = context.sparql;
        sparql.statics = None;
        Some(HistoricRequest {
            plan,
            historic,
            identity: mix(
                identity ^ fingerprint as u64,
                hash_values(solutions.cells().iter().map(Option::as_ref)),
            ),
            solutions,
            context: sparql,
            most_solutions: self.limits.solutions,
            // A timer lies after the last event, and so sees it.
            before: self.counters.position + u64::from(trigger.is_timed()),
            until,
            at: trigger.at,
            statics_before,
            schema,
            asks_why,
            ticket: self.last_ticket,
        })
    }

    fn conclude(&mut self, completed: Completed) -> Result<(), Suspension> {
        let Completed { query: slot, subject, mut trigger, decided, why_empty, .. } = completed;
        let mut identity = 0;
        let mut first = None;
        let plan = &self.queries[slot].plan;
        if let Subject::Match(found) = &subject
            && (plan.has_chance || self.mode.publishes_rows || plan.columns().is_none())
        {
            identity = found.identity();
            trigger.seed = identity;
            first = found.members.iter().min_by_key(|member| member.position).map(firing_of);
        }
        let mut products = Products::new();
        let mut members = Default::default();
        let Active { program, windows, mut context, observer } = self.activate(slot, &trigger);
        let results = &program.results;
        let mut pipeline = Pipeline { results, windows, context: &mut context, products: &mut products };
        match subject {
            Subject::Window { stage, due } => pipeline.on_window_timer(stage, due)?,
            Subject::Match(mut found) => {
                let observed = observer.map(|observer| (observer, found.clone()));
                members = std::mem::take(&mut found.members);
                match (pipeline.take_match(*found), observed) {
                    (Ok(_), None) => {}
                    (Ok(true), Some((observer, found))) => {
                        observer.concluded(&found, results, &products, &context)
                    }
                    (Ok(false), Some((observer, found))) => {
                        observer.dropped(&found, why_empty.map(|failure| *failure), results, &context);
                    }
                    (Err(cause), _) => {
                        products.clear();
                        context.give_up(cause, largest_event(&members))?;
                    }
                }
            }
        }
        context.state_mut().settle();
        let steps = context.sparql.steps;
        drop(context);
        self.count_effort(slot, steps);
        if !products.is_empty() {
            let program = self.queries[slot].program.clone();
            let members = if program.results.is_grouped { &[][..] } else { &members };
            let occasion =
                Occasion { slot, trigger, decided, members, identity, first: first.unwrap_or_default() };
            self.give_out(&program.results, &products, occasion);
        }
        Ok(())
    }
}
