//! `L SEQ R`, `L AND R`, `L EQUALS R` and `L SEQ NOT B SEQ R`.
//!
//! A new match looks among those that wait on the other side, in the policy's order. Two matches fit if they are in the
//! order or at the times that the operator asks, their earliest time is inside the windows, and a joined solution
//! passes the filters and is not cancelled by a B that lies wholly between them. At SEQ only L waits. A match waits
//! until it is consumed, or the clock passes the end of its window.

use bdpl_compiler::operators::{self as planned, Pairing};
use bdpl_compiler::{NodeId, Policy, Shape, Window};
use bdpl_sparql::algebra::mentioned;
use smallvec::SmallVec;

use super::common::deadline::Patience;
use super::common::filters::Filters;
use super::common::forbidden::{Forbidden, Reach};
use super::common::join::{Join, order_of};
use super::common::latest::Latest;
use super::common::switches::Switches;
use super::framework::{Builder, Miss, Operator, OperatorContext, Placement, STEPS_PER_MATCH, Search};
use crate::model::{JoinKey, KeyHashes, Match, Suspension};
use crate::state::{BufferId, Role};
use crate::time::Priority;

#[derive(Debug)]
pub(super) struct Pair {
    pairing: Pairing,
    policy: Policy,
    left: Side,
    right: Side,
    join: Join,
    windows: Vec<Window>,
    /// Each B, with the buffer that remembers it. A B that cancels the waiting Ls as it comes needs no buffer.
    forbidden: Vec<(Forbidden, Option<BufferId>)>,
}

#[derive(Debug)]
struct Side {
    node: NodeId,
    /// At SEQ, the right side's matches never wait, and this is the left side's buffer. Both have the same key.
    waiting: BufferId,
    patience: Patience,
    latest: Option<Latest>,
    switches: Switches,
}

impl Pair {
    pub fn new(node: NodeId, planned: &planned::Pair, builder: &mut Builder<'_>) -> Self {
        let planned::Pair { pairing, left, right, .. } = *planned;
        let nodes = &builder.shape.nodes;
        let add_buffer = |builder: &mut Builder<'_>, slots, role| {
            let key = JoinKey { slots, has_times: pairing == Pairing::Equals };
            builder.add_buffer(node, key, Priority::EXPIRY, role)
        };
        let key = builder.join_slots(left, right);
        let mut forbidden = Vec::new();
        for not in &planned.forbidden {
            let own_key = builder.join_slots(node, not.node);
            // Without the key of the Ls, each B would have to look at them all. That pays only if it cancels them all.
            let finds_left = !key.is_empty() && key.iter().all(|slot| own_key.contains(slot));
            let cancels_all = own_key.is_empty() && not.conditions.is_empty();
            let acts_at_once = ignores_right(builder.shape, planned, not) && (finds_left || cancels_all);
            let remembered =
                if acts_at_once { None } else { Some(add_buffer(builder, own_key, Role::Between)) };
            forbidden.push((Forbidden::new(node, not, builder), remembered));
        }
        let left_buffer = add_buffer(builder, key.clone(), Role::Waiting);
        let right_buffer =
            if pairing == Pairing::Seq { left_buffer } else { add_buffer(builder, key, Role::Waiting) };
        let operator = node;
        let side = |node, other, waiting| Side {
            node,
            waiting,
            patience: Patience::new(operator, Some(node), builder.shape),
            latest: Latest::new(node, [other], builder),
            switches: Switches::of(node, builder.shape),
        };
        Self {
            pairing,
            policy: nodes[node].policy,
            left: side(left, right, left_buffer),
            right: side(right, left, right_buffer),
            join: Join {
                shared: builder.shared(left, right),
                lists: builder.slots(nodes[left].lists.intersection(&nodes[right].lists)),
                filters: Filters::new(&nodes[node].filters, builder),
            },
            windows: nodes[node].windows.clone(),
            forbidden,
        }
    }

    #[inline]
    fn wait(
        &self,
        side: &Side,
        found: Box<Match>,
        hashes: KeyHashes,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        if let Some(latest) = &side.latest {
            latest.make_room(&found, side.waiting, &hashes, context)?;
        }
        let due = side.patience.end(found.extent.start());
        context.insert_with(side.waiting, found, hashes, due, None);
        Ok(())
    }

    fn on_forbidden(
        &self,
        from: NodeId,
        remembered: Option<BufferId>,
        found: Box<Match>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        if context.buffer(self.left.waiting).is_empty() {
            return Ok(());
        }
        if let Some(remembered) = remembered {
            context.insert(remembered, found, None);
            return Ok(());
        }
        // The same event may be an R too, and then does not lie before it.
        context.defer(from, found);
        Ok(())
    }

    /// Emits the pairs of a new match with the matches that wait on the `other` side. Says whether there are any.
    fn pair_up(
        &self,
        found: &Match,
        hashes: &KeyHashes,
        other: &Side,
        context: &mut OperatorContext<'_>,
    ) -> Result<bool, Suspension> {
        let is_left = other.node == self.right.node;
        let mut pairs: SmallVec<[(u32, Box<Match>); 4]> = SmallVec::new();
        let mut too_costly = Vec::new();
        let mut outcome = Ok(());
        let mut search = context.search();
        search.buffer(other.waiting).visit(hashes, order_of(self.policy), |slot, entry| {
            let [left, right] = if is_left { [found, &entry.found] } else { [&entry.found, found] };
            match search.try_with(found, &entry.found, |search| self.fit(left, right, search)) {
                Ok(Some(Some(pair))) => {
                    pairs.push((slot, pair));
                    return self.policy.takes_every();
                }
                Ok(Some(None)) => {}
                Ok(None) => too_costly.push(slot),
                Err(cause) => outcome = Err(cause),
            }
            outcome.is_ok()
        });
        for slot in too_costly {
            context.remove(other.waiting, slot);
        }
        // If the new match is left out, its partners wait on.
        outcome?;
        let has_paired = !pairs.is_empty();
        for (slot, pair) in pairs {
            context.emit(pair);
            if self.policy != Policy::All && other.latest.is_none() {
                context.remove(other.waiting, slot);
            }
        }
        Ok(has_paired)
    }

    fn fit(
        &self,
        left: &Match,
        right: &Match,
        search: &mut Search<'_>,
    ) -> Result<Option<Box<Match>>, Suspension> {
        search.sparql.spend(1)?;
        let before = &left.extent;
        let after = &right.extent;
        let extent = before.union(after);
        let is_placed = match self.pairing {
            Pairing::Seq => before.precedes(after),
            Pairing::And => true,
            Pairing::Equals => before.has_times_of(after),
        };
        if !is_placed || !search.is_inside(&self.windows, &extent) {
            return Ok(None);
        }
        let solutions = self.join.solutions(left, right, search)?;
        if solutions.is_empty() {
            return Ok(None);
        }
        let members = left.members.iter().chain(&right.members).cloned().collect();
        let mut pair = Match { members, solutions, extent };
        for (forbidden, remembered) in &self.forbidden {
            if let Some(remembered) = remembered {
                forbidden.cancel_new(&mut pair, *remembered, search, |between| {
                    Reach::between(before, between, Some(after))
                });
            }
        }
        search.sparql.spend(STEPS_PER_MATCH + (pair.solutions.cells().len() + pair.members.len()) as u64)?;
        Ok(if pair.solutions.is_empty() { None } else { Some(Box::new(pair)) })
    }
}

