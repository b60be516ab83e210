//! Turns products into rows and events. An event's id and stamp follow from its match alone, so they are the same in a
//! repair, after a restart and in `bdpl run`.

use bdpl_compiler::{Plan, TimeSource};
use bdpl_event::{Digest, Event, Firing, Hop, Term, Time};
use foldhash::HashMap;

use super::engine::Engine;
use super::output::{Output, Provenance};
use super::query::Trigger;
use crate::model::{Member, Notice, Solution, hash_values, mix};
use crate::results::{Author, Batch, Names, Products, Results, Template};
use crate::state::KeyGroupId;
use crate::time::{Cause, Cut, Delivery, Task};

/// The rows of a window are as many as its groups. Each has a budget of its own for what it leads to, unless the chain is
/// longer than this: a query that reads its own windows would otherwise multiply them at each step.
const MOST_STACKED_WINDOWS: u32 = 4;
/// Past this many results of one time, only those of one event or timer are compared.
const MOST_COMPARED: usize = 4096;

/// What a query needs to name its results.
#[derive(Debug)]
pub(super) struct Naming {
    names: Names,
    /// How often each digest has come up at one time. Equal rows are told apart by that.
    repeats: HashMap<u128, u32>,
    at: Cut,
}

/// The match, or the timer of a window, that products come from.
pub(super) struct Occasion<'a> {
    pub slot: usize,
    pub trigger: Trigger,
    pub decided: Cut,
    pub members: &'a [Member],
    /// See [`Match::identity`](crate::model::Match::identity).
    pub identity: u64,
    pub first: Firing,
}

/// One result, before it is an event.
struct Product<'a> {
    case: usize,
    template: &'a Template,
    batch: &'a Batch,
    /// The solution that tells its key and its times.
    solution: &'a Solution,
    /// The values of a SELECT's row. A CONSTRUCT makes one event of all the batch's solutions.
    row: Option<Vec<Option<Term>>>,
    number: u32,
    cause: Cause,
}

impl Naming {
    fn new(id: &str) -> Box<Self> {
        Box::new(Self { names: Names::new(id), repeats: HashMap::default(), at: Cut::before(Time::NEVER) })
    }

    fn unique(&mut self, mut digest: Digest, at: Cut) -> u128 {
        if at != self.at && (at.time != self.at.time || self.repeats.len() > MOST_COMPARED) {
            self.repeats.clear();
            self.repeats.shrink_to(64);
        }
        self.at = at;
        let plain = digest.finish();
        let repeats = self.repeats.entry(plain).or_default();
        *repeats += 1;
        if *repeats == 1 { plain } else { digest.number(*repeats).finish() }
    }
}

impl Engine {
    pub(super) fn give_out(&mut self, results: &Results, products: &Products, occasion: Occasion<'_>) {
        let mut cause = occasion.trigger.cause;
        let is_one_of_many = results.is_grouped && cause.depth < MOST_STACKED_WINDOWS;
        let mut number = 0;
        for (case, batch) in products {
            let template = results.cases.get(*case).map(|(template, _)| template);
            let count = if template.is_some() { 1 } else { usize::MAX };
            for solution in batch.solutions.iter().take(count) {
                let row = template.is_none().then(|| results.row(solution));
                let query = &self.queries[occasion.slot];
                let template = match (template, self.mode.publishes_rows) {
                    (Some(template), _) => template,
                    (None, true) => results.row_template(&query.plan),
                    (None, false) => {
                        self.outbox.push_back(Output::Row {
                            query: query.plan.clone(),
                            values: row.unwrap_or_default(),
                        });
                        self.count_result(occasion.slot);
                        continue;
                    }
                };
                if is_one_of_many {
                    cause = self.agenda.cause_beside(cause);
                }
                self.publish(
                    results,
                    &occasion,
                    Product { case: *case, template, batch, solution, row, number, cause },
                );
                number += u32::from(results.are_ordered);
            }
        }
    }

    fn publish(&mut self, results: &Results, occasion: &Occasion<'_>, product: Product<'_>) {
        let limits = self.limits;
        let plan = self.queries[occasion.slot].plan.clone();
        let author = self.queries[occasion.slot].serial;
        let mut cause = product.cause;
        if self.agenda.is_cut_off(cause, author) {
            return;
        }
        cause.depth += 1;
        let values = results.repair_key.iter().flat_map(|slot| &product.solution[*slot]);
        let key = (!results.repair_key.is_empty()).then(|| KeyGroupId::of(values).number());
        // The last event of a chain still gives its rows, as it does where they are no events.
        let derived = if cause.depth > limits.chain.saturating_add(product.row.is_some().into()) {
            Err(Notice::ChainCut(limits.chain))
        } else {
            self.derive(results, occasion, &product, key)
        };
        let output = match derived.and_then(|event| self.authorize(&plan, event)) {
            Ok(event) if self.agenda.count_derived(cause, author, &event) > limits.derived_events => {
                self.agenda.cut_off(cause, author);
                Output::Notice { query: plan, notice: Notice::TooManyDerived(limits.derived_events) }
            }
            Ok(event) => {
                self.pass_on(&plan, author, &event, &occasion.trigger, cause);
                self.count_result(occasion.slot);
                let provenance = Box::new(Provenance {
                    made: occasion.trigger.at.time,
                    key,
                    row: product.row.filter(|_| !self.mode.has_log),
                    decided: occasion.decided,
                    throttle: product.batch.throttle.clone(),
                });
                Output::Derived { query: plan, event, provenance }
            }
            Err(notice) => Output::Notice { query: plan, notice },
        };
        self.outbox.push_back(output);
    }

