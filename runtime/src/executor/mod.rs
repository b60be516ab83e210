//! An executor is a worker's engine with a cursor on the log, and what it has derived since its last commit.

mod permissions;
mod prefetcher;
mod replaying;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use bdpl_compiler::{Plan, Streams, TimeSource};
use bdpl_engine::{Engine, HistoricAnswer, HistoricRequest, Notice, Provenance, Suspension};
use bdpl_event::{Event, Term};
use bdpl_storage::{Derivation, Logged, Position, Recent, WriteBatch};
use bdpl_tasks::Instant;

use crate::context::Context;
use crate::driver::{Driver, Outcome, Seen};
use crate::error::{Result, RuntimeError};
use crate::history::{Answers, HistoryReader, Viewpoint};
use crate::input::{InputBatch, InputReader, InputStep};
use crate::registry::WorkerHandle;
use crate::report::LeftOut;
use crate::tables::CURSORS;

/// How long results wait for their commit while the executor is busy, and how many may.
const COMMIT_AFTER: Duration = Duration::from_millis(20);
const COMMIT_BYTES: usize = 2 << 20;
/// One move of a clock can give any number of results. Past this size, they are committed before their cursor.
const MOST_UNCOMMITTED_BYTES: usize = 32 << 20;

pub(crate) struct Executor {
    handle: Arc<WorkerHandle>,
    pub engine: Engine,
    /// Its recent events are those whose causes lie behind the cursor, and whose own places in the log do not.
    pub history: HistoryReader,
    /// The log up to here has been dealt with.
    pub cursor: Position,
    /// What follows from the log up to here has been published already.
    pub suppressed_through: Position,
    /// Whether a release before the order of time has published that.
    pub is_upgrading: bool,
    differences: replaying::Differences,
    /// The streams whose derived events some historic part reads. `None` is all.
    recorded: Option<HashSet<Term>>,
    pub left_out: BTreeMap<String, LeftOut>,
    remote: prefetcher::Remote,
    answers: Answers,
    results: Vec<Logged>,
    result_bytes: usize,
    last_commit: Instant,
    /// The ids of queries as terms, so that their results share them.
    names: HashMap<String, Term>,
    /// The processor time of what is measured for each query by itself, such as its historic part, until the worker takes it.
    pub measured_time: HashMap<String, Duration>,
}

/// An executor while it works on what lies at one position.
struct Draining<'a> {
    executor: &'a mut Executor,
    cause: Position,
    /// In the order of arrival, history ends before this position.
    before: Position,
}

/// A match in the order of time may see all that has arrived, since its stamp tells what comes before it.
fn viewpoint_at(request: &HistoricRequest, cause: Position, before: Position) -> Viewpoint {
    Viewpoint::before(if request.until().is_some() { cause + 1 } else { before })
}

impl Executor {
    /// Its output is suppressed as far as the log says that it has committed.
    pub fn new(context: Arc<Context>, handle: Arc<WorkerHandle>) -> Result<Self> {
        let committed = CURSORS.value(&context.store, &handle.id)?;
        let answers = Answers::load(&context.store, &[handle.id])?;
        let policy = context.policies.at(0);
        let history = HistoryReader::new(context, handle.stall.clone(), policy);
        Ok(Self {
            handle,
            engine: history.new_engine(),
            history,
            cursor: 0,
            suppressed_through: committed.unwrap_or(0),
            is_upgrading: false,
            differences: replaying::Differences::default(),
            recorded: Some(HashSet::new()),
            left_out: BTreeMap::new(),
            remote: prefetcher::Remote::default(),
            answers,
            results: Vec::new(),
            result_bytes: 0,
            last_commit: Instant::now(),
            names: HashMap::new(),
            measured_time: HashMap::new(),
        })
    }

    /// Records from now on what this query's historic part reads, and says whether that is more than before.
    pub fn record_for(&mut self, plan: &Plan) -> bool {
        match (plan.history(), &mut self.recorded) {
            (Streams::Only(streams), Some(recorded)) => {
                let before = recorded.len();
                recorded.extend(streams.iter().cloned());
                recorded.len() > before
            }
            (Streams::All, recorded) => recorded.take().is_some(),
            (Streams::Only(_), None) => false,
        }
    }

    pub fn forget_recorded(&mut self) {
        self.recorded = Some(HashSet::new());
        self.history.recent = Recent::default();
    }

    /// Whether the answers that a query gets from other stores are committed.
    pub fn logs_answers(&self, id: &str) -> bool {
        self.remote.logged.contains(id)
    }

    /// Makes a derived event history, although its own place in the log is yet to come.
    pub fn remember(&mut self, event: &Event, is_named_only: bool) -> Result<()> {
        if self.recorded.as_ref().is_some_and(|streams| !streams.contains(event.stream())) {
            return Ok(());
        }
        let store = &self.history.context.store;
        // An event that was derived once before is not logged again.
        let known = self.history.retry(|| store.position_of(event.id(), event.stream()))?;
        let is_history =
            |position| position <= self.cursor && position >= store.stream(event.stream()).start_offset();
        if !known.is_some_and(is_history) {
            self.history.recent.add(event, is_named_only);
        }
        Ok(())
    }

