//! `bdpl serve --nats` from outside, on real NATS servers. `.ci/run` installs those, and runs these with `--ignored`.

#[path = "../support/mod.rs"]
mod support;

mod contract;
mod faults;
mod joining;
mod sharing;
mod workload;
