//! What becomes of a match's solutions: HAVING, the solution modifiers, and the columns or the template.

use bdpl_sparql::algebra::{Variables, children_mut, positions};
use oxrdf::Variable;
use spargebra::algebra::{GraphPattern, OrderExpression};
use spargebra::term::TermPattern;

use super::historic::Builder;
use super::{locate, outer_variables, warn_unbound};
use crate::syntax::{Fragments, Head, Kind, Piece, Query, Tokens};
use crate::{Diagnostic, Form, Having, Output};

pub(super) fn resolve(
    fragments: &Fragments<'_>,
    query: &Query,
    historic: &mut Builder,
) -> Result<(Output, Option<Having>), Diagnostic> {
    let mut bound = historic.bound();
    let having = (!query.having.is_empty()).then(|| having(fragments, query, historic)).transpose()?;
    let clause = match &query.head {
        Head::Select(clause) => Piece::Tokens(clause.clone()),
        Head::Construct(_) => Piece::Text("*"),
    };
    let mut pattern = fragments.select(&[
        Piece::Text("SELECT"),
        clause,
        Piece::Text("{}"),
        Piece::Tokens(query.modifiers.clone()),
    ])?;

    let (mut order, mut offset, mut limit, mut is_distinct, mut variables, mut computed) =
        (Vec::new(), 0, None, false, Vec::new(), Vec::new());
    loop {
        match &mut pattern {
            GraphPattern::Slice { start, length, .. } => (offset, limit) = (*start, *length),
            GraphPattern::Distinct { .. } | GraphPattern::Reduced { .. } => is_distinct = true,
            GraphPattern::Project { variables: columns, .. } => variables = std::mem::take(columns),
            GraphPattern::OrderBy { expression, .. } => order = std::mem::take(expression),
            GraphPattern::Extend { variable, expression, .. } => {
                computed.insert(0, (variable.clone(), expression.clone()));
            }
            _ => break,
        }
        pattern = children_mut(&mut pattern).0.pop().map(std::mem::take).unwrap_or_default();
    }

    let form = match &query.head {
        Head::Select(clause) => {
            for (variable, expression) in &mut computed {
                warn_unbound(
                    fragments,
                    clause,
                    &outer_variables(expression),
                    &bound,
                    "an expression with it has no value",
                );
                historic.take_exists(expression);
                if !bound.insert(variable.clone()) {
                    let at =
                        clause.clone().rev().find_map(|at| locate(fragments.source, at..at + 1, variable));
                    return Err(fragments.source.error(
                        at.unwrap_or(clause.start),
                        format!("{variable} is bound already: expected a new variable after AS"),
                    ));
                }
            }
            warn_unbound(
                fragments,
                clause,
                &variables.iter().cloned().collect(),
                &bound,
                "its column stays empty",
            );
            if fragments.source.is(clause.end - 1, "*") {
                variables = in_order_of_text(fragments, &bound);
            }
            Form::Select { variables, computed, is_distinct }
        }
        Head::Construct(template) => construct(fragments, template, &bound)?,
    };
    for OrderExpression::Asc(key) | OrderExpression::Desc(key) in &mut order {
        warn_unbound(fragments, &query.modifiers, &outer_variables(key), &bound, "it orders nothing");
        historic.take_exists(key);
    }
    Ok((Output { form, order, offset, limit }, having))
}

/// This also leaves out the variables that the compiler made up.
fn in_order_of_text(fragments: &Fragments<'_>, variables: &Variables) -> Vec<Variable> {
    let (source, mut left) = (fragments.source, variables.clone());
    let tokens = (0..source.tokens.len()).filter(|at| source.kind(*at) == Some(Kind::Variable));
    tokens.filter_map(|at| left.take(&Variable::new_unchecked(&source.text(at)[1..]))).collect()
}

fn construct(fragments: &Fragments<'_>, tokens: &Tokens, bound: &Variables) -> Result<Form, Diagnostic> {
    let template = match fragments.query(&[
        Piece::Text("CONSTRUCT"),
        Piece::Tokens(tokens.clone()),
        Piece::Text("WHERE {}"),
    ])? {
        spargebra::Query::Construct { template, .. } => template,
        _ => Vec::new(),
    };
    let used = template.iter().flat_map(positions).filter_map(|position| match position {
        TermPattern::Variable(variable) => Some(variable),
        _ => None,
    });
    warn_unbound(fragments, tokens, &used.collect(), bound, "its triples are left out");
    Ok(Form::Construct { template })
}

fn having(fragments: &Fragments<'_>, query: &Query, historic: &mut Builder) -> Result<Having, Diagnostic> {
    let tokens = &query.having;
    let mut pattern =
        fragments.select(&[Piece::Text("SELECT (1 AS ?one) {}"), Piece::Tokens(tokens.clone())])?;
    let (mut condition, inner) = loop {
        pattern = match pattern {
            GraphPattern::Filter { expr, inner } => break (expr, *inner),
            GraphPattern::Project { inner, .. } | GraphPattern::Extend { inner, .. } => *inner,
            _ => return Err(fragments.source.expected(tokens.start + 1, "a condition after HAVING")),
        }
    };
    let mut aggregates = match inner {
        GraphPattern::Group { aggregates, .. } => aggregates,
        _ => Vec::new(),
    };
    let bound = historic.bound();
    let arguments = aggregates.iter_mut().filter_map(|(_, aggregate)| match aggregate {
        spargebra::algebra::AggregateExpression::FunctionCall { expr, .. } => Some(expr),
        spargebra::algebra::AggregateExpression::CountSolutions { .. } => None,
    });
    for expression in arguments.chain([&mut condition]) {
        warn_unbound(fragments, tokens, &outer_variables(expression), &bound, "HAVING has no value for it");
        historic.take_exists(expression);
    }
    let window = query.tree.nodes.last().and_then(|root| root.windows.last().copied());
    Ok(Having { condition, aggregates, window, text: fragments.source.excerpt(tokens.clone()) })
}
