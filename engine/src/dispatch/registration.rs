//! Adding and removing queries.

use std::sync::Arc;

use bdpl_compiler::{Plan, Streams, TimeSource};
use bdpl_event::{Span, Term, Time};

use super::changes::Difference;
use super::engine::Engine;
use super::program::Program;
use super::query::{Indexed, Query};
use crate::index::Candidate;
use crate::model::Suspension;
use crate::results::Windows;
use crate::state::{CatchUp, QueryState, StaticVersions};
use crate::time::{ClockReading, ClockSource, Cut, Writer};

/// The stored events that a query is to [catch up](Engine::add_with_past) with.
#[derive(Debug)]
pub struct Past {
    /// The query sees none that arrived up to this place.
    pub after: u64,
    /// The greatest time among those that have moved no watermark.
    pub greatest: Time,
    /// The query gives their results from this time on, as a repair of those that its id has had. With `None` it only needs
    /// their state, since their results have been published.
    pub since: Option<Time>,
    /// Whether each has the static data of its arrival for that, and not the present data.
    pub is_as_of: bool,
}

/// What a query leaves to the one that replaces it.
#[derive(Clone, Debug)]
pub struct Predecessor {
    streams: (Streams, TimeSource),
    clock: Time,
    /// How far it has published its results.
    published: Cut,
    statics: StaticVersions,
    began_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("there is a query with the id `{0}` already")]
pub struct DuplicateQuery(pub String);

impl Engine {
    /// The query sees the events that are polled from now on.
    pub fn add(&mut self, plan: Arc<Plan>) -> Result<(), DuplicateQuery> {
        self.add_at(plan, ClockReading::START, None).map(drop)
    }

    /// Queries then get each event in the order of their ranks, and not in the order of their adding. No two may have
    /// the same rank, and each must be below 2^48.
    pub fn add_ranked(&mut self, plan: Arc<Plan>, rank: u64) -> Result<(), DuplicateQuery> {
        let slot = self.add_at(plan, ClockReading::START, Some(rank))?;
        if self.mode.has_log {
            let repairs = &mut self.queries[slot].repairs;
            repairs.statics.base = rank;
            repairs.sees_after = rank;
        }
        if self.clocks.source_of(slot).follows_wall {
            self.start_schedules(slot, self.clocks.waiting.now);
        }
        Ok(())
    }

    /// Adds a query that is first [owed a repair](Engine::owed), which takes it over the stored events. `rank` is the place
    /// of its registration.
    pub fn add_with_past(
        &mut self,
        plan: Arc<Plan>,
        rank: u64,
        past: Past,
        predecessor: Option<Predecessor>,
    ) -> Result<(), DuplicateQuery> {
        let predecessor = predecessor.filter(|old| old.streams == (plan.reads.clone(), plan.time));
        let mut clock = self.clocks.caught_up(&self.clock_source(&plan), past.greatest);
        if let Some(old) = &predecessor {
            clock.time = if past.since.is_some() { clock.time.max(old.clock) } else { old.clock };
        }
        clock.greatest = clock.greatest.max(clock.time);
        let slot = self.add_at(plan, clock, Some(rank))?;
        let Query { repairs, state, program, .. } = &mut self.queries[slot];
        let Past { after, since, is_as_of, .. } = past;
        repairs.sees_after = after;
        match since {
            Some(time) => {
                repairs.catch_up = Some(CatchUp { from: time });
                repairs.owns_earlier_results = true;
                repairs.statics.follows_arrival = is_as_of;
                repairs.statics.base = if is_as_of { 0 } else { rank };
            }
            None => {
                let published = predecessor
                    .as_ref()
                    .map_or(Cut { time: clock.time, place: rank.max(self.place) }, |old| old.published);
                repairs.statics.follows_arrival = true;
                if let Some(old) = predecessor {
                    repairs.statics = old.statics;
                    state.head.began_at = old.began_at;
                }
                repairs.statics.is_used = true;
                repairs.statics.change(published, rank);
                if program.is_stateless {
                    repairs.statics.base = rank;
                    repairs.sees_after = rank;
                    return Ok(());
                }
                repairs.floor = Some(published);
                repairs.catch_up = Some(CatchUp { from: published.time });
            }
        }
        self.indebted.insert(slot);
        if self.queries[slot].plan.time == TimeSource::Event {
            self.clocks.aim_at_limit(slot);
        }
        Ok(())
    }

