//! The operators of one plan, and how an event or a timer travels up through them.

use bdpl_compiler::{NodeId, Shape};
use bdpl_event::{Event, Time};

use super::builder::Builder;
use super::context::OperatorContext;
use super::miss::Miss;
use super::operator::{Entrance, Operator};
use super::reset;
use crate::model::{InputEvent, Solutions, Suspension};
use crate::state::{BufferId, BufferSpec, Horizon, Role, StateLayout};
use crate::time::Priority;

#[derive(Debug)]
pub(crate) struct OperatorTree {
    /// The operator of each node.
    operators: Vec<Box<dyn Operator>>,
    /// The operators with an entrance, in the order in which they get an event: switches first. The list is empty if
    /// the query needs no more than to have its candidates [offered](OperatorTree::offer) each event.
    ordered_leaves: Vec<NodeId>,
    /// With AFTER MATCH RESET, the slots of MATCHED.
    reset_marks: Option<Vec<usize>>,
}

impl OperatorTree {
    pub(in crate::operators) fn new(operators: Vec<Box<dyn Operator>>, builder: &mut Builder<'_>) -> Self {
        let shape = builder.shape;
        let root = shape.nodes.len() - 1;
        let resets = shape.options.resets && !operators[root].resets_itself();
        let mut tree = Self {
            operators,
            ordered_leaves: Vec::new(),
            reset_marks: resets.then(|| builder.slots(&shape.output.marks)),
        };
        let is_plain = |(_, entrance)| matches!(entrance, Entrance::Events { row_of: None, .. });
        if shape.options.reasons || has_switches(shape) || !tree.entrances().all(is_plain) {
            let is_switch = |leaf: NodeId| {
                shape.nodes[leaf]
                    .parent
                    .is_some_and(|parent| shape.nodes[parent].operator.is_switched_by(leaf))
            };
            tree.ordered_leaves = tree.entrances().map(|(node, _)| node).collect();
            tree.ordered_leaves.sort_by_key(|leaf| !is_switch(*leaf));
        }
        tree
    }

    /// Lays out the state, once all buffers have been declared.
    pub fn layout(&self, builder: Builder<'_>) -> StateLayout {
        let follows_clock = self.entrances().any(|(_, entrance)| matches!(entrance, Entrance::FirstEvent));
        StateLayout {
            horizons: self.horizons(builder.shape, &builder.buffers),
            width: builder.width(),
            partition: builder.partition(),
            drops_partitions: builder.shape.options.resets || has_switches(builder.shape),
            has_own_positions: follows_clock,
            blocks_read_later: blocks_read_later(builder.shape),
            buffers: builder.buffers,
        }
    }

    fn horizons(&self, shape: &Shape, buffers: &[BufferSpec]) -> Vec<Horizon> {
        let mut dependents = vec![Vec::new(); self.operators.len()];
        for (id, buffer) in buffers.iter().enumerate() {
            let owner = match buffer.role {
                Role::Between => Some(buffer.node),
                Role::Waiting => shape.forbidding(buffer.node).next(),
                Role::Rows | Role::Retained => None,
            };
            if let Some(owner) = owner {
                dependents[owner].push(id);
            }
        }
        let mut horizons = Vec::new();
        for (dependents, operator) in dependents.into_iter().zip(&self.operators).rev() {
            if !dependents.is_empty()
                && let Some(waiting) = operator.cancellable_buffer()
            {
                horizons.push(Horizon { waiting, dependents });
            }
        }
        horizons
    }

    pub fn entrances(&self) -> impl Iterator<Item = (NodeId, Entrance<'_>)> {
        self.operators.iter().enumerate().filter_map(|(node, operator)| Some((node, operator.entrance()?)))
    }

    /// Whether events must be given to [`OperatorTree::take_in_order`], and not to [`OperatorTree::offer`].
    #[inline]
    pub fn needs_order(&self) -> bool {
        !self.ordered_leaves.is_empty()
    }

