//! Runs queries over events that come in any order, as a server does.

use bdpl_engine::{Audience, Correction, EngineMode, Provenance, catch_disk_failure};
use bdpl_event::{Event, Time};

use super::Runner;
use super::kept::{Kept, KeptArchive, KeptEvent, input_of};
use crate::driver::{Driver, Outcome};
use crate::query::Query;

/// A [`Runner`] that waits for the streams' watermarks, and repairs its results when an event is late. It keeps its latest
/// events in memory for that.
///
/// Each method adds what the queries give to `outcomes`.
#[derive(Debug)]
pub struct LiveRunner {
    runner: Runner,
    kept: Kept,
    /// The place of the last event in the order of arrival, and when that arrived.
    place: u64,
    arrival: Time,
}

impl LiveRunner {
    /// With the queries and the static data of a runner.
    pub fn new(runner: &Runner) -> Self {
        let mode = EngineMode { waits: true, publishes_rows: true, ..EngineMode::default() };
        Self { runner: runner.with_engine(mode), kept: Kept::default(), place: 0, arrival: Time::NEVER }
    }

    /// Gives the runner inside, for its figures and its traces. It must not be given events.
    pub fn runner(&mut self) -> &mut Runner {
        &mut self.runner
    }

    /// Takes the events that have arrived together, at this time on the wall clock. Each has the time that queries with
    /// `TIME arrival` give it.
    pub fn push(&mut self, mut events: Vec<(Event, Time)>, now: Time, outcomes: &mut Vec<Outcome>) {
        self.arrival = now.max(Time(self.arrival.0 + 1));
        let retractions = Vec::from_iter(events.extract_if(.., |(event, _)| event.retracts().is_some()));
        events.retain(|(event, _)| !self.kept.is_withdrawn(event));
        self.runner.engine.announce(self.arrival, events.iter().map(|(event, _)| (event, false)));
        let mut horizons = Vec::from_iter(events.iter().rev().scan(Time::FOREVER, |least, (event, _)| {
            *least = event.time().min(*least);
            Some(*least)
        }));
        for (event, arrival) in events {
            self.place += 1;
            self.kept
                .add(KeptEvent { input: input_of(&event, arrival, self.place, false), derivation: None });
            let audience =
                Audience { place: Some(self.place), horizon: horizons.pop(), ..Audience::default() };
            self.runner.engine.push_for(event, arrival, audience);
            self.drain(outcomes);
        }
        for (retraction, _) in retractions {
            self.withdraw(&retraction, 0);
        }
        self.runner.engine.settle();
        self.drain(outcomes);
    }

    /// The streams have been silent up to this time on the wall clock.
    pub fn tick(&mut self, wall: Time, outcomes: &mut Vec<Outcome>) {
        self.runner.engine.tick(wall);
        self.drain(outcomes);
    }

    /// The first time at which a [tick](LiveRunner::tick) would let an event go or fire a deadline.
    pub fn next_tick(&self) -> Option<Time> {
        self.runner.engine.next_tick()
    }

    pub fn owes_repairs(&self) -> bool {
        self.runner.engine.owes_repairs()
    }

    /// Brings the results to what they would have been had the late events so far come in their turn.
    pub fn repair(&mut self, outcomes: &mut Vec<Outcome>) {
        loop {
            let owed = self.runner.engine.owed();
            // A query is repaired after those whose results it reads.
            let is_first = |query: &Query| {
                owed.iter().all(|other| other.query.id == query.id || !other.query.feeds(query))
            };
            let Some(next) = owed.iter().find(|owed| is_first(&owed.query)).or(owed.first()) else { break };
            self.repair_one(&next.query, next.rank, outcomes);
        }
        self.kept.trim(self.arrival);
    }

    /// Stops waiting: the queries see every event so far, and are repaired.
    pub fn release(&mut self, outcomes: &mut Vec<Outcome>) {
        self.repair(outcomes);
        self.runner.engine.release();
        self.settle(outcomes);
    }

