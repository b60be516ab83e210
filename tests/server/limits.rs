//! Each limit, just below and just above, on a server whose memory is capped.

use std::io::{Read, Write};
use std::net::TcpStream;

use serde_json::json;

use crate::support::server::{Server, escape, eventually, send};
use crate::support::{gzip, timeline, with_prefixes};

const ENDLESS: &str = "{ ?a ?b ?c . ?d ?e ?f . ?g ?h ?i . ?j ?k ?l }";

/// The cap is on all writable memory that the process has mapped, its threads' stacks included.
fn capped(arguments: &str) -> Server {
    let mut server = Server::new(arguments);
    server.wrapper = Some("ulimit -d 1000000; exec \"$@\"".to_owned());
    server.launch().unwrap();
    server
}

fn with_events(arguments: &str) -> Server {
    let server = capped(arguments);
    server.publish(&(0..1000).map(|n| format!("a{n} {n} x:v {n}\n")).collect::<String>());
    server
}

fn assert_serves_others(server: &Server) {
    server.get("/health").expect(200);
    server.post("/streams/Other/events", "text/turtle", "[] <x:v> 1 .").expect(200);
    assert!(!server.events("Other").is_empty());
}

fn socket(server: &Server, head: &str) -> TcpStream {
    let mut socket = TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap();
    write!(socket, "{head}\r\nHost: test\r\nAuthorization: Bearer {}\r\n\r\n", server.token).unwrap();
    socket
}

#[test]
fn a_body_may_have_16_mb_however_it_is_sent() {
    let server = capped("");
    let body = |length: usize| {
        let events = (0..).map(|n| format!("<x:{length}-{n}> {{ <x:e> <x:v> '{}' }}\n", "x".repeat(1000)));
        let mut text: String = events.take(length / 1100).collect();
        text += &" ".repeat(length - text.len());
        text.into_bytes()
    };
    let post = || server.request("POST", "/streams/s/events").header("content-type", "application/trig");
    for (length, status) in [(16 << 20, 200), ((16 << 20) + 1, 413)] {
        send(post().body(body(length))).expect(status);
        send(post().body(reqwest::blocking::Body::new(std::io::Cursor::new(body(length))))).expect(status);
        send(post().header("content-encoding", "gzip").body(gzip(&body(length)))).expect(status);
    }
    let bomb = gzip(&vec![b' '; 8 << 20]).repeat(300);
    send(post().header("content-encoding", "gzip").body(bomb)).refuses(413, "too-large", "limit `body`");
    send(post().header("content-encoding", "gzip").body(gzip(&body(9000))[..50].to_vec())).refuses(
        400,
        "bad-syntax",
        "gzip",
    );

    // So is a short text that stands for a very long one.
    let names: String = (0..100_000).map(|n| format!("p:{n} {{ p:{n} <x:v> 1 }}\n")).collect();
    let expanding = format!("PREFIX p: <x:{}> {names}", "x".repeat(200_000));
    send(post().body(expanding.clone())).refuses(413, "too-large", "IRIs in full");
    server.post("/graphs", "application/trig", expanding.clone()).refuses(413, "too-large", "IRIs in full");
    server.update(&format!("PREFIX p: <x:{}> INSERT DATA {{ p:a p:b p:c }}", "x".repeat(511))).refuses(
        400,
        "bad-query",
        "512 bytes",
    );
    assert_serves_others(&server);
}

#[test]
fn an_event_may_have_1_mb_and_a_query_64_kb() {
    let server = capped("");
    let event = |bytes: usize| {
        server.post("/streams/s/events", "text/turtle", format!("<x:e> <x:v> '{}' .", "x".repeat(bytes - 6)))
    };
    event(1 << 20).expect(200);
    event((1 << 20) + 1).refuses(413, "too-large", "1048576 bytes");
    for (path, text) in [
        ("/queries", "SELECT * { EVENT ?a { } }"),
        ("/try", "SELECT * { EVENT ?a { } }"),
        ("/sparql", "ASK { }"),
    ] {
        let sized = |bytes: usize| {
            server.post(path, "application/sparql-query", text.to_owned() + &" ".repeat(bytes - text.len()))
        };
        assert!(sized(64 << 10).status < 300);
        sized((64 << 10) + 1).refuses(400, "bad-query", "longer than the limit");
        let nested = |depth: usize| {
            server.post(
                path,
                "application/sparql-query",
                text.replace("{ }", &format!("{}{}", "{".repeat(depth), "}".repeat(depth))),
            )
        };
        assert!(nested(31).status < 300);
        nested(10_000).refuses(400, "bad-query", "nested more than 32 deep");
    }
}

