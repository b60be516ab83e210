//! What partitions are asked, and what is made of it.

use crate::support::proxy::Proxy;
use crate::support::server::{Server, eventually, values};
use crate::support::stores::{BOTH, Make, Outside};
use crate::support::with_prefixes;
use crate::{NAMES, OFFLOADING, assert_named, customers, orders};

#[test]
#[ignore = "needs Oxigraph's server and Virtuoso"]
fn one_query_joins_a_live_stream_with_histories_on_two_stores() {
    let [oxigraph, virtuoso] = BOTH.map(Outside::start);
    let tables = [
        oxigraph.table("crm", "streams = ['Cust*']\nkeep_local = 'PT0S'"),
        virtuoso.table("bank", "streams = ['Payments']\nkeep_local = 'PT0S'"),
    ];
    let server = Server::configured(&tables.concat(), "");
    let payment =
        |n: usize| format!("p{n} 0 :stream s:Payments\\#stream ; x:by x:k{} ; x:amount {n}.50\n", n % 2);
    server.publish(&(customers(0..3) + &(0..5).map(payment).collect::<String>()));
    server.written();
    assert_eq!(oxigraph.select("SELECT ?name { GRAPH e:c1 { ?x x:name ?name } }"), ["name1"]);
    assert_eq!([&oxigraph, &virtuoso].map(|store| store.count("GRAPH ?g { ?x x:amount ?amount }")), [0, 5]);

    let query = "CONSTRUCT { :e x:name ?name ; x:paid ?paid } WHERE { EVENT ?o { ?x :stream s:Orders\\#stream ; x:of ?who } \
        GRAPH ?c { ?y :stream s:Customers\\#stream ; x:id ?who ; x:name ?name } \
        OPTIONAL { SELECT ?who (SUM(?amount) AS ?paid) { GRAPH ?p { ?z :stream s:Payments\\#stream ; x:by ?who ; x:amount ?amount } } GROUP BY ?who } }";
    server.register("paid", query).expect(201);
    let before = ["crm", "bank"].map(|name| server.partition(name)["queries"].as_u64());
    server.publish(&orders(0..4));
    assert_named(&server, "paid", 0..3);
    assert_eq!(values(&server.events("paid"), "paid"), ["7.5", "5", ""]);
    assert!(
        ["crm", "bank"]
            .iter()
            .zip(before)
            .all(|(name, before)| server.partition(name)["queries"].as_u64() > before)
    );
    assert_eq!(server.get("/queries/paid").json()["waits_for"], serde_json::json!(["bank", "crm"]));
    assert!(server.cli("partition list").output().contains("Customers"));
}

#[test]
#[ignore = "needs Oxigraph's server"]
fn a_partition_is_sent_what_explain_shows_in_batches_and_only_for_its_streams() {
    let store = Outside::start(Make::Oxigraph);
    let [crm, other] = [(); 2].map(|()| Proxy::start(store.address, false));
    let server = Server::configured(
        &(crm.table("crm", OFFLOADING) + &other.table("other", "streams = ['Other']\nkeep_local = 'PT0S'")),
        "",
    );
    server.publish(&(customers(0..1200) + "z 1 :stream s:Other\\#stream ; x:id x:k1 ; x:name 'other'"));
    server.written();
    server.register("names", NAMES).expect(201);
    server.folder.write("names.bdpl", with_prefixes(NAMES));
    let searches =
        |proxy: &Proxy| Vec::from_iter(proxy.queries().into_iter().filter(|query| query.contains("?_graph")));

    server.publish(&orders(0..1));
    assert_named(&server, "names", 0..1);
    let [sent] = &searches(&crm)[..] else { panic!("expected one search") };
    let plan = server.get("/queries/names").json()["plan"].as_str().unwrap().to_owned();
    let varying = regex::Regex::new(r"\\\$\w+").unwrap();
    for shown in [plan, server.folder.run("explain names.bdpl --config bdpl.toml").output()] {
        let (_, shown) = shown.split_once("sent to the partition crm, for Customers\n").unwrap();
        let shown =
            shown.trim_end().lines().map(|line| regex::escape(&line[2..])).collect::<Vec<_>>().join("\n");
        let pattern = varying
            .replace_all(&shown.replace("\\$who", "<http://example.org/k0>"), "[0-9a-f]+")
            .into_owned();
        assert!(regex::Regex::new(&format!("^{pattern}$")).unwrap().is_match(sent), "{shown}\n{sent}");
    }

    server.publish(&orders(1..1200));
    assert_named(&server, "names", 0..1200);
    assert_eq!((searches(&crm).len(), searches(&other).len()), (3, 0));

    assert_eq!(
        server.select("", "SELECT ?name { GRAPH ?g { ?x x:id x:k1 ; x:name ?name } } ORDER BY ?name"),
        ["name1", "other"]
    );
    assert_eq!((searches(&crm).len(), searches(&other).len()), (1, 1));
    let all = "SELECT (COUNT(*) AS ?n) { GRAPH ?g { ?x :stream s:Customers\\#stream ; x:name ?name } }";
    assert_eq!((server.select("", all), searches(&crm).len()), (vec!["1200".to_owned()], 1));
    let late = "SELECT ?g { GRAPH ?g { ?x :stream s:Customers\\#stream ; :endTime ?t FILTER (?t > '2024-01-01T00:19:58Z'^^xsd:dateTime) } }";
    assert_eq!(server.select("", late), ["c1199"]);
    // The scrub fetches copies too, by the hundred.
    let fetched = Vec::from_iter(crm.queries().iter().map(|query| query.matches("urn:bdpl:at:").count()));
    assert!(
        fetched.iter().any(|count| (1..5).contains(count)),
        "the filter lets too many through: {fetched:?}"
    );
}

