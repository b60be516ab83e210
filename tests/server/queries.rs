use bdpl::{Span, Time};
use serde_json::json;

use crate::support::server::{Server, eventually, values};
use crate::support::with_prefixes;

const PAIRS: &str = "CONSTRUCT { :e a x:Pair } WHERE { WINDOW {
    EVENT ?a { ?x :stream x:s ; a x:A ; x:k ?k } SEQ EVENT ?b { ?y :stream x:s ; a x:B ; x:k ?k } } ('PT10S', sliding) }";
const SILENCE: &str = "CONSTRUCT { :e x:k ?k } WHERE {
    EVENT ?a { ?x :stream x:s ; a x:A ; x:k ?k } SEQ NOT EVENT ?b { ?y :stream x:s ; a x:B ; x:k ?k } FOR 'PT0.2S' }";

fn members(server: &Server, query: &str) -> Vec<String> {
    server.settled();
    values(&server.events(query), "members")
}

pub fn publish_at(server: &Server, time: Time, about: &str) {
    server
        .post("/events", "application/trig", with_prefixes(&format!("[] :endTime '{time}' ; {about} .")))
        .expect(200);
}

#[test]
fn a_query_is_registered_shown_and_removed() {
    let mut server = Server::start("");
    server.publish("a0 0 a x:A ; x:k 1");
    server.register("q", PAIRS).expect(201);
    server.publish("a1 1 a x:A ; x:k 1\na2 2 a x:A ; x:k 2");
    server.register("q", PAIRS).expect(200);
    server.publish("b3 3 a x:B ; x:k 1");
    assert_eq!(members(&server, "q"), ["a1 b3"]);
    server.crash_and_restart();
    let query = server.get("/queries/q").json();
    let rules: Vec<String> = query["rules"]
        .as_array()
        .unwrap()
        .iter()
        .map(|rule| format!("{} {}", rule["matches"], rule["waiting"]))
        .collect();
    assert_eq!(rules, ["2 0", "1 0", "1 1"]);
    assert!(
        query["state"] == "running" && query["results"] == 1 && query["text"] == with_prefixes(PAIRS),
        "{query}"
    );
    assert!(query["plan"].as_str().unwrap().contains("r1 SEQ r2"));

    server.delete("/queries/q").expect(204);
    server.publish("b4 4 a x:B ; x:k 2");
    assert_eq!(members(&server, "q"), ["a1 b3"]);
    server.get("/queries/q").refuses(404, "not-found", "no query");
    let problem = server.register("q", "SELECT * {\n EVENT ?a { ?x a } }").refuses(
        400,
        "bad-query",
        "expected a variable",
    );
    assert_eq!([&problem["line"], &problem["column"]], [2, 18]);
}

#[test]
fn a_select_publishes_its_rows_for_those_who_name_its_stream() {
    let server = Server::start("");
    let made = server
        .post("/queries", "text/plain", with_prefixes("SELECT ?v { EVENT ?a { ?x x:v ?v } }"))
        .expect(201)
        .json();
    assert!(made["warnings"][0]["message"].as_str().unwrap().contains("names no :stream"));
    let id = made["id"].as_str().unwrap();
    server
        .register(
            "next",
            &format!(
                "SELECT ?v {{ EVENT ?r {{ ?x :stream s:{id}\\#stream ; :var\\/v ?v FILTER (?v > 1) }} }}"
            ),
        )
        .expect(201);
    server.register("all", "SELECT ?a { EVENT ?a { } }").expect(201);
    server.update("INSERT DATA { x:a x:b x:c }").expect(204);
    server.publish("a1 1 x:v 1, 2");
    server.settled();
    assert_eq!(values(&server.events(id), "var/v"), ["1", "2"]);
    assert_eq!(values(&server.events("next"), "var/v"), ["2"]);
    assert_eq!(values(&server.events("all"), "var/a"), ["a1"]);
}

#[test]
fn a_replacement_refills_its_windows_in_silence() {
    let server = Server::start("");
    server.register("q", PAIRS).expect(201);
    server.publish(
        "a1 1 a x:A ; x:k 1\nb2 2 a x:B ; x:k 1\na3 3 a x:A ; x:k 2\na4 4 a x:A ; x:k 3\nc5 20 a x:C",
    );
    server.register("q", &PAIRS.replace("PT10S", "PT1M")).expect(200);
    server.publish("b6 21 a x:B ; x:k 2\nb7 22 a x:B ; x:k 1");
    server.register("q", &PAIRS.replace("PT10S", "PT2M")).expect(200);
    server.publish("b8 100 a x:B ; x:k 3");
    let mut found = members(&server, "q");
    found.sort();
    assert_eq!(found, ["a1 b2", "a3 b6", "a4 b8"]);
}

