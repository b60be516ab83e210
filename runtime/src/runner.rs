//! Runs queries over events that the caller pushes.

mod kept;
mod live;
mod services;
mod team;

use std::collections::HashSet;
use std::convert::Infallible;
use std::sync::Arc;

use bdpl_engine::{
    DuplicateQuery, Engine, EngineMode, Foresight, HistoricAnswer, HistoricRequest, Limits, Observer,
    SnapshotError, StateBudget, Statics, Stats,
};
use bdpl_event::{Event, Quad, Term, Time};
use bdpl_sparql::StaticData;
use bdpl_storage::History;
pub use live::LiveRunner;
use services::Services;
pub use team::Team;

use crate::driver::{Driver, Outcome, Seen, scope_of};
use crate::query::Query;
use crate::spill::temporary_budget;

/// Runs queries over events, with static data and a history in memory.
///
/// It takes events as they come, so they should come in the order of time. Only the events of streams that some historic part
/// reads are kept.
#[derive(Debug)]
pub struct Runner {
    engine: Engine,
    queries: Vec<Query>,
    limits: Limits,
    budget: Arc<StateBudget>,
    history: History,
    services: Services,
    /// `None` is every stream.
    recorded: Option<HashSet<Term>>,
}

/// On files, every query sees all of it.
#[derive(Debug)]
struct OpenStatics(Arc<History>);

impl Statics for OpenStatics {
    fn version_before(&self, _: u64) -> u64 {
        0
    }

    fn seen_by(&self, _: Option<&Arc<str>>, _: u64) -> Arc<dyn StaticData> {
        self.0.clone()
    }
}

impl Runner {
    /// Fails if two queries have one id.
    pub fn new(queries: impl IntoIterator<Item = Query>) -> Result<Self, DuplicateQuery> {
        Self::with_limits(queries, Limits::default())
    }

    /// Like [`Runner::new`], with other limits. State that is past `state_bytes` goes to temporary files.
    pub fn with_limits(
        queries: impl IntoIterator<Item = Query>,
        limits: Limits,
    ) -> Result<Self, DuplicateQuery> {
        Self::with_mode(queries.into_iter().collect(), limits, EngineMode::default())
    }

    fn with_mode(queries: Vec<Query>, limits: Limits, mode: EngineMode) -> Result<Self, DuplicateQuery> {
        let mut engine = Engine::with_mode(limits, mode);
        let budget = temporary_budget(limits.state_bytes);
        engine.set_budget(budget.clone());
        queries.iter().zip(1..).try_for_each(|(query, rank)| engine.add_ranked(query.clone(), rank))?;
        let streams = queries
            .iter()
            .filter_map(|query| query.historic.as_ref())
            .map(|historic| historic.streams.listed());
        let recorded =
            streams.collect::<Option<Vec<_>>>().map(|lists| lists.into_iter().flatten().cloned().collect());
        let mut runner = Self {
            engine,
            queries,
            limits,
            budget,
            history: History::new(),
            services: Services::default(),
            recorded,
        };
        runner.tell_engine_of_history();
        Ok(runner)
    }

    fn tell_engine_of_history(&mut self) {
        if self.recorded.as_ref().is_some_and(HashSet::is_empty) {
            self.engine.leave_out_seen();
        }
    }

    /// Adds static data for the historic part, STATIC and REASONING, from the next event on. [`read_data`](bdpl_event::read_data) reads it.
    pub fn add_data(&mut self, quads: impl IntoIterator<Item = Quad>) {
        // While the engine shares it, it would be copied.
        self.engine.set_statics(None);
        self.history.add_static(quads);
        self.share_statics();
    }

    fn share_statics(&mut self) {
        self.engine.set_statics(Some(Arc::new(OpenStatics(Arc::new(self.history.only_static())))));
    }

    /// Lets SERVICE reach these hosts, in place of none. An endpoint that fails four times in a row suspends its query.
    #[cfg(feature = "service")]
    pub fn allow_outbound(&mut self, hosts: impl IntoIterator<Item = bdpl_net::Destination>) {
        self.services = Services::reaching(hosts.into_iter().collect());
    }

    /// Takes the next event. The work is done as the outcomes are taken; any that are left come with the next call.
    #[must_use = "the event is matched only as the outcomes are taken"]
    pub fn push(&mut self, event: Event) -> impl Iterator<Item = Outcome> {
        let time = event.time();
        self.push_arrived(event, time)
    }

    /// Like [`Runner::push`], with the time that queries with `TIME arrival` give the event in place of its own.
    #[must_use = "the event is matched only as the outcomes are taken"]
    pub fn push_arrived(&mut self, event: Event, arrival: Time) -> impl Iterator<Item = Outcome> {
        self.engine.push(event, arrival);
        std::iter::from_fn(|| self.poll())
    }

