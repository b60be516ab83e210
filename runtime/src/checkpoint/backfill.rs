//! How checkpoints and handovers up to version 2 have a query that was on its way through the stored events.

use bdpl_storage::Position;
use serde::{Deserialize, Serialize};

use crate::definition::{Start, StoredQuery};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Backfill {
    pub query: StoredQuery,
    start: Start,
    /// For a replacement: what it derives up to here was published by the query before it. Otherwise this is 0.
    pub replaces_through: Position,
    /// Where the query was replaced or removed.
    pub ends_at: Option<Position>,
}
