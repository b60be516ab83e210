//! Which streams a pattern reads.

use bdpl_event::vocab::STREAM;
use bdpl_event::{Kind, Term};
use bdpl_sparql::algebra::{children, constant_in};
use spargebra::algebra::GraphPattern;
use spargebra::term::NamedNodePattern;

use crate::syntax::{Fragments, Tree};
use crate::{Operator, Streams};

/// Sets each block's streams. Gives those that the query reads, and those that it names.
pub(super) fn resolve(fragments: &Fragments<'_>, tree: &mut Tree) -> (Streams, Vec<Term>) {
    let mut reads = Streams::NONE;
    let mut named = Vec::new();
    for (node, tokens) in tree.nodes.iter_mut().zip(&tree.tokens) {
        let Operator::Block(block) = &mut node.operator else { continue };
        block.streams = streams_of(&block.pattern, &mut named);
        if block.streams == Streams::All {
            fragments.warn(tokens.start, "this block names no :stream, so it reads every stream");
        }
        reads = reads.union(&block.streams);
    }
    // With only EVERY, the query follows the clock, which every stream then moves.
    if reads == Streams::NONE {
        reads = Streams::All;
    }
    (reads, named)
}

/// Gives the streams that a graph can be on if it matches. Each one that is mentioned on the way is added to `named`.
pub(super) fn streams_of(pattern: &GraphPattern, named: &mut Vec<Term>) -> Streams {
    match pattern {
        GraphPattern::Bgp { patterns } => {
            let naming = patterns.iter().filter(|triple| match &triple.predicate {
                NamedNodePattern::NamedNode(name) => name.as_str() == STREAM.text(),
                NamedNodePattern::Variable(_) => false,
            });
            let streams: Vec<Term> = naming
                .filter_map(|triple| constant_in(&triple.object))
                .filter(|term| term.kind() == Kind::Iri)
                .collect();
            named.extend(streams.iter().cloned());
            if streams.is_empty() { Streams::All } else { Streams::of(streams) }
        }
        GraphPattern::Join { left, right } | GraphPattern::Lateral { left, right } => {
            match (streams_of(left, named), streams_of(right, named)) {
                (Streams::All, streams) | (streams, Streams::All) => streams,
                (left, right) => left.union(&right),
            }
        }
        GraphPattern::Union { left, right } => streams_of(left, named).union(&streams_of(right, named)),
        GraphPattern::Graph { .. } | GraphPattern::Service { .. } => Streams::All,
        _ => children(pattern).0.first().map_or(Streams::All, |inner| streams_of(inner, named)),
    }
}
