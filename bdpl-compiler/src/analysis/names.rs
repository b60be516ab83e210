//! The classes and properties that a query expects of each stream.

use bdpl_event::vocab::RDF_TYPE;
use bdpl_event::{Kind, Term};
use bdpl_sparql::algebra::{Part, children_mut, constant_in, parts, positions};
use spargebra::algebra::{GraphPattern, PropertyPathExpression as Path};

use super::historic::lookups;
use super::streams::streams_of;
use crate::syntax::{self, Fragments, Query};
use crate::{Diagnostic, Operator, Streams};

/// A class or a property in a pattern that reads these streams.
#[derive(Clone, Copy, Debug)]
pub struct Mention<'a> {
    pub name: &'a Term,
    pub is_class: bool,
    pub streams: &'a Streams,
}

pub(crate) fn check_names(
    fragments: &Fragments<'_>,
    query: &Query,
    doubt: &mut dyn FnMut(Mention<'_>) -> Option<String>,
) -> Result<Vec<Diagnostic>, Diagnostic> {
    let (source, mut patterns, mut warnings) = (fragments.source, Vec::new(), Vec::new());
    // What is entailed need never have been carried.
    if query.options.reasons {
        return Ok(warnings);
    }
    for (node, tokens) in query.tree.nodes.iter().zip(&query.tree.tokens) {
        if let Operator::Block(block) = &node.operator {
            let mut pattern = block.pattern.clone();
            drop_static(&mut pattern);
            patterns.push((streams_of(&pattern, &mut Vec::new()), tokens.clone(), pattern));
        }
    }
    // A GRAPH that names no stream may be for static data.
    for (streams, tokens) in lookups(fragments)?.into_iter().filter(|lookup| lookup.0 != Streams::All) {
        patterns.push((streams, tokens.clone(), fragments.group(tokens.start + 2..tokens.end, true)?));
    }
    for (streams, tokens, pattern) in patterns {
        for (name, is_class) in names_in(&pattern) {
            let Some(message) = doubt(Mention { name: &name, is_class, streams: &streams }) else { continue };
            let is_it = |at: &usize| match source.kind(*at) {
                Some(syntax::Kind::Iri | syntax::Kind::Name) => {
                    fragments.iri(*at).is_ok_and(|iri| iri == name)
                }
                _ => source.text(*at) == "a" && name == *RDF_TYPE,
            };
            warnings.push(source.error(tokens.clone().find(is_it).unwrap_or(tokens.start), message));
        }
    }
    Ok(warnings)
}

fn drop_static(pattern: &mut GraphPattern) {
    if matches!(pattern, GraphPattern::Graph { .. }) {
        *pattern = GraphPattern::default();
    }
    children_mut(pattern).0.into_iter().for_each(drop_static);
}

/// Each once, with whether it is a class.
fn names_in(pattern: &GraphPattern) -> Vec<(Term, bool)> {
    let (mut names, mut paths) = (Vec::new(), Vec::new());
    let mut add = |name: Term, is_class| {
        if name.kind() == Kind::Iri && !names.contains(&(name.clone(), is_class)) {
            names.push((name, is_class));
        }
    };
    for part in parts(pattern) {
        match part {
            Part::Pattern(GraphPattern::Bgp { patterns }) => {
                for triple in patterns {
                    match positions(triple).map(|position| constant_in(&position)) {
                        [_, Some(predicate), Some(class)] if predicate == *RDF_TYPE => add(class, true),
                        [_, Some(predicate), _] => add(predicate, false),
                        _ => {}
                    }
                }
            }
            Part::Pattern(GraphPattern::Path { path, .. }) => paths.push(path),
            _ => {}
        }
    }
    while let Some(path) = paths.pop() {
        match path {
            Path::NamedNode(name) => add(Term::from_rdf(name), false),
            Path::Sequence(left, right) | Path::Alternative(left, right) => paths.extend([&**right, left]),
            Path::Reverse(inner) | Path::OneOrMore(inner) => paths.push(inner),
            // These match without it.
            Path::ZeroOrMore(_) | Path::ZeroOrOne(_) | Path::NegatedPropertySet(_) => {}
        }
    }
    names
}
