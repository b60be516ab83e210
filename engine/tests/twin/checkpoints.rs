//! A full checkpoint and the changes since are the same as a full snapshot.

use std::sync::Arc;

use bdpl_compiler::{Plan, QueryLimits, compile};
use bdpl_engine::{Audience, Engine, EngineMode, Limits, Output, SnapshotError, merge_checkpoints};
use bdpl_event::Time;
use rand::RngExt;
use rand::rngs::Xoshiro256PlusPlus;

use crate::laws::for_all;
use crate::slow::Event;
use crate::{as_rdf, mixed, time, timeline};

fn plan(id: usize, text: &str) -> Arc<Plan> {
    let plan = compile(&id.to_string(), "q", &format!("PREFIX x: <x:> {text}"), QueryLimits::default());
    Arc::new(plan.unwrap_or_else(|error| panic!("{error}")))
}

fn drain(engine: &mut Engine) -> Vec<String> {
    let describe = |output| match output {
        Output::Row { query, values } => Some(format!("{} {values:?}", query.id)),
        Output::Notice { query, notice } => Some(format!("{} {notice}", query.id)),
        _ => None,
    };
    std::iter::from_fn(|| engine.poll()).filter_map(describe).collect()
}

fn merge(base: &[u8], changes: &[Vec<u8>]) -> Result<Vec<u8>, SnapshotError> {
    merge_checkpoints(base, &Vec::from_iter(changes.iter().map(Vec::as_slice)))
}

fn arrive(engine: &mut Engine, event: &Event, arrival: Time) {
    let event = as_rdf(event);
    engine.announce(arrival, [(&event, false)].into_iter());
    engine.push_for(event.clone(), arrival, Audience { horizon: Some(event.time()), ..Audience::default() });
    if engine.mode().waits {
        engine.settle();
    }
}

/// Adds, removes, replaces or suspends a query, moves its state to disk, or does nothing.
fn disturb(engine: &mut Engine, plans: &mut [Arc<Plan>], random: &mut Xoshiro256PlusPlus) {
    let number = random.random_range(0..plans.len());
    let id = number.to_string();
    match random.random_range(0..30) {
        0 => drop(engine.remove(&id)),
        1 => engine.forbid(&id, "it may not run".to_owned()),
        2 => {
            engine.remove(&id);
            plans[number] = plan(number, &mixed::any(random));
            engine.add(plans[number].clone()).unwrap();
        }
        3..7 => engine.spill(&id).unwrap(),
        7..20 if !engine.has_query(&id) => engine.add(plans[number].clone()).unwrap(),
        _ => {}
    }
}

#[test]
fn a_base_and_its_changes_are_the_full_snapshot() {
    for_all(1000, |random, seed| {
        let mut plans = Vec::from_iter((0..3).map(|id| plan(id, &mixed::any(random))));
        let is_in_order = random.random_bool(0.5);
        let mode = EngineMode { waits: random.random_bool(0.5), ..EngineMode::default() };
        let limits = Limits { savepoint_events: 3, ..Limits::default() };
        let budget = bdpl_runtime::temporary_budget(usize::MAX);
        let restore = |bytes: &[u8], plans: &[Arc<Plan>]| {
            let mut engine = Engine::with_mode(limits, mode);
            engine.set_budget(budget.clone());
            engine.adopt(bytes, plans).unwrap();
            engine
        };
        let mut engine = Engine::with_mode(limits, mode);
        engine.set_budget(budget.clone());
        engine.add(plans[0].clone()).unwrap();
        engine.add(plans[1].clone()).unwrap();
        let mut base = engine.checkpoint().unwrap();
        let mut changes = Vec::new();
        let mut from_changes: Option<Engine> = None;
        let mut compared = 0;
        for event in timeline(random, is_in_order) {
            // On a server, some of these events are from the future.
            let arrival = time(event.second - random.random_range(0..3));
            arrive(&mut engine, &event, arrival);
            let outputs = drain(&mut engine);
            if let Some(mut restored) = from_changes.take() {
                arrive(&mut restored, &event, arrival);
                assert_eq!(drain(&mut restored), outputs, "{seed}");
                compared += outputs.len();
            }
            disturb(&mut engine, &mut plans, random);
            drain(&mut engine);
            match random.random_range(0..12) {
                0..6 => continue,
                6 => {
                    base = engine.checkpoint().unwrap();
                    changes.clear();
                }
                _ => changes.push(engine.checkpoint_changes().unwrap()),
            }
            let merged = merge(&base, &changes).unwrap();
            let restored = from_changes.insert(restore(&merged, &plans));
            assert_eq!(restored.save(), restore(&engine.save().unwrap(), &plans).save(), "{seed}");
            if random.random_range(0..4) == 0 {
                base = merged;
                changes.clear();
            }
        }
        compared
    });
}

