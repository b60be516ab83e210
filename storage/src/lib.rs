//! The log, and the static data and past events that SPARQL reads. This crate knows nothing of BDPL or HTTP.
//!
//! A [`Store`] keeps them on disk, and a [`History`] in memory. Either gives a [`View`].

mod copy;
mod disk;
mod entry;
mod error;
mod fetched;
mod history;
mod index;
mod lock;
mod log;
mod pack;
mod proposal;
mod quads;
mod recent;
mod sight;
mod statics;
mod store;
mod view;
mod vocabulary;

pub use entry::{Away, Content, Derivation, Entry, GraphChange, Logged, Position, Stored, Tally};
pub use error::StoreError;
pub use fetched::Fetched;
pub use history::History;
pub use log::{Log, Record};
pub use proposal::{Proposal, Receipt};
pub use recent::Recent;
pub use sight::Sight;
pub use statics::Pending;
pub use store::{
    Archive, FIRST_OTHER_READER, Moment, Retention, Scan, Segment, Store, StoreOptions, StreamState,
};
pub use view::{Scope, View};
pub use vocabulary::Vocabulary;

/// The wall clock.
pub fn now() -> bdpl_event::Time {
    bdpl_event::Time(std::time::SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as i128))
}
