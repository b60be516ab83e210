//! A pass takes a query from before some late events up to where they no longer matter, or else up to the present.

use std::sync::Arc;

use bdpl_event::{Span, Time};

use super::Repair;
use super::archive::{Archive, Input};
use super::diff::{Diff, Scope};
use super::replay::{Replay, SLOT, Stop, Through};
use crate::dispatch::Output;
use crate::model::Notice;
use crate::state::{LateSpan, Savepoint};
use crate::time::MOMENT;

pub(super) struct Pass {
    pub replay: Replay,
    pub diff: Diff,
    /// The times of the first and the last of its late events.
    pub late: [Time; 2],
    /// The results that were published up to this place have been compared.
    pub compared: u64,
}

/// Where a replay can begin.
enum Origin {
    /// With no state, at this time.
    Empty(Time),
    Saved(Arc<Savepoint>),
}

impl Repair {
    /// Finds the latest origin from which a replay gives the right results from `time` on.
    fn origin_for(&self, time: Time) -> Option<Origin> {
        let has_all_from = |time: Time| self.is_catch_up || Some(time) > self.losses.inputs;
        let start = match self.memory {
            Some(memory) => time - memory - MOMENT,
            None => {
                let time = time - self.scope.throttle.unwrap_or_default();
                let savepoint = self.savepoints.iter().rfind(|savepoint| savepoint.time < time);
                if let Some(savepoint) = savepoint.filter(|savepoint| has_all_from(savepoint.time)) {
                    return Some(Origin::Saved(savepoint.clone()));
                }
                Time::NEVER
            }
        };
        has_all_from(start).then_some(Origin::Empty(start.max(Time::NEVER)))
    }

    fn present(&self) -> Stop {
        Stop { time: self.target, through: Through::All, ending: self.ended }
    }

    fn replay_from(&self, origin: &Origin) -> Replay {
        match origin {
            Origin::Empty(time) => self.setup.replay(*time, None, None),
            Origin::Saved(savepoint) => {
                let state = self.model.query().read_savepoint(savepoint, &self.setup.keys);
                self.setup.replay(savepoint.time, savepoint.last_input.clone(), state)
            }
        }
    }

    /// Begins the pass for a span of late events, unless they no longer matter to anything that can be corrected.
    pub(super) fn begin_pass<'a, A: Archive<'a>>(
        &mut self,
        span: LateSpan,
        archive: &mut A,
    ) -> Result<Option<Pass>, A::Error> {
        let mut scope = Scope { from: span.first, ..self.scope.clone() };
        let query = self.model.query();
        if query.program.is_greedy()
            && let Some(origin) = self.origin_for(span.first)
        {
            // A late row can make a run longer, whose result lies before it.
            let mut scout = self.replay_from(&origin);
            scout.scout(&Stop::before(span.first), archive)?;
            scope.from = scout.undecided_from().map_or(span.first, |from| from.min(span.first));
        }
        let mut is_stale = false;
        let origin = match (self.origin_for(scope.from), self.losses.inputs, self.memory) {
            (Some(origin), ..) => origin,
            (None, Some(lost), Some(memory)) if lost + memory + MOMENT < self.target => {
                scope.from = lost + memory + MOMENT + MOMENT;
                if span.last + memory < scope.from {
                    self.unrepaired += span.events;
                    return Ok(None);
                }
                Origin::Empty(lost + MOMENT)
            }
            (None, ..) => {
                is_stale = true;
                scope.from = self.debt.noted_at + MOMENT;
                let Some(oldest) = self.savepoints.first() else { return Ok(None) };
                scope.from = scope.from.max(oldest.time + MOMENT);
                Origin::Saved(oldest.clone())
            }
        };
        let replayed_from = scope.from;
        scope.from = scope.from.max(self.scope.from);
        if scope.leaves_out(span.first) {
            self.unrepaired += span.events;
        }
        let mut replay = self.replay_from(&origin);
        if query.foresees() {
            let mut scout = self.replay_from(&origin);
            scout.scout(&self.present(), archive)?;
            replay.engine.runs = Some(scout.into_runs());
        }
        replay.engine.is_unthrottled = true;
        replay.engine.queries[SLOT].keeps_savepoints = self.is_catch_up && self.memory.is_none();
        replay.own_from = scope.from;
        if is_stale {
            self.feed_stale(&mut replay, archive)?;
        }
        let mut diff = Diff::new(scope, std::mem::take(&mut self.tally));
        if self.is_endless || diff.tally.is_over_allowance {
            diff.leave_past();
        }
        let late =
            if is_stale { [replay.time, Time::FOREVER] } else { [replayed_from.min(span.first), span.last] };
        Ok(Some(Pass { replay, diff, late, compared: 0 }))
    }

