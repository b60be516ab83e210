//! What all forms of NOT share: a forbidden match cancels each solution that it joins with.

use bdpl_compiler::NodeId;
use bdpl_sparql::Context;
use smallvec::SmallVec;

use super::filters::Filters;
use crate::model::{Extent, Joined, Match, Solution, Suspension};
use crate::operators::framework::{Builder, OperatorContext, Search};
use crate::state::{BufferId, Order};

#[derive(Debug)]
pub(crate) struct Forbidden {
    pub node: NodeId,
    shared: Vec<usize>,
    conditions: Filters,
}

/// Whether a remembered forbidden match lies where it can cancel.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    Inside,
    Outside,
    /// The match lies too early, and so do all that came before it.
    TooEarly,
}

impl Reach {
    /// Says whether `forbidden` lies wholly after `before` and, if there is an `after`, wholly before that.
    pub fn between(before: &Extent, forbidden: &Extent, after: Option<&Extent>) -> Self {
        if forbidden.last_position <= before.last_position {
            Self::TooEarly
        } else if before.precedes(forbidden) && after.is_none_or(|after| forbidden.precedes(after)) {
            Self::Inside
        } else {
            Self::Outside
        }
    }
}

impl Forbidden {
    /// `operator` is the node of the NOT.
    pub fn new(operator: NodeId, forbidden: &bdpl_compiler::Forbidden, builder: &Builder<'_>) -> Self {
        Self {
            node: forbidden.node,
            shared: builder.shared(operator, forbidden.node),
            conditions: Filters::new(&forbidden.conditions, builder),
        }
    }

    fn cancels(&self, forbidden: &Match, solution: &Solution, sparql: &mut Context) -> bool {
        forbidden.solutions.iter().any(|theirs| {
            sparql.spend(1).is_ok()
                && Joined::new(solution, theirs, &self.shared)
                    .is_some_and(|joined| self.conditions.hold(&joined, [&forbidden.members, &[]], sparql))
                && sparql.spend(0).is_ok()
        })
    }

    /// Takes the solutions that a new forbidden match cancels out of all matches that waited before it began.
    pub fn cancel_waiting(
        &self,
        forbidden: &Match,
        buffer: BufferId,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        let waiting = context.buffer(buffer);
        let mut earlier: SmallVec<[u32; 8]> = SmallVec::new();
        waiting.visit(&waiting.hashes(forbidden), Order::OldestFirst, |slot, entry| {
            let is_earlier = entry.found.extent.precedes(&forbidden.extent);
            if is_earlier {
                earlier.push(slot);
            }
            is_earlier
        });
        for slot in earlier {
            let steps_before = context.sparql.steps;
            let is_left = context.retain_solutions(buffer, slot, |solution, sparql| {
                !self.cancels(forbidden, solution, sparql)
            });
            if is_left && let Err(fault) = context.sparql.spend(0) {
                let mut search = context.search();
                let waiting = &search.buffer(buffer).get(slot).found;
                search.blame_waiting(fault.into(), forbidden, waiting, steps_before)?;
                context.remove(buffer, slot);
            }
        }
        Ok(())
    }

    /// Takes the solutions that the matches in `remembered` cancel out of a new match. `reach` is asked of each
    /// remembered match, newest first.
    pub fn cancel_new(
        &self,
        found: &mut Match,
        remembered: BufferId,
        search: &mut Search<'_>,
        reach: impl Fn(&Extent) -> Reach,
    ) {
        let remembered = search.buffer(remembered);
        remembered.visit(&remembered.hashes(found), Order::NewestFirst, |_, entry| {
            match reach(&entry.found.extent) {
                Reach::TooEarly => return false,
                Reach::Outside => {}
                Reach::Inside => {
                    found.solutions.retain(|solution| !self.cancels(&entry.found, solution, search.sparql))
                }
            }
            search.sparql.spend(1).is_ok() && !found.solutions.is_empty()
        });
    }
}
