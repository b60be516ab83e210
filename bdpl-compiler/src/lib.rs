//! Compiles BDPL text to a [`Plan`]: real-time rules, a historic part, and the shape of the results.
//!
//! Only the outer structure is parsed here. Each piece of SPARQL in it goes to spargebra. This crate runs nothing.
//!
//! The layers are `plan` (the result, with a file for each [operator](operators)), `syntax`, `analysis` and `sharing`.
//! Each uses only those before it.

mod analysis;
mod compile;
mod diagnostic;
mod explain;
mod limits;
mod plain;
mod plan;
mod sharing;
mod syntax;

pub use analysis::Mention;
pub use compile::{check_names, compile};
pub use diagnostic::Diagnostic;
pub use limits::QueryLimits;
pub use plain::{
    ContentFilter, copies_graphs, filter_as_query, is_update, parse_filter, parse_query, parse_update,
};
pub use plan::{
    Calendar, Case, Change, Deadline, Effect, Filter, Forbidden, Form, Frame, Grouping, Historic, Length,
    Node, NodeId, Operator, Options, Output, Piece, Plan, Policy, Quantifier, RepairKey, Shape, Share, Stage,
    Streams, Summary, TimeSource, Window, operators,
};
pub use sharing::Pool;
