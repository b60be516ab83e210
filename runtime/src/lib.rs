//! Drives engines: over events in memory for `bdpl run` and the library, and over the log for the server.
//!
//! A [`Runner`] takes events from its caller. With the feature `workers`, a `Runtime` runs the standing queries of a store.
//!
//! A *worker* is a thread with an engine and a cursor on the log. It commits its results together with that cursor, and saves a
//! checkpoint every few seconds. After a crash it goes on from the checkpoint, with output suppressed up to the committed cursor.
//! The engine is a pure function of the log, so no result is missed or doubled.
//!
//! A *repair* works beside its worker, and publishes what differs from the results in the log. So it can be done again after a crash.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod driver;
mod query;
mod runner;
mod spill;

pub use driver::Outcome;
pub use query::{Query, compile, parse_events};
pub use runner::{LiveRunner, Runner, Team};
pub use spill::temporary_budget;

#[cfg(feature = "workers")]
mod archive;
#[cfg(feature = "workers")]
pub mod authorization;
#[cfg(feature = "workers")]
mod checkpoint;
#[cfg(feature = "workers")]
mod context;
#[cfg(feature = "workers")]
mod definition;
#[cfg(feature = "workers")]
mod error;
#[cfg(feature = "workers")]
mod executor;
#[cfg(feature = "workers")]
mod history;
#[cfg(feature = "workers")]
mod host;
#[cfg(feature = "workers")]
mod input;
#[cfg(feature = "workers")]
mod placement;
#[cfg(feature = "workers")]
mod planner;
#[cfg(feature = "workers")]
mod registry;
#[cfg(feature = "workers")]
mod repair;
#[cfg(feature = "workers")]
mod report;
#[cfg(feature = "workers")]
mod tables;
#[cfg(feature = "workers")]
mod trial;
#[cfg(feature = "workers")]
mod worker;

#[cfg(feature = "workers")]
pub use {
    context::RuntimeSettings,
    definition::{Definition, Origin, Registration, StoredQuery},
    error::RuntimeError,
    host::{ReportRequest, Runtime, WorkerSummary},
    placement::{Dependency, Placement, Shard, WorkerId},
    registry::WorkerNews,
    report::{LeftOut, Report},
    tables::{DELAYS, QUERIES, QueryRecord, placement_of, stored_query, workers_of},
    trial::TrialRange,
};
