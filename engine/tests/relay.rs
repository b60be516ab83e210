//! Queries that feed each other, spread over several engines, against the same in one.

use std::sync::Arc;

use bdpl_compiler::{Plan, QueryLimits, compile};
use bdpl_engine::{Audience, Engine, EngineMode, Limits, Output, Relayed};
use bdpl_event::vocab::{self, TYPES};
use bdpl_event::{Defaults, Draft, Event, Term, Time, Triple};
use rand::RngExt;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;

const SECOND: i128 = 1_000_000_000;

/// It reads the input, which is `q0`, and the results of the queries before it.
fn query(number: usize, random: &mut Xoshiro256PlusPlus) -> Arc<Plan> {
    let [a, b] = ["a", "b"].map(|name| {
        let stream = vocab::stream(&format!("q{}", random.random_range(0..number)));
        format!("EVENT ?{name} {{ ?{name}x :stream {stream} ; <x:key> ?key }}")
    });
    let pattern = match random.random_range(0..6) {
        0 => a,
        1 => format!("{a} OR {b}"),
        2 => format!("WINDOW {{ {a} SEQ {b} }} ('PT3S', sliding)"),
        3 => format!("WINDOW {{ {a} AND {b} }} ('PT2S', sliding)"),
        _ => format!("{a} SEQ NOT {b} FOR 'PT{}S'", random.random_range(1..4)),
    };
    let text = format!("PREFIX : <{TYPES}> CONSTRUCT {{ :e <x:key> ?key }} WHERE {{ {pattern} }}");
    Arc::new(compile(&format!("q{number}"), "q", &text, QueryLimits::default()).unwrap())
}

fn event(number: usize, time: Time, key: u8) -> Event {
    let id = Term::iri(&format!("x:{number}"));
    let triples = vec![Triple::new(&id, &Term::iri("x:key"), &Term::string(&key.to_string()))];
    let defaults = Defaults { stream: &vocab::stream("q0"), time, serial: 0, seed: None };
    Draft { name: Some(id), triples }.finish(defaults).unwrap()
}

struct Derived {
    query: Arc<Plan>,
    event: Event,
    made: Time,
}

/// Gives an engine the `results` of others and then an event or, with none, a tick. Adds what the engine derives to `results`.
fn feed(engine: &mut Engine, event: Option<&Event>, now: Time, place: u64, results: &mut Vec<Derived>) {
    engine.announce(now, event.map(|event| (event, false)).into_iter());
    for Derived { query, event, made } in &*results {
        let event = event.clone();
        engine.relay(Relayed {
            event,
            query: &query.id,
            source: query.time,
            made: *made,
            place,
            is_named_only: false,
        });
    }
    match event {
        Some(event) => {
            engine.push_for(
                event.clone(),
                now,
                Audience { place: Some(place), horizon: Some(now), ..Audience::default() },
            );
        }
        None => engine.tick(now),
    }
    engine.settle();
    while let Some(output) = engine.poll() {
        match output {
            Output::Derived { query, event, provenance } => {
                results.push(Derived { query, event, made: provenance.made })
            }
            Output::Seen { .. } => {}
            other => panic!("{other:?}"),
        }
    }
}

fn sorted(results: Vec<Derived>) -> Vec<Event> {
    let mut events = Vec::from_iter(results.into_iter().map(|result| result.event));
    events.sort_by(|a, b| a.own_stamp().cmp(&b.own_stamp()));
    events
}

#[test]
fn several_engines_give_the_results_of_one_and_none_is_late() {
    let cases = std::env::var("PROPERTY_CASES").map_or(1000, |cases| cases.parse().unwrap());
    let mut compared = 0;
    for seed in 0..cases {
        let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
        let mode = EngineMode { waits: true, has_log: true, keeps_ranks: true, ..EngineMode::default() };
        let new = || Engine::with_mode(Limits::default(), mode);
        let (mut whole, mut parts) = (new(), [(); 3].map(|()| new()));
        let mut placed: Vec<(Arc<Plan>, usize)> = Vec::new();
        let mut ranks = Vec::from_iter(1..=7);
        ranks.shuffle(random);
        for (number, rank) in (1..).zip(ranks) {
            let plan = query(number, random);
            let feeders = placed.iter().filter(|(other, _)| other.feeds(&plan)).map(|(_, part)| *part);
            let part = feeders.fold([0, 0, 0, 1, 2][random.random_range(0..5)], usize::max);
            whole.add_ranked(plan.clone(), rank).unwrap();
            parts[part].add_ranked(plan.clone(), rank).unwrap();
            for later in &mut parts[part + 1..] {
                later.set_foreign_writer(&plan.id, Some(&plan));
            }
            placed.push((plan, part));
        }
        let mut now = Time::EPOCH;
        for number in 0..30 {
            now.0 += SECOND * [0, 1, 1, 2, 6][random.random_range(0..5)];
            let event =
                (random.random_range(0..6) > 0).then(|| event(number, now, random.random_range(0..3)));
            let place = 10 + number as u64;
            let (mut expected, mut found) = (Vec::new(), Vec::new());
            feed(&mut whole, event.as_ref(), now, place, &mut expected);
            for part in &mut parts {
                feed(part, event.as_ref(), now, place, &mut found);
            }
            compared += found.len();
            assert_eq!(sorted(found), sorted(expected), "seed {seed}, event {number}");
        }
        assert!(parts.iter().chain([&whole]).all(|engine| engine.stats().late == 0), "seed {seed}");
    }
    assert!(compared as u64 > cases * 30, "only {compared} results were compared");
}
