//! `CONSECUTIVE { A B+ C }`: a regular expression over the rows of a partition.
//!
//! Each row begins an [`Attempt`], which reports its most preferred match once no match that is preferred to it can
//! come: at the next row, at the end of its window, or at the end of the input. A match that is decided after its last
//! row is [foreseen](crate::model::Runs) in the next pass, if other operators need it in its turn. With AFTER MATCH RESET there is one attempt at a time, and the next begins after
//! its match or, if it had none, at its second row. That goes over the rows again, but never twice in the same state.
//!
//! A row costs each attempt one step for each state that it is in. Rows are kept from the oldest attempt's first row on.

mod attempt;
mod automaton;

use std::borrow::Cow;

use attempt::{Attempt, DeadEnds, Machine};
use automaton::Automaton;
use bdpl_compiler::operators::{self as planned, Regex};
use bdpl_compiler::{NodeId, Window};
use bdpl_event::{Event, Time};
use smallvec::{SmallVec, smallvec};

use super::common::deadline::last_inside;
use super::common::filters::Filters;
use super::common::rounds::Rounds;
use super::common::switches::Switches;
use super::framework::{Activation, Builder, Miss, Operator, OperatorContext, STEPS_PER_MATCH};
use crate::model::{
    Decision, Extent, Match, Solutions, Suspension, agree, gather, hash_values, largest_event, mix,
};
use crate::state::{BufferId, Entry, Order, Progress, Role};
use crate::time::Priority;

#[derive(Debug)]
pub(super) struct Consecutive {
    node: NodeId,
    regex: Regex,
    automaton: Automaton,
    rounds: Rounds,
    /// The switches of each piece.
    switches: Vec<Switches>,
    /// This buffer has an entry for each piece that a row matches.
    rows: BufferId,
    /// Each entry of this buffer has the extent of its attempt's first row.
    attempts: BufferId,
    filters: Filters,
    windows: Vec<Window>,
    resets: bool,
    needs_foresight: bool,
}

struct Row {
    extent: Extent,
    /// Each piece that the row matches, with the slot of that match.
    rounds: SmallVec<[(usize, u32); 2]>,
}

/// The work on one partition in one activation.
struct Scan<'a> {
    machine: Machine<'a>,
    /// A match that tells the partition.
    like: &'a Match,
    /// Whether no match can go on past the rows that there are.
    is_cut: bool,
    /// The least position that a match lies at.
    decided_after: u64,
}

impl Consecutive {
    pub fn new(node: NodeId, planned: &planned::Consecutive, builder: &mut Builder<'_>) -> Self {
        let own = &builder.shape.nodes[node];
        let priority = if own.windows.is_empty() {
            Priority::EXPIRY
        } else {
            Priority::deadline(builder.shape.forbidding(node).count() + 1)
        };
        Self {
            node,
            regex: planned.regex.clone(),
            automaton: Automaton::new(&planned.regex, &|_| false),
            rounds: Rounds::new(own, builder),
            switches: planned.pieces.iter().map(|piece| Switches::of(piece.node, builder.shape)).collect(),
            rows: builder.add_buffer(node, builder.partition(), Priority::EXPIRY, Role::Rows),
            attempts: builder.add_buffer(node, builder.partition(), priority, Role::Rows),
            filters: Filters::new(&own.filters, builder),
            windows: own.windows.clone(),
            resets: builder.shape.options.resets,
            needs_foresight: builder.shape.needs_foresight(node),
        }
    }

    /// `rounds` are the row's matches in the partition of `like`.
    fn take_row(
        &self,
        like: &Match,
        rounds: Vec<(NodeId, Box<Match>)>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        for (_, found) in rounds {
            if !found.members.is_empty() {
                context.insert(self.rows, found, None);
            }
        }
        self.report_foreseen(like, context)?;
        let automaton = self.automaton_for(like, context);
        let new = self.rows_from(like, context.position(), context);
        let machine = Machine { automaton: &automaton, rounds: &self.rounds };
        let scan = Scan { machine, like, is_cut: new.is_empty(), decided_after: context.position() - 1 };
        let attempts = entries_from(self.attempts, like, 0, context);
        for slot in &attempts {
            self.continue_attempt(*slot, &new, &scan, context)?;
        }
        if attempts.is_empty() || !self.resets {
            self.search(&new, 0, &scan, context)?;
        }
        Ok(())
    }

