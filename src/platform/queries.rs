//! Registering, showing, trying and removing standing queries.

use std::sync::Arc;

use bdpl::{EventFormat, EventWriter, Outcome, Plan, Time, vocab};
use bdpl_compiler::{Operator, Streams, TimeSource};
use bdpl_sparql::Cancellation;
use serde_json::{Value, json};

use super::dispatcher::{self, Definition, Origin, QUERIES, Registered, Report};
use super::graph_events::GRAPH_CHANGES;
use super::results::{Answer, Buffer, Offer, RowWriter, cannot_write};
use super::{Code, Mode, Problem, Session, check_id, fresh_number, lock};

/// Up to this many events, a replacement goes over all since the first query began, while the others wait.
const SHORT_REFILL: u64 = 50_000;

#[derive(Debug)]
pub struct Registration {
    pub text: String,
    /// It first runs over the stored events of this time or later.
    pub since: Option<Time>,
    pub uses_arrival_time: bool,
}

#[derive(Debug)]
pub struct Trial {
    pub query: Registration,
    pub until: Option<Time>,
    pub cancellation: Cancellation,
}

impl Session {
    /// With no id, one is made. True if the query is new.
    pub fn register(&self, id: Option<&str>, new: Registration) -> Result<(bool, Value), Problem> {
        let id = id.map_or_else(|| format!("q{:012x}", fresh_number() >> 80), str::to_owned);
        check_id(&id)?;
        let plan = Arc::new(self.compile(&id, &new)?);
        self.require_of(Mode::Notify, &plan.writes())?;
        if plan.writes() == Streams::Only(vec![GRAPH_CHANGES.clone()]) {
            return Err(Problem::new(Code::Forbidden, "only the server publishes to GraphChanges"));
        }

        let (store, most) = (&self.platform.store, self.settings().limits.queries);
        let alone = lock(&self.platform.changing_notes);
        let old = self.registered(&id).ok();
        if old.is_none() && store.note_count(QUERIES) >= most {
            return Err(Problem::at_limit(
                Code::OverLimit,
                format!("there are {most} queries already"),
                "queries",
            ));
        }
        let Registration { text, since, uses_arrival_time } = new;
        let mut definition =
            Definition { text, uses_arrival_time, since: since.map(|time| time.0), replaces: None };
        let is_same = old.as_ref().is_some_and(|old| {
            let old = &old.definition;
            (&old.text, old.uses_arrival_time) == (&definition.text, uses_arrival_time)
                && (since.is_none() || definition.since == old.since)
        });
        let is_suspended =
            || self.platform.dispatcher.reports(vec![id.clone()]).iter().any(Report::is_suspended);
        // The same text again starts a suspended query afresh, since a refill would only suspend it again.
        if !is_same || is_suspended() {
            if let Some(old) = old.as_ref().filter(|_| since.is_none() && !is_same) {
                let (start, latest) = (old.start(), Some(self.latest_time(&plan).0));
                definition.replaces =
                    Some(Origin { start, latest, is_short: self.is_short(&plan, start.after)? });
            }
            self.platform.dispatcher.define(&id, Some((&definition, &plan)))?;
        }
        drop(alone);
        let report = Report::registering(since.is_some() && !is_same);
        Ok((old.is_none(), describe(&self.registered(&id)?, &plan, &report, false)))
    }

    pub fn unregister(&self, id: &str) -> Result<(), Problem> {
        let _alone = lock(&self.platform.changing_notes);
        self.require(Mode::Write, format_args!("the query {id}"))?;
        self.registered(id)?;
        self.platform.dispatcher.define(id, None)
    }

    pub fn standing_query(&self, id: &str) -> Result<Value, Problem> {
        self.require(Mode::Read, format_args!("the query {id}"))?;
        let registered = self.registered(id)?;
        let report = self.platform.dispatcher.reports(vec![id.to_owned()]).pop().unwrap_or_default();
        let plan = registered.compile()?;
        let mut described = describe(&registered, &plan, &report, true);
        let sent = super::explain(&plan, |pattern, inputs, streams| {
            self.platform.federation.explain(pattern, inputs, streams)
        });
        (described["plan"], described["waits_for"]) =
            (json!(sent), json!(dispatcher::stores_of(&self.platform.store, id)));
        Ok(described)
    }

    pub fn standing_queries(&self) -> Result<Vec<Value>, Problem> {
        self.require(Mode::Read, "the queries")?;
        let ids: Vec<String> = self.platform.store.notes(QUERIES).into_iter().map(|note| note.0).collect();
        let reports = self.platform.dispatcher.reports(ids.clone());
        let brief = |(id, report): (&String, &Report)| {
            let results = report.stats.as_ref().map(|stats| stats.results);
            json!({ "id": id, "state": report.state(), "results": results, "last_error": report.last_error() })
        };
        Ok(ids.iter().zip(&reports).map(brief).collect())
    }

