//! A revocation holds from the moment that it is answered.

use std::io::Read;

use serde_json::json;

use crate::support::server::{Api, Receiver, Server, eventually, parse, values};
use crate::{COPY_OF_ALL, assert_suspended, copy_of, numbered, results};

fn with_reader(rule: &str) -> (Server, Api) {
    let server = Server::start("");
    let ada = server.add_user_with(json!({ "name": "ada", "groups": ["team"] }));
    server.grant(rule);
    (server, ada)
}

#[test]
fn it_ends_a_connection_stops_a_webhook_and_a_queue_and_suspends_a_query() {
    let ((server, ada), receiver) = (with_reader("ada S subscribe"), Receiver::start());
    let mut live =
        ada.request("GET", "/streams/S/events").header("accept", "text/event-stream").send().unwrap();
    let mut seen = ada.follow("/streams/S/events", None).unwrap();
    ada.put("/subscriptions/hook", json!({ "stream": "S", "callback": receiver.url })).expect(201);
    ada.put("/subscriptions/queue", json!({ "stream": "S" })).expect(201);
    ada.register("copy", &copy_of("S")).expect(201);
    server.publish(&numbered("S", [1]));
    assert_eq!(values(&parse(&seen.next().unwrap().1), "n"), ["1"]);
    receiver.taken(1);

    server.revoke("ada S subscribe");
    // It ends with no event to wake it.
    let mut text = String::new();
    live.read_to_string(&mut text).unwrap();
    assert!(
        text.contains("event: error") && text.contains("`ada` has no `subscribe` permission on the stream S"),
        "{text}"
    );
    server.publish(&numbered("S", [2]));
    assert!(seen.all(|(_, data)| data.contains("forbidden")));
    assert_suspended(&server, &ada, "copy", "`ada` has no `subscribe` permission on the stream S");
    ada.get("/subscriptions/queue/messages").refuses(403, "forbidden", "no `subscribe` permission");
    let hook = ada.get("/subscriptions/hook").json();
    assert!(
        hook["lag"].is_null() && hook["last_error"].as_str().unwrap().contains("deliveries have stopped"),
        "{hook}"
    );
    println!(
        "{}\n{:#}\n{}",
        text.lines().rfind(|line| line.starts_with("data")).unwrap(),
        ada.get("/queries").json(),
        hook["last_error"]
    );

    // What came in between is history, for which `subscribe` is not enough.
    server.grant("ada S subscribe");
    ada.register("copy", &copy_of("S")).expect(200);
    server.publish(&numbered("S", [3]));
    let bodies: String = receiver.taken(2).into_iter().map(|call| call.body).collect();
    assert_eq!(values(&parse(&bodies), "n"), ["1", "3"]);
    assert_eq!(values(&ada.get("/subscriptions/queue/messages").events(), "n"), ["3"]);
    assert_eq!(results(&server, "copy", "n"), ["1", "3"]);
}

#[test]
fn with_read_given_back_a_subscription_misses_nothing() {
    let ((server, ada), receiver) = (with_reader("ada S read"), Receiver::start());
    ada.put("/subscriptions/hook", json!({ "stream": "S", "callback": receiver.url })).expect(201);
    server.revoke("ada S read");
    server.publish(&numbered("S", [1, 2]));
    assert!(receiver.calls().is_empty());
    server.grant("ada S read");
    assert_eq!(receiver.taken(2).len(), 2);
}

#[test]
fn a_queue_that_went_back_loses_its_history_with_read() {
    let (server, ada) = with_reader("ada S read subscribe");
    server.publish(&numbered("S", [1]));
    ada.put("/subscriptions/queue", json!({ "stream": "S", "after": 0 })).expect(201);
    server.revoke("ada S read");
    server.publish(&numbered("S", [2]));
    assert_eq!(values(&ada.get("/subscriptions/queue/messages").events(), "n"), ["2"]);
    ada.put("/subscriptions/queue", json!({ "after": 0 })).refuses(403, "forbidden", "`read`");
}

#[test]
fn each_way_of_losing_access_ends_a_connection() {
    let ways: [fn(&Server, &Api); 5] = [
        |server, _| _ = server.put("/users/ada", json!({ "groups": [] })).expect(200),
        |server, _| _ = server.put("/users/ada", json!({ "disabled": true })).expect(200),
        |server, _| _ = server.delete("/users/ada").expect(204),
        |server, _| _ = server.delete("/users/ada/tokens").expect(204),
        |_, ada| {
            _ = ada.send_json("POST", &format!("/tokens/{}/rotate", &ada.token[5..21]), json!({})).expect(201)
        },
    ];
    for lose in ways {
        let (server, ada) = with_reader("group:team S read");
        let connections = ["", "?filter=?x%20?p%201"]
            .map(|filter| ada.follow(&format!("/streams/S/events{filter}"), None).unwrap());
        lose(&server, &ada);
        assert_eq!(connections.map(Iterator::count), [1, 1]);
    }
}

