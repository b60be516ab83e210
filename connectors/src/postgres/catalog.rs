//! What the database's catalog says of a source's table.

use std::sync::Arc;

use bdpl_event::Digest;
use serde::{Deserialize, Serialize};

use super::session::{Session, literal, unexpected, values_of};
use super::settings::{Database, Destination, TableSource};
use super::values::ColumnType;
use crate::ConnectorError;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Column {
    pub name: Arc<str>,
    #[serde(rename = "type")]
    pub column_type: ColumnType,
}

#[derive(Clone, PartialEq)]
pub(super) struct Description {
    pub oid: u32,
    /// As it stands after FROM: with its schema, and without the tables that inherit from it.
    pub name_in_sql: String,
    pub columns: Vec<Column>,
    /// The columns that tell its rows apart.
    pub key: Vec<Arc<str>>,
    pub is_published: bool,
    /// The publication's condition on rows, in SQL.
    pub condition: String,
    /// If this changes, the WAL does not tell all that has happened to the destination's rows, so the table is copied again.
    pub generation: u64,
}

/// A table's description, or why the table cannot be followed.
pub(super) type Described = Result<Description, String>;

pub(super) async fn describe(
    session: &mut Session,
    database: &Database,
    source: &TableSource,
) -> Result<Described, ConnectorError> {
    let (table, publication) = (literal(&source.table), literal(&database.publication));
    let sql = format!(
        "WITH own AS (SELECT c.*, n.nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace WHERE c.oid = to_regclass({table})),
         published AS (SELECT to_jsonb(t) AS entry FROM pg_publication_tables t, own WHERE t.pubname = {publication} AND t.schemaname = nspname AND t.tablename = relname),
         parts AS (SELECT c.* FROM pg_class c, own WHERE c.relkind = 'r' AND (c.oid = own.oid OR c.oid IN (SELECT relid FROM pg_partition_tree(own.oid))))
         SELECT oid, CASE relkind WHEN 'r' THEN 'ONLY ' ELSE '' END || format('%I.%I', nspname, relname),
           relkind IN ('r', 'p') AND relpersistence = 'p',
           (SELECT p.oid::regclass FROM parts p WHERE p.relreplident <> 'f' AND NOT EXISTS (
              SELECT FROM pg_index i WHERE i.indrelid = p.oid AND i.indisvalid AND i.indimmediate
                AND CASE p.relreplident WHEN 'd' THEN i.indisprimary WHEN 'i' THEN i.indisreplident END) LIMIT 1),
           EXISTS (SELECT FROM published), coalesce((SELECT entry ->> 'rowfilter' FROM published), 'true'), (SELECT entry ->> 'attnames' FROM published),
           pg_has_role(relowner, 'USAGE'), has_any_column_privilege(oid, 'SELECT') AND NOT row_security_active(oid),
           (SELECT r.oid FROM pg_publication_rel r JOIN pg_publication p ON p.oid = r.prpubid WHERE r.prrelid = own.oid AND p.pubname = {publication}),
           (SELECT string_agg(p.relfilenode::text, ' ' ORDER BY p.oid) FROM parts p)
         FROM own"
    );
    let Some(
        [
            oid,
            name_in_sql,
            is_logged_table,
            keyless,
            is_published,
            condition,
            listed,
            is_owner,
            is_readable,
            membership,
            files,
        ],
    ) = session.first_row(&sql).await?
    else {
        return Ok(Err(format!("there is no table {}", source.table)));
    };
    if is_logged_table != "t" {
        return Ok(Err(format!("{} is no ordinary table, so its changes are not in the WAL", source.table)));
    } else if !keyless.is_empty() {
        // Once such a table is in a publication, PostgreSQL refuses to update it or delete from it.
        return Ok(Err(format!(
            "{keyless} has no primary key, so its changes cannot be followed: add one, or run ALTER TABLE {keyless} REPLICA IDENTITY FULL"
        )));
    } else if is_readable != "t" {
        return Ok(Err(format!("the user {} may not read all rows of {}", database.user, source.table)));
    } else if database.owns_publication && is_published != "t" && is_owner != "t" {
        return Ok(Err(format!(
            "only the owner of {} can publish it: make a publication, and name it as `publication`",
            source.table
        )));
    }
    let oid = oid.parse().map_err(|_| unexpected("an OID that is no number"))?;
    let mut table = Description {
        oid,
        name_in_sql,
        columns: Vec::new(),
        key: Vec::new(),
        is_published: is_published == "t",
        condition,
        generation: 0,
    };
    let shape = add_columns(session, &mut table).await?;
    // Before PostgreSQL 15, a publication has all columns.
    if let Ok(listed) = serde_json::from_str::<Vec<Arc<str>>>(&listed) {
        table.columns.retain(|column| listed.contains(&column.name));
    }
    let mut generation = Digest::new();
    generation.number(oid).bytes(membership.as_bytes());
    if let Destination::Graph { .. } = source.destination {
        if table.key.is_empty() {
            return Ok(Err(format!(
                "{} has no primary key, or a deferrable one, so a graph cannot name its rows",
                source.table
            )));
        }
        // A new column, a rewrite and a partition that comes or goes all change rows with no word in the WAL.
        generation.bytes(shape.as_bytes()).bytes(files.as_bytes());
    }
    Ok(Ok(Description { generation: generation.finish() as u64, ..table }))
}

/// Gives a text that changes with the columns. Generated columns are left out, as they are from the changes.
async fn add_columns(session: &mut Session, table: &mut Description) -> Result<String, ConnectorError> {
    let sql = format!(
        "SELECT a.attname,
           (WITH RECURSIVE types AS (SELECT t.* FROM pg_type t WHERE t.oid = a.atttypid UNION ALL SELECT t.* FROM pg_type t, types WHERE t.oid = types.typbasetype)
            SELECT typname FROM types WHERE typbasetype = 0 AND typnamespace = 'pg_catalog'::regnamespace),
           EXISTS (SELECT FROM pg_index i WHERE i.indrelid = c.oid AND i.indimmediate AND a.attnum = ANY ((i.indkey::int2[])[0:i.indnkeyatts - 1])
             AND CASE c.relreplident WHEN 'i' THEN i.indisreplident ELSE i.indisprimary END),
           concat_ws(' ', a.attnum, a.atttypid, a.atttypmod, (SELECT string_agg(e.enumlabel, ' ' ORDER BY e.oid) FROM pg_enum e WHERE e.enumtypid = a.atttypid))
         FROM pg_attribute a JOIN pg_class c ON c.oid = a.attrelid
         WHERE c.oid = {} AND a.attnum > 0 AND NOT a.attisdropped AND a.attgenerated = '' ORDER BY a.attnum",
        table.oid
    );
    let mut shape = String::new();
    for row in session.query(&sql).await? {
        let values = values_of::<4>(row)?;
        shape += &values.join("\n");
        let [name, type_name, is_key, _] = values;
        let name = Arc::<str>::from(name);
        table.key.extend((is_key == "t").then(|| name.clone()));
        table.columns.push(Column { name, column_type: ColumnType::named(&type_name) });
    }
    Ok(shape)
}

pub(super) async fn describe_all(
    session: &mut Session,
    database: &Database,
) -> Result<Vec<Described>, ConnectorError> {
    let mut tables = Vec::new();
    for source in &database.sources {
        tables.push(describe(session, database, source).await?);
    }
    Ok(tables)
}