    /// Runs a query over the stored events. Nothing is published.
    pub fn try_query(&self, trial: &Trial, offer: &Offer) -> Result<Answer, Problem> {
        let (plan, most) =
            (Arc::new(self.compile("try", &trial.query)?), self.settings().limits.sparql_result_bytes);
        self.require_of(Mode::Read, &plan.reads)?;
        let run = |take: &mut dyn FnMut(Outcome) -> bool| {
            dispatcher::try_out(&self.platform.dispatcher.shared(), &plan, trial, take)
        };
        if let Some(columns) = plan.columns() {
            let mut writer = RowWriter::new(offer, columns, most)?;
            run(&mut |outcome| {
                if let Outcome::Row { values, .. } = outcome { writer.write(&values) } else { true }
            })?;
            return writer.finish();
        }
        let format = offer.event_format(EventFormat::NQuads)?;
        let prefixes = plan.dialect.prefixes.iter().map(|(name, iri)| (name.as_str(), iri.as_str()));
        let (mut writer, mut buffer) = (EventWriter::new(format, prefixes), Buffer::new(most));
        run(&mut |outcome| match outcome {
            Outcome::Event { event, .. } => writer.write(&event, &mut buffer).is_ok() && !buffer.is_full(),
            _ => true,
        })?;
        writer.finish(&mut buffer).map_err(cannot_write)?;
        buffer.into_answer(format.media_type())
    }

    /// It needs leave for all that the query reads.
    fn compile(&self, id: &str, query: &Registration) -> Result<Plan, Problem> {
        self.enter()?;
        let mut plan = bdpl_compiler::compile(id, id, &query.text, self.settings().query)?;
        if query.uses_arrival_time {
            plan.time = TimeSource::Arrival;
        }
        self.require_of(if query.since.is_some() { Mode::Read } else { Mode::Subscribe }, &plan.reads)?;
        plan.historic.iter().try_for_each(|historic| self.require_of(Mode::Read, &historic.streams))?;
        plan.historic.iter().try_for_each(|historic| self.check_services(&historic.pattern))?;
        Ok(plan)
    }

    fn require_of(&self, mode: Mode, streams: &Streams) -> Result<(), Problem> {
        match streams {
            Streams::All => self.require(mode, streams),
            Streams::Only(streams) => streams.iter().try_for_each(|stream| self.require(mode, stream)),
        }
    }

    fn registered(&self, id: &str) -> Result<Registered, Problem> {
        let unknown = || Problem::new(Code::NotFound, format!("there is no query `{id}`"));
        let (position, note) = self.platform.store.note(&format!("{QUERIES}{id}")).ok_or_else(unknown)?;
        Registered::new(id, position, &note)
    }

    /// Whether so few of the query's events have come after a position that the others can wait while it goes over them.
    fn is_short(&self, plan: &Plan, after: u64) -> Result<bool, Problem> {
        let streams = self
            .platform
            .store
            .streams()
            .into_iter()
            .filter(|(stream, state)| state.last > after && plan.reads.contains(stream));
        let count = |(stream, _)| match self.platform.federation.is_away(&stream, after) {
            true => Ok(SHORT_REFILL + 1),
            false => self.platform.store.count(&stream, after + 1),
        };
        Ok(streams.map(count).sum::<Result<u64, _>>()? <= SHORT_REFILL)
    }

    /// Where the query's clock would stand by now, at the most.
    fn latest_time(&self, plan: &Plan) -> Time {
        let streams =
            self.platform.store.streams().into_iter().filter(|(stream, _)| plan.reads.contains(stream));
        let latest = streams
            .filter_map(|(_, state)| Some(state.times()?[1]))
            .max()
            .filter(|_| plan.time == TimeSource::Event);
        latest.unwrap_or(Time::FOREVER).min(bdpl_storage::now())
    }
}

fn describe(registered: &Registered, plan: &Plan, report: &Report, is_in_full: bool) -> Value {
    let names = |streams: &Streams| match streams {
        Streams::All => json!("*"),
        Streams::Only(streams) => streams.iter().map(vocab::name_of_stream).collect(),
    };
    let warning = |warning: &bdpl::Diagnostic| json!({ "line": warning.place.line, "column": warning.place.column, "message": warning.message });
    let mut described = json!({
        "id": registered.id, "state": report.state(), "position": registered.position, "reads": names(&plan.reads),
        "writes": names(&plan.writes()), "warnings": plan.warnings.iter().map(warning).collect::<Vec<_>>(),
    });
    if let (true, Value::Object(fields)) = (is_in_full, &mut described) {
        let stats = report.stats.as_ref();
        let rules = stats.iter().flat_map(|stats| plan.nodes.iter().zip(&stats.rules)).enumerate().map(|(number, (node, rule))| {
            json!({ "rule": format!("r{}", number + 1), "operator": operator_name(&node.operator), "matches": rule.matches, "waiting": rule.waiting })
        });
        let more = json!({
            "since": registered.definition.since.map(|time| Time(time).to_string()), "lag": report.lag,
            "clock": stats.and_then(|stats| Some(stats.clock?.to_string())), "results": stats.map(|stats| stats.results),
            "late": stats.map(|stats| stats.late), "left_out": report.left_out.count, "state_bytes": stats.map(|stats| stats.state_bytes),
            "last_error": report.last_error(), "rules": rules.collect::<Vec<_>>(), "text": registered.definition.text,
        });
        fields.extend(more.as_object().cloned().unwrap_or_default());
    }
    described
}

fn operator_name(operator: &Operator) -> String {
    match operator {
        Operator::Block(_) => "EVENT".to_owned(),
        Operator::Pair { pairing, .. } => pairing.to_string(),
        Operator::Or(_) => "OR".to_owned(),
        Operator::Absence { .. } | Operator::Unpreceded { .. } => "NOT".to_owned(),
    }
}