#[test]
fn what_can_be_made_is_counted() {
    let server = capped("--limit streams=2,queries=2,subscriptions=2");
    for (n, status) in [(1, 201), (2, 201), (3, 422), (2, 200)] {
        server.register(&format!("q{n}"), "SELECT * { EVENT ?a { ?x :stream x:none } }").expect(status);
        server.put(&format!("/subscriptions/s{n}"), json!({"stream": "s"})).expect(status);
        server
            .post(&format!("/streams/s{n}/events"), "text/turtle", "[] <x:v> 1 .")
            .expect(status.max(201) - u16::from(status < 400));
    }
    server.delete("/streams/s1").expect(204);
    server.post("/streams/s3/events", "text/turtle", "[] <x:v> 1 .").expect(200);
}

#[test]
fn slow_and_numerous_clients_are_bounded() {
    let server = capped("--limit client-seconds=1");
    let mut answer = String::new();
    socket(&server, "POST /events HTTP/1.1\r\nContent-Length: 10").read_to_string(&mut answer).unwrap();
    assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("client-seconds"), "{answer}");
    assert_eq!(
        TcpStream::connect(server.url.strip_prefix("http://").unwrap()).unwrap().read(&mut [0]).unwrap(),
        0
    );

    let server = capped("--limit connections=3").asked_alone();
    let streams = [(); 3].map(|()| server.follow("/streams/s/events", None).unwrap());
    server.get("/health").refuses(503, "unavailable", "connections");
    drop(streams);
    eventually("room for a connection", || (server.get("/health").status == 200).then_some(()));

    let server = capped("--limit body=1MB,bodies=4MB").asked_alone();
    let other = server.add_user_with(serde_json::json!({ "name": "other" }));
    let hoard = |()| {
        let mut socket = socket(&server, "POST /events HTTP/1.1\r\nContent-Length: 1048576");
        socket.write_all(&vec![b' '; (1 << 20) - 1]).map(|()| socket).unwrap()
    };
    let hoarders = [(); 2].map(hoard);
    eventually("the bodies to be read", || (server.metric("http_body_bytes") == 2 << 20).then_some(()));
    let publish =
        || server.post("/streams/s/events", "text/turtle", format!("[] <x:v> '{}' .", "x".repeat(1_000_000)));
    let refusal = publish();
    assert_eq!(refusal.header("retry-after"), "1");
    refusal.refuses(429, "busy", "bodies");
    other.post("/streams/own/events", "text/turtle", "[] <x:v> 1 .").expect(200);
    drop(hoarders);
    eventually("room for a body", || (publish().status == 200).then_some(()));
}

#[test]
fn a_query_that_loops_on_its_own_output_is_cut() {
    let server = capped("");
    let feeding = "CONSTRUCT { :e :stream x:s ; x:n 1 } WHERE { EVENT ?a { ?x :stream x:s ; x:n 1 } }";
    server.register("one", feeding).expect(201);
    server.publish("a1 1 x:n 1");
    let query = &server.settled()[0];
    assert!(
        query["results"] == 32
            && query["state"] == "running"
            && query["last_error"].as_str().unwrap().contains("was cut"),
        "{query}"
    );
    // Two of them double the events with each step.
    server.register("two", feeding).expect(201);
    server.publish("a2 2 x:n 1");
    assert_serves_others(&server);
    let queries = server.settled();
    assert!(queries.to_string().contains("more than the limit of 10000 events"), "{queries}");
    assert!(queries.as_array().unwrap().iter().all(|query| query["state"] == "running"), "{queries}");
}

#[test]
fn a_cross_product_ends_at_a_limit_while_others_are_served() {
    let server = with_events("--limit sparql-result=8MB,sparql-memory=64MB,sparql-seconds=100");
    let ask = |parameters: &str, text: String| {
        server.post(&format!("/sparql?{parameters}"), "application/sparql-query", with_prefixes(&text))
    };
    ask("", format!("SELECT * {ENDLESS}")).refuses(422, "over-limit", "sparql-result");
    let empty_rows = "{ {} UNION {} } ".repeat(40);
    for greedy in [
        format!("SELECT ?a {ENDLESS} ORDER BY ?l LIMIT 1"),
        format!("SELECT (COUNT(DISTINCT *) AS ?n) {ENDLESS}"),
        format!("SELECT (COUNT(*) AS ?n) {ENDLESS} GROUP BY ?c ?f ?i ?l"),
        format!("SELECT (GROUP_CONCAT(?k) AS ?all) {ENDLESS}"),
        format!("SELECT * {{ {empty_rows} }} ORDER BY RAND()"),
    ] {
        std::thread::scope(|scope| {
            let running = scope.spawn(|| ask("", greedy));
            assert_serves_others(&server);
            running.join().unwrap().refuses(422, "over-limit", "sparql-memory");
        });
    }
    server.update(&format!("INSERT {{ [] x:v ?c }} WHERE {ENDLESS}")).refuses(
        422,
        "over-limit",
        "sparql-memory",
    );
    ask("timeout=0.2", format!("SELECT (COUNT(*) AS ?n) {ENDLESS}")).refuses(
        503,
        "timeout",
        "after 0.2 seconds",
    );
    assert_eq!(server.select("", &format!("SELECT ?a {ENDLESS} LIMIT 1")).len(), 1);
    assert_eq!(server.metric("sparql_running"), 0);
}

