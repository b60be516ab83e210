//! What the engine holds, what it lets go of, and what it does at its limits.

use std::sync::Arc;

use bdpl_compiler::{Plan, QueryLimits, compile};
use bdpl_engine::{
    Engine, Limits, Notice, Output, SnapshotError, SpillFile, SpillStore, StateBudget, Suspension,
};
use bdpl_event::vocab::{RDF_TYPE, TYPES};
use bdpl_event::{Defaults, Draft, Event, Quad, Term, Time, Triple};
use bdpl_runtime::temporary_budget;
use bdpl_sparql::{Fault, Lookup, Source, Stream};

fn plan(id: &str, text: &str) -> Arc<Plan> {
    Arc::new(
        compile(id, id, &format!("PREFIX : <{TYPES}> PREFIX x: <x:> {text}"), QueryLimits::default())
            .unwrap(),
    )
}

fn engine_with(limits: Limits, texts: &[&str]) -> Engine {
    let mut engine = Engine::new(limits);
    engine.set_budget(temporary_budget(limits.state_bytes));
    texts.iter().enumerate().for_each(|(id, text)| engine.add(plan(&id.to_string(), text)).unwrap());
    engine
}

fn event(millis: u64, class: &str, key: u64) -> Event {
    let id = Term::iri(&format!("x:{millis}"));
    let triples = vec![
        Triple::new(&id, &RDF_TYPE, &Term::iri(class)),
        Triple::new(&id, &Term::iri("x:key"), &Term::iri(&format!("x:k{key}"))),
    ];
    let defaults = Defaults {
        stream: &Term::iri("x:s"),
        time: Time(i128::from(millis) * 1_000_000),
        serial: 0,
        seed: None,
    };
    Draft { name: Some(id), triples }.finish(defaults).unwrap()
}

fn drain(engine: &mut Engine) -> Vec<Output> {
    std::iter::from_fn(|| engine.poll()).filter(|output| !matches!(output, Output::Seen { .. })).collect()
}

fn push(engine: &mut Engine, event: Event) -> Vec<Output> {
    engine.push(event, Time::EPOCH);
    drain(engine)
}

fn assert_holds_nothing(engine: &Engine) {
    let stats = engine.stats();
    assert_eq!(
        (stats.waiting, stats.pending, stats.live_events, stats.state_bytes, stats.timers),
        (0, 0, 0, 0, 0)
    );
}

const A: &str = "EVENT ?a { ?x a x:A ; x:key ?k }";
const B: &str = "EVENT ?b { ?y a x:B ; x:key ?k }";
const C: &str = "EVENT ?c { ?z a x:C ; x:key ?k }";

#[test]
fn a_million_one_off_keys_leave_nothing_behind() {
    let texts = [
        format!("SELECT ?a {{ WINDOW {{ {A} SEQ {B} }} ('PT1S', sliding) }}"),
        format!("SELECT ?a {{ WINDOW {{ {B} AND {A} }} ('PT1S', tumbling) }}"),
        format!("SELECT ?a {{ {A} SEQ NOT {B} FOR 'PT1S' }} LIMIT 0"),
        format!("SELECT ?b {{ NOT {A} FOR 'PT0.5S' SEQ {B} }}"),
        format!(
            "SELECT ?a {{ WINDOW {{ {A} SEQ NOT {{ EVENT ?n {{ ?m a x:A ; x:key ?j }} SEQ {C} }} SEQ {B} }} ('PT1S', sliding) }}"
        ),
        format!("SELECT ?a {{ WINDOW {{ {A} }} ('PT1S', sliding) }} HAVING (COUNT(DISTINCT ?k) > 2000)"),
    ];
    let mut engine = engine_with(Limits::default(), &texts.each_ref().map(String::as_str));
    let mut watched = Vec::new();
    for number in 0..1_000_000 {
        let event = event(number, "x:A", number);
        watched.extend((number % 997 == 0).then(|| event.clone()));
        assert!(push(&mut engine, event).is_empty());
    }
    let stats = engine.stats();
    assert_eq!(stats.live_events, 1001, "one second's events, each held once for all queries");
    assert!(stats.peak_waiting <= 6 * 1001, "{stats:?}");

    engine.advance(Time(1002 * 1_000_000_000));
    assert!(drain(&mut engine).is_empty());
    assert_holds_nothing(&engine);
    assert!(watched.iter().all(|event| event.holders() == 1));
}

