//! Whatever a restricted user asks, the answer is that of a server which holds only that user's streams.

use serde_json::{Value, json};

use crate::support::generator::{Generator, USUAL};
use crate::support::server::{Answer, Api, Server, escape};
use crate::support::stores::{Make, Outside};
use crate::support::with_prefixes;

const EVENTS: usize = 80;

/// Queries that name no stream. Their windows and deadlines go by a clock that others' events must not move.
const STANDING: [&str; 4] = [
    "SELECT ?a ?b { WINDOW { EVENT ?one { ?x x:p ?a } SEQ EVENT ?two { ?y x:q ?a ; x:r ?b } } ('PT20S', sliding) }",
    "SELECT ?a { EVENT ?one { ?x x:p ?a } SEQ NOT EVENT ?two { ?y x:q ?a } FOR 'PT6S' }",
    "SELECT ?a ?g ?b { EVENT ?one { ?x x:r ?a } GRAPH ?g { ?y x:p ?a ; x:q ?b } }",
    "SELECT ?a ?y { EVENT ?one { ?x x:q ?a } OPTIONAL { ?y x:p ?a } }",
];

/// On both, `ada` owns `A` and `x:mine`, and may read `B` as a member of a group. The first also has `bob`'s `C`, the
/// administrator's `D`, their graphs, and their queries. Those have events with the ids of hers, before and after them.
fn furnish(servers: &[Server; 2], seed: u64) -> [Api; 2] {
    let (full, mut random) = (&servers[0], Generator::new(seed, &USUAL));
    let (bob, adas) = (
        full.add_user("bob"),
        servers.each_ref().map(|server| server.add_user_with(json!({ "name": "ada", "groups": ["team"] }))),
    );
    let mut triples = || (0..12).map(|_| random.triple_of_nodes()).collect::<String>();
    bob.put_graph("bobs", &triples()).expect(201);
    // Bob could not publish an event with the name of a graph of his own.
    full.add_user("cy")
        .put("/graphs?graph=http://events.event-processing.org/ids/n7", with_prefixes(&triples()))
        .expect(201);
    full.put("/graphs?default", with_prefixes(&triples())).expect(204);
    bob.register("bobs", "CONSTRUCT { :e x:p ?a ; x:q ?a ; x:r ?a } { EVENT ?one { ?x x:p ?a } }")
        .expect(201);
    full.register(
        "admins",
        "CONSTRUCT { :e x:p ?a ; x:q ?a } { EVENT ?one { ?x :stream s:A\\#stream ; x:r ?a } }",
    )
    .expect(201);
    let mine = triples();
    for (server, ada) in servers.iter().zip(&adas) {
        server.grant("group:team B read");
        ada.put_graph("mine", &mine).expect(201);
        ada.put("/streams/A", "{}").expect(201);
        STANDING
            .iter()
            .enumerate()
            .for_each(|(n, text)| _ = ada.register(&format!("q{n}"), text).expect(201));
    }
    for number in 0..EVENTS {
        let (line, other) = (random.event(number), random.event(number));
        let hidden =
            ["A", "B", "D"].iter().fold(other, |line, name| line.replace(&format!("s:{name}\\"), "s:C\\"));
        // Far ahead in time, so that it would close every window.
        let hidden = hidden.replacen(&format!(" {number} "), " 9000 ", 1);
        let is_first = random.pick(&[true, false]);
        if is_first && !line.contains("s:C\\") {
            bob.publish(&hidden);
        }
        for (server, ada) in servers.iter().zip(&adas) {
            match line.split("s:").nth(1).unwrap().as_bytes()[0] {
                b'A' => ada.publish(&line),
                b'B' => server.publish(&line),
                b'C' if std::ptr::eq(server, full) => bob.publish(&line),
                b'D' if std::ptr::eq(server, full) => full.publish(&line),
                _ => 0,
            };
        }
        if !is_first && !line.contains("s:C\\") {
            bob.publish(&hidden);
        }
    }
    servers.iter().for_each(|server| (_, _) = (server.settled(), server.written()));
    adas
}

/// In no order, since SPARQL promises none.
fn lines(answer: Answer) -> (u16, Vec<String>) {
    let mut lines = Vec::from_iter(answer.text.lines().map(str::to_owned));
    lines.sort();
    (answer.status, lines)
}

/// Without what tells of the log as a whole, and of where things are kept.
fn comparable(mut value: Value) -> Value {
    match &mut value {
        Value::Array(items) => items.iter_mut().for_each(|item| *item = comparable(item.take())),
        Value::Object(fields) => fields.retain(|name, _| {
            !["position", "lag", "partition", "partition_lag", "offloaded", "cpu_seconds"]
                .contains(&name.as_str())
        }),
        _ => {}
    }
    value
}

