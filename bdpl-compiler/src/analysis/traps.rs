//! Warns of patterns that are valid, but seldom mean what they seem to.

use crate::plan::Operator;
use crate::plan::operators::Switched;
use crate::syntax::{Fragments, Query};

pub(super) fn warn(fragments: &Fragments<'_>, query: &Query) {
    for node in &query.tree.nodes {
        if let Operator::Switched(switched) = &node.operator {
            warn_of_shared_switch(fragments, query, switched);
        }
    }
}

fn warn_of_shared_switch(fragments: &Fragments<'_>, query: &Query, switched: &Switched) {
    let nodes = &query.tree.nodes;
    for (_, switch) in &switched.switches {
        let mut shared = nodes[switched.block].possible.intersection(&nodes[*switch].possible);
        if let Some(variable) = shared.find(|variable| !query.options.partition.contains(variable)) {
            let message = format!(
                "this switches the block for every value of {variable}: PARTITION BY {variable} gives each its own switch"
            );
            fragments.warn(query.tree.tokens[*switch].start, message);
        }
    }
}
