//! Where LATEST may stand, and which nodes it makes keep only their newest match.

use crate::syntax::{Source, Tree};
use crate::{Diagnostic, Operator, Pairing};

pub(super) fn resolve(source: &Source<'_>, tree: &mut Tree) -> Result<(), Diagnostic> {
    for node in 0..tree.nodes.len() {
        let nodes = &tree.nodes;
        let has_place = match nodes[node].parent.map(|parent| &nodes[parent].operator) {
            Some(Operator::Pair { pairing: Pairing::And, .. }) => true,
            Some(Operator::Pair { pairing: Pairing::Seq, left, .. } | Operator::Absence { left, .. }) => {
                *left == node
            }
            Some(Operator::Repeat(repeat)) => repeat.left == Some(node),
            _ => false,
        };
        let is_of_two = matches!(nodes[node].operator, Operator::Pair { pairing: Pairing::And, left, right, .. } if nodes[left].is_latest && nodes[right].is_latest);
        let keyword = tree.latest.iter().find(|(latest, _)| *latest == node).map(|(_, keyword)| *keyword);
        if let Some(keyword) = keyword.filter(|_| !has_place) {
            return Err(source.error(
                keyword,
                "expected LATEST as the left side of SEQ or a side of AND, as in `LATEST A SEQ B`",
            ));
        }
        tree.nodes[node].is_latest = has_place && (is_of_two || keyword.is_some());
    }
    Ok(())
}
