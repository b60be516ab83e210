//! Event time on a server: waiting, repairs and retractions.

use std::io::Write;
use std::process::Stdio;

use bdpl::{Event, Span};
use serde_json::json;

use crate::support::server::{Receiver, Server, X_S, escape, essence, eventually, parse, values};
use crate::support::{Folder, timeline, with_prefixes};

const UNPAID: &str = "CONSTRUCT { :e a x:Unpaid ; x:k ?k } WHERE {
    EVENT ?o { ?x :stream x:s ; a x:Order ; x:k ?k } SEQ NOT EVENT ?p { ?y :stream x:s ; a x:Paid ; x:k ?k } FOR 'PT10S' }";
const PAID: &str = "CONSTRUCT { :e x:k ?k } WHERE { WINDOW {
    EVENT ?o { ?x :stream x:s ; a x:Order ; x:k ?k } SEQ EVENT ?p { ?y :stream x:s ; a x:Paid ; x:k ?k } } ('PT10S', sliding) }";
const ORDERS: &str = "o1 1 a x:Order ; x:k 1\no2 2 a x:Order ; x:k 2\nz 100 a x:Other";
const LATE_PAYMENT: &str = "p1 5 a x:Paid ; x:k 1";
const TOTAL: &str = "SELECT (SUM(?v) AS ?sum) { EVENT ?a { ?x :stream x:s ; x:v ?v } }";

fn publish_and_settle(server: &Server, lines: &str) {
    server.publish(lines);
    server.settled();
}

fn counts(server: &Server, id: &str) -> [u64; 3] {
    let query = server.get(&format!("/queries/{id}")).json();
    ["late", "retracted", "unrepaired"].map(|name| query[name].as_u64().unwrap())
}

#[test]
fn a_late_event_retracts_what_no_longer_holds_and_adds_what_was_missed() {
    let mut server = Server::start("");
    let totals = "SELECT (COUNT(*) AS ?n) { EVENT ?u { ?x :stream s:unpaid\\#stream } }";
    for (id, text) in [("unpaid", UNPAID), ("paid", PAID), ("totals", totals)] {
        server.register(id, text).expect(201);
    }
    publish_and_settle(&server, ORDERS);
    let before = server.events("unpaid");
    let then = bdpl_tasks::now();
    server.crash_and_restart();
    publish_and_settle(&server, LATE_PAYMENT);

    let after = server.events("unpaid");
    assert_eq!((&after[..2], after.len()), (&before[..], 3));
    assert_eq!((after[2].retracts(), after[2].time()), (Some(before[0].id()), before[0].time()));
    assert_eq!(values(&server.events("paid"), "late"), ["true"]);
    assert_eq!(values(&server.standing("totals"), "var/n"), ["1"]);
    assert_eq!([counts(&server, "unpaid"), counts(&server, "paid")], [[1, 1, 0], [1, 0, 0]]);
    assert!(server.get("/metrics").text.contains("bdpl_query_retracted_total{query=\"unpaid\"} 1\n"));
    let alarms = "SELECT ?g { GRAPH ?g { ?e :stream s:unpaid\\#stream } }";
    assert_eq!(server.select("", alarms).len(), 1);
    assert_eq!(server.select(&format!("&as-of={then}"), alarms).len(), 2);
    let flat = server.get("/streams/unpaid/events?format=json").json();
    assert_eq!((&flat[2]["type"], &flat[2]["retracts"]), (&json!("Retraction"), &flat[0]["id"]));
}

