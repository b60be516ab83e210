//! librdkafka's clients. Their calls block, and so does closing them, so all that happens on threads for blocking work.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use rdkafka::config::{FromClientConfigAndContext, RDKafkaLogLevel};
use rdkafka::consumer::{BaseConsumer, Consumer, ConsumerContext};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseProducer, DeliveryResult, Producer, ProducerContext};
use rdkafka::{ClientConfig, ClientContext};

use super::settings::Cluster;
use crate::error::blocking;
use crate::{ConnectorError, Link};

/// How long a broker may take to answer a question.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// librdkafka does not keep its own timeouts while it looks for a group's coordinator. No call that works takes this long.
const LONGEST_CALL: Duration = Duration::from_secs(90);

pub(super) type Reader = BaseConsumer<Observer>;
pub(super) type Writer = BaseProducer<Observer>;

/// Takes what librdkafka reports beside its calls.
#[derive(Default)]
pub(super) struct Observer {
    /// Why the last connection to a broker failed. A call says only that it has timed out.
    last_failure: Mutex<Option<String>>,
    /// The errors of the records that were not delivered.
    pub undelivered: Mutex<Vec<KafkaError>>,
    /// The ids that the topic has had on this connection.
    topic_ids: Mutex<BTreeSet<String>>,
}

impl Observer {
    /// The library would go on in the new topic, at the offsets of the old one.
    pub fn has_topic_been_made_anew(&self) -> bool {
        self.topic_ids.lock().len() > 1
    }
}

impl ClientContext for Observer {
    /// Only its log tells a topic's id, with `debug = topic`. The line comes before any record of that topic.
    fn log(&self, _: RDKafkaLogLevel, _: &str, line: &str) {
        const NO_ID: &str = "AAAAAAAAAAAAAAAAAAAAAA";
        if let Some((_, ids)) = line.split_once(" changed id from ") {
            self.topic_ids.lock().extend(ids.split(" to ").filter(|id| *id != NO_ID).map(str::to_owned));
        }
    }

    fn error(&self, error: KafkaError, reason: &str) {
        if !matches!(
            error.rdkafka_error_code(),
            Some(RDKafkaErrorCode::AllBrokersDown | RDKafkaErrorCode::PartitionEOF)
        ) {
            // The rest says how long it took, which would make each failure look new.
            *self.last_failure.lock() = reason.split(" (after ").next().map(str::to_owned);
        }
    }
}

impl ConsumerContext for Observer {}

impl ProducerContext for Observer {
    type DeliveryOpaque = ();

    fn delivery(&self, outcome: &DeliveryResult<'_>, (): ()) {
        if let Err((error, _)) = outcome {
            self.undelivered.lock().push(error.clone());
        }
    }
}

/// A consumer or a producer.
pub(super) trait Handle: FromClientConfigAndContext<Observer> + Send + Sync + 'static {
    fn base(&self) -> &rdkafka::client::Client<Observer>;

    /// Hands the reports that wait to the observer, after a failure.
    fn take_reports(&self);
}

impl Handle for Reader {
    fn base(&self) -> &rdkafka::client::Client<Observer> {
        self.client()
    }

    fn take_reports(&self) {
        // A consumer that has partitions is polled all the time, and a poll here would take records from that.
        if self.assignment().is_ok_and(|partitions| partitions.count() == 0) {
            for _ in 0..100 {
                let _ = self.poll(Duration::ZERO);
            }
        }
    }
}

impl Handle for Writer {
    fn base(&self) -> &rdkafka::client::Client<Observer> {
        self.client()
    }

    fn take_reports(&self) {
        self.poll(Duration::from_millis(10));
    }
}

pub(super) struct Client<H: Handle> {
    /// It is `None` only while it is dropped.
    handle: Option<Arc<H>>,
    link: Arc<Link>,
}

impl<H: Handle> Clone for Client<H> {
    fn clone(&self) -> Self {
        Self { handle: self.handle.clone(), link: self.link.clone() }
    }
}

impl<H: Handle> Drop for Client<H> {
    fn drop(&mut self) {
        if let Some(handle) = self.handle.take().and_then(Arc::into_inner)
            && let Ok(runtime) = tokio::runtime::Handle::try_current()
        {
            runtime.spawn_blocking(move || drop(handle));
        }
    }
}

