//! What is told of standing queries.

use std::collections::BTreeSet;

use bdpl_compiler::{Plan, Streams};
use bdpl_event::Term;
use bdpl_governance::{ADMIN, Mode};
use bdpl_runtime::authorization::needs_of;
use bdpl_runtime::{Dependency, Placement, QUERIES, Report, placement_of, stored_query};

use super::registering::{self, Registration};
use super::shown::{
    Analysis, Check, Flow, PatternRule, QueryState, QuerySummary, RegisteredQuery, Remark, ShownQuery, Stage,
    cpu_seconds,
};
use super::warnings;
use crate::context;
use crate::error::ServiceError;
use crate::explanation::explain;
use crate::services::caller::Caller;

pub fn show(caller: &Caller, id: &str) -> Result<ShownQuery, ServiceError> {
    let registered = registering::own_query(caller, id)?;
    let report = shown_reports(caller, &[id.to_owned()])?.pop().unwrap_or_default();
    // The report tells why a stored query no longer compiles.
    let plan = registered.compile().ok();
    let (store, federation) = (&caller.context.store, &caller.context.federation);
    let mut warnings = Vec::new();
    let mut explained = String::new();
    if let Some(plan) = &plan {
        warnings = warnings::warnings_for(caller, plan, &registered.definition.text)?;
        // The partitions are the administrator's business.
        explained = match caller.is_administrator() {
            true => explain(plan, |pattern, inputs, streams| federation.explain(pattern, inputs, streams)),
            false => plan.to_string(),
        };
    }
    let head = RegisteredQuery::new(&registered, plan.as_deref(), &warnings, &report);
    let mut shown = head.in_full(registered, plan.as_deref(), &report, explained);
    shown.spread = QUERIES.value(store, id)?.is_some_and(|record| record.is_spread());
    if caller.is_administrator() {
        shown.waits_for = Some(placement(caller, id)?.other_stores().map(Dependency::to_string).collect());
    }
    Ok(shown)
}

pub fn text(caller: &Caller, id: &str) -> Result<String, ServiceError> {
    Ok(registering::own_query(caller, id)?.definition.text)
}

/// What would come of registering it under this id. Nothing changes.
pub fn check(caller: &Caller, id: &str, query: &Registration) -> Result<Check, ServiceError> {
    let plan = match registering::parse(caller, id, query, caller.principal.as_owner())? {
        Ok(plan) => plan,
        Err(error) => return Ok(Check { errors: vec![Remark::from(&error)], ..Check::default() }),
    };
    let refusal = registering::check_endpoints(caller, &plan).and_then(|()| check_registrable(caller, &plan));
    Ok(Check {
        errors: Vec::new(),
        warnings: warnings::warnings_for(caller, &plan, &query.text)?.iter().map(Remark::from).collect(),
        refusal: refusal.err().map(|refusal| refusal.detail),
        streams: Some(Flow::of(&plan)),
        rules: PatternRule::all_of(&plan, None),
        stages: Stage::all_of(&plan),
        columns: plan.columns().map(|all| all.iter().map(|name| name.as_str().to_owned()).collect()),
    })
}

/// The same, as PLAY's clients ask for it.
pub fn analyze(caller: &Caller, query: &Registration) -> Result<Analysis, ServiceError> {
    let plan = registering::compile(caller, "pattern", query, caller.principal.as_owner())?;
    let iris = |streams: &Streams| match streams.listed() {
        None => vec!["*".to_owned()],
        Some(all) => all.iter().map(Term::text).map(str::to_owned).collect(),
    };
    let historic = needs_of(&plan, false).filter(|(mode, _)| *mode == Mode::Read);
    let historic = BTreeSet::from_iter(historic.map(|(_, stream)| stream.text().to_owned()));
    let refusal = check_registrable(caller, &plan).err();
    Ok(Analysis {
        input_streams: iris(&plan.reads),
        historic_streams: historic.into_iter().collect(),
        output_streams: iris(&plan.writes()),
        allowed: refusal.is_none(),
        message: refusal.map(|refusal| refusal.detail),
        warnings: warnings::warnings_for(caller, &plan, &query.text)?
            .into_iter()
            .map(|warning| warning.message)
            .collect(),
    })
}

fn check_registrable(caller: &Caller, plan: &Plan) -> Result<(), ServiceError> {
    registering::check_reads(caller, &*caller.policy()?, plan, false)?;
    plan.writes()
        .listed()
        .into_iter()
        .flatten()
        .try_for_each(|stream| caller.check_access(Mode::Notify, stream))
}

/// The first `limit` that have `words` in their id. To tell their streams, each must be compiled.
pub fn list(
    caller: &Caller,
    words: &str,
    limit: usize,
    tells_streams: bool,
) -> Result<Vec<QuerySummary>, ServiceError> {
    let mut ids = match caller.policy()?.is_administrator(caller.name()) {
        true => QUERIES.keys(&caller.context.store)?.into_iter().map(|(id, _)| id).collect(),
        false => registering::ids_of(caller, caller.name())?,
    };
    let words = words.to_lowercase();
    ids.retain(|id| words.split_whitespace().all(|word| id.to_lowercase().contains(word)));
    ids.truncate(limit);
    let mut summaries = Vec::new();
    for (id, report) in ids.iter().zip(shown_reports(caller, &ids)?) {
        let Some(stored) = stored_query(&caller.context.store, id)? else { continue };
        let plan = tells_streams.then(|| stored.compile().ok()).flatten();
        summaries.push(QuerySummary {
            id: id.clone(),
            owner: stored.definition.owner.unwrap_or_else(|| ADMIN.to_owned()),
            state: QueryState::of(&report),
            state_bytes: report.stats.as_ref().map(|stats| stats.state_bytes),
            disk_bytes: report.stats.as_ref().map(|stats| stats.disk_bytes),
            cpu_seconds: cpu_seconds(&report),
            results: report.stats.as_ref().map(|stats| stats.results),
            last_error: report.last_error(),
            streams: plan.map(|plan| Flow::of(&plan)),
        });
    }
    Ok(summaries)
}

/// It is empty if the query has just been removed.
fn placement(caller: &Caller, id: &str) -> Result<Placement, ServiceError> {
    let store = &caller.context.store;
    let Some(record) = QUERIES.value(store, id)? else { return Ok(Placement::default()) };
    Ok(placement_of(store, id, &record)?)
}

/// What another store has answered may quote what other users' queries have asked it, so only some callers are told.
fn shown_reports(caller: &Caller, ids: &[String]) -> Result<Vec<Report>, ServiceError> {
    let mut reports = context::reports(&caller.context, ids)?;
    if caller.is_administrator() {
        return Ok(reports);
    }
    let is_anothers = |store: &Dependency| match store {
        Dependency::ServicesOf(user) => *user != **caller.name(),
        Dependency::ServiceHost(_) => true,
        Dependency::Partition(_) | Dependency::Shard(_) | Dependency::Apart(_) => false,
    };
    for (id, report) in ids.iter().zip(&mut reports) {
        if let Some(stall) = &mut report.stall
            && (!bdpl_federation::is_of_service(stall)
                || placement(caller, id)?.other_stores().any(is_anothers))
        {
            *stall = "it waits for another store, which cannot be asked now".to_owned();
        }
    }
    Ok(reports)
}
