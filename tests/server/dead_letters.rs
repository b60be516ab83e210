//! Events that a receiver refuses for their content.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};

use crate::support::connectors::column;
use crate::support::server::{Receiver, Server, eventually};

/// The receiver refuses each body with the word `poison`, for as long as the flag is set.
fn start(status: u16) -> (Server, Receiver, Arc<AtomicBool>) {
    let is_picky = Arc::new(AtomicBool::new(true));
    let own = is_picky.clone();
    let receiver = Receiver::with_rule(move |call| {
        (own.load(Ordering::Relaxed) && call.body.contains("poison")).then_some((status, ""))
    });
    let server = Server::start("");
    server
        .put(
            "/subscriptions/hook",
            json!({ "stream": "S", "callback": receiver.url, "format": "jsonl", "batch": 100 }),
        )
        .expect(201);
    (server, receiver, is_picky)
}

fn publish(server: &Server, words: &str) {
    server.publish_rows("S", words.split(' ').map(|word| json!({ "word": word })));
}

fn words_taken(receiver: &Receiver, count: usize) -> Value {
    let lines = String::from_iter(receiver.taken(count).into_iter().map(|call| call.body));
    column(&Vec::from_iter(lines.lines().map(|line| serde_json::from_str(line).unwrap())), "word")
}

fn letters(server: &Server) -> Vec<Value> {
    serde_json::from_value(server.get("/subscriptions/hook/dead-letters").expect(200).json()).unwrap()
}

#[test]
fn a_refused_event_is_set_aside_and_the_others_go_on_in_order() {
    for status in [400, 413, 415, 422] {
        let (server, receiver, _) = start(status);
        publish(&server, "a b poison c d");
        assert_eq!(words_taken(&receiver, 4), json!(["a", "b", "c", "d"]));
        server.subscription_with("hook", "dead_letters", 1);
        let [letter] = &letters(&server)[..] else { panic!("expected one letter") };
        assert_eq!((&letter["event"]["word"], &letter["tries"]), (&json!("poison"), &json!(3)));
        assert!(letter["reason"].as_str().unwrap().contains(&status.to_string()));
    }
}

#[test]
fn an_outage_or_a_wrong_password_makes_no_dead_letter() {
    for status in [401, 404, 500] {
        let (server, receiver, is_picky) = start(status);
        publish(&server, "poison a");
        eventually("more tries than a refusal gets", || (receiver.calls().len() > 4).then_some(()));
        is_picky.store(false, Ordering::Relaxed);
        assert_eq!(words_taken(&receiver, 2), json!(["poison", "a"]));
        assert_eq!(letters(&server).len(), 0);
    }
}

#[test]
fn dead_letters_outlive_retention_and_kills_and_are_retried_or_deleted() {
    let (mut server, receiver, is_picky) = start(422);
    publish(&server, "poison1 poison2 poison3 a");
    server.subscription_with("hook", "dead_letters", 3);
    server.subscription_with("hook", "lag", 0);
    server.put("/streams/S", json!({ "retention": { "bytes": 1 } })).expect(200);
    eventually("retention", || (server.count("S") <= 1).then_some(()));
    server.crash_and_restart();
    assert_eq!(server.metric("subscription_dead_letters{subscription=\"hook\"}"), 3);

    let position = &letters(&server)[1]["position"];
    server.delete(&format!("/subscriptions/hook/dead-letters?position={position}")).expect(204);
    server.delete(&format!("/subscriptions/hook/dead-letters?position={position}")).expect(404);
    is_picky.store(false, Ordering::Relaxed);
    assert_eq!(
        server.ask("/subscriptions/hook/dead-letters/retry").expect(200).json(),
        json!({ "retried": 2 })
    );
    server.subscription_with("hook", "dead_letters", 0);
    let mut taken: Vec<String> = serde_json::from_value(words_taken(&receiver, 3)).unwrap();
    // The kill may have come before the last position was stored.
    taken.sort();
    taken.dedup();
    assert_eq!(taken, ["a", "poison1", "poison3"]);
}

#[test]
fn a_letter_that_is_refused_again_stays() {
    let (server, receiver, _) = start(400);
    publish(&server, "poison");
    server.subscription_with("hook", "dead_letters", 1);
    let calls = receiver.calls().len();
    server.ask("/subscriptions/hook/dead-letters/retry").expect(200);
    eventually("the retry", || {
        (receiver.calls().len() > calls && letters(&server)[0]["retrying"] == false).then_some(())
    });
    server.delete("/subscriptions/hook").expect(204);
    server.put("/subscriptions/hook", json!({ "stream": "S" })).expect(201);
    assert_eq!(letters(&server).len(), 0);
}
