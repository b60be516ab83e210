//! The results that stand depend on the events and their times, and not on when or in what order the events arrive.
//!
//! Random timelines are delivered with lag, batches, strays and restarts. A pattern is compared with the slow matcher on the
//! sorted events. Chains of queries of every sort are compared, ids included, with a run over the sorted events.

use std::collections::{BTreeMap, HashSet};
use std::sync::LazyLock;

use bdpl_engine::{Foresight, Limits};
use bdpl_event::vocab::{LATE, TYPES};
use bdpl_event::{Event, Span, Term, Time};
use bdpl_runtime::{LiveRunner, Outcome, Query, Runner, compile};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use regex::{Captures, Regex};

use crate::running::{cases, sorted};
use crate::slow::{self, Matcher, Solution};
use crate::{NANOS, as_rdf, mixed, solution_of, time, timeline};

/// Events that arrive together, with the second on the wall clock.
type Batch = (i64, Vec<slow::Event>);

struct Delivery {
    batches: Vec<Batch>,
    /// Whether the wall clock goes with the events' times, so that deadlines fire while the streams are quiet.
    is_live: bool,
}

/// What stands of a runner's outcomes, and how many results were retracted.
#[derive(Default)]
struct Standing {
    rows: Vec<(Query, Vec<Option<Term>>)>,
    events: BTreeMap<String, Event>,
    used_ids: HashSet<Term>,
    retracted: usize,
}

impl Delivery {
    fn new(events: Vec<slow::Event>, random: &mut Xoshiro256PlusPlus) -> Self {
        let lags = [(); 2].map(|()| [0, 0, 1, 3, 9][random.random_range(0..5)]);
        let flushes = [(); 2].map(|()| [1, 1, 2, 8][random.random_range(0..4)]);
        let strays = [0, 5, 20, 100][random.random_range(0..4)];
        let mut batches: BTreeMap<(i64, u8), Vec<slow::Event>> = BTreeMap::new();
        for event in events {
            let stream = usize::from(event.stream);
            let stray = if random.random_range(0..100) < strays { random.random_range(1..40) } else { 0 };
            let sent = event.second + lags[stream] + stray;
            let flushed = sent + (-sent).rem_euclid(flushes[stream]);
            // A late event never moves the start of a schedule, so the events that start one are never late.
            let arrival = if event.number < 1 { (event.second, 0) } else { (flushed, event.stream + 1) };
            batches.entry(arrival).or_default().push(event);
        }
        Self {
            batches: batches.into_iter().map(|((second, _), events)| (second, events)).collect(),
            is_live: random.random_bool(0.5),
        }
    }

    /// Ties go by arrival.
    fn in_order(&self) -> Vec<slow::Event> {
        let mut events = Vec::from_iter(self.batches.iter().flat_map(|(_, events)| events).cloned());
        events.sort_by_key(|event| event.second);
        events
    }

    fn run(&self, queries: &[Query], until: Option<Time>, random: &mut Xoshiro256PlusPlus) -> Standing {
        let limits = Limits {
            savepoint_events: random.random_range(1..8),
            repair_results: u64::MAX,
            state_bytes: [usize::MAX, 0, 60_000][random.random_range(0..3)],
            ..Limits::default()
        };
        let mut live = LiveRunner::new(&Runner::with_limits(queries.to_vec(), limits).unwrap());
        let offset = Span(if self.is_live { 0 } else { 1_000_000 * NANOS });
        let restarts = random.random_range(0..3) == 0;
        let mut outcomes = Vec::new();
        for (second, events) in &self.batches {
            let now = time(*second) + offset;
            if random.random_bool(0.5) {
                live.tick(now - Span(NANOS / 2), &mut outcomes);
            }
            live.push(events.iter().map(|event| (as_rdf(event), now)).collect(), now, &mut outcomes);
            if restarts && random.random_range(0..4) == 0 {
                let state = live.runner().save().unwrap();
                live.runner().restore(&state).unwrap();
            }
            if random.random_bool(0.6) {
                live.repair(&mut outcomes);
            }
        }
        live.end(until, &mut outcomes);
        assert_eq!(live.runner().stats().unrepaired, 0);
        Standing::of(outcomes).expect("no limit is reached where a run over the sorted events reaches none")
    }
}

impl Standing {
    /// Gives `None` if anything went past a limit.
    fn of(outcomes: Vec<Outcome>) -> Option<Self> {
        let mut standing = Self::default();
        for outcome in outcomes {
            match outcome {
                Outcome::Row { query, values } => standing.rows.push((query, values)),
                Outcome::Event { event, .. } => {
                    assert!(standing.used_ids.insert(event.id().clone()), "{} is used twice", event.id());
                    standing.events.insert(event.id().text().to_owned(), event);
                }
                Outcome::Retraction { query, values: Some(values), .. } => {
                    let row =
                        standing.rows.iter().position(|(own, row)| own.id == query.id && *row == values);
                    standing.rows.swap_remove(row.expect("the row has been given"));
                    standing.retracted += 1;
                }
                Outcome::Retraction { event, .. } => {
                    standing
                        .events
                        .remove(event.retracts().unwrap().text())
                        .expect("the event has been given");
                    standing.retracted += 1;
                }
                _ => return None,
            }
        }
        Some(standing)
    }

