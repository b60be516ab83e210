//! What windows, schedules and the static data do on a server that they cannot do in a file.

use bdpl::Span;

use crate::queries::publish_at;
use crate::support::server::{Server, eventually, values};
use crate::support::with_prefixes;

#[test]
fn reasoning_and_static_follow_the_static_data() {
    let mut server = Server::start("");
    let queries = [
        ("entailed", "SELECT ?a { EVENT ?a { ?x :stream x:s ; a x:Incident } } REASONING rdfs"),
        (
            "looked-up",
            "SELECT ?a { EVENT ?a { ?x :stream x:s ; a ?c STATIC { ?c rdfs:subClassOf x:Incident } } }",
        ),
    ];
    queries.iter().for_each(|(id, text)| drop(server.register(id, text).expect(201)));
    for (n, class) in ["Other", "Fire", "Flood", "Fire"].into_iter().enumerate() {
        server
            .put("/graphs?default", with_prefixes(&format!("x:{class} rdfs:subClassOf x:Incident .")))
            .expect(204);
        server.publish(&format!("fire{n} {n} a x:Fire\nflood{n} {n} a x:Flood"));
        if n == 1 {
            server.crash_and_restart();
        }
    }
    for (id, text) in queries {
        server.register(&format!("{id}-later?since=2024-01-01T00:00:00Z&static=as-of"), text).expect(201);
        server.settled();
        for stream in [id, &format!("{id}-later")] {
            assert_eq!(values(&server.events(stream), "var/a"), ["fire1", "flood2", "fire3"], "{stream}");
        }
    }
}

#[test]
fn they_see_only_the_graphs_that_the_owner_may_read() {
    let server = Server::start("");
    let ada = server.add_user("ada");
    server.put_graph("secret", "x:Fire rdfs:subClassOf x:Incident .").expect(201);
    ada.publish("a0 0 a x:Fire");
    ada.register("entailed", "SELECT ?a { EVENT ?a { ?x :stream x:s ; a x:Incident } } REASONING rdfs")
        .expect(201);
    ada.register("looked-up", "SELECT ?a { EVENT ?a { ?x :stream x:s ; a ?c STATIC { ?c ?p x:Incident } } }")
        .expect(201);
    ada.publish("a1 1 a x:Fire");
    server.grant("ada x:secret read");
    ada.publish("a2 2 a x:Fire");
    server.revoke("ada x:secret read");
    ada.publish("a3 3 a x:Fire");
    server.settled();
    assert_eq!(["entailed", "looked-up"].map(|id| values(&ada.events(id), "var/a")), [["a2"]; 2]);
}

#[test]
fn on_idle_live_streams_windows_close_and_held_events_and_schedules_fall_due() {
    let mut server = Server::start("--restart-grace 0 --idle-delay 0");
    let block = "EVENT ?a { ?x :stream x:s ; x:v ?v }";
    let sum = |stream, window| {
        format!("SELECT {stream} (SUM(?v) AS ?n) {{ WINDOW {{ {block} }} ('PT1S', {window}) }}")
    };
    let queries = [
        ("tumbling", sum("", "tumbling"), vec!["3"]),
        ("session", sum("", "session"), vec!["3"]),
        ("cleared", sum("DSTREAM", "sliding"), vec!["1", "3"]),
        ("held", format!("SELECT (?v AS ?n) {{ {block} }} LATENESS 'PT1S'"), vec!["1", "2"]),
        (
            "run",
            format!("SELECT (SUM(EACH ?v) AS ?n) {{ {block}+ FOR 'PT1S' }} AFTER MATCH RESET"),
            vec!["3"],
        ),
        (
            "sampled",
            format!("SELECT ISTREAM (MAX(?v) AS ?n) {{ LATEST {block} SEQ EVERY 'PT1S' }}"),
            vec!["2"],
        ),
    ];
    queries.iter().for_each(|(id, text, _)| drop(server.register(id, text).expect(201)));
    server.register("schedule", "SELECT (NOW() AS ?n) { EVERY 'PT0.2S' }").expect(201);
    let now = bdpl_tasks::now();
    let both = [1, 2].map(|n| format!("x:{n} {{ x:{n} :stream x:s ; :endTime '{now}' ; x:v {n} }}")).concat();
    server.post("/events", "application/trig", with_prefixes(&both)).expect(200);
    for (id, _, expected) in &queries {
        eventually(id, || (server.events(id).len() >= expected.len()).then_some(()));
    }

    server.crash_and_restart();
    publish_at(&server, bdpl_tasks::now(), ":stream x:other");
    let before = server.events("schedule").len();
    let ticks = eventually("the schedule", || {
        Some(server.events("schedule")).filter(|ticks| ticks.len() > before + 2)
    });
    assert!(ticks.windows(2).all(|pair| pair[1].time() == pair[0].time() + Span(200_000_000)));
    for (id, _, expected) in &queries {
        assert_eq!(&values(&server.events(id), "var/n"), expected, "{id}");
    }
}

#[test]
fn a_window_goes_on_across_a_crash_and_is_refilled_for_a_replacement() {
    let mut server = Server::start("");
    let text = |window| {
        format!("SELECT (SUM(?v) AS ?n) {{ WINDOW {{ EVENT ?a {{ ?x :stream x:s ; x:v ?v }} }} ({window}) }}")
    };
    server.register("q", &text("'PT10S', tumbling")).expect(201);
    server.publish("a1 1 x:v 1\na2 11 x:v 2");
    server.crash_and_restart();
    server.publish("a3 12 x:v 4\na4 21 x:v 8");
    server.register("q", &text("3, sliding")).expect(200);
    server.publish("a5 22 x:v 16");
    server.settled();
    assert_eq!(values(&server.events("q"), "var/n"), ["1", "6", "28"]);
}

#[test]
fn an_event_from_the_future_silences_no_throttle_and_no_session() {
    let server = Server::start("--restart-grace 0 --idle-delay 0");
    let block = "EVENT ?a { ?x :stream x:s ; x:v ?v }";
    server.register("throttled", &format!("SELECT ?v {{ {block} }} THROTTLE 'PT0.1S'")).expect(201);
    server
        .register(
            "sessions",
            &format!("SELECT (SUM(?v) AS ?n) {{ WINDOW {{ {block} }} ('PT0.1S', session) }}"),
        )
        .expect(201);
    publish_at(&server, bdpl_tasks::now() + Span(200_000_000_000), ":stream x:s ; x:v 1");
    std::thread::sleep(std::time::Duration::from_millis(200));
    publish_at(&server, bdpl_tasks::now(), ":stream x:s ; x:v 2");
    assert_eq!(values(&[eventually("the session", || server.events("sessions").pop())], "var/n"), ["2"]);
    assert_eq!(values(&server.events("throttled"), "var/v"), ["2"]);
    assert_eq!(server.get("/queries/throttled").json()["buffered"], 1);
}
