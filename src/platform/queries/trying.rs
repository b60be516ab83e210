//! Runs a query over the stored events. Nothing is published.

use std::sync::Arc;

use bdpl::{EventFormat, Outcome, OutputFormat, Query, Time, Writer};
use bdpl_compiler::Operator;
use bdpl_engine::{NO_EVENT_ON, Observer, unknown_stream};
use bdpl_sparql::Cancellation;

use super::Registration;
use super::shown::{PatternRule, Trace};
use crate::platform::results::{Answer, Buffer, Offer, RowWriter, cannot_write};
use crate::platform::{Problem, Session, dispatcher};

#[derive(Debug)]
pub struct Trial {
    pub query: Registration,
    pub until: Option<Time>,
    /// It ends with this many results.
    pub limit: u64,
    pub cancellation: Cancellation,
}

impl Session {
    pub fn try_query(&self, trial: &Trial, offer: &Offer) -> Result<Answer, Problem> {
        let (plan, most) = (self.plan_for(trial)?, self.settings().limits.sparql_result_bytes);
        let run = |take: &mut dyn FnMut(Outcome) -> bool| {
            let mut count = 0;
            let take = &mut |outcome| {
                count += 1;
                take(outcome) && count < trial.limit
            };
            dispatcher::try_out(&self.platform.dispatcher.shared(), &plan, trial, None, take).map(drop)
        };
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
    pub fn trace_query(&self, trial: &Trial, id: &str, offer: &Offer) -> Result<Answer, Problem> {
        let (plan, mut results) = (self.plan_for(trial)?, 0_u64);
        let target = (id != "why").then(|| plan.event_named(id));
        let (observer, shared) = (Observer::new(target.clone(), true), self.platform.dispatcher.shared());
        let mut engine = dispatcher::try_out(&shared, &plan, trial, Some(observer), &mut |_| {
            results += 1;
            results < trial.limit
        })?;
        let mut lines = engine.observer().map(Observer::take_lines).unwrap_or_default();
        if let Some(target) = target.filter(|_| lines.is_empty()) {
            lines.push(format!("the streams that the query reads have no event {target} in this time"));
        }
        if results == 0 {
            lines.push("the query gave no result".to_owned());
            lines.extend(
                self.causes(&plan, trial, engine.diagnose(&plan.id))?.iter().map(|line| format!("  {line}")),
            );
        } else {
            lines.push(format!("the query gave {results} result{}", if results == 1 { "" } else { "s" }));
        }
        if matches!(
            offer.choose(&[(false, &["text/plain"][..]), (true, &["application/json", "json"])]),
            Ok(true)
        ) {
            let rules = PatternRule::all_of(&plan, engine.query_stats(&plan.id).as_ref());
            return Ok(Answer::json(&Trace { lines, results, rules }));
        }
        Ok(Answer { media_type: "text/plain", body: (lines.join("\n") + "\n").into() })
    }

    /// Adds what the engine cannot know, since it is given only the events that the query reads.
    fn causes(&self, plan: &Query, trial: &Trial, mut causes: Vec<String>) -> Result<Vec<String>, Problem> {
        let streams = self.stream_names()?;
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
        causes.extend(reads_statics.then(|| {
            "a trial sees the static data as it was at each event, so not what was loaded later".to_owned()
        }));
        Ok(causes)
    }

    fn plan_for(&self, trial: &Trial) -> Result<Query, Problem> {
        let plan = Arc::new(self.compile("try", &trial.query, self.caller.as_owner())?);
        self.check_reads(&*self.policy()?, &plan, true).map(|()| plan)
    }
}
