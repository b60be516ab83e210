//! Publishes messages at QoS 1, and finds out which the broker will never take.
//!
//! A broker with MQTT 5 announces its limit, and gives the reason for a refusal. One with 3.1.1 just closes the connection, as it does
//! when it stops, or when it allows no publishing at all. To tell these apart, the publisher sends an UNSUBSCRIBE of the message's size. That
//! needs no permission and reaches no subscriber, so a broker that answers a small one and closes on the large one minds the size.

use std::collections::BTreeMap;
use std::io::{self, ErrorKind};

use rumqttc_v5::{Packet, PubAckReason, Publish, Unsubscribe};

use super::codec::Incoming;
use super::connection::{Client, Connection, SessionKind, is_closed_by_broker};
use crate::ConnectorError;

/// How often the broker must close on both the message and the probe, so that it is no coincidence.
const REFUSALS_NEEDED: usize = 3;

pub(super) struct Publisher {
    client: Client,
    connection: Connection,
    /// The size of the largest packet that the broker has taken on this connection.
    largest_taken: usize,
}

#[derive(PartialEq)]
pub(super) enum Verdict {
    Taken,
    TooLarge,
}

impl Publisher {
    pub async fn connect(client: Client) -> Result<Self, ConnectorError> {
        let connection = Connection::open(&client, SessionKind::Clean).await?;
        if !connection.takes_qos_1 {
            let reason = "the broker takes only QoS 0, at which messages can be lost: it must allow this topic and QoS 1";
            return Err(ConnectorError::Refused(reason.to_owned()));
        }
        Ok(Self { client, connection, largest_taken: 0 })
    }

    /// Keeps the connection alive, and returns only if it fails.
    pub async fn idle(&mut self) -> io::Error {
        loop {
            if let Err(error) = self.connection.receive().await {
                return error;
            }
        }
    }

    /// Whether the message may be sent beside others. If the broker closed on it, their acknowledgements could be lost.
    pub fn is_known_to_fit(&self, message: &Publish) -> bool {
        message.size() <= self.largest_taken
    }

    /// Sends messages with different packet ids. `taken` grows with each of the first ones that the broker takes.
    pub async fn publish_all(&mut self, messages: &[Publish], taken: &mut usize) -> io::Result<()> {
        for messages in messages.chunks(self.connection.most_in_flight) {
            self.connection.send(messages.iter().cloned().map(Packet::Publish).collect()).await?;
            let mut answers = BTreeMap::new();
            for message in messages {
                while !answers.contains_key(&message.pkid) {
                    match self.connection.receive().await? {
                        Incoming::Control(Packet::PubAck(answer)) => {
                            answers.insert(answer.pkid, outcome_of(answer.reason))
                        }
                        Incoming::TooLarge(id) => answers.insert(id, Err(ErrorKind::FileTooLarge.into())),
                        _ => None,
                    };
                }
                answers.remove(&message.pkid).transpose()?;
                *taken += 1;
            }
        }
        Ok(())
    }

    /// Sends a message that may be too large. Unless the broker says so, the verdict is `TooLarge` only if the broker is up before and after
    /// each refusal.
    pub async fn publish_alone(&mut self, message: &Publish) -> Result<Verdict, ConnectorError> {
        if message.size() > self.connection.most_packet_bytes {
            return Ok(Verdict::TooLarge);
        }
        for _ in 0..REFUSALS_NEEDED {
            let outcome = self.publish_all(std::slice::from_ref(message), &mut 0).await;
            if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::FileTooLarge) {
                return Ok(Verdict::TooLarge);
            }
            if !was_refused(outcome)? {
                self.largest_taken = self.largest_taken.max(message.size());
                return Ok(Verdict::Taken);
            }
            self.reconnect().await?;
            if !was_refused(self.unsubscribe(probe_as_large_as(message)).await)? {
                return Err(ConnectorError::Refused(
                    "the broker closed the connection on a message, though it takes packets of that size: it must allow this topic and QoS 1".to_owned(),
                ));
            }
            self.reconnect().await?;
        }
        Ok(Verdict::TooLarge)
    }

    /// Also makes sure that the broker answers a small probe.
    async fn reconnect(&mut self) -> Result<(), ConnectorError> {
        *self = Self::connect(self.client.clone()).await?;
        Ok(self.unsubscribe(vec!["x".to_owned()]).await?)
    }

    async fn unsubscribe(&mut self, filters: Vec<String>) -> io::Result<()> {
        self.connection
            .send(vec![Packet::Unsubscribe(Unsubscribe { pkid: 1, filters, properties: None })])
            .await?;
        while !matches!(self.connection.receive().await?, Incoming::Control(Packet::UnsubAck(_))) {}
        Ok(())
    }
}

fn outcome_of(reason: PubAckReason) -> io::Result<()> {
    match reason {
        PubAckReason::Success | PubAckReason::NoMatchingSubscribers => Ok(()),
        PubAckReason::NotAuthorized => Err(io::Error::new(
            ErrorKind::PermissionDenied,
            "the broker denies publishing to this topic: not authorized",
        )),
        reason => Err(io::Error::other(format!("the broker refuses the message: {reason:?}"))),
    }
}

fn was_refused(outcome: io::Result<()>) -> io::Result<bool> {
    match outcome {
        Ok(()) => Ok(false),
        Err(error) if is_closed_by_broker(&error) || error.kind() == ErrorKind::FileTooLarge => Ok(true),
        Err(error) => Err(error),
    }
}

/// Topics for an UNSUBSCRIBE that has exactly the size of the message. Each is short, since brokers limit that too.
fn probe_as_large_as(message: &Publish) -> Vec<String> {
    const LENGTH_BYTES: usize = 2;
    const TOPIC_BYTES: usize = 100;
    let bytes = message.topic.len() + message.payload.len();
    let others = bytes.saturating_sub(1) / (LENGTH_BYTES + TOPIC_BYTES);
    let mut topics = vec!["x".repeat(TOPIC_BYTES); others];
    topics.push("x".repeat(bytes - others * (LENGTH_BYTES + TOPIC_BYTES)));
    topics
}

#[cfg(test)]
mod tests {
    use rumqttc_v5::QoS;

    use super::*;

    #[test]
    fn a_probe_has_the_size_of_its_message() {
        for length in 0..400 {
            let message = Publish { pkid: 1, ..Publish::new("t", QoS::AtLeastOnce, vec![0; length], None) };
            let filters = probe_as_large_as(&message);
            assert!(filters.iter().all(|topic| !topic.is_empty()));
            assert_eq!(Unsubscribe { pkid: 1, filters, properties: None }.size(), message.size());
        }
    }
}
