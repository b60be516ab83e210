//! CSV and TSV, as people and spreadsheets save them.

mod layout;
mod records;
mod table;

use bdpl_event::ReadError;
use layout::Layout;
pub(crate) use records::BLANKS;
use records::{Scan, scan};
use table::Table;

use crate::column::{Column, Convention};
use crate::rows::{Rest, Rows};

/// The layout, the time and the types are told from this much of the start.
const SAMPLE_BYTES: usize = 64 << 10;
/// The sample grows up to this size while its dates may have the day or the month first.
const LARGEST_SAMPLE: usize = 16 << 20;

pub(crate) struct Csv {
    is_tsv: bool,
    sample_bytes: usize,
    table: Option<Table>,
    /// Where the next record begins.
    offset: u64,
    /// Whether that is in the middle of a line which is too long, and is skipped.
    is_passing_over: bool,
}

impl Csv {
    pub fn new(is_tsv: bool) -> Self {
        Self { is_tsv, sample_bytes: SAMPLE_BYTES, table: None, offset: 0, is_passing_over: false }
    }

    /// The text before this is no longer needed.
    pub fn offset(&self) -> u64 {
        self.table.as_ref().and_then(Table::first_held).unwrap_or(self.offset)
    }

    pub fn columns(&self) -> Option<(Vec<&Column>, &Convention)> {
        self.table.as_ref().map(|table| (table.columns.iter().collect(), &table.convention))
    }

    pub fn explain(&self) -> Option<String> {
        self.table.as_ref().map(|table| table.explanation.clone())
    }

    pub fn read(&mut self, rest: Rest, rows: &mut Rows) -> Result<(), ReadError> {
        if self.table.is_none() && rest == Rest::More && rows.text.since(0).len() < self.sample_bytes {
            return Ok(());
        }
        let bytes = rows.text.since(self.offset).to_vec();
        let mut start = 0;
        if self.table.is_none() {
            start = self.begin(&bytes, rest, rows)?;
        }
        let Some(table) = &mut self.table else { return Ok(()) };
        let mut cells = Vec::new();
        if self.is_passing_over {
            let end = memchr::memchr2(b'\n', b'\r', &bytes);
            self.is_passing_over = end.is_none();
            start = end.unwrap_or(bytes.len());
        }
        while start < bytes.len() {
            let record = &bytes[start..];
            let offset = self.offset + start as u64;
            let limit = rows.options.max_event_bytes;
            let (fault, from) = match scan(record, table.separator, rest == Rest::None, &mut cells) {
                Scan::Record(length) => {
                    table.take(&record[..length], offset, &cells, rows)?;
                    start += length;
                    continue;
                }
                Scan::Incomplete if record.len() <= limit => break,
                Scan::Incomplete if !record.contains(&b'\n') => (rows.too_large(offset), 0),
                Scan::Incomplete => (
                    rows.error(
                        offset..offset + 1,
                        format!("a quote in this row is not closed within {limit} bytes"),
                    ),
                    0,
                ),
                Scan::OpenQuote(at) => {
                    let message = "this quote is not closed at the end of its cell: a quote inside a quoted cell is written twice";
                    (rows.error(offset + at as u64..offset + at as u64 + 1, message), at)
                }
            };
            table.release(rows)?;
            rows.take(Err(fault))?;
            let end = memchr::memchr2(b'\n', b'\r', &record[from..]);
            self.is_passing_over = end.is_none();
            start += end.map_or(record.len(), |length| from + length);
        }
        self.offset += start as u64;
        if rest == Rest::None {
            table.finish(rows);
        }
        Ok(())
    }

    /// Gives where the rows begin. It makes no table while there is too little text for that.
    fn begin(&mut self, bytes: &[u8], rest: Rest, rows: &mut Rows) -> Result<usize, ReadError> {
        let rules = rows.rules.clone();
        let line_start = |line: u64| {
            bytes.split_inclusive(|byte| *byte == b'\n').take(line as usize - 1).map(<[u8]>::len).sum()
        };
        let (said, start) = match (bytes, rules.given.header_line) {
            (_, Some(line)) => (None, line_start(line)),
            ([b's', b'e', b'p', b'=', separator, b'\r' | b'\n', ..], _) => (Some(*separator), 6),
            _ => (None, 0),
        };
        let first_line =
            memchr::memchr2(b'\n', b'\r', bytes[start..].trim_ascii_start()).unwrap_or(bytes.len());
        loop {
            let end = bytes.len().min(start + self.sample_bytes.max(4 * first_line));
            let sample = &bytes[start..end];
            let is_last = rest == Rest::None && end == bytes.len();
            let said =
                rules.separator.or(said).or(self.is_tsv.then_some(b'\t').filter(|tab| sample.contains(tab)));
            let Some(layout) = Layout::of(sample, said, is_last, &rules) else {
                let is_stuck = bytes.len() > rows.options.max_event_bytes
                    || (is_last && sample.contains(&b'"') && sample.iter().any(u8::is_ascii_alphanumeric));
                let message = "the header does not end: is a quote not closed?";
                return if is_stuck {
                    Err(rows.error(start as u64..start as u64 + 1, message))
                } else {
                    Ok(0)
                };
            };
            let may_wait = self.sample_bytes < LARGEST_SAMPLE && (rest == Rest::More || end < bytes.len());
            self.table = Table::new(&layout, (sample, start), may_wait, rows)?;
            if self.table.is_some() {
                return Ok(
                    start + layout.units.last().or(layout.header.as_ref()).map_or(0, |last| last.at.end)
                );
            }
            self.sample_bytes *= 4;
            if rest == Rest::More && bytes.len() < self.sample_bytes {
                return Ok(0);
            }
        }
    }
}
