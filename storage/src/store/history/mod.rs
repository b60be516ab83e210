//! The stored events, for SPARQL to read.

mod counts;

use std::cell::{OnceCell, RefCell};
use std::ops::Range;
use std::sync::Arc;

use bdpl_event::{Event, Quad, Term, Time, Triple};
use bdpl_sparql::{Cancellation, Fault, Stream, Times};
use counts::{Between, Count};
use foldhash::HashMap;
use itertools::Itertools;

use super::postings::Keys;
use super::reading::Reader;
use super::{Store, StreamState};
use crate::error::Result;
use crate::index::key;
use crate::statics::{StaticShelf, Statics};
use crate::view::{Hints, Shelf, TWIN, Terms, Within, fits};
use crate::{Fetched, Logged, Pending, Position, ReadAuthorizer, Recent, Scope, Stored, View};

/// What decides a [`View`] of a store, beside its [`Scope`].
#[derive(Clone, Debug, Default)]
pub struct Moment<'a> {
    /// The streams' start offsets count as they were at this position, or with `None` as they are now.
    pub start_offsets_at: Option<Position>,
    /// Of events that are seen only by name, only those on these streams. `None` is all.
    pub named: Option<Vec<Term>>,
    pub recent: Option<&'a Recent>,
    /// The results of the query with this id are left out, if they were made at this time or later.
    pub without_results: Option<(&'a str, Time)>,
    pub fetched: Option<&'a Fetched>,
    pub pending: Option<&'a Pending>,
    /// With `None`, all is seen.
    pub authorizer: Option<&'a dyn ReadAuthorizer>,
    /// It ends a search that finds nothing for long.
    pub cancellation: Option<Cancellation>,
}

impl Store {
    /// The position of the last change to the static data before this one, or 0. If that version is gone, it is the oldest that is kept.
    pub fn statics_changed_before(&self, before: Position) -> Position {
        self.statics().version_before(before.min(self.end() + 1))
    }

    pub fn view<'a>(&'a self, mut scope: Scope, moment: Moment<'a>) -> View<'a> {
        scope.before = scope.before.min(self.end() + 1);
        let all = self.statics();
        let mut statics =
            StaticShelf::new(all.clone(), &self.disk, scope.statics_before.unwrap_or(scope.before));
        statics.pending = moment.pending;
        statics.authorizer = moment.authorizer;
        let events = EventShelf {
            store: self,
            statics: all,
            in_streams: OnceCell::new(),
            scope: scope.clone(),
            moment,
            reader: self.reader().into(),
            known: Default::default(),
        };
        View { statics: Box::new(statics), events: Box::new(events), scope }
    }
}

struct EventShelf<'a> {
    store: &'a Store,
    statics: Arc<Statics>,
    scope: Scope,
    moment: Moment<'a>,
    /// How many events the scope's streams have, if they are few enough to be read side by side.
    in_streams: OnceCell<Option<usize>>,
    /// For single events.
    reader: RefCell<Reader<'a>>,
    known: RefCell<Known>,
}

/// A join asks again and again for what was just found.
#[derive(Default)]
struct Known {
    by_id: HashMap<Term, Option<Event>>,
    by_position: HashMap<Position, Event>,
    event_bytes: usize,
    /// How many events have a key and, if they are few, which.
    counts: HashMap<u64, Count>,
    /// The greatest position, for a stream that is out of the scope.
    start_offsets: HashMap<Term, Position>,
    /// The streams that have been asked for their retractions.
    streams: HashMap<Term, StreamState>,
    /// By the name of a static graph.
    outranked: HashMap<Term, bool>,
    between: HashMap<[Time; 2], Between>,
}

const MOST_KNOWN_BYTES: usize = 1 << 20;

impl Store {
    /// Where the events may lie that a view has under this name.
    pub fn positions_named(&self, name: &Term) -> Result<Vec<Position>> {
        match name.text().strip_prefix(TWIN) {
            _ if name.kind() != bdpl_event::Kind::Iri => Ok(Vec::new()),
            Some(position) => Ok(Vec::from_iter(
                position.parse().ok().filter(|position| (1..=self.end()).contains(position)),
            )),
            None => self.positions_of(name),
        }
    }
}

