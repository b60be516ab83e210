//! From a stream to a topic, with one record for each event. Each batch is one transaction.
//!
//! The transaction also commits the position of its last event, as the metadata of an offset in the sink's own consumer group. So after
//! a crash between Kafka's commit and ours, the next connection knows what was sent.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bdpl_storage::Position;
use rdkafka::consumer::{Consumer, ConsumerGroupMetadata};
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::producer::{BaseRecord, Producer};
use rdkafka::{Offset, TopicPartitionList};
use serde_json::json;
use tokio::time::{Instant, sleep_until};

use super::client::{Client, PATIENCE, Reader, Writer, client_id};
use super::record::Outgoing;
use super::settings::{Cluster, SinkSettings};
use crate::error::blocking;
use crate::{Batch, ConnectorError, Link, Sink};

/// A transaction that is still open after this long is aborted by the broker, and so holds up no reader for longer.
const TRANSACTION_TIME: Duration = Duration::from_secs(30);
const BETWEEN_CHECKS: Duration = Duration::from_secs(5);

pub(super) struct KafkaSink {
    link: Arc<Link>,
    cluster: Arc<Cluster>,
    settings: Arc<SinkSettings>,
    session: Session,
    /// The most records in the next transaction. A refusal halves it, and it grows back with each success.
    most: usize,
    next_check: Instant,
}

/// A producer that has fenced off all earlier ones.
struct Session {
    client: Client<Writer>,
    group: Arc<ConsumerGroupMetadata>,
    last_taken: Option<(Position, u128)>,
}

impl Session {
    async fn open(link: &Arc<Link>, cluster: &Cluster, topic: &str) -> Result<Self, ConnectorError> {
        let id = client_id(cluster, link);
        let properties = [
            ("transactional.id", id.as_str()),
            ("transaction.timeout.ms", &TRANSACTION_TIME.as_millis().to_string()),
            // A key goes to the same partition as from Java's producer.
            ("partitioner", "murmur2_random"),
            ("compression.type", "lz4"),
            ("linger.ms", "2"),
            // The broker decides what is too large.
            ("message.max.bytes", "1000000000"),
        ];
        let client = Client::<Writer>::open(link, cluster, &properties).await?;
        client.partitions(topic).await?;
        // This ends the transaction of an earlier producer one way or the other. Only then is the position final.
        client.call(|producer| producer.init_transactions(TRANSACTION_TIME)).await?;
        let properties = [
            ("group.id", id.as_str()),
            ("enable.auto.commit", "false"),
            ("isolation.level", "read_committed"),
        ];
        let consumer = Client::<Reader>::open(link, cluster, &properties).await?;
        let topic = topic.to_owned();
        let (group, last_taken) = consumer.call(move |consumer| read_position(consumer, &topic)).await?;
        Ok(Self { client, group: Arc::new(group), last_taken })
    }
}

impl KafkaSink {
    pub async fn connect(
        link: Arc<Link>,
        cluster: Arc<Cluster>,
        settings: SinkSettings,
    ) -> Result<Self, ConnectorError> {
        let session = Session::open(&link, &cluster, &settings.topic).await?;
        link.set_connected();
        let next_check = Instant::now() + BETWEEN_CHECKS;
        Ok(Self { link, cluster, settings: Arc::new(settings), session, most: usize::MAX, next_check })
    }

    /// Fails if the brokers are gone, or now name a host that may not be reached.
    async fn check(&mut self) -> Result<(), ConnectorError> {
        self.session.client.partitions(&self.settings.topic).await?;
        self.next_check = Instant::now() + BETWEEN_CHECKS;
        Ok(())
    }

    /// Gives the broker's reason if it refuses one of the records. None of them is sent then.
    async fn transact(
        &mut self,
        records: &Arc<Vec<Outgoing>>,
        range: Range<usize>,
    ) -> Result<Option<KafkaError>, ConnectorError> {
        let last = &records[range.end - 1];
        let (records, settings, group) = (records.clone(), self.settings.clone(), self.session.group.clone());
        let work = move |producer: &Writer| transact(producer, &settings.topic, &group, &records[range]);
        let Some(refusal) = self.session.client.call(work).await? else {
            self.session.last_taken = Some((last.position, last.digest));
            return Ok(None);
        };
        // A refused record leaves a gap in its producer's sequence numbers, for which the broker would refuse the next one too.
        let session = Session::open(&self.link, &self.cluster, &self.settings.topic).await?;
        if session.last_taken != self.session.last_taken {
            return Err(ConnectorError::Refused(
                "another node has written to the topic meanwhile".to_owned(),
            ));
        }
        self.session = session;
        Ok(Some(refusal))
    }
}

