//! `EVERY d`: a match with no member whenever the clock reaches a multiple of `d` after its first reading. The match
//! lies between the events before that time and those from it on. The operator keeps one timer.

use bdpl_compiler::{NodeId, operators as planned};
use bdpl_event::{Span, Time};

use super::common::filters::Filters;
use super::framework::{Builder, Entrance, Miss, Operator, OperatorContext};
use crate::model::{Extent, Match, Notice, Point, Suspension};
use crate::state::{BufferId, Entry};
use crate::time::{MOMENT, Priority};

/// The most matches for one move of the clock. One event with a wrong year would otherwise keep every query waiting for hours.
const MOST_AT_ONCE: i128 = 100_000;

#[derive(Debug)]
pub(super) struct Every {
    period: Span,
    next: BufferId,
    filters: Filters,
}

impl Every {
    pub fn new(node: NodeId, planned: &planned::Every, builder: &mut Builder<'_>) -> Self {
        Self {
            period: planned.period,
            next: builder.add_timer_buffer(node, Priority::EVERY),
            filters: Filters::new(&builder.shape.nodes[node].filters, builder),
        }
    }

    fn schedule(&self, time: Time, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        context.insert(
            self.next,
            Match::of_values(&[None], Extent::at(0, Point::at(time))),
            Some(time - MOMENT),
        );
        Ok(())
    }
}

impl Operator for Every {
    fn entrance(&self) -> Option<Entrance<'_>> {
        Some(Entrance::FirstEvent)
    }

    fn on_start(&self, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        self.schedule(context.now().interval_end(self.period), context)
    }

    fn on_timer(&self, _: Entry, target: Time, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        let now = context.now();
        context.take_tick_position();
        let tick =
            Match::of_values(&vec![None; context.width()], Extent::at(context.position(), Point::at(now)));
        self.filters.emit(tick, context);
        let skipped = ((target.0 - now.0) / self.period.0 - MOST_AT_ONCE).max(0);
        if skipped > 0 {
            context.notify(Notice::Skipped(skipped.unsigned_abs()));
        }
        self.schedule(now + Span((1 + skipped) * self.period.0), context)
    }

    fn explain_miss(&self, _: NodeId) -> Miss {
        Miss::Expected
    }

    fn need(&self) -> &'static str {
        "the clock to reach a multiple after the first event"
    }
}
