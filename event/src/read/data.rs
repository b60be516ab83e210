use std::io::{self, Read};
use std::ops::Range;

use foldhash::HashMap;
use oxrdf::{GraphName, TermRef};
use oxrdfio::{RdfFormat, RdfParseError};

use super::contexts::{parse, parser_of};
use super::json_frames::{Edge, JsonFrames};
use super::{DataFormat, ReadError, ReadOptions, TRIPLE_BYTES, cause_of, too_much};
use crate::term::TermCache;
use crate::{Digest, Place, Term, Triple, vocab};

/// A triple of static data, and the named graph that it is in, if any.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Quad {
    pub triple: Triple,
    pub graph: Option<Term>,
}

type Fault = (Range<usize>, &'static str);

/// What XML entities may add to a document.
const MAX_ENTITY_BYTES: usize = 256 << 20;

/// Reads static data in UTF-8, as [`Decoding`](super::Decoding) gives it. Its blank nodes are local to `name`.
pub fn read_data(name: &str, format: DataFormat, text: &[u8]) -> Result<Vec<Quad>, ReadError> {
    read_data_within(name, format, text, usize::MAX)
}

/// Like [`read_data`], but fails once the quads take about `max_bytes` of memory.
pub fn read_data_within(
    name: &str,
    format: DataFormat,
    text: &[u8],
    max_bytes: usize,
) -> Result<Vec<Quad>, ReadError> {
    let options = ReadOptions { max_total_bytes: max_bytes, ..ReadOptions::new(name, vocab::STREAM.clone()) };
    read_data_with(&options, format, text)
}

/// Like [`read_data`], with the name, the limit on all the input and the contexts of `options`.
pub fn read_data_with(
    options: &ReadOptions,
    format: DataFormat,
    text: &[u8],
) -> Result<Vec<Quad>, ReadError> {
    let (name, max_bytes) = (options.name.as_str(), options.max_total_bytes);
    let error_at =
        |fault: Range<usize>, message: &str| ReadError::new(Place::within(name, text, fault), message);
    let fault = match format.0 {
        RdfFormat::RdfXml => entity_fault(text),
        RdfFormat::JsonLd { .. } => {
            check_json_values(name, text, max_bytes)?;
            json_fault(text)
        }
        _ => None,
    };
    if let Some((fault, message)) = fault {
        return Err(error_at(fault, message));
    }

    let scope = Digest::new().bytes(name.as_bytes()).finish() >> 64;
    let mut blank_nodes: HashMap<String, Term> = HashMap::default();
    let mut cache = TermCache::default();
    let mut convert = |term: TermRef<'_>| match term {
        TermRef::BlankNode(node) => {
            let number = blank_nodes.len();
            let label = || Term::blank(&format!("d{scope:016x}n{number}"));
            blank_nodes.entry(node.as_str().to_owned()).or_insert_with(label).clone()
        }
        _ => cache.share(term),
    };
    let mut bytes = 0_usize;
    let start = if format.0 == RdfFormat::RdfXml { declaration_length(text) } else { 0 };
    let quads = parse(format.0, &text[start..], options.contexts.as_ref()).map(|quad| {
        let quad = quad.map_err(|error| match error.location() {
            Some(fault) => error_at(
                start + fault.start.offset as usize..start + fault.end.offset as usize,
                &cause_of(&error),
            ),
            None => ReadError::new(Place::at(name, 1, 1), format!("somewhere in this file: {error}")),
        })?;
        let Quad { triple, graph } = converted(&quad, &mut convert);
        bytes =
            bytes.saturating_add(triple.text_len() + graph.as_ref().map_or(0, Term::text_len) + TRIPLE_BYTES);
        if bytes > max_bytes {
            return Err(ReadError::too_large(Place::at(name, 1, 1), too_much(max_bytes)));
        }
        Ok(Quad { triple, graph })
    });
    quads.collect()
}