impl Operator for Pair {
    fn on_match(
        &self,
        from: NodeId,
        found: Box<Match>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        if let Some((_, remembered)) = self.forbidden.iter().find(|(forbidden, _)| forbidden.node == from) {
            return self.on_forbidden(from, *remembered, found, context);
        }
        let is_left = from == self.left.node;
        let [own, other] = if is_left { [&self.left, &self.right] } else { [&self.right, &self.left] };
        if other.switches.are_off(&found, context) {
            self.join.filters.emit(found, context);
            return Ok(());
        }
        let hashes = context.hashes(own.waiting, &found);
        let is_sequence = self.pairing == Pairing::Seq;
        if is_sequence && is_left {
            if own.latest.is_none() {
                return self.wait(own, found, hashes, context);
            }
            // The same event may be an R too, and then pairs with the L before.
            context.defer(from, found);
            return Ok(());
        }
        let has_paired = self.pair_up(&found, &hashes, other, context)?;
        let is_consumed = has_paired && self.policy != Policy::All && own.latest.is_none();
        if is_sequence || is_consumed { Ok(()) } else { self.wait(own, found, hashes, context) }
    }

    fn on_deferred(
        &self,
        from: NodeId,
        found: Box<Match>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        if let Some((forbidden, _)) = self.forbidden.iter().find(|(forbidden, _)| forbidden.node == from) {
            return forbidden.cancel_waiting(&found, self.left.waiting, context);
        }
        let hashes = context.hashes(self.left.waiting, &found);
        self.wait(&self.left, found, hashes, context)
    }

    fn cancellable_buffer(&self) -> Option<BufferId> {
        Some(self.left.waiting)
    }

    fn explain_miss(&self, from: NodeId) -> Miss {
        match self.pairing {
            Pairing::Seq if from == self.right.node => Miss::NoPartner(Placement::Before),
            Pairing::Seq => Miss::Expected,
            Pairing::And => Miss::NoPartner(Placement::Anywhere),
            Pairing::Equals => Miss::NoPartner(Placement::SameTimes),
        }
    }
}

/// Whether a B that cancels an L's solution does so whichever R comes later: R is one event, so it begins after B,
/// and it binds nothing that B looks at.
fn ignores_right(shape: &Shape, pair: &planned::Pair, not: &bdpl_compiler::Forbidden) -> bool {
    let mut looked_at = shape.nodes[not.node].possible.clone();
    looked_at.extend(not.conditions.iter().flat_map(|condition| mentioned(&condition.expression)));
    is_one_event(shape, pair.right)
        && (&looked_at & &shape.nodes[pair.right].possible).is_subset(&shape.nodes[pair.left].certain)
        && not.conditions.iter().all(|condition| !condition.is_volatile)
}

fn is_one_event(shape: &Shape, node: NodeId) -> bool {
    let operator = &shape.nodes[node].operator;
    operator.properties().keeps_single_events
        && operator.operands().into_iter().all(|operand| is_one_event(shape, operand))
}
