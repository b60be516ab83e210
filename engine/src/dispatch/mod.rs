//! The engine: it takes events and timers to the queries, saves and restores them, and repairs them.
//!
//! `engine` has its fields. Each of the other files adds the methods for one job.

mod budget;
mod buffering;
mod capture;
mod changes;
mod checkpoint;
mod completion;
mod delivery;
mod ending;
mod engine;
mod foresight;
mod grafting;
mod input;
mod lateness;
mod observing;
mod output;
mod program;
mod publishing;
mod query;
mod registration;
mod repair;
mod stats;
mod timing;
mod working;

pub use engine::{Engine, EngineMode};
pub use foresight::Foresight;
pub use input::{Audience, Relayed};
pub use output::{Output, Provenance};
pub use registration::{DuplicateQuery, Past, Predecessor};
pub use repair::{Archive, Correction, Found, Input, Losses, Owed, Published, Repair, Revisions, Trial};
pub use stats::{QueryStats, RuleStats, Stats};
