//! What links need of the server.

use std::path::PathBuf;
use std::sync::Arc;

use bdpl_bus::Subscription;
use bdpl_event::{Term, Time};
use bdpl_storage::{Position, Store, WriteBatch};
use serde_json::Value;

use crate::error::ServerError;
use crate::message::Message;

/// The server, with an administrator's rights. The methods that can fail may also block.
pub trait Context: Send + Sync {
    /// A restore replaces the store, so it must not be kept.
    fn store(&self) -> Arc<Store>;

    /// Whether this node is the one in its cluster that runs the links.
    fn is_leader(&self) -> bool;

    /// The folder for the links' own files. It may not be there yet.
    fn folder(&self) -> PathBuf;

    /// Fails unless the setting `allow_outbound` has this host.
    fn check_host(&self, host: &str) -> Result<(), ServerError>;

    /// A message with a larger payload is rejected.
    fn most_payload_bytes(&self) -> usize;

    /// Logs the messages' events, the rejects of those that cannot be read, and what `with` gives, in this order and in one write.
    /// If the log refuses a single message's events, the message becomes a reject. With several messages, the call fails as invalid.
    fn write(
        &self,
        rejects: &Term,
        messages: &[Message],
        with: &dyn Fn() -> WriteBatch,
    ) -> Result<Written, ServerError>;

    /// Logs a JSON object as an event. The same row with the same `id_seed` is a duplicate.
    fn reject(&self, rejects: &Term, row: &Value, id_seed: u128) -> Result<(), ServerError>;

    /// Creates the queue, or changes its settings if they differ.
    fn open_queue(&self, id: &str, queue: &Queue) -> Result<Arc<Subscription>, ServerError>;

    /// Takes all events up to this position out of a queue, for good.
    fn acknowledge(&self, id: &str, position: Position) -> Result<(), ServerError>;

    /// Moves a queue that retention has overtaken on to the position `earliest`.
    fn skip_lost(&self, id: &str, earliest: Position) -> Result<(), ServerError>;

    /// Removes each subscription whose id passes the test.
    fn remove_queues(&self, is_unused: &dyn Fn(&str) -> bool) -> Result<(), ServerError>;
}

#[derive(Default)]
pub struct Written {
    pub rejected: u64,
    pub skipped_rows: u64,
    /// The last position of the write.
    pub position: Position,
    /// The partition and the time of each event.
    pub times: Vec<(i32, Time)>,
}

/// The settings of the queue that a sink reads.
#[derive(Clone, Debug)]
pub struct Queue {
    pub stream: String,
    pub format: String,
    pub filter: Option<String>,
    /// With `None`, the queue keeps the setting that it has.
    pub retractions: Option<bool>,
}
