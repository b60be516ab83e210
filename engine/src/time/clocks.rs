//! Each query has its own clock, but queries that read the same streams have the same one. They share it, with one queue of
//! timers and one reorder buffer, so that an event costs nothing for a query that it does not match.

use std::collections::BTreeSet;
use std::hash::Hash;
use std::sync::Arc;

use bdpl_compiler::Streams;
use bdpl_event::{Event, Term};
use foldhash::HashMap;
use slab::Slab;

use super::clock::{Clock, ClockReading, SavedClock};
use super::flows::{ClockSource, Flows, Upstream, Writer};
use super::reorder::{Buffered, InputOrder, ReorderBuffer, Turn};
use super::timers::Timers;
use super::waiting::{Bounds, Waiting};
use crate::model::QueryAuthorizer;

#[derive(Debug, Default)]
pub(crate) struct Clocks {
    pub(super) clocks: Slab<Clock>,
    pub(super) of_query: Vec<usize>,
    by_source: HashMap<ClockSource, Vec<usize>>,
    /// The clocks that follow each stream, directly or not.
    pub(super) by_stream: HashMap<Term, Vec<usize>>,
    /// The clocks that follow every stream, or the wall clock.
    pub(super) on_every_stream: Vec<usize>,
    pub(super) flows: Flows,
    pub waiting: Waiting,
    pub authorizer: Option<Arc<dyn QueryAuthorizer>>,
    /// The clocks that have a target.
    pub(super) moving: Vec<usize>,
    /// The clocks of the last checkpoint that have moved since.
    pub(super) moved: Vec<usize>,
    /// The queries that have gone over to another clock since the last checkpoint, if there has been one.
    reassigned: Option<Vec<usize>>,
}

impl Clocks {
    pub fn len(&self) -> usize {
        self.clocks.len()
    }

    pub fn timer_count(&self) -> usize {
        self.clocks.iter().map(|(_, clock)| clock.timers.len()).sum()
    }

    #[inline]
    pub fn of(&mut self, query: usize) -> &mut Clock {
        &mut self.clocks[self.of_query[query]]
    }

    pub fn id_of(&self, query: usize) -> usize {
        self.of_query[query]
    }

    #[inline]
    pub fn reading_of(&self, query: usize) -> ClockReading {
        self.clocks[self.of_query[query]].reading
    }

    pub fn source_of(&self, query: usize) -> &ClockSource {
        &self.clocks[self.of_query[query]].source
    }

    pub fn join(&mut self, query: usize, source: ClockSource, reading: ClockReading) {
        let id = self.find(&source, reading, None).unwrap_or_else(|| self.create(source, reading));
        self.clocks[id].queries.insert(query);
        self.of_query.resize(self.of_query.len().max(query + 1), 0);
        self.of_query[query] = id;
    }

    fn find(&self, source: &ClockSource, reading: ClockReading, except: Option<usize>) -> Option<usize> {
        let mut same_source = self.by_source.get(source)?.iter().copied();
        same_source.find(|id| Some(*id) != except && self.clocks[*id].reading == reading)
    }

    fn create(&mut self, source: ClockSource, reading: ClockReading) -> usize {
        let id = self.clocks.vacant_key();
        let same_source = self.by_source.entry(source.clone()).or_default();
        let has_twin = !same_source.is_empty();
        same_source.push(id);
        self.clocks.insert(Clock {
            reading,
            timers: Timers::default(),
            buffer: ReorderBuffer::default(),
            source,
            upstream: Upstream::default(),
            bounds: Bounds::default(),
            began: None,
            target: None,
            queries: BTreeSet::new(),
            has_twin,
            is_checkpointed: false,
        });
        self.follow_upstream(id);
        id
    }

    /// The query must have no timer and no buffered event left.
    pub fn leave(&mut self, query: usize) {
        let id = self.of_query[query];
        self.clocks[id].queries.remove(&query);
        if self.clocks[id].queries.is_empty() {
            self.discard(id);
        }
    }

    fn discard(&mut self, id: usize) -> Clock {
        self.unfollow(id);
        self.moving.retain(|other| *other != id);
        let clock = self.clocks.remove(id);
        unlist(&mut self.by_source, &clock.source, id);
        clock
    }

    /// Counts a query among the writers of these streams, or no longer.
    pub fn count_writer(&mut self, writes: &Streams, writer: &Writer, is_added: bool) {
        let mut readers = BTreeSet::new();
        for stream in self.flows.count(writes, writer, is_added) {
            match stream {
                Some(stream) => readers.extend(self.by_stream.get(&stream).into_iter().flatten()),
                None => readers.extend(self.clocks.iter().map(|(id, _)| id)),
            }
        }
        for id in readers {
            self.unfollow(id);
            self.follow_upstream(id);
        }
    }

    fn follow_upstream(&mut self, id: usize) {
        let upstream = self.flows.upstream_of(&self.clocks[id].source);
        for followed in &upstream.streams {
            self.by_stream.entry(followed.stream.clone()).or_default().push(id);
        }
        if upstream.follows_wall || !upstream.all_for.is_empty() {
            self.on_every_stream.push(id);
        }
        self.clocks[id].upstream = upstream;
        self.update_bounds(id);
    }

