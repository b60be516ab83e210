//! `EVENT ?a { } DISABLED BY … ENABLED BY … TOGGLED BY …`.
//!
//! A switch acts on its own partition, before its event is matched. A block that is off matches nothing, and its
//! operator goes on without it. So does the next operator up, once all of an operator's operands are off. When a block
//! changes its state, what waits at those operators is dropped. The switch keeps one entry for each partition that is
//! not in the state that it started in.

use bdpl_compiler::{Effect, NodeId, operators as planned};

use super::common::switches::{Switch, Switches};
use super::framework::{Builder, Miss, Operator, OperatorContext};
use crate::model::{Match, Suspension};
use crate::state::{BufferId, Role};
use crate::time::Priority;

#[derive(Debug)]
pub(super) struct Switched {
    node: NodeId,
    block: NodeId,
    switch: Switch,
    changed: BufferId,
    effects: Vec<(Effect, NodeId)>,
    /// The operators that may go on without the block, each with the switches that must all be off for that.
    above: Vec<(NodeId, Switches)>,
}

impl Switched {
    pub fn new(node: NodeId, planned: &planned::Switched, builder: &mut Builder<'_>) -> Self {
        let nodes = &builder.shape.nodes;
        let mut above = Vec::new();
        let mut child = node;
        while let Some(parent) = nodes[child].parent {
            let switches = Switches::of(child, builder.shape);
            if switches.is_empty() {
                break;
            }
            // What a leading NOT remembers stays.
            if !nodes[parent].operator.properties().looks_back {
                above.push((parent, switches));
            }
            if nodes[parent].operator.forbids(child) {
                break;
            }
            child = parent;
        }
        Self {
            node,
            block: planned.block,
            switch: Switch::new(node, planned),
            changed: builder.add_buffer(node, builder.partition(), Priority::EXPIRY, Role::Retained),
            effects: planned.switches.clone(),
            above,
        }
    }

    fn change(&self, like: &Match, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        let affected =
            self.above.iter().filter(|(_, switches)| switches.others_are_off(self.node, like, context));
        let affected = Vec::from_iter(affected.map(|(node, _)| *node));
        context.drop_partition(like.first(), |spec| affected.contains(&spec.node));
        if let Some((slot, _)) = context.buffer(self.changed).find_exact(like.first()) {
            context.remove(self.changed, slot);
            return Ok(());
        }
        context.insert(self.changed, Match::of_values(like.first(), like.extent), None);
        Ok(())
    }
}

impl Operator for Switched {
    fn on_match(
        &self,
        from: NodeId,
        found: Box<Match>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        let is_off = self.switch.is_off(&found, context);
        let Some((effect, _)) = self.effects.iter().find(|(_, node)| *node == from) else {
            if !is_off {
                context.emit(found);
            }
            return Ok(());
        };
        let changes = match effect {
            Effect::Disable => !is_off,
            Effect::Enable => is_off,
            Effect::Toggle => true,
        };
        if changes { self.change(&found, context) } else { Ok(()) }
    }

    fn explain_miss(&self, from: NodeId) -> Miss {
        if from == self.block { Miss::Stopped("the block is switched off") } else { Miss::Expected }
    }
}
