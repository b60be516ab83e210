//! An event that goes past a limit costs that event. The query goes on, and keeps what waits in it.

use std::sync::Arc;

use bdpl_compiler::{Plan, QueryLimits, compile};
use bdpl_engine::{Engine, Limits, Notice, Output};
use bdpl_event::vocab::{RDF_TYPE, TYPES};
use bdpl_event::{Defaults, Draft, Event, Term, Time, Triple};

const A: &str = "EVENT ?a { ?x a x:A ; x:v ?v }";
const B: &str = "EVENT ?b { ?y a x:B ; x:v ?w }";
const C: &str = "EVENT ?c { ?z a x:C ; x:v ?u }";

fn plan(text: &str) -> Arc<Plan> {
    let text = format!("PREFIX : <{TYPES}> PREFIX x: <x:> {text}");
    Arc::new(compile("q", "q", &text, QueryLimits::default()).unwrap())
}

/// `A1` is an event of the class `x:A` with two values. `A1*50` has 50 values, and `A1~` has a long text as its value.
fn event(second: usize, word: &str) -> Event {
    let name = word.split(['*', '~']).next().unwrap();
    let id = Term::iri(&format!("x:{name}"));
    let values = match word.split_once('*') {
        Some((_, count)) => (0..count.parse().unwrap()).map(|number: u32| number.to_string()).collect(),
        None if word.ends_with('~') => vec!["long text ".repeat(20_000)],
        None => vec!["0".to_owned(), "1".to_owned()],
    };
    let mut triples = vec![Triple::new(&id, &RDF_TYPE, &Term::iri(&format!("x:{}", &name[..1])))];
    triples.extend(values.iter().map(|value| Triple::new(&id, &Term::iri("x:v"), &Term::string(value))));
    let time = Time(second as i128 * 1_000_000_000);
    let defaults = Defaults { stream: &Term::iri("x:s"), time, serial: 0, seed: None };
    Draft { name: Some(id), triples }.finish(defaults).unwrap()
}

#[derive(Debug, Default, PartialEq)]
struct Ran {
    rows: Vec<Vec<Option<Term>>>,
    notices: Vec<Notice>,
}

fn drain(engine: &mut Engine, ran: &mut Ran) {
    while let Some(output) = engine.poll() {
        match output {
            Output::Row { values, .. } => ran.rows.push(values),
            Output::Notice { notice, .. } => ran.notices.push(notice),
            _ => {}
        }
    }
}

fn run(text: &str, limits: Limits, events: &[Event], restores: bool) -> Ran {
    let plans = [plan(text)];
    let mut engine = Engine::new(limits);
    engine.add(plans[0].clone()).unwrap();
    let mut ran = Ran::default();
    for event in events {
        engine.push(event.clone(), event.time());
        drain(&mut engine, &mut ran);
        if restores {
            engine = Engine::restore(&engine.save().unwrap(), &plans, limits).unwrap();
        }
    }
    engine.advance(Time::FOREVER);
    drain(&mut engine, &mut ran);
    assert_eq!(engine.suspension("q"), None, "{text}");
    ran
}

/// The rows must be those that the timeline gives without its one outsize event, and a notice must name that event.
#[track_caller]
fn assert_costs_one_event(text: &str, limits: Limits, timeline: &str) {
    let words = Vec::from_iter(timeline.split(' '));
    let mut events = Vec::from_iter(words.iter().enumerate().map(|(second, word)| event(second, word)));
    let ran = run(text, limits, &events, false);
    assert_eq!(ran, run(text, limits, &events, true), "{text} after each restore");

    let outsize = events.remove(words.iter().position(|word| word.contains(['*', '~'])).unwrap());
    let without = run(text, Limits::default(), &events, false);
    assert!(!without.rows.is_empty() && without.notices.is_empty(), "{text}");
    assert_eq!(ran.rows, without.rows, "{text} on {timeline}: {:?}", ran.notices);
    assert!(
        matches!(&ran.notices[..], [Notice::OverLimit { event: Some(id), .. }] if id == outsize.id()),
        "{text} on {timeline}: {:?}",
        ran.notices
    );
}

fn few_solutions() -> Limits {
    Limits { solutions: 100, ..Limits::default() }
}

fn few_steps() -> Limits {
    Limits { steps: 20_000, ..Limits::default() }
}

