//! No user can put words in another's stream, or learn of it by way of ids.

use serde_json::json;

use crate::support::server::{Api, Server, values};
use crate::support::{timeline, with_prefixes};
use crate::{copy_of, numbered, results};

fn two_teams(arguments: &str) -> (Server, Api, Api) {
    let server = Server::start(arguments);
    let [ada, eve] = ["ada", "eve"].map(|name| server.add_user(name));
    ada.publish(&numbered("Bank", [1]));
    (server, ada, eve)
}

#[test]
fn nothing_that_a_user_writes_can_name_anothers_stream() {
    let (server, ada, eve) = two_teams("");
    server.grant("eve Bank read");
    ada.register("copy", &copy_of("Bank")).expect(201);
    let publish = |path: &str, text: &str| eve.post(path, "application/trig", with_prefixes(text));
    publish("/streams/Own/events", "[] :stream s:Bank\\#stream .").refuses(422, "wrong-stream", "Bank");
    let inside = "e:f { e:f\\#event :stream s:Own\\#stream . x:fake :stream s:Bank\\#stream ; x:n 666 }";
    publish("/events", inside).refuses(403, "forbidden", "names another stream");
    publish("/events", "e:a { e:a :stream s:Own\\#stream } e:b { e:b :stream s:Bank\\#stream }").refuses(
        403,
        "forbidden",
        "Bank",
    );
    assert_eq!(eve.get("/permissions?stream=Own").json(), json!([]), "a refusal claims nothing");
    for stream in ["Audit", "GraphChanges"] {
        publish(&format!("/streams/{stream}/events"), "[] x:n 1 .").refuses(
            403,
            "forbidden",
            "only the server",
        );
    }
    publish("/streams/Own/events", "<urn:bdpl:twin:1> { x:a x:n 1 }").refuses(
        400,
        "bad-request",
        "only the server",
    );
    eve.put_graph("fake", "x:fake :stream s:Bank\\#stream ; x:n 666 .").refuses(
        403,
        "forbidden",
        "pass for an event",
    );
    eve.update("INSERT { GRAPH x:fake { ?x ?p ?o } } WHERE { ?x ?p ?o ; x:n 1 }").refuses(
        403,
        "forbidden",
        "pass for an event",
    );

    eve.publish(&numbered("Own", [1]));
    let on_own = "WHERE { EVENT ?a { ?x :stream s:Own\\#stream ; x:to ?to ; x:by ?by } }";
    eve.register("variable", &format!("CONSTRUCT {{ :e :stream ?to ; x:n 666 }} {on_own}")).expect(201);
    eve.register("inside", &format!("CONSTRUCT {{ :e x:k 1 . x:fake ?by ?to ; x:n 666 }} {on_own}"))
        .expect(201);
    for (n, to) in ["Bank", "Audit", "Unclaimed", "Own"].iter().enumerate() {
        eve.publish(&format!("to{n} 5 :stream s:Own\\#stream ; x:to s:{to}\\#stream ; x:by :stream"));
    }
    assert_eq!([results(&server, "Bank", "n"), results(&server, "copy", "n")], [vec!["1"], vec![]]);
    for id in ["variable", "inside"] {
        let query = eve.get(&format!("/queries/{id}")).json();
        assert_eq!(
            (&query["state"], &query["results"], &query["left_out"]),
            (&json!("running"), &json!(1), &json!(3)),
            "{query:#}"
        );
        assert!(
            query["last_error"]
                .as_str()
                .unwrap()
                .contains("`eve` has no `notify` permission on the stream Unclaimed")
        );
    }
}

#[test]
fn an_id_in_a_hidden_stream_is_as_good_as_unused() {
    let (mut server, ada, eve) = two_teams("--limit segment=8");
    let send = |user: &Api, line: &str| user.post("/events", "application/trig", timeline(line));
    let counts = |user: &Api, line: &str| {
        let answer = send(user, line).expect(200).json();
        [answer["accepted"].as_u64().unwrap(), answer["duplicates"].as_u64().unwrap()]
    };
    let (hers, squatted, later) = (
        "Bank1 1 :stream s:Own\\#stream ; x:n 666",
        "Bank2 1 :stream s:Own\\#stream ; x:n 667",
        numbered("Bank", [2]),
    );
    assert_eq!([counts(&eve, hers), counts(&eve, squatted), counts(&ada, &later)], [[1, 0]; 3]);
    // In the open segment, across two, and on the disk.
    for round in 0..3 {
        let [ada, eve] = [&ada, &eve].map(|user| server.with_token(&user.token));
        assert_eq!(
            [counts(&eve, hers), counts(&ada, &later), counts(&ada, &numbered("Bank", [1]))],
            [[0, 1]; 3]
        );
        send(&eve, "Bank1 1 :stream s:Own\\#stream ; x:n 0").refuses(409, "conflict", "Bank1");
        send(&eve, "Bank1 1 :stream s:Second\\#stream ; x:n 0").refuses(409, "conflict", "Bank1");
        let by_name = "SELECT ?n { VALUES ?g { e:Bank1 e:Bank2 } GRAPH ?g { ?x x:n ?n } } ORDER BY ?n";
        assert_eq!([ada.select("", by_name), eve.select("", by_name)], [["1", "2"], ["666", "667"]]);
        // One who sees both must never get them mixed.
        let mixed =
            "SELECT ?n { GRAPH ?g { ?x :stream s:Bank\\#stream } GRAPH ?g { ?x x:n ?n } } ORDER BY ?n";
        assert_eq!(server.select("", mixed), ["1", "2"]);
        (0..12).for_each(|n| _ = server.publish(&numbered("Filler", [20 * round + n])));
        server.crash_and_restart();
    }
    let [ada, eve] = [&ada, &eve].map(|user| server.with_token(&user.token));
    eve.delete("/streams/Own").expect(204);
    assert_eq!([counts(&ada, &later), counts(&eve, hers)], [[0, 1], [1, 0]]);
}

