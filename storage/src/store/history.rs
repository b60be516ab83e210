//! The stored events, for SPARQL to read.

use std::cell::RefCell;
use std::rc::Rc;

use bdpl_event::{Event, Quad, Term};
use bdpl_sparql::{Cancellation, Fault, Stream};
use foldhash::HashMap;

use super::Store;
use super::reading::Reader;
use crate::error::Result;
use crate::index::key;
use crate::statics::StaticShelf;
use crate::view::{Shelf, Terms, Within, fits};
use crate::{Fetched, Pending, Position, Recent, Scope, Stored, View};

/// What decides a [`View`] of a store, beside its [`Scope`].
#[derive(Clone, Debug, Default)]
pub struct Moment<'a> {
    /// The streams' floors count as they were at this position, or with `None` as they are now.
    pub floors_at: Option<Position>,
    /// Of events that are seen only by name, only those on these streams. `None` is all.
    pub named: Option<Vec<Term>>,
    pub recent: Option<&'a Recent>,
    pub fetched: Option<&'a Fetched>,
    pub pending: Option<&'a Pending>,
    /// It ends a search that finds nothing for long.
    pub cancellation: Option<Cancellation>,
}

impl Store {
    pub fn view<'a>(&'a self, mut scope: Scope, moment: Moment<'a>) -> View<'a> {
        scope.before = scope.before.min(self.end() + 1);
        let statics = StaticShelf {
            statics: self.state().statics.clone(),
            before: scope.before,
            pending: moment.pending,
        };
        let events = EventShelf {
            store: self,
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
    scope: Scope,
    moment: Moment<'a>,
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
    floors: HashMap<Term, Position>,
}

type Count = (usize, Option<Rc<[Position]>>);

const MOST_KNOWN_BYTES: usize = 1 << 20;
const MOST_KNOWN_COUNTS: usize = 2048;
/// Up to this many positions are kept with their count.
const FEW: usize = 64;
/// Counting stops here, and the rest is guessed from how much of the log it took.
const MANY: usize = 5000;

impl EventShelf<'_> {
    /// It depends on nothing after the scope's position, so that a replay orders its joins alike.
    fn count(&self, key: u64) -> Result<Count> {
        if let Some(count) = self.known.borrow().counts.get(&key) {
            return Ok(count.clone());
        }
        let (before, state) = (self.scope.before, self.store.state());
        let in_open = state.open.positions(key, 0..before);
        let (mut count, mut few): (usize, Vec<Position>) = (in_open.len(), in_open.take(FEW).collect());
        let mut counted_from = state.open.first;
        let earlier =
            state.sealed.iter().rev().filter(|segment| segment.first < before && segment.may_have(key));
        let segments: Vec<_> = earlier.cloned().collect();
        drop(state);
        let mut segments = segments.iter().peekable();
        while let Some(segment) = segments.next_if(|_| count < MANY) {
            let most = if segment.end > before { usize::MAX } else { FEW.saturating_sub(count) };
            let (mut here, mut positions) = segment.look_up(&self.store.disk, key, most)?;
            if segment.end > before {
                positions.retain(|position| *position < before);
                here = positions.len();
            }
            (count, counted_from) = (count + here, segment.first);
            few.extend(positions.into_iter().take(FEW));
        }
        if count >= MANY {
            count = (count as u128 * u128::from(before)
                / u128::from(before.saturating_sub(counted_from).max(1))) as usize;
        }
        few.sort_unstable();
        let (count, counts) =
            ((count, (count <= FEW).then(|| few.into())), &mut self.known.borrow_mut().counts);
        if counts.len() == MOST_KNOWN_COUNTS {
            counts.retain(|_, count| count.1.is_none());
        }
        if counts.len() < MOST_KNOWN_COUNTS {
            counts.insert(key, count.clone());
        }
        Ok(count)
    }

    /// The key that the fewest events have, if the search has any.
    fn rarest(&self, [subject, predicate, object]: &Terms, within: &Within) -> Result<Option<(u64, Count)>> {
        let stream = match (within, self.scope.streams.as_deref()) {
            (Within::Stream(stream), _) | (_, Some([stream])) => Some(key::of_stream(stream)),
            _ => None,
        };
        let mut rarest: Option<(u64, Count)> = None;
        for key in [subject, object, predicate].into_iter().flatten().map(key::of_term).chain(stream) {
            let count = self.count(key)?;
            if rarest.as_ref().is_none_or(|rarest| count.0 < rarest.1.0) {
                rarest = Some((key, count));
            }
            if rarest.as_ref().is_some_and(|rarest| rarest.1.0 <= 1) {
                break;
            }
        }
        Ok(rarest)
    }

    /// Every event that a search may want, and maybe others of those graphs.
    fn events(&self, terms: &Terms, within: Within) -> Stream<'_, Event> {
        let stored =
            self.stored(terms, &within).unwrap_or_else(|error| Box::new(std::iter::once(Err(error.into()))));
        let [foreign, recent] = [self.moment.fetched.map(|fetched| &fetched.foreign), self.moment.recent]
            .map(|events| {
                let events = events.map(|events| events.candidates(terms, &within)).into_iter().flatten();
                events
                    .filter(|(event, is_named_only)| self.has_stream(event, *is_named_only))
                    .map(|(event, _)| Ok(event.clone()))
            });
        Box::new(foreign.chain(stored).chain(recent).filter(move |event| match (event, &within) {
            (Ok(event), Within::Stream(stream)) => event.stream() == stream,
            _ => true,
        }))
    }

