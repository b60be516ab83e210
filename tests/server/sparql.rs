use serde_json::json;

use crate::support::server::{Server, escape, send, values};
use crate::support::with_prefixes;

fn filled() -> Server {
    let server = Server::start("");
    server
        .publish("a1 1 x:who x:one ; x:part [ x:v 1 ] . x:one a x:Thing\na2 2 x:who x:two . x:one a x:Thing");
    server
        .put("/graphs?graph=http://example.org/g", with_prefixes("x:one x:name 'one' ; a x:Thing ."))
        .expect(201);
    server
}

#[test]
fn each_query_form_comes_in_each_format_by_each_method() {
    let server = filled();
    let ask = |text: &str, accept: &str| {
        let text = with_prefixes(text);
        let requests = [
            server.request("GET", &format!("/sparql?query={}", escape(&text))),
            server.request("POST", "/sparql").form(&[("query", &text)]),
            server.request("POST", "/sparql").header("content-type", "application/sparql-query").body(text),
        ];
        let [get, form, direct] = requests.map(|request| send(request.header("accept", accept)).expect(200));
        assert!(
            get.text == form.text
                && form.text == direct.text
                && get.header("content-type").starts_with(accept),
            "{get:?}"
        );
        get.text
    };
    let select = "SELECT ?name ?e { ?e x:who [ x:name ?name ] }";
    assert!(ask(select, "application/sparql-results+json").contains(r#""vars":["name","e"]"#));
    assert!(ask(select, "application/sparql-results+xml").contains("<literal>one</literal>"));
    assert!(ask(select, "text/csv").starts_with("name,e\r\none,http"));
    assert!(ask(select, "text/tab-separated-values").starts_with("?name\t?e\n\"one\"\t<http"));
    assert_eq!(
        ask("ASK { ?e x:who x:two }", "application/sparql-results+json"),
        r#"{"head":{},"boolean":true}"#
    );
    for media_type in [
        "text/turtle",
        "application/n-triples",
        "application/rdf+xml",
        "application/ld+json",
        "application/trig",
        "application/n-quads",
    ] {
        let count = |text: &str| {
            bdpl::read_data(
                "answer",
                bdpl::DataFormat::from_media_type(media_type).unwrap(),
                ask(text, media_type).as_bytes(),
            )
            .unwrap()
            .len()
        };
        assert_eq!(
            count("CONSTRUCT { ?who x:seen true . x:a x:b x:c . 'no' x:b ?who } { ?e x:who ?who }"),
            3,
            "{media_type}"
        );
    }
    assert_eq!(ask("DESCRIBE e:a1\\#event", "application/n-triples").lines().count(), 5);
    server.get("/sparql?query=SELECT * { ?s ?p }").refuses(
        400,
        "bad-query",
        "query:1:18: expected a variable",
    );
    server.get("/sparql?update=CLEAR ALL").refuses(400, "bad-request", "by POST");
    assert!(server.get("/sparql").text.contains("sd:UnionDefaultGraph"));
}

#[test]
fn the_default_graph_is_the_union_unless_a_dataset_is_given() {
    let server = filled();
    assert_eq!(server.select("", "SELECT ?s { ?s a x:Thing }"), ["one"]);
    assert_eq!(server.select("", "SELECT ?g { GRAPH ?g { ?s a x:Thing } }"), ["g", "a1", "a2"]);
    assert_eq!(server.select("", "SELECT ?who FROM e:a2 { ?e x:who ?who }"), ["two"]);
    let a1 = "http://events.event-processing.org/ids/a1";
    assert_eq!(
        server.select(&format!("default-graph-uri={a1}"), "SELECT ?who FROM e:a2 { ?e x:who ?who }"),
        ["one"]
    );
    assert_eq!(
        server.select(&format!("named-graph-uri={a1}"), "SELECT DISTINCT ?g { GRAPH ?g { ?s ?p ?o } }"),
        ["a1"]
    );
}

#[test]
fn as_of_answers_as_the_server_would_have_then() {
    let mut server = Server::start("");
    let mut times = vec![bdpl_storage::now()];
    for n in 1..=3 {
        server.update(&format!("DELETE WHERE {{ x:a x:v ?v }} ; INSERT DATA {{ x:a x:v {n}0 }}")).expect(204);
        server.publish(&format!("a{n} {n} x:v {n}"));
        times.push(bdpl_storage::now());
    }
    server.crash_and_restart();
    let answers: Vec<String> = times
        .iter()
        .map(|time| server.select(&format!("as-of={time}"), "SELECT ?v { ?s x:v ?v } ORDER BY ?v").join(" "))
        .collect();
    assert_eq!(answers, ["", "1 10", "1 2 20", "1 2 3 30"]);
}

#[test]
fn an_update_changes_only_static_graphs_and_all_or_nothing() {
    let server = filled();
    let statics = || {
        server.select("", "SELECT ?g ?o { VALUES ?g { x:g x:h x:i } GRAPH ?g { ?s ?p ?o } } ORDER BY ?g ?o")
    };
    server.update("INSERT { GRAPH x:h { ?who x:seen 1 } } WHERE { ?e x:who ?who } ; MOVE x:h TO x:i ; DELETE DATA { GRAPH x:g { x:one a x:Thing } }").expect(204);
    assert_eq!(statics(), ["g one", "i 1", "i 1"]);
    server.update("WITH x:i DELETE { ?s x:seen ?n } INSERT { ?s x:seen ?next } WHERE { ?s x:seen ?n BIND (?n + 1 AS ?next) }").expect(204);
    for of_event in [
        "INSERT DATA { GRAPH e:a1 { x:a x:b x:c } }",
        "DROP GRAPH e:a1",
        "DELETE WHERE { GRAPH e:a1 { ?s ?p ?o } }",
    ] {
        server.update(&format!("CLEAR GRAPH x:g ; {of_event}")).refuses(
            403,
            "forbidden",
            "events never change",
        );
    }
    server.update("LOAD <http://example.invalid/data>").refuses(400, "bad-query", "LOAD is not supported");
    server.update("INSERT DATA { x:a x:b }").refuses(400, "bad-query", "expected");
    assert_eq!(statics(), ["g one", "i 2", "i 2"]);
    server.update("DROP ALL").expect(204);
    assert_eq!(
        (server.get("/graphs").json(), server.select("", "SELECT ?who { ?e x:who ?who }").len()),
        (json!([]), 2)
    );
}

#[test]
fn each_change_of_a_graph_is_an_event_that_says_what_came_and_went() {
    let mut server = Server::start("");
    let path = "/graphs?graph=urn:g";
    server.put(path, "<x:a> <x:v> 1, 2 .").expect(201);
    server.put(path, "<x:a> <x:v> 2, 3 .").expect(204);
    server.put(path, "<x:a> <x:v> 3, 2 .").expect(204);
    server.post(path, "application/n-triples", "<x:a> <x:v> \"4\" .").expect(204);
    server.post(path, "application/trig", "<urn:other> { <x:a> <x:v> 5 }").refuses(
        400,
        "bad-request",
        "<urn:other>",
    );
    server.crash_and_restart();
    assert_eq!(server.get(&format!("{path}&format=nt")).text.lines().count(), 3);
    server.delete(path).expect(204);
    server.get(path).refuses(404, "not-found", "no static graph");
    let changes = "SELECT ?how ?o { GRAPH ?e { ?c a :GraphChange ; :graph <urn:g> ; :endTime ?t ; ?how [ rdf:subject <x:a> ; rdf:object ?o ] } } ORDER BY ?t ?o";
    assert_eq!(
        server.select("", changes).join(", "),
        "added 1, added 2, removed 1, added 3, added 4, removed 2, removed 3, removed 4"
    );
    assert_eq!(values(&server.events("GraphChanges"), "graph"), ["urn:g"; 4]);

    // Blank nodes of two requests are never the same, and a large change takes several events.
    (0..2).for_each(|_| drop(server.post("/graphs?default", "text/turtle", "_:b <x:w> 1 .").expect(204)));
    assert_eq!(server.select("", "SELECT (COUNT(DISTINCT ?b) AS ?n) { ?b <x:w> 1 }"), ["2"]);
    server.put(path, (0..1200).map(|n| format!("<x:a> <x:v> {n} .")).collect::<String>()).expect(201);
    assert_eq!(server.events("GraphChanges").len(), 4 + 2 + 3);
}
