use std::sync::{Arc, OnceLock};

use bdpl_event::{Span, Term, vocab};
use bdpl_sparql::algebra::{Variables, constant_in, positions};
use bdpl_sparql::{Constants, Dialect};
use oxrdf::Variable;
use spargebra::algebra::{GraphPattern, QueryDataset};
use spargebra::term::TriplePattern;

use super::node::{Node, forbidding, lone_windows};
use super::output::{Form, Output};
use super::parts::NodeId;
use super::streams::Streams;
use super::window::Window;
use super::wording::{Sample, Wording};
use crate::diagnostic::Diagnostic;

/// A compiled query. Its `Display` explains it, and it derefs to its [`Shape`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Plan {
    pub id: String,
    /// A digest of the id and the text, comments and spacing aside.
    pub fingerprint: u128,
    pub time: TimeSource,
    /// On a server, the user whose permissions the query has. With `None` it has all permissions.
    pub owner: Option<Arc<str>>,
    /// With PARTITION BY, the query may take just some of the partitions.
    pub share: Option<Share>,
    pub warnings: Vec<Diagnostic>,
    pub shape: Arc<Shape>,
    /// What the shape's parameters stand for.
    pub constants: Constants,
    /// The query's text, unless the shape is the query's own and has everything as it was written.
    pub(crate) wording: Option<Wording>,
    /// The cache of [`Plan::written`].
    pub(crate) written: OnceLock<Box<Plan>>,
}

/// The partitions whose hash leaves `number` when it is divided by `count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    pub number: u8,
    pub count: u8,
}

/// The parameterised plan that queries share if they differ only in constants. Its blocks, filters and templates have
/// [parameters](bdpl_sparql::algebra::parameter) in place of those, and no text: see [`Plan::written`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Shape {
    /// The real-time part. A node comes after all that are below it, so the root is last.
    pub nodes: Vec<Node>,
    /// The streams whose events the query sees.
    pub reads: Streams,
    /// The streams that a block names. Only on these does the query see its own results.
    pub named_streams: Vec<Term>,
    pub historic: Option<Historic>,
    pub options: Options,
    /// Whether matching an event takes the static data, for STATIC or REASONING.
    pub reads_statics: bool,
    /// Whether the query calls RAND, UUID or their like.
    pub has_chance: bool,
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

    /// Gives a SELECT's columns, or `None` for a CONSTRUCT.
    pub fn columns(&self) -> Option<&[Variable]> {
        self.output.stages.last()?.columns.as_deref()
    }

    /// Spells an IRI as the query could: with one of its prefixes, if one fits.
    pub fn shortest(&self, iri: &str) -> String {
        self.dialect.shortest(iri)
    }

    /// Gives the id that a user means by an IRI, a name with one of the query's prefixes or `e:`, or just what follows that.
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

    /// The windows that enclose just this operand of its parent, if the operand is one plain block. They limit how long its
    /// match waits.
    pub fn windows_of_lone_block(&self, operand: NodeId) -> &[Window] {
        lone_windows(&self.nodes, operand)
    }

    /// Gives the key of the pattern's state: matches with different values of these variables never affect each other.
    /// The key is PARTITION BY, or else the variables that all steps share. It may be empty.
    pub fn key(&self) -> Vec<Variable> {
        if !self.options.partition.is_empty() {
            return self.options.partition.clone();
        }
        if self.options.resets || !self.nodes.iter().all(|node| node.operator.properties().is_keyed) {
            return Vec::new();
        }
        let steps = self.nodes.iter().filter(|node| node.subtree.len() == 1);
        let shared = steps.map(|step| step.certain.clone()).reduce(|all, more| &all & &more);
        let lists: Variables = self.nodes.iter().flat_map(|node| node.lists.iter().cloned()).collect();
        shared.unwrap_or_default().difference(&lists).cloned().collect()
    }

    /// Whether the answers of the historic part have a bearing on the query's later results.
    pub fn remembers_results(&self) -> bool {
        self.output.frames().next().is_some() || self.options.throttle.is_some()
    }

    /// Gives the operator of each NOT that forbids `node` or something above it, innermost first.
    pub fn forbidding(&self, node: NodeId) -> impl Iterator<Item = NodeId> {
        forbidding(&self.nodes, node)
    }
}

impl Plan {
    /// Confines the query to some partitions. The fingerprint changes too, so that no two shares give one id to their results.
    pub fn take_share(&mut self, share: Share) {
        self.fingerprint ^= u128::from(u16::from_be_bytes([share.count, share.number]));
        self.share = Some(share);
    }

    /// Gives the streams that the templates name for their events, or else the query's own stream. If a variable names
    /// the stream, that is all streams.
    pub fn writes(&self) -> Streams {
        let of_cases = self.output.form.cases().iter().map(|case| self.written_by(&case.template));
        of_cases.reduce(|all, more| all.union(&more)).unwrap_or_else(|| self.written_by(&[]))
    }

    fn written_by(&self, template: &[TriplePattern]) -> Streams {
        let mut streams = Vec::new();
        for triple in template {
            let [subject, predicate, object] = positions(triple).map(|position| constant_in(&position));
            let is_of_event = subject.is_some_and(|node| node.text() == Form::EVENT_NODE);
            if !is_of_event || predicate.as_ref().is_some_and(|name| *name != *vocab::STREAM) {
                continue;
            }
            let Some(stream) = predicate.and(object) else { return Streams::All };
            streams.push(stream);
        }
        if streams.is_empty() {
            Streams::Only(vec![vocab::stream_named(&self.id)])
        } else {
            Streams::of(streams)
        }
    }

    /// Whether `other`, which may be this very query, can see this query's results: live, or in its historic part.
    pub fn feeds(&self, other: &Self) -> bool {
        let writes = self.writes();
        let named = Streams::Only(other.named_streams.clone());
        let live = if self.id == other.id || self.columns().is_some() { &named } else { &other.reads };
        let read = [Some(live), other.historic.as_ref().map(|historic| &historic.streams)];
        read.into_iter().flatten().any(|read| match &writes {
            Streams::All => *read != Streams::NONE,
            Streams::Only(streams) => streams.iter().any(|stream| read.contains(stream)),
        })
    }
}
