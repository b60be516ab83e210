//! Writes an answer in the format that the client prefers. It is made whole before any of it is sent, so that a
//! failure is an error and never a short answer.

mod xml;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, Write};
use std::rc::Rc;

use bdpl_event::{EventFormat, Term, Triple};
use bdpl_tables::{OutputFormat, RowFormat};
use oxrdf::Variable;
use oxrdfio::{RdfFormat, RdfSerializer, WriterQuadSerializer};
use sparesults::{QueryResultsFormat, QueryResultsSerializer};

use crate::error::{Code, ServiceError};

pub struct Answer {
    pub media_type: &'static str,
    pub body: Vec<u8>,
}

impl Answer {
    pub fn json(value: &impl serde::Serialize) -> Self {
        let mut body = serde_json::to_vec_pretty(value).expect("answers have only text as keys");
        body.push(b'\n');
        Self { media_type: "application/json", body }
    }
}

/// The media types that a client takes, in lower case, each with how much it likes it.
#[derive(Clone, Debug, Default)]
pub struct Offer(pub Vec<(String, f32)>);

impl Offer {
    /// Each format has its names, the usual one first. Of formats that are liked alike, the one that the client names
    /// first wins, and then the first here.
    pub fn choose<T: Copy>(&self, formats: &[(T, &[&'static str])]) -> Result<T, ServiceError> {
        let liking = |names: &[&str]| {
            let exactness = |range: &str| match range.strip_suffix('*') {
                Some("*/") => Some(0),
                Some(start) => names[0].starts_with(start).then_some(1),
                None => names.contains(&range).then_some(2),
            };
            let fitting = self.0.iter().enumerate().filter_map(|(at, (range, quality))| {
                Some((exactness(range)?, (*quality * 1000.0) as u16, usize::MAX - at))
            });
            fitting
                .max()
                .map(|(exactness, quality, rank)| (quality, exactness, rank))
                .or(self.0.is_empty().then_some((1, 0, 0)))
        };
        let liked = formats
            .iter()
            .rev()
            .filter_map(|(format, names)| Some((liking(names).filter(|liking| liking.0 > 0)?, *format)));
        liked.max_by_key(|(liking, _)| *liking).map(|(_, format)| format).ok_or_else(|| {
            let mut names: Vec<&str> = formats.iter().map(|(_, names)| names[0]).collect();
            names.dedup();
            ServiceError::new(Code::NotAcceptable, format!("this can be given only as {}", names.join(", ")))
        })
    }

    /// `usual` is for a client that takes any.
    pub fn event_format(&self, usual: OutputFormat) -> Result<OutputFormat, ServiceError> {
        let mut formats = OutputFormat::ALL;
        formats.sort_by_key(|(format, _)| *format != usual);
        self.choose(&formats)
    }

    /// To RDF, for what can be given as either. A client that takes neither gets JSON.
    pub(crate) fn prefers_json(&self) -> bool {
        let formats = [(true, &["application/json", "json"][..])]
            .into_iter()
            .chain(graph_formats().map(|(_, names)| (false, names)));
        self.choose(&formats.collect::<Vec<_>>()).unwrap_or(true)
    }

    fn results_format(&self) -> Result<RowFormat, ServiceError> {
        use RowFormat::{JsonLines, SafeCsv, Standard};
        self.choose(&[
            (
                Standard(QueryResultsFormat::Json),
                &["application/sparql-results+json", "application/json", "json"][..],
            ),
            (
                Standard(QueryResultsFormat::Xml),
                &["application/sparql-results+xml", "application/xml", "text/xml", "xml"],
            ),
            (SafeCsv, &["text/csv", "csv"]),
            (Standard(QueryResultsFormat::Csv), &["text/csv", "csv-exact"]),
            (Standard(QueryResultsFormat::Tsv), &["text/tab-separated-values", "tsv"]),
            (JsonLines, &["application/x-ndjson", "application/jsonl", "jsonl"]),
            (RowFormat::Parquet, &["application/vnd.apache.parquet", "parquet"]),
        ])
    }

    fn graph_format(&self) -> Result<RdfFormat, ServiceError> {
        self.choose(&graph_formats())
    }
}

fn graph_formats() -> [(RdfFormat, &'static [&'static str]); 7] {
    [
        (
            RdfFormat::Turtle,
            &["text/turtle", "application/x-turtle", "application/turtle", "turtle", "ttl"][..],
        ),
        (RdfFormat::NTriples, &["application/n-triples", "text/plain", "ntriples", "nt"]),
        (
            EventFormat::JsonLd.into(),
            &["application/ld+json", "application/json", "jsonld", "json-ld", "json"],
        ),
        (RdfFormat::RdfXml, &["application/rdf+xml", "application/xml", "rdfxml", "rdf+xml", "xml"]),
        (RdfFormat::TriG, &["application/trig", "trig"]),
        (RdfFormat::NQuads, &["application/n-quads", "nquads", "nq"]),
        (RdfFormat::N3, &["text/n3", "n3"]),
    ]
}

/// Takes all that is written, and tells when that is too much.
pub(crate) struct Buffer {
    bytes: Vec<u8>,
    most: usize,
    is_full: Rc<Cell<bool>>,
    is_xml: bool,
}

impl Buffer {
    pub fn new(most: usize) -> Self {
        Self { bytes: Vec::new(), most, is_full: Rc::default(), is_xml: false }
    }

    fn append(&mut self, bytes: &[u8]) {
        self.is_full.set(self.is_full() || self.bytes.len() + bytes.len() > self.most);
        if !self.is_full() {
            self.bytes.extend_from_slice(bytes);
        }
    }

    pub fn is_full(&self) -> bool {
        self.is_full.get()
    }

    pub fn into_answer(self, media_type: &'static str) -> Result<Answer, ServiceError> {
        if self.is_full() {
            return Err(self.too_large());
        }
        Ok(Answer { media_type, body: self.bytes })
    }

    pub fn too_large(&self) -> ServiceError {
        let detail = format!("the answer is larger than {} bytes: ask for less at a time", self.most);
        ServiceError::at_limit(Code::OverLimit, detail, "sparql-result")
    }
}

impl Write for Buffer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if !self.is_xml {
            self.append(bytes);
            return Ok(bytes.len());
        }
        // The libraries leave a value's carriage return as it is, and a parser would read that as a line feed.
        for (index, piece) in bytes.split(|byte| *byte == b'\r').enumerate() {
            if index > 0 {
                self.append(b"&#13;");
            }
            self.append(piece);
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub(crate) fn cannot_write(error: io::Error) -> ServiceError {
    ServiceError::new(Code::NotAcceptable, format!("the answer cannot be written in this format: {error}"))
}

pub(crate) fn boolean(offer: &Offer, value: bool) -> Result<Answer, ServiceError> {
    let format = if let RowFormat::Standard(format) = offer.results_format()? {
        format
    } else {
        QueryResultsFormat::Csv
    };
    let body = QueryResultsSerializer::from_format(format)
        .serialize_boolean_to_writer(Vec::new(), value)
        .map_err(cannot_write)?;
    Ok(Answer { media_type: format.media_type(), body })
}

/// A serializer that has a [`Buffer`]. Each `write` says whether more can be taken.
pub(crate) struct Writer<S> {
    serializer: S,
    media_type: &'static str,
    is_full: Rc<Cell<bool>>,
    is_xml: bool,
    /// Of the last triple, in RDF/XML.
    subject: Option<Term>,
    error: Option<io::Error>,
}

pub(crate) type RowWriter = Writer<bdpl_tables::RowWriter<Buffer>>;
pub(crate) type TripleWriter = Writer<WriterQuadSerializer<Buffer>>;

impl<S> Writer<S> {
    fn goes_on(&mut self, outcome: io::Result<()>) -> bool {
        self.error = self.error.take().or(outcome.err());
        self.error.is_none() && !self.is_full.get()
    }

    fn finish_with(self, finish: impl FnOnce(S) -> io::Result<Buffer>) -> Result<Answer, ServiceError> {
        self.error
            .map_or_else(|| finish(self.serializer), Err)
            .map_err(cannot_write)?
            .into_answer(self.media_type)
    }
}

impl RowWriter {
    pub fn new(offer: &Offer, columns: &[Variable], most: usize) -> Result<Self, ServiceError> {
        let format = offer.results_format()?;
        let is_xml = format == RowFormat::Standard(QueryResultsFormat::Xml);
        let buffer = Buffer { is_xml, ..Buffer::new(most) };
        let is_full = buffer.is_full.clone();
        let serializer =
            bdpl_tables::RowWriter::new(format, columns.to_vec(), buffer).map_err(cannot_write)?;
        Ok(Self { serializer, media_type: format.media_type(), is_full, is_xml, subject: None, error: None })
    }

    pub fn write(&mut self, values: &[Option<Term>]) -> bool {
        if self.is_xml
            && let Err(error) = values.iter().flatten().try_for_each(xml::check_term)
        {
            return self.goes_on(Err(error));
        }
        let outcome = self.serializer.write(values);
        self.goes_on(outcome)
    }

    pub fn finish(self) -> Result<Answer, ServiceError> {
        self.finish_with(bdpl_tables::RowWriter::finish)
    }
}

impl TripleWriter {
    pub fn document(
        offer: &Offer,
        prefixes: &[(&str, &str)],
        most: usize,
        triples: impl IntoIterator<Item = Triple>,
    ) -> Result<Answer, ServiceError> {
        let prefixes = prefixes.iter().map(|(name, iri)| (name.to_string(), iri.to_string())).collect();
        let mut writer = Self::new(offer, &prefixes, most)?;
        let _ = triples.into_iter().all(|triple| writer.write(&triple));
        writer.finish()
    }

    pub fn new(
        offer: &Offer,
        prefixes: &BTreeMap<String, String>,
        most: usize,
    ) -> Result<Self, ServiceError> {
        let format = offer.graph_format()?;
        let is_xml = format == RdfFormat::RdfXml;
        let buffer = Buffer { is_xml, ..Buffer::new(most) };
        let is_wanted = |name: &str| {
            matches!(format, RdfFormat::Turtle | RdfFormat::TriG) && !["fn", "owl"].contains(&name)
        };
        let add = |serializer: RdfSerializer, (name, iri): (&String, &String)| {
            serializer.clone().with_prefix(name, iri).unwrap_or(serializer)
        };
        let serializer =
            prefixes.iter().filter(|(name, _)| is_wanted(name)).fold(RdfSerializer::from_format(format), add);
        let is_full = buffer.is_full.clone();
        Ok(Self {
            serializer: serializer.for_writer(buffer),
            media_type: format.media_type(),
            is_full,
            is_xml,
            subject: None,
            error: None,
        })
    }

    pub fn write(&mut self, triple: &Triple) -> bool {
        if self.is_xml {
            let is_first = self.subject.replace(triple.subject.clone()).as_ref() != Some(&triple.subject);
            if let Err(error) = xml::check_triple(triple, is_first) {
                return self.goes_on(Err(error));
            }
        }
        let outcome = self.serializer.serialize_triple(triple.to_rdf());
        self.goes_on(outcome)
    }

    pub fn finish(self) -> Result<Answer, ServiceError> {
        self.finish_with(WriterQuadSerializer::finish)
    }
}
