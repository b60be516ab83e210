//! Takes one query over stored events in the order of time, in an engine of its own.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bdpl_compiler::Plan;
use bdpl_event::{Stamp, Term, Time};

use super::archive::{Archive, Found, Input};
use crate::dispatch::capture::Capture;
use crate::dispatch::foresight::runs_of;
use crate::dispatch::query::Query;
use crate::dispatch::{Audience, Engine, EngineMode, Output};
use crate::model::Runs;
use crate::state::{LateKeys, StaticVersions};
use crate::time::{ClockReading, Ending, MOMENT};

/// The one query of a replay's engine.
pub(super) const SLOT: usize = 0;

/// What all replays of one query begin with.
pub(super) struct Setup {
    /// An engine with no query.
    pub empty: Engine,
    pub plan: Arc<Plan>,
    pub rank: u64,
    pub statics: StaticVersions,
    /// When the query's schedules began, if they have.
    pub began_at: Option<Time>,
    pub keys: LateKeys,
}

/// Where a replay stops: after all before `time`, and after some of the events of that very time.
#[derive(Clone, Debug)]
pub(super) struct Stop {
    pub time: Time,
    pub through: Through,
    /// How far the input ends there.
    pub ending: Option<Ending>,
}

#[derive(Clone, Debug)]
pub(super) enum Through {
    /// With `None`, no event of that time is seen.
    Event(Option<Stamp>),
    All,
}

pub(super) struct Replay {
    pub engine: Engine,
    pub began: Time,
    /// The replay has done all before this time.
    pub time: Time,
    /// The last event that it has had.
    pub last: Option<Stamp>,
    terms: Option<Vec<Term>>,
    /// When the schedules are still to be started.
    starts_at: Option<Time>,
    /// The query's own results from this time on are history only as the replay derives them.
    pub own_from: Time,
    /// Whether only the pattern's state is of interest, so that no historic part is evaluated.
    is_scout: bool,
    /// Once this is set, no more events are read.
    pub has_enough: Arc<AtomicBool>,
}

/// Takes the rows, the events and the notices of a replay.
pub(super) type Take<'t, A, E> = &'t mut dyn FnMut(Output, &mut A) -> Result<(), E>;

impl Stop {
    pub fn before(time: Time) -> Self {
        Self { time, through: Through::Event(None), ending: None }
    }

    fn admits(&self, stamp: &Stamp) -> bool {
        match &self.through {
            Through::Event(last) => stamp.time < self.time || last.as_ref().is_some_and(|last| stamp <= last),
            Through::All => true,
        }
    }
}

impl Setup {
    /// Begins a replay at `time`, with the state that the query had after the event `last`, or with none.
    pub fn replay(&self, time: Time, last: Option<Stamp>, state: Option<Capture>) -> Replay {
        let mut engine =
            self.empty.sibling(EngineMode { waits: false, keeps_ranks: true, ..self.empty.mode });
        engine.is_replay = true;
        engine.gauge.clone_from(&self.empty.gauge);
        engine.runs = Some(Runs::default());
        engine.leave_out_seen();
        let clock =
            ClockReading { time: if state.is_some() { time } else { Time::NEVER }, greatest: Time::NEVER };
        // The engine is empty, so it has no query with this id.
        let _ = engine.add_at(self.plan.clone(), clock, Some(self.rank));
        engine.queries[SLOT].repairs.statics = self.statics.clone();
        if let Some(state) = state {
            engine.graft(SLOT, state, &None);
        }
        let head = &mut engine.queries[SLOT].state.head;
        // A late event never moves the start of a schedule.
        let starts_at = self
            .began_at
            .filter(|_| self.plan.has_schedule() && !head.has_begun)
            .map(|began| began.max(time - MOMENT));
        head.has_begun |= starts_at.is_some();
        let terms = self.keys.as_ref().map(|keys| keys.values().cloned().collect());
        Replay {
            engine,
            began: time,
            time,
            last,
            terms,
            starts_at,
            own_from: Time::FOREVER,
            is_scout: false,
            has_enough: Arc::default(),
        }
    }
}

impl Replay {
    pub fn query(&self) -> &Query {
        &self.engine.queries[SLOT]
    }

    /// Has a query that keeps no state go over the events from this time on again.
    pub fn rewind(&mut self, time: Time) {
        (self.time, self.last) = (time, None);
        self.engine.queries[SLOT].naming = None;
    }

    /// The time of the first row among the greedy runs that are undecided.
    pub fn undecided_from(&self) -> Option<Time> {
        let mut first = None;
        for buffer in self.query().undecided() {
            buffer.visit_all(|_, entry| {
                first = first.into_iter().chain([entry.found.extent.start().placed()]).min();
                true
            });
        }
        first
    }

