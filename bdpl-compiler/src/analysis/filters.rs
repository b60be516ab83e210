//! Puts each filter at the lowest operator at which every block that it needs is present.

use bdpl_sparql::algebra::{Part, Variables, has_exists, mentioned, parts};
use bdpl_sparql::check_call;
use spargebra::algebra::Expression;

use super::{locate, outer_variables, warn_unbound};
use crate::syntax::{Fragments, LooseFilter, Tree};
use crate::{Diagnostic, Filter, Node, NodeId, Operator};

/// Gives back the filters at the pattern's end that belong to the historic part, which binds `historic`.
pub(super) fn place(
    fragments: &Fragments<'_>,
    tree: &mut Tree,
    historic: &Variables,
) -> Result<Vec<LooseFilter>, Diagnostic> {
    let real_time: Variables = tree.nodes.iter().flat_map(|node| node.possible.iter().cloned()).collect();
    let only_historic = historic - &real_time;
    let (for_history, for_pattern): (Vec<_>, Vec<_>) =
        std::mem::take(&mut tree.filters).into_iter().partition(|filter| {
            filter.is_at_end
                && (has_exists(&filter.expression)
                    || !mentioned(&filter.expression).is_disjoint(&only_historic))
        });
    for filter in for_pattern {
        place_one(fragments, &mut tree.nodes, filter, &only_historic)?;
    }
    Ok(for_history)
}

fn place_one(
    fragments: &Fragments<'_>,
    nodes: &mut [Node],
    loose: LooseFilter,
    only_historic: &Variables,
) -> Result<(), Diagnostic> {
    let source = fragments.source;
    let used = mentioned(&loose.expression);
    let mut origin = loose.operand;
    if loose.is_after_for
        && let Some(not) = nodes[origin].parent
        && used.is_disjoint(&(&nodes[origin].possible - &nodes[not].possible))
    {
        origin = not;
    }
    let has_exists = has_exists(&loose.expression);
    if has_exists && !matches!(nodes[origin].operator, Operator::Block(_)) {
        let message = "EXISTS has no one event to read here: expected it inside a block, or after the whole pattern to read the history";
        return Err(source.error(loose.tokens.start, message));
    }
    if let Some(at) = source.find(loose.tokens.clone(), &["GRAPH", "HISTORIC", "SERVICE"]) {
        return Err(source.error(
            at,
            "EXISTS reads one event here: expected this filter after the whole pattern, to read the history",
        ));
    }

    let route = Route::find(nodes, origin, &used);
    if let Some(variable) = &route.too_late {
        let at = locate(source, loose.tokens.clone(), variable).unwrap_or(loose.tokens.start);
        let message = format!(
            "a filter in NOT cannot use {variable}, which a later operator binds: expected only variables of the steps beside this NOT"
        );
        return Err(source.error(at, message));
    }
    let outer = outer_variables(&loose.expression);
    let too_early = "this filter cannot use it: only one after the whole pattern sees the historic part";
    warn_unbound(fragments, &loose.tokens, &(&outer & only_historic), &route.visible, too_early);
    let of_nots =
        nodes.iter().flat_map(|node| node.operator.forbidden()).flat_map(|not| &nodes[not.node].possible);
    let forbidden: Variables = of_nots.filter(|variable| outer.contains(variable)).cloned().collect();
    let outside_not =
        "a comparison with it fails: a filter on what NOT forbids stands right after that operand";
    warn_unbound(fragments, &loose.tokens, &forbidden, &route.visible, outside_not);
    let others = &(&outer - only_historic) - &forbidden;
    warn_unbound(fragments, &loose.tokens, &others, &route.visible, "a comparison with it fails");

    let is_volatile = |part| {
        matches!(part, Part::Expression(Expression::FunctionCall(function, arguments))
        if check_call(function, arguments, &fragments.dialect) == Ok(true))
    };
    let is_volatile = parts(&loose.expression).any(is_volatile);
    let filter = Filter {
        is_volatile,
        branch: route.leaves_branch.then(|| nodes[origin].subtree.clone()),
        block: has_exists.then_some(origin),
        text: source.excerpt(loose.tokens),
        expression: loose.expression,
    };
    let needs_origin = !used.is_disjoint(&nodes[origin].possible)
        || filter.branch.is_some()
        || has_exists
        || filter.is_volatile;
    match route.cancelling {
        Some(operand) => {
            let forbidden = nodes[route.target]
                .operator
                .forbidden_mut()
                .iter_mut()
                .find(|forbidden| forbidden.node == operand);
            forbidden.into_iter().for_each(|forbidden| forbidden.conditions.push(filter.clone()));
        }
        None if route.target != origin && needs_origin => nodes[route.target].filters.push(filter),
        None => sink(nodes, route.target, &filter, &used),
    }
    Ok(())
}

