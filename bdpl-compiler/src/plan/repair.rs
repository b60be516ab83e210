//! What a query's shape says about waiting for events, and about how much a late event can change.

use bdpl_event::Span;
use bdpl_sparql::algebra::{Variables, positions, variable_in};
use oxrdf::Variable;
use spargebra::algebra::{Expression, GraphPattern};

use super::node::Node;
use super::operators::{Members, Operator, Pairing, Retention};
use super::output::{Change, Form, Output, Stage};
use super::parts::{Deadline, NodeId, Policy};
use super::query::{Plan, Shape};
use super::streams::Streams;
use super::window::{Frame, Window};

/// The variables whose values divide a query's state and its results, so that a repair can leave the other values alone.
#[derive(Clone, Debug)]
pub struct RepairKey {
    pub variables: Vec<Variable>,
    /// One of the variables. Each event that matters to a key has that variable's value among its terms.
    pub indexed: Variable,
}

impl Shape {
    /// The streams whose past events the historic part reads.
    pub fn history(&self) -> &Streams {
        static NONE: Streams = Streams::NONE;
        self.historic.as_ref().map_or(&NONE, |historic| &historic.streams)
    }

    /// Whether the results of each event follow from that event alone, so that the query never waits.
    pub fn is_stateless(&self) -> bool {
        self.has_stateless_pattern()
            && !self.remembers_results()
            && self.options.lateness.is_none()
            && *self.history() == Streams::NONE
    }

    fn has_stateless_pattern(&self) -> bool {
        self.nodes.iter().all(|node| match &node.operator {
            Operator::Block(block) => block.previous.is_empty(),
            other => matches!(other, Operator::Or(_)),
        })
    }

    pub fn has_blocks(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.operator, Operator::Block(_)))
    }

    pub fn has_schedule(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.operator, Operator::Every(_)))
    }

    /// Whether a match may lie just before the end of a window, and yet be decided by the events at that very end.
    pub fn has_deadline_at_window_end(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.operator.deadline(), Some(Deadline::WindowEnd)))
    }

    /// Whether the node is a CONSECUTIVE whose matches must reach the rest of the query at their own times, although a
    /// later row may be what decides them.
    pub fn needs_foresight(&self, node: NodeId) -> bool {
        if !matches!(self.nodes[node].operator, Operator::Consecutive(_)) {
            return false;
        }
        let path = || std::iter::successors(Some(node), |child| self.nodes[*child].parent);
        let above = || path().skip(1).map(|outer| &self.nodes[outer].operator);
        let is_in_every_match = self.forbidding(node).next().is_none()
            && above().all(|operator| operator.properties().members == Members::All);
        if self.options.resets && !is_in_every_match {
            // A match without the run ends that run, so the run cannot be known apart from the rest.
            return false;
        }
        above().any(|operator| !matches!(operator, Operator::Or(_))) || !self.takes_runs_late()
    }

    /// Whether the aggregates can take a run after its time. A run ends with its tumbling window, and so is decided before
    /// that gives its rows.
    pub fn takes_runs_late(&self) -> bool {
        self.output.frames().all(|frame| matches!(frame, Frame::Time(Window::Tumbling(_) | Window::Zoned(_))))
    }

    /// Gives a span such that the state and the results at any time follow from the events of that span before it. There
    /// is none if an event can decide what a later one consumes, and so on without end.
    pub fn memory(&self) -> Option<Span> {
        if self.options.resets || (0..self.nodes.len()).any(|node| self.needs_foresight(node)) {
            return None;
        }
        let mut spans: Vec<Span> = Vec::new();
        for node in &self.nodes {
            let own = match node.operator.properties().retention {
                _ if passes_effects_on(node) => return None,
                Retention::For(span) => span,
                Retention::Window => node.windows.iter().map(|window| window.length()).min()?,
                Retention::Unbounded => return None,
            };
            let children = node.operator.children().into_iter().map(|child| spans[child]);
            let below = match node.operator {
                // What is forbidden lies before the first event of the match.
                Operator::Unpreceded(_) => children.reduce(|sum, span| sum + span),
                _ => children.max(),
            };
            spans.push(own + below.unwrap_or_default());
        }
        let mut memory = spans.pop()? + self.options.throttle.unwrap_or_default();
        for frame in self.output.frames() {
            // A group that never empties keeps its place among the rows, which then decides ties.
            let keeps_groups = matches!(frame, Frame::Time(Window::Sliding(_)) | Frame::Hopping { .. });
            if keeps_groups && self.output.compares_rows() {
                return None;
            }
            // ISTREAM and DSTREAM compare a window with the one before.
            memory = memory + frame.reach()? + frame.reach()?;
        }
        Some(memory)
    }

    pub fn repair_key(&self) -> Option<RepairKey> {
        if self.options.reasons || self.has_schedule() || self.is_stateless() {
            return None;
        }
        let variables = if self.options.partition.is_empty() { self.shared_key()? } else { self.key() };
        let is_in_triples = |variable: &&Variable| {
            self.nodes.iter().all(|node| match &node.operator {
                Operator::Block(block) => is_bound_by_triple(&block.pattern, variable),
                _ => true,
            })
        };
        let indexed = variables.iter().find(is_in_triples)?.clone();
        Some(RepairKey { variables, indexed })
    }

    /// The key of a query without PARTITION BY, if its pattern, its aggregates and its rows all keep to one.
    fn shared_key(&self) -> Option<Vec<Variable>> {
        let stages = &self.output.stages;
        let mut key = (!self.has_stateless_pattern()).then(|| Variables::from_iter(self.key()));
        let mut is_grouped = false;
        for (number, stage) in stages.iter().enumerate() {
            if let Some(grouping) = &stage.grouping {
                let is_plain = |(name, key): &(Variable, Expression)| matches!(key, Expression::Variable(own) if own == name);
                let names = Variables::from_iter(grouping.keys.iter().map(|(name, _)| name.clone()));
                if !grouping.keys.iter().all(is_plain) || *key.get_or_insert_with(|| names.clone()) != names {
                    return None;
                }
                is_grouped = true;
            }
            // A later stage needs the key, and ISTREAM would take equal rows of two keys for one.
            let gives_changes =
                stage.grouping.as_ref().is_some_and(|grouping| grouping.change != Change::All);
            let keeps_key =
                stage.columns.iter().all(|columns| key.iter().flatten().all(|name| columns.contains(name)));
            if !keeps_key && (gives_changes || number + 1 < stages.len()) {
                return None;
            }
        }
        let joins_rows = matches!(self.output.form, Form::Construct { is_for_each_row: false, .. });
        let gives_groups =
            stages.iter().flat_map(|stage| &stage.grouping).any(|grouping| !grouping.keeps_solutions);
        let mixes_keys = (is_grouped && self.output.compares_rows())
            || (gives_groups && joins_rows)
            || (!gives_groups && self.options.throttle.is_some());
        let key = key.filter(|key| !mixes_keys && key.is_subset(&self.root().certain))?;
        Some(key.into_iter().collect())
    }
}

