//! The policy in the log, and how standing queries and readers of the store are held to it.

mod needs;
mod new_streams;
mod policies;
mod viewer;

pub use needs::{check_query, graphs_named, needs_of};
pub(crate) use new_streams::NewStreams;
pub use policies::Policies;
pub(crate) use policies::PolicyChange;
pub(crate) use viewer::QueryPolicy;
pub use viewer::{Viewer, changed_graph, shows_graph_change, streams_named_in};
