//! `L SEQ NOT B FOR d`, and `L SEQ NOT B` in a window.
//!
//! L waits until the clock passes its deadline, and is then reported with the deadline as its last time. A B that
//! begins after L cancels the solutions that it joins with, unless its time is past the deadline.
//! A deadline that the clock has passed already is counted as late, and one outside the windows is dropped.

use bdpl_compiler::{NodeId, Window, operators as planned};
use bdpl_event::Time;

use super::common::deadline::Until;
use super::common::filters::Filters;
use super::common::forbidden::Forbidden;
use super::common::latest::Latest;
use super::framework::{Builder, Miss, Operator, OperatorContext};
use crate::model::{JoinKey, Match, Suspension};
use crate::state::{BufferId, Entry, Role};

#[derive(Debug)]
pub(super) struct Absence {
    pending: BufferId,
    until: Until,
    forbidden: Vec<Forbidden>,
    filters: Filters,
    windows: Vec<Window>,
    latest: Option<Latest>,
}

impl Absence {
    pub fn new(node: NodeId, planned: &planned::Absence, builder: &mut Builder<'_>) -> Self {
        let own = &builder.shape.nodes[node];
        let nots = &planned.forbidden;
        let keys = nots.iter().map(|not| builder.join_slots(node, not.node)).filter(|key| !key.is_empty());
        let common =
            keys.reduce(|common, key| common.into_iter().filter(|slot| key.contains(slot)).collect());
        let key = JoinKey::on(common.unwrap_or_default());
        Self {
            pending: builder.add_buffer(node, key, builder.deadline_priority(node), Role::Waiting),
            until: Until::new(&planned.deadline, builder),
            forbidden: nots.iter().map(|not| Forbidden::new(node, not, builder)).collect(),
            filters: Filters::new(&own.filters, builder),
            windows: own.windows.clone(),
            latest: Latest::new(planned.left, nots.iter().map(|not| not.node), builder),
        }
    }
}

impl Operator for Absence {
    fn on_match(
        &self,
        from: NodeId,
        found: Box<Match>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        if let Some(forbidden) = self.forbidden.iter().find(|forbidden| forbidden.node == from) {
            return forbidden.cancel_waiting(&found, self.pending, context);
        }
        let Some(deadline) = self.until.of(&found, &self.windows, context) else { return Ok(()) };
        let hashes = context.hashes(self.pending, &found);
        if let Some(latest) = &self.latest {
            latest.make_room(&found, self.pending, &hashes, context)?;
        }
        context.insert_with(self.pending, found, hashes, Some(deadline), None);
        Ok(())
    }

    fn on_timer(&self, entry: Entry, _: Time, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        let mut found = entry.found;
        self.until.end(&mut found, context);
        self.filters.emit(found, context);
        Ok(())
    }

    fn cancellable_buffer(&self) -> Option<BufferId> {
        Some(self.pending)
    }

    fn explain_miss(&self, _: NodeId) -> Miss {
        Miss::Expected
    }
}
