//! `L SEQ B{n,m} SEQ R`, with any number of repetitions and NOTs between L and R, and with or without those two.
//!
//! A *run* is a waiting L or, with no L, a B that begins a run. Each B that comes after some run is kept once for all
//! runs, until no run before it waits. A run ends in one of three ways:
//!
//! - R comes, and takes runs as at SEQ. The pair collects the first `m` Bs that join and lie wholly between the two, and
//!   fits with at least `n`. With no L and `n` = 0, an R that no run fits matches alone.
//! - With no R, the run has `n` Bs and its filters pass. It is dropped if it has `m` and they do not.
//! - With FOR, the clock passes the run's deadline, which counts from L's last time or from the first round's. The run has
//!   the Bs up to and including the deadline, and needs `n`.
//!
//! A NOT forbids what lies wholly between the rounds on its two sides. A B costs constant time for each run that it
//! joins, and a match as much as it has rounds. A run waits until the clock passes the end of its window.

mod collector;
mod run;

use bdpl_compiler::{NodeId, Piece, Policy, Quantifier, operators as planned};
use bdpl_event::Time;
use bdpl_sparql::algebra::{Variables, mentioned};
use collector::{ActiveSteps, Between, Collector, PieceBuffer};
use run::Run;
use smallvec::SmallVec;

use super::common::deadline::{Patience, Until};
use super::common::filters::Filters;
use super::common::forbidden::Forbidden;
use super::common::join::{Join, order_of};
use super::common::latest::Latest;
use super::common::rounds::Rounds;
use super::common::switches::Switches;
use super::framework::{Builder, Miss, Operator, OperatorContext, Placement, Search};
use crate::model::{JoinKey, Match, Suspension};
use crate::state::{BufferId, Entry, Order, Progress, Role};
use crate::time::Priority;

#[derive(Debug)]
pub(super) struct Repeat {
    left: Option<(NodeId, Switches)>,
    right: Option<(NodeId, Switches)>,
    runs: BufferId,
    collector: Collector,
    until: Option<Until>,
    patience: Patience,
    running: Filters,
    latest: Option<Latest>,
    policy: Policy,
}

/// What has become of a run that ends as soon as it can.
enum RunState {
    Open,
    Matched(Box<Match>),
    Failed,
}

