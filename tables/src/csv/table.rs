//! The rows of a table whose layout is known, and the comments and the footer between and after them.

use std::ops::Range;
use std::sync::Arc;

use bdpl_event::{ReadError, printable};
use foldhash::{HashMap, HashSet};

use super::layout::{Layout, Record};
use super::records::{BLANKS, Cell, Scan, scan};
use crate::column::{Column, Convention};
use crate::field::{Field, Name};
use crate::rows::{Row, Rows};
use crate::time::{Sample, SampleColumn, is_date};
use crate::words::{is_among, words_of};

const NOT_DECODED: &str = "this has bytes that do not fit the text's encoding: --encoding names another";
const MAX_FOOTER_LINES: usize = 30;
const STATISTICS: &str = "average avg count max maximum mean median min minimum";
const TOTALS: &str = "total totals totale totaal totalt sum summe gesamt gesamtsumme subtotal";

pub(super) struct Table {
    /// What parts the cells of a line.
    pub separator: u8,
    pub columns: Vec<Column>,
    pub convention: Convention,
    pub explanation: String,
    /// The header as it is written, up to its last name.
    header: Vec<String>,
    time_column: Option<usize>,
    no_values: Vec<String>,
    /// The first cells of the first rows, if those are names. A last line with such a cell is a row that is cut short.
    first_cells: HashSet<String>,
    /// Lines that are no rows, with their offsets. They are the footer unless a row follows.
    held: Vec<(Vec<u8>, u64)>,
    has_rows: bool,
    is_after_comment: bool,
    fields: Vec<Field>,
}

/// A unique name for each column.
fn names(header: &[String], at: &Range<u64>, rows: &mut Rows) -> Vec<Arc<Name>> {
    let mut taken = HashMap::<String, usize>::default();
    let name_of = |(number, name): (usize, &String)| {
        let mut name = if name.is_empty() {
            format!("column{}", number + 1)
        } else {
            name.split_whitespace().collect::<Vec<_>>().join(" ")
        };
        while let count @ 2.. = *taken.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            rows.warn(&name, at.clone(), || {
                format!("there are several columns `{name}`, so this one is called `{name}_{count}`")
            });
            name = format!("{name}_{count}");
        }
        rows.name(None, &name)
    };
    header.iter().enumerate().map(name_of).collect()
}

fn is_total(cell: &str) -> bool {
    let words = words_of(cell);
    words.len() <= 2 && words.last().is_some_and(|word| is_among(word, TOTALS))
}

fn describe(separator: u8) -> String {
    match separator {
        b'\t' => "tabs".to_owned(),
        BLANKS => "spaces".to_owned(),
        _ => format!("`{}`", printable(&char::from(separator).to_string())),
    }
}

impl Table {
    /// `sample` is the text that the layout is of, which begins at `start`. It gives `None` to ask for a longer one, if it `may_wait`.
    pub fn new(
        layout: &Layout,
        (sample, start): (&[u8], usize),
        may_wait: bool,
        rows: &mut Rows,
    ) -> Result<Option<Self>, ReadError> {
        let rules = rows.rules.clone();
        let place = |record: &Record| (start + record.at.start) as u64..(start + record.at.end) as u64;
        let top = layout.header.as_ref().or(layout.rows.first()).map_or(0..0, place);
        if let Some(header) = &layout.header {
            let has_time = header.filled().any(|name| rules.time_rank(name).is_some());
            let is_said = rules.given.header_line.is_some() || rules.given.header.is_some();
            if str::from_utf8(&sample[header.at.clone()]).is_err() {
                return Err(rows.error(top, NOT_DECODED));
            } else if header.is_surely_data() && !has_time && !is_said {
                let message = "this looks like data, and not like a header: give --header absent or --header present, or name the columns with --columns";
                return Err(rows.error(top, message));
            }
        }
        let mut header = match (&rules.given.columns, &layout.header) {
            (Some(columns), _) => columns.clone(),
            (None, Some(header)) => header.cells.clone(),
            (None, None) => (1..=layout.count()).map(|number| format!("column{number}")).collect(),
        };
        let names = names(&header, &top, rows);
        while header.pop_if(|name| name.is_empty()).is_some() {}
        let is_row = |record: &&Record| {
            record.cells.len() >= header.len()
                && !record.cells.starts_with(&header)
                && !record.filled().next().is_some_and(is_total)
        };
        let first_rows = Vec::from_iter(layout.rows.iter().filter(is_row));
        let sample_column = |(column, name)| {
            let name: &Arc<Name> = name;
            let values = first_rows.iter().map(|record| record.cells.get(column).map_or("", String::as_str));
            let values = values
                .map(|value| if layout.no_values.iter().any(|mark| mark == value) { "" } else { value });
            SampleColumn { path: &name.path, depth: 0, values: values.collect() }
        };
        let sample = Sample { columns: names.iter().enumerate().map(sample_column).collect() };
        if !rows.settle_time(&sample, top.clone(), may_wait)? {
            return Ok(None);
        }
        rows.check_header(&names, top.clone())?;

        let mut columns = Vec::from_iter(names.iter().map(|name| rows.column(name.clone(), true)));
        let mut convention =
            Convention { given: rules.given.decimal, separator: layout.separator, ..Convention::default() };
        for (column, sampled) in columns.iter_mut().zip(&sample.columns) {
            for value in sampled.filled() {
                column.learn(value);
            }
            if let Some(mark) = column.mark() {
                convention.marks.add(mark);
            }
        }
        for column in &mut columns {
            column.settle(&convention);
        }

        let mut explanation = if names.len() > 1 {
            format!("cells are parted by {}", describe(layout.separator))
        } else {
            "one column".to_owned()
        };
        if layout.header.is_some() {
            explanation += &format!(", and the header is on line {}", rows.text.place(top.clone()).line);
        }
        if layout.has_title {
            rows.warn("title", top, || "this is taken as the header, and what is above it is passed over: --header-line gives another".to_owned());
        }
        for units in &layout.units {
            rows.pass_over();
            rows.warn("units", place(units), || {
                "this is taken as a row of units, and is passed over".to_owned()
            });
        }
        let time_column = names.iter().position(|name| rows.timing.first_column() == Some(&name.path));
        let has_time = |record: &Record| {
            time_column.is_none_or(|at| record.cells.get(at).is_some_and(|cell| rows.timing.could_read(cell)))
        };
        let first_cells = first_rows
            .iter()
            .filter(|record| record.filled().count() > 1 && has_time(record))
            .filter_map(|record| record.filled().next());
        let is_name = |cell: &&str| !cell.starts_with(|letter: char| letter.is_ascii_digit());
        Ok(Some(Self {
            separator: layout.outer_separator.unwrap_or(layout.separator),
            time_column,
            first_cells: first_cells.filter(is_name).map(str::to_owned).collect(),
            columns,
            convention,
            explanation,
            header,
            no_values: layout.no_values.clone(),
            held: Vec::new(),
            has_rows: false,
            is_after_comment: false,
            fields: Vec::new(),
        }))
    }