impl Plan {
    /// Whether a block may match the query's own results.
    pub fn hears_itself(&self) -> bool {
        let writes = self.writes();
        self.named_streams.iter().any(|stream| writes.contains(stream))
    }
}

impl Output {
    /// Whether what becomes of a window's row depends on the rows beside it.
    fn compares_rows(&self) -> bool {
        let compares = |stage: &Stage| {
            stage.is_distinct || stage.offset > 0 || stage.limit.is_some() || !stage.order.is_empty()
        };
        self.stages.iter().any(compares)
            || self.stages.iter().filter(|stage| stage.grouping.is_some()).count() > 1
    }
}

/// Whether what waits at the node depends on what waited there before.
fn passes_effects_on(node: &Node) -> bool {
    match &node.operator {
        Operator::Block(block) => {
            let mentioned = bdpl_sparql::algebra::mentioned(&block.pattern);
            block.previous.iter().any(|(variable, _)| mentioned.contains(variable))
        }
        Operator::Pair(pair) if pair.pairing == Pairing::Seq => node.policy == Policy::Chronological,
        Operator::Pair(_) | Operator::Any(_) => node.policy != Policy::All,
        Operator::Repeat(repeat) => repeat.right().is_some() && node.policy == Policy::Chronological,
        Operator::Switched(_) => true,
        Operator::Or(_)
        | Operator::Absence(_)
        | Operator::Unpreceded(_)
        | Operator::Consecutive(_)
        | Operator::Every(_) => false,
    }
}

/// Whether every solution has the variable from a triple of the event.
fn is_bound_by_triple(pattern: &GraphPattern, variable: &Variable) -> bool {
    use GraphPattern as P;
    match pattern {
        P::Bgp { patterns } => patterns
            .iter()
            .flat_map(positions)
            .any(|position| variable_in(&position).as_ref() == Some(variable)),
        P::Join { left, right } => is_bound_by_triple(left, variable) || is_bound_by_triple(right, variable),
        P::Union { left, right } => is_bound_by_triple(left, variable) && is_bound_by_triple(right, variable),
        P::Filter { inner, .. }
        | P::Extend { inner, .. }
        | P::LeftJoin { left: inner, .. }
        | P::Minus { left: inner, .. } => is_bound_by_triple(inner, variable),
        _ => false,
    }
}