    /// Revisions and `:late` are all that may differ from a run over sorted events.
    fn texts(&self) -> Vec<String> {
        static REVISION: LazyLock<Regex> = LazyLock::new(|| Regex::new("([0-9a-f]{32})-r[0-9]+").unwrap());
        let rows = self.rows.iter().map(|(query, values)| format!("{} {values:?}", query.id));
        let events = self.events.values().map(|event| {
            let triples = event.triples().iter().filter(|triple| triple.predicate != *LATE);
            let triples = triples.map(|triple| {
                REVISION.replace_all(&format!("{} {}", triple.predicate, triple.object), "$1").into_owned()
            });
            format!("{} {:?}", event.id(), sorted(triples.collect()))
        });
        // Equal integers are one value, whichever of their types a group has kept.
        sorted(
            rows.chain(events)
                .map(|text| {
                    REVISION.replace_all(&text, "$1").replace(TYPES, ":").replace("#int>", "#integer>")
                })
                .collect(),
        )
    }
}

/// As `bdpl run` does it.
fn run_sorted(queries: &[Query], events: &[slow::Event], until: Option<Time>) -> Option<Standing> {
    let mut foresight = Foresight::default();
    for _ in 0..10 {
        let mut runner = Runner::new(queries.to_vec()).unwrap();
        runner.foresee(foresight);
        let mut outcomes = Vec::new();
        for event in events {
            outcomes.extend(runner.push(as_rdf(event)));
        }
        match until {
            Some(time) => outcomes.extend(runner.advance(time)),
            None => outcomes.extend(runner.finish()),
        }
        match runner.foresight() {
            Some(learned) => foresight = learned,
            None => {
                assert_eq!(runner.stats().late, 0);
                return Standing::of(outcomes)
                    .filter(|standing| standing.rows.len() + standing.events.len() < 2000);
            }
        }
    }
    panic!("the passes do not come to rest");
}

/// Begins with an event on each stream that matches no block.
fn events(random: &mut Xoshiro256PlusPlus) -> Vec<slow::Event> {
    let first = |stream| slow::Event {
        number: -i64::from(stream),
        second: -8,
        stream,
        classes: Vec::new(),
        keys: Vec::new(),
        value: 0,
    };
    [first(0), first(1)].into_iter().chain(timeline(random, true)).collect()
}

/// Tells the seed of a case that fails.
struct Case(u64, String);

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("seed {}\n{}", self.0, self.1);
        }
    }
}

/// Runs the cases, each of which gives the results that it has compared and how many were retracted on the way.
fn check(usual: u64, compare: impl Fn(&mut Xoshiro256PlusPlus, &mut String) -> [usize; 2]) {
    let first = std::env::var("PROPERTY_SEED").map_or(0, |seed| seed.parse().unwrap());
    let count = cases(usual);
    let [mut with_results, mut with_retractions] = [0; 2];
    for seed in first..first + count {
        let mut case = Case(seed, String::new());
        let [results, retracted] = compare(&mut Xoshiro256PlusPlus::seed_from_u64(seed), &mut case.1);
        with_results += u64::from(results > 0);
        with_retractions += u64::from(retracted > 0);
    }
    println!("{count} seeds: {with_results} with results, and {with_retractions} with retractions");
    assert!(count < 100 || (with_results > count / 2 && with_retractions > count / 20));
}

#[test]
fn a_pattern_agrees_with_the_slow_matcher_in_any_order_of_arrival() {
    check(2000, |random, told| {
        let (pattern, policy, text) = crate::query(random);
        let delivery = Delivery::new(events(random), random);
        *told = format!("{text}\n{:?}", delivery.batches);
        let mut twin = Matcher::new(&pattern, policy);
        let mut expected = Vec::from_iter(delivery.in_order().iter().flat_map(|event| twin.push(event)));
        expected.extend(twin.advance(1000));
        let standing = delivery.run(&[compile("q", &text).unwrap()], Some(time(1000)), random);
        let found: Vec<Solution> =
            standing.rows.iter().map(|(query, values)| solution_of(query, values)).collect();
        assert_eq!(sorted(found), sorted(expected));
        [standing.rows.len(), standing.retracted]
    });
}

/// Makes each block of a query read one of these streams.
fn reading(text: &str, streams: &[String], random: &mut Xoshiro256PlusPlus) -> String {
    static NAMED: LazyLock<Regex> = LazyLock::new(|| Regex::new("; :stream x:s[01]").unwrap());
    static BLOCK: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"EVENT \?\w+ \{ (\?\w+) ").unwrap());
    let with_stream = |block: &Captures<'_>| {
        format!("{}:stream {} ; ", &block[0], streams[random.random_range(0..streams.len())])
    };
    BLOCK.replace_all(&NAMED.replace_all(text, ""), with_stream).into_owned()
}

