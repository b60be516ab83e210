//! Goes over stored events in the order in which the main lane saw them: each derived event beside its cause, and not
//! at the later place where it was committed.

use std::collections::HashMap;
use std::iter::Peekable;
use std::ops::Range;

use bdpl::{Query, Term, Time};
use bdpl_compiler::{Streams, TimeSource};
use bdpl_storage::{Content, Derivation, Logged, Position, StoreError, Stored};

use super::definition::Start;
use super::lane::{LANES, Lane, MAIN};
use crate::platform::Problem;

pub(super) struct Replay {
    pub plan: Query,
    start: Start,
    /// Events after this time are left out.
    pub until: Time,
    sources: Vec<Source>,
    /// The lanes besides the main one whose results are put beside their causes, and where the last of these lies.
    backfills: (Vec<u64>, Position),
    /// As they were when the query was registered.
    floors: HashMap<Term, Position>,
}

/// A lane, whose results lie in the order of their causes, and where those are that have not been dealt with.
struct Source {
    lane: u64,
    positions: Range<Position>,
}

type Derived<'a> = Peekable<Box<dyn Iterator<Item = Result<Stored, StoreError>> + 'a>>;

impl Replay {
    /// Puts the query into an empty lane, and moves its cursor to where the first of its events can be.
    pub fn begin(lane: &mut Lane, plan: &Query, start: Start) -> Result<Self, Problem> {
        let store = &lane.shared.store;
        let notes =
            store.notes(LANES).into_iter().filter_map(|(id, position, _)| Some((id.parse().ok()?, position)));
        // A refill cannot wait for a lane that is still at work, as a query with `since` does.
        let is_earlier = |(id, last): &(u64, Position)| {
            (MAIN + 1..lane.id).contains(id)
                && *last > start.after
                && (lane.refills_through == 0 || *last < lane.id)
        };
        let mut others: Vec<Source> =
            notes.filter(is_earlier).map(|(id, last)| Source { lane: id, positions: id..last + 1 }).collect();
        others.sort_by_key(|source| source.lane);
        let before_time = match (start.time.map(Time), plan.time, &plan.reads) {
            (None, ..) => 0,
            // Their results lie anywhere after their causes.
            _ if !others.is_empty() => 0,
            (Some(time), TimeSource::Arrival, _) => lane.ask(|| store.position_at(Time(time.0 - 1)))?,
            // A derived event lies after its cause, which may be in the segment before.
            (Some(time), _, reads) => {
                let first = store.position_before(
                    time,
                    if let Streams::Only(streams) = reads { Some(streams) } else { None },
                );
                let derived = lane.ask(|| {
                    store
                        .derived(first + 1..Position::MAX)
                        .find(|stored| stored.as_ref().map_or(true, is_of_main))
                        .transpose()
                })?;
                derived
                    .and_then(|stored| stored.logged.derivation)
                    .map_or(first, |derivation| first.min(derivation.cause - 1))
            }
        };
        lane.cursor = start.after.max(before_time).min(lane.id);
        lane.record_for(plan);
        let _ = lane.engine.add(plan.clone());
        let backfills = (
            others.iter().map(|source| source.lane).collect(),
            others.iter().map(|source| source.positions.end - 1).max().unwrap_or(0),
        );
        let sources = [Source { lane: MAIN, positions: lane.cursor + 1..Position::MAX }]
            .into_iter()
            .chain(others)
            .collect();
        Ok(Self {
            plan: plan.clone(),
            start,
            until: Time::FOREVER,
            sources,
            backfills,
            floors: HashMap::new(),
        })
    }

    /// Up to here the log holds events that the query sees sooner, and that the main lane would give it again.
    pub fn last_backfill(&self) -> Position {
        self.backfills.1
    }

