//! Events or quads as bytes: each term once, just as it was sent, and then the items, in which a number stands for
//! each term. One item can be read without the others.

use std::ops::Range;

use bdpl_event::{Event, Firing, Hop, Kind, Quad, Stamp, Term, Time, Triple};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::entry::encode;
use crate::error::{Result, StoreError};
use crate::{Derivation, Logged, Position};

type Number = usize;

/// The text is checked to be UTF-8 only when the term is needed.
#[derive(Serialize, Deserialize)]
#[serde(bound(deserialize = "'de: 'a"))]
enum PackedTerm<'a> {
    Iri(Bytes<'a>),
    Blank(Bytes<'a>),
    String(Bytes<'a>),
    LangString(Bytes<'a>, &'a str),
    /// The datatype is an IRI before it.
    Typed(Bytes<'a>, Number),
}

/// It is stored as a plain slice is, but written at once and not byte by byte.
#[derive(Deserialize)]
struct Bytes<'a>(&'a [u8]);

impl Serialize for Bytes<'_> {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self.0)
    }
}

#[derive(Serialize, Deserialize)]
struct PackedEvent {
    /// The id, the node and the stream.
    names: [Number; 3],
    time: i128,
    triples: SmallVec<[[Number; 3]; 12]>,
    /// The worker, the query and the cause. In format 1, the steps by which the event follows from its cause come next.
    derivation: Option<(u64, Number, Position, SmallVec<[PackedHop; 1]>)>,
    flags: u8,
}

const NAMED_ONLY: u8 = 1;
const TWIN: u8 = 2;
const RETRACTION: u8 = 4;

/// It follows a derived event since format 2.
#[derive(Serialize, Deserialize)]
struct PackedProvenance {
    stamp: Option<Stamp>,
    made: Option<Time>,
    key: Option<u64>,
    round: u8,
    is_by_arrival: bool,
}

/// The query, the number of its result, and the deadline that has fired, if one has.
type PackedHop = (u64, u64, Option<(i128, u64, bool)>);
type PackedQuad = ([Number; 3], Option<Number>);

impl PackedEvent {
    /// `rest` is what follows it in its item.
    fn provenance(&self, rest: &[u8]) -> Result<Option<PackedProvenance>> {
        let Some((_, _, cause, hops)) = &self.derivation else { return Ok(None) };
        if !rest.is_empty() {
            return Ok(Some(postcard::from_bytes(rest)?));
        }
        let mut stamp = Stamp::of_input(Time(self.time), *cause);
        for &(query, number, deadline) in hops {
            if deadline.is_some() {
                stamp = Stamp::of_timer(stamp.time, query, 0, Firing { time: stamp.time, root: *cause });
            }
            stamp = stamp.then(Hop { query, first: Firing::default(), number: 0, digest: number });
        }
        let stamp = Some(stamp).filter(|_| !hops.is_empty());
        Ok(Some(PackedProvenance { stamp, made: None, key: None, round: 0, is_by_arrival: false }))
    }
}

#[derive(Default)]
pub(crate) struct Packer {
    numbers: HashMap<Term, Number>,
    terms: Vec<u8>,
    items: Vec<u8>,
    item_count: usize,
    /// The one at hand.
    item: Vec<u8>,
}

impl Packer {
    pub fn for_events(count: usize) -> Self {
        Self {
            numbers: HashMap::with_capacity_and_hasher(6 * count, Default::default()),
            terms: Vec::with_capacity(256 * count),
            items: Vec::with_capacity(64 * count),
            ..Self::default()
        }
    }

    pub fn add_event(
        &mut self,
        Logged { event, derivation, is_named_only, is_twin, is_retraction }: &Logged,
    ) {
        let packed = PackedEvent {
            names: [event.id(), event.node(), event.stream()].map(|term| self.number(term)),
            time: event.time().0,
            triples: event
                .triples()
                .iter()
                .map(|triple| triple.terms().map(|term| self.number(term)))
                .collect(),
            derivation: derivation
                .as_ref()
                .map(|of| (of.worker, self.number(&of.query), of.cause, SmallVec::new())),
            flags: (u8::from(*is_named_only) * NAMED_ONLY)
                | (u8::from(*is_twin) * TWIN)
                | (u8::from(*is_retraction) * RETRACTION),
        };
        match *derivation {
            Some(Derivation { made, key, round, is_by_arrival, .. }) => {
                self.add(&(
                    packed,
                    PackedProvenance { stamp: event.own_stamp().cloned(), made, key, round, is_by_arrival },
                ));
            }
            None => self.add(&packed),
        }
    }

