//! From a broker's topic to a stream. The broker keeps the session, and each message until it is in the log.

use std::convert::Infallible;
use std::time::Duration;

use base64::Engine as _;
use bdpl::{InputFormat, Mapping, ReadOptions, Reader, TableFormat, Term, vocab};
use bdpl_bus::{Destined, Publication};
use rumqttc::{AsyncClient, Event, EventLoop, Packet, Publish, QoS, SubscribeReasonCode};
use serde_json::{Value, json};
use tokio::sync::mpsc::{Receiver, Sender, channel};

use super::{Link, Source};
use crate::platform::input::decode;
use crate::platform::{Code, Problem, Session, catalogue};

/// So many messages may share a sync.
const MOST_AT_ONCE: usize = 1000;

/// Gives why the connection has ended. Its acknowledgements end with it, since another may use their numbers anew.
pub(super) async fn run(link: Link, source: Source, rejects: String) -> String {
    let mut options = link.options.clone();
    options.set_clean_session(false).set_manual_acks(true);
    let ((client, mut connection), (sender, messages)) =
        (AsyncClient::new(options, 2 * MOST_AT_ONCE + 1), channel(MOST_AT_ONCE));
    if let Err(error) = client.subscribe(&source.topic, QoS::AtLeastOnce).await {
        return error.to_string();
    }
    let Err(cause) = tokio::select! {
        ended = receive(&link, &mut connection, sender) => ended,
        ended = store(&link, &client, messages, (&source, &rejects)) => ended,
    };
    format!("the source of {}: {cause}", source.topic)
}

async fn receive(
    link: &Link,
    connection: &mut EventLoop,
    messages: Sender<(Publish, bool)>,
) -> Result<Infallible, String> {
    let mut is_resumed = false;
    loop {
        match connection.poll().await.map_err(|error| error.to_string())? {
            Event::Incoming(Packet::ConnAck(answer)) => is_resumed = answer.session_present,
            Event::Incoming(Packet::SubAck(answer))
                if answer.return_codes.contains(&SubscribeReasonCode::Failure) =>
            {
                return Err("the broker refuses the subscription".to_owned());
            }
            Event::Incoming(Packet::SubAck(_)) => drop(link.note(|status| status.is_connected = true)),
            Event::Incoming(Packet::Publish(message)) => {
                // A broker sends what it has retained each time that it is subscribed to.
                let is_known = message.retain && is_resumed && !message.dup;
                messages.send((message, is_known)).await.map_err(|error| error.to_string())?;
            }
            _ => {}
        }
    }
}

async fn store(
    link: &Link,
    client: &AsyncClient,
    mut messages: Receiver<(Publish, bool)>,
    (source, rejects): (&Source, &str),
) -> Result<Infallible, String> {
    loop {
        let mut batch = Vec::new();
        messages.recv_many(&mut batch, MOST_AT_ONCE).await;
        let new = Vec::from_iter(
            batch
                .iter()
                .filter(|(message, is_known)| !is_known && !message.payload.is_empty())
                .map(|(message, _)| message.clone()),
        );
        let (count, source, rejects) = (new.len() as u64, source.clone(), vocab::stream(rejects));
        let rejected = link.work(move |session| session.take_messages(&new, &source, &rejects)).await?;
        link.note(|status| {
            (status.messages, status.rejected) = (status.messages + count, status.rejected + rejected)
        });
        for (message, _) in &batch {
            client.ack(message).await.map_err(|error| error.to_string())?;
        }
    }
}

/// Whether it is the message's own fault, so that sending it again would not help.
fn is_lasting(problem: &Problem) -> bool {
    (400..500).contains(&problem.code.status()) && !matches!(problem.code, Code::Busy | Code::OverQuota)
}

