//! Finds a table's separator, its header and the first of its rows, from its first lines.

use std::cmp::Reverse;
use std::ops::Range;

use super::records::{BLANKS, Scan, scan};
use crate::column::{Cell, Spelling};
use crate::time::{is_clock, is_date};
use crate::{Header, Rules};

/// A header lies among so many records, not counting comments.
const MAX_ABOVE: usize = 60;
/// So many rows of units may follow it.
const MAX_UNITS: usize = 3;
const SEPARATORS: &[u8] = b"\t;|,";

#[derive(Clone)]
pub(super) struct Record {
    pub at: Range<usize>,
    pub cells: Vec<String>,
    /// Whether it begins with `#`, outside quotes.
    pub is_marked: bool,
}

pub(super) struct Layout {
    pub separator: u8,
    /// If each line is one cell with the whole row in it, the separator between such cells.
    pub outer_separator: Option<u8>,
    /// It is `None` if the file has none.
    pub header: Option<Record>,
    pub has_title: bool,
    pub units: Vec<Record>,
    pub rows: Vec<Record>,
    /// What stands for no value in every column.
    pub no_values: Vec<String>,
}

fn is_value(cell: &str) -> bool {
    let spelling = Cell::of(cell).spelling;
    spelling.is_number() || spelling == Spelling::Padded || is_date(cell) || is_clock(cell)
}

impl Record {
    pub fn filled(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().map(String::as_str).filter(|cell| !cell.is_empty())
    }

    /// Whether the record has numbers or dates where a header would have names. A few names may be years.
    fn is_data(&self) -> bool {
        self.filled().any(is_date)
            || 2 * self.filled().filter(|cell| is_value(cell)).count() >= self.filled().count()
    }

    /// Whether it cannot be a header.
    pub fn is_surely_data(&self) -> bool {
        self.filled().all(|cell| is_value(cell) || Cell::of(cell).spelling == Spelling::Boolean)
            || self.filled().any(is_date)
    }

    /// The number of cells, without the empty cells at the record's end.
    fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// The record as a header, if it is one that is written as a comment.
    fn unmarked(&self) -> Self {
        let mut cells = self.cells.clone();
        let first = cells[0].trim_start_matches('#').trim_start();
        let label = first.get(..6).filter(|start| start.eq_ignore_ascii_case("fields"));
        match label.map(|_| first[6..].trim_start_matches(':').trim_start()).unwrap_or(first).to_owned() {
            name if name.is_empty() => drop(cells.remove(0)),
            name => cells[0] = name,
        }
        Self { cells, ..self.clone() }
    }
}

/// The sample's records that are complete and not empty.
fn records(sample: &[u8], separator: u8, is_last: bool) -> impl Iterator<Item = Record> {
    let mut start = 0;
    let mut cells = Vec::new();
    let all = std::iter::from_fn(move || {
        let rest = sample.get(start..).filter(|rest| !rest.is_empty())?;
        let Scan::Record(length) = scan(rest, separator, is_last, &mut cells) else { return None };
        start += length;
        let cells = cells.iter().map(|cell| cell.text(rest).unwrap_or("?".into()).into_owned()).collect();
        Some(Record { at: start - length..start, cells, is_marked: rest[0] == b'#' })
    });
    all.filter(|record| record.filled().next().is_some())
}

/// The first records, without those that begin with `#` unless nearly all do.
fn first_records(sample: &[u8], separator: u8, is_last: bool) -> Vec<Record> {
    let all = || records(sample, separator, is_last);
    let unmarked = Vec::from_iter(all().filter(|record| !record.is_marked).take(4 * MAX_ABOVE));
    if unmarked.is_empty() { all().take(4 * MAX_ABOVE).collect() } else { unmarked }
}

/// The number of cells that most records have, if that is more than one, and how many have it.
fn usual_count(records: &[Record]) -> (usize, usize) {
    let counts = records.iter().map(|record| record.cells.len());
    let agreement = |count: usize| (counts.clone().filter(|other| *other == count).count(), count);
    let (lines, count) = counts.clone().filter(|count| *count > 1).map(agreement).max().unwrap_or_default();
    (count, lines)
}

/// The one that gives the most lines the same number of cells. Of equals, a comma comes last, since it may be a decimal mark.
fn separator(sample: &[u8], is_last: bool) -> u8 {
    let score = |separator: &u8| {
        let records = first_records(sample, *separator, is_last);
        let (count, lines) = usual_count(&records);
        let is_usual = 2 * lines > records.len().saturating_sub(MAX_ABOVE);
        Reverse(if is_usual && !is_one_column(&records, count) { (lines, count) } else { (0, 0) })
    };
    let best = SEPARATORS.iter().copied().min_by_key(score);
    let by_blanks = || {
        let records = first_records(sample, BLANKS, is_last);
        let (count, lines) = usual_count(&records);
        let rows = || records.iter().filter(|record| record.cells.len() == count);
        // A header of one word above a date and a time of day is one column.
        let has_header = rows().next().is_some_and(|first| !first.is_data()) || sample.starts_with(b"#");
        let has_values = rows().next_back().is_some_and(|last| last.filled().any(is_value));
        (has_header && has_values && 10 * lines >= 9 * records.len()).then_some(lines)
    };
    match best.map(|best| (best, score(&best).0.0)) {
        Some((_, lines)) if by_blanks().is_some_and(|blanks| blanks > lines) => BLANKS,
        Some((best, 1..)) => best,
        // There is one column, and a separator that it lacks leaves its cells whole.
        _ => SEPARATORS
            .iter()
            .rev()
            .copied()
            .find(|mark| usual_count(&first_records(sample, *mark, is_last)).1 == 0)
            .unwrap_or(0x1F),
    }
}