    /// Moves the clock to `time`, which fires every deadline before it. [`Time::FOREVER`] fires them all, and ends the input.
    #[must_use = "the clock moves only as the outcomes are taken"]
    pub fn advance(&mut self, time: Time) -> impl Iterator<Item = Outcome> {
        self.engine.advance(time);
        std::iter::from_fn(|| self.poll())
    }

    /// Ends the input: buffered events are seen, greedy runs end, and open windows and sessions close. No deadline fires for that.
    #[must_use = "the input ends only as the outcomes are taken"]
    pub fn finish(&mut self) -> impl Iterator<Item = Outcome> {
        self.engine.finish();
        std::iter::from_fn(|| self.poll())
    }

    /// Makes a runner with the same queries, static data and settings, which has had no event.
    pub fn afresh(&self) -> Self {
        self.with_engine(EngineMode::default())
    }

    fn with_engine(&self, mode: EngineMode) -> Self {
        let mut runner =
            Self::with_mode(self.queries.clone(), self.limits, mode).expect("the queries have run together");
        runner.history = self.history.only_static();
        runner.services = self.services.clone();
        runner.share_statics();
        runner
    }

    /// Begins a pass over events in the order of time. A greedy CONSECUTIVE is decided by a later row, so the operators above it
    /// and the queries that read it are exact only once an earlier pass has found its runs. Give the first pass the default.
    pub fn foresee(&mut self, foresight: Foresight) {
        self.engine.foresee(foresight);
    }

    /// Ends a pass. Gives what another must [foresee](Runner::foresee), unless the results of this one stand.
    pub fn foresight(&mut self) -> Option<Foresight> {
        self.engine.foresight()
    }

    /// From now on, follows the event with the id `target` for [`Runner::take_trace`], and gathers what [`Runner::diagnose`] needs if it `gathers`.
    pub fn observe(&mut self, target: Option<Term>, gathers: bool) {
        self.engine.observe((gathers || target.is_some()).then(|| Box::new(Observer::new(target, gathers))));
    }

    /// Gathering takes time, and is of no use once there is a result.
    pub fn stop_gathering(&mut self) {
        self.engine.stop_gathering();
    }

    /// What has become of the event that it follows since the last call, in plain words.
    pub fn take_trace(&mut self) -> Vec<String> {
        self.engine.observer().map(Observer::take_lines).unwrap_or_default()
    }

    /// For the query with this id, if it has had no result: which block or operator stopped everything, and why.
    pub fn diagnose(&mut self, id: &str) -> Vec<String> {
        let has_none = self.engine.query_stats(id).is_some_and(|stats| stats.results == 0);
        if has_none { self.engine.diagnose(id) } else { Vec::new() }
    }

    /// Counts what has been done, and what waits.
    pub fn stats(&self) -> Stats {
        self.engine.stats()
    }

    /// Saves the clocks and all that waits, but not the static data or the history. All outcomes must have been taken.
    pub fn save(&self) -> Result<Vec<u8>, SnapshotError> {
        self.engine.save()
    }

    /// Goes on from a state that was saved with the same queries. A query that the state lacks starts afresh.
    pub fn restore(&mut self, state: &[u8]) -> Result<(), SnapshotError> {
        let mut restored =
            Engine::with_mode(self.limits, EngineMode { keeps_ranks: true, ..self.engine.mode() });
        restored.set_budget(self.budget.clone());
        restored.adopt(state, &self.queries)?;
        restored.observe(self.engine.observe(None));
        restored.inherit_pass(&mut self.engine);
        self.engine = restored;
        for query in &self.queries {
            // Refused for each query that the state has brought.
            let _ = self.engine.add(query.clone());
        }
        self.share_statics();
        self.tell_engine_of_history();
        self.history.forget_events_from(self.engine.position() + 1);
        Ok(())
    }

    fn poll(&mut self) -> Option<Outcome> {
        let Ok(next) = self.next_outcome();
        next.map(|(outcome, _)| outcome)
    }
}

impl Driver for Runner {
    type Error = Infallible;

    fn engine(&mut self) -> &mut Engine {
        &mut self.engine
    }

    fn answer(&mut self, request: Box<HistoricRequest>) -> Result<HistoricAnswer, Infallible> {
        Ok(self.services.answer(&request, &self.history.view(scope_of(&request))))
    }

    fn record(&mut self, seen: Seen) -> Result<(), Infallible> {
        if self.recorded.as_ref().is_none_or(|streams| streams.contains(seen.event.stream())) {
            self.history.add_stamped(&seen.event, seen.number, seen.stamp);
        }
        Ok(())
    }
}
