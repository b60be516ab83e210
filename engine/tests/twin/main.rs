//! The engine against slow, obvious twins, on random queries and timelines. This file compares SEQ, AND, OR and NOT.

mod checkpoints;
mod consecutive;
mod disorder;
mod laws;
mod mixed;
mod pattern;
mod running;
mod slow;
mod spilling;
mod windows;

use std::sync::Arc;

use bdpl_compiler::{Plan, QueryLimits, compile};
use bdpl_engine::{Engine, Output};
use bdpl_event::vocab::{RDF_TYPE, TYPES, XSD};
use bdpl_event::{Defaults, Draft, Event, Term, Time, Triple};
use pattern::{Generator, Pattern};
use rand::RngExt;
use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IteratorRandom;
use slow::{Matcher, Solution};

const NANOS: i128 = 1_000_000_000;

fn time(second: i64) -> Time {
    Time(i128::from(second) * NANOS)
}

fn timeline(random: &mut Xoshiro256PlusPlus, is_in_order: bool) -> Vec<slow::Event> {
    let mut latest = random.random_range(-5..5);
    let event = |number| {
        latest += [0, 0, 1, 1, 1, 2, 5][random.random_range(0..7)];
        let lateness =
            if is_in_order || random.random_range(0..5) > 0 { 0 } else { random.random_range(1..8) };
        let mut some = |counts: &[usize]| {
            let count = *counts.iter().choose(random).unwrap();
            (0..3).sample(random, count)
        };
        let (classes, keys) =
            (some(&[1, 1, 1, 2]), some(&[0, 1, 1, 1, 1, 2]).into_iter().map(i64::from).collect());
        slow::Event {
            number,
            second: latest - lateness,
            stream: u8::from(random.random_range(0..5) == 0),
            classes,
            keys,
            value: random.random_range(0..5),
        }
    };
    (1..=24).map(event).collect()
}

fn as_rdf(event: &slow::Event) -> Event {
    let iri = |name: String| Term::iri(&format!("x:{name}"));
    // Integers of different types must join.
    let integer = |value: i64| {
        Term::typed(
            &value.to_string(),
            &Term::iri(&format!("{XSD}{}", ["int", "integer"][event.number as usize % 2])),
        )
    };
    let id = iri(event.number.to_string());
    let mut triples = vec![Triple::new(&id, &iri("v".into()), &integer(event.value))];
    triples.extend(event.classes.iter().map(|class| Triple::new(&id, &RDF_TYPE, &iri(format!("C{class}")))));
    triples.extend(event.keys.iter().map(|key| Triple::new(&id, &iri("key".into()), &integer(*key))));
    let defaults = Defaults {
        stream: &iri(format!("s{}", event.stream)),
        time: time(event.second),
        serial: 0,
        seed: None,
    };
    Draft { name: Some(id), triples }.finish(defaults).unwrap()
}

fn solution_of(query: &Plan, values: &[Option<Term>]) -> Solution {
    let number = |term: &Term| {
        Time::from_term(term).map_or_else(
            |_| term.text().trim_start_matches("x:").parse().unwrap(),
            |time| (time.0 / NANOS) as i64,
        )
    };
    let cells = query.columns().unwrap().iter().zip(values);
    cells.filter_map(|(column, value)| Some((column.as_str().to_owned(), number(value.as_ref()?)))).collect()
}

/// The rows of each query, sorted.
fn drain(engine: &mut Engine, count: usize) -> Vec<Vec<Solution>> {
    let mut rows = vec![Vec::new(); count];
    while let Some(output) = engine.poll() {
        match output {
            Output::Row { query, values } => {
                rows[query.id.parse::<usize>().unwrap()].push(solution_of(&query, &values));
            }
            Output::Seen { .. } => {}
            other => panic!("{other:?}"),
        }
    }
    rows.iter_mut().for_each(|rows| rows.sort());
    rows
}

