use std::ops::Range;

use bdpl_event::Span;
use bdpl_sparql::AggregateCall;
use bdpl_sparql::algebra::Variables;
use oxrdf::Variable;
use spargebra::algebra::{Expression, GraphPattern};

use crate::{Streams, Window};

/// An index into the nodes of a [`Plan`](crate::Plan).
pub type NodeId = usize;

/// One rule: it makes matches of events, or of the matches of other rules.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Node {
    pub operator: Operator,
    pub parent: Option<NodeId>,
    /// This node and all below it.
    pub subtree: Range<NodeId>,
    /// The windows around it, innermost first. Those outside a NOT do not reach into what it forbids.
    pub windows: Vec<Window>,
    pub policy: Policy,
    /// They are part of fitting, so one that fails consumes nothing.
    pub filters: Vec<Filter>,
    /// The variables that its solutions may bind.
    pub possible: Variables,
    /// Those that they all bind.
    pub certain: Variables,
    /// Those of the possible ones whose values are lists.
    pub lists: Variables,
    /// Its matches are never consumed, and only the newest waits.
    pub is_latest: bool,
    /// For the conditions of its pieces, and its running filters.
    pub summaries: Vec<Summary>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Operator {
    Block(Box<Block>),
    /// SEQ, AND or EQUALS. Only SEQ has anything `forbidden`, between its sides.
    Pair {
        pairing: Pairing,
        left: NodeId,
        right: NodeId,
        forbidden: Vec<Forbidden>,
    },
    Or(Vec<NodeId>),
    /// `left SEQ NOT forbidden`, until a deadline.
    Absence {
        left: NodeId,
        forbidden: Vec<Forbidden>,
        deadline: Deadline,
    },
    /// `NOT forbidden FOR span SEQ right`.
    Unpreceded {
        forbidden: Forbidden,
        span: Span,
        right: NodeId,
    },
    /// A SEQ with quantified operands in it.
    Repeat(Box<Repeat>),
    Consecutive {
        regex: Regex,
        pieces: Vec<Piece>,
    },
    Any {
        count: usize,
        operands: Vec<NodeId>,
    },
    Every(Span),
    Switched {
        block: NodeId,
        switches: Vec<(Effect, NodeId)>,
    },
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Block {
    /// The variable that is bound to the event's id, unless the name is only a label.
    pub id: Option<Variable>,
    /// Without the filters at its top, which are placed like any others.
    pub pattern: GraphPattern,
    pub streams: Streams,
    /// For each PREV: the variable that stands for it, and its argument.
    pub previous: Vec<(Variable, Variable)>,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Pairing {
    Seq,
    And,
    Equals,
}

/// The operand of a NOT.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Forbidden {
    pub node: NodeId,
    /// Its filters that also need the solution that it would cancel.
    pub conditions: Vec<Filter>,
    /// How many of its operator's pieces stand before it.
    pub after: usize,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Deadline {
    After(Span),
    Computed { expression: Expression, text: String },
    WindowEnd,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Filter {
    pub expression: Expression,
    /// It applies only to matches with a member from each of these: the branch that it comes from, and the switched blocks that it needs.
    pub branches: Vec<Range<NodeId>>,
    /// The block whose event its EXISTS reads.
    pub block: Option<NodeId>,
    /// Whether it uses NOW() or chance, so that it matters when it is evaluated.
    pub is_volatile: bool,
    pub text: String,
}

/// Which of the fitting matches that wait a new one takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Policy {
    /// The one that has waited longest, which is consumed.
    #[default]
    Chronological,
    /// The one that has waited least, which is consumed.
    Recent,
    /// Every one; all are consumed.
    Next,
    /// Every one; none is consumed.
    All,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Repeat {
    /// With none, each round begins a run of its own.
    pub left: Option<NodeId>,
    pub pieces: Vec<Piece>,
    pub forbidden: Vec<Forbidden>,
    pub end: End,
    /// Those of its filters that can be tested while it collects, on its summaries.
    pub running: Vec<Filter>,
}

/// What ends the collecting.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum End {
    Step(NodeId),
    /// There are enough rounds, and the filters pass.
    Enough,
    Deadline(Deadline),
}

/// An operand under a quantifier, or a block of CONSECUTIVE.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Piece {
    pub node: NodeId,
    /// In CONSECUTIVE, what all the quantifiers and ORs around it come to.
    pub quantifier: Quantifier,
    /// Its variables that have a value for each round. On the others, the rounds must agree.
    pub lists: Variables,
    /// Its filters that also need what came before it.
    pub conditions: Vec<Filter>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Quantifier {
    pub least: u32,
    pub most: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Regex {
    /// An index into the operator's pieces.
    Piece(usize),
    Sequence(Vec<Regex>),
    Choice(Vec<Regex>),
    Repeated {
        inner: Box<Regex>,
        quantifier: Quantifier,
        is_greedy: bool,
    },
}

/// FIRST, LAST or an aggregate with EACH, over lists that are still growing.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Summary {
    /// It stands for the call.
    pub variable: Variable,
    pub call: AggregateCall,
    pub lists: Variables,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Effect {
    Disable,
    Enable,
    Toggle,
}

impl Quantifier {
    pub const ONCE: Self = Self { least: 1, most: Some(1) };
    pub const OPTIONAL: Self = Self { least: 0, most: Some(1) };
}

impl Regex {
    /// About how many states its automaton has.
    pub fn size(&self) -> usize {
        match self {
            Self::Piece(_) => 1,
            Self::Sequence(parts) | Self::Choice(parts) => {
                parts.iter().map(Self::size).fold(parts.len(), usize::saturating_add)
            }
            Self::Repeated { inner, quantifier, .. } => inner
                .size()
                .saturating_add(1)
                .saturating_mul(quantifier.most.unwrap_or(quantifier.least).max(1) as usize),
        }
    }
}

/// The operator of each NOT that `node` is inside what is forbidden by, innermost first.
pub(crate) fn forbidding(nodes: &[Node], node: NodeId) -> impl Iterator<Item = NodeId> {
    std::iter::successors(Some(node), |child| nodes[*child].parent)
        .filter_map(|child| nodes[child].parent.filter(|parent| nodes[*parent].operator.forbids(child)))
}

impl Operator {
    /// The nodes whose matches become part of this one's, in the order of the text.
    pub fn operands(&self) -> Vec<NodeId> {
        let pieces = self.pieces().iter().map(|piece| piece.node);
        match self {
            Self::Block(_) | Self::Every(_) => Vec::new(),
            Self::Pair { left, right, .. } => vec![*left, *right],
            Self::Or(operands) | Self::Any { operands, .. } => operands.clone(),
            Self::Absence { left: operand, .. }
            | Self::Unpreceded { right: operand, .. }
            | Self::Switched { block: operand, .. } => vec![*operand],
            Self::Repeat(repeat) => repeat.left.into_iter().chain(pieces).chain(repeat.right()).collect(),
            Self::Consecutive { .. } => pieces.collect(),
        }
    }

    /// Those, what it forbids, and its switches.
    pub fn children(&self) -> Vec<NodeId> {
        let switches = if let Self::Switched { switches, .. } = self { &switches[..] } else { &[] };
        let others =
            self.forbidden().iter().map(|not| not.node).chain(switches.iter().map(|switch| switch.1));
        self.operands().into_iter().chain(others).collect()
    }

    pub fn pieces(&self) -> &[Piece] {
        match self {
            Self::Repeat(repeat) => &repeat.pieces,
            Self::Consecutive { pieces, .. } => pieces,
            _ => &[],
        }
    }

    pub(crate) fn pieces_mut(&mut self) -> &mut [Piece] {
        match self {
            Self::Repeat(repeat) => &mut repeat.pieces,
            Self::Consecutive { pieces, .. } => pieces,
            _ => &mut [],
        }
    }

    pub fn forbidden(&self) -> &[Forbidden] {
        match self {
            Self::Pair { forbidden, .. } | Self::Absence { forbidden, .. } => forbidden,
            Self::Repeat(repeat) => &repeat.forbidden,
            Self::Unpreceded { forbidden, .. } => std::slice::from_ref(forbidden),
            _ => &[],
        }
    }

    pub(crate) fn forbidden_mut(&mut self) -> &mut [Forbidden] {
        match self {
            Self::Pair { forbidden, .. } | Self::Absence { forbidden, .. } => forbidden,
            Self::Repeat(repeat) => &mut repeat.forbidden,
            Self::Unpreceded { forbidden, .. } => std::slice::from_mut(forbidden),
            _ => &mut [],
        }
    }

    pub fn forbids(&self, child: NodeId) -> bool {
        self.forbidden().iter().any(|forbidden| forbidden.node == child)
    }

    /// Whether the child is one of its switches.
    pub fn is_switched_by(&self, child: NodeId) -> bool {
        matches!(self, Self::Switched { block, .. } if *block != child)
    }

    pub fn deadline(&self) -> Option<&Deadline> {
        match self {
            Self::Absence { deadline, .. } => Some(deadline),
            Self::Repeat(repeat) if let End::Deadline(deadline) = &repeat.end => Some(deadline),
            _ => None,
        }
    }

    /// As it is written.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Block(_) => "EVENT",
            Self::Pair { pairing: Pairing::Seq, .. } => "SEQ",
            Self::Pair { pairing: Pairing::And, .. } => "AND",
            Self::Pair { pairing: Pairing::Equals, .. } => "EQUALS",
            Self::Or(_) => "OR",
            Self::Absence { .. } | Self::Unpreceded { .. } => "NOT",
            Self::Repeat(_) => "repetition",
            Self::Consecutive { .. } => "CONSECUTIVE",
            Self::Any { .. } => "ANY",
            Self::Every(_) => "EVERY",
            Self::Switched { .. } => "switch",
        }
    }
}

impl Repeat {
    pub fn right(&self) -> Option<NodeId> {
        if let End::Step(right) = self.end { Some(right) } else { None }
    }
}
