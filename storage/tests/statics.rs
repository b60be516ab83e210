//! The static data on disk against sets in memory, through changes, loads, retention, restarts and backups.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use bdpl_event::{Defaults, Draft, Quad, Term, Time, Triple, vocab};
use bdpl_sparql::{Graphs, Lookup, Source};
use bdpl_storage::{GraphChange, Logged, Moment, Position, Scope, Store, StoreOptions, WriteBatch};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

fn open(folder: &Path, static_bytes: usize) -> Arc<Store> {
    Store::open(&folder.join("store"), StoreOptions { static_bytes, ..StoreOptions::default() }).unwrap()
}

fn quad(subject: u32, predicate: u32, object: u32, graph: u32) -> Quad {
    let iri = |letter: &str, number: u32| Term::iri(&format!("x:{letter}{number}"));
    Quad {
        triple: Triple::new(&iri("n", subject), &iri("p", predicate), &iri("n", object)),
        graph: Some(iri("g", graph)),
    }
}

fn some_quads(random: &mut Xoshiro256PlusPlus, most: usize) -> Vec<Quad> {
    let count = random.random_range(0..most);
    (0..count)
        .map(|_| {
            quad(
                random.random_range(0..12),
                random.random_range(0..3),
                random.random_range(0..12),
                random.random_range(0..3),
            )
        })
        .collect()
}

fn find(store: &Store, before: Position, terms: [Option<Term>; 3], graphs: Graphs) -> Vec<Quad> {
    let view = store.view(Scope { before, streams: Some(Vec::new()), ..Scope::default() }, Moment::default());
    view.candidates(&Lookup { terms, graphs, times: None }).map(Result::unwrap).collect()
}

/// Gives up all versions but the present one, as retention of the stream of changes does.
fn forget_versions(store: &Store) {
    let id = Term::iri(&format!("x:e{}", store.end()));
    let defaults = Defaults { stream: &vocab::GRAPH_CHANGES, time: Time::EPOCH, serial: 0, seed: None };
    let event =
        Draft { name: Some(id.clone()), triples: vec![Triple::new(&id, &id, &id)] }.finish(defaults).unwrap();
    store.commit(WriteBatch::default().events([Logged::new(event, None, true)])).unwrap();
    store.empty(&vocab::GRAPH_CHANGES, WriteBatch::default()).unwrap();
    store.sweep(store.end(), |_| store.end()).unwrap();
}

/// Without fjall's journals, whose size has a bound of its own.
fn size_of(path: &Path) -> u64 {
    match path.read_dir() {
        Ok(entries) => entries.flatten().map(|entry| size_of(&entry.path())).sum(),
        Err(_) if path.extension().is_some_and(|extension| extension == "jnl") => 0,
        Err(_) => path.metadata().map_or(0, |file| file.len()),
    }
}

#[track_caller]
fn assert_holds(
    store: &Store,
    (before, expected): &(Position, HashSet<Quad>),
    random: &mut Xoshiro256PlusPlus,
) {
    for like in some_quads(random, 20) {
        let terms = like.triple.terms().map(|term| random.random_bool(0.5).then(|| term.clone()));
        let name = like.graph.filter(|_| random.random_bool(0.5));
        let fits = |quad: &&Quad| {
            (name.is_none() || name == quad.graph)
                && terms
                    .iter()
                    .zip(quad.triple.terms())
                    .all(|(wanted, term)| wanted.as_ref().is_none_or(|wanted| wanted == term))
        };
        let wanted: HashSet<Quad> = expected.iter().filter(fits).cloned().collect();
        let found = find(store, *before, terms, name.map_or(Graphs::AllNamed, Graphs::Named));
        assert!(found.len() == wanted.len() && HashSet::from_iter(found) == wanted, "before {before}");
    }
}