/// How far up a filter must go to find the variables that its own operand lacks.
struct Route {
    target: NodeId,
    /// The forbidden operand of `target` that it comes from, if it does.
    cancelling: Option<NodeId>,
    leaves_branch: bool,
    /// Those of its variables that something on the way binds.
    visible: Variables,
    /// One that only an operator outside its NOT binds.
    too_late: Option<oxrdf::Variable>,
}

impl Route {
    fn find(nodes: &[Node], origin: NodeId, used: &Variables) -> Self {
        let visible = used & &nodes[origin].possible;
        let mut missing = used - &bound_in_every_branch(nodes, origin);
        let mut route =
            Self { target: origin, cancelling: None, leaves_branch: false, visible, too_late: None };
        let (mut child, mut has_left_branch, mut has_left_not) = (origin, false, false);
        while let Some(parent) = nodes[child].parent.filter(|_| !missing.is_empty()) {
            let operator = &nodes[parent].operator;
            let is_or = matches!(operator, Operator::Or(_));
            for partner in operator.operands().into_iter().filter(|operand| *operand != child && !is_or) {
                let found = &missing & &nodes[partner].possible;
                if has_left_not {
                    route.too_late = route.too_late.or(found.difference(&route.visible).next().cloned());
                } else if !found.is_empty() {
                    (route.target, route.leaves_branch) = (parent, has_left_branch);
                    route.cancelling = operator.forbids(child).then_some(child);
                    route.visible.extend(found);
                }
                missing = &missing - &nodes[partner].certain;
            }
            has_left_branch |= is_or;
            has_left_not |= operator.forbids(child);
            child = parent;
        }
        route
    }
}

/// The variables that an operand has a block for, whichever way its ORs go.
fn bound_in_every_branch(nodes: &[Node], node: NodeId) -> Variables {
    let operator = &nodes[node].operator;
    let combine =
        |a: Variables, b: Variables| if matches!(operator, Operator::Or(_)) { &a & &b } else { &a | &b };
    let of_operands = operator.operands().into_iter().map(|operand| bound_in_every_branch(nodes, operand));
    of_operands.reduce(combine).unwrap_or_else(|| nodes[node].possible.clone())
}

/// Moves a filter down from `node` to wherever all that it can see there is known already.
fn sink(nodes: &mut [Node], node: NodeId, filter: &Filter, used: &Variables) {
    let mut waiting = vec![node];
    while let Some(node) = waiting.pop() {
        let operator = &nodes[node].operator;
        let seen = used & &nodes[node].possible;
        let lower: Vec<NodeId> = match operator {
            Operator::Or(_) | Operator::Unpreceded { .. } => operator.operands(),
            _ if filter.is_volatile || seen.is_empty() => Vec::new(),
            Operator::Pair { left, right, .. } => {
                let decides = |(side, other): &(NodeId, NodeId)| {
                    (&seen - &nodes[*side].certain).is_disjoint(&nodes[*other].possible)
                };
                [(*left, *right), (*right, *left)].into_iter().filter(decides).map(|(side, _)| side).collect()
            }
            Operator::Block(_) | Operator::Absence { .. } => operator.operands(),
        };
        if lower.is_empty() {
            nodes[node].filters.push(filter.clone());
        }
        waiting.extend(lower);
    }
}