impl Sink for KafkaSink {
    async fn send(&mut self, batch: Batch, accepted: &mut usize) -> Result<(), ConnectorError> {
        if self.next_check <= Instant::now() {
            self.check().await?;
        }
        let settings = self.settings.clone();
        let make =
            move || batch.events.iter().map(|stored| Outgoing::new(&settings, &batch, stored)).collect();
        let records: Arc<Vec<Outgoing>> = Arc::new(blocking(move || Ok::<_, ConnectorError>(make())).await?);
        while *accepted < records.len() {
            let count = self.most.min(records.len() - *accepted);
            match self.transact(&records, *accepted..*accepted + count).await? {
                None => {
                    *accepted += count;
                    self.most = self.most.saturating_add(self.most / 2 + 1);
                }
                Some(_) if count > 1 => self.most = count / 2,
                Some(refusal) => {
                    let Outgoing { id, value, .. } = &records[*accepted];
                    let cause = refusal
                        .rdkafka_error_code()
                        .map_or_else(|| refusal.to_string(), |code| code.to_string());
                    return Err(ConnectorError::Undeliverable {
                        reason: format!("the broker refuses the record: {cause}"),
                        details: json!({ "event": id.text(), "bytes": value.len() }),
                    });
                }
            }
        }
        Ok(())
    }

    async fn idle(&mut self) -> ConnectorError {
        loop {
            sleep_until(self.next_check).await;
            if let Err(error) = self.check().await {
                return error;
            }
        }
    }

    fn last_taken(&self) -> Option<(Position, u128)> {
        self.session.last_taken
    }
}

fn read_position(
    consumer: &Reader,
    topic: &str,
) -> Result<(ConsumerGroupMetadata, Option<(Position, u128)>), KafkaError> {
    let mut wanted = TopicPartitionList::new();
    wanted.add_partition(topic, 0);
    let mut last_taken = None;
    for committed in consumer.committed_offsets(wanted, TRANSACTION_TIME)?.elements() {
        committed.error()?;
        last_taken = committed.metadata().split_once(' ').and_then(|(position, digest)| {
            Some((position.parse().ok()?, u128::from_str_radix(digest, 16).ok()?))
        });
    }
    let group = consumer.group_metadata().ok_or(KafkaError::OffsetFetch(RDKafkaErrorCode::UnknownGroup))?;
    Ok((group, last_taken))
}

fn transact(
    producer: &Writer,
    topic: &str,
    group: &ConsumerGroupMetadata,
    records: &[Outgoing],
) -> Result<Option<KafkaError>, KafkaError> {
    let Some(last) = records.last() else { return Ok(None) };
    producer.begin_transaction()?;
    let mut errors = produce(producer, topic, records);
    if let Some(at) = errors.iter().position(is_about_record) {
        producer.abort_transaction(TRANSACTION_TIME)?;
        return Ok(Some(errors.swap_remove(at)));
    } else if !errors.is_empty() {
        return Err(errors.swap_remove(0));
    }
    let mut position = TopicPartitionList::new();
    let mut entry = position.add_partition(topic, 0);
    entry.set_offset(Offset::Offset(0))?;
    entry.set_metadata(format!("{} {:032x}", last.position, last.digest));
    producer.send_offsets_to_transaction(&position, group, PATIENCE)?;
    producer.commit_transaction(TRANSACTION_TIME)?;
    Ok(None)
}

/// Returns once the broker has answered for each record, or its time is up, and gives the errors.
fn produce(producer: &Writer, topic: &str, records: &[Outgoing]) -> Vec<KafkaError> {
    let mut errors = Vec::new();
    for outgoing in records {
        let mut record = BaseRecord::to(topic)
            .key(&outgoing.key)
            .payload(&outgoing.value)
            .headers(outgoing.owned_headers());
        record.timestamp = outgoing.milliseconds;
        if let Err((error, _)) = producer.send(record) {
            errors.push(error);
            break;
        }
    }
    // The library's own flush looks only every 100 ms.
    while producer.in_flight_count() > 0 {
        producer.poll(Duration::from_millis(1));
    }
    errors.append(&mut producer.context().undelivered.lock());
    errors
}

fn is_about_record(error: &KafkaError) -> bool {
    matches!(
        error.rdkafka_error_code(),
        Some(
            RDKafkaErrorCode::MessageSizeTooLarge
                | RDKafkaErrorCode::MessageBatchTooLarge
                | RDKafkaErrorCode::InvalidRecord
                | RDKafkaErrorCode::InvalidTimestamp
        )
    )
}
