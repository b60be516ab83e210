//! From the state as plain data to bytes, and back.

use bdpl_event::Digest;
use serde::de::DeserializeOwned;

use super::format::{SavedGroup, Snapshot};
use super::tables::{Reader, Tables, Writer};
use super::version2;
use crate::state::{EngineCounters, KeyGroup};

const MAGIC: &[u8] = b"BDPL engine state\n";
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
    #[error("the part of the state that is on disk cannot be used: {0}")]
    Disk(String),
}

impl SnapshotError {
    /// Whether a later release of this program has saved the state, and could still read it.
    pub fn is_of_later_release(&self) -> bool {
        matches!(self, Self::Version(version) if *version > VERSION)
    }
}

/// Gives a snapshot's bytes and its digest.
pub(crate) fn encode(snapshot: &Snapshot) -> (Vec<u8>, u128) {
    let start = [MAGIC, &VERSION.to_be_bytes()].concat();
    let mut bytes = postcard::to_extend(snapshot, start).expect("plain data can be written to memory");
    let digest = Digest::new().bytes(&bytes).finish();
    bytes.extend(digest.to_be_bytes());
    (bytes, digest)
}

/// Reads a snapshot of any version that is known. Gives it with its id as a checkpoint.
pub(crate) fn decode(bytes: &[u8]) -> Result<(Snapshot, u128), SnapshotError> {
    let (version, content, digest) = open(bytes)?;
    let snapshot: Snapshot = match version {
        version2::VERSION => version2::migrate(content).ok_or(SnapshotError::Damaged)?,
        _ => parse(content)?,
    };
    let id = snapshot.merged_up_to.unwrap_or(digest);
    Ok((snapshot, id))
}

/// Checks the envelope, and gives the version, the content and the digest.
fn open(bytes: &[u8]) -> Result<(u32, &[u8], u128), SnapshotError> {
    let (body, digest) = bytes.split_last_chunk().ok_or(SnapshotError::Damaged)?;
    let (version, content) =
        body.strip_prefix(MAGIC).and_then(<[u8]>::split_first_chunk).ok_or(SnapshotError::Damaged)?;
    let version = u32::from_be_bytes(*version);
    if ![version2::VERSION, VERSION].contains(&version) {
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

/// Writes key groups that are read together, as part of a savepoint.
pub(crate) fn write_page<'a>(groups: impl Iterator<Item = &'a KeyGroup>) -> Vec<u8> {
    let mut writer = Writer::default();
    let write =
        |group: &KeyGroup| SavedGroup::write(group.id, &group.entries, group.windows.clone(), &mut writer);
    let groups = Vec::from_iter(groups.map(write));
    postcard::to_allocvec(&(writer.finish(), groups)).expect("plain data can be written to memory")
}

/// Gives `None` if the bytes are no page.
pub(crate) fn read_page(bytes: &[u8]) -> Option<Vec<KeyGroup>> {
    let (tables, groups): (Tables, Vec<SavedGroup>) = parse(bytes).ok()?;
    let reader = Reader::new(&tables, EngineCounters::default())?;
    let read = |group: SavedGroup| {
        Some(KeyGroup { id: group.id, entries: group.read_entries(&reader)?, windows: group.windows })
    };
    groups.into_iter().map(read).collect()
}
