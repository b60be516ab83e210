//! A database's changes, against PostgreSQL itself.

mod database;

use std::collections::BTreeMap;

use database::Database;
use serde_json::{Value, json};

use crate::support::connectors::column;
use crate::support::server::{Server, eventually};

const STREAM: &str = "{ table = 'public.t', stream = 'T' }";
const GRAPH: &str = "{ table = 't', graph = 'http://example.org/t' }";
/// Text that is too long for its row, even compressed.
const LONG: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n)";

fn follow(database: &Database, sources: &[&str]) -> Server {
    let server = Server::start("");
    let settings = format!("url = '{}'\nsources = [{}]", database.url(), sources.join(", "));
    let made = server.put_connector("postgres.shop", &settings).expect(201);
    assert!(!made.text.contains("Hush"));
    server
}

/// Waits until the graph has the rows of the table, in the columns `id` and `v`.
#[track_caller]
fn wait_for_graph(server: &Server, database: &Database) {
    let expected = database.sql("SELECT id, v FROM t ORDER BY id");
    let query = "SELECT ?id ?v { GRAPH x:t { ?row x:id ?id OPTIONAL { ?row x:v ?v } } } ORDER BY ?id";
    eventually("the graph to equal the table", || (server.select("", query) == expected).then_some(()));
}