#[test]
#[ignore = "needs Oxigraph's server and Virtuoso"]
fn a_read_only_partition_attaches_what_is_there() {
    const STREAMS: &str = "http://streams.event-processing.org/ids/";
    for make in [Make::Oxigraph, Make::Virtuoso(40)] {
        let store = Outside::start(make);
        let graph = |n: usize| {
            format!(
                "GRAPH x:c{n} {{ x:c{n} :stream <{STREAMS}Customers#stream> ; x:id x:k{n} ; x:name 'name{n}' ; x:age {n} }} "
            )
        };
        store.update(&format!(
            "INSERT DATA {{ {} GRAPH x:d {{ x:d :stream <{STREAMS}Secret#stream> ; x:name 'secret' }} }}",
            (0..100).map(graph).collect::<String>()
        ));
        let all = store.count("GRAPH ?g { ?s ?p ?o }");
        let server = Server::configured(
            &format!("[partitions.old]\nquery = '{}'\nstreams = ['Customers']", store.query_url()),
            "",
        );
        server.register("names", NAMES).expect(201);
        server.publish(&(customers(100..110) + &orders(0..120)));
        assert_named(&server, "names", 0..110);
        assert_eq!(server.select("", "SELECT (COUNT(*) AS ?n) { ?x x:id ?who ; x:name ?name }"), ["110"]);
        assert_eq!(
            server.select("", "SELECT (SUM(?age) AS ?n) { GRAPH ?g { ?x x:age ?age FILTER (?age > 96) } }"),
            ["294"]
        );
        assert_eq!(server.select("", "SELECT ?age { GRAPH ?g { ?x x:name 'name7' ; x:age ?age } }"), ["7"]);
        assert_eq!(
            server.select("", "SELECT ?name { VALUES ?g { x:c3 x:d } GRAPH ?g { ?x x:name ?name } }"),
            ["name3"]
        );
        assert_eq!(server.select("", "SELECT ?x { ?x x:name 'secret' }"), [""; 0]);
        server.put("/streams/Customers", r#"{"partition": "old"}"#).refuses(400, "bad-request", "read-only");
        assert_eq!(
            (store.count("GRAPH ?g { ?s ?p ?o }"), &server.partition("old")["updates"]),
            (all, &0.into())
        );
    }
}

#[test]
#[ignore = "needs Oxigraph's server and Virtuoso"]
fn credentials_and_certificates_are_checked() {
    let [oxigraph, virtuoso] = BOTH.map(Outside::start);
    let proxy = Proxy::start(oxigraph.address, true);
    let tables = [
        proxy.table(
            "asked",
            "user = 'ann'\npassword_file = 'password'\nca = 'ca.pem'\nstreams = ['Customers']\nkeep_local = 'PT0S'",
        ),
        proxy.table("basic", "user = 'ann'\nauth = 'basic'\nca = 'ca.pem'\nstreams = ['Orders']"),
        proxy.table("wrong", "user = 'ann'\npassword = 'hunter2'\nca = 'ca.pem'"),
        proxy.table("nameless", "ca = 'ca.pem'"),
        proxy.table("untrusted", "user = 'ann'\npassword = 'sésame'"),
        virtuoso.table("digest", "").replace("'secret'", "'hunter2'"),
        format!("[partitions.ungranted]\nquery = '{0}'\nupdate = '{0}'", virtuoso.query_url()),
    ];
    let mut server = Server::new("--config bdpl.toml --log trace");
    server.wrapper = Some("BDPL_PARTITION_BASIC_PASSWORD=sésame exec \"$@\"".to_owned());
    server
        .folder
        .write("bdpl.toml", tables.concat())
        .write("ca.pem", &proxy.certificate)
        .write("password", "sésame\r\n");
    server.launch().unwrap();
    server.register("names", NAMES).expect(201);
    server.publish(&customers(0..3));
    server.written();
    server.publish(&orders(0..3));
    server.written();
    assert_named(&server, "names", 0..3);
    for (name, cause) in [
        ("wrong", "401 Unauthorized: check `user`"),
        ("nameless", "it needs `user` and `password`"),
        ("untrusted", "certificate"),
        ("digest", "401 Unauthorized: check `user`"),
        ("ungranted", "it answered"),
    ] {
        let error = eventually("a failure", || server.partition(name)["error"].as_str().map(str::to_owned));
        assert!(error.contains(cause), "{error}");
    }
    let told = server.log() + &server.get("/partitions").text;
    assert!(!told.contains("hunter2") && !told.contains("sésame"));
}

#[test]
#[ignore = "needs Oxigraph's server"]
fn what_is_fetched_is_limited() {
    let store = Outside::start(Make::Oxigraph);
    let server = Server::configured(&store.table("crm", OFFLOADING), "--limit fetched=400KB");
    server.publish(&customers(0..3000));
    server.written();
    let all = with_prefixes("SELECT (MAX(?name) AS ?last) { ?x x:name ?name }");
    assert_eq!(
        server.post("/sparql", "application/sparql-query", all).refuses(
            422,
            "over-limit",
            "from other stores"
        )["limit"],
        "fetched"
    );
    assert_eq!(server.select("", "SELECT ?name { ?x x:name ?name } LIMIT 2"), ["name0", "name1"]);
    // Each match is within the limit, although all together are not.
    server.register("names", NAMES).expect(201);
    server.publish(&orders(0..3000));
    assert_named(&server, "names", 0..3000);
}
