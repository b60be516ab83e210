//! Which windows and which policy govern each node, and what they mean for how long its matches wait.

use bdpl_sparql::algebra::mentioned;

use super::warn_unbound;
use crate::plan::{forbidding, lone_windows};
use crate::syntax::{Fragments, Tree};
use crate::{Deadline, Diagnostic, Policy};

pub(super) fn resolve(fragments: &Fragments<'_>, tree: &mut Tree, policy: Policy) -> Result<(), Diagnostic> {
    for id in (0..tree.nodes.len()).rev() {
        let (windows, policy) = match tree.nodes[id].parent.map(|parent| &tree.nodes[parent]) {
            // Inside what is forbidden every combination counts, however long it takes.
            Some(parent) if parent.operator.forbids(id) || parent.operator.is_switched_by(id) => {
                (Vec::new(), Policy::All)
            }
            Some(parent) => (parent.windows.clone(), parent.policy),
            None => (Vec::new(), policy),
        };
        tree.nodes[id].windows.extend(windows);
        tree.nodes[id].policy = policy;
    }

    let mut has_warned_of_waiting = false;
    for (id, node) in tree.nodes.iter().enumerate() {
        let keyword = tree.tokens[id].start;
        let waiting = node.operator.properties().waiting_operands;
        let is_unbounded = |operand: &usize| {
            !tree.nodes[*operand].is_latest && lone_windows(&tree.nodes, *operand).is_empty()
        };
        let waits = node.windows.is_empty() && waiting.iter().any(is_unbounded);
        match node.operator.deadline() {
            None if waits && !has_warned_of_waiting => {
                // What only a waiting match could be cancelled by is freed with that match.
                let not = forbidding(&tree.nodes, id).next().map(|not| &tree.nodes[not].operator);
                if not.is_none_or(|not| not.properties().looks_back) {
                    has_warned_of_waiting = true;
                    fragments.warn(keyword, "a match can wait here for ever, and take ever more room: a WINDOW around it sets a limit");
                }
            }
            Some(Deadline::WindowEnd) if node.windows.is_empty() => {
                let message = "a NOT at the end needs a deadline: expected `FOR \"PT5S\"` after it, or a WINDOW around the sequence";
                return Err(fragments.source.error(keyword, message));
            }
            Some(Deadline::After(span)) => {
                if let Some(window) = node.windows.iter().find(|window| window.length() < *span) {
                    let message = format!(
                        "this {}'s FOR of {span} outlasts its window of {}, so nothing can match",
                        node.operator.name(),
                        window.length()
                    );
                    fragments.warn(keyword, message);
                }
            }
            Some(Deadline::Computed { expression, .. }) => {
                let after_operand = node.subtree.clone().map(|inner| tree.tokens[inner].end).max();
                let tokens = after_operand.unwrap_or(keyword)..fragments.source.tokens.len();
                warn_unbound(
                    fragments,
                    &tokens,
                    &mentioned(expression),
                    &node.possible,
                    "it gives no deadline",
                );
            }
            _ => {}
        }
    }
    Ok(())
}