#[test]
fn a_query_is_suspended_for_each_thing_that_it_names() {
    let (server, ada) = with_reader("ada In subscribe");
    server.put_graph("g", "x:a x:p 1 .").expect(201);
    let queries = [
        (
            "Past read",
            "SELECT * { EVENT ?a { ?x :stream s:In\\#stream } GRAPH ?g { ?y :stream s:Past\\#stream } }",
            "`read` permission on the stream Past",
        ),
        (
            "x:g read",
            "SELECT * { EVENT ?a { ?x :stream s:In\\#stream } GRAPH x:g { ?s ?p ?o } }",
            "`read` permission on <http://example.org/g>",
        ),
        (
            "Out notify",
            "CONSTRUCT { :e :stream s:Out\\#stream } { EVENT ?a { ?x :stream s:In\\#stream } }",
            "`notify` permission on the stream Out",
        ),
    ];
    for (number, (rule, text, reason)) in queries.into_iter().enumerate() {
        server.grant(&format!("ada {rule}"));
        ada.register(&format!("q{number}"), text).expect(201);
        server.revoke(&format!("ada {rule}"));
        assert_suspended(&server, &ada, &format!("q{number}"), reason);
        ada.register(&format!("q{number}"), text).refuses(403, "forbidden", reason);
    }
}

#[test]
fn a_query_that_names_no_stream_follows_each_grant_and_revocation() {
    let (server, ada) = with_reader("ada A subscribe");
    ada.register("all", COPY_OF_ALL).expect(201);
    let both = |n| server.publish(&(numbered("A", [n]) + &numbered("B", [n + 10])));
    both(1);
    server.grant("ada B subscribe");
    both(2);
    server.revoke("ada A subscribe");
    both(3);
    assert_eq!(results(&server, "all", "m"), ["1", "2", "12", "13"]);
}

#[test]
fn a_run_over_stored_events_ends_with_it() {
    let (server, ada) = with_reader("ada S read subscribe");
    server.publish(&numbered("S", 0..3000));
    // It is slow enough to be under way for minutes.
    let slow = "SELECT ?n { EVENT ?a { ?x :stream s:S\\#stream ; x:n ?n } \
                { SELECT (COUNT(*) AS ?c) { GRAPH ?g { ?y :stream s:S\\#stream ; x:n ?m FILTER (?m < 30) } GRAPH ?h { ?z :stream s:S\\#stream } } } }";
    ada.register("slow?since=2020-01-01T00:00:00Z", slow).expect(201);
    eventually("a result", || (ada.get("/streams/slow").status == 200).then_some(()));
    // What a stranger gives and takes is nothing to it.
    let eve = server.add_user("eve");
    eve.publish(&numbered("Junk", [1]));
    eve.grant("everyone Junk read");
    eve.revoke("everyone Junk read");
    assert_eq!(ada.get("/queries/slow").json()["state"], "catching-up");
    server.revoke("ada S read");
    assert_suspended(&server, &ada, "slow", "no `read` permission on the stream S");
    assert!(server.events("slow").len() < 3000);
}

#[test]
fn a_removed_user_leaves_nothing_to_the_next_of_its_name() {
    let (server, ada) = with_reader("ada S read");
    ada.publish(&numbered("Own", [1]));
    ada.register("copy", &copy_of("S")).expect(201);
    ada.put("/subscriptions/queue", json!({ "stream": "S" })).expect(201);
    server.delete("/users/ada").expect(204);
    assert_eq!((server.get("/queries").json(), server.get("/subscriptions").json()), (json!([]), json!([])));
    let next = server.add_user("ada");
    ada.get("/me").refuses(401, "unauthorized", "not valid");
    assert_eq!((next.get("/permissions").json(), next.get("/streams/Own/events").status), (json!([]), 403));
    assert_eq!(server.get("/streams/Own").json()["owner"], "admin");
}

#[test]
fn nor_does_an_administrator_who_removes_itself() {
    let server = Server::start("");
    let root = server.add_user_with(json!({ "name": "root", "groups": ["administrators"] }));
    root.register("copy", &copy_of("S")).expect(201);
    root.delete("/users/root").expect(204);
    assert_eq!(server.get("/queries").json(), json!([]));
}
