//! The log's files: the room that they take, and what a crash or damage leaves of them.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bdpl_event::{Defaults, Draft, Event, Term, Time, Triple};
use bdpl_storage::catalog::Table;
use bdpl_storage::{Retention, Scan, Store, StoreError, StoreOptions, WriteBatch};
use rand::distr::Alphanumeric;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

const NUMBERS: Table<String, u64> = Table::json("number/", "number");

fn open(folder: &Path, accepts_damage: bool) -> Result<Arc<Store>, StoreError> {
    Store::open(
        &folder.join("store"),
        StoreOptions { segment_positions: 1000, accepts_damage, ..StoreOptions::default() },
    )
}

fn event(number: u64, stream: &str, length: usize) -> Event {
    let text: String = Xoshiro256PlusPlus::seed_from_u64(number)
        .sample_iter(Alphanumeric)
        .take(length)
        .map(char::from)
        .collect();
    let id = Term::iri(&format!("x:e{number}"));
    let triples = vec![Triple::new(&id, &Term::iri("x:p"), &Term::string(&text))];
    let defaults = Defaults { stream: &Term::iri(stream), time: Time(number.into()), serial: 0, seed: None };
    Draft { name: Some(id), triples }.finish(defaults).unwrap()
}

/// In each batch, every tenth event is a small one on `x:kept`.
fn publish(store: &Store, batches: std::ops::Range<u64>) {
    for batch in batches {
        let events = (500 * batch..500 * (batch + 1))
            .map(|n| if n % 10 == 0 { event(n, "x:kept", 20) } else { event(n, "x:raw", 4000) });
        store.commit(WriteBatch::publish(events.collect(), None).put(&NUMBERS, "last", &batch)).unwrap();
    }
}

fn keep_little(store: &Store) {
    store
        .expire(&Term::iri("x:raw"), Retention { age: None, bytes: Some(1 << 20) }, Time::EPOCH, drop)
        .unwrap();
    store.sweep(store.end(), |_| store.end()).unwrap();
}

fn numbers_on(store: &Store, stream: &str) -> Vec<u64> {
    let events = store.scan(Scan::new(&Term::iri(stream), 0..u64::MAX));
    events.map(|stored| stored.unwrap().logged.event.time().0 as u64).collect()
}

fn files(folder: &Path) -> Vec<PathBuf> {
    let mut files =
        Vec::from_iter(folder.join("store/records").read_dir().unwrap().map(|entry| entry.unwrap().path()));
    files.sort();
    files
}

fn size(folder: &Path) -> u64 {
    files(folder).iter().map(|file| file.metadata().unwrap().len()).sum()
}

#[test]
fn room_comes_back_although_each_record_has_events_that_are_kept() {
    let folder = tempfile::tempdir().unwrap();
    let mut store = open(folder.path(), false).unwrap();
    for round in 0..12 {
        publish(&store, 5 * round..5 * (round + 1));
        keep_little(&store);
        if round == 6 {
            store.close();
            store = open(folder.path(), false).unwrap();
        }
    }
    keep_little(&store);
    assert!(
        size(folder.path()) < 4 << 20 && files(folder.path()).len() <= 5,
        "{} bytes in {:?}",
        size(folder.path()),
        files(folder.path())
    );
    for accepts_damage in [false, true] {
        store.close();
        store = open(folder.path(), accepts_damage).unwrap();
        assert_eq!(numbers_on(&store, "x:kept"), Vec::from_iter((0..30_000).step_by(10)));
        let raw = numbers_on(&store, "x:raw");
        assert!(raw.len() > 200 && raw == Vec::from_iter((raw[0]..30_000).filter(|n| n % 10 != 0)));
        assert_eq!(store.positions_of(&Term::iri("x:e11")), Ok(Vec::new()));
        assert_eq!(store.positions_of(&Term::iri("x:e10")), Ok(vec![11]));
        assert_eq!(NUMBERS.value(&store, "last"), Ok(Some(59)));
    }
    store.close();
}

#[test]
fn a_reader_that_is_far_behind_keeps_only_its_own_streams() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path(), false).unwrap();
    publish(&store, 0..4);
    store.empty(&Term::iri("x:kept"), WriteBatch::default()).unwrap();
    store.empty(&Term::iri("x:raw"), WriteBatch::default()).unwrap();
    store.sweep(0, |stream| if stream.text() == "x:kept" { 0 } else { store.end() }).unwrap();
    assert!(size(folder.path()) < 100_000);
    assert_eq!(store.events_of(&Term::iri("x:kept"), 0..u64::MAX).count(), 200);
    store.close();
}

#[test]
fn the_old_files_of_a_merge_that_a_crash_has_cut_off_are_passed_over() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path(), false).unwrap();
    let mut earlier = Vec::new();
    for round in 0..6 {
        publish(&store, 2 * round..2 * (round + 1));
        keep_little(&store);
        let closed = files(folder.path())
            .into_iter()
            .filter(|file| file.file_name().unwrap().to_str().unwrap().contains('-'));
        earlier.extend(closed.map(|file| (fs::read(&file).unwrap(), file)));
    }
    store.close();
    let whole = files(folder.path());
    earlier.retain(|(_, file)| !file.exists());
    assert!(earlier.len() > 1);
    earlier.iter().for_each(|(bytes, file)| fs::write(file, bytes).unwrap());
    let store = open(folder.path(), false).unwrap();
    assert_eq!(numbers_on(&store, "x:kept"), Vec::from_iter((0..6000).step_by(10)));
    assert_eq!(files(folder.path()), whole);
    store.close();
}

#[test]
fn a_write_that_a_crash_has_cut_off_does_not_count_in_part() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path(), false).unwrap();
    publish(&store, 0..1);
    store.close();
    let (file, end) = (files(folder.path()).remove(0), store.end());
    let bytes = fs::read(&file).unwrap();
    fs::write(&file, [&bytes[..], &bytes[..bytes.len() - 1]].concat()).unwrap();
    let store = open(folder.path(), false).unwrap();
    assert_eq!(store.end(), end);
    publish(&store, 1..2);
    assert_eq!(numbers_on(&store, "x:kept"), Vec::from_iter((0..1000).step_by(10)));
    store.close();
}

#[test]
fn damage_in_the_middle_of_the_log_is_noticed() {
    let folder = tempfile::tempdir().unwrap();
    let store = open(folder.path(), false).unwrap();
    publish(&store, 0..40);
    store.close();
    let [first, second, ..] = &files(folder.path())[..] else { panic!("there is only one file") };
    let mut bytes = fs::read(first).unwrap();
    bytes[500_000] ^= 1;
    fs::write(first, bytes).unwrap();
    let store = open(folder.path(), false).unwrap();
    let failure = store.scan(Scan::new(&Term::iri("x:kept"), 0..u64::MAX)).find_map(Result::err);
    assert!(matches!(failure, Some(StoreError::Damaged(cause)) if cause.contains("fails its checksum")));
    store.close();

    fs::remove_file(second).unwrap();
    assert!(
        matches!(open(folder.path(), false), Err(StoreError::Damaged(cause)) if cause.contains("does not follow"))
    );
    for accepts_damage in [true, false] {
        let store = open(folder.path(), accepts_damage).unwrap();
        let kept = numbers_on(&store, "x:kept");
        assert!(kept.len() < 2000 && kept.last() == Some(&19_990));
        store.close();
    }
}
