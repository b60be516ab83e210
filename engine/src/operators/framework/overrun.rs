//! A limit that the work on one event or match exceeds costs that event or match, and the query goes on.

use bdpl_compiler::Window;
use bdpl_event::Event;
use bdpl_sparql::Context;

use crate::model::{Extent, Match, Notice, Point, Suspension, largest_event};
use crate::state::{BufferId, BufferView, QueryState, StateLayout};

/// What making a match costs against the budget, besides its solutions. It bounds the memory of one activation.
pub(crate) const STEPS_PER_MATCH: u64 = 20;

/// How often one activation may begin its budget anew, so that its work stays bounded.
const MOST_RESETS: usize = 3;

/// Notes that `event` is left out because of `cause`. Gives `cause` back if the activation cannot go on.
#[cold]
pub(super) fn leave_out(
    cause: Suspension,
    event: Option<&Event>,
    sparql: &mut Context,
    notices: &mut Vec<Notice>,
) -> Result<(), Suspension> {
    let is_spent = sparql.spend(0).is_err();
    if is_spent && notices.len() >= MOST_RESETS {
        return Err(cause);
    }
    notices.push(Notice::over_limit(cause, event)?);
    if is_spent {
        sparql.reset();
    }
    Ok(())
}

/// A search for partners. It reads buffers while it spends the budget, and changes no state.
pub(crate) struct Search<'a> {
    pub sparql: &'a mut Context,
    /// The most solutions that a match may have.
    pub most_solutions: usize,
    pub(super) layout: &'a StateLayout,
    pub(super) state: &'a QueryState,
    pub(super) notices: &'a mut Vec<Notice>,
    pub(super) is_firing: bool,
    pub(super) is_early: bool,
}

impl<'a> Search<'a> {
    #[inline]
    pub fn buffer(&self, id: BufferId) -> BufferView<'a> {
        self.state.buffer(self.layout, id)
    }

    /// Gives the number of slots in a solution.
    #[inline]
    pub fn width(&self) -> usize {
        self.layout.width
    }

    /// Tries `new` with `waiting` by `work`. Gives `None` if that went past a limit for which `waiting` must be dropped.
    #[inline]
    pub fn try_with<T>(
        &mut self,
        new: &Match,
        waiting: &Match,
        work: impl FnOnce(&mut Self) -> Result<T, Suspension>,
    ) -> Result<Option<T>, Suspension> {
        let steps_before = self.sparql.steps;
        let cause = match work(self) {
            Ok(value) => match self.sparql.spend(0) {
                Ok(()) => return Ok(Some(value)),
                Err(fault) => fault.into(),
            },
            Err(cause) => cause,
        };
        self.blame_waiting(cause, new, waiting, steps_before)?;
        Ok(None)
    }

    /// Trying `new` with `waiting` has failed, after `steps_before` had been spent on other work. `Ok` means that
    /// `waiting` is to blame and must be dropped, or else it would fail with each later event as well.
    #[cold]
    pub fn blame_waiting(
        &mut self,
        cause: Suspension,
        new: &Match,
        waiting: &Match,
        steps_before: u64,
    ) -> Result<(), Suspension> {
        let is_new_larger = self.layout.weight(new) > 2 * self.layout.weight(waiting);
        let was_budget_spent_before = self.sparql.spend(0).is_err() && steps_before > self.sparql.steps / 2;
        if is_new_larger || was_budget_spent_before {
            return Err(cause);
        }
        leave_out(cause, largest_event(&waiting.members), self.sparql, self.notices)
    }

    #[inline]
    pub fn is_inside(&self, windows: &[Window], extent: &Extent) -> bool {
        let now = Point { time: self.sparql.now, is_early: self.is_early };
        extent.start().is_inside(windows, now, self.is_firing)
    }
}
