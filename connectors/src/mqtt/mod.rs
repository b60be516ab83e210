//! MQTT 5 and 3.1.1, in and out.

mod broker;
mod codec;
mod connection;
mod publisher;
mod redelivery;
mod retained;
mod settings;
mod sink;
mod source;
mod version3;

use std::sync::Arc;

use broker::Broker;
use connection::{Client, Connection, SessionKind};
use futures_util::future::BoxFuture;
use serde::Deserialize;
use settings::Table;
use sink::MqttSink;
use source::MqttSource;

use crate::settings::mistake;
use crate::{Connector, ConnectorError, Direction, Launcher, Link, LinkSettings, Protocol};

pub const PROTOCOL: Protocol = Protocol {
    name: "mqtt",
    title: "MQTT",
    read: |name, table, origin| Table::deserialize(table).map_err(mistake)?.read(name, origin),
    left_behind: |_, _| None,
};

impl Connector for Broker {
    fn hosts(&self) -> Vec<String> {
        vec![self.host.clone()]
    }

    fn start(self: Arc<Self>, launcher: &mut Launcher) {
        let between = |direction, topic, stream| {
            LinkSettings::between(&self.name, direction, topic, stream, &self.rejects)
        };
        for source in &self.sources {
            let (broker, own) = (self.clone(), source.clone());
            launcher.add_source(
                between(Direction::Source, &source.topic, &source.stream),
                move |link, saved| {
                    let client = Client::new(&broker, link, Direction::Source);
                    MqttSource::connect(client, own.clone(), saved)
                },
            );
        }
        for sink in &self.sinks {
            let broker = self.clone();
            let settings = between(Direction::Sink, &sink.topic, &sink.queue.stream);
            launcher.add_sink(settings, sink.queue.clone(), move |link| {
                MqttSink::connect(Client::new(&broker, link, Direction::Sink))
            });
        }
    }

    /// A clean session ends the old one, for which the broker would go on keeping messages. Brokers bound those, so one try is enough.
    fn clean_up(self: Arc<Self>, links: Vec<Arc<Link>>) -> BoxFuture<'static, Result<(), ConnectorError>> {
        Box::pin(async move {
            for link in links.into_iter().take(self.sources.len()) {
                let client = Client::new(&self, link, Direction::Source);
                if let Err(error) = Connection::open(&client, SessionKind::Clean).await {
                    tracing::warn!(client = client.id, %error, "the broker may still keep the session of a removed source");
                    break;
                }
            }
            Ok(())
        })
    }
}