#[test]
fn one_off_keys_leave_nothing_in_any_other_operator_with_a_window() {
    let list = "EVENT ?r { ?w a x:A ; x:key ?k }";
    let patterns = [
        (format!("LATEST {A} SEQ {B}"), "AFTER MATCH RESET"),
        (format!("ANY 2 OF {{ {A}, {B}, {C} }}"), ""),
        (format!("{A} SEQ {list}+ SEQ {B}"), ""),
        (format!("{list}{{2,}} FOR 'PT0.1S'"), "LATENESS 'PT0.1S'"),
        (format!("CONSECUTIVE {{ {list}+ {B} }}"), ""),
        ("EVENT ?a { ?x x:key ?k FILTER (?x = PREV(?x)) }".to_owned(), ""),
        (A.to_owned(), "THROTTLE 'PT0.1S'"),
    ];
    let windows = ["sliding", "tumbling", "sliding STEP 'PT0.1S'", "session"];
    let of_patterns = patterns.iter().map(|(pattern, option)| {
        format!("SELECT ?k {{ WINDOW {{ {pattern} }} ('PT0.2S', sliding) }} PARTITION BY ?k {option}")
    });
    let of_windows = windows.iter().zip(["ISTREAM", "DSTREAM", "", ""]).map(|(kind, stream)| {
        format!("SELECT {stream} ?k (MAX(?a) AS ?n) {{ WINDOW {{ {A} }} ('PT0.2S', {kind}) }} GROUP BY ?k")
    });
    let texts = Vec::from_iter(of_patterns.chain(of_windows));
    let limits = Limits::default();
    let (mut engine, mut watched) =
        (engine_with(limits, &Vec::from_iter(texts.iter().map(String::as_str))), Vec::new());
    let [before, after] = [0..50_000, 50_000..150_000].map(|numbers| {
        for number in numbers {
            let event = event(number, "x:A", number);
            watched.extend((number % 997 == 0).then(|| event.clone()));
            assert!(push(&mut engine, event).iter().all(|output| matches!(output, Output::Row { .. })));
        }
        Vec::from_iter((0..texts.len()).map(|id| engine.query_stats(&id.to_string()).unwrap().state_bytes))
    });
    for ((text, before), after) in texts.iter().zip(before).zip(after) {
        assert!(after > 0, "{text}");
        assert!(after < before + 100_000, "a byte for each key: {before}, then {after}, in {text}");
    }

    engine.advance(Time(1002 * 1_000_000_000));
    drain(&mut engine);
    assert_holds_nothing(&engine);
    assert!(watched.iter().all(|event| event.holders() == 1));
}

/// Gives the rows of many As and then some Bs, and the most memory that the state has taken.
fn rows_within(state_bytes: usize, text: &str) -> (Vec<String>, usize) {
    let mut engine = engine_with(Limits { state_bytes, ..Limits::default() }, &[text]);
    let events = (0..6000).map(|number| event(number, "x:A", number % 5000));
    let mut outputs = Vec::new();
    let mut most = 0;
    for event in events.chain((0..40).map(|number| event(6000 + number, "x:B", number * 131 % 5000))) {
        outputs.extend(push(&mut engine, event));
        most = most.max(engine.query_stats("0").unwrap().state_bytes);
    }
    engine.advance(Time::FOREVER);
    outputs.extend(drain(&mut engine));
    let row = |output| match output {
        Output::Row { values, .. } => format!("{values:?}"),
        other => panic!("{text}: {other:?}"),
    };
    (outputs.into_iter().map(row).collect(), most)
}

