//! From another system to a stream.

use std::collections::{BTreeMap, VecDeque};
use std::convert::Infallible;
use std::sync::Arc;

use bdpl_event::{Time, vocab};
use bdpl_storage::catalog::Table;
use bdpl_storage::{Position, WriteBatch};

use crate::connector::Launcher;
use crate::error::{ConnectorError, ServerErrorKind, blocking};
use crate::holds::Holds;
use crate::link::{Direction, Link, LinkSettings};
use crate::message::{Content, Message};

/// A partition has come to the earliest time among so many of its last events, so that one wrong clock does not lift its hold.
const TELLING_EVENTS: usize = 8;

/// One connection that receives messages. It is opened with the state that the last one has left.
///
/// The link repeats three steps: commit what was received together with the [state after it](Source::state_after),
/// [`acknowledge`](Source::acknowledge), and [`receive`](Source::receive).
pub trait Source: Send + 'static {
    /// What the other system knows a message by, such as an offset.
    type Offset: Send + Sync;
    /// What the next connection needs in order to go on with no gap and no repeat.
    type State: Clone + PartialEq + Send + Sync + 'static;

    /// The table that has the state of each link, by the link's name.
    const STATES: Table<String, Self::State>;
    /// Whether the source can tell that it has caught up. Its streams' watermarks then wait for it, also while it is not connected.
    const KNOWS_LAG: bool;

    /// Waits for messages, and adds those that should share a write. What has been added is committed even if this fails.
    /// A source that [is behind](Source::lagging) returns at least each second.
    fn receive(
        &mut self,
        received: &mut Vec<Received<Self::Offset>>,
    ) -> impl Future<Output = Result<(), ConnectorError>> + Send;

    /// The state once these messages, which are the next in order, are in the log.
    fn state_after(&self, received: &[Received<Self::Offset>]) -> Self::State;

    /// Takes note that these messages are in the log, as events or as rejects.
    fn committed(&mut self, received: &[Received<Self::Offset>]);

    /// Tells the other system that all messages so far are in the log.
    fn acknowledge(&mut self) -> impl Future<Output = Result<(), ConnectorError>> + Send;

    /// Whether a connection that has no state begins at the present, so that even the first state must be kept.
    fn skips_earlier_messages(&self) -> bool {
        false
    }

    /// The partitions that have not caught up, with all that has been received.
    fn lagging(&self) -> Vec<i32> {
        Vec::new()
    }
}

pub struct Received<Offset> {
    pub offset: Offset,
    /// This is `None` where only the state moves on, as for an empty message.
    pub message: Option<Message>,
}

