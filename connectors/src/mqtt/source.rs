//! From a broker's topic to a stream. The broker keeps the session, and each message until it is in the log.

use std::sync::Arc;
use std::time::Duration;

use bdpl_event::{Digest, Term, vocab};
use bdpl_storage::catalog::Table;
use bdpl_tables::TypedValue;
use futures_util::FutureExt;
use rumqttc_v5::{Packet, PubAck, Publish, QoS, SubAck, Subscribe, SubscribeFilter, SubscribeReasonCode};
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::broker::SourceSettings;
use super::codec::Incoming;
use super::connection::{Client, Connection, SessionKind};
use super::redelivery::{Fingerprint, Redeliveries};
use super::retained::Retained;
use crate::{ConnectorError, Content, Link, Message, Payload, Received, Source};

/// A batch shares one sync. It ends with the message that reaches either bound.
const MOST_BATCH_PACKETS: usize = 1000;
const MOST_BATCH_BYTES: usize = 1 << 20;
/// A broker resends at the start of a connection. A broker that is quiet for this long has nothing more to resend.
const RESEND_WAIT: Duration = Duration::from_secs(5);

/// What a source knows of its session.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) enum SessionState {
    V1 { stored: Vec<Fingerprint>, retained_seed: Option<u128> },
}

pub(super) struct MqttSource {
    link: Arc<Link>,
    settings: SourceSettings,
    stream: Term,
    connection: Connection,
    redeliveries: Redeliveries,
    retained: Retained,
    is_subscribed: bool,
    awaits_pong: bool,
    /// The packets to send after the next commit.
    outgoing: Vec<Packet>,
    /// The size of the messages since the last commit.
    batch_bytes: usize,
}

type Messages = Vec<Received<Option<Fingerprint>>>;

impl Source for MqttSource {
    type Offset = Option<Fingerprint>;
    type State = SessionState;

    const STATES: Table<String, SessionState> = Table::new(
        "mqtt-source/",
        "session of the MQTT source",
        |state| postcard::to_stdvec(state).expect("a session has only numbers and a list"),
        |bytes| Ok(postcard::from_bytes(bytes)?),
    );
    const KNOWS_LAG: bool = false;

    /// Waits for one packet, and takes those that have arrived with it.
    async fn receive(&mut self, received: &mut Messages) -> Result<(), ConnectorError> {
        self.batch_bytes = 0;
        let first = if self.is_subscribed && self.redeliveries.is_expecting() {
            let Ok(first) = timeout(RESEND_WAIT, self.connection.receive()).await else {
                self.redeliveries.stop_expecting();
                return Ok(());
            };
            first
        } else {
            self.connection.receive().await
        };
        self.handle(first?, received)?;
        for _ in 1..MOST_BATCH_PACKETS {
            if self.batch_bytes >= MOST_BATCH_BYTES {
                break;
            }
            // Without `unconstrained`, Tokio would end the batch to let other tasks run.
            let Some(next) = tokio::task::unconstrained(self.connection.receive()).now_or_never() else {
                break;
            };
            self.handle(next?, received)?;
        }
        Ok(())
    }

    fn state_after(&self, received: &[Received<Self::Offset>]) -> SessionState {
        let mut redeliveries = self.redeliveries.clone();
        redeliveries.add(received.iter().filter_map(|received| received.offset));
        SessionState::V1 { stored: redeliveries.remembered(), retained_seed: self.retained.pending_seed() }
    }

    fn committed(&mut self, received: &[Received<Self::Offset>]) {
        self.redeliveries.add(received.iter().filter_map(|received| received.offset));
    }

    async fn acknowledge(&mut self) -> Result<(), ConnectorError> {
        let awaits_retained = self.is_subscribed && !self.retained.is_complete();
        if !self.awaits_pong && (awaits_retained || self.redeliveries.has_unconfirmed()) {
            self.outgoing.push(Packet::PingReq);
            self.awaits_pong = true;
            self.redeliveries.on_ping();
            if awaits_retained {
                self.retained.on_ping();
            }
        }
        if !self.outgoing.is_empty() {
            self.connection.send(std::mem::take(&mut self.outgoing)).await?;
        }
        Ok(())
    }
}

