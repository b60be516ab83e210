//! What is told of standing queries.

use std::collections::BTreeSet;

use bdpl::{Diagnostic, Plan, Term, Time, vocab};
use bdpl_compiler::Streams;
use bdpl_governance::{ADMIN, Mode};
use serde_json::{Value, json};

use super::Registration;
use crate::platform::access::needs_of;
use crate::platform::dispatcher::{self, QUERIES, Registered, Report};
use crate::platform::{Problem, Session, explain};

impl Session {
    pub fn standing_query(&self, id: &str) -> Result<Value, Problem> {
        let registered = self.own_query(id)?;
        let (report, plan) =
            (self.reports(&[id.to_owned()]).pop().unwrap_or_default(), registered.compile()?);
        let mut described = describe(
            &registered,
            &plan,
            &self.warnings_for(&plan, &registered.definition.text)?,
            &report,
            true,
        );
        // The partitions are the administrator's business.
        if !self.is_administrator() {
            described["plan"] = json!(plan.to_string());
            return Ok(described);
        }
        let sent = explain(&plan, |pattern, inputs, streams| {
            self.platform.federation.explain(pattern, inputs, streams)
        });
        (described["plan"], described["waits_for"]) =
            (json!(sent), json!(dispatcher::stores_of(&self.platform.store, id)));
        Ok(described)
    }

    pub fn query_text(&self, id: &str) -> Result<String, Problem> {
        Ok(self.own_query(id)?.definition.text)
    }

    /// What a query would read and write, and whether the caller could register it. Nothing changes.
    pub fn analyze(&self, query: &Registration) -> Result<Value, Problem> {
        let plan = self.compile("pattern", query, self.caller.as_owner())?;
        let iris = |streams: &Streams| {
            streams.listed().map_or(json!(["*"]), |all| all.iter().map(Term::text).collect())
        };
        let historic = BTreeSet::from_iter(
            needs_of(&plan, false).filter(|(mode, _)| *mode == Mode::Read).map(|(_, stream)| stream.text()),
        );
        let written = plan.writes();
        let refusal = self.check_reads(&*self.policy()?, &plan, false).and_then(|()| {
            written
                .listed()
                .into_iter()
                .flatten()
                .try_for_each(|stream| self.check_access(Mode::Notify, stream))
        });
        Ok(json!({
            "input_streams": iris(&plan.reads), "historic_streams": historic, "output_streams": iris(&written),
            "allowed": refusal.is_ok(), "message": refusal.err().map(|refusal| refusal.detail),
            "warnings": self.warnings_for(&plan, &query.text)?.iter().map(|warning| warning.message.as_str()).collect::<Vec<_>>(),
        }))
    }

    pub fn standing_queries(&self) -> Result<Vec<Value>, Problem> {
        let ids = match self.policy()?.is_administrator(&self.caller.name) {
            true => self.platform.store.notes(QUERIES).into_iter().map(|note| note.0).collect(),
            false => self.queries_of(&self.caller.name),
        };
        let brief = |(id, report): (&String, Report)| {
            let (owner, results) = (
                self.registered(id).ok()?.definition.owner,
                report.stats.as_ref().map(|stats| stats.results),
            );
            Some(
                json!({ "id": id, "owner": owner.as_deref().unwrap_or(ADMIN), "state": report.state(), "results": results, "last_error": report.last_error() }),
            )
        };
        Ok(ids.iter().zip(self.reports(&ids)).filter_map(brief).collect())
    }

    /// What another store has answered may quote what other users' queries have asked it.
    fn reports(&self, ids: &[String]) -> Vec<Report> {
        let mut reports = self.platform.dispatcher.reports(ids.to_vec());
        if !self.is_administrator() {
            for (id, stall) in
                ids.iter().zip(&mut reports).filter_map(|(id, report)| Some((id, report.stall.as_mut()?)))
            {
                let stores = dispatcher::stores_of(&self.platform.store, id);
                if !(bdpl_federation::is_of_service(stall)
                    && dispatcher::has_only_services_of(&stores, &self.caller.name))
                {
                    *stall = "it waits for another store, which cannot be asked now".to_owned();
                }
            }
        }
        reports
    }
}

pub(super) fn describe(
    registered: &Registered,
    plan: &Plan,
    warnings: &[Diagnostic],
    report: &Report,
    is_in_full: bool,
) -> Value {
    let names = |streams: &Streams| match streams {
        Streams::All => json!("*"),
        Streams::Only(streams) => streams.iter().map(vocab::name_of_stream).collect(),
    };
    let warning = |warning: &Diagnostic| json!({ "line": warning.place.line, "column": warning.place.column, "message": warning.message });
    let mut described = json!({
        "id": registered.id, "owner": plan.owner.as_deref().unwrap_or(ADMIN), "state": report.state(), "position": registered.position, "reads": names(&plan.reads),
        "writes": names(&plan.writes()), "warnings": warnings.iter().map(warning).collect::<Vec<_>>(),
    });
    if let (true, Value::Object(fields)) = (is_in_full, &mut described) {
        let stats = report.stats.as_ref();
        let rules = stats.iter().flat_map(|stats| plan.nodes.iter().zip(&stats.rules)).enumerate().map(|(number, (node, rule))| {
            json!({ "rule": format!("r{}", number + 1), "operator": node.operator.name(), "matches": rule.matches, "waiting": rule.waiting })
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
