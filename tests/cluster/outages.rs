//! What nodes do while NATS, or their way to it, fails.

use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use serde_json::json;

use crate::support::cluster::nodes;
use crate::support::nats::{Link, Nats};
use crate::support::server::{Receiver, Server, X_S, eventually, names, send, signal};
use crate::support::stores::own_addresses;
use crate::support::{Folder, timeline};

fn await_trouble(node: &Server, words: &str) {
    eventually(words, || {
        let health = node.get("/health");
        (health.status == 503 && health.text.contains(words)).then_some(())
    })
}

fn publish_at_last(node: &Server, lines: &str) {
    eventually("a publish", || {
        (node.post("/events", "application/trig", timeline(lines)).status == 200).then_some(())
    })
}

#[test]
#[ignore = "needs nats-server"]
fn without_a_quorum_publishing_is_refused_until_it_heals() {
    let mut nats = Nats::start(3);
    let [a, b] = nodes(&nats.urls(), "");
    assert_eq!(a.cluster().unwrap()["journal"]["replicas"], 3);
    a.publish("e1 1 x:v 1");
    nats.kill(0);
    nats.kill(1);
    [&a, &b].into_iter().for_each(|node| await_trouble(node, "no quorum"));
    assert!(send(b.http.get(format!("{}/health", b.url))).expect(503).text.contains("no quorum"));
    let refused = a.post("/events", "application/trig", timeline("e2 2 x:v 2"));
    assert_eq!(refused.header("retry-after"), "1");
    refused.refuses(503, "unavailable", "journal");
    assert_eq!(b.metric("healthy"), 0);
    assert!(b.cluster().unwrap()["journal"].is_null());

    nats.launch(0);
    publish_at_last(&a, "e2 2 x:v 2");
    b.balanced(2);
    assert_eq!(b.events(X_S).len(), 2);
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_does_not_go_on_with_a_journal_that_has_lost_what_it_applied() {
    let mut nats = Nats::start(1);
    let [mut a, mut b] = nodes(&nats.urls(), "");
    a.publish("e1 1 x:v 1");
    b.stop();
    let shell = |nats: &Nats, line| {
        assert!(
            Command::new("sh").args(["-c", line]).current_dir(nats.folder.path()).status().unwrap().success()
        )
    };
    signal(nats.pids()[0], "STOP");
    shell(&nats, "cp -R n0 synced");
    signal(nats.pids()[0], "CONT");
    (2..5).for_each(|n| _ = a.publish(&format!("e{n} {n} x:v 1")));
    nats.kill(0);
    shell(&nats, "rm -R n0 && mv synced n0");
    nats.launch(0);
    b.launch().unwrap();
    b.publish("e5 5 x:v 1");
    await_trouble(&a, "--import");
    assert_eq!(names(&b.events(X_S)), ["e1", "e5"]);

    a.kill();
    a.arguments += " --cluster next --import";
    a.launch().unwrap();
    assert_eq!(names(&a.events(X_S)), ["e1", "e2", "e3", "e4"]);
}

#[test]
#[ignore = "needs nats-server"]
fn a_full_account_is_named_and_loses_nothing() {
    let account = "no_auth_user: ann\naccounts { A { jetstream { max_file: 1MB }, users: [{ user: ann, password: p }] } }";
    let mut nats = Nats::start_at(Folder::new(), &[own_addresses()], account);
    let [a] = nodes(&nats.urls(), "");
    let mut random = fastrand::Rng::with_seed(1);
    let mut offer = |n: &u64| {
        let text = String::from_iter((0..100_000).map(|_| random.alphanumeric()));
        a.post("/events", "application/trig", timeline(&format!("e{n} {n} x:v '{text}'")))
    };
    let taken = (0..100).take_while(|n| offer(n).status == 200).count();
    offer(&100).refuses(503, "unavailable", "no room");

    nats.kill(0);
    nats.folder.write(
        "n0.conf",
        std::fs::read_to_string(nats.folder.path().join("n0.conf")).unwrap().replace("1MB", "99MB"),
    );
    nats.launch(0);
    publish_at_last(&a, "last 200 x:v 1");
    let b = Server::node(&nats.urls(), "b", "");
    // What was refused may be there too.
    let (stored, acknowledged) = (a.events(X_S), Vec::from_iter((0..taken).map(|n| format!("e{n}"))));
    assert!(taken > 5 && names(&stored)[..taken] == acknowledged);
    assert_eq!(names(&stored), names(&b.events(X_S)));
}

#[test]
#[ignore = "needs nats-server"]
fn a_node_that_is_cut_off_stops_calling_webhooks() {
    let (nats, receiver) = (Nats::start(1), Receiver::start());
    let link = Link::to(&nats);
    let a = Server::node(&link.urls, "a", "");
    receiver.status.store(500, Relaxed);
    a.put("/subscriptions/hook", json!({ "stream": "http://example.org/s", "callback": receiver.url }))
        .expect(201);
    a.publish("e1 1 x:v 1");
    eventually("a call", || receiver.last_call());
    link.set_cut(true);
    let b = Server::node(&nats.urls(), "b", "");
    b.balanced(1);
    b.delete("/subscriptions/hook").expect(204);

    // By the time that it is back, it would have tried again.
    receiver.status.store(200, Relaxed);
    std::thread::sleep(std::time::Duration::from_secs(10));
    link.set_cut(false);
    a.balanced(2);
    assert!(receiver.calls().iter().all(|call| call.status == 500));
}
