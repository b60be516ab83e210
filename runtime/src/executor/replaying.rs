//! A worker goes over the log again after a restart, as far as it had committed.
//!
//! No repair runs meanwhile, so a query may derive other results than it did. Its readers are given those in the log, and the
//! query itself is repaired afterwards.

use std::collections::HashMap;

use bdpl_event::{Event, Term, Time};

use super::Executor;
use crate::error::Result;
use crate::input::InputStep;

/// The results that have been either derived again or published, but not both: when each was made, by query and id.
#[derive(Default)]
pub(super) struct Differences(HashMap<(String, Term), Time>);

impl Differences {
    pub fn toggle(&mut self, query: &str, result: &Event, made: Time) {
        let key = (query.to_owned(), result.id().clone());
        if self.0.remove(&key).is_none() {
            self.0.insert(key, made);
        }
    }
}

impl Executor {
    pub(super) fn compare_with_log(&mut self, step: &InputStep<'_>) {
        for stored in step.derived {
            if let Some(of) = &stored.logged.derivation
                && of.worker == self.handle.id.0
                && of.cause > self.cursor
                && let Some(made) = of.made.filter(|_| !of.is_by_arrival)
            {
                self.differences.toggle(of.query.text(), &stored.logged.event, made);
            }
        }
    }

    /// The cursor has come to where the worker had committed.
    pub(super) fn end_suppression(&mut self) -> Result<()> {
        if std::mem::take(&mut self.is_upgrading) {
            // The release before had no event wait, and has published all that follows from these.
            self.suppressed_through = self.cursor;
            self.engine.release_as_given();
            self.drain(self.cursor)?;
            self.engine.let_results_stand(self.cursor);
            self.differences = Differences::default();
        }
        self.answers.forget_committed();
        self.doubt_differences();
        Ok(())
    }

    /// Has the queries repaired whose results differ from those in the log. A checkpoint keeps that, and not the differences.
    pub fn doubt_differences(&mut self) {
        for ((query, _), made) in std::mem::take(&mut self.differences).0 {
            self.engine.doubt(&query, made);
        }
    }
}
