//! Kafka's records as messages, and events as records.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bdpl_bus::{POSITION_HEADER, flat_event, write_events};
use bdpl_event::{Digest, Term, Time, vocab};
use bdpl_storage::{Position, Stored};
use bdpl_tables::{InputFormat, TableFormat, TypedColumn, TypedValue};
use bytes::Bytes;
use rdkafka::message::{BorrowedMessage, Header, Headers, Message as _, OwnedHeaders};
use serde_json::{Map, Value};

use super::settings::{RecordTime, SinkSettings, SourceSettings};
use crate::sink::digest_of_id;
use crate::{Batch, Content, Message, Payload};

const MILLISECOND: i128 = 1_000_000;

/// Makes messages of one source's records.
pub(super) struct Reading {
    topic: Arc<str>,
    stream: Term,
    format: Option<InputFormat>,
    topic_column: TypedColumn,
    seed: u128,
    most_payload_bytes: usize,
}

impl Reading {
    pub fn new(settings: &SourceSettings, most_payload_bytes: usize) -> Self {
        Self {
            topic: settings.topic.as_str().into(),
            stream: vocab::stream(&settings.stream),
            format: settings.format,
            topic_column: ("topic".into(), TypedValue::Term(Term::string(&settings.topic))),
            seed: Digest::new().bytes(settings.topic.as_bytes()).finish(),
            most_payload_bytes,
        }
    }

    /// A record with neither a key nor a value is none.
    pub fn message(&self, record: &BorrowedMessage<'_>) -> Option<Message> {
        let (value, format) = match (record.payload(), record.key()) {
            (Some(value), _) if !value.is_empty() => (value, self.format),
            (_, Some(_)) => (&br#"{"tombstone":true}"#[..], Some(InputFormat::Table(TableFormat::Json))),
            (_, None) => return None,
        };
        // A Schema Registry's serializers put a zero and four bytes of the schema's id first.
        let (value, refusal) = match value {
            [0, 0, _, _, _, json @ ..] if json.starts_with(b"{") => (json, None),
            [0, 0, _, _, _, ..] => (
                value,
                Some(
                    "the value begins with the id of a schema, as Avro and Protobuf do: only JSON is read after that",
                ),
            ),
            _ => (value, None),
        };
        let mut columns = vec![self.topic_column.clone()];
        columns.extend(record.key().map(|key| column("key", key)));
        if let Some(headers) = record.headers() {
            // The library panics on a header whose name is not UTF-8. That costs only the header.
            let header = |number| catch_unwind(AssertUnwindSafe(|| headers.try_get(number))).ok().flatten();
            let all = (0..headers.count())
                .filter_map(header)
                .filter_map(|header| Some(column(header.key, header.value?)));
            columns.push(("headers".into(), TypedValue::Nested(all.collect())));
        }
        let milliseconds = record.timestamp().to_millis().filter(|milliseconds| *milliseconds > 0);
        let mut seed = Digest::new();
        seed.number(self.seed as i128)
            .number(record.partition())
            .number(record.offset())
            .number(milliseconds.unwrap_or(0));
        let payload = Payload {
            stream: self.stream.clone(),
            format,
            bytes: Bytes::copy_from_slice(&value[..value.len().min(self.most_payload_bytes)]),
            length: value.len(),
            columns,
            refusal,
            offset: Some(record.offset()),
        };
        Some(Message {
            topic: self.topic.clone(),
            partition: record.partition(),
            id_seed: seed.finish(),
            time: milliseconds.map(|milliseconds| Time(i128::from(milliseconds) * MILLISECOND)),
            content: Content::Payload(payload),
        })
    }

    pub fn notice(&self, partition: i32, reason: String) -> Message {
        let id_seed = Digest::new().number(self.seed as i128).bytes(reason.as_bytes()).finish();
        Message {
            topic: self.topic.clone(),
            partition,
            id_seed,
            time: None,
            content: Content::Notice(reason),
        }
    }
}

/// Bytes that are no text are given in Base64, under a name that says so.
fn column(name: &str, bytes: &[u8]) -> TypedColumn {
    match str::from_utf8(bytes).ok().filter(|text| !text.contains('\0')) {
        Some(text) => (name.into(), TypedValue::Term(Term::string(text))),
        None => (format!("{name}_base64").into(), TypedValue::Term(Term::string(&STANDARD.encode(bytes)))),
    }
}

/// One event, ready to be produced.
pub(super) struct Outgoing {
    pub key: String,
    pub value: Vec<u8>,
    pub headers: Vec<(String, String)>,
    pub milliseconds: Option<i64>,
    pub id: Term,
    pub position: Position,
    pub digest: u128,
}

impl Outgoing {
    /// A retraction has the key of what it withdraws, so that it follows that in one partition.
    pub fn new(settings: &SinkSettings, batch: &Batch, stored: &Stored) -> Self {
        let event = &stored.logged.event;
        let needs_columns = settings.key.is_some() || !settings.headers.is_empty();
        let described = batch.retracted.get(&stored.position).unwrap_or(stored);
        let columns = if needs_columns { flat_event(&described.logged.event) } else { Map::new() };
        let key = settings.key.as_ref().and_then(|name| text_in(&columns, name));
        let mut headers = vec![
            ("content-type".to_owned(), batch.format.media_type().to_owned()),
            (POSITION_HEADER.to_owned(), stored.position.to_string()),
        ];
        headers.extend(
            settings.headers.iter().filter_map(|name| Some((name.clone(), text_in(&columns, name)?))),
        );
        let mut value = write_events(batch.format, std::slice::from_ref(stored));
        value.truncate(value.trim_ascii_end().len());
        // Kafka has no time before 1970.
        let milliseconds =
            i64::try_from(event.time().0 / MILLISECOND).ok().filter(|milliseconds| *milliseconds > 0);
        Self {
            key: key.unwrap_or_else(|| stored.logged.retracts().unwrap_or(event.id()).text().to_owned()),
            value,
            headers,
            milliseconds: milliseconds.filter(|_| settings.time == RecordTime::Event),
            id: event.id().clone(),
            position: stored.position,
            digest: digest_of_id(stored),
        }
    }

    pub fn owned_headers(&self) -> OwnedHeaders {
        let add = |all: OwnedHeaders, (key, value): &(String, String)| {
            all.insert(Header { key, value: Some(value) })
        };
        self.headers.iter().fold(OwnedHeaders::new_with_capacity(self.headers.len()), add)
    }
}

/// The name may have dots, for a nested value.
fn text_in(columns: &Map<String, Value>, name: &str) -> Option<String> {
    let Some(value) = columns.get(name) else {
        let (outer, inner) = name.split_once('.')?;
        return text_in(columns.get(outer)?.as_object()?, inner);
    };
    Some(value.as_str().map_or_else(|| value.to_string(), str::to_owned))
}
