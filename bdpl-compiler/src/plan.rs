use std::ops::Range;
use std::sync::Arc;

use bdpl_event::{Span, Term, Time, vocab};
use bdpl_sparql::Dialect;
use bdpl_sparql::algebra::{Variables, constant_in, positions};
use oxrdf::Variable;
use spargebra::algebra::{AggregateExpression, Expression, GraphPattern, OrderExpression, QueryDataset};
use spargebra::term::TriplePattern;

use crate::Diagnostic;

/// A compiled query. Its `Display` explains it.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    pub id: String,
    /// Of the id and the text, comments and spacing aside.
    pub fingerprint: u128,
    /// The real-time part. A node comes after all that are below it, so the root is last.
    pub nodes: Vec<Node>,
    pub time: TimeSource,
    /// On a server, the user whose permissions it has. With `None` it has all.
    pub owner: Option<Arc<str>>,
    /// The streams whose events the query sees.
    pub reads: Streams,
    /// Those that a block names. Only on these does the query see its own results.
    pub named_streams: Vec<Term>,
    pub historic: Option<Historic>,
    pub having: Option<Having>,
    pub output: Output,
    pub dialect: Dialect,
    pub warnings: Vec<Diagnostic>,
}

/// An index into [`Plan::nodes`].
pub type NodeId = usize;

/// One rule: it makes matches of events, or of the matches of other rules.
#[derive(Clone, Debug)]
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
}

#[derive(Clone, Debug)]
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
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Block {
    /// The variable that is bound to the event's id, unless the name is only a label.
    pub id: Option<Variable>,
    /// Without the filters at its top, which are placed like any others.
    pub pattern: GraphPattern,
    pub streams: Streams,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pairing {
    Seq,
    And,
    Equals,
}

/// The operand of a NOT.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Forbidden {
    pub node: NodeId,
    /// Its filters that also need the solution that it would cancel.
    pub conditions: Vec<Filter>,
}

#[derive(Clone, Debug)]
pub enum Deadline {
    After(Span),
    Computed { expression: Expression, text: String },
    WindowEnd,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Filter {
    pub expression: Expression,
    /// If it comes from a branch of an OR: it applies only to matches with a member from these nodes.
    pub branch: Option<Range<NodeId>>,
    /// The block whose event its EXISTS reads.
    pub block: Option<NodeId>,
    /// Whether it uses NOW() or chance, so that it matters when it is evaluated.
    pub is_volatile: bool,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Window {
    Sliding(Span),
    Tumbling(Span),
}

/// Which of the fitting matches that wait a new one takes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum TimeSource {
    /// Each event's `:endTime`.
    #[default]
    Event,
    Arrival,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Streams {
    All,
    /// Sorted, without repeats.
    Only(Vec<Term>),
}

/// The SPARQL that is evaluated for each solution of each match.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Historic {
    pub pattern: GraphPattern,
    /// The match's variables that it mentions.
    pub inputs: Vec<Variable>,
    /// FROM and FROM NAMED.
    pub dataset: Option<QueryDataset>,
    /// The streams whose past events it reads.
    pub streams: Streams,
    /// Each GRAPH or HISTORIC in it, with the streams that it asks.
    pub lookups: Vec<(Streams, String)>,
    pub text: String,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Having {
    /// Its aggregates appear as the variables in `aggregates`.
    pub condition: Expression,
    pub aggregates: Vec<(Variable, AggregateExpression)>,
    /// The outermost window, if one encloses the whole pattern.
    pub window: Option<Window>,
    pub text: String,
}

#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Output {
    pub form: Form,
    pub order: Vec<OrderExpression>,
    pub offset: usize,
    pub limit: Option<usize>,
}

#[derive(Clone, Debug)]
pub enum Form {
    Select {
        variables: Vec<Variable>,
        computed: Vec<(Variable, Expression)>,
        is_distinct: bool,
    },
    /// [`Form::EVENT_NODE`] stands for the new event's node.
    Construct {
        template: Vec<TriplePattern>,
    },
}

impl Form {
    /// What `:e` is in a template, whatever `:` is bound to.
    pub const EVENT_NODE: &str = "http://events.event-processing.org/types/e";
}

impl Plan {
    pub fn root(&self) -> &Node {
        &self.nodes[self.nodes.len() - 1]
    }

    /// A SELECT's columns; `None` for a CONSTRUCT.
    pub fn columns(&self) -> Option<&[Variable]> {
        match &self.output.form {
            Form::Select { variables, .. } => Some(variables),
            Form::Construct { .. } => None,
        }
    }

    /// How far back in time the events can lie that its state is made of. `None` is without bound.
    pub fn reach(&self) -> Option<Span> {
        let mut reaches: Vec<Option<Span>> = Vec::new();
        for Node { operator, windows, .. } in &self.nodes {
            let window = windows.iter().map(|window| window.length()).min();
            let (own, mut parts) = (
                match operator {
                    Operator::Block(_) | Operator::Or(_) => Some(Span::ZERO),
                    Operator::Absence { deadline: Deadline::After(span), .. }
                    | Operator::Unpreceded { span, .. } => Some(*span),
                    Operator::Pair { .. } | Operator::Absence { .. } => window,
                },
                operator.operands(),
            );
            if let Operator::Unpreceded { forbidden, .. } = operator {
                parts.push(forbidden.node);
            }
            let below = parts.into_iter().try_fold(Span::ZERO, |most, part| Some(most.max(reaches[part]?)));
            reaches.push(own.zip(below).map(|(own, below)| own + below));
        }
        let of_having =
            self.having.as_ref().and_then(|having| having.window).map_or(Span::ZERO, Window::length);
        Some(reaches.pop()?? + of_having)
    }

