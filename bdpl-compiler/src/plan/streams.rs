use std::fmt::{self, Display, Formatter};

use bdpl_event::Term;

use super::parts::list;

/// A set of streams.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Streams {
    All,
    /// The streams are sorted, without repeats.
    Only(Vec<Term>),
}

impl Streams {
    pub const NONE: Self = Self::Only(Vec::new());

    /// Gives `None` for all streams.
    pub fn listed(&self) -> Option<&[Term]> {
        match self {
            Self::All => None,
            Self::Only(streams) => Some(streams),
        }
    }

    pub(crate) fn of(mut streams: Vec<Term>) -> Self {
        streams.sort_by(|a, b| a.text().cmp(b.text()));
        streams.dedup();
        Self::Only(streams.iter().map(Term::interned).collect())
    }

    #[inline]
    pub fn contains(&self, stream: &Term) -> bool {
        match self {
            Self::All => true,
            Self::Only(streams) => streams.contains(stream),
        }
    }

    pub fn union(self, other: &Self) -> Self {
        match (self, other) {
            (Self::Only(some), Self::Only(more)) => Self::of([some, more.clone()].concat()),
            _ => Self::All,
        }
    }
}

impl Display for Streams {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("every stream"),
            Self::Only(streams) => f.write_str(&list(streams, ", ")),
        }
    }
}
