//! The latest events and results of a [`LiveRunner`](super::LiveRunner), for its repairs.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::convert::Infallible;
use std::ops::RangeInclusive;

use bdpl_compiler::Plan;
use bdpl_engine::{
    Archive, Correction, Found, HistoricAnswer, HistoricRequest, Input, Losses, Notice, Provenance,
    Published, Revisions,
};
use bdpl_event::{Event, Term, Time};
use bdpl_storage::{History, Scope};

use super::Runner;
use crate::driver::scope_of;
use crate::query::Query;

/// The estimated memory of what is kept.
const MOST_BYTES: usize = 64 << 20;

#[derive(Debug, Default)]
pub(super) struct Kept {
    /// The events that stand, by their times and their numbers.
    events: BTreeMap<(Time, u64), KeptEvent>,
    /// The times of the results that stand, by when they were made and their numbers.
    results: BTreeMap<(Time, u64), Time>,
    /// Each event's stream and id with its number, in the order of their coming.
    queue: VecDeque<(Name, u64, usize)>,
    /// The time and the number of each event, also of one that has been retracted.
    by_name: HashMap<Name, (Time, u64)>,
    /// The events whose retractions have come before them.
    withdrawn: HashSet<Name>,
    count: u64,
    bytes: usize,
    lost: Option<Time>,
}

/// A stream and an id.
type Name = (Term, Term);

#[derive(Debug)]
pub(super) struct KeptEvent {
    pub input: Input,
    pub derivation: Option<(Query, Box<Provenance>)>,
}

fn name_of(event: &Event) -> Name {
    (event.stream().clone(), event.id().clone())
}

impl Kept {
    pub fn add(&mut self, event: KeptEvent) {
        self.count += 1;
        let time = event.input.stamp.time;
        let name = name_of(&event.input.event);
        let bytes = 400 + event.input.event.footprint();
        if let Some((_, provenance)) = &event.derivation {
            self.results.insert((provenance.made, self.count), time);
        }
        self.by_name.insert(name.clone(), (time, self.count));
        self.queue.push_back((name, self.count, bytes));
        self.events.insert((time, self.count), event);
        self.bytes += bytes;
    }

    /// Forgets the oldest events, until the rest are within the bound.
    pub fn trim(&mut self, now: Time) {
        while let Some((name, number, bytes)) = self.queue.pop_front_if(|_| self.bytes > MOST_BYTES) {
            self.bytes -= bytes;
            let Some(&(time, last)) = self.by_name.get(&name) else { continue };
            self.lost = self.lost.max(Some(time.min(now)));
            if last == number {
                self.by_name.remove(&name);
                self.remove(time, number);
            }
        }
    }

    /// Gives the event that a retraction withdraws, if that stands.
    pub fn retract(&mut self, stream: &Term, id: &Term) -> Option<KeptEvent> {
        let name = (stream.clone(), id.clone());
        let Some(&(time, number)) = self.by_name.get(&name) else {
            self.withdrawn.insert(name);
            return None;
        };
        self.remove(time, number)
    }

    /// Whether an event's retraction has come before it.
    pub fn is_withdrawn(&mut self, event: &Event) -> bool {
        !self.withdrawn.is_empty() && self.withdrawn.remove(&name_of(event))
    }

    fn remove(&mut self, time: Time, number: u64) -> Option<KeptEvent> {
        let event = self.events.remove(&(time, number))?;
        if let Some((_, provenance)) = &event.derivation {
            self.results.remove(&(provenance.made, number));
        }
        Some(event)
    }

    pub fn losses(&self) -> Losses {
        Losses { inputs: self.lost, results: self.lost }
    }
}

impl KeptEvent {
    fn is_of(&self, plan: &Plan) -> bool {
        self.derivation.as_ref().is_some_and(|(query, _)| query.id == plan.id)
    }
}

/// What is kept, as one repair sees it.
pub(super) struct KeptArchive<'a> {
    pub kept: &'a Kept,
    pub runner: &'a Runner,
    pub plan: &'a Plan,
    /// For a query whose historic part reads its own results, the history with those that the repair has derived.
    pub history: Option<History>,
    pub remembered: Vec<Event>,
    pub corrections: Vec<Correction>,
    pub notices: Vec<Notice>,
}

