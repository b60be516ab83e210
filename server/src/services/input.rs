//! How a request's body, or a message, is read.

use std::borrow::Cow;
use std::io::Read;
use std::sync::Arc;

use bdpl_event::{DataFormat, Decoding, Digest, Quad, ReadError, ReadOptions, vocab};
use bdpl_tables::{Data, InputFormat, Mapping, MappingError, Rules};
use serde_json::{Map, Value};

use super::caller::Caller;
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
    let text = body_decoding(&rules).decode(input.bytes)?;
    let options = ReadOptions {
        max_total_bytes: most_expanded(caller, text.len()),
        ..read_options(caller, "body", 0, None)
    };
    Ok(with_warnings(bdpl_tables::read_data(input.format, other, rules, options, text.as_bytes())?))
}

/// Like [`read_data`], for a body of any size. `take` gets all quads but the last, which are given.
pub(super) fn stream_data(
    caller: &Caller,
    (format, other): (Option<InputFormat>, Option<DataFormat>),
    mapping: &Mapping,
    body: impl Read,
    take: impl FnMut(Vec<Quad>) -> Result<(), ServiceError>,
) -> Result<(Vec<Quad>, Vec<String>), ServiceError> {
    let rules = rules_of(caller, mapping.clone())?;
    let text = body_decoding(&rules).reader(body);
    // The limit is on each batch, whose size does not depend on that of a body.
    const BATCH_BYTES: usize = 256 << 20;
    let options = ReadOptions { max_total_bytes: BATCH_BYTES, ..read_options(caller, "body", 0, None) };
    bdpl_tables::stream_data(format, other, rules, options, text, take).map(with_warnings)
}

fn with_warnings(Data { quads, warnings, skipped }: Data) -> (Vec<Quad>, Vec<String>) {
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

/// Decodes a body of events. If bad rows are skipped, bytes that do not fit only spoil their rows, and give a warning.
pub(super) fn decode_events<'a>(
    bytes: &'a [u8],
    rules: &Rules,
) -> Result<(Cow<'a, [u8]>, Option<ReadError>), ReadError> {
    let decoding = body_decoding(rules);
    let error = match decoding.decode(bytes) {
        Ok(Cow::Borrowed(text)) => return Ok((text.as_bytes().into(), None)),
        Ok(Cow::Owned(text)) => return Ok((text.into_bytes().into(), None)),
        Err(error) => error,
    };
    let mut text = Vec::new();
    let mut reader = decoding.reader(bytes).skipping_errors(true);
    if rules.skips_errors() && reader.read_to_end(&mut text).is_ok() {
        return Ok((text.into(), Some(error)));
    }
    Err(error)
}

/// Decodes an MQTT message, which only its stream can give an encoding.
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
