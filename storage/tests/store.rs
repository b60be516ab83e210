//! The store on disk: what it answers, what it deletes, and what it notices.

#[allow(dead_code, reason = "each test binary uses its own part of it")]
#[path = "../../sparql/tests/support/mod.rs"]
mod support;

use std::path::Path;
use std::sync::Arc;

use bdpl_event::{Defaults, Draft, Event, Quad, Term, Time, Triple};
use bdpl_sparql::{Graphs, Lookup, Pattern, Source, Typing, Want};
use bdpl_storage::catalog::Table;
use bdpl_storage::{
    GraphChange, Moment, Position, Retention, Scan, Scope, Store, StoreError, StoreOptions, WriteBatch,
};
use oxigraph::sparql::{QueryResults, SparqlEvaluator};
use rand::distr::Alphanumeric;
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::SliceRandom;
use rand::{RngExt, SeedableRng};
use support::queries::{LITERALS, Queries};
use support::{Groups, Solutions, algebra, context, dialect, gather, quads, random_triples, seeds};

const NUMBERS: Table<String, u64> = Table::of_positions("number/", "number");

fn open(folder: &Path, segment_positions: u32) -> Result<Arc<Store>, StoreError> {
    Store::open(&folder.join("store"), StoreOptions { segment_positions, ..StoreOptions::default() })
}

fn event(id: &str, stream: &str, second: u64, triples: Vec<Triple>) -> Event {
    let (id, stream) = (Term::iri(id), Term::iri(stream));
    let defaults =
        Defaults { stream: &stream, time: Time(i128::from(second) * 1_000_000_000), serial: 0, seed: None };
    Draft { name: None, triples }.finish_derived(id.clone(), id, defaults).unwrap()
}

fn with_text(id: &str, stream: &str, second: u64, text: &str) -> Event {
    event(id, stream, second, vec![Triple::new(&Term::iri(id), &Term::iri("x:p"), &Term::string(text))])
}

fn publish(store: &Store, events: Vec<Event>) -> Position {
    store.commit(WriteBatch::publish(events, None)).unwrap().position
}

fn solve(store: &Store, before: Position, group: &str) -> Solutions {
    let view =
        store.view(Scope { before, has_events_by_default: true, ..Scope::default() }, Moment::default());
    let pattern = Pattern::new(&algebra(group), &[], &dialect(Typing::Strict));
    gather(pattern.variables(), |emit| pattern.query(&view, &[], &mut context(), emit).unwrap())
}

/// Its default graph is the union of all. The optimiser is off, since it gets some of these queries wrong.
fn in_oxigraph(quads: &[Quad], group: &str) -> Solutions {
    let store = oxigraph::store::Store::new().unwrap();
    for Quad { triple, graph } in quads {
        store.insert(triple.to_rdf().in_graph(oxrdf::GraphNameRef::DefaultGraph)).unwrap();
        graph.iter().for_each(|name| {
            store.insert(triple.to_rdf().in_graph(oxrdf::NamedNodeRef::new_unchecked(name.text()))).unwrap()
        });
    }
    let query = SparqlEvaluator::new().without_optimizations().for_query(support::spelled_out(group, quads));
    let Ok(QueryResults::Solutions(solutions)) = query.on_store(&store).execute() else { unreachable!() };
    let bindings = |solution: oxigraph::sparql::QuerySolution| {
        solution.iter().map(|(variable, term)| format!("{variable}={term}")).collect()
    };
    support::sorted(solutions.map(Result::unwrap).map(bindings).collect())
}

