//! Where a stream lives changes no result.

use crate::support::generator::{Generator, LITERALS, STREAMS, USUAL};
use crate::support::server::{Answer, Server};
use crate::support::stores::{BOTH, Outside, PLACEMENTS, placed};
use crate::support::with_prefixes;

fn sorted(answer: Answer) -> (u16, Vec<String>) {
    let mut lines: Vec<String> = answer.text.lines().map(str::to_owned).collect();
    lines.sort();
    (answer.status, lines)
}

fn sparql(server: &Server, text: &str) -> Answer {
    server.post("/sparql?format=tsv", "application/sparql-query", with_prefixes(text))
}

fn trial(server: &Server, text: &str) -> Answer {
    server.post("/try?format=tsv", "text/plain", with_prefixes(text))
}

/// Gives the number of rows.
#[track_caller]
fn assert_same(servers: &[Server; 4], ask: fn(&Server, &str) -> Answer, text: &str) -> usize {
    let answers = std::thread::scope(|scope| {
        let asked = servers.each_ref().map(|server| scope.spawn(move || sorted(ask(server, text))));
        asked.map(|answer| answer.join().unwrap())
    });
    let expected = &answers[0];
    if let Some((placement, answer)) = PLACEMENTS.iter().zip(&answers).find(|(_, answer)| *answer != expected)
    {
        let lacking = |a: &[String], b: &[String]| {
            a.iter()
                .filter(|row| !b.contains(row))
                .take(5)
                .map(|row| row.chars().take(300).collect())
                .collect::<Vec<String>>()
        };
        panic!(
            "{placement}: {text:.2000}\nlacks {:#?}\nand has {:#?}",
            lacking(&expected.1, &answer.1),
            lacking(&answer.1, &expected.1)
        );
    }
    // Some random queries are too large, and must be refused alike.
    assert!([200, 422].contains(&expected.0), "{text:.2000}: {expected:?}");
    if expected.0 == 200 { expected.1.len() - 1 } else { 0 }
}

/// The number of queries of each sort. It also seeds the events.
fn cases() -> u64 {
    std::env::var("PROPERTY_CASES").map_or(60, |cases| cases.parse().unwrap())
}

#[test]
#[ignore = "needs Oxigraph's server and Virtuoso"]
fn random_queries_give_the_same_results_in_each_placement() {
    let cases = cases();
    let stores = BOTH.map(Outside::start);
    let servers = PLACEMENTS.map(|placement| placed(placement, &stores, &STREAMS, "--limit segment=16"));
    let mut data = Generator::new(cases, &LITERALS);
    let statics: String = (0..12).map(|_| data.triple_of_nodes()).collect();
    let events: Vec<String> = (0..80).map(|number| data.event(number)).collect();
    for server in &servers {
        server
            .update(&format!("INSERT DATA {{ {statics} GRAPH x:known {{ x:a x:p x:b ; x:q 2 }} }}"))
            .expect(204);
        events.iter().for_each(|event| _ = server.publish(event));
    }
    for server in &servers[1..] {
        server.written();
        server.offloaded("A", 10);
    }

    let (mut answered, mut rows) = (0, 0);
    for seed in 0..cases {
        let mut generator = Generator::new(seed, &LITERALS);
        let group = generator.group(2, false);
        let plain = match seed % 4 {
            0 => format!("SELECT ?a (COUNT(DISTINCT ?b) AS ?n) (COUNT(*) AS ?all) {{ {group} }} GROUP BY ?a"),
            _ => format!("SELECT ?a ?b ?c ?g1 {{ {group} }}"),
        };
        let block = format!(
            "?x :stream s:{}\\#stream ; {}",
            generator.pick(&STREAMS),
            generator.pick(&["x:p ?a", "x:q ?a ; x:r ?b"])
        );
        let hybrid =
            format!("SELECT ?id ?a ?b ?c {{ EVENT ?id {{ {block} }} . {} }}", generator.group(1, true));
        for count in [assert_same(&servers, sparql, &plain), assert_same(&servers, trial, &hybrid)] {
            (answered, rows) = (answered + u64::from(count > 0), rows + count);
        }
    }
    let asked = ["oxigraph", "virtuoso"].map(|name| servers[3].partition(name));
    println!("{} queries, {answered} of them with {rows} rows in all", 2 * cases);
    assert!(answered > cases * 2 / 3);
    assert!(
        asked
            .iter()
            .all(|partition| partition["queries"].as_u64().unwrap() > cases && partition["failures"] == 0),
        "{asked:?}"
    );
}

/// In a larger query, an event that one search overlooks is often brought by another.
#[test]
#[ignore = "needs Oxigraph's server and Virtuoso"]
fn no_store_overlooks_an_event_that_a_single_pattern_wants() {
    let stores = BOTH.map(Outside::start);
    let servers = PLACEMENTS.map(|placement| placed(placement, &stores, &STREAMS, ""));
    let mut data = Generator::new(cases(), &LITERALS);
    let events: String = (0..600).map(|number| data.event(number)).collect();
    servers.iter().for_each(|server| _ = server.publish(&events));
    servers.iter().for_each(Server::written);
    let ask = |seed| {
        assert_same(
            &servers,
            sparql,
            &format!("SELECT ?e1 ?a ?b {{ {} }}", Generator::new(seed, &LITERALS).group(0, false)),
        )
    };
    assert!((0..2 * cases()).map(ask).filter(|rows| *rows > 0).count() as u64 > cases() * 2 / 3);
}