#[test]
fn state_past_the_budget_goes_to_disk_and_changes_no_result() {
    let any = |name: &str| format!("EVENT ?{} {{ [] a x:{name} }}", name.to_lowercase());
    let mut texts = vec![
        format!("SELECT ?k {{ LATEST {A} SEQ {B} }}"),
        format!("SELECT ?k {{ ANY 2 OF {{ {A}, {B}, {C} }} }}"),
        format!("SELECT ?k {{ {A} SEQ NOT {B} FOR 'PT9S' }}"),
        // These have no key.
        format!("SELECT ?a {{ {} SEQ {} }} POLICY chronological", any("A"), any("B")),
        format!("SELECT ?a {{ {} SEQ {} }} POLICY recent", any("A"), any("B")),
        format!("SELECT ?k {{ {A} SEQ EVENT ?b {{ ?y a x:B ; x:key ?j }} FILTER (STR(?j) = STR(?k)) }}"),
        // This has one huge key.
        "SELECT ?a { EVENT ?a { ?x a x:A ; :stream ?s } SEQ EVENT ?b { ?y a x:B ; :stream ?s } } POLICY chronological".to_owned(),
        format!("SELECT ?k {{ CONSECUTIVE {{ {A}+ {B} }} }} PARTITION BY ?k AFTER MATCH RESET"),
        "SELECT ?k { EVENT ?a { ?x x:key ?k FILTER (?x != PREV(?x)) } } PARTITION BY ?k".to_owned(),
        format!("SELECT ?k {{ {A} }} PARTITION BY ?k THROTTLE 'P1D'"),
        format!("SELECT ?k (COUNT(*) AS ?n) {{ {A} }} GROUP BY ?k"),
        format!("SELECT ISTREAM ?k (COUNT(*) AS ?n) {{ {A} }} GROUP BY ?k"),
        format!("SELECT (COUNT(*) AS ?n) (SUM(STRLEN(STR(?k))) AS ?m) {{ WINDOW {{ {A} }} ('PT4S', sliding) }}"),
        format!("SELECT DSTREAM ?k (COUNT(*) AS ?n) {{ WINDOW {{ {A} }} ('PT5.5S', sliding) }} GROUP BY ?k"),
        format!("SELECT ?k (COUNT(*) AS ?n) {{ WINDOW {{ {A} }} ('P1D', tumbling) }} GROUP BY ?k ORDER BY DESC(?n) LIMIT 7 OFFSET 2"),
        format!("SELECT ?k (COUNT(*) AS ?n) {{ WINDOW {{ {A} }} ('P1D', tumbling) }} GROUP BY ?k ORDER BY ?k"),
    ];
    for window in [
        "'P1D', tumbling",
        "'PT6S', sliding STEP 'PT3S'",
        "'PT5.5S', session",
        "'PT5.5S', sliding",
        "2, sliding",
    ] {
        texts.push(format!(
            "SELECT ?k (COUNT(*) AS ?n) (MIN(?a) AS ?first) {{ WINDOW {{ {A} }} ({window}) }} GROUP BY ?k"
        ));
    }
    for text in texts {
        let (expected, unbounded) = rows_within(usize::MAX, &text);
        let (rows, most) = rows_within(400_000, &text);
        assert!(!rows.is_empty() && rows == expected, "{text}: {} rows for {}", rows.len(), expected.len());
        assert!(
            unbounded > 500_000 && most < 400_000,
            "{text}: {most} bytes, and {unbounded} with no budget"
        );
    }
}

#[test]
fn a_waiting_match_keeps_no_value_that_its_query_cannot_use() {
    let mut engine = engine_with(Limits::default(), &[&format!("SELECT ?k {{ {A} SEQ {B} }}")]);
    let id = Term::iri("x:large");
    let values = [
        (RDF_TYPE.clone(), Term::iri("x:A")),
        (Term::iri("x:key"), Term::iri("x:k1")),
        (Term::iri("x:note"), Term::string(&"n".repeat(50_000))),
    ];
    let triples = values.iter().map(|(predicate, object)| Triple::new(&id, predicate, object)).collect();
    let defaults = Defaults { stream: &Term::iri("x:s"), time: Time::EPOCH, serial: 0, seed: None };
    let large = Draft { name: Some(id), triples }.finish(defaults).unwrap();
    push(&mut engine, large.clone());
    assert_eq!(large.holders(), 1);
    assert!(engine.stats().state_bytes < 1000);
    assert_eq!(push(&mut engine, event(1, "x:B", 1)).len(), 1);
}

#[test]
fn consecutive_does_not_backtrack_through_every_way_to_split_a_run() {
    let [one, two] = ["r", "s"].map(|name| format!("EVENT ?{name} {{ [] a x:A }}"));
    let text = format!("SELECT ?b {{ CONSECUTIVE {{ {{ {one}+ {two}* }}+ {B} {C} }} }} AFTER MATCH RESET");
    // This allows a few dozen steps for each row, also when the search starts again from every one of them.
    let mut engine = engine_with(Limits { steps: 100_000, ..Limits::default() }, &[&text]);
    (0..2000).for_each(|number| assert!(push(&mut engine, event(number, "x:A", 1)).is_empty()));
    (2000..2002).for_each(|number| assert!(push(&mut engine, event(number, "x:B", 1)).is_empty()));
    assert_holds_nothing(&engine);
}

