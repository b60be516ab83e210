//! GROUP BY, the aggregates over matches, and the window that they range over.

use bdpl_sparql::algebra::{Variables, mentioned, replace_parts};
use bdpl_sparql::{AggregateCall, Over};
use oxrdf::Variable;
use spargebra::algebra::Expression;

use crate::syntax::{Cursor, Fragments, Kind, Source, Text, Tokens, Tree};
use crate::{Diagnostic, Frame, Grouping, Output, Stage};

/// Each key, after the variable that it is known by. The library's parser drops the name in `(?a AS ?b)`.
pub(super) fn keys(
    fragments: &Fragments<'_>,
    tokens: &Tokens,
) -> Result<Vec<(Variable, Expression)>, Diagnostic> {
    let (source, mut keys) = (fragments.source, Vec::new());
    let mut cursor = Cursor { source, at: tokens.start + 1 };
    if !tokens.is_empty() {
        cursor.expect("BY", "BY after GROUP")?;
    }
    while !tokens.is_empty() && (keys.is_empty() || cursor.at < tokens.end) {
        let start = cursor.at;
        if cursor.is_kind(&[Kind::Variable]) {
            keys.push(cursor.variable().map(|variable| (variable.clone(), variable.into()))?);
            continue;
        }
        let end = cursor
            .constraint()
            .map_err(|_| source.expected(start, "a variable or an expression to group by"))?
            .end;
        let has_name = source.is(start, "(") && source.is(end - 3, "AS");
        let (inside, name) = match has_name {
            true => (start + 1..end - 3, Cursor { source, at: end - 2 }.variable()?),
            false => (start..end, Variable::new_unchecked(format!("key {start}"))),
        };
        let mut key =
            fragments.expression(start, [Text::Fixed("("), Text::Clause(inside), Text::Fixed(")")])?;
        refuse_aggregates(source, start, &mut key, "GROUP BY")?;
        keys.push((name, key));
    }
    Ok(keys)
}

pub(super) fn refuse_aggregates(
    source: &Source<'_>,
    at: usize,
    expression: &mut Expression,
    place: &str,
) -> Result<(), Diagnostic> {
    let mut found = Vec::new();
    take_aggregates(expression, &mut found, 0);
    if found.is_empty() {
        Ok(())
    } else {
        Err(source.error(
            at,
            format!(
                "an aggregate over matches cannot stand in this {place}: expected it in SELECT, with a name"
            ),
        ))
    }
}

/// Puts a variable in the place of each. `level` keeps those of different SELECTs apart.
pub(super) fn take_aggregates(
    expression: &mut Expression,
    found: &mut Vec<(Variable, AggregateCall)>,
    level: usize,
) {
    replace_parts(expression, &mut |part| {
        let Some(call) = Over::Matches.call_in(part) else { return false };
        let number = found.iter().position(|known| known.1 == call).unwrap_or(found.len());
        let variable = Variable::new_unchecked(format!("aggregate {level} {number}"));
        found.extend((number == found.len()).then(|| (variable.clone(), call)));
        *part = variable.into();
        true
    });
}

/// What is known of a group.
pub(super) fn variables(grouping: &Grouping) -> Variables {
    let keys = grouping.keys.iter().map(|(variable, _)| variable);
    keys.chain(grouping.aggregates.iter().map(|(variable, _)| variable))
        .cloned()
        .chain(Output::BOUNDS.map(Variable::new_unchecked))
        .collect()
}

/// The outermost window, if one encloses the whole pattern.
pub(super) fn frame(tree: &Tree) -> Option<Frame> {
    tree.frames.last().filter(|(_, inner, _)| inner + 1 == tree.nodes.len()).map(|(frame, ..)| *frame)
}

/// Some kinds of window are only for aggregates, and some functions only for windows of time.
pub(super) fn check_frames(source: &Source<'_>, tree: &Tree, stages: &[Stage]) -> Result<(), Diagnostic> {
    let groupings = || stages.iter().filter_map(|stage| stage.grouping.as_ref());
    for (number, (own, _, at)) in tree.frames.iter().enumerate() {
        let (kind, is_served) = match own {
            Frame::Hopping { .. } => {
                ("a window with STEP", groupings().any(|grouping| !grouping.keeps_solutions))
            }
            Frame::Session(_) => ("a session window", groupings().next().is_some()),
            Frame::Last(_) | Frame::Batch(_) => {
                ("a window of a number of matches", groupings().next().is_some())
            }
            Frame::Time(_) | Frame::Unbounded => continue,
        };
        if !is_served || number + 1 < tree.frames.len() || frame(tree).is_none() {
            return Err(source.error(
                *at,
                format!(
                    "{kind} must enclose the whole pattern of a query with GROUP BY or an aggregate in SELECT"
                ),
            ));
        }
    }
    let arguments = |grouping: &'_ Grouping| {
        let keys = grouping.keys.iter().map(|(_, key)| key);
        keys.chain(grouping.aggregates.iter().flat_map(|(_, call)| &call.argument))
            .flat_map(mentioned)
            .collect::<Variables>()
    };
    let groups_by_bounds = groupings()
        .filter(|grouping| matches!(grouping.frame, Some(Frame::Hopping { .. } | Frame::Session(_))))
        .any(|grouping| {
            arguments(grouping).iter().any(|variable| Output::BOUNDS.contains(&variable.as_str()))
        });
    if let Some(at) = (0..source.tokens.len())
        .rfind(|at| groups_by_bounds && source.is_any(*at, &["WINDOW_START", "WINDOW_END"]))
    {
        let message = "a match lies in several such windows, or in one that has no bounds yet: expected this in SELECT, outside any aggregate, since each window gives its own rows anyway";
        return Err(source.error(at, message));
    }
    let has_bounds = match frame(tree) {
        Some(Frame::Session(_)) => groupings().any(|grouping| !grouping.keeps_solutions),
        frame => frame.is_some_and(|frame| frame.reach().is_some()),
    };
    match source.find(0..source.tokens.len(), &["WINDOW_START", "WINDOW_END"]).filter(|_| !has_bounds) {
        Some(at) => {
            Err(source
                .error(at, format!("{} needs a window of time around the whole pattern", source.text(at))))
        }
        None => Ok(()),
    }
}
