//! `PREV(?v)`: the value in the first solution of the partition's last event that matched the block's triples, if that
//! event is inside the windows. A block keeps those values for each partition, and no event, until the windows have
//! passed them.

use bdpl_compiler::operators::Block;
use bdpl_compiler::{NodeId, Window};
use bdpl_event::Term;
use bdpl_sparql::algebra::mentioned;

use super::deadline::window_end;
use crate::model::{Match, Solution, Suspension};
use crate::operators::framework::{Builder, OperatorContext};
use crate::state::{BufferId, Role};
use crate::time::Priority;

#[derive(Debug)]
pub(crate) struct Previous {
    buffer: BufferId,
    /// The slot of each PREV's argument.
    slots: Vec<usize>,
    /// Whether a BIND has PREV in it, so that what is remembered may follow from what was.
    pub is_computed_from: bool,
}

impl Previous {
    /// Gives `None` for a block with no PREV.
    pub fn new(node: NodeId, block: &Block, builder: &mut Builder<'_>) -> Option<Self> {
        if block.previous.is_empty() {
            return None;
        }
        let in_pattern = mentioned(&block.pattern);
        Some(Self {
            buffer: builder.add_buffer(node, builder.partition(), Priority::EXPIRY, Role::Retained),
            slots: builder.slots(block.previous.iter().map(|(_, argument)| argument)),
            is_computed_from: block.previous.iter().any(|(variable, _)| in_pattern.contains(variable)),
        })
    }

    pub fn count(&self) -> usize {
        self.slots.len()
    }

    /// Gives the value of each PREV in the partition of `like`.
    pub fn values(
        &self,
        like: &Solution,
        windows: &[Window],
        context: &OperatorContext<'_>,
    ) -> Vec<Option<Term>> {
        match context.buffer(self.buffer).find_exact(like) {
            Some((_, last)) if context.is_inside(windows, last.found.extent.end()) => {
                self.slots.iter().map(|slot| last.found.first()[*slot].clone()).collect()
            }
            _ => vec![None; self.slots.len()],
        }
    }

    pub fn remember(
        &self,
        values: Box<Match>,
        windows: &[Window],
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        if let Some((slot, _)) = context.buffer(self.buffer).find_exact(values.first()) {
            context.remove(self.buffer, slot);
        }
        let due = window_end(windows, values.extent.end());
        context.insert(self.buffer, values, due);
        Ok(())
    }
}