#[test]
fn each_way_of_delivery_gives_a_retraction_after_its_result_unless_it_is_told_not_to() {
    let (server, receiver) = (Server::start(""), Receiver::start());
    server.register("unpaid", UNPAID).expect(201);
    let with_key = |key: u8| format!("?e <http://example.org/k> {key}");
    for (id, fields) in [
        ("hook", json!({ "stream": "unpaid", "callback": receiver.url })),
        ("all", json!({ "stream": "unpaid" })),
        ("none", json!({ "stream": "unpaid", "retractions": false })),
        ("one", json!({ "stream": "unpaid", "filter": with_key(1) })),
        ("two", json!({ "stream": "unpaid", "filter": with_key(2) })),
    ] {
        server.put(&format!("/subscriptions/{id}"), fields).expect(201);
    }
    let live = server.follow("/streams/unpaid/events", None).unwrap();
    let filtered =
        server.follow(&format!("/streams/unpaid/events?filter={}", escape(&with_key(1))), None).unwrap();
    publish_and_settle(&server, ORDERS);
    publish_and_settle(&server, LATE_PAYMENT);

    let all = server.events("unpaid");
    let some = |numbers: &[usize]| Vec::from_iter(numbers.iter().map(|number| all[*number].clone()));
    for (id, numbers) in [("all", &[0, 1, 2][..]), ("none", &[0, 1]), ("one", &[0, 2]), ("two", &[1])] {
        assert_eq!(server.get(&format!("/subscriptions/{id}/messages")).events(), some(numbers), "{id}");
    }
    assert_eq!(server.get("/streams/unpaid/events?retractions=false").events(), some(&[0, 1]));
    assert_eq!(server.get("/streams/unpaid/events?retractions=false&last=1").events(), some(&[1]));
    assert_eq!(Vec::from_iter(live.take(3).flat_map(|(_, data)| parse(&data))), all);
    assert_eq!(Vec::from_iter(filtered.take(2).flat_map(|(_, data)| parse(&data))), some(&[0, 2]));
    assert_eq!(Vec::from_iter(receiver.taken(3).iter().flat_map(|call| parse(&call.body))), all);
}

#[test]
fn a_published_retraction_withdraws_an_event_of_its_own_stream_and_no_other() {
    let server = Server::start("");
    server.register("unpaid", UNPAID).expect(201);
    publish_and_settle(&server, &format!("{LATE_PAYMENT}\n{ORDERS}"));
    publish_and_settle(&server, "r1 5 :stream x:t ; a :Retraction ; :retracts e:p1");
    assert_eq!(values(&server.standing("unpaid"), "k"), ["2"]);
    let flat = json!({ "type": "Retraction", "retracts": "http://events.event-processing.org/ids/p1" });
    server.send_json("POST", &format!("/streams/{X_S}/events"), flat).expect(200);
    server.settled();
    assert_eq!(values(&server.standing("unpaid"), "k"), ["2", "1"]);
}

#[test]
fn a_result_that_is_put_back_gets_a_revision_and_so_do_those_that_follow_from_it() {
    let server = Server::start("");
    server.register("unpaid", UNPAID).expect(201);
    server.register("copy", "SELECT ?k { EVENT ?u { ?x :stream s:unpaid\\#stream ; x:k ?k } }").expect(201);
    publish_and_settle(&server, ORDERS);
    let before = ["unpaid", "copy"].map(|id| server.events(id));
    publish_and_settle(&server, LATE_PAYMENT);
    publish_and_settle(&server, "r 5 a :Retraction ; :retracts e:p1");
    for (id, before) in ["unpaid", "copy"].into_iter().zip(before) {
        let after = server.standing(id);
        assert_eq!(after[1].id().text(), format!("{}-r2", before[0].id().text()));
        assert_eq!(essence(&after), essence(&before));
    }
}

