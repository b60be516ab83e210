//! Other stores know nothing of permissions, and one user's must not hold up another.

use std::net::TcpListener;

use serde_json::json;

use crate::support::server::{Receiver, Server};
use crate::support::with_prefixes;
use crate::{COPY_OF_ALL, copy_of, numbered};

#[test]
fn only_an_administrator_may_ask_a_partition_directly() {
    let store = Receiver::start();
    let server =
        Server::configured(&format!("[partitions.p]\nquery = '{}'\nstreams = ['Elsewhere']", store.url), "");
    let ada = server.add_user("ada");
    ada.publish(&numbered("Own", [1]));
    for url in [
        store.url.clone(),
        store.url.replace("127.0.0.1", "localhost"),
        store.url.replace("127.0.0.1", "[::ffff:127.0.0.1]"),
    ] {
        let ask = |text: String| ada.post("/sparql", "application/sparql-query", with_prefixes(&text));
        let refusal = "only an administrator may ask a partition directly";
        ask(format!("ASK {{ SERVICE <{url}> {{ ?s ?p ?o }} }}")).refuses(
            403,
            "outbound-not-allowed",
            refusal,
        );
        assert!(
            ask(format!("ASK {{ VALUES ?url {{ <{url}> }} SERVICE ?url {{ ?s ?p ?o }} }}")).status >= 400
        );
        ada.register("q", &format!("SELECT * {{ EVENT ?a {{ ?x x:n 1 }} SERVICE <{url}> {{ ?s ?p ?o }} }}"))
            .refuses(403, "outbound-not-allowed", refusal);
        ada.put("/subscriptions/s", json!({ "stream": "Own", "callback": url })).refuses(
            403,
            "outbound-not-allowed",
            refusal,
        );
    }
    assert!(store.calls().iter().all(|call| !call.body.contains("bdpl_call")));
    ada.put("/streams/Elsewhere", "{}").refuses(403, "forbidden", "`write`");

    // What a partition has answered is for the administrator.
    server.grant("ada Elsewhere read");
    let ask = with_prefixes("ASK { ?x :stream s:Elsewhere\\#stream }");
    server.post("/sparql", "application/sparql-query", ask.clone()).refuses(
        503,
        "remote-failure",
        "the partition `p`",
    );
    ada.post("/sparql", "application/sparql-query", ask).refuses(
        503,
        "remote-failure",
        "a partition that may hold",
    );
    ada.register("q", "SELECT * { EVENT ?a { ?x x:n 1 } GRAPH ?g { ?y :stream s:Elsewhere\\#stream } }")
        .expect(201);
    assert_eq!(
        [&ada, &server.api].map(|user| user.get("/queries/q").text.contains("sent to the partition")),
        [false, true]
    );
}

#[test]
fn one_users_dead_service_stalls_no_other_users_query() {
    let (server, dead) = (Server::start(""), Receiver::start());
    dead.status.store(500, std::sync::atomic::Ordering::Relaxed);
    let [ada, eve] = ["ada", "eve"].map(|name| server.add_user(name));
    ada.publish(&numbered("Bank", [1]));
    ada.register("copy", &copy_of("Bank")).expect(201);
    server.register("all", COPY_OF_ALL).expect(201);
    // As far as its text tells, it may write to any stream.
    let evil = format!(
        "CONSTRUCT {{ :e :stream ?s }} {{ EVENT ?a {{ ?x x:n ?n }} SERVICE <{}> {{ ?s ?p ?n }} }}",
        dead.url
    );
    eve.register("evil", &evil).expect(201);
    eve.publish(&numbered("Own", [2]));
    server.stalled("evil");
    assert!(eve.get("/queries/evil").json()["last_error"].as_str().unwrap().starts_with("the SERVICE"));
    let mut copies =
        ["copy", "all"].map(|stream| server.follow(&format!("/streams/{stream}/events"), None).unwrap());
    ada.publish(&numbered("Bank", [3]));
    assert!(copies.iter_mut().all(|events| events.next().is_some()));

    // All her services share one lane, so she cannot use the lanes up.
    let listeners: Vec<TcpListener> = (0..130).map(|_| TcpListener::bind("127.0.0.1:0").unwrap()).collect();
    for address in listeners.iter().map(|listener| listener.local_addr().unwrap()) {
        let text =
            format!("SELECT * {{ EVENT ?a {{ ?x x:never 1 }} SERVICE <http://{address}/> {{ ?s ?p ?o }} }}");
        eve.register(&format!("q{}", address.port()), &text).expect(201);
    }
}

#[test]
fn an_update_that_waits_for_a_service_keeps_no_other_change_waiting() {
    let (server, silent) = (Server::start("").asked_alone(), Receiver::start());
    silent.status.store(0, std::sync::atomic::Ordering::Relaxed);
    let [ada, eve] = ["ada", "eve"].map(|name| server.add_user(name));
    let text = with_prefixes(&format!(
        "INSERT {{ GRAPH x:eves {{ ?s ?p ?o }} }} WHERE {{ SERVICE <{}> {{ ?s ?p ?o }} }}",
        silent.url
    ));
    let request =
        eve.request("POST", "/sparql").header("content-type", "application/sparql-update").body(text);
    std::thread::spawn(move || request.send());
    crate::support::server::eventually("the call", || silent.calls().pop());
    ada.put_graph("adas", "x:a x:n 0 .").expect(201);
    assert_eq!(server.metric("sparql_running"), 1);

    // Those that touch one graph still take turns.
    let count = "DELETE { GRAPH x:adas { x:a x:n ?n } } INSERT { GRAPH x:adas { x:a x:n ?m } } WHERE { GRAPH x:adas { x:a x:n ?n } BIND (?n + 1 AS ?m) }";
    std::thread::scope(|scope| {
        (0..4).for_each(|_| _ = scope.spawn(|| (0..25).for_each(|_| _ = ada.update(count).expect(204))))
    });
    assert_eq!(ada.select("", "SELECT ?n { x:a x:n ?n }"), ["100"]);
}
