//! One replication connection. It takes SQL until it starts to stream.

use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use futures_util::FutureExt;
use postgres_protocol::message::frontend::{self, CopyData};
use tokio::time::{Instant, timeout};

use super::pgoutput::{self, Malformed, Output};
use super::settings::Database;
use super::wire::Wire;
use crate::{ConnectorError, Link};

const PATIENCE: Duration = Duration::from_secs(30);
/// A database drops a client that has been silent for its `wal_sender_timeout`.
const BETWEEN_REPORTS: Duration = Duration::from_secs(2);

pub(super) type Row = Vec<Option<String>>;

pub(super) struct Session(Wire);

/// A session that streams a slot's changes.
pub(super) struct Changes {
    wire: Wire,
    confirmed: u64,
    next_report: Instant,
}

pub(super) enum Streamed {
    /// A message of the plugin, with its size.
    Output(Output, usize),
    /// All before this place in the WAL has been sent.
    KeepAlive { lsn: u64, wants_reply: bool },
}

async fn patiently<T>(work: impl Future<Output = Result<T, ConnectorError>>) -> Result<T, ConnectorError> {
    timeout(PATIENCE, work)
        .await
        .map_err(|_| ConnectorError::Refused("the database does not answer".to_owned()))?
}

impl Session {
    pub async fn open(link: &Link, database: &Database) -> Result<Self, ConnectorError> {
        link.check_host(&database.host).await?;
        Ok(Self(patiently(Wire::open(database)).await?))
    }

    /// After an error, the session is of no more use.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Row>, ConnectorError> {
        patiently(self.long_query(sql)).await
    }

    /// For what may wait for other transactions, or read much.
    pub async fn long_query(&mut self, sql: &str) -> Result<Vec<Row>, ConnectorError> {
        self.0.send(|bytes| frontend::query(sql, bytes)).await?;
        let mut rows = Vec::new();
        loop {
            match self.0.receive().await? {
                (b'D', body) => rows.push(parse_row(body)?),
                (b'Z', _) => return Ok(rows),
                _ => {}
            }
        }
    }

    /// The values of a query's first row, with NULL as the empty text.
    pub async fn first_row<const COUNT: usize>(
        &mut self,
        sql: &str,
    ) -> Result<Option<[String; COUNT]>, ConnectorError> {
        self.query(sql).await?.into_iter().next().map(values_of).transpose()
    }

    /// Streams the transactions that commit from `lsn` on.
    pub async fn stream(mut self, database: &Database, lsn: u64) -> Result<Changes, ConnectorError> {
        let command = format!(
            "START_REPLICATION SLOT {} LOGICAL {:X}/{:X} (proto_version '1', publication_names {})",
            identifier(&database.slot),
            lsn >> 32,
            lsn as u32,
            literal(&identifier(&database.publication))
        );
        self.0.send(|bytes| frontend::query(&command, bytes)).await?;
        while patiently(self.0.receive()).await?.0 != b'W' {}
        Ok(Changes { wire: self.0, confirmed: 0, next_report: Instant::now() })
    }
}

impl Changes {
    /// Gives `None` if nothing comes in that time.
    pub async fn next(&mut self, wait: Duration) -> Result<Option<Streamed>, ConnectorError> {
        loop {
            // Without `unconstrained`, Tokio would end the batch to let other tasks run.
            let next = tokio::task::unconstrained(self.wire.receive());
            let message = if wait.is_zero() { next.now_or_never() } else { timeout(wait, next).await.ok() };
            match message.transpose()? {
                None => return Ok(None),
                Some((b'd', body)) => {
                    let streamed = parse_streamed(body)?;
                    if let Streamed::KeepAlive { wants_reply: true, .. } = streamed {
                        self.next_report = Instant::now();
                    }
                    return Ok(Some(streamed));
                }
                Some((b'c' | b'C', _)) => {
                    return Err(ConnectorError::Refused("the database is shutting down".to_owned()));
                }
                Some(_) => {}
            }
        }
    }

    /// Lets the database delete the WAL before this place. It must also be called while that stays the same.
    pub async fn confirm(&mut self, lsn: u64) -> Result<(), ConnectorError> {
        if lsn == self.confirmed && self.next_report > Instant::now() {
            return Ok(());
        }
        // The places that are written, flushed and applied; the client's clock; whether it wants a reply.
        let mut report = vec![b'r'];
        for number in [lsn, lsn, lsn, pgoutput::microseconds_of(bdpl_tasks::now())] {
            report.put_u64(number);
        }
        report.put_u8(0);
        let send = self.wire.send(|bytes| CopyData::new(&report[..]).map(|message| message.write(bytes)));
        patiently(async { Ok(send.await?) }).await?;
        self.confirmed = lsn;
        self.next_report = Instant::now() + BETWEEN_REPORTS;
        Ok(())
    }
}

fn parse_row(mut body: Bytes) -> Result<Row, Malformed> {
    let mut row = Vec::new();
    for _ in 0..body.try_get_u16()? {
        let length = usize::try_from(body.try_get_i32()?).ok();
        row.push(length.map(|length| pgoutput::text(&mut body, length)).transpose()?);
    }
    Ok(row)
}

fn parse_streamed(mut body: Bytes) -> Result<Streamed, Malformed> {
    let (letter, lsn) = (body.try_get_u8()?, body.try_get_u64()?);
    if letter == b'k' {
        let _clock = body.try_get_u64()?;
        return Ok(Streamed::KeepAlive { lsn, wants_reply: body.try_get_u8()? == 1 });
    }
    let _end_and_clock = [body.try_get_u64()?, body.try_get_u64()?];
    let size = body.len();
    Ok(Streamed::Output(pgoutput::parse(body)?, size))
}

impl From<Malformed> for ConnectorError {
    fn from(Malformed: Malformed) -> Self {
        unexpected("a malformed message")
    }
}

pub(super) fn unexpected(what: &str) -> ConnectorError {
    ConnectorError::Refused(format!("the database has sent {what}, which was not expected"))
}

/// The first values of a row, with NULL as the empty text.
pub(super) fn values_of<const COUNT: usize>(row: Row) -> Result<[String; COUNT], ConnectorError> {
    let values = Vec::from_iter(row.into_iter().take(COUNT).map(Option::unwrap_or_default));
    values.try_into().map_err(|_| unexpected("too few columns"))
}

pub(super) fn parse_lsn(text: &str) -> Result<u64, ConnectorError> {
    let half = |text: &str| u32::from_str_radix(text, 16).ok().map(u64::from);
    let lsn = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
    lsn.ok_or_else(|| unexpected("a place in the WAL that is none"))
}

/// Text as a constant of SQL.
pub(super) fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\'', "''"))
}

pub(super) fn identifier(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}
