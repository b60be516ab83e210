//! `THROTTLE d`: after a result, the results of the same partition and group are dropped whose last time is less than
//! `d` later. One entry is kept for each partition and group that has had a result, until the clock has passed that time.

use bdpl_event::Span;

use super::layout::ThrottleKey;
use crate::model::{Extent, JoinKey, Match, Point, Solution, Suspension, Values};
use crate::operators::{Builder, OperatorContext};
use crate::state::{BufferId, BufferSpec, Lookup, Role};
use crate::time::Priority;

#[derive(Debug)]
pub(crate) struct Throttle {
    span: Span,
    /// The slots of the key. Those of the partition come first.
    slots: Vec<usize>,
    /// Each entry has just the key's values, and one more slot since a solution cannot be empty.
    pub buffer: BufferId,
}

impl Throttle {
    /// With `is_common`, an event of one key may give results for any key, so all entries are in the common group.
    pub fn new(span: Span, slots: Vec<usize>, is_common: bool, builder: &mut Builder<'_>) -> Self {
        let partition = builder.shape.options.partition.len();
        let grouped_by = match partition {
            _ if is_common => 0,
            0 => slots.len(),
            _ => partition.min(slots.len()),
        };
        let buffer = builder.declare(BufferSpec {
            node: builder.shape.nodes.len() - 1,
            key: JoinKey::on((0..slots.len()).collect()),
            lookup: Lookup::Exact,
            priority: Priority::EXPIRY,
            role: Role::Retained,
            is_before_match: false,
            width: slots.len() + 1,
            group_slots: (0..grouped_by).collect(),
        });
        Self { span, slots, buffer }
    }

    pub fn key_of(&self, result: &Solution) -> Values {
        Values::of(&self.slots, result)
    }

    pub fn admits(&self, key: &ThrottleKey, context: &mut OperatorContext<'_>) -> Result<bool, Suspension> {
        // A result that goes past the budget is left out, and must not silence the next.
        context.sparql.spend(0)?;
        let ThrottleKey { values: Values(values), time } = key;
        let time = *time;
        let key = Vec::from_iter(values.iter().cloned().chain([None]));
        if let Some((slot, last)) = context.buffer(self.buffer).find_exact(&key) {
            if Some(time) < last.due {
                return Ok(false);
            }
            context.remove(self.buffer, slot);
        }
        context.insert(
            self.buffer,
            Match::of_values(&key, Extent::at(0, Point::at(time))),
            Some(time + self.span),
        );
        Ok(true)
    }
}