impl Launcher {
    /// Logs the messages of each connection that `connect` opens.
    pub fn add_source<S: Source, F>(
        &mut self,
        settings: LinkSettings,
        connect: impl Fn(Arc<Link>, Option<S::State>) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Result<S, ConnectorError>> + Send + 'static,
    {
        let held = settings.streams.iter().filter(|_| S::KNOWS_LAG).map(|stream| vocab::stream(stream));
        let link = Link {
            holds: Holds::new(&self.owner.id, &settings.name, held),
            forget: |store, name, batch| match S::STATES.position(store, name) {
                Some(_) => batch.delete(&S::STATES, name),
                None => batch,
            },
            ..Link::new(self, settings, Direction::Source)
        };
        self.keep_connected(link, move |link| run(link, connect.clone()));
    }
}

/// Runs one connection until it fails.
async fn run<S: Source, F: Future<Output = Result<S, ConnectorError>>>(
    link: Arc<Link>,
    connect: impl FnOnce(Arc<Link>, Option<S::State>) -> F,
) -> Result<Infallible, ConnectorError> {
    let saved = S::STATES.get(&link.context.store(), &link.name)?;
    let saved_at = saved.as_ref().map(|row| row.position);
    let saved = saved.map(|row| row.value);
    let source = connect(link.clone(), saved.clone()).await?;
    let mut writer = Writer { link, source, saved, saved_at, latest: BTreeMap::new() };
    // If the source could not resume, the old state must not outlive this connection.
    writer.commit(&[]).await?;
    loop {
        writer.source.acknowledge().await?;
        let mut received = Vec::new();
        let outcome = writer.source.receive(&mut received).await;
        // What came before an error may have changed the source's state, even if it was no message.
        writer.commit(&received).await?;
        outcome?;
    }
}

struct Writer<S: Source> {
    link: Arc<Link>,
    source: S,
    /// The state that the log has, and its position.
    saved: Option<S::State>,
    saved_at: Option<Position>,
    /// The times of each partition's last events on this connection.
    latest: BTreeMap<i32, VecDeque<Time>>,
}

fn is_whole_graph<Offset>(received: &Received<Offset>) -> bool {
    received.message.as_ref().is_some_and(|message| matches!(message.content, Content::Graph { .. }))
}

impl<S: Source> Writer<S> {
    /// Returns once each message is in the log, as events or as a reject.
    ///
    /// The log refuses a write as a whole, so a batch that it refuses is halved until the message at fault is alone.
    async fn commit(&mut self, received: &[Received<S::Offset>]) -> Result<(), ConnectorError> {
        let mut parts =
            Vec::from_iter(received.chunk_by(|a, b| !is_whole_graph(a) && !is_whole_graph(b)).rev());
        if parts.is_empty() {
            parts.push(&[]);
        }
        while let Some(part) = parts.pop() {
            match self.write(part, parts.is_empty()).await {
                Ok(()) => self.source.committed(part),
                Err(ConnectorError::Server(error))
                    if error.kind == ServerErrorKind::Invalid && part.len() > 1 =>
                {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The time that the slowest partition has come to, unless all have caught up.
    fn hold(&self) -> Option<Time> {
        let time_of = |partition| {
            self.latest.get(&partition).and_then(|times| times.iter().min().copied()).unwrap_or(Time::NEVER)
        };
        self.source.lagging().into_iter().map(time_of).min()
    }

    /// Logs the messages and the source's state in one write. The holds move on with the last write of what was received.
    async fn write(&mut self, received: &[Received<S::Offset>], is_last: bool) -> Result<(), ConnectorError> {
        let messages = Vec::from_iter(received.iter().filter_map(|received| received.message.clone()));
        let count = messages.len() as u64;
        let state = self.source.state_after(received);
        let is_changed = self.saved.as_ref() != Some(&state);
        let store = self.link.context.store();
        let hold = self.hold();
        let moves_holds = is_last && !self.link.holds.move_to(&store, hold).is_empty();
        // A server takes a backup only while its log is empty, so a state that can be found again is not the log's first entry.
        let can_wait = store.end() == 0 && !self.source.skips_earlier_messages();
        if messages.is_empty() && (!(is_changed || moves_holds) || can_wait) {
            return Ok(());
        }
        // A hold counts only for the events that come after it.
        let standstill = self.link.holds.standstill(&store);
        if hold.is_some() && !messages.is_empty() && !standstill.is_empty() {
            let store = store.clone();
            blocking(move || Ok::<_, ConnectorError>(store.commit(standstill)?)).await?;
        }
        let link = self.link.clone();
        let saved_at = self.saved_at;
        let new_state = is_changed.then(|| state.clone());
        let with = move || {
            let holds = if moves_holds { link.holds.move_to(&store, hold) } else { WriteBatch::default() };
            // A write of an earlier connection, or of another node, may still be on its way. Only one of the two may count.
            let fenced = holds.only_if([S::STATES.is_at(&link.name, saved_at)]);
            match &new_state {
                Some(state) => fenced.put(&S::STATES, &link.name, state),
                None => fenced,
            }
        };
        let rejects = self.link.rejects.clone();
        let written = self.link.call(move |server| server.write(&rejects, &messages, &with)).await?;
        let mut status = self.link.status.lock();
        status.messages += count;
        status.rejected += written.rejected;
        status.skipped_rows += written.skipped_rows;
        for (partition, time) in written.times {
            let latest = self.latest.entry(partition).or_insert_with(|| [Time::NEVER; TELLING_EVENTS].into());
            latest.pop_front();
            latest.push_back(time);
        }
        if is_changed {
            // The state is the last part of its write.
            self.saved_at = Some(written.position);
            self.saved = Some(state);
        }
        Ok(())
    }
}
