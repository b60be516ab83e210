//! A worker's checkpoint is a *head*, with its cursor and its queries, and its engine's state.
//!
//! A small state lies in the head. A large one lies in *parts*, so that a save writes only the key groups that have changed. A part is
//! written before the head that names it, and deleted after the head that no longer does.

mod backfill;
mod head;
mod parts;

pub(crate) use backfill::Backfill;
use bdpl_engine::Engine;
use bdpl_storage::{Condition, Store};
use head::Head;
pub(crate) use head::WorkerState;
use parts::Parts;

use crate::error::{Result, RuntimeError};
use crate::placement::{Placement, WorkerId};
use crate::tables::{watermarks, writers_for};

/// Up to this size, writing the whole state costs less than a second file.
const MOST_BYTES_IN_HEAD: usize = 32 << 10;

/// Saves the checkpoints of one worker's engine.
pub(crate) struct CheckpointWriter {
    worker: WorkerId,
    /// The parts of the last save. This is `None` before the first and after one that failed, whose changes the engine no longer knows.
    last: Option<Parts>,
}

impl CheckpointWriter {
    pub fn new(worker: WorkerId) -> Self {
        Self { worker, last: None }
    }

    pub fn save(
        &mut self,
        store: &Store,
        state: WorkerState,
        engine: &mut Engine,
        conditions: &[Condition],
    ) -> Result<()> {
        let worker = self.worker;
        let last = self.last.take();
        let mut outdated = None;
        let (mut parts, bytes) = match last {
            Some(parts) if parts.has_room() => (parts, engine.checkpoint_changes()),
            _ => {
                let old = last.map_or_else(|| stored_parts(store, worker), Ok)?;
                (outdated.insert(old).successor(), engine.checkpoint())
            }
        };
        let mut bytes = bytes.map_err(RuntimeError::checkpoint)?;
        let mut files = Vec::new();
        if !parts.is_empty() || bytes.len() > MOST_BYTES_IN_HEAD {
            files.push((parts.add(worker, &bytes), std::mem::take(&mut bytes)));
        }
        files.push((worker.0, Head { state, parts: parts.clone(), engine: &bytes }.to_bytes()?));
        if let Some(old) = outdated.filter(|old| !old.is_empty()) {
            files.extend(old.possible_ids(worker).map(|id| (id, Vec::new())));
        }
        store.save_checkpoints(files, conditions)?;
        self.last = Some(parts);
        Ok(())
    }
}

/// Gives the worker's state, and its engine's.
pub(crate) fn load(store: &Store, worker: WorkerId) -> Result<(WorkerState, Vec<u8>)> {
    let bytes = store.checkpoint(worker.0)?.ok_or_else(|| RuntimeError::checkpoint("it is missing"))?;
    let Head { state, parts, engine } = Head::from_bytes(&bytes)?;
    let engine = if parts.is_empty() { engine.to_vec() } else { parts.read(store, worker)? };
    Ok((state, engine))
}

/// Gives a worker that is about to begin a checkpoint at the log's end, with no query.
pub(crate) fn save_empty(store: &Store, placement: &Placement, condition: &Condition) -> Result<()> {
    let (watermarks, cursor, arrival) = watermarks(store)?;
    let mut engine = Engine::default();
    engine.set_watermarks(watermarks, arrival);
    let state = WorkerState { cursor, writers: writers_for(store, placement)?, ..WorkerState::default() };
    CheckpointWriter::new(placement.worker()).save(store, state, &mut engine, std::slice::from_ref(condition))
}

pub(crate) fn delete(store: &Store, worker: WorkerId, condition: &Condition) -> Result<()> {
    let banks = [Parts::default(), Parts::default().successor()];
    let ids = std::iter::once(worker.0).chain(banks.iter().flat_map(|parts| parts.possible_ids(worker)));
    Ok(store.save_checkpoints(ids.map(|id| (id, Vec::new())).collect(), std::slice::from_ref(condition))?)
}

/// The parts that the stored head names. A head that is missing or damaged is about to be replaced, and needs none.
fn stored_parts(store: &Store, worker: WorkerId) -> Result<Parts> {
    let bytes = store.checkpoint(worker.0)?.unwrap_or_default();
    Ok(Head::from_bytes(&bytes).map(|head| head.parts).unwrap_or_default())
}
