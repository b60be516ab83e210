//! A query moves from one worker to another, at a place in the log. Its state goes by way of a catalog entry.
//!
//! The worker that the query leaves comes to that place first, since the other waits for it.

use bdpl_storage::catalog::{DecodeError, Table};
use bdpl_storage::{CatalogChange, Position, WriteBatch};
use serde::{Deserialize, Serialize};

use super::Worker;
use crate::checkpoint::Backfill;
use crate::definition::StoredQuery;
use crate::error::{Result, RuntimeError};
use crate::report::LeftOut;
use crate::tables::{MOVES, Move, stored_query};

/// By the position of the move.
pub(crate) const HANDOVERS: Table<Position, Handover> =
    Table::new("handover/", "state of the query that moved at", Handover::to_bytes, Handover::from_bytes);

/// What a handover's bytes begin with, before postcard's encoding.
const FIRST_BYTE: u8 = 1;

#[derive(Serialize, Deserialize)]
pub(crate) enum Handover {
    Running {
        query: StoredQuery,
        left_out: Option<LeftOut>,
        engine: Vec<u8>,
    },
    /// Only version 0.1.0 has written this.
    Backfilling(Backfill),
}

pub(super) struct PendingMove {
    position: Position,
    id: String,
    way: Move,
}

impl Handover {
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
        moves.retain(|moved| moved.way.from == own || moved.way.to == own);
        if moves.is_empty() {
            return Ok(());
        }
        let mut handovers = Vec::new();
        for PendingMove { position, id, way } in moves {
            if way.to == own {
                self.take_over(&id, position)?;
            } else if let Some(handover) = self.give_up(&id)?
                // After a crash, the other worker may have taken the first one already.
                && HANDOVERS.position(&store, &position).is_none()
            {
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

    fn give_up(&mut self, id: &str) -> Result<Option<Handover>> {
        self.uncompiled.remove(id);
        let Some(running) = self.running.remove(id) else { return Ok(None) };
        self.call_off_repair(id);
        self.executor.doubt_differences();
        let engine = self.executor.engine.save_one(id).map_err(RuntimeError::checkpoint)?;
        self.executor.engine.remove(id);
        Ok(Some(Handover::Running {
            query: running.stored,
            left_out: self.executor.left_out.remove(id),
            engine,
        }))
    }

    fn take_over(&mut self, id: &str, position: Position) -> Result<()> {
        let store = self.context.store.clone();
        match HANDOVERS.value(&store, &position)? {
            Some(Handover::Running { query, left_out, engine }) => {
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
