//! Static data and past events, for SPARQL to read. This crate knows nothing of BDPL.

mod history;
mod quads;

pub use history::{History, Scope, View};
