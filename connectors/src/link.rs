//! A link is one source or sink of a connector. Each has a connection of its own, so that none holds up another.

use std::convert::Infallible;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use backon::{BackoffBuilder, ConstantBuilder, ExponentialBuilder, Retryable};
use bdpl_event::{Digest, Term, printable, vocab};
use bdpl_storage::{Position, Store, WriteBatch};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::connector::{Launcher, Protocol};
use crate::context::Context;
use crate::definition::{DEFINITIONS, MODES, Mode};
use crate::error::{ConnectorError, ServerError, ServerErrorKind, blocking};
use crate::holds::Holds;

pub(crate) const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
pub(crate) const LONGEST_PAUSE: Duration = Duration::from_secs(10);
pub(crate) const RECONNECTS: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(SHORTEST_PAUSE)
    .with_max_delay(LONGEST_PAUSE)
    .without_max_times();
const WHILE_BUSY: ConstantBuilder = ConstantBuilder::new().with_delay(SHORTEST_PAUSE).with_max_times(100);

pub struct LinkSettings {
    /// The name keys the link's stored state, so it must stay the same when the settings' order changes.
    pub name: String,
    /// What the link reads or writes in the other system.
    pub topic: String,
    /// The streams that it reads or writes here, as the settings name them.
    pub streams: Vec<String>,
    /// The stream for what the link cannot pass on.
    pub rejects: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    Source,
    Sink,
}

/// How a link stands on this node, since it was started.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkStatus {
    pub name: String,
    pub direction: Direction,
    pub topic: String,
    pub streams: Vec<String>,
    /// The id of a sink's queue.
    pub queue: Option<String>,
    /// Whether it has a connection, or is making one.
    pub is_running: bool,
    pub is_connected: bool,
    /// Whether the last error still holds.
    pub is_failing: bool,
    pub last_error: Option<String>,
    /// What a source has yet to read, in its protocol's own unit.
    pub lag: Option<u64>,
    pub messages: u64,
    pub rejected: u64,
    pub skipped_rows: u64,
}

/// The connector that a link belongs to.
#[derive(Clone)]
pub(crate) struct Owner {
    pub id: String,
    pub protocol: Protocol,
    /// The position of its settings in the log, unless they are in the settings file.
    pub version: Option<Position>,
}

impl Owner {
    /// The hosts of a connector that a request has made must be in `allow_outbound`, and those in the file need not.
    pub fn is_from_file(&self) -> bool {
        self.version.is_none()
    }
}

pub struct Link {
    pub name: String,
    pub topic: String,
    pub(crate) owner: Owner,
    pub(crate) rejects: Term,
    pub(crate) context: Arc<dyn Context>,
    pub(crate) holds: Holds,
    /// Adds the deletion of its stored state to a batch.
    pub(crate) forget: fn(&Store, &str, WriteBatch) -> WriteBatch,
    pub(crate) status: Mutex<LinkStatus>,
}

impl LinkSettings {
    /// For a link between one topic and one stream. Its name is `{connector}-{in or out}-{digest}`.
    pub fn between(connector: &str, direction: Direction, topic: &str, stream: &str, rejects: &str) -> Self {
        let digest = Digest::new().bytes(topic.as_bytes()).bytes(stream.as_bytes()).finish() as u32;
        let word = if direction == Direction::Source { "in" } else { "out" };
        Self {
            name: format!("{connector}-{word}-{digest:08x}"),
            topic: topic.to_owned(),
            streams: vec![stream.to_owned()],
            rejects: rejects.to_owned(),
        }
    }
}

impl Link {
    pub(crate) fn new(launcher: &Launcher, settings: LinkSettings, direction: Direction) -> Self {
        let LinkSettings { name, topic, streams, rejects } = settings;
        let status = LinkStatus {
            name: name.clone(),
            direction,
            topic: topic.clone(),
            streams,
            queue: None,
            is_running: false,
            is_connected: false,
            is_failing: false,
            last_error: None,
            lag: None,
            messages: 0,
            rejected: 0,
            skipped_rows: 0,
        };
        Self {
            name,
            topic,
            owner: launcher.owner.clone(),
            rejects: vocab::stream(&rejects),
            context: launcher.context.clone(),
            holds: Holds::default(),
            forget: |_, _, batch| batch,
            status: Mutex::new(status),
        }
    }

    /// A source or a sink calls this once it is ready for messages.
    pub fn set_connected(&self) {
        let mut status = self.status.lock();
        status.is_connected = true;
        status.is_failing = false;
    }

