//! `EVENT ?id { P }`: an event matches if P, with the block's filters, has a solution on its graph and its time is
//! inside the windows. Keeps nothing.

use std::borrow::Cow;

use bdpl_compiler::{NodeId, Streams, Window};
use bdpl_event::{Event, Time};
use bdpl_sparql::Pattern;
use bdpl_sparql::algebra::mentioned;
use smallvec::smallvec;
use spargebra::algebra::GraphPattern;

use crate::Suspension;
use crate::matches::{Extent, Match, Member, Solutions};
use crate::program::Builder;
use crate::query::Turn;

#[derive(Debug)]
pub(crate) struct Block {
    node: NodeId,
    pattern: Pattern,
    streams: Streams,
    windows: Vec<Window>,
    /// Whether the pattern takes the event's id as its one input.
    reads_id: bool,
    id_slot: Option<usize>,
    /// From a cell of the pattern's solutions to a slot of the match's.
    exports: Vec<(usize, usize)>,
}

impl Block {
    pub fn new(node: NodeId, block: &bdpl_compiler::Block, builder: &Builder<'_>) -> Self {
        let planned = &builder.plan.nodes[node];
        let filtered = |inner, filter: &bdpl_compiler::Filter| GraphPattern::Filter {
            expr: filter.expression.clone(),
            inner: Box::new(inner),
        };
        let algebra = planned.filters.iter().fold(block.pattern.clone(), filtered);
        let input = block.id.clone().filter(|id| mentioned(&algebra).contains(id));
        let pattern = Pattern::new(&algebra, input.as_slice(), &builder.plan.dialect);
        let cells = pattern.variables().iter().enumerate();
        Self {
            node,
            exports: cells.filter_map(|(cell, variable)| Some((cell, builder.slot(variable)?))).collect(),
            pattern,
            streams: block.streams.clone(),
            windows: planned.windows.clone(),
            reads_id: input.is_some(),
            id_slot: block.id.as_ref().and_then(|id| builder.slot(id)),
        }
    }

    #[inline]
    pub fn offer(&self, event: &Event, time: Time, turn: &mut Turn<'_>) -> Result<(), Suspension> {
        if !self.streams.contains(event.stream()) || !turn.is_inside(&self.windows, time) {
            return Ok(());
        }
        let (width, most) = (turn.program.width, turn.limits.solutions);
        let mut solutions = Solutions::new(width);
        let id = [Some(Cow::Borrowed(event.id()))];
        self.pattern.match_event(
            Some(event),
            &id[..usize::from(self.reads_id)],
            &mut turn.context,
            &mut |cells| {
                let solution = solutions.push([]);
                self.exports
                    .iter()
                    .for_each(|(cell, slot)| solution[*slot] = cells[*cell].as_deref().cloned());
                self.id_slot.iter().for_each(|slot| solution[*slot] = Some(event.id().clone()));
                !solutions.exceeds(most)
            },
        )?;
        if solutions.exceeds(most) {
            return Err(Suspension::Solutions(most));
        }
        if !solutions.is_empty() {
            turn.context.spend(solutions.cells().len() as u64)?;
            let position = turn.tally.position;
            let members = smallvec![Member { event: event.clone(), position, block: self.node as u32 }];
            turn.scratch.outgoing.push(Box::new(Match {
                members,
                solutions,
                extent: Extent::at(position, time),
            }));
        }
        Ok(())
    }
}
