//! Sinks, against Mosquitto.

use serde_json::{Value, json};

use super::{Mosquitto, server_for, total, wait_for_links};
use crate::support::Folder;
use crate::support::server::{Server, eventually};

const SINK: &str = "sinks = [{ stream = 'Out', topic = 'out' }]";

/// A broker that keeps what is sent to `out` for [`received`].
fn broker_with_reader(more: &str) -> Mosquitto {
    let broker = Mosquitto::start(Folder::new(), &format!("allow_anonymous true\n{more}"));
    assert!(broker.client("sub", "-c -i reader -t out -E").status().unwrap().success());
    broker
}

/// The `n` of the first messages.
fn received(broker: &Mosquitto, count: usize) -> Vec<u64> {
    let output = broker.client("sub", &format!("-c -i reader -t out -W 60 -C {count}")).output().unwrap();
    let messages = String::from_utf8(output.stdout).unwrap();
    messages.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["n"].as_u64().unwrap()).collect()
}

/// Each event is given as its `n` and the length of its padding.
fn publish(server: &Server, events: &[(u64, usize)]) {
    let rows: Vec<Value> =
        events.iter().map(|(n, bytes)| json!({ "n": n, "pad": "x".repeat(*bytes) })).collect();
    server.post("/streams/Out/events", "application/json", json!(rows).to_string()).expect(200);
}

fn wait_for_no_lag(server: &Server) {
    eventually("the sink", || (server.get("/subscriptions").json()[0]["lag"] == 0).then_some(()));
}

#[test]
#[ignore = "needs Mosquitto"]
fn an_event_that_is_too_large_for_the_broker_is_set_aside_and_no_other_repeats() {
    let broker = broker_with_reader("max_packet_size 2000");
    let server = server_for(broker.port, SINK);
    publish(&server, &[(1, 3000), (2, 10), (3, 10), (4, 500_000), (5, 1500), (6, 10), (7, 3000)]);
    assert_eq!(received(&broker, 4), [2, 3, 5, 6]);
    wait_for_no_lag(&server);

    let events = server.rows("Out", 0);
    let rejects = server.rows("MqttRejects", 0);
    let set_aside: Vec<&Value> = rejects.iter().map(|reject| &reject["event"]).collect();
    assert_eq!(set_aside, [0, 3, 6].map(|index| &events[index]["id"]));
    assert!(rejects[0]["reason"].as_str().unwrap().contains("takes no packet of"), "{}", rejects[0]);
    assert_eq!(total(&server, "mqtt_rejected_total"), 3);
    assert!(server.log().contains("has set an event aside"));
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_denied_publish_is_seen_and_its_event_waits() {
    let mut broker = broker_with_reader("");
    let settings = std::fs::read_to_string(broker.folder.path().join("mosquitto.conf")).unwrap();
    let acl = broker.folder.path().join("acl");
    broker
        .folder
        .write("acl", "topic read out\n")
        .write("mosquitto.conf", format!("{settings}acl_file {}\n", acl.display()));
    broker.stop();
    broker.launch();
    let server = server_for(broker.port, SINK);
    publish(&server, &[(1, 10)]);
    server.connector_saying("mqtt.plant", "not authorized");
    broker.stop();
    broker.folder.write("acl", "topic readwrite out\n");
    broker.launch();
    assert_eq!(received(&broker, 1), [1]);
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_broker_that_is_away_or_takes_no_message_at_all_costs_no_event() {
    let mut broker = broker_with_reader("");
    let server = server_for(broker.port, SINK);
    wait_for_links(&server, 1);
    broker.stop();
    publish(&server, &[(1, 100_000), (2, 10)]);

    // This broker takes connections, and closes each at its first message.
    let settings = std::fs::read_to_string(broker.folder.path().join("mosquitto.conf")).unwrap();
    broker.folder.write("mosquitto.conf", format!("{settings}max_qos 0\n"));
    broker.launch();
    eventually("the refusal", || server.log().contains("it must allow this topic and QoS 1").then_some(()));
    broker.stop();
    broker.folder.write("mosquitto.conf", settings);
    broker.launch();
    assert_eq!(received(&broker, 2), [1, 2]);
    assert_eq!(server.count("MqttRejects"), 0);
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_sink_that_retention_overtakes_goes_on_and_shows_the_loss() {
    let mut broker = broker_with_reader("");
    broker.stop();
    let server = server_for(broker.port, SINK);
    publish(&server, &[(1, 10), (2, 10)]);
    let lost_before = server.get("/streams/Out").json()["position"].as_u64().unwrap() + 1;
    server.delete("/streams/Out").expect(204);
    publish(&server, &[(3, 10)]);
    broker.launch();
    assert_eq!(received(&broker, 1), [3]);
    wait_for_no_lag(&server);
    assert_eq!(total(&server, "subscription_lost_before"), lost_before);
    assert_eq!(server.rows("MqttRejects", 0)[0]["position"], lost_before);
}
