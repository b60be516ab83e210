//! Which partitions a topic has, and where each begins and ends.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::BoxFuture;
use rdkafka::consumer::Consumer;
use rdkafka::error::{KafkaError, RDKafkaErrorCode};
use rdkafka::{Offset, TopicPartitionList};
use tokio::time::sleep;

use super::client::{Client, Handle as _, PATIENCE, Reader};
use crate::ConnectorError;

/// A partition's offsets.
#[derive(Clone, Copy)]
pub(super) struct Bounds {
    pub first: i64,
    pub end: i64,
    /// Whether an open transaction keeps records from being read.
    pub is_blocked: bool,
}

pub(super) type Survey = BTreeMap<i32, Bounds>;

/// Finds the bounds of a topic's partitions.
#[derive(Clone)]
pub(super) struct Surveyor {
    pub topic: String,
    pub of_committed: Client<Reader>,
    pub of_all: Client<Reader>,
}

impl Surveyor {
    /// It fails while any partition has no leader.
    pub fn survey_after(&self, pause: Duration) -> BoxFuture<'static, Result<Survey, ConnectorError>> {
        let own = self.clone();
        Box::pin(async move {
            sleep(pause).await;
            let partitions = own.of_committed.partitions(&own.topic).await?;
            // Nothing else polls this client, and its reports would pile up.
            own.of_all
                .call(|consumer| {
                    consumer.take_reports();
                    Ok(())
                })
                .await?;
            let firsts = own.offsets(&own.of_all, &partitions, Offset::Beginning).await?;
            // In this order, records that come between the two questions do not look like an open transaction.
            let ends = own.offsets(&own.of_all, &partitions, Offset::End).await?;
            let stable_ends = own.offsets(&own.of_committed, &partitions, Offset::End).await?;
            let bounds = |at: usize| Bounds {
                first: firsts[at],
                end: ends[at],
                is_blocked: stable_ends[at] < ends[at],
            };
            Ok(partitions.iter().enumerate().map(|(at, id)| (*id, bounds(at))).collect())
        })
    }

    /// Gives one offset for each partition, in their order.
    async fn offsets(
        &self,
        client: &Client<Reader>,
        partitions: &[i32],
        which: Offset,
    ) -> Result<Vec<i64>, ConnectorError> {
        let (topic, partitions) = (self.topic.clone(), partitions.to_vec());
        let ask = move |consumer: &Reader| {
            let mut wanted = TopicPartitionList::new();
            for id in partitions {
                wanted.add_partition_offset(&topic, id, which)?;
            }
            let mut offsets = Vec::new();
            for found in consumer.offsets_for_times(wanted, PATIENCE)?.elements() {
                found.error()?;
                let Offset::Offset(offset) = found.offset() else {
                    return Err(KafkaError::OffsetFetch(RDKafkaErrorCode::OffsetNotAvailable));
                };
                offsets.push(offset);
            }
            Ok(offsets)
        };
        client.call(ask).await
    }
}