    pub fn first_held(&self) -> Option<u64> {
        self.held.first().map(|(_, offset)| *offset)
    }

    /// Takes one line, whatever it is.
    pub fn take(
        &mut self,
        record: &[u8],
        offset: u64,
        cells: &[Cell],
        rows: &mut Rows,
    ) -> Result<(), ReadError> {
        if self.separator == self.convention.separator {
            return self.take_line(record, offset, cells, rows);
        }
        let inner = cells[0].text(record).map_or(record.to_vec(), |text| text.as_bytes().to_vec());
        let mut inner_cells = Vec::new();
        match scan(&inner, self.convention.separator, true, &mut inner_cells) {
            Scan::Record(_) if cells[1..].iter().all(|cell| cell.at.is_empty()) => {
                self.take_line(&inner, offset, &inner_cells, rows)
            }
            _ => rows
                .take(Err(rows
                    .error(offset..offset + 1, "expected the whole row in one cell, as the others have it"))),
        }
    }

    #[inline]
    fn take_line(
        &mut self,
        record: &[u8],
        offset: u64,
        cells: &[Cell],
        rows: &mut Rows,
    ) -> Result<(), ReadError> {
        let is_empty = |cell: &Cell| cell.text(record).is_some_and(|text| text.is_empty());
        // Files that were put together have their header again and again.
        let is_header = || {
            cells.len() >= self.header.len()
                && cells.iter().zip(&self.header).all(|(cell, name)| {
                    cell.text(record).is_some_and(|text| text.trim_start_matches('\u{FEFF}') == name)
                })
        };
        let first = cells.first().and_then(|cell| record[cell.at.clone()].first());
        let is_data = first.is_some_and(|first| {
            first.is_ascii_alphanumeric()
                && self.header.first().is_some_and(|name| name.as_bytes().first() != Some(first))
        });
        if !is_data && (cells.iter().all(is_empty) || is_header()) {
            return Ok(());
        }
        let is_row = (first.is_some_and(u8::is_ascii_digit) && cells.len() >= self.header.len())
            || self.is_row(record, cells, rows);
        if !is_row && record.starts_with(b"#") {
            self.is_after_comment = true;
            rows.pass_over();
            return Ok(());
        }
        if !is_row && self.is_after_comment && self.is_other_header(record, cells, rows) {
            let message = "another table begins here, with other columns: put each in a file of its own";
            return Err(rows.error(offset..offset + 1, message));
        }
        self.is_after_comment = false;
        if !is_row && self.has_rows && self.held.len() < MAX_FOOTER_LINES && self.may_be_footer(record, cells)
        {
            self.held.push((record.to_vec(), offset));
            return Ok(());
        }
        if !self.held.is_empty() {
            self.release(rows)?;
        }
        self.has_rows = true;
        self.take_row(record, offset, cells, rows)
    }

