//! One JSON object in memory. Numbers keep their spelling.

use std::ops::Range;

use bdpl_event::{ReadError, Term, vocab};
use json_event_parser::{JsonEvent, SliceJsonParser};

use crate::column::datatype_of;
use crate::field::composed;
use crate::rows::Rows;

/// Each takes about 200 bytes until its object has been read.
const MAX_OBJECT_VALUES: usize = 6_000_000;

/// A key, as a string, and its value.
pub(super) type Member = (Term, Node);

#[derive(Clone)]
pub(super) enum Node {
    /// `null` or `""`, which give no triple, as an empty cell gives none.
    Nothing,
    Value(Term),
    Array(Vec<Node>),
    Object(Vec<Member>),
}

impl Node {
    pub fn value(&self) -> Option<&Term> {
        if let Self::Value(value) = self { Some(value) } else { None }
    }

    pub fn items(&self) -> Option<&[Self]> {
        if let Self::Array(items) = self { Some(items) } else { None }
    }

    pub fn members(&self) -> Option<&[Member]> {
        if let Self::Object(members) = self { Some(members) } else { None }
    }

    pub fn is_single(&self) -> bool {
        matches!(self, Self::Nothing | Self::Value(_))
    }
}

pub(super) fn member<'a>(members: &'a [Member], key: &str) -> Option<&'a Node> {
    members.iter().find(|(own, _)| own.text() == key).map(|(_, node)| node)
}

/// Parses the object that lies there. Its nesting has been checked.
pub(super) fn parse(at: Range<u64>, rows: &mut Rows) -> Result<Vec<Member>, ReadError> {
    let Rows { text, terms, options, .. } = rows;
    let mut parser = SliceJsonParser::new(&text.since(at.start)[..(at.end - at.start) as usize]);
    let mut open = Vec::<Node>::new();
    let mut count = 0_usize;
    loop {
        let event = parser.parse_next().map_err(|error| {
            let fault = error.location();
            let place = text.place(at.start + fault.start.offset..at.start + fault.end.offset);
            ReadError::new(place, format!("this is no JSON: {}", error.message()))
        })?;
        let node = match event {
            JsonEvent::StartObject => {
                open.push(Node::Object(Vec::with_capacity(if open.is_empty() { 8 } else { 0 })));
                continue;
            }
            JsonEvent::StartArray => {
                open.push(Node::Array(Vec::new()));
                continue;
            }
            JsonEvent::ObjectKey(key) => {
                if let Some(Node::Object(members)) = open.last_mut() {
                    members.push((terms.string(&key), Node::Nothing));
                }
                continue;
            }
            JsonEvent::EndObject | JsonEvent::EndArray | JsonEvent::Eof => {
                open.pop().unwrap_or(Node::Nothing)
            }
            JsonEvent::String(text) if !text.is_empty() => Node::Value(terms.string(&composed(&text))),
            JsonEvent::Number(text) => Node::Value(terms.typed(&text, datatype_of(&text))),
            JsonEvent::Boolean(value) => {
                Node::Value(terms.typed(if value { "true" } else { "false" }, &vocab::XSD_BOOLEAN))
            }
            JsonEvent::String(_) | JsonEvent::Null => Node::Nothing,
        };
        match (open.last_mut(), node) {
            (Some(Node::Array(items)), node) => items.push(node),
            (Some(Node::Object(members)), node) => {
                if let Some((_, value)) = members.last_mut() {
                    *value = node;
                }
            }
            (_, Node::Object(members)) => return Ok(members),
            _ => return Ok(Vec::new()),
        }
        count += 1;
        let most = MAX_OBJECT_VALUES.min(options.max_total_bytes / size_of::<crate::field::Field>());
        if count > most {
            let message = format!(
                "this object has more than the limit of {most} values: put its rows in an array at the top, or one on each line"
            );
            return Err(ReadError::too_large(text.place(at.start..at.start + 1), message));
        }
    }
}
