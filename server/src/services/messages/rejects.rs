//! The events that tell of what a source or a sink could not pass on.

use base64::Engine as _;
use bdpl_bus::{Destined, Publication};
use bdpl_connectors::{Content, Message};
use bdpl_event::{ReadOptions, Term};
use bdpl_tables::{InputFormat, Mapping, Reader, TableFormat, TypedColumn, TypedValue};
use serde_json::{Map, Value, json};

use super::reading::Rejection;
use crate::error::ServiceError;
use crate::services::caller::Caller;
use crate::services::input;

/// The most that a reject has of each value of a row, and of a reason.
const LONGEST_VALUE: usize = 1000;
const LONGEST_REASON: usize = 16 << 10;

/// Adds a JSON object as an event. The same row with the same `id_seed` is a duplicate.
pub(crate) fn add_reject(
    caller: &Caller,
    publication: &mut Publication,
    row: &Value,
    rejects: &Term,
    id_seed: u128,
) -> Result<(), ServiceError> {
    let destined = Destined::Only(rejects);
    let options = ReadOptions {
        max_total_bytes: input::most_expanded(caller, usize::MAX),
        // The message's own events have the seed itself.
        id_seed: Some(!id_seed),
        ..input::read_options(caller, "reject", 0, None)
    };
    let options = publication.options_for(destined, options);
    let mapping = Mapping { time_columns: Some(vec!["arrival".to_owned()]), ..Mapping::default() };
    let rules = input::rules_of(caller, mapping)?;
    let new_reader =
        || Reader::new(Some(InputFormat::Table(TableFormat::Json)), rules.clone(), options.clone());
    publication.add_read(new_reader, row.to_string().as_bytes(), destined)?;
    Ok(())
}

pub(super) fn row_of(caller: &Caller, message: &Message, rejection: &Rejection) -> Value {
    let most = caller.settings().engine.event_bytes / 2;
    let mut row = json!({ "topic": &*message.topic, "reason": cut(&rejection.reason, LONGEST_REASON) });
    match &message.content {
        Content::Payload(payload) => {
            row["bytes"] = payload.length.into();
            if let Some(offset) = payload.offset {
                row["partition"] = message.partition.into();
                row["offset"] = offset.into();
            }
            let kept = &payload.bytes[..payload.bytes.len().min(most)];
            match str::from_utf8(kept) {
                Ok(text) => row["payload"] = text.into(),
                Err(_) => row["base64"] = base64::engine::general_purpose::STANDARD.encode(kept).into(),
            }
        }
        Content::Row { columns, .. } => row["payload"] = cut(&object_of(columns).to_string(), most).into(),
        Content::GraphRow(_) | Content::Graph { .. } | Content::Notice(_) => {}
    }
    if rejection.is_partial {
        row["partial"] = true.into();
    }
    row
}

fn object_of(columns: &[TypedColumn]) -> Value {
    let member = |(name, value): &TypedColumn| match value {
        TypedValue::Term(term) => (name.to_string(), cut(term.text(), LONGEST_VALUE).into()),
        TypedValue::Nested(inner) => (name.to_string(), object_of(inner)),
    };
    Map::from_iter(columns.iter().map(member)).into()
}

fn cut(text: &str, most: usize) -> &str {
    &text[..text.floor_char_boundary(most)]
}
