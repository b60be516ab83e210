//! Rows as a Parquet file. They wait in a temporary file until all have shown the columns' types.

use std::io::{self, BufReader, BufWriter, Seek, Write};
use std::sync::Arc;

use bdpl_event::{Kind, Term, Time};
use oxrdf::Variable;
use parquet::basic::{Compression, ConvertedType, Repetition, Type as Physical};
use parquet::data_type::{BoolType, ByteArrayType, DataType, DoubleType, Int64Type};
use parquet::file::properties::WriterProperties;
use parquet::file::writer::{SerializedColumnWriter, SerializedFileWriter};
use parquet::schema::types::Type;
use tempfile::SpooledTempFile;

const MOST_IN_MEMORY: usize = 16 << 20;
/// A row group ends once its text has this size.
const GROUP_BYTES: usize = 16 << 20;

type Texts = Vec<Option<String>>;

pub(crate) struct ParquetWriter {
    /// Each column's name, and the narrowest sort that all its values have.
    columns: Vec<(String, Option<Sort>)>,
    rows: BufWriter<SpooledTempFile>,
}

#[derive(Clone, Copy, PartialEq)]
enum Sort {
    Boolean,
    Integer,
    Double,
    Timestamp,
    Text,
}

impl Sort {
    fn of(value: &Term) -> Self {
        let text = value.text();
        match value.kind() {
            Kind::Boolean if matches!(text, "true" | "false" | "1" | "0") => Self::Boolean,
            Kind::Integer if text.parse::<i64>().is_ok() => Self::Integer,
            Kind::Decimal | Kind::Float | Kind::Double if text.parse::<f64>().is_ok() => Self::Double,
            Kind::DateTime if micros(text).is_some() => Self::Timestamp,
            _ => Self::Text,
        }
    }

    fn with(self, other: Self) -> Self {
        match (self, other) {
            _ if self == other => self,
            (Self::Integer, Self::Double) | (Self::Double, Self::Integer) => Self::Double,
            _ => Self::Text,
        }
    }
}

fn micros(text: &str) -> Option<i64> {
    text.parse::<Time>().ok()?.0.div_euclid(1000).try_into().ok()
}

impl ParquetWriter {
    pub fn new(columns: &[Variable]) -> Self {
        let columns = columns.iter().map(|column| (column.as_str().to_owned(), None)).collect();
        Self { columns, rows: BufWriter::new(SpooledTempFile::new(MOST_IN_MEMORY)) }
    }

    pub fn add(&mut self, values: &[Option<Term>]) -> io::Result<()> {
        for ((_, sort), value) in self.columns.iter_mut().zip(values) {
            *sort = sort.iter().copied().chain(value.as_ref().map(Sort::of)).reduce(Sort::with);
        }
        let texts = Vec::from_iter(values.iter().map(|value| value.as_ref().map(Term::text)));
        Ok(serde_json::to_writer(&mut self.rows, &texts)?)
    }

    pub fn finish(self, out: &mut impl Write) -> io::Result<()> {
        let sorts = Vec::from_iter(self.columns.iter().map(|(_, sort)| sort.unwrap_or(Sort::Text)));
        let field = |((name, _), sort): (&(String, _), &Sort)| {
            let (physical, converted) = match sort {
                Sort::Boolean => (Physical::BOOLEAN, ConvertedType::NONE),
                Sort::Integer => (Physical::INT64, ConvertedType::NONE),
                Sort::Double => (Physical::DOUBLE, ConvertedType::NONE),
                Sort::Timestamp => (Physical::INT64, ConvertedType::TIMESTAMP_MICROS),
                Sort::Text => (Physical::BYTE_ARRAY, ConvertedType::UTF8),
            };
            let field = Type::primitive_type_builder(name, physical).with_converted_type(converted);
            field.with_repetition(Repetition::OPTIONAL).build().map(Arc::new)
        };
        let fields = self.columns.iter().zip(&sorts).map(field).collect::<Result<_, _>>()?;
        let schema = Type::group_type_builder("results").with_fields(fields).build()?;
        let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).build();
        let mut file = SerializedFileWriter::new(
            SpooledTempFile::new(MOST_IN_MEMORY),
            Arc::new(schema),
            Arc::new(properties),
        )?;

        let mut rows = self.rows.into_inner()?;
        rows.rewind()?;
        let mut rows = serde_json::Deserializer::from_reader(BufReader::new(rows)).into_iter::<Texts>();
        loop {
            let (start, mut group) = (rows.byte_offset(), Vec::new());
            while rows.byte_offset() - start < GROUP_BYTES
                && let Some(row) = rows.next()
            {
                group.push(row?);
            }
            if group.is_empty() {
                break;
            }
            write_group(&mut file, &sorts, &group)?;
        }
        let mut written = file.into_inner()?;
        written.rewind()?;
        io::copy(&mut written, out).map(drop)
    }
}

fn write_group(
    file: &mut SerializedFileWriter<SpooledTempFile>,
    sorts: &[Sort],
    rows: &[Texts],
) -> parquet::errors::Result<()> {
    let mut group = file.next_row_group()?;
    for (at, sort) in sorts.iter().enumerate() {
        let Some(column) = group.next_column()? else { break };
        let texts = rows.iter().map(|row| row.get(at).and_then(Option::as_deref));
        match sort {
            Sort::Boolean => {
                write_column::<BoolType>(column, texts, |text| Some(matches!(text, "true" | "1")))
            }
            Sort::Integer => write_column::<Int64Type>(column, texts, |text| text.parse().ok()),
            Sort::Double => write_column::<DoubleType>(column, texts, |text| text.parse().ok()),
            Sort::Timestamp => write_column::<Int64Type>(column, texts, micros),
            Sort::Text => write_column::<ByteArrayType>(column, texts, |text| Some(text.into())),
        }?;
    }
    group.close().map(drop)
}

fn write_column<'a, T: DataType>(
    mut column: SerializedColumnWriter<'_>,
    texts: impl Iterator<Item = Option<&'a str>>,
    read: impl Fn(&str) -> Option<T::T>,
) -> parquet::errors::Result<()> {
    let cells = Vec::from_iter(texts.map(|text| read(text?)));
    let levels = Vec::from_iter(cells.iter().map(|cell| i16::from(cell.is_some())));
    let values = Vec::from_iter(cells.into_iter().flatten());
    column.typed::<T>().write_batch(&values, Some(&levels), None)?;
    column.close()
}