/// The name of a link's client, its group and its transactions.
pub(super) fn client_id(cluster: &Cluster, link: &Link) -> String {
    link.name.replacen(&cluster.name, &cluster.client_id, 1)
}

impl<H: Handle> Client<H> {
    pub async fn open(
        link: &Arc<Link>,
        cluster: &Cluster,
        properties: &[(&str, &str)],
    ) -> Result<Self, ConnectorError> {
        for host in &cluster.hosts {
            link.check_host(host).await?;
        }
        let mut config = ClientConfig::new();
        config.set_log_level(RDKafkaLogLevel::Debug);
        config.set("client.id", client_id(cluster, link));
        config.set("reconnect.backoff.max.ms", "1000").set("socket.keepalive.enable", "true");
        // When the library starts anew from the first brokers, it keeps a coordinator that it has closed, and waits for that for ever.
        // The link starts anew by itself.
        config.set("metadata.recovery.strategy", "none");
        let all = cluster.properties.iter().map(|(name, value)| (*name, value.0.as_str()));
        for (name, value) in all.chain(properties.iter().copied()) {
            config.set(name, value);
        }
        let link = link.clone();
        blocking(move || match config.create_with_context(Observer::default()) {
            Ok(handle) => Ok(Self { handle: Some(Arc::new(handle)), link }),
            // The library's own text has the value, which may be a secret.
            Err(KafkaError::ClientConfig(_, cause, name, _)) => {
                Err(ConnectorError::Refused(format!("{name}: {cause}")))
            }
            Err(error) => Err(ConnectorError::Refused(error.to_string())),
        })
        .await
    }

    /// After an error, the client is of no more use.
    pub async fn call<T: Send + 'static>(
        &self,
        work: impl FnOnce(&H) -> Result<T, KafkaError> + Send + 'static,
    ) -> Result<T, ConnectorError> {
        let own = self.clone();
        let call = blocking(move || {
            let handle = own.handle.as_deref().expect("it is not being dropped");
            work(handle).map_err(|error| explain(handle, &error))
        });
        let outcome = tokio::time::timeout(LONGEST_CALL, call).await;
        outcome.map_err(|_| ConnectorError::Refused("the brokers do not answer".to_owned()))?
    }

    /// Gives a topic's partitions. The brokers name each other, so the hosts of all are checked here.
    pub async fn partitions(&self, topic: &str) -> Result<Vec<i32>, ConnectorError> {
        let own_topic = topic.to_owned();
        let (hosts, error, partitions) = self
            .call(move |handle| {
                let metadata = handle.base().fetch_metadata(Some(&own_topic), PATIENCE)?;
                let hosts = Vec::from_iter(metadata.brokers().iter().map(|broker| broker.host().to_owned()));
                let topic = metadata.topics().first();
                let partitions =
                    topic.iter().flat_map(|topic| topic.partitions()).map(|partition| partition.id());
                Ok((hosts, topic.and_then(|topic| topic.error()), Vec::from_iter(partitions)))
            })
            .await?;
        for host in hosts {
            self.link.check_host(&host).await?;
        }
        match error.map(RDKafkaErrorCode::from) {
            None if !partitions.is_empty() => Ok(partitions),
            None | Some(RDKafkaErrorCode::UnknownTopicOrPartition) => {
                Err(ConnectorError::Refused(format!("there is no topic `{topic}`")))
            }
            Some(code) => Err(ConnectorError::Refused(format!("the topic `{topic}` cannot be used: {code}"))),
        }
    }
}

fn explain(handle: &impl Handle, error: &KafkaError) -> ConnectorError {
    handle.take_reports();
    let is_of_connection = matches!(
        error.rdkafka_error_code(),
        Some(
            RDKafkaErrorCode::BrokerTransportFailure
                | RDKafkaErrorCode::AllBrokersDown
                | RDKafkaErrorCode::OperationTimedOut
                | RDKafkaErrorCode::MessageTimedOut
        )
    );
    let failure = handle.base().context().last_failure.lock().take();
    ConnectorError::Refused(match failure.filter(|_| is_of_connection) {
        Some(failure) => format!("the brokers cannot be reached: {failure}"),
        None => error.to_string(),
    })
}
