//! Answers historic parts, from the log and from other stores: for a worker, a repair and a trial alike.

mod answers;
mod statics;

use std::cell::RefCell;
use std::collections::HashMap;
use std::sync::Arc;

pub(crate) use answers::Answers;
use bdpl_compiler::{Plan, Streams};
use bdpl_engine::{Engine, EngineMode, HistoricAnswer, HistoricRequest, Notice};
use bdpl_event::Time;
use bdpl_federation::Gatherer;
use bdpl_governance::{ADMIN, Policy};
use bdpl_sparql::algebra::endpoints;
use bdpl_sparql::{Cancellation, Fault};
use bdpl_storage::{Moment, Position, Recent, Scope};
use statics::StoredStatics;

use crate::authorization::{QueryPolicy, Viewer};
use crate::context::Context;
use crate::driver::scope_of;
use crate::error::{Result, RuntimeError};
use crate::registry::Stall;
use crate::tables::QUERIES;

pub(crate) struct HistoryReader {
    pub context: Arc<Context>,
    pub stall: Stall,
    /// It ends the waiting for another store.
    pub cancellation: Cancellation,
    /// A standing query waits for a store that fails. A trial does not.
    pub is_trial: bool,
    /// The queries were in force at this position.
    pub position: Position,
    /// The derived events that are history, although the log does not have them, or only further on.
    pub recent: Recent,
    policy: Arc<Policy>,
    /// By owner.
    viewers: RefCell<HashMap<Option<Arc<str>>, Arc<Viewer>>>,
    gatherer: Option<Gatherer>,
    /// The look-ahead has been halved so often, because too much was fetched.
    halvings: u32,
}

/// From where in the log one match sees the history.
#[derive(Clone, Copy)]
pub(crate) struct Viewpoint {
    pub before: Position,
    /// The streams' start offsets count as they were at this position.
    pub start_offsets_at: Position,
    /// The query's own results in the log are left out, if they were made at this time or later.
    pub own_from: Time,
}

/// A request that a match will make.
pub(crate) type Foreseen = (HistoricRequest, Viewpoint);

impl Viewpoint {
    pub fn before(before: Position) -> Self {
        Self { before, start_offsets_at: before, own_from: Time::FOREVER }
    }
}

fn has_service(plan: &Plan) -> bool {
    plan.historic.as_ref().is_some_and(|historic| endpoints(&historic.pattern).next().is_some())
}

impl HistoryReader {
    pub fn new(context: Arc<Context>, stall: Stall, policy: Arc<Policy>) -> Self {
        Self {
            cancellation: context.cancellation.clone(),
            context,
            stall,
            is_trial: false,
            position: 0,
            recent: Recent::default(),
            policy,
            viewers: RefCell::default(),
            gatherer: None,
            halvings: 0,
        }
    }

    /// Makes an engine with no query, under this reader's policy.
    pub fn new_engine(&self) -> Engine {
        let mode =
            EngineMode { waits: true, has_log: true, publishes_rows: !self.is_trial, keeps_ranks: true };
        let mut engine = Engine::with_mode(self.context.settings.engine, mode);
        engine.set_budget(self.context.budget.clone());
        self.authorize(&mut engine);
        engine
    }

    /// Holds an engine's queries to this reader's policy.
    pub fn authorize(&self, engine: &mut Engine) {
        engine.set_authorizer(Arc::new(QueryPolicy(self.policy.clone(), self.context.new_streams.clone())));
        engine.set_statics(Some(Arc::new(StoredStatics {
            store: self.context.store.clone(),
            policy: self.policy.clone(),
        })));
    }

    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Gives the policy before.
    pub fn set_policy(&mut self, policy: Arc<Policy>) -> Arc<Policy> {
        self.viewers.get_mut().clear();
        std::mem::replace(&mut self.policy, policy)
    }

    pub fn asks_other_store(&self, plan: &Plan) -> bool {
        let has_partitions =
            |streams: &Streams| !self.context.federation.partitions_for(streams.listed()).is_empty();
        has_service(plan) || plan.historic.as_ref().is_some_and(|historic| has_partitions(&historic.streams))
    }

    /// Whether the same question may get another answer later.
    pub fn may_change(&self, plan: &Plan) -> bool {
        let is_foreign = |streams: &Streams| self.context.federation.reads_foreign(streams.listed());
        has_service(plan) || plan.historic.as_ref().is_some_and(|historic| is_foreign(&historic.streams))
    }

    /// For how many matches the historic parts are to be [fetched](HistoryReader::prefetch) together.
    pub fn look_ahead(&self) -> usize {
        (self.context.settings.look_ahead >> self.halvings).max(1)
    }

    /// Lets go of what was fetched, which keeps it from being deleted or moved.
    pub fn release_fetched(&mut self) {
        self.gatherer = None;
    }

    pub fn retry<T, E: Into<RuntimeError>>(&self, mut work: impl FnMut() -> Result<T, E>) -> Result<T> {
        if self.is_trial { work().map_err(Into::into) } else { self.context.retry(&self.stall, work) }
    }

