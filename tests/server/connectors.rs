//! Making, pausing and removing connectors while the server runs. Nothing listens at their addresses.

use serde_json::json;

use crate::support::server::{Server, eventually};
use crate::support::stores::own_addresses;

fn settings(more: &str) -> String {
    format!("url = 'mqtt://{}'\nsources = [{{ topic = 'in', stream = 'In' }}]\n{more}", own_addresses()[0])
}

#[test]
fn a_connector_is_kept_with_its_pause_and_shows_no_secret() {
    let mut server = Server::start("");
    let made =
        server.put_connector("mqtt.plant", &settings("user = 'u'\npassword = 'Hush'")).expect(201).json();
    assert_eq!(made["secrets"], json!(["password"]));
    let failing = server.connector_in("mqtt.plant", "failing");
    assert!(failing["last_error"].as_str().unwrap().contains("refused"), "{failing}");
    server.ask("/connectors/mqtt.plant/pause").expect(200);
    server.crash_and_restart();
    let paused = server.connector_in("mqtt.plant", "paused");

    let again = server.put_connector("mqtt.plant", paused["toml"].as_str().unwrap()).expect(200).json();
    assert_eq!((&again["secrets"], &again["state"]), (&json!(["password"]), &json!("paused")));
    for path in ["/connectors", "/connectors/mqtt.plant", "/streams/Audit/events", "/metrics"] {
        assert!(!server.get(path).expect(200).text.contains("Hush"), "{path}");
    }
    assert!(!server.log().contains("Hush"));
    server.delete("/connectors/mqtt.plant?force=true").expect(204);
    assert_eq!(server.get("/connectors").json(), json!([]));
}

#[test]
fn a_kept_password_does_not_go_to_another_host() {
    let server = Server::start("");
    server.put_connector("mqtt.plant", &settings("user = 'u'\npassword = 'Hush'")).expect(201);
    server.put_connector("mqtt.plant", &settings("user = 'u'")).refuses(400, "bad-request", "password");
}

#[test]
fn a_request_reaches_neither_the_servers_files_nor_hosts_that_are_not_allowed() {
    let server = Server::start("--allow-outbound example.invalid");
    server.put_connector("mqtt.plant", &settings("")).refuses(403, "outbound-not-allowed", "127.");
    let database =
        format!("url = 'postgres://u@{}/d'\nsources = [{{ table = 't', stream = 'T' }}]", own_addresses()[0]);
    server.put_connector("postgres.shop", &database).refuses(403, "outbound-not-allowed", "127.");
    let with_file = settings("user = 'u'\npassword_file = 'data/admin.token'");
    server.put_connector("mqtt.plant", &with_file).refuses(400, "bad-request", "file");
    assert_eq!(server.get("/connectors").json(), json!([]));
}

#[test]
fn a_mistake_is_told_with_its_place() {
    let server = Server::start("");
    server.put_connector("mqtt.plant", &settings("sinkz = []")).refuses(400, "bad-request", "sinkz");
    server.put_connector("mqtt.plant", "url = 'http://a'").refuses(400, "bad-request", "mqtt://");
    server.put_connector("pigeon.post", "").refuses(400, "bad-request", "kafka");
    server.ask("/connectors/mqtt.none/pause").expect(404);
}

#[test]
fn one_from_the_settings_file_is_paused_but_not_changed() {
    let server = Server::configured(&format!("[mqtt.plant]\n{}", settings("")), "");
    server.put_connector("mqtt.plant", &settings("")).refuses(409, "conflict", "settings file");
    let paused = server.ask("/connectors/mqtt.plant/pause").expect(200).json();
    assert_eq!((&paused["from_file"], &paused["state"]), (&json!(true), &json!("paused")));
}

#[test]
fn the_command_line_does_it_all() {
    let server = Server::start("");
    server.folder.write("plant.toml", format!("[mqtt.plant]\n{}", settings("")));
    server.cli("connector add plant.toml").output();
    server.cli("connector pause mqtt.plant").output();
    let list = server.cli("connector list").output();
    assert!(list.contains("mqtt.plant") && list.contains("paused"), "{list}");
    server.cli("connector resume mqtt.plant").output();
    eventually("the cause", || {
        server.cli("connector show mqtt.plant").output().contains("refused").then_some(())
    });
    server.cli("connector remove --force mqtt.plant").output();
    server.get("/connectors/mqtt.plant").expect(404);
}

#[cfg(not(feature = "kafka"))]
#[test]
fn a_binary_without_kafka_says_how_to_get_it() {
    Server::start("").put_connector("kafka.main", "brokers = '127.0.0.1:1'").refuses(
        400,
        "bad-request",
        "--features kafka",
    );
}

#[test]
fn a_graph_is_kept_by_one_connector() {
    let server = Server::start("");
    let address = own_addresses()[0];
    let settings =
        format!("url = 'postgres://u@{address}/d'\nsources = [{{ table = 't', graph = 'urn:g' }}]");
    server.put_connector("postgres.one", &settings).expect(201);
    server.put_connector("postgres.one", &settings).expect(200);
    server.put_connector("postgres.other", &settings).refuses(
        400,
        "bad-request",
        "`postgres.one` keeps the graph",
    );
}
