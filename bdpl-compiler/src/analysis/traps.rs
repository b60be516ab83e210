//! Warns of patterns that are valid, but seldom mean what they seem to.

use crate::syntax::{Fragments, Query};
use crate::{Operator, Regex};

pub(super) fn warn(fragments: &Fragments<'_>, Query { tree, options, .. }: &Query) {
    for (id, node) in tree.nodes.iter().enumerate() {
        match &node.operator {
            Operator::Consecutive { regex, .. } if has_greedy_end(regex) => {
                let parent = node.parent.map(|parent| &tree.nodes[parent].operator);
                if parent.is_some_and(|parent| {
                    !parent.forbidden().is_empty() && parent.operands().first() == Some(&id)
                }) {
                    let message = "a greedy end is known only at the next row, and what the NOT forbids before then does not cancel it: \
                                   make that a block of this CONSECUTIVE, or the quantifier reluctant";
                    fragments.warn(tree.tokens[id].start, message);
                }
            }
            Operator::Switched { block, switches } => {
                for (_, switch) in switches {
                    let mut shared = tree.nodes[*block].possible.intersection(&tree.nodes[*switch].possible);
                    if let Some(variable) = shared.find(|variable| !options.partition.contains(variable)) {
                        let message = format!(
                            "this switches the block for every value of {variable}: PARTITION BY {variable} gives each its own switch"
                        );
                        fragments.warn(tree.tokens[*switch].start, message);
                    }
                }
            }
            _ => {}
        }
    }
}

fn has_greedy_end(regex: &Regex) -> bool {
    match regex {
        Regex::Piece(_) => false,
        Regex::Sequence(parts) => parts.last().is_some_and(has_greedy_end),
        Regex::Choice(parts) => parts.iter().any(has_greedy_end),
        Regex::Repeated { inner, quantifier, is_greedy } => {
            (*is_greedy && quantifier.most != Some(quantifier.least)) || has_greedy_end(inner)
        }
    }
}