/// The table that the events add up to. It fails on a change that is repeated or that lacks the one before it.
fn rebuilt(rows: &[Value]) -> Vec<String> {
    let mut table = BTreeMap::new();
    for row in rows {
        let (id, value) = (row["id"].as_i64(), row["v"].as_i64());
        match row["op"].as_str().unwrap() {
            "read" | "insert" => assert_eq!(table.insert(id, value), None, "{row}"),
            "update" => assert_eq!(table.insert(id, value), Some(row["before"]["v"].as_i64()), "{row}"),
            "delete" => assert_eq!(table.remove(&id), Some(value), "{row}"),
            _ => table.clear(),
        }
    }
    table.iter().map(|(id, value)| format!("{} {}", id.unwrap(), value.unwrap())).collect()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_and_changes_become_events_with_their_types() {
    let database = Database::start("");
    database.sql(
        "CREATE TABLE t (id int PRIMARY KEY, price numeric, ok bool, born timestamptz, zip text, op text, tags text[]);
         INSERT INTO t VALUES (1, 9.5, true, '1980-02-03 04:05:06+00', '01234', 'own', '{a,b}');",
    );
    let server = follow(&database, &[STREAM]);
    let read = &server.rows("T", 1)[0];
    let expected = json!({ "op": "read", "id": 1, "price": 9.5, "ok": true, "born": "1980-02-03T04:05:06Z", "zip": "01234", "op_2": "own", "tags": "{a,b}" });
    for (name, value) in expected.as_object().unwrap() {
        assert_eq!(&read[name], value, "{read}");
    }
    database.sql(
        "INSERT INTO t (id, zip) VALUES (2, E'ü\\n\"');
         BEGIN; INSERT INTO t (id) VALUES (9); ROLLBACK;
         UPDATE t SET id = 3 WHERE id = 2;
         ALTER TABLE t ADD COLUMN extra int; UPDATE t SET extra = 5 WHERE id = 1;
         DELETE FROM t WHERE id = 3; TRUNCATE t;",
    );
    let rows = server.rows("T", 6);
    assert_eq!(column(&rows, "op"), json!(["read", "insert", "update", "update", "delete", "truncate"]));
    assert_eq!(column(&rows[..5], "id"), json!([1, 2, 3, 1, 3]));
    assert_eq!(
        [&rows[1]["zip"], &rows[2]["before"]["id"], &rows[3]["extra"]],
        [&json!("ü\n\""), &json!(2), &json!(5)]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_event_has_the_time_of_its_commit_however_late_it_is_read() {
    let database = Database::start("track_commit_timestamp = on");
    database.sql("CREATE TABLE t (id int PRIMARY KEY, time timestamptz); INSERT INTO t VALUES (0)");
    let server = follow(&database, &[STREAM]);
    server.rows("T", 1);
    server.ask("/connectors/postgres.shop/pause").expect(200);
    database.sql("INSERT INTO t VALUES (1, '2001-01-01')");
    let committed = database
        .sql("SELECT (extract(epoch FROM pg_xact_commit_timestamp(xmin)) * 1e6)::bigint FROM t WHERE id = 1");
    server.ask("/connectors/postgres.shop/resume").expect(200);
    server.rows("T", 2);
    assert_eq!((server.events("T")[1].time().0 / 1000).to_string(), committed[0]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_graph_keeps_unchanged_long_values_and_follows_keys_and_new_columns() {
    let database = Database::start("");
    database.sql(&format!("CREATE TABLE t (id int PRIMARY KEY, v text, n int); INSERT INTO t VALUES (1, {LONG}), (2, 'b'), (3, 'c')"));
    let server = follow(&database, &[STREAM, GRAPH]);
    wait_for_graph(&server, &database);
    server.rows("T", 3);
    database.sql("UPDATE t SET n = 1 WHERE id = 1; UPDATE t SET id = 10 WHERE id = 1; UPDATE t SET v = NULL WHERE id = 2; DELETE FROM t WHERE id = 3");
    wait_for_graph(&server, &database);
    let update = &server.rows("T", 4)[3];
    assert_eq!((&update["unchanged"], &update["v"]), (&json!("v"), &Value::Null));
    assert_eq!(server.get("/connectors/postgres.shop").json()["last_error"], Value::Null);

    // No change of a row tells of this.
    database.sql("ALTER TABLE t ADD COLUMN fresh int DEFAULT 7");
    eventually("the new column", || {
        (server.select("", "SELECT ?f { GRAPH x:t { ?row x:fresh ?f } }") == ["7", "7"]).then_some(())
    });
    database.sql("BEGIN; TRUNCATE t; INSERT INTO t VALUES (4, 'd'); COMMIT");
    wait_for_graph(&server, &database);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn kills_within_the_copy_and_within_large_transactions_leave_no_gap_and_no_repeat() {
    let database = Database::start("logical_decoding_work_mem = 64kB");
    database.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v int); ALTER TABLE t REPLICA IDENTITY FULL;
         INSERT INTO t SELECT n, 0 FROM generate_series(1, 2500) n",
    );
    let mut server = follow(&database, &[STREAM, GRAPH]);
    let wait_for_more =
        |server: &Server, than: u64| eventually("an event", || (server.count("T") > than).then_some(()));
    wait_for_more(&server, 0);
    for round in 1..=3 {
        database.sql("UPDATE t SET v = v + 1 WHERE id <= 2400");
        server.crash_and_restart();
        if round == 2 {
            database.crash();
            database.launch();
        }
        wait_for_more(&server, 2500 + 2400 * (round - 1));
    }
    database.sql("DELETE FROM t WHERE id > 2450");
    let rows = server.rows("T", 2500 + 3 * 2400 + 50);
    assert_eq!(rebuilt(&rows), database.sql("SELECT id, v FROM t ORDER BY id"));
    wait_for_graph(&server, &database);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_slot_moves_on_while_only_other_tables_change_and_goes_with_its_connector() {
    let database = Database::start("");
    database.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE other (n int); INSERT INTO t VALUES (1)");
    let server = follow(&database, &[STREAM]);
    server.rows("T", 1);
    let end = database.sql("INSERT INTO other SELECT generate_series(1, 50000); SELECT pg_current_wal_lsn()");
    let has_passed = format!("SELECT confirmed_flush_lsn >= '{}' FROM pg_replication_slots", end[0]);
    eventually("the slot to move", || (database.sql(&has_passed) == ["t"]).then_some(()));

    database.crash();
    assert_eq!(server.delete("/connectors/postgres.shop").expect(202).json()["state"], "removing");
    database.launch();
    eventually("the removal", || (server.get("/connectors/postgres.shop").status == 404).then_some(()));
    // A link that came back now would make a slot that no one ever drops.
    std::thread::sleep(std::time::Duration::from_millis(500));
    assert_eq!(
        database.sql("SELECT count(*) FROM pg_replication_slots; SELECT count(*) FROM pg_publication"),
        ["0", "0"]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_lost_slot_is_told_of_and_the_table_is_read_anew() {
    let database = Database::start("");
    database.sql("CREATE TABLE t (id int PRIMARY KEY, v int); INSERT INTO t VALUES (1, 1), (2, 2)");
    let server = follow(&database, &[STREAM, GRAPH]);
    server.rows("T", 2);
    server.ask("/connectors/postgres.shop/pause").expect(200);
    eventually("the slot to be free", || {
        (database.sql("SELECT active FROM pg_replication_slots") == ["f"]).then_some(())
    });
    database.sql("SELECT pg_drop_replication_slot('bdpl_shop'); DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 3)");
    server.ask("/connectors/postgres.shop/resume").expect(200);
    let rows = server.rows("T", 5);
    assert_eq!(column(&rows, "op"), json!(["read", "read", "truncate", "read", "read"]));
    assert_eq!(rebuilt(&rows), ["2 2", "3 3"]);
    wait_for_graph(&server, &database);
    assert!(
        server.rows("PostgresRejects", 1)[0]["reason"].as_str().unwrap().contains("the slot was dropped")
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_with_no_key_is_not_published_and_holds_up_no_other() {
    let database = Database::start("");
    database.sql("CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE bare (n int); INSERT INTO t VALUES (1); INSERT INTO bare VALUES (1)");
    let server = follow(&database, &[STREAM, "{ table = 'bare', stream = 'Bare' }"]);
    server.rows("T", 1);
    server.connector_saying("postgres.shop", "REPLICA IDENTITY");
    // PostgreSQL would refuse this if the table were published.
    database.sql("UPDATE bare SET n = 2");
    database.sql("ALTER TABLE bare REPLICA IDENTITY FULL");
    assert_eq!(server.rows("Bare", 1)[0]["n"], 2);
    server.connector_in("postgres.shop", "running");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_connection_that_cannot_be_had_says_why_and_tls_is_checked() {
    let database = Database::start("wal_level = replica");
    database.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let server = follow(&database, &[STREAM]);
    server.connector_saying("postgres.shop", "wal_level = replica");
    let change = |url: &str, more: &str| {
        server
            .put_connector("postgres.shop", &format!("url = '{url}'\nsources = [{STREAM}]\n{more}"))
            .expect(200);
    };
    change(&database.url().replace("Hush", "wrong"), "");
    server.connector_saying("postgres.shop", "password authentication failed");
    let verified = format!("{}?sslmode=verify-full", database.url());
    change(&verified, "");
    server.connector_saying("postgres.shop", "TLS");

    let made = rcgen::generate_simple_self_signed([database.address.ip().to_string()]).unwrap();
    database.add_file("server.crt", &made.cert.pem());
    database.add_file("server.key", &made.signing_key.serialize_pem());
    database.configure("ssl = on\nwal_level = logical");
    database.crash();
    database.launch();
    server.connector_saying("postgres.shop", "certificate");
    change(&verified, &format!("ca = '''{}'''", made.cert.pem()));
    server.rows("T", 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_second_server_leaves_the_slot_of_the_first_alone() {
    let database = Database::start("");
    database.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let first = follow(&database, &[STREAM]);
    first.rows("T", 1);
    first.ask("/connectors/postgres.shop/pause").expect(200);
    database.sql("INSERT INTO t VALUES (2)");
    let second = follow(&database, &[STREAM]);
    second.connector_saying("postgres.shop", "this server did not make it");
    second.delete("/connectors/postgres.shop").expect(204);
    first.ask("/connectors/postgres.shop/resume").expect(200);
    assert_eq!(column(&first.rows("T", 2), "op"), json!(["read", "insert"]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_copy_has_only_the_rows_and_columns_of_a_given_publication() {
    let database = Database::start("");
    database.sql(
        "CREATE TABLE t (id int PRIMARY KEY, v int, hidden int); INSERT INTO t VALUES (1, 1, 1), (2, 2, 2);
         CREATE PUBLICATION given FOR TABLE t (id, v) WHERE (id > 1)",
    );
    let server = Server::start("");
    let settings = format!("url = '{}'\npublication = 'given'\nsources = [{STREAM}]", database.url());
    server.put_connector("postgres.shop", &settings).expect(201);
    server.rows("T", 1);
    database.sql("INSERT INTO t VALUES (0, 0, 0), (3, 3, 3)");
    let rows = server.rows("T", 2);
    assert_eq!((column(&rows, "v"), column(&rows, "hidden")), (json!([2, 3]), json!([null, null])));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_key_that_two_rows_may_share_for_a_while_names_no_graphs_rows() {
    let database = Database::start("");
    database.sql("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE); ALTER TABLE t REPLICA IDENTITY FULL");
    follow(&database, &[GRAPH]).connector_saying("postgres.shop", "deferrable");
}
