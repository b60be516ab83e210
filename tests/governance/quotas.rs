//! Quotas, and the audit stream.

use serde_json::json;

use crate::support::server::{Server, eventually, values};
use crate::support::timeline;
use crate::{COPY_OF_ALL, copy_of, numbered};

#[test]
fn a_user_past_its_rate_gets_429_and_no_other_does() {
    let server = Server::start("--limit user-rate=2").asked_alone();
    let (ada, bob) = (
        server.add_user("ada"),
        server.add_user_with(json!({ "name": "bob", "quota": { "rate": 100_000 } })),
    );
    ada.publish(&numbered("A", 0..2000));
    let refused = ada.post("/events", "application/trig", timeline(&numbered("A", [2000])));
    assert!((800..=1000).contains(&refused.header("retry-after").parse::<u32>().unwrap()));
    assert_eq!(refused.refuses(429, "over-quota", "2 events a second")["quota"], "rate");
    ada.put_graph("g", "x:a x:p 1 .").expect(429);
    ada.send_json("POST", &format!("/tokens/{}/rotate", &ada.token[5..21]), json!({ "grace": "PT1H" }))
        .expect(201);
    for (user, stream) in [(&bob, "B"), (&server.api, "C")] {
        (0..5).for_each(|n| _ = user.publish(&numbered(stream, n * 100..n * 100 + 100)));
    }
    assert_eq!(ada.events("A").len(), 2000);
    server.put("/users/ada", json!({ "quota": { "rate": 100_000 } })).expect(200);
    eventually("the new quota", || {
        (ada.post("/events", "application/trig", timeline(&numbered("A", [2000]))).status == 200)
            .then_some(())
    });
}

#[test]
fn queries_subscriptions_and_streams_are_counted_for_each_user() {
    let server = Server::start("--limit user-queries=1,user-subscriptions=2,user-streams=3").asked_alone();
    for name in ["ada", "bob"] {
        let user = server.add_user(name);
        user.register(name, COPY_OF_ALL).expect(201);
        user.register(name, &copy_of(name)).expect(200);
        user.register("second", COPY_OF_ALL).refuses(429, "over-quota", "1 queries");
        user.delete(&format!("/queries/{name}")).expect(204);
        user.register(&format!("{name}2"), COPY_OF_ALL).expect(201);

        let (path, queue) = (format!("/streams/{name}/events"), json!({ "stream": name }));
        user.send_json("POST", "/subscriptions", queue.clone()).expect(201);
        let live = user.follow(&path, None).unwrap();
        assert_eq!(user.follow(&path, None).err().unwrap().status().unwrap(), 429);
        user.send_json("POST", "/subscriptions", queue.clone()).refuses(429, "over-quota", "2 subscriptions");
        drop(live);
        eventually("the connection's end", || {
            (user.send_json("POST", "/subscriptions", queue.clone()).status == 201).then_some(())
        });

        user.put_graph(name, "x:a x:p 1 .").expect(201);
        user.put("/streams/fourth", "{}").refuses(429, "over-quota", "3 streams");
        user.delete(&format!("/permissions?agent={name}&stream={name}2")).expect(204);
        user.put(&format!("/streams/{name}4"), "{}").expect(201);
        user.delete(&format!("/permissions?agent={name}&stream={name}4")).expect(204);
        user.put("/streams/fifth", "{}").refuses(429, "over-quota", "3 streams");
    }
}

#[test]
fn the_audit_stream_tells_of_grants_registrations_and_refusals() {
    let server = Server::start("");
    let ada = server.add_user("ada");
    server.register("all", "CONSTRUCT { :e x:of ?x } { EVENT ?a { ?x a ?class } }").expect(201);
    server.register("alarm", "CONSTRUCT { :e x:who ?who } { EVENT ?a { ?x :stream s:Audit\\#stream ; a :Refusal ; :actor ?who } }").expect(201);
    server.grant("ada S read");
    ada.register("copy", &copy_of("S")).expect(201);
    ada.get("/streams/Other/events").expect(403);
    server.revoke("ada S read");
    let events = server.events("Audit");
    let classes = events.iter().map(|event| event.triples()[0].object.text().rsplit('/').next().unwrap());
    let told: Vec<String> =
        classes.zip(values(&events, "actor")).map(|(class, actor)| format!("{actor} {class}")).collect();
    let expected = "admin UserChange, admin TokenIssue, admin Registration, admin Registration, admin Grant, ada Creation, ada Registration, ada Refusal, admin Revocation";
    assert_eq!(told.join(", "), expected);
    let refusals =
        "SELECT ?code { ?x :stream s:Audit\\#stream ; :request 'GET /streams/Other/events' ; :code ?code }";
    assert_eq!(
        [
            server.select("", refusals),
            ada.select("", refusals),
            server.select("", "SELECT * { ?s :actor ?o }")
        ],
        [vec!["forbidden"], vec![], vec![]]
    );
    assert_eq!(
        (crate::results(&server, "alarm", "who"), server.events("all").len()),
        (vec!["ada".to_owned()], 0)
    );
}

#[test]
fn a_flood_of_refusals_is_counted_and_does_not_drown_others() {
    let server = Server::start("").asked_alone();
    let (ada, began) = (server.add_user("ada"), std::time::Instant::now());
    (0..1000).for_each(|_| _ = server.with_token("nonsense").get("/streams").expect(401));
    ada.get("/metrics").expect(403);
    let written = 1001 - server.metric("refusals_unrecorded_total");
    assert!(
        server.metric("refusals_total") == 1001 && (61..=62 + began.elapsed().as_secs()).contains(&written),
        "{written}"
    );
    let hers = eventually("her refusal", || {
        server.select("", "SELECT ?n { ?x :stream s:Audit\\#stream ; :actor 'ada' ; :code [] }").pop()
    });
    let skipped = server.select("", "SELECT (SUM(?n) AS ?sum) { ?x :stream s:Audit\\#stream ; :skipped ?n }");
    assert_eq!((hers.as_str(), skipped), ("", vec![(1001 - written).to_string()]));
}
