//! SERVICE. Another server of our own is an endpoint too, so most of this needs nothing from outside.

use crate::support::proxy::{Proxy, response};
use crate::support::server::{Server, values};
use crate::support::stores::{Make, Outside};
use crate::support::{Folder, timeline, with_prefixes};
use crate::{assert_named, orders};

fn names(count: usize) -> String {
    format!(
        "INSERT DATA {{ GRAPH x:crm {{ {} }} }}",
        (0..count).map(|n| format!("x:k{n} x:name 'name{n}' ; x:rank {n} . ")).collect::<String>()
    )
}

/// With the URL of its endpoint.
fn directory(count: usize) -> (Server, Proxy, String) {
    let server = Server::start("--no-auth");
    server.update(&names(count)).expect(204);
    let proxy = Proxy::start(server.url.trim_start_matches("http://"), false);
    let url = format!("{}/sparql", proxy.url);
    (server, proxy, url)
}

fn asking(url: &str) -> String {
    format!(
        "CONSTRUCT {{ :e x:name ?name }} WHERE {{ EVENT ?o {{ ?x :stream s:Orders\\#stream ; x:of ?who }} \
         SERVICE <{url}> {{ GRAPH x:crm {{ ?who x:name ?name }} }} }}"
    )
}

#[test]
fn the_values_of_many_matches_go_in_one_request_and_a_failure_is_waited_out() {
    let (_directory, proxy, url) = directory(300);
    let mut server = Server::start("");
    server.register("names", &asking(&url)).expect(201);
    server.publish(&orders(0..290));
    assert_named(&server, "names", 0..290);
    let sent = proxy.queries();
    assert!(sent.len() == 4 && sent.concat().contains("<http://example.org/k289>"), "{sent:?}");

    proxy.spoil(Some(|_, _| Some(response(502, "", "no upstream"))));
    server.publish(&orders(290..310));
    assert!(server.stalled("names").contains("502 Bad Gateway: no upstream"));
    server.crash_and_restart();
    proxy.spoil(None);
    assert_named(&server, "names", 0..300);
}

/// Refuses each request that asks about customer 13.
fn refusing(status: u16, body: &str) -> Option<String> {
    Some(if body.contains("name13\"") {
        response(400, "", "a bad value")
    } else {
        response(status, "", body)
    })
}

#[test]
fn a_value_that_is_refused_costs_only_its_own_match() {
    let ((_directory, proxy, url), server) = (directory(30), Server::start(""));
    proxy.spoil(Some(refusing));
    server.register("names", &asking(&url)).expect(201);
    server.register("silent", &asking(&url).replace("SERVICE", "SERVICE SILENT")).expect(201);
    server.publish(&orders(0..30));
    server.settled();
    let mut names = Vec::from_iter((0..30).map(|n| if n == 13 { String::new() } else { format!("name{n}") }));
    assert_eq!(values(&server.events("silent"), "name"), names);
    names.remove(13);
    assert_eq!(values(&server.events("names"), "name"), names);
    let query = server.get("/queries/names").json();
    assert!(
        query["left_out"] == 1 && query["last_error"].as_str().unwrap().contains("refuses these values"),
        "{query:#}"
    );

    // One that refuses everything is only waited for.
    proxy.spoil(Some(|_, _| Some(response(500, "", "broken"))));
    server.publish("later 40 :stream s:Orders\\#stream ; x:of x:k7");
    assert!(server.stalled("names").contains("broken"));
    proxy.spoil(None);
    server.settled();
    assert_eq!(values(&server.events("names"), "name")[29..], ["name7"]);
}

#[test]
fn an_answer_that_is_cut_in_silence_is_noticed() {
    let ((_directory, proxy, url), server) = (directory(150), Server::start(""));
    proxy.spoil(Some(|status, body| {
        let mut answer: serde_json::Value = serde_json::from_str(body).unwrap();
        answer["results"]["bindings"].as_array_mut().unwrap().truncate(64);
        Some(response(status, "", &answer.to_string()))
    }));
    server.register("names", &asking(&url)).expect(201);
    server.publish(&orders(0..150));
    assert_named(&server, "names", 0..150);
    let all = with_prefixes(&format!("SELECT * {{ SERVICE <{url}> {{ ?who x:name ?name }} }}"));
    server.post("/sparql", "application/sparql-query", all).refuses(503, "remote-failure", "after 64 rows");
}

