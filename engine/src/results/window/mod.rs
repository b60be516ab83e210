//! The windows of aggregates, a file for each kind. A match costs the same however much they hold.

mod changes;
mod closing;
mod counting;
mod evaluation;
mod grafting;
mod intervals;
mod sessions;
mod shown;
mod sliding;
mod spilled;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use bdpl_compiler::{Frame, Window};
use bdpl_event::Time;
pub(super) use evaluation::Evaluations;
use evaluation::{Addition, Evaluator};
pub(crate) use shown::Line;
use state::WindowState;
pub(crate) use state::{Ahead, Share, WindowHead};

use super::grouping::{Arguments, Grouping, Groups, footprint};
use super::layout::{Batch, RowLayout};
use super::stage::Stage;
use crate::model::{Suspension, Values};
use crate::operators::OperatorContext;
use crate::spill::{SpillSet, SpillStore};
use crate::state::{KeyGroupId, SetId, StateHandle, WindowShare};
use crate::time::{Cause, Due};

/// A match that would add more to a window is left out.
const MOST_MATCH_BYTES: usize = 256 << 20;

/// The windows of one query, by the number of their stage. A window is made when it gets its first match.
#[derive(Debug, Default)]
pub(crate) struct Windows(Vec<Option<Box<WindowState>>>);

/// Shares that have been read, and fit their query.
pub(crate) struct ReadShares(pub(super) Vec<(usize, Share)>);

/// Evaluating.
impl Windows {
    fn of(&mut self, stage: &Stage) -> &mut WindowState {
        if self.0.len() <= stage.number {
            self.0.resize_with(stage.number + 1, || None);
        }
        self.0[stage.number].get_or_insert_default()
    }

    /// Adds a match to a stage's window, and gives the rows that follow. The caller must [settle](Windows::settle) it.
    pub(super) fn add(
        &mut self,
        stage: &Stage,
        layout: &RowLayout,
        mut batch: Batch,
        context: &mut OperatorContext<'_>,
    ) -> Result<Evaluations, Suspension> {
        let Some((grouping, frame)) = stage.window() else { return Ok(Evaluations::new()) };
        let solutions =
            batch.solutions.iter().map(|solution| grouping.read(solution, &mut context.sparql)).collect();
        let addition = Addition { times: batch.times[0], solutions };
        // A match that goes past a limit adds nothing.
        context.sparql.spend(0)?;
        if may_be_large(&addition.solutions) && bytes_alone(grouping, &addition.solutions) > MOST_MATCH_BYTES
        {
            return Err(Suspension::MatchSize(MOST_MATCH_BYTES));
        }
        let state = self.of(stage);
        state.cause = context.activation().cause;
        let mut evaluator =
            Evaluator { stage, grouping, frame, layout, state, context, evaluations: Evaluations::new() };
        if let Some(spilled) = &evaluator.state.spilled {
            if spilled.closing.is_some() {
                evaluator.go_on_closing(false)?;
            }
            for (key, _) in &addition.solutions {
                evaluator.state.recall(stage, key);
            }
        }
        let touched = match frame {
            Frame::Time(Window::Sliding(length)) => evaluator.add_to_sliding(length, addition),
            Frame::Time(_) | Frame::Hopping { .. } => evaluator.add_to_interval(addition),
            Frame::Session(gap) => evaluator.add_to_session(gap, addition),
            Frame::Last(_) | Frame::Batch(_) | Frame::Unbounded => evaluator.add_to_counted(addition),
        };
        if grouping.keeps_solutions
            && let Some(group) = touched.last().and_then(|number| evaluator.state.groups.all.get(*number))
        {
            grouping.fill_in(group, &mut batch.solutions);
            evaluator.evaluations.push(batch);
        }
        match frame {
            Frame::Time(Window::Sliding(length)) => evaluator.report_sliding(length, &touched)?,
            Frame::Last(_) | Frame::Batch(_) | Frame::Unbounded => evaluator.report_counted(touched)?,
            Frame::Time(_) | Frame::Hopping { .. } | Frame::Session(_) => {}
        }
        Ok(evaluator.evaluations)
    }

