//! The journal is a stream whose leader also sends each message on to the nodes as it is stored. A node that misses one
//! sees the gap in the numbers, and fetches it.

use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use async_nats::Subscriber;
use bdpl_storage::{Journal, StoreError};
use futures_util::{FutureExt, StreamExt, stream};
use serde_json::json;

use crate::connection::failure;
use crate::stream::Stream;
use crate::{Nats, StreamStatus};

pub struct JetStream {
    pub(crate) messages: Stream,
    pub(crate) checkpoints: Stream,
    identity: String,
    is_replicated: bool,
    /// The subject of the parts of a checkpoint that was not finished.
    pub(crate) unfinished: Mutex<Option<String>>,
    reading: Mutex<Reading>,
}

struct Reading {
    live: Subscriber,
    /// One that came before its turn, with its number.
    early: Option<(u64, Vec<u8>)>,
    /// It is known to have the messages up to here.
    last: u64,
    /// The number of the last that was sent on, and whether one has come after a higher one.
    heard: (u64, bool),
    connections: u64,
}

/// With no message for this long, the stream is asked whether there is one.
const QUIET: Duration = Duration::from_millis(700);
const FETCHED_AT_ONCE: usize = 32;
const MOST_BYTES_AT_ONCE: usize = 8 << 20;

impl JetStream {
    /// The first node makes the streams, for the log with this identity or a new one.
    pub fn open(nats: &Nats, log: Option<&str>) -> Result<Self, StoreError> {
        let fresh = format!("{:016x}", fastrand::u64(..));
        let identity = log.map_or(fresh.clone(), |log| format!("{log}/{fresh}"));
        let live = nats.subject("live");
        let more = json!({ "description": identity, "republish": { "src": nats.subject("journal.>"), "dest": format!("{live}.>") } });
        nats.runtime.block_on(async {
            let live = nats.client.subscribe(format!("{live}.>")).await.map_err(failure)?;
            let (checkpoints, _) = Stream::open(nats, "checkpoints", json!({})).await?;
            let (messages, status) = Stream::open(nats, "journal", more).await?;
            if status.description == identity {
                tracing::info!(
                    cluster = nats.settings.cluster,
                    replicas = status.replicas,
                    "made a new cluster"
                );
            }
            let reading = Reading {
                live,
                early: None,
                last: status.last,
                heard: (0, false),
                connections: nats.connections(),
            }
            .into();
            let (identity, is_replicated) = (status.description, status.replicas > 1);
            Ok(Self { messages, checkpoints, identity, is_replicated, unfinished: Mutex::default(), reading })
        })
    }

    pub(crate) fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        self.messages.nats.runtime.block_on(work)
    }

    pub fn status(&self) -> Result<StreamStatus, StoreError> {
        self.wait(self.messages.status())
    }

    pub fn trim_below(&self, number: u64) -> Result<(), StoreError> {
        self.wait(self.messages.trim_below(number))
    }

    async fn find(&self, number: u64) -> Result<Option<Vec<u8>>, StoreError> {
        if let Some(bytes) = self.messages.get(number).await? {
            return Ok(Some(bytes));
        }
        let status = self.messages.status().await?;
        match () {
            () if status.description != self.identity => Ok(None),
            () if number < status.first => Err(StoreError::Overtaken),
            // A new leader may not have stored all that is agreed on yet. Once it has taken another, it has.
            () if number > status.last => Err(failure("JetStream lacks messages that it had")),
            // When an account is full, a lone server takes a message, refuses it, and deletes it.
            () => Ok(self.messages.get(number).await?.or((!self.is_replicated).then(Vec::new))),
        }
    }

    async fn fetch(&self, from: u64, last: u64) -> Result<Vec<Vec<u8>>, StoreError> {
        let numbers = stream::iter(from..=last.min(from + 16 * FETCHED_AT_ONCE as u64));
        let (mut answers, mut found, mut bytes) = (
            std::pin::pin!(numbers.map(|number| self.find(number)).buffered(FETCHED_AT_ONCE)),
            Vec::new(),
            0,
        );
        while bytes < MOST_BYTES_AT_ONCE
            && let Some(answer) = answers.next().await
        {
            let lost = || {
                StoreError::Damaged(format!("the journal has lost its message {}", from + found.len() as u64))
            };
            match answer.and_then(|message| message.ok_or_else(lost)) {
                Ok(message) => bytes += found.push_mut(message).len(),
                Err(error) if found.is_empty() => return Err(error),
                Err(_) => break,
            }
        }
        Ok(found)
    }
}

impl Reading {
    /// The next that is not below `from`, if there is one without waiting.
    fn peek(&mut self, from: u64) -> Option<u64> {
        while self.early.as_ref().is_none_or(|(number, _)| *number < from) {
            let message = self.live.next().now_or_never().flatten();
            self.keep(message?);
        }
        self.early.as_ref().map(|(number, _)| *number)
    }

    fn keep(&mut self, message: async_nats::Message) {
        let number =
            message.headers.as_ref().and_then(|headers| headers.get("Nats-Sequence")?.as_str().parse().ok());
        self.last = self.last.max(number.unwrap_or(0));
        self.heard = number.map_or(self.heard, |number| (number, self.heard.1 || number <= self.heard.0));
        self.early = number.map(|number| (number, message.payload.into()));
    }
}

impl Journal for JetStream {
    fn identity(&self) -> &str {
        &self.identity
    }

    /// One that is sent on has headers too, and one that is fetched is a third longer.
    fn most_bytes(&self) -> usize {
        (self.messages.nats.client.max_payload() / 2).min(512 << 10)
    }

    fn append(&self, message: Vec<u8>) -> Result<u64, StoreError> {
        self.wait(self.messages.append("journal.m", message.into()))
    }

    fn read(&self, from: u64) -> Result<Vec<Vec<u8>>, StoreError> {
        let reading = &mut *self.reading.lock().unwrap_or_else(PoisonError::into_inner);
        self.wait(async {
            if reading.peek(from).is_none() && reading.last < from {
                match tokio::time::timeout(QUIET, reading.live.next()).await {
                    Ok(Some(message)) => reading.keep(message),
                    Ok(None) => return Err(failure("the connection is closed")),
                    Err(_) => reading.last = self.messages.status().await?.last,
                }
            }
            let (next, connections) = (reading.peek(from), self.messages.nats.connections());
            let has_reconnected = std::mem::replace(&mut reading.connections, connections) != connections;
            if std::mem::take(&mut reading.heard.1) || has_reconnected || reading.last + 1 < from {
                // Those that are waiting may be the ones that were lost.
                reading.peek(u64::MAX);
                (reading.early, reading.heard.1) = (None, false);
                reading.last = self.messages.status().await?.last;
                return Err(failure("JetStream may have lost messages"));
            }
            match next {
                Some(number) if number == from => {
                    Ok(Vec::from_iter(reading.early.take().map(|(_, bytes)| bytes)))
                }
                Some(number) => self.fetch(from, number - 1).await,
                None => self.fetch(from, reading.last).await,
            }
        })
    }

    fn get(&self, number: u64) -> Result<Option<Vec<u8>>, StoreError> {
        self.wait(self.find(number))
    }
}
