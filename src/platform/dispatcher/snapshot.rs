//! A live lane's state as bytes: `MAGIC`, the format's version in four bytes, postcard's encoding, and a digest of all that.

use std::collections::BTreeMap;

use bdpl_event::Digest;
use bdpl_storage::Position;
use serde::{Deserialize, Serialize};

use super::catch_up::CatchUp;
use super::{LeftOut, Registered};
use crate::platform::{Code, Problem};

const MAGIC: &[u8] = b"BDPL lane\n";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
pub(super) struct Snapshot<'a> {
    pub cursor: Position,
    pub running: Vec<Registered>,
    pub catching_up: Vec<CatchUp>,
    pub left_out: BTreeMap<String, LeftOut>,
    pub engine: &'a [u8],
}

pub(super) fn damaged(cause: impl std::fmt::Display) -> Problem {
    Problem::new(Code::Damaged, format!("the snapshot of the standing queries cannot be used: {cause}"))
}

impl<'a> Snapshot<'a> {
    pub fn to_bytes(&self) -> Result<Vec<u8>, Problem> {
        let mut bytes =
            postcard::to_extend(self, [MAGIC, &VERSION.to_be_bytes()].concat()).map_err(damaged)?;
        bytes.extend(Digest::new().bytes(&bytes).finish().to_be_bytes());
        Ok(bytes)
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self, Problem> {
        let whole = bytes
            .split_last_chunk()
            .filter(|(body, digest)| Digest::new().bytes(body).finish().to_be_bytes() == **digest);
        match whole.and_then(|(body, _)| body.strip_prefix(MAGIC)?.split_first_chunk()) {
            Some((version, state)) if *version == VERSION.to_be_bytes() => {
                postcard::from_bytes(state).map_err(damaged)
            }
            Some((version, _)) => Err(damaged(format_args!(
                "it has format version {}, not {VERSION}",
                u32::from_be_bytes(*version)
            ))),
            None => Err(damaged("it fails its checksum")),
        }
    }
}
