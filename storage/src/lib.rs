//! The log, and the static data and past events that SPARQL reads. This crate knows nothing of BDPL or HTTP.
//!
//! A [`History`] keeps them in memory, and with the feature `store`, a `Store` on disk. Either gives a [`View`].

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod history;
mod quads;
mod view;

pub use history::History;
pub use view::{Scope, View};

#[cfg(feature = "store")]
mod authorizer;
#[cfg(feature = "store")]
mod batch;
#[cfg(feature = "store")]
pub mod catalog;
#[cfg(feature = "store")]
mod copy;
#[cfg(feature = "store")]
mod disk;
#[cfg(feature = "store")]
mod entry;
#[cfg(feature = "store")]
mod error;
#[cfg(feature = "store")]
mod fetched;
#[cfg(feature = "store")]
mod index;
#[cfg(feature = "store")]
mod journal;
#[cfg(feature = "store")]
mod lock;
#[cfg(feature = "store")]
mod pack;
#[cfg(feature = "store")]
mod recent;
#[cfg(feature = "store")]
mod sorter;
#[cfg(feature = "store")]
mod statics;
#[cfg(feature = "store")]
mod store;
#[cfg(feature = "store")]
mod vocabulary;

#[cfg(feature = "store")]
pub use {
    authorizer::ReadAuthorizer,
    batch::{Condition, NameCheck, Receipt, WriteBatch},
    entry::{
        Content, Counters, Derivation, Entry, GraphChange, GraphCounts, Loaded, Logged, Offloaded, Position,
        Record, Staged, Stored,
    },
    error::StoreError,
    fetched::Fetched,
    journal::{Journal, Progress},
    recent::Recent,
    sorter::Sorter,
    statics::Pending,
    store::{
        AppliedIndex, Archive, CatalogChange, FIRST_CHECKPOINT_ID, GraphLoad, HOLDS, Listener, Moment,
        Replica, Retention, Scan, Search, Segment, SignalListener, Store, StoreOptions, StreamState, Subject,
    },
    vocabulary::Vocabulary,
};