impl MqttSource {
    pub async fn connect(
        client: Client,
        settings: SourceSettings,
        saved: Option<SessionState>,
    ) -> Result<Self, ConnectorError> {
        let connection = Connection::open(&client, SessionKind::Persistent).await?;
        let (redeliveries, retained) = match saved {
            Some(SessionState::V1 { stored, retained_seed }) if connection.is_resumed => {
                (Redeliveries::expecting(stored), Retained::new(retained_seed, true))
            }
            _ => (Redeliveries::default(), Retained::new(Some(rand::random()), connection.is_resumed)),
        };
        let filter = SubscribeFilter::new(&settings.topic, settings.qos);
        Ok(Self {
            redeliveries,
            retained,
            is_subscribed: false,
            awaits_pong: false,
            // The seed of the retained messages must be in the log before the broker is asked for them.
            outgoing: vec![Packet::Subscribe(Subscribe { pkid: 1, ..Subscribe::new(filter, None) })],
            batch_bytes: 0,
            link: client.link,
            stream: vocab::stream(&settings.stream),
            settings,
            connection,
        })
    }

    fn handle(&mut self, incoming: Incoming, received: &mut Messages) -> Result<(), ConnectorError> {
        match incoming {
            Incoming::Message(message) => {
                self.handle_message(message.publish, message.payload_bytes, received)
            }
            Incoming::Control(Packet::SubAck(answer)) => {
                check_grant(&answer, self.settings.qos)?;
                self.is_subscribed = true;
                self.link.set_connected();
            }
            Incoming::Control(Packet::PingResp) => {
                self.awaits_pong = false;
                self.redeliveries.on_pong();
                self.retained.on_pong();
            }
            Incoming::Control(_) | Incoming::TooLarge(_) => {}
        }
        Ok(())
    }

    fn handle_message(&mut self, publish: Publish, payload_bytes: usize, received: &mut Messages) {
        let digest = Digest::new().bytes(&publish.topic).bytes(&publish.payload).finish();
        let id_seed = if publish.retain {
            self.retained.on_retained(digest)
        } else {
            self.retained.on_ordinary(digest);
            Some(rand::random())
        };
        let fingerprint = Fingerprint::of(&publish, digest);
        if let Some(fingerprint) = fingerprint {
            self.outgoing.push(Packet::PubAck(PubAck::new(publish.pkid, None)));
            if self.redeliveries.recognise(fingerprint, publish.dup) {
                return;
            }
        }
        self.batch_bytes += publish.size();
        let message = id_seed.filter(|_| !publish.payload.is_empty()).map(|id_seed| {
            let topic = String::from_utf8_lossy(&publish.topic);
            let payload = Payload {
                stream: self.stream.clone(),
                format: self.settings.format,
                bytes: publish.payload,
                length: payload_bytes,
                columns: vec![("topic".into(), TypedValue::Term(Term::string(&topic)))],
                refusal: None,
                offset: None,
            };
            Message {
                topic: topic.into(),
                partition: 0,
                id_seed,
                time: None,
                content: Content::Payload(payload),
            }
        });
        received.push(Received { offset: fingerprint, message });
    }
}

fn check_grant(answer: &SubAck, wanted: QoS) -> Result<(), ConnectorError> {
    let reason = match answer.return_codes[..] {
        [SubscribeReasonCode::Success(granted)] if granted >= wanted => return Ok(()),
        [SubscribeReasonCode::NotAuthorized] => "the broker refuses the subscription: not authorized",
        [SubscribeReasonCode::Success(_)] => {
            "the broker grants only QoS 0, at which messages can be lost: allow QoS 1 there, or give the source `qos = 0`"
        }
        _ => "the broker refuses the subscription",
    };
    Err(ConnectorError::Refused(reason.to_owned()))
}