    /// The events before the late ones are gone, so a later state takes these as they come.
    fn feed_stale<'a, A: Archive<'a>>(&self, replay: &mut Replay, archive: &mut A) -> Result<(), A::Error> {
        let [first, last] = self.debt.places;
        let until = replay.time.min(self.debt.noted_at) - MOMENT;
        let terms = self.setup.keys.as_ref().map(|keys| Vec::from_iter(keys.values().cloned()));
        for span in self.debt.spans.iter().filter(|span| span.first <= until) {
            for input in archive.inputs(span.first..=span.last.min(until), terms.as_deref()) {
                let input: Input = input?;
                if (first..=last).contains(&input.place) {
                    replay.feed(input, archive, &mut |_, _| Ok(()))?;
                }
            }
        }
        Ok(())
    }

    /// Takes a pass on, and says whether it has come to where its late events no longer matter.
    pub(super) fn go_on<'a, A: Archive<'a>>(
        &mut self,
        pass: &mut Pass,
        archive: &mut A,
    ) -> Result<bool, A::Error> {
        pass.diff.begin_round(self.target);
        let mut pulled = pass.diff.scope.compared_from();
        let end = match self.memory {
            _ if self.debt.reaches_present => None,
            Some(memory) => self.end_by_memory(pass, memory),
            None => self.end_by_savepoints(pass, &mut pulled, archive)?,
        };
        if self.debt.reaches_present && self.memory.is_none() {
            self.end_by_savepoints(pass, &mut pulled, archive)?;
        }
        let stop = match end {
            Some(end) => Stop::before(end + MOMENT),
            None => self.present(),
        };
        self.leg(pass, &stop, &mut pulled, archive)?;
        pass.diff.flush(Time::FOREVER, archive)?;
        pass.compared = self.place;
        self.stale_savepoints.push(pass.late[0]..end.unwrap_or(Time::FOREVER));
        if end.is_none() {
            self.absorb_spans(pass, |_, _| true);
        }
        Ok(end.is_some())
    }

    /// Lets a pass stand for the next spans too, while they pass the test. That is also given the time of its last late event.
    fn absorb_spans(&mut self, pass: &mut Pass, is_reached: impl Fn(&LateSpan, Time) -> bool) {
        while let Some(span) = self.spans.pop_front_if(|span| is_reached(span, pass.late[1])) {
            pass.late[1] = pass.late[1].max(span.last);
            if pass.diff.scope.leaves_out(span.first) {
                self.unrepaired += span.events;
            }
        }
    }

    fn end_by_memory(&mut self, pass: &mut Pass, memory: Span) -> Option<Time> {
        self.absorb_spans(pass, |span, last| span.first - memory - memory - MOMENT <= last + memory);
        // What a greedy run gives at its last row is decided later.
        let until = pass.late[1] + memory;
        let end = if pass.replay.query().program.is_greedy() { until + memory } else { until };
        let end = Some(end).filter(|end| *end < self.target && pass.compared == 0)?;
        pass.diff.scope.until = until;
        Some(end)
    }

