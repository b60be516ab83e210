//! JSON and JSON Lines. An object is a row, a nested one a blank node, and an array several values of one property.

use std::ops::Range;
use std::sync::Arc;

use bdpl_event::{Edge, JsonFrames, ReadError, Term, vocab};
use json_event_parser::{JsonEvent, SliceJsonParser};

use crate::csv::{Rest, datatype_of};
use crate::field::{Field, Name};
use crate::rows::{Row, Rows, composed};

/// An object may hold all the rows, and is parsed whole.
const MAX_OBJECT_BYTES: u64 = 256 << 20;
/// Each takes about 200 bytes until its object has been read.
const MAX_OBJECT_VALUES: usize = 6_000_000;

pub(crate) struct Json {
    is_lines: bool,
    /// Where the object that is being read begins, or else the next byte.
    pub offset: u64,
    open: Option<Open>,
    is_in_array: bool,
    /// After an error, the next object is the first that begins a line with this many spaces.
    resumes_at: Option<usize>,
    /// The spaces that the present line begins with, and whether it has had anything else.
    indent: (usize, bool),
}

struct Open {
    frames: JsonFrames,
    length: usize,
    /// Whether the object has more than `{` on its first line, and whether that line has ended.
    has_text: bool,
    has_break: bool,
}

/// An object that is being parsed. The row itself has no blank node and no name.
struct Level {
    node: Option<Term>,
    name: Option<Arc<Name>>,
    /// The one whose value comes next.
    key: Option<Arc<Name>>,
    /// Whether that is an array.
    is_list: bool,
}

impl Json {
    pub fn new(is_lines: bool) -> Self {
        Self { is_lines, offset: 0, open: None, is_in_array: false, resumes_at: None, indent: (0, false) }
    }

    pub fn read(&mut self, rest: Rest, rows: &mut Rows) -> Result<(), ReadError> {
        loop {
            let Some(open) = &mut self.open else {
                let Some(&byte) = rows.text.since(self.offset).first() else { break };
                self.read_between(byte, rows)?;
                continue;
            };
            let text = rows.text.since(self.offset);
            let start = self.offset;
            let edge = text[open.length..].iter().find_map(|byte| open.read(*byte, self.is_lines));
            let end = start + open.length as u64;
            let fault = match edge {
                Some(Edge::Fault(message)) => rows.error(end - 1..end, message),
                Some(_) => match parse(start..end, rows) {
                    Ok(fields) => {
                        self.open = None;
                        self.offset = end;
                        take_object(&fields, start..end, rows)?;
                        continue;
                    }
                    Err(fault) if fault.is_too_large => return Err(fault),
                    Err(fault) if !open.has_break => {
                        self.open = None;
                        self.offset = end;
                        rows.take(Err(fault))?;
                        continue;
                    }
                    Err(fault) => fault,
                },
                None if rest == Rest::None => {
                    rows.error(start..start + 1, "this object is never closed: is the input cut short?")
                }
                None if end - start > MAX_OBJECT_BYTES => return Err(rows.too_large(start)),
                None => return Ok(()),
            };
            rows.take(Err(fault))?;
            self.open = None;
            self.offset = start + 1;
            self.resumes_at = Some(self.indent.0);
        }
        if rest == Rest::None && self.is_in_array && self.resumes_at.is_none() {
            rows.take(Err(ReadError::new(
                rows.text.place_of_end(),
                "the array is never closed: is the input cut short?",
            )))?;
        }
        Ok(())
    }

    fn read_between(&mut self, byte: u8, rows: &mut Rows) -> Result<(), ReadError> {
        let is_next = self.resumes_at.is_none_or(|spaces| self.indent == (spaces, false));
        match byte {
            b'\n' | b'\r' => self.indent = (0, false),
            b' ' | b'\t' => self.indent.0 += usize::from(!self.indent.1),
            b'{' if is_next => {
                self.open = Some(Open {
                    frames: JsonFrames::default(),
                    length: 0,
                    has_text: false,
                    has_break: false,
                });
                self.resumes_at = None;
                self.indent.1 = true;
                return Ok(());
            }
            _ if self.resumes_at.is_some() => self.indent.1 = true,
            b'[' | b']' if self.is_in_array == (byte == b']') => self.is_in_array = byte == b'[',
            b',' => {}
            _ => {
                rows.take(Err(
                    rows.error(self.offset..self.offset + 1, "expected `{`: a row is a JSON object")
                ))?;
                self.resumes_at = Some(self.indent.0);
                self.indent.1 = true;
            }
        }
        self.offset += 1;
        Ok(())
    }
}

impl Open {
    fn read(&mut self, byte: u8, is_lines: bool) -> Option<Edge> {
        self.length += 1;
        let edge = self.frames.read(byte).filter(|edge| *edge != Edge::ObjectStart);
        match byte {
            b'\n' | b'\r' if is_lines && self.has_text && !self.has_break => {
                return edge.or(Some(Edge::Fault("expected `}` before the end of the line")));
            }
            b'\n' | b'\r' => self.has_break = true,
            _ => self.has_text |= self.length > 1 && !byte.is_ascii_whitespace(),
        }
        edge
    }
}