/// Whether the first line is the name of the only column, and no title above a table.
fn is_one_column(records: &[Record], count: usize) -> bool {
    let [first, rest @ ..] = records else { return false };
    let mut wide = rest.iter().filter(|record| record.cells.len() == count);
    let has_table =
        wide.next().is_some_and(|header| !header.is_data()) && wide.any(|row| row.filled().any(is_value));
    let is_apart = rest.first().is_some_and(|second| second.at.start > first.at.end + 1);
    first.cells.len() == 1
        && !has_table
        && !is_apart
        && !rest.iter().any(|row| row.cells.len() > 1 && row.filled().any(is_date))
}

/// The first that has only names, and about as many as the rows have cells. One with a time column's name above times is preferred.
fn header(records: &[Record], rules: &Rules) -> usize {
    let mut widths = Vec::from_iter(records.iter().skip(1).map(Record::width));
    widths.sort_unstable();
    let usual = widths.get(widths.len() / 2).copied().unwrap_or_default();
    let above_data = records.iter().take(MAX_ABOVE).enumerate();
    let fitting = above_data.filter(|(_, record)| {
        record.width() >= usual && 2 * record.filled().count() > usual && !record.is_data()
    });
    let has_time = |(at, record): &(usize, &Record)| {
        let is_time =
            |cell: &String| is_date(cell) || cell.starts_with(|letter: char| letter.is_ascii_digit());
        let mut columns = record.cells.iter().enumerate().filter(|(_, name)| rules.time_rank(name).is_some());
        columns.any(|(column, _)| {
            records[at + 1..]
                .iter()
                .take(MAX_UNITS + 1)
                .any(|below| below.cells.get(column).is_some_and(is_time))
        })
    };
    // A first line that is as wide as the rows, with nothing but data below it, is no title.
    let (count, _) = usual_count(records);
    let is_first = |(at, record): &(usize, &Record)| {
        let is_narrower = |above: &Record| above.filled().count() < record.filled().count();
        let is_of_other_table = |above: &Record| above.cells.len() != count && record.cells.len() == count;
        records[..*at].iter().all(|above| is_narrower(above) || is_of_other_table(above))
    };
    let has_rows = |(at, record): &(usize, &Record)| {
        let below =
            records[at + 1..].iter().take(MAX_UNITS + 1).take_while(|below| below.cells.len() == count);
        record.cells.len() == count && below.into_iter().any(Record::is_data)
    };
    let by_rows = || fitting.clone().find(has_rows).filter(is_first);
    let first = || fitting.clone().next().filter(is_first);
    let found = fitting.clone().find(has_time).map(|(at, _)| at).or_else(|| below_labels(records));
    found.or_else(|| by_rows().or_else(first).map(|(at, _)| at)).unwrap_or(0)
}

/// The header of a table that may have fewer rows than there are labelled values above it, such as `From:;01.01.2024`.
fn below_labels(records: &[Record]) -> Option<usize> {
    let is_labelled = |record: &Record| record.width() <= 2 && !record.filled().next().is_some_and(is_value);
    let at = records.iter().take(MAX_ABOVE).position(|record| !is_labelled(record))?;
    let [header, row, ..] = &records[at..] else { return None };
    let fits = row.cells.len() == header.cells.len() && row.filled().any(is_date);
    (at > 0 && fits && header.filled().count() > 2 && !header.filled().any(is_value)).then_some(at)
}

/// How many of the first rows have only words where the others have numbers and dates.
fn count_of_units(rows: &[Record], count: usize) -> usize {
    let are_units = |units: usize| {
        let below = &rows[units..rows.len().min(units + 10)];
        let has_values = |column: &usize| {
            2 * below.iter().filter(|row| row.cells.get(*column).is_some_and(|cell| is_value(cell))).count()
                > below.len()
        };
        let typed = Vec::from_iter((0..count).filter(has_values));
        rows[..units].iter().all(|row| {
            let cells = Vec::from_iter(
                typed.iter().filter_map(|column| row.cells.get(*column)).filter(|cell| !cell.is_empty()),
            );
            let has_time = below.iter().any(|row| row.filled().any(is_date));
            // A dash says that there is no unit, and a row with no time is no row in any case.
            let is_word =
                |cell: &str| !is_value(cell) && (has_time || Cell::of(cell).spelling != Spelling::NoValue);
            let words = cells.iter().filter(|cell| is_word(cell)).count();
            // With one column of numbers, a row with a word there is more likely a row like the others.
            let has_no_name = (0..count)
                .all(|column| typed.contains(&column) || row.cells.get(column).is_none_or(String::is_empty));
            4 * words > 3 * cells.len()
                && !row.filled().any(is_date)
                && (has_time || has_no_name || words > 1)
                && count > 1
        })
    };
    (1..rows.len().min(MAX_UNITS + 1)).rev().find(|units| are_units(*units)).unwrap_or(0)
}

