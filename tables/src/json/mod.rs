//! JSON and JSON Lines. This finds where each object at the top begins and ends. [`shapes`] finds the rows in it, and [`fields`] their values.

mod fields;
mod holder;
mod sampling;
mod shapes;
mod standards;
mod tree;

use std::ops::Range;

use bdpl_event::{Edge, JsonFrames, ReadError};
use fields::JsonRow;
use sampling::Sampler;
use shapes::Shapes;
use standards::SenmlBase;
use tree::Member;

use crate::column::{Column, Convention};
use crate::rows::{Rest, Rows};

/// An object may hold all the rows, and is parsed whole.
const MAX_OBJECT_BYTES: u64 = 256 << 20;

pub(crate) struct Json {
    is_lines: bool,
    /// Where the object that is being read begins, or else the next byte.
    offset: u64,
    open: Option<Open>,
    /// How many arrays are open around the objects, and whether the last byte that counts has opened one.
    open_arrays: usize,
    is_after_bracket: bool,
    /// After an error, the next object is the first that begins a line with this many spaces.
    resumes_at: Option<usize>,
    /// The spaces that the present line begins with, and whether it has had anything else.
    indent: (usize, bool),
    sampler: Sampler,
    senml: SenmlBase,
    /// The keys under which objects have held rows.
    pub envelopes: Vec<String>,
}

struct Open {
    frames: JsonFrames,
    length: usize,
    /// Whether the object has more than `{` on its first line, and whether that line has ended.
    has_text: bool,
    has_break: bool,
}

impl Json {
    pub fn new(is_lines: bool) -> Self {
        Self {
            is_lines,
            offset: 0,
            open: None,
            open_arrays: 0,
            is_after_bracket: false,
            resumes_at: None,
            indent: (0, false),
            sampler: Sampler::default(),
            senml: SenmlBase::default(),
            envelopes: Vec::new(),
        }
    }

    /// The text before this is no longer needed.
    pub fn offset(&self) -> u64 {
        if self.sampler.is_holding() { 0 } else { self.offset }
    }

    pub fn columns(&self) -> (Vec<&Column>, &Convention) {
        self.sampler.columns()
    }

    /// Whether it has found a column's type or an envelope that was not known before.
    pub fn has_news(&self, rows: &Rows) -> bool {
        let is_new = |key: &String| rows.rules.given.rows.is_none() && !rows.earlier.envelopes.contains(key);
        self.envelopes.iter().any(is_new) || self.sampler.has_new_type()
    }

    pub fn explain(&self) -> Option<String> {
        self.envelopes.first().map(|key| format!("the rows are under `{key}`"))
    }

    pub fn read(&mut self, rest: Rest, rows: &mut Rows) -> Result<(), ReadError> {
        let outcome = self.read_objects(rest, rows);
        // The rows before a fault are whole.
        if rest != Rest::More || outcome.is_err() {
            self.sampler.release(false, rows)?;
        }
        outcome
    }

    fn take_object(
        &mut self,
        mut members: Vec<Member>,
        at: Range<u64>,
        rows: &mut Rows,
    ) -> Result<(), ReadError> {
        if let Some((id, class)) = standards::cloud_event(&mut members) {
            let class = Some(rows.rules.given.class_named(&class));
            return self
                .sampler
                .take(Ok(JsonRow { id: Some(id), class, ..JsonRow::new(&members, &[], at, rows) }), rows);
        }
        if self.open_arrays > 0
            && let Some(time) = self.senml.resolve(&mut members, rows.timing.arrival)
        {
            return self.sampler.take(Ok(JsonRow { time, ..JsonRow::new(&members, &[], at, rows) }), rows);
        }
        let rules = rows.rules.clone();
        let known = Vec::from_iter(self.envelopes.iter().chain(&rows.earlier.envelopes).cloned());
        let is_live = rows.timing.arrival.is_some() || rows.quads.is_some();
        let mut shapes = Shapes { rules: &rules, known: &known, is_live, envelope: None, warning: None };
        let mut count = 0;
        let outcome = shapes.for_each_row(&members, &mut |own, beside| {
            count += 1;
            self.sampler.take(Ok(JsonRow::new(own, beside, at.clone(), rows)), rows)
        });
        if let Some(warning) = shapes.warning {
            rows.warn("rows", at.clone(), || warning);
        }
        if let Some(key) = shapes.envelope {
            rows.empty_envelopes += u64::from(count == 0);
            if self.envelopes.len() < 16 && !self.envelopes.contains(&key) {
                self.envelopes.push(key);
            }
        }
        outcome.map_err(|fault| fault.unwrap_or_else(|message| rows.error(at.start..at.start + 1, message)))
    }

    fn read_objects(&mut self, rest: Rest, rows: &mut Rows) -> Result<(), ReadError> {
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
                Some(_) => match tree::parse(start..end, rows) {
                    Ok(members) => {
                        self.open = None;
                        self.offset = end;
                        self.take_object(members, start..end, rows)?;
                        continue;
                    }
                    Err(fault) if fault.is_too_large => return Err(fault),
                    Err(fault) if !open.has_break => {
                        self.open = None;
                        self.offset = end;
                        self.sampler.take(Err(fault), rows)?;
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
            self.sampler.take(Err(fault), rows)?;
            self.open = None;
            self.offset = start + 1;
            self.resumes_at = Some(self.indent.0);
        }
        if rest == Rest::None && self.open_arrays > 0 && self.resumes_at.is_none() {
            let fault = ReadError::new(
                rows.text.place_of_end(),
                "the array is never closed: is the input cut short?",
            );
            self.sampler.take(Err(fault), rows)?;
        }
        Ok(())
    }

    fn read_between(&mut self, byte: u8, rows: &mut Rows) -> Result<(), ReadError> {
        let is_next = self.resumes_at.is_none_or(|spaces| self.indent == (spaces, false));
        let is_after_bracket = self.is_after_bracket;
        self.is_after_bracket = byte == b'[' || (is_after_bracket && byte.is_ascii_whitespace());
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
            b'[' => {
                self.open_arrays += 1;
                self.senml = SenmlBase::default();
            }
            b']' if self.open_arrays > 0 => {
                self.open_arrays -= 1;
                rows.empty_envelopes += u64::from(is_after_bracket);
            }
            b',' => {}
            _ => {
                let fault = rows.error(self.offset..self.offset + 1, "expected `{`: a row is a JSON object");
                self.sampler.take(Err(fault), rows)?;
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