    /// Fetches at once what these matches will ask for. None of them sees the log past `horizon`.
    pub fn prefetch(&mut self, mut foreseen: Vec<Foreseen>, horizon: Position) -> Result<()> {
        self.gatherer = None;
        if foreseen.len() < 2 {
            return Ok(());
        }
        let fetched = self.retry(|| {
            foreseen.retain(|(request, _)| !self.is_removed(request.query()));
            let mut gatherer = self.new_gatherer(horizon);
            let mut lacking = Vec::from_iter(&foreseen);
            let mut is_first = true;
            let round = |gatherer: &Gatherer| {
                let lacks = |(request, viewpoint): &&Foreseen| {
                    gatherer.lacks_for(|| self.evaluate(gatherer, request, *viewpoint))
                };
                // Most rounds after the first only confirm. What a sample overlooks is fetched when its match comes.
                if std::mem::take(&mut is_first) || sample(&lacking).any(lacks) {
                    lacking.retain(lacks);
                }
            };
            Ok::<_, Fault>(passing(gatherer.solve(&self.cancellation, round))?.map(|()| gatherer))
        })?;
        self.halvings = match fetched {
            Err(Fault::TooMuchFetched(_)) => (self.halvings + 3).min(20),
            _ => self.halvings.saturating_sub(1),
        };
        // Any other fault is of one match, and shows when that comes.
        self.gatherer = fetched.ok();
        Ok(())
    }

    /// Also gives what the query's owner must be told, if the match is left out.
    pub fn answer(
        &mut self,
        request: &HistoricRequest,
        viewpoint: Viewpoint,
    ) -> Result<(HistoricAnswer, Option<Notice>)> {
        let is_batched = self.context.settings.look_ahead > 1;
        let horizon = viewpoint.before.saturating_sub(1);
        let mut kept = self.gatherer.take().filter(|gatherer| is_batched && gatherer.horizon() >= horizon);
        let mut tries = 0;
        let mut unanswered = None;
        let answer = self.retry(|| {
            tries += 1;
            loop {
                if tries > 1 && self.is_removed(request.query()) {
                    return Ok(request.answer(Vec::new()));
                }
                let is_new = kept.is_none();
                let mut gatherer =
                    kept.take().unwrap_or_else(|| self.new_gatherer(horizon.max(self.context.store.end())));
                match passing(
                    gatherer
                        .solve(&self.cancellation, |gatherer| self.evaluate(gatherer, request, viewpoint)),
                )? {
                    Ok(answer) => {
                        kept = Some(gatherer);
                        return answer;
                    }
                    // What other matches have fetched must not count against this one.
                    Err(Fault::TooMuchFetched(_)) if !is_new => {}
                    // One publisher's odd value must not end the query.
                    Err(Fault::Unanswerable(cause)) if !self.is_trial => {
                        unanswered = Some(Notice::Unanswered(cause));
                        return Ok(request.answer(Vec::new()));
                    }
                    Err(fault) => return Ok(request.give_up(fault)),
                }
            }
        })?;
        self.gatherer = kept;
        Ok((answer, unanswered))
    }

    fn new_gatherer(&self, horizon: Position) -> Gatherer {
        self.context.federation.gatherer(horizon, self.context.settings.fetched_bytes)
    }

    fn viewer_for(&self, plan: &Plan) -> Arc<Viewer> {
        let new =
            || Arc::new(Viewer::new(self.policy.clone(), plan.owner.clone().unwrap_or_else(|| ADMIN.into())));
        self.viewers.borrow_mut().entry(plan.owner.clone()).or_insert_with(new).clone()
    }

    fn evaluate(
        &self,
        gatherer: &Gatherer,
        request: &HistoricRequest,
        viewpoint: Viewpoint,
    ) -> Result<HistoricAnswer, Fault> {
        let Viewpoint { before, start_offsets_at, own_from } = viewpoint;
        let plan = request.query();
        let lookups = plan.historic.iter().flat_map(|historic| &historic.lookups);
        let named = lookups.filter_map(|(streams, _)| streams.listed()).flatten();
        let viewer = self.viewer_for(plan);
        let moment = Moment {
            authorizer: Some(&*viewer),
            start_offsets_at: Some(start_offsets_at),
            named: Some(named.cloned().collect()),
            recent: Some(&self.recent),
            without_results: Some((&plan.id, own_from)),
            ..Moment::default()
        };
        let scope = Scope { before, statics_before: Some(request.statics_before()), ..scope_of(request) };
        request.evaluate(&gatherer.source(viewer.narrow(scope), moment))
    }

    /// Whether a query that waits for a store has been removed further on in the log. It must not hold up the rest.
    fn is_removed(&self, plan: &Plan) -> bool {
        if self.is_trial || self.stall.lock().is_none() {
            return false;
        }
        match QUERIES.get(&self.context.store, &plan.id) {
            Ok(None) => true,
            Ok(Some(row)) => row.position > self.position && row.value.definition.replaces.is_none(),
            // The worker stops when it comes to that entry.
            Err(_) => false,
        }
    }
}

/// The first 64, and about one in eight of the rest, at no fixed distance.
fn sample<T>(items: &[T]) -> impl Iterator<Item = &T> {
    (0_u32..)
        .zip(items)
        .filter(|(at, _)| *at < 64 || at.wrapping_mul(0x9E37_79B9) >> 29 == 0)
        .map(|(_, item)| item)
}

/// Puts a fault that may pass outside, and one that would come again inside.
fn passing<T>(outcome: Result<T, Fault>) -> Result<Result<T, Fault>, Fault> {
    match outcome {
        Err(fault @ (Fault::Store(_) | Fault::Remote(_) | Fault::Cancelled)) => Err(fault),
        other => Ok(other),
    }
}
