//! How far a connector has come in the WAL, and in the copies of its tables.

use std::collections::BTreeMap;
use std::sync::Arc;

use bdpl_event::Time;
use serde::{Deserialize, Serialize};

use super::catalog::Column;
use super::settings::TableSource;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    /// The identifier of the database's cluster.
    pub system: String,
    pub slot: String,
    /// Each transaction that committed before this place is in the log.
    pub lsn: u64,
    /// By the keys of the sources.
    pub tables: BTreeMap<String, TableState>,
}

/// A change's place: where its transaction commits, and its number in that, from 1.
pub(super) type Place = (u64, u64);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct TableState {
    pub oid: u32,
    /// The [generation](super::catalog::Description::generation) that was copied. With none, the table must be copied again.
    pub generation: Option<u64>,
    pub key: Vec<Arc<str>>,
    /// Each change up to here is in the log, or in the copy.
    pub place: Place,
    /// Whether any row has gone to the log since the last truncate of ours. A new copy then begins with a truncate.
    pub has_rows: bool,
    pub copy: Option<TableCopy>,
}

/// A table's rows in a file of this node, which are not all in the log yet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct TableCopy {
    pub file: String,
    pub columns: Vec<Column>,
    pub time: Time,
    /// The bytes of the file that are in the log.
    pub done: u64,
}

/// What one message changes in the state. A table is given by the number of its source.
pub(super) enum Step {
    Lsn(u64),
    Change(usize, Place),
    CopyBegins(usize, Box<TableState>),
    CopyGoesOn(usize, u64),
    CopyEnds(usize),
    None,
}

impl State {
    pub fn apply(&mut self, step: &Step, sources: &[TableSource]) {
        match step {
            Step::Lsn(lsn) => self.lsn = *lsn,
            Step::CopyBegins(number, table) => {
                self.tables.insert(sources[*number].key.clone(), TableState::clone(table));
            }
            Step::Change(number, _) | Step::CopyGoesOn(number, _) | Step::CopyEnds(number) => {
                let Some(table) = self.tables.get_mut(&sources[*number].key) else { return };
                table.has_rows = true;
                match (step, &mut table.copy) {
                    (Step::Change(_, place), _) => table.place = *place,
                    (Step::CopyGoesOn(_, done), Some(copy)) => copy.done = *done,
                    _ => table.copy = None,
                }
            }
            Step::None => {}
        }
    }
}
