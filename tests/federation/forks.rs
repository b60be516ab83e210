//! Data folders that are put back, copied or damaged, so that two histories of one log meet in a store.

use std::path::Path;

use crate::support::nats::Nats;
use crate::support::server::{Server, eventually, signal};
use crate::support::stores::{Make, Outside, copy_folder, on_both};
use crate::{
    HELD, OFFLOADING, assert_customers, customers, error_with, offload_customers, offloading_server,
};

const FORKED: &str = "has writes that this log does not know";

fn ledger(server: &Server) -> String {
    server.partition("crm")["ledger"].as_str().unwrap().to_owned()
}

/// Not started yet.
fn copy_of(original: &Server) -> Server {
    let copy = Server::new(&original.arguments);
    copy_folder(original.folder.path(), copy.folder.path());
    copy
}

/// The update that the docs give for dropping a ledger that no server uses.
fn drop_ledger(ledger: &str) -> String {
    let page = Path::new(env!("CARGO_MANIFEST_DIR")).join("docs/federation.md");
    let page = std::fs::read_to_string(page).unwrap();
    let mut blocks = page.split("```sparql\n").filter_map(|rest| rest.split("```").next());
    blocks.find(|block| block.starts_with("DELETE")).unwrap().replace("OLD", ledger)
}

#[test]
#[ignore = "needs Oxigraph's server and Virtuoso"]
fn a_folder_that_is_put_back_keeps_its_new_events_and_writes_over_none() {
    on_both(|store| {
        let mut server = offloading_server(&store);
        offload_customers(&server, 0..30, 30);
        server.stop();
        let mut older = copy_of(&server);
        server.launch().unwrap();
        offload_customers(&server, 100..130, 60);
        server.stop();
        let first_ledger =
            store.select_in_full("SELECT DISTINCT ?l { GRAPH ?l { ?g <urn:bdpl:position> ?p } }").remove(0);
        let entries = format!("GRAPH <{first_ledger}> {{ ?at <urn:bdpl:copy> ?copy }}");

        older.launch().unwrap();
        offload_customers(&older, 30..60, 60);
        let log = older.log();
        older.crash_and_restart();
        assert_customers(&older, 0..60);
        assert!(log.contains(FORKED), "{log}");
        assert_eq!([store.count(&entries), store.count(HELD)], [60, 90]);

        assert_ne!(ledger(&older), first_ledger);
        store.update(&drop_ledger(&first_ledger));
        assert_eq!([store.count(&entries), store.count(HELD)], [0, 60]);
        assert_customers(&older, 0..60);
    });
}

#[test]
#[ignore = "needs Oxigraph's server"]
fn a_copy_that_runs_beside_the_original_costs_it_nothing() {
    let store = Outside::start(Make::Oxigraph);
    let mut original = offloading_server(&store);
    offload_customers(&original, 0..30, 30);
    original.stop();
    let mut copy = copy_of(&original);
    original.launch().unwrap();
    original.publish(&customers(30..31));
    original.written();
    copy.launch().unwrap();

    offload_customers(&copy, 100..130, 60);
    offload_customers(&original, 31..60, 60);
    assert_eq!(original.partition("crm")["failures"], 0);
    [&mut original, &mut copy].into_iter().for_each(Server::crash_and_restart);
    assert_customers(&original, 0..60);
    assert_customers(&copy, (0..30).chain(100..130));

    copy.delete("/streams/Customers").expect(204);
    eventually("the copy's own events to go", || (store.count(HELD) == 60).then_some(()));
    assert_customers(&original, 0..60);
}

#[test]
#[ignore = "needs Oxigraph's server"]
fn a_restored_backup_and_a_copy_outlast_a_store_that_is_put_back_to_before_them() {
    let mut store = Outside::start(Make::Oxigraph);
    let mut original = offloading_server(&store);
    offload_customers(&original, 0..30, 30);
    original.cli("backup all.backup").output();
    original.stop();
    let mut copy = copy_of(&original);
    original.launch().unwrap();
    original.publish(&customers(100..110));
    original.written();
    let before = store.back_up();

    copy.launch().unwrap();
    let restored = offloading_server(&store);
    restored.cli(&format!("restore {}", original.inside("all.backup").display())).output();
    for server in [&copy, &restored] {
        server.publish(&customers(30..35));
        server.written();
    }
    assert_customers(&copy, 0..35);
    store.restore(&before);
    assert_customers(&copy, 0..35);
    assert_customers(&restored, 0..35);
    assert_customers(&original, (0..30).chain(100..110));
}

#[test]
#[ignore = "needs Oxigraph's server"]
fn a_copy_that_runs_while_the_original_is_stopped_deletes_none_of_its_events() {
    let store = Outside::start(Make::Oxigraph);
    let mut original = offloading_server(&store);
    offload_customers(&original, 0..30, 30);
    original.stop();
    let mut copy = copy_of(&original);
    copy.launch().unwrap();
    offload_customers(&copy, 100..130, 60);
    copy.delete("/streams/Customers").expect(204);
    eventually("the copy's own events to go", || (store.count(HELD) <= 30).then_some(()));
    copy.stop();

    original.launch().unwrap();
    assert_customers(&original, 0..30);
    assert!(!original.log().contains("its ledger"), "{}", original.log());
}