    /// Gives what the query with this id leaves to one that replaces it at this place, unless it is suspended.
    pub fn predecessor(&self, id: &str, place: u64) -> Option<Predecessor> {
        let slot = self.running_slot(id)?;
        let Query { plan, repairs, state, is_ordered, .. } = &self.queries[slot];
        let reading = self.clocks.reading_of(slot);
        let clock = if *is_ordered || plan.time == TimeSource::Arrival {
            reading.time
        } else {
            self.clocks.frontier(slot)
        };
        let unfinished = repairs.catch_up.and(repairs.floor);
        Some(Predecessor {
            streams: (plan.reads.clone(), plan.time),
            clock,
            published: unfinished.unwrap_or(Cut { time: clock, place }),
            statics: repairs.statics.clone(),
            began_at: state.head.began_at,
        })
    }

    /// Lets all results stand that the queries in the order of time have given up to this place.
    pub fn let_results_stand(&mut self, place: u64) {
        for slot in Vec::from_iter(
            self.queries.iter().filter(|(_, query)| query.suspension.is_none()).map(|(slot, _)| slot),
        ) {
            self.note_change(slot);
            let floor = Cut { time: self.clocks.reading_of(slot).time, place };
            let query = &mut self.queries[slot];
            if query.is_ordered && query.repairs.catch_up.is_none_or(|_| query.repairs.floor.is_some()) {
                query.repairs.floor = Some(floor);
            }
            if self.clocks.source_of(slot).follows_wall && self.queries[slot].repairs.catch_up.is_none() {
                self.start_schedules(slot, self.clocks.waiting.now);
            }
        }
    }

    /// The owner of a query that names no stream may see this one from `place` on, and a repair sees no earlier event of it.
    pub fn open_stream(&mut self, id: &str, stream: &Term, place: u64) {
        let Some(slot) = self.running_slot(id) else { return };
        self.note_change(slot);
        self.queries[slot].repairs.opened.insert(stream.text().to_owned(), place);
    }

    /// Has the readers of a query in another engine wait for it, in the place of any with its id. `None` ends that.
    pub fn set_foreign_writer(&mut self, id: &str, plan: Option<&Plan>) {
        if let Some((writes, writer)) = self.foreign_writers.remove(id) {
            self.clocks.count_writer(&writes, &writer, false);
        }
        if let Some(plan) = plan {
            let writer =
                Writer { source: self.clock_source(plan), decides_late: plan.has_deadline_at_window_end() };
            self.clocks.count_writer(&plan.writes(), &writer, true);
            self.foreign_writers.insert(id.to_owned(), (plan.writes(), writer));
        }
    }

    pub(super) fn count_writer(&mut self, slot: usize, is_added: bool) {
        let plan = &self.queries[slot].plan;
        if self.is_replay || (plan.columns().is_some() && !self.mode.publishes_rows) {
            return;
        }
        let writer = Writer {
            source: self.clocks.source_of(slot).clone(),
            decides_late: plan.has_deadline_at_window_end(),
        };
        self.clocks.count_writer(&plan.writes(), &writer, is_added);
    }

