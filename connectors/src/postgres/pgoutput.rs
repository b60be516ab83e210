//! The messages of the plugin `pgoutput`, in version 1 of its protocol.

use bdpl_event::Time;
use bytes::{Buf, Bytes, TryGetError};

/// PostgreSQL counts microseconds from the year 2000.
const EPOCH_MICROSECONDS: i128 = 946_684_800_000_000;

pub(super) enum Output {
    /// A transaction's changes follow, which commits at this place in the WAL and at this time.
    Begin {
        lsn: u64,
        time: Time,
    },
    /// The transaction ends before this place.
    Commit {
        end_lsn: u64,
    },
    /// The columns of a table. They come before its first change, and again whenever they may have changed.
    Relation {
        oid: u32,
        columns: Vec<(String, u32)>,
    },
    /// A type that is not built in. For a domain, the name is that of its base type.
    Type {
        oid: u32,
        built_in_name: Option<String>,
    },
    Change(Change),
    Other,
}

pub(super) enum Change {
    Insert {
        oid: u32,
        new: Vec<Value>,
    },
    /// `old` has all columns, or just the key, as the table's replica identity says. It has no key that has stayed the same.
    Update {
        oid: u32,
        old: Option<Vec<Value>>,
        new: Vec<Value>,
    },
    Delete {
        oid: u32,
        old: Vec<Value>,
    },
    Truncate {
        oids: Vec<u32>,
    },
}

#[derive(Clone)]
pub(super) enum Value {
    Null,
    /// A large value that an update has not touched is not in the WAL.
    Unchanged,
    Text(String),
}

pub(super) struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

impl Change {
    pub fn is_of(&self, table: u32) -> bool {
        match self {
            Self::Insert { oid, .. } | Self::Update { oid, .. } | Self::Delete { oid, .. } => *oid == table,
            Self::Truncate { oids } => oids.contains(&table),
        }
    }
}

pub(super) fn microseconds_of(time: Time) -> u64 {
    (time.0 / 1000 - EPOCH_MICROSECONDS) as u64
}

pub(super) fn parse(mut bytes: Bytes) -> Result<Output, Malformed> {
    let bytes = &mut bytes;
    Ok(match bytes.try_get_u8()? {
        b'B' => {
            let lsn = bytes.try_get_u64()?;
            Output::Begin { lsn, time: Time((i128::from(bytes.try_get_i64()?) + EPOCH_MICROSECONDS) * 1000) }
        }
        b'C' => {
            let _flags_and_place = (bytes.try_get_u8()?, bytes.try_get_u64()?);
            Output::Commit { end_lsn: bytes.try_get_u64()? }
        }
        b'R' => relation(bytes)?,
        b'Y' => {
            let oid = bytes.try_get_u32()?;
            // `pg_catalog` is sent as the empty text.
            let is_built_in = string(bytes)?.is_empty();
            Output::Type { oid, built_in_name: Some(string(bytes)?).filter(|_| is_built_in) }
        }
        b'I' => Output::Change(Change::Insert { oid: bytes.try_get_u32()?, new: tuple(bytes)? }),
        b'U' => {
            let oid = bytes.try_get_u32()?;
            let old = if bytes.first() == Some(&b'N') { None } else { Some(tuple(bytes)?) };
            Output::Change(Change::Update { oid, old, new: tuple(bytes)? })
        }
        b'D' => Output::Change(Change::Delete { oid: bytes.try_get_u32()?, old: tuple(bytes)? }),
        b'T' => {
            let count = bytes.try_get_u32()?;
            let _options = bytes.try_get_u8()?;
            Output::Change(Change::Truncate {
                oids: (0..count).map(|_| bytes.try_get_u32()).collect::<Result<_, _>>()?,
            })
        }
        _ => Output::Other,
    })
}

fn relation(bytes: &mut Bytes) -> Result<Output, Malformed> {
    let oid = bytes.try_get_u32()?;
    let _schema_and_name = [string(bytes)?, string(bytes)?];
    let _replica_identity = bytes.try_get_u8()?;
    let mut columns = Vec::new();
    for _ in 0..bytes.try_get_u16()? {
        let _flags = bytes.try_get_u8()?;
        columns.push((string(bytes)?, bytes.try_get_u32()?));
        let _type_modifier = bytes.try_get_u32()?;
    }
    Ok(Output::Relation { oid, columns })
}

/// Reads the letter that says which tuple this is, and its values.
fn tuple(bytes: &mut Bytes) -> Result<Vec<Value>, Malformed> {
    if !matches!(bytes.try_get_u8()?, b'N' | b'K' | b'O') {
        return Err(Malformed);
    }
    let mut values = Vec::new();
    for _ in 0..bytes.try_get_u16()? {
        values.push(match bytes.try_get_u8()? {
            b'n' => Value::Null,
            b'u' => Value::Unchanged,
            b't' => {
                let length = bytes.try_get_u32()? as usize;
                Value::Text(text(bytes, length)?)
            }
            _ => return Err(Malformed),
        });
    }
    Ok(values)
}

fn string(bytes: &mut Bytes) -> Result<String, Malformed> {
    let length = bytes.iter().position(|byte| *byte == 0).ok_or(Malformed)?;
    let string = text(bytes, length)?;
    bytes.advance(1);
    Ok(string)
}

pub(super) fn text(bytes: &mut Bytes, length: usize) -> Result<String, Malformed> {
    if bytes.len() < length {
        return Err(Malformed);
    }
    Ok(String::from_utf8_lossy(&bytes.split_to(length)).into_owned())
}
