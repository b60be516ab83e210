//! The clients of one schedule: they register queries and publish while the faults go on, and read all streams at the end.

use std::collections::BTreeMap;
use std::time::Duration;

use bdpl::{Event, Term, Time};
use bdpl_server::services::queries::{self, Registration};
use bdpl_server::services::{Input, events};
use bdpl_tasks::sleep;

use crate::cluster::{Cluster, LONGEST_OUTAGE};
use crate::scheduler::Machine;
use crate::support::workload::QUERIES;
use crate::support::{START, timeline, with_prefixes};

/// This query is divided among the shards by its key, so only each key's results keep their order.
pub const SPREAD: (&str, &str) = (
    "spread",
    "CONSTRUCT { :e :stream x:spread ; x:k ?k ; x:first ?x ; x:second ?y } WHERE { WINDOW {
        EVENT ?a { ?x :stream x:s ; a x:B ; x:k ?k } SEQ EVENT ?b { ?y :stream x:s ; a x:C ; x:k ?k } } ('PT9M', sliding)
      } PARTITION BY ?k",
);
/// This query is registered with `since` while the events come.
const LATE: (&str, &str) = (
    "late",
    "CONSTRUCT { :e :stream x:late ; x:k ?k } WHERE { WINDOW { EVENT ?a { ?x :stream x:s ; a x:A ; x:k ?k } }
      ('PT3M', sliding) } GROUP BY ?k HAVING (COUNT(*) > 1)",
);

pub fn all_queries() -> Vec<(&'static str, &'static str)> {
    QUERIES.into_iter().chain([SPREAD, LATE]).collect()
}

pub fn register_first_queries(cluster: &Cluster) {
    for query in QUERIES.into_iter().chain([SPREAD]) {
        register(cluster, query, None);
    }
}

fn register(cluster: &Cluster, (id, text): (&'static str, &'static str), since: Option<Time>) {
    let registration = move || Registration {
        is_as_of: false,
        text: with_prefixes(text),
        since,
        uses_arrival_time: false,
        spreads: id == SPREAD.0,
    };
    cluster.request(None, move |caller| queries::register(caller, Some(id), registration()));
}

/// Sends each batch until it is acknowledged, and gives the names of all events.
pub fn publish(cluster: &Cluster) -> Vec<String> {
    const BATCHES: u64 = 14;
    let scheduler = &cluster.scheduler;
    let late_at = scheduler.below(BATCHES);
    // With long events, the queries' state is saved in parts.
    let padding = if scheduler.one_in(3) { 2000 } else { 1 };
    let most_lag = [0, 3, 20, 100][scheduler.below(4) as usize];
    let mut names = Vec::new();
    for batch in 0..BATCHES {
        if batch == late_at {
            register(cluster, LATE, Some(START));
        }
        let mut lines = String::new();
        for _ in 0..=scheduler.below(12) {
            let number = names.len();
            let kind = ["A", "B", "C"][scheduler.below(3) as usize];
            let key = scheduler.below(10);
            let lag = if scheduler.one_in(3) { scheduler.below(most_lag + 1) } else { 0 };
            let second = (number as u64 + most_lag - lag) * 15;
            lines += &format!(
                "e{number} {second} a x:{kind} ; x:k {key} ; x:text '{number:padding$}'
"
            );
            names.push(format!("e{number}"));
        }
        let body = timeline(&lines);
        cluster.request(None, move |caller| {
            events::publish(
                caller,
                Input { bytes: body.as_bytes(), format: None, mapping: &Default::default() },
                None,
                None,
            )
        });
        sleep(scheduler.between(0, 1200));
    }
    names
}

/// Waits until every query has come to the end of the log. A query that reads another's results is asked after that one.
pub fn wait_for_queries(cluster: &Cluster) {
    let began = cluster.scheduler.elapsed();
    for (id, _) in all_queries() {
        loop {
            let shown = cluster.request(None, move |caller| queries::show(caller, id));
            let shown = serde_json::to_value(shown).unwrap();
            let waits = !shown["held_by"].is_null() || shown["buffered"] != 0;
            if shown["state"] == "running" && shown["lag"] == 0 && !waits {
                break;
            }
            assert!(
                cluster.scheduler.elapsed() - began < LONGEST_OUTAGE,
                "a query does not catch up: {shown}"
            );
            sleep(Duration::from_millis(500));
        }
    }
}

/// The input and each query's results as one node has them, by the last part of each stream's name.
pub fn read_streams(cluster: &Cluster, machine: Machine) -> BTreeMap<&'static str, Vec<Event>> {
    cluster.request(Some(machine), |caller| {
        let mut streams = BTreeMap::new();
        for name in all_queries().into_iter().map(|(id, _)| id).chain(["s"]) {
            let stream = Term::iri(&format!("http://example.org/{name}"));
            let page = events::page(caller, &stream, events::Extract::after(None, usize::MAX))?;
            streams.insert(name, page.events.into_iter().map(|stored| stored.logged.event.clone()).collect());
        }
        Ok(streams)
    })
}
