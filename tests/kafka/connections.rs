//! TLS, SASL, and another node taking over.

use serde_json::{Value, json};

use crate::broker::Broker;
use crate::support::Folder;
use crate::support::cluster::nodes;
use crate::support::connectors::column;
use crate::support::nats::Nats;
use crate::support::server::{Server, eventually};
use crate::support::stores::own_addresses;

#[test]
#[ignore = "needs Kafka"]
fn a_password_goes_over_tls_and_each_failure_is_named() {
    let (folder, [address, _]) = (Folder::new(), own_addresses());
    let made = rcgen::generate_simple_self_signed([address.ip().to_string()]).unwrap();
    folder.write("broker.pem", made.signing_key.serialize_pem() + &made.cert.pem());
    let properties = format!(
        "ssl.keystore.type=PEM
        ssl.keystore.location={}/broker.pem
        sasl.enabled.mechanisms=PLAIN
        listener.name.secure.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_u=\"Hush\";",
        folder.path().display()
    );
    let (broker, server) = (Broker::start_with(Some(address), &properties), Server::start(""));
    let ca = format!("ca = '''{}'''", made.cert.pem());
    for (password, tls, words) in [
        ("Hush", "tls = true", "certificate"),
        ("wrong", &ca, "Invalid username or password"),
        ("Hush", &ca, "no topic `in`"),
    ] {
        let settings = format!(
            "brokers = '{address}'\nuser = 'u'\npassword = '{password}'\n{tls}\nsources = [{{ topic = 'in', stream = 'In' }}]"
        );
        assert!(server.put_connector("kafka.main", &settings).status < 300);
        server.connector_saying("kafka.main", words);
    }
    broker.add_topic("in", 1, &[]);
    broker.produce("in", 0, [json!({ "n": 1 })]);
    assert_eq!(server.rows("In", 1)[0]["n"], 1);
    assert!(!server.log().contains("Hush"));
}

#[test]
#[ignore = "needs Kafka and NATS"]
fn another_node_goes_on_where_a_dead_one_was() {
    let (broker, nats) = (Broker::start(), Nats::start(1));
    let mut nodes = nodes::<3>(&nats.urls(), "");
    broker.add_topic("in", 1, &[]);
    broker.add_topic("out", 1, &[]);
    broker.connect(&nodes[0], "sources = [{ topic = 'in', stream = 'In' }]\nsinks = [{ stream = 'In', topic = 'out', format = 'jsonl' }]");
    nodes[2].connector_in("kafka.main", "running");
    // Each of these leads in its turn.
    for round in 0..2 {
        broker.produce("in", 0, (1000 * round..1000 * (round + 1)).map(|n| json!({ "n": n })));
        eventually("an event", || (nodes[2].count("In") > 1000 * round).then_some(()));
        nodes[round as usize].kill();
    }
    broker.produce("in", 0, [json!({ "n": 2000 })]);
    assert_eq!(column(&nodes[2].rows("In", 2001), "n"), Value::from_iter(0..=2000));
    let row_of =
        |record: &_| serde_json::from_slice::<Value>(rdkafka::Message::payload(record).unwrap()).unwrap();
    let records = broker.consume("out", |record| row_of(record)["n"] == 2000);
    assert_eq!(column(&Vec::from_iter(records.iter().map(row_of)), "n"), Value::from_iter(0..=2000));
}
