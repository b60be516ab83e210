//! Static data in any format. In a table, each row is a blank node.

use std::io::{self, Read};
use std::sync::Arc;

use bdpl_event::{DataFormat, Place, Quad, ReadError, ReadOptions, Skipped};

use crate::{Findings, InputFormat, Reader, Rules, TableFormat};

/// The first bytes of a text tell its format, and a stream is read in pieces of this size.
const PIECE_BYTES: usize = 1 << 20;

/// Static data, with what was odd in it.
#[derive(Debug, Default)]
pub struct Data {
    pub quads: Vec<Quad>,
    pub warnings: Vec<ReadError>,
    pub skipped: Skipped,
    /// See [`Reader::codes`].
    pub codes: Findings,
}

enum Format {
    Table(TableFormat),
    Rdf(DataFormat),
}

fn format_of(format: Option<InputFormat>, other: Option<DataFormat>, start: &[u8]) -> Format {
    match if other.is_none() { InputFormat::settle(format, start, true) } else { None } {
        Some(InputFormat::Table(table)) => Format::Table(table),
        Some(InputFormat::Rdf(rdf)) if format.is_some() => Format::Rdf(rdf.into()),
        _ => Format::Rdf(other.unwrap_or_else(|| DataFormat::sniff(start))),
    }
}

/// Reads a whole text. `other` is for the formats that events never come in.
pub fn read_data(
    format: Option<InputFormat>,
    other: Option<DataFormat>,
    rules: Arc<Rules>,
    (options, findings): (ReadOptions, &Findings),
    text: &[u8],
) -> Result<Data, ReadError> {
    match format_of(format, other, text) {
        Format::Table(table) => {
            let new =
                || Reader::of_data(table, rules.clone(), options.clone()).with_findings(findings.clone());
            Reader::read_whole(text, new).map(data_of)
        }
        Format::Rdf(rdf) => {
            let quads = bdpl_event::read_data_with(&options, rdf, text)?;
            Ok(Data { quads, ..Data::default() })
        }
    }
}

/// Like [`read_data`], for a text of any length. `take` gets the quads in batches, to each of which the limit on all the input applies.
/// What is given in the end has the last batch.
///
/// A fault in the text comes as a [`ReadError`] inside an [`io::Error`].
pub fn stream_data<E: From<io::Error>>(
    format: Option<InputFormat>,
    other: Option<DataFormat>,
    rules: Arc<Rules>,
    options: ReadOptions,
    mut text: impl Read,
    mut take: impl FnMut(Vec<Quad>) -> Result<(), E>,
) -> Result<Data, E> {
    let invalid = |error: ReadError| io::Error::new(io::ErrorKind::InvalidData, error);
    let mut piece = Vec::new();
    text.by_ref().take(PIECE_BYTES as u64).read_to_end(&mut piece)?;
    let rdf = match format_of(format, other, &piece) {
        Format::Rdf(rdf) => rdf,
        Format::Table(table) => {
            let mut reader = Reader::of_data(table, rules, options);
            while !piece.is_empty() {
                reader.feed(&piece).map_err(invalid)?;
                take(reader.take_quads())?;
                piece.clear();
                text.by_ref().take(PIECE_BYTES as u64 / 8).read_to_end(&mut piece)?;
            }
            reader.finish().map_err(invalid)?;
            let warning = reader
                .revision()
                .map(|revision| ReadError::new(Place::at(&reader.options().name, 1, 1), revision.warning()));
            let mut data = data_of(reader);
            data.warnings.extend(warning);
            return Ok(data);
        }
    };
    let Some(quads) = bdpl_event::stream_data(&options.name, rdf, piece.chain(text)) else {
        let message = "a document in this format is read whole, and this is too large for that: send it as Turtle, TriG, N-Triples or N-Quads";
        return Err(invalid(ReadError::too_large(Place::at(&options.name, 1, 1), message)).into());
    };
    let (mut batch, mut bytes) = (Vec::new(), 0);
    for quad in quads {
        bytes += batch.push_mut(quad?).triple.text_len();
        if bytes > PIECE_BYTES {
            take(std::mem::take(&mut batch))?;
            bytes = 0;
        }
    }
    Ok(Data { quads: batch, ..Data::default() })
}

fn data_of(mut reader: Reader) -> Data {
    Data {
        quads: reader.take_quads(),
        warnings: reader.take_warnings(),
        skipped: reader.take_skipped(),
        codes: reader.codes(),
    }
}