    pub fn of_quads<'a>(quads: impl Iterator<Item = &'a Quad>) -> Vec<u8> {
        let mut packer = Self::for_events(quads.size_hint().0 / 4);
        quads.for_each(|quad| packer.add_quad(quad));
        packer.finish()
    }

    fn add_quad(&mut self, Quad { triple, graph }: &Quad) {
        let packed: PackedQuad =
            (triple.terms().map(|term| self.number(term)), graph.as_ref().map(|name| self.number(name)));
        self.add(&packed);
    }

    pub fn finish(self) -> Vec<u8> {
        [encode(&(self.numbers.len(), self.item_count)), self.terms, self.items].concat()
    }

    fn add(&mut self, item: &impl Serialize) {
        self.item.clear();
        append(&mut self.item, item);
        append(&mut self.items, &Bytes(&self.item));
        self.item_count += 1;
    }

    fn number(&mut self, term: &Term) -> Number {
        if let Some(number) = self.numbers.get(term) {
            return *number;
        }
        let text = Bytes(term.text().as_bytes());
        let packed = match (term.kind(), term.language(), term.datatype()) {
            (Kind::Blank, ..) => PackedTerm::Blank(text),
            (Kind::String, ..) => PackedTerm::String(text),
            (_, Some(language), _) => PackedTerm::LangString(text, language),
            (_, _, Some(datatype)) => PackedTerm::Typed(text, self.number(datatype)),
            (_, _, None) => PackedTerm::Iri(text),
        };
        append(&mut self.terms, &packed);
        let number = self.numbers.len();
        self.numbers.insert(term.clone(), number);
        number
    }
}

fn append(bytes: &mut Vec<u8>, value: &impl Serialize) {
    // Writing to memory cannot fail.
    let _ = postcard::to_io(value, bytes);
}

/// All that decides an event's place in an order.
pub(crate) struct Timing {
    pub time: Time,
    pub stamp: Option<Stamp>,
    pub made: Option<Time>,
    pub is_by_arrival: bool,
}

impl Timing {
    pub fn of(Logged { event, derivation, .. }: &Logged) -> Self {
        Self {
            time: event.time(),
            stamp: event.own_stamp().cloned(),
            made: derivation.as_ref().and_then(|of| of.made),
            is_by_arrival: derivation.as_ref().is_some_and(|of| of.is_by_arrival),
        }
    }
}

pub(crate) struct Pack {
    bytes: Vec<u8>,
    /// Where each begins, and the term once it has been read.
    terms: Vec<(usize, Option<Term>)>,
    items: Vec<Range<usize>>,
}

fn damaged() -> StoreError {
    StoreError::Damaged("a record refers to something that it does not hold".to_owned())
}

