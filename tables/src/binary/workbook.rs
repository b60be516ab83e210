//! One sheet of a workbook as CSV, with a line for each row.

use std::fmt::Write;
use std::io::{self, BufRead, BufReader, Cursor, Read};

use bytes::Bytes;
use calamine::{Data, Ods, Reader, SheetType, SheetVisible, Sheets, Xls, Xlsb, Xlsx};
use quick_xml::events::Event;
use zip::ZipArchive;

use super::{invalid, too_large};
use crate::column::{Cell, SURE_POINT, Spelling};
use crate::words::{one_of, option};

/// What the library takes for each cell between a sheet's first and its last.
const CELL_BYTES: usize = 40;

type Workbook = Sheets<Cursor<Bytes>>;

/// The cells that have a value, each with its row and its column.
#[derive(Default)]
struct Sheet {
    cells: Vec<((u32, u32), String)>,
    bytes: usize,
}

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    invalid(format!("the workbook cannot be read: {cause}"))
}

pub(super) fn as_csv(bytes: Bytes, wanted: Option<&str>, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut workbook = open(bytes, max_bytes)?;
    let all = Vec::from_iter(
        workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).cloned(),
    );
    if let Some(wanted) = wanted {
        let Some(found) = all.iter().find(|sheet| sheet.name.trim().eq_ignore_ascii_case(wanted.trim()))
        else {
            let options = one_of(all.iter().map(|sheet| option("sheet", &sheet.name)));
            return Err(invalid(format!("the workbook has no sheet `{wanted}`: give {options}")));
        };
        return Sheet::read(&mut workbook, &found.name, max_bytes)?.csv(max_bytes);
    }
    // A cover or a page of notes is no rival to a table.
    let mut tables = Vec::new();
    let mut largest = Sheet::default();
    for found in all.iter().filter(|sheet| sheet.visible == SheetVisible::Visible) {
        let sheet = Sheet::read(&mut workbook, &found.name, max_bytes)?;
        let is_table = sheet.is_table();
        tables.extend(is_table.then(|| option("sheet", &found.name)));
        if is_table || (tables.is_empty() && sheet.cells.len() > largest.cells.len()) {
            largest = sheet;
        }
    }
    if tables.len() > 1 {
        return Err(invalid(format!("several sheets have tables: choose one with {}", one_of(tables))));
    }
    largest.csv(max_bytes)
}

fn open(bytes: Bytes, max_bytes: usize) -> io::Result<Workbook> {
    let file = Cursor::new(bytes.clone());
    if !bytes.starts_with(b"PK") {
        return Xls::new(file).map(Sheets::Xls).map_err(damaged);
    }
    let mut archive = ZipArchive::new(file.clone()).map_err(damaged)?;
    // The sizes that an archive states may be false.
    let mut room = max_bytes as u64;
    for number in 0..archive.len() {
        let mut part = archive.by_index(number).map_err(damaged)?.take(room.saturating_add(1));
        room = room
            .checked_sub(io::copy(&mut part, &mut io::sink()).map_err(damaged)?)
            .ok_or_else(|| too_large(max_bytes))?;
    }
    if let Ok(content) = archive.by_name("content.xml") {
        if expanded_bytes(BufReader::new(content))? > max_bytes {
            return Err(too_large(max_bytes));
        }
        return Ods::new(file).map(Sheets::Ods).map_err(damaged);
    }
    if archive.by_name("xl/workbook.bin").is_ok() {
        Xlsb::new(file).map(Sheets::Xlsb).map_err(damaged)
    } else if archive.by_name("[Content_Types].xml").is_ok() {
        Xlsx::new(file).map(Sheets::Xlsx).map_err(damaged)
    } else {
        Err(invalid("this is a zip archive, and no workbook: unpack it"))
    }
}

/// OpenDocument writes a repeated row or cell once, and the library makes every copy when it opens the file.
fn expanded_bytes(content: impl BufRead) -> io::Result<usize> {
    let mut reader = quick_xml::Reader::from_reader(content);
    let mut buffer = Vec::new();
    let [mut total, mut row, mut column, mut last_row, mut last_column, mut copies] = [0_usize; 6];
    let mut row_copies = 1;
    loop {
        buffer.clear();
        match reader.read_event_into(&mut buffer).map_err(damaged)? {
            Event::Start(tag) | Event::Empty(tag) => {
                let attribute =
                    |name: &str| tag.try_get_attribute(name).ok().flatten().map(|found| found.value);
                let repeats = |name| {
                    attribute(name)
                        .and_then(|count| str::from_utf8(&count).ok()?.parse().ok())
                        .unwrap_or(1_usize)
                };
                match tag.name().as_ref() {
                    b"table:table" => {
                        total = total
                            .saturating_add(last_row.saturating_mul(last_column).saturating_mul(CELL_BYTES));
                        [row, last_row, last_column] = [0; 3];
                    }
                    b"table:table-row" => {
                        row_copies = repeats("table:number-rows-repeated");
                        row = row.saturating_add(row_copies);
                        column = 0;
                    }
                    b"table:table-cell" | b"table:covered-table-cell" => {
                        let count = repeats("table:number-columns-repeated");
                        column = column.saturating_add(count);
                        copies = count.saturating_mul(row_copies);
                        if tag.attributes().flatten().any(|found| {
                            found.key.as_ref().starts_with(b"office:")
                                || found.key.as_ref() == b"table:formula"
                        }) {
                            total = total.saturating_add(copies.saturating_mul(tag.len()));
                            [last_row, last_column] = [row, last_column.max(column)];
                        }
                    }
                    b"text:s" => total = total.saturating_add(copies.saturating_mul(repeats("text:c"))),
                    _ => {}
                }
            }
            Event::Text(text) => total = total.saturating_add(copies.saturating_mul(text.len())),
            Event::Eof => {
                return Ok(
                    total.saturating_add(last_row.saturating_mul(last_column).saturating_mul(CELL_BYTES))
                );
            }
            _ => {}
        }
    }
}