impl EventShelf<'_> {
    /// Every event that a search may want, and maybe others of those graphs.
    fn events(&self, terms: &Terms, within: Within, hints: Hints<'_>) -> Stream<'_, Event> {
        let stored = self
            .stored(terms, &within, hints)
            .unwrap_or_else(|error| Box::new(std::iter::once(Err(error.into()))));
        let [foreign, recent] = [self.moment.fetched.map(|fetched| &fetched.foreign), self.moment.recent]
            .map(|events| {
                let events = events.map(|events| events.candidates(terms, &within)).into_iter().flatten();
                events
                    .filter(|(event, is_named_only)| {
                        // Only a derived event has a stamp. Those of a read-only partition come before all others.
                        let is_in_time =
                            event.own_stamp().is_none_or(|stamp| self.scope.has_stamp(|| stamp.clone()));
                        is_in_time
                            && self.start_offset(event.stream()) < Position::MAX
                            && self.shows(event, *is_named_only)
                    })
                    .map(|(event, _)| Ok(event.clone()))
            });
        Box::new(foreign.chain(stored).chain(recent).filter(move |event| match (event, &within) {
            (Ok(event), Within::Stream(stream)) => event.stream() == stream,
            _ => true,
        }))
    }

    fn stored(&self, terms: &Terms, within: &Within, hints: Hints<'_>) -> Result<Stream<'_, Event>> {
        if self.scope.streams.as_ref().is_some_and(Vec::is_empty) {
            return Ok(crate::view::nothing());
        }
        if let Within::Name(id) = within {
            return Ok(Box::new(self.named(id)?.map(Ok).into_iter()));
        }
        let mut rarest = self.rarest([terms], within)?;
        let beside = match hints.beside {
            Some(beside) if rarest.as_ref().is_none_or(|(_, count)| count.0 > 1) => beside(),
            _ => Vec::new(),
        };
        if !beside.is_empty() {
            rarest = self.rarest([terms].into_iter().chain(&beside), within)?;
        }
        let found = self.indexed(terms, rarest, hints.times)?;
        // What the index rules out depends on where segments end. This does not, so a replay takes as many steps.
        let has_all =
            move |event: &Event| beside.iter().all(|terms| with_terms(event, terms).next().is_some());
        Ok(Box::new(found.filter_ok(has_all)))
    }

    fn indexed(
        &self,
        terms: &Terms,
        rarest: Option<(Keys, Count)>,
        times: Times,
    ) -> Result<Stream<'_, Event>> {
        let streams = self.scope.streams.iter().flatten();
        let here =
            streams.map(|stream| self.served_through(stream)).min().unwrap_or(0) + 1..self.scope.before;
        let fetched = self.moment.fetched.map(|fetched| fetched.positions(terms)).into_iter().flatten();
        let fetched = fetched.take_while(|position| *position < self.scope.before);
        let otherwise = rarest.as_ref().map_or(usize::MAX, |(_, count)| count.0);
        let own: Box<dyn Iterator<Item = Result<Position>>> = match rarest {
            Some((_, (_, Some(few)))) => {
                let own =
                    (0..few.len()).map(move |at| few[at]).filter(move |position| here.contains(position));
                let found = merged(own.map(Ok), fetched).map(|position| Ok(self.at(position?)?));
                return Ok(Box::new(found.filter_map(Result::transpose)));
            }
            _ if let Some((keys, _)) = self.between(times, otherwise)? => {
                Box::new(self.with_any(keys.to_vec(), here))
            }
            _ if self.in_streams()?.is_some_and(|count| count < otherwise) => Box::new(
                self.with_any(self.scope.streams.iter().flatten().map(key::of_stream).collect(), here),
            ),
            Some((keys, _)) => Box::new(self.store.postings_of_all(keys, here)),
            None => Box::new(here.map(Ok)),
        };
        let mut reader = self.store.reader();
        Ok(Box::new(merged(own, fetched).filter_map(move |position| {
            let checked = self.moment.cancellation.as_ref().map_or(Ok(()), Cancellation::check);
            checked.and_then(|()| Ok(self.read(position?, &mut reader)?)).transpose()
        })))
    }

    /// The positions that have one of these keys, ascending.
    fn with_any(&self, keys: Vec<u64>, positions: Range<Position>) -> impl Iterator<Item = Result<Position>> {
        let lists = keys.into_iter().map(|key| self.store.postings(key, positions.clone()));
        lists.kmerge_by(|a, b| a.as_ref().ok() < b.as_ref().ok()).dedup()
    }

    fn named(&self, id: &Term) -> Result<Option<Event>> {
        if let Some(known) = self.known.borrow().by_id.get(id) {
            return Ok(known.clone());
        }
        let found =
            self.store.positions_named(id)?.into_iter().filter_map(|position| self.at(position).transpose());
        let event = found.filter_ok(|event| event.id() == id).next().transpose()?;
        if event.is_none() {
            self.known.borrow_mut().make_room(64 + id.text().len()).by_id.insert(id.clone(), None);
        }
        Ok(event)
    }

    fn at(&self, position: Position) -> Result<Option<Event>> {
        if let Some(known) = self.known.borrow().by_position.get(&position) {
            return Ok(Some(known.clone()));
        }
        self.read(position, &mut self.reader.borrow_mut())
    }

    fn read(&self, position: Position, reader: &mut Reader<'_>) -> Result<Option<Event>> {
        let stored = match self.moment.fetched.and_then(|fetched| fetched.event(position)) {
            Some(copy) => Some(copy?),
            None => reader
                .event(position)?
                .filter(|stored| position > self.served_through(stored.logged.event.stream())),
        };
        stored.map_or(Ok(None), |stored| self.admit(stored))
    }

    fn served_through(&self, stream: &Term) -> Position {
        self.moment.fetched.map_or(0, |fetched| fetched.served_through(stream))
    }

    /// The event, if it may be seen.
    fn admit(&self, Stored { position, logged, .. }: Stored) -> Result<Option<Event>> {
        let event = &logged.event;
        if !self.is_within(position, event.stream())
            || !self.scope.has_stamp(|| event.stamp(position))
            || !self.shows(event, logged.is_named_only)
            || !self.stands(&logged, position)?
        {
            return Ok(None);
        }
        let mut event = logged.event;
        if self.has_rival(&event, position)
            || (logged.is_twin && self.first_with(event.id())? != Some(position))
        {
            let (name, triples) = (Term::iri(&format!("{TWIN}{position}")), event.triples().to_vec());
            event =
                Event::from_parts(name, event.node().clone(), event.stream().clone(), event.time(), triples);
        }
        let known = &mut *self.known.borrow_mut();
        known.make_room(event.footprint()).by_id.insert(event.id().clone(), Some(event.clone()));
        known.by_position.insert(position, event.clone());
        Ok(Some(event))
    }

    fn stands(&self, logged: &Logged, position: Position) -> Result<bool> {
        let is_left_out = |(query, from): (&str, Time)| {
            logged.derivation.as_ref().is_some_and(|of| of.made >= Some(from) && of.query.text() == query)
        };
        if logged.is_retraction || self.moment.without_results.is_some_and(is_left_out) {
            return Ok(false);
        }
        let stream = logged.event.stream();
        let streams = &mut self.known.borrow_mut().streams;
        if !streams.contains_key(stream) {
            streams.insert(stream.clone(), self.store.stream(stream));
        }
        let retractions = streams[stream].retractions_of(position, self.scope.before);
        Ok(!self.store.has_retraction(stream, logged.event.id(), retractions)?)
    }

    fn start_offset(&self, stream: &Term) -> Position {
        let find = || match self.scope.has_stream(stream) {
            true => self
                .store
                .stream(stream)
                .start_offset_at(self.moment.start_offsets_at.unwrap_or(Position::MAX)),
            false => Position::MAX,
        };
        *self.known.borrow_mut().start_offsets.entry(stream.clone()).or_insert_with(find)
    }

    fn is_within(&self, position: Position, stream: &Term) -> bool {
        (self.start_offset(stream)..self.scope.before).contains(&position)
    }

    fn shows(&self, event: &Event, is_named_only: bool) -> bool {
        let is_named = || self.moment.named.as_ref().is_none_or(|named| named.contains(event.stream()));
        (!is_named_only || is_named())
            && self.moment.authorizer.is_none_or(|authorizer| authorizer.sees_event(event))
    }

    /// The position of the first event within the scope that has this id.
    fn first_with(&self, id: &Term) -> Result<Option<Position>> {
        for position in self.store.positions_of(id)? {
            if self.store.stream_at(position)?.is_some_and(|stream| self.is_within(position, &stream)) {
                return Ok(Some(position));
            }
        }
        Ok(None)
    }

    /// Whether the reader sees another graph under the event's id, which then keeps that name.
    fn has_rival(&self, event: &Event, position: Position) -> bool {
        let id = event.id();
        let foreign = self.moment.fetched.and_then(|fetched| fetched.foreign.get(id));
        if foreign.is_some_and(|other| self.scope.has_stream(other.stream())) {
            return true;
        }
        let authorizer = self.moment.authorizer;
        // A later graph takes the name only from its own owner's event.
        let is_static = self.statics.has_graph(id, position)
            || (self.statics.has_graph(id, self.scope.before)
                && authorizer.is_none_or(|authorizer| !authorizer.keeps_apart(id, event.stream())));
        is_static && authorizer.is_none_or(|authorizer| authorizer.sees_graph(Some(id)))
    }

    /// The position of the first event within the scope that has this id, unless a static graph had the name then.
    fn holder_of(&self, name: &Term) -> Result<Option<Position>> {
        Ok(self.first_with(name)?.filter(|position| !self.statics.has_graph(name, *position)))
    }
}

