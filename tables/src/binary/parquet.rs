//! The rows of a Parquet file as JSON Lines.

use std::io::{self, Cursor, Read, Write};

use bdpl_event::Time;
use bytes::Bytes;
use parquet::basic::{LogicalType, TimeUnit};
use parquet::file::reader::{FileReader, SerializedFileReader};
use parquet::record::reader::RowIter;
use parquet::record::{Field, Row};
use parquet::schema::types::Type;

use super::{guarded, invalid, too_large};

const PIECE_BYTES: usize = 64 << 10;

pub(super) struct Lines {
    rows: RowIter<'static>,
    schema: Type,
    piece: Cursor<Vec<u8>>,
}

fn damaged(cause: impl std::fmt::Display) -> io::Error {
    invalid(format!("the Parquet file cannot be read: {cause}"))
}

impl Lines {
    pub fn new(bytes: Bytes, max_bytes: usize) -> io::Result<Self> {
        let file = SerializedFileReader::new(bytes).map_err(damaged)?;
        if file.metadata().row_groups().iter().any(|group| group.total_byte_size() as u64 > max_bytes as u64)
        {
            return Err(too_large(max_bytes));
        }
        let schema = file.metadata().file_metadata().schema().clone();
        Ok(Self { rows: RowIter::from_file_into(Box::new(file)), schema, piece: Cursor::default() })
    }

    fn next_piece(&mut self) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < PIECE_BYTES
            && let Some(row) = self.rows.next()
        {
            write_row(&row.map_err(damaged)?, Some(&self.schema), &mut text)?;
            text.push(b'\n');
        }
        Ok(text)
    }
}

impl Read for Lines {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.position() == self.piece.get_ref().len() as u64 {
            self.piece = Cursor::new(guarded(|| self.next_piece())?);
        }
        self.piece.read(buffer)
    }
}

fn write_text(text: &str, out: &mut Vec<u8>) -> io::Result<()> {
    Ok(serde_json::to_writer(out, text)?)
}

fn write_all<T>(
    [open, close]: [u8; 2],
    items: impl Iterator<Item = T>,
    out: &mut Vec<u8>,
    mut write: impl FnMut(T, &mut Vec<u8>) -> io::Result<()>,
) -> io::Result<()> {
    out.push(open);
    for (number, item) in items.enumerate() {
        out.extend((number > 0).then_some(b','));
        write(item, out)?;
    }
    out.write_all(&[close])
}

fn write_row(row: &Row, schema: Option<&Type>, out: &mut Vec<u8>) -> io::Result<()> {
    let types = schema.filter(|schema| schema.is_group()).map(Type::get_fields).unwrap_or_default();
    write_all(*b"{}", row.get_column_iter().enumerate(), out, |(at, (name, field)), out| {
        write_text(name, out)?;
        out.push(b':');
        write_field(field, types.get(at).map(AsRef::as_ref), out)
    })
}

/// The library's rows do not say whether a time is local, and have one in nanoseconds as a plain number. The schema tells.
fn write_field(field: &Field, schema: Option<&Type>, out: &mut Vec<u8>) -> io::Result<()> {
    let logical = schema.and_then(|schema| schema.get_basic_info().logical_type_ref());
    let timestamp =
        if let Some(LogicalType::Timestamp(timestamp)) = logical { Some(timestamp) } else { None };
    let mut write_time = |count: i64, unit: i128| {
        const YEARS_1_TO_9999: std::ops::Range<i128> = -62_135_596_800..253_402_300_800;
        let time = Time(i128::from(count) * unit);
        let text = if YEARS_1_TO_9999.contains(&(time.0 / 1_000_000_000)) {
            time.to_string()
        } else {
            count.to_string()
        };
        let is_local = timestamp.is_some_and(|timestamp| !timestamp.is_adjusted_to_u_t_c);
        write_text(if is_local { text.trim_end_matches('Z') } else { &text }, out)
    };
    match field {
        Field::TimestampMillis(count) => write_time(*count, 1_000_000),
        Field::TimestampMicros(count) => write_time(*count, 1000),
        Field::Long(count) if timestamp.is_some_and(|timestamp| timestamp.unit == TimeUnit::NANOS) => {
            write_time(*count, 1)
        }
        Field::Float16(number) => write_field(&Field::Float(number.to_f32()), None, out),
        Field::Float(number) => Ok(serde_json::to_writer(out, number)?),
        Field::Double(number) => Ok(serde_json::to_writer(out, number)?),
        Field::Str(text) => write_text(text, out),
        Field::Bytes(bytes) => match str::from_utf8(bytes.data()) {
            Ok(text) if logical != Some(&LogicalType::Uuid) => write_text(text, out),
            _ => {
                let mut hex = String::from_iter(bytes.data().iter().map(|byte| format!("{byte:02x}")));
                for at in [20, 16, 12, 8]
                    .into_iter()
                    .filter(|_| logical == Some(&LogicalType::Uuid) && bytes.len() == 16)
                {
                    hex.insert(at, '-');
                }
                write_text(&hex, out)
            }
        },
        Field::Date(_) | Field::TimeMillis(_) | Field::TimeMicros(_) => write_text(&field.to_string(), out),
        // The library writes `.5` and `5.`, which are no JSON.
        Field::Decimal(_) => {
            let text = field.to_string();
            let (sign, digits) = text.strip_prefix('-').map_or(("", text.as_str()), |digits| ("-", digits));
            let zero = if digits.starts_with('.') { "0" } else { "" };
            write!(out, "{sign}{zero}{}", digits.trim_end_matches('.'))
        }
        Field::Group(row) => write_row(row, schema, out),
        Field::ListInternal(list) => {
            write_all(*b"[]", list.elements().iter(), out, |item, out| write_field(item, None, out))
        }
        Field::MapInternal(map) => write_all(*b"{}", map.entries().iter(), out, |(key, value), out| {
            write_text(&if let Field::Str(text) = key { text.clone() } else { key.to_string() }, out)?;
            out.push(b':');
            write_field(value, None, out)
        }),
        _ => write!(out, "{field}"),
    }
}