    /// Lets go of the rows that no attempt needs. Work that went past a limit has left the partition's attempts half
    /// done, so they end.
    fn tidy(
        &self,
        like: &Match,
        outcome: Result<(), Suspension>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        let outcome = context.within_budget(outcome);
        if outcome.is_err() {
            for slot in entries_from(self.attempts, like, 0, context) {
                context.remove(self.attempts, slot);
            }
        }
        self.forget_rows(like, context);
        outcome.or_else(|cause| context.leave_out(cause, context.activation().event))
    }

    /// Ends an attempt that has left its buffer. With `is_cut`, the input has ended.
    fn end(&self, entry: Entry, is_cut: bool, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        let like = &entry.found;
        let automaton = self.automaton_for(like, context);
        let machine = Machine { automaton: &automaton, rounds: &self.rounds };
        let scan = Scan { machine, like, is_cut, decided_after: context.position() };
        let outcome = self
            .resume(entry.progress, &like.extent, &[], &scan, context)
            .and_then(|attempt| self.conclude(&attempt, like.extent.first_position, &scan, context));
        self.tidy(like, outcome, context)
    }

    fn continue_attempt(
        &self,
        slot: u32,
        new: &[Row],
        scan: &Scan<'_>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        let start = context.buffer(self.attempts).get(slot).found.extent;
        let progress = context.take_progress(self.attempts, slot);
        let attempt = self.resume(progress, &start, new, scan, context)?;
        if attempt.is_over() || scan.is_cut || new.iter().any(|row| !self.is_within(&start, row)) {
            context.remove(self.attempts, slot);
            return self.conclude(&attempt, start.first_position, scan, context);
        }
        context.set_progress(self.attempts, slot, attempt);
        Ok(())
    }

    /// Gives the attempt after the new rows. An attempt with no progress, as after a restore, is made from all its rows.
    fn resume(
        &self,
        progress: Option<Box<dyn Progress>>,
        start: &Extent,
        new: &[Row],
        scan: &Scan<'_>,
        context: &mut OperatorContext<'_>,
    ) -> Result<Box<Attempt>, Suspension> {
        if let Some(mut attempt) = progress.and_then(<dyn Progress>::downcast::<Attempt>) {
            self.feed(&mut attempt, start, new, None, scan, context)?;
            return Ok(attempt);
        }
        let all = self.rows_from(scan.like, start.first_position, context);
        let mut attempt = Box::new(Attempt::new(&scan.machine, context.width(), &mut context.sparql)?);
        self.feed(&mut attempt, start, &all, None, scan, context)?;
        Ok(attempt)
    }

    /// Gives rows to an attempt. Gives false if the attempt's window has kept it from a row.
    fn feed(
        &self,
        attempt: &mut Attempt,
        start: &Extent,
        rows: &[Row],
        mut dead_ends: Option<&mut DeadEnds>,
        scan: &Scan<'_>,
        context: &mut OperatorContext<'_>,
    ) -> Result<bool, Suspension> {
        let search = context.search();
        let buffer = search.buffer(self.rows);
        for row in rows {
            if attempt.is_over() {
                break;
            }
            if !self.is_within(start, row) {
                return Ok(false);
            }
            let round_of = |piece| {
                let (_, slot) = row.rounds.iter().find(|(own, _)| *own == piece)?;
                Some(&*buffer.get(*slot).found)
            };
            attempt.step(&scan.machine, round_of, dead_ends.as_deref_mut(), search.sparql)?;
        }
        Ok(true)
    }

    /// Reports an attempt's match, and with RESET goes on from there.
    fn conclude(
        &self,
        attempt: &Attempt,
        first: u64,
        scan: &Scan<'_>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        let pieces = attempt.pieces();
        if pieces.is_empty() && !self.resets {
            return Ok(());
        }
        let rows = self.rows_from(scan.like, first, context);
        let taken = if self.report(&pieces, &rows, scan, context)? { pieces.len() } else { 1 };
        if self.resets { self.search(&rows, taken, scan, context) } else { Ok(()) }
    }

