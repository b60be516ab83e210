use std::collections::BTreeMap;

use bdpl_event::Time;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use super::message::Message;
use crate::disk::Disk;
use crate::entry::encode;
use crate::error::{Result, StoreError};
use crate::{Journal, Progress};

/// Where a replica stands in its journal. It is written together with the records.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct AppliedIndex {
    pub(super) identity: String,
    pub(super) applied: u64,
    /// Of that message, to tell a journal that has lost it and put another there.
    pub(super) digest: u64,
    pub(super) senders: BTreeMap<u64, Sender>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Sender {
    /// Of its latest group. What comes of an earlier one is passed over.
    #[serde(rename = "batch")]
    pub group: u64,
    pub is_applied: bool,
    /// The message that holds each chunk of it that has come.
    pub chunks: BTreeMap<u32, u64>,
    /// The message that was last of it.
    pub heard: u64,
}

const MOST_SENDERS: usize = 128;
/// In messages: after this, a group that is not whole is given up, so that the journal can be trimmed.
const LONGEST_WAIT: u64 = 50_000;

impl AppliedIndex {
    /// Begins an empty journal with the message that sends every node to the checkpoint, and gives the place after that.
    pub fn after_import(journal: &dyn Journal) -> (Self, Vec<u8>) {
        let message = Message::Imported.to_bytes();
        (
            Self {
                identity: journal.identity().to_owned(),
                applied: 1,
                digest: xxh3_64(&message),
                ..Self::default()
            },
            message,
        )
    }

    /// The first message that a replica here will read.
    pub fn first_needed(&self) -> u64 {
        self.senders.values().flat_map(|sender| sender.chunks.values().copied()).fold(self.applied, u64::min)
    }

    /// Its place in the journal. An applied index does not know the log's end.
    pub fn progress(&self) -> Progress {
        Progress::new(self, 0, Time::default())
    }

    pub(in crate::store) fn on(disk: &Disk) -> Result<Option<Self>> {
        Ok(disk.records()?.note().map(|bytes| postcard::from_bytes(&bytes)).transpose()?)
    }

    pub(in crate::store) fn set_on(&self, disk: &Disk) -> Result<()> {
        disk.set_identity(self.identity.split('/').next().unwrap_or_default())?;
        // An image has the summary of the node that wrote it.
        disk.write(Progress::writes_of_last_verified(None))?;
        disk.sync()?;
        disk.append_with(&[], self.note())
    }

    pub(super) fn for_joining(disk: &Disk, identity: &str) -> Result<Self> {
        let misplaced = |detail: &str| Err(StoreError::Misplaced(detail.to_owned()));
        match Self::on(disk)? {
            Some(applied_index) if applied_index.identity == identity => Ok(applied_index),
            Some(_) => misplaced(
                "this folder is of another cluster: give the node an empty folder, or start with --import to make a cluster of this one's data",
            ),
            None if disk.read(0, 0)?.is_empty() => {
                let applied_index = Self { identity: identity.to_owned(), ..Self::default() };
                applied_index.set_on(disk).map(|()| applied_index)
            }
            None => misplaced(
                "this folder has a single server's data: start with --import to make a new cluster of it, or give the node an empty folder",
            ),
        }
    }

    pub(super) fn note(&self) -> Option<Vec<u8>> {
        Some(encode(self))
    }

    /// Those that have long been silent were fenced off long ago, so nothing of theirs can be applied again.
    pub(super) fn forget_the_silent(&mut self) {
        for sender in self.senders.values_mut().filter(|sender| sender.heard + LONGEST_WAIT < self.applied) {
            (sender.is_applied, sender.chunks) = (true, BTreeMap::new());
        }
        if self.senders.len() > MOST_SENDERS
            && let Some((&id, _)) = self.senders.iter().min_by_key(|(_, sender)| sender.heard)
        {
            self.senders.remove(&id);
        }
    }
}
