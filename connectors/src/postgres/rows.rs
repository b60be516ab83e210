//! A table's rows and changes as what goes to the log: events for a stream, and triples for a graph.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bdpl_event::{Quad, Term, Triple, vocab};
use bdpl_tables::{TypedColumn, TypedValue};

use super::catalog::Column;
use super::copy::read_chunk;
use super::pgoutput::{Change, Value};
use super::session::Row;
use super::settings::{Destination, TableSource};
use crate::{ConnectorError, Content, GraphRow};

/// An event has these beside the row's columns. A column with such a name gets `_2` after it.
const OWN_COLUMNS: [&str; 3] = ["op", "before", "unchanged"];

/// One source, with its table's columns and its key.
#[derive(Clone, Copy)]
pub(super) struct Layout<'a> {
    pub source: &'a TableSource,
    pub columns: &'a [Column],
    pub key: &'a [Arc<str>],
}

pub(super) fn values_of(row: Row) -> Vec<Value> {
    row.into_iter().map(|value| value.map_or(Value::Null, Value::Text)).collect()
}

impl Layout<'_> {
    pub fn of_change(self, change: &Change) -> Result<Content, ConnectorError> {
        let (op, old, new) = match change {
            Change::Insert { new, .. } => ("insert", None, Some(new.clone())),
            Change::Update { old, new, .. } => {
                ("update", old.as_deref(), Some(completed(new, old.as_deref())))
            }
            Change::Delete { old, .. } => ("delete", Some(&old[..]), None),
            Change::Truncate { .. } => return Ok(self.truncation()),
        };
        let row = new.as_deref().or(old).unwrap_or_default();
        match &self.source.destination {
            Destination::Stream(stream) => Ok(self.event(stream, op, row, old)),
            Destination::Graph { name, vocab } => Ok(Content::GraphRow(GraphRow {
                graph: name.clone(),
                old: self.subject(name, old.unwrap_or(row))?,
                new: new.as_ref().map(|new| self.subject(name, new)).transpose()?,
                values: self.properties(vocab, new.as_deref().unwrap_or_default()),
            })),
        }
    }

    pub fn truncation(self) -> Content {
        match &self.source.destination {
            Destination::Stream(stream) => self.event(stream, "truncate", &[], None),
            Destination::Graph { name, .. } => {
                Content::Graph { graph: name.clone(), quads: Arc::new(|| Ok(Box::new(std::iter::empty()))) }
            }
        }
    }

    pub fn event(self, stream: &Term, op: &str, row: &[Value], before: Option<&[Value]>) -> Content {
        let text = |name: &str, text: &str| (Arc::from(name), TypedValue::Term(Term::string(text)));
        let mut columns = self.typed(row);
        for (name, _) in columns.iter_mut().filter(|(name, _)| OWN_COLUMNS.contains(&&**name)) {
            *name = format!("{name}_2").into();
        }
        columns.push(text("op", op));
        if self.columns.iter().all(|column| &*column.name != "table") {
            columns.push(text("table", &self.source.table));
        }
        let unchanged = self.columns.iter().zip(row).filter(|(_, value)| matches!(value, Value::Unchanged));
        columns.extend(unchanged.map(|(column, _)| text("unchanged", &column.name)));
        columns.extend(before.map(|before| (Arc::from("before"), TypedValue::Nested(self.typed(before)))));
        Content::Row { stream: stream.clone(), columns }
    }

    /// The graph that has just the rows in this file.
    pub fn whole_graph(self, graph: &Term, vocab: &str, file: PathBuf) -> Content {
        let own = Arc::new((
            self.source.clone(),
            self.columns.to_vec(),
            self.key.to_vec(),
            graph.clone(),
            vocab.to_owned(),
            file,
        ));
        let quads = move || {
            let own = own.clone();
            let mut start = 0;
            let mut next = move || {
                let (source, columns, key, graph, vocab, file) = &*own;
                let rows = read_chunk(file, start)?;
                let Some((_, end)) = rows.last() else { return Ok(None) };
                start = *end;
                Layout { source, columns, key }.quads(graph, vocab, rows).map(Some).map_err(io::Error::other)
            };
            Ok(Box::new(std::iter::from_fn(move || next().transpose())) as Box<dyn Iterator<Item = _>>)
        };
        Content::Graph { graph: graph.clone(), quads: Arc::new(quads) }
    }

    fn quads(self, graph: &Term, vocab: &str, rows: Vec<(Row, u64)>) -> Result<Vec<Quad>, ConnectorError> {
        let mut quads = Vec::new();
        for (row, _) in rows {
            let row = values_of(row);
            let subject = self.subject(graph, &row)?;
            for (property, value) in self.properties(vocab, &row) {
                let triple = value.map(|value| Triple::new(&subject, &property, &value));
                quads.extend(triple.map(|triple| Quad { triple, graph: Some(graph.clone()) }));
            }
        }
        Ok(quads)
    }

    /// NULL gives no column.
    fn typed(self, row: &[Value]) -> Vec<TypedColumn> {
        let typed = |(column, value): (&Column, &Value)| match value {
            Value::Text(text) => Some((column.name.clone(), TypedValue::Term(column.column_type.term(text)))),
            Value::Null | Value::Unchanged => None,
        };
        self.columns.iter().zip(row).filter_map(typed).collect()
    }

    /// As [`GraphRow::values`] has them.
    fn properties(self, vocab: &str, row: &[Value]) -> Vec<(Term, Option<Term>)> {
        let property = |(column, value): (&Column, &Value)| {
            let value = match value {
                Value::Text(text) => Some(column.column_type.term(text)),
                Value::Unchanged => None,
                Value::Null => return None,
            };
            Some((Term::iri(&[vocab, &vocab::escape(&column.name)].concat()), value))
        };
        self.columns.iter().zip(row).filter_map(property).collect()
    }

    /// A row's IRI is made of its key, as in the W3C's Direct Mapping.
    fn subject(self, graph: &Term, row: &[Value]) -> Result<Term, ConnectorError> {
        let mut parts = Vec::new();
        for name in self.key {
            let Some((_, Value::Text(text))) =
                self.columns.iter().zip(row).find(|(column, _)| column.name == *name)
            else {
                return Err(ConnectorError::Refused(format!(
                    "a change of {} lacks `{name}` of its key",
                    self.source.table
                )));
            };
            parts.push(format!("{}={}", vocab::escape(name), vocab::escape(text)));
        }
        Ok(Term::iri(&format!("{}/{}", graph.text().trim_end_matches('/'), parts.join(";"))))
    }
}

/// Takes the values that an update has left alone from the old row, as far as that has them.
fn completed(new: &[Value], old: Option<&[Value]>) -> Vec<Value> {
    let value = |(at, value): (usize, &Value)| match (value, old.and_then(|old| old.get(at))) {
        (Value::Unchanged, Some(old @ Value::Text(_))) => old.clone(),
        _ => value.clone(),
    };
    new.iter().enumerate().map(value).collect()
}