    /// Makes attempts from the row `at` on, until one has to wait for more rows.
    fn search(
        &self,
        rows: &[Row],
        mut at: usize,
        scan: &Scan<'_>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        let mut dead_ends = DeadEnds::default();
        let mut was_closed = false;
        while let Some(Row { extent: start, .. }) = rows.get(at) {
            let due = last_inside(&self.windows, start.start());
            let now = context.point().placed();
            let is_closed = scan.is_cut
                || due.is_some_and(|due| due < now || (due == now && context.activation().is_firing));
            // What only ran out of rows is no dead end for an attempt that may get more.
            if was_closed && !is_closed {
                dead_ends.clear();
            }
            was_closed = is_closed;
            let mut attempt = Attempt::new(&scan.machine, context.width(), &mut context.sparql)?;
            let known_dead_ends = (rows.len() > 1).then_some(&mut dead_ends);
            let has_all = self.feed(&mut attempt, start, &rows[at..], known_dead_ends, scan, context)?;
            if has_all && !is_closed && !attempt.is_over() {
                let like = Match::of_values(scan.like.first(), *start);
                let hashes = context.hashes(self.attempts, &like);
                context.insert_with(self.attempts, like, hashes, due, Some(Box::new(attempt)));
                return Ok(());
            }
            let pieces = attempt.pieces();
            let is_reported = self.report(&pieces, &rows[at..], scan, context)?;
            if !has_all || !(is_reported || pieces.is_empty()) {
                dead_ends.clear();
                // Without RESET, each of these attempts would have had the budget of an event.
                context.sparql.renew()?;
            }
            at += if is_reported { pieces.len() } else { 1 };
        }
        Ok(())
    }

    /// Emits the match in which these pieces have taken the rows. Gives false if there is no match, or if the filters or
    /// the windows rule it out.
    fn report(
        &self,
        pieces: &[usize],
        rows: &[Row],
        scan: &Scan<'_>,
        context: &mut OperatorContext<'_>,
    ) -> Result<bool, Suspension> {
        let Some(mut found) = self.match_of(pieces, rows, context)? else { return Ok(false) };
        let is_past = context.activation().event.is_none() || found.extent.last_position < context.position();
        if is_past && self.needs_foresight && context.activation().runs.is_some() {
            let Some(last) = found.last_member() else { return Ok(false) };
            let run = pieces.chunk_by(|a, b| a == b).map(|same| (same[0], same.len())).collect();
            let row = self.row_hash(&last.event, scan.like, context);
            context.decide(Decision {
                row,
                run,
                time: found.extent.end().placed(),
                like: scan.like.first().to_vec(),
            });
            return Ok(true);
        }
        found.extent.last_position = found.extent.last_position.max(scan.decided_after);
        found.extent.is_backdated = is_past;
        if is_past && !self.needs_foresight && !context.activation().plan.takes_runs_late() {
            // The windows of its last row may have given their results, and it would count in none.
            found.extent.end_at(found.extent.last_position, context.point());
        }
        context.emit(found);
        Ok(true)
    }

    /// Emits the runs that an earlier pass has found to end at the row at hand.
    fn report_foreseen(&self, like: &Match, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        let Activation { runs: Some(runs), event: Some(event), .. } = *context.activation() else {
            return Ok(());
        };
        if runs.is_empty() {
            return Ok(());
        }
        let Some(runs) = runs.get(&self.row_hash(event, like, context)) else { return Ok(()) };
        let rows = self.rows_from(like, 0, context);
        for run in runs {
            let pieces =
                Vec::from_iter(run.iter().flat_map(|(piece, count)| std::iter::repeat_n(*piece, *count)));
            if let Some(first) = rows.len().checked_sub(pieces.len())
                && let Some(found) = self.match_of(&pieces, &rows[first..], context)?
            {
                context.emit(found);
            }
            // When they were decided, these runs did not share one budget.
            context.sparql.renew()?;
        }
        Ok(())
    }

    fn row_hash(&self, event: &Event, like: &Match, context: &OperatorContext<'_>) -> u64 {
        let partition = hash_values(context.partition().iter().map(|slot| like.first()[*slot].as_ref()));
        let query = context.activation().plan.fingerprint as u64;
        [self.node as u64, partition, event.id().lasting_hash(), event.time().0 as u64]
            .into_iter()
            .fold(query, mix)
    }

    /// Makes the match in which these pieces have taken the rows, unless the filters or the windows rule it out.
    fn match_of(
        &self,
        pieces: &[usize],
        rows: &[Row],
        context: &mut OperatorContext<'_>,
    ) -> Result<Option<Box<Match>>, Suspension> {
        if pieces.is_empty() || rows.is_empty() {
            return Ok(None);
        }
        let search = context.search();
        let buffer = search.buffer(self.rows);
        let mut extent = rows[0].extent;
        let mut bindings = vec![self.rounds.start(vec![None; search.width()], true)];
        let mut members = SmallVec::new();
        for (piece, row) in pieces.iter().zip(rows) {
            for (_, slot) in row.rounds.iter().filter(|(own, _)| own == piece) {
                let round = &buffer.get(*slot).found;
                bindings = attempt::take(&self.rounds, *piece, bindings, round, search.sparql)?;
                members.extend(round.members.iter().cloned());
                extent = extent.union(&round.extent);
            }
            if bindings.len() > search.most_solutions {
                let cause = Suspension::Solutions(search.most_solutions);
                context.leave_out(cause, largest_event(&members))?;
                return Ok(None);
            }
        }
        context.sparql.spend(STEPS_PER_MATCH + members.len() as u64)?;
        let mut solutions = Solutions::new(context.width());
        for binding in bindings {
            solutions.push(self.rounds.finish(binding, [None; 2]));
        }
        // NOW() is the match's own time, so that it passes alike whenever it is decided.
        let now = std::mem::replace(&mut context.sparql.now, extent.last_time);
        solutions.retain(|solution| self.filters.hold(solution, [&members, &[]], &mut context.sparql));
        context.sparql.now = now;
        let holds = !solutions.is_empty() && extent.start().is_inside(&self.windows, extent.end(), false);
        Ok((holds && context.sparql.spend(0).is_ok()).then(|| Box::new(Match { members, solutions, extent })))
    }