    /// Acts on a window's timer, and gives the rows that follow. The caller must [settle](Windows::settle) the window.
    pub(super) fn on_timer(
        &mut self,
        stage: &Stage,
        layout: &RowLayout,
        due: Time,
        context: &mut OperatorContext<'_>,
    ) -> Result<Evaluations, Suspension> {
        let Some((grouping, frame)) = stage.window() else { return Ok(Evaluations::new()) };
        let state = self.of(stage);
        state.armed = None;
        let mut evaluator =
            Evaluator { stage, grouping, frame, layout, state, context, evaluations: Evaluations::new() };
        match frame {
            Frame::Time(Window::Sliding(length)) => evaluator.expire(length, due)?,
            Frame::Time(_) | Frame::Hopping { .. } => evaluator.close_interval()?,
            Frame::Session(gap) => evaluator.end_sessions(gap, due)?,
            Frame::Last(_) | Frame::Batch(_) | Frame::Unbounded => {}
        }
        Ok(evaluator.evaluations)
    }

    /// Brings the timer and the memory account in step with what a window holds.
    pub(super) fn settle(&mut self, stage: &Stage, handle: &mut StateHandle<'_>) {
        self.of(stage).settle(stage, handle);
    }

    /// Gives the cause of the last match in a stage's window.
    pub fn cause(&self, stage: usize) -> Cause {
        self.0.get(stage).and_then(Option::as_ref).map_or_else(Cause::default, |window| window.cause)
    }

    /// Gives the timer of each window that holds something which the end of the input closes.
    pub fn open_until(&self) -> impl Iterator<Item = Due> {
        self.0.iter().flatten().filter_map(|window| window.open_until())
    }

    /// Gives the first time at which a window gives rows by itself.
    pub fn next_result(&self) -> Option<Time> {
        self.open_until().map(|due| due.clock()).min()
    }

    /// Lets go of everything.
    pub fn clear(&mut self, handle: &mut StateHandle<'_>) {
        for (stage, window) in std::mem::take(&mut self.0).into_iter().enumerate() {
            if let Some(mut window) = window {
                handle.set_window_timer(stage, &mut window.armed, None);
                handle.query.memory.adjust(window.charged, 0);
            }
        }
    }
}

/// Key groups and snapshots. Unless a method says otherwise, the windows must have been [regrouped](Windows::regroup).
impl Windows {
    fn each<'a>(&'a self, stages: &'a [Stage]) -> impl Iterator<Item = (&'a Stage, &'a WindowState)> {
        stages.iter().zip(&self.0).filter_map(|(stage, window)| Some((stage, window.as_deref()?)))
    }

    fn each_mut<'a>(
        &'a mut self,
        stages: &'a [Stage],
    ) -> impl Iterator<Item = (&'a Stage, &'a mut WindowState)> {
        stages.iter().zip(&mut self.0).filter_map(|(stage, window)| Some((stage, window.as_deref_mut()?)))
    }

    /// Assigns what is new or has changed to its key group, and adds the groups that have changed to `changed`.
    pub fn regroup(&mut self, stages: &[Stage], changed: &mut BTreeSet<KeyGroupId>) {
        for (stage, window) in self.each_mut(stages) {
            window.regroup(stage, changed);
        }
    }

    pub fn heads(&self) -> Vec<Option<WindowHead>> {
        self.0.iter().map(|window| window.as_deref().map(WindowState::head)).collect()
    }

    pub fn copy_group(&self, stages: &[Stage], group: KeyGroupId) -> Vec<WindowShare> {
        let shares = self.each(stages).map(|(stage, window)| (stage, window.share_of(group)));
        shares
            .filter(|(_, share)| !share.is_empty())
            .map(|(stage, share)| share.encode(stage.number))
            .collect()
    }

    /// Copies every key group. The windows need not have been regrouped.
    pub fn copy_all(&self, stages: &[Stage]) -> BTreeMap<KeyGroupId, Vec<WindowShare>> {
        let mut all: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (stage, window) in self.each(stages) {
            for (group, share) in window.all_shares(stage) {
                all.entry(group).or_default().push(share.encode(stage.number));
            }
        }
        all
    }

    pub fn remove_groups(&mut self, stages: &[Stage], groups: &[KeyGroupId], handle: &mut StateHandle<'_>) {
        for (stage, window) in self.each_mut(stages) {
            window.remove_key_groups(stage, groups, &handle.layout.partition.slots);
            window.settle(stage, handle);
        }
    }

    /// Reads shares, without changing anything. Gives `None` if they are not of these stages.
    pub fn read<'a>(
        stages: &[Stage],
        shares: impl IntoIterator<Item = &'a WindowShare>,
    ) -> Option<ReadShares> {
        let mut read = Vec::new();
        for WindowShare { stage, bytes } in shares {
            stages.get(*stage).and_then(Stage::window)?;
            read.push((*stage, postcard::from_bytes(bytes).ok()?));
        }
        Some(ReadShares(read))
    }

    /// Takes up the heads of a snapshot, before its shares are [inserted](Windows::insert).
    pub fn restore_heads(&mut self, stages: &[Stage], heads: &[Option<WindowHead>]) {
        for (stage, head) in stages.iter().zip(heads) {
            if let Some(head) = head {
                self.of(stage).set_head(head);
            }
        }
    }

    pub fn insert(&mut self, stages: &[Stage], shares: ReadShares, handle: &mut StateHandle<'_>) {
        for (stage, share) in shares.0 {
            self.of(&stages[stage]).insert_share(&stages[stage], share, &handle.layout.partition.slots);
        }
        for (stage, window) in self.each_mut(stages) {
            window.sort_expiries();
            window.settle(stage, handle);
        }
    }
}

