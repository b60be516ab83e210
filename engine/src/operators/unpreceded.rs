//! `NOT B FOR d SEQ R`: R, without the solutions that join with a B that ended before R began, at a time no
//! earlier than R's first less `d`.
//!
//! A B is remembered for as long as an R that is on time could need it. In a window that is exact, since a later R
//! is outside it. With no window a B is kept for another `d`, and an R so late that a forgotten B might have cancelled
//! it is counted as late, not reported. If nothing bounds how long R takes, every B is kept.

use bdpl_compiler::{NodeId, Shape, operators as planned};
use bdpl_event::{Span, Time};

use super::common::forbidden::{Forbidden, Reach};
use super::framework::{Builder, Miss, Operator, OperatorContext};
use crate::model::{JoinKey, Match, Suspension};
use crate::state::{BufferId, Entry, Role};
use crate::time::Priority;

#[derive(Debug)]
pub(super) struct Unpreceded {
    forbidden: Forbidden,
    remembered: BufferId,
    span: Span,
    retention: Option<Span>,
}

impl Unpreceded {
    pub fn new(node: NodeId, planned: &planned::Unpreceded, builder: &mut Builder<'_>) -> Self {
        let key = JoinKey::on(builder.join_slots(node, planned.forbidden.node));
        let span = planned.span;
        let grace = if builder.shape.nodes[node].windows.is_empty() { span } else { Span::ZERO };
        Self {
            forbidden: Forbidden::new(node, &planned.forbidden, builder),
            remembered: builder.add_buffer(node, key, Priority::EXPIRY, Role::Between),
            span,
            retention: greatest_age(builder.shape, node).map(|age| span + age + grace),
        }
    }
}

impl Operator for Unpreceded {
    fn on_match(
        &self,
        from: NodeId,
        mut found: Box<Match>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        let extent = found.extent;
        if from == self.forbidden.node {
            let due = self.retention.map(|retention| extent.last_time + retention);
            context.insert(self.remembered, found, due);
            return Ok(());
        }
        let since = extent.first_time - self.span;
        self.forbidden.cancel_new(&mut found, self.remembered, &mut context.search(), |forbidden| {
            if forbidden.precedes(&extent) && forbidden.last_time >= since {
                Reach::Inside
            } else {
                Reach::Outside
            }
        });
        context.sparql.spend(0)?;
        if found.solutions.iter().any(|solution| context.may_have_expired(self.remembered, solution, since)) {
            context.count_late();
        } else if !found.solutions.is_empty() {
            context.emit(found);
        }
        Ok(())
    }

    fn on_timer(&self, entry: Entry, _: Time, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        context.mark_expired(self.remembered, &entry.found);
        Ok(())
    }

    fn explain_miss(&self, from: NodeId) -> Miss {
        if from == self.forbidden.node {
            return Miss::Expected;
        }
        Miss::Stopped("what the NOT forbids came before it, or a filter fails")
    }
}

/// Says how far the clock can be past a match's first time when the match completes, if its events are on time.
fn greatest_age(shape: &Shape, node: NodeId) -> Option<Span> {
    let node = &shape.nodes[node];
    if let Some(length) = node.windows.iter().map(|window| window.length()).min() {
        return Some(length);
    }
    let own = node.operator.properties().delay?;
    let mut below = Span::ZERO;
    for operand in node.operator.operands() {
        below = below.max(greatest_age(shape, operand)?);
    }
    Some(own + below)
}