#[test]
fn random_sparql_over_random_events_has_oxigraphs_answers_at_every_position() {
    const QUERIES_PER_STORE: usize = 100;
    let (mut answered, mut asked) = (0, 0);
    for (seed, mut random) in seeds(3000).step_by(QUERIES_PER_STORE) {
        let folder = tempfile::tempdir().unwrap();
        let segment_positions = random.random_range(1..12);
        let mut store = open(folder.path(), segment_positions).unwrap();
        // The events' ids are among the subjects and the graphs that the queries name.
        let mut ids = vec!["x:a", "x:b", "x:g1", "x:e1", "x:e2", "x:e3"];
        ids.shuffle(&mut random);
        let (mut statics, mut events, mut states) = (Vec::<Quad>::new(), Vec::new(), Vec::new());
        let mut twin = None;
        let mut came_second = false;
        for (second, id) in (0..).zip(ids) {
            let triples = quads(&random_triples(&mut random, 3, &LITERALS))
                .into_iter()
                .map(|quad| quad.triple)
                .collect();
            let event = event(id, ["x:s", "x:t"][random.random_range(0..2)], second, triples);
            events.extend(
                event
                    .triples()
                    .iter()
                    .map(|triple| Quad { triple: triple.clone(), graph: Some(event.id().clone()) }),
            );
            let position = publish(&store, vec![event]);
            let shared_name = Some(Term::iri("x:g1"));
            let has_graph = |statics: &[Quad]| statics.iter().any(|quad| quad.graph == shared_name);
            if id == "x:g1" {
                twin = Some(Term::iri(&format!("urn:bdpl:twin:{position}")));
                came_second = has_graph(&statics);
            }
            let graph = ["", "x:g0", "x:g1"][random.random_range(0..3)];
            let removed = statics.extract_if(.., |_| random.random_range(0..3) == 0).collect();
            let added = quads(&format!("{graph} {{ {} }}", random_triples(&mut random, 2, &LITERALS)));
            statics.retain(|quad| !added.contains(quad));
            statics.extend(
                added
                    .iter()
                    .enumerate()
                    .filter(|(at, quad)| !added[..*at].contains(quad))
                    .map(|(_, quad)| quad.clone()),
            );
            let position =
                store.commit(WriteBatch::default().graphs(GraphChange { removed, added })).unwrap().position;
            // A static graph keeps its name, and an event that has it too is seen under another.
            let mut seen_events = events.clone();
            if came_second || has_graph(&statics) {
                for quad in seen_events.iter_mut().filter(|quad| quad.graph == shared_name) {
                    quad.graph.clone_from(&twin);
                }
            }
            states.push((position, [statics.clone(), seen_events].concat()));
        }
        if random.random_bool(0.5) {
            store.close();
            store = open(folder.path(), segment_positions).unwrap();
        }
        for _ in 0..QUERIES_PER_STORE {
            let (position, all) = &states[random.random_range(0..states.len())];
            let group = match random.random_bool(0.5) {
                true => {
                    Groups { random: &mut random, literals: &LITERALS, has_graphs: true, bound: 0 }.group(2)
                }
                false => Queries::new(&mut random, true).group(2),
            };
            let expected = in_oxigraph(all, &group);
            assert_eq!(solve(&store, position + 1, &group), expected, "seed {seed}: {group}\n{all:?}");
            (answered, asked) = (answered + usize::from(!expected.is_empty()), asked + 1);
        }
        store.close();
    }
    assert!(answered > asked / 3, "{answered} of {asked} had a solution");
}

#[test]
fn the_index_finds_each_event_across_segments_and_restarts() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path(), 3000).unwrap();
    let make = |n: u64| {
        with_text(
            &format!("x:e{n}"),
            if n.is_multiple_of(10) { "x:rare" } else { "x:s" },
            n,
            &(n % 1000).to_string(),
        )
    };
    (0..20)
        .for_each(|batch| _ = publish(&store, (1000 * batch + 1..=1000 * (batch + 1)).map(make).collect()));
    for _ in 0..2 {
        let count = |before, group| solve(&store, before, group).len();
        assert_eq!(
            [count(u64::MAX, "?e x:p '7'"), count(10_007, "?e x:p '7'"), count(10_008, "?e x:p '7'")],
            [20, 10, 11]
        );
        assert_eq!(
            [
                count(u64::MAX, "x:e4321 ?p ?o"),
                count(u64::MAX, "GRAPH x:e4321 { ?s ?p ?o }"),
                count(u64::MAX, "?e x:p ?o")
            ],
            [3, 3, 20_000]
        );
        let (rare, second) = (Term::iri("x:rare"), |n: i128| Time(n * 1_000_000_000));
        let scan = Scan { times: second(5995)..second(12_011), ..Scan::new(&rare, 0..u64::MAX) };
        assert!(store.scan(scan).map(|stored| stored.unwrap().position).eq((6000..=12_010).step_by(10)));
        assert_eq!(store.count(&rare, 4001).unwrap(), 1600);
        assert_eq!(store.commit(WriteBatch::publish(vec![make(77)], None)).unwrap().duplicates, 1);
        store.close();
        store = open(folder.path(), 3000).unwrap();
    }
    store.close();
}

#[test]
fn a_reader_finds_every_event_while_segments_are_being_sealed() {
    let folder = tempfile::tempdir().unwrap();
    let (store, stream) = (open(folder.path(), 20).unwrap(), Term::iri("x:s"));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            (1..=1000).for_each(|n| _ = publish(&store, vec![with_text(&format!("x:e{n}"), "x:s", n, "")]))
        });
        while !writer.is_finished() {
            let last = store.end().saturating_sub(30) + 1..store.end() + 1;
            assert!(
                store
                    .scan(Scan::new(&stream, last.clone()))
                    .map(|stored| stored.unwrap().position)
                    .eq(last.clone())
            );
            assert!(
                last.into_iter().all(|n| store.positions_of(&Term::iri(&format!("x:e{n}"))) == Ok(vec![n]))
            );
        }
    });
    store.close();
}