#[test]
fn a_service_gives_what_the_same_pattern_gives_here() {
    let (directory, _proxy, url) = directory(6);
    directory
        .update("INSERT DATA { x:k1 x:knows x:k2, x:k3 . x:k2 x:note \"a \\\"b\\\" }\\n{ ' \\\\ c\" }")
        .expect(204);
    directory.publish(
        &(orders(0..8) + "n 9 :stream s:Orders\\#stream ; x:n \"a \\\"b\\\" }\\n{ ' \\\\ c\" ; x:of []"),
    );
    let mut answered = 0;
    for (before, pattern, after) in [
        ("", "?who x:name ?v", ""),
        ("", "?v x:note ?n", ""),
        ("", "?v x:rank ?rank FILTER (?rank > ?n)", ""),
        ("", "?who x:rank ?rank OPTIONAL { ?who x:knows ?v }", ""),
        ("", "?who x:rank ?rank BIND (?rank + ?n AS ?v)", ""),
        ("", "?v x:name ?name FILTER NOT EXISTS { ?who x:knows ?v }", ""),
        ("", "?v x:name ?name MINUS { ?who x:knows ?v }", ""),
        ("", "{ ?who x:knows ?v } UNION { ?v x:rank ?rank FILTER (?rank = ?n) }", ""),
        ("", "SELECT ?who (COUNT(*) AS ?v) { ?who x:knows ?other } GROUP BY ?who", ""),
        ("", "SELECT ?v { ?v x:rank ?rank } ORDER BY DESC(?rank) LIMIT 2", ""),
        ("", "SELECT ?who ?v { ?who x:knows ?v } ORDER BY ?v LIMIT 1", ""),
        ("?who x:knows ?friend .", "?friend x:name ?v", ""),
        ("OPTIONAL {", "?who x:knows ?v", "}"),
        ("FILTER NOT EXISTS {", "?who x:knows ?v", "}"),
    ] {
        let [here, there] = [String::new(), format!("SERVICE <{url}>")].map(|service| {
            let text = format!("SELECT ?o ?v {{ EVENT ?o {{ ?x x:of ?who ; x:n ?n }} . {before} {service} {{ {pattern} }} {after} }}");
            let mut rows = directory.post("/try?format=csv", "text/plain", with_prefixes(&text)).expect(200).rows();
            rows.sort();
            rows
        });
        assert_eq!(here, there, "{pattern}");
        answered += usize::from(!here.is_empty());
    }
    assert_eq!(answered, 14);
    let by_variable = format!("SELECT ?v {{ VALUES ?at {{ <{url}> }} SERVICE ?at {{ x:k1 x:name ?v }} }}");
    assert_eq!(directory.select("", &by_variable), ["name1"]);
}

#[test]
fn only_allowed_hosts_are_asked() {
    let (_directory, proxy, url) = directory(1);
    let server = Server::start("--allow-outbound 127.0.0.2");
    server.register("names", &asking(&url)).refuses(403, "outbound-not-allowed", "allow_outbound");
    for group in [
        format!("SERVICE <{url}> {{ ?s ?p ?o }}"),
        format!("BIND (<{url}> AS ?at) SERVICE ?at {{ ?s ?p ?o }}"),
    ] {
        server.post("/sparql", "application/sparql-query", format!("ASK {{ {group} }}")).refuses(
            403,
            "outbound-not-allowed",
            "allow_outbound",
        );
    }
    server.register("any", "SELECT ?s { EVENT ?o { ?x x:at ?at } SERVICE ?at { ?s ?p 1 } }").expect(201);
    server.publish(&format!("a 1 x:at <{url}>"));
    assert!(server.settled()[0]["last_error"].as_str().unwrap().contains("allow_outbound"));
    server.folder.write("q.bdpl", with_prefixes(&asking(&url))).write("e.trig", timeline(&orders(0..1)));
    server
        .folder
        .run("run q.bdpl --events e.trig --allow-outbound 127.0.0.2")
        .assert_says(1, "--allow-outbound");
    assert_eq!(proxy.queries(), [""; 0]);
}

#[test]
fn run_asks_a_service_and_says_when_it_fails() {
    let ((_directory, proxy, url), folder) = (directory(2), Folder::new());
    folder.write("q.bdpl", with_prefixes(&asking(&url))).write("e.trig", timeline(&orders(0..3)));
    folder.write("silent.bdpl", with_prefixes(&asking(&url).replace("SERVICE", "SERVICE SILENT")));
    let results = |query: &str| {
        crate::support::server::parse(
            &folder.run(&format!("run {query} --events e.trig --format nquads")).output(),
        )
    };
    assert_eq!(values(&results("q.bdpl"), "name"), ["name0", "name1"]);
    let sent = proxy.queries().remove(0).replace("<http://example.org/k0>", "$who");
    assert!(folder.run("explain q.bdpl").output().contains(&sent), "{sent}");

    proxy.spoil(Some(|_, _| Some(response(500, "", "broken"))));
    folder.run("run q.bdpl --events e.trig").assert_says(1, "500 Internal Server Error: broken");
    assert_eq!(proxy.queries().iter().filter(|query| !query.ends_with("LIMIT 0")).count(), 4);
    assert_eq!(values(&results("silent.bdpl"), "name"), ["", "", ""]);
}

#[test]
fn answers_that_feed_a_state_are_kept_for_a_restart() {
    let (directory, _proxy, url) = directory(3);
    let mut server = Server::start("");
    server.register("names", &asking(&url)).expect(201);
    let pairs = "CONSTRUCT { :e x:name ?first } WHERE { EVENT ?a { ?x :stream s:names\\#stream ; x:name ?first } SEQ EVENT ?b { ?y x:ends true } }";
    server.register("pairs", pairs).expect(201);
    server.publish(&orders(0..1));
    assert_named(&server, "names", 0..1);
    server.kill();
    directory.update("DROP ALL ; INSERT DATA { GRAPH x:crm { x:k0 x:name 'changed' } }").expect(204);
    server.launch().unwrap();
    server.publish("z 9 x:ends true");
    assert_named(&server, "pairs", 0..1);
}

#[test]
#[ignore = "needs Oxigraph's server and Virtuoso"]
fn real_stores_answer_as_services() {
    for make in [Make::Oxigraph, Make::Virtuoso(30)] {
        let (store, server) = (Outside::start(make), Server::start(""));
        store.update(&names(100));
        server.register("names", &asking(&store.query_url())).expect(201);
        server.publish(&orders(0..120));
        assert_named(&server, "names", 0..100);
        let all = format!(
            "SELECT (COUNT(*) AS ?n) {{ SERVICE <{}> {{ GRAPH x:crm {{ ?who x:name ?name }} }} }}",
            store.query_url()
        );
        let answer = server.post("/sparql?format=csv", "application/sparql-query", with_prefixes(&all));
        match make {
            Make::Oxigraph => assert_eq!(answer.rows(), ["100"]),
            _ => drop(answer.refuses(503, "remote-failure", "cut its answer short after 30 rows")),
        }
    }
}
