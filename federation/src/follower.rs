//! The thread that keeps one partition in step with the log: it writes what is new, and deletes what has run out or moved on.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bdpl_event::{Term, vocab};
use bdpl_storage::{Position, StoreError, Stored};
use foldhash::HashMap;

use crate::layout::Placement;
use crate::remote::{Mark, Partition, RemoteError, wait};
use crate::{Federation, lock};

/// Of one write, which has one event at least.
const MOST_TRIPLES: usize = 8000;
const FIRST_TRIPLES: usize = 1000;
/// Writes are halved after a failure, and doubled while they take less than one part in this many of the timeout.
const SHARE_OF_TIMEOUT: u32 = 6;
const BYTES_PER_TRIPLE: usize = 250;
const MOST_DELETED: usize = 200;
/// Events that come within this time share a write.
const LINGER: Duration = Duration::from_millis(25);
const LOOK_EVERY: Duration = Duration::from_millis(500);
const CHECK_EVERY: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

struct Follower<'a> {
    federation: &'a Federation,
    partition: &'a Arc<Partition>,
    triples: usize,
    /// When the mark was last found.
    checked: Option<Instant>,
    /// Each stream takes its turn at being the first in a write.
    turn: usize,
    /// For each stream that has moved away, the positions that are yet to be deleted.
    leaving: HashMap<Term, Range<Position>>,
}

/// What went wrong, in words.
struct Failure(String);

impl From<StoreError> for Failure {
    fn from(error: StoreError) -> Self {
        Self(error.to_string())
    }
}

pub fn run(federation: &Federation, partition: &Arc<Partition>) {
    let mut follower = Follower {
        federation,
        partition,
        triples: FIRST_TRIPLES,
        checked: None,
        turn: 0,
        leaving: HashMap::default(),
    };
    let mut pause = LINGER;
    loop {
        if !federation.leads() {
            follower.checked = None;
            partition.note(0, None);
            if federation.rest(LOOK_EVERY) { continue } else { return }
        }
        let (end, outcome) = (federation.store.end(), follower.step());
        if federation.stop.check().is_err() {
            return;
        }
        partition.note(0, outcome.as_ref().err().map(|failure| &failure.0));
        match outcome {
            Ok(true) => pause = LINGER,
            Ok(false) => {
                federation.store.wait_past(end, LOOK_EVERY, || federation.stop.check().is_err());
                federation.rest(LINGER);
            }
            Err(_) => {
                (follower.checked, pause) = (None, (2 * pause).min(LONGEST_PAUSE));
                federation.rest(pause);
            }
        }
    }
}

/// For a read-only partition, so that its status does not wait for a reader.
pub fn watch(federation: &Federation, partition: &Arc<Partition>) {
    loop {
        let own = partition.clone();
        let Ok(outcome) = wait(async move { own.probe().await }, &federation.stop) else { return };
        let _ = partition.read(outcome);
        if !federation.rest(CHECK_EVERY) {
            return;
        }
    }
}