impl Repeat {
    pub fn new(node: NodeId, planned: &planned::Repeat, builder: &mut Builder<'_>) -> Self {
        let shape = builder.shape;
        let nodes = &shape.nodes;
        let own = &nodes[node];
        let right = planned.right();
        let fixed = |piece: &Piece| &nodes[piece.node].certain - &piece.lists;
        let first =
            planned.left.map_or_else(|| fixed(&planned.pieces[0]), |left| nodes[left].certain.clone());
        let key = match right {
            Some(right) => &first & &nodes[right].certain,
            None => planned.pieces.iter().fold(first.clone(), |key, piece| &key & &fixed(piece)),
        };
        let until = own.operator.deadline().map(|deadline| Until::new(deadline, builder));
        let priority = if until.is_some() { builder.deadline_priority(node) } else { Priority::EXPIRY };
        let runs = builder.add_buffer(node, JoinKey::on(builder.slots(&key)), priority, Role::Waiting);

        let add_buffer = |builder: &mut Builder<'_>, shared: &Variables| {
            let key = JoinKey::on(builder.slots(&(&first & shared)));
            builder.add_buffer(node, key, Priority::EXPIRY, Role::Between)
        };
        let mut pieces = Vec::new();
        for piece in &planned.pieces {
            let buffer = add_buffer(builder, &fixed(piece));
            pieces.push(PieceBuffer {
                buffer,
                quantifier: piece.quantifier,
                switches: Switches::of(piece.node, shape),
            });
        }
        let mut nots = Vec::new();
        for not in &planned.forbidden {
            let buffer = add_buffer(builder, &nodes[not.node].certain);
            nots.push(Between { forbidden: Forbidden::new(node, not, builder), buffer, after: not.after });
        }
        let collector = Collector {
            rounds: Rounds::new(own, builder),
            pieces,
            nots,
            join: join_of_sides(node, planned, builder),
            filters: Filters::new(&own.filters, builder),
            windows: own.windows.clone(),
        };
        let side = |side: NodeId| (side, Switches::of(side, shape));
        let after_left = planned.pieces.iter().map(|piece| piece.node).chain(right);
        Self {
            left: planned.left.map(side),
            right: right.map(side),
            runs,
            collector,
            until,
            patience: Patience::new(node, planned.left, shape),
            running: Filters::new(&planned.running, builder),
            latest: planned.left.and_then(|left| Latest::new(left, after_left, builder)),
            policy: own.policy,
        }
    }

    fn is_right(&self, node: NodeId) -> bool {
        self.right.as_ref().is_some_and(|(right, _)| *right == node)
    }

    fn active_steps(&self, like: &Match, context: &OperatorContext<'_>) -> ActiveSteps {
        const NEVER: Quantifier = Quantifier { least: 0, most: Some(0) };
        let is_on = |side: &Option<(NodeId, Switches)>| {
            side.as_ref().is_some_and(|(_, switches)| !switches.are_off(like, context))
        };
        let quantifier = |piece: &PieceBuffer| {
            if piece.switches.are_off(like, context) { NEVER } else { piece.quantifier }
        };
        ActiveSteps {
            has_left: is_on(&self.left),
            has_right: is_on(&self.right),
            quantifiers: self.collector.pieces.iter().map(quantifier).collect(),
        }
    }

    /// Starts a run with an L, or with its first round.
    fn begin(&self, first: Box<Match>, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        let steps = self.active_steps(&first, context);
        let hashes = context.hashes(self.runs, &first);
        if steps.has_left
            && let Some(latest) = &self.latest
        {
            latest.make_room(&first, self.runs, &hashes, context)?;
        }
        let windows = &self.collector.windows;
        if let Some(until) = &self.until {
            let Some(deadline) = until.of(&first, windows, context) else { return Ok(()) };
            context.insert_with(self.runs, first, hashes, Some(deadline), None);
            return Ok(());
        }
        let due = self.patience.end(first.extent.start());
        if steps.has_right {
            context.insert_with(self.runs, first, hashes, due, None);
            return Ok(());
        }
        let mut search = context.search();
        let run = self.collector.collect(&first, None, &steps, false, &mut search)?;
        let state = self.state_of(&first, &run, &steps, &mut search)?;
        context.sparql.spend(0)?;
        match state {
            RunState::Open => {
                context.insert_with(self.runs, first, hashes, due, Some(Box::new(run)));
                return Ok(());
            }
            RunState::Matched(found) => context.emit(found),
            RunState::Failed => {}
        }
        Ok(())
    }

    fn on_round(
        &self,
        piece: usize,
        round: Box<Match>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        let steps = self.active_steps(&round, context);
        let buffer = self.collector.pieces[piece].buffer;
        if self.keep(buffer, &round, context)? && !steps.has_right && self.until.is_none() {
            let mut earlier: SmallVec<[u32; 8]> = SmallVec::new();
            context.buffer(self.runs).visit(
                &context.hashes(self.runs, &round),
                Order::OldestFirst,
                |slot, entry| {
                    if entry.found.extent.precedes(&round.extent) {
                        earlier.push(slot);
                    }
                    true
                },
            );
            for slot in earlier {
                if let Err(cause) = self.extend(slot, piece, &round, &steps, context) {
                    self.forget_round(buffer, &round, context);
                    return Err(cause);
                }
            }
        }
        let begins =
            !steps.has_left && steps.quantifiers[..piece].iter().all(|quantifier| quantifier.least == 0);
        if begins { self.begin(round, context) } else { Ok(()) }
    }

    /// Gives a round to a run that ends as soon as it can.
    fn extend(
        &self,
        slot: u32,
        piece: usize,
        round: &Match,
        steps: &ActiveSteps,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        let known = context.take_progress(self.runs, slot).and_then(<dyn Progress>::downcast::<Run>);
        let mut search = context.search();
        let first = &search.buffer(self.runs).get(slot).found;
        let fed = search.try_with(round, first, |search| {
            let run = match known {
                Some(mut run) => {
                    run.feed(&self.collector.pass(steps, false), piece, round, search.sparql)?;
                    run
                }
                None => Box::new(self.collector.collect(first, None, steps, false, search)?),
            };
            let state = self.state_of(first, &run, steps, search)?;
            Ok((run, state))
        })?;
        match fed {
            Some((run, RunState::Open)) => context.set_progress(self.runs, slot, run),
            Some((_, RunState::Matched(found))) => {
                context.emit(found);
                self.consume(slot, context);
            }
            Some((_, RunState::Failed)) | None => self.consume(slot, context),
        }
        Ok(())
    }

    /// Takes back the newest round, which went past a limit. The runs that have had it work their progress out anew.
    #[cold]
    fn forget_round(&self, buffer: BufferId, round: &Match, context: &mut OperatorContext<'_>) {
        let newest =
            context.buffer(buffer).matching(&context.hashes(buffer, round), Order::NewestFirst).next();
        if let Some((slot, _)) = newest {
            context.remove(buffer, slot);
        }
        let runs = context.buffer(self.runs).matching(&context.hashes(self.runs, round), Order::OldestFirst);
        for slot in Vec::from_iter(runs.map(|(slot, _)| slot)) {
            context.take_progress(self.runs, slot);
        }
    }

    fn state_of(
        &self,
        first: &Match,
        run: &Run,
        steps: &ActiveSteps,
        search: &mut Search<'_>,
    ) -> Result<RunState, Suspension> {
        let rounds = &self.collector.rounds;
        let is_ready = run.strands.iter().any(|strand| {
            strand.has_enough(&steps.quantifiers)
                && (self.running.is_empty()
                    || self.running.hold(&rounds.summarised(strand.binding())[..], [&[], &[]], search.sparql))
        });
        if is_ready && let Some(found) = self.collector.complete(first, None, steps, search)? {
            return Ok(RunState::Matched(found));
        }
        Ok(if run.is_full(&steps.quantifiers) { RunState::Failed } else { RunState::Open })
    }

    fn on_right(&self, right: Box<Match>, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        let steps = self.active_steps(&right, context);
        let mut too_costly = Vec::new();
        let pairs = self.find_runs(&right, &steps, &mut too_costly, &mut context.search());
        for slot in too_costly {
            self.consume(slot, context);
        }
        let pairs = pairs?;
        if pairs.is_empty()
            && !steps.has_left
            && steps.quantifiers.iter().all(|quantifier| quantifier.least == 0)
        {
            self.collector.filters.emit(right, context);
        }
        for (slot, pair) in pairs {
            context.emit(pair);
            if self.policy != Policy::All && (self.latest.is_none() || !steps.has_left) {
                self.consume(slot, context);
            }
        }
        Ok(())
    }

    /// Gives the matches that R completes, each with the slot of its run. The runs that went past a limit are added to
    /// `too_costly`.
    fn find_runs(
        &self,
        right: &Match,
        steps: &ActiveSteps,
        too_costly: &mut Vec<u32>,
        search: &mut Search<'_>,
    ) -> Result<Vec<(u32, Box<Match>)>, Suspension> {
        let runs = search.buffer(self.runs);
        let mut pairs = Vec::new();
        for (slot, entry) in runs.matching(&runs.hashes(right), order_of(self.policy)) {
            search.sparql.spend(1)?;
            let first = &*entry.found;
            let extent = first.extent.union(&right.extent);
            if !first.extent.precedes(&right.extent) || !search.is_inside(&self.collector.windows, &extent) {
                continue;
            }
            match search
                .try_with(right, first, |search| self.collector.complete(first, Some(right), steps, search))?
            {
                Some(Some(pair)) => pairs.push((slot, pair)),
                Some(None) => {}
                None => too_costly.push(slot),
            }
            if !pairs.is_empty() && !self.policy.takes_every() {
                break;
            }
        }
        Ok(pairs)
    }

    /// Remembers a match if it may lie after some run, and says whether it does.
    fn keep(
        &self,
        buffer: BufferId,
        found: &Match,
        context: &mut OperatorContext<'_>,
    ) -> Result<bool, Suspension> {
        if !self.follows_run(found, context) {
            return Ok(false);
        }
        context.insert(buffer, Box::new(found.clone()), None);
        Ok(true)
    }

    fn follows_run(&self, found: &Match, context: &OperatorContext<'_>) -> bool {
        let oldest = context.buffer(self.runs).oldest_matching(&context.hashes(self.runs, found));
        oldest.is_some_and(|(_, run)| run.found.extent.precedes(&found.extent))
    }

    fn consume(&self, slot: u32, context: &mut OperatorContext<'_>) {
        let run = context.remove(self.runs, slot);
        self.forget_before(&run.found, context);
    }

    /// Frees what only a run that has ended came before.
    fn forget_before(&self, ended: &Match, context: &mut OperatorContext<'_>) {
        let of_pieces = self.collector.pieces.iter().map(|piece| piece.buffer);
        for buffer in of_pieces.chain(self.collector.nots.iter().map(|not| not.buffer)) {
            let hashes = context.hashes(buffer, ended);
            while let Some((slot, oldest)) = context.buffer(buffer).oldest_matching(&hashes)
                && !self.follows_run(&oldest.found, context)
            {
                context.remove(buffer, slot);
            }
        }
    }
}