    /// Moves the lane's cursor to `end`, up to which the main lane has committed, while `goes_on` after each event.
    pub fn advance(
        &mut self,
        lane: &mut Lane,
        end: Position,
        goes_on: &mut dyn FnMut(&mut Lane) -> Result<bool, Problem>,
    ) -> Result<(), Problem> {
        let (shared, known_end) = (lane.shared.clone(), lane.shared.store.end());
        self.sources.retain(|source| !source.positions.is_empty());
        let of_source = |&Source { lane, ref positions }: &Source| {
            let derived = shared.store.derived(positions.start..positions.end.min(known_end + 1));
            let derived = derived.filter(move |stored| {
                stored.as_ref().map_or(true, |stored| lane_of(&stored.logged) == Some(lane))
            });
            (Box::new(derived) as Box<dyn Iterator<Item = _>>).peekable()
        };
        let mut derived: Vec<Derived<'_>> = self.sources.iter().map(of_source).collect();
        'entries: while lane.cursor < end {
            // The entry that `end` lies in may go on past it.
            let entries = lane.ask(|| shared.store.entries(lane.cursor, known_end))?;
            for entry in &entries {
                let mut events = entry.events().map(|(_, logged)| logged);
                for position in entry.first..=entry.last() {
                    let logged = events.next();
                    if position > end {
                        break 'entries;
                    }
                    if position <= lane.cursor {
                        continue;
                    }
                    self.take_derived(lane, &mut derived, |of| {
                        of.cause < position || (of.cause == position && of.precedes_cause)
                    })?;
                    self.take(lane, position, entry.arrival, logged, &entry.content)?;
                    self.take_derived(lane, &mut derived, |of| of.cause == position)?;
                    lane.pass(position)?;
                    if !goes_on(lane)? {
                        return Ok(());
                    }
                }
            }
            if entries.is_empty() {
                break;
            }
        }
        lane.cursor = lane.cursor.max(end);
        for (source, mut derived) in self.sources.iter_mut().zip(derived) {
            source.positions.start =
                derived.next().transpose()?.map_or(known_end + 1, |stored| stored.position);
        }
        Ok(())
    }

    fn take(
        &mut self,
        lane: &mut Lane,
        position: Position,
        arrival: Time,
        logged: Option<&Logged>,
        content: &Content,
    ) -> Result<(), Problem> {
        match (logged, content) {
            (Some(logged), _)
                if lane_of(logged).is_none_or(|of| of != MAIN && !self.backfills.0.contains(&of))
                    && self.wants(lane, position, position, arrival, logged) =>
            {
                lane.take(position, arrival, logged, None)?;
            }
            (Some(logged), _) => lane.recent_has_come(logged),
            (None, Content::Tick(wall)) if self.until == Time::FOREVER => {
                lane.engine.tick(*wall);
                lane.drain(position, position, false)?;
            }
            _ => {}
        }
        Ok(())
    }

    fn take_derived(
        &mut self,
        lane: &mut Lane,
        derived: &mut [Derived<'_>],
        is_due: impl Fn(&Derivation) -> bool,
    ) -> Result<(), Problem> {
        let is_next = |stored: &Result<Stored, StoreError>| {
            stored.as_ref().map_or(true, |stored| stored.logged.derivation.as_ref().is_some_and(&is_due))
        };
        while let Some(stored) = derived.iter_mut().find_map(|of_lane| of_lane.next_if(is_next)) {
            let Stored { position, arrival, logged } = stored?;
            let Some(of) = &logged.derivation else { continue };
            if of.cause > lane.cursor && self.wants(lane, position, of.cause, arrival, &logged) {
                lane.take_early(of, arrival, &logged)?;
            } else if position > lane.cursor {
                lane.remember(&logged.event, logged.is_named_only)?;
            }
        }
        Ok(())
    }

    /// `place` is the event's place in history.
    fn wants(
        &mut self,
        lane: &Lane,
        position: Position,
        place: Position,
        arrival: Time,
        Logged { event, derivation, .. }: &Logged,
    ) -> bool {
        // It sees its own results as it derives them.
        let is_own =
            lane.trial.is_none() && derivation.as_ref().is_some_and(|of| of.query.text() == self.plan.id);
        if is_own || !self.plan.reads.contains(event.stream()) {
            return false;
        }
        let time = if self.plan.time == TimeSource::Event { event.time() } else { arrival };
        let floor = *self
            .floors
            .entry(event.stream().clone())
            .or_insert_with(|| lane.shared.store.stream(event.stream()).floor_at(lane.id));
        place > lane.id
            || (position >= floor
                && time <= self.until
                && self.start.time.is_none_or(|start| time.0 >= start))
    }
}

fn lane_of(logged: &Logged) -> Option<u64> {
    logged.derivation.as_ref().map(|derivation| derivation.lane)
}

fn is_of_main(stored: &Stored) -> bool {
    lane_of(&stored.logged) == Some(MAIN)
}
