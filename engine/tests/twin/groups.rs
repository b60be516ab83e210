//! Taking key groups out and putting them back changes no result.

use bdpl_engine::{Engine, ForeignGroup, KeyGroup, KeyGroupId, Limits, StateBackend};
use bdpl_event::vocab::XSD_INTEGER;
use bdpl_event::{Term, Time};
use rand::RngExt;
use rand::seq::SliceRandom;

use crate::laws::for_all;
use crate::running::{Row, plan, rows, run};
use crate::slow::Event;
use crate::{as_rdf, mixed, time, timeline};

fn group_of(key: i64) -> KeyGroupId {
    KeyGroupId::of([&Term::typed(&key.to_string(), &XSD_INTEGER)])
}

fn engine_with(text: &str) -> Engine {
    let mut engine = Engine::new(Limits::default());
    engine.add(plan(text)).unwrap();
    engine
}

fn step(engine: &mut Engine, event: Option<&Event>, text: &str) -> Vec<Row> {
    match event {
        Some(event) => engine.push(as_rdf(event), Time::EPOCH),
        None => engine.finish(),
    }
    rows(engine, text)
}

fn through_bytes(group: &KeyGroup) -> KeyGroup {
    KeyGroup::from_bytes(&group.to_bytes()).unwrap()
}

#[test]
fn the_groups_hold_all_state_and_may_be_put_back_in_any_order() {
    for_all(1500, |random, seed| {
        let text = mixed::any(random);
        let is_in_order = random.random_bool(0.5);
        let events = timeline(random, is_in_order);
        let mut engine = engine_with(&text);
        let mut steps = Vec::new();
        for event in events.iter().map(Some).chain([None]) {
            let waiting = engine.stats().waiting;
            let mut backend = engine.state_backend("q").unwrap();
            let mut ids = backend.groups();
            ids.shuffle(random);
            let left = ids.split_off(random.random_range(0..=ids.len()));
            let mut groups = Vec::from_iter(ids.iter().map(|id| through_bytes(&backend.take(*id))));
            assert_eq!(backend.groups().len(), left.len(), "{seed}\n{text}");
            drop(backend);
            if left.is_empty() {
                let stats = engine.stats();
                assert_eq!(
                    (stats.waiting, stats.state_bytes, stats.live_events),
                    (0, 0, 0),
                    "{seed}\n{text}"
                );
            }

            let mut backend = engine.state_backend("q").unwrap();
            // A group that is put over itself replaces itself.
            groups.extend(left.first().map(|id| backend.copy(*id)));
            groups.shuffle(random);
            for group in groups {
                backend.put(group).unwrap();
            }
            drop(backend);
            assert_eq!(engine.stats().waiting, waiting, "{seed}\n{text}");
            steps.push(step(&mut engine, event, &text));
        }
        assert_eq!(steps, run(&text, &events, false).0, "{seed}\n{text}\n{events:?}");
        steps.concat().len()
    });
}

#[test]
fn a_group_may_stay_out_until_an_event_has_its_key_or_its_timer_is_due() {
    for_all(2000, |random, seed| {
        let text = mixed::keyed(random);
        let is_in_order = random.random_bool(0.5);
        let events = timeline(random, is_in_order);
        let mut engine = engine_with(&text);
        // Any row may end a run of another key, and so lead to that key's aggregates.
        let leads_to_all_keys = text.contains("CONSECUTIVE") && !text.contains("PARTITION BY");
        let mut outside: Vec<KeyGroup> = Vec::new();
        let mut steps = Vec::new();
        let mut rows_while_out = 0;
        let mut clock = i64::MIN;
        for event in events.iter().map(Some).chain([None]) {
            clock = event.map_or(clock, |event| clock.max(event.second));
            let mut backend = engine.state_backend("q").unwrap();
            for id in backend.groups() {
                if id != KeyGroupId::COMMON && random.random_bool(0.5) {
                    outside.push(through_bytes(&backend.take(id)));
                }
            }
            // A timer may act on the common group's matches, which can have any key.
            let common_due = backend.copy(KeyGroupId::COMMON).next_due();
            let tied = backend.tied_to_common();
            let is_needed = |group: &mut KeyGroup| {
                let Some(event) = event else { return true };
                leads_to_all_keys
                    || tied.contains(&group.id())
                    || event.keys.iter().any(|key| group_of(*key) == group.id())
                    || [group.next_due(), common_due].into_iter().flatten().any(|due| due < time(clock))
            };
            for group in outside.extract_if(.., is_needed) {
                assert!(
                    backend.copy(group.id()).is_empty(),
                    "{seed}: the group was written while it was out\n{text}"
                );
                backend.put(group).unwrap();
            }
            drop(backend);
            let rows = step(&mut engine, event, &text);
            if !outside.is_empty() {
                rows_while_out += rows.len();
            }
            steps.push(rows);
        }
        assert_eq!(steps, run(&text, &events, false).0, "{seed}\n{text}\n{events:?}");
        rows_while_out
    });
}

