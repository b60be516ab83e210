//! A repair that works in rounds while its query goes on.

use std::cell::RefCell;
use std::convert::Infallible;
use std::ops::RangeInclusive;
use std::sync::Arc;

use bdpl_compiler::{QueryLimits, compile};
use bdpl_engine::{
    Archive, Audience, Correction, Engine, EngineMode, Found, HistoricAnswer, HistoricRequest, Input, Limits,
    Losses, Notice, Output, Published, Revisions,
};
use bdpl_event::{Defaults, Draft, Event, Term, Time, Triple, split_revision};

#[derive(Default)]
struct Log {
    inputs: Vec<Input>,
    /// The results that stand, each with the place of its cause.
    standing: RefCell<Vec<(u64, Published)>>,
    used_ids: RefCell<Vec<Term>>,
}

struct Round<'a> {
    log: &'a Log,
    place: u64,
}

fn second(number: i128) -> Time {
    Time(number * 1_000_000_000)
}

impl Log {
    fn append(&mut self, time: Time) {
        let place = self.inputs.len() as u64 + 1;
        let id = Term::iri(&format!("x:e{place}"));
        let triples = vec![Triple::new(&id, &Term::iri("x:p"), &id)];
        let defaults = Defaults { stream: &Term::iri("x:s"), time, serial: 0, seed: None };
        let event = Draft { name: Some(id), triples }.finish(defaults).unwrap();
        self.inputs.push(Input {
            stamp: event.stamp(place),
            event,
            arrival: time,
            place,
            is_named_only: false,
        });
    }

    fn deliver(&self, place: u64, engine: &mut Engine) {
        let Input { event, arrival, .. } = self.inputs[place as usize - 1].clone();
        engine.push_for(event, arrival, Audience { place: Some(place), ..Audience::default() });
        engine.advance(arrival);
        while let Some(output) = engine.poll() {
            if let Output::Derived { event, provenance, .. } = output {
                self.add_result(place, event, provenance.made);
            }
        }
    }

    /// An id is stored once.
    fn add_result(&self, cause: u64, event: Event, made: Time) {
        if !self.used_ids.borrow().contains(event.id()) {
            self.used_ids.borrow_mut().push(event.id().clone());
            self.standing.borrow_mut().push((cause, Published { event, made }));
        }
    }

    /// The count in each result that stands.
    fn counts(&self) -> Vec<String> {
        let standing = self.standing.borrow();
        let triples = standing.iter().flat_map(|(_, result)| result.event.triples());
        let counts = triples.filter(|triple| triple.predicate.text().ends_with("count"));
        let mut counts = Vec::from_iter(counts.map(|triple| triple.object.text().to_owned()));
        counts.sort();
        counts
    }
}

impl<'a> Archive<'a> for Round<'a> {
    type Error = Infallible;

    fn inputs(&self, times: RangeInclusive<Time>, _: Option<&[Term]>) -> Found<'a, Input, Infallible> {
        let mut inputs = self.log.inputs.clone();
        inputs.retain(|input| times.contains(&input.stamp.time));
        inputs.sort_by_key(|input| input.stamp.clone());
        Box::new(inputs.into_iter().map(Ok))
    }

    fn results(
        &self,
        made: RangeInclusive<Time>,
        _: Option<&[u64]>,
        after: u64,
    ) -> Found<'a, Published, Infallible> {
        let mut results = self.log.standing.borrow().clone();
        results.retain(|(cause, result)| *cause > after && made.contains(&result.made));
        results.sort_by_key(|(_, result)| result.made);
        Box::new(results.into_iter().map(|(_, result)| Ok(result)))
    }

    fn revisions(&self, result: &Event) -> Result<Revisions, Infallible> {
        let is_revision = |id: &Term| split_revision(id.text()).0 == result.id().text();
        let standing = self.log.standing.borrow();
        Ok(Revisions {
            standing: standing
                .iter()
                .map(|(_, known)| &known.event)
                .find(|known| is_revision(known.id()))
                .cloned(),
            next: 1 + self.log.used_ids.borrow().iter().filter(|id| is_revision(id)).count() as u32,
        })
    }

    fn answer(&mut self, request: &HistoricRequest, _: Time) -> Result<HistoricAnswer, Infallible> {
        Ok(request.answer(Vec::new()))
    }

    fn remember(&mut self, _: &Event) -> Result<(), Infallible> {
        Ok(())
    }

    fn publish(&mut self, corrections: Vec<Correction>) -> Result<(), Infallible> {
        for Correction { event, provenance, .. } in corrections {
            match provenance {
                Some(provenance) => self.log.add_result(self.place, event, provenance.made),
                None => self
                    .log
                    .standing
                    .borrow_mut()
                    .retain(|(_, known)| Some(known.event.id()) != event.retracts()),
            }
        }
        Ok(())
    }

    fn notify(&mut self, notice: Notice) -> Result<(), Infallible> {
        panic!("{notice:?}")
    }
}

#[test]
fn an_event_at_the_time_where_a_round_ends_keeps_its_result() {
    let text = "SELECT (COUNT(*) AS ?count) { WINDOW { EVENT ?e { ?x <x:p> ?x } } ('PT1H', sliding) }";
    let plan = Arc::new(compile("q", "q", text, QueryLimits::default()).unwrap());
    // The last event is in the log before the first round, and the query comes to it before the round publishes, or after.
    for is_query_first in [true, false] {
        let mut engine = Engine::with_mode(
            Limits::default(),
            EngineMode { waits: true, publishes_rows: true, ..EngineMode::default() },
        );
        engine.add(plan.clone()).unwrap();
        let mut log = Log::default();
        for time in [10, 30, 20, 30] {
            log.append(second(time));
        }
        for place in 1..=3 {
            log.deliver(place, &mut engine);
        }
        let mut repair = engine.begin_repair("q", 3, Losses::default()).unwrap();
        if is_query_first {
            log.deliver(4, &mut engine);
        }
        repair.run(&mut Round { log: &log, place: 3 }).unwrap();
        if !is_query_first {
            log.deliver(4, &mut engine);
        }
        assert!(engine.continue_repair(&mut repair, 4));
        repair.run(&mut Round { log: &log, place: 4 }).unwrap();
        engine.finish_repair(repair);
        assert_eq!(log.counts(), ["1", "2", "3", "4"], "{is_query_first}");
        assert!(!engine.owes_repairs());
    }
}