#[test]
fn an_event_with_too_many_solutions_in_a_block_is_left_out_by_every_operator() {
    for pattern in [
        B.to_owned(),
        format!("{A} SEQ {B}"),
        format!("{A} AND {B}"),
        format!("ANY 2 OF {{ {A}, {B}, {C} }}"),
        format!("{A} SEQ {B}{{2}}"),
        format!("{A} SEQ {B}+ SEQ {C}"),
        format!("CONSECUTIVE {{ {A} {B} }}"),
        format!("{B} SEQ NOT {C} FOR 'PT0.5S'"),
    ] {
        for options in ["", "LATENESS 'PT2S'", "AFTER MATCH RESET"] {
            let columns = if pattern.contains("}{2}") || pattern.contains('+') {
                "?a (LAST(?b) AS ?last)"
            } else {
                "?a ?b"
            };
            let text = format!("SELECT {columns} {{ {pattern} }} {options}");
            assert_costs_one_event(&text, few_solutions(), "A1 B1*101 B2 B3 C1 A2 B4 B5 C2");
        }
    }
}

#[test]
fn a_new_event_that_joins_too_widely_leaves_its_partners_waiting() {
    for policy in ["", "POLICY all", "POLICY next", "POLICY recent"] {
        for pattern in
            [format!("{A} SEQ {B}"), format!("{A} AND {B}"), format!("ANY 2 OF {{ {A}, {B}, {C} }}")]
        {
            let text = format!("SELECT ?a ?b {{ {pattern} }} {policy}");
            assert_costs_one_event(&text, few_solutions(), "A1 A2 B1*90 B2 B3 A3 B4");
        }
        let text = format!("SELECT ?a ?b {{ {A} SEQ {C}* SEQ {B} }} {policy}");
        assert_costs_one_event(&text, few_solutions(), "A1 A2 B1*90 B2 B3 A3 B4");
    }
}

#[test]
fn a_waiting_event_that_joins_too_widely_does_not_cost_the_later_ones() {
    for policy in ["", "POLICY all", "POLICY next"] {
        for pattern in [
            format!("{A} SEQ {B}"),
            format!("{A} AND {B}"),
            format!("ANY 2 OF {{ {A}, {B}, {C} }}"),
            format!("{A} SEQ {C}* SEQ {B}"),
        ] {
            let text = format!("SELECT ?a ?b {{ {pattern} }} {policy}");
            assert_costs_one_event(&text, few_solutions(), "A1*90 A2 A3 B1 B2 A4 B3");
        }
    }
}

/// It holds for every value, and its work grows with the value's length.
fn costly(variable: &str) -> String {
    format!("(STRLEN(REPLACE(CONCAT({variable}, {variable}), 'o', 'oo')) > 0)")
}

#[test]
fn an_event_that_takes_too_many_steps_is_left_out_wherever_they_are_taken() {
    let both = costly("CONCAT(?v, ?w)");
    for (text, timeline) in [
        (format!("SELECT ?a {{ {A} FILTER {} }}", costly("?v")), "A1 A2~ A3"),
        (format!("SELECT ?a ({} AS ?ok) {{ {A} }}", costly("?v")), "A1 A2~ A3"),
        (format!("SELECT ?a ?ok {{ {A} BIND ({} AS ?ok) }}", costly("?v")), "A1 A2~ A3"),
        (format!("SELECT ?a ?b {{ {A} SEQ {B} FILTER {both} }}"), "A1 A2 B1~ B2 B3"),
        (format!("SELECT ?a ?b {{ {A} SEQ {B} FILTER {both} }}"), "A1~ A2 A3 B1 B2"),
        (format!("SELECT ?a ?b {{ ANY 2 OF {{ {A}, {B} }} FILTER {both} }}"), "A1 A2 B1~ B2 B3"),
        (format!("SELECT ?a ?b {{ ANY 2 OF {{ {A}, {B} }} FILTER {both} }}"), "A1~ A2 A3 B1 B2"),
        (
            format!(
                "SELECT ?a (LAST(?b) AS ?last) {{ {A} SEQ EVENT ?b {{ ?y a x:B ; x:v ?w FILTER {both} }}{{2}} }}"
            ),
            "A1 A2 B1 B2~ B3",
        ),
        (
            format!(
                "SELECT ?a (LAST(?b) AS ?last) {{ {A} SEQ EVENT ?b {{ ?y a x:B ; x:v ?w FILTER {both} }}{{2}} }}"
            ),
            "A1~ A2 B1 B2",
        ),
        (
            format!("SELECT ?a {{ {A} SEQ NOT EVENT ?b {{ ?y a x:B ; x:v ?w FILTER {both} }} FOR 'PT9S' }}"),
            "A1~ A2 B1 A3",
        ),
        (format!("SELECT ?a ({} AS ?ok) {{ {A} }} THROTTLE 'PT9S'", costly("?v")), "A1~ A2 A3"),
    ] {
        assert_costs_one_event(&text, few_steps(), timeline);
    }
}