/// `null` and `""` give no field, as an empty cell gives none.
fn parse(at: Range<u64>, rows: &mut Rows) -> Result<Vec<Field>, ReadError> {
    let offset = at.start;
    let text = rows.text.since(at.start)[..(at.end - at.start) as usize].to_vec();
    let mut parser = SliceJsonParser::new(&text);
    let mut fields = Vec::new();
    let mut open = Vec::<Level>::new();
    let mut bytes = 0_usize;
    loop {
        let event = parser.parse_next().map_err(|error| {
            let fault = error.location();
            rows.error(
                offset + fault.start.offset..offset + fault.end.offset,
                format!("this is no JSON: {}", error.message()),
            )
        })?;
        let value = match (&event, open.last_mut()) {
            (JsonEvent::Eof, _) => return Ok(fields),
            (JsonEvent::StartObject, None) => None,
            (JsonEvent::StartObject, _) => Some(Term::blank(&format!("j{}", fields.len()))),
            (JsonEvent::ObjectKey(key), Some(level)) => {
                level.key = Some(rows.name(level.name.as_deref(), key));
                level.is_list = false;
                None
            }
            (JsonEvent::StartArray, Some(level)) => {
                level.is_list = true;
                None
            }
            (JsonEvent::EndObject, _) => open.pop().and(None),
            (JsonEvent::String(text), _) if !text.is_empty() => {
                Some(rows.terms.typed(&composed(text), &vocab::XSD_STRING))
            }
            (JsonEvent::Number(text), _) => Some(rows.terms.typed(text, datatype_of(text))),
            (JsonEvent::Boolean(value), _) => {
                Some(rows.terms.typed(if *value { "true" } else { "false" }, &vocab::XSD_BOOLEAN))
            }
            _ => None,
        };
        let (owner, name) =
            open.last().map(|level| (level.node.clone(), level.key.clone())).unwrap_or_default();
        if let Some((name, value)) = name.clone().zip(value.clone()) {
            bytes += size_of::<Field>() + name.path.len();
            fields.push(Field {
                name,
                owner,
                value,
                is_listed: open.last().is_some_and(|level| level.is_list),
                at: at.clone(),
            });
        }
        if bytes > rows.options.max_total_bytes {
            return Err(rows.too_large(offset));
        }
        if fields.len() > MAX_OBJECT_VALUES {
            let message = format!(
                "this object has more than the limit of {MAX_OBJECT_VALUES} values: put its rows in an array at the top, or one on each line"
            );
            return Err(ReadError::too_large(rows.text.place(offset..offset + 1), message));
        }
        open.extend(matches!(event, JsonEvent::StartObject).then_some(Level {
            node: value,
            name,
            key: None,
            is_list: false,
        }));
    }
}

fn take_object(fields: &[Field], at: Range<u64>, rows: &mut Rows) -> Result<(), ReadError> {
    let Some(key) = key_of_rows(fields, &at, rows) else {
        return if fields.is_empty() {
            Ok(())
        } else {
            rows.take(Ok(Row { fields, at, timed_by: None, is_json: true }))
        };
    };
    let prefix = format!("{key}.");
    let starts = Vec::from_iter(
        (0..fields.len()).filter(|at| fields[*at].name.path == key && !fields[*at].value.is_literal()),
    );
    if starts.is_empty() {
        rows.warn("rows", at.clone(), || format!("this has no objects under `{key}`, which --rows names"));
    }
    let is_around = |path: &str| prefix.starts_with(&format!("{path}."));
    let beside = Vec::from_iter(
        fields.iter().filter(|field| !is_around(&field.name.path) && !field.name.path.starts_with(&prefix)),
    );
    let wrappers = Vec::from_iter(
        fields
            .iter()
            .filter(|field| field.name.path != key && is_around(&field.name.path))
            .map(|field| &field.value),
    );
    for start in starts {
        let inside = fields[start + 1..]
            .iter()
            .map_while(|field| Some((field, field.name.path.strip_prefix(&prefix)?)));
        let mut own = Vec::from_iter(inside.map(|(field, path)| Field {
            name: Arc::new(Name {
                path: path.to_owned(),
                property: field.name.property.clone(),
                time_rank: rows.time_rank(path),
            }),
            owner: field.owner.clone().filter(|owner| *owner != fields[start].value),
            ..field.clone()
        }));
        // What stands beside the rows, such as a device's name, is said of each. Their own values and times win.
        let count = own.len();
        let has_time = own.iter().any(|field| field.name.time_rank.is_some());
        for field in beside.iter().filter(|field| !has_time || field.name.time_rank.is_none()) {
            let owner = field.owner.clone().filter(|owner| !wrappers.contains(&owner));
            if owner.is_some() || own[..count].iter().all(|other| other.name.property != field.name.property)
            {
                own.push(Field { owner, ..(*field).clone() });
            }
        }
        rows.take(Ok(Row { fields: &own, at: at.clone(), timed_by: None, is_json: true }))?;
    }
    Ok(())
}

/// What `--rows` says. Or else, for an object with no time as an API gives it, the one array of objects that have a time.
fn key_of_rows(fields: &[Field], at: &Range<u64>, rows: &mut Rows) -> Option<String> {
    if rows.rules.given.rows.is_some() {
        return rows.rules.given.rows.clone();
    }
    let mut listed = Vec::from_iter(
        fields
            .iter()
            .filter(|field| field.is_listed && !field.value.is_literal())
            .map(|field| field.name.path.as_str()),
    );
    listed.sort_unstable();
    listed.dedup();
    let timed = fields.iter().filter_map(|field| field.name.path.rsplit_once('.'));
    let mut keys = timed
        .filter(|(key, own)| listed.binary_search(key).is_ok() && rows.time_rank(own).is_some())
        .map(|(key, _)| key);
    let first = keys.next()?.to_owned();
    if keys.all(|key| key == first) && fields.iter().all(|field| field.name.time_rank.is_none()) {
        return Some(first);
    }
    rows.warn("rows", at.clone(), || format!("this is one event, although the objects in `{first}` have times: `--rows {first}` makes an event of each"));
    None
}
