//! Registering, trying and removing standing queries.

use std::collections::BTreeSet;
use std::sync::Arc;

use bdpl_compiler::{Diagnostic, Plan, TimeSource};
use bdpl_event::{Term, Time, vocab};
use bdpl_governance::{ADMIN, Mode, Policy, Resource};
use bdpl_runtime::authorization::{Viewer, graphs_named, needs_of};
use bdpl_runtime::{Definition, Origin, QUERIES, Query, QueryRecord, Report, StoredQuery, stored_query};
use bdpl_storage::catalog::Table;
use bdpl_storage::{Position, StreamState, WriteBatch};

use super::shown::RegisteredQuery;
use super::warnings;
use crate::context;
use crate::error::{Code, ServiceError};
use crate::ids::{check_id, fresh_number};
use crate::services::caller::{Caller, over_quota};
use crate::services::{graphs, sparql};

/// Up to this many events, a replacement catches up while the other queries wait.
const SHORT_BACKFILL: u64 = 50_000;

/// The ids of each user's queries, under the user's escaped name.
const QUERIES_BY_OWNER: Table<(String, String), ()> = Table::of_markers("query-of/", "owner of the query");

#[derive(Debug)]
pub struct Registration {
    pub text: String,
    /// It first runs over the stored events of this time or later.
    pub since: Option<Time>,
    pub uses_arrival_time: bool,
    /// Whether a cluster divides its partitions among the nodes.
    pub spreads: bool,
    /// Whether each stored event has the static data of its arrival, and not the present data.
    pub is_as_of: bool,
}

impl Registration {
    fn is_same_as(&self, old: &QueryRecord) -> bool {
        self.text == old.definition.text
            && self.uses_arrival_time == old.definition.uses_arrival_time
            && self.spreads == old.is_spread()
    }
}

/// With no id, one is made. True if the query is new.
pub fn register(
    caller: &Caller,
    id: Option<&str>,
    new: Registration,
) -> Result<(bool, RegisteredQuery), ServiceError> {
    let id = id.map_or_else(|| format!("q{:012x}", fresh_number() >> 80), str::to_owned);
    check_id(&id)?;
    let store = &caller.context.store;
    let mut plan = compile(caller, &id, &new, caller.principal.as_owner())?;
    if new.spreads && plan.options.partition.is_empty() {
        return Err(ServiceError::new(Code::BadRequest, "only a query with PARTITION BY can be spread"));
    }
    // A single server keeps the order of a query's results, and so ignores this.
    let new = Registration { spreads: new.spreads && store.is_replicated(), ..new };
    let suspended_at = find_suspended_twin(caller, &id, &new)?;
    check_not_paused(caller, &id, &new)?;

    let guard = caller.context.lock_catalog()?;
    let old = QUERIES.get(store, &id)?;
    let owner =
        old.as_ref().map_or_else(|| caller.principal.as_owner(), |old| old.value.definition.owner.clone());
    if !caller.controls(owner.as_deref()) {
        return Err(ServiceError::new(
            Code::Forbidden,
            format!("the id `{id}` is taken by another user's query"),
        ));
    }
    plan.owner = owner.as_deref().map(Arc::from);
    let plan = Arc::new(plan);
    let most = caller.settings().limits.queries;
    if old.is_none() && QUERIES.len(store) >= most {
        return Err(ServiceError::at_limit(
            Code::OverLimit,
            format!("there are {most} queries already"),
            "queries",
        ));
    }
    admit_query(caller, &plan, new.since.is_some(), old.is_none())?;
    let is_same = old.as_ref().is_some_and(|old| new.is_same_as(&old.value));
    // The same text again starts a suspended query afresh, since a backfill would only suspend it again.
    // `since` is a repair, which publishes nothing if nothing has changed.
    if !is_same || new.since.is_some() || suspended_at == old.as_ref().map(|old| old.position) {
        let is_replacement = !is_same || new.since.is_some();
        let replaced = if is_replacement { stored_query(store, &id)? } else { None };
        log_registration(caller, &plan, &new, replaced)?;
    }
    let stored = stored(caller, &id)?;
    drop(guard);

    let report = Report::registering(new.since.is_some());
    let warnings = warnings::warnings_for(caller, &plan, &new.text)?;
    Ok((old.is_none(), RegisteredQuery::new(&stored, Some(&plan), &warnings, &report)))
}

