//! What the operators of one plan are built with.

use bdpl_compiler::{Deadline, Filter, NodeId, Operator, Shape, Summary};
use bdpl_sparql::Expr;
use bdpl_sparql::algebra::{Variables, mentioned};
use oxrdf::Variable;
use spargebra::algebra::Expression;

use crate::model::JoinKey;
use crate::state::{BufferId, BufferSpec, Lookup, Role};
use crate::time::Priority;

/// Turns variables into slots and expressions into code, and collects the buffers that operators declare.
pub(crate) struct Builder<'a> {
    pub shape: &'a Shape,
    /// The variables of the slots, sorted. The slot after them is never bound, and stands for every other variable.
    pub variables: Vec<Variable>,
    /// The slots that name the key group of a match.
    group_slots: Vec<usize>,
    /// The slots of the [key](Shape::repair_key) by which the query is repaired, if it has one.
    pub repair_key: Vec<usize>,
    pub(super) buffers: Vec<BufferSpec>,
}

impl<'a> Builder<'a> {
    pub fn new(shape: &'a Shape, variables: Vec<Variable>) -> Self {
        let mut builder =
            Self { shape, variables, group_slots: Vec::new(), repair_key: Vec::new(), buffers: Vec::new() };
        builder.group_slots = builder.slots(&shape.key());
        builder.repair_key = builder.slots(shape.repair_key().iter().flat_map(|key| &key.variables));
        builder
    }

    /// Gives the number of slots in a solution of the pattern.
    pub fn width(&self) -> usize {
        self.variables.len() + 1
    }

    pub fn slot(&self, variable: &Variable) -> Option<usize> {
        self.variables.binary_search(variable).ok()
    }

    pub fn slots<'v>(&self, variables: impl IntoIterator<Item = &'v Variable>) -> Vec<usize> {
        variables.into_iter().filter_map(|variable| self.slot(variable)).collect()
    }

    pub fn partition(&self) -> JoinKey {
        JoinKey::on(self.slots(&self.shape.options.partition))
    }

    pub fn expression(&self, expression: &Expression) -> Expr {
        Expr::new(expression, &self.shape.dialect, &mut |variable| {
            self.slot(variable).unwrap_or(self.variables.len())
        })
    }

    /// Gives the slots on which the solutions of two nodes must agree.
    pub fn shared(&self, a: NodeId, b: NodeId) -> Vec<usize> {
        let a = &self.shape.nodes[a];
        let b = &self.shape.nodes[b];
        self.slots((&a.possible & &b.possible).difference(&(&a.lists | &b.lists)))
    }

    /// Gives the slots to hash on for a join of two nodes: the shared slots that are always bound or, if there are no
    /// such slots, all the shared ones.
    pub fn join_slots(&self, a: NodeId, b: NodeId) -> Vec<usize> {
        let always = self.slots(self.shape.nodes[a].certain.intersection(&self.shape.nodes[b].certain));
        if always.is_empty() { self.shared(a, b) } else { always }
    }

    /// Gives the priority of the deadlines of a node.
    pub fn deadline_priority(&self, node: NodeId) -> Priority {
        Priority::deadline(self.shape.forbidding(node).count())
    }

    /// Declares a buffer for matches of the pattern. With [`Priority::EXPIRY`], an entry's timer only frees it.
    pub fn add_buffer(&mut self, node: NodeId, key: JoinKey, priority: Priority, role: Role) -> BufferId {
        let mut around = std::iter::once(node).chain(self.shape.forbidding(node));
        let is_before_match = around.any(|outer| self.shape.nodes[outer].operator.properties().looks_back);
        let lookup = match role {
            Role::Waiting | Role::Between => Lookup::Join,
            Role::Rows | Role::Retained => Lookup::Exact,
        };
        let width = self.width();
        let group_slots = self.group_slots.clone();
        self.declare(BufferSpec { node, key, lookup, priority, role, is_before_match, width, group_slots })
    }

    /// Declares a buffer whose entries have one slot, and are found only by their timers.
    pub fn add_timer_buffer(&mut self, node: NodeId, priority: Priority) -> BufferId {
        self.declare(BufferSpec {
            node,
            key: JoinKey::default(),
            lookup: Lookup::Timer,
            priority,
            role: Role::Retained,
            is_before_match: false,
            width: 1,
            group_slots: Vec::new(),
        })
    }

    pub fn declare(&mut self, spec: BufferSpec) -> BufferId {
        self.buffers.push(spec);
        self.buffers.len() - 1
    }
}

/// Gives the variables that leave their block: those that operators use, and those that are `needed` after the pattern.
/// The others take no room in a match.
pub(crate) fn carried_variables(shape: &Shape, mut needed: Variables) -> Vec<Variable> {
    let used_by =
        |filters: &[Filter]| Vec::from_iter(filters.iter().flat_map(|filter| mentioned(&filter.expression)));
    let mut bound = Variables::new();
    needed.extend(shape.options.partition.iter().cloned());
    if shape.options.resets {
        // Solutions that merge are told apart by all that they bind.
        needed.extend(shape.root().possible.iter().cloned());
    }
    for node in &shape.nodes {
        if let Operator::Block(block) = &node.operator {
            for variable in &node.possible {
                if !bound.insert(variable.clone()) {
                    needed.insert(variable.clone());
                }
            }
            needed.extend(block.previous.iter().map(|(_, argument)| argument.clone()));
            continue;
        }
        if let Some(Deadline::Computed { expression, .. }) = node.operator.deadline() {
            needed.extend(mentioned(expression));
        }
        for Summary { variable, call, .. } in &node.summaries {
            bound.insert(variable.clone());
            needed.insert(variable.clone());
            needed.extend(call.argument.iter().flat_map(mentioned));
        }
        needed.extend(used_by(&node.filters));
        needed.extend(node.operator.forbidden().iter().flat_map(|forbidden| used_by(&forbidden.conditions)));
        needed.extend(node.operator.pieces().iter().flat_map(|piece| used_by(&piece.conditions)));
    }
    bound.intersection(&needed).cloned().collect()
}
