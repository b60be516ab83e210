//! Rows and events that can be read, and are then refused.

use serde_json::{Value, json};

use crate::support::server::{Server, send, values};

/// The lines that a receipt's warnings name.
fn lines_in(receipt: &Value) -> Vec<u64> {
    let line = |warning: &Value| warning.as_str().unwrap().split(':').nth(1).unwrap().parse().unwrap();
    receipt["warnings"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn a_refused_row_or_event_names_its_line_or_is_skipped() {
    let server = Server::start("--limit event-size=2000");
    let rows = |bad: &str| format!("time,id,n\n2024-01-01,a,1\n{bad}\n2024-01-01,c,3\n");
    let graph = |id: &str, rest: &str| format!("<{id}> {{ <{id}> <http://example.org/n> {rest} }}");
    let graphs = |case: usize, bad: &str| {
        format!("{}\n\n{bad}\n{}\n", graph(&format!("x:a{case}"), "1"), graph(&format!("x:c{case}"), "3"))
    };
    let property = |name: &str| format!("<http://events.event-processing.org/types/{name}>");
    let half = graph("x:large", &format!("'{}'", "x".repeat(1200)));
    let cases = [
        (rows("2999-01-01,b,2"), 422, "future-time"),
        (rows("2024-01-01,a,2"), 409, "conflict"),
        (rows("2024-01-01,stored,2"), 409, "conflict"),
        (rows(&format!("2024-01-01,{},2", "x".repeat(3000))), 413, "too-large"),
        (rows(&format!("2024-01-01,{},2", "x".repeat(200_000))), 413, "too-large"),
        (
            graphs(5, &graph("x:b", &format!("2 ; {} '2999-01-01T00:00:00Z'", property("endTime")))),
            422,
            "future-time",
        ),
        (graphs(6, &graph("x:b", &format!("2 ; {} <x:other>", property("stream")))), 422, "wrong-stream"),
        (graphs(7, &graph("urn:bdpl:mine", "2")), 400, "bad-request"),
        (graphs(8, &graph("x:stored", "2")), 409, "conflict"),
        (graphs(9, &half).repeat(3), 413, "too-large"),
    ];
    server.post("/streams/Other/events", "application/trig", graph("x:stored", "0")).expect(200);
    for (number, (body, status, code)) in cases.into_iter().enumerate() {
        let stream = format!("S{number}");
        let post = |more: &str, body: &str| {
            let id = if body.starts_with("time,") { "id-column=id" } else { "" };
            send(
                server.request("POST", &format!("/streams/{stream}/events?{id}{more}")).body(body.to_owned()),
            )
        };
        post("", "time,id,n\n2024-01-01,stored,0\n").expect(200);
        assert_eq!(post("", &body).refuses(status, code, "body:3:")["line"], 3);
        assert_eq!(values(&server.events(&stream), "n"), ["0"]);

        let receipt = post("&on-error=skip", &body).expect(200).json();
        assert_eq!([&receipt["accepted"], &receipt["skipped"]], [2, 1], "case {number}");
        assert_eq!(lines_in(&receipt), [3], "case {number}");
        assert_eq!(values(&server.events(&stream), "n"), ["0", "1", "3"]);
    }
}

#[test]
fn every_row_may_be_skipped_and_the_first_twenty_are_shown() {
    let server = Server::start("");
    let path = "/streams/S/events?id-column=id&on-error=skip";
    let table = |time: &str, value: &str| {
        format!("time,id,n\n{}", String::from_iter((0..3000).map(|id| format!("{time},{id},{value}\n"))))
    };
    server.post(path, "text/csv", table("2024-01-01", "old")).expect(200);
    for body in [table("2024-01-01", "new"), table("2999-01-01", "old")] {
        let receipt = server.post(path, "text/csv", body).expect(200).json();
        assert_eq!([&receipt["accepted"], &receipt["skipped"]], [0, 3000]);
        assert_eq!(lines_in(&receipt), Vec::from_iter(2..22));
    }
}

#[test]
fn publish_names_the_line_of_the_file() {
    let server = Server::start("--limit event-size=2000");
    let large = "x".repeat(3000);
    let text = format!(
        "time,id,n\n2024-01-01,a,1\n\n2999-01-01,b,2\n2024-01-01,a,3\n2024-01-01,{large},4\n2024-01-01,e,5\n"
    );
    server.folder.write("S.csv", text);
    server.cli("publish S.csv --batch 2").assert_says(1, "S.csv:4:1: the time of the event");
    for batch in [1, 1000] {
        let ran = server
            .cli(&format!("publish S.csv --stream B{batch} --batch {batch} --id-column id --on-error skip"));
        for words in
            ["S.csv:4:1: the time", "S.csv:5:1: there is an event", "S.csv:6:1: the event that begins"]
        {
            ran.assert_says(0, &format!("skipped: {words}"));
        }
        let totals: Value = serde_json::from_str(&ran.output()).unwrap();
        assert_eq!([&totals["accepted"], &totals["skipped"]], [&json!(2), &json!(3)]);
        assert_eq!(values(&server.events(&format!("B{batch}")), "n"), ["1", "5"]);
    }
}