fn size_of_tables(folder: &Path) -> u64 {
    let size = |path: std::path::PathBuf| {
        if path.is_dir() {
            size_of_tables(&path)
        } else if path.extension().is_some_and(|extension| extension == "jnl") {
            0
        } else {
            path.metadata().unwrap().len()
        }
    };
    folder.read_dir().unwrap().map(|entry| size(entry.unwrap().path())).sum()
}

#[test]
fn what_is_below_a_floor_leaves_the_disk_once_no_reader_needs_it() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Xoshiro256PlusPlus::seed_from_u64(1));
    let (mut store, stream) = (open(folder.path(), 100).unwrap(), Term::iri("x:s"));
    for n in 0..800 {
        let text: String = (0..50_000).map(|_| char::from(random.sample(Alphanumeric))).collect();
        let batch = WriteBatch::publish(
            vec![with_text(&format!("x:e{n}"), if n % 100 == 0 { "x:kept" } else { "x:s" }, n, &text)],
            None,
        );
        store.commit(batch.put(&NUMBERS, "cursor", &n)).unwrap();
    }
    let before_floor = store.end();
    store.expire(&stream, Retention { age: None, bytes: Some(510_000) }, Time::EPOCH, drop).unwrap();
    store.sweep(before_floor, |_| before_floor).unwrap();
    let seen_earlier = |store: &Store| {
        let view = store.view(
            Scope { before: u64::MAX, ..Scope::default() },
            Moment { start_offsets_at: Some(before_floor), ..Moment::default() },
        );
        bdpl_sparql::Source::graph_names(&view).count()
    };
    assert_eq!(seen_earlier(&store), 800);

    store.sweep(store.end(), |_| store.end()).unwrap();
    let left = size_of_tables(folder.path());
    assert!((500_000..3_000_000).contains(&left), "{left} bytes");
    assert_eq!(store.positions_of(&Term::iri("x:e1")), Ok(Vec::new()));
    let mut backup = Vec::new();
    store.back_up(&mut backup).unwrap();
    for is_restored in [false, true] {
        store.close();
        if is_restored {
            std::fs::remove_dir_all(folder.path().join("store")).unwrap();
            Store::restore(&mut &backup[..], &folder.path().join("store")).unwrap();
        }
        store = open(folder.path(), 100).unwrap();
        assert_eq!((solve(&store, u64::MAX, "?e x:p []").len(), store.stream(&stream).kept.events), (18, 10));
        assert_eq!(NUMBERS.value(&store, "cursor"), Ok(Some(799)));
    }
    store.close();
}

#[test]
fn names_may_be_longer_than_fjalls_keys() {
    let (folder, long) = (tempfile::tempdir().unwrap(), format!("x:{}", "n".repeat(70_000)));
    let store = open(folder.path(), 1000).unwrap();
    store
        .commit(WriteBatch::publish(vec![with_text(&long, &long, 0, &long)], None).put(&NUMBERS, &long, &1))
        .unwrap();
    store.close();
    let store = open(folder.path(), 1000).unwrap();
    assert_eq!(
        (
            store.position_of(&Term::iri(&long), &Term::iri(&long)),
            store.stream(&Term::iri(&long)).kept.events
        ),
        (Ok(Some(1)), 1)
    );
    assert_eq!(NUMBERS.value(&store, &long), Ok(Some(1)));
    store.close();
}

/// The thread that copies a stream to a partition goes by this, and would pass over what it could not read.
#[test]
fn a_streams_last_event_can_be_read_as_soon_as_it_is_told_of() {
    let folder = tempfile::tempdir().unwrap();
    let (store, stream) = (open(folder.path(), 1000).unwrap(), Term::iri("x:s"));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            (1..=300).for_each(|n| _ = publish(&store, vec![with_text(&format!("x:e{n}"), "x:s", n, "")]))
        });
        while !writer.is_finished() {
            let last = store.stream(&stream).last;
            assert_eq!(store.events_of(&stream, last..last + 1).count(), usize::from(last > 0));
        }
    });
}