impl Follower<'_> {
    /// Whether there is more to do at once.
    fn step(&mut self) -> Result<bool, Failure> {
        let (federation, name) = (self.federation, self.partition.name());
        let is_suspect = self.partition.is_suspect.swap(false, Ordering::Relaxed);
        if is_suspect || self.checked.is_none_or(|at| at.elapsed() > CHECK_EVERY) {
            self.check_mark()?;
        }
        let (mut own, mut left) = (Vec::new(), Vec::new());
        for (stream, state) in federation.store.streams() {
            let placement = federation.layouts.now().placement(&stream);
            if federation.target(&stream, &placement).as_deref() == Some(name) {
                self.leaving.remove(&stream);
                self.take_in(&stream, &placement);
                own.push((stream, state.last));
            } else if placement.holdings.contains_key(name) && placement.home.as_deref() != Some(name) {
                left.push(stream);
            }
        }
        let mut is_busy = self.write(&mut own)?;
        for (stream, _) in &own {
            is_busy |= self.expire(stream)?;
        }
        for stream in &left {
            lock(&federation.purging).push(stream.clone());
            let outcome = self.purge(stream);
            let purging = &mut *lock(&federation.purging);
            purging.iter().position(|known| known == stream).map(|at| purging.swap_remove(at));
            is_busy |= outcome?;
        }
        Ok(is_busy)
    }

    fn ask<T: Send + 'static, F>(&self, work: impl FnOnce(Arc<Partition>) -> F) -> Result<T, Failure>
    where
        F: Future<Output = Result<T, RemoteError>> + Send + 'static,
    {
        let outcome = wait(work(self.partition.clone()), &self.federation.stop)
            .map_err(|fault| Failure(fault.to_string()))?;
        outcome.map_err(|error| Failure(self.partition.describe(&error)))
    }

    fn mark(&self) -> Option<Mark> {
        self.federation.layouts.now().marks.get(self.partition.name()).copied()
    }

    fn check_mark(&mut self) -> Result<(), Failure> {
        let (name, known) = (self.partition.name(), self.mark());
        let found = match known {
            Some(mark) => self.ask(|partition| async move { partition.find_mark(mark).await })?,
            None => None,
        };
        match found {
            Some(_) if found == known => {}
            Some(mark) => {
                self.federation.layouts.change(|layout| _ = layout.marks.insert(name.to_owned(), mark))
            }
            None => self.begin_epoch(known.is_some())?,
        }
        self.partition.note(1, None);
        self.checked = Some(Instant::now());
        Ok(())
    }

    /// The store is new, or has lost some of what it had taken. All that the log still has is written again.
    fn begin_epoch(&self, has_lost: bool) -> Result<(), Failure> {
        let (federation, name) = (self.federation, self.partition.name());
        let layout = federation.layouts.now();
        for (stream, placement) in
            layout.streams.iter().filter(|(_, placement)| placement.home.as_deref() == Some(name))
        {
            let offloaded = federation
                .store
                .positions(stream, federation.store.stream(stream).floor()..placement.offloaded);
            let Some(last) = offloaded.last().transpose()? else { continue };
            if self.ask(|partition| async move { partition.copies(&[last]).await })?.is_empty() {
                return Err(Failure(self.partition.describe(&format_args!(
                    "it has lost events of the stream {} that the log no longer has: restore the store from its backup, or delete the stream",
                    vocab::name_of_stream(stream)
                ))));
            }
        }
        let mark = Mark { epoch: fastrand::u64(..), serial: 1 };
        let found = self.ask(|partition| async move {
            partition.update(&partition.names.begin_epoch(mark)).await?;
            partition.find_mark(mark).await
        })?;
        if found.is_none() {
            return Err(Failure(
                self.partition.describe(&"what is sent to its `update` cannot be read at its `query`"),
            ));
        }
        if has_lost {
            self.partition.count_failure(&self.partition.describe(&RemoteError::Lost), true);
        }
        federation.layouts.change(|layout| {
            layout.marks.insert(name.to_owned(), mark);
            for placement in
                layout.streams.values_mut().filter(|placement| placement.holdings.contains_key(name))
            {
                let Placement { home, offloaded, holdings, .. } = Arc::make_mut(placement);
                let sure = if home.as_deref() == Some(name) { offloaded.saturating_sub(1) } else { 0 };
                holdings
                    .entry(name.to_owned())
                    .and_modify(|holding| holding.through = holding.through.min(sure));
            }
        });
        Ok(federation.layouts.save()?)
    }

    /// The partition becomes the stream's home as soon as it has all that the log has not.
    fn take_in(&self, stream: &Term, placement: &Placement) {
        let name = self.partition.name();
        let can_serve = |placement: &Placement| {
            placement.holdings.get(name).is_none_or(|holding| holding.through + 1 >= placement.offloaded)
        };
        if placement.home.as_deref() != Some(name) && can_serve(placement) {
            self.federation.layouts.change(|layout| {
                layout.place(stream, |placement| {
                    placement.holdings.entry(name.to_owned()).or_default();
                    if can_serve(placement) {
                        placement.home = Some(name.to_owned());
                    }
                })
            });
        }
    }

    /// Each stream comes with the position of its last event. True if the write was full.
    fn write(&mut self, streams: &mut [(Term, Position)]) -> Result<bool, Failure> {
        let (federation, name) = (self.federation, self.partition.name());
        let (mut events, mut reached, mut room) = (Vec::<Stored>::new(), Vec::new(), self.triples);
        self.turn += 1;
        streams.rotate_left(self.turn % streams.len().max(1));
        for (stream, last) in &*streams {
            let placement = federation.layouts.now().placement(stream);
            let Some(holding) = placement.holdings.get(name).filter(|_| room > 0) else { continue };
            if holding.through == 0 && lock(&federation.purging).contains(stream) {
                continue;
            }
            let (mut through, start) = ((*last).max(placement.offloaded.saturating_sub(1)), events.len());
            if through <= holding.through {
                continue;
            }
            let from = (holding.through + 1).max(holding.deleted_below).max(federation.floor(stream));
            for stored in federation.store.events_of(stream, from..through + 1) {
                let stored = match stored {
                    // The store that it comes from is in trouble, which is shown there and must not hold up the others.
                    Err(StoreError::Away(_)) => {
                        through = events[start..].last().map_or(holding.through, |stored| stored.position);
                        break;
                    }
                    other => other?,
                };
                let (event, position) = (&stored.logged.event, stored.position);
                room =
                    room.saturating_sub((event.triples().len() + 2).max(event.text_len() / BYTES_PER_TRIPLE));
                events.push(stored);
                if room == 0 {
                    through = position;
                    break;
                }
            }
            let triples = events[start..].iter().flat_map(|stored| stored.logged.event.triples());
            let names_others = triples
                .into_iter()
                .any(|triple| triple.predicate == *vocab::STREAM && triple.object != *stream);
            reached.push((stream, through, names_others));
        }
        let Some(mut mark) = self.mark().filter(|_| !reached.is_empty()) else { return Ok(false) };
        if !events.is_empty() {
            let (update, next) =
                (self.partition.names.insert(&events, mark), Mark { serial: mark.serial + 1, ..mark });
            let (began, allowed) = (Instant::now(), self.triples);
            self.triples = (allowed / 2).max(1);
            let found = self.ask(|partition| async move {
                partition.update(&update).await?;
                partition.find_mark(next).await?.ok_or(RemoteError::Lost)
            })?;
            let may_grow = room == 0 && began.elapsed() < self.partition.settings.timeout / SHARE_OF_TIMEOUT;
            self.triples = if may_grow { (2 * allowed).min(MOST_TRIPLES) } else { allowed };
            (mark, self.checked) = (found, Some(Instant::now()));
        }
        federation.layouts.change(|layout| {
            layout.marks.insert(name.to_owned(), mark);
            for (stream, through, names_others) in reached {
                layout.place(stream, |placement| {
                    let holding = placement.holdings.entry(name.to_owned()).or_default();
                    (holding.through, holding.names_others) = (through, holding.names_others || names_others);
                });
            }
        });
        Ok(room == 0)
    }

    /// Deletes some of what lies below the stream's floor. True if there is more.
    fn expire(&self, stream: &Term) -> Result<bool, Failure> {
        let (federation, name) = (self.federation, self.partition.name());
        let (floor, placement) = (federation.floor(stream), federation.layouts.now().placement(stream));
        let Some(holding) = placement.holdings.get(name).filter(|holding| holding.deleted_below < floor)
        else {
            return Ok(false);
        };
        let (below, events) = self.delete(stream, holding.deleted_below..floor)?;
        federation
            .store
            .forget_ids(events.iter().map(|stored| (stored.position, stored.logged.event.id())))?;
        federation.layouts.change(|layout| {
            layout.place(stream, |placement| {
                placement.holdings.entry(name.to_owned()).or_default().deleted_below = below
            })
        });
        Ok(below < floor)
    }

    /// Deletes some of a stream that has moved away, once no reader looks for it here. True if there is more.
    fn purge(&mut self, stream: &Term) -> Result<bool, Failure> {
        let (Federation { layouts, store, .. }, name) = (self.federation, self.partition.name());
        if !self.leaving.contains_key(stream) {
            if layouts.in_use().iter().any(|layout| layout.placement(stream).home.as_deref() == Some(name)) {
                return Ok(false);
            }
            // If it comes back, or the server starts anew, none of it may count as being here.
            let holding = layouts.change(|layout| {
                layout.place(stream, |placement| {
                    *placement
                        .holdings
                        .entry(name.to_owned())
                        .and_modify(|holding| holding.through = 0)
                        .or_default()
                })
            });
            layouts.save()?;
            self.leaving.insert(stream.clone(), holding.deleted_below..store.stream(stream).last + 1);
        }
        let (left, placement) = (self.leaving[stream].clone(), layouts.now().placement(stream));
        // Both may be one store, which must not be sent the writing and the deleting of one graph at once.
        let has_all = |target: String| {
            placement.holdings.get(&target).is_some_and(|holding| holding.through + 1 >= left.end)
        };
        if !self.federation.target(stream, &placement).is_none_or(has_all) {
            return Ok(false);
        }
        let (below, _) = self.delete(stream, left.clone())?;
        if below < left.end {
            self.leaving.insert(stream.clone(), below..left.end);
        } else {
            self.leaving.remove(stream);
            layouts.change(|layout| layout.place(stream, |placement| placement.holdings.remove(name)));
        }
        Ok(below < left.end)
    }

    /// Deletes the first events within these positions. Gives the position below which none is left, and the events.
    fn delete(&self, stream: &Term, within: Range<Position>) -> Result<(Position, Vec<Stored>), Failure> {
        let positions: Vec<Position> = self
            .federation
            .store
            .positions(stream, within.clone())
            .take(MOST_DELETED)
            .collect::<Result<_, _>>()?;
        let below = positions.get(MOST_DELETED - 1).map_or(within.end, |last| last + 1);
        Ok((below, self.ask(|partition| async move { partition.delete(&positions).await })?))
    }
}
