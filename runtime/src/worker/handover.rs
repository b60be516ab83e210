//! A query moves from one worker to another, at a place in the log. Its state goes by way of a catalog entry.
//!
//! The worker that the query leaves comes to that place first, since the other waits for it.

use bdpl_storage::catalog::{DecodeError, Table};
use bdpl_storage::{CatalogChange, Position, WriteBatch};
use serde::{Deserialize, Serialize};

use super::{RunningQuery, Worker};
use crate::checkpoint::{Backfill, FileList};
use crate::definition::StoredQuery;
use crate::error::{Result, RuntimeError};
use crate::report::LeftOut;
use crate::tables::{MOVES, Move, stored_query};

/// By the position of the move.
pub(crate) const HANDOVERS: Table<Position, Handover> =
    Table::new("handover/", "state of the query that moved at", Handover::to_bytes, Handover::from_bytes);

/// What a handover's bytes begin with, before postcard's encoding.
const FIRST_BYTE: u8 = 1;

/// The catalog is kept in memory, so a larger state goes to disk before it is handed over.
const MOST_HANDED_BYTES: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
pub(crate) enum Handover {
    Running {
        query: StoredQuery,
        left_out: Option<LeftOut>,
        engine: Vec<u8>,
    },
    /// Only version 0.1.0 has written this.
    Backfilling(Backfill),
    /// The same as `Running`, for a query that has state on disk. The move's position owns the files.
    Spilled {
        query: StoredQuery,
        left_out: Option<LeftOut>,
        engine: Vec<u8>,
        files: FileList,
    },
}

pub(super) struct PendingMove {
    position: Position,
    id: String,
    way: Move,
}

impl Handover {
    /// The ids of the checkpoints that go with the handover of the move at this position.
    pub fn files(&self, position: Position) -> Vec<u64> {
        match self {
            Self::Spilled { files, .. } => files.outdated_by(position, &FileList::default()),
            Self::Running { .. } | Self::Backfilling(_) => Vec::new(),
        }
    }

    fn to_bytes(&self) -> Vec<u8> {
        postcard::to_extend(self, vec![FIRST_BYTE]).expect("every part of a handover has a known length")
    }

    fn from_bytes(bytes: &[u8]) -> Result<Self, DecodeError> {
        Ok(postcard::from_bytes(bytes.strip_prefix(&[FIRST_BYTE]).ok_or("its format is unknown")?)?)
    }
}

impl PendingMove {
    pub fn of(change: &CatalogChange<'_>) -> Result<Option<Self>> {
        let Some((id, Some(way))) = MOVES.read(change)? else { return Ok(None) };
        Ok(Some(Self { position: change.position, id, way }))
    }
}

impl Worker {
    pub(super) fn carry_out(&mut self, mut moves: Vec<PendingMove>) -> Result<()> {
        let store = self.context.store.clone();
        let own = self.handle.placement.clone();
        for PendingMove { id, way, .. } in &moves {
            // It has been a writer for this worker, or is none now.
            if !way.to.feeds(&own) {
                self.set_writer(id, None);
            }
        }
        moves.retain(|moved| !moved.way.is_done && (moved.way.from == own || moved.way.to == own));
        if moves.is_empty() {
            return Ok(());
        }
        let mut handovers = Vec::new();
        for PendingMove { position, id, way } in moves {
            if way.to == own {
                self.take_over(&id, position)?;
            } else if HANDOVERS.position(&store, &position).is_some() {
                // After a crash, the other worker may have taken the first one already.
                self.uncompiled.remove(&id);
                self.end(&id)?;
            } else if let Some(handover) = self.give_up(&id, position)? {
                handovers.push((position, handover));
            }
        }
        if !handovers.is_empty() {
            self.executor.history.retry(|| {
                let mut batch = WriteBatch::default();
                for (position, handover) in &handovers {
                    batch = batch.put(&HANDOVERS, position, handover);
                }
                self.context.commit(batch)
            })?;
        }
        self.list_queries();
        self.reload_recent()
    }

    fn give_up(&mut self, id: &str, position: Position) -> Result<Option<Handover>> {
        self.uncompiled.remove(id);
        let Some(RunningQuery { stored: query, .. }) = self.running.remove(id) else { return Ok(None) };
        self.call_off_repair(id);
        self.accounts.close(id);
        self.executor.doubt_differences();
        if self.executor.engine.query_stats(id).is_some_and(|stats| stats.state_bytes > MOST_HANDED_BYTES) {
            // If that fails, the handover is only larger.
            let _ = self.executor.engine.spill(id);
        }
        let engine = self.executor.engine.save_one(id).map_err(RuntimeError::checkpoint)?;
        let names = self.executor.engine.files(Some(&[id.to_owned()]));
        let save =
            || self.context.state_files.save(position, &names, &FileList::default(), &self.context.fence);
        let files = self.executor.history.retry(save)?;
        self.executor.engine.remove(id);
        let left_out = self.executor.left_out.remove(id);
        Ok(Some(match files.is_empty() {
            true => Handover::Running { query, left_out, engine },
            false => Handover::Spilled { query, left_out, engine, files },
        }))
    }

    fn take_over(&mut self, id: &str, position: Position) -> Result<()> {
        let store = self.context.store.clone();
        let handover = HANDOVERS.value(&store, &position)?;
        let _held = match &handover {
            Some(Handover::Spilled { files, .. }) => self.context.state_files.open(position, files, false)?,
            _ => Vec::new(),
        };
        match handover {
            Some(
                Handover::Running { query, left_out, engine }
                | Handover::Spilled { query, left_out, engine, .. },
            ) => {
                if let Some(left_out) = left_out {
                    self.executor.left_out.insert(id.to_owned(), left_out);
                }
                self.adopt_saved(vec![query], &engine)?;
            }
            Some(Handover::Backfilling(backfill)) => self.adopt_backfill(backfill)?,
            // The other worker has lost its checkpoint.
            None => {
                if let Some(query) = stored_query(&store, id)?
                    && query.position < position
                {
                    self.rebuild_from_log(query)?;
                }
            }
        }
        Ok(())
    }
}
