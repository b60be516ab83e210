//! From text to the parts of a query, each still tied to its tokens so that later errors can point at them.

mod cursor;
mod fragments;
mod lexer;
mod limits;
mod pattern;
mod query;
mod source;
mod syntax_error;
mod words;

pub(crate) use cursor::Cursor;
pub(crate) use fragments::{Fragments, Text};
pub(crate) use lexer::{Kind, first_keyword};
pub(crate) use pattern::{LooseFilter, Stand, Tree};
pub(crate) use query::{Level, Query, parse, prologue};
pub(crate) use source::Source;
pub(crate) use words::AGGREGATES;

/// Indexes into [`Source::tokens`].
pub(crate) type Tokens = std::ops::Range<usize>;