impl<'a> Archive<'a> for KeptArchive<'a> {
    type Error = Infallible;

    fn inputs(&self, times: RangeInclusive<Time>, terms: Option<&[Term]>) -> Found<'a, Input, Infallible> {
        if times.is_empty() {
            return Box::new(std::iter::empty());
        }
        let has_term = |event: &Event, term: &Term| {
            event.triples().iter().flat_map(|triple| triple.terms()).any(|own| own.joins(term))
        };
        let is_wanted = |kept: &&KeptEvent| {
            let event = &kept.input.event;
            !kept.is_of(self.plan)
                && self.plan.reads.contains(event.stream())
                && terms.is_none_or(|terms| terms.len() > 8 || terms.iter().any(|term| has_term(event, term)))
        };
        let events =
            self.kept.events.range((*times.start(), 0)..=(*times.end(), u64::MAX)).map(|(_, kept)| kept);
        let mut inputs = Vec::from_iter(events.filter(is_wanted).map(|kept| &kept.input));
        inputs.sort_by_key(|input| &input.stamp);
        Box::new(inputs.into_iter().cloned().map(Ok))
    }

    fn results(
        &self,
        made: RangeInclusive<Time>,
        keys: Option<&[u64]>,
        after: u64,
    ) -> Found<'a, Published, Infallible> {
        let mut results = Vec::new();
        if !made.is_empty() {
            for (&(made, number), time) in
                self.kept.results.range((*made.start(), 0)..=(*made.end(), u64::MAX))
            {
                let kept = &self.kept.events[&(*time, number)];
                let key = kept.derivation.as_ref().and_then(|(_, provenance)| provenance.key);
                let has_key = keys.is_none_or(|keys| key.is_some_and(|key| keys.contains(&key)));
                if kept.is_of(self.plan) && has_key && (after == 0 || kept.input.place > after) {
                    results.push(Ok(Published { event: kept.input.event.clone(), made }));
                }
            }
        }
        Box::new(results.into_iter())
    }

    fn revisions(&self, result: &Event) -> Result<Revisions, Infallible> {
        let mut revisions = Revisions { standing: None, next: 1 };
        while let Some(place) = self.kept.by_name.get(&name_of(&result.revised(revisions.next, false))) {
            revisions.standing = self.kept.events.get(place).map(|kept| kept.input.event.clone());
            revisions.next += 1;
        }
        // The repair's own corrections are kept only once it is done.
        let mut latest = self.corrections.iter().rev();
        revisions
            .standing
            .take_if(|standing| latest.any(|correction| correction.event.retracts() == Some(standing.id())));
        Ok(revisions)
    }

    fn answer(&mut self, request: &HistoricRequest, own_from: Time) -> Result<HistoricAnswer, Infallible> {
        if self.history.is_none() && self.plan.feeds(self.plan) {
            let mut history = self.runner.history.only_static();
            for kept in self.kept.events.values() {
                if !kept.is_of(self.plan)
                    || kept.derivation.as_ref().is_some_and(|(_, provenance)| provenance.made < own_from)
                {
                    history.add_stamped(&kept.input.event, 0, kept.input.stamp.clone());
                }
            }
            self.history = Some(history);
        }
        if let Some(history) = &mut self.history {
            for event in self.remembered.drain(..) {
                history.add_event(&event, 0);
            }
        }
        let history = self.history.as_ref().unwrap_or(&self.runner.history);
        Ok(self
            .runner
            .services
            .answer(request, &history.view(Scope { before: u64::MAX, ..scope_of(request) })))
    }

    fn remember(&mut self, result: &Event) -> Result<(), Infallible> {
        if self.plan.history().contains(result.stream()) {
            self.remembered.push(result.clone());
        }
        Ok(())
    }

    fn publish(&mut self, corrections: Vec<Correction>) -> Result<(), Infallible> {
        self.corrections.extend(corrections);
        Ok(())
    }

    fn notify(&mut self, notice: Notice) -> Result<(), Infallible> {
        self.notices.push(notice);
        Ok(())
    }
}

pub(super) fn input_of(event: &Event, arrival: Time, place: u64, is_named_only: bool) -> Input {
    Input { event: event.clone(), stamp: event.stamp(place), arrival, place, is_named_only }
}