impl Operator for Repeat {
    fn on_match(
        &self,
        from: NodeId,
        found: Box<Match>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        if let Some(piece) = self.collector.rounds.pieces.iter().position(|piece| piece.node == from) {
            return self.on_round(piece, found, context);
        }
        if self.is_right(from) {
            return self.on_right(found, context);
        }
        if let Some(not) = self.collector.nots.iter().find(|not| not.forbidden.node == from) {
            self.keep(not.buffer, &found, context)?;
            return Ok(());
        }
        if self.latest.is_some() && self.active_steps(&found, context).has_right {
            // The same event may be an R too, and then pairs with the L before.
            context.defer(from, found);
            return Ok(());
        }
        self.begin(found, context)
    }

    fn on_deferred(
        &self,
        _: NodeId,
        found: Box<Match>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        self.begin(found, context)
    }

    fn on_timer(&self, entry: Entry, _: Time, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        let first = &entry.found;
        let mut completed = Ok(None);
        if self.until.is_some() {
            let steps = self.active_steps(first, context);
            completed = self.collector.complete(first, None, &steps, &mut context.search());
        }
        self.forget_before(first, context);
        if let (Some(mut found), Some(until)) = (completed?, &self.until) {
            until.end(&mut found, context);
            context.emit(found);
        }
        Ok(())
    }

