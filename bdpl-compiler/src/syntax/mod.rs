//! From text to the parts of a query, each still tied to its tokens so that later errors can point at them.

mod cursor;
mod fragments;
mod lexer;
mod limits;
mod pattern;
mod query;
mod source;
mod syntax_error;
mod unsupported;

pub(crate) use fragments::{Fragments, Piece};
pub(crate) use lexer::{Kind, first_keyword};
pub(crate) use pattern::{LooseFilter, Tree};
pub(crate) use query::{Head, Query, parse, prologue};
pub(crate) use source::Source;

/// Indexes into [`Source::tokens`].
pub(crate) type Tokens = std::ops::Range<usize>;
