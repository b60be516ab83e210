//! The seam between the engine and its operators.

use std::fmt::Debug;

use bdpl_compiler::NodeId;
use bdpl_event::{Event, Time};

use super::context::OperatorContext;
use super::miss::Miss;
use crate::index::Predicates;
use crate::model::{InputEvent, Match, Solutions, Suspension};
use crate::state::{BufferId, Entry};

/// A node of a plan, ready to run. It [emits](OperatorContext::emit) the matches that it makes.
///
/// All queries with the same parameterised plan share one operator, so the operator itself never changes. It keeps its
/// state in the buffers that it has [declared](super::Builder::add_buffer), and only it knows what their entries mean.
///
/// An operator that goes past a limit returns the error. It must leave its buffers sound, and emit no match that was
/// worked out after the fault, since expressions then only seem to have no value.
pub(crate) trait Operator: Debug + Send + Sync {
    /// Takes a new match of the child `from`. An operator with no children gets none.
    fn on_match(
        &self,
        _from: NodeId,
        _found: Box<Match>,
        _context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        Ok(())
    }

    /// Says what it means that a match of the child `from` has led to no match.
    fn explain_miss(&self, from: NodeId) -> Miss;

    /// Says what the operator needs for a match, in words that go on from "it needs".
    fn need(&self) -> &'static str {
        "matches that join"
    }

    /// Takes a match that the operator has [deferred](OperatorContext::defer), once all blocks have seen the event.
    fn on_deferred(
        &self,
        _from: NodeId,
        _found: Box<Match>,
        _context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        Ok(())
    }

    /// Takes an entry whose time has passed, and which has left its buffer. The clock is on its way to `target`.
    fn on_timer(
        &self,
        _entry: Entry,
        _target: Time,
        _context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        Ok(())
    }

    /// Says which events reach an operator that has no children.
    fn entrance(&self) -> Option<Entrance<'_>> {
        None
    }

    /// Takes an event that has come through the operator's [entrance](Operator::entrance).
    fn on_event(&self, _input: InputEvent<'_>, _context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        Ok(())
    }

    /// Gives the solutions by which an event could change what the operator does, whatever its state. It changes nothing.
    /// `None` means that the operator takes no events.
    fn probe(
        &self,
        _event: &Event,
        _context: &mut OperatorContext<'_>,
    ) -> Result<Option<Solutions>, Suspension> {
        Ok(None)
    }

    /// Starts an operator that follows the clock.
    fn on_start(&self, _context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        Ok(())
    }

    /// Acts on the [row](OperatorContext::take_row) that the blocks below the operator have made of one event.
    fn on_row(&self, _context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        Ok(())
    }

    /// Names the buffer whose entries only a later event, or the end of the input, can decide.
    fn undecided_buffer(&self) -> Option<BufferId> {
        None
    }

    /// Takes an entry that has left the [undecided buffer](Operator::undecided_buffer) because the input has ended.
    fn on_end_of_input(&self, _entry: Entry, _context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        Ok(())
    }

    /// Names the buffer of the matches that whatever the operator forbids or collects must come after.
    fn cancellable_buffer(&self) -> Option<BufferId> {
        None
    }

    /// Whether the operator carries out AFTER MATCH RESET by itself when it is the whole pattern.
    fn resets_itself(&self) -> bool {
        false
    }
}

/// Which events reach an operator that has no children.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Entrance<'a> {
    /// The operator gets the events that may meet the predicates. They are rows of the operator `row_of`, if any.
    Events { predicates: &'a Predicates, row_of: Option<NodeId> },
    /// The query's first event [starts](Operator::on_start) the operator, which follows the clock from then on.
    FirstEvent,
}