#[test]
fn a_static_graph_adds_nothing_to_anothers_event() {
    let (server, ada, eve) = two_teams("");
    let path = "/graphs?graph=http://events.event-processing.org/ids/Bank1";
    ada.put(path, with_prefixes("x:a x:p 1 .")).refuses(403, "forbidden", "is an event");
    eve.put(path, with_prefixes("e:Bank1\\#event x:n 666 .")).expect(201);
    eve.grant("everyone http://events.event-processing.org/ids/Bank1 read");
    assert_eq!(ada.select("", "SELECT ?n { GRAPH ?g { ?x :stream s:Bank\\#stream ; x:n ?n } }"), ["1"]);
    // Whichever was first keeps the name.
    eve.put_graph("first", "x:a x:n 667 .").expect(201);
    ada.post("/streams/Bank/events", "application/trig", with_prefixes("x:first { x:b x:n 2 }")).expect(200);
    let by_name = "SELECT ?n { VALUES ?g { e:Bank1 x:first } GRAPH ?g { ?x x:n ?n } } ORDER BY ?n";
    assert_eq!([ada.select("", by_name), server.select("", by_name)], [["1", "2"], ["1", "667"]]);
}

#[test]
fn an_idempotency_key_is_each_users_own() {
    let (server, ada, eve) = two_teams("");
    ada.grant("eve Bank notify");
    for (user, n) in [(&eve, 2), (&ada, 3), (&ada, 3)] {
        let request = user.request("POST", "/streams/Bank/events").header("idempotency-key", "one");
        crate::support::server::send(request.body(with_prefixes(&format!("[] x:n {n} .")))).expect(200);
    }
    assert_eq!(values(&server.events("Bank"), "n"), ["1", "2", "3"]);
}

#[test]
fn a_name_that_has_been_used_is_never_free_again() {
    let (server, ada, eve) = two_teams("");
    server.publish(&numbered("Old", [1]));
    server.register("planned", &copy_of("Old")).expect(201);
    server.put("/streams/Described", "{}").expect(201);
    ada.delete("/streams/Bank").expect(204);
    server.delete("/streams/Old").expect(204);
    for name in
        ["Bank", "Old", "planned", "Described", "http%3A%2F%2Fstreams.event-processing.org%2Fids%2FOld"]
    {
        eve.put(&format!("/streams/{name}"), "{}").refuses(403, "forbidden", "no `write` permission");
    }
    eve.register("Bank", "SELECT * { EVENT ?a { ?x x:n 1 } }").refuses(
        403,
        "forbidden",
        "no `notify` permission on the stream Bank",
    );
}

#[test]
fn write_without_read_gives_nothing_away() {
    let (_server, ada, eve) = two_teams("");
    ada.put_graph("g", "x:a x:p 1 .").expect(201);
    ada.grant("eve x:g write");
    let copy = "INSERT { GRAPH x:loot { ?s ?p ?o } } WHERE { GRAPH x:g { ?s ?p ?o } }";
    eve.update(&format!("INSERT DATA {{ GRAPH x:g {{ x:a x:p 1, 2 }} }} ; {copy} ; COPY x:g TO x:loot"))
        .expect(204);
    assert_eq!(
        [eve.get("/graphs").json(), eve.get("/streams/GraphChanges/events").text.into()],
        [json!([]), json!("")]
    );
    eve.update("DELETE DATA { GRAPH x:g { x:a x:p 1 } }").expect(204);
    assert_eq!(ada.select("", "SELECT ?o { GRAPH x:g { ?s ?p ?o } }"), ["2"]);
}

#[test]
fn a_query_whose_results_go_to_another_user_is_warned_of() {
    let (server, ada, eve) = two_teams("");
    eve.put("/streams/Alerts", "{}").expect(201);
    eve.grant("everyone Alerts notify");
    let text = "CONSTRUCT { :e :stream s:Alerts\\#stream } { EVENT ?a { ?x :stream s:Bank\\#stream } }";
    server.grant("eve Bank subscribe");
    let is_warned = |(id, user): (&str, &Api)| {
        user.register(id, text).expect(201).text.contains("Alerts, which belongs to `eve`")
    };
    assert_eq!([("a", &ada), ("b", &server.api), ("c", &eve)].map(is_warned), [true, true, false]);
}
