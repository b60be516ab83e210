//! Holds the first rows of JSON back until they have shown their time and their types, and gives each row's values those types.

use std::collections::BTreeMap;

use bdpl_event::ReadError;
use foldhash::HashMap;

use super::fields::JsonRow;
use crate::Decimal;
use crate::column::{Column, Convention};
use crate::field::Field;
use crate::rows::Rows;
use crate::time::{Sample, SampleColumn, is_of_zone};

/// The rows are held until they take this much. It grows while their dates may have the day or the month first.
const SAMPLE_BYTES: usize = 128 << 10;
const LARGEST_SAMPLE: usize = 32 << 20;
/// Only so many keys are looked at in the first rows.
const MOST_SAMPLED: usize = 256;

pub(super) struct Sampler {
    /// It is `None` once the sample is settled.
    held: Option<Vec<Result<JsonRow, ReadError>>>,
    /// How much more may be held, and how much in all.
    room: usize,
    sample_bytes: usize,
    /// By the numbers of their names.
    columns: BTreeMap<usize, Column>,
    convention: Convention,
}

impl Default for Sampler {
    fn default() -> Self {
        let convention = Convention { given: Some(Decimal::Point), ..Convention::default() };
        Self {
            held: Some(Vec::new()),
            room: SAMPLE_BYTES,
            sample_bytes: SAMPLE_BYTES,
            columns: BTreeMap::new(),
            convention,
        }
    }
}

fn is_single(field: &Field) -> bool {
    field.value.is_literal() && !field.is_listed
}

fn sample_of<'a>(held: &[&'a JsonRow], rows: &Rows) -> Sample<'a> {
    let mut columns = Vec::new();
    let mut places = HashMap::default();
    let is_of_time = |path: &str| rows.rules.time_rank(path).is_some() || is_of_zone(path);
    for (number, row) in held.iter().enumerate() {
        let is_named = |field: &&Field| is_of_time(&field.name.path);
        let (own, beside) = row.fields.split_at(row.own);
        for field in own.iter().chain(beside.iter().filter(is_named)).filter(|field| is_single(field)) {
            let path = field.name.path.as_str();
            if !places.contains_key(path) && (columns.len() < MOST_SAMPLED || is_named(&field)) {
                places.insert(path, columns.len());
                columns.push(SampleColumn { path, depth: field.name.depth, values: vec![""; held.len()] });
            }
            if let Some(at) = places.get(path) {
                columns[*at].values[number] = field.value.text();
            }
        }
    }
    Sample { columns }
}

impl Sampler {
    pub fn is_holding(&self) -> bool {
        self.held.as_ref().is_some_and(|held| !held.is_empty())
    }

    pub fn columns(&self) -> (Vec<&Column>, &Convention) {
        (self.columns.values().collect(), &self.convention)
    }

    pub fn has_new_type(&self) -> bool {
        self.columns.values().any(Column::has_new_type)
    }

    pub fn take(&mut self, row: Result<JsonRow, ReadError>, rows: &mut Rows) -> Result<(), ReadError> {
        let row = match row {
            Ok(row) if row.fields.is_empty() => return Ok(()),
            Ok(row) if row.bytes > rows.options.max_event_bytes => Err(rows.too_large(row.at.start)),
            row => row,
        };
        let Some(held) = self.held.as_mut().filter(|held| row.is_ok() || !held.is_empty()) else {
            return self.pass_on(row, rows);
        };
        let is_last = row.is_err() && !rows.options.skips_errors;
        self.room = self.room.saturating_sub(row.as_ref().map_or(1024, |row| row.bytes));
        held.push(row);
        if is_last || self.room == 0 {
            self.release(!is_last && self.sample_bytes < LARGEST_SAMPLE, rows)?;
        }
        Ok(())
    }

    /// Settles the sample, unless it `may_wait` and more rows would help.
    pub fn release(&mut self, may_wait: bool, rows: &mut Rows) -> Result<(), ReadError> {
        let Some(held) = self.held.take_if(|held| !held.is_empty()) else { return Ok(()) };
        let good = Vec::from_iter(held.iter().flatten());
        let untimed = Vec::from_iter(good.iter().copied().filter(|row| row.time.is_none()));
        if let Some(first) = untimed.first()
            && !rows.settle_time(&sample_of(&untimed, rows), first.at.start..first.at.start + 1, may_wait)?
        {
            self.room = 3 * self.sample_bytes;
            self.sample_bytes *= 4;
            self.held = Some(held);
            return Ok(());
        }
        for field in good.iter().flat_map(|row| &row.fields) {
            if let Some(column) = self.column_of(field, rows) {
                column.learn(field.value.text());
            }
        }
        for column in self.columns.values_mut() {
            column.settle(&self.convention);
        }
        held.into_iter().try_for_each(|row| self.pass_on(row, rows))
    }

    fn column_of(&mut self, field: &Field, rows: &Rows) -> Option<&mut Column> {
        let number = field.name.number.filter(|_| is_single(field))?;
        Some(self.columns.entry(number).or_insert_with(|| rows.column(field.name.clone(), false)))
    }

    fn pass_on(&mut self, row: Result<JsonRow, ReadError>, rows: &mut Rows) -> Result<(), ReadError> {
        let mut row = match row {
            Ok(row) => row,
            Err(fault) => return rows.take(Err(fault)),
        };
        row.fields.retain_mut(|field| {
            let Some(column) = self.column_of(field, rows) else { return true };
            column.read_value(&field.value, &mut rows.terms).map(|value| field.value = value).is_some()
        });
        rows.take(Ok(row.as_row()))
    }
}
