use std::fmt;

use oxrdf::{NamedNodeRef, NamedOrBlankNodeRef, TermRef, TripleRef};
use triomphe::ThinArc;

use crate::{Kind, Stamp, Term, Time};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Triple {
    pub subject: Term,
    pub predicate: Term,
    pub object: Term,
}

impl Triple {
    pub fn new(subject: &Term, predicate: &Term, object: &Term) -> Self {
        Self { subject: subject.clone(), predicate: predicate.clone(), object: object.clone() }
    }

    pub fn terms(&self) -> [&Term; 3] {
        [&self.subject, &self.predicate, &self.object]
    }

    pub fn to_rdf(&self) -> TripleRef<'_> {
        let subject: NamedOrBlankNodeRef<'_> = match self.subject.to_rdf() {
            TermRef::BlankNode(node) => node.into(),
            _ => NamedNodeRef::new_unchecked(self.subject.text()).into(),
        };
        TripleRef::new(subject, NamedNodeRef::new_unchecked(self.predicate.text()), self.object.to_rdf())
    }

    /// Whether RDF allows each term in its place.
    pub fn is_valid(&self) -> bool {
        !self.subject.is_literal() && self.predicate.kind() == Kind::Iri
    }

    /// The bytes of text that the triple stands for, with its IRIs in full.
    pub fn text_len(&self) -> usize {
        self.terms().into_iter().map(Term::text_len).sum()
    }
}

/// A small named graph with a stream and a time. It is immutable, and a clone shares it.
#[derive(Clone)]
pub struct Event(ThinArc<Data, Triple>);

/// The triples follow it, in the same allocation.
struct Data {
    id: Term,
    node: Term,
    stream: Term,
    time: Time,
    /// The hash of each subject and object with its triple's number, sorted. Empty for a small event.
    index: Box<[(u64, u32)]>,
    footprint: usize,
    /// Only a derived event has a stamp of its own.
    stamp: Option<Box<Stamp>>,
}

/// Up to this many triples, a scan is faster than an index.
pub(crate) const FEW_TRIPLES: usize = 24;

impl Event {
    /// Puts an event together from the parts of one that was valid. [`crate::Draft`] makes new ones.
    pub fn from_parts(id: Term, node: Term, stream: Term, time: Time, triples: Vec<Triple>) -> Self {
        Self::from_stamped_parts([id, node, stream], time, triples, None)
    }

    /// Does the same as [`Event::from_parts`], given the id, the node and the stream, for an event that may be derived.
    #[inline]
    pub fn from_stamped_parts(
        [id, node, stream]: [Term; 3],
        time: Time,
        triples: Vec<Triple>,
        stamp: Option<Stamp>,
    ) -> Self {
        let mut index = Vec::new();
        if triples.len() > FEW_TRIPLES {
            for (number, triple) in (0..).zip(&triples) {
                index.extend([(triple.subject.join_hash(), number), (triple.object.join_hash(), number)]);
            }
            index.sort_unstable();
            index.dedup();
        }
        // Predicates, and most subjects, are shared with other triples.
        let texts: usize = triples.iter().map(|triple| triple.object.text().len()).sum();
        let footprint =
            size_of::<Data>() + 2 * id.text().len() + texts + 64 * triples.len() + 16 * index.len();
        let data =
            Data { id, node, stream, time, index: index.into(), footprint, stamp: stamp.map(Box::new) };
        Self(ThinArc::from_header_and_iter(data, triples.into_iter()))
    }

    #[inline]
    fn data(&self) -> &Data {
        &self.0.header.header
    }

    /// The name of the graph.
    #[inline]
    pub fn id(&self) -> &Term {
        &self.data().id
    }

    /// The subject that carries the stream and the time.
    #[inline]
    pub fn node(&self) -> &Term {
        &self.data().node
    }

    #[inline]
    pub fn stream(&self) -> &Term {
        &self.data().stream
    }

    /// The node's `:endTime`.
    #[inline]
    pub fn time(&self) -> Time {
        self.data().time
    }

    /// The event's place in the order of time. `position` is its place in the order of arrival.
    #[inline]
    pub fn stamp(&self, position: u64) -> Stamp {
        self.own_stamp().map_or_else(|| Stamp::of_input(self.time(), position), Stamp::clone)
    }

    /// The stamp of a derived event.
    #[inline]
    pub fn own_stamp(&self) -> Option<&Stamp> {
        self.data().stamp.as_deref()
    }

    /// The event's triples, without repeats, in the order in which they were written.
    #[inline]
    pub fn triples(&self) -> &[Triple] {
        &self.0.slice
    }

    /// Every triple whose subject or object joins with `term`, and maybe others. With no term, all.
    #[inline]
    pub fn triples_near<'a>(&'a self, term: Option<&Term>) -> impl Iterator<Item = &'a Triple> + use<'a> {
        let triples = self.triples();
        let index = &self.data().index;
        let (scanned, indexed): (&[Triple], &[(u64, u32)]) = match term {
            Some(term) if !index.is_empty() => {
                let from = &index[index.partition_point(|entry| entry.0 < term.join_hash())..];
                (&[], &from[..from.partition_point(|entry| entry.0 == term.join_hash())])
            }
            _ => (triples, &[]),
        };
        let mut scanned = scanned.iter();
        let mut indexed = indexed.iter();
        std::iter::from_fn(move || scanned.next().or_else(|| Some(&triples[indexed.next()?.1 as usize])))
    }

    /// The event's size: the text of its triples, with IRIs in full.
    pub fn text_len(&self) -> usize {
        self.triples().iter().map(Triple::text_len).sum()
    }

    /// An estimate of the memory that the event takes, the same in every run.
    #[inline]
    pub fn footprint(&self) -> usize {
        self.data().footprint
    }

    /// How many hold this event, the caller included.
    pub fn holders(&self) -> usize {
        ThinArc::strong_count(&self.0)
    }
}

impl PartialEq for Event {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id() && self.triples() == other.triples()
    }
}

impl Eq for Event {}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ", self.id())?;
        f.debug_set().entries(self.triples().iter().map(Triple::terms)).finish()
    }
}