#[test]
fn every_version_that_is_kept_has_just_its_quads() {
    for seed in 0..8 {
        let (folder, mut random) = (tempfile::tempdir().unwrap(), Xoshiro256PlusPlus::seed_from_u64(seed));
        let cache_bytes = if seed % 2 == 0 { 1 << 20 } else { 40_000 };
        let mut store = open(folder.path(), cache_bytes);
        let mut versions = vec![(1, HashSet::new())];
        for _ in 0..60 {
            let mut now = versions[versions.len() - 1].1.clone();
            match random.random_range(0..10) {
                0..=4 => {
                    let change = GraphChange {
                        removed: some_quads(&mut random, 100),
                        added: some_quads(&mut random, 100),
                    };
                    now.retain(|quad| !change.removed.contains(quad));
                    now.extend(change.added.iter().cloned());
                    store.commit(WriteBatch::default().graphs(change)).unwrap();
                }
                5..=7 => {
                    let mut load = store.begin_load().unwrap();
                    let parts = [some_quads(&mut random, 300), some_quads(&mut random, 300)];
                    parts.iter().for_each(|part| load.add(part).unwrap());
                    let replaced = quad(0, 0, 0, random.random_range(0..4)).graph;
                    load.remove_rest(&replaced).unwrap();
                    store.sweep(store.end(), |_| store.end()).unwrap();
                    assert_holds(&store, &(Position::MAX, now.clone()), &mut random);
                    if random.random_bool(0.7) {
                        load.commit(WriteBatch::default(), store.end()).unwrap();
                        now.retain(|quad| quad.graph != replaced);
                        now.extend(parts.concat());
                    }
                }
                8 => {
                    forget_versions(&store);
                    versions.drain(..versions.len() - 1);
                }
                _ => {
                    let mut backup = Vec::new();
                    store.back_up(&mut backup).unwrap();
                    store.close();
                    if random.random_bool(0.5) {
                        std::fs::remove_dir_all(folder.path().join("store")).unwrap();
                        Store::restore(&mut &backup[..], &folder.path().join("store")).unwrap();
                    }
                    store = open(folder.path(), cache_bytes);
                }
            }
            let graph = quad(0, 0, 0, 0).graph;
            assert_eq!(
                store.graph_size(&graph),
                now.iter().filter(|quad| quad.graph == graph).count() as u64
            );
            versions.push((store.end() + 1, now));
            for at in [versions.len() - 1, random.random_range(0..versions.len())] {
                assert_holds(&store, &versions[at], &mut random);
            }
        }
        store.close();
    }
}

#[test]
fn a_graph_of_several_segments_is_replaced_and_gives_its_room_back() {
    const COUNT: u32 = 400_000;
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path(), 1 << 20);
    let graph = quad(0, 0, 0, 0).graph;
    let replace = |store: &Store, step: usize| {
        let mut load = store.begin_load().unwrap();
        load.add(&Vec::from_iter((0..COUNT).step_by(step).map(|n| quad(n, n % 7, COUNT + n, 0)))).unwrap();
        load.remove_rest(&graph).unwrap();
        assert!(load.change().is_none());
        load.commit(WriteBatch::default(), store.end()).unwrap().position
    };
    let about = |store: &Store, before, n| {
        find(store, before, [Some(quad(n, 0, 0, 0).triple.subject), None, None], Graphs::AllNamed)
    };
    let (first, whole) = (replace(&store, 1), size_of(&folder.path().join("store")));
    replace(&store, 1000);
    assert_eq!(about(&store, first + 1, 1234), [quad(1234, 2, COUNT + 1234, 0)]);
    assert_eq!(about(&store, Position::MAX, 1234), []);
    forget_versions(&store);
    for _ in 0..2 {
        assert_eq!(find(&store, Position::MAX, Default::default(), Graphs::AllNamed).len(), 400);
        assert_eq!(about(&store, Position::MAX, 7000), [quad(7000, 0, COUNT + 7000, 0)]);
        store.close();
        store = open(folder.path(), 1 << 20);
    }
    let left = size_of(&folder.path().join("store"));
    assert!(whole > 10 << 20 && left < whole / 4, "{left} of {whole} bytes");
    store.close();
}

#[test]
fn a_load_knows_of_a_change_that_has_come_between() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path(), 1 << 20);
    let add = |quad| {
        store
            .commit(WriteBatch::default().graphs(GraphChange { removed: Vec::new(), added: vec![quad] }))
            .unwrap()
    };
    let mut load = store.begin_load().unwrap();
    load.add(&[quad(1, 1, 1, 1)]).unwrap();
    add(quad(2, 2, 2, 2));
    assert_eq!(load.overtaken(), None);
    add(quad(2, 2, 2, 1));
    assert_eq!(load.overtaken(), Some(&quad(0, 0, 0, 1).graph));
    drop(load);
    store.close();
}
