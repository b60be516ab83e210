//! A stored query that no longer compiles, or whose saved state cannot be used, affects no other query.
//!
//! These tests edit the files of one data folder, so their server is never a cluster's node.

use std::path::PathBuf;

use bdpl_event::Digest;
use bdpl_storage::catalog::Table;
use bdpl_storage::{Store, StoreOptions, WriteBatch};
use serde_json::{Value, json};

use crate::support::server::{Server, X_S, eventually, values};

const PAIRS: &str =
    "SELECT ?a { EVENT ?a { ?x :stream x:s ; a x:A } SEQ EVENT ?b { ?y :stream x:s ; a x:B } }";
const OTHERS: &str =
    "SELECT ?a { EVENT ?a { ?x :stream x:t ; a x:A } SEQ EVENT ?b { ?y :stream x:t ; a x:B } }";
const COPY: &str = "SELECT ?b { EVENT ?b { ?y :stream x:s ; a x:B } }";
const ENGINE_MAGIC: &[u8] = b"BDPL engine state\n";

/// It has one result of each query, and `a2` and `c2` wait.
fn started() -> Server {
    let server = Server::start_single("--limit shards=1");
    for (id, text) in [("pairs", PAIRS), ("others", OTHERS), ("copy", COPY)] {
        server.register(id, text).expect(201);
    }
    server.publish("a1 1 a x:A\na2 2 a x:A\nb3 3 a x:B");
    server.publish("c1 1 :stream x:t ; a x:A\nc2 2 :stream x:t ; a x:A\nd3 3 :stream x:t ; a x:B");
    server.settled();
    server
}

fn complete_what_waits(server: &Server) {
    server.publish("b4 4 a x:B\nd4 4 :stream x:t ; a x:B");
    server.settled();
}

fn with_store(server: &Server, change: impl FnOnce(&Store)) {
    let store = Store::open(&server.inside("data/store"), StoreOptions::default()).unwrap();
    change(&store);
    store.close();
}

fn find(bytes: &[u8], wanted: &[u8]) -> Option<usize> {
    bytes.windows(wanted.len()).position(|window| window == wanted)
}

fn only_checkpoint(server: &Server) -> PathBuf {
    let [file] = server.checkpoints().try_into().unwrap();
    file
}

/// Changes the worker's checkpoint as another release might have written it, with sound checksums.
fn change_checkpoint(server: &Server, change: impl FnOnce(&mut [u8])) {
    let mut bytes = std::fs::read(only_checkpoint(server)).unwrap();
    bytes.truncate(bytes.len() - 16);
    change(&mut bytes);
    // The engine's state ends in its digest, and is followed by empty lists of shares and writers, a flag, and an empty list of files.
    let engine = find(&bytes, ENGINE_MAGIC).unwrap()..bytes.len() - 21;
    let digest = Digest::new().bytes(&bytes[engine.clone()]).finish();
    bytes[engine.end..][..16].copy_from_slice(&digest.to_be_bytes());
    bytes.extend(Digest::new().bytes(&bytes).finish().to_be_bytes());
    std::fs::write(only_checkpoint(server), bytes).unwrap();
}

fn replace_in_checkpoint(server: &Server, old: &str, new: &str) {
    change_checkpoint(server, |bytes| {
        let at = find(bytes, old.as_bytes()).unwrap();
        bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
    });
}

fn set_engine_version(server: &Server, version: u8) {
    change_checkpoint(server, |bytes| {
        bytes[find(bytes, ENGINE_MAGIC).unwrap() + ENGINE_MAGIC.len() + 3] = version
    });
}

#[track_caller]
fn assert_suspended(server: &Server, id: &str, reason: &str) {
    let query = server.get(&format!("/queries/{id}")).expect(200).json();
    assert!(
        query["state"] == "suspended" && query["last_error"].as_str().unwrap().contains(reason),
        "{query}"
    );
    server.get("/health").expect(200);
}

fn let_retention_take_the_events(server: &Server) {
    server.send_json("PUT", &format!("/streams/{X_S}"), json!({"retention": {"bytes": 1}})).expect(200);
    eventually("retention", || server.events(X_S).is_empty().then_some(()));
    server.send_json("PUT", &format!("/streams/{X_S}"), json!({"retention": null})).expect(200);
}

#[test]
fn a_saved_query_that_no_longer_compiles_stops_alone_until_it_is_corrected() {
    let mut server = started();
    server.stop();
    replace_in_checkpoint(
        &server,
        "a x:A } SEQ EVENT ?b { ?y :stream x:s",
        "a x:A } QES EVENT ?b { ?y :stream x:s",
    );
    server.launch().unwrap();
    complete_what_waits(&server);
    assert_eq!(values(&server.events("others"), "var/a"), ["c1", "c2"]);
    assert_eq!(values(&server.events("copy"), "var/b"), ["b3", "b4"]);
    assert_suspended(&server, "pairs", "this release cannot compile its text");

    server.stop();
    server.launch().unwrap();
    assert_suspended(&server, "pairs", "this release cannot compile its text");
    server.register("pairs", PAIRS).expect(200);
    server.publish("a5 5 a x:A\nb6 6 a x:B");
    server.settled();
    assert_eq!(values(&server.events("pairs"), "var/a"), ["a1", "a5"]);
}

