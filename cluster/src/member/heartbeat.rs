//! Each node tells the others that it lives, and how its workers stand, by signals in the journal.
//!
//! Silence is measured by a node's own heartbeats that have come back since, and not by the wall clock. So no node is taken for
//! dead because the broker was away, or because the node that judges was paused or is behind.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use bdpl_storage::{Position, Replica, SignalListener, StoreError};
use bdpl_tasks::Instant;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::Cluster;
use super::fragments::{self, Fragments};
use crate::tables::Member;

const BETWEEN_HEARTBEATS: Duration = Duration::from_millis(500);
/// A worker's progress is told this soon, since a worker on another node may wait for it.
const BETWEEN_NEWS: Duration = Duration::from_millis(20);
/// A member that is silent for longer is taken for dead.
const LONGEST_SILENCE: Duration = Duration::from_secs(5);

/// The server on a node, as its cluster sees it.
pub trait Application: Send + Sync {
    /// How the node's workers stand. The other nodes are told of each change.
    fn news(&self) -> Vec<Value>;

    /// Waits until the news may have changed since the last call, or the time is up.
    fn wait_for_news(&self, timeout: Duration);

    /// Takes one item of any node's news. The thread that writes the log calls this.
    fn hear(&self, news: Value);

    fn state(&self) -> NodeState;

    /// Answers a question that another node has [asked](Cluster::ask).
    fn answer(&self, question: &[u8]) -> Option<Vec<u8>>;
}

/// It is sent as JSON, so that a later version can add to it.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Heartbeat {
    /// The time since its sender's first heartbeat.
    milliseconds: u64,
    news: Vec<Value>,
    /// It is left out of a heartbeat that is sent early for its news.
    state: Option<NodeState>,
    /// A message, and where the sender's log ended after it.
    end: Option<(u64, Position)>,
}

/// What a node says of itself.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeState {
    pub url: Option<String>,
    pub version: String,
    /// The last message that it has applied. The cluster fills this in.
    pub applied: u64,
    /// Why it cannot do all its work.
    pub trouble: Option<String>,
    pub webhooks: usize,
    /// For each webhook that fails: its id, how often it has, and why.
    pub failing: Vec<(String, u64, String)>,
    /// How the connectors stand, if this node runs them.
    #[serde(skip_serializing_if = "Value::is_null")]
    pub connectors: Value,
}

/// What this node has heard of all nodes.
pub(super) struct Peers {
    own: u64,
    replica: Weak<Replica>,
    fragments: Mutex<Fragments>,
    application: OnceLock<Weak<dyn Application>>,
    heard: Mutex<Heard>,
}

#[derive(Default)]
struct Heard {
    /// For how long the journal has been seen to work.
    clock: Duration,
    last_own_milliseconds: u64,
    by_sender: BTreeMap<u64, Peer>,
}

#[derive(Default)]
struct Peer {
    /// The clock when it was last heard.
    heard_at: Duration,
    state: Option<NodeState>,
}

impl SignalListener for Peers {
    fn heard(&self, sender: u64, signal: &[u8]) {
        let Some(bytes) = self.fragments.lock().add(sender, signal) else { return };
        // Read barriers are signals too.
        let Ok(heartbeat) = serde_json::from_slice::<Heartbeat>(&bytes) else { return };
        if let Some((end, replica)) = heartbeat.end.zip(self.replica.upgrade()) {
            replica.compare_end(sender, end);
        }
        if sender != self.own
            && let Some(application) = self.application.get().and_then(Weak::upgrade)
        {
            for news in heartbeat.news {
                application.hear(news);
            }
        }
        let heard = &mut *self.heard.lock();
        if sender == self.own && heartbeat.milliseconds > heard.last_own_milliseconds {
            let gap = Duration::from_millis(heartbeat.milliseconds - heard.last_own_milliseconds);
            heard.clock += gap.min(2 * BETWEEN_HEARTBEATS);
            heard.last_own_milliseconds = heartbeat.milliseconds;
        }
        let peer = heard.by_sender.entry(sender).or_default();
        peer.heard_at = heard.clock;
        if heartbeat.state.is_some() {
            peer.state = heartbeat.state;
        }
    }
}

