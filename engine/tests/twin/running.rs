//! Runs one SELECT over a timeline.

use std::sync::Arc;

use bdpl_compiler::{Plan, QueryLimits, compile};
use bdpl_engine::{Engine, Limits, Output, StateBudget};
use bdpl_event::{Term, Time};
use bdpl_runtime::temporary_budget;

use crate::{NANOS, as_rdf, slow};

/// An event is its number, a time its second, and a boolean 0 or 1.
pub type Row = Vec<Option<i64>>;

pub fn cases(usual: u64) -> u64 {
    std::env::var("PROPERTY_CASES").map_or(usual, |cases| cases.parse().unwrap())
}

pub fn plan(text: &str) -> Arc<Plan> {
    plan_named("q", text)
}

pub fn plan_named(id: &str, text: &str) -> Arc<Plan> {
    let plan = compile(id, id, &format!("PREFIX x: <x:> {text}"), QueryLimits::default());
    Arc::new(plan.unwrap_or_else(|error| panic!("{error}")))
}

/// A third of the seeds keep all state on disk, and a third some of it.
pub fn any_budget(seed: u64) -> Arc<StateBudget> {
    temporary_budget([usize::MAX, 0, 60_000][seed as usize % 3])
}

pub fn engine_within(budget: &Arc<StateBudget>) -> Engine {
    let mut engine = Engine::new(Limits::default());
    engine.set_budget(budget.clone());
    engine
}

/// The rows that each event gives, and then those of the end of the input. With them comes the engine.
pub fn run(text: &str, events: &[slow::Event], restores: bool) -> (Vec<Vec<Row>>, Engine) {
    let (plans, mut engine, mut steps) = ([plan(text)], Engine::new(Limits::default()), Vec::new());
    engine.add(plans[0].clone()).unwrap();
    for event in events.iter().map(Some).chain([None]) {
        match event {
            Some(event) => engine.push(as_rdf(event), Time::EPOCH),
            None => engine.finish(),
        }
        steps.push(rows(&mut engine, text));
        if restores {
            engine = Engine::restore(&engine.save().unwrap(), &plans, Limits::default()).unwrap();
        }
    }
    (steps, engine)
}

pub fn rows(engine: &mut Engine, text: &str) -> Vec<Row> {
    let row = |output| match output {
        Output::Row { values, .. } => Some(values.iter().map(|value| value.as_ref().map(number)).collect()),
        Output::Seen { .. } => None,
        other => panic!("{text}\n{other:?}"),
    };
    std::iter::from_fn(|| engine.poll()).filter_map(row).collect()
}

fn number(term: &Term) -> i64 {
    match (Time::from_term(term), term.text().trim_start_matches("x:")) {
        (Ok(time), _) => (time.0 / NANOS) as i64,
        (_, text @ ("true" | "false")) => i64::from(text == "true"),
        (_, text) => text.trim_end_matches(".0").parse().unwrap(),
    }
}

pub fn sorted<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items
}