#[test]
fn a_logged_query_that_no_longer_compiles_stops_alone_and_can_be_shown_and_removed() {
    let mut server = started();
    server.kill();
    with_store(&server, |store| {
        const QUERIES: Table<String, Value> = Table::json("query/", "query");
        let mut record = QUERIES.value(store, "pairs").unwrap().unwrap();
        record["text"] = "SELECT WHEREVER".into();
        store.commit(WriteBatch::default().put(&QUERIES, "broken", &record)).unwrap();
    });
    server.launch().unwrap();
    complete_what_waits(&server);
    assert_eq!(values(&server.events("pairs"), "var/a"), ["a1", "a2"]);
    assert_suspended(&server, "broken", "broken:1:16");
    assert_eq!(server.get("/queries/broken").json()["text"], "SELECT WHEREVER");
    // This query gets a worker of its own, for which the plans of all others are looked at.
    server
        .register(
            "asks",
            "SELECT ?a { EVENT ?a { ?x :stream x:u } SERVICE <http://127.0.0.1:9/> { ?s ?p ?a } }",
        )
        .expect(201);
    server.delete("/queries/broken").expect(204);
    assert!(server.settled().as_array().unwrap().iter().all(|query| query["state"] == "running"));
}

#[test]
fn the_readers_of_a_query_that_stops_still_see_what_it_had_published() {
    let mut server = Server::start_single("--limit shards=1");
    server.register("pairs", PAIRS).expect(201);
    server.register("count", "SELECT (COUNT(*) AS ?n) { EVENT ?p { ?x :stream s:pairs\\#stream } OR EVENT ?c { ?y :stream x:s ; a x:C } }").expect(201);
    server.settled();
    server.stop();
    let checkpoint = std::fs::read(only_checkpoint(&server)).unwrap();
    server.launch().unwrap();
    server.publish("a1 1 a x:A\nb2 2 a x:B");
    server.settled();
    server.kill();
    std::fs::write(only_checkpoint(&server), checkpoint).unwrap();
    replace_in_checkpoint(&server, "} SEQ EVENT", "} QES EVENT");
    server.launch().unwrap();
    server.publish("c3 3 a x:C");
    server.settled();
    assert_eq!(values(&server.events("count"), "var/n"), ["1", "2"]);
}

#[test]
fn a_state_of_another_version_is_made_again_from_the_log() {
    for version in [1, 99] {
        let mut server = started();
        server.stop();
        set_engine_version(&server, version);
        server.launch().unwrap();
        complete_what_waits(&server);
        assert_eq!(values(&server.events("pairs"), "var/a"), ["a1", "a2"]);
        assert_eq!(values(&server.events("others"), "var/a"), ["c1", "c2"]);
        assert_eq!(values(&server.events("copy"), "var/b"), ["b3", "b4"]);
    }
}

#[test]
fn a_query_whose_state_cannot_be_made_again_stops_alone() {
    let changes: [fn(&Server); 2] = [
        |server| set_engine_version(server, 1),
        |server| {
            replace_in_checkpoint(
                server,
                "a x:A } SEQ EVENT ?b { ?y :stream x:s",
                "a x:A } AND EVENT ?b { ?y :stream x:s",
            )
        },
    ];
    for change in changes {
        let mut server = started();
        let_retention_take_the_events(&server);
        server.stop();
        change(&server);
        server.launch().unwrap();
        complete_what_waits(&server);
        assert_suspended(&server, "pairs", "retention has taken events that it needs");
        assert_eq!(values(&server.events("others"), "var/a"), ["c1", "c2"]);
        assert_eq!(values(&server.events("copy"), "var/b"), ["b3", "b4"]);
    }
}

#[test]
fn a_later_releases_state_that_cannot_be_made_again_is_not_destroyed_unasked() {
    let mut server = started();
    let_retention_take_the_events(&server);
    server.stop();
    set_engine_version(&server, 99);
    let refusal = server.launch().unwrap_err();
    assert!(refusal.contains("The query `pairs` would lose what waits in it"), "{refusal}");

    server.arguments = "--accept-damage".to_owned();
    server.launch().unwrap();
    complete_what_waits(&server);
    assert_suspended(&server, "pairs", "retention has taken events that it needs");
    assert_eq!(values(&server.events("others"), "var/a"), ["c1", "c2"]);
}