/// What is on disk.
impl Windows {
    pub fn sets(&self) -> impl Iterator<Item = (SetId, &SpillSet)> {
        let spilled = self
            .0
            .iter()
            .enumerate()
            .filter_map(|(stage, window)| Some((stage, window.as_ref()?.spilled.as_ref()?)));
        spilled.flat_map(|(stage, spilled)| {
            [(SetId::Groups(stage), &spilled.groups), (SetId::Contributions(stage), &spilled.contributions)]
        })
    }

    /// Gives a set for a change, after which the windows must be [settled](Windows::settle_all).
    pub fn set_mut(&mut self, stages: &[Stage], id: SetId) -> Option<&mut SpillSet> {
        let (SetId::Groups(stage) | SetId::Contributions(stage)) = id else { return None };
        let spilled = self.of(stages.get(stage).filter(|stage| stage.window().is_some())?).spilled_mut();
        Some(if id == SetId::Groups(stage) { &mut spilled.groups } else { &mut spilled.contributions })
    }

    /// Moves this fraction of each window to disk, as far as that can go there. The windows must then be settled.
    pub fn spill(
        &mut self,
        stages: &[Stage],
        fraction: f64,
        largest_group: usize,
        store: &dyn SpillStore,
    ) -> io::Result<()> {
        for (stage, window) in self.each_mut(stages) {
            window.spill(stage, (window.charged as f64 * fraction).ceil() as usize, largest_group, store)?;
        }
        Ok(())
    }

    pub fn settle_all(&mut self, stages: &[Stage], handle: &mut StateHandle<'_>) {
        for (stage, window) in self.each_mut(stages) {
            window.settle(stage, handle);
        }
    }
}

/// Whether a match is worth weighing before it is added, which takes as long as adding it.
#[inline]
fn may_be_large(solutions: &[(Values, Arguments)]) -> bool {
    const MANY_SOLUTIONS: usize = 32;
    const MANY_BYTES: usize = 16 << 10;
    let bytes = |(key, arguments): &(Values, Arguments)| footprint(&key.0) + footprint(arguments);
    solutions.len() > MANY_SOLUTIONS
        || (solutions.len() > 1 && solutions.iter().map(bytes).sum::<usize>() > MANY_BYTES)
}

/// Works out what a window would be charged for these solutions if it held nothing else.
#[inline(never)]
fn bytes_alone(grouping: &Grouping, solutions: &[(Values, Arguments)]) -> usize {
    let mut groups = Groups::default();
    let mut argument_bytes = 0;
    for (key, arguments) in solutions {
        let group = groups.open(grouping, key.clone());
        groups.add(grouping, group, [Time::EPOCH; 2], arguments);
        if grouping.holds_arguments() {
            argument_bytes += footprint(arguments);
        }
    }
    groups.bytes + argument_bytes
}
