//! From all partitions of a topic to a stream. The offsets are in the log, and the source joins no consumer group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bdpl_storage::catalog::Table;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, ready};
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Message as _, Offset, TopicPartitionList};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use super::client::{Client, Reader, client_id};
use super::record::Reading;
use super::settings::{Cluster, SourceSettings, Start};
use super::survey::{Bounds, Survey, Surveyor};
use crate::{ConnectorError, Link, Message, Received, Source};

/// A batch shares one sync. It ends with the record that reaches either bound.
const MOST_BATCH_RECORDS: usize = 5000;
const MOST_BATCH_BYTES: usize = 2 << 20;
/// A batch of this many shows that more are waiting.
const BACKLOG_RECORDS: usize = 1000;
const LONGEST_POLL: Duration = Duration::from_millis(100);
const BETWEEN_SURVEYS: Duration = Duration::from_secs(1);
/// A partition is behind once it has not been read to its end for this long.
const SLACK: Duration = Duration::from_secs(1);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum Offsets {
    V1(BTreeMap<i32, Progress>),
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Progress {
    next: i64,
    /// The offset and the timestamp of the last record. If that offset has another timestamp later on, the topic is another.
    last: Option<(i64, i64)>,
}

struct Partition {
    /// With all that has been received.
    progress: Progress,
    /// At the last survey.
    bounds: Bounds,
    /// From when on it counts as behind. It is `None` while it has been read to its end.
    behind_at: Option<Instant>,
}

type Poll = BoxFuture<'static, Result<Option<Vec<Polled>>, ConnectorError>>;
type Messages = Vec<Received<(i32, Progress)>>;

enum Polled {
    Record {
        partition: i32,
        offset: i64,
        timestamp: i64,
        message: Option<Message>,
    },
    /// A partition has been read to its end. The markers of transactions may lie between its last record and `next`.
    End {
        partition: i32,
        next: Option<i64>,
    },
}

pub(super) struct KafkaSource {
    link: Arc<Link>,
    client: Client<Reader>,
    surveyor: Surveyor,
    reading: Arc<Reading>,
    start: Start,
    committed: BTreeMap<i32, Progress>,
    partitions: BTreeMap<i32, Partition>,
    /// Gaps that are yet to be logged.
    notices: Messages,
    /// It moves on only when it is polled, which each batch does.
    next_survey: BoxFuture<'static, Result<Survey, ConnectorError>>,
    /// In a backlog, the next batch is polled while the last one is written.
    next_poll: Option<Poll>,
}

impl Source for KafkaSource {
    type Offset = (i32, Progress);
    type State = Offsets;

    const STATES: Table<String, Offsets> = Table::new(
        "kafka-source/",
        "offsets of the Kafka source",
        |offsets| postcard::to_stdvec(offsets).expect("offsets are only numbers"),
        |bytes| Ok(postcard::from_bytes(bytes)?),
    );
    const KNOWS_LAG: bool = true;

    async fn receive(&mut self, received: &mut Messages) -> Result<(), ConnectorError> {
        if let Some(survey) = (&mut self.next_survey).now_or_never() {
            self.next_survey = self.surveyor.survey_after(BETWEEN_SURVEYS);
            self.take_survey(survey?).await?;
        }
        received.append(&mut self.notices);
        let next_poll = self.next_poll.take().unwrap_or_else(|| self.begin_poll());
        let polled = next_poll.await?;
        // The next connection finds out where to begin.
        let polled = polled.ok_or_else(|| ConnectorError::Refused("the topic was made anew".to_owned()))?;
        self.next_poll = (polled.len() >= BACKLOG_RECORDS).then(|| self.begin_poll());
        for polled in polled {
            self.take(polled, received)?;
        }
        let behind = self
            .partitions
            .values()
            .filter(|partition| partition.behind_at.is_some() || partition.bounds.is_blocked);
        self.link.set_lag(
            behind.map(|partition| (partition.bounds.end - partition.progress.next).max(0) as u64).sum(),
        );
        Ok(())
    }

    fn state_after(&self, received: &[Received<Self::Offset>]) -> Offsets {
        let mut offsets = self.committed.clone();
        offsets.extend(received.iter().map(|received| received.offset));
        Offsets::V1(offsets)
    }

    fn committed(&mut self, received: &[Received<Self::Offset>]) {
        self.committed.extend(received.iter().map(|received| received.offset));
    }

    async fn acknowledge(&mut self) -> Result<(), ConnectorError> {
        Ok(())
    }

    fn skips_earlier_messages(&self) -> bool {
        self.start == Start::Latest
    }

    fn lagging(&self) -> Vec<i32> {
        let now = Instant::now();
        let is_behind = |partition: &Partition| {
            partition.bounds.is_blocked || partition.behind_at.is_some_and(|at| at <= now)
        };
        self.partitions.iter().filter(|(_, partition)| is_behind(partition)).map(|(id, _)| *id).collect()
    }
}

impl KafkaSource {
    pub async fn connect(
        link: Arc<Link>,
        cluster: Arc<Cluster>,
        settings: SourceSettings,
        saved: Option<Offsets>,
    ) -> Result<Self, ConnectorError> {
        let properties = [
            // The library assigns partitions only to a consumer that names a group.
            ("group.id", &*client_id(&cluster, &link)),
            ("enable.auto.commit", "false"),
            ("isolation.level", "read_committed"),
            // A reset would skip or repeat records in silence.
            ("auto.offset.reset", "error"),
            ("enable.partition.eof", "true"),
            ("check.crcs", "true"),
            ("debug", "topic"),
            ("queued.max.messages.kbytes", "16384"),
            ("fetch.max.bytes", "8388608"),
            ("fetch.queue.backoff.ms", "10"),
            ("fetch.wait.max.ms", "250"),
        ];
        let client = Client::open(&link, &cluster, &properties).await?;
        let of_all = Client::open(
            &link,
            &cluster,
            &[properties[0], properties[1], ("isolation.level", "read_uncommitted")],
        )
        .await?;
        let surveyor = Surveyor { topic: link.topic.clone(), of_committed: client.clone(), of_all };
        let survey = surveyor.survey_after(Duration::ZERO).await?;
        let committed = match saved {
            Some(Offsets::V1(offsets)) => offsets,
            None if settings.start == Start::Latest => {
                survey.iter().map(|(id, bounds)| (*id, Progress { next: bounds.end, last: None })).collect()
            }
            None => BTreeMap::new(),
        };
        let mut source = Self {
            next_survey: surveyor.survey_after(BETWEEN_SURVEYS),
            surveyor,
            start: settings.start,
            reading: Arc::new(Reading::new(&settings, link.most_payload_bytes())),
            link,
            client,
            committed,
            partitions: BTreeMap::new(),
            notices: Vec::new(),
            next_poll: None,
        };
        source.take_survey(survey).await?;
        source.link.set_connected();
        Ok(source)
    }

    fn begin_poll(&self) -> Poll {
        let client = self.client.clone();
        let reading = self.reading.clone();
        let mut call = async move { client.call(move |consumer| poll(consumer, &reading)).await }.boxed();
        // This hands the work to its thread.
        (&mut call).now_or_never().map_or(call, |outcome| ready(outcome).boxed())
    }

    /// Begins to read the partitions that are new to this connection.
    async fn take_survey(&mut self, survey: Survey) -> Result<(), ConnectorError> {
        let mut assignment = TopicPartitionList::new();
        for (id, bounds) in survey {
            if let Some(partition) = self.partitions.get_mut(&id) {
                partition.bounds = bounds;
                continue;
            }
            let progress = self.resume(id, bounds);
            // The last record is read again, to see that it is the same.
            let first = progress.last.map(|(offset, _)| offset).filter(|offset| *offset >= bounds.first);
            let assigned = assignment.add_partition_offset(
                &self.link.topic,
                id,
                Offset::Offset(first.unwrap_or(progress.next)),
            );
            assigned.map_err(|error| ConnectorError::Refused(error.to_string()))?;
            let behind_at = (progress.next < bounds.end).then(Instant::now);
            self.partitions.insert(id, Partition { progress, bounds, behind_at });
        }
        if assignment.count() > 0 {
            self.client.call(move |consumer| consumer.incremental_assign(&assignment)).await?;
        }
        Ok(())
    }

    /// Where a partition goes on. If the broker no longer has that offset, that is its first record, and a notice tells of the gap.
    fn resume(&mut self, id: i32, Bounds { first, end, .. }: Bounds) -> Progress {
        let fresh = Progress { next: first, last: None };
        let saved = *self.committed.entry(id).or_insert(fresh);
        let next = saved.next;
        let reason = if next < first {
            format!(
                "the broker deleted the offsets {next} to {} of partition {id} before they were read",
                first - 1
            )
        } else if next > end {
            format!(
                "partition {id} ends at offset {end}, before {next}, so the topic was made anew or cut: it is read from its start"
            )
        } else {
            return saved;
        };
        self.notices.push(Received { offset: (id, fresh), message: Some(self.reading.notice(id, reason)) });
        fresh
    }

    fn take(&mut self, polled: Polled, received: &mut Messages) -> Result<(), ConnectorError> {
        let (Polled::Record { partition: id, .. } | Polled::End { partition: id, .. }) = polled;
        let Some(partition) = self.partitions.get_mut(&id) else { return Ok(()) };
        let progress = &mut partition.progress;
        match polled {
            Polled::End { next, .. } => {
                partition.behind_at = None;
                if let Some(next) = next.filter(|next| *next > progress.next) {
                    progress.next = next;
                    received.push(Received { offset: (id, *progress), message: None });
                }
            }
            Polled::Record { offset, timestamp, message, .. } if offset >= progress.next => {
                partition.behind_at.get_or_insert_with(|| Instant::now() + SLACK);
                *progress = Progress { next: offset + 1, last: Some((offset, timestamp)) };
                received.push(Received { offset: (id, *progress), message });
            }
            Polled::Record { offset, timestamp, .. } if progress.last != Some((offset, timestamp)) => {
                let reason = format!(
                    "partition {id} has another record at offset {offset} than before, so the topic was made anew: it is read from its start"
                );
                let fresh = Progress { next: partition.bounds.first, last: None };
                received.push(Received {
                    offset: (id, fresh),
                    message: Some(self.reading.notice(id, reason.clone())),
                });
                return Err(ConnectorError::Refused(reason));
            }
            Polled::Record { .. } => {}
        }
        Ok(())
    }
}

/// Waits for a record, and takes those that have arrived with it. It gives `None` once the topic is another.
fn poll(consumer: &Reader, reading: &Reading) -> Result<Option<Vec<Polled>>, KafkaError> {
    let mut polled = Vec::new();
    let mut bytes = 0;
    while polled.len() < MOST_BATCH_RECORDS && bytes < MOST_BATCH_BYTES {
        match consumer.poll(if polled.is_empty() { LONGEST_POLL } else { Duration::ZERO }) {
            None => break,
            Some(Ok(record)) => {
                bytes += record.payload_len() + record.key_len();
                polled.push(Polled::Record {
                    partition: record.partition(),
                    offset: record.offset(),
                    timestamp: record.timestamp().to_millis().unwrap_or(-1),
                    message: reading.message(&record),
                });
            }
            Some(Err(KafkaError::PartitionEOF(partition))) => {
                let positions = consumer.position()?;
                let own = positions.elements().into_iter().find(|position| position.partition() == partition);
                polled.push(Polled::End {
                    partition,
                    next: own.and_then(|position| position.offset().to_raw()),
                });
            }
            // The library connects again by itself, and the survey fails if that does not help.
            Some(Err(KafkaError::MessageConsumption(
                RDKafkaErrorCode::BrokerTransportFailure
                | RDKafkaErrorCode::Resolve
                | RDKafkaErrorCode::GroupAuthorizationFailed,
            ))) => break,
            Some(Err(error)) => return Err(error),
        }
    }
    Ok((!consumer.context().has_topic_been_made_anew()).then_some(polled))
}
