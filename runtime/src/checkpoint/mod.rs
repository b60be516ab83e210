//! A worker's checkpoint is a *head*, with its cursor and its queries, and its engine's state.
//!
//! A small state lies in the head. A large one lies in *parts*, so that a save writes only the key groups that have changed. A part is
//! written before the head that names it, and deleted after the head that no longer does. The same holds for the *files* of the
//! state that does not fit in memory.

mod backfill;
mod files;
mod head;
mod parts;

use std::sync::Arc;

pub(crate) use backfill::Backfill;
use bdpl_engine::{Engine, FileName};
use bdpl_storage::{Condition, Store};
pub(crate) use files::{FileList, StateFiles};
use head::Head;
pub(crate) use head::WorkerState;
use parts::Parts;

use crate::context::Context;
use crate::error::{Result, RuntimeError};
use crate::placement::{Placement, WorkerId};
use crate::spill::OpenFile;
use crate::tables::{watermarks, writers_for};

/// Up to this size, writing the whole state costs less than a second file.
const MOST_BYTES_IN_HEAD: usize = 32 << 10;

/// Saves the checkpoints of one worker's engine.
pub(crate) struct CheckpointWriter {
    worker: WorkerId,
    /// What the last save has stored. This is `None` before the first and after one that failed, whose changes the engine no
    /// longer knows.
    last: Option<(Parts, FileList)>,
}

/// An engine's state, or what has changed in it, with the files that it names.
pub(crate) struct EngineState {
    pub bytes: Vec<u8>,
    pub files: Vec<FileName>,
}

/// A checkpoint that has been read.
pub(crate) struct Loaded {
    pub state: WorkerState,
    pub engine: Vec<u8>,
    /// They must be held until the engine has adopted its state.
    pub files: Vec<Arc<OpenFile>>,
}

impl CheckpointWriter {
    pub fn new(worker: WorkerId) -> Self {
        Self { worker, last: None }
    }

    pub fn save(
        &mut self,
        context: &Context,
        state: WorkerState,
        engine: &mut Engine,
        conditions: &[Condition],
    ) -> Result<()> {
        let has_room = self.last.as_ref().is_some_and(|(parts, _)| parts.has_room());
        let bytes = if has_room { engine.checkpoint_changes() } else { engine.checkpoint() };
        let engine =
            EngineState { bytes: bytes.map_err(RuntimeError::checkpoint)?, files: engine.files(None) };
        self.write(context, state, engine, conditions)
    }

    /// The engine's state must be a full one, unless the last save [has room](Parts::has_room) for changes.
    pub fn write(
        &mut self,
        context: &Context,
        state: WorkerState,
        engine: EngineState,
        conditions: &[Condition],
    ) -> Result<()> {
        let EngineState { mut bytes, files } = engine;
        let Context { store, state_files, .. } = context;
        let worker = self.worker;
        let last = self.last.take();
        let is_first = last.is_none();
        let (mut parts, old_files) = last.map_or_else(|| stored_lists(store, worker), Ok)?;
        let mut outdated = Vec::new();
        if is_first || !parts.has_room() {
            outdated.extend(parts.possible_ids(worker).filter(|_| !parts.is_empty()));
            parts = parts.successor();
        }
        if is_first {
            delete_ids(store, old_files.strays(worker.0, store)?, conditions)?;
        }
        let files = state_files.save(worker.0, &files, &old_files, conditions)?;
        outdated.extend(old_files.outdated_by(worker.0, &files));
        let mut writes = Vec::new();
        if !parts.is_empty() || bytes.len() > MOST_BYTES_IN_HEAD {
            writes.push((parts.add(worker, &bytes), std::mem::take(&mut bytes)));
        }
        let head = Head { state, parts, files, engine: &bytes };
        writes.push((worker.0, head.to_bytes()?));
        writes.extend(outdated.into_iter().map(|id| (id, Vec::new())));
        store.save_checkpoints(writes, conditions)?;
        self.last = Some((head.parts, head.files));
        Ok(())
    }
}

pub(crate) fn load(context: &Context, worker: WorkerId) -> Result<Loaded> {
    let Context { store, state_files, settings, .. } = context;
    let bytes = store.checkpoint(worker.0)?.ok_or_else(|| RuntimeError::checkpoint("it is missing"))?;
    let Head { state, parts, files, engine } = Head::from_bytes(&bytes)?;
    let engine = if parts.is_empty() { engine.to_vec() } else { parts.read(store, worker)? };
    Ok(Loaded { state, engine, files: state_files.open(worker.0, &files, settings.accepts_damage)? })
}

/// Gives a worker that is about to begin a checkpoint at the log's end, with no query.
pub(crate) fn save_empty(context: &Context, placement: &Placement, condition: &Condition) -> Result<()> {
    let (watermarks, cursor, arrival) = watermarks(&context.store)?;
    let mut engine = Engine::default();
    engine.set_watermarks(watermarks, arrival);
    let state =
        WorkerState { cursor, writers: writers_for(&context.store, placement)?, ..WorkerState::default() };
    CheckpointWriter::new(placement.worker()).save(
        context,
        state,
        &mut engine,
        std::slice::from_ref(condition),
    )
}

pub(crate) fn delete(store: &Store, worker: WorkerId, condition: &Condition) -> Result<()> {
    let (_, files) = stored_lists(store, worker)?;
    let mut ids = vec![worker.0];
    for parts in [Parts::default(), Parts::default().successor()] {
        ids.extend(parts.possible_ids(worker));
    }
    ids.extend(files.outdated_by(worker.0, &FileList::default()));
    ids.extend(files.strays(worker.0, store)?);
    delete_ids(store, ids, std::slice::from_ref(condition))
}

pub(crate) fn delete_ids(store: &Store, ids: Vec<u64>, conditions: &[Condition]) -> Result<()> {
    if ids.is_empty() {
        return Ok(());
    }
    Ok(store.save_checkpoints(ids.into_iter().map(|id| (id, Vec::new())).collect(), conditions)?)
}

/// The parts and the files that the stored head names. A head that is missing or damaged is about to be replaced, and needs none.
fn stored_lists(store: &Store, worker: WorkerId) -> Result<(Parts, FileList)> {
    let bytes = store.checkpoint(worker.0)?.unwrap_or_default();
    Ok(Head::from_bytes(&bytes).map(|head| (head.parts, head.files)).unwrap_or_default())
}
