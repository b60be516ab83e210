//! The static data, as STATIC reads it while an event is matched.

use std::fmt::Debug;

use bdpl_event::vocab::{INTEGER_TYPES, XSD};
use bdpl_event::{Quad, Term, Triple};

use crate::{Fault, Graphs, Lookup, Source, Stream};

/// `STATIC { P }` is `GRAPH <this> { P }` in the algebra.
pub const STATIC_GRAPH: &str = "urn:bdpl:static";

/// The union of the static graphs, as one user may see it at one moment.
pub trait StaticData: Debug + Send + Sync {
    /// Gives `read` a source whose default graph that is.
    fn read(&self, read: &mut dyn FnMut(&dyn Source));
}

/// Every triple whose terms join with these, and maybe others.
pub(crate) fn find(data: &dyn StaticData, terms: &[Option<Term>; 3]) -> Result<Vec<Triple>, Fault> {
    let mut found = Ok(Vec::new());
    data.read(&mut |source| {
        let quads = loosened(terms)
            .into_iter()
            .flat_map(|terms| source.candidates(&Lookup::new(terms, Graphs::Default)));
        found = quads.map(|quad| quad.map(|quad| quad.triple)).collect();
    });
    found
}

pub(crate) fn quads<'a>(data: &dyn StaticData, terms: &[Option<Term>; 3]) -> Stream<'a, Quad> {
    let graph = Some(Term::iri(STATIC_GRAPH));
    match find(data, terms) {
        Ok(triples) => {
            Box::new(triples.into_iter().map(move |triple| Ok(Quad { triple, graph: graph.clone() })))
        }
        Err(fault) => Box::new(std::iter::once(Err(fault))),
    }
}

pub(crate) fn estimate(data: &dyn StaticData, terms: &[Option<Term>; 3]) -> usize {
    let mut count = 0;
    data.read(&mut |source| count = source.estimate(&Lookup::new(terms.clone(), Graphs::Default)));
    count
}

/// Stores go by the very term, and an integer joins with its equal of any type.
fn loosened(terms: &[Option<Term>; 3]) -> Vec<[Option<Term>; 3]> {
    let [subject, predicate, object] = terms;
    let with = |object| [subject.clone(), predicate.clone(), object];
    match object.as_ref().and_then(Term::integer) {
        None => vec![terms.clone()],
        Some(_) if subject.is_some() => vec![with(None)],
        Some(value) => {
            let equals = INTEGER_TYPES
                .iter()
                .map(|name| Some(Term::typed(&value.to_string(), &Term::iri(&format!("{XSD}{name}")))));
            equals.filter(|equal| equal != object).chain([object.clone()]).map(with).collect()
        }
    }
}
