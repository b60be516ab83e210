//! From a stream to another system. A link's sink reads a queue, which moves on once the other system has taken the events.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;

use bdpl_bus::{BusError, Feed, Subscription};
use bdpl_event::{Digest, printable, vocab};
use bdpl_storage::{Position, Scan, Stored};
use bdpl_tables::OutputFormat;
use serde_json::{Value, json};

use crate::PROTOCOLS;
use crate::connector::Launcher;
use crate::context::Queue;
use crate::definition::Mode;
use crate::error::{ConnectorError, ServerError, blocking};
use crate::link::{Direction, Link, LinkSettings};

const MOST_AT_ONCE: usize = 5000;

/// Sends events to another system, for a [`Link`] or for a [`Callback`](crate::Callback).
pub trait Sink: Send + 'static {
    /// Sends the events in order, and counts in `accepted` the first ones that the other system has taken, even if the rest fails.
    /// On success, that must be all of them.
    fn send(
        &mut self,
        batch: Batch,
        accepted: &mut usize,
    ) -> impl Future<Output = Result<(), ConnectorError>> + Send;

    /// Keeps a link's connection alive while there is nothing to send, and returns only if it fails. The wait may be cancelled.
    fn idle(&mut self) -> impl Future<Output = ConnectorError> + Send {
        std::future::pending()
    }

    /// The last event that the other system has taken from a link, if that keeps a record of it: its position, and the digest of its id.
    fn last_taken(&self) -> Option<(Position, u128)> {
        None
    }

    /// Whether a subscription's events are sent one by one, whatever its `batch` says.
    fn sends_singly(&self) -> bool {
        false
    }
}

pub struct Batch {
    pub events: Vec<Stored>,
    /// The events that the retractions withdraw, by the retractions' positions, as far as they are kept.
    pub retracted: BTreeMap<Position, Stored>,
    /// The format that the subscription asks for.
    pub format: OutputFormat,
    /// Retention took events below this position, and the receiver has not been told. A link tells its rejects stream instead.
    pub lost_before: Option<Position>,
    pub is_test: bool,
}

impl Batch {
    pub(crate) fn new(subscription: &Subscription, events: Vec<Stored>) -> Result<Self, BusError> {
        let format = subscription.settings.event_format()?;
        Ok(Self { events, retracted: BTreeMap::new(), format, lost_before: None, is_test: false })
    }

    /// Looks up what the retractions withdraw.
    pub(crate) async fn with_retracted(mut self, feed: &Arc<Feed>) -> Result<Self, ConnectorError> {
        if !self.events.iter().any(|stored| stored.logged.is_retraction) {
            return Ok(self);
        }
        let feed = feed.clone();
        blocking(move || {
            for stored in &self.events {
                // A partition that is down must not hold up the retraction, which says by itself what it withdraws.
                let target = feed.retracted_by(stored).ok().flatten();
                self.retracted.extend(target.map(|target| (stored.position, target)));
            }
            Ok(self)
        })
        .await
    }
}

pub(crate) fn digest_of_id(stored: &Stored) -> u128 {
    Digest::new().bytes(stored.logged.event.id().text().as_bytes()).finish()
}

/// What the ids of the queues of this connector's sinks begin with.
pub(crate) fn queue_prefix(connector: &str) -> String {
    connector.replacen('.', ":", 1) + "-out-"
}

/// Whether this id has the form of a sink's queue, as `mqtt:plant-out-0a1b2c3d` has. Only an administrator may have such a subscription.
pub fn is_queue_of_sink(id: &str) -> bool {
    let has_protocol =
        id.split_once(':').is_some_and(|(name, _)| PROTOCOLS.iter().any(|protocol| protocol.name == name));
    let is_digest = |text: &str| text.len() == 8 && text.bytes().all(|byte| byte.is_ascii_hexdigit());
    has_protocol && id.rsplit_once("-out-").is_some_and(|(_, digest)| is_digest(digest))
}

