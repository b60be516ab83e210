//! Sources, against Mosquitto.

use serde_json::json;

use super::{Mosquitto, server_for, total, wait_for_events, wait_for_links};
use crate::support::Folder;
use crate::support::server::{Server, eventually, values};

const SOURCE: &str = "sources = [{ topic = 'in/#', stream = 'In' }]";

fn open_broker(more: &str) -> Mosquitto {
    Mosquitto::start(Folder::new(), &format!("allow_anonymous true\nset_tcp_nodelay true\n{more}"))
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_long_backlog_is_taken_whole_and_in_order() {
    let broker = open_broker("max_inflight_messages 0");
    let mut server = server_for(broker.port, SOURCE);
    wait_for_links(&server, 1);
    server.stop();
    let numbers: Vec<String> = (0..10_000).map(|number| number.to_string()).collect();
    broker.publish("-t in/a", &(numbers.join("\n") + "\n"));
    server.launch().unwrap();
    wait_for_events(&server, "In", 10_000);
    assert_eq!(values(&server.events("In"), "value"), numbers);
}

#[test]
#[ignore = "needs Mosquitto"]
fn equal_messages_and_rejects_are_stored_once_each_across_kills() {
    const ROUNDS: u64 = 8;
    let broker = open_broker("");
    let mut server = server_for(broker.port, SOURCE);
    wait_for_links(&server, 1);
    let lines = "ON\nON\nON\nON\n{\n".repeat(200);
    for _ in 0..ROUNDS {
        let before = server.count("In");
        std::thread::scope(|scope| {
            scope.spawn(|| broker.publish("-t in/a", &lines));
            wait_for_events(&server, "In", before + 1);
            server.crash_and_restart();
        });
    }
    broker.publish("-t in/a", "last\n");
    eventually("the last message", || {
        server.get("/streams/In/events?last=1").text.contains("\"last\"").then_some(())
    });
    assert_eq!([server.count("In"), server.count("MqttRejects")], [800 * ROUNDS + 1, 200 * ROUNDS]);
}

#[test]
#[ignore = "needs Mosquitto"]
fn retained_messages_are_taken_once_though_the_first_connection_was_cut() {
    let broker = open_broker("");
    broker.publish("-t in/a -r", "old\n");
    // A connection that is cut before its SUBSCRIBE leaves a session without the source's subscription.
    let digest = bdpl_event::Digest::new().bytes(b"in/#").bytes(b"In").finish() as u32;
    let session = format!("-c -i bdpl-plant-in-{digest:08x} -t other -E");
    assert!(broker.client("sub", &session).status().unwrap().success());

    let mut server = server_for(broker.port, SOURCE);
    wait_for_links(&server, 1);
    broker.publish("-t in/b", "live\n");
    let has = |server: &Server, word: &str| {
        values(&server.events("In"), "value").iter().any(|value| value == word).then_some(())
    };
    eventually("the live message", || has(&server, "live"));
    server.kill();
    broker.publish("-t in/c -r", "away\n");
    server.launch().unwrap();
    wait_for_links(&server, 1);
    broker.publish("-t in/b", "last\n");
    eventually("the last message", || has(&server, "last"));
    assert_eq!(values(&server.events("In"), "value"), ["old", "live", "away", "last"]);
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_grant_of_qos_0_is_refused_unless_the_source_asks_for_it() {
    let broker = open_broker("max_qos 0");
    let server = server_for(broker.port, SOURCE);
    eventually("an answer to the grant", || {
        (server.log().contains("grants only QoS 0") || total(&server, "mqtt_connected") > 0).then_some(())
    });
    assert_eq!(total(&server, "mqtt_connected"), 0);
    drop(server);

    let server = server_for(broker.port, "sources = [{ topic = 'in/#', stream = 'In', qos = 0 }]");
    wait_for_links(&server, 1);
    assert!(broker.client("pub", "-q 0 -t in/a -m ON").status().unwrap().success());
    wait_for_events(&server, "In", 1);
}

#[test]
#[ignore = "needs Mosquitto"]
fn skipped_rows_are_counted_and_their_message_is_kept() {
    let broker = open_broker("");
    let server = server_for(broker.port, SOURCE);
    server.put("/streams/In", json!({ "input": { "on_error": "skip" } }));
    wait_for_links(&server, 1);
    let payload = "time,n\n2024-01-01T00:00:00Z,1\nsoon,2\n2024-01-01T00:00:02Z,3\nnever,4\n";
    broker.folder.write("rows.csv", payload);
    assert!(broker.client("pub", "-t in/a -f rows.csv").status().unwrap().success());
    eventually("the message", || (total(&server, "mqtt_messages_total") == 1).then_some(()));

    assert_eq!(values(&server.events("In"), "n"), ["1", "3"]);
    assert_eq!([total(&server, "mqtt_skipped_rows_total"), total(&server, "mqtt_rejected_total")], [2, 0]);
    let [reject] = &server.rows("MqttRejects", 0)[..] else { panic!("expected one reject") };
    assert!(reject["partial"] == true && reject["payload"] == payload, "{reject}");
    let reason = reject["reason"].as_str().unwrap();
    assert!(reason.matches("message:3:").count() == 1 && reason.contains("message:5:"), "{reason}");
}

#[test]
#[ignore = "needs Mosquitto"]
fn a_message_that_the_log_refuses_costs_no_other() {
    let broker = open_broker("");
    let mut server = server_for(broker.port, SOURCE);
    wait_for_links(&server, 1);
    server.stop();
    let event = |id: &str, value: u32| format!("<urn:{id}> {{ [] <http://example.org/value> {value} }}\n");
    broker.publish("-t in/a", &[event("a", 1), event("b", 2), event("a", 3), event("c", 4)].concat());
    server.launch().unwrap();
    wait_for_events(&server, "In", 3);
    assert_eq!(values(&server.events("In"), "value"), ["1", "2", "4"]);
    assert_eq!(server.rows("MqttRejects", 0)[0]["payload"], event("a", 3).trim_end());
}
