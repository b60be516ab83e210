//! `bdpl serve --nats` from outside, on real NATS servers. `.ci/run` installs those, and runs these with `--ignored`.

#[path = "../support/mod.rs"]
mod support;

mod chains;
mod contract;
mod credentials;
mod faults;
mod joining;
mod outages;
mod sharing;
mod workload;