#[test]
fn one_old_event_under_a_running_sum_floods_no_one_and_since_repairs_it_on_request() {
    let server = Server::start("");
    server.register("total", TOTAL).expect(201);
    publish_and_settle(&server, &String::from_iter((1..=1500).map(|n| format!("a{n} {n} x:v 1\n"))));
    publish_and_settle(&server, "old 0 x:v 1000");
    assert_eq!((server.events("total").len(), counts(&server, "total")), (1500, [1, 0, 1]));
    publish_and_settle(&server, "next 1501 x:v 1");
    assert_eq!(values(&server.events("total")[1500..], "var/sum"), ["2501"]);

    server.register("total?since=2024-01-01T00:00:00Z", TOTAL).expect(200);
    server.settled();
    let mut sums = Vec::from_iter(
        values(&server.standing("total"), "var/sum").iter().map(|sum| sum.parse::<u32>().unwrap()),
    );
    sums.sort_unstable();
    assert_eq!(sums, Vec::from_iter(1000..=2501));
    let count = server.events("total").len();
    server.register("total?since=2024-01-01T00:00:00Z", TOTAL).expect(200);
    server.settled();
    assert_eq!(server.events("total").len(), count);
}

#[test]
fn a_repair_sees_no_event_from_before_the_query_and_lets_a_replaced_querys_results_stand() {
    let server = Server::start("");
    server.publish("o0 0 a x:Order ; x:k 7");
    server.register("paid", PAID).expect(201);
    server.register("unpaid", UNPAID).expect(201);
    publish_and_settle(&server, ORDERS);
    server.register("unpaid", &UNPAID.replace("PT10S", "PT11S")).expect(200);
    publish_and_settle(&server, &format!("{LATE_PAYMENT}\np7 6 a x:Paid ; x:k 7"));
    assert_eq!(values(&server.events("paid"), "k"), ["1"]);
    assert_eq!(values(&server.events("unpaid"), "k"), ["1", "2"]);
    assert_eq!(counts(&server, "unpaid"), [2, 0, 2]);
}

#[test]
fn a_query_says_which_stream_holds_it_back_and_a_stream_takes_a_delay() {
    let server = Server::start("");
    server.send_json("PUT", &format!("/streams/{X_S}"), json!({ "delay": "PT1H" })).expect(201);
    server.register("unpaid", UNPAID).expect(201);
    server.register("filter", "SELECT ?k { EVENT ?o { ?x :stream x:s ; x:k ?k } }").expect(201);
    let now = bdpl_tasks::now();
    let event = |name: &str, ago: i128, about: &str| {
        let time = now - Span(ago * 1_000_000_000);
        with_prefixes(&format!(
            "e:{name} {{ e:{name} :stream x:s ; :endTime '{time}'^^xsd:dateTime ; {about} }}"
        ))
    };
    for trig in
        [event("o", 30, "a x:Order ; x:k 1"), event("z", 0, "a x:Other"), event("p", 25, "a x:Paid ; x:k 1")]
    {
        server.post("/events", "application/trig", trig).expect(200);
    }
    server.caught_up();
    let query = server.get("/queries/unpaid").json();
    assert_eq!((&query["held_by"], &query["buffered"]), (&json!("http://example.org/s"), &json!(2)));
    assert_eq!(server.events("filter").len(), 2);
    let stream = server.get(&format!("/streams/{X_S}")).json();
    assert_eq!((&stream["delay"], &stream["live"]), (&json!("PT1H"), &json!(true)));

    server.send_json("PUT", &format!("/streams/{X_S}"), json!({ "delay": null })).expect(200);
    eventually("the events' turn", || (server.get("/queries/unpaid").json()["buffered"] == 0).then_some(()));
    assert_eq!((server.events("unpaid"), counts(&server, "unpaid")), (Vec::<Event>::new(), [0, 0, 0]));
}