    pub fn set_lag(&self, lag: u64) {
        self.status.lock().lag = Some(lag);
    }

    /// Shows and logs why all or a part of the link's work is not done.
    pub fn set_failing(&self, cause: &str) {
        let cause = printable(cause);
        let mut status = self.status.lock();
        if status.last_error.as_ref() != Some(&cause) {
            let title = self.owner.protocol.title;
            tracing::warn!(
                link = self.name,
                topic = self.topic,
                "{title} fails, and will be tried again: {cause}"
            );
        }
        status.is_failing = true;
        status.last_error = Some(cause);
    }

    pub fn most_payload_bytes(&self) -> usize {
        self.context.most_payload_bytes()
    }

    /// A folder for this link's own files. It may not be there yet.
    pub fn folder(&self) -> PathBuf {
        self.context.folder().join(format!("{}.{}", self.owner.protocol.name, self.name))
    }

    /// Fails if the link may not connect to this host.
    pub async fn check_host(&self, host: &str) -> Result<(), ServerError> {
        if self.owner.is_from_file() {
            return Ok(());
        }
        let host = host.to_owned();
        self.call(move |server| server.check_host(&host)).await
    }

    /// A mode that cannot be read stops the link.
    pub(crate) fn mode(&self) -> Option<Mode> {
        MODES.value(&self.context.store(), &self.owner.id).unwrap_or(Some(Mode::Paused))
    }

    /// A link outlives its connector for a moment. The mode goes with the connector, so ask this after [`Link::mode`].
    fn is_defined(&self) -> bool {
        self.owner.version.is_none_or(|version| {
            DEFINITIONS.position(&self.context.store(), &self.owner.id) == Some(version)
        })
    }

    fn should_run(&self) -> bool {
        self.context.is_leader() && self.mode().is_none() && self.is_defined()
    }

    pub(crate) async fn reconnect<F>(self: Arc<Self>, run: impl Fn(Arc<Self>) -> F)
    where
        F: Future<Output = Result<Infallible, ConnectorError>>,
    {
        let mut pauses = RECONNECTS.build();
        loop {
            // After a panic, the link begins again here.
            self.set_stopped().await;
            if !self.should_run() {
                pauses = RECONNECTS.build();
                sleep(SHORTEST_PAUSE).await;
                continue;
            }
            self.status.lock().is_running = true;
            let messages_before = self.status.lock().messages;
            let began = Instant::now();
            let error = tokio::select! {
                Err(error) = run(self.clone()) => error,
                () = self.wait_until_called_off() => continue,
            };
            let has_worked = {
                let status = self.status.lock();
                status.messages > messages_before || (status.is_connected && began.elapsed() > LONGEST_PAUSE)
            };
            if has_worked {
                pauses = RECONNECTS.build();
                // The same cause is news again.
                self.status.lock().last_error = None;
            }
            self.set_failing(&error.to_string());
            self.set_stopped().await;
            let _ =
                tokio::time::timeout(pauses.next().unwrap_or(LONGEST_PAUSE), self.wait_until_called_off())
                    .await;
        }
    }

    /// A source that is not connected is not known to have caught up.
    async fn set_stopped(&self) {
        {
            let mut status = self.status.lock();
            status.is_running = false;
            status.is_connected = false;
            status.lag = None;
        }
        let store = self.context.store();
        if self.context.is_leader()
            && matches!(self.mode(), None | Some(Mode::Paused))
            && self.is_defined()
            && store.end() > 0
        {
            let batch = self.holds.standstill(&store);
            if !batch.is_empty() {
                // If the log takes nothing now, no time passes in it either.
                let _ = blocking(move || Ok::<_, ConnectorError>(store.commit(batch)?)).await;
            }
        }
    }

    async fn wait_until_called_off(&self) {
        while self.should_run() {
            sleep(SHORTEST_PAUSE).await;
        }
    }

    /// Calls the server on a thread that may block. While the server is busy, the call is tried again, because giving the connection up
    /// would lose the messages that the other system sends only once.
    pub(crate) async fn call<T: Send + 'static>(
        &self,
        call: impl Fn(&dyn Context) -> Result<T, ServerError> + Send + Sync + 'static,
    ) -> Result<T, ServerError> {
        let call = Arc::new(call);
        let attempt = || {
            let call = call.clone();
            let context = self.context.clone();
            blocking(move || call(&*context))
        };
        attempt.retry(WHILE_BUSY).when(|error| error.kind == ServerErrorKind::Busy).await
    }
}
