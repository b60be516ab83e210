//! A repair of one standing query, with all that it needs to work on any thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bdpl_compiler::{Plan, Streams};
use bdpl_engine::{Engine, Losses, Notice, Owed, Repair, catch_disk_failure};
use bdpl_storage::{Position, Store, StreamState};

use crate::archive::{Coverage, LogArchive, streams_in};
use crate::definition::StoredQuery;
use crate::error::{Result, RuntimeError};
use crate::history::{Answers, HistoryReader};
use crate::placement::WorkerId;

pub(crate) struct RepairJob {
    pub repair: Repair,
    pub history: HistoryReader,
    coverage: Coverage,
    /// The workers whose logged answers count, until these are loaded.
    answered_by: Option<[WorkerId; 2]>,
    answers: Option<Answers>,
    /// Whether it must look for the results that were published before there were stamps.
    has_since: bool,
    pub notices: Vec<Notice>,
    /// The place of the last event that it has gone over.
    pub progress: Arc<AtomicU64>,
    /// While this is set, a round that is not the last stands still.
    pub is_paused: Arc<AtomicBool>,
    /// The processor time of its rounds, until the worker takes it.
    pub cpu: Duration,
}

/// What the engine and the worker know of a query that is owed a repair.
pub(crate) struct Debtor<'a> {
    pub stored: &'a StoredQuery,
    pub owed: &'a Owed,
    pub worker: WorkerId,
    /// Whether its answers from other stores are committed.
    pub logs_answers: bool,
}

impl RepairJob {
    /// The engine is at rest at the reader's position, and all its results are committed.
    pub fn begin(engine: &mut Engine, debtor: Debtor<'_>, history: HistoryReader) -> Option<Self> {
        let Debtor { stored, owed, worker, logs_answers } = debtor;
        let place = history.position;
        let losses = losses_of(&history.context.store, &owed.query, stored, owed.rank, owed.is_catch_up);
        let repair = engine.begin_repair(&stored.id, place, losses)?;
        let pasts = if owed.query.is_stateless() && stored.definition.since.is_none() {
            Vec::new()
        } else {
            stored.pasts().collect()
        };
        Some(Self {
            coverage: Coverage {
                rank: owed.rank,
                pasts,
                opened: repair.opened().clone(),
                start_offsets_at: place + 1,
            },
            repair,
            history,
            answered_by: logs_answers.then_some([worker, WorkerId::of_repair(owed.rank)]),
            answers: None,
            has_since: owed.is_catch_up && stored.definition.since.is_some(),
            notices: Vec::new(),
            progress: Arc::default(),
            is_paused: Arc::default(),
            cpu: Duration::ZERO,
        })
    }

    /// Does one round. After the last, the engine is given nothing until the repair is finished.
    pub fn run(&mut self, is_last: bool) -> Result<()> {
        let began = bdpl_tasks::cpu_time();
        let outcome = catch_disk_failure(|| self.run_round(is_last)).map_err(RuntimeError::of_state_files)?;
        self.cpu += bdpl_tasks::cpu_time() - began;
        outcome
    }

    fn run_round(&mut self, is_last: bool) -> Result<()> {
        let context = self.history.context.clone();
        let go_on = |place| {
            self.progress.store(place, Ordering::Relaxed);
            while self.is_paused.load(Ordering::Relaxed) && !is_last && !context.is_stopping() {
                context.pause(Duration::from_millis(200));
            }
        };
        let store = self.history.context.store.clone();
        if let Some(workers) = self.answered_by.take() {
            self.answers = Some(Answers::load(&store, &workers)?);
        }
        let plan = self.repair.query().clone();
        self.history.position = self.repair.place();
        let mut archive = LogArchive {
            store: &store,
            plan: &plan,
            coverage: &self.coverage,
            place: self.repair.place(),
            end: store.end() + 1,
            history: &mut self.history,
            answers: self.answers.as_mut(),
            notices: &mut self.notices,
            progress: &go_on,
            last_published: bdpl_tasks::Instant::now(),
        };
        if std::mem::take(&mut self.has_since)
            && let Some(time) = archive.last_unstamped_result()?
        {
            self.repair.leave_until(time);
        }
        self.repair.run(&mut archive)?;
        if is_last {
            self.repair.read_ahead(&mut archive)?;
        }
        archive.commit_answers()?;
        self.history.release_fetched();
        Ok(())
    }
}

/// What was gone before a query had its state is no loss to a repair, which then lacks just the same events.
fn losses_of(store: &Store, plan: &Plan, stored: &StoredQuery, rank: Position, is_catch_up: bool) -> Losses {
    // A template that has a variable as its stream says nothing of where its results are.
    let writes = Some(plan.writes()).filter(|writes| writes.listed().is_some());
    if is_catch_up && stored.definition.since.is_some() {
        let expired_in = |streams: &Streams| {
            streams_in(store, streams).into_iter().filter_map(|stream| store.stream(&stream).expired()).max()
        };
        let results = writes.and_then(|writes| expired_in(&writes));
        let own_stream = store.stream(&bdpl_event::vocab::stream(&plan.id));
        // A query that has not run before takes the stored events as they are.
        let has_run = stored.definition.replaces.is_some()
            || own_stream.times().is_some()
            || own_stream.expired().is_some();
        return if has_run { Losses { inputs: expired_in(&plan.reads), results } } else { Losses::default() };
    }
    let lost_in = |streams: &Streams, after: Position| {
        let states = streams_in(store, streams).into_iter().map(|stream| store.stream(&stream));
        let had = |state: &StreamState| if is_catch_up { 0 } else { state.start_offset_at(rank) };
        states
            .filter(|state| state.start_offset() > had(state).max(after + 1))
            .filter_map(|state| state.lost())
            .max()
    };
    let after = stored.pasts().map(|past| past.after).fold(rank, Position::min);
    Losses { inputs: lost_in(&plan.reads, after), results: writes.and_then(|writes| lost_in(&writes, rank)) }
}
