use std::io::Read;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use serde_json::json;

use crate::support::server::{Server, X_S, names, send, values};
use crate::support::{Folder, Ran};

const PAIRS: &str =
    "SELECT ?a ?b { EVENT ?a { ?x :stream x:s ; a x:A } SEQ EVENT ?b { ?y :stream x:s ; a x:B } }";

#[test]
fn every_rest_route_that_gives_data_wants_the_token() {
    let mut server = Server::start("");
    let routes = crate::support::routes();
    let is_of_rest =
        |path: &str| !["/wsn", "/petals", "/console"].iter().any(|start| path.starts_with(start));
    let routes = Vec::from_iter(
        routes
            .iter()
            .map(|(method, path, _)| (method.as_str(), path.as_str()))
            .filter(|(_, path)| is_of_rest(path)),
    );
    assert!(routes.len() >= 30);
    for (method, path) in routes.into_iter().chain([("GET", "/nowhere")]) {
        let request = || server.http.request(method.parse().unwrap(), format!("{}{path}", server.url));
        for request in [
            request(),
            request().bearer_auth(&server.token[1..]),
            request().basic_auth(&server.token, None::<&str>),
        ] {
            assert_eq!(
                send(request).status,
                if ["/", "/health", "/openapi.json"].contains(&path) { 200 } else { 401 },
                "{method} {path}"
            );
        }
    }
    assert_eq!(server.inside("data/admin.token").metadata().unwrap().permissions().mode() & 0o777, 0o600);
    assert_eq!(send(server.request("PATCH", "/queries/q")).expect(405).header("allow"), "GET, PUT, DELETE");
    let token = server.token.clone();
    assert!(!server.log().contains(&token));
    server.crash_and_restart();
    assert_eq!(server.token, token);

    let open = Server::start("--no-auth");
    send(open.http.get(format!("{}/streams", open.url))).expect(200);
    Folder::new().run("serve --no-auth --listen 0.0.0.0:0").assert_says(1, "only on a loopback address");
}

