//! From a stream to a broker's topic, with one message for each event.

use bdpl_bus::write_events;
use rumqttc_v5::{Publish, QoS};
use serde_json::json;

use super::connection::Client;
use super::publisher::{Publisher, Verdict};
use crate::{Batch, ConnectorError, Sink};

pub(super) struct MqttSink {
    topic: String,
    publisher: Publisher,
}

impl MqttSink {
    pub async fn connect(client: Client) -> Result<Self, ConnectorError> {
        let link = client.link.clone();
        let publisher = Publisher::connect(client).await?;
        link.set_connected();
        Ok(Self { topic: link.topic.clone(), publisher })
    }
}

impl Sink for MqttSink {
    async fn send(&mut self, batch: Batch, accepted: &mut usize) -> Result<(), ConnectorError> {
        let mut messages = Vec::new();
        for (stored, packet_id) in batch.events.iter().zip(1..) {
            let payload = write_events(batch.format, std::slice::from_ref(stored));
            let message =
                Publish::new(&self.topic, QoS::AtLeastOnce, payload.trim_ascii_end().to_vec(), None);
            messages.push(Publish { pkid: packet_id, ..message });
        }
        while let rest @ [next, ..] = &messages[*accepted..] {
            let fitting = rest.iter().take_while(|message| self.publisher.is_known_to_fit(message)).count();
            if fitting > 0 {
                self.publisher.publish_all(&rest[..fitting], accepted).await?;
            } else if self.publisher.publish_alone(next).await? == Verdict::Taken {
                *accepted += 1;
            } else {
                let event = batch.events[*accepted].logged.event.id();
                return Err(ConnectorError::Undeliverable {
                    reason: format!("the broker takes no packet of {} bytes", next.size()),
                    details: json!({ "event": event.text(), "bytes": next.payload.len() }),
                });
            }
        }
        Ok(())
    }

    async fn idle(&mut self) -> ConnectorError {
        self.publisher.idle().await.into()
    }
}
