//! One value of a row, and its name.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bdpl_event::Term;
use unicode_normalization::{UnicodeNormalization, is_nfc};

/// A column, or a key of JSON.
#[derive(Debug)]
pub(crate) struct Name {
    /// The name with the keys of the enclosing objects, as in `position.lat`.
    pub path: String,
    pub property: Term,
    /// The number of those objects.
    pub depth: usize,
    /// Its place among the input's names, unless there are too many.
    pub number: Option<usize>,
}

/// One value of a row. A nested object's value is a blank node, and the object's fields follow it.
#[derive(Clone)]
pub(crate) struct Field {
    pub name: Arc<Name>,
    /// The blank node of the object that it is in, unless that is the row.
    pub owner: Option<Term>,
    pub value: Term,
    /// Whether the value is in an array, at any depth.
    pub is_listed: bool,
    pub at: Range<u64>,
}

impl Field {
    /// A single value at the top of its row.
    pub fn new(name: Arc<Name>, value: Term, at: Range<u64>) -> Self {
        Self { name, owner: None, value, is_listed: false, at }
    }
}

/// macOS stores an accent apart from its letter, and such a text would equal none that is typed.
pub(crate) fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() || is_nfc(text) { text.into() } else { text.nfc().collect() }
}