impl Launcher {
    /// Sends the queue's events through each connection that `connect` opens.
    pub fn add_sink<S: Sink, F>(
        &mut self,
        settings: LinkSettings,
        queue: Queue,
        connect: impl Fn(Arc<Link>) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Result<S, ConnectorError>> + Send + 'static,
    {
        let id = format!("{}:{}", self.owner.protocol.name, settings.name);
        let link = Link::new(self, settings, Direction::Sink);
        link.status.lock().queue = Some(id.clone());
        if link.mode() != Some(Mode::Removed) {
            // What is published while the other system is away must wait for it, from the very start.
            // If this fails, so does the link's own try, which logs why.
            let _ = link.context.open_queue(&id, &queue);
        }
        self.keep_connected(link, move |link| run(link.clone(), id.clone(), queue.clone(), connect(link)));
    }
}

/// Runs one connection until it fails.
async fn run(
    link: Arc<Link>,
    id: String,
    queue: Queue,
    connecting: impl Future<Output = Result<impl Sink, ConnectorError>>,
) -> Result<Infallible, ConnectorError> {
    let queue = link.call(move |server| server.open_queue(&id, &queue)).await?;
    let mut sink = connecting.await?;
    let reader = QueueReader { link, queue };
    if let Some((position, digest)) = sink.last_taken() {
        reader.skip_taken(position, digest).await?;
    }
    loop {
        let page = tokio::select! {
            page = reader.queue.feed.peek(MOST_AT_ONCE, true) => page,
            error = sink.idle() => return Err(error),
        };
        match page {
            Ok(page) => reader.send(&mut sink, page.events).await?,
            Err(BusError::Gone { earliest, .. }) => reader.skip_lost(earliest).await?,
            Err(error @ BusError::FilterFailed { position, .. }) => {
                reader.set_aside(position, &error.to_string(), Value::Null).await?;
            }
            Err(error) => return Err(error.into()),
        }
    }
}

struct QueueReader {
    link: Arc<Link>,
    /// A PUT may replace the subscription during a connection, so this one's feed is moved on as well as the server's.
    queue: Arc<Subscription>,
}

impl QueueReader {
    /// Moves past what the other system took just before a crash. Its record may also be of another log, as after a restore.
    async fn skip_taken(&self, position: Position, digest: u128) -> Result<(), ConnectorError> {
        let store = self.link.context.store();
        if position <= self.queue.feed.cursor() || position > store.end() {
            return Ok(());
        }
        let scan = Scan::new(&vocab::stream(&self.queue.settings.stream), position..position + 1);
        let own = blocking(move || Ok::<_, ConnectorError>(store.scan(scan).next().transpose()?)).await?;
        if own.is_some_and(|own| digest_of_id(&own) == digest) {
            self.acknowledge(position, 0).await?;
        }
        Ok(())
    }

    /// If the connection fails, the queue still moves past what was taken.
    async fn send(&self, sink: &mut impl Sink, events: Vec<Stored>) -> Result<(), ConnectorError> {
        let positions = Vec::from_iter(events.iter().map(|stored| stored.position));
        let batch = Batch::new(&self.queue, events)?.with_retracted(&self.queue.feed).await?;
        let mut accepted = 0;
        let outcome = sink.send(batch, &mut accepted).await;
        if let Some(last) = positions[..accepted].last() {
            self.acknowledge(*last, accepted).await?;
        }
        match outcome {
            Err(ConnectorError::Undeliverable { reason, details }) => {
                Ok(self.set_aside(positions[accepted], &reason, details).await?)
            }
            outcome => outcome,
        }
    }

    async fn acknowledge(&self, position: Position, count: usize) -> Result<(), ServerError> {
        let id = self.queue.id.clone();
        self.link.call(move |server| server.acknowledge(&id, position)).await?;
        self.queue.feed.advance(position);
        self.link.status.lock().messages += count as u64;
        Ok(())
    }

    /// Goes on with the oldest event that retention has kept.
    async fn skip_lost(&self, earliest: Position) -> Result<(), ServerError> {
        let reason = "retention took events before this position, which the broker had not got";
        self.reject(earliest, reason, Value::Null).await?;
        let id = self.queue.id.clone();
        self.link.call(move |server| server.skip_lost(&id, earliest)).await?;
        self.queue.feed.advance(earliest - 1);
        Ok(())
    }

    async fn set_aside(&self, position: Position, reason: &str, details: Value) -> Result<(), ServerError> {
        self.reject(position, reason, details).await?;
        let title = self.link.owner.protocol.title;
        tracing::warn!(
            link = self.link.name,
            position,
            "the {title} sink has set an event aside: {}",
            printable(reason)
        );
        self.link.status.lock().rejected += 1;
        self.acknowledge(position, 1).await
    }

    /// Puts a row on the rejects stream, once even if a crash makes the sink come to this position again.
    async fn reject(&self, position: Position, reason: &str, details: Value) -> Result<(), ServerError> {
        let rejects = self.link.rejects.clone();
        // The row could be refused in its turn, without end.
        if vocab::stream(&self.queue.settings.stream) == rejects {
            return Ok(());
        }
        let mut row = json!({ "reason": reason });
        if let Value::Object(details) = details {
            for (name, value) in details {
                row[name] = value;
            }
        }
        row["topic"] = self.link.topic.as_str().into();
        row["position"] = position.into();
        let id_seed =
            Digest::new().bytes(self.link.name.as_bytes()).bytes(row.to_string().as_bytes()).finish();
        self.link.call(move |server| server.reject(&rejects, &row, id_seed)).await
    }
}