    fn derive(
        &mut self,
        results: &Results,
        occasion: &Occasion<'_>,
        product: &Product<'_>,
        key: Option<u64>,
    ) -> Result<Event, Notice> {
        let Occasion { ref trigger, members, identity, first, .. } = *occasion;
        let Product { case, template, batch, solution, ref row, number, .. } = *product;
        let query = &mut self.queries[occasion.slot];
        let times = results.layout.times_of(batch, solution);
        let values = match row {
            Some(row) => hash_values(row.iter().map(Option::as_ref)),
            None => batch
                .solutions
                .iter()
                .map(|solution| mix(0, template.hash(solution)))
                .fold(0, u64::wrapping_add),
        };
        let mut digest = Digest::new();
        digest.bytes(
            [identity, values, key.unwrap_or_default(), case as u64].map(u64::to_le_bytes).as_flattened(),
        );
        digest
            .number(times[0].0)
            .number(times[1].0)
            .number(trigger.stamp.time.0)
            .bytes(query.plan.id.as_bytes());
        let naming = query.naming.get_or_insert_with(|| Naming::new(&query.plan.id));
        let digest = naming.unique(digest, trigger.at);
        let hop = Hop { query: query.serial, first, number, digest: digest as u64 };
        let stamp_at = |time: Time| {
            if time == trigger.now && trigger.stamp.time.0 + i128::from(trigger.is_early) == time.0 {
                trigger.stamp.then(hop)
            } else {
                trigger.stamp.then_at(time, hop)
            }
        };
        let author = Author { plan: &query.plan, names: &naming.names, digest, stamp_at: &stamp_at };
        let max_bytes = self.limits.event_bytes;
        match row {
            Some(row) => template.derive(author, (members, times), [&row[..]].into_iter(), max_bytes),
            None => template.derive(author, (members, times), batch.solutions.iter(), max_bytes),
        }
    }

    /// Queues a result for the queries that read it.
    fn pass_on(&mut self, plan: &Plan, author: u64, event: &Event, trigger: &Trigger, cause: Cause) {
        let is_foreseen = self.foreseeing.as_mut().is_some_and(|foreseeing| foreseeing.confirm(event));
        let is_muted = is_foreseen || (self.is_muted && plan.time == TimeSource::Event);
        let delivery = Box::new(Delivery {
            event: event.clone(),
            stamp: event.stamp(self.place),
            arrival: trigger.arrival,
            place: self.place,
            horizon: Time::NEVER,
            cause,
            author: Some(author),
            is_derived: true,
            is_named_only: plan.columns().is_some(),
            seen_by: None,
            only: Some(plan.time),
            is_muted,
            is_history: !is_muted,
            round: 0,
        });
        let other = if plan.time == TimeSource::Event { TimeSource::Arrival } else { TimeSource::Event };
        if !self.mode.has_log && self.has_queries_by(other) {
            let input = Delivery {
                author: None,
                is_derived: false,
                only: Some(other),
                is_muted: false,
                is_history: false,
                ..*delivery.clone()
            };
            let given = self
                .agenda
                .inputs
                .iter()
                .take_while(|task| matches!(task, Task::Deliver(input) if !input.is_history));
            self.agenda.inputs.insert(given.count(), Task::Deliver(Box::new(input)));
        }
        self.agenda.derived.push_back(delivery);
    }

    fn authorize(&self, plan: &Plan, event: Event) -> Result<Event, Notice> {
        if self.mode.publishes_rows
            && let Some(authorizer) = &self.clocks.authorizer
        {
            authorizer.check_result(plan, &event).map_err(Notice::Forbidden)?;
        }
        Ok(event)
    }

    fn count_result(&mut self, slot: usize) {
        self.counters.results += 1;
        self.queries[slot].state.head.counters.results += 1;
    }

    /// Counts what a repair has published for a query: a result, or a retraction.
    pub fn count_correction(&mut self, id: &str, rank: u64, is_retraction: bool) {
        let Some(slot) = self.by_id.get(id).copied().filter(|slot| self.queries[*slot].serial == rank) else {
            return;
        };
        self.note_change(slot);
        if is_retraction {
            self.queries[slot].state.head.counters.retracted += 1;
        } else {
            self.count_result(slot);
        }
    }
}