/// Not on a cluster, since this is about one process's flags and variables.
#[test]
fn a_flag_wins_over_a_variable_and_that_over_the_file() {
    let mut server = Server::new("--config settings/bdpl.toml --limit queries=3").single();
    server.folder.write(
        "settings/bdpl.toml",
        "listen = 'wrong'\nno_auth = true\n[limits]\nqueries = 1\nsubscriptions = 1\nbody = '1KB'\n",
    );
    server.wrapper = Some("BDPL_LIMIT=queries=2,subscriptions=2 BDPL_NO_AUTH=false exec \"$@\"".to_owned());
    server.launch().unwrap();
    let made = |collection: &str, body: &str| {
        (0..4).filter(|n| server.put(&format!("/{collection}/{n}"), body).status == 201).count()
    };
    assert_eq!(
        [made("queries", "SELECT * { EVENT ?a { } }"), made("subscriptions", r#"{"stream": "s"}"#)],
        [3, 2]
    );
    server.post("/events", "text/turtle", " ".repeat(1025)).expect(413);
    send(server.http.get(format!("{}/streams", server.url))).expect(401);

    for (text, message) in [
        ("lisen = 'x'", "bad.toml:1:1: unknown field `lisen`"),
        ("[limits]\nbody = 'big'", "bad.toml:2:1: expected a whole number"),
    ] {
        server.folder.write("bad.toml", text).run("serve --config bad.toml").assert_says(1, message);
    }
}

#[test]
fn it_speaks_tls_and_gzip() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let mut server = Server::new("--tls-cert cert.pem --tls-key key.pem");
    server.folder.write("cert.pem", made.cert.pem()).write("key.pem", made.signing_key.serialize_pem());
    server.launch().unwrap();
    assert!(server.url.starts_with("https://"));
    assert_eq!(server.cli("sparql ASK{} --ca-cert cert.pem").output(), "true\n");
    server.cli("sparql ASK{}").assert_says(1, "certificate");

    let server = Server::start("");
    server.publish(&(0..50).map(|n| format!("a{n} {n} x:v {n}\n")).collect::<String>());
    let path = format!("/streams/{X_S}/events");
    let (packed, mut text) =
        (server.request("GET", &path).header("accept-encoding", "br, gzip").send().unwrap(), String::new());
    flate2::read::GzDecoder::new(packed).read_to_string(&mut text).unwrap();
    assert_eq!(text, server.get(&path).text);
}

#[test]
fn a_second_server_on_the_folder_is_refused() {
    let server = Server::start("");
    server.publish("a1 1 x:v 1");
    server
        .folder
        .run("serve --data-dir data --listen 127.0.0.1:0")
        .assert_says(1, "another server is using this data folder");
    server.publish("a2 2 x:v 2");
}

fn change(path: &PathBuf, edit: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut bytes = std::fs::read(path).unwrap();
    edit(&mut bytes);
    std::fs::write(path, &bytes).unwrap();
    bytes
}

/// Not on a cluster, where a damaged node is given an empty folder and takes no --accept-damage.
#[test]
fn a_damaged_log_is_reported_and_left_as_it_is() {
    type Damage = fn(&mut Vec<u8>, usize);
    let damages: [Damage; 3] = [
        |bytes, at| bytes.truncate(at),
        |bytes, at| bytes[at] ^= 1,
        |bytes, at| bytes[at - 20..at + 200].fill(0),
    ];
    for (number, damage) in damages.into_iter().enumerate() {
        let mut server = Server::start_single("");
        server.register("q", PAIRS).expect(201);
        let last = (1..=9).map(|n| server.publish(&format!("a{n} {n} a x:A ; x:v 'QZ{n}ZQ'"))).max().unwrap();
        server.kill();
        let damaged = change(&server.last_log_file(), |bytes| {
            let at = bytes.windows(5).position(|window| window == b"QZ5ZQ").unwrap();
            damage(bytes, at);
        });
        for _ in 0..2 {
            let log = server.launch().unwrap_err();
            assert!(
                log.contains("the stored data is damaged") && log.contains("--accept-damage"),
                "{number}: {log}"
            );
            assert!(std::fs::read(server.last_log_file()).unwrap().starts_with(&damaged), "{number}");
        }
        server.arguments = "--accept-damage".to_owned();
        server.launch().unwrap();
        assert_eq!(names(&server.events(X_S)), ["a1", "a2", "a3", "a4"], "{number}");
        server.arguments.clear();
        server.crash_and_restart();
        assert!(server.publish("b 10 a x:B") > last);
        server.settled();
        assert_eq!(values(&server.events("q"), "var/a"), ["a1"]);
    }
}

/// Not on a cluster, where another node takes the worker over and no node takes --accept-damage.
#[test]
fn a_damaged_checkpoint_or_another_format_is_reported() {
    let mut server = Server::start_single("");
    server.register("q", PAIRS).expect(201);
    server.publish("a1 1 a x:A\na2 2 a x:A\nb3 3 a x:B");
    server.settled();
    server.stop();
    change(&server.checkpoints()[0], |bytes| bytes[30] ^= 1);
    assert!(server.launch().unwrap_err().contains("the checkpoint of the standing queries cannot be used"));
    server.arguments = "--accept-damage".to_owned();
    server.launch().unwrap();
    server.publish("b4 4 a x:B");
    server.settled();
    assert_eq!(values(&server.events("q"), "var/a"), ["a1", "a2"]);
    server.kill();
    std::fs::write(server.inside("data/store/format"), "7\n").unwrap();
    assert!(server.launch().unwrap_err().contains("format version 7"));
}

/// A cluster's backup is restored to single servers too, since a cluster begins from one with --import.
#[test]
fn a_backup_of_a_busy_server_restores_to_one_that_goes_on() {
    let server = Server::start("");
    server.register("q", PAIRS).expect(201);
    server.put("/subscriptions/queue", json!({"stream": "q"})).expect(201);
    server.update("INSERT DATA { x:a x:v 1 }").expect(204);
    server.publish("a1 1 a x:A\na2 2 a x:A\nb3 3 a x:B");
    std::thread::scope(|scope| {
        scope.spawn(|| {
            (0..200)
                .for_each(|n| _ = server.publish(&format!("c{n} 3 :stream x:other\nd{n} 3 :stream x:other")))
        });
        server.cli("backup all.gz").output();
        server.cli("backup all").output();
    });
    let restore = |into: &Server, arguments: &str| {
        Ran::from(into.client_in(&server.folder, &format!("restore {arguments}")).output().unwrap())
    };
    let (running, mut stopped) = (Server::start_single(""), Server::new("").single());
    let whole = std::fs::read(server.inside("all")).unwrap();
    server.folder.write("cut", &whole[..whole.len() - 30]);
    restore(&running, "cut").assert_says(1, "cut short or changed");
    restore(&running, "all.gz").output();
    restore(&running, "all").assert_says(1, "has data already");
    restore(&running, &format!("all --data-dir {}", stopped.inside("data").display())).output();
    stopped.launch().unwrap();
    for restored in [running, stopped] {
        assert!(restored.events("http%3A%2F%2Fexample.org%2Fother").len().is_multiple_of(2));
        assert_eq!(restored.select("", "SELECT ?v { x:a x:v ?v }"), ["1"]);
        restored.publish("b3 3 a x:B\nb4 4 a x:B");
        restored.settled();
        assert_eq!(values(&restored.get("/subscriptions/queue/messages").events(), "var/b"), ["b3", "b4"]);
    }
}
