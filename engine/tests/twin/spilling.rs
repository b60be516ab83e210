//! State on disk changes no result.

use std::sync::Arc;

use bdpl_engine::Engine;
use bdpl_event::Time;
use bdpl_runtime::temporary_budget;
use rand::RngExt;

use crate::laws::for_all;
use crate::running::{Row, engine_within, plan, rows, run};
use crate::slow::Event;
use crate::{as_rdf, mixed, timeline};

fn step(engine: &mut Engine, event: Option<&Event>, text: &str) -> Vec<Row> {
    match event {
        Some(event) => engine.push(as_rdf(event), Time::EPOCH),
        None => engine.finish(),
    }
    rows(engine, text)
}

#[test]
fn any_query_gives_the_same_rows_at_the_same_steps_with_any_budget() {
    let mut cases_on_disk = std::cell::Cell::new(0);
    for_all(3000, |random, seed| {
        let text = mixed::any(random);
        let is_in_order = random.random_bool(0.5);
        let events = timeline(random, is_in_order);
        let budget = temporary_budget([0, 4000, 20_000][random.random_range(0..3)]);
        let plans = [plan(&text)];
        let mut engine = engine_within(&budget);
        engine.add(Arc::clone(&plans[0])).unwrap();
        let mut steps = Vec::new();
        let mut most_on_disk = 0;
        for event in events.iter().map(Some).chain([None]) {
            steps.push(step(&mut engine, event, &text));
            most_on_disk = most_on_disk.max(engine.stats().disk_bytes);
            if random.random_range(0..8) == 0 {
                let mut restored = engine_within(&budget);
                // Another query's events give the engine other positions and serials.
                restored.add(crate::running::plan_named("other", &text)).unwrap();
                events
                    .iter()
                    .take(random.random_range(0..3))
                    .for_each(|event| drop(step(&mut restored, Some(event), &text)));
                restored.remove("other");
                restored.adopt(&engine.checkpoint().unwrap(), &plans).unwrap();
                engine = restored;
            }
        }
        cases_on_disk.set(cases_on_disk.get() + u64::from(most_on_disk > 0));
        let (expected, in_memory) = run(&text, &events, false);
        assert_eq!(steps, expected, "{seed}\n{text}\n{events:?}");
        assert_eq!(engine.stats().waiting, in_memory.stats().waiting, "{seed}\n{text}");
        steps.concat().len()
    });
    assert!(*cases_on_disk.get_mut() > 1000);
}
