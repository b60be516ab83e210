use std::sync::{Arc, LazyLock};

use bdpl_compiler::{NodeId, Shape, Streams};
use bdpl_sparql::algebra::with_stack_for;

use crate::index::Predicates;
use crate::operators::{Builder, Entrance, OperatorTree, build_operators, carried_variables};
use crate::results::Results;
use crate::state::{BufferId, StateLayout};

/// What runs all queries of one parameterised plan: that plan, with variables turned into slots and expressions into code.
#[derive(Debug)]
pub(super) struct Program {
    pub shape: Arc<Shape>,
    pub operators: OperatorTree,
    pub results: Results,
    pub layout: StateLayout,
    /// See [`Shape::is_stateless`].
    pub is_stateless: bool,
    /// Whether a run must reach the rest of the query before it is decided. See [`Shape::needs_foresight`].
    pub needs_foresight: bool,
    /// The slot of the [indexed](bdpl_compiler::RepairKey::indexed) variable, if the query can be repaired key by key.
    pub indexed_slot: Option<usize>,
}

impl Program {
    pub fn new(shape: Arc<Shape>) -> Self {
        with_stack_for(1024, || {
            let variables = carried_variables(&shape, Results::used_variables(&shape));
            let mut builder = Builder::new(&shape, variables);
            let operators = build_operators(&mut builder);
            let results = Results::new(&mut builder);
            let indexed_slot = shape
                .repair_key()
                .filter(|_| !results.has_common_window())
                .and_then(|key| builder.slot(&key.indexed));
            let layout = operators.layout(builder);
            Self {
                is_stateless: shape.is_stateless(),
                needs_foresight: (0..shape.nodes.len()).any(|node| shape.needs_foresight(node)),
                indexed_slot,
                shape: shape.clone(),
                operators,
                results,
                layout,
            }
        })
    }

    /// Whether a later row may be what decides a match.
    pub fn is_greedy(&self) -> bool {
        self.operators.undecided_buffers().next().is_some()
    }

    pub fn throttle_buffer(&self) -> Option<BufferId> {
        self.results.throttle.as_ref().map(|throttle| throttle.buffer)
    }

    /// Gives each node that events reach, with the predicates under which it is in the index, and with whether it needs
    /// only the first event.
    pub fn entrances(&self) -> impl Iterator<Item = (NodeId, &Predicates, bool)> {
        static ANY_EVENT: LazyLock<Predicates> = LazyLock::new(|| Predicates::of_streams(Streams::All));
        self.operators.entrances().map(|(node, entrance)| match entrance {
            Entrance::Events { predicates, .. } => (node, predicates, false),
            Entrance::FirstEvent => (node, &*ANY_EVENT, true),
        })
    }
}