/// That is how version 0.1.0 writes.
#[test]
#[ignore = "needs Oxigraph's server"]
fn a_ledger_whose_mark_moves_with_no_new_writer_is_left_to_the_one_who_moved_it() {
    let store = Outside::start(Make::Oxigraph);
    let server = offloading_server(&store);
    offload_customers(&server, 0..30, 30);
    let shared = ledger(&server);
    let mark = |serial: &str| format!("GRAPH <{shared}> {{ ?epoch <urn:bdpl:mark> {serial} }}");
    store.update(&format!("INSERT {{ {} }} WHERE {{ {} }}", mark("1000"), mark("?serial")));
    eventually("the fork", || server.log().contains(FORKED).then_some(()));
    assert_customers(&server, 0..30);
    server.delete("/streams/Customers").expect(204);
    let listed = format!("GRAPH <{}> {{ ?g <urn:bdpl:position> ?p }}", ledger(&server));
    eventually("it to delete", || (store.count(&listed) == 0).then_some(()));
    assert_eq!(store.count(HELD), 30);
}

/// Neither of the two can tell that it is the copy.
#[test]
#[ignore = "needs Oxigraph's server"]
fn a_snapshot_of_a_running_server_cannot_delete_the_originals_events() {
    let store = Outside::start(Make::Oxigraph);
    let mut original = offloading_server(&store);
    offload_customers(&original, 0..30, 30);
    original.stop();
    original.launch().unwrap();
    original.publish(&customers(30..31));
    original.written();
    signal(original.pid(), "STOP");
    let mut copy = copy_of(&original);
    signal(original.pid(), "CONT");
    // A snapshot of the whole disk keeps even the times at which the files were made.
    let identity = copy.inside("data/store/identity");
    std::fs::remove_file(&identity).unwrap();
    std::fs::hard_link(original.inside("data/store/identity"), identity).unwrap();

    copy.launch().unwrap();
    copy.delete("/streams/Customers").expect(204);
    let listed = "GRAPH ?l { ?g <urn:bdpl:position> ?p }";
    eventually("one of them to fork, or the events to go", || {
        (original.log().contains(FORKED) || store.count(listed) == 0).then_some(())
    });
    assert_customers(&original, 0..31);
    let of_copy = listed.replace("?l", &format!("<{}>", ledger(&copy)));
    eventually("the copy to delete", || (store.count(&of_copy) == 0).then_some(()));
    assert_eq!(store.count(HELD), 31);
    assert_customers(&original, 0..31);
}

#[test]
#[ignore = "needs Oxigraph's server"]
fn deleting_waits_for_a_fork_and_says_how_to_end_one_that_is_dead() {
    let store = Outside::start(Make::Oxigraph);
    let server = offloading_server(&store);
    server.publish(&customers(0..10));
    server.written();
    let ledger = ledger(&server);
    store.update(&format!(
        "INSERT DATA {{ GRAPH <{ledger}> {{ <{ledger}> <urn:bdpl:fork> '0000000000000007' }} }}"
    ));
    server.delete("/streams/Customers").expect(204);
    let error = error_with(&server, "nothing is deleted there");
    assert_eq!(store.count(HELD), 10);
    store.update(error.split_once("this update: ").unwrap().1);
    eventually("the events to go", || (store.count(HELD) == 0).then_some(()));
    assert!(server.partition("crm")["error"].is_null());
}

#[test]
#[ignore = "needs Oxigraph's server"]
fn after_accepting_damage_sparql_has_just_the_events_of_the_pages() {
    let store = Outside::start(Make::Oxigraph);
    let mut server = offloading_server(&store);
    offload_customers(&server, 0..30, 30);
    server.stop();
    server.folder.write("bdpl.toml", store.table("crm", "streams = ['Customers']"));
    server.launch().unwrap();
    server.publish(&customers(30..35));
    let whole = server.last_log_file().metadata().unwrap().len();
    server.publish(&customers(100..110));
    server.written();
    server.kill();
    std::fs::File::options().write(true).open(server.last_log_file()).unwrap().set_len(whole).unwrap();

    server.folder.write("bdpl.toml", store.table("crm", OFFLOADING));
    server.arguments += " --accept-damage";
    server.launch().unwrap();
    offload_customers(&server, 35..60, 60);
    assert_customers(&server, 0..60);
    assert!(server.log().contains(FORKED), "{}", server.log());
    // The store alone has the events that the log has lost.
    assert_eq!(store.count(HELD), 70);
    server.publish(&customers(0..5));
    assert_customers(&server, 0..60);
}

#[test]
#[ignore = "needs Oxigraph's server and nats-server"]
fn a_cluster_keeps_its_ledger_and_repairs_it_when_another_node_writes() {
    let nats = Nats::start(1);
    let store = Outside::start(Make::Oxigraph);
    let start = |name: &str| {
        let arguments = format!("--nats {} --node {name} --limit segment=20", nats.urls());
        Server::configured(&store.table("crm", OFFLOADING), &arguments)
    };
    let [mut a, b] = ["a", "b"].map(start);
    offload_customers(&b, 0..30, 30);
    store.update("DROP GRAPH e:c3");
    assert_customers(&b, 0..30);

    // The node that has been replaced wakes up to find another writer in the ledger.
    signal(a.pid(), "STOP");
    offload_customers(&b, 30..60, 60);
    signal(a.pid(), "CONT");
    b.balanced(2);
    store.update("DROP GRAPH e:c43");
    assert_customers(&a, 0..60);
    a.crash_and_restart();
    drop(b);
    offload_customers(&a, 60..90, 90);
    assert_customers(&a, 0..90);
    assert_eq!([store.count(HELD), store.count("GRAPH ?l { ?g <urn:bdpl:position> ?p }")], [90, 90]);
}
