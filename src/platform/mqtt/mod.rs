//! Bridges to MQTT brokers. Each source and each sink has a connection of its own, so that none holds up another.

mod sink;
mod source;

use std::collections::BTreeMap;
use std::future::Future;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bdpl::InputFormat;
use rumqttc::{MqttOptions, TlsConfiguration, Transport};
use tokio_util::sync::CancellationToken;

pub(super) use sink::QUEUES;

use super::operations::Metrics;
use super::{Node, Problem, Session, lock};

#[derive(Clone, Debug)]
pub struct Broker {
    pub name: String,
    pub host: String,
    pub port: u16,
    pub tls: Option<Arc<tokio_rustls::rustls::ClientConfig>>,
    pub credentials: Option<(String, Password)>,
    /// What the ids of its connections begin with.
    pub client_id: String,
    /// The stream for messages that are no event.
    pub rejects: String,
    pub sources: Vec<Source>,
    pub sinks: Vec<Sink>,
}

/// It shows in no log.
#[derive(Clone)]
pub struct Password(pub String);

impl std::fmt::Debug for Password {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(hidden)")
    }
}

#[derive(Clone, Debug)]
pub struct Source {
    /// It may have wildcards.
    pub topic: String,
    pub stream: String,
    pub format: Option<InputFormat>,
}

#[derive(Clone, Debug)]
pub struct Sink {
    pub stream: String,
    pub topic: String,
    pub format: String,
    pub filter: Option<String>,
}

#[derive(Default)]
pub(super) struct Bridges {
    stopping: CancellationToken,
    statuses: Mutex<BTreeMap<String, Status>>,
}

#[derive(Clone, Copy, Default)]
struct Status {
    is_connected: bool,
    messages: u64,
    rejected: u64,
}

/// One source or sink.
#[derive(Clone)]
struct Link {
    node: Arc<Node>,
    /// It follows from the topic and the stream, so it stays the same when the file's order changes.
    name: String,
    options: MqttOptions,
}

/// The protocol's own limit. A broker would send a larger message again for ever.
const MOST_PACKET_BYTES: usize = 256 << 20;
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(10)];

impl Bridges {
    pub fn stop(&self) {
        self.stopping.cancel();
    }

    pub fn add_metrics(&self, metrics: &mut Metrics) {
        let statuses = lock(&self.statuses);
        let each = |value: fn(&Status) -> u64| {
            statuses.iter().map(move |(name, status)| (vec![("link", name.clone())], value(status)))
        };
        metrics.add(
            "mqtt_connected",
            "Whether a source or sink is connected to its broker",
            each(|status| status.is_connected.into()),
        );
        metrics.add("mqtt_messages_total", "Messages that it has passed on", each(|status| status.messages));
        metrics.add(
            "mqtt_rejected_total",
            "Those of them that were no event",
            each(|status| status.rejected),
        );
    }
}

impl Node {
    pub fn start_bridges(self: &Arc<Self>) {
        let mut queues = Vec::new();
        for broker in &self.settings.brokers {
            for source in broker.sources.clone() {
                let (link, rejects) =
                    (Link::new(self, broker, "in", [&source.topic, &source.stream]), broker.rejects.clone());
                link.keep_up(move |link| source::run(link, source.clone(), rejects.clone()));
            }
            for sink in broker.sinks.clone() {
                let link = Link::new(self, broker, "out", [&sink.topic, &sink.stream]);
                // What is published while the broker is away must wait for it, from the very start.
                let _ = sink::make_queue(&link, &sink);
                queues.push(sink::queue_of(&link));
                link.keep_up(move |link| sink::run(link, sink.clone()));
            }
        }
        sink::remove_other_queues(&self.as_administrator(), &queues);
    }
}

impl Link {
    fn new(node: &Arc<Node>, broker: &Broker, way: &str, ends: [&str; 2]) -> Self {
        let digest =
            bdpl_event::Digest::new().bytes(ends[0].as_bytes()).bytes(ends[1].as_bytes()).finish() as u32;
        let mut options =
            MqttOptions::new(format!("{}-{way}-{digest:08x}", broker.client_id), &broker.host, broker.port);
        options
            .set_keep_alive(Duration::from_secs(30))
            .set_max_packet_size(MOST_PACKET_BYTES, MOST_PACKET_BYTES);
        if let Some((user, password)) = &broker.credentials {
            options.set_credentials(user, &password.0);
        }
        if let Some(tls) = &broker.tls {
            options.set_transport(Transport::Tls(TlsConfiguration::Rustls(tls.clone())));
        }
        Self { node: node.clone(), name: format!("{}-{way}-{digest:08x}", broker.name), options }
    }

    /// `connect` runs one connection until that fails.
    fn keep_up<F: Future<Output = String> + Send>(self, connect: impl Fn(Self) -> F + Send + 'static) {
        let (stopping, runtime) = (self.node.bridges.stopping.clone(), self.node.runtime.clone());
        self.note(|_| {});
        runtime.spawn(stopping.run_until_cancelled_owned(async move {
            let (mut pause, mut told, mut passed) = (PAUSES[0], None, 0);
            loop {
                self.until_leading_is(true).await;
                let cause = tokio::select! {
                    cause = connect(self.clone()) => cause,
                    () = self.until_leading_is(false) => "another node has taken it over".to_owned(),
                };
                let status = self.note(|status| status.is_connected = false);
                if std::mem::replace(&mut passed, status.messages) < status.messages {
                    (pause, told) = (PAUSES[0], None);
                }
                if told.replace(cause.clone()).as_ref() != Some(&cause) {
                    tracing::warn!(
                        link = self.name,
                        "MQTT fails, and will be tried again: {}",
                        bdpl_event::printable(&cause)
                    );
                }
                tokio::time::sleep(pause).await;
                pause = PAUSES[1].min(2 * pause);
            }
        }));
    }

    /// Of a cluster's nodes, one has the connections.
    async fn until_leading_is(&self, wanted: bool) {
        while self.node.platform().leads() != wanted {
            tokio::time::sleep(PAUSES[0]).await;
        }
    }

    fn note(&self, change: impl FnOnce(&mut Status)) -> Status {
        let mut statuses = lock(&self.node.bridges.statuses);
        let status = statuses.entry(self.name.clone()).or_default();
        change(status);
        *status
    }

    /// Runs work that may block.
    async fn work<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Session) -> Result<T, Problem> + Send + 'static,
    ) -> Result<T, String> {
        let session = self.node.as_administrator();
        let outcome = tokio::task::spawn_blocking(move || work(&session)).await;
        outcome.map_err(|error| error.to_string())?.map_err(|problem| problem.detail)
    }
}
