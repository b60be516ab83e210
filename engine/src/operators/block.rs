//! `EVENT ?id { P }`: an event matches if P, with the block's filters, has a solution on its graph and its time is
//! inside the windows. A block gives a match for each partition that has solutions, and keeps nothing unless it has PREV.

use std::borrow::Cow;

use bdpl_compiler::{NodeId, Shape, Streams, Window, operators as planned};
use bdpl_event::{Event, Term};
use bdpl_sparql::algebra::{children_mut, mentioned};
use bdpl_sparql::{Cell, Pattern};
use smallvec::{SmallVec, smallvec};
use spargebra::algebra::GraphPattern;

use super::common::previous::Previous;
use super::framework::{Builder, Entrance, Miss, Operator, OperatorContext};
use crate::index::Predicates;
use crate::model::{Extent, InputEvent, Match, Member, Solution, Solutions, Suspension, agree, split};

#[derive(Debug)]
pub(super) struct Block {
    node: NodeId,
    whole: Compiled,
    streams: Streams,
    windows: Vec<Window>,
    /// The pattern without its filters, where it matters which events match just the triples.
    triples: Option<Box<Compiled>>,
    previous: Option<Previous>,
    /// The CONSECUTIVE whose rows are the events that match the triples.
    row_of: Option<NodeId>,
    predicates: Predicates,
    /// The slots of the key by which the query is repaired, unless PARTITION BY keeps each match to one key.
    repair_key: Vec<usize>,
}

#[derive(Debug)]
struct Compiled {
    /// The pattern's inputs are the event's id, if it reads that, and the value of each PREV.
    pattern: Pattern,
    reads_id: bool,
    id_slot: Option<usize>,
    /// Pairs of a cell of the pattern's solutions and a slot of the match's.
    exports: Vec<(usize, usize)>,
    /// Whether the block stands after a NOT, where leaving an event out would report that it never came.
    is_forbidden: bool,
}

impl Block {
    pub fn new(node: NodeId, planned: &planned::Block, builder: &mut Builder<'_>) -> Self {
        let own = &builder.shape.nodes[node];
        let row_of = consecutive_around(node, builder.shape);
        let whole = planned.with_filters(&own.filters);
        let mut triples = None;
        if row_of.is_some() || !planned.previous.is_empty() {
            drop_filters(triples.insert(planned.pattern.clone()));
        }
        let predicates = if builder.shape.options.reasons {
            // What the block asks for may only be entailed.
            Predicates::of_streams(planned.streams.clone())
        } else {
            Predicates::new(triples.as_ref().unwrap_or(&whole), planned.streams.clone())
        };
        Self {
            node,
            whole: Compiled::new(&whole, node, planned, builder),
            streams: planned.streams.clone(),
            windows: own.windows.clone(),
            triples: triples.map(|triples| Box::new(Compiled::new(&triples, node, planned, builder))),
            previous: Previous::new(node, planned, builder),
            row_of,
            predicates,
            repair_key: if builder.shape.options.partition.is_empty() {
                builder.repair_key.clone()
            } else {
                Vec::new()
            },
        }
    }

    /// The triples tell the partitions, and each of those has its own previous values.
    #[inline(never)]
    fn match_by_partition(
        &self,
        input: InputEvent<'_>,
        triples: &Compiled,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        let extent = Extent::at(context.position(), input.time);
        let unknown = vec![None; self.previous.as_ref().map_or(0, Previous::count)];
        let unfiltered = triples.solve(input.event, &unknown, context)?;
        for of_partition in split(context.partition(), context.activation().plan.share, unfiltered) {
            let like = &of_partition.cells()[..of_partition.width()];
            let mut values = Vec::new();
            if let Some(previous) = &self.previous {
                values = previous.values(like, &self.windows, context);
                let mut present = Match::of_values(like, extent);
                if previous.is_computed_from
                    && let Some(computed) =
                        triples.solve_in(like, input.event, &values, context)?.iter().next()
                {
                    present = Match::of_values(computed, extent);
                }
                previous.remember(present, &self.windows, context)?;
            }
            let solutions = self.whole.solve_in(like, input.event, &values, context)?;
            if solutions.is_empty() && self.row_of.is_some() {
                context.add_to_row(self.node, Match::of_values(like, extent));
            }
            self.emit(input, solutions, context)?;
        }
        Ok(())
    }

    #[inline]
    fn emit(
        &self,
        input: InputEvent<'_>,
        solutions: Solutions,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        if solutions.is_empty() {
            return Ok(());
        }
        context.sparql.spend(solutions.cells().len() as u64)?;
        if solutions.exceeds(1)
            && !solutions.iter().all(|solution| agree(&self.repair_key, solution, solutions.cells()))
        {
            context.entangle();
        }
        let member = Member {
            event: input.event.clone(),
            position: input.position,
            place: input.place,
            block: self.node as u32,
        };
        let extent = Extent::at(context.position(), input.time);
        context.emit(Box::new(Match { members: smallvec![member], solutions, extent }));
        Ok(())
    }
}