const PAIR: &str = "SELECT ?k ?a { EVENT ?a { ?x a x:C0 ; x:key ?k } SEQ EVENT ?b { ?y a x:C1 ; x:key ?k } }";

fn event(number: i64, class: u8, keys: &[i64]) -> Event {
    Event { number, second: number, stream: 0, classes: vec![class], keys: keys.to_vec(), value: 0 }
}

#[test]
fn one_group_can_be_dropped_or_wound_back_alone() {
    let mut engine = engine_with(PAIR);
    for key in 1..=3 {
        step(&mut engine, Some(&event(key, 0, &[key])), PAIR);
    }
    let earlier = engine.state_backend("q").unwrap().copy(group_of(1));
    assert_eq!(step(&mut engine, Some(&event(4, 1, &[1])), PAIR), [[Some(1), Some(1)]]);
    step(&mut engine, Some(&event(5, 0, &[1])), PAIR);

    engine.state_backend("q").unwrap().put(earlier).unwrap();
    engine.state_backend("q").unwrap().take(group_of(2));
    let found = (1..=3).map(|key| step(&mut engine, Some(&event(5 + key, 1, &[key])), PAIR));
    assert_eq!(Vec::from_iter(found).concat(), [[Some(1), Some(1)], [Some(3), Some(3)]]);
    assert_eq!(engine.stats().state_bytes, 0);
}

#[test]
fn winding_the_common_group_back_does_not_double_a_match_that_has_left_it() {
    let text = "SELECT ?k { EVENT ?a { ?x a x:C0 ; x:key ?k } SEQ NOT EVENT ?b { ?y a x:C1 ; x:key ?k } FOR 'PT9S' }";
    let mut engine = engine_with(text);
    step(&mut engine, Some(&event(1, 0, &[1, 2])), text);
    let earlier = engine.state_backend("q").unwrap().copy(KeyGroupId::COMMON);
    step(&mut engine, Some(&event(2, 1, &[1])), text);
    assert_eq!(engine.state_backend("q").unwrap().groups(), [group_of(2)]);

    engine.state_backend("q").unwrap().put(earlier).unwrap();
    assert_eq!(engine.stats().waiting, 1);
    assert_eq!(step(&mut engine, Some(&event(20, 2, &[])), text).len(), 2);
}

#[test]
fn a_group_that_is_damaged_or_of_another_query_is_refused() {
    let mut engine = engine_with(PAIR);
    step(&mut engine, Some(&event(1, 0, &[1])), PAIR);
    let group = engine.state_backend("q").unwrap().copy(group_of(1));
    let bytes = group.to_bytes();
    for at in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[at] ^= 1;
        assert!(KeyGroup::from_bytes(&damaged).is_err() && KeyGroup::from_bytes(&bytes[..at]).is_err());
    }
    let mut other = engine_with(&PAIR.replace("SEQ", "AND"));
    step(&mut other, Some(&event(1, 0, &[2])), PAIR);
    assert_eq!(other.state_backend("q").unwrap().put(group), Err(ForeignGroup));
}
