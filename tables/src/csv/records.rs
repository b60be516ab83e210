//! Cuts text into cells. The `csv` crate takes a quote after a space for text, and passes over a quote that is never closed.

use std::borrow::Cow;
use std::ops::Range;

/// The separator that stands for any run of spaces.
pub(crate) const BLANKS: u8 = 0;

#[derive(Clone, Debug)]
pub(super) struct Cell {
    /// The cell's bytes in the record, without the quotes.
    pub at: Range<usize>,
    is_quoted: bool,
}

pub(super) enum Scan {
    /// A complete record of this length, the line's end included.
    Record(usize),
    Incomplete,
    /// Where the quote stands.
    OpenQuote(usize),
}

impl Cell {
    /// The cell's text without the spaces around it, or `None` if the cell is not UTF-8.
    pub fn text<'a>(&self, record: &'a [u8]) -> Option<Cow<'a, str>> {
        str::from_utf8(&record[self.at.clone()]).ok().map(|text| self.unquoted(text))
    }

    /// Like [`Cell::text`], for a record that is known to be UTF-8.
    #[inline]
    pub fn text_in<'a>(&self, record: &'a str) -> Cow<'a, str> {
        self.unquoted(&record[self.at.clone()])
    }

    #[inline]
    fn unquoted<'a>(&self, text: &'a str) -> Cow<'a, str> {
        let is_bare = |byte: Option<&u8>| byte.is_some_and(u8::is_ascii_graphic);
        let text = if is_bare(text.as_bytes().first()) && is_bare(text.as_bytes().last()) {
            text
        } else {
            text.trim()
        };
        if self.is_quoted && text.contains(['"', '\r']) {
            text.replace("\"\"", "\"").replace("\r\n", "\n").into()
        } else {
            text.into()
        }
    }
}

/// Reads the record that `bytes` begin with. CRLF ends one, and then an empty one.
pub(super) fn scan(bytes: &[u8], separator: u8, is_last: bool, cells: &mut Vec<Cell>) -> Scan {
    let is_blanks = separator == BLANKS;
    let separator = if is_blanks { b' ' } else { separator };
    let next_end = |from: usize| {
        // Cells are too short for a vectorised search to pay.
        let is_end = |byte: &u8| *byte == separator || matches!(byte, b'\n' | b'\r');
        bytes[from..].iter().position(is_end).map_or(bytes.len(), |length| from + length)
    };
    cells.clear();
    let mut start = 0;
    loop {
        if is_blanks {
            start += bytes[start..].iter().take_while(|byte| **byte == b' ').count();
        }
        let quote =
            start + bytes[start..].iter().take_while(|byte| **byte == b' ' && separator != b' ').count();
        let mut end = next_end(start);
        let mut cell = Cell { at: start..end, is_quoted: false };
        if bytes.get(quote) == Some(&b'"') {
            let Some(closing) = closing_quote(bytes, quote + 1) else {
                return if is_last { Scan::OpenQuote(quote) } else { Scan::Incomplete };
            };
            let after = next_end(closing);
            if bytes[closing + 1..after].trim_ascii().is_empty() {
                cell = Cell { at: quote + 1..closing, is_quoted: true };
                end = after;
            } else if closing > end {
                return Scan::OpenQuote(quote);
            }
        }
        if !is_blanks || end > start || cells.is_empty() {
            cells.push(cell);
        }
        match bytes.get(end) {
            Some(byte) if *byte == separator => start = end + 1,
            Some(_) => return Scan::Record(end + 1),
            None => return if is_last { Scan::Record(end) } else { Scan::Incomplete },
        }
    }
}

fn closing_quote(bytes: &[u8], mut from: usize) -> Option<usize> {
    loop {
        let quote = from + memchr::memchr(b'"', &bytes[from..])?;
        if bytes.get(quote + 1) != Some(&b'"') {
            return Some(quote);
        }
        from = quote + 2;
    }
}
