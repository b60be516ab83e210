//! Reads the TriG and N-Quads that programs usually write, many times faster than the library does.
//!
//! It takes a whole graph, or a whole line, or nothing. It never finds a fault: whatever it is not sure of, it leaves to the library,
//! and so it does with what the end of a piece cuts in two. `tests/quick.rs` and a fuzz target hold the two equal.

mod ahead;
mod nquads;
mod scanner;
mod trig;

pub use ahead::PART_BYTES;
pub(super) use ahead::{Helper, Part, Scanned};
use oxttl::trig::LowLevelTriGParser;

use self::scanner::Usual;
use crate::term::TermCache;
use crate::{Term, Triple};

/// Looking a prefix up takes longer with each, and so does noticing that one has changed.
const MAX_PREFIXES: usize = 128;

#[derive(Default)]
pub(super) struct Quick {
    prefixes: Vec<(String, String)>,
    /// How often those have changed.
    pub changes: u64,
    /// The name of the last graph, or the graph name on the last line.
    pub name: Option<Term>,
    pub triples: Vec<Triple>,
    /// The length of their text, with IRIs in full.
    pub bytes: usize,
    /// The subject of the last line.
    subject: Option<Term>,
    /// Numbers the blank nodes that have no label.
    anonymous: u64,
    buffer: String,
    usual: Usual,
}

/// A graph or a line that has been read. Both count from the start of the text that it was given.
pub(super) struct Unit {
    /// Where its `{` stands, or 0.
    pub origin: usize,
    pub length: usize,
    /// How many end before the origin, and how many after.
    pub lines: [u64; 2],
}

impl Quick {
    #[inline]
    pub fn next(
        &mut self,
        text: &str,
        is_trig: bool,
        terms: &mut TermCache,
        max_bytes: usize,
    ) -> Option<Unit> {
        if is_trig { self.graph(text, terms, max_bytes) } else { self.line(text, terms) }
    }

    /// Takes over what the library knows between two graphs. False if the next cannot be read here.
    pub fn follow(&mut self, parser: &LowLevelTriGParser) -> bool {
        if parser.base_iri() != Some(crate::vocab::IDS) || parser.prefixes().size_hint().0 > MAX_PREFIXES {
            return false;
        }
        if !parser.prefixes().eq(self.prefixes.iter().map(|(name, iri)| (name.as_str(), iri.as_str()))) {
            self.prefixes = parser.prefixes().map(|(name, iri)| (name.to_owned(), iri.to_owned())).collect();
            self.changes += 1;
            self.usual = Usual::default();
        }
        true
    }
}