impl Operator for Block {
    fn entrance(&self) -> Option<Entrance<'_>> {
        Some(Entrance::Events { predicates: &self.predicates, row_of: self.row_of })
    }

    fn on_event(&self, input: InputEvent<'_>, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        if !self.streams.contains(input.event.stream()) || !context.is_inside(&self.windows, input.time) {
            return Ok(());
        }
        if let Some(triples) = &self.triples {
            return self.match_by_partition(input, triples, context);
        }
        let solutions = self.whole.solve(input.event, &[], context)?;
        if context.partition().is_empty() {
            return self.emit(input, solutions, context);
        }
        for of_partition in split(context.partition(), context.activation().plan.share, solutions) {
            self.emit(input, of_partition, context)?;
        }
        Ok(())
    }

    fn probe(
        &self,
        event: &Event,
        context: &mut OperatorContext<'_>,
    ) -> Result<Option<Solutions>, Suspension> {
        let unknown = vec![None; self.previous.as_ref().map_or(0, Previous::count)];
        self.triples.as_deref().unwrap_or(&self.whole).solve(event, &unknown, context).map(Some)
    }

    fn explain_miss(&self, _: NodeId) -> Miss {
        Miss::Expected
    }
}

impl Compiled {
    fn new(algebra: &GraphPattern, node: NodeId, block: &planned::Block, builder: &Builder<'_>) -> Self {
        let id = block.id.clone().filter(|id| mentioned(algebra).contains(id));
        let inputs =
            Vec::from_iter(id.iter().chain(block.previous.iter().map(|(variable, _)| variable)).cloned());
        let pattern = Pattern::new(algebra, &inputs, &builder.shape.dialect);
        let nodes = &builder.shape.nodes;
        let cells = pattern.variables().iter().enumerate();
        Self {
            exports: cells.filter_map(|(cell, variable)| Some((cell, builder.slot(variable)?))).collect(),
            pattern,
            is_forbidden: nodes[node].parent.is_some_and(|parent| nodes[parent].operator.forbids(node)),
            reads_id: id.is_some(),
            id_slot: block.id.as_ref().and_then(|id| builder.slot(id)),
        }
    }

    /// Gives the solutions in the partition of `like`.
    fn solve_in(
        &self,
        like: &Solution,
        event: &Event,
        previous: &[Option<Term>],
        context: &mut OperatorContext<'_>,
    ) -> Result<Solutions, Suspension> {
        let mut solutions = self.solve(event, previous, context)?;
        solutions.retain(|solution| agree(context.partition(), solution, like));
        Ok(solutions)
    }

    #[inline]
    fn solve(
        &self,
        event: &Event,
        previous: &[Option<Term>],
        context: &mut OperatorContext<'_>,
    ) -> Result<Solutions, Suspension> {
        let most = context.activation().limits.solutions;
        let id = [Some(Cow::Borrowed(event.id()))];
        let mut inputs = &id[..usize::from(self.reads_id)];
        let with_previous: SmallVec<[Cell<'_>; 4]>;
        if !previous.is_empty() {
            let previous = previous.iter().map(|value| value.as_ref().map(Cow::Borrowed));
            with_previous = inputs.iter().cloned().chain(previous).collect();
            inputs = &with_previous;
        }
        let mut solutions = Solutions::new(context.width());
        let mut is_cut = false;
        self.pattern.match_event(Some(event), inputs, &mut context.sparql, &mut |cells| {
            let solution = solutions.push([]);
            for (cell, slot) in &self.exports {
                solution[*slot] = cells[*cell].as_deref().cloned();
            }
            if let Some(slot) = self.id_slot {
                solution[slot] = Some(event.id().clone());
            }
            is_cut = solutions.exceeds(most) && !(self.is_forbidden && make_room(&mut solutions, most));
            !is_cut
        })?;
        if is_cut {
            if !self.is_forbidden {
                return Err(Suspension::Solutions(most));
            }
            // The solutions so far cancel rightly, and only the rest are left out.
            context.leave_out(Suspension::Solutions(most), Some(event))?;
        }
        Ok(solutions)
    }
}

/// Finds the CONSECUTIVE that a block makes rows for. A switch makes none.
fn consecutive_around(block: NodeId, shape: &Shape) -> Option<NodeId> {
    let nodes = &shape.nodes;
    let mut around = std::iter::successors(Some(block), |child| {
        nodes[*child].parent.filter(|parent| !nodes[*parent].operator.is_switched_by(*child))
    });
    around.find(|outer| matches!(nodes[*outer].operator, planned::Operator::Consecutive(_)))
}

/// Equal solutions of a forbidden block cancel the same. Gives false if too few are equal for the search to go on.
#[cold]
fn make_room(solutions: &mut Solutions, most: usize) -> bool {
    solutions.dedup_by(&Vec::from_iter(0..solutions.width()));
    !solutions.exceeds(most / 2)
}

/// The filters in OPTIONAL, MINUS and a sub-SELECT decide what is bound, so they stay.
fn drop_filters(pattern: &mut GraphPattern) {
    use GraphPattern as P;
    while let P::Filter { inner, .. } = pattern {
        *pattern = std::mem::take(inner);
    }
    let reach = match pattern {
        P::Join { .. } | P::Union { .. } => 2,
        P::Extend { .. } | P::LeftJoin { .. } | P::Minus { .. } | P::Graph { .. } => 1,
        _ => 0,
    };
    for inner in children_mut(pattern).0.into_iter().take(reach) {
        drop_filters(inner);
    }
}