#[test]
fn a_query_is_cancelled_when_its_client_leaves_or_the_server_stops() {
    let mut server = with_events("--limit sparql-seconds=100000,sparql-requests=2").asked_alone();
    let head =
        format!("GET /sparql?query={} HTTP/1.1", escape(&format!("SELECT (COUNT(*) AS ?n) {ENDLESS}")));
    let running = |server: &Server, count| {
        eventually("the number of requests", || (server.metric("sparql_running") == count).then_some(()))
    };
    let first = socket(&server, &head);
    running(&server, 1);
    server.get("/sparql?query=ASK {}").expect(200);
    let mut second = socket(&server, &head);
    running(&server, 2);
    server.get("/sparql?query=ASK {}&timeout=0.1").refuses(429, "busy", "sparql-requests");
    server.post("/events", "application/trig", timeline("b 1 x:v 1")).expect(200);
    drop(first);
    running(&server, 1);
    server.stop();
    let mut answer = String::new();
    second.read_to_string(&mut answer).unwrap();
    assert!(answer.contains("the server is stopping"), "{answer}");
}

#[test]
fn results_do_not_pass_the_limit_on_streams() {
    let server = Server::start("--limit streams=5");
    let text = "CONSTRUCT { :e :stream ?to ; x:n 1 } WHERE { EVENT ?a { ?x :stream x:s ; x:to ?to } }";
    server.register("q", text).expect(201);
    server.publish(&String::from_iter((0..20).map(|n| format!("a{n} {n} x:to s:to{}\\#stream\n", n % 10))));
    server.settled();
    let counts = Vec::from_iter((0..10).map(|n| server.events(&format!("to{n}")).len()));
    assert_eq!(counts, [2, 2, 2, 2, 0, 0, 0, 0, 0, 0]);
    let query = server.get("/queries/q").json();
    assert!(query["last_error"].as_str().unwrap().contains("5 streams already"), "{query}");
}

#[test]
fn a_json_object_with_too_many_values_is_refused_before_it_is_expanded() {
    let server = Server::start("");
    let body = format!(r#"{{"@context":{{"k":"http://example.org/k"}},"k":[{}1]}}"#, "1,".repeat(2_000_000));
    for path in ["/streams/A/events", "/graphs?default"] {
        server.post(path, "application/ld+json", body.clone()).refuses(413, "too-large", "values");
    }
}

#[test]
fn responses_that_a_user_does_not_read_hold_up_only_that_user() {
    let server = Server::start("--limit responses=64MB").asked_alone();
    let ada = server.add_user("ada");
    let long = "p".repeat(4000);
    ada.publish(&String::from_iter(
        (0..2000).map(|n| format!("a{n} {n} :stream s:A\\#stream ; x:v '{n}{long}'\n")),
    ));
    let path = "/streams/A/events?limit=10000";
    let unread = ada.request("GET", path).header("accept-encoding", "identity").send().unwrap();
    assert_eq!(ada.get(path).refuses(429, "busy", "waiting to be read")["limit"], "responses");
    server.get(path).expect(200);
    drop(unread);
    ada.get(path).expect(200);
}

#[test]
fn many_queries_with_state_on_disk_leave_files_for_the_rest() {
    let mut server = Server::new("--limit state=100KB");
    server.wrapper = Some("ulimit -n 512; exec \"$@\"".to_owned());
    server.launch().unwrap();
    let post = |server: &Server, column: &str, day: u8| {
        let rows = String::from_iter((0..400).map(|n| format!("2024-01-0{day},{n}\n")));
        server.post("/streams/s/events", "text/csv", format!("time,{column}\n{rows}")).expect(200);
    };
    let block = |name: &str| format!("EVENT ?{name} {{ [] :stream s:s\\#stream ; x:{name} ?n }}");
    for number in 0..400 {
        let text =
            format!("SELECT ?n {{ {} SEQ {} FILTER (?n = {number} || ?a = ?b) }}", block("a"), block("b"));
        server.register(&format!("q{number}"), &text).expect(201);
    }
    post(&server, "a", 1);
    server.settled();
    server.crash_and_restart();
    post(&server, "b", 2);
    server.settled();
    assert_eq!(server.get("/health").json()["status"], "ok");
    eventually("the results", || ["q0", "q399"].iter().all(|id| server.events(id).len() == 1).then_some(()));
}
