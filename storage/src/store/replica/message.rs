//! What the journal holds: a version in one byte, postcard's encoding of a [`Message`], and for a chunk its bytes.

use bdpl_event::{Term, Time};
use serde::{Deserialize, Serialize};

use crate::batch::{Part, survey};
use crate::entry::{Head, encode};
use crate::error::{Result, StoreError};
use crate::store::Store;
use crate::store::group::GroupTerms;
use crate::{Condition, Content, Entry, Position, Record, WriteBatch};

/// Version 1 differs only in having no [`Condition::Name`], and in having records of format 1.
const VERSION: u8 = 2;

/// What a chunk takes beside its bytes, at the most.
pub(super) const OVERHEAD: usize = 64;

#[derive(Serialize, Deserialize)]
pub(super) enum Message<'a> {
    Signal {
        sender: u64,
        payload: &'a [u8],
    },
    /// A group counts where the last of its chunks lies, so one that is cut short never does.
    Chunk {
        sender: u64,
        group: u64,
        index: u32,
        count: u32,
        #[serde(skip)]
        bytes: &'a [u8],
    },
    /// The log does not begin empty.
    Imported,
    /// It was given a number, and then not kept.
    Refused,
}

impl<'a> Message<'a> {
    pub fn to_bytes(&self) -> Vec<u8> {
        let rest = if let Self::Chunk { bytes, .. } = self { *bytes } else { &[] };
        [&[VERSION], &encode(self)[..], rest].concat()
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self> {
        if bytes.is_empty() {
            return Ok(Self::Refused);
        }
        let [1..=VERSION, bytes @ ..] = bytes else {
            return Err(StoreError::Damaged(format!(
                "the journal has a message of a format version that is not 1 to {VERSION}"
            )));
        };
        let (mut message, rest) = postcard::take_from_bytes(bytes)?;
        if let Self::Chunk { bytes, .. } = &mut message {
            *bytes = rest;
        }
        Ok(message)
    }
}

/// The write batches that are decided on as one group. The bytes of their checkpoints and records follow it.
#[derive(Serialize, Deserialize)]
struct SentGroup {
    heading: Heading,
    batches: Vec<Sent>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Heading {
    pub terms: GroupTerms,
    /// A message, and where its sender's log ended after it. Any other's must have ended there too.
    pub seen: (u64, Position),
}

#[derive(Serialize, Deserialize)]
struct Sent {
    is_new_data: bool,
    conditions: Vec<Condition>,
    /// The pairs of streams between which an id conflicts. With `None`, all.
    shared: Option<Vec<[String; 2]>>,
    /// Each reader, with the length of its checkpoint.
    checkpoints: Vec<(u64, usize)>,
    /// Of each record as if it were the first in the log: its last position, its length, and the time that was added.
    parts: Vec<(Position, usize, Option<Time>)>,
}

fn sharing(batch: WriteBatch, pairs: Option<Vec<[String; 2]>>) -> WriteBatch {
    let Some(pairs) = pairs else { return batch };
    batch.sharing_ids(move |own, other| pairs.iter().any(|[a, b]| a == own.text() && b == other.text()))
}

/// Other nodes cannot run the write batch's test, so it is run here on the streams that have its ids by now. One that gets
/// such an id meanwhile keeps it as a twin.
fn shared_pairs(store: &Store, batch: &WriteBatch) -> Result<Option<Vec<[String; 2]>>> {
    let Some(test) = &batch.shares_ids else { return Ok(None) };
    let mut pairs = Vec::new();
    let mut add = |own: &Term, other: &Term| {
        let is_known = |[a, b]: &[String; 2]| a == own.text() && b == other.text();
        if own != other && !pairs.iter().any(is_known) && test(own, other) {
            pairs.push([own, other].map(|stream| stream.text().to_owned()));
        }
    };
    let mut in_batch = foldhash::HashMap::default();
    for part in &batch.parts {
        let Content::Events(events) = &part.content else { continue };
        for (logged, identity) in events.iter().zip(&part.identities) {
            let own = logged.event.stream();
            for line in store.id_lines(&identity.id)?.iter().filter(|line| line.digest != identity.digest) {
                store.stream_at(line.position)?.inspect(|other| add(own, other));
            }
            in_batch.insert(identity.id, own).inspect(|other| add(own, other));
        }
    }
    Ok(Some(pairs))
}

/// It leaves the write batches as another node will read them.
pub(super) fn encode_group<'a>(
    store: &Store,
    heading: Heading,
    batches: impl Iterator<Item = &'a mut WriteBatch>,
) -> Result<Vec<u8>> {
    let (mut group, mut rest) = (SentGroup { heading, batches: Vec::new() }, Vec::new());
    for batch in batches {
        let shared = shared_pairs(store, batch)?;
        *batch = sharing(std::mem::take(batch), shared.clone());
        batch.checkpoints.iter().for_each(|(_, bytes)| rest.extend_from_slice(bytes));
        let mut parts = Vec::new();
        for part in &batch.parts {
            let bytes = part.content.to_bytes(Time::default(), &part.pack);
            parts.push((part.content.positions(), bytes.len(), part.added_time));
            rest.extend(bytes);
        }
        group.batches.push(Sent {
            is_new_data: batch.is_new_data,
            conditions: batch.conditions.clone(),
            shared,
            checkpoints: batch.checkpoints.iter().map(|(reader, bytes)| (*reader, bytes.len())).collect(),
            parts,
        });
    }
    Ok([encode(&group), rest].concat())
}

pub(super) fn decode_group(bytes: &[u8]) -> Result<(Heading, Vec<WriteBatch>)> {
    let (SentGroup { heading, batches }, mut rest) = postcard::take_from_bytes(bytes)?;
    let mut take = |length: usize| {
        let taken = rest.split_off(..length).map(<[u8]>::to_vec);
        taken.ok_or_else(|| StoreError::Damaged("a batch in the journal is cut short".to_owned()))
    };
    let mut read = |Sent { is_new_data, conditions, shared, checkpoints, parts }| {
        let mut batch = WriteBatch { is_new_data, conditions, ..WriteBatch::default() };
        for (reader, length) in checkpoints {
            batch.checkpoints.push((reader, take(length)?));
        }
        for (last, length, added_time) in parts {
            let record = Record { last, bytes: take(length)? };
            let (content, pack) = (Entry::from_record(&record)?.content, Head::of(&record)?.1.to_vec());
            let (postings, identities) = survey(&content, added_time);
            batch.parts.push(Part { content, pack, postings, identities, added_time });
        }
        Ok(sharing(batch, shared))
    };
    Ok((heading, batches.into_iter().map(&mut read).collect::<Result<_>>()?))
}
