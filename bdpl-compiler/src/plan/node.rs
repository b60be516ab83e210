use bdpl_sparql::AggregateCall;
use bdpl_sparql::algebra::Variables;
use oxrdf::Variable;

use super::operators::Operator;
use super::parts::{Filter, NodeId, Policy};
use super::window::Window;

/// An operator in its place in the pattern. It makes matches of events, or of the matches of other nodes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Node {
    pub operator: Operator,
    pub parent: Option<NodeId>,
    /// This node and all below it.
    pub subtree: std::ops::Range<NodeId>,
    /// The windows around the node, innermost first. Windows outside a NOT do not reach into what it forbids.
    pub windows: Vec<Window>,
    pub policy: Policy,
    /// The filters are part of fitting, so a filter that fails consumes nothing.
    pub filters: Vec<Filter>,
    /// The variables that the node's solutions may bind.
    pub possible: Variables,
    /// The variables that all its solutions bind.
    pub certain: Variables,
    /// The possible variables whose values are lists.
    pub lists: Variables,
    /// With LATEST, the node's matches are never consumed, and only the newest waits.
    pub is_latest: bool,
    /// The summaries that the conditions of its pieces and its running filters use.
    pub summaries: Vec<Summary>,
}

/// FIRST, LAST or an aggregate with EACH, over lists that are still growing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Summary {
    /// The variable that stands for the call.
    pub variable: Variable,
    pub call: AggregateCall,
    pub lists: Variables,
}

impl Node {
    /// Makes a node as the parser knows it. The analysis fills in the rest.
    pub(crate) fn new(operator: Operator, subtree: std::ops::Range<NodeId>) -> Self {
        Self {
            operator,
            parent: None,
            subtree,
            windows: Vec::new(),
            policy: Policy::default(),
            filters: Vec::new(),
            possible: Variables::new(),
            certain: Variables::new(),
            lists: Variables::new(),
            is_latest: false,
            summaries: Vec::new(),
        }
    }
}

/// Gives the operator of each NOT that forbids `node` or something above it, innermost first.
pub(crate) fn forbidding(nodes: &[Node], node: NodeId) -> impl Iterator<Item = NodeId> {
    std::iter::successors(Some(node), |child| nodes[*child].parent)
        .filter_map(|child| nodes[child].parent.filter(|parent| nodes[*parent].operator.forbids(child)))
}

/// See [`Shape::windows_of_lone_block`](super::Shape::windows_of_lone_block).
pub(crate) fn lone_windows(nodes: &[Node], operand: NodeId) -> &[Window] {
    let Node { operator: Operator::Block(block), parent: Some(parent), windows, .. } = &nodes[operand] else {
        return &[];
    };
    if !block.previous.is_empty() {
        return &[];
    }
    &windows[..windows.len().saturating_sub(nodes[*parent].windows.len())]
}
