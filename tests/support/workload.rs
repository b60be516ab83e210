//! Queries that need several workers, events for them, and what `bdpl run` makes of those.

use std::collections::BTreeMap;

use bdpl::{Event, EventFormat, EventWriter};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::support::server::{Api, X_S, escape, essence, parse, standing};
use crate::support::{Folder, timeline, with_prefixes};

/// Each writes the stream `x:ID`. `c` reads the history of `a`, and `d` the results of `a` and `b`, which are in two shards.
pub const QUERIES: [(&str, &str); 5] = [
    ("a", "CONSTRUCT { :e a x:Pair ; :stream x:a ; x:k ?k ; x:chance ?r } WHERE { WINDOW {
        EVENT ?a { ?x :stream x:s ; a x:A ; x:k ?k } SEQ EVENT ?b { ?y :stream x:s ; a x:B ; x:k ?k BIND (RAND() AS ?r) }
      } ('PT5M', sliding) }"),
    ("b", "CONSTRUCT { :e a x:Unanswered ; :stream x:b ; x:k ?k } WHERE {
        EVENT ?a { ?x :stream x:s ; a x:A ; x:k ?k } SEQ NOT EVENT ?b { ?y :stream x:s ; a x:B ; x:k ?k } FOR 'PT200S' }"),
    ("c", "CONSTRUCT { :e :stream x:c ; x:k ?k } WHERE {
        EVENT ?c { ?x :stream x:s ; a x:C ; x:k ?k FILTER (?k < 6) }
        FILTER EXISTS { GRAPH ?g { ?p :stream x:a ; x:k ?k ; :endTime ?t } } }"),
    ("d", "CONSTRUCT { :e :stream x:d ; x:k ?k } WHERE { WINDOW {
        EVENT ?u { ?x :stream x:b ; x:k ?k } SEQ EVENT ?p { ?y :stream x:a ; x:k ?k } } ('PT10M', sliding) }"),
    ("e", "CONSTRUCT { :e :stream x:e ; x:k ?k } WHERE { WINDOW {
        EVENT ?a { ?x :stream x:s ; a x:C ; x:k ?k } SEQ EVENT ?b { ?y :stream x:s ; a x:C ; x:k ?k } } ('PT1M', sliding) }"),
];

pub fn register_all(api: &Api) {
    for (id, text) in QUERIES {
        api.register(id, text).expect(201);
    }
}

/// The events `eN`, each N seconds after the start.
pub fn batch(numbers: &[u64], random: &mut Xoshiro256PlusPlus) -> String {
    let line = |n: &u64| {
        format!(
            "e{n} {n} a x:{} ; x:k {}\n",
            ["A", "B", "C"][random.random_range(0..3)],
            random.random_range(0..60)
        )
    };
    timeline(&String::from_iter(numbers.iter().map(line)))
}

pub fn publish(api: &Api, numbers: std::ops::Range<u64>) {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(numbers.start);
    for some in Vec::from_iter(numbers).chunks(100) {
        api.post("/events", "application/trig", batch(some, &mut random)).expect(200);
    }
}

pub fn results(api: &Api, id: &str) -> Vec<Event> {
    api.events(&escape(&format!("http://example.org/{id}")))
}

pub fn in_full(events: &[Event]) -> Vec<String> {
    let lines = |event| {
        let text = String::from_utf8(EventWriter::new(EventFormat::NQuads, []).document([event])).unwrap();
        let mut lines = Vec::from_iter(text.lines());
        lines.sort_unstable();
        lines.join("\n")
    };
    events.iter().map(lines).collect()
}

/// What `bdpl run` derives from the events that the server has, by the last part of each stream's name.
pub fn derived_by_run(api: &Api, queries: &[(&str, &str)]) -> BTreeMap<String, Vec<Event>> {
    run_on(&api.events(X_S), queries)
}

/// What `bdpl run` derives from these events, by the last part of each stream's name.
pub fn run_on(events: &[Event], queries: &[(&str, &str)]) -> BTreeMap<String, Vec<Event>> {
    let folder = Folder::new();
    let mut derived = BTreeMap::<_, Vec<_>>::new();
    for (id, text) in queries {
        folder.write(&format!("queries/{id}.bdpl"), with_prefixes(text));
    }
    folder.write("log.nq", EventWriter::new(EventFormat::NQuads, []).document(events));
    for event in parse(&folder.run("run queries --events log.nq --format nquads").output()) {
        derived.entry(event.stream().text().rsplit('/').next().unwrap().to_owned()).or_default().push(event);
    }
    derived
}

/// The results that stand are the same events, with the same ids. Gives how many.
#[track_caller]
pub fn assert_as_run(api: &Api) -> usize {
    api.settled();
    let wanted = derived_by_run(api, &QUERIES);
    assert_eq!(wanted.len(), QUERIES.len());
    for (id, events) in &wanted {
        let (found, wanted) = (essence(&standing(&results(api, id))), essence(events));
        let first = found.iter().zip(&wanted).position(|(found, wanted)| found != wanted);
        assert!(
            first.is_none() && found.len() == wanted.len(),
            "{id}: {} for {}, and at {first:?}: {:#?}",
            found.len(),
            wanted.len(),
            first.map(|at| [&found[at], &wanted[at]])
        );
    }
    wanted.values().map(Vec::len).sum()
}
