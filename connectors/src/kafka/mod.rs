//! Apache Kafka, in and out, exactly once.

mod client;
mod record;
mod settings;
mod sink;
mod source;
mod survey;

use std::sync::Arc;

use futures_util::future::BoxFuture;
use serde::Deserialize;
use settings::{Cluster, Table};
use sink::KafkaSink;
use source::KafkaSource;

use crate::settings::mistake;
use crate::{Connector, ConnectorError, Direction, Launcher, Link, LinkSettings, Protocol};

pub const PROTOCOL: Protocol = Protocol {
    name: "kafka",
    title: "Kafka",
    read: |name, table, origin| Table::deserialize(table).map_err(mistake)?.read(name, origin),
    left_behind: |_, _| None,
};

impl Connector for Cluster {
    fn hosts(&self) -> Vec<String> {
        self.hosts.clone()
    }

    fn start(self: Arc<Self>, launcher: &mut Launcher) {
        let between = |direction, topic, stream| {
            LinkSettings::between(&self.name, direction, topic, stream, &self.rejects)
        };
        for source in &self.sources {
            let (cluster, own) = (self.clone(), source.clone());
            launcher
                .add_source(between(Direction::Source, &source.topic, &source.stream), move |link, saved| {
                    KafkaSource::connect(link, cluster.clone(), own.clone(), saved)
                });
        }
        for sink in &self.sinks {
            let (cluster, own) = (self.clone(), sink.clone());
            let settings = between(Direction::Sink, &sink.topic, &sink.queue.stream);
            launcher.add_sink(settings, sink.queue.clone(), move |link| {
                KafkaSink::connect(link, cluster.clone(), own.clone())
            });
        }
    }

    /// Kafka lets a sink's transaction and its group expire by itself.
    fn clean_up(self: Arc<Self>, _: Vec<Arc<Link>>) -> BoxFuture<'static, Result<(), ConnectorError>> {
        Box::pin(async { Ok(()) })
    }
}
