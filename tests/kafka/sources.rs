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
        record(b"n,word\n4,a\n5,b\n"),
        BaseRecord { payload: None, ..record(b"") },
    ] {
        producer.send(record).unwrap();
    }
    producer.flush(PATIENCE).unwrap();
    broker.produce("in", 0, [timeline("a 1 :stream s:In\\#stream ; x:n 6")]);
    broker.connect(&server, SOURCE);

    let rows = server.rows("In", 6);
    assert_eq!(column(&rows, "n"), json!([1, 2, 4, 5, null, 6]));
    assert_eq!(column(&rows[..5], "key"), json!(["007", null, "007", "007", "007"]));
    assert_eq!(column(&rows[..2], "endTime"), json!(["2023-11-14T22:13:20.123Z", "2023-11-14T22:13:21Z"]));
    assert_eq!(
        [&rows[0]["headers"]["trace"], &rows[1]["key_base64"], &rows[4]["tombstone"]],
        [&json!("t1"), &json!("/w=="), &json!(true)]
    );
    let [reject] = &server.rows("KafkaRejects", 1)[..] else { panic!("expected one reject") };
    assert_eq!((&reject["offset"], &reject["payload"]), (&json!(2), &json!(r#"{"n": 3"#)));
    let link = &server.connector_in("kafka.main", "running")["links"][0];
    assert_eq!(link["rejected"], 1, "{link}");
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
}

#[test]
#[ignore = "needs Kafka"]
fn a_backlog_in_one_partition_causes_no_false_result() {
    let (broker, server) = start(2);
    let padding = "p".repeat(1000);
    let row = |name: &str, n: u64| json!({ "time": 1_700_000_000 + n + u64::from(name == "paid"), name: n, "padding": if name == "paid" { &*padding } else { "" } });
    broker.produce("in", 0, (0..6000).map(|n| row("order", n)).chain([row("end", 7000)]));
    broker.produce(
        "in",
        1,
        (0..6000).filter(|n| *n != 4321).map(|n| row("paid", n)).chain([row("end", 7001)]),
    );
    let unpaid = "SELECT ?k { EVENT ?a { ?x :stream s:In\\#stream ; x:order ?k }
        SEQ NOT EVENT ?b { ?y :stream s:In\\#stream ; x:paid ?k } FOR 'PT5S' }";
    server.register("unpaid", unpaid).expect(201);
    broker.connect(&server, SOURCE);
    server.rows("In", 12001);
    server.rows("unpaid", 1);
    server.settled();
    assert_eq!(column(&server.rows("unpaid", 1), "k"), json!([4321]));
}
