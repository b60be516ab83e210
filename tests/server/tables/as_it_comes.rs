//! Data as it comes, on a server and on the command line.

use std::io::{Read, Write};
use std::net::TcpListener;

use serde_json::{Value, json};

use crate::support::server::{Server, send, values};
use crate::support::{Folder, with_prefixes};

fn fixture(name: &str) -> Vec<u8> {
    std::fs::read(format!("{}/tables/tests/files/{name}", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

fn rows(server: &Server, stream: &str) -> Vec<Value> {
    serde_json::from_str(&server.get(&format!("/streams/{stream}/events?format=json")).text).unwrap()
}

#[test]
fn a_stream_reads_each_batch_as_it_read_the_first() {
    let mut server = Server::start("");
    let post = |server: &Server, row: &str| {
        server.post("/streams/S/events", "text/csv", format!("Gebucht;zip;v\n{row}\n"))
    };
    post(&server, "13/02/2024;01067;2,5\n14/02/2024;20144;3").expect(200);
    server.crash_and_restart();
    post(&server, "01/03/2024;20144;1.234").expect(200);
    server.folder.write("a.csv", "Gebucht;zip;v;code\n02/03/2024;20144;NA;007\n");
    server.cli("publish a.csv --stream S").output();
    let all = rows(&server, "S");
    assert_eq!(
        [&all[2]["endTime"], &all[2]["zip"], &all[2]["v"]],
        [&json!("2024-03-01T00:00:00Z"), &json!("20144"), &json!(1234)]
    );
    assert_eq!(
        [&all[3]["endTime"], &all[3]["zip"], &all[3]["v"]],
        [&json!("2024-03-02T00:00:00Z"), &json!("20144"), &Value::Null]
    );
    assert_eq!(server.get("/streams/S").json()["found"]["columns"]["code"]["type"], "text");

    server.cli("stream set S --reset-input").output();
    post(&server, "2024-03-05;20144;1.234").refuses(400, "bad-syntax", "--decimal");
}

#[test]
fn a_cloud_event_is_the_same_in_both_modes() {
    let server = Server::start("");
    let attributes = [
        ("specversion", "1.0"),
        ("id", "7"),
        ("source", "/door"),
        ("type", "Opened"),
        ("time", "2024-01-01T00:00:00Z"),
    ];
    let binary = server.request("POST", "/streams/S/events").header("content-type", "application/json");
    let binary =
        attributes.iter().fold(binary, |request, (name, value)| request.header(format!("ce-{name}"), *value));
    send(binary.body(r#"{"angle": 90}"#)).expect(200);
    let mut structured = Value::from_iter(attributes);
    structured["datacontenttype"] = "application/json".into();
    structured["data"] = json!({ "angle": 90 });
    let again =
        server.post("/streams/S/events", "application/cloudevents+json", structured.to_string()).expect(200);
    assert_eq!(again.json()["duplicates"], 1);
    assert_eq!(server.select("", "SELECT ?v { ?e a x:Opened ; x:angle ?v ; x:data/x:angle ?v }"), ["90"]);
    for accepted in [1, 0] {
        let with_csv = server.request("POST", "/streams/T/events").header("content-type", "text/csv");
        let with_csv = attributes
            .iter()
            .fold(with_csv, |request, (name, value)| request.header(format!("ce-{name}"), *value));
        assert_eq!(send(with_csv.body("n,m\n1,2\n")).expect(200).json()["accepted"], accepted);
    }
}

#[test]
fn bodies_come_in_any_format_and_options_must_apply() {
    let server = Server::start("");
    server
        .post("/streams/A/events", "application/vnd.oasis.opendocument.spreadsheet", fixture("readings.ods"))
        .expect(200);
    server.post("/streams/B/events", "application/octet-stream", fixture("readings.parquet")).expect(200);
    server.post("/streams/C/events", "text/csv; header=absent", "2024-01-01,5\n2024-01-02,6\n").expect(200);
    server.post("/graphs?graph=x:g", "", fixture("readings.xlsx")).expect(201);
    assert_eq!(values(&server.events("A"), "zip"), ["01067", "20144"]);
    assert_eq!(rows(&server, "B")[0]["levels"], json!([40, 40]));
    assert_eq!(rows(&server, "C")[1]["endTime"], "2024-01-02T00:00:00Z");
    assert_eq!(server.select("", "SELECT (SUM(?v) AS ?n) { GRAPH <x:g> { ?row x:heat ?v } }"), ["7.3"]);
    assert_eq!(
        server.post("/streams/D/events", "application/geo+json", r#"{"features": []}"#).expect(200).json()["accepted"],
        0
    );
    server.post("/streams/D/events?id-column=a", "text/turtle", "<a> <b> 1 .").refuses(
        400,
        "bad-request",
        "--id-column does not apply",
    );

    let preview =
        server.post("/preview?stream=E", "text/csv", "Zeit;v\n31.01.2024 08:00;1,5\n").expect(200).json();
    assert_eq!(preview["rows"], json!([["2024-01-31T08:00:00Z", "31.01.2024 08:00", "1.5"]]));
    server.get("/streams/E").expect(404);
}

/// Answers one request with a context, and is then gone.
fn host_of_context() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/context", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        assert!(socket.read(&mut [0; 4096]).unwrap() > 0);
        write!(
            socket,
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\nConnection: close\r\n\r\n{CONTEXT}",
            CONTEXT.len()
        )
        .unwrap();
    });
    url
}

const CONTEXT: &str = r#"{"@context": {"v": "http://example.org/v"}}"#;

#[test]
fn a_remote_context_is_fetched_once_where_that_is_allowed_or_comes_from_a_file() {
    let url = host_of_context();
    let document = json!({ "@context": url, "v": 5 }).to_string();
    let mut closed =
        Server::new("--allow-outbound 127.0.0.2 --context http://127.0.0.1:1/other=context.json").single();
    closed.folder.write("context.json", CONTEXT).write("a.jsonld", &document);
    closed.launch().unwrap();
    closed.post("/streams/S/events", "application/ld+json", document.clone()).refuses(
        400,
        "bad-syntax",
        "--allow-outbound",
    );
    closed
        .post("/streams/S/events", "application/ld+json", document.replace(&url, "http://127.0.0.1:1/other"))
        .expect(200);
    closed.cli("publish a.jsonld --stream S --context context.json").output();
    assert_eq!(values(&closed.events("S"), "v"), ["5", "5"]);

    let mut open = Server::start("");
    for _ in 0..2 {
        open.post("/streams/S/events", "application/ld+json", document.clone()).expect(200);
        open.crash_and_restart();
    }
    assert_eq!(values(&open.events("S"), "v"), ["5", "5"]);
}

#[test]
fn a_code_far_down_or_in_another_file_makes_its_column_text() {
    let folder = Folder::new();
    let query = "SELECT ?city { EVENT ?e { [] :stream s:a\\#stream ; x:zip ?zip ; x:n 1 } [] x:zip ?zip ; x:city ?city }";
    folder
        .write("q.bdpl", with_prefixes(query))
        .write("places.json", r#"[{"zip": "20144", "city": "North"}]"#);
    let many = format!("time,zip,n\n2024-01-02,20144,1\n{}", "2024-01-02,20144,0\n".repeat(30_000));
    for (last, arguments) in [("2024-01-03", ""), ("2024-01-01", ""), ("2024-01-03", "--order merge")] {
        folder.write("a.csv", format!("{many}{last},01067,0\n"));
        let ran = folder.run(&format!("run q.bdpl --events a.csv --data places.json {arguments}"));
        assert_eq!((ran.out.as_str(), ran.err.as_str()), ("city\r\nNorth\r\n", ""));
    }
    folder
        .write("a.csv", "time,zip,n\n2024-01-01,20144,1\n")
        .write("places.csv", "zip,city\n01067,East\n20144,North\n");
    assert_eq!(folder.run("run q.bdpl --events a.csv --data places.csv").output(), "city\r\nNorth\r\n");
}

#[test]
fn the_first_query_of_inspect_gives_every_row_with_every_value() {
    let wide = Vec::from_iter((0..12).map(|n| format!("c{n}"))).join(",");
    let cases = [
        (
            "a.csv",
            format!("time,Größe (m²),{wide}\n2024-01-01,,{wide}\n2024-01-02,99,{}\n", ",".repeat(11)),
            "99",
        ),
        (
            "a.json",
            r#"[{"time": "2024-01-01", "at": {"x": 1}, "v": [40, 40]}, {"time": "2024-01-02"}]"#.to_owned(),
            ",80",
        ),
        (
            "a.ttl",
            with_prefixes(
                "x:a a x:A ; :endTime '2024-01-01T00:00:00Z' ; x:v 1, 2 . x:b a x:B ; :endTime '2024-01-02T00:00:00Z' ; x:r [ x:v 99 ] .",
            ),
            "99",
        ),
    ];
    for (name, text, value) in cases {
        let folder = Folder::new();
        folder.write(name, text).write("q.bdpl", folder.run(&format!("inspect {name} --query")).output());
        let rows = folder.run(&format!("run q.bdpl --events {name}")).output();
        assert!(rows.lines().count() == 3 && rows.contains(value), "{rows}");
    }
}

#[test]
fn a_quantity_counts_as_its_number() {
    let folder = Folder::new();
    let event = |name, value| {
        format!(
            "x:{name} :endTime '2024-01-01T00:00:00Z' ; x:v '{value} Cel'^^<http://w3id.org/lindt/custom_datatypes#ucum> ."
        )
    };
    folder.write("a.ttl", with_prefixes(&(event("a", "21.5") + &event("b", "9"))));
    folder.write(
        "q.bdpl",
        with_prefixes("SELECT (?v + 1 AS ?more) { EVENT ?e { ?x x:v ?v FILTER (?v > 20) } }"),
    );
    assert_eq!(folder.run("run q.bdpl --events a.ttl").output(), "more\r\n22.5\r\n");
    folder.run("run q.bdpl --events a.ttl --separator ;").assert_says(2, "--separator does not apply");
}
