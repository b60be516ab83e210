//! Partitions and SERVICE from outside. The tests that need Oxigraph's server or Virtuoso are ignored by `cargo test`:
//! `.ci/run` installs both, and runs them with `--ignored`.

#[path = "../support/mod.rs"]
mod support;

mod configuration;
mod faults;
mod lanes;
mod moving;
mod queries;
mod same_results;
mod services;

use std::ops::Range;

use support::server::{Server, values};

/// For each order, the name of its customer, from a history that may be elsewhere.
const NAMES: &str = "CONSTRUCT { :e x:n ?n ; x:name ?name } WHERE { EVENT ?o { ?x :stream s:Orders\\#stream ; x:n ?n ; x:of ?who } \
                     GRAPH ?g { ?y :stream s:Customers\\#stream ; x:id ?who ; x:name ?name } }";

/// Reads no history.
const COPY: &str = "CONSTRUCT { :e x:n ?n } WHERE { EVENT ?o { ?x :stream s:Orders\\#stream ; x:n ?n } }";

fn customers(numbers: Range<usize>) -> String {
    numbers
        .map(|n| format!("c{n} {n} :stream s:Customers\\#stream ; x:id x:k{n} ; x:name 'name{n}'\n"))
        .collect()
}

/// Each is of the customer with its own number.
fn orders(numbers: Range<usize>) -> String {
    numbers.map(|n| format!("o{n} {n} :stream s:Orders\\#stream ; x:n {n} ; x:of x:k{n}\n")).collect()
}

/// Once all have caught up, the stream has the result of [`NAMES`] for each of these orders, once and in their order.
#[track_caller]
fn assert_named(server: &Server, stream: &str, numbers: Range<usize>) {
    server.settled();
    assert_eq!(values(&server.events(stream), "name"), Vec::from_iter(numbers.map(|n| format!("name{n}"))));
}
