//! CSV and JSON, in and out, and traces.

mod as_it_comes;
mod bad_rows;
mod encodings;
mod equal_rows;

use serde_json::{Value, json};

use crate::support::server::{Receiver, Server, values};
use crate::support::with_prefixes;

const CSV: &str =
    "time,sensor,note\n2024-01-01 10:00,7,=1+1\n2024-01-01 10:00,7,=1+1\n2024-01-01 10:05,8,\"a\nb\"\n";

fn counts(answer: &Value) -> [&Value; 2] {
    [&answer["accepted"], &answer["duplicates"]]
}

#[test]
fn a_stream_keeps_its_settings_and_a_request_can_change_them() {
    let mut server = Server::start("");
    server.cli("stream set R --time-column at --time-format %d/%m/%Y --type Reading").output();
    server.cli("stream set R --vocab http://example.org/r/ --time-zone Asia/Tokyo").output();
    server.crash_and_restart();
    server
        .post("/streams/R/events?encoding=latin1", "text/csv", &b"at,town\n01/02/2024,K\xF8ge\n"[..])
        .expect(200);
    server
        .post(
            "/streams/R/events?time-zone=UTC",
            "text/csv; charset=koi8-r",
            &b"at,town\n02/02/2024,\xF5\xC6\xC1\n"[..],
        )
        .expect(200);
    server.folder.write("a.jsonl", r#"{"at": "03/02/2024", "town": "Lund"}"#);
    server.cli("publish a.jsonl --stream R").output();
    let rows = server.select("", "SELECT ?t ?town { ?e a <http://example.org/r/Reading> ; :endTime ?t ; <http://example.org/r/town> ?town } ORDER BY ?t");
    assert_eq!(rows, ["2024-01-31T15:00:00Z Køge", "2024-02-02T00:00:00Z Уфа", "2024-02-02T15:00:00Z Lund"]);

    server.put("/streams/R", json!({ "input": { "time_zone": "Mars" } })).refuses(
        400,
        "bad-request",
        "time zone",
    );
    server.put("/streams/R", json!({ "input": { "map": "SELECT * {}" } })).refuses(
        400,
        "bad-query",
        "CONSTRUCT",
    );
    server
        .folder
        .write(
            "m.rq",
            with_prefixes(
                "CONSTRUCT { :e x:name ?name } WHERE { BIND (UCASE(?n) AS ?name) FILTER (?n < 'x') }",
            ),
        )
        .write("M.csv", "time,n\n2024-01-01,a\n");
    server.cli("publish M.csv --map *.csv=m.rq --keep").output();
    server.post("/streams/M/events", "text/csv", "time,n\n2024-01-02,b\n").expect(200);
    assert_eq!(
        counts(&server.post("/streams/M/events", "text/csv", "time,n\n2024-01-03,z\n").expect(200).json()),
        [0, 0]
    );
    assert_eq!(values(&server.events("M"), "name"), ["A", "B"]);
}

#[test]
fn a_bad_row_refuses_the_request_or_is_skipped() {
    let server = Server::start("");
    let text = "time,v\n2024-01-01,1\nsoon,2\n2024-01-03,3\n";
    assert_eq!(
        server.post("/streams/R/events", "text/csv", text).refuses(400, "bad-syntax", "`soon`")["line"],
        3
    );
    let answer = server.post("/streams/R/events?on-error=skip", "text/csv", text).expect(200).json();
    assert!(
        answer["accepted"] == 2
            && answer["skipped"] == 1
            && answer["warnings"][0].as_str().unwrap().contains("body:3:1"),
        "{answer}"
    );
    server.post("/streams/R/events?time-colum=a", "text/csv", text).refuses(
        400,
        "bad-request",
        "time-column",
    );
}

#[test]
fn a_table_is_static_data_too() {
    let server = Server::start("");
    let made = server
        .post("/graphs?graph=x:roads&type=Road", "text/csv", "Roads\nid;metres\n1;1.200,5\n2;80\n")
        .expect(201);
    assert!(made.header("bdpl-warning").contains("line 2: this is taken as the header"));
    server
        .post("/graphs?graph=x:towns", "application/json", r#"[{"road": 1, "town": {"name": "Lund"}}]"#)
        .expect(201);
    let rows = server.select(
        "",
        "SELECT ?m ?name { [] a x:Road ; x:id ?id ; x:metres ?m . [] x:road ?id ; x:town/x:name ?name }",
    );
    assert_eq!(rows, ["1200.5 Lund"]);
}

#[test]
fn pages_feeds_webhooks_and_the_client_give_flat_events() {
    let server = Server::start("");
    let callback = Receiver::start();
    server.post("/streams/R/events", "text/csv", CSV).expect(200);
    let notes = |csv: &str| {
        let mut reader = csv::Reader::from_reader(csv.as_bytes());
        assert_eq!(
            Vec::from_iter(reader.headers().unwrap()),
            ["id", "endTime", "stream", "time", "sensor", "note"]
        );
        Vec::from_iter(reader.records().map(|row| row.unwrap()[5].to_owned()))
    };
    let safe = ["'=1+1", "'=1+1", "a\nb"];
    assert_eq!(notes(&server.get("/streams/R/events?format=csv").text), safe);
    assert_eq!(notes(&server.get("/streams/R/events?format=csv-exact").text)[0], "=1+1");
    assert_eq!(notes(&server.cli("subscribe R --after 0 --count 3 --format csv").output()), safe);
    assert_eq!(
        notes(&server.follow("/streams/R/events?format=csv", Some(0)).unwrap().nth(2).unwrap().1),
        ["a\nb"]
    );

    server
        .put(
            "/subscriptions/hook",
            json!({ "stream": "R", "callback": callback.url, "format": "jsonl", "after": 0 }),
        )
        .expect(201);
    let firsts = [
        server.get("/streams/R/events?format=jsonl").text,
        server.follow("/streams/R/events?format=jsonl", Some(0)).unwrap().next().unwrap().1,
        server.cli("subscribe R --after 0 --count 1 --format jsonl").output(),
        callback.taken(1)[0].body.clone(),
    ];
    for first in firsts.map(|text| serde_json::from_str::<Value>(text.lines().next().unwrap()).unwrap()) {
        assert_eq!(
            [&first["sensor"], &first["note"], &first["endTime"]],
            [&json!(7), &json!("=1+1"), &json!("2024-01-01T10:00:00Z")]
        );
    }
    let query = "/sparql?query=SELECT ?n { ?e <http://example.org/note> ?n } ORDER BY ?n LIMIT 1&format=";
    assert_eq!(
        ["csv", "csv-exact", "jsonl"].map(|format| server.get(&format!("{query}{format}")).text),
        ["n\r\n'=1+1\r\n", "n\r\n=1+1\r\n", "{\"n\":\"=1+1\"}\n"]
    );
}

#[test]
fn a_trial_is_traced_and_tells_nothing_of_others_streams() {
    let server = Server::start("");
    let ada = server.add_user("ada");
    ada.publish("a1 1 a x:A ; x:amount 1\nb2 9 a x:B");
    server.publish("secret 2 :stream x:hidden ; x:amounts 1");
    let trace = |id: &str, text: &str| {
        ada.post(&format!("/try?trace={id}"), "text/plain", with_prefixes(text)).expect(200).text
    };
    let told = trace(
        "e:a1",
        "SELECT ?a { WINDOW { EVENT ?a { ?x a x:A } SEQ EVENT ?b { ?y a x:B } } ('PT5S', sliding) }",
    );
    assert!(told.contains("it expires") && told.contains("the window may be too short"), "{told}");
    for (id, wanted) in [("why", "did you mean x:amount?"), ("e:secret", "have no event")] {
        let told = trace(id, "SELECT ?a { EVENT ?a { ?x x:amounts ?v } }");
        assert!(told.contains(wanted) && !told.contains("hidden"), "{told}");
    }
    ada.put("/streams/Quiet", "{}").expect(201);
    let told = trace(
        "why",
        "SELECT ?a { EVENT ?a { ?x x:amont ?v } SEQ NOT EVENT ?n { ?y :stream s:Quiet\\#stream } FOR 'PT1S' }",
    );
    assert!(told.contains("did you mean x:amount?"), "{told}");
    let told = trace("why", "SELECT ?a { EVENT ?a { ?x x:amount ?v } [] x:limit ?v }");
    assert!(told.contains("there is no static data"), "{told}");
    server.folder.write("q.bdpl", with_prefixes("SELECT ?a { EVENT ?a { ?x :stream x:hiden } }"));
    server.cli("query try q.bdpl").assert_says(0, "did you mean <http://example.org/hidden>?");
}
