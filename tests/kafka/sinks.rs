//! From streams to topics, and both ways through kills.

use rdkafka::Message;
use rdkafka::message::{Headers, OwnedMessage};
use serde_json::{Value, json};

use crate::broker::Broker;
use crate::support::connectors::column;
use crate::support::server::{Server, eventually};

fn row_of(record: &OwnedMessage) -> Value {
    serde_json::from_slice(record.payload().unwrap()).unwrap()
}

#[test]
#[ignore = "needs Kafka"]
fn an_event_gives_its_key_headers_and_time_and_one_that_is_too_large_is_set_aside() {
    let (broker, server) = (Broker::start(), Server::start(""));
    broker.add_topic("out", 1, &[("max.message.bytes", "3000")]);
    broker.connect(
        &server,
        "sinks = [{ stream = 'S', topic = 'out', format = 'jsonl', key = 'account', headers = ['n'] }]",
    );
    server.connector_in("kafka.main", "running");
    let noise =
        String::from_iter((1..1000_u64).map(|n| format!("{:x}", n.wrapping_mul(0x9e37_79b9_7f4a_7c15))));
    let row = |n: u64| json!({ "time": 1_700_000_000 + n, "n": n, "account": "a", "note": if n == 2 { &*noise } else { "short" } });
    server.publish_rows("S", (1..=3).map(row));

    let records = broker.consume("out", |record| row_of(record)["n"] == 3);
    assert_eq!(column(&Vec::from_iter(records.iter().map(row_of)), "n"), json!([1, 3]));
    assert_eq!(
        (records[0].key(), records[0].timestamp().to_millis()),
        (Some(&b"a"[..]), Some(1_700_000_001_000))
    );
    assert!(
        records[0].headers().unwrap().iter().any(|header| (header.key, header.value) == ("n", Some(b"1")))
    );
    assert!(server.rows("KafkaRejects", 1)[0]["reason"].as_str().unwrap().contains("too large"));
}

#[test]
#[ignore = "needs Kafka"]
fn each_record_and_each_result_comes_once_through_kills() {
    let (mut broker, mut server) = (Broker::start(), Server::start(""));
    broker.add_topic("in", 1, &[]);
    broker.add_topic("out", 1, &[]);
    server
        .register(
            "even",
            "SELECT ?n { EVENT ?a { ?x :stream s:In\\#stream ; x:n ?n FILTER (?n / 2 = FLOOR(?n / 2)) } }",
        )
        .expect(201);
    broker.connect(&server, "sources = [{ topic = 'in', stream = 'In' }]\nsinks = [{ stream = 'even', topic = 'out', format = 'jsonl' }]");
    for round in 0..8 {
        server.connector_in("kafka.main", "running");
        broker.produce("in", 0, (1000 * round..1000 * (round + 1)).map(|n| json!({ "n": n })));
        eventually("a result", || (server.count("even") > 500 * round).then_some(()));
        if round == 4 {
            broker.kill();
            broker.launch();
        } else {
            server.crash_and_restart();
        }
    }
    broker.produce("in", 0, [json!({ "n": 8000 })]);
    assert_eq!(column(&server.rows("In", 8001), "n"), Value::from_iter(0..=8000));
    let records = broker.consume("out", |record| row_of(record)["n"] == 8000);
    assert_eq!(
        column(&Vec::from_iter(records.iter().map(row_of)), "n"),
        Value::from_iter((0..=8000).step_by(2))
    );
}