    /// Brings each savepoint on the way up to date, until one is found to be so already.
    fn end_by_savepoints<'a, A: Archive<'a>>(
        &mut self,
        pass: &mut Pass,
        pulled: &mut Time,
        archive: &mut A,
    ) -> Result<Option<Time>, A::Error> {
        for savepoint in self.savepoints.clone() {
            let is_passed = savepoint.time < pass.replay.time
                || (savepoint.time == pass.replay.time
                    && pass.replay.last.as_ref().is_some_and(|last| {
                        last.time == savepoint.time && savepoint.last_input.as_ref() < Some(last)
                    }));
            if is_passed || savepoint.time < pass.late[0] || savepoint.time > self.target {
                continue;
            }
            let stop = Stop {
                time: savepoint.time,
                through: Through::Event(savepoint.last_input.clone()),
                ending: None,
            };
            self.leg(pass, &stop, pulled, archive)?;
            self.absorb_spans(pass, |span, _| span.first <= savepoint.time + MOMENT);
            let keys = &self.setup.keys;
            let query = pass.replay.query();
            let state = query.capture(keys);
            let is_by_key = query.program.indexed_slot.is_some() && !self.is_entangled;
            let may_end = savepoint.time > pass.late[1] + self.scope.throttle.unwrap_or_default()
                && savepoint.time < self.target
                && !self.debt.reaches_present
                && pass.replay.undecided_from().is_none();
            let digest = query.digest(&state, is_by_key).filter(|_| may_end);
            let has_converged = digest.is_some()
                && query
                    .read_savepoint(&savepoint, keys)
                    .is_some_and(|saved| query.digest(&saved, is_by_key) == digest);
            let Some(patched) = state.patch(&savepoint, keys).map(Arc::new) else {
                self.savepoints.retain(|known| known.time != savepoint.time);
                continue;
            };
            for known in self.savepoints.iter_mut().filter(|known| known.time == patched.time) {
                *known = patched.clone();
            }
            self.patched.push(patched);
            if has_converged {
                // The results of the savepoint's own time may have been made on either side of it.
                self.leg(pass, &Stop::before(savepoint.time + MOMENT), pulled, archive)?;
                if pass.replay.undecided_from().is_none() {
                    pass.diff.scope.until = savepoint.time;
                    return Ok(Some(savepoint.time));
                }
            }
        }
        Ok(None)
    }

    /// Takes a pass to `stop`. The published results that were made before `pulled` have been compared in this round.
    fn leg<'a, A: Archive<'a>>(
        &self,
        pass: &mut Pass,
        stop: &Stop,
        pulled: &mut Time,
        archive: &mut A,
    ) -> Result<(), A::Error> {
        let Pass { replay, diff, late, compared } = pass;
        let last = match stop.through {
            _ if stop.ending.is_some() => Time::FOREVER,
            Through::All => stop.time,
            Through::Event(_) => stop.time - MOMENT,
        };
        let from = diff.scope.compared_from().max(*pulled);
        let mut published = archive.results(from..=last, diff.scope.keys.as_deref(), *compared).peekable();
        *pulled = from.max(last + MOMENT);
        let mut pull = |diff: &mut Diff, until: Time| {
            while let Some(result) =
                published.next_if(|next| next.as_ref().map_or(true, |next| next.made <= until))
            {
                diff.take_published(result?);
            }
            Ok(())
        };
        let own_from = replay.own_from;
        let is_greedy = replay.query().program.is_greedy();
        let mut time = Time::NEVER;
        replay.run_to(stop, archive, &mut |output, archive| match output {
            Output::Derived { event, provenance, .. } => {
                time = time.max(provenance.made);
                if provenance.made >= own_from {
                    archive.remember(&event)?;
                }
                pull(diff, time)?;
                diff.take_derived(event, provenance);
                match (is_greedy, self.is_catch_up) {
                    // Any published result of a greedy run may still be derived.
                    (true, false) => Ok(()),
                    (false, true) if archive.is_impatient() => diff.flush(time.min(last), archive),
                    _ => diff.reach(time.min(last), archive),
                }
            }
            Output::Notice { notice: Notice::Suspended(_), .. } => Ok(()),
            Output::Notice { notice, .. } if self.is_catch_up || late[0] == late[1] => archive.notify(notice),
            _ => Ok(()),
        })?;
        pull(diff, Time::FOREVER)
    }
}