#[test]
fn an_event_that_takes_too_many_steps_adds_nothing_to_a_window() {
    for window in ["'PT5S', sliding", "'PT5S', tumbling", "'PT3S', session", "2, sliding", "2, tumbling"] {
        let sum = format!("SUM(IF({}, 1, 0))", costly("?v"));
        let text = format!("SELECT (COUNT(*) AS ?n) ({sum} AS ?sum) {{ WINDOW {{ {A} }} ({window}) }}");
        assert_costs_one_event(&text, few_steps(), "A1 A2~ A3 A4 A5 A6 A7");
    }
}

#[test]
fn a_group_whose_row_takes_too_many_steps_costs_no_other_group() {
    for form in ["SELECT", "SELECT ISTREAM"] {
        let text = format!(
            "{form} ?v (COUNT(*) AS ?n) {{ WINDOW {{ {A} }} ('PT3S', tumbling) }} GROUP BY ?v HAVING {}",
            costly("?v")
        );
        let words = ["A1~", "A2", "A3", "A4"];
        let events = Vec::from_iter(words.iter().enumerate().map(|(second, word)| event(second, word)));
        let ran = run(&text, few_steps(), &events, false);
        assert_eq!(ran.rows, run(&text, Limits::default(), &events[1..], false).rows);
        assert_eq!((ran.rows.len(), ran.notices.len()), (4, 1));
    }
}

#[test]
fn an_event_that_alone_would_add_hundreds_of_megabytes_to_a_window_is_left_out() {
    let long = format!("CONCAT(STR(?v), '{}')", "t".repeat(60_000));
    for window in ["'PT9S', sliding", "2, sliding"] {
        let text = format!("SELECT (COUNT({long}) AS ?n) {{ WINDOW {{ {A} }} ({window}) }}");
        assert_costs_one_event(&text, Limits::default(), "A1 A2*5000 A3");
    }
}

#[test]
fn a_forbidden_event_with_too_many_solutions_still_forbids() {
    let timeline = ["A1", "B1*500", "C1", "A2", "C2"];
    let events = Vec::from_iter(timeline.iter().enumerate().map(|(second, word)| event(second, word)));
    let keyed = "EVENT ?b { ?y a x:B ; x:v ?v, ?w }";
    for pattern in [
        format!("{A} SEQ NOT {B} SEQ {C}"),
        format!("{A} SEQ NOT {B} FOR 'PT2S'"),
        format!("NOT {B} FOR 'PT2S' SEQ {C}"),
        format!("{A} SEQ NOT {keyed} SEQ {C}"),
    ] {
        let text = format!("SELECT DISTINCT (NOW() AS ?at) {{ {pattern} }}");
        let unlimited = run(&text, Limits { solutions: 1_000_000, ..Limits::default() }, &events, false);
        assert_eq!(unlimited.rows.len(), 1, "{text}");
        let limited = run(&text, Limits { solutions: 1200, ..Limits::default() }, &events, false);
        assert_eq!(limited.rows, unlimited.rows, "{text}");
        if !pattern.contains(keyed) {
            assert_eq!(run(&text, few_solutions(), &events, false), unlimited, "{text}");
        }
    }
}

#[test]
fn a_text_that_many_solutions_share_is_counted_once() {
    let wide = "EVENT ?b { ?y a x:B ; x:v ?w }";
    let text = format!("SELECT DISTINCT ?c {{ {A} SEQ {wide} SEQ {C} FILTER (?v != ?u && ?w != '') }}");
    let events = [event(0, "A1~"), event(1, "B1*4000"), event(2, "C1")];
    let ran = run(&text, Limits { steps: u64::MAX - 1, ..Limits::default() }, &events, false);
    assert_eq!(ran, Ran { rows: vec![vec![Some(Term::iri("x:C1"))]], notices: Vec::new() });
}

#[test]
fn what_is_derived_past_the_limit_is_cut_once_for_each_event() {
    let text = "CONSTRUCT { :e :stream x:s ; a x:A ; x:v 0 } WHERE {
        EVENT ?a { ?x :stream x:s ; a x:A } OR EVENT ?b { ?y :stream x:s ; a x:A } }";
    let mut engine = Engine::new(Limits { derived_events: 50, ..Limits::default() });
    engine.add(plan(text)).unwrap();
    for second in 1..=3 {
        let mut ran = Ran::default();
        engine.push(event(second, "A1"), Time::EPOCH);
        drain(&mut engine, &mut ran);
        assert_eq!(ran.notices, [Notice::TooManyDerived(50)]);
        assert_eq!(engine.stats().results, 50 * second as u64);
    }
}
