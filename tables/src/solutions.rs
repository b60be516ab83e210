use std::io::{self, Write};

use bdpl_event::Term;
use oxrdf::Variable;
use sparesults::{QueryResultsFormat, QueryResultsSerializer, WriterSolutionsSerializer};

use crate::flat::{csv_cell, json_value};
use crate::parquet_writer::ParquetWriter;

/// A syntax for the rows of a SELECT.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowFormat {
    /// One of SPARQL's result formats, exactly as specified.
    Standard(QueryResultsFormat),
    /// SPARQL's CSV, with text that a spreadsheet would run as a formula made safe.
    SafeCsv,
    /// An object on each line, with `null` for what is unbound.
    JsonLines,
    /// It is written once all rows are known, since they tell the columns' types.
    Parquet,
}

pub struct RowWriter<W: Write> {
    columns: Vec<Variable>,
    sink: Sink<W>,
    is_safe: bool,
}

enum Sink<W: Write> {
    Standard(Box<WriterSolutionsSerializer<W>>),
    JsonLines(W),
    Parquet(ParquetWriter, W),
}

impl RowFormat {
    pub fn media_type(self) -> &'static str {
        match self {
            Self::Standard(format) => format.media_type(),
            Self::SafeCsv => QueryResultsFormat::Csv.media_type(),
            Self::JsonLines => crate::OutputFormat::JsonLines.media_type(),
            Self::Parquet => crate::binary::PARQUET_MEDIA_TYPE,
        }
    }
}

impl<W: Write> RowWriter<W> {
    pub fn new(format: RowFormat, columns: Vec<Variable>, out: W) -> io::Result<Self> {
        let standard = |format, out| {
            QueryResultsSerializer::from_format(format)
                .serialize_solutions_to_writer(out, columns.clone())
                .map(Box::new)
        };
        let sink = match format {
            RowFormat::Standard(format) => Sink::Standard(standard(format, out)?),
            RowFormat::SafeCsv => Sink::Standard(standard(QueryResultsFormat::Csv, out)?),
            RowFormat::JsonLines => Sink::JsonLines(out),
            RowFormat::Parquet => Sink::Parquet(ParquetWriter::new(&columns), out),
        };
        Ok(Self { columns, sink, is_safe: format == RowFormat::SafeCsv })
    }

    pub fn write(&mut self, values: &[Option<Term>]) -> io::Result<()> {
        let is_formula = |value: &Term| csv_cell(value.text()).len() > value.text().len();
        let make_safe = |value: &Term| {
            if is_formula(value) { Term::string(&csv_cell(value.text())) } else { value.clone() }
        };
        let made_safe = (self.is_safe && values.iter().flatten().any(is_formula))
            .then(|| Vec::from_iter(values.iter().map(|value| value.as_ref().map(make_safe))));
        let values = made_safe.as_deref().unwrap_or(values);
        let cells = self.columns.iter().zip(values);
        match &mut self.sink {
            Sink::Standard(serializer) => serializer
                .serialize(cells.filter_map(|(column, value)| Some((column, value.as_ref()?.to_rdf())))),
            Sink::Parquet(writer, _) => writer.add(values),
            Sink::JsonLines(out) => {
                let member = |(column, value): (&Variable, &Option<Term>)| {
                    format!(
                        "\"{}\":{}",
                        column.as_str(),
                        value.as_ref().map_or("null".to_owned(), json_value)
                    )
                };
                writeln!(out, "{{{}}}", Vec::from_iter(cells.map(member)).join(","))
            }
        }
    }

    pub fn finish(self) -> io::Result<W> {
        match self.sink {
            Sink::Standard(serializer) => serializer.finish(),
            Sink::JsonLines(out) => Ok(out),
            Sink::Parquet(writer, mut out) => writer.finish(&mut out).map(|()| out),
        }
    }
}