impl Sheet {
    fn read(workbook: &mut Workbook, name: &str, max_bytes: usize) -> io::Result<Self> {
        let mut sheet = Self::default();
        match workbook {
            // These are read cell by cell, since one stray cell far out would make a huge range.
            Sheets::Xlsx(workbook) => {
                let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
                while let Some(cell) = cells.next_cell().map_err(damaged)? {
                    sheet.add(cell.get_position(), &cell.get_value().clone().into(), max_bytes)?;
                }
            }
            Sheets::Xlsb(workbook) => {
                let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
                while let Some(cell) = cells.next_cell().map_err(damaged)? {
                    sheet.add(cell.get_position(), &cell.get_value().clone().into(), max_bytes)?;
                }
            }
            _ => {
                let range = workbook.worksheet_range(name).map_err(damaged)?;
                let (top, left) = range.start().unwrap_or_default();
                for (row, column, value) in range.used_cells() {
                    sheet.add((top + row as u32, left + column as u32), value, max_bytes)?;
                }
            }
        }
        sheet.cells.sort_by_key(|(place, _)| *place);
        sheet.cells.dedup_by_key(|(place, _)| *place);
        Ok(sheet)
    }

    fn add(&mut self, place: (u32, u32), value: &Data, max_bytes: usize) -> io::Result<()> {
        let text = text_of(value);
        if !text.is_empty() {
            self.bytes += CELL_BYTES + text.len();
            self.cells.push((place, text));
        }
        if self.bytes > max_bytes { Err(too_large(max_bytes)) } else { Ok(()) }
    }

    fn is_table(&self) -> bool {
        let rows = self.cells.chunk_by(|a, b| a.0.0 == b.0.0);
        rows.filter(|row| row.len() > 1).nth(1).is_some()
    }

    fn csv(self, max_bytes: usize) -> io::Result<Vec<u8>> {
        let columns = || self.cells.iter().map(|((_, column), _)| *column);
        let (left, right) = columns().min().zip(columns().max()).unwrap_or_default();
        let mut text = String::new();
        let mut line = 0;
        for row in self.cells.chunk_by(|a, b| a.0.0 == b.0.0) {
            let gap = (row[0].0.0 - line) as usize;
            if text.len() + gap + (right - left) as usize > max_bytes {
                return Err(too_large(max_bytes));
            }
            text.extend(std::iter::repeat_n('\n', gap));
            line = row[0].0.0;
            let mut at = left;
            for ((_, column), cell) in row {
                text.extend(std::iter::repeat_n(',', (column - at) as usize));
                at = *column;
                text += cell;
            }
            text.extend(std::iter::repeat_n(',', (right - at) as usize));
        }
        Ok((text + "\n").into_bytes())
    }
}

/// A cell as CSV has it. An error, such as `#DIV/0!`, is no value.
fn text_of(value: &Data) -> String {
    match value {
        Data::Empty | Data::Error(_) => String::new(),
        Data::String(text) if text.trim().is_empty() => String::new(),
        Data::String(text) if text.contains([',', ';', '|', '\t', '"', '\n', '\r']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        // A spreadsheet shows 15 digits, and the rest is the noise of its arithmetic.
        Data::Float(number) if number.fract() != 0.0 => {
            let text = format!("{number:.14e}").parse().unwrap_or(*number).to_string();
            let may_be_grouped = matches!(Cell::of(&text).spelling, Spelling::Either(_));
            if may_be_grouped { text.replace('.', &SURE_POINT.to_string()) } else { text }
        }
        Data::DateTime(time) if time.is_duration() || time.as_f64() < 1.0 => {
            let millis = (time.as_f64().abs() * 86_400_000.0).round() as u64;
            let sign = if time.as_f64() < 0.0 { "-" } else { "" };
            sign.to_owned() + &clock(millis)
        }
        Data::DateTime(time) => {
            let (year, month, day, hour, minute, second, milli) = time.to_ymd_hms_milli();
            let mut text = format!("{year:04}-{month:02}-{day:02}");
            let millis = ((u64::from(hour) * 60 + u64::from(minute)) * 60 + u64::from(second)) * 1000
                + u64::from(milli);
            if millis > 0 {
                let _ = write!(text, "T{}", clock(millis));
            }
            text
        }
        // OpenDocument writes a time of day as `PT13H05M00S`.
        Data::DurationIso(text)
            if text.starts_with("PT") && text.contains('H') && text.contains('M') && text.ends_with('S') =>
        {
            text[2..text.len() - 1].replace(['H', 'M'], ":")
        }
        _ => value.to_string(),
    }
}

fn clock(millis: u64) -> String {
    let whole = format!("{:02}:{:02}:{:02}", millis / 3_600_000, millis / 60_000 % 60, millis / 1000 % 60);
    if millis.is_multiple_of(1000) { whole } else { format!("{whole}.{:03}", millis % 1000) }
}