#[test]
fn a_pipe_is_repaired_as_a_server_is() {
    let folder = Folder::new();
    folder.write("unpaid.bdpl", with_prefixes(UNPAID));
    let out = std::fs::File::create(folder.path().join("out")).unwrap();
    let mut command = folder.command("run unpaid.bdpl --events - --format nquads");
    let mut run = command.stdin(Stdio::piped()).stdout(out).spawn().unwrap();
    let printed = || std::fs::read_to_string(folder.path().join("out")).unwrap();
    let mut pipe = run.stdin.take().unwrap();
    pipe.write_all(timeline(ORDERS).as_bytes()).unwrap();
    eventually("both alarms", || (printed().matches("/Unpaid>").count() == 2).then_some(()));
    pipe.write_all(timeline(LATE_PAYMENT).as_bytes()).unwrap();
    drop(pipe);
    assert!(run.wait().unwrap().success());
    let events = parse(&printed());
    assert_eq!((events.len(), events[2].retracts()), (3, Some(events[0].id())));
}

fn let_retention_take(server: &Server, stream: &str) {
    let path = format!("/streams/{stream}");
    server.send_json("PUT", &path, json!({ "retention": { "bytes": 1 } })).expect(200);
    eventually("retention", || server.events(stream).is_empty().then_some(()));
    server.send_json("PUT", &path, json!({ "retention": null })).expect(200);
}

#[test]
fn since_lets_the_results_stand_whose_events_retention_has_taken() {
    let server = Server::start("");
    let text = UNPAID.replace("?y :stream x:s", "?y :stream s:Payments\\#stream");
    server.register("unpaid", &text).expect(201);
    publish_and_settle(&server, &format!("{LATE_PAYMENT} ; :stream s:Payments\\#stream\n{ORDERS}"));
    let_retention_take(&server, "Payments");
    server.register("unpaid?since=2024-01-01T00:00:00Z", &text).expect(200);
    server.settled();
    assert_eq!(values(&server.events("unpaid"), "k"), ["2"]);
}

#[test]
fn since_does_not_repeat_results_that_have_expired_but_gives_those_of_a_deleted_stream_again() {
    let server = Server::start("");
    let again = || {
        server.register("unpaid?since=2024-01-01T00:00:00Z", UNPAID).expect(200);
        server.settled();
        values(&server.events("unpaid"), "k")
    };
    server.register("unpaid", UNPAID).expect(201);
    publish_and_settle(&server, ORDERS);
    server.delete("/streams/unpaid").expect(204);
    assert_eq!(again(), ["1", "2"]);
    let_retention_take(&server, "unpaid");
    assert_eq!(again(), Vec::<String>::new());
}

#[test]
fn a_repair_has_the_static_data_with_which_its_span_was_evaluated() {
    let server = Server::start("");
    let text = PAID
        .replace("x:k ?k } WHERE", "x:limit ?limit } WHERE")
        .replace("sliding) }", "sliding) x:d x:limit ?limit }");
    server.put_graph("g", "x:d x:limit 2 .").expect(201);
    publish_and_settle(&server, ORDERS);
    server.register("paid?since=2024-01-01T00:00:00Z", &text).expect(201);
    server.settled();
    server.put_graph("g", "x:d x:limit 3 .").expect(204);
    publish_and_settle(
        &server,
        &format!("{LATE_PAYMENT}\no3 101 a x:Order ; x:k 3\np3 102 a x:Paid ; x:k 3"),
    );
    assert_eq!(values(&server.events("paid"), "limit"), ["3", "2"]);
}

#[test]
fn a_filter_with_since_misses_no_event_that_comes_while_it_catches_up() {
    let server = Server::start("");
    let event = |number: u32| format!("a{number} {} x:v {number}\n", number % 1000);
    server.publish(&String::from_iter((0..20_000).map(event)));
    server
        .register("copy?since=2024-01-01T00:00:00Z", "SELECT ?v { EVENT ?a { ?x :stream x:s ; x:v ?v } }")
        .expect(201);
    for number in 20_000..20_050 {
        server.publish(&event(number));
    }
    server.settled();
    let mut copied = Vec::from_iter(
        values(&server.events("copy"), "var/v").iter().map(|value| value.parse::<u32>().unwrap()),
    );
    copied.sort_unstable();
    assert!(copied == Vec::from_iter(0..20_050), "{}", copied.len());
}