impl Peers {
    pub fn listen(replica: &Arc<Replica>) -> Arc<Self> {
        let peers = Arc::new(Self {
            own: replica.sender(),
            replica: Arc::downgrade(replica),
            fragments: Mutex::default(),
            application: OnceLock::new(),
            heard: Mutex::default(),
        });
        replica.set_signal_listener(peers.clone());
        peers
    }

    pub fn set_application(&self, application: &Arc<dyn Application>) {
        let _ = self.application.set(Arc::downgrade(application));
    }

    fn silence_of(&self, member: &Member) -> Duration {
        let heard = &mut *self.heard.lock();
        let peer =
            heard.by_sender.entry(member.sender).or_insert(Peer { heard_at: heard.clock, state: None });
        heard.clock - peer.heard_at
    }

    /// The members that have been silent for too long. All senders that are no members are forgotten.
    pub fn dead_among<'a>(&self, members: &'a [Member]) -> Vec<&'a Member> {
        let is_member = |sender: u64| members.iter().any(|member| member.sender == sender);
        self.heard.lock().by_sender.retain(|sender, _| is_member(*sender));
        self.fragments.lock().retain(is_member);
        members
            .iter()
            .filter(|member| member.sender != self.own && self.silence_of(member) > LONGEST_SILENCE)
            .collect()
    }
}

impl Cluster {
    /// What a member has last said of itself.
    pub fn state_of(&self, member: &Member) -> Option<NodeState> {
        self.peers.heard.lock().by_sender.get(&member.sender)?.state.clone()
    }

    /// Whether a member has missed heartbeats.
    pub fn is_silent(&self, member: &Member) -> bool {
        self.peers.silence_of(member) > 3 * BETWEEN_HEARTBEATS
    }

    /// How often a webhook has failed on another node, and why.
    pub fn failure_of(&self, subscription: &str) -> Option<(u64, String)> {
        let heard = self.peers.heard.lock();
        let others = heard.by_sender.iter().filter(|(sender, _)| **sender != self.peers.own);
        let mut failing = others.flat_map(|(_, peer)| peer.state.iter().flat_map(|state| &state.failing));
        failing.find(|(id, ..)| id == subscription).map(|(_, count, error)| (*count, error.clone()))
    }

    /// Runs until the node has left. A node that cannot write its own log says nothing, so that its work goes to the others.
    pub(super) fn send_heartbeats(&self, application: &dyn Application) {
        let began = Instant::now();
        let mut due = began;
        let mut told = Vec::new();
        let mut failure = None;
        while self.has_left.pause(BETWEEN_NEWS) {
            application.wait_for_news(due.remaining());
            let news = application.news();
            let is_due = due.remaining().is_zero();
            if self.store.has_failed() || (!is_due && news == told) {
                continue;
            }
            let mut state = None;
            if is_due {
                state = Some(NodeState { applied: self.replica.applied(), ..application.state() });
                due = Instant::now() + BETWEEN_HEARTBEATS;
            }
            let milliseconds = began.elapsed().as_millis() as u64;
            let heartbeat = Heartbeat { milliseconds, news, state, end: self.replica.last_end() };
            let outcome = self.send(&heartbeat);
            match &outcome {
                Err(error) if failure.as_ref() != Some(error) => {
                    tracing::warn!(%error, "this node takes no requests for now")
                }
                Ok(()) if failure.is_some() => tracing::info!("the journal can be used again"),
                _ => {}
            }
            told = heartbeat.news;
            failure = outcome.err();
            if failure.is_some() {
                // Only a heartbeat that gets through ends the outage.
                due = Instant::now() + BETWEEN_NEWS;
            }
        }
    }

    fn send(&self, heartbeat: &Heartbeat) -> Result<(), StoreError> {
        let bytes = serde_json::to_vec(heartbeat).unwrap_or_default();
        for signal in fragments::split(bytes, self.replica.most_signal_bytes()) {
            self.replica.signal(&signal)?;
        }
        Ok(())
    }
}