fn compare(servers: &[Server; 2], seed: u64, count: u64) -> usize {
    let (adas, mut rows) = (furnish(servers, seed), 0);
    let same = |what: &str, ask: &dyn Fn(&Api) -> Answer| {
        let [in_full, in_small] = adas.each_ref().map(|ada| lines(ask(ada)));
        assert_eq!(in_full, in_small, "seed {seed}: {what}");
        in_full
    };
    for case in 0..count {
        let mut random = Generator::new(seed * 1000 + case, &USUAL);
        let select = format!("SELECT * {{ {} }}", random.group(2, false));
        let block = random.pick(&["?x x:p ?a", "?x :stream s:A\\#stream ; x:q ?b", "?x :stream ?s ; x:r ?c"]);
        let trial = format!("SELECT * {{ EVENT ?one {{ {block} }} {} }}", random.group(1, true));
        for (path, text) in [("/sparql?format=tsv", select), ("/try?format=tsv", trial)] {
            let ask = |api: &Api| api.post(path, "application/sparql-query", with_prefixes(&text));
            let answer = same(&text, &ask);
            // She must not see too little either.
            if answer.0 == 200 {
                assert_eq!(answer, lines(ask(&servers[1])), "seed {seed}: {text}");
                rows += answer.1.len() - 1;
            }
        }
    }
    let counts = "SELECT (COUNT(*) AS ?n) (COUNT(DISTINCT ?g) AS ?graphs) { GRAPH ?g { ?s ?p ?o } }";
    let streams = ["A", "B", "C", "D", "none", "bobs", "Audit"].map(|name| format!("/streams/{name}/events"));
    let graphs = ["mine", "bobs", "none"].map(|name| format!("/graphs?graph=http://example.org/{name}"));
    let others = [
        "/graphs",
        "/graphs?default",
        "/permissions",
        "/streams/C",
        "/queries/bobs",
        "/streams?format=ntriples&q=A",
    ]
    .map(str::to_owned);
    let sparql = [counts, "SELECT DISTINCT ?p { ?s ?p ?o }", "DESCRIBE x:a e:n7\\#event"]
        .map(|text| format!("/sparql?query={}", escape(&with_prefixes(text))));
    for path in streams
        .iter()
        .chain(&graphs)
        .chain(&others)
        .chain(&sparql[..2])
        .chain([&format!("{}&format=ntriples", sparql[2])])
    {
        same(path, &|ada| ada.get(path));
    }
    for number in 0..STANDING.len() {
        // The rows of one match come in no order either, and their ids follow from that.
        let [in_full, in_small] = adas.each_ref().map(|ada| {
            let about = |event: &bdpl::Event| {
                Vec::from_iter(
                    event.triples().iter().map(|triple| format!("{} {}", triple.predicate, triple.object)),
                )
            };
            let mut results = Vec::from_iter(
                ada.events(&format!("q{number}")).iter().map(|event| (event.time(), about(event))),
            );
            results.sort();
            results
        });
        assert!(
            !in_full.is_empty() && in_full == in_small,
            "seed {seed}: q{number}: {in_full:#?} {in_small:#?}"
        );
    }
    for path in ["/streams", "/streams/B", "/queries", "/queries/q0", "/queries/q1", "/queries/q2"] {
        let [in_full, in_small] = adas.each_ref().map(|ada| comparable(ada.get(path).expect(200).json()));
        assert_eq!(in_full, in_small, "seed {seed}: {path}");
    }
    rows
}

#[test]
fn a_restricted_user_gets_the_answers_of_a_server_that_holds_only_her_streams() {
    let seeds =
        std::env::var("PROPERTY_CASES").map_or(4, |cases| cases.parse::<u64>().unwrap().div_ceil(100));
    let rows: usize = (0..seeds)
        .map(|seed| compare(&[Server::start("--limit segment=64"), Server::start("")], seed, 50))
        .sum();
    assert!(rows > 1000, "{rows}");
    println!("{} random queries on {seeds} pairs of servers, {rows} rows", 100 * seeds);
}

#[test]
#[ignore = "needs Oxigraph's server"]
fn so_she_does_where_all_streams_share_one_remote_partition() {
    let store = Outside::start(Make::Oxigraph);
    let full =
        Server::configured(&store.table("all", "streams = ['*']\nkeep_local = 'PT0S'"), "--limit segment=64");
    let servers = [full, Server::start("")];
    let rows = compare(&servers, 7, 50);
    assert!(rows > 100 && servers[0].partition("all")["queries"].as_u64() > Some(100), "{rows}");
    println!("100 random queries, {rows} rows");
}