/// Makes a query whose results are events like the inputs, on the stream `x:d<number>`.
fn writer(number: usize, random: &mut Xoshiro256PlusPlus) -> String {
    let template = format!(
        "CONSTRUCT {{ :e a x:C{} ; x:key ?k ; x:v ?out ; :stream x:d{number} }}",
        random.random_range(0..3)
    );
    let block = |name: &str, class: u8| {
        format!("EVENT ?{name} {{ ?{name}x a x:C{class} ; x:key ?k ; x:v ?{name}v }}")
    };
    let [a, b] = [block("a", random.random_range(0..3)), block("b", random.random_range(0..3))];
    let any = "EVENT ?a { ?ax x:key ?k ; x:v ?av }";
    let high = "EVENT ?a { ?ax x:key ?k ; x:v ?av FILTER (?av > 1) }";
    let (pattern, options) = match random.random_range(0..12) {
        0 => (format!("{a} BIND (?av AS ?out)"), ""),
        1 => (format!("{a} SEQ {b} BIND (?bv AS ?out)"), ""),
        2 => (format!("WINDOW {{ {a} AND {b} }} ('PT4S', sliding) BIND (?av AS ?out)"), "POLICY all"),
        3 => (format!("{a} SEQ NOT {b} FOR 'PT3S' BIND (?av AS ?out)"), ""),
        4 => (format!("WINDOW {{ {a} SEQ NOT {b} }} ('PT5S', tumbling) BIND (?av AS ?out)"), ""),
        5 => (format!("CONSECUTIVE {{ {high}+ }} BIND (2 AS ?out)"), "PARTITION BY ?k AFTER MATCH RESET"),
        6 => {
            (format!("CONSECUTIVE {{ {high}+ }} SEQ NOT {b} FOR 'PT2S' BIND (3 AS ?out)"), "PARTITION BY ?k")
        }
        7 => (
            format!(
                "{a} FILTER NOT EXISTS {{ GRAPH ?g {{ ?h :stream x:s1 ; x:key ?k ; x:v ?av }} }} BIND (?av AS ?out)"
            ),
            "",
        ),
        8 => (format!("{a} SEQ {b}* FOR 'PT3S' BIND (xsd:integer(5 * RAND()) AS ?out)"), ""),
        _ => {
            let window = mixed::WINDOWS[random.random_range(0..mixed::WINDOWS.len())];
            (format!("SELECT ?k (MAX(?av) AS ?out) {{ WINDOW {{ {any} }} ({window}) }} GROUP BY ?k"), "")
        }
    };
    format!("{template} WHERE {{ {pattern} }} {options}")
}

#[test]
fn a_chain_of_queries_agrees_with_a_run_over_sorted_events_in_any_order_of_arrival() {
    check(2000, |random, told| {
        let mut streams = vec!["x:s0".to_owned(), "x:s0".to_owned(), "x:s1".to_owned()];
        let mut texts = Vec::new();
        for number in 0..random.random_range(0..4) {
            texts.push(reading(&writer(number, random), &streams, random));
            streams.extend([format!("x:d{number}"), format!("x:d{number}")]);
        }
        // THROTTLE goes by what was published, and a schedule by the first result that has come.
        let is_exact =
            |text: &String| !text.contains("THROTTLE") && (texts.is_empty() || !text.contains("EVERY"));
        let last = std::iter::repeat_with(|| mixed::any(random)).find(is_exact).unwrap();
        texts.push(if random.random_range(0..4) == 0 { last } else { reading(&last, &streams, random) });
        let compiled = |(number, text)| {
            compile(&format!("q{number}"), &format!("PREFIX : <{TYPES}> PREFIX x: <x:> {text}"))
        };
        let queries = Vec::from_iter(
            texts
                .iter()
                .enumerate()
                .map(compiled)
                .map(|query| query.unwrap_or_else(|error| panic!("{error}"))),
        );
        let delivery = Delivery::new(events(random), random);
        let until = (delivery.is_live || random.random_bool(0.5)).then(|| time(200));
        *told = format!(
            "{}\nuntil {until:?}, live {}\n{:?}",
            texts.join("\n"),
            delivery.is_live,
            delivery.batches
        );
        let Some(expected) = run_sorted(&queries, &delivery.in_order(), until) else { return [0, 0] };
        let standing = delivery.run(&queries, until, random);
        let [found, expected] = [standing.texts(), expected.texts()];
        let only_in = |some: &[String], others: &[String]| {
            Vec::from_iter(some.iter().filter(|text| !others.contains(text)).cloned())
        };
        assert!(
            found == expected,
            "false: {:#?}\nmissed: {:#?}",
            only_in(&found, &expected),
            only_in(&expected, &found)
        );
        [found.len(), standing.retracted]
    });
}
