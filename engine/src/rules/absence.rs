//! `L SEQ NOT B FOR d`, and `L SEQ NOT B` in a window.
//!
//! L waits until the clock passes its deadline, and is then reported with the deadline as its last time. A B that
//! begins after L cancels the solutions that it joins with, unless its time is past the deadline.
//! A deadline that the clock has passed already is counted as late, and one outside the windows is dropped.

use bdpl_compiler::{Deadline, NodeId, Window};
use bdpl_event::{Kind, Span, Term, Time};
use bdpl_sparql::Expr;

use super::filters::Filters;
use super::forbidden::Forbidden;
use crate::Suspension;
use crate::matches::Match;
use crate::program::{Builder, StoreId, StoreSpec};
use crate::query::Turn;
use crate::store::Key;
use crate::timers::Rank;

#[derive(Debug)]
pub(crate) struct Absence {
    pub pending: StoreId,
    until: Until,
    forbidden: Vec<Forbidden>,
    filters: Filters,
    windows: Vec<Window>,
}

#[derive(Debug)]
enum Until {
    After(Span),
    Computed(Expr),
    WindowEnd,
}

impl Absence {
    pub fn new(node: NodeId, deadline: &Deadline, builder: &mut Builder<'_>) -> Self {
        let planned = &builder.plan.nodes[node];
        let nots = planned.operator.forbidden();
        let keys = nots.iter().map(|not| builder.key(node, not.node)).filter(|key| !key.is_empty());
        let slots = keys
            .reduce(|common, key| common.into_iter().filter(|slot| key.contains(slot)).collect())
            .unwrap_or_default();
        let shallowness = u8::MAX.saturating_sub(builder.plan.forbidding(node).count() as u8);
        Self {
            pending: builder.add_store(StoreSpec {
                node,
                key: Key { slots, has_times: false },
                rank: Rank::Deadline { shallowness },
                is_forbidden: false,
            }),
            until: match deadline {
                Deadline::After(span) => Until::After(*span),
                Deadline::Computed { expression, .. } => Until::Computed(builder.expression(expression)),
                Deadline::WindowEnd => Until::WindowEnd,
            },
            forbidden: nots.iter().map(|not| Forbidden::new(node, not, builder)).collect(),
            filters: Filters::new(&planned.filters, builder),
            windows: planned.windows.clone(),
        }
    }

    pub fn forbidden(&self, node: NodeId) -> Option<&Forbidden> {
        self.forbidden.iter().find(|forbidden| forbidden.node == node)
    }

    pub fn receive(&self, from: NodeId, found: Box<Match>, turn: &mut Turn<'_>) -> Result<(), Suspension> {
        if let Some(forbidden) = self.forbidden(from) {
            return forbidden.cancel_waiting(&found, self.pending, turn);
        }
        let extent = found.extent;
        let deadline = match &self.until {
            Until::After(span) => Some(extent.last_time + *span),
            Until::WindowEnd => self.windows.first().map(|window| window.end(extent.first_time)),
            Until::Computed(expression) => {
                let values = found
                    .solutions
                    .iter()
                    .filter_map(|solution| expression.evaluate(solution, None, &mut turn.context));
                values.filter_map(|value| deadline_from(&value, extent.last_time)).min()
            }
        };
        match deadline {
            None => turn.tally.without_deadline += 1,
            Some(deadline) if deadline < turn.context.now => turn.count_late(),
            Some(deadline)
                if self.windows.iter().all(|window| window.holds(extent.first_time, deadline, true)) =>
            {
                let keys = turn.program.stores[self.pending].key.of(&found);
                return turn.wait(self.pending, found, keys, Some(deadline));
            }
            Some(_) => {}
        }
        Ok(())
    }

    /// The clock stands at the deadline.
    pub fn fire(&self, mut found: Box<Match>, turn: &mut Turn<'_>) {
        (found.extent.last_time, found.extent.last_position) = (turn.context.now, turn.tally.position);
        found
            .solutions
            .retain(|solution| self.filters.hold(solution, [&found.members, &[]], &mut turn.context));
        if !found.solutions.is_empty() {
            turn.scratch.outgoing.push(found);
        }
    }
}

/// A time, or a duration from `last`. Either may be a plain string.
fn deadline_from(value: &Term, last: Time) -> Option<Time> {
    let is_duration = value.kind() == Kind::String || value.datatype()?.text().ends_with("uration");
    Time::from_term(value).ok().or_else(|| last.plus_duration(value.text()).filter(|_| is_duration))
}
