//! A piece of the log in the order in which a worker must see it: what other workers have derived stands beside its cause,
//! and not at the later place where it was committed.

use std::ops::Range;
use std::sync::Arc;

use bdpl_event::Time;
use bdpl_storage::{CatalogChange, Content, Entry, Logged, Position, Store, StoreError, Stored};

use crate::placement::WorkerId;

/// A worker whose results are put beside their causes. They lie in the log in the order of those causes.
pub(crate) struct Source {
    pub worker: WorkerId,
    /// Where its results lie that have not been dealt with.
    pub positions: Range<Position>,
}

#[derive(Default)]
pub(crate) struct InputBatch {
    /// They end with a whole *group*, which is the entries that have arrived together.
    entries: Vec<Arc<Entry>>,
    /// For each event of each entry, its [horizon](bdpl_engine::Audience::horizon).
    horizons: Vec<Vec<Time>>,
    /// In the order of their causes.
    derived: Vec<Stored>,
    /// Where the worker stood when this was read.
    after: Position,
    pub end: Position,
}

/// One position of the log.
pub(crate) struct InputStep<'a> {
    pub position: Position,
    pub arrival: Time,
    /// `None` where nothing is left or wanted.
    pub content: Option<&'a Content>,
    pub event: Option<&'a Logged>,
    pub horizon: Option<Time>,
    /// The entries from the step's own to the end of the batch.
    entries: &'a [Arc<Entry>],
    /// What was derived from it, and from the positions since the step before.
    pub derived: &'a [Stored],
}

/// When one source has more results than this, a batch ends with the cause at hand.
const MOST_DERIVED: usize = 20_000;

pub(crate) fn cause_of(stored: &Stored) -> Position {
    stored.logged.derivation.as_ref().map_or(0, |of| of.cause)
}

/// Reads some entries, and the rest of the last one's group.
fn read_groups(store: &Store, after: Position, until: Position) -> Result<Vec<Arc<Entry>>, StoreError> {
    let mut entries = store.entries(after, until)?;
    while let Some(last) = entries.last().filter(|last| last.last() < until).cloned() {
        if entries[0].arrival < last.arrival {
            entries.truncate(entries.partition_point(|entry| entry.arrival < last.arrival));
            break;
        }
        let more = store.entries(last.last(), until)?;
        if more.is_empty() {
            break;
        }
        entries.extend(more);
    }
    Ok(entries)
}

fn horizons_of(entries: &[Arc<Entry>]) -> Vec<Vec<Time>> {
    let mut all = Vec::with_capacity(entries.len());
    for group in entries.chunk_by(|a, b| a.arrival == b.arrival).rev() {
        let mut least = Time::FOREVER;
        for entry in group.iter().rev() {
            let Content::Events(events) = &entry.content else {
                all.push(Vec::new());
                continue;
            };
            let mut horizons = vec![Time::NEVER; events.len()];
            for (horizon, logged) in
                horizons.iter_mut().zip(events).rev().filter(|(_, logged)| logged.moves_watermark())
            {
                least = least.min(logged.event.time());
                *horizon = least;
            }
            all.push(horizons);
        }
    }
    all.reverse();
    all
}

impl<'a> InputStep<'a> {
    /// The events of the step's group that move watermarks, from the step's entry on.
    pub fn group(&self) -> impl Iterator<Item = &'a Logged> + use<'a> {
        let arrival = self.arrival;
        let entries = self.entries.iter().take_while(move |entry| entry.arrival == arrival);
        entries
            .flat_map(|entry| entry.events())
            .map(|(_, logged)| logged)
            .filter(|logged| logged.moves_watermark())
    }

    #[inline]
    pub fn ends_group(&self) -> bool {
        let [own, later @ ..] = self.entries else { return false };
        self.position == own.last() && later.first().is_none_or(|next| next.arrival != own.arrival)
    }

    #[inline]
    pub fn catalog_change(&self) -> Option<CatalogChange<'_>> {
        CatalogChange::of(self.position, self.content?)
    }
}

impl InputBatch {
    /// The sources must have committed all that follows from the log up to `until`. They are moved past the batch.
    pub fn read(
        store: &Store,
        after: Position,
        until: Position,
        sources: &mut [Source],
    ) -> Result<Self, StoreError> {
        // The entry that `until` lies in may go on past it.
        let known_end = store.end();
        // A worker reads only what is not safe yet, none of which is offloaded.
        let entries = read_groups(store, after, known_end)?;
        let mut end = entries.last().map_or(known_end, |last| last.last()).min(until);
        let mut found = Vec::new();
        for Source { worker, positions } in &*sources {
            let mut results: Vec<Stored> = Vec::new();
            if positions.is_empty() {
                found.push(results);
                continue;
            }
            for stored in
                store.derived(positions.start.max(after + 1)..positions.end.min(known_end + 1), &|_| false)
            {
                let stored = stored?;
                if stored.logged.derivation.as_ref().is_some_and(|of| of.worker == worker.0) {
                    let cause = cause_of(&stored);
                    results.push(stored);
                    if cause > end {
                        break;
                    }
                    if results.len() > MOST_DERIVED && cause > after {
                        end = cause;
                    }
                }
            }
            found.push(results);
        }
        let mut derived = Vec::new();
        for (source, mut results) in sources.iter_mut().zip(found) {
            let later =
                results.split_off(results.iter().take_while(|stored| cause_of(stored) <= end).count());
            source.positions.start = later.first().map_or(known_end + 1, |stored| stored.position);
            derived.extend(results);
        }
        derived.sort_by_key(cause_of);
        Ok(Self { horizons: horizons_of(&entries), entries, derived, after, end })
    }

    /// The steps after the position where a worker stands.
    pub fn steps(&self, after: Position) -> impl Iterator<Item = InputStep<'_>> {
        let first = self.entries.partition_point(|entry| entry.last() <= after);
        let entries = &self.entries[first..];
        let places = (first..).zip(entries).flat_map(move |(number, entry)| {
            (entry.first.max(after + 1)..=entry.last()).map(move |position| (position, Some(number)))
        });
        let ends_in_gap =
            after < self.end && !entries.iter().any(|entry| (entry.first..=entry.last()).contains(&self.end));
        let places = places
            .take_while(|(position, _)| *position <= self.end)
            .chain(ends_in_gap.then_some((self.end, None)));
        let done = if after > self.after {
            self.derived.partition_point(|stored| cause_of(stored) <= after)
        } else {
            0
        };
        let mut derived = &self.derived[done..];
        let mut arrival = self.derived.first().map_or(Time::NEVER, |stored| stored.arrival);
        places.map(move |(position, number)| {
            let entries = number.map_or(&[][..], |number| &self.entries[number..]);
            let entry = entries.first();
            let count = derived.iter().take_while(|stored| cause_of(stored) <= position).count();
            let derived = derived.split_off(..count).unwrap_or_default();
            arrival = entry.map_or(arrival, |entry| entry.arrival);
            let event = entry.and_then(|entry| match &entry.content {
                Content::Events(events) => events.get((position - entry.first) as usize),
                _ => None,
            });
            let horizon = number
                .and_then(|number| self.horizons[number].get((position - entry?.first) as usize).copied());
            InputStep {
                horizon,
                entries,
                position,
                arrival,
                content: entry.map(|entry| &entry.content),
                event,
                derived,
            }
        })
    }
}