fn query(random: &mut Xoshiro256PlusPlus) -> (Pattern, &'static str, String) {
    let policy = ["chronological", "recent", "next", "all"][random.random_range(0..4)];
    let (pattern, blocks) = std::iter::repeat_with(|| {
        let (depth, has_window) = (random.random_range(1..4), random.random_bool(0.5));
        let mut generator = Generator { random, blocks: 0 };
        (if has_window { generator.window(depth) } else { generator.pattern(depth, false) }, generator.blocks)
    })
    .find(|(pattern, blocks)| *blocks <= 7 && (policy != "all" || pattern.members().len() <= 4))
    .unwrap();
    let columns: String = (0..blocks).map(|block| format!("?e{block} ?v{block} ")).collect();
    let text = format!(
        "PREFIX : <{TYPES}> PREFIX x: <x:> SELECT {columns}?k ?j (NOW() AS ?now) {{ {} }} POLICY {policy}",
        pattern.text()
    );
    (pattern, policy, text)
}

/// Runs a few queries in one engine. Gives how many rows were compared.
fn compare(seed: u64) -> usize {
    let random = &mut Xoshiro256PlusPlus::seed_from_u64(seed);
    let queries: Vec<_> = (0..random.random_range(1..4)).map(|_| query(random)).collect();
    let plans = queries
        .iter()
        .enumerate()
        .map(|(id, query)| compile(&id.to_string(), "q", &query.2, QueryLimits::default()));
    let plans: Vec<Arc<Plan>> =
        plans.map(|plan| Arc::new(plan.unwrap_or_else(|error| panic!("seed {seed}: {error}")))).collect();
    let has_leading_not = queries
        .iter()
        .flat_map(|query| query.0.parts())
        .any(|part| matches!(part, Pattern::Unpreceded { .. }));
    // The twin forgets nothing, so no event would be too late for its leading NOTs.
    let (is_in_order, restores) =
        (random.random_bool(0.5) || has_leading_not, random.random_range(0..4) == 0);
    let events = timeline(random, is_in_order);
    // A query that is added late has a clock of its own.
    let starts: Vec<usize> =
        queries.iter().map(|_| [0, 0, random.random_range(0..12)][random.random_range(0..3)]).collect();

    let budget = running::any_budget(seed);
    let mut engine = running::engine_within(&budget);
    let mut twins: Vec<Matcher> = queries.iter().map(|query| Matcher::new(&query.0, query.1)).collect();
    let mut compared = 0;
    for (step, event) in events.iter().map(Some).chain([None]).enumerate() {
        plans
            .iter()
            .zip(&starts)
            .filter(|(_, start)| **start == step)
            .for_each(|(plan, _)| engine.add(plan.clone()).unwrap());
        match event {
            Some(event) => engine.push(as_rdf(event), Time::EPOCH),
            None => engine.advance(time(1000)),
        }
        let found = drain(&mut engine, plans.len());
        let expected = twins.iter_mut().zip(&starts).map(|(twin, start)| match event {
            _ if step < *start => Vec::new(),
            Some(event) => twin.push(event),
            None => twin.advance(1000),
        });
        let expected: Vec<Vec<Solution>> = expected.collect();
        for ((found, mut expected), query) in found.into_iter().zip(expected).zip(&queries) {
            expected.sort();
            assert_eq!(found, expected, "seed {seed}, step {step}\n{}\n{events:?}", query.2);
            compared += found.len();
        }
        if restores {
            let state = engine.save().unwrap();
            engine = running::engine_within(&budget);
            engine.adopt(&state, &plans).unwrap();
        }
    }
    if !has_leading_not && queries.iter().all(|query| matches!(query.0, Pattern::Window { .. })) {
        let stats = engine.stats();
        assert_eq!(
            (stats.waiting, stats.timers, stats.state_bytes),
            (0, 0, 0),
            "seed {seed}: all windows have ended"
        );
    }
    compared
}

#[test]
fn the_engine_agrees_with_the_slow_matcher() {
    let cases = running::cases(4000);
    let compared: Vec<usize> = (0..cases).map(compare).collect();
    assert!(
        compared.iter().filter(|rows| **rows > 0).count() as u64 > cases / 2,
        "too few cases had any match"
    );
}
