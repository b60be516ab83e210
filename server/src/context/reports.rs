//! How queries stand, on whichever nodes they run, and what this node tells the others of its own work.

use std::collections::BTreeMap;
use std::time::Duration;

use bdpl_cluster::{Application, Cluster, Member, NodeState, Owner};
use bdpl_runtime::{Report, ReportRequest, WorkerId, workers_of};
use serde_json::{Value, json};

use super::state::Context;
use crate::error::ServiceError;

/// The most queries in one question to another node, so that the answer comes in time.
const MOST_ASKED: usize = 100;
const MOST_FAILING_WEBHOOKS: usize = 100;
const LONGEST_FAILURE: usize = 300;

/// One report for each id. A query counts as behind while one of its workers does not answer, or is between two nodes.
pub fn reports(context: &Context, ids: &[String]) -> Result<Vec<Report>, ServiceError> {
    let mut by_worker = BTreeMap::<WorkerId, Vec<usize>>::new();
    for (at, id) in ids.iter().enumerate() {
        for worker in workers_of(&context.store, id)? {
            by_worker.entry(worker).or_default().push(at);
        }
    }
    let mut answers = BTreeMap::new();
    let mut local = Vec::new();
    for (&worker, places) in &by_worker {
        let request = ReportRequest { worker, queries: places.iter().map(|at| ids[*at].clone()).collect() };
        match (context.membership.owner_of(worker.0)?, context.membership.cluster()) {
            (Owner::ThisNode, _) => local.push(request),
            (Owner::Other(member), Some(cluster)) => {
                _ = answers.insert(worker, ask(cluster, &member, &request))
            }
            _ => {}
        }
    }
    let local_workers = Vec::from_iter(local.iter().map(|request| request.worker));
    answers.extend(local_workers.into_iter().zip(context.queries.reports(local)));

    let mut reports: Vec<Option<Report>> = vec![None; ids.len()];
    for (worker, places) in by_worker {
        let mut given = answers.remove(&worker).unwrap_or_default().into_iter();
        for at in places {
            let part = given.next().unwrap_or_default();
            reports[at] = Some(match reports[at].take() {
                Some(others) => others.beside(part),
                None => part,
            });
        }
    }
    Ok(reports.into_iter().map(Option::unwrap_or_default).collect())
}

/// Gives the reports on the first queries, as far as the member answers.
fn ask(cluster: &Cluster, member: &Member, request: &ReportRequest) -> Vec<Report> {
    let mut reports = Vec::new();
    let mut count = MOST_ASKED;
    while reports.len() < request.queries.len() {
        let queries = request.queries[reports.len()..].iter().take(count).cloned().collect();
        let question = json!(ReportRequest { worker: request.worker, queries }).to_string();
        if question.len() > cluster.most_question_bytes() && count > 1 {
            count /= 2;
            continue;
        }
        let answer = cluster.ask(member, question.as_bytes()).ok();
        match answer.and_then(|bytes| serde_json::from_slice::<Vec<Report>>(&bytes).ok()) {
            Some(given) if !given.is_empty() => reports.extend(given),
            _ => break,
        }
    }
    reports
}

impl Application for Context {
    fn news(&self) -> Vec<Value> {
        self.queries.news().iter().map(|news| json!(news)).collect()
    }

    fn wait_for_news(&self, timeout: Duration) {
        self.queries.wait_for_news(timeout);
    }

    fn hear(&self, news: Value) {
        match serde_json::from_value(news) {
            Ok(news) => self.queries.hear(news),
            Err(error) => tracing::warn!(%error, "what another node says of its workers cannot be read"),
        }
    }

    fn state(&self) -> NodeState {
        let (webhooks, mut failing) = self.subscriptions.own_webhooks();
        failing.truncate(MOST_FAILING_WEBHOOKS);
        for (.., error) in &mut failing {
            error.truncate(error.floor_char_boundary(LONGEST_FAILURE));
        }
        NodeState {
            url: self.started.url.get().cloned(),
            version: env!("CARGO_PKG_VERSION").to_owned(),
            trouble: self.health_error().map(|trouble| trouble.detail),
            webhooks,
            failing,
            connectors: json!(
                self.started.links.get().filter(|_| self.membership.leads()).map(|links| links.statuses())
            ),
            ..NodeState::default()
        }
    }

    fn answer(&self, question: &[u8]) -> Option<Vec<u8>> {
        let reports = self.queries.reports(vec![serde_json::from_slice(question).ok()?]).pop()?;
        serde_json::to_vec(&reports).ok()
    }
}