/// The position of the query with this id, if it is the same as `new` and is suspended. This waits for its worker.
fn find_suspended_twin(
    caller: &Caller,
    id: &str,
    new: &Registration,
) -> Result<Option<Position>, ServiceError> {
    let Some(old) = QUERIES.get(&caller.context.store, id)? else { return Ok(None) };
    let is_twin = new.is_same_as(&old.value) && caller.controls(old.value.definition.owner.as_deref());
    let is_suspended =
        is_twin && context::reports(&caller.context, &[id.to_owned()])?.iter().any(Report::is_suspended);
    Ok(is_suspended.then_some(old.position))
}

/// A replacement takes over where it lies in the log, and a paused query does not get there.
fn check_not_paused(caller: &Caller, id: &str, new: &Registration) -> Result<(), ServiceError> {
    let Some(old) = QUERIES.value(&caller.context.store, id)? else { return Ok(()) };
    let is_replacement =
        caller.controls(old.definition.owner.as_deref()) && (!new.is_same_as(&old) || new.since.is_some());
    match caller.context.queries.pause_of(id)?.filter(|_| is_replacement) {
        Some(reason) => Err(ServiceError::new(
            Code::Conflict,
            format!(
                "the query cannot be replaced while it is paused, which it is because {reason}. If you remove it, `since` gives the next one the events that it has not come to"
            ),
        )),
        None => Ok(()),
    }
}

fn log_registration(
    caller: &Caller,
    plan: &Query,
    new: &Registration,
    replaced: Option<StoredQuery>,
) -> Result<(), ServiceError> {
    let mut definition = Definition {
        text: new.text.clone(),
        uses_arrival_time: new.uses_arrival_time,
        since: new.since.map(|time| time.0),
        replaces: None,
        owner: plan.owner.as_deref().map(str::to_owned),
    };
    if let Some(old) = replaced {
        let start = old.start();
        let latest = Some(latest_time(caller, plan).0);
        definition.replaces = Some(Origin { start, latest, is_short: is_short(caller, plan, start.after)? });
    }
    let mut batch = record_of_registration(caller, plan);
    if let Some(owner) = &definition.owner {
        batch = batch.put(&QUERIES_BY_OWNER, &(vocab::escape(owner), plan.id.clone()), &());
    }
    Ok(caller.context.queries.register(
        &definition,
        plan,
        bdpl_runtime::Registration { is_spread: new.spreads, is_as_of: new.is_as_of },
        batch,
    )?)
}

fn record_of_registration(caller: &Caller, plan: &Plan) -> WriteBatch {
    caller.record("Registration", |record| {
        let mut record = record.with_text("query", &plan.id);
        for (_, stream) in needs_of(plan, false) {
            record = record.with("reads", stream.clone());
        }
        for stream in plan.writes().listed().into_iter().flatten() {
            record = record.with("writes", stream.clone());
        }
        record
    })
}

/// Its owner must have all that it needs, and gets the streams that it writes if no one has them.
fn admit_query(caller: &Caller, plan: &Plan, goes_back: bool, is_new: bool) -> Result<(), ServiceError> {
    let written = plan.writes().listed().unwrap_or_default().to_vec();
    written.iter().try_for_each(|stream| caller.check_not_servers(stream))?;
    let written: BTreeSet<Resource> = written.iter().map(Resource::of).collect();
    caller.spend(1)?;
    let Some(owner) = plan.owner.as_deref() else { return caller.reserve(&written) };
    if let Some(most) = caller.quota_of(&*caller.policy()?, owner).queries.filter(|_| is_new)
        && QUERIES_BY_OWNER.len_under(&caller.context.store, &vocab::escape(owner)) as u64 >= most
    {
        return Err(over_quota(owner, most, "queries"));
    }
    caller.obtain_for(owner, Mode::Notify, &written, |policy| check_reads(caller, policy, plan, goes_back))
}

pub(super) fn check_reads(
    caller: &Caller,
    policy: &Policy,
    plan: &Plan,
    goes_back: bool,
) -> Result<(), ServiceError> {
    let Some(owner) = &plan.owner else { return Ok(()) };
    needs_of(plan, goes_back).try_for_each(|(mode, stream)| policy.require(owner, mode, stream.text()))?;
    for graph in graphs_named(plan).iter().filter(|graph| !policy.allows(owner, Mode::Read, graph.text())) {
        if !graphs::present(caller, &Viewer::new(Arc::new(policy.clone()), owner.clone())).has_event(graph)? {
            policy.require(owner, Mode::Read, graph.text())?;
        }
    }
    Ok(())
}

