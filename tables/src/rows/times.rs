//! Gives each row its time, or says why it has none.

use std::ops::Range;
use std::sync::Arc;

use bdpl_event::{MissingTime, ReadError, Time};

use super::{Row, Rows};
use crate::field::Name;
use crate::time::{Sample, SampleColumn};
use crate::words::option;

impl Rows {
    fn has_timing_map(&self) -> bool {
        self.rules.map.as_ref().is_some_and(|map| map.sets_time)
    }

    /// Chooses the time by the first rows. If it `may_wait`, it gives false to ask for more of them.
    pub fn settle_time(
        &mut self,
        sample: &Sample<'_>,
        at: Range<u64>,
        may_wait: bool,
    ) -> Result<bool, ReadError> {
        if self.quads.is_some() {
            return Ok(true);
        }
        let outcome = if self.has_timing_map() {
            // Only a column that is named as the time stands in where the map gives none.
            let named = sample.columns.iter().filter(|column| self.rules.time_rank(column.path).is_some());
            self.timing.settle(
                &Sample { columns: named.map(SampleColumn::clone).collect() },
                &self.rules,
                may_wait,
            )
        } else {
            self.timing.settle(sample, &self.rules, may_wait)
        };
        let is_settled = outcome.map_err(|message| self.error(at.clone(), message))?;
        self.tell_of_timing(at);
        Ok(is_settled)
    }

    fn tell_of_timing(&mut self, at: Range<u64>) {
        for warning in std::mem::take(&mut self.timing.warnings) {
            // The end of a warning says what it is about, and the start quotes a value.
            let topic = warning[warning.rfind(':').unwrap_or(0)..].to_owned();
            self.warn(&topic, at.clone(), || warning);
        }
    }

    /// Refuses a header that has no time, although the user has named a column for that.
    pub fn check_header(&self, names: &[Arc<Name>], at: Range<u64>) -> Result<(), ReadError> {
        if self.timing.first_column().is_some()
            || self.quads.is_some()
            || self.has_timing_map()
            || self.rules.wants_no_time()
        {
            return Ok(());
        }
        let Some(wanted) = self.rules.given.time_columns.iter().flatten().next() else { return Ok(()) };
        let names = Vec::from_iter(names.iter().take(20).map(|name| name.path.as_str())).join(", ");
        Err(self.error(
            at,
            format!("there is no column `{wanted}`, which --time-column names: expected one of {names}"),
        ))
    }

    #[inline]
    pub(super) fn time_of(&mut self, row: &Row<'_>) -> Result<Option<Time>, ReadError> {
        if row.time.is_some() {
            return Ok(row.time);
        }
        let mut time = self.timing.read(row.fields);
        if row.is_json && matches!(time, Ok(None)) && !self.rules.wants_no_time() {
            let found = self.timing.look_further(row.fields, &self.rules);
            found.map_err(|message| self.error(row.at.clone(), message))?;
            time = self.timing.read(row.fields);
        }
        if !self.timing.warnings.is_empty() {
            self.tell_of_timing(row.at.clone());
        }
        match time.map_err(|(at, message)| self.error(at, message))? {
            Some(time) => {
                self.has_had_time = true;
                Ok(Some(time))
            }
            None => self.without_time(row).map(|()| None),
        }
    }

    fn without_time(&mut self, row: &Row<'_>) -> Result<(), ReadError> {
        // A CloudEvent, which has an id of its own, need not have a time.
        if let Some(column) = self.timing.first_column().filter(|_| {
            (self.has_had_time && row.id.is_none()) || !row.is_json || self.timing.arrival.is_none()
        }) {
            let message = format!("this row has no time in `{column}`: --on-error skip leaves such rows out");
            return Err(self.error(row.at.clone(), message));
        }
        if !self.rules.wants_no_time() {
            let is_named = |name: &Name| self.rules.time_rank(&name.path).is_some();
            if let Some(field) = row.fields.iter().find(|field| field.is_listed && is_named(&field.name)) {
                let message = format!(
                    "`{}` holds several times: expected arrays of the same length for the other columns, or {}",
                    field.name.path,
                    option("time-column", "arrival")
                );
                return Err(self.error(row.at.clone(), message));
            }
            if self.timing.arrival.is_none() {
                self.check_header(
                    &Vec::from_iter(row.fields.iter().map(|field| field.name.clone())),
                    row.at.clone(),
                )?;
            }
            if self.timeless == 0 {
                let outcome = match self.options.missing_time {
                    MissingTime::Previous(None) => "it is at 1970-01-01T00:00:00Z",
                    _ => "it gets the time of its arrival",
                };
                let advice = self.timing.advice(row.fields);
                self.warn("no time", row.at.clone(), || {
                    format!("no column holds this row's time, so {outcome}: {advice}")
                });
            }
        }
        self.timeless += 1;
        Ok(())
    }

    pub fn explain_time(&self) -> (String, Option<String>) {
        match self.timing.first_column() {
            _ if self.has_timing_map() => ("what the map gives as :endTime".to_owned(), None),
            None if self.timeless == 0 && self.count > 0 => {
                ("what the format gives for each record".to_owned(), None)
            }
            _ => self.timing.explain(&self.rules),
        }
    }
}
