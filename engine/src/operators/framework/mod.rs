//! What operators are built with and run in. Nothing here knows any one operator.

mod builder;
mod context;
mod miss;
mod operator;
mod overrun;
mod reset;
mod tree;

pub(crate) use builder::{Builder, carried_variables};
pub(crate) use context::{Activation, Listener, OperatorContext, Scratch};
pub(crate) use miss::{Miss, Placement};
pub(crate) use operator::{Entrance, Operator};
pub(crate) use overrun::{STEPS_PER_MATCH, Search};
pub(crate) use tree::OperatorTree;