#[test]
fn ten_thousand_removed_queries_leave_nothing_behind() {
    let mut engine = Engine::new(Limits::default());
    let mut events = Vec::new();
    for number in 0..10_000 {
        let a = format!("EVENT ?a {{ ?x :stream x:s ; x:key x:k{number} }}");
        let text = match number % 3 {
            0 => format!("SELECT * {{ {a} SEQ {B} }}"),
            1 => format!("SELECT * {{ {a} SEQ NOT {B} FOR 'P1D' }}"),
            _ => format!("SELECT * {{ WINDOW {{ {a} }} ('P1D', sliding) }} HAVING (COUNT(*) > 1)"),
        };
        engine.add(plan(&number.to_string(), &text)).unwrap();
        events.push(event(number, "x:A", number));
        assert!(push(&mut engine, events[number as usize].clone()).is_empty());
    }
    let stats = engine.stats();
    assert_eq!((stats.live_events, stats.timers), (6667, 6666));
    let (queries, blocks, nodes_of_the_index, clocks) = (10_000, 16_667, 10_003, 2);
    assert_eq!(
        stats.registrations,
        queries + blocks + nodes_of_the_index + clocks,
        "queries that read the same streams have come to share a clock"
    );

    assert!((0..10_000).all(|number| engine.remove(&number.to_string())));
    assert_holds_nothing(&engine);
    assert_eq!(engine.stats().registrations, 0);
    assert!(events.iter().all(|event| event.holders() == 1));
}

#[test]
fn a_consumed_match_lets_go_of_its_event_at_once() {
    let mut engine = engine_with(
        Limits::default(),
        &[&format!("SELECT ?k {{ WINDOW {{ {A} SEQ {B} }} ('P1D', sliding) }}")],
    );
    let first = event(1, "x:A", 7);
    push(&mut engine, first.clone());
    assert_eq!(first.holders(), 2);
    assert_eq!(push(&mut engine, event(2, "x:B", 7)).len(), 1);
    assert_eq!(first.holders(), 1);
    assert_holds_nothing(&engine);
}

#[test]
fn the_work_for_an_event_does_not_grow_with_what_waits() {
    // With so few steps, a scan of the waiting matches would suspend the query.
    let limits = Limits { steps: 200, ..Limits::default() };
    for pattern in [
        format!("{A} SEQ {B}"),
        format!("{B} AND {A}"),
        format!("{A} SEQ NOT {C} SEQ {B}"),
        format!("{{ {A} OR EVENT ?d {{ ?w a x:D }} }} SEQ {B}"),
        format!("{A} SEQ NOT {C} FOR 'P1D' OR {B}"),
        format!("NOT {A} FOR 'PT0S' SEQ {B}"),
    ] {
        let mut engine = engine_with(limits, &[&format!("SELECT ?k {{ {pattern} }}")]);
        (0..5000).for_each(|number| assert!(push(&mut engine, event(number, "x:A", number)).is_empty()));
        assert!(push(&mut engine, event(5000, "x:C", 17)).is_empty(), "{pattern}");
        assert!(matches!(push(&mut engine, event(5001, "x:B", 4000))[..], [Output::Row { .. }]), "{pattern}");
    }
}

/// It has no room, or gives back other bytes than it was given.
#[derive(Debug)]
struct BadDisk {
    is_full: bool,
}

impl SpillStore for BadDisk {
    fn write(&self, _: u128, bytes: &[u8]) -> std::io::Result<Arc<dyn SpillFile>> {
        if self.is_full {
            Err(std::io::Error::other("it is full"))
        } else {
            Ok(Arc::new(vec![7; bytes.len()]))
        }
    }

    fn find(&self, _: u128) -> Option<Arc<dyn SpillFile>> {
        None
    }
}

#[test]
fn a_query_whose_disk_fails_is_suspended_and_the_others_go_on() {
    assert_suspended_by(BadDisk { is_full: true }, "it is full");
    assert_suspended_by(BadDisk { is_full: false }, "fails its checksum");
}

