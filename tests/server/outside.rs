//! Tests that need more than cargo. `.ci/run` installs what they need, and runs them with `--ignored`.

use std::io::Write;
use std::process::Command;

use rand::distr::Alphanumeric;
use rand::rngs::Xoshiro256PlusPlus;
use rand::{RngExt, SeedableRng};

use crate::support::server::{Server, X_S, eventually, send};
use crate::support::stores::tool;
use crate::support::{Ran, timeline, with_prefixes};

fn filled(arguments: &str) -> Server {
    let server = Server::start(arguments);
    server.publish("a1 1 x:who x:one ; x:v \"007\"^^xsd:int\na2 2 x:who x:two ; x:v 'æ \"b\"'@da");
    server.update("INSERT DATA { x:one x:name 'first' }").expect(204);
    server
}

#[test]
#[ignore = "needs SPARQLWrapper"]
fn sparqlwrapper_queries_and_updates() {
    let (server, script) =
        (filled(""), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server/sparqlwrapper.py"));
    let mut python = Command::new(tool("python/bin/python"));
    let ran = Ran::from(
        python.env_clear().args([script, &format!("{}/sparql", server.url), &server.token]).output().unwrap(),
    );
    assert_eq!(ran.output(), "ok\n");
    assert_eq!(server.select("", "SELECT ?name { x:two x:name ?name }"), ["second"]);
}

#[test]
#[ignore = "needs Comunica"]
fn comunica_queries() {
    let server = filled("--no-auth");
    server.folder.write("more.ttl", with_prefixes("x:two x:name 'elsewhere' ."));
    let ask = |sources: &[&str], media_type: &str, text: &str| {
        let mut comunica = Command::new(tool("node_modules/.bin/comunica-sparql-file"));
        comunica.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).current_dir(server.folder.path());
        Ran::from(
            comunica.args(sources).args(["-t", media_type, "-q", &with_prefixes(text)]).output().unwrap(),
        )
        .output()
    };
    let endpoint = format!("{}/sparql", server.url);
    let select = "SELECT ?name ?v { ?e x:who ?who ; x:v ?v . ?who x:name ?name } ORDER BY ?name";
    assert_eq!(ask(&[&endpoint], "text/csv", select), "name,v\r\nfirst,007\r\n");
    assert_eq!(
        ask(&[&endpoint, "more.ttl"], "text/csv", select),
        "name,v\r\nelsewhere,\"æ \"\"b\"\"\"\r\nfirst,007\r\n"
    );
    assert_eq!(ask(&[&endpoint], "simple", "ASK { GRAPH e:a2 { ?e x:who x:two } }").trim(), "true");
    assert_eq!(
        ask(&[&endpoint], "application/n-triples", "CONSTRUCT { ?who a x:Seen } { ?e x:who ?who }")
            .lines()
            .count(),
        2
    );
}

#[test]
#[ignore = "needs unshare, to mount a small file system"]
fn a_full_disk_refuses_and_recovers() {
    for arguments in ["", "--limit disk-reserve=1MB"] {
        let mut server = Server::new(arguments);
        let mount = "mkdir -p data && mount -t tmpfs -o size=48m small data && exec \"$@\"";
        server.wrapper = Some(format!("exec unshare --map-root-user --mount sh -c '{mount}' sh \"$@\""));
        server.launch().unwrap();
        server.register("copy", "SELECT ?a { EVENT ?a { ?x :stream x:s } }").expect(201);
        let mut filler = std::fs::File::create(server.inside("data/filler")).unwrap();
        filler.write_all(&vec![1; 36 << 20]).unwrap();

        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        let mut publish = |n: usize| {
            let text: String = (0..100_000).map(|_| char::from(random.sample(Alphanumeric))).collect();
            send(server.request("POST", "/events").body(timeline(&format!("a{n} {n} x:v '{text}'"))))
        };
        let (accepted, refusal) =
            (0..1000).map(|n| (n, publish(n))).find(|(_, answer)| answer.status != 200).unwrap();
        println!("after {accepted} events: {}", refusal.text);
        assert!(accepted > 10 && refusal.headers.contains_key("retry-after"));
        refusal.refuses(503, "disk-full", "the disk is full");
        while filler.write_all(&[1; 4096]).is_ok() {}
        publish(accepted + 1).expect(503);
        server.get("/health").refuses(503, "disk-full", "the disk is full");
        assert_eq!(server.events(X_S).len(), accepted);

        filler.set_len(0).unwrap();
        eventually("the server to recover", || (server.get("/health").status == 200).then_some(()));
        // A write in the background that found the disk full shows only at the next one, which has the log opened anew.
        eventually("a write", || (publish(accepted + 2).status == 200).then_some(()));
        server.settled();
        assert_eq!([X_S, "copy"].map(|stream| server.events(stream).len()), [accepted + 1; 2]);
    }
}