    fn is_row(&self, record: &[u8], cells: &[Cell], rows: &Rows) -> bool {
        let text = |at: usize| cells.get(at).and_then(|cell| cell.text(record)).unwrap_or_default();
        let could_read = |text: &str| !text.is_empty() && rows.timing.could_read(text);
        cells.len() >= self.header.len()
            && match self.time_column {
                Some(column) => could_read(&text(column)),
                None if record.starts_with(b"#") => {
                    self.first_cells.iter().any(|cell| cell.starts_with('#')) || cells.len() == 1
                }
                None => {
                    !matches!(record.first(), Some(b'"' | b'G' | b'g' | b'S' | b's' | b'T' | b't'))
                        || cells.len() == 1
                        || !is_total(&text(0))
                }
            }
    }

    fn is_other_header(&self, record: &[u8], cells: &[Cell], rows: &Rows) -> bool {
        cells.iter().filter_map(|cell| cell.text(record)).any(|text| rows.timing.is_in(&text))
    }

    /// A footer begins with a label that no row begins with.
    fn may_be_footer(&self, record: &[u8], cells: &[Cell]) -> bool {
        let label = cells.iter().filter_map(|cell| cell.text(record)).find(|text| !text.is_empty());
        let is_full = cells.len() == self.header.len()
            && cells.iter().all(|cell| cell.text(record).is_some_and(|text| !text.is_empty()));
        // One word in a line that has every column is a row's bad time, unless it names a figure over the rows.
        let is_like_names = |label: &str| {
            (!self.first_cells.is_empty() || (is_full && !is_among(&label.to_lowercase(), STATISTICS)))
                && !is_total(label)
                && !label.contains([' ', ':'])
        };
        label.is_some_and(|label| {
            let is_count = label.split_once(' ').is_some_and(|(count, rest)| {
                count.parse::<u64>().is_ok() && rest.len() > 3 && !is_date(&label)
            });
            (is_count || !label.starts_with(|letter: char| letter.is_ascii_digit()))
                && !self.first_cells.contains(&*label)
                && !is_like_names(&label)
        })
    }

    /// The lines that were held are no footer after all.
    pub fn release(&mut self, rows: &mut Rows) -> Result<(), ReadError> {
        let mut cells = Vec::new();
        for (record, offset) in std::mem::take(&mut self.held) {
            scan(&record, self.convention.separator, true, &mut cells);
            self.take_row(&record, offset, &cells, rows)?;
        }
        Ok(())
    }

    pub fn finish(&mut self, rows: &mut Rows) {
        if let Some((record, offset)) = std::mem::take(&mut self.held).first() {
            let at = *offset..offset + record.trim_ascii_end().len() as u64;
            rows.warn("footer", at, || {
                "from here on, the lines are taken as a footer, and are passed over".to_owned()
            });
        }
    }

    #[inline]
    fn take_row(
        &mut self,
        record: &[u8],
        offset: u64,
        cells: &[Cell],
        rows: &mut Rows,
    ) -> Result<(), ReadError> {
        let at = offset..offset + record.trim_ascii_end().len() as u64;
        let is_empty = |cell: &Cell| cell.text(record).is_some_and(|text| text.is_empty());
        let outcome = if cells.len() >= self.header.len()
            && cells.iter().skip(self.columns.len()).all(is_empty)
        {
            self.fill(record, offset, cells, rows)
        } else {
            let count = cells.len();
            let hint = if count > self.columns.len() {
                ": a cell with the separator in it needs quotes"
            } else if cells.first().is_some_and(is_empty) {
                ": if it only goes on with the row above, --on-error skip leaves it out"
            } else {
                ""
            };
            let plural = if count == 1 { "" } else { "s" };
            let message =
                format!("this row has {count} cell{plural}, and the header has {}{hint}", self.header.len());
            Err(rows.error(at.clone(), message))
        };
        rows.take(outcome.map(|()| Row::of_table(&self.fields, at)))
    }

    fn fill(&mut self, record: &[u8], offset: u64, cells: &[Cell], rows: &mut Rows) -> Result<(), ReadError> {
        let fields = &mut self.fields;
        // Most rows have the columns of the one before, whose fields then keep their names.
        let mut count = 0;
        let whole = str::from_utf8(record);
        for (column, cell) in self.columns.iter_mut().zip(cells) {
            let at = offset + cell.at.start as u64..offset + cell.at.end as u64;
            let text = match whole {
                Ok(record) => cell.text_in(record),
                Err(_) => cell.text(record).ok_or_else(|| rows.error(at.clone(), NOT_DECODED))?,
            };
            if text.is_empty() || self.no_values.iter().any(|mark| *mark == text) {
                continue;
            }
            let value = column.read(&text, &self.convention, &mut rows.terms);
            if let Some(warning) = column.warning.take() {
                rows.warn(&column.name.path, at.clone(), || warning);
            }
            let Some(value) = value.map_err(|message| rows.error(at.clone(), message))? else { continue };
            match fields.get_mut(count).filter(|field| Arc::ptr_eq(&field.name, &column.name)) {
                Some(field) => {
                    field.value = value;
                    field.at = at;
                }
                None => {
                    fields.truncate(count);
                    fields.push(Field::new(column.name.clone(), value, at));
                }
            }
            count += 1;
        }
        fields.truncate(count);
        Ok(())
    }
}