    fn stored(&self, terms: &Terms, within: &Within) -> Result<Stream<'_, Event>> {
        if self.scope.streams.as_ref().is_some_and(Vec::is_empty) {
            return Ok(crate::view::nothing());
        }
        if let Within::Name(id) = within {
            return Ok(Box::new(self.named(id)?.map(Ok).into_iter()));
        }
        let streams = self.scope.streams.iter().flatten();
        let here =
            streams.map(|stream| self.served_through(stream)).min().unwrap_or(0) + 1..self.scope.before;
        let fetched = self.moment.fetched.map(|fetched| fetched.positions(terms)).into_iter().flatten();
        let fetched = fetched.take_while(|position| *position < self.scope.before);
        let own: Box<dyn Iterator<Item = Result<Position>>> = match self.rarest(terms, within)? {
            Some((_, (_, Some(few)))) => {
                let own =
                    (0..few.len()).map(move |at| few[at]).filter(move |position| here.contains(position));
                let found = merged(own.map(Ok), fetched).map(|position| Ok(self.at(position?)?));
                return Ok(Box::new(found.filter_map(Result::transpose)));
            }
            Some((key, _)) => Box::new(self.store.postings(key, here)),
            None => Box::new(here.map(Ok)),
        };
        let mut reader = self.store.reader();
        Ok(Box::new(merged(own, fetched).filter_map(move |position| {
            let checked = self.moment.cancellation.as_ref().map_or(Ok(()), Cancellation::check);
            checked.and_then(|()| Ok(self.read(position?, &mut reader)?)).transpose()
        })))
    }

    fn named(&self, id: &Term) -> Result<Option<Event>> {
        if let Some(known) = self.known.borrow().by_id.get(id) {
            return Ok(known.clone());
        }
        let position = if id.kind() == bdpl_event::Kind::Iri { self.store.position_of(id)? } else { None };
        let event = position.map_or(Ok(None), |position| self.at(position))?;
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
        Ok(stored.and_then(|stored| self.admit(stored)))
    }

    fn served_through(&self, stream: &Term) -> Position {
        self.moment.fetched.map_or(0, |fetched| fetched.served_through(stream))
    }

    /// The event, if it may be seen.
    fn admit(&self, Stored { position, logged, .. }: Stored) -> Option<Event> {
        let (event, known) = (logged.event, &mut *self.known.borrow_mut());
        let floor_now =
            || self.store.stream(event.stream()).floor_at(self.moment.floors_at.unwrap_or(Position::MAX));
        let floor = *known.floors.entry(event.stream().clone()).or_insert_with(floor_now);
        if !(floor..self.scope.before).contains(&position) || !self.has_stream(&event, logged.is_named_only) {
            return None;
        }
        known.make_room(event.footprint()).by_id.insert(event.id().clone(), Some(event.clone()));
        known.by_position.insert(position, event.clone());
        Some(event)
    }

    fn has_stream(&self, event: &Event, is_named_only: bool) -> bool {
        let is_named = || self.moment.named.as_ref().is_none_or(|named| named.contains(event.stream()));
        self.scope.has_stream(event.stream()) && (!is_named_only || is_named())
    }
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
            self.event_bytes = 0;
        }
        self.event_bytes += bytes;
        self
    }
}

impl Shelf for EventShelf<'_> {
    fn find(&self, terms: &Terms, within: Within) -> Stream<'_, Quad> {
        let wanted = terms.clone();
        Box::new(self.events(terms, within).flat_map(move |event| match event {
            Ok(event) => {
                let triples = event
                    .triples_near(wanted[0].as_ref().or(wanted[2].as_ref()))
                    .filter(|triple| fits(&wanted, triple));
                triples
                    .map(|triple| Ok(Quad { triple: triple.clone(), graph: Some(event.id().clone()) }))
                    .collect()
            }
            Err(fault) => smallvec::SmallVec::<[_; 1]>::from_elem(Err(fault), 1),
        }))
    }

    fn estimate(&self, terms: &Terms, within: &Within) -> usize {
        const TRIPLES_PER_EVENT: usize = 8;
        let events = match within {
            Within::Name(_) => 1,
            // A failure shows when the quads are read.
            _ => self
                .rarest(terms, within)
                .ok()
                .flatten()
                .map_or(self.scope.before as usize, |(_, count)| count.0),
        };
        events.saturating_mul(if terms[1..].iter().all(Option::is_none) { TRIPLES_PER_EVENT } else { 1 })
    }

    fn names(&self, within: Within) -> Stream<'_, Term> {
        Box::new(self.events(&Terms::default(), within).map(|event| Ok(event?.id().clone())))
    }

    fn has(&self, name: &Term) -> Result<bool, Fault> {
        let Some(position) = self.store.position_of(name)? else { return Ok(false) };
        let stream = self.store.stream_at(position)?;
        Ok(stream.is_some_and(|stream| {
            (self.store.stream(&stream).floor()..self.scope.before).contains(&position)
        }))
    }
}
