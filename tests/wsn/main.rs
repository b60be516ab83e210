//! WS-Notification and PLAY's REST interface, from outside. The tests that need zeep and lxml are ignored by `cargo test`:
//! `.ci/run` installs them, and runs those with `--ignored`.

#[path = "../support/mod.rs"]
mod support;

mod faults;
mod outside;
mod permissions;
mod play;
mod publishing;
mod pulling;
mod subscribing;

const NONE: [&str; 0] = [];

/// The path of a subscription or a pull point in the REST interface.
fn in_rest(path: &str) -> String {
    format!("/subscriptions/{}", path.rsplit('/').next().unwrap())
}