fn push(engine: &mut Engine, number: i64, class: u8, key: i64) {
    let event = Event { number, second: number, stream: 0, classes: vec![class], keys: vec![key], value: 1 };
    engine.push(as_rdf(&event), Time::EPOCH);
    drain(engine);
}

const PAIR: &str = "SELECT ?a { EVENT ?a { ?x a x:C0 ; x:key ?k } SEQ EVENT ?b { ?y a x:C1 ; x:key ?k } }";

#[test]
fn the_size_of_the_changes_follows_neither_the_state_nor_the_number_of_queries() {
    let sum = |window| {
        format!(
            "SELECT ISTREAM (SUM(?v) AS ?n) {{ WINDOW {{ EVENT ?a {{ ?x x:key ?k ; x:v ?v }} }} ({window}) }} GROUP BY ?k"
        )
    };
    let sizes = |count: i64| {
        let mut engine = Engine::new(Limits::default());
        let shared = [PAIR.to_owned(), sum("'P1D', sliding"), sum("'P1D', tumbling"), sum("5, sliding")];
        let for_one_key = (0..count).map(|key| PAIR.replace("?k", &key.to_string()));
        for (id, text) in shared.into_iter().chain(for_one_key).enumerate() {
            engine.add(plan(id, &text)).unwrap();
        }
        for key in 0..count {
            push(&mut engine, key, 0, key);
        }
        let full = engine.checkpoint().unwrap().len();
        push(&mut engine, 5000, 0, 7);
        push(&mut engine, 5001, 1, 8);
        [full, engine.checkpoint_changes().unwrap().len(), engine.checkpoint_changes().unwrap().len()]
    };
    let [few_full, few_changes, _] = sizes(20);
    let [many_full, many_changes, no_changes] = sizes(2000);
    assert!(many_full > 50 * few_full, "{few_full} and {many_full}");
    assert!(many_changes < few_changes + few_changes / 10, "{few_changes} and {many_changes}");
    assert!(no_changes < 200, "{no_changes}");
}

#[test]
fn changes_without_the_checkpoint_before_them_are_refused() {
    let plans = [plan(0, PAIR)];
    let mut engine = Engine::new(Limits::default());
    engine.add(plans[0].clone()).unwrap();
    let [base, first, second] = [1, 2, 3].map(|number| {
        push(&mut engine, number, 0, number);
        engine.save().unwrap();
        engine.checkpoint_changes().unwrap()
    });
    let waiting =
        |bytes: &[u8]| Engine::restore(bytes, &plans, Limits::default()).map(|engine| engine.stats().waiting);

    assert_eq!(waiting(&base), Ok(1), "the first checkpoint is a full one");
    assert_eq!(waiting(&merge_checkpoints(&base, &[&first, &second]).unwrap()), Ok(3));
    assert_eq!(waiting(&first), Err(SnapshotError::MissingBase));
    assert_eq!(merge_checkpoints(&base, &[&second]), Err(SnapshotError::MissingBase));
    assert_eq!(merge_checkpoints(&base, &[&first, &first]), Err(SnapshotError::MissingBase));
    assert_eq!(merge_checkpoints(&first, &[&second]), Err(SnapshotError::MissingBase));
    assert_eq!(merge_checkpoints(&base, &[&first[..first.len() - 1]]), Err(SnapshotError::Damaged));
}
