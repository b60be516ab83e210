//! Static data that is larger than a request's body, and its old versions.

use serde_json::json;

use crate::support::server::{Server, eventually, send, values};
use crate::support::{gzip, with_prefixes};

const GRAPH: &str = "/graphs?graph=http://example.org/g";

fn turtle(numbers: std::ops::Range<u32>) -> String {
    with_prefixes(&String::from_iter(numbers.map(|n| format!("x:k{n} x:v {n} .\n"))))
}

fn count(server: &Server) -> String {
    server.select("", "SELECT (COUNT(*) AS ?n) { GRAPH x:g { ?s ?p ?o } }").remove(0)
}

#[test]
fn a_graph_larger_than_a_body_is_loaded_replaced_and_joined() {
    let mut server = Server::start("--limit body=64KB,static-data=100KB");
    server.register("q", "CONSTRUCT { :e x:v ?v } WHERE { EVENT ?a { ?x :stream x:s ; x:key ?k } GRAPH x:g { ?k x:v ?v } }").expect(201);
    server.put(GRAPH, turtle(0..120_000)).expect(201);
    server.publish("a1 1 x:key x:k5\na2 2 x:key x:k119999\na3 3 x:key x:k120001");
    server.settled();
    server.crash_and_restart();
    let again =
        server.request("PUT", GRAPH).header("content-type", "text/turtle").header("content-encoding", "gzip");
    send(again.body(gzip(turtle(10..120_002).as_bytes()))).expect(204);
    server.publish("a4 4 x:key x:k5\na5 5 x:key x:k120001");
    server.settled();
    assert_eq!(values(&server.events("q"), "v"), ["5", "119999", "120001"]);
    assert_eq!(count(&server), "119992");

    let changes = server.events("GraphChanges");
    assert_eq!(values(&changes[..1], "addedCount"), ["120000"]);
    let counts = ["removed", "added"].map(|side| values(&changes[1..], side)[0].split(' ').count());
    assert_eq!(counts, [10, 2]);
    server.delete(GRAPH).expect(204);
    server.get(GRAPH).expect(404);
}

#[test]
fn a_load_that_fails_late_changes_nothing() {
    let server = Server::start("--limit body=64KB");
    server.put(GRAPH, turtle(0..10)).expect(201);
    let text = turtle(5..60_000) + "x:k x:v .\n";
    let problem = server.put(GRAPH, &text).refuses(400, "bad-syntax", "body:");
    assert_eq!(problem["line"], text.lines().count());
    let packed = gzip(turtle(5..60_000).as_bytes());
    let cut =
        server.request("PUT", GRAPH).header("content-type", "text/turtle").header("content-encoding", "gzip");
    send(cut.body(packed[..packed.len() - 100].to_vec())).expect(400);
    assert_eq!(count(&server), "10");
    assert_eq!(server.events("GraphChanges").len(), 1);
    let objects = Vec::from_iter((0..5000).map(|n| json!({ "@id": format!("x:k{n}"), "x:v": n })));
    server.post(GRAPH, "application/ld+json", json!(objects).to_string()).refuses(
        413,
        "too-large",
        "send it as Turtle",
    );
}

#[test]
fn a_table_larger_than_a_body_gives_what_it_gives_whole() {
    let table = "k,v\n".to_owned() + &String::from_iter((0..30_000).map(|n| format!("key{n},{}\n", n % 100)));
    let sums = ["", "--limit body=64KB"].map(|arguments| {
        let server = Server::start(arguments);
        server.post(GRAPH, "text/csv", table.clone()).expect(201);
        server.select("", "SELECT (COUNT(DISTINCT ?s) * 10000000 + SUM(?o) AS ?n) { GRAPH x:g { ?s ?p ?o FILTER (isNumeric(?o)) } }")
    });
    assert_eq!(sums, [["300001485000"]; 2]);
}

/// It looks into the folder of one server.
#[test]
fn the_retention_of_the_changes_bounds_the_old_versions() {
    let server = Server::start_single("");
    server.put("/streams/GraphChanges", json!({ "retention": { "bytes": 1 } })).expect(201);
    server.put(GRAPH, with_prefixes("x:k x:v 1 .")).expect(201);
    server.publish("a1 1 x:key x:k");
    server.put(GRAPH, with_prefixes("x:k x:v 2 .")).expect(204);
    let text = with_prefixes("SELECT ?v { EVENT ?a { ?x :stream x:s ; x:key ?k } GRAPH x:g { ?k x:v ?v } }");
    eventually("the first version to go", || {
        let tried = server.post("/try?static=as-of&format=csv", "text/plain", text.clone()).expect(200);
        tried.text.trim_end().ends_with('2').then_some(())
    });
}
