//! Terms and events as few bytes, for one item on disk. The item names nothing outside itself.

use bdpl_event::{Event, Kind, Stamp, Term, Time, Triple, vocab};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// Most IRIs begin with one of these, or as the IRI before them does. The list is part of the stored format.
const PREFIXES: [&str; 4] = [vocab::IDS, vocab::STREAMS, vocab::XSD, vocab::TYPES];
/// A longer term is written once, however often it comes.
const SHORT_TEXT: usize = 100;

#[derive(Serialize, Deserialize)]
pub(crate) enum PackedTerm<'a> {
    /// The number of a prefix, how many bytes of that the IRI begins with, and the rest.
    Iri(u8, usize, &'a str),
    Blank(&'a str),
    String(&'a str),
    LangString(&'a str, &'a str),
    /// The datatype is written as an IRI is.
    Typed(&'a str, u8, usize, &'a str),
    /// The same as the long term with this number.
    Again(usize),
}

#[derive(Serialize, Deserialize)]
pub(crate) struct PackedEvent<'a> {
    /// The id, the node and the stream.
    #[serde(borrow)]
    names: [PackedTerm<'a>; 3],
    time: Time,
    stamp: Option<Stamp>,
    triples: Vec<[PackedTerm<'a>; 3]>,
}

/// A [`TermReader`] must be given the terms in the order in which they were written.
#[derive(Default)]
pub(crate) struct TermWriter<'a> {
    last_iri: &'a str,
    long: HashMap<&'a Term, usize>,
}

impl<'a> TermWriter<'a> {
    pub fn term(&mut self, term: &'a Term) -> PackedTerm<'a> {
        let text = term.text();
        if text.len() > SHORT_TEXT {
            let next = self.long.len();
            let number = *self.long.entry(term).or_insert(next);
            if number < next {
                return PackedTerm::Again(number);
            }
        }
        match (term.kind(), term.language(), term.datatype()) {
            (Kind::Blank, ..) => PackedTerm::Blank(text),
            (Kind::String, ..) => PackedTerm::String(text),
            (_, Some(language), _) => PackedTerm::LangString(text, language),
            (_, _, Some(datatype)) => {
                let (prefix, shared, rest) = self.shorten(datatype.text());
                PackedTerm::Typed(text, prefix, shared, rest)
            }
            (_, _, None) => {
                let (prefix, shared, rest) = self.shorten(text);
                self.last_iri = text;
                PackedTerm::Iri(prefix, shared, rest)
            }
        }
    }

    pub fn event(&mut self, event: &'a Event, has_triples: bool) -> PackedEvent<'a> {
        let triples = if has_triples { event.triples() } else { &[] };
        PackedEvent {
            names: [event.id(), event.node(), event.stream()].map(|term| self.term(term)),
            time: event.time(),
            stamp: event.own_stamp().cloned(),
            triples: triples.iter().map(|triple| triple.terms().map(|term| self.term(term))).collect(),
        }
    }

    fn shorten(&self, iri: &'a str) -> (u8, usize, &'a str) {
        let with_last =
            iri.bytes().zip(self.last_iri.bytes()).take_while(|(own, other)| own == other).count();
        let with_last = iri.floor_char_boundary(with_last);
        match PREFIXES.iter().position(|prefix| prefix.len() > with_last && iri.starts_with(prefix)) {
            Some(number) => (number as u8, PREFIXES[number].len(), &iri[PREFIXES[number].len()..]),
            None => (PREFIXES.len() as u8, with_last, &iri[with_last..]),
        }
    }
}

/// Its methods give `None` for what no writer has written.
#[derive(Default)]
pub(crate) struct TermReader {
    last_iri: Option<Term>,
    long: Vec<Term>,
}

impl TermReader {
    pub fn term(&mut self, packed: &PackedTerm<'_>) -> Option<Term> {
        let term = match *packed {
            PackedTerm::Again(number) => return self.long.get(number).cloned(),
            PackedTerm::Blank(text) => Term::blank(text),
            PackedTerm::String(text) => Term::string(text),
            PackedTerm::LangString(text, language) => Term::lang_string(text, language),
            PackedTerm::Typed(text, prefix, shared, rest) => {
                Term::typed(text, &self.iri(prefix, shared, rest)?)
            }
            PackedTerm::Iri(prefix, shared, rest) => {
                let iri = self.iri(prefix, shared, rest)?;
                self.last_iri.insert(iri).clone()
            }
        };
        if term.text().len() > SHORT_TEXT {
            self.long.push(term.clone());
        }
        Some(term)
    }

    pub fn event(&mut self, PackedEvent { names, time, stamp, triples }: PackedEvent<'_>) -> Option<Event> {
        let names = self.three(&names)?;
        let mut read = Vec::with_capacity(triples.len());
        for triple in &triples {
            let [subject, predicate, object] = self.three(triple)?;
            read.push(Triple { subject, predicate, object });
        }
        Some(Event::from_stamped_parts(names, time, read, stamp))
    }

    fn three(&mut self, [a, b, c]: &[PackedTerm<'_>; 3]) -> Option<[Term; 3]> {
        Some([self.term(a)?, self.term(b)?, self.term(c)?])
    }

    fn iri(&self, prefix: u8, shared: usize, rest: &str) -> Option<Term> {
        let last = self.last_iri.as_ref().map_or("", Term::text);
        let start = PREFIXES.get(usize::from(prefix)).unwrap_or(&last).get(..shared)?;
        Some(Term::iri(&[start, rest].concat()))
    }
}