/// To read one event is to pass over the terms of all, most of which have one byte for each number in them.
#[inline]
fn after_term(bytes: &[u8]) -> Result<&[u8]> {
    const TYPED: u8 = 4;
    if let [sort @ (0..=2 | TYPED), length @ ..0x80, rest @ ..] = bytes {
        match (*sort, rest.get(usize::from(*length)..)) {
            (TYPED, Some([..0x80, rest @ ..])) | (..TYPED, Some(rest)) => return Ok(rest),
            _ => {}
        }
    }
    Ok(postcard::take_from_bytes::<PackedTerm<'_>>(bytes)?.1)
}

impl Pack {
    pub fn open(bytes: Vec<u8>) -> Result<Self> {
        Self::at(0, bytes)
    }

    /// One that begins after `start` of these bytes.
    pub fn at(start: usize, bytes: Vec<u8>) -> Result<Self> {
        let ((term_count, item_count), mut rest): ((usize, usize), _) =
            postcard::take_from_bytes(&bytes[start..])?;
        let (mut terms, mut items) =
            (Vec::with_capacity(term_count.min(rest.len())), Vec::with_capacity(item_count.min(rest.len())));
        for _ in 0..term_count {
            terms.push((bytes.len() - rest.len(), None));
            rest = after_term(rest)?;
        }
        for _ in 0..item_count {
            let (item, after) = postcard::take_from_bytes::<&[u8]>(rest)?;
            let end = bytes.len() - after.len();
            items.push(end - item.len()..end);
            rest = after;
        }
        Ok(Self { bytes, terms, items })
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    pub fn quads(&mut self) -> Result<Vec<Quad>> {
        (0..self.len()).map(|number| self.quad(number)).collect()
    }

    pub fn len(&self) -> usize {
        self.items.len()
    }

    pub fn event(&mut self, number: usize) -> Result<Logged> {
        let (PackedEvent { names, time, triples, derivation, flags }, provenance) =
            self.packed_event(number)?;
        let names = self.three(names)?;
        let mut made = Vec::with_capacity(triples.len());
        for numbers in triples {
            made.push(self.triple(numbers)?);
        }
        let mut own_stamp = None;
        let derivation = match derivation.zip(provenance) {
            Some((
                (worker, query, cause, _),
                PackedProvenance { stamp, made, key, round, is_by_arrival },
            )) => {
                own_stamp = stamp;
                Some(Derivation { worker, query: self.term(query)?, cause, made, key, round, is_by_arrival })
            }
            None => None,
        };
        Ok(Logged {
            event: Event::from_stamped_parts(names, Time(time), made, own_stamp),
            derivation,
            is_named_only: flags & NAMED_ONLY != 0,
            is_twin: flags & TWIN != 0,
            is_retraction: flags & RETRACTION != 0,
        })
    }

    /// Reads an event's times, and none of its terms.
    pub fn timing(&self, number: usize) -> Result<Timing> {
        let (packed, provenance) = self.packed_event(number)?;
        let (stamp, made, is_by_arrival) =
            provenance.map_or((None, None, false), |of| (of.stamp, of.made, of.is_by_arrival));
        Ok(Timing { time: Time(packed.time), stamp, made, is_by_arrival })
    }

    fn packed_event(&self, number: usize) -> Result<(PackedEvent, Option<PackedProvenance>)> {
        let item = &self.bytes[self.items.get(number).ok_or_else(damaged)?.clone()];
        let (packed, rest) = postcard::take_from_bytes::<PackedEvent>(item)?;
        let provenance = packed.provenance(rest)?;
        Ok((packed, provenance))
    }

    pub fn quad(&mut self, number: usize) -> Result<Quad> {
        let (numbers, graph): PackedQuad = self.item(number)?;
        Ok(Quad { triple: self.triple(numbers)?, graph: graph.map(|name| self.term(name)).transpose()? })
    }

    fn item<T: serde::de::DeserializeOwned>(&self, number: usize) -> Result<T> {
        Ok(postcard::from_bytes(&self.bytes[self.items.get(number).ok_or_else(damaged)?.clone()])?)
    }

    fn triple(&mut self, numbers: [Number; 3]) -> Result<Triple> {
        self.three(numbers).map(|[subject, predicate, object]| Triple { subject, predicate, object })
    }

    fn three(&mut self, [a, b, c]: [Number; 3]) -> Result<[Term; 3]> {
        Ok([self.term(a)?, self.term(b)?, self.term(c)?])
    }

    fn term(&mut self, number: Number) -> Result<Term> {
        let start = match self.terms.get(number).ok_or_else(damaged)? {
            (_, Some(term)) => return Ok(term.clone()),
            (start, None) => *start,
        };
        let text = |Bytes(bytes)| str::from_utf8(bytes).map_err(|_| damaged());
        let term = match postcard::from_bytes(&self.bytes[start..])? {
            PackedTerm::Iri(bytes) => Term::iri(text(bytes)?),
            PackedTerm::Blank(bytes) => Term::blank(text(bytes)?),
            PackedTerm::String(bytes) => Term::string(text(bytes)?),
            PackedTerm::LangString(bytes, language) => Term::lang_string(text(bytes)?, language),
            PackedTerm::Typed(bytes, datatype) => {
                let (start, known) = self.terms.get_mut(datatype).ok_or_else(damaged)?;
                let datatype = match (postcard::from_bytes(&self.bytes[*start..])?, known) {
                    (_, Some(known)) => known,
                    (PackedTerm::Iri(iri), slot) => slot.insert(Term::iri(text(iri)?)),
                    _ => return Err(damaged()),
                };
                Term::typed(text(bytes)?, datatype)
            }
        };
        Ok(self.terms[number].1.insert(term).clone())
    }
}
