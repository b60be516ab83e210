//! Queues that several workers take from.

use serde_json::{Value, json};

use crate::support::server::{Answer, Api, Server};

fn start(count: u64, mut fields: Value) -> Server {
    let server = Server::start("");
    (fields["stream"], fields["shared"], fields["format"]) = ("S".into(), true.into(), "jsonl".into());
    server.put("/subscriptions/jobs", fields).expect(201);
    server.publish_rows("S", (0..count).map(|n| json!({ "n": n })));
    server
}

fn take(api: &Api, parameters: &str) -> Answer {
    api.get(&format!("/subscriptions/jobs/messages?{parameters}")).expect(200)
}

fn numbers(answer: &Answer) -> Vec<u64> {
    answer
        .text
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap()["n"].as_u64().unwrap())
        .collect()
}

fn acknowledge(api: &Api, answer: &Answer) -> Answer {
    api.send_json("POST", "/subscriptions/jobs/ack", json!({ "receipt": answer.header("bdpl-receipt") }))
}

#[test]
fn workers_at_the_same_time_get_each_event_once() {
    let server = start(300, json!({ "lease": "PT1H" }));
    let work = || {
        let mut done = Vec::new();
        loop {
            let answer = take(&server, "limit=7");
            if answer.text.is_empty() {
                return done;
            }
            done.extend(numbers(&answer));
            acknowledge(&server, &answer).expect(204);
        }
    };
    let workers =
        std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(work)).map(|worker| worker.join().unwrap()));
    let mut done = workers.concat();
    done.sort();
    assert_eq!(done, Vec::from_iter(0..300));
    assert_eq!(server.subscription_with("jobs", "lag", 0)["leased"], 0);
}

#[test]
fn leases_and_acknowledgements_hold_across_a_kill() {
    let mut server = start(5, json!({ "lease": "PT1H" }));
    let [first, second, third] = ["limit=2", "", "lease=0.001"].map(|parameters| take(&server, parameters));
    assert_eq!([&first, &second, &third].map(numbers), [vec![0, 1], vec![2], vec![3]]);
    acknowledge(&server, &second).expect(204);
    server.crash_and_restart();

    let again = take(&server, "limit=10");
    assert_eq!((numbers(&again), again.header("bdpl-tries")), (vec![3], "2"));
    let last = take(&server, "limit=10");
    assert_eq!(numbers(&last), [4]);
    assert_eq!(take(&server, "").header("bdpl-count"), "0");
    for answer in [&first, &again, &last] {
        acknowledge(&server, answer).expect(204);
    }
    server.subscription_with("jobs", "lag", 0);
}

#[test]
fn an_event_that_no_worker_finishes_becomes_a_dead_letter_alone() {
    let server = start(3, json!({ "tries": 2, "lease": 0.05 }));
    assert_eq!(numbers(&take(&server, "limit=3")), [0, 1, 2]);
    for (n, is_finished) in [(0, true), (1, false), (2, true)] {
        let answer =
            take(&server, &format!("limit=3&wait=60&lease={}", if is_finished { 3600.0 } else { 0.001 }));
        assert_eq!(numbers(&answer), [n]);
        if is_finished {
            acknowledge(&server, &answer).expect(204);
        }
    }
    server.subscription_with("jobs", "lag", 0);
    let letters = server.get("/subscriptions/jobs/dead-letters").json();
    assert_eq!((letters.as_array().unwrap().len(), &letters[0]["event"]["n"]), (1, &json!(1)));

    server.ask("/subscriptions/jobs/dead-letters/retry").expect(200);
    let retried = take(&server, "wait=60&lease=3600");
    assert_eq!(numbers(&retried), [1]);
    acknowledge(&server, &retried).expect(204);
    server.subscription_with("jobs", "dead_letters", 0);
}

#[test]
fn a_position_cannot_acknowledge_what_other_workers_hold() {
    let server = start(2, json!({}));
    let position: u64 = take(&server, "").header("bdpl-position").parse().unwrap();
    let by_position = server.send_json("POST", "/subscriptions/jobs/ack", json!({ "position": position }));
    by_position.refuses(400, "bad-request", "Bdpl-Receipt");
    server.send_json("POST", "/subscriptions/jobs/ack", json!({ "receipt": "nonsense" })).expect(400);
    server.get("/subscriptions/jobs/messages?lease=soon").refuses(400, "bad-request", "`soon`");
    assert_eq!(server.get("/subscriptions/jobs").json()["lag"], 2);
}

#[test]
fn a_result_does_not_come_again_after_its_retraction() {
    let server = Server::start("");
    let unpaid = "SELECT ?k { EVENT ?a { ?x x:order ?k } SEQ NOT EVENT ?b { ?y x:paid ?k } FOR 'PT5S' }";
    server.register("unpaid", unpaid).expect(201);
    server.put("/subscriptions/jobs", json!({ "stream": "unpaid", "shared": true, "tries": 1 })).expect(201);
    server.publish("a 1 x:order 7 \n b 60 x:other 1");
    assert_eq!(take(&server, "wait=60&lease=0.001").header("bdpl-count"), "1");
    server.publish("c 2 x:paid 7");
    server.subscription_with("jobs", "dead_letters", 1);
    let retraction = take(&server, "wait=60");
    assert!(retraction.events()[0].retracts().is_some());
    acknowledge(&server, &retraction).expect(204);
    server.ask("/subscriptions/jobs/dead-letters/retry").expect(200);
    assert_eq!(take(&server, "").header("bdpl-count"), "0");
    server.subscription_with("jobs", "dead_letters", 0);
}