    fn is_within(&self, start: &Extent, row: &Row) -> bool {
        start.start().is_inside(&self.windows, row.extent.end(), false)
    }

    fn automaton_for(&self, like: &Match, context: &OperatorContext<'_>) -> Cow<'_, Automaton> {
        let is_off = |piece: usize| self.switches[piece].are_off(like, context);
        if (0..self.switches.len()).any(is_off) {
            Cow::Owned(Automaton::new(&self.regex, &is_off))
        } else {
            Cow::Borrowed(&self.automaton)
        }
    }

    /// Gives the number of the piece that a node is, or lies in.
    fn piece_of(&self, node: NodeId) -> usize {
        self.rounds.pieces.iter().position(|piece| piece.contains(node)).unwrap_or_default()
    }

    fn rows_from(&self, like: &Match, first: u64, context: &OperatorContext<'_>) -> Vec<Row> {
        let mut rows: Vec<Row> = Vec::new();
        for slot in entries_from(self.rows, like, first, context) {
            let Match { members, extent, .. } = &*context.buffer(self.rows).get(slot).found;
            let round = (self.piece_of(members[0].block as usize), slot);
            match rows.last_mut() {
                Some(row) if row.extent.first_position == extent.first_position => row.rounds.push(round),
                _ => rows.push(Row { extent: *extent, rounds: smallvec![round] }),
            }
        }
        rows
    }

    fn forget_rows(&self, like: &Match, context: &mut OperatorContext<'_>) {
        let oldest = context.buffer(self.attempts).find_exact(like.first());
        let first = oldest.map_or(u64::MAX, |(_, oldest)| oldest.found.extent.first_position);
        while let Some((slot, row)) = context.buffer(self.rows).find_exact(like.first())
            && row.found.extent.first_position < first
        {
            context.remove(self.rows, slot);
        }
    }
}

impl Operator for Consecutive {
    fn on_match(
        &self,
        from: NodeId,
        found: Box<Match>,
        context: &mut OperatorContext<'_>,
    ) -> Result<(), Suspension> {
        context.add_to_row(from, found);
        Ok(())
    }

    fn on_row(&self, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        let mut all = context.take_row();
        all.retain(|(node, found)| !self.switches[self.piece_of(*node)].are_off(found, context));
        for rounds in gather(context.partition(), all, |(_, found)| found.first()) {
            let (_, first) = &rounds[0];
            let like = Match::of_values(first.first(), first.extent);
            let outcome = self.take_row(&like, rounds, context);
            self.tidy(&like, outcome, context)?;
        }
        Ok(())
    }

    fn on_timer(&self, entry: Entry, _: Time, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        self.end(entry, false, context)
    }

    fn undecided_buffer(&self) -> Option<BufferId> {
        Some(self.attempts)
    }

    fn on_end_of_input(&self, entry: Entry, context: &mut OperatorContext<'_>) -> Result<(), Suspension> {
        self.end(entry, true, context)
    }

    fn resets_itself(&self) -> bool {
        true
    }

    fn explain_miss(&self, _: NodeId) -> Miss {
        Miss::Row
    }

    fn need(&self) -> &'static str {
        "its rows in this order, with none between them,"
    }
}

/// Gives the slots of the entries in the partition of `like`, from the position `first` on, oldest first.
fn entries_from(buffer: BufferId, like: &Match, first: u64, context: &OperatorContext<'_>) -> Vec<u32> {
    let mut slots = Vec::new();
    context.buffer(buffer).visit(&context.hashes(buffer, like), Order::NewestFirst, |slot, entry| {
        let is_wanted = entry.found.extent.first_position >= first;
        if is_wanted && agree(context.partition(), entry.found.first(), like.first()) {
            slots.push(slot);
        }
        is_wanted
    });
    slots.reverse();
    slots
}
