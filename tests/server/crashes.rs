//! Publishes from several clients while the server is killed at random moments.

use std::collections::HashSet;
use std::sync::RwLock;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use bdpl::{Event, EventFormat, EventWriter};
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::support::server::{
    Api, Receiver, Server, X_S, essence, eventually, names, parse, standing, try_send,
};
use crate::support::{timeline, with_prefixes};

const LEAST_EVENTS: u64 = 1500;
const CLIENTS: u64 = 4;

/// All write to one stream, which the last two read.
const QUERIES: [(&str, &str); 4] = [
    ("a-pairs", "CONSTRUCT { :e a x:Pair ; :stream x:out ; x:k ?k ; x:chance ?r } WHERE { WINDOW {
        EVENT ?a { ?x :stream x:s ; a x:A ; x:k ?k } SEQ EVENT ?b { ?y :stream x:s ; a x:B ; x:k ?k BIND (RAND() AS ?r) }
      } ('PT5M', sliding) }"),
    // At every kill, many of its deadlines are pending.
    ("b-unanswered", "CONSTRUCT { :e a x:Unanswered ; :stream x:out ; x:k ?k } WHERE {
        EVENT ?a { ?x :stream x:s ; a x:A ; x:k ?k } SEQ NOT EVENT ?b { ?y :stream x:s ; a x:B ; x:k ?k } FOR 'PT200S' }"),
    // Its HAVING sums what the historic part finds among the first query's results, over a window.
    ("c-regulars", "CONSTRUCT { :e a x:Regular ; :stream x:out ; x:k ?k ; x:pairs ?n } WHERE {
        WINDOW { EVENT ?c { ?x :stream x:s ; a x:C ; x:k ?k } } ('PT40S', sliding)
        { SELECT ?k (COUNT(*) AS ?n) { GRAPH ?g { ?p :stream x:out ; a x:Pair ; x:k ?k } } GROUP BY ?k }
      } HAVING (SUM(?n) / 2 = FLOOR(SUM(?n) / 2))"),
    ("d-recovered", "CONSTRUCT { :e a x:Recovered ; :stream x:out ; x:k ?k } WHERE { WINDOW {
        EVENT ?u { ?x :stream x:out ; a x:Unanswered ; x:k ?k } SEQ EVENT ?p { ?y :stream x:out ; a x:Pair ; x:k ?k }
      } ('PT10M', sliding) }"),
];
const X_OUT: &str = "http%3A%2F%2Fexample.org%2Fout";

/// Sends each batch until it is acknowledged, or now and then gives it up. Gives the names of the events of each kind.
fn publish(
    api: &RwLock<Option<Api>>,
    seed: u64,
    clock: &AtomicU64,
    is_over: &AtomicBool,
) -> [Vec<Vec<String>>; 2] {
    let (mut random, mut acknowledged, mut given_up) =
        (Xoshiro256PlusPlus::seed_from_u64(seed), Vec::new(), Vec::new());
    while !is_over.load(Relaxed) {
        let numbers: Vec<u64> =
            (0..random.random_range(1..20)).map(|_| clock.fetch_add(1, Relaxed)).collect();
        let line = |n: &u64| {
            format!(
                "e{n} {n} a x:{} ; x:k {}\n",
                ["A", "B", "C"][random.random_range(0..3)],
                random.random_range(0..60)
            )
        };
        let body = timeline(&numbers.iter().map(line).collect::<String>());
        let outcome = loop {
            let Some(api) = api.read().unwrap().clone() else {
                if is_over.load(Relaxed) {
                    break 0;
                }
                std::thread::sleep(Duration::from_millis(2));
                continue;
            };
            match try_send(
                api.request("POST", "/events").header("content-type", "application/trig").body(body.clone()),
            ) {
                Ok(answer) => break answer.expect(200).status,
                Err(_) if random.random_range(0..4) == 0 => break 0,
                Err(_) => {}
            }
        };
        if outcome == 200 { &mut acknowledged } else { &mut given_up }
            .push(numbers.iter().map(|n| format!("e{n}")).collect());
        std::thread::sleep(Duration::from_millis(random.random_range(0..8)));
    }
    [acknowledged, given_up]
}

