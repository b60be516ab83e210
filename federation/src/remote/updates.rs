//! How events lie in a store, and the updates that put them there and take them away.
//!
//! An event is the graph with its id, in stand-ins. One more graph, the *ledger*, has for each its position and its copy,
//! and a mark that counts the writes.

use std::collections::BTreeSet;
use std::fmt::Write;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bdpl_storage::{Position, Stored};

use super::Mark;
use crate::terms::{Written, stand_in};

pub const POSITION: &str = "<urn:bdpl:position>";
pub const COPY: &str = "<urn:bdpl:copy>";
/// With a position after it, the subject of a copy.
pub const AT: &str = "urn:bdpl:at:";

/// A copy is cut into parts, each `number/count:base64`.
const PART_BYTES: usize = 24 << 10;
/// Virtuoso compiles each operation to SQL, whose size it limits.
const TRIPLES_PER_OPERATION: usize = 1000;

/// What one log calls its own in one partition.
#[derive(Clone, Debug)]
pub struct Names {
    pub ledger: String,
}

impl Names {
    pub fn new(identity: &str, partition: &str) -> Self {
        Self { ledger: format!("<urn:bdpl:ledger:{identity}:{partition}>") }
    }

    /// A pattern for the marks of an epoch.
    pub fn marks(&self, mark: Mark, serial: impl std::fmt::Display) -> String {
        format!("GRAPH {} {{ <urn:bdpl:epoch:{:016x}> <urn:bdpl:mark> {serial} }}", self.ledger, mark.epoch)
    }

    pub fn begin_epoch(&self, mark: Mark) -> String {
        format!("INSERT DATA {{ {} }}", self.marks(mark, mark.serial))
    }

    /// Doing it twice does no harm. The next mark is set only if the store still has `mark`, and so all before it.
    pub fn insert(&self, events: &[Stored], mark: Mark) -> String {
        let mut quads: Vec<(String, String)> = Vec::new();
        for stored in events {
            let copy = stored.to_copy();
            let count = copy.len().div_ceil(PART_BYTES);
            quads.extend(copy.chunks(PART_BYTES).enumerate().map(|(number, part)| {
                (
                    self.ledger.clone(),
                    format!(
                        "<{AT}{}> {COPY} \"{number}/{count}:{}\"",
                        stored.position,
                        BASE64_STANDARD.encode(part)
                    ),
                )
            }));
        }
        for stored in events {
            let graph = graph_of(stored);
            quads.extend(stored.logged.event.triples().iter().map(|triple| {
                let [subject, predicate, object] = triple.terms().map(stand_in);
                (graph.clone(), format!("{} {} {}", Written(&subject), Written(&predicate), Written(&object)))
            }));
        }
        quads.extend(events.iter().map(|stored| {
            (self.ledger.clone(), format!("{} {POSITION} {}", graph_of(stored), stored.position))
        }));

        let mut text = String::new();
        for operation in quads.chunks(TRIPLES_PER_OPERATION) {
            text += "INSERT DATA {\n";
            for of_graph in operation.chunk_by(|a, b| a.0 == b.0) {
                let triples: Vec<&str> = of_graph.iter().map(|(_, triple)| triple.as_str()).collect();
                let _ = writeln!(text, "GRAPH {} {{ {} }}", of_graph[0].0, triples.join(" .\n"));
            }
            text += "} ;\n";
        }
        let (any, next, serial) = (self.marks(mark, "?mark"), self.marks(mark, mark.serial + 1), mark.serial);
        // The last mark stays for a while, so that a reader never finds none.
        text + &format!(
            "INSERT {{ {next} }} WHERE {{ {any} FILTER (?mark >= {serial}) }} ;\nDELETE {{ {any} }} WHERE {{ {any} FILTER (?mark < {serial}) }}"
        )
    }

    /// For each graph of these events, all the ledgers and positions that it is listed under.
    pub fn listings(&self, events: &[Stored]) -> String {
        let graphs: Vec<String> = events.iter().map(graph_of).collect();
        format!("VALUES ?graph {{ {} }} GRAPH ?ledger {{ ?graph {POSITION} ?position }}", graphs.join(" "))
    }

    /// Takes the events' subjects and predicates out of their graphs, except those that `kept` events have too. Of events
    /// that are `shared` with another ledger, only the entries in ours go.
    ///
    /// Objects are not named, since Virtuoso overlooks some literals in a long DELETE DATA.
    pub fn delete(&self, events: &[Stored], kept: &[Stored], shared: &BTreeSet<Position>) -> Vec<String> {
        let rows_of = |stored: &Stored| {
            let graph = graph_of(stored);
            let row = |triple: &bdpl_event::Triple| {
                format!(
                    "({graph} {} {})",
                    Written(&stand_in(&triple.subject)),
                    Written(&stand_in(&triple.predicate))
                )
            };
            stored.logged.event.triples().iter().map(row).collect::<Vec<_>>()
        };
        let kept: BTreeSet<String> = kept.iter().flat_map(rows_of).collect();
        let own: BTreeSet<String> =
            events.iter().filter(|stored| !shared.contains(&stored.position)).flat_map(rows_of).collect();
        let copies: Vec<String> = events
            .iter()
            .map(|stored| format!("({} <{AT}{}> {COPY})", self.ledger, stored.position))
            .collect();
        let by_rows = |rows: &[String]| {
            let operation = |rows: &[String]| {
                format!(
                    "DELETE {{ GRAPH ?g {{ ?s ?p ?o }} }} WHERE {{ VALUES (?g ?s ?p) {{ {} }} GRAPH ?g {{ ?s ?p ?o }} }}",
                    rows.join("\n")
                )
            };
            rows.chunks(TRIPLES_PER_OPERATION / 2).map(operation).collect::<Vec<_>>()
        };
        let positions: Vec<String> = events
            .iter()
            .map(|stored| format!("{} {POSITION} {}", graph_of(stored), stored.position))
            .collect();
        let unlist = format!("DELETE DATA {{ GRAPH {} {{ {} }} }}", self.ledger, positions.join(" .\n"));
        // The copies go last, since they tell what is left to do after a crash.
        [vec![unlist], by_rows(&Vec::from_iter(&own - &kept)), by_rows(&copies)].concat()
    }
}

pub fn graph_of(stored: &Stored) -> String {
    Written(&stand_in(stored.logged.event.id())).to_string()
}