#[test]
#[ignore = "needs unshare, to mount a small file system"]
fn a_write_that_fails_is_refused_and_the_log_is_opened_anew() {
    // Here the room is there when it is checked, but the files for the next journal or table cannot be made.
    let mut server = Server::new("");
    let mount = "mkdir -p data && mount -t tmpfs -o size=1g,nr_inodes=200 small data && exec \"$@\"";
    server.wrapper = Some(format!("exec unshare --map-root-user --mount sh -c '{mount}' sh \"$@\""));
    server.launch().unwrap();
    server.register("copy", "SELECT ?a { EVENT ?a { ?x :stream x:s } }").expect(201);
    let filler = |n: usize| server.inside(&format!("data/filler{n}"));
    let fillers = (0..).take_while(|n| std::fs::File::create(filler(*n)).is_ok()).count();
    let publish = |n: usize| {
        send(
            server
                .request("POST", "/events")
                .body(timeline(&format!("a{n} {n} x:v '{}'", "x".repeat(500_000)))),
        )
    };
    let (accepted, refusal) =
        (0..1000).map(|n| (n, publish(n))).find(|(_, answer)| answer.status != 200).unwrap();
    println!("after {accepted} events: {}", refusal.text);
    refusal.refuses(503, "unavailable", "the disk failed");
    server.get("/health").expect(503);

    (0..fillers).for_each(|n| std::fs::remove_file(filler(n)).unwrap());
    eventually("the server to recover", || (publish(accepted).status == 200).then_some(()));
    server.settled();
    assert_eq!([X_S, "copy"].map(|stream| server.events(stream).len()), [accepted + 1; 2]);
}

/// `SCHEMATHESIS_EXAMPLES` tries more.
#[test]
#[ignore = "needs schemathesis"]
fn schemathesis_finds_no_error_and_no_mismatch() {
    // It makes up callbacks, which must lead nowhere.
    let (server, here) = (filled("--allow-outbound="), concat!(env!("CARGO_MANIFEST_DIR"), "/tests/server"));
    server.folder.write("openapi.json", server.get("/openapi.json").expect(200).text);
    let run = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(tool(&format!("python/bin/{program}")));
        command.env_clear().current_dir(server.folder.path()).env("PYTHONDONTWRITEBYTECODE", "1");
        let ran = Ran::from(
            command
                .env("PYTHONPATH", here)
                .env("SCHEMATHESIS_HOOKS", "schemathesis_hooks")
                .args(arguments)
                .output()
                .unwrap(),
        );
        assert_eq!(ran.code, Some(0), "{}{}", ran.out, ran.err);
        println!("{}", ran.out);
    };
    run("openapi-spec-validator", &["openapi.json"]);
    let examples = std::env::var("SCHEMATHESIS_EXAMPLES").unwrap_or_else(|_| "5".to_owned());
    let (settings, token) =
        (format!("{here}/schemathesis.toml"), format!("Authorization: Bearer {}", server.token));
    run(
        "schemathesis",
        &[
            "--config-file",
            &settings,
            "run",
            "openapi.json",
            "--url",
            &server.url,
            "-H",
            &token,
            "-n",
            &examples,
        ],
    );
    assert!(!server.log().contains("ERROR"), "{}", server.log());
}