    /// The streams that a CONSTRUCT's template names for its events, or else the query's own. `All` if a variable does.
    pub fn writes(&self) -> Streams {
        let template = if let Form::Construct { template } = &self.output.form { &template[..] } else { &[] };
        let naming = template
            .iter()
            .map(|triple| positions(triple).map(|position| constant_in(&position)))
            .filter(|[subject, predicate, _]| {
                subject.as_ref().is_some_and(|node| node.text() == Form::EVENT_NODE)
                    && predicate.as_ref().is_none_or(|name| *name == *vocab::STREAM)
            });
        match naming.map(|[_, predicate, object]| predicate.and(object)).collect::<Option<Vec<Term>>>() {
            Some(streams) if streams.is_empty() => Streams::Only(vec![vocab::stream_named(&self.id)]),
            Some(streams) => Streams::of(streams),
            None => Streams::All,
        }
    }

    /// Whether `other`, which may be this very query, can see its results: live, or in its historic part.
    pub fn feeds(&self, other: &Self) -> bool {
        let (writes, named) = (self.writes(), Streams::Only(other.named_streams.clone()));
        let live = if self.id == other.id || self.columns().is_some() { &named } else { &other.reads };
        let read = [Some(live), other.historic.as_ref().map(|historic| &historic.streams)];
        read.into_iter().flatten().any(|read| match &writes {
            Streams::All => *read != Streams::NONE,
            Streams::Only(streams) => streams.iter().any(|stream| read.contains(stream)),
        })
    }

    /// The operator of each NOT that `node` is inside what is forbidden by, innermost first.
    pub fn forbidding(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        forbidding(&self.nodes, node)
    }
}

pub(crate) fn forbidding(nodes: &[Node], node: NodeId) -> impl Iterator<Item = NodeId> {
    std::iter::successors(Some(node), |child| nodes[*child].parent)
        .filter_map(|child| nodes[child].parent.filter(|parent| nodes[*parent].operator.forbids(child)))
}

impl Operator {
    /// The nodes whose matches become part of this one's.
    pub fn operands(&self) -> Vec<NodeId> {
        match self {
            Self::Block(_) => Vec::new(),
            Self::Pair { left, right, .. } => vec![*left, *right],
            Self::Or(branches) => branches.clone(),
            Self::Absence { left: operand, .. } | Self::Unpreceded { right: operand, .. } => vec![*operand],
        }
    }

    pub fn forbidden(&self) -> &[Forbidden] {
        match self {
            Self::Block(_) | Self::Or(_) => &[],
            Self::Pair { forbidden, .. } | Self::Absence { forbidden, .. } => forbidden,
            Self::Unpreceded { forbidden, .. } => std::slice::from_ref(forbidden),
        }
    }

    pub(crate) fn forbidden_mut(&mut self) -> &mut [Forbidden] {
        match self {
            Self::Block(_) | Self::Or(_) => &mut [],
            Self::Pair { forbidden, .. } | Self::Absence { forbidden, .. } => forbidden,
            Self::Unpreceded { forbidden, .. } => std::slice::from_mut(forbidden),
        }
    }

    pub fn forbids(&self, child: NodeId) -> bool {
        self.forbidden().iter().any(|forbidden| forbidden.node == child)
    }
}

impl Window {
    pub fn length(self) -> Span {
        let (Self::Sliding(length) | Self::Tumbling(length)) = self;
        length
    }

    /// The end of the window of a match whose first time is `first`.
    #[inline]
    pub fn end(self, first: Time) -> Time {
        match self {
            Self::Sliding(length) => first + length,
            Self::Tumbling(length) => first.interval_end(length),
        }
    }

    /// Whether a match whose first time is `first` is still inside. A tumbling window's own end counts as inside
    /// only while a deadline fires.
    #[inline]
    pub fn holds(self, first: Time, clock: Time, is_firing: bool) -> bool {
        let end = self.end(first);
        clock < end || (clock == end && (is_firing || matches!(self, Self::Sliding(_))))
    }
}

impl Streams {
    /// `None` is all.
    pub fn listed(&self) -> Option<&[Term]> {
        if let Self::Only(streams) = self { Some(streams) } else { None }
    }

    pub const NONE: Self = Self::Only(Vec::new());

    pub(crate) fn of(mut streams: Vec<Term>) -> Self {
        streams.sort_by(|a, b| a.text().cmp(b.text()));
        streams.dedup();
        Self::Only(streams)
    }

    #[inline]
    pub fn contains(&self, stream: &Term) -> bool {
        match self {
            Self::All => true,
            Self::Only(streams) => streams.contains(stream),
        }
    }

    pub(crate) fn union(self, other: &Self) -> Self {
        match (self, other) {
            (Self::Only(some), Self::Only(more)) => Self::of([some, more.clone()].concat()),
            _ => Self::All,
        }
    }
}