#[test]
#[ignore = "needs Oxigraph's server and Virtuoso"]
fn read_only_partitions_give_the_results_that_their_events_give_here() {
    let (stores, here) = (BOTH.map(Outside::start), Server::start(""));
    let mut data = Generator::new(cases(), &USUAL);
    here.publish(&(0..150).map(|number| data.event(number)).collect::<String>());
    for event in STREAMS.iter().flat_map(|stream| here.events(stream)).collect::<Vec<_>>().chunks(50) {
        let graph = |event: &bdpl::Event| {
            let triples =
                event.triples().iter().map(|triple| triple.terms().map(ToString::to_string).join(" "));
            format!("GRAPH {} {{ {} }} ", event.id(), Vec::from_iter(triples).join(" . "))
        };
        let graphs: String = event.iter().map(graph).collect();
        stores
            .iter()
            .for_each(|store| store.update(&format!("INSERT {{ {graphs} }} WHERE {{ BIND (1 AS ?once) }}")));
    }
    let table = |store: usize, streams: &str| {
        format!("[partitions.p{store}]\nquery = '{}'\n{streams}\n", stores[store].query_url())
    };
    let [oxigraph, virtuoso, spread] =
        [table(0, ""), table(1, ""), table(0, "streams = ['A', 'B']") + &table(1, "streams = ['C', 'D']")]
            .map(|tables| Server::configured(&tables, ""));
    let servers = [here, oxigraph, virtuoso, spread];
    let ask = |seed: u64| {
        let group = Generator::new(seed, &USUAL).group((seed % 2) as u8, false);
        assert_same(
            &servers,
            sparql,
            &format!(
                "SELECT ?g1 (IF(isBlank(?a), 0, ?a) AS ?one) (IF(isBlank(?b), 0, ?b) AS ?other) {{ {group} }}"
            ),
        )
    };
    assert!((0..cases()).map(ask).filter(|rows| *rows > 0).count() as u64 > cases() / 3);
}

#[test]
#[ignore = "needs Oxigraph's server and Virtuoso"]
fn every_literal_is_found_by_its_value_and_comes_back_unchanged() {
    let stores = BOTH.map(Outside::start);
    let servers = PLACEMENTS.map(|placement| placed(placement, &stores, &["Old"], "--limit segment=8"));
    let odd = [
        r#""a \"quote\", an ' and \"\"\" } ) ; DROP ALL ; # {\n second\r\n\tline \\ \\n %s ?x $y""#
            .to_owned(),
        r#""\\u0022 } \\U00000022""#.to_owned(),
        r#""nul \u0000 bell \u0007 \uFFFF \U0001F600 e\u0301 \u2028""#.to_owned(),
        "' padded '".to_owned(),
        "'AB'".to_owned(),
        "'POINT(1 2)'^^<http://www.opengis.net/ont/geosparql#wktLiteral>".to_owned(),
        "<nodeID://b1>".to_owned(),
        format!("<http://example.org/{}>", "long/".repeat(500)),
        format!("'{}'", "æ".repeat(1500)),
        format!("'{}'", "long ".repeat(2000)),
        format!("'{}'", "very long ".repeat(30_000)),
    ];
    let terms: Vec<&str> = odd.iter().map(String::as_str).chain(LITERALS).collect();
    for server in &servers {
        for stream in ["Old", "New"] {
            for (n, term) in terms.iter().enumerate() {
                server.publish(&format!("{stream}{n} {n} :stream s:{stream}\\#stream ; x:v {term}"));
            }
        }
        server.written();
    }
    servers[1..].iter().for_each(|server| server.offloaded("Old", terms.len() as u64));

    let hybrid = |rest: &str| {
        format!(
            "SELECT ?g ?v ?w {{ EVENT ?id {{ ?x :stream s:New\\#stream ; x:v ?v }} GRAPH ?g {{ ?y :stream s:Old\\#stream ; {rest} }} }}"
        )
    };
    assert_eq!(assert_same(&servers, trial, &hybrid("x:v ?v, ?w")), terms.len());
    for relation in ["=", "<", ">="] {
        assert!(
            assert_same(&servers, trial, &hybrid(&format!("x:v ?w FILTER (?w {relation} ?v)"))) > terms.len()
        );
    }
    for term in terms.iter().filter(|term| term.len() < 20_000) {
        assert_eq!(
            assert_same(&servers, sparql, &format!("SELECT ?g {{ GRAPH ?g {{ ?y x:v {term} }} }}")),
            2,
            "{term}"
        );
        assert_same(
            &servers,
            sparql,
            &format!("SELECT ?g {{ GRAPH ?g {{ ?y x:v ?v FILTER (?v = {term}) }} }}"),
        );
    }
    for server in &servers {
        let row = &sparql(server, "SELECT ?v { GRAPH e:Old0 { ?y x:v ?v } }").text;
        assert_eq!(row.lines().nth(1), Some(odd[0].as_str()));
        assert!(
            server
                .get("/partitions")
                .json()
                .as_array()
                .unwrap()
                .iter()
                .all(|partition| partition["failures"] == 0)
        );
    }
}