    fn cancellable_buffer(&self) -> Option<BufferId> {
        Some(self.runs)
    }

    fn explain_miss(&self, from: NodeId) -> Miss {
        if self.is_right(from) { Miss::NoPartner(Placement::Before) } else { Miss::Expected }
    }

    fn need(&self) -> &'static str {
        "enough rounds that join"
    }
}

/// Makes the join of L and R, with the filters that need no round.
fn join_of_sides(node: NodeId, planned: &planned::Repeat, builder: &Builder<'_>) -> Join {
    let nodes = &builder.shape.nodes;
    let sides = planned.left.into_iter().chain(planned.right());
    let of_sides: Variables = sides.flat_map(|side| nodes[side].certain.iter().cloned()).collect();
    let of_rounds: Variables =
        planned.pieces.iter().flat_map(|piece| &nodes[piece.node].possible - &of_sides).collect();
    let early = nodes[node].filters.iter().filter(|filter| {
        !filter.is_volatile
            && filter.branches.is_empty()
            && filter.block.is_none()
            && mentioned(&filter.expression).is_disjoint(&of_rounds)
    });
    let mut join = Join { shared: Vec::new(), lists: Vec::new(), filters: Filters::new(early, builder) };
    if let (Some(left), Some(right)) = (planned.left, planned.right()) {
        join.shared = builder.shared(left, right);
        join.lists = builder.slots(nodes[left].lists.intersection(&nodes[right].lists));
    }
    join
}