pub fn unregister(caller: &Caller, id: &str) -> Result<(), ServiceError> {
    let _guard = caller.context.lock_catalog()?;
    let mut batch = caller.record("QueryRemoval", |record| record.with_text("query", id));
    if let Some(owner) = own_query(caller, id)?.definition.owner {
        batch = batch.delete(&QUERIES_BY_OWNER, &(vocab::escape(&owner), id.to_owned()));
    }
    Ok(caller.context.queries.remove(id, batch)?)
}

pub(crate) fn ids_of(caller: &Caller, user: &str) -> Result<Vec<String>, ServiceError> {
    let keys = QUERIES_BY_OWNER.keys_under(&caller.context.store, &vocab::escape(user))?;
    Ok(keys.into_iter().map(|(id, _)| id).collect())
}

pub(super) fn compile(
    caller: &Caller,
    id: &str,
    query: &Registration,
    owner: Option<String>,
) -> Result<Plan, ServiceError> {
    let plan = parse(caller, id, query, owner)??;
    check_endpoints(caller, &plan).map(|()| plan)
}

pub(super) fn parse(
    caller: &Caller,
    id: &str,
    query: &Registration,
    owner: Option<String>,
) -> Result<Result<Plan, Diagnostic>, ServiceError> {
    caller.enter()?;
    Ok(bdpl_compiler::compile(id, id, &query.text, caller.settings().query).map(|mut plan| {
        if query.uses_arrival_time {
            plan.time = TimeSource::Arrival;
        }
        plan.owner = owner.map(Arc::from);
        plan
    }))
}

pub(super) fn check_endpoints(caller: &Caller, plan: &Plan) -> Result<(), ServiceError> {
    plan.historic.iter().try_for_each(|historic| {
        sparql::check_services(caller, &historic.pattern, !caller.is_administrator())
    })
}

/// Another user's query is as if it were not there.
pub(super) fn own_query(caller: &Caller, id: &str) -> Result<StoredQuery, ServiceError> {
    caller.enter()?;
    let query = stored(caller, id)?;
    if caller.controls(query.definition.owner.as_deref()) { Ok(query) } else { Err(unknown(id)) }
}

fn stored(caller: &Caller, id: &str) -> Result<StoredQuery, ServiceError> {
    stored_query(&caller.context.store, id)?.ok_or_else(|| unknown(id))
}

/// Whether so few of the query's events have come after a position that the others can wait while it goes over them.
fn is_short(caller: &Caller, plan: &Plan, after: u64) -> Result<bool, ServiceError> {
    let streams = streams_read_by(caller, plan).filter(|(_, state)| state.last > after);
    let count = |(stream, _)| match caller.context.federation.is_offloaded(&stream, after) {
        true => Ok(SHORT_BACKFILL + 1),
        false => caller.context.store.count(&stream, after + 1),
    };
    Ok(streams.map(count).sum::<Result<u64, _>>()? <= SHORT_BACKFILL)
}

fn streams_read_by(caller: &Caller, plan: &Plan) -> impl Iterator<Item = (Term, StreamState)> {
    let (policy, owner) = (caller.context.policies.now(), plan.owner.as_deref().unwrap_or(ADMIN));
    let is_read =
        move |stream: &Term| plan.reads.contains(stream) && policy.allows(owner, Mode::Read, stream.text());
    caller.context.store.streams().into_iter().filter(move |(stream, _)| is_read(stream))
}

/// Where the query's clock would stand by now, at the most.
fn latest_time(caller: &Caller, plan: &Plan) -> Time {
    let latest = streams_read_by(caller, plan)
        .filter_map(|(_, state)| Some(state.times()?[1]))
        .max()
        .filter(|_| plan.time == TimeSource::Event);
    latest.unwrap_or(Time::FOREVER).min(bdpl_tasks::now())
}

fn unknown(id: &str) -> ServiceError {
    ServiceError::new(Code::NotFound, format!("there is no query `{id}`"))
}