    /// Gives the buffers whose entries the end of the input decides.
    pub fn undecided_buffers(&self) -> impl Iterator<Item = BufferId> {
        self.operators.iter().filter_map(|operator| operator.undecided_buffer())
    }

    /// Says what a node needs for a match, in words.
    pub fn need_of(&self, node: NodeId) -> &'static str {
        self.operators[node].need()
    }

    /// Offers an event to one block. A query's blocks must get it in the order of the text.
    #[inline]
    pub fn offer(
        &self,
        node: NodeId,
        input: InputEvent<'_>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        if let Err(cause) = self.operators[node].on_event(input, context) {
            context.scratch.outgoing.clear();
            context.scratch.row.retain(|(block, _)| *block != node);
            return context.leave_out(cause, Some(input.event));
        }
        self.propagate(node, context)
    }

    /// Gives the solutions by which an event could change what one leaf does. See [`Operator::probe`].
    pub fn probe(
        &self,
        node: NodeId,
        event: &Event,
        context: &mut OperatorContext<'_>,
    ) -> Result<Option<Solutions>, Suspension> {
        self.operators[node].probe(event, context)
    }

    /// Starts the query's schedules, unless they have begun.
    pub fn start(&self, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        if std::mem::replace(&mut context.state.query.head.has_begun, true) {
            return Ok(());
        }
        context.state.query.head.began_at.get_or_insert(context.sparql.now);
        self.operators.iter().try_for_each(|operator| operator.on_start(context))
    }

    /// Takes an event to each leaf that it may match.
    pub fn take_in_order(
        &self,
        input: InputEvent<'_>,
        may_match: impl Fn(NodeId) -> bool,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        if context.state.layout.has_own_positions {
            context.position = context.state.next_position();
        }
        let entailed = match &context.activation.schema {
            Some(schema) => Some(schema.entail(input.event, &mut context.sparql)?),
            None => None,
        };
        let input = InputEvent { event: entailed.as_ref().unwrap_or(input.event), ..input };
        self.start(context)?;
        let mut open_row = None;
        for node in self.ordered_leaves.iter().copied().filter(|node| may_match(*node)) {
            match self.operators[node].entrance() {
                Some(Entrance::Events { row_of, .. }) => {
                    if open_row != row_of {
                        self.end_row(open_row, context)?;
                        open_row = row_of;
                    }
                    self.offer(node, input, context)?;
                }
                Some(Entrance::FirstEvent) | None => {}
            }
        }
        self.end_row(open_row, context)
    }

    fn end_row(&self, row_of: Option<NodeId>, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        let Some(node) = row_of else { return Ok(()) };
        self.operators[node].on_row(context)?;
        self.propagate(node, context)
    }

    /// Acts on an entry whose time has passed. The clock is on its way to `target`.
    pub fn on_timer(
        &self,
        buffer: BufferId,
        slot: u32,
        target: Time,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        let spec = &context.state.layout.buffers[buffer];
        let entry = context.state.remove_fired(buffer, slot);
        context.tell(|listener, context| listener.fell_due(buffer, &entry, context));
        if spec.priority == Priority::EXPIRY && spec.role == Role::Retained {
            return Ok(());
        }
        self.operators[spec.node].on_timer(entry, target, context)?;
        context.sparql.spend(0)?;
        self.propagate(spec.node, context)
    }

    /// The input has ended, so no event comes that could make a match longer.
    pub fn end_input(&self, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        for (node, operator) in self.operators.iter().enumerate() {
            let Some(buffer) = operator.undecided_buffer() else { continue };
            while let Some((slot, _)) = context.buffer(buffer).oldest() {
                let entry = context.remove(buffer, slot);
                operator.on_end_of_input(entry, context)?;
                context.sparql.renew()?;
            }
            self.propagate(node, context)?;
        }
        Ok(())
    }

    /// Hands what `node` has emitted to its parent, and so on up.
    #[inline]
    fn propagate(&self, mut node: NodeId, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        while !context.scratch.outgoing.is_empty() {
            context.tell(|listener, context| {
                for found in &context.scratch.outgoing {
                    listener.emitted(node, found, context);
                }
            });
            context.state.query.head.counters.matches[node] += context.scratch.outgoing.len() as u64;
            let Some(parent) = context.activation.plan.nodes[node].parent else {
                context.scratch.completed.append(&mut context.scratch.outgoing);
                break;
            };
            let operator = &self.operators[parent];
            let spare = std::mem::take(&mut context.scratch.incoming);
            let mut incoming = std::mem::replace(&mut context.scratch.outgoing, spare);
            for found in incoming.drain(..) {
                let emitted_before = context.scratch.outgoing.len();
                context.tell(|listener, context| listener.arrives(node, parent, &found, context));
                let outcome = operator.on_match(node, found, context);
                if let Err(cause) = context.within_budget(outcome) {
                    context.leave_out(cause, context.activation.event)?;
                }
                context.tell(|listener, context| {
                    let has_matched = context.scratch.outgoing.len() > emitted_before;
                    let miss = if has_matched { Miss::Expected } else { operator.explain_miss(node) };
                    listener.received(parent, miss, context);
                });
            }
            context.scratch.incoming = incoming;
            node = parent;
        }
        Ok(())
    }

    /// Ends an activation after its work, which may have gone past a limit.
    #[inline]
    pub fn finish(
        &self,
        mut outcome: Result<(), Suspension>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        // A failure to settle has used up the matches that were deferred, so the next try succeeds.
        while let Err(cause) = outcome.and_then(|()| self.settle(context)) {
            context.give_up(cause, context.activation.event)?;
            outcome = Ok(());
        }
        Ok(())
    }

    #[inline]
    fn settle(&self, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        if !context.scratch.deferred.is_empty() {
            self.give_deferred(context)?;
        }
        if !context.scratch.completed.is_empty()
            && let Some(marks) = &self.reset_marks
        {
            reset::reset(marks, context)?;
        }
        for horizon in &context.state.layout.horizons {
            free_behind(horizon, context);
        }
        Ok(context.sparql.spend(0)?)
    }

    fn give_deferred(&self, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        let mut deferred = std::mem::take(&mut context.scratch.deferred);
        for (node, found) in deferred.drain(..) {
            let Some(parent) = context.activation.plan.nodes[node].parent else { continue };
            context.tell(|listener, context| listener.arrives(node, parent, &found, context));
            let outcome = self.operators[parent].on_deferred(node, found, context);
            if let Err(cause) = context.within_budget(outcome) {
                context.leave_out(cause, context.activation.event)?;
            }
            context.tell(|listener, context| listener.received(parent, Miss::Expected, context));
        }
        context.scratch.deferred = deferred;
        Ok(())
    }
}

fn blocks_read_later(shape: &Shape) -> Vec<NodeId> {
    let mut filters = Vec::new();
    for node in shape.nodes.iter().filter(|node| node.subtree.len() > 1) {
        filters.extend(&node.filters);
        filters.extend(node.operator.forbidden().iter().flat_map(|forbidden| &forbidden.conditions));
        filters.extend(node.operator.pieces().iter().flat_map(|piece| &piece.conditions));
    }
    filters.into_iter().filter_map(|filter| filter.block).collect()
}

fn has_switches(shape: &Shape) -> bool {
    shape.nodes.iter().any(|node| !node.operator.switches().is_empty())
}

fn free_behind(horizon: &Horizon, context: &mut OperatorContext<'_>) {
    let oldest = context.buffer(horizon.waiting).oldest();
    let position = oldest.map_or(u64::MAX, |(_, entry)| entry.found.extent.last_position);
    for buffer in &horizon.dependents {
        while let Some((slot, entry)) = context.buffer(*buffer).oldest()
            && entry.found.extent.first_position <= position
        {
            context.remove(*buffer, slot);
        }
    }
}
