//! The `[partitions]` tables, and a server whose stores have never been up.

use serde_json::json;

use crate::support::proxy::Proxy;
use crate::support::server::{Server, eventually};
use crate::support::{Folder, with_prefixes};
use crate::{NAMES, assert_named, customers, orders};

#[test]
fn a_mistake_is_named_with_its_place_and_without_the_password() {
    let (folder, query) = (Folder::new(), "query = 'http://127.0.0.1:1/query'");
    let both = format!("{query}\nupdate = 'http://127.0.0.1:1/update'\nstreams = ['A']");
    folder.write("ca.pem", "no certificate");
    for (table, message) in [
        ("[partitions.a]\nupdate = 'x'".to_owned(), "missing field `query`"),
        ("[partitions.a]\nquery = 'localhost:7878'".to_owned(), "c.toml:2:9: expected a URL"),
        ("[partitions.a]\nquery = 'http://ann:hunter2@127.0.0.1:1/'".to_owned(), "not in the URL"),
        (format!("[partitions.embedded]\n{query}"), "c.toml:1:13: expected a name"),
        (format!("[partitions.'a> b']\n{query}"), "expected a name"),
        (format!("[partitions.a]\n{query}\nstream = ['A']"), "c.toml:3:1: unknown field `stream`"),
        (format!("[partitions.a]\n{query}\nstreams = ['']"), "c.toml:3:12: expected a stream's"),
        (
            format!("[partitions.a]\n{both}\n[partitions.b]\n{both}"),
            "c.toml:8:12: the partition `a` has this already",
        ),
        (format!("[partitions.a]\n{query}\npassword = 'hunter2'"), "expected a `user`"),
        (format!("[partitions.a]\n{query}\npassword = hunter2"), "c.toml:3:12"),
        (format!("[partitions.a]\n{query}\nuser = 'ann'"), "BDPL_PARTITION_A_PASSWORD"),
        (format!("[partitions.a]\n{query}\nuser = 'ann'\npassword_file = 'none'"), "cannot read it"),
        (
            format!("[partitions.a]\n{query}\nuser = 'ann'\npassword = 'hunter2'\nauth = 'ntlm'"),
            "expected `basic` or `digest`",
        ),
        (format!("[partitions.a]\n{query}\nca = 'ca.pem'"), "expected certificates in PEM"),
        (format!("[partitions.a]\n{query}\nkeep_local = '1 day'"), "such as P1D"),
        (format!("[partitions.a]\n{query}\nkeep_local = 'P1D'"), "expected an `update`"),
        (format!("[partitions.a]\n{query}\ntimeout = nan"), "seconds"),
        (format!("[partitions.a]\n{query}\nbatch = 0"), "1 to 10000 rows"),
    ] {
        let ran = folder.write("c.toml", table).run("serve --config c.toml --listen 127.0.0.1:0");
        ran.assert_says(1, message);
        assert!(!ran.err.contains("hunter2"), "{}", ran.err);
    }
}

#[test]
fn the_most_exact_entry_places_a_stream_and_a_store_need_not_be_up() {
    // It has no store behind it but a server of ours, which answers 401 to all.
    let locked = Server::start("");
    let proxy = Proxy::start(locked.url.trim_start_matches("http://"), false);
    let tables = [("all", "'*'"), ("some", "'Cust*', 'http://example.org/*'"), ("one", "'Customers'")];
    let server = Server::configured(
        &tables.map(|(name, list)| proxy.table(name, &format!("streams = [{list}]"))).concat(),
        "",
    );
    server.register("names", NAMES).expect(201);
    server.publish(&(customers(0..3) + &orders(0..3) + "a 1 :stream s:Custom\\#stream\nb 1 x:v 1"));
    assert_named(&server, "names", 0..3);
    let listed = |name: &str| ["streams", "lag"].map(|field| server.partition(name)[field].clone());
    assert_eq!(listed("one"), [json!(["Customers"]), json!(3)]);
    assert_eq!(listed("some"), [json!(["Custom", "http://example.org/s"]), json!(2)]);
    assert_eq!(listed("all"), [json!(["Orders", "names"]), json!(6)]);
    eventually("the failure to show", || server.cli("partition list").output().contains("401").then_some(()));

    server.put("/streams/Orders", r#"{"partition": "none"}"#).refuses(
        400,
        "bad-request",
        "expected one of embedded, all, some, one",
    );
    assert_eq!(server.put("/streams/Orders", r#"{"partition": "embedded"}"#).json()["partition"], "embedded");
    assert_eq!(
        server.put("/streams/Orders", server.get("/streams/Orders").text).json()["partition"],
        "embedded"
    );
    assert_eq!(server.put("/streams/Orders", r#"{"partition": null}"#).json()["partition"], "all");
    server.get("/partitions/none").refuses(404, "not-found", "no partition");

    server.folder.write("names.bdpl", with_prefixes(NAMES));
    let explained = server.folder.run("explain names.bdpl --config bdpl.toml").output();
    assert_eq!(
        Vec::from_iter(explained.lines().filter(|line| line.starts_with("sent"))),
        ["sent to the partition one, for Customers"]
    );
}

#[test]
fn a_move_outlasts_a_start_without_its_partition_and_an_attached_store_is_watched() {
    let store = crate::support::server::Receiver::start();
    let tables =
        format!("[partitions.a]\nquery = '{0}'\nupdate = '{0}'\n[partitions.old]\nquery = '{0}'", store.url);
    let mut server = Server::configured(&tables, "");
    server.put("/streams/B", r#"{"partition": "a"}"#).expect(201);
    crate::support::server::eventually("the probe", || server.partition("old")["error"].as_str().map(drop));
    for (toml, partition) in [("", "embedded"), (&tables, "a")] {
        server.stop();
        server.folder.write("bdpl.toml", toml);
        server.launch().unwrap();
        assert_eq!(server.get("/streams/B").json()["partition"], partition);
    }
}
