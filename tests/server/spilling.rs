//! State that does not fit in memory.

use crate::support::Ran;
use crate::support::server::{Server, eventually, values};

const PAID: &str = "CONSTRUCT { :e x:note ?note } WHERE {
    EVENT ?a { ?x :stream x:s ; a x:Order ; x:k ?k ; x:note ?note } SEQ EVENT ?b { ?y :stream x:s ; a x:Payment ; x:k ?k } }";
const ORDERS: usize = 3000;

fn note(number: usize) -> String {
    format!("{number:0>300}")
}

fn publish_orders(server: &Server) {
    let order = |n| format!("o{n} {n} a x:Order ; x:k {n} ; x:note '{}'\n", note(n));
    for some in Vec::from_iter(0..ORDERS).chunks(500) {
        server.publish(&String::from_iter(some.iter().copied().map(order)));
    }
    eventually("the state on disk", || {
        (server.get("/queries/paid").json()["disk_bytes"].as_u64() > Some(300 * ORDERS as u64 / 2))
            .then_some(())
    });
}

#[track_caller]
fn assert_each_order_is_paid(server: &Server) {
    let payment = |n| format!("p{n} {} a x:Payment ; x:k {}\n", ORDERS + n, ORDERS - 1 - n);
    server.publish(&String::from_iter((0..ORDERS).map(payment)));
    server.settled();
    assert_eq!(values(&server.events("paid"), "note"), Vec::from_iter((0..ORDERS).rev().map(note)));
    assert_eq!(server.get("/queries/paid").json()["state"], "running");
}

#[test]
fn state_past_the_budget_goes_to_disk_and_outlasts_a_kill_and_a_stop() {
    let mut server = Server::start("--limit state=100KB");
    server.register("paid", PAID).expect(201);
    publish_orders(&server);
    server.crash_and_restart();
    server.settled();
    server.stop();
    server.launch().unwrap();
    assert_each_order_is_paid(&server);
}

/// A cluster's backup is restored to a single server.
#[test]
fn a_backup_has_the_state_on_disk() {
    let mut server = Server::start("--limit state=100KB");
    server.register("paid", PAID).expect(201);
    publish_orders(&server);
    server.stop();
    server.launch().unwrap();
    server.cli("backup all").output();
    let restored = Server::start_single("");
    Ran::from(restored.client_in(&server.folder, "restore all").output().unwrap()).output();
    assert_each_order_is_paid(&restored);
}

/// It looks into the folder of one server.
#[test]
fn removing_a_query_gives_the_room_of_its_state_back() {
    let server = Server::start_single("--limit state=100KB");
    server.register("paid", PAID).expect(201);
    publish_orders(&server);
    server.delete("/queries/paid").expect(204);
    eventually("the files to go", || {
        let of_checkpoints: u64 =
            server.checkpoints().iter().flat_map(std::fs::metadata).map(|file| file.len()).sum();
        let scratch = server.inside("data/store/spill").read_dir().unwrap().count();
        (of_checkpoints < 20_000 && scratch == 0).then_some(())
    });
}
