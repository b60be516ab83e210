//! From the parts of a query to its plan: what each rule binds and reads, and where each filter applies.

mod filters;
mod grouping;
mod historic;
mod latest;
mod lists;
mod names;
mod output;
mod scope;
mod streams;
mod text;
mod timing;
mod traps;

use bdpl_event::Digest;
use bdpl_sparql::Dialect;
use bdpl_sparql::algebra::{Part, Variables, operands, possible};
use oxrdf::Variable;
use spargebra::algebra::Expression;

pub(crate) use historic::confine_graphs;
pub use names::Mention;
pub(crate) use names::check_names;

use crate::syntax::{Fragments, Kind, Query, Source, Tokens};
use crate::{Diagnostic, Plan, Shape};

pub(crate) fn analyse(id: &str, fragments: &Fragments<'_>, mut query: Query) -> Result<Plan, Diagnostic> {
    let source = fragments.source;
    scope::resolve(fragments, &mut query)?;
    latest::resolve(source, &mut query.tree)?;
    timing::resolve(fragments, &mut query.tree, query.policy)?;
    let (reads, named_streams) = streams::resolve(fragments, &mut query.tree);
    let historic_filters = filters::place(fragments, &mut query.tree, &possible(&query.historic))?;
    lists::summarise(source, &mut query.tree)?;
    traps::warn(fragments, &query);
    let mut historic = historic::Builder::new(fragments, &query, historic_filters)?;
    let output = output::resolve(fragments, &query, &mut historic)?;
    let historic = historic.finish(fragments, &query)?;

    let mut digest = Digest::new();
    digest.bytes(id.as_bytes());
    for at in 0..source.tokens.len() {
        digest.bytes(source.text(at).as_bytes());
    }
    let mut warnings = fragments.warnings.take();
    warnings.sort_by_key(|warning| (warning.place.line, warning.place.column));
    warnings.dedup();
    let text_variables = text::variables(&query.tree.nodes, historic.as_ref(), &output);
    let shape = Shape {
        nodes: query.tree.nodes,
        reads,
        named_streams,
        historic,
        reads_statics: source.has_static() || query.options.reasons,
        has_chance: source.find(0..source.tokens.len(), &["RAND", "UUID", "STRUUID", "BNODE"]).is_some(),
        options: query.options,
        output,
        dialect: Dialect { text_variables: text_variables.into(), ..fragments.dialect.clone() },
        sample: Default::default(),
    };
    Ok(Plan {
        id: id.to_owned(),
        fingerprint: digest.finish(),
        time: query.time,
        owner: None,
        share: None,
        warnings,
        shape: shape.into(),
        constants: Default::default(),
        wording: None,
        written: Default::default(),
    })
}

/// The first token among `tokens` that is this variable.
fn locate(source: &Source<'_>, mut tokens: Tokens, variable: &Variable) -> Option<usize> {
    tokens.find(|at| source.kind(*at) == Some(Kind::Variable) && &source.text(*at)[1..] == variable.as_str())
}

/// Warns of each of `used` that is not `bound`, where it first stands among `tokens`.
fn warn_unbound(
    fragments: &Fragments<'_>,
    tokens: &Tokens,
    used: &Variables,
    bound: &Variables,
    outcome: &str,
) {
    for variable in used.difference(bound) {
        if let Some(at) = locate(fragments.source, tokens.clone(), variable) {
            fragments.warn(at, format!("nothing binds {variable} here, so {outcome}"));
        }
    }
}

/// The variables of an expression, but for those inside EXISTS, which may be its own.
fn outer_variables(expression: &Expression) -> Variables {
    let (mut variables, mut waiting) = (Variables::new(), vec![expression]);
    while let Some(expression) = waiting.pop() {
        if let Expression::Variable(variable) | Expression::Bound(variable) = expression {
            variables.insert(variable.clone());
        }
        waiting.extend(operands(expression));
    }
    variables
}

/// The variables of all the expressions in a tree.
fn expression_variables<'a>(root: impl Into<Part<'a>>) -> Variables {
    let variable = |part| match part {
        Part::Expression(Expression::Variable(variable) | Expression::Bound(variable)) => {
            Some(variable.clone())
        }
        _ => None,
    };
    bdpl_sparql::algebra::parts(root).filter_map(variable).collect()
}

/// The variables that anything in a tree binds, in whatever scope.
fn bound_anywhere<'a>(root: impl Into<Part<'a>>) -> Variables {
    use spargebra::algebra::GraphPattern as P;
    let bound = |part| match part {
        Part::Pattern(P::Extend { variable, .. }) => [variable.clone()].into(),
        Part::Pattern(
            pattern @ (P::Bgp { .. } | P::Path { .. } | P::Values { .. } | P::Graph { .. } | P::Group { .. }),
        ) => possible(pattern),
        _ => Variables::new(),
    };
    bdpl_sparql::algebra::parts(root).flat_map(bound).collect()
}