impl Layout {
    /// `None` if the sample has no whole line yet.
    pub fn of(sample: &[u8], said: Option<u8>, is_last: bool, rules: &Rules) -> Option<Self> {
        let mut separator = said.unwrap_or_else(|| separator(sample, is_last));
        let mut all = Vec::from_iter(records(sample, separator, is_last));
        let mut outer_separator = None;
        if let Some((inner, unwrapped)) = unwrapped(&all).filter(|_| rules.separator.is_none()) {
            (outer_separator, separator, all) = (Some(separator), inner, unwrapped);
        }
        let declared = |record: &Record| match &record.cells[..] {
            [label, mark] if ["#unset_field", "#empty_field"].contains(&label.as_str()) => Some(mark.clone()),
            _ => None,
        };
        let no_values = all.iter().filter_map(declared).collect();
        let is_absent = rules.given.header == Some(Header::Absent);
        let comments = all.iter().take_while(|record| record.is_marked).count();
        let (header, above) = if all.is_empty() || (comments == all.len() && !is_last && sample.len() < 4096)
        {
            return None;
        } else if is_absent || (rules.given.columns.is_some() && rules.given.header.is_none()) {
            (None, 0)
        } else if rules.given.header_line.is_some() || comments == all.len() {
            (Some(all[0].clone()), 0)
        } else if let Some((at, header)) = marked_header(&all[..comments], &all[comments..], rules) {
            (Some(header), at)
        } else {
            let at = comments + header(&all[comments..], rules);
            (Some(all[at].clone()), at)
        };
        let has_title = all[..above].iter().any(|record| !record.is_marked);
        let mut rows = all.split_off(above + usize::from(header.is_some()));
        let count = header.as_ref().map_or_else(|| usual_count(&rows).0, |header| header.cells.len());
        if rows.iter().any(|row| !row.is_marked)
            && !rows.iter().any(|row| row.is_marked && row.cells.len() == count && row.is_data())
        {
            rows.retain(|row| !row.is_marked);
        }
        let units = if header.is_some() { count_of_units(&rows, count) } else { 0 };
        let units = rows.drain(..units).collect();
        Some(Self { separator, outer_separator, header, has_title, units, rows, no_values })
    }

    /// The number of cells in a row, for a file with no header.
    pub fn count(&self) -> usize {
        usual_count(&self.rows).0.max(1)
    }
}

/// The header among the comments at the top, if there is none below them. Its first name may also just begin with `#`.
fn marked_header(comments: &[Record], below: &[Record], rules: &Rules) -> Option<(usize, Record)> {
    let first = below.first()?;
    let is_labelled = |record: &Record| record.cells[0].to_ascii_lowercase().starts_with("#fields");
    if let Some(at) = comments.iter().position(is_labelled) {
        return Some((at, comments[at].unmarked())).filter(|(_, header)| !header.cells.is_empty());
    }
    let has_own_header = !first.filled().any(is_value)
        && below.iter().skip(1).take(MAX_ABOVE).any(|row| row.filled().any(is_value));
    if comments.is_empty() || has_own_header || header(below, rules) > 0 {
        return None;
    }
    let as_header = |(at, record): (usize, &Record)| {
        // `#` and `#ID` may be names, but `# time` and `#time` are comments.
        let is_name = |header: &Record| {
            !record.cells[0].starts_with("# ") && rules.time_rank(&header.cells[0]).is_none()
        };
        let unmarked = Some(record.unmarked()).filter(|header| header.cells.len() == first.cells.len());
        let header = unmarked.filter(|header| !is_name(header)).unwrap_or_else(|| record.clone());
        (header.cells.len() == first.cells.len() && !header.is_data()).then_some((at, header))
    };
    let fitting = comments.iter().enumerate().filter_map(as_header);
    // A row of units may follow it, and a sentence may have as many words by chance.
    fitting.rev().take(2).reduce(|last, before| if before.0 + 1 == last.0 { before } else { last })
}

/// A spreadsheet that expects another separator puts each line in one cell, and saves it so.
fn unwrapped(all: &[Record]) -> Option<(u8, Vec<Record>)> {
    if all.len() < 2 || all.iter().any(|record| record.width() > 1) {
        return None;
    }
    SEPARATORS.iter().find_map(|separator| {
        let inner = |record: &Record| {
            let cells = records(record.cells[0].as_bytes(), *separator, true).next()?.cells;
            Some(Record { cells, ..record.clone() })
        };
        let header = inner(&all[0]).filter(|header| header.cells.len() > 1)?;
        let inner = all.iter().map(inner).collect::<Option<Vec<_>>>()?;
        let (count, lines) = usual_count(&inner);
        (count == header.cells.len() && 10 * lines >= 9 * inner.len()).then_some((*separator, inner))
    })
}
