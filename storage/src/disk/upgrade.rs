//! Format 1 keeps the log's records in a table of fjall's. They are moved to files, and a move that is cut off goes on at the next start.

use fjall::{AbstractTree, Keyspace, KeyspaceCreateOptions, PersistMode};

use super::{Open, Table, position_in};
use crate::error::Result;
use crate::{Position, Record};

const TABLE: &str = "log";
/// The key in the summary under which a cluster's node has its applied index.
const APPLIED_INDEX: [u8; 1] = [5];
const WRITE_BYTES: usize = 4 << 20;
/// After so many writes, fjall deletes what has been moved. So the disk need not hold the log twice.
const WRITES_PER_ROUND: usize = 32;

fn old_table(database: &fjall::Database) -> Result<Option<Keyspace>> {
    let open = || database.keyspace(TABLE, KeyspaceCreateOptions::default);
    Ok(database.keyspace_exists(TABLE).then(open).transpose()?)
}

/// The last position in the old table, or 0.
pub(super) fn old_end(database: &fjall::Database) -> Result<Position> {
    let last = old_table(database)?.and_then(|table| table.last_key_value());
    last.map_or(Ok(0), |item| position_in(&item.key()?))
}

pub(super) fn move_records(open: &Open) -> Result<()> {
    let Some(table) = old_table(&open.database)? else { return Ok(()) };
    for count in 1_usize.. {
        let records = read_after(&table, open.records.end())?;
        if records.is_empty() {
            break;
        }
        open.records.append(&records, None)?;
        if count.is_multiple_of(WRITES_PER_ROUND) {
            open.records.sync()?;
            table.tree.drop_range(..=open.records.end().to_be_bytes()).map_err(fjall::Error::from)?;
            open.flush()?;
        }
    }
    let summary = open.table(Table::Summary);
    open.records.append(&[], summary.get(APPLIED_INDEX)?.map(|bytes| bytes.to_vec()))?;
    open.records.sync()?;
    summary.remove(APPLIED_INDEX)?;
    open.database.persist(PersistMode::SyncData)?;
    Ok(open.database.delete_keyspace(table)?)
}

fn read_after(table: &Keyspace, after: Position) -> Result<Vec<Record>> {
    let (mut records, mut size) = (Vec::new(), 0);
    for item in table.range((after + 1).to_be_bytes()..) {
        let (key, value) = item.into_inner()?;
        size += value.len();
        records.push(Record { last: position_in(&key)?, bytes: value.to_vec() });
        if size >= WRITE_BYTES {
            break;
        }
    }
    Ok(records)
}
