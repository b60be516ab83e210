//! Streams that live on other SPARQL stores, and SPARQL over all of them. This crate knows nothing of BDPL.
//!
//! A [`Federation`] writes each event to its stream's *partition*: as a named graph, and as an exact copy. Stores rewrite
//! literals and differ at the edges of SPARQL, so none is trusted with an answer. A [`Gatherer`] sends the patterns, the
//! filters and the values that are bound, only to learn which events may matter. It fetches the copies of these, and the
//! query is evaluated here, by the code that evaluates every other.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod contexts;
mod explain;
mod federation;
mod gather;
mod layout;
mod ledger;
mod question;
mod remote;
mod services;
mod settings;
mod status;
mod terms;
mod threads;
mod tiering;
mod writer;

pub use contexts::{ContextFiles, fetch_context};
pub use explain::explain;
pub use federation::{Federation, FederationError};
pub use gather::{Federated, Gatherer};
pub use services::{Services, is_of_service};
pub use settings::{Auth, Credentials, EMBEDDED, PartitionSettings};
pub use status::{PartitionStatus, StreamPlace};
