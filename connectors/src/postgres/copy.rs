//! Copies tables to files, and reads those. A snapshot ends with its connection, but a file can be read on after a crash, so that no
//! row comes twice. The database's transaction is short, too.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use bdpl_event::Time;

use super::catalog::{Description, describe};
use super::session::{Row, Session, identifier, unexpected};
use super::settings::Database;
use super::slot;
use super::state::{State, TableCopy, TableState};
use crate::ConnectorError;
use crate::error::blocking;

/// About so much is fetched, or read, at once.
const CHUNK_BYTES: usize = 1 << 20;
const MOST_CHUNK_ROWS: usize = 5000;
const EXTENSION: &str = "rows";

/// Copies the tables of these sources as they are at one place in the WAL, and gives their new states once the files are on disk.
pub(super) async fn copy_tables(
    session: &mut Session,
    database: &Database,
    numbers: &[usize],
    folder: &Path,
) -> Result<Vec<TableState>, ConnectorError> {
    // Making the slot waits for all open transactions, so each change after the copy has a later time than this.
    let [microseconds] = session
        .first_row("SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint")
        .await?
        .unwrap_or_default();
    let time = Time(microseconds.parse::<i128>().map_err(|_| unexpected("a time that is none"))? * 1000);
    let temporary = format!("bdpl_copy_{:016x}", bdpl_tasks::random());
    session.query("BEGIN READ ONLY ISOLATION LEVEL REPEATABLE READ").await?;
    let lsn = slot::create(session, &format!("{temporary} TEMPORARY LOGICAL pgoutput USE_SNAPSHOT")).await?;
    std::fs::create_dir_all(folder)?;
    let mut states = Vec::new();
    for number in numbers {
        let table = describe(session, database, &database.sources[*number])
            .await?
            .map_err(ConnectorError::Refused)?;
        let file = format!("{temporary}_{number}.{EXTENSION}");
        copy_table(session, &table, folder.join(&file)).await?;
        let Description { oid, generation, key, columns, .. } = table;
        let copy = Some(TableCopy { file, columns, time, done: 0 });
        states.push(TableState {
            oid,
            generation: Some(generation),
            key,
            place: (lsn, 0),
            has_rows: false,
            copy,
        });
    }
    session.query("COMMIT").await?;
    session.query(&format!("DROP_REPLICATION_SLOT {temporary}")).await?;
    Ok(states)
}

/// Writes each row as a line of JSON.
async fn copy_table(session: &mut Session, table: &Description, path: PathBuf) -> Result<(), ConnectorError> {
    let columns = Vec::from_iter(table.columns.iter().map(|column| identifier(&column.name))).join(", ");
    session
        .long_query(&format!(
            "DECLARE copied NO SCROLL CURSOR FOR SELECT {columns} FROM {} WHERE {}",
            table.name_in_sql, table.condition
        ))
        .await?;
    let mut file = BufWriter::new(File::create(&path)?);
    let mut count = 1;
    loop {
        let rows = session.long_query(&format!("FETCH {count} FROM copied")).await?;
        if rows.is_empty() {
            break;
        }
        let bytes: usize = rows.iter().flatten().flatten().map(String::len).sum();
        count = (rows.len() * CHUNK_BYTES / bytes.max(1)).clamp(1, MOST_CHUNK_ROWS.min(2 * count));
        file = blocking(move || {
            for row in rows {
                serde_json::to_writer(&mut file, &row).map_err(io::Error::from)?;
                file.write_all(b"\n")?;
            }
            Ok::<_, ConnectorError>(file)
        })
        .await?;
    }
    session.query("CLOSE copied").await?;
    blocking(move || {
        file.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?;
        if cfg!(unix) {
            path.ancestors()
                .skip(1)
                .take(3)
                .try_for_each(|folder| File::open(folder.join(".")).and_then(|folder| folder.sync_all()))?;
        }
        Ok(())
    })
    .await
}

/// Reads some rows from this byte on, each with the byte after it. There are none at the file's end.
pub(super) fn read_chunk(path: &Path, start: u64) -> io::Result<Vec<(Row, u64)>> {
    let mut file = BufReader::new(File::open(path)?);
    file.seek(SeekFrom::Start(start))?;
    let mut rows = Vec::new();
    let mut bytes = 0;
    let mut line = String::new();
    while bytes < CHUNK_BYTES && rows.len() < MOST_CHUNK_ROWS && file.read_line(&mut line)? > 0 {
        bytes += line.len();
        rows.push((serde_json::from_str(&line)?, start + bytes as u64));
        line.clear();
    }
    Ok(rows)
}

/// Deletes the files that this state does not need. One that cannot be deleted now is tried again with the next connection.
pub(super) fn delete_unused(folder: &Path, state: &State) {
    let is_used = |path: &Path| {
        state.tables.values().flat_map(|table| &table.copy).any(|copy| path.ends_with(&copy.file))
    };
    for entry in folder.read_dir().into_iter().flatten().flatten() {
        let path = entry.path();
        if path.extension().is_some_and(|extension| extension == EXTENSION) && !is_used(&path) {
            let _ = std::fs::remove_file(path);
        }
    }
}
