//! The runtime's tables in the catalog.

use bdpl_compiler::Share;
use bdpl_event::{Span, Term, Time, Watermarks};
use bdpl_storage::catalog::{DecodeError, Row, Table};
use bdpl_storage::{Position, Store, StoreError};
use serde::{Deserialize, Serialize};

use crate::definition::{Definition, StoredQuery};
use crate::placement::{Placement, WorkerId};

pub const QUERIES: Table<String, QueryRecord> = Table::json("query/", "stored query");

/// Each share of a spread query has an entry of its own, and so its own rank.
pub(crate) const SHARES: Table<(u8, String), QueryRecord> = Table::json("query-share/", "share of a query");

/// The last move of each query that has moved since it was registered.
pub(crate) const MOVES: Table<String, Move> = Table::json("moved/", "move of the query");

/// Every worker that there has been. A retired one stays, since its results must still be put beside their causes.
pub(crate) const WORKERS: Table<WorkerId, WorkerRecord> =
    Table::json("live-lane/", "worker").after_versions(&[WorkerRecord::from_version_1]);

/// How far each worker has committed. An entry stays for good, to tell where its last results lie.
pub(crate) const CURSORS: Table<WorkerId, Position> = Table::of_positions("lane/", "cursor of the worker");

/// By the worker that the queries have left, and the position of the first one's registration.
pub(crate) const DEPARTURES: Table<(WorkerId, Position), Departure> =
    Table::json("departure/", "departure from the worker");

/// The delays that users have set on streams, in nanoseconds.
pub const DELAYS: Table<Term, u64> = Table::json("delay/", "delay of the stream");
/// By worker and cursor: the answers of other stores that were committed with results.
pub(crate) const ANSWERS: Table<(WorkerId, Position), Vec<LoggedAnswer>> =
    Table::json("answers/", "answer of another store");

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct QueryRecord {
    #[serde(flatten)]
    pub definition: Definition,
    /// Where the query was placed when it was registered. A spread query has all shards, so that its readers wait for them all.
    #[serde(rename = "stores")]
    pub(crate) placement: Placement,
    /// Whether, when it was registered, a query of another worker read its results.
    #[serde(default)]
    pub(crate) has_readers: bool,
    /// The number of shards among which its partitions are divided, or 0 if it is not spread.
    #[serde(default)]
    pub(crate) shares: u8,
    /// See [`Registration::is_as_of`](crate::Registration::is_as_of).
    #[serde(default)]
    pub is_as_of: bool,
    /// In [`SHARES`], which of them this is.
    pub(crate) share: Option<u8>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Move {
    pub from: Placement,
    pub to: Placement,
    /// Whether the query was set apart. It has then moved at an earlier position, and there is nothing left to do here.
    #[serde(default)]
    pub is_done: bool,
}

/// The queries that a worker has set apart when it had come to a position.
#[derive(Serialize, Deserialize)]
pub(crate) struct Departure {
    pub cursor: Position,
    pub queries: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct WorkerRecord {
    pub placement: Placement,
    pub is_retired: bool,
    /// Where in the log the worker begins, if that is before this entry.
    #[serde(default)]
    pub start: Option<Position>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct LoggedAnswer {
    pub cause: Position,
    pub query: String,
    /// See [`HistoricRequest::identity`](bdpl_engine::HistoricRequest::identity). Version 0.1.0 has none, and goes by order.
    pub identity: Option<u64>,
    /// Each value is in N-Triples.
    pub cells: Vec<Option<String>>,
}

impl QueryRecord {
    pub fn is_spread(&self) -> bool {
        self.shares > 0
    }

    /// Whether the query, which has this `placement` now, runs in workers that the one of `other` waits for.
    pub(crate) fn is_writer_for(&self, placement: &Placement, other: &Placement) -> bool {
        placement.feeds(other) || (self.shares > 1 && placement == other)
    }

    pub(crate) fn to_query(&self, id: &str, position: Position) -> StoredQuery {
        let share = self.share.map(|number| Share { number, count: self.shares });
        StoredQuery { id: id.to_owned(), position, definition: self.definition.clone(), share }
    }
}

impl WorkerRecord {
    fn from_version_1(bytes: &[u8]) -> Result<Self, DecodeError> {
        Ok(Self { placement: serde_json::from_slice(bytes)?, is_retired: false, start: None })
    }
}

pub fn stored_query(store: &Store, id: &str) -> Result<Option<StoredQuery>, StoreError> {
    Ok(QUERIES.get(store, id)?.map(|Row { position, value }| value.to_query(id, position)))
}

/// Where a query is placed now.
pub fn placement_of(store: &Store, id: &str, record: &QueryRecord) -> Result<Placement, StoreError> {
    Ok(MOVES.value(store, id)?.map_or_else(|| record.placement.clone(), |moved| moved.to))
}

/// The workers that run a query: one, unless it is spread or is not there.
pub fn workers_of(store: &Store, id: &str) -> Result<Vec<WorkerId>, StoreError> {
    Ok(match QUERIES.value(store, id)? {
        None => Vec::new(),
        Some(record) if record.is_spread() => {
            record.placement.of_shares().map(|share| share.worker()).collect()
        }
        Some(record) => vec![placement_of(store, id, &record)?.worker()],
    })
}

/// Gives the streams' watermarks with the delays that are set, the last position in the log, and when that arrived.
pub(crate) fn watermarks(store: &Store) -> Result<(Watermarks, Position, Time), StoreError> {
    let (mut watermarks, end, arrival) = store.watermarks()?;
    for (stream, row) in DELAYS.rows(store)? {
        watermarks.0.entry(stream).or_default().set_delay = Some(Span(row.value.into()));
    }
    Ok((watermarks, end, arrival))
}

/// The queries of other workers whose results the worker of this placement sees beside their causes.
pub(crate) fn writers_for(store: &Store, own: &Placement) -> Result<Vec<StoredQuery>, StoreError> {
    let mut writers = Vec::new();
    for (id, row) in QUERIES.rows(store)? {
        if row.value.is_writer_for(&placement_of(store, &id, &row.value)?, own) {
            writers.push(row.value.to_query(&id, row.position));
        }
    }
    Ok(writers)
}
