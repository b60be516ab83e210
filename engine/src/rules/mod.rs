//! The operators, a file for each.

mod absence;
mod block;
mod filters;
mod forbidden;
mod pair;
mod unpreceded;

use bdpl_compiler::{NodeId, Operator};

use absence::Absence;
use block::Block;
use pair::Pair;
pub(crate) use unpreceded::Forgotten;
use unpreceded::Unpreceded;

use crate::Suspension;
use crate::matches::Match;
use crate::program::{Builder, StoreId};
use crate::query::Turn;
use crate::store::Entry;

/// A node of the plan, ready to run. It puts what it makes into the turn's `outgoing`.
#[derive(Debug)]
pub(crate) enum Rule {
    Block(Box<Block>),
    Pair(Box<Pair>),
    /// Passes on every match of every branch.
    Or,
    Absence(Box<Absence>),
    Unpreceded(Box<Unpreceded>),
}

impl Rule {
    pub fn new(node: NodeId, builder: &mut Builder<'_>) -> Self {
        match &builder.plan.nodes[node].operator {
            Operator::Block(block) => Self::Block(Box::new(Block::new(node, block, builder))),
            Operator::Pair { pairing, left, right, .. } => {
                Self::Pair(Box::new(Pair::new(node, *pairing, [*left, *right], builder)))
            }
            Operator::Or(_) => Self::Or,
            Operator::Absence { deadline, .. } => {
                Self::Absence(Box::new(Absence::new(node, deadline, builder)))
            }
            Operator::Unpreceded { forbidden, span, .. } => {
                Self::Unpreceded(Box::new(Unpreceded::new(node, forbidden, *span, builder)))
            }
        }
    }

    /// Takes a new match of the operand `from`.
    #[inline]
    pub fn receive(&self, from: NodeId, found: Box<Match>, turn: &mut Turn<'_>) -> Result<(), Suspension> {
        match self {
            Self::Pair(pair) => return pair.receive(from, found, turn),
            Self::Absence(absence) => return absence.receive(from, found, turn),
            Self::Unpreceded(unpreceded) => return unpreceded.receive(from, found, turn),
            Self::Block(_) | Self::Or => turn.scratch.outgoing.push(found),
        }
        Ok(())
    }

    /// Takes a forbidden match that was put off until the end of the turn.
    pub fn cancel(&self, from: NodeId, found: &Match, turn: &mut Turn<'_>) -> Result<(), Suspension> {
        let forbidden = match self {
            Self::Pair(pair) => pair.forbidden(from),
            Self::Absence(absence) => absence.forbidden(from),
            _ => None,
        };
        forbidden
            .zip(self.cancellable_store())
            .map_or(Ok(()), |(forbidden, store)| forbidden.cancel_waiting(found, store, turn))
    }

    /// Takes an entry of one of its stores whose time has passed. For most, that is just its end.
    pub fn on_due(&self, store: StoreId, entry: Entry, turn: &mut Turn<'_>) -> Result<(), Suspension> {
        match self {
            Self::Absence(absence) => absence.fire(entry.found, turn),
            Self::Unpreceded(_) => {
                turn.state.forgotten.note(store, &turn.program.stores[store].key, &entry.found);
            }
            _ => {}
        }
        Ok(turn.context.spend(0)?)
    }

    /// The store of the matches that something forbidden must come after.
    pub fn cancellable_store(&self) -> Option<StoreId> {
        match self {
            Self::Pair(pair) => Some(pair.left_store),
            Self::Absence(absence) => Some(absence.pending),
            _ => None,
        }
    }
}