    fn unfollow(&mut self, id: usize) {
        let upstream = &self.clocks[id].upstream;
        for followed in &upstream.streams {
            unlist(&mut self.by_stream, &followed.stream, id);
        }
        if upstream.follows_wall || !upstream.all_for.is_empty() {
            self.on_every_stream.retain(|other| *other != id);
        }
    }

    #[inline]
    pub fn shows_to(&self, query: usize, event: &Event) -> bool {
        self.authorizer.is_none()
            || !self.source_of(query).is_screened
            || self.shows(self.source_of(query), event)
    }

    pub fn shows(&self, source: &ClockSource, event: &Event) -> bool {
        match (&source.owner, &self.authorizer) {
            (Some(owner), Some(authorizer)) => authorizer.shows(owner, event),
            _ => true,
        }
    }

    /// Buffers an event for a query, and says whether it is new there.
    pub fn buffer(&mut self, turn: Turn, buffered: Buffered) -> bool {
        let id = self.of_query[buffered.slot];
        let clock = &mut self.clocks[id];
        let target = (turn.0.ready_at() <= clock.reading.time).then_some(clock.reading.time);
        clock.reading.greatest = clock.reading.greatest.max(turn.0.stamp.time);
        let is_new = clock.buffer.insert(turn, buffered);
        if let Some(target) = target {
            self.aim(id, target);
        }
        is_new
    }

    /// Gives the bytes of each clock's reorder buffer, by the clock's id.
    pub fn buffered_bytes(&self) -> impl Iterator<Item = (usize, usize)> {
        self.clocks.iter().map(|(id, clock)| (id, clock.buffer.bytes))
    }

    /// Gives about so many bytes of the events that a clock will come to last, among those that its present move leaves.
    pub fn last_buffered(&self, id: usize, bytes: usize) -> impl Iterator<Item = (&Turn, &Buffered)> {
        let clock = &self.clocks[id];
        clock.buffer.last_events(bytes, clock.target.unwrap_or(clock.reading.time))
    }

    /// Takes an event out of a query's buffer, and says whether it was there.
    pub fn unbuffer(&mut self, query: usize, turn: &Turn) -> bool {
        self.of(query).buffer.remove(turn).is_some()
    }

    /// Takes those of a query's events out that pass the test, and gives their number.
    pub fn unbuffer_where(&mut self, query: usize, test: impl Fn(&Buffered) -> bool) -> usize {
        self.of(query).buffer.remove_where(|buffered| buffered.slot == query && test(buffered))
    }

    /// Gives the buffered events of these queries, by query.
    pub fn buffered(
        &self,
        queries: impl Iterator<Item = usize>,
    ) -> HashMap<usize, Vec<(&InputOrder, &Buffered)>> {
        let mut all: HashMap<usize, Vec<_>> = queries.map(|query| (query, Vec::new())).collect();
        for id in BTreeSet::from_iter(all.keys().map(|query| self.of_query[*query])) {
            for ((order, _), buffered) in self.clocks[id].buffer.iter() {
                if let Some(own) = all.get_mut(&buffered.slot) {
                    own.push((order, buffered));
                }
            }
        }
        all
    }

    /// A query that was added late has a clock of its own until that has caught up.
    #[cold]
    pub(super) fn merge_with_twin(&mut self, id: usize) {
        let Some(clock) = self.clocks.get(id) else { return };
        if !clock.has_twin {
            return;
        }
        let same_source = self.by_source[&clock.source].len();
        let Some(twin) = self.find(&clock.source, clock.reading, Some(id)) else {
            self.clocks[id].has_twin = same_source > 1;
            return;
        };
        let is_smaller = clock.queries.len() <= self.clocks[twin].queries.len();
        let (from, into) = if is_smaller { (id, twin) } else { (twin, id) };
        let Clock { timers, buffer, queries, target, .. } = self.discard(from);
        for query in &queries {
            self.of_query[*query] = into;
        }
        if let Some(reassigned) = &mut self.reassigned {
            reassigned.extend(&queries);
        }
        let clock = &mut self.clocks[into];
        clock.timers.absorb(timers);
        clock.buffer.absorb(buffer);
        clock.queries.extend(queries);
        clock.has_twin = same_source > 2;
        self.waiting.unsettled.push(into);
        if let Some(target) = target {
            self.aim(into, target);
        }
    }

    /// Gives the queries that have gone over to another clock since the last call. The first call starts that list.
    pub fn take_reassigned(&mut self) -> Vec<usize> {
        self.reassigned.replace(Vec::new()).unwrap_or_default()
    }

    /// Gives the clocks that a checkpoint of changes must have: those that have moved, and those of the changed
    /// `queries`, among which are all new clocks. From now on they count as checkpointed.
    pub fn take_changed(&mut self, queries: &[usize]) -> Vec<(usize, SavedClock)> {
        let mut ids = std::mem::take(&mut self.moved);
        ids.extend(queries.iter().map(|query| self.of_query[*query]));
        ids.sort_unstable();
        ids.dedup();
        let mut changed = Vec::new();
        for id in ids {
            if let Some(clock) = self.clocks.get_mut(id) {
                clock.is_checkpointed = true;
                changed.push((id, self.saved(id)));
            }
        }
        changed
    }
}

fn unlist<K: Eq + Hash>(lists: &mut HashMap<K, Vec<usize>>, key: &K, id: usize) {
    let Some(list) = lists.get_mut(key) else { return };
    list.retain(|other| *other != id);
    if list.is_empty() {
        lists.remove(key);
    }
}
