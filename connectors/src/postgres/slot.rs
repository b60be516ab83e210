//! Makes and drops a connector's replication slot and its publication.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use super::catalog::{Described, describe_all};
use super::session::{Session, identifier, literal, parse_lsn, unexpected, values_of};
use super::settings::Database;
use super::state::State;
use crate::ConnectorError;

/// What a connection begins with.
pub(super) struct Prepared {
    pub state: State,
    pub tables: Vec<Described>,
    /// Why changes since the saved state can no longer be had, if that is so.
    pub gap: Option<&'static str>,
    /// Where the WAL ends now.
    pub end: u64,
}

fn refused(reason: String) -> ConnectorError {
    ConnectorError::Refused(reason)
}

/// Sees to it that the publication has the tables, and that there is a slot to go on from.
pub(super) async fn prepare(
    session: &mut Session,
    database: &Database,
    saved: Option<State>,
    folder: &Path,
) -> Result<Prepared, ConnectorError> {
    check_server(session).await?;
    let [system, _, end] =
        session.first_row("IDENTIFY_SYSTEM").await?.ok_or_else(|| unexpected("no identity"))?;
    let end = parse_lsn(&end)?;
    let had_publication = check_publication(session, database).await?;
    let mut tables = describe_all(session, database).await?;
    let confirmed = confirmed_lsn(session, database).await?;
    let slot = &database.slot;
    if confirmed.is_some() && !is_own(database, saved.as_ref(), folder) {
        return Err(refused(format!(
            "the slot {slot} is there already, and this server did not make it: give this connector another `slot`, \
             or if nothing uses that one, run SELECT pg_drop_replication_slot('{slot}')"
        )));
    }
    if let (None, Some(Err(cause))) =
        (confirmed, tables.first().filter(|_| tables.iter().all(Result::is_err)))
    {
        return Err(refused(cause.clone()));
    }
    // A slot reads the publication as it was at each change, so the publication must be there first.
    if database.owns_publication {
        publish(session, database, &tables, had_publication).await?;
        tables = describe_all(session, database).await?;
    }
    let gap = saved.as_ref().and_then(|saved| match confirmed {
        _ if saved.system != system || saved.lsn > end => {
            Some("the database is another, or was put back to an earlier time")
        }
        _ if saved.slot != database.slot || !had_publication => {
            Some("the slot or the publication is another")
        }
        None | Some(None) => Some("the slot was dropped, or has lost its WAL"),
        Some(Some(confirmed)) => {
            (confirmed > saved.lsn).then_some("the slot has gone on further than this server's log")
        }
    });
    let is_new = saved.is_none() || gap.is_some();
    let mut state = saved.unwrap_or_default();
    state.tables.retain(|key, _| database.sources.iter().any(|source| source.key == *key));
    if is_new {
        drop_slot(session, slot).await?;
        if state.system == system && state.slot != *slot {
            drop_slot(session, &state.slot).await?;
        }
        std::fs::create_dir_all(folder)?;
        std::fs::write(claim(database, folder), "")?;
        let lsn =
            create(session, &format!("{} LOGICAL pgoutput NOEXPORT_SNAPSHOT", identifier(&database.slot)))
                .await?;
        state = State { system, slot: database.slot.clone(), lsn, ..state };
        for table in state.tables.values_mut() {
            table.generation = None;
        }
    }
    Ok(Prepared { state, tables, gap, end })
}

/// Another server may have a connector of the same name, and its slot must not be taken from it.
pub(super) fn is_own(database: &Database, saved: Option<&State>, folder: &Path) -> bool {
    saved.is_some_and(|saved| saved.slot == database.slot) || claim(database, folder).exists()
}

/// This file is made before the slot, since a crash may come between the slot and the first state.
fn claim(database: &Database, folder: &Path) -> PathBuf {
    folder.join(format!("{}.slot", database.slot))
}

async fn drop_slot(session: &mut Session, name: &str) -> Result<(), ConnectorError> {
    let sql = format!(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE slot_name = {}",
        literal(name)
    );
    session.query(&sql).await.map(drop)
}

