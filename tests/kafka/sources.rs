//! From topics to streams.

use rdkafka::message::{Header, OwnedHeaders};
use rdkafka::producer::{BaseProducer, BaseRecord, Producer};
use serde_json::{Value, json};

use crate::broker::{Broker, PATIENCE};
use crate::support::connectors::column;
use crate::support::server::{Server, eventually};
use crate::support::timeline;

const SOURCE: &str = "sources = [{ topic = 'in', stream = 'In' }]";

fn start(partitions: i32) -> (Broker, Server) {
    let broker = Broker::start();
    broker.add_topic("in", partitions, &[]);
    (broker, Server::start(""))
}

fn numbered(numbers: std::ops::Range<u64>) -> impl Iterator<Item = Value> {
    numbers.map(|n| json!({ "n": n }))
}

#[test]
#[ignore = "needs Kafka"]
fn a_record_gives_its_key_headers_and_time_in_any_format_and_a_bad_one_is_set_aside() {
    let (broker, server) = start(1);
    let headers = OwnedHeaders::new().insert(Header { key: "trace", value: Some("t1") });
    let record = |value: &'static [u8]| {
        BaseRecord::to("in").key(&b"007"[..]).payload(value).timestamp(1_700_000_000_123)
    };
    let producer = broker.producer();
    for record in [
        record(br#"{"n": 1}"#).headers(headers),
        record(br#"{"n": 2, "time": "2023-11-14T22:13:21Z"}"#).key(&[0xff][..]),
        record(br#"{"n": 3"#),
        record(b"\0\0\0\0\x07{\"n\": 3}"),
        record(b"\0\0\0\0\x01\x0ahelloT"),
        record(b"n,word\n4,a\n5,b\n"),
        BaseRecord { payload: None, ..record(b"") },
    ] {
        producer.send(record).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    broker.produce("in", 0, [timeline("a 1 :stream s:In\\#stream ; x:n 6")]);
    broker.connect(&server, SOURCE);

    let rows = server.rows("In", 7);
    assert_eq!(column(&rows, "n"), json!([1, 2, 3, 4, 5, null, 6]));
    assert_eq!(column(&rows[..5], "key"), json!(["007", null, "007", "007", "007"]));
    assert_eq!(column(&rows[..2], "endTime"), json!(["2023-11-14T22:13:20.123Z", "2023-11-14T22:13:21Z"]));
    assert_eq!(
        [&rows[0]["headers"]["trace"], &rows[1]["key_base64"], &rows[5]["tombstone"]],
        [&json!("t1"), &json!("/w=="), &json!(true)]
    );
    let [reject, avro] = &server.rows("KafkaRejects", 2)[..] else { panic!("expected two rejects") };
    assert!(avro["reason"].as_str().unwrap().contains("Avro"), "{avro}");
    assert_eq!((&reject["offset"], &reject["payload"]), (&json!(2), &json!(r#"{"n": 3"#)));
    let link = &server.connector_in("kafka.main", "running")["links"][0];
    assert_eq!(link["rejected"], 2, "{link}");
}

#[test]
#[ignore = "needs Kafka"]
fn aborted_records_are_left_out_and_new_partitions_are_read() {
    let (broker, server) = start(1);
    broker.connect(&server, SOURCE);
    let producer: BaseProducer = broker.config().set("transactional.id", "test").create().unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    for (n, commits) in [(1, true), (2, false), (3, true)] {
        producer.begin_transaction().unwrap();
        producer.send(BaseRecord::<(), _>::to("in").payload(&json!({ "n": n }).to_string())).unwrap();
        producer.flush(PATIENCE).unwrap();
        if commits { producer.commit_transaction(PATIENCE) } else { producer.abort_transaction(PATIENCE) }
            .unwrap();
    }
    server.rows("In", 2);
    broker.set_partitions("in", 2);
    broker.produce("in", 1, numbered(4..6));
    assert_eq!(column(&server.rows("In", 4), "n"), json!([1, 3, 4, 5]));
    eventually("no lag", || (server.get("/connectors/kafka.main").json()["lag"] == 0).then_some(()));
}

#[test]
#[ignore = "needs Kafka"]
fn deleted_offsets_and_a_topic_made_anew_are_told_of() {
    let (broker, server) = start(1);
    broker.produce("in", 0, numbered(0..2));
    broker.connect(&server, SOURCE);
    server.rows("In", 2);
    server.ask("/connectors/kafka.main/pause").expect(200);
    broker.produce("in", 0, numbered(2..6));
    broker.delete_before("in", 4);
    server.ask("/connectors/kafka.main/resume").expect(200);
    assert_eq!(column(&server.rows("In", 4), "n"), json!([0, 1, 4, 5]));

    server.ask("/connectors/kafka.main/pause").expect(200);
    broker.delete_topic("in");
    broker.add_topic("in", 1, &[]);
    broker.produce("in", 0, numbered(10..18));
    server.ask("/connectors/kafka.main/resume").expect(200);
    assert_eq!(column(&server.rows("In", 12)[4..], "n"), json!([10, 11, 12, 13, 14, 15, 16, 17]));
    let reasons = column(&server.rows("KafkaRejects", 2), "reason").to_string();
    assert!(reasons.contains("deleted the offsets 2 to 3") && reasons.contains("made anew"), "{reasons}");

    // While it is connected, too.
    broker.delete_topic("in");
    broker.add_topic("in", 1, &[]);
    broker.produce("in", 0, numbered(20..30));
    assert_eq!(column(&server.rows("In", 22)[12..], "n"), Value::from_iter(20..30));
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_server_that_starts_at_the_latest_record_misses_none_across_a_restart() {
    let broker = Broker::start();
    broker.add_topic("in", 1, &[]);
    broker.produce("in", 0, numbered(0..2));
    let source = "sources = [{ topic = 'in', stream = 'In', start = 'latest' }]";
    let mut server =
        Server::configured(&format!("[kafka.main]\nbrokers = '{}'\n{source}", broker.address), "");
    eventually("the first offsets", || (server.metric("log_position") > 0).then_some(()));
    server.kill();
    broker.produce("in", 0, numbered(2..4));
    server.launch().unwrap();
    assert_eq!(column(&server.rows("In", 2), "n"), json!([2, 3]));
}

/// Each order but one is paid a second later, in another partition.
#[test]
#[ignore = "needs Kafka"]
fn a_partition_with_a_backlog_a_wrong_clock_and_an_open_transaction_causes_no_false_result() {
    let (broker, server) = start(2);
    let padding = "p".repeat(2000);
    let order = |n: u64| json!({ "time": 1_700_000_000 + n, "order": n });
    let payment = |n: u64| json!({ "time": 1_700_000_001 + n, "paid": n, "padding": padding });
    broker.produce("in", 0, (0..3000).map(order));
    broker.produce("in", 1, [json!({ "time": 1_700_009_000, "early": true })]);
    broker.produce("in", 1, (0..2900).filter(|n| *n != 1234).map(payment));
    let producer: BaseProducer = broker
        .config()
        .set("transactional.id", "test")
        .set("transaction.timeout.ms", "600000")
        .create()
        .unwrap();
    producer.init_transactions(PATIENCE).unwrap();
    producer.begin_transaction().unwrap();
    producer.send(BaseRecord::<(), _>::to("in").partition(1).payload(&payment(2900).to_string())).unwrap();
    producer.flush(PATIENCE).unwrap();
    broker.produce("in", 1, (2901..3000).map(payment).chain([json!({ "time": 1_700_009_001, "end": true })]));
    let unpaid = "SELECT ?k { EVENT ?a { ?x :stream s:In\\#stream ; x:order ?k }
        SEQ NOT EVENT ?b { ?y :stream s:In\\#stream ; x:paid ?k } FOR 'PT5S' }";
    server.register("unpaid", unpaid).expect(201);
    broker.connect(&server, SOURCE);
    server.rows("In", 5900);
    eventually("the lag", || (server.get("/connectors/kafka.main").json()["lag"] == 101).then_some(()));
    server.rows("unpaid", 1);
    producer.commit_transaction(PATIENCE).unwrap();
    server.rows("In", 6001);
    server.settled();
    assert_eq!(column(&server.rows("unpaid", 1), "k"), json!([1234]));
}