/// Like [`read_data`], for a text of any length in Turtle, TriG, N-Triples or N-Quads. It gives `None` for another format.
///
/// An error of `text` itself comes as it is, and one in what it holds as a [`ReadError`] inside an [`io::Error`].
pub fn stream_data<'a>(
    name: &'a str,
    format: DataFormat,
    text: impl Read + 'a,
) -> Option<impl Iterator<Item = io::Result<Quad>> + 'a> {
    if !matches!(format.0, RdfFormat::Turtle | RdfFormat::TriG | RdfFormat::NTriples | RdfFormat::NQuads) {
        return None;
    }
    let mut cache = TermCache::default();
    // No table of the labels is kept, since it would grow with the text.
    let mut convert = move |term: TermRef<'_>| match term {
        TermRef::BlankNode(node) => Term::blank(&format!(
            "dn{:032x}",
            Digest::new().bytes(name.as_bytes()).bytes(node.as_str().as_bytes()).finish()
        )),
        _ => cache.share(term),
    };
    Some(parser_of(format.0).for_reader(text).map(move |quad| match quad {
        Ok(quad) => Ok(converted(&quad, &mut convert)),
        Err(RdfParseError::Io(error)) => Err(error),
        Err(RdfParseError::Syntax(error)) => {
            let (line, column) =
                error.location().map_or((0, 0), |fault| (fault.start.line, fault.start.column));
            Err(io::Error::new(
                io::ErrorKind::InvalidData,
                ReadError::new(Place::at(name, line + 1, column + 1), cause_of(&error)),
            ))
        }
    }))
}

fn converted(quad: &oxrdf::Quad, convert: &mut impl FnMut(TermRef<'_>) -> Term) -> Quad {
    let triple = Triple {
        subject: convert((&quad.subject).into()),
        predicate: convert((&quad.predicate).into()),
        object: convert((&quad.object).into()),
    };
    let graph = match &quad.graph_name {
        GraphName::NamedNode(node) => Some(convert(node.into())),
        GraphName::BlankNode(node) => Some(convert(node.into())),
        GraphName::DefaultGraph => None,
    };
    Quad { triple, graph }
}

/// The RDF/XML library refuses a declaration of any encoding but UTF-8, even when the text has been decoded.
fn declaration_length(text: &[u8]) -> usize {
    if !text.starts_with(b"<?xml ") {
        return 0;
    }
    memchr::memmem::find(text, b"?>").map_or(0, |at| at + 2)
}

/// A caller that sets no limit holds the whole document as quads anyway.
fn check_json_values(name: &str, text: &[u8], max_bytes: usize) -> Result<(), ReadError> {
    let mut frames = JsonFrames::default();
    let mut start = 0;
    for (at, byte) in text.iter().enumerate().take_while(|_| max_bytes < usize::MAX) {
        match frames.read(*byte) {
            Some(Edge::ObjectStart) => start = at,
            Some(Edge::ObjectEnd { .. }) if let Some(message) = frames.excess(max_bytes) => {
                return Err(ReadError::too_large(Place::within(name, text, start..start + 1), message));
            }
            _ => {}
        }
    }
    match frames.excess(max_bytes).filter(|_| frames.is_in_document()) {
        Some(message) => Err(ReadError::too_large(Place::within(name, text, start..start + 1), message)),
        None => Ok(()),
    }
}

fn json_fault(text: &[u8]) -> Option<Fault> {
    let mut frames = JsonFrames::default();
    text.iter().enumerate().find_map(|(at, byte)| match frames.read(*byte)? {
        Edge::Fault(message) => Some((at..at + 1, message)),
        _ => None,
    })
}

/// The RDF/XML library expands entities without limit, so that a few lines can fill any memory.
fn entity_fault(text: &[u8]) -> Option<Fault> {
    const PLAIN: [&[u8]; 6] = [b"&#", b"&amp;", b"&lt;", b"&gt;", b"&quot;", b"&apos;"];
    let references = memchr::memchr_iter(b'&', text).count();
    memchr::memmem::find_iter(text, b"<!ENTITY").find_map(|start| {
        let length = memchr::memchr(b'<', &text[start + 1..]).map_or(text.len() - start, |length| length + 1);
        let definition = &text[start..start + length];
        let mut ampersands = memchr::memchr_iter(b'&', definition);
        if let Some(at) =
            ampersands.find(|at| !PLAIN.iter().any(|plain| definition[*at..].starts_with(plain)))
        {
            return Some((
                start + at..start + at + 1,
                "an XML entity may not be defined by another: write it out",
            ));
        }
        let message = "this XML entity could expand to more than the limit of 256 MB";
        (length.saturating_mul(references) > MAX_ENTITY_BYTES).then_some((start..start + 8, message))
    })
}