fn follow(api: &RwLock<Option<Api>>, seen: &RwLock<Vec<Event>>, is_over: &AtomicBool) {
    let mut last = 0;
    while !is_over.load(Relaxed) {
        // It stays with the node that is killed, so that its connection ends.
        let api = api.read().unwrap().clone().map(|api| Api { others: Vec::new(), ..api });
        for (id, data) in api
            .and_then(|api| api.follow(&format!("/streams/{X_OUT}/events"), Some(last)).ok())
            .into_iter()
            .flatten()
        {
            seen.write().unwrap().extend(parse(&data));
            last = id;
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

#[test]
fn nothing_is_lost_or_doubled_over_fifty_kills() {
    assert_nothing_is_lost_or_doubled(Server::start(""), 50, |server, _| server.crash_and_restart());
}

/// `crash_and_restart` is given the number of each round.
pub fn assert_nothing_is_lost_or_doubled(
    mut server: Server,
    kills: u64,
    crash_and_restart: impl Fn(&mut Server, u64),
) {
    let receiver = Receiver::start();
    for (id, text) in QUERIES {
        server.register(id, text).expect(201);
        server.folder.write(&format!("queries/{id}.bdpl"), with_prefixes(text));
    }
    server
        .put(
            "/subscriptions/hook",
            json!({"stream": "http://example.org/out", "callback": receiver.url, "batch": 50}),
        )
        .expect(201);
    let (api, seen, clock) = (&RwLock::new(Some(server.api.clone())), &RwLock::default(), &AtomicU64::new(0));
    let (has_published, has_followed) = (&AtomicBool::new(false), &AtomicBool::new(false));
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);

    let (batches, inputs, derived, shown) = std::thread::scope(|scope| {
        // It moves here so that a failure stops the server, and with it the other threads.
        let server = EndsAll(&mut server, [has_published, has_followed], api);
        let publishers: Vec<_> =
            (0..CLIENTS).map(|seed| scope.spawn(move || publish(api, seed, clock, has_published))).collect();
        scope.spawn(|| follow(api, seen, has_followed));
        for kill in 0..kills {
            // However busy the machine is, each query must get enough events to have results.
            eventually("more events", || {
                (clock.load(Relaxed) * kills >= LEAST_EVENTS * (kill + 1)).then_some(())
            });
            std::thread::sleep(Duration::from_millis(random.random_range(0..200)));
            *api.write().unwrap() = None;
            // A clean stop saves a snapshot, so that later recoveries begin from one that holds state.
            if kill % 10 == 4 {
                server.0.stop();
                server.0.launch().unwrap();
            }
            crash_and_restart(server.0, kill);
            *api.write().unwrap() = Some(server.0.api.clone());
        }
        has_published.store(true, Relaxed);
        let batches: Vec<_> = publishers.into_iter().map(|publisher| publisher.join().unwrap()).collect();
        server.0.settled();
        let (inputs, derived) = (server.0.events(X_S), server.0.events(X_OUT));
        eventually("the SSE client", || (seen.read().unwrap().len() >= derived.len()).then_some(()));
        eventually("the webhook", || (server.0.get("/subscriptions/hook").json()["lag"] == 0).then_some(()));
        (batches, inputs, derived, QUERIES.map(|(id, _)| server.0.get(&format!("/queries/{id}")).json()))
    });

    let stored: HashSet<&str> = names(&inputs).into_iter().collect();
    assert_eq!(stored.len(), inputs.len(), "an event is there twice");
    let count_stored =
        |batch: &Vec<String>| batch.iter().filter(|name| stored.contains(name.as_str())).count();
    for [acknowledged, given_up] in &batches {
        assert!(
            acknowledged.iter().all(|batch| count_stored(batch) == batch.len()),
            "an acknowledged event is lost"
        );
        assert!(
            given_up.iter().all(|batch| [0, batch.len()].contains(&count_stored(batch))),
            "a part of a batch is there"
        );
    }

    server.folder.write("log.nq", EventWriter::new(EventFormat::NQuads, []).document(&inputs));
    let expected = parse(&server.folder.run("run queries --events log.nq --format nquads").output());
    let stands = standing(&derived);
    for ((id, _), shown) in QUERIES.into_iter().zip(shown) {
        assert_eq!(shown["unrepaired"], 0, "{id}");
        let [found, expected] = [&stands, &expected].map(|all| {
            essence(&Vec::from_iter(all.iter().filter(|event| event.id().text().contains(id)).cloned()))
        });
        let only_in = |some: &[String], others: &[String]| {
            Vec::from_iter(some.iter().filter(|text| others.binary_search(text).is_err()).cloned())
        };
        let [wrong, missed] = [only_in(&found, &expected), only_in(&expected, &found)];
        assert!(
            found == expected,
            "{} false, such as {:?}\n{} missed, such as {:?}\n{}",
            wrong.len(),
            wrong.first(),
            missed.len(),
            missed.first(),
            id
        );
    }
    assert_eq!(stands.len(), expected.len());
    let of_query = QUERIES.map(|(id, _)| names(&stands).iter().filter(|name| name.starts_with(id)).count());
    assert!(of_query.iter().all(|count| *count > 10), "{of_query:?}");

    assert!(*seen.read().unwrap() == derived, "the SSE client has a gap or a repeat");
    let (posted, mut once): (Vec<Event>, _) =
        (receiver.calls().iter().flat_map(|call| parse(&call.body)).collect(), HashSet::new());
    assert!(
        posted.iter().filter(|event| once.insert(event.id().clone())).eq(&derived),
        "the webhook has a gap"
    );
    println!(
        "{kills} kills, {} events, derived {of_query:?}, {} posted to the webhook",
        inputs.len(),
        posted.len()
    );
}

struct EndsAll<'a>(&'a mut Server, [&'a AtomicBool; 2], &'a RwLock<Option<Api>>);

impl Drop for EndsAll<'_> {
    fn drop(&mut self) {
        self.1.iter().for_each(|flag| flag.store(true, Relaxed));
        *self.2.write().unwrap() = None;
        self.0.kill();
    }
}