impl Session {
    /// Returns once each is in the log, as events or as a reject. Gives how many are rejects.
    fn take_messages(&self, messages: &[Publish], source: &Source, rejects: &Term) -> Result<u64, Problem> {
        match (self.insist(|| self.publish_messages(messages, source)), messages) {
            (Err(problem), [message]) if is_lasting(&problem) => {
                self.insist(|| self.reject(message, &problem, rejects)).map(|()| 1)
            }
            (Err(problem), _) if is_lasting(&problem) => {
                let (first, second) = messages.split_at(messages.len() / 2);
                Ok(self.take_messages(first, source, rejects)?
                    + self.take_messages(second, source, rejects)?)
            }
            (outcome, _) => outcome.map(|()| 0),
        }
    }

    /// Giving the connection up would lose the messages of QoS 0, so it waits a while for room.
    fn insist(&self, work: impl Fn() -> Result<(), Problem>) -> Result<(), Problem> {
        for _ in 0..100 {
            match work() {
                Err(problem) if problem.code == Code::Busy => std::thread::sleep(Duration::from_millis(100)),
                outcome => return outcome,
            }
        }
        work()
    }

    fn publish_messages(&self, messages: &[Publish], source: &Source) -> Result<(), Problem> {
        let (stream, mut publication) = (vocab::stream(&source.stream), Publication::arriving_now());
        // Skipping a bad row would lose it, where rejecting its message keeps all.
        let mapping = Mapping { on_error: None, ..catalogue::mapping_of(&self.platform.store, &stream) };
        let (takes_values, rules) =
            (source.format.is_none() && mapping.columns.is_none(), self.rules_of(mapping)?);
        let most = self.settings().limits.body_bytes;
        for message in messages {
            if message.payload.len() > most {
                return Err(Problem::at_limit(
                    Code::TooLarge,
                    format!("the message is larger than {most} bytes"),
                    "body",
                ));
            }
            let text = decode("message", &message.payload, &rules).0;
            let value = takes_values.then(|| as_value(&text)).flatten();
            let options = ReadOptions {
                max_total_bytes: self.most_expanded(usize::MAX),
                ..self.read_options("message", 0, None)
            };
            let mut reader = Reader::new(
                source.format,
                rules.clone(),
                publication.options_for(Destined::Only(&stream), options),
            );
            reader.add_column("topic", &message.topic);
            publication.add_read(&mut reader, value.as_deref().unwrap_or(&text), Destined::Only(&stream))?;
        }
        if publication.events().is_empty() { Ok(()) } else { self.commit_publication(publication).map(drop) }
    }

    fn reject(&self, message: &Publish, problem: &Problem, rejects: &Term) -> Result<(), Problem> {
        let kept = &message.payload[..message.payload.len().min(self.settings().engine.event_bytes / 2)];
        let mut row =
            json!({ "topic": message.topic, "reason": problem.detail, "bytes": message.payload.len() });
        match str::from_utf8(kept) {
            Ok(text) => row["payload"] = text.into(),
            Err(_) => row["base64"] = base64::engine::general_purpose::STANDARD.encode(kept).into(),
        }
        let (mut publication, destined) = (Publication::arriving_now(), Destined::Only(rejects));
        let options = publication.options_for(destined, self.read_options("reject", kept.len(), None));
        let mut reader = Reader::new(
            Some(InputFormat::Table(TableFormat::Json)),
            self.rules_of(Mapping::default())?,
            options,
        );
        publication.add_read(&mut reader, row.to_string().as_bytes(), destined)?;
        self.commit_publication(publication).map(drop)
    }
}

/// Many devices send just a number or a word. That is the row `{"value": …}`.
fn as_value(payload: &[u8]) -> Option<Vec<u8>> {
    let text = str::from_utf8(payload).ok()?.trim();
    let value = match serde_json::from_str::<Value>(text) {
        Ok(Value::Object(_) | Value::Array(_) | Value::Null) => return None,
        Ok(_) => text.to_owned(),
        Err(_) if text.contains(['{', '[', '<', '\n']) || text.contains(char::is_control) => return None,
        Err(_) => Value::from(text).to_string(),
    };
    Some(format!("{{\"value\":{value}}}").into())
}