#[test]
fn a_range_of_times_is_looked_up_and_misses_nothing() {
    let (folder, mut random) = (tempfile::tempdir().unwrap(), Xoshiro256PlusPlus::seed_from_u64(1));
    let store = open(folder.path(), 300).unwrap();
    let time = |random: &mut Xoshiro256PlusPlus| match random.random_range(0..20) {
        0 => "'1066-10-14T09:00:00+01:00'^^xsd:dateTime".to_owned(),
        1 => "'12345678-01-01T00:00:00Z'^^xsd:dateTime".to_owned(),
        2 => "'1970-01-01T00:10:00'^^xsd:dateTime".to_owned(),
        3 => "'1970-01-01T00:10:00Z'".to_owned(),
        _ => format!(
            "'{}'^^xsd:dateTime",
            Time(random.random_range(0..1 << 10) << random.random_range(28..40))
        ),
    };
    for number in 0..20 {
        let events = (50 * number..50 * (number + 1)).map(|n| {
            let about = quads(&format!(
                "x:e{n} x:p {n} ; x:due {} ; x:q [ x:due {} ] .",
                time(&mut random),
                time(&mut random)
            ));
            event(&format!("x:e{n}"), "x:s", n, about.into_iter().map(|quad| quad.triple).collect())
        });
        publish(&store, events.collect());
    }
    let mut found = 0;
    for _ in 0..150 {
        let mut test = support::pick(
            &mut random,
            &["?t >= _", "_ > ?t", "?t = _", "?t > _ && ?t <= _", "?t < _ || ?t > _", "?t IN (_, _)"],
        )
        .to_owned();
        while test.contains('_') {
            test = test.replacen('_', &time(&mut random), 1);
        }
        let form = support::pick(
            &mut random,
            &[
                "?e x:p ?n ; x:due ?t FILTER (_)",
                "GRAPH ?g { ?e x:due ?t } FILTER (_)",
                "GRAPH ?g { ?e x:p ?n OPTIONAL { ?e x:due ?t FILTER (_) } }",
                "{ SELECT (COUNT(*) AS ?count) { GRAPH ?g { ?e x:due ?t FILTER (_) } } }",
            ],
        );
        let before = random.random_range(500..1100);
        // The index makes nothing of a double negation.
        let [looked_up, scanned] = [test.clone(), format!("!(!({test}))")]
            .map(|test| solve(&store, before, &form.replace('_', &test)));
        assert_eq!(looked_up, scanned, "{form} with {test}");
        found += scanned.len();
    }
    assert!(found > 10_000, "{found}");

    let view = store.view(Scope { before: 2000, ..Scope::default() }, Moment::default());
    let terms = [None, Some(bdpl_event::vocab::END_TIME.clone()), None];
    let times = Some([Time(1 << 60), Time::FOREVER]);
    let lookup = Lookup { terms, graphs: Graphs::AllNamed, times };
    assert!(view.candidates(&lookup).count() < 200);
}

#[test]
fn a_graph_is_found_by_all_its_terms_together_although_each_is_common() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path(), 1500).unwrap();
    let make = |n: u64| {
        let about =
            quads(&format!("x:e{n} x:p x:p{} ; x:q x:q{} ; x:r [ x:s x:s{} ] .", n % 2, n % 7, n % 23));
        event(&format!("x:e{n}"), "x:s", n, about.into_iter().map(|quad| quad.triple).collect())
    };
    (0..41).for_each(|batch| _ = publish(&store, (100 * batch + 1..=100 * (batch + 1)).map(make).collect()));
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for _ in 0..2 {
        for _ in 0..40 {
            let (like, before) = (random.random_range(0..1000), random.random_range(1..4200));
            let star = format!("?e x:p x:p{} ; x:q x:q{} ; x:r/x:s x:s{}", like % 2, like % 7, like % 23);
            let alike = (1..before.min(4101)).filter(|n| n % 322 == like % 322);
            let expected = support::sorted(
                alike.map(|n| vec![format!("?e=<x:e{n}>"), format!("?g=<x:e{n}>")]).collect(),
            );
            for rest in ["", "OPTIONAL { ?e x:none ?none }"] {
                assert_eq!(
                    solve(&store, before, &format!("GRAPH ?g {{ {star} {rest} }}")),
                    expected,
                    "{star} before {before}"
                );
            }
        }
        store.close();
        store = open(folder.path(), 1500).unwrap();
    }

    let of = |predicate, object| [None, Some(Term::iri(predicate)), Some(Term::iri(object))];
    let view = store.view(Scope { before: u64::MAX, ..Scope::default() }, Moment::default());
    let lookup = Lookup::new(of("x:q", "x:q0"), Graphs::AllNamed);
    assert_eq!(
        view.candidates_for(&lookup, &|| vec![Want::of_triple(&of("x:s", "x:s0"))]).count(),
        4100 / 161
    );
    drop(view);

    // A static graph with an event's name does not have the event's triples.
    let added = quads("x:e7 { x:e7 x:p x:late }");
    store.commit(WriteBatch::default().graphs(GraphChange { removed: Vec::new(), added })).unwrap();
    let group = "GRAPH ?g { ?e x:q x:q0 OPTIONAL { ?e x:none ?none } ?e x:p x:late }";
    assert_eq!(solve(&store, u64::MAX, group), Solutions::new());
    assert_eq!(
        solve(&store, u64::MAX, "GRAPH x:e7 { ?e ?p ?o }"),
        [["?e=<x:e7>", "?o=<x:late>", "?p=<x:p>"]]
    );
}
