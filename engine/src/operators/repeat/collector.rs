//! From a run and the rounds that are kept to the run's match.

use bdpl_compiler::{Quantifier, Window};
use bdpl_event::Term;
use smallvec::SmallVec;

use super::run::{Pass, Run, Strand};
use crate::model::{Match, Solutions, Suspension};
use crate::operators::common::filters::Filters;
use crate::operators::common::forbidden::{Forbidden, Reach};
use crate::operators::common::join::Join;
use crate::operators::common::rounds::Rounds;
use crate::operators::common::switches::Switches;
use crate::operators::framework::{STEPS_PER_MATCH, Search};
use crate::state::{BufferId, Order};

#[derive(Debug)]
pub(super) struct Collector {
    pub rounds: Rounds,
    pub pieces: Vec<PieceBuffer>,
    pub nots: Vec<Between>,
    /// The join of L and R, with the filters that need no round.
    pub join: Join,
    pub filters: Filters,
    pub windows: Vec<Window>,
}

/// A piece, and the buffer of its rounds.
#[derive(Debug)]
pub(super) struct PieceBuffer {
    pub buffer: BufferId,
    pub quantifier: Quantifier,
    pub switches: Switches,
}

/// A NOT between pieces, and the buffer of its matches.
#[derive(Debug)]
pub(super) struct Between {
    pub forbidden: Forbidden,
    pub buffer: BufferId,
    /// The number of the pieces before the NOT.
    pub after: usize,
}

/// The operator's steps in one partition, without those that are switched off there.
pub(super) struct ActiveSteps {
    pub has_left: bool,
    pub has_right: bool,
    pub quantifiers: SmallVec<[Quantifier; 4]>,
}

impl Collector {
    pub fn pass<'a>(&'a self, steps: &'a ActiveSteps, is_last: bool) -> Pass<'a> {
        Pass { rounds: &self.rounds, quantifiers: &steps.quantifiers, is_last }
    }

    /// Goes over all the rounds between `first` and `right`.
    pub fn collect(
        &self,
        first: &Match,
        right: Option<&Match>,
        steps: &ActiveSteps,
        is_last_pass: bool,
        search: &mut Search<'_>,
    ) -> Result<Run, Suspension> {
        let pass = self.pass(steps, is_last_pass);
        let strands = self.strands(steps.has_left.then_some(first), right, is_last_pass, search)?;
        let mut run = Run { first_piece: 0, after: 0, strands };
        if !steps.has_left {
            let mut pieces = self.rounds.pieces.iter();
            let own = pieces
                .position(|piece| first.members.iter().all(|member| piece.contains(member.block as usize)));
            run.first_piece = own.unwrap_or_default();
            run.feed(&pass, run.first_piece, first, search.sparql)?;
            run.strands.retain(|strand| strand.count(run.first_piece) > 0);
        }
        run.after = first.extent.last_position;
        if run.strands.is_empty() {
            return Ok(run);
        }
        for (number, piece) in self.pieces.iter().enumerate() {
            let rounds = search.buffer(piece.buffer);
            let mut later = Vec::new();
            rounds.visit(&rounds.hashes(first), Order::NewestFirst, |slot, entry| {
                later.push(&*rounds.get(slot).found);
                entry.found.extent.last_position > run.after
            });
            search.sparql.spend(later.len() as u64)?;
            for round in later.into_iter().rev() {
                if right.is_some_and(|right| !round.extent.precedes(&right.extent)) {
                    continue;
                }
                run.feed(&pass, number, round, search.sparql)?;
                if run.strands.len() > search.most_solutions {
                    return Err(Suspension::Solutions(search.most_solutions));
                }
            }
        }
        Ok(run)
    }

    /// Starts a strand for each way in which the solutions of the sides join.
    fn strands(
        &self,
        left: Option<&Match>,
        right: Option<&Match>,
        is_last_pass: bool,
        search: &mut Search<'_>,
    ) -> Result<Vec<Strand>, Suspension> {
        let strand = |origin, solution: Vec<Option<Term>>| Strand {
            origin,
            start: self.rounds.start(solution, is_last_pass),
            stretches: vec![None; self.pieces.len()],
        };
        let (left, right) = match (left, right) {
            (Some(left), Some(right)) => (left, right),
            (Some(side), None) | (None, Some(side)) => {
                let solutions = side.solutions.iter().enumerate();
                return Ok(solutions
                    .map(|(number, solution)| strand([number; 2], solution.to_vec()))
                    .collect());
            }
            (None, None) => return Ok(vec![strand([0; 2], vec![None; search.width()])]),
        };
        let mut strands = Vec::new();
        for (ours, before) in left.solutions.iter().enumerate() {
            for (theirs, after) in right.solutions.iter().enumerate() {
                if let Some(joined) =
                    self.join.one([before, after], [&left.members, &right.members], search.sparql)?
                {
                    strands.push(strand([ours, theirs], joined));
                }
            }
            if strands.len() > search.most_solutions {
                return Err(Suspension::Solutions(search.most_solutions));
            }
        }
        Ok(strands)
    }

    /// Makes the match of the run that began with `first`, if it has one.
    pub fn complete(
        &self,
        first: &Match,
        right: Option<&Match>,
        steps: &ActiveSteps,
        search: &mut Search<'_>,
    ) -> Result<Option<Box<Match>>, Suspension> {
        let sides = [steps.has_left.then_some(first), right];
        let run = self.collect(first, right, steps, true, search)?;
        let mut fitting = Vec::new();
        for strand in run.strands.iter().filter(|strand| strand.has_enough(&steps.quantifiers)) {
            let stretches = || strand.stretches.iter().flatten();
            let extent = stretches()
                .filter_map(|stretch| stretch.extent)
                .chain(right.map(|right| right.extent))
                .fold(first.extent, |all, more| all.union(&more));
            if !search.is_inside(&self.windows, &extent) {
                continue;
            }
            let around = [0, 1].map(|side| sides[side]?.solutions.iter().nth(strand.origin[side]));
            let solution = self.rounds.finish(strand.binding().clone(), around);
            let [before, after] = sides.map(|side| side.map_or(&[][..], |side| &side.members));
            let between = stretches().flat_map(|stretch| &stretch.members);
            let mut found = Box::new(Match {
                members: before.iter().chain(between).chain(after).cloned().collect(),
                solutions: Solutions::of(solution.len(), [&solution[..]]),
                extent,
            });
            search.sparql.spend(STEPS_PER_MATCH + (solution.len() + found.members.len()) as u64)?;
            if !self.filters.hold(&solution[..], [&found.members, &[]], search.sparql) {
                continue;
            }
            self.cancel(&mut found, strand, sides, search);
            if !found.solutions.is_empty() {
                fitting.push(found);
            }
        }
        search.sparql.spend(0)?;
        Ok(Match::union(fitting))
    }

    fn cancel(
        &self,
        found: &mut Match,
        strand: &Strand,
        [left, right]: [Option<&Match>; 2],
        search: &mut Search<'_>,
    ) {
        let extents = |pieces: std::ops::Range<usize>| {
            strand.stretches[pieces].iter().filter_map(|stretch| stretch.as_ref()?.extent)
        };
        for not in &self.nots {
            if found.solutions.is_empty() {
                return;
            }
            let Some(from) = extents(0..not.after).next_back().or(left.map(|left| left.extent)) else {
                continue;
            };
            let to = extents(not.after..strand.stretches.len()).next().or(right.map(|right| right.extent));
            not.forbidden
                .cancel_new(found, not.buffer, search, |between| Reach::between(&from, between, to.as_ref()));
        }
    }
}
