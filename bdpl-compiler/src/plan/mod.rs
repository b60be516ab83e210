mod output;
mod pattern;
mod window;

use std::sync::Arc;

use bdpl_event::{Span, Term, vocab};
use bdpl_sparql::algebra::{constant_in, positions};
use bdpl_sparql::{Constants, Dialect};
pub use output::{Case, Change, Form, Grouping, Output, Stage};
use oxrdf::Variable;
pub(crate) use pattern::forbidding;
pub use pattern::{
    Block, Deadline, Effect, End, Filter, Forbidden, Node, NodeId, Operator, Pairing, Piece, Policy,
    Quantifier, Regex, Repeat, Summary,
};
use spargebra::algebra::{GraphPattern, QueryDataset};
use spargebra::term::TriplePattern;
pub use window::{Calendar, Frame, Length, Window};

use crate::Diagnostic;
use crate::sharing::{Sample, Wording};

/// A compiled query. Its `Display` explains it, and it derefs to its [`Shape`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    pub id: String,
    /// Of the id and the text, comments and spacing aside.
    pub fingerprint: u128,
    pub time: TimeSource,
    /// On a server, the user whose permissions it has. With `None` it has all.
    pub owner: Option<Arc<str>>,
    /// With PARTITION BY, it may take just some of the partitions.
    pub share: Option<Share>,
    pub warnings: Vec<Diagnostic>,
    pub shape: Arc<Shape>,
    /// What the shape's parameters stand for.
    pub constants: Constants,
    /// `None` if the shape is its own, and has all as it was written.
    pub(crate) wording: Option<Wording>,
}

/// The partitions whose hash leaves `number` when it is divided by `count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub number: u8,
    pub count: u8,
}

/// What queries that differ only in constants have in common. Its blocks, filters and templates have
/// [parameters](bdpl_sparql::algebra::parameter) in place of those, and no text: see [`Plan::written`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Shape {
    /// The real-time part. A node comes after all that are below it, so the root is last.
    pub nodes: Vec<Node>,
    /// The streams whose events the query sees.
    pub reads: Streams,
    /// Those that a block names. Only on these does the query see its own results.
    pub named_streams: Vec<Term>,
    pub historic: Option<Historic>,
    pub options: Options,
    /// Whether matching an event takes the static data, for STATIC or REASONING.
    pub reads_statics: bool,
    pub output: Output,
    pub dialect: Dialect,
    pub(crate) sample: Sample,
}

impl std::ops::Deref for Plan {
    type Target = Shape;

    #[inline]
    fn deref(&self) -> &Shape {
        &self.shape
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    pub partition: Vec<Variable>,
    /// AFTER MATCH RESET
    pub resets: bool,
    pub lateness: Option<Span>,
    pub throttle: Option<Span>,
    /// REASONING rdfs
    pub reasons: bool,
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
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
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

impl Shape {
    pub fn root(&self) -> &Node {
        &self.nodes[self.nodes.len() - 1]
    }

    /// A SELECT's columns; `None` for a CONSTRUCT.
    pub fn columns(&self) -> Option<&[Variable]> {
        self.output.stages.last()?.columns.as_deref()
    }

    /// An IRI as the query could spell it: with one of its prefixes, if one fits.
    pub fn shortest(&self, iri: &str) -> String {
        self.dialect.shortest(iri)
    }

    /// The id that a user means: an IRI, a name with one of the query's prefixes or `e:`, or just what follows that.
    pub fn event_named(&self, name: &str) -> Term {
        let name = name.trim_start_matches('<').trim_end_matches('>').trim_end_matches("#event");
        Term::iri(&match name.split_once(':') {
            Some((prefix, local)) if let Some(start) = self.dialect.prefixes.get(prefix) => {
                [start, local].concat()
            }
            Some(("e", local)) => [vocab::IDS, local].concat(),
            Some(_) => name.to_owned(),
            None => [vocab::IDS, name].concat(),
        })
    }

    /// How far back in time the events can lie that its state is made of. `None` is without bound.
    pub fn reach(&self) -> Option<Span> {
        let mut reaches: Vec<Option<Span>> = Vec::new();
        for Node { operator, windows, .. } in &self.nodes {
            let (window, mut parts) =
                (windows.iter().map(|window| window.length()).min(), operator.operands());
            let own = match operator {
                Operator::Block(block) if block.previous.is_empty() => Some(Span::ZERO),
                Operator::Or(_) | Operator::Every(_) => Some(Span::ZERO),
                Operator::Unpreceded { forbidden, span, .. } => {
                    parts.push(forbidden.node);
                    Some(*span)
                }
                _ if let Some(Deadline::After(span)) = operator.deadline() => Some(*span),
                Operator::Switched { .. } => None,
                _ => window,
            };
            let below = parts.into_iter().try_fold(Span::ZERO, |most, part| Some(most.max(reaches[part]?)));
            reaches.push(own.zip(below).map(|(own, below)| own + below));
        }
        let options = [self.options.lateness, self.options.throttle].into_iter().flatten().map(Some);
        self.output
            .frames()
            .map(Frame::reach)
            .chain(options)
            .try_fold(reaches.pop()??, |sum, more| Some(sum + more?))
    }

    /// Whether what its historic part answers has a bearing on its later results.
    pub fn remembers_results(&self) -> bool {
        self.output.frames().next().is_some() || self.options.throttle.is_some()
    }

    /// The operator of each NOT that `node` is inside what is forbidden by, innermost first.
    pub fn forbidding(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        forbidding(&self.nodes, node)
    }
}

impl Plan {
    /// Its fingerprint changes too, so that no two shares give one id to their results.
    pub fn take_share(&mut self, share: Share) {
        self.fingerprint ^= u128::from(u16::from_be_bytes([share.count, share.number]));
        self.share = Some(share);
    }

    /// The streams that its templates name for their events, or else the query's own. `All` if a variable does.
    pub fn writes(&self) -> Streams {
        let of_template = |template: &[TriplePattern]| {
            let naming =
                template.iter().map(|triple| positions(triple).map(|position| constant_in(&position)));
            let naming = naming.filter(|[subject, predicate, _]| {
                subject.as_ref().is_some_and(|node| node.text() == Form::EVENT_NODE)
                    && predicate.as_ref().is_none_or(|name| *name == *vocab::STREAM)
            });
            match naming.map(|[_, predicate, object]| predicate.and(object)).collect::<Option<Vec<Term>>>() {
                Some(streams) if streams.is_empty() => Streams::Only(vec![vocab::stream_named(&self.id)]),
                Some(streams) => Streams::of(streams),
                None => Streams::All,
            }
        };
        let of_cases = self.output.form.cases().iter().map(|case| of_template(&case.template));
        of_cases.reduce(|all, more| all.union(&more)).unwrap_or_else(|| of_template(&[]))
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
        Self::Only(streams.iter().map(Term::lasting).collect())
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