fn assert_suspended_by(disk: BadDisk, cause: &str) {
    let texts = [format!("SELECT ?a {{ {A} SEQ {B} }}"), format!("SELECT ?b {{ {B} }}")];
    let plans = [plan("0", &texts[0]), plan("1", &texts[1])];
    let mut engine = Engine::new(Limits::default());
    engine.set_budget(StateBudget::new(10_000, Arc::new(disk)));
    plans.iter().for_each(|plan| engine.add(plan.clone()).unwrap());
    let outputs: Vec<Output> =
        (0..100).flat_map(|number| push(&mut engine, event(number, "x:A", number))).collect();
    assert!(matches!(outputs[..], [Output::Notice { notice: Notice::Suspended(Suspension::Disk(_)), .. }]));
    assert_holds_nothing(&engine);

    let mut engine = Engine::restore(&engine.save().unwrap(), &plans, Limits::default()).unwrap();
    assert!(engine.suspension("0").unwrap().to_string().contains(cause));
    push(&mut engine, event(100, "x:A", 1));
    assert!(
        matches!(&push(&mut engine, event(101, "x:B", 1))[..], [Output::Row { query, .. }] if query.id == "1")
    );
}

struct Store {
    is_down: bool,
}

impl Source for Store {
    fn candidates(&self, _: &Lookup) -> Stream<'_, Quad> {
        Box::new(self.is_down.then(|| Err(Fault::Store("it is down".into()))).into_iter())
    }

    fn estimate(&self, _: &Lookup) -> usize {
        0
    }

    fn graph_names(&self) -> Stream<'_, Term> {
        Box::new(std::iter::empty())
    }
}

#[test]
fn a_failing_store_is_an_error_even_inside_not_exists_and_the_match_waits() {
    let mut engine = engine_with(
        Limits::default(),
        &[&format!("SELECT ?a {{ {A} FILTER NOT EXISTS {{ ?k x:blocked true }} }}")],
    );
    engine.push(event(1, "x:A", 1), Time::EPOCH);
    let Some(Output::Historic(request)) = engine.poll() else { panic!("expected a request") };
    assert_eq!(request.evaluate(&Store { is_down: true }).unwrap_err(), Fault::Store("it is down".into()));
    assert_eq!(engine.save(), Err(SnapshotError::Busy));

    let Some(Output::Historic(again)) = engine.poll() else { panic!("expected the request again") };
    engine.resume(
        std::thread::spawn(move || again.evaluate(&Store { is_down: false })).join().unwrap().unwrap(),
    );
    engine.resume(request.evaluate(&Store { is_down: false }).unwrap());
    assert!(matches!(drain(&mut engine)[..], [Output::Row { .. }]), "the second answer is ignored");
}

#[test]
fn a_state_that_is_damaged_or_of_other_queries_is_refused() {
    let plans = [plan("q", &format!("SELECT ?a {{ {A} SEQ {B} }}"))];
    let mut engine = Engine::new(Limits::default());
    engine.add(plans[0].clone()).unwrap();
    push(&mut engine, event(1, "x:A", 1));
    let state = engine.save().unwrap();
    let restore = |state: &[u8], plans: &[Arc<Plan>]| {
        Engine::restore(state, plans, Limits::default()).map(|engine| engine.stats())
    };

    assert_eq!(restore(&state, &plans), Ok(engine.stats()));
    assert_eq!(
        restore(&state, &[plan("q", &format!("SELECT ?a {{ {A} AND {B} }}"))]),
        Err(SnapshotError::QueryChanged("q".into()))
    );
    for at in 0..state.len() {
        let mut damaged = state.clone();
        damaged[at] ^= 1;
        assert!(restore(&damaged, &plans).is_err() && restore(&state[..at], &plans).is_err(), "byte {at}");
    }
    let mut newer = state;
    newer[b"BDPL engine state\n".len() + 3] = 99;
    assert_eq!(restore(&newer, &plans), Err(SnapshotError::Version(99)));
}

#[test]
fn a_reorder_buffer_past_the_budget_goes_to_disk_and_keeps_its_order() {
    let text = format!("SELECT ?a {{ {A} }} LATENESS 'P1D'");
    let mut engine = engine_with(Limits { state_bytes: 200_000, ..Limits::default() }, &[&text]);
    let events = Vec::from_iter((0..3000).map(|number| event(number * 7 % 3000, "x:A", number)));
    events.iter().for_each(|event| assert!(push(&mut engine, event.clone()).is_empty()));
    assert_eq!(engine.stats().buffered, 3000);
    assert!(events.iter().filter(|event| event.holders() > 1).count() < 300);

    engine.finish();
    let ids = drain(&mut engine).into_iter().map(|output| match output {
        Output::Row { values, .. } => values[0].as_ref().unwrap().text().to_owned(),
        other => panic!("{other:?}"),
    });
    assert!(ids.eq((0..3000).map(|millis| format!("x:{millis}"))));
    assert_eq!(engine.stats().disk_bytes, 0);
}