/// Makes a slot, and gives the place from which it has the changes. That waits for the transactions that are open.
pub(super) async fn create(session: &mut Session, name_and_options: &str) -> Result<u64, ConnectorError> {
    let rows = session.long_query(&format!("CREATE_REPLICATION_SLOT {name_and_options}")).await?;
    let [_, lsn] = values_of(rows.into_iter().next().unwrap_or_default())?;
    parse_lsn(&lsn)
}

pub(super) async fn remove(session: &mut Session, database: &Database) -> Result<(), ConnectorError> {
    if confirmed_lsn(session, database).await?.is_some() {
        drop_slot(session, &database.slot).await?;
    }
    if database.owns_publication {
        session.query(&format!("DROP PUBLICATION IF EXISTS {}", identifier(&database.publication))).await?;
    }
    Ok(())
}

async fn check_server(session: &mut Session) -> Result<(), ConnectorError> {
    let sql = "SELECT current_setting('server_version_num')::int >= 130000, current_setting('wal_level')";
    let [is_recent, level] = session.first_row(sql).await?.unwrap_or_default();
    if is_recent != "t" {
        return Err(refused("the database is older than PostgreSQL 13".to_owned()));
    } else if level != "logical" {
        return Err(refused(format!(
            "the database has wal_level = {level}: set that to logical, and restart it"
        )));
    }
    Ok(())
}

/// Gives `None` if there is no slot, and `Some(None)` for one that has lost its WAL.
async fn confirmed_lsn(
    session: &mut Session,
    database: &Database,
) -> Result<Option<Option<u64>>, ConnectorError> {
    let sql = format!(
        "SELECT database = current_database() AND plugin = 'pgoutput', wal_status, confirmed_flush_lsn FROM pg_replication_slots WHERE slot_name = {}",
        literal(&database.slot)
    );
    let Some([is_of_database, status, lsn]) = session.first_row(&sql).await? else { return Ok(None) };
    if is_of_database != "t" {
        return Err(refused(format!(
            "the slot {} is for another database or program: give this connector another `slot`",
            database.slot
        )));
    }
    Ok(Some(parse_lsn(&lsn).ok().filter(|_| status != "lost")))
}

/// Says whether the publication is there.
async fn check_publication(session: &mut Session, database: &Database) -> Result<bool, ConnectorError> {
    let name = &database.publication;
    let sql = format!(
        "SELECT pubinsert AND pubupdate AND pubdelete AND pubtruncate FROM pg_publication WHERE pubname = {}",
        literal(name)
    );
    match session.first_row(&sql).await? {
        Some([has_all]) if has_all == "t" => Ok(true),
        Some(_) => {
            Err(refused(format!("the publication {name} must publish insert, update, delete and truncate")))
        }
        None if database.owns_publication => Ok(false),
        None => Err(refused(format!("there is no publication {name}"))),
    }
}

/// Makes the publication have just the tables that can be followed.
async fn publish(
    session: &mut Session,
    database: &Database,
    tables: &[Described],
    is_there: bool,
) -> Result<(), ConnectorError> {
    let name = identifier(&database.publication);
    if !is_there {
        session.query(&format!("CREATE PUBLICATION {name} WITH (publish_via_partition_root = true)")).await?;
    }
    let mut missing =
        BTreeMap::from_iter(tables.iter().flatten().map(|table| (table.oid.to_string(), &table.name_in_sql)));
    let sql = format!(
        "SELECT r.prrelid, r.prrelid::regclass FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE p.pubname = {}",
        literal(&database.publication)
    );
    for row in session.query(&sql).await? {
        let [oid, table] = values_of(row)?;
        if missing.remove(&oid).is_none() {
            session.query(&format!("ALTER PUBLICATION {name} DROP TABLE ONLY {table}")).await?;
        }
    }
    for table in missing.values() {
        session.query(&format!("ALTER PUBLICATION {name} ADD TABLE {table}")).await?;
    }
    Ok(())
}
