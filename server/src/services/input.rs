//! How a request's body, or a message, is read.

use std::borrow::Cow;
use std::io::{self, Read};
use std::sync::Arc;

use bdpl_bus::{Destined, Publication};
use bdpl_event::{DataFormat, Decoding, Digest, Quad, ReadError, ReadOptions, Term, Time, vocab};
use bdpl_tables::{Binary, Data, Findings, InputFormat, Mapping, MappingError, Reader, Rules};
use serde_json::{Map, Value};

use super::caller::Caller;
use crate::context::descriptions::{findings_of, mapping_of};
use crate::error::{Code, ServiceError};
use crate::ids::fresh_number;

/// Bytes as they were sent, with what their sender says of them.
#[derive(Clone, Copy)]
pub struct Input<'a> {
    pub bytes: &'a [u8],
    /// If no format is given, the first bytes tell it.
    pub format: Option<InputFormat>,
    pub mapping: &'a Mapping,
}

/// The events of one request as text, and how they are read.
pub(super) struct Batch<'a> {
    pub text: Cow<'a, [u8]>,
    pub encoding_warning: Option<ReadError>,
    pub rules: Arc<Rules>,
    pub format: Option<InputFormat>,
    pub findings: Findings,
    options: ReadOptions,
    arrival: Time,
}