    /// Ends the input as [`Runner::advance`] does or, with no time, as [`Runner::finish`].
    pub fn end(&mut self, until: Option<Time>, outcomes: &mut Vec<Outcome>) {
        self.release(outcomes);
        match until {
            Some(time) => self.runner.engine.advance(time),
            None => {
                self.runner.engine.end_runs();
                self.settle(outcomes);
                self.runner.engine.finish();
            }
        }
        self.settle(outcomes);
        // What the last repairs have added may wait in a reorder buffer.
        while until.is_none() && self.runner.stats().buffered > 0 {
            self.runner.engine.finish();
            self.settle(outcomes);
        }
    }

    fn settle(&mut self, outcomes: &mut Vec<Outcome>) {
        self.drain(outcomes);
        self.repair(outcomes);
    }

    fn repair_one(&mut self, query: &Query, rank: u64, outcomes: &mut Vec<Outcome>) {
        let Some(mut repair) = self.runner.engine.begin_repair(&query.id, self.place, self.kept.losses())
        else {
            return;
        };
        let mut archive = KeptArchive {
            kept: &self.kept,
            runner: &self.runner,
            plan: query,
            history: None,
            remembered: Vec::new(),
            corrections: Vec::new(),
            notices: Vec::new(),
        };
        if let Err(cause) = catch_disk_failure(|| repair.run(&mut archive)) {
            self.runner.engine.fail_repair(&query.id, cause);
            return self.drain(outcomes);
        }
        let KeptArchive { corrections, notices, .. } = archive;
        self.runner.engine.finish_repair(repair);
        self.drain(outcomes);
        outcomes.extend(notices.into_iter().map(|notice| Outcome::Notice { query: query.clone(), notice }));
        for Correction { event, provenance, round } in corrections {
            self.runner.engine.count_correction(&query.id, rank, provenance.is_none());
            let Some(provenance) = provenance else {
                let values = self.withdraw(&event, round).and_then(|kept| kept.derivation?.1.row);
                outcomes.push(Outcome::Retraction { query: query.clone(), event, values });
                self.drain(outcomes);
                continue;
            };
            self.place += 1;
            let is_named_only = query.columns().is_some();
            let audience = Audience {
                is_named_only,
                except: Some(&query.id),
                place: Some(self.place),
                round,
                ..Audience::default()
            };
            self.runner.engine.push_for(event.clone(), self.arrival, audience);
            outcomes.push(self.keep_result(query.clone(), event, provenance));
            self.drain(outcomes);
        }
    }

    fn withdraw(&mut self, retraction: &Event, round: u8) -> Option<KeptEvent> {
        let kept = self.kept.retract(retraction.stream(), retraction.retracts()?)?;
        let input = &kept.input;
        let except = kept.derivation.as_ref().map(|(query, _)| query.id.as_str());
        let audience = Audience {
            is_named_only: input.is_named_only,
            except,
            place: Some(input.place),
            round,
            ..Audience::default()
        };
        self.runner.history.retract(&input.event);
        self.runner.engine.retract(input.event.clone(), audience);
        Some(kept)
    }

    fn drain(&mut self, outcomes: &mut Vec<Outcome>) {
        while let Ok(Some(next)) = self.runner.next_outcome() {
            outcomes.push(match next {
                (Outcome::Event { query, event }, Some(provenance)) => {
                    self.keep_result(query, event, provenance)
                }
                (other, _) => other,
            });
        }
    }

    fn keep_result(&mut self, query: Query, event: Event, provenance: Box<Provenance>) -> Outcome {
        let input = input_of(&event, self.arrival, self.place.max(1), provenance.row.is_some());
        let outcome = match provenance.row.clone() {
            Some(values) => Outcome::Row { query: query.clone(), values },
            None => Outcome::Event { query: query.clone(), event },
        };
        self.kept.add(KeptEvent { input, derivation: Some((query, provenance)) });
        outcome
    }
}