fn with_terms<'a>(event: &'a Event, terms: &'a Terms) -> impl Iterator<Item = &'a Triple> {
    event.triples_near(terms[0].as_ref().or(terms[2].as_ref())).filter(|triple| fits(terms, triple))
}

/// Each position of two ascending lists once.
fn merged(
    own: impl Iterator<Item = Result<Position>>,
    fetched: impl Iterator<Item = Position>,
) -> impl Iterator<Item = Result<Position>> {
    let (mut own, mut fetched) = (own.peekable(), fetched.peekable());
    std::iter::from_fn(move || match (own.peek(), fetched.peek()) {
        (Some(Ok(mine)), Some(other)) if mine >= other => {
            let position = fetched.next()?;
            own.next_if(|mine| *mine == Ok(position));
            Some(Ok(position))
        }
        (Some(_), _) => own.next(),
        (None, _) => fetched.next().map(Ok),
    })
}

impl Known {
    fn make_room(&mut self, bytes: usize) -> &mut Self {
        if self.event_bytes > MOST_KNOWN_BYTES {
            self.by_id.clear();
            self.by_position.clear();
            self.between.clear();
            self.event_bytes = 0;
        }
        self.event_bytes += bytes;
        self
    }
}

impl Shelf for EventShelf<'_> {
    fn find(&self, terms: &Terms, within: Within) -> Stream<'_, Quad> {
        self.find_hinted(terms, within, Hints::default())
    }

    fn find_hinted(&self, terms: &Terms, within: Within, hints: Hints<'_>) -> Stream<'_, Quad> {
        let wanted = terms.clone();
        Box::new(self.events(terms, within, hints).flat_map(move |event| {
            match event {
                Ok(event) => with_terms(&event, &wanted)
                    .map(|triple| Ok(Quad { triple: triple.clone(), graph: Some(event.id().clone()) }))
                    .collect(),
                Err(fault) => smallvec::SmallVec::<[_; 1]>::from_elem(Err(fault), 1),
            }
        }))
    }

    fn estimate(&self, terms: &Terms, within: &Within) -> usize {
        const TRIPLES_PER_EVENT: usize = 8;
        let events = match within {
            Within::Name(_) => 1,
            // A failure shows when the quads are read.
            _ => self
                .rarest([terms], within)
                .ok()
                .flatten()
                .map_or(self.scope.before as usize, |(_, count)| count.0),
        };
        events.saturating_mul(if terms[1..].iter().all(Option::is_none) { TRIPLES_PER_EVENT } else { 1 })
    }

    fn estimate_between(&self, terms: &Terms, within: &Within, times: Times) -> usize {
        let otherwise = self.estimate(terms, within);
        self.between(times, otherwise).ok().flatten().map_or(otherwise, |(_, count)| count)
    }

    fn names(&self, within: Within) -> Stream<'_, Term> {
        Box::new(
            self.events(&Terms::default(), within, Hints::default()).map(|event| Ok(event?.id().clone())),
        )
    }

    fn outranks(&self, name: &Term) -> Result<bool, Fault> {
        let Some(authorizer) = self.moment.authorizer else { return Ok(false) };
        if let Some(known) = self.known.borrow().outranked.get(name) {
            return Ok(*known);
        }
        let earlier = self.holder_of(name)?;
        let stream = earlier.map(|position| self.store.stream_at(position)).transpose()?.flatten();
        let outranks = stream.is_some_and(|stream| authorizer.keeps_apart(name, &stream));
        self.known.borrow_mut().outranked.insert(name.clone(), outranks);
        Ok(outranks)
    }

    fn has(&self, name: &Term) -> Result<bool, Fault> {
        Ok(self.holder_of(name)?.is_some())
    }
}