    /// Goes to `stop` for the pattern's state alone.
    pub fn scout<'a, A: Archive<'a>>(&mut self, stop: &Stop, archive: &mut A) -> Result<(), A::Error> {
        self.is_scout = true;
        self.run_to(stop, archive, &mut |_, _| Ok(()))
    }

    /// Gives the runs that have been decided.
    pub fn into_runs(self) -> Runs {
        runs_of(self.engine.decisions)
    }

    pub fn run_to<'a, A: Archive<'a>>(
        &mut self,
        stop: &Stop,
        archive: &mut A,
        take: Take<'_, A, A::Error>,
    ) -> Result<(), A::Error> {
        let mut inputs = archive.inputs(self.time..=stop.time, self.terms.as_deref());
        let mut ready = VecDeque::new();
        let mut ahead = None;
        let asks = archive.look_ahead() > 0;
        while self.read(&mut inputs, stop, if asks { archive.look_ahead() } else { 1 }, &mut ready)? {
            if ready.len() > 1 && !self.is_scout {
                self.prefetch(&mut ahead, &ready, archive)?;
            }
            for input in ready.drain(..) {
                archive.go_on(input.place)?;
                self.feed(input, archive, take)?;
            }
        }
        if self.has_enough.load(Ordering::Relaxed) {
            return Ok(());
        }
        self.time = self.time.max(stop.time);
        if stop.time < Time::FOREVER {
            self.start_if_due(stop.time);
            self.engine.advance(stop.time);
        }
        match stop.ending {
            Some(_) if stop.time >= Time::FOREVER => self.engine.advance(stop.time),
            Some(Ending::Runs) => self.engine.end_runs(),
            Some(Ending::All) => self.engine.finish(),
            None => {}
        }
        self.drain(archive, take)
    }

    /// Reads the next events up to `stop`, and says whether there are any.
    fn read<'a, E: 'a>(
        &mut self,
        inputs: &mut Found<'a, Input, E>,
        stop: &Stop,
        most: usize,
        ready: &mut VecDeque<Input>,
    ) -> Result<bool, E> {
        while ready.len() < most
            && !self.has_enough.load(Ordering::Relaxed)
            && let Some(input) = inputs.next().transpose()?
        {
            let stamp = input.stamp.clone();
            if !stop.admits(&stamp) {
                *inputs = Box::new(std::iter::empty());
            } else if self.last.as_ref().is_none_or(|last| stamp > *last) {
                self.last = Some(stamp);
                ready.push_back(input);
            }
        }
        Ok(!ready.is_empty())
    }

    /// An engine stops at each match until it has the historic part, so by itself it could ask for only one at a time. A
    /// copy runs ahead, and takes every historic part to be empty.
    fn prefetch<'a, A: Archive<'a>>(
        &self,
        ahead: &mut Option<Engine>,
        inputs: &VecDeque<Input>,
        archive: &mut A,
    ) -> Result<(), A::Error> {
        if ahead.is_none() {
            *ahead = self.engine.fork().ok();
        }
        let Some(ahead) = ahead else { return Ok(()) };
        let mut requests = Vec::new();
        for input in inputs {
            push(ahead, input.clone());
            while let Some(output) = ahead.poll() {
                if let Output::Historic(request) = output {
                    ahead.resume(request.answer(Vec::new()));
                    requests.push(*request);
                }
            }
        }
        archive.prefetch(requests, self.own_from)
    }

    pub fn feed<'a, A: Archive<'a>>(
        &mut self,
        input: Input,
        archive: &mut A,
        take: Take<'_, A, A::Error>,
    ) -> Result<(), A::Error> {
        self.start_if_due(input.stamp.time);
        push(&mut self.engine, input);
        self.drain(archive, take)
    }

    fn start_if_due(&mut self, time: Time) {
        if let Some(start) = self.starts_at.take_if(|start| *start <= time) {
            self.engine.queries[SLOT].state.head.has_begun = false;
            self.engine.start_schedules(SLOT, start);
        }
    }

    pub fn drain<'a, A: Archive<'a>>(
        &mut self,
        archive: &mut A,
        take: Take<'_, A, A::Error>,
    ) -> Result<(), A::Error> {
        while let Some(output) = self.engine.poll() {
            match output {
                Output::Historic(request) if self.is_scout => self.engine.resume(request.answer(Vec::new())),
                Output::Historic(request) => self.engine.resume(archive.answer(&request, self.own_from)?),
                other => take(other, archive)?,
            }
        }
        Ok(())
    }
}

fn push(engine: &mut Engine, Input { event, arrival, place, is_named_only, .. }: Input) {
    engine.push_for(event, arrival, Audience { is_named_only, place: Some(place), ..Audience::default() });
}