    /// Gives the engine all that lies at the step after the cursor.
    #[inline]
    pub fn step(&mut self, reader: &InputReader, batch: &InputBatch, step: &InputStep<'_>) -> Result<()> {
        self.history.position = self.cursor;
        self.prefetch(reader, batch, step.position)?;
        if step.position <= self.suppressed_through {
            self.compare_with_log(step);
        }
        if let Some(logged) = step.event.filter(|logged| logged.derivation.is_some()) {
            self.history.recent.remove(logged.event.id());
        }
        let Self { history, engine, cursor, .. } = self;
        // Only the lookup for a retraction can fail. What is given again is then seen only once.
        history.retry(|| reader.give(step, *cursor, engine))?;
        self.drain(step.position)
    }

    /// Runs the engine until it rests. Its results follow from `cause`.
    pub fn drain(&mut self, cause: Position) -> Result<()> {
        self.engine.mute(cause <= self.suppressed_through);
        let mut draining = Draining { executor: self, cause, before: cause };
        while let Some((outcome, provenance)) = draining.next_outcome()? {
            if let Outcome::Notice { notice: Notice::Suspended(Suspension::Disk(cause)), .. } = &outcome {
                return Err(RuntimeError::of_state_files(cause));
            }
            draining.executor.take_outcome(outcome, provenance, cause);
            if draining.executor.result_bytes > MOST_UNCOMMITTED_BYTES {
                draining.executor.commit()?;
            }
        }
        Ok(())
    }

    fn take_outcome(&mut self, outcome: Outcome, provenance: Option<Box<Provenance>>, cause: Position) {
        match (outcome, provenance) {
            (Outcome::Notice { query, notice }, _) => self.count_left_out(&query.id, &notice, cause),
            (Outcome::Event { query, event }, Some(provenance)) if cause > self.suppressed_through => {
                let derivation = Derivation {
                    worker: self.handle.id.0,
                    query: self.name(&query.id),
                    cause,
                    made: Some(provenance.made),
                    key: provenance.key,
                    round: 0,
                    is_by_arrival: query.time == TimeSource::Arrival,
                };
                self.result_bytes += event.footprint();
                self.results.push(Logged::new(event, Some(derivation), query.columns().is_some()));
            }
            (Outcome::Event { query, event }, Some(provenance)) if query.time == TimeSource::Event => {
                self.differences.toggle(&query.id, &event, provenance.made);
            }
            _ => {}
        }
    }

    /// Moves the cursor, and commits if the results have waited long enough.
    pub fn move_to(&mut self, position: Position) -> Result<()> {
        let was_suppressed = self.cursor < self.suppressed_through;
        self.cursor = position;
        if position >= self.suppressed_through && (was_suppressed || self.is_upgrading) {
            self.end_suppression()?;
        }
        if self.has_uncommitted()
            && (self.result_bytes > COMMIT_BYTES || self.last_commit.elapsed() > COMMIT_AFTER)
        {
            self.commit()?;
        }
        Ok(())
    }

    /// With no results there is nothing to write, since going over the same again would give none either.
    pub fn commit(&mut self) -> Result<()> {
        let id = self.handle.id;
        if self.has_uncommitted() {
            // If a try fails after it reached the disk, the next finds its events there and leaves them out.
            self.history.retry(|| {
                let batch = WriteBatch::default().events(self.results.clone());
                let batch = self.answers.add_new_to(batch, id, self.cursor);
                self.history.context.commit(batch.put(&CURSORS, &id, &self.cursor))
            })?;
            self.answers.forget_new();
            self.results = Vec::new();
            self.result_bytes = 0;
            self.names = HashMap::new();
            self.last_commit = Instant::now();
        }
        self.handle.set_progress(self.cursor);
        Ok(())
    }

    fn has_uncommitted(&self) -> bool {
        !self.results.is_empty() || self.answers.has_new()
    }

    pub fn count_left_out(&mut self, id: &str, notice: &Notice, cause: Position) {
        let message = format!("the query {notice}");
        let left_out = self.left_out.entry(id.to_owned()).or_default();
        let is_news = left_out.last.is_none() || matches!(notice, Notice::Suspended(_));
        if is_news && cause > self.suppressed_through {
            tracing::warn!(query = id, "{}", bdpl_event::printable(&message));
        }
        left_out.count += 1;
        left_out.last = Some(message);
    }

    fn name(&mut self, id: &str) -> Term {
        if let Some(name) = self.names.get(id) {
            return name.clone();
        }
        self.names.entry(id.to_owned()).or_insert(Term::string(id)).clone()
    }
}

impl Driver for Draining<'_> {
    type Error = RuntimeError;

    fn engine(&mut self) -> &mut Engine {
        &mut self.executor.engine
    }

    fn answer(&mut self, request: Box<HistoricRequest>) -> Result<HistoricAnswer> {
        let Self { ref mut executor, cause, before } = *self;
        let is_suppressed = cause <= executor.suppressed_through;
        if is_suppressed && let Some(answer) = executor.answers.recall(&request, cause) {
            return Ok(answer);
        }
        let began = bdpl_tasks::cpu_time();
        let (answer, notice) = executor.history.answer(&request, viewpoint_at(&request, cause, before))?;
        let id = &request.query().id;
        *executor.measured_time.entry(id.clone()).or_default() += bdpl_tasks::cpu_time() - began;
        if let Some(notice) = notice {
            executor.count_left_out(id, &notice, cause);
        }
        if executor.logs_answers(id) && !is_suppressed {
            executor.answers.add(&request, cause, &answer);
        }
        Ok(answer)
    }

    #[inline]
    fn record(&mut self, seen: Seen) -> Result<()> {
        if !seen.is_derived {
            self.before = self.cause + 1;
            return Ok(());
        }
        self.executor.remember(&seen.event, seen.is_named_only)
    }
}
