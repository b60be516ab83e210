use std::sync::LazyLock;

use bdpl_event::{Quad, Term, Time};

use crate::{Call, Fault, Rows, Want};

/// Items from a store, which may fail.
pub type Stream<'a, T> = Box<dyn Iterator<Item = Result<T, Fault>> + 'a>;

/// Quads that a [`crate::Pattern`] can be evaluated on.
pub trait Source {
    /// Every quad in the lookup's graphs that has its terms, and maybe others in those graphs: the caller
    /// checks the terms. A graph gives each triple once.
    fn candidates(&self, lookup: &Lookup) -> Stream<'_, Quad>;

    /// About how many candidates there are. Joins are ordered by this.
    fn estimate(&self, lookup: &Lookup) -> usize;

    fn graph_names(&self) -> Stream<'_, Term>;

    /// Like [`Source::candidates`], but it may leave out each graph that has none of what `wants` gives.
    fn candidates_for(&self, lookup: &Lookup, _wants: &dyn Fn() -> Vec<Want>) -> Stream<'_, Quad> {
        self.candidates(lookup)
    }

    /// The solutions of a SERVICE.
    fn call(&self, call: &Call) -> Result<Rows, Fault> {
        Err(Fault::Refused(format!("there is no way to reach {} from here", call.endpoint)))
    }
}

/// A quad pattern.
#[derive(Clone, Debug)]
pub struct Lookup {
    /// The subject, the predicate and the object, where they are known.
    pub terms: [Option<Term>; 3],
    pub graphs: Graphs,
    /// A store may leave out each quad whose object is no dateTime between these.
    pub times: Times,
}

/// The earliest and the latest that a FILTER lets through, if it sets any bound.
pub type Times = Option<[Time; 2]>;

impl Lookup {
    pub fn new(terms: [Option<Term>; 3], graphs: Graphs) -> Self {
        Self { terms, graphs, times: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Graphs {
    Default,
    Named(Term),
    AllNamed,
}

const UNION: &str = "urn:bdpl:union:";

/// The name of a graph that a store offers without listing it: the union of a stream's events.
pub fn stream_union(stream: &Term) -> Term {
    Term::iri(&format!("{UNION}{}", stream.text()))
}

/// The stream of a [`stream_union`].
pub fn union_stream(graph: &Term) -> Option<Term> {
    graph.text().strip_prefix(UNION).filter(|_| !graph.is_literal()).map(Term::iri)
}

/// Inside a [`stream_union`], `?event IN_UNION IN_UNION` holds for the id of each of its events.
pub static IN_UNION: LazyLock<Term> = LazyLock::new(|| Term::iri("urn:bdpl:in-union"));