#[test]
fn since_goes_over_stored_events_and_on_with_no_gap_or_repeat() {
    // It reads what another query derives, and its own past, so both must be in their places in history.
    let first = "CONSTRUCT { :e x:k ?k ; x:seen ?n } WHERE {
        WINDOW { EVENT ?p { ?x :stream s:pairs\\#stream } SEQ EVENT ?a { ?y :stream x:s ; a x:A ; x:k ?k } } ('PT2S', sliding)
        { SELECT ?k (COUNT(?g) AS ?n) { OPTIONAL { GRAPH ?g { ?e :stream s:late\\#stream ; x:k ?k } } } GROUP BY ?k } }";
    let lines = |batch: u32| {
        (100 * batch..100 * (batch + 1))
            .map(|n| format!("e{n} {n} a x:{} ; x:k {}\n", ["A", "B"][n as usize % 2], n / 2 % 97))
            .collect::<String>()
    };
    let mut server = Server::start("");
    server.register("pairs", PAIRS).expect(201);
    (0..30).for_each(|batch| _ = server.publish(&lines(batch)));
    server.register("late?since=2024-01-01T00:00:00Z", first).expect(201);
    for batch in 30..60 {
        server.publish(&lines(batch));
        if batch % 10 == 1 {
            server.crash_and_restart();
        }
    }
    server.settled();

    let folder = &server.folder;
    folder.write("pairs.bdpl", with_prefixes(PAIRS)).write("late.bdpl", with_prefixes(first));
    folder.write("all.trig", crate::support::timeline(&(0..60).map(lines).collect::<String>()));
    let expected = crate::support::server::parse(
        &folder.run("run pairs.bdpl late.bdpl --events all.trig --only late --format nquads").output(),
    );
    let found = server.events("late");
    assert_eq!((found.len(), values(&found, "seen").pop().unwrap()), (2999, "30".to_owned()));
    assert!(found == expected);
}

#[test]
fn a_trial_keeps_to_its_times_and_publishes_nothing() {
    let server = Server::start("");
    let end =
        server.publish("a1 1 a x:A ; x:k 1\na2 2 a x:A ; x:k 2\nb3 2.1 a x:B ; x:k 2\na4 4 a x:A ; x:k 4");
    let tried = |parameters: &str| {
        values(
            &server
                .post(&format!("/try?{parameters}"), "text/plain", with_prefixes(SILENCE))
                .expect(200)
                .events(),
            "k",
        )
    };
    assert_eq!(tried(""), ["1"]);
    assert_eq!(tried("until=forever"), ["1", "4"]);
    assert_eq!(tried("since=2024-01-01T00:00:02Z&until=forever"), ["4"]);
    assert_eq!(tried("until=2024-01-01T00:00:01.1Z"), [""; 0]);
    assert_eq!(server.metric("log_position"), end);
}

#[test]
fn a_deadline_fires_on_an_idle_live_stream_but_not_in_a_paused_replay() {
    let mut server = Server::start("--restart-grace 0 --idle-delay 0");
    server.register("replayed", &SILENCE.replace("x:s", "x:old")).expect(201);
    server.register("live", SILENCE).expect(201);
    publish_at(&server, "2014-08-01T08:00:00Z".parse().unwrap(), ":stream x:old ; a x:A ; x:k 0");
    let now = bdpl_tasks::now();
    publish_at(&server, now, ":stream x:s ; a x:A ; x:k 1");
    let fired = eventually("the deadline", || server.events("live").pop());
    assert_eq!(fired.time(), now + Span(200_000_000));

    // One that falls due while the server is down fires after the grace, and none fires twice.
    server.arguments = "--restart-grace 86400".to_owned();
    server.crash_and_restart();
    publish_at(&server, bdpl_tasks::now(), ":stream x:s ; a x:A ; x:k 2");
    std::thread::sleep(std::time::Duration::from_secs(1));
    assert_eq!(server.events("live").len(), 1);
    server.arguments = "--restart-grace 0".to_owned();
    server.crash_and_restart();
    eventually("the second deadline", || (server.events("live").len() > 1).then_some(()));
    server.settled();
    assert_eq!(values(&server.events("live"), "k"), ["1", "2"]);
    assert_eq!(server.events("replayed"), []);
    assert_eq!(server.get("/queries/replayed").json()["rules"][2]["waiting"], 1);
}

#[test]
fn the_idle_clock_expires_nothing_and_an_event_from_the_future_moves_no_clock() {
    let server = Server::start("--restart-grace 0 --idle-delay 0");
    server.register("pairs", &PAIRS.replace("PT10S", "PT0.1S")).expect(201);
    server.register("silence", SILENCE).expect(201);
    let (now, second) = (bdpl_tasks::now(), Span(1_000_000_000));
    publish_at(&server, now, ":stream x:s ; a x:A ; x:k 1");
    eventually("the deadline", || server.events("silence").pop());
    publish_at(&server, now, ":stream x:s ; a x:B ; x:k 1");
    assert_eq!(members(&server, "pairs").len(), 1);

    server.register("long", &PAIRS.replace("PT10S", "PT3M")).expect(201);
    let ahead = now + Span(280 * second.0);
    publish_at(&server, now, ":stream x:s ; a x:A ; x:k 2");
    publish_at(&server, ahead, ":stream x:s ; a x:B ; x:k 2");
    publish_at(&server, now + second, ":stream x:s ; a x:B ; x:k 2");
    server.settled();
    assert_eq!(server.events("long").iter().map(bdpl::Event::time).collect::<Vec<_>>(), [now + second]);
}

#[test]
fn a_row_with_too_many_solutions_is_counted_and_shown_and_its_query_goes_on() {
    let mut server = Server::start("");
    let text = "SELECT ?t ?k { EVENT ?a { ?x :stream s:A\\#stream ; x:k ?k }
        SEQ EVENT ?b { ?y :stream s:A\\#stream ; x:tags ?t ; x:users ?u } }";
    server.register("q", text).expect(201);
    let many = Vec::from_iter(0..101);
    for row in [json!({"k": 7}), json!({"tags": many, "users": many})] {
        server.send_json("POST", "/streams/A/events", row).expect(200);
    }
    server.settled();
    server.crash_and_restart();
    server.send_json("POST", "/streams/A/events", json!({"tags": ["next"], "users": ["one"]})).expect(200);
    server.settled();
    let results = server.events("q");
    assert_eq!([values(&results, "var/t"), values(&results, "var/k")], [["next"], ["7"]]);

    let query = server.get("/queries/q").json();
    assert_eq!((&query["state"], &query["left_out"]), (&json!("running"), &json!(1)));
    let expected = format!(
        "the query left out the event {}, because one match had more than the limit of 10000 solutions",
        server.events("A")[1].id()
    );
    assert_eq!(query["last_error"], expected);
    assert_eq!(server.metric("query_left_out_total{query=\"q\"}"), 1);

    let tried = server.post("/try?format=csv", "text/plain", with_prefixes(text)).expect(200);
    assert_eq!((tried.header("bdpl-warning"), tried.rows()), (&*expected, vec!["next 7".to_owned()]));
    server.folder.write("q.bdpl", with_prefixes(text));
    let tried = server.cli("query try q.bdpl --format csv");
    tried.assert_says(1, &expected);
    assert!(tried.out.contains("next,7"), "{}", tried.out);
}

#[test]
fn a_query_catches_up_until_the_text_that_it_replaced_has_given_its_results() {
    let server = Server::start("");
    let pairs = |numbers: std::ops::Range<u32>| {
        String::from_iter(
            numbers.map(|n| format!("a{n} {} a x:A ; x:k {n}\nb{n} {} a x:B ; x:k {n}\n", 2 * n, 2 * n + 1)),
        )
    };
    server.register("q", PAIRS).expect(201);
    // With so many events, a replacement refills in a lane of its own.
    let count = 26_000;
    server.publish(&pairs(0..count));
    // The first replacement goes over all events, and the second over the last twenty seconds.
    server.register("q", &PAIRS.replace("PT10S", "P9D")).expect(200);
    server.publish(&pairs(count..count + 5));
    server.register("q", &PAIRS.replace("PT10S", "PT9S")).expect(200);
    server.publish(&pairs(count + 5..count + 10));
    server.settled();
    assert_eq!(server.get("/streams/q").json()["events"], count + 10);
    let expected = Vec::from_iter((count..count + 10).map(|n| format!("a{n} b{n}")));
    assert_eq!(values(&server.get("/streams/q/events?last=10").events(), "members"), expected);
}

#[test]
fn the_historic_part_sees_the_static_data_as_it_was_at_each_event() {
    let mut server = Server::start("");
    let owner = "SELECT ?owner { EVENT ?a { ?x :stream x:s } x:thing x:owner ?owner }";
    server.register("live", owner).expect(201);
    for n in 1..=3 {
        server.put("/graphs?default", with_prefixes(&format!("x:thing x:owner {n} ."))).expect(204);
        server.publish(&format!("a{n} {n} a x:A"));
    }
    server.register("late?since=2024-01-01T00:00:00Z&static=as-of", owner).expect(201);
    server.register("now?since=2024-01-01T00:00:00Z", owner).expect(201);
    server.crash_and_restart();
    server.settled();
    assert_eq!(
        ["live", "late"].map(|query| values(&server.events(query), "var/owner")),
        [["1", "2", "3"]; 2]
    );
    assert_eq!(values(&server.events("now"), "var/owner"), ["3", "3", "3"]);
}

#[test]
fn a_query_that_reads_a_replaced_one_misses_none_of_its_results() {
    // With few events a refill is exact. With many it is bounded, and made in a lane of its own unless it is read.
    for count in [100, 26_000] {
        let server = Server::start("");
        let unpaired = "SELECT ?a { EVENT ?a { ?x :stream x:s ; a x:A } SEQ NOT EVENT ?p { ?y :stream s:pairs\\#stream } FOR 'PT5S' }";
        [("pairs", PAIRS), ("unread", PAIRS), ("unpaired", unpaired)]
            .iter()
            .for_each(|(id, text)| drop(server.register(id, text).expect(201)));
        let pairs = |numbers: std::ops::Range<u32>| {
            numbers
                .map(|n| format!("a{n} {} a x:A ; x:k {n}\nb{n} {} a x:B ; x:k {n}\n", 2 * n, 2 * n + 1))
                .collect::<String>()
        };
        server.publish(&pairs(0..count));
        for round in 0..4 {
            let text = PAIRS.replace("x:Pair", &format!("x:Pair{round}"));
            ["pairs", "unread"].iter().for_each(|id| drop(server.register(id, &text).expect(200)));
            server.publish(&pairs(count + 20 * round..count + 20 * (round + 1)));
        }
        server.settled();
        assert_eq!(server.events("unpaired"), []);
        assert_eq!(
            ["pairs", "unread"].map(|id| server.get(&format!("/streams/{id}")).json()["events"].clone()),
            [count + 80; 2]
        );
    }
}

#[test]
fn a_replaced_query_keeps_what_it_made_of_its_own_results() {
    let mut server = Server::start("");
    let chain = "CONSTRUCT { :e x:v ?v } WHERE {
        WINDOW { EVENT ?t { ?x :stream s:q\\#stream } SEQ EVENT ?i { ?y :stream x:s ; x:v ?v } } ('PT10S', sliding) }";
    server.register("q", chain).expect(201);
    server.publish("seed 0 :stream s:q\\#stream");
    let inputs =
        |numbers: std::ops::Range<u32>| numbers.map(|n| format!("a{n} {n} x:v {n}\n")).collect::<String>();
    server.publish(&inputs(1..31));
    server.settled();
    server.register("q", &format!("{chain} # a comment")).expect(200);
    server.publish(&inputs(31..33));
    server.register("q", &chain.replace("PT10S", "PT9S")).expect(200);
    server.publish(&inputs(33..35));
    server.crash_and_restart();
    server.settled();
    assert_eq!(values(&server.events("q")[1..], "v"), (1..35).map(|n| n.to_string()).collect::<Vec<_>>());
}

#[test]
fn results_that_were_found_later_have_their_causes_places() {
    let server = Server::start("");
    server.publish(
        &(0..500).map(|n| format!("a{n} {} a x:A\nb{n} {} a x:B\n", 2 * n, 2 * n + 1)).collect::<String>(),
    );
    let after_up = "SELECT ?b { WINDOW { EVENT ?u { ?x :stream s:up\\#stream } SEQ EVENT ?b { ?y :stream x:s ; a x:B } } ('PT1S', sliding) }";
    server
        .register(
            "up?since=2024-01-01T00:00:00Z",
            "CONSTRUCT { :e a x:Up } WHERE { EVENT ?a { ?x :stream x:s ; a x:A } }",
        )
        .expect(201);
    server.register("down?since=2024-01-01T00:00:00Z", after_up).expect(201);
    server.publish("a500 1000 a x:A\nb500 1001 a x:B");
    server.settled();
    let expected: Vec<String> = (0..=500).map(|n| format!("b{n}")).collect();
    assert_eq!(values(&server.events("down"), "var/b"), expected);
    assert_eq!(server.post("/try?format=csv", "text/plain", with_prefixes(after_up)).rows(), expected);
}
