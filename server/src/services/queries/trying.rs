//! Runs a query over the stored events. Nothing is published.

use std::sync::Arc;

use bdpl_compiler::Operator;
use bdpl_engine::{Engine, NO_EVENT_ON, Observer, unknown_stream};
use bdpl_event::{EventFormat, Time};
use bdpl_runtime::{Outcome, Query, TrialRange};
use bdpl_sparql::Cancellation;
use bdpl_tables::{OutputFormat, Writer};

use super::registering::{self, Registration};
use super::shown::{PatternRule, Trace};
use crate::answer::{Answer, Buffer, Offer, RowWriter, cannot_write};
use crate::error::ServiceError;
use crate::services::caller::Caller;
use crate::services::streams;

#[derive(Debug)]
pub struct Trial {
    pub query: Registration,
    pub until: Option<Time>,
    /// It ends with this many results.
    pub limit: u64,
    pub cancellation: Cancellation,
}

/// What came of a trial, beside its results.
struct Ran {
    engine: Engine,
    results: u64,
    warning: Option<String>,
}

/// Gives the results, and a warning if any were left out.
pub fn try_query(
    caller: &Caller,
    trial: &Trial,
    offer: &Offer,
) -> Result<(Answer, Option<String>), ServiceError> {
    let plan = plan_for(caller, trial)?;
    let mut warning = None;
    let answer = write_results(caller, &plan, offer, |take| {
        warning = run_trial(caller, &plan, trial, None, take)?.warning;
        Ok(())
    })?;
    Ok((answer, warning))
}

fn run_trial(
    caller: &Caller,
    plan: &Query,
    trial: &Trial,
    observer: Option<Observer>,
    take: &mut dyn FnMut(Outcome) -> bool,
) -> Result<Ran, ServiceError> {
    let mut results = 0;
    let mut notices = Vec::new();
    let mut count = |outcome| match outcome {
        Outcome::Notice { notice, .. } => {
            notices.push(notice);
            true
        }
        result => {
            results += 1;
            take(result) && results < trial.limit
        }
    };
    let range = TrialRange { since: trial.query.since, until: trial.until, is_as_of: trial.query.is_as_of };
    let engine = caller.context.queries.try_query(plan, range, &trial.cancellation, observer, &mut count)?;
    let warning = match &notices[..] {
        [] => None,
        [only] => Some(format!("the query {only}")),
        [first, others @ ..] => Some(format!("the query {first}, and left out {} more", others.len())),
    };
    Ok(Ran { engine, results, warning })
}

fn write_results(
    caller: &Caller,
    plan: &Query,
    offer: &Offer,
    run: impl FnOnce(&mut dyn FnMut(Outcome) -> bool) -> Result<(), ServiceError>,
) -> Result<Answer, ServiceError> {
    let most = caller.settings().limits.sparql_result_bytes;
    if let Some(columns) = plan.columns() {
        let mut writer = RowWriter::new(offer, columns, most)?;
        run(&mut |outcome| {
            if let Outcome::Row { values, .. } = outcome { writer.write(&values) } else { true }
        })?;
        return writer.finish();
    }
    let format = offer.event_format(OutputFormat::Rdf(EventFormat::NQuads))?;
    let prefixes = plan.dialect.prefixes.iter().map(|(name, iri)| (name.as_str(), iri.as_str()));
    let (mut writer, mut buffer) = (Writer::new(format, prefixes), Buffer::new(most));
    // CSV's header has the columns of all, so its events are held until the end.
    let (mut held, mut held_bytes) = (Vec::new(), 0);
    run(&mut |outcome| match outcome {
        Outcome::Event { event, .. } if matches!(format, OutputFormat::Csv { .. }) => {
            held_bytes += event.text_len();
            writer.expect(held.push_mut(event));
            held_bytes <= 4 * most
        }
        Outcome::Event { event, .. } => writer.write(&event, &mut buffer).is_ok() && !buffer.is_full(),
        _ => true,
    })?;
    if held_bytes > 4 * most {
        return Err(buffer.too_large());
    }
    held.iter()
        .try_for_each(|event| writer.write(event, &mut buffer))
        .and_then(|()| writer.finish(&mut buffer))
        .map_err(cannot_write)?;
    buffer.into_answer(format.media_type())
}

/// Says in words what becomes of the event `id` and, if there is no result, what stopped everything. With `why`, it says just that.
pub fn trace(caller: &Caller, trial: &Trial, id: &str, offer: &Offer) -> Result<Answer, ServiceError> {
    let plan = plan_for(caller, trial)?;
    let target = (id != "why").then(|| plan.event_named(id));
    let observer = Observer::new(target.clone(), true);
    let Ran { mut engine, results, warning } =
        run_trial(caller, &plan, trial, Some(observer), &mut |_| true)?;
    let mut lines = engine.observer().map(Observer::take_lines).unwrap_or_default();
    if let Some(target) = target.filter(|_| lines.is_empty()) {
        lines.push(format!("the streams that the query reads have no event {target} in this time"));
    }
    lines.extend(warning.clone());
    if results == 0 {
        lines.push("the query gave no result".to_owned());
        lines.extend(
            causes(caller, &plan, trial, engine.diagnose(&plan.id))?.iter().map(|line| format!("  {line}")),
        );
    } else {
        lines.push(format!("the query gave {results} result{}", if results == 1 { "" } else { "s" }));
    }
    if matches!(
        offer.choose(&[(false, &["text/plain"][..]), (true, &["application/json", "json"])]),
        Ok(true)
    ) {
        let rules = PatternRule::all_of(&plan, engine.query_stats(&plan.id).as_ref());
        return Ok(Answer::json(&Trace { lines, results, warning, rules }));
    }
    Ok(Answer { media_type: "text/plain", body: (lines.join("\n") + "\n").into() })
}

/// Adds what the engine cannot know, since it is given only the events that the query reads.
fn causes(
    caller: &Caller,
    plan: &Query,
    trial: &Trial,
    mut causes: Vec<String>,
) -> Result<Vec<String>, ServiceError> {
    let streams = streams::names(caller)?;
    let unknown = plan.nodes.iter().enumerate().find_map(|(id, node)| match &node.operator {
        Operator::Block(block) if plan.forbidding(id).next().is_none() => {
            unknown_stream(&block.streams, streams.iter())
        }
        _ => None,
    });
    let is_limited = trial.query.since.is_some() || trial.until.is_some_and(|time| time < Time::FOREVER);
    for cause in causes.iter_mut().filter(|cause| cause.trim_start().starts_with(NO_EVENT_ON)) {
        match &unknown {
            Some(unknown) => *cause = format!("  {unknown}"),
            None if is_limited => cause.push_str(", between `since` and `until`"),
            None => {}
        }
    }
    let reads_statics = plan.reads_statics || causes.iter().any(|cause| cause.contains("static data"));
    causes.extend((reads_statics && trial.query.is_as_of).then(|| {
        "with `static=as-of`, a trial sees the static data as it was at each event, so not what was loaded later".to_owned()
    }));
    Ok(causes)
}

fn plan_for(caller: &Caller, trial: &Trial) -> Result<Query, ServiceError> {
    let plan = Arc::new(registering::compile(caller, "try", &trial.query, caller.principal.as_owner())?);
    registering::check_reads(caller, &*caller.policy()?, &plan, true).map(|()| plan)
}
