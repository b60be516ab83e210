//! `ANY n OF { A, B, C }`: an AND of any `n` different operands, or of all that are switched on if those are fewer.
//!
//! A new match takes the first set of partners that fits, the sets being ordered by their oldest member, then by the
//! next, and so on. POLICY applies as at AND: `recent` orders the sets by their newest member, and `next` and `all` take
//! every set. A match waits until it is consumed, or the clock passes the end of its window.

use bdpl_compiler::{NodeId, Policy, Window, operators as planned};
use itertools::Itertools;

use super::common::deadline::Patience;
use super::common::filters::Filters;
use super::common::join::{Join, order_of};
use super::common::switches::Switches;
use super::framework::{Builder, Miss, Operator, OperatorContext, STEPS_PER_MATCH, Search};
use crate::model::{JoinKey, KeyHashes, Match, Suspension};
use crate::state::{BufferId, Entry, Role};
use crate::time::Priority;

#[derive(Debug)]
pub(super) struct Any {
    count: usize,
    operands: Vec<Operand>,
    join: Join,
    filters: Filters,
    policy: Policy,
    windows: Vec<Window>,
}

#[derive(Debug)]
struct Operand {
    node: NodeId,
    waiting: BufferId,
    patience: Patience,
    switches: Switches,
}

/// A waiting match: the number of its operand, and its slot in that operand's buffer.
type Partner = (usize, u32);

/// The search for the partners of one new match.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "the matches move on in their boxes")]
struct PartnerSearch {
    hashes: KeyHashes,
    /// The operands that have not been taken.
    open: Vec<usize>,
    taken: Vec<Partner>,
    found: Vec<Box<Match>>,
    consumed: Vec<Partner>,
    /// The waiting matches with which the search went past a limit.
    too_costly: Vec<Partner>,
}

impl Any {
    pub fn new(node: NodeId, planned: &planned::Any, builder: &mut Builder<'_>) -> Self {
        let own = &builder.shape.nodes[node];
        let shared = planned.operands.iter().tuple_combinations().flat_map(|(a, b)| builder.shared(*a, *b));
        let join = Join {
            shared: shared.sorted().dedup().collect(),
            lists: builder.slots(&own.lists),
            filters: Filters::new([], builder),
        };
        let key = JoinKey::on(builder.slots(&own.certain));
        let operand = |operand: &NodeId| Operand {
            node: *operand,
            waiting: builder.add_buffer(node, key.clone(), Priority::EXPIRY, Role::Waiting),
            patience: Patience::new(node, Some(*operand), builder.shape),
            switches: Switches::of(*operand, builder.shape),
        };
        Self {
            count: planned.count,
            operands: planned.operands.iter().map(operand).collect(),
            join,
            filters: Filters::new(&own.filters, builder),
            policy: own.policy,
            windows: own.windows.clone(),
        }
    }

    /// Adds `wanted` more partners to a match whose first operand is `first`, each with a place after `after`. Gives
    /// false if the search is over.
    fn extend(
        &self,
        part: &Match,
        first: usize,
        wanted: usize,
        after: Option<u64>,
        partners: &mut PartnerSearch,
        search: &mut Search<'_>,
    ) -> Result<bool, Suspension> {
        if wanted == 0 {
            return self.complete(part, partners, search);
        }
        if partners.open.len() < wanted {
            return Ok(true);
        }
        let place = |entry: &Entry| if self.policy == Policy::Recent { !entry.serial } else { entry.serial };
        let of_operands = partners.open.iter().map(|&operand| {
            let waiting = search.buffer(self.operands[operand].waiting);
            waiting
                .matching(&partners.hashes, order_of(self.policy))
                .map(move |(slot, entry)| (operand, slot, entry))
        });
        for (operand, slot, entry) in of_operands.kmerge_by(|a, b| place(a.2) < place(b.2)) {
            search.sparql.spend(1)?;
            let extent = part.extent.union(&entry.found.extent);
            if Some(place(entry)) <= after
                || !search.is_inside(&self.windows, &extent)
                || partners.too_costly.contains(&(operand, slot))
            {
                continue;
            }
            let [left, right] = if first < operand { [part, &entry.found] } else { [&entry.found, part] };
            let taken_before = partners.taken.len();
            let goes_on = search.try_with(part, &entry.found, |search| {
                let solutions = self.join.solutions(left, right, search)?;
                if solutions.is_empty() {
                    return Ok(true);
                }
                let members = left.members.iter().chain(&right.members).cloned().collect();
                let longer = Match { members, solutions, extent };
                let size = longer.solutions.cells().len() + longer.members.len();
                search.sparql.spend(STEPS_PER_MATCH + size as u64)?;
                partners.open.retain(|other| *other != operand);
                partners.taken.push((operand, slot));
                self.extend(&longer, first.min(operand), wanted - 1, Some(place(entry)), partners, search)
            })?;
            partners.open.extend(partners.taken.drain(taken_before..).map(|(operand, _)| operand));
            match goes_on {
                Some(true) => {}
                Some(false) => return Ok(false),
                None => partners.too_costly.push((operand, slot)),
            }
        }
        Ok(true)
    }

    /// Tests a match that has all its partners. Gives false if the search is over.
    fn complete(
        &self,
        whole: &Match,
        partners: &mut PartnerSearch,
        search: &mut Search<'_>,
    ) -> Result<bool, Suspension> {
        let mut found = Box::new(whole.clone());
        found.solutions.retain(|solution| self.filters.hold(solution, [&whole.members, &[]], search.sparql));
        search.sparql.spend(0)?;
        if found.solutions.is_empty() {
            return Ok(true);
        }
        partners.found.push(found);
        partners.consumed.extend(&partners.taken);
        Ok(self.policy.takes_every())
    }
}

impl Operator for Any {
    fn on_match(
        &self,
        from: NodeId,
        found: Box<Match>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        let own = self.operands.iter().position(|operand| operand.node == from).unwrap_or_default();
        let hashes = context.hashes(self.operands[own].waiting, &found);
        let mut open = Vec::from_iter(0..self.operands.len());
        open.retain(|other| *other != own && !self.operands[*other].switches.are_off(&found, context));
        let wanted = open.len().min(self.count - 1);
        open.retain(|other| context.buffer(self.operands[*other].waiting).oldest_matching(&hashes).is_some());
        let mut partners = PartnerSearch { hashes, open, ..PartnerSearch::default() };
        let outcome = self.extend(&found, own, wanted, None, &mut partners, &mut context.search());

        let consumes = self.policy != Policy::All && outcome.is_ok();
        let mut gone = partners.too_costly;
        if consumes {
            gone.extend(partners.consumed);
        }
        for (operand, slot) in gone.into_iter().sorted().dedup() {
            context.remove(self.operands[operand].waiting, slot);
        }
        outcome?;
        let is_consumed = consumes && !partners.found.is_empty();
        for whole in partners.found {
            context.emit(whole);
        }
        if wanted == 0 || is_consumed {
            return Ok(());
        }
        let due = self.operands[own].patience.end(found.extent.start());
        context.insert_with(self.operands[own].waiting, found, partners.hashes, due, None);
        Ok(())
    }

    fn explain_miss(&self, _: NodeId) -> Miss {
        Miss::Expected
    }
}
