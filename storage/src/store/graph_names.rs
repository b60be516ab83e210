//! Keeps an event and a static graph from taking one name.
//!
//! The writer looks at what the log has so far, since only it knows what its user may see. A [`NameCheck`] then has the
//! writer look at what has come between. A write batch that has none is not checked, so an older journal is decided as it was.

use super::Store;
use crate::error::Result;
use crate::{Condition, Content, NameCheck, Position, Receipt, WriteBatch};

impl Store {
    /// Commits a change of the static graphs whose names were found free when the log ended at `checked_through`.
    /// It fails with a [conflict](crate::StoreError::Conflict) if an event has taken one since.
    pub fn commit_graphs(&self, batch: WriteBatch, checked_through: Position) -> Result<Receipt> {
        self.commit(batch.only_if([Condition::Name(NameCheck::EventsAfter(checked_through))]))
    }

    /// The checks for a publisher's events. A graph counts if it [shares ids](WriteBatch::sharing_ids) with their stream.
    pub(super) fn name_checks(&self, batch: &WriteBatch) -> Vec<Condition> {
        let Some(shares_ids) = &batch.shares_ids else { return Vec::new() };
        let mut checks = vec![NameCheck::GraphsAfter(self.end())];
        let statics = self.statics();
        for part in &batch.parts {
            let Content::Events(events) = &part.content else { continue };
            for event in events.iter().map(|logged| &logged.event) {
                if statics.first_position(event.id()).is_some() && shares_ids(event.stream(), event.id()) {
                    checks.push(NameCheck::Graph(event.id().text().to_owned()));
                }
            }
        }
        checks.into_iter().map(Condition::Name).collect()
    }
}
