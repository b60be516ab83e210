//! From the state as plain data to bytes, and back.

use bdpl_event::{Digest, Time};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::format::{SavedGroup, Snapshot};
use super::tables::{Reader, Tables, Writer};
use super::version2;
use crate::state::{EngineCounters, KeyGroup};

const MAGIC: &[u8] = b"BDPL engine state\n";
const GROUP_MAGIC: &[u8] = b"BDPL key group\n";
/// The version must also be raised when a plan's buffers or slots come to be laid out differently.
const VERSION: u32 = 3;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SnapshotError {
    #[error("the engine has work under way: poll it until it gives nothing, and then save")]
    Busy,
    #[error("this is no engine state, or it is damaged")]
    Damaged,
    #[error("the state has format version {0}, and this program reads only versions 2 and {VERSION}")]
    Version(u32),
    #[error("the state is of a query `{0}`, which was not given or has another text now")]
    QueryChanged(String),
    #[error("this is a checkpoint of changes, and it does not follow the checkpoint before it")]
    MissingBase,
}

impl SnapshotError {
    /// Whether a later release of this program has saved the state, and could still read it.
    pub fn is_of_later_release(&self) -> bool {
        matches!(self, Self::Version(version) if *version > VERSION)
    }
}

/// Gives a snapshot's bytes and its digest.
pub(crate) fn encode(snapshot: &Snapshot) -> (Vec<u8>, u128) {
    seal(MAGIC, snapshot)
}

/// Reads a snapshot of any version that is known. Gives it with its id as a checkpoint.
pub(crate) fn decode(bytes: &[u8]) -> Result<(Snapshot, u128), SnapshotError> {
    let (version, content, digest) = open(MAGIC, bytes, &[version2::VERSION, VERSION])?;
    let snapshot: Snapshot = match version {
        version2::VERSION => version2::migrate(content).ok_or(SnapshotError::Damaged)?,
        _ => parse(content)?,
    };
    let id = snapshot.merged_up_to.unwrap_or(digest);
    Ok((snapshot, id))
}

fn seal(magic: &[u8], content: &impl Serialize) -> (Vec<u8>, u128) {
    let start = [magic, &VERSION.to_be_bytes()].concat();
    let mut bytes = postcard::to_extend(content, start).expect("plain data can be written to memory");
    let digest = Digest::new().bytes(&bytes).finish();
    bytes.extend(digest.to_be_bytes());
    (bytes, digest)
}

/// Checks the envelope, and gives the version, the content and the digest.
fn open<'a>(magic: &[u8], bytes: &'a [u8], known: &[u32]) -> Result<(u32, &'a [u8], u128), SnapshotError> {
    let (body, digest) = bytes.split_last_chunk().ok_or(SnapshotError::Damaged)?;
    let (version, content) =
        body.strip_prefix(magic).and_then(<[u8]>::split_first_chunk).ok_or(SnapshotError::Damaged)?;
    let version = u32::from_be_bytes(*version);
    if !known.contains(&version) {
        return Err(SnapshotError::Version(version));
    }
    let digest = u128::from_be_bytes(*digest);
    if Digest::new().bytes(body).finish() != digest {
        return Err(SnapshotError::Damaged);
    }
    Ok((version, content, digest))
}

fn parse<T: DeserializeOwned>(content: &[u8]) -> Result<T, SnapshotError> {
    postcard::from_bytes(content).map_err(|_| SnapshotError::Damaged)
}

/// A key group with its own tables.
#[derive(Serialize, Deserialize)]
struct LoneGroup {
    fingerprint: u128,
    next_due: Option<Time>,
    tables: Tables,
    group: SavedGroup,
}

impl KeyGroup {
    /// Writes the group with all its terms and events, so that it can be read alone.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut writer = Writer::default();
        let group = SavedGroup::write(self.id, &self.entries, self.windows.clone(), &mut writer);
        let lone = LoneGroup {
            fingerprint: self.fingerprint,
            next_due: self.next_due,
            tables: writer.finish(),
            group,
        };
        seal(GROUP_MAGIC, &lone).0
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, SnapshotError> {
        let (_, content, _) = open(GROUP_MAGIC, bytes, &[VERSION])?;
        let LoneGroup { fingerprint, next_due, tables, group } = parse(content)?;
        let reader = Reader::new(&tables, EngineCounters::default()).ok_or(SnapshotError::Damaged)?;
        let entries = group.read_entries(&reader).ok_or(SnapshotError::Damaged)?;
        Ok(Self { id: group.id, fingerprint, next_due, entries, windows: group.windows })
    }
}

/// Writes key groups that are read together, as part of a savepoint.
pub(crate) fn write_page<'a>(groups: impl Iterator<Item = &'a KeyGroup>) -> Vec<u8> {
    let mut writer = Writer::default();
    let write =
        |group: &KeyGroup| SavedGroup::write(group.id, &group.entries, group.windows.clone(), &mut writer);
    let groups = Vec::from_iter(groups.map(write));
    postcard::to_allocvec(&(writer.finish(), groups)).expect("plain data can be written to memory")
}

/// Gives `None` if the bytes are no page.
pub(crate) fn read_page(bytes: &[u8], fingerprint: u128) -> Option<Vec<KeyGroup>> {
    let (tables, groups): (Tables, Vec<SavedGroup>) = parse(bytes).ok()?;
    let reader = Reader::new(&tables, EngineCounters::default())?;
    let read = |group: SavedGroup| {
        Some(KeyGroup {
            id: group.id,
            fingerprint,
            next_due: None,
            entries: group.read_entries(&reader)?,
            windows: group.windows,
        })
    };
    groups.into_iter().map(read).collect()
}
