//! The operators of the pattern, a file for each. The head of each file gives the operator's bounds.
//!
//! An operator implements [`framework::Operator`], and gets an arm in `registry`. It sees the rest of the engine only
//! through its [`OperatorContext`]. What several operators share is in `common`.

mod absence;
mod any;
mod block;
mod common;
mod consecutive;
mod every;
mod framework;
mod or;
mod pair;
mod registry;
mod repeat;
mod switched;
mod unpreceded;

pub(crate) use framework::{
    Activation, Builder, Entrance, Listener, Miss, OperatorContext, OperatorTree, Placement, Scratch,
    carried_variables,
};
pub(crate) use registry::build_operators;
