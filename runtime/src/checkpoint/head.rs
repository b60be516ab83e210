//! A checkpoint's head as bytes: `MAGIC`, the format's version in four bytes, postcard's encoding, and a digest of all that.
//!
//! The encoding is of the [`WorkerState`], the [`Parts`] (since version 3), the engine's state if that has no parts, the shares
//! of spread queries (since version 2), and the rest of the [`WorkerState`] and the [`FileList`] (since version 3).

use std::collections::BTreeMap;

use bdpl_compiler::Share;
use bdpl_event::Digest;
use bdpl_storage::Position;
use serde::{Deserialize, Serialize};

use super::backfill::Backfill;
use super::files::FileList;
use super::parts::Parts;
use crate::definition::StoredQuery;
use crate::error::{Result, RuntimeError};
use crate::report::LeftOut;

const MAGIC: &[u8] = b"BDPL lane\n";
const FIRST_WITH_SHARES: u32 = 2;
const FIRST_WITH_PARTS: u32 = 3;
const VERSION: u32 = 3;

/// All that a worker saves beside its engine's state.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct WorkerState {
    pub cursor: Position,
    pub running: Vec<StoredQuery>,
    /// Only the versions before 3 have any.
    pub backfills: Vec<Backfill>,
    pub left_out: BTreeMap<String, LeftOut>,
    /// The queries of its feeders.
    #[serde(skip)]
    pub writers: Vec<StoredQuery>,
    /// Whether the results that follow the cursor were published by a version before 3, in the order of arrival.
    #[serde(skip)]
    pub is_upgrading: bool,
    #[serde(skip)]
    pub is_of_earlier_version: bool,
}

pub(super) struct Head<'a> {
    pub state: WorkerState,
    pub parts: Parts,
    pub files: FileList,
    pub engine: &'a [u8],
}

/// For each share of a spread query, by the query's position: its number, and the number of shares.
type Shares = BTreeMap<Position, [u8; 2]>;

impl<'a> Head<'a> {
    pub fn to_bytes(&self) -> Result<Vec<u8>> {
        let Self { state, parts, files, engine } = self;
        let mut shares = Shares::new();
        for query in &state.running {
            if let Some(Share { number, count }) = query.share {
                shares.insert(query.position, [number, count]);
            }
        }
        let start = [MAGIC, &VERSION.to_be_bytes()].concat();
        let mut bytes = postcard::to_extend(
            &(state, parts, engine, shares, &state.writers, state.is_upgrading, files),
            start,
        )
        .map_err(RuntimeError::checkpoint)?;
        bytes.extend(Digest::new().bytes(&bytes).finish().to_be_bytes());
        Ok(bytes)
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        let (version, content) =
            check(bytes).ok_or_else(|| RuntimeError::checkpoint("it fails its checksum"))?;
        if !(1..=VERSION).contains(&version) {
            return Err(RuntimeError::checkpoint(format!(
                "it has format version {version}, not 1 to {VERSION}"
            )));
        }
        Self::decode(version, content).map_err(RuntimeError::checkpoint)
    }

    fn decode(version: u32, content: &'a [u8]) -> postcard::Result<Self> {
        let content = &mut postcard::Deserializer::from_bytes(content);
        let mut state = WorkerState::deserialize(&mut *content)?;
        let parts =
            if version >= FIRST_WITH_PARTS { Parts::deserialize(&mut *content)? } else { Parts::default() };
        let engine = <&[u8]>::deserialize(&mut *content)?;
        if version >= FIRST_WITH_SHARES {
            let shares = Shares::deserialize(&mut *content)?;
            let backfilled = state.backfills.iter_mut().map(|backfill| &mut backfill.query);
            for query in state.running.iter_mut().chain(backfilled) {
                query.share = shares.get(&query.position).map(|&[number, count]| Share { number, count });
            }
        }
        state.is_of_earlier_version = version < FIRST_WITH_PARTS;
        let files;
        (state.writers, state.is_upgrading, files) = match state.is_of_earlier_version {
            true => (Vec::new(), true, FileList::default()),
            false => Deserialize::deserialize(content)?,
        };
        Ok(Self { state, parts, files, engine })
    }
}

/// The version and the encoded state, if the digest and the magic are right.
fn check(bytes: &[u8]) -> Option<(u32, &[u8])> {
    let (body, digest) = bytes.split_last_chunk()?;
    if Digest::new().bytes(body).finish().to_be_bytes() != *digest {
        return None;
    }
    let (version, rest) = body.strip_prefix(MAGIC)?.split_first_chunk()?;
    Some((u32::from_be_bytes(*version), rest))
}