    /// Gives the query's slot.
    pub(super) fn add_at(
        &mut self,
        plan: Arc<Plan>,
        clock: ClockReading,
        rank: Option<u64>,
    ) -> Result<usize, DuplicateQuery> {
        if self.by_id.contains_key(&plan.id) {
            return Err(DuplicateQuery(plan.id.clone()));
        }
        self.counters.last_serial += 1;
        let serial = rank.unwrap_or(self.counters.last_serial);
        let slot = self.queries.vacant_key();
        let address = Arc::as_ptr(&plan.shape) as u64;
        let known = self.programs.find(address, |known| Arc::ptr_eq(&known.shape, &plan.shape));
        let program = known.unwrap_or_else(|| self.programs.add(address, Program::new(plan.shape.clone())));
        for (node, predicates, _) in program.entrances() {
            self.index.insert(
                predicates,
                &plan.constants,
                Candidate { serial, node: node as u32, query: slot as u32 },
            );
        }
        self.arrival_queries += usize::from(plan.time == TimeSource::Arrival);
        if plan.time == TimeSource::Event && *plan.history() != Streams::NONE {
            self.history_readers.insert(slot);
        }
        self.clocks.join(slot, self.clock_source(&plan), clock);
        self.by_id.insert(plan.id.clone(), slot);
        if let Some(tracker) = &mut self.tracker {
            tracker.changed.entry(slot).or_default();
        }
        let mut query = Query {
            state: QueryState::new(&program.layout, &plan),
            windows: Windows::default(),
            is_ordered: plan.time == TimeSource::Event && !program.is_stateless,
            plan,
            program,
            serial,
            indexed: Indexed::All,
            difference: Difference::New,
            naming: None,
            keeps_savepoints: false,
            buffered: 0,
            spilled_events: None,
            effort: 0,
            repairs: Box::default(),
            suspension: None,
        };
        query.keeps_savepoints = self.mode.waits && query.is_ordered && query.memory().is_none();
        self.queries.insert(query);
        self.count_writer(slot, true);
        Ok(slot)
    }

    fn clock_source(&self, plan: &Plan) -> ClockSource {
        let follows_wall = self.mode.has_log && !self.is_replay && !plan.has_blocks();
        let is_by_event = plan.time == TimeSource::Event;
        let history = if is_by_event { plan.history() } else { &Streams::NONE };
        let listed = [&plan.reads, history].into_iter().filter_map(Streams::listed).flatten();
        let mut named = Vec::from_iter(listed.chain(&plan.named_streams).cloned());
        named.sort_by(|a, b| a.text().cmp(b.text()));
        named.dedup();
        let authorizer = self.clocks.authorizer.as_ref();
        ClockSource {
            named,
            reads_all: (plan.reads == Streams::All && !follows_wall) || *history == Streams::All,
            time: plan.time,
            lateness: plan.options.lateness.filter(|_| is_by_event && !self.is_replay).unwrap_or(Span::ZERO),
            follows_wall,
            owner: plan.owner.clone(),
            is_screened: plan.owner.is_some()
                && authorizer.is_some_and(|authorizer| authorizer.screens(plan)),
        }
    }

    /// Removes a query and frees all that waits in it. Gives false if there is no query with this id.
    pub fn remove(&mut self, id: &str) -> bool {
        let Some(slot) = self.by_id.remove(id) else { return false };
        self.stop(slot);
        self.clocks.leave(slot);
        let query = self.queries.remove(slot);
        self.arrival_queries -= usize::from(query.plan.time == TimeSource::Arrival);
        if let Some(tracker) = &mut self.tracker {
            tracker.changed.remove(&slot);
            if query.difference != Difference::New {
                tracker.removed.push(id.to_owned());
            }
        }
        true
    }

    /// Suspends a query, unless it is suspended already. The next poll tells of it.
    pub fn forbid(&mut self, id: &str, reason: String) {
        if let Some(slot) = self.running_slot(id) {
            self.suspend(slot, Suspension::Forbidden(reason));
        }
    }

    pub fn has_query(&self, id: &str) -> bool {
        self.by_id.contains_key(id)
    }

    /// Gives the plans of the queries that are not suspended.
    pub fn running(&self) -> impl Iterator<Item = &Arc<Plan>> {
        self.queries.iter().filter(|(_, query)| query.suspension.is_none()).map(|(_, query)| &query.plan)
    }

    /// Says why a query no longer runs, if it does not.
    pub fn suspension(&self, id: &str) -> Option<&Suspension> {
        self.queries[*self.by_id.get(id)?].suspension.as_ref()
    }
}
