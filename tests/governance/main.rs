//! Users, permissions and the catalogue, from outside. The tests that need Oxigraph's server are ignored by `cargo test`:
//! `.ci/run` installs it, and runs them with `--ignored`.

#[path = "../support/mod.rs"]
mod support;

mod backdating;
mod browsers;
mod catalogue;
mod clients;
mod crashes;
mod forgery;
mod isolation;
mod oidc;
mod partitions;
mod queries;
mod quotas;
mod revocation;
mod routes;
mod rules;
mod shares;
mod tokens;

use support::server::{Api, Server, values};

/// Lines of a timeline, for events with these numbers as `x:n`.
fn numbered(stream: &str, numbers: impl IntoIterator<Item = u32>) -> String {
    numbers.into_iter().map(|n| format!("{stream}{n} {n} :stream s:{stream}\\#stream ; x:n {n}\n")).collect()
}

fn copy_of(stream: &str) -> String {
    format!("CONSTRUCT {{ :e x:n ?n }} WHERE {{ EVENT ?a {{ ?x :stream s:{stream}\\#stream ; x:n ?n }} }}")
}

const COPY_OF_ALL: &str = "CONSTRUCT { :e x:m ?n } WHERE { EVENT ?a { ?x x:n ?n } }";

/// Once all queries have caught up.
fn results(server: &Server, stream: &str, property: &str) -> Vec<String> {
    server.settled();
    values(&server.events(stream), property)
}

#[track_caller]
fn assert_suspended(server: &Server, owner: &Api, id: &str, reason: &str) {
    server.settled();
    let query = owner.get(&format!("/queries/{id}")).expect(200).json();
    assert!(
        query["state"] == "suspended" && query["last_error"].as_str().unwrap().contains(reason),
        "{query:#}"
    );
}
