//! The dataset of a SPARQL request. It has the events of the server's own streams only where the request names them.
//!
//! `GraphChanges` repeats every static triple, also those that were deleted, so it would spoil each broad pattern.

use bdpl_event::{Quad, Term, vocab};
use bdpl_federation::{Federated, Gatherer};
use bdpl_runtime::authorization::Viewer;
use bdpl_sparql::algebra::{Part, children, constant_in, operands, positions};
use bdpl_sparql::{Call, Fault, Graphs, Lookup, Rows, Source, Stream, Want, union_stream};
use bdpl_storage::{Moment, Position, Scope};
use spargebra::algebra::{Expression, GraphPattern, QueryDataset};
use spargebra::term::{GroundTerm, NamedNodePattern};

/// What one pattern may see.
pub(super) struct Dataset {
    scope: Scope,
    /// Naming a stream inside a GRAPH does not bring it into the default graph.
    in_default_graph: Viewer,
    in_named_graphs: Viewer,
}

impl Dataset {
    /// `describes` is for DESCRIBE, which looks in the default graph for whatever its pattern has found.
    pub fn new(
        viewer: &Viewer,
        before: Position,
        listed: Option<&QueryDataset>,
        pattern: &GraphPattern,
        describes: bool,
    ) -> Self {
        let scope = viewer.narrow(scope(before, listed));
        let mut outside_graph = scope.from.clone().unwrap_or_default();
        let mut anywhere = scope.from_named.clone().unwrap_or_default();
        for (name, is_in_graph) in names_in(pattern) {
            if !is_in_graph || describes {
                outside_graph.push(name.clone());
            }
            anywhere.push(name);
        }
        Self {
            scope,
            in_default_graph: viewer.naming(outside_graph),
            in_named_graphs: viewer.naming(anywhere),
        }
    }

    pub fn source<'a>(&'a self, gatherer: &'a Gatherer, moment: Moment<'a>) -> impl Source + 'a {
        let seen_by = |viewer: &'a Viewer| {
            gatherer.source(self.scope.clone(), Moment { authorizer: Some(viewer), ..moment.clone() })
        };
        Sources {
            default_graph: seen_by(&self.in_default_graph),
            named_graphs: seen_by(&self.in_named_graphs),
        }
    }
}

/// The constants by which a pattern may ask for a stream or an event, each with whether it stands inside a GRAPH.
fn names_in(pattern: &GraphPattern) -> Vec<(Term, bool)> {
    let mut found = Vec::new();
    let mut waiting = vec![(Part::Pattern(pattern), false)];
    while let Some((part, mut is_in_graph)) = waiting.pop() {
        let mut names = Vec::new();
        let (patterns, expressions) = match part {
            Part::Pattern(GraphPattern::Service { .. }) => continue,
            Part::Pattern(GraphPattern::Minus { left, right }) if only_tests_stream(right) => {
                (vec![&**left], Vec::new())
            }
            Part::Pattern(pattern) => {
                is_in_graph |= matches!(pattern, GraphPattern::Graph { .. });
                names = constants_of(pattern);
                children(pattern)
            }
            Part::Expression(Expression::Not(test)) if only_excludes(test) => continue,
            Part::Expression(Expression::Exists(pattern)) => (vec![&**pattern], Vec::new()),
            Part::Expression(expression) => {
                match expression {
                    Expression::NamedNode(name) => names.push(Term::from_rdf(name)),
                    // As in `STR(?stream) = "..."`.
                    Expression::Literal(text) => names.push(Term::iri(text.value())),
                    _ => {}
                }
                (Vec::new(), operands(expression))
            }
        };
        found.extend(names.into_iter().map(|name| (name, is_in_graph)));
        waiting.extend(patterns.into_iter().map(|inner| (Part::Pattern(inner), is_in_graph)));
        waiting.extend(expressions.into_iter().map(|inner| (Part::Expression(inner), is_in_graph)));
    }
    found
}

/// Whether the negation of `test` names a stream only to keep it out.
fn only_excludes(test: &Expression) -> bool {
    match test {
        Expression::Equal(..) | Expression::SameTerm(..) | Expression::In(..) => true,
        Expression::Or(left, right) => only_excludes(left) && only_excludes(right),
        Expression::Exists(pattern) => only_tests_stream(pattern),
        _ => false,
    }
}

/// Whether it asks nothing of an event but its stream. Its negation then holds just as well if the stream is not seen.
fn only_tests_stream(pattern: &GraphPattern) -> bool {
    match pattern {
        GraphPattern::Bgp { patterns } => match &patterns[..] {
            [only] => {
                matches!(&only.predicate, NamedNodePattern::NamedNode(name) if name.as_str() == vocab::STREAM.text())
            }
            _ => false,
        },
        GraphPattern::Graph { name: NamedNodePattern::Variable(_), inner } => only_tests_stream(inner),
        GraphPattern::Union { left, right } => only_tests_stream(left) && only_tests_stream(right),
        _ => false,
    }
}

/// Those of the node itself, and not of its children.
fn constants_of(pattern: &GraphPattern) -> Vec<Term> {
    match pattern {
        GraphPattern::Bgp { patterns } => {
            patterns.iter().flat_map(positions).filter_map(|position| constant_in(&position)).collect()
        }
        GraphPattern::Path { subject, object, .. } => {
            [subject, object].into_iter().filter_map(constant_in).collect()
        }
        GraphPattern::Values { bindings, .. } => {
            let iri = |cell: &GroundTerm| match cell {
                GroundTerm::NamedNode(name) => Some(Term::from_rdf(name)),
                GroundTerm::Literal(_) => None,
            };
            bindings.iter().flatten().flatten().filter_map(iri).collect()
        }
        GraphPattern::Graph { name: NamedNodePattern::NamedNode(name), .. } => {
            let name = Term::from_rdf(name);
            vec![union_stream(&name).unwrap_or(name)]
        }
        _ => Vec::new(),
    }
}

struct Sources<'a> {
    default_graph: Federated<'a>,
    named_graphs: Federated<'a>,
}

impl<'a> Sources<'a> {
    fn of(&self, lookup: &Lookup) -> &Federated<'a> {
        if lookup.graphs == Graphs::Default { &self.default_graph } else { &self.named_graphs }
    }
}

impl Source for Sources<'_> {
    fn candidates(&self, lookup: &Lookup) -> Stream<'_, Quad> {
        self.of(lookup).candidates(lookup)
    }

    fn candidates_for(&self, lookup: &Lookup, wants: &dyn Fn() -> Vec<Want>) -> Stream<'_, Quad> {
        self.of(lookup).candidates_for(lookup, wants)
    }

    fn estimate(&self, lookup: &Lookup) -> usize {
        self.of(lookup).estimate(lookup)
    }

    fn graph_names(&self) -> Stream<'_, Term> {
        self.named_graphs.graph_names()
    }

    fn call(&self, call: &Call) -> Result<Rows, Fault> {
        self.default_graph.call(call)
    }
}

/// The default graph is the union of all, unless the dataset says otherwise.
pub(super) fn scope(before: Position, dataset: Option<&QueryDataset>) -> Scope {
    let terms = |names: &[oxrdf::NamedNode]| names.iter().map(Term::from_rdf).collect();
    Scope {
        before,
        has_events_by_default: true,
        from: dataset.map(|dataset| terms(&dataset.default)),
        from_named: dataset.and_then(|dataset| dataset.named.as_deref()).map(terms),
        ..Scope::default()
    }
}