impl<'a> Batch<'a> {
    /// The request's options come before those that the stream keeps. `key` is the request's `Idempotency-Key`.
    pub fn new(
        caller: &Caller,
        input: Input<'a>,
        stream: Option<&Term>,
        key: Option<&str>,
        (publication, destined): (&Publication, Destined<'_>),
    ) -> Result<Self, ServiceError> {
        let store = &caller.context.store;
        let kept = stream.map(|stream| mapping_of(store, stream)).transpose()?.unwrap_or_default();
        let rules = rules_of(caller, input.mapping.clone().or(kept))?;
        let (text, format, encoding_warning) = match table_text(caller, input.bytes, &rules)? {
            Some((text, format)) => (text.into(), Some(format), None),
            None => {
                decode_events(input.bytes, &rules).map(|(text, warning)| (text, input.format, warning))?
            }
        };
        let format = InputFormat::settle(format, &text, true);
        check_use(caller, input, format)?;
        let mut options = read_options(caller, "body", text.len(), key);
        if let Some(InputFormat::Table(_)) = format {
            options.max_total_bytes = most_expanded(caller, usize::MAX);
        }
        Ok(Self {
            text,
            encoding_warning,
            rules,
            format,
            findings: stream.map(|stream| findings_of(store, stream)).transpose()?.unwrap_or_default(),
            options: publication.options_for(destined, options),
            arrival: publication.arrival(),
        })
    }

    pub fn reader(&self) -> Reader {
        let mut reader = Reader::new(self.format, self.rules.clone(), self.options.clone())
            .with_findings(self.findings.clone());
        reader.set_arrival(self.arrival);
        reader
    }
}

/// Refuses a request's own option that does not apply to its body. Those that a stream keeps are for bodies of any format.
fn check_use(caller: &Caller, input: Input<'_>, format: Option<InputFormat>) -> Result<(), ServiceError> {
    if *input.mapping == Mapping::default() {
        return Ok(());
    }
    let is_workbook = Binary::of(input.bytes) == Some(Binary::Workbook);
    let outcome = rules_of(caller, input.mapping.clone())?.check_use(format.as_slice(), is_workbook);
    outcome.map_err(|error| ServiceError::new(Code::BadRequest, error))
}

/// A workbook or a Parquet file as text, with that text's format. It is `None` for any other body.
pub(super) fn table_text(
    caller: &Caller,
    bytes: &[u8],
    rules: &Rules,
) -> Result<Option<(Vec<u8>, InputFormat)>, ServiceError> {
    let Some(binary) = Binary::of(bytes) else { return Ok(None) };
    let most = caller.settings().limits.body_bytes.saturating_mul(8);
    let mut text = Vec::new();
    let outcome = binary
        .text(bytes.to_vec(), rules.sheet(), most)
        .and_then(|own| own.take(most as u64).read_to_end(&mut text));
    match outcome {
        Ok(length) if length < most => Ok(Some((text, InputFormat::Table(binary.text_format())))),
        Err(error) if error.kind() != io::ErrorKind::FileTooLarge => {
            Err(ServiceError::new(Code::BadSyntax, error))
        }
        _ => Err(ServiceError::at_limit(
            Code::TooLarge,
            format!("unpacked, the body is larger than {most} bytes"),
            "body",
        )),
    }
}

pub(super) fn rules_of(caller: &Caller, mapping: Mapping) -> Result<Arc<Rules>, ServiceError> {
    mapping.compile("map", caller.settings().query).map_err(|error| match error {
        MappingError::Setting(message) => ServiceError::new(Code::BadRequest, message),
        MappingError::Map(error) => error.into(),
    })
}

/// For a request of this many bytes. `name` is what errors call the text.
pub(super) fn read_options(caller: &Caller, name: &str, bytes: usize, key: Option<&str>) -> ReadOptions {
    let seed = |key: &str| Digest::new().bytes(caller.name().as_bytes()).bytes(key.as_bytes()).finish();
    ReadOptions {
        max_event_bytes: caller.settings().engine.event_bytes,
        max_total_bytes: most_expanded(caller, bytes),
        contexts: Some(caller.context.remote_contexts.clone()),
        id_seed: Some(key.map_or_else(fresh_number, seed)),
        ..ReadOptions::new(name, vocab::STREAM.clone())
    }
}

/// What a body of this size may take in memory, with its IRIs in full.
pub(super) fn most_expanded(caller: &Caller, bytes: usize) -> usize {
    let settings = caller.settings();
    let most = bytes.saturating_mul(128).min(settings.limits.body_bytes.saturating_mul(16));
    most.saturating_add(settings.engine.event_bytes.saturating_mul(4))
}

/// Reads static data, and gives its quads and the warnings.
pub(super) fn read_data(
    caller: &Caller,
    input: Input<'_>,
    other: Option<DataFormat>,
) -> Result<(Vec<Quad>, Vec<String>), ServiceError> {
    let rules = rules_of(caller, input.mapping.clone())?;
    let (text, format) = match table_text(caller, input.bytes, &rules)? {
        Some((text, format)) => (Cow::from(text), Some(format)),
        None => (into_bytes(body_decoding(&rules).decode(input.bytes)?), input.format),
    };
    check_use(caller, input, InputFormat::settle(format, &text, true).filter(|_| other.is_none()))?;
    let options = ReadOptions {
        max_total_bytes: most_expanded(caller, text.len()),
        ..read_options(caller, "body", 0, None)
    };
    Ok(with_warnings(bdpl_tables::read_data(format, other, rules, (options, &Findings::default()), &text)?))
}

/// Like [`read_data`], for a body of any size. `take` gets all quads but the last, which are given.
pub(super) fn stream_data(
    caller: &Caller,
    (format, other): (Option<InputFormat>, Option<DataFormat>),
    mapping: &Mapping,
    mut body: impl Read,
    take: impl FnMut(Vec<Quad>) -> Result<(), ServiceError>,
) -> Result<(Vec<Quad>, Vec<String>), ServiceError> {
    let rules = rules_of(caller, mapping.clone())?;
    let mut start = Vec::new();
    body.by_ref().take(Binary::MAGIC_BYTES as u64).read_to_end(&mut start)?;
    if Binary::of(&start).is_some() {
        let detail =
            "a workbook or a Parquet file is read whole, and this is too large for that: send it as CSV";
        return Err(ServiceError::at_limit(Code::TooLarge, detail, "body"));
    }
    let text = body_decoding(&rules).reader(start.as_slice().chain(body));
    // The limit is on each batch, whose size does not depend on that of a body.
    const BATCH_BYTES: usize = 256 << 20;
    let options = ReadOptions { max_total_bytes: BATCH_BYTES, ..read_options(caller, "body", 0, None) };
    bdpl_tables::stream_data(format, other, rules, options, text, take).map(with_warnings)
}

fn with_warnings(Data { quads, warnings, skipped, .. }: Data) -> (Vec<Quad>, Vec<String>) {
    let count = (skipped.count > 0).then(|| format!("bad rows that were skipped: {}", skipped.count));
    let told = warnings
        .iter()
        .chain(&skipped.causes)
        .map(|warning| format!("line {}: {}", warning.place.line, warning.message));
    (quads, count.into_iter().chain(told).collect())
}

fn body_decoding(rules: &Rules) -> Decoding {
    Decoding { encoding: rules.encoding, setting: Some("the parameter encoding="), ..Decoding::new("body") }
}

pub(super) fn into_bytes(text: Cow<'_, str>) -> Cow<'_, [u8]> {
    match text {
        Cow::Borrowed(text) => text.as_bytes().into(),
        Cow::Owned(text) => text.into_bytes().into(),
    }
}

/// Decodes a body of events. If bad rows are skipped, bytes that do not fit only spoil their rows, and give a warning.
fn decode_events<'a>(
    bytes: &'a [u8],
    rules: &Rules,
) -> Result<(Cow<'a, [u8]>, Option<ReadError>), ReadError> {
    let decoding = body_decoding(rules);
    let error = match decoding.decode(bytes) {
        Ok(text) => return Ok((into_bytes(text), None)),
        Err(error) => error,
    };
    let mut text = Vec::new();
    let mut reader = decoding.reader(bytes).skipping_errors(true);
    if rules.skips_errors() && reader.read_to_end(&mut text).is_ok() {
        return Ok((text.into(), Some(error)));
    }
    Err(error)
}

/// Decodes a source's message, which only its stream can give an encoding.
pub(super) fn decode_message<'a>(bytes: &'a [u8], rules: &Rules) -> Result<Cow<'a, str>, ReadError> {
    let setting = Some("bdpl stream set NAME --encoding ");
    Decoding { encoding: rules.encoding, setting, ..Decoding::new("message") }.decode(bytes)
}

/// serde would take a list for the fields of an object, in their order.
pub(super) fn check_objects(fields: &Map<String, Value>, names: &[&str]) -> Result<(), ServiceError> {
    match names.iter().find(|name| fields.get(**name).is_some_and(Value::is_array)) {
        Some(name) => {
            Err(ServiceError::new(Code::BadRequest, format!("expected an object as `{name}`, found a list")))
        }
        None => Ok(()),
    }
}
