//! A compiled query, as plain data.

mod node;
pub mod operators;
mod output;
mod parts;
mod query;
mod repair;
mod streams;
mod window;
mod wording;

pub use node::{Node, Summary};
pub(crate) use node::{forbidding, lone_windows};
pub use operators::Operator;
pub use output::{Case, Change, Form, Grouping, Output, Stage};
pub use parts::{Deadline, Effect, Filter, Forbidden, NodeId, Piece, Policy, Quantifier};
pub(crate) use parts::{list, rule};
pub use query::{Historic, Options, Plan, Shape, Share, TimeSource};
pub use repair::RepairKey;
pub use streams::Streams;
pub use window::{Calendar, Frame, Length, Window};
pub(crate) use wording::{Sample, Wording};
