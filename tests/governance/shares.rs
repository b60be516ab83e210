//! What one user's queries cost is theirs alone.

use serde_json::{Value, json};

use crate::support::server::{Api, Server, eventually, values};
use crate::{copy_of, numbered, results};

const PAIRS: &str = "CONSTRUCT { :e x:n ?n } WHERE {
    EVENT ?a { ?x :stream s:A\\#stream ; x:n ?n } SEQ EVENT ?b { ?y :stream s:B\\#stream ; x:m ?n } }";

fn when_it_is(owner: &Api, id: &str, state: &str) -> Value {
    eventually(state, || {
        Some(owner.get(&format!("/queries/{id}")).json()).filter(|query| query["state"] == state)
    })
}

/// Ada's query `pairs` is paused, with all of stream B before it.
fn with_a_paused_query() -> (Server, Api) {
    let server = Server::start("--limit state=50KB");
    let ada = server.add_user_with(json!({ "name": "ada", "quota": { "state": 40_000 } }));
    ada.publish(&numbered("B", [0]));
    ada.publish(&numbered("A", [0]));
    ada.register("pairs", PAIRS).expect(201);
    ada.register("copy", &copy_of("A")).expect(201);
    ada.publish(&numbered("A", 1..=3000));
    let query = when_it_is(&ada, "pairs", "paused");
    assert!(query["last_error"].as_str().unwrap().contains("quota of 40000 bytes"), "{query:#}");
    ada.publish(&String::from_iter(
        (1..=3000).map(|n| format!("m{n} {} :stream s:B\\#stream ; x:m {n}\n", 3000 + n)),
    ));
    (server, ada)
}

#[test]
fn a_query_past_its_owners_quota_is_paused_and_goes_on_with_its_state_once_that_is_raised() {
    let (mut server, ada) = with_a_paused_query();
    ada.publish(&numbered("A", [7000]));
    eventually("her other query", || (ada.events("copy").len() == 3001).then_some(()));
    assert_eq!(ada.events("pairs").len(), 0);
    let health = eventually("the report", || {
        Some(server.get("/health").json()).filter(|health| health["paused_queries"] == 1)
    });
    assert_eq!(health["status"], "degraded");

    server.crash_and_restart();
    let ada = server.with_token(&ada.token);
    when_it_is(&ada, "pairs", "paused");
    server.put("/users/ada", json!({ "quota": { "state": 100_000_000 } })).expect(200);
    when_it_is(&ada, "pairs", "running");
    assert_eq!(results(&server, "pairs", "n"), Vec::from_iter((1..=3000).map(|n| n.to_string())));
    assert_eq!(results(&server, "copy", "n").len(), 3001);
    eventually("the report", || (server.get("/health").json()["status"] == "ok").then_some(()));
}

#[test]
fn a_paused_query_can_be_removed() {
    let (server, ada) = with_a_paused_query();
    ada.delete("/queries/pairs").expect(204);
    server.settled();
    eventually("the report", || (server.get("/health").json()["status"] == "ok").then_some(()));
    ada.register("pairs", &copy_of("A")).expect(201);
    ada.publish(&numbered("A", [7000]));
    assert_eq!(results(&server, "pairs", "n").last().unwrap(), "7000");
}

/// It reads the log of one server.
#[test]
fn a_costly_query_gets_a_worker_of_its_own_and_loses_nothing_by_the_move_or_a_kill() {
    const COSTLY: &str = "CONSTRUCT { :e x:n ?m } WHERE {
        EVENT ?a { ?x :stream s:A\\#stream ; x:n ?n } SEQ EVENT ?b { ?y :stream s:A\\#stream ; x:n ?m }
        FILTER (SHA512(CONCAT(STR(?n + 1), 'x')) = SHA512(CONCAT(STR(?m), 'x'))) } POLICY all";
    let mut server = Server::start_single("");
    let ada = server.add_user("ada");
    ada.publish(&numbered("A", [0]));
    ada.register("costly", COSTLY).expect(201);
    ada.register("copy", &copy_of("A")).expect(201);
    let mut count = 0;
    while !server.log().contains("a worker of its own") {
        assert!(count < 20_000, "the query has not been set apart");
        ada.publish(&numbered("A", count + 1..=count + 500));
        count += 500;
        eventually("the other query", || (ada.events("copy").len() == count as usize).then_some(()));
    }
    server.crash_and_restart();
    let expected = |first: u32| Vec::from_iter((first..=count).map(|n| n.to_string()));
    assert_eq!(results(&server, "costly", "n"), expected(2));
    assert_eq!(values(&server.events("copy"), "n"), expected(1));
    assert!(server.get("/queries/costly").json()["cpu_seconds"].is_number());
}
