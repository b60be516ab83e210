//! The thread that reads the journal and writes the log.

use std::collections::{HashMap, VecDeque};
use std::sync::atomic::Ordering;
use std::thread::Scope;
use std::time::Duration;

use xxhash_rust::xxh3::xxh3_64;

use super::bookmark::Sender;
use super::message::{Heading, Message, decode_batch};
use super::proposing::Pending;
use super::{Bookmark, Noted, Replica};
use crate::disk::write_whole;
use crate::error::{Result, StoreError};
use crate::store::group::Group;
use crate::store::writer::heal;
use crate::store::{Store, lock, snapshot_file};
use crate::{Content, Position, Proposal, Receipt};

/// What it keeps in memory alone.
#[derive(Default)]
struct Memory {
    /// The chunks of batches that are not whole yet, by the number of their message.
    chunks: HashMap<u64, Vec<u8>>,
    /// The latest messages, each with the log's end after it.
    ends: VecDeque<(u64, Position)>,
}

const MOST_ENDS: usize = 4096;

fn diverged() -> StoreError {
    StoreError::Damaged(
        "the journal has lost messages that this node has applied, so this folder may have events that the others lack. To keep them, \
         start a new cluster from it with --import and another --cluster. To give them up, give this node an empty folder"
            .to_owned(),
    )
}

impl Replica {
    pub(super) fn apply_all<'scope>(&self, store: &'scope Store, scope: &'scope Scope<'scope, '_>) {
        let mut memory = Memory::default();
        while !self.is_closing.load(Ordering::Acquire) {
            match self.apply_next(store, &mut memory, scope) {
                Ok(()) => continue,
                Err(error @ (StoreError::Overtaken | StoreError::Damaged(_))) => {
                    tracing::warn!(%error, "this node no longer follows the journal");
                    *lock(&self.halt) = Some(error);
                    return;
                }
                Err(StoreError::Journal(_)) => {}
                Err(error) if lock(&store.failure).is_none() => store.fail(&error),
                Err(_) => {}
            }
            self.is_in_doubt.store(true, Ordering::Release);
            std::thread::sleep(Duration::from_millis(100));
        }
    }

    fn apply_next<'scope>(
        &self,
        store: &'scope Store,
        memory: &mut Memory,
        scope: &'scope Scope<'scope, '_>,
    ) -> Result<()> {
        if lock(&store.failure).is_some() {
            let mut bookmark = self.hold();
            heal(store)?;
            (*bookmark, *memory) = (Bookmark::on(&store.disk)?.unwrap_or_default(), Memory::default());
        }
        let Bookmark { applied, digest, .. } = *self.hold();
        let check = || {
            let is_in_doubt = self.is_in_doubt.swap(false, Ordering::AcqRel);
            if is_in_doubt
                && applied > 0
                && self.journal.get(applied)?.is_none_or(|bytes| xxh3_64(&bytes) != digest)
            {
                return Err(diverged());
            }
            Ok(())
        };
        let messages = check().and_then(|()| self.journal.read(applied + 1))?;
        check()?;
        for (number, bytes) in (applied + 1..).zip(messages) {
            self.apply(store, memory, number, bytes)?;
            *lock(&self.applied.0) = number;
            self.applied.1.notify_all();
            store.seal_if_full(scope)?;
        }
        Ok(())
    }

    /// The bookmark moves only if all goes well.
    fn apply(&self, store: &Store, memory: &mut Memory, number: u64, bytes: Vec<u8>) -> Result<()> {
        let mut bookmark = self.hold();
        let mut next = Bookmark { applied: number, digest: xxh3_64(&bytes), ..bookmark.clone() };
        next.forget_the_silent();
        let (sender, signal) = match Message::from_bytes(&bytes)? {
            Message::Imported if number == 1 => return Err(StoreError::Overtaken),
            Message::Imported | Message::Refused => (0, None),
            Message::Signal { sender, payload } => (sender, Some(payload)),
            Message::Chunk { sender, batch, index, count, bytes } => {
                let known = next.senders.entry(sender).or_default();
                if batch > known.batch {
                    *known = Sender { batch, ..Sender::default() };
                }
                known.heard = number;
                if batch == known.batch && !known.is_applied && !known.chunks.contains_key(&index) {
                    known.chunks.insert(index, number);
                    memory.chunks.insert(number, bytes.to_vec());
                }
                if known.chunks.len() == count as usize && batch == known.batch {
                    known.is_applied = true;
                    let chunks = Vec::from_iter(std::mem::take(&mut known.chunks).into_values());
                    self.carry_out(store, memory, (sender, batch), &chunks, &next)?;
                }
                (sender, None)
            }
        };
        // A node that only hears signals must not be overtaken by a checkpoint for that.
        if number.is_multiple_of(64) {
            store.disk.write(next.writes())?;
        }
        let first_needed = next.first_needed();
        memory.chunks.retain(|number, _| *number >= first_needed);
        memory.ends.push_back((number, store.end()));
        memory.ends.drain(..memory.ends.len().saturating_sub(MOST_ENDS));
        *bookmark = next;
        self.bytes.fetch_add(bytes.len() as u64, Ordering::Relaxed);
        lock(&self.followers).iter().for_each(|follower| follower.heard(sender, signal));
        Ok(())
    }

    fn carry_out(
        &self,
        store: &Store,
        memory: &mut Memory,
        (sender, batch): (u64, u64),
        chunks: &[u64],
        next: &Bookmark,
    ) -> Result<()> {
        let own = lock(&self.pending).take_if(|pending| sender == self.sender && pending.batch == batch);
        let (heading, proposals, mut jobs) = match own {
            Some(Pending { heading, mut jobs, .. }) => {
                (heading, jobs.iter_mut().map(|job| std::mem::take(&mut job.proposal)).collect(), jobs)
            }
            None => decode_batch(&self.gather(memory, chunks)?)
                .map(|(heading, proposals)| (heading, proposals, Vec::new()))?,
        };
        chunks.iter().for_each(|number| drop(memory.chunks.remove(number)));
        let (seen, end) = heading.seen;
        if memory.ends.binary_search_by_key(&seen, |known| known.0).is_ok_and(|at| memory.ends[at].1 != end)
            && sender != self.sender
            && self.dispute().is_none()
        {
            self.disputed.store(seen, Ordering::Relaxed);
            // Either may be the one that is wrong, and all would stop if each gave way.
            tracing::error!(number = seen, "another node's log differs from this one's, which please report");
        }
        let outcomes = self.decide(store, heading, proposals, next);
        for (at, job) in jobs.iter_mut().enumerate() {
            job.answer(outcomes.as_ref().map_err(Clone::clone).and_then(|outcomes| outcomes[at].clone()));
        }
        outcomes.map(drop)
    }

    /// After a restart, some are no longer in memory.
    fn gather(&self, memory: &Memory, chunks: &[u64]) -> Result<Vec<u8>> {
        let mut whole = Vec::new();
        for number in chunks {
            match memory.chunks.get(number) {
                Some(bytes) => whole.extend_from_slice(bytes),
                None => match Message::from_bytes(&self.journal.get(*number)?.unwrap_or_default())? {
                    Message::Chunk { bytes, .. } => whole.extend_from_slice(bytes),
                    _ => return Err(diverged()),
                },
            }
        }
        Ok(whole)
    }

    fn decide(
        &self,
        store: &Store,
        heading: Heading,
        proposals: Vec<Proposal>,
        next: &Bookmark,
    ) -> Result<Vec<Result<Receipt>>> {
        let (mut group, mut outcomes) = (Group::new(store, heading.terms), Vec::new());
        for mut proposal in proposals {
            let snapshots = std::mem::take(&mut proposal.snapshots);
            let outcome = group.decide(proposal);
            match &outcome {
                Ok(_) => snapshots.iter().try_for_each(|(reader, bytes)| {
                    write_whole(&snapshot_file(store.disk.folder(), *reader), bytes)
                })?,
                Err(
                    StoreError::Conflict(_)
                    | StoreError::TooManyStreams(_)
                    | StoreError::TooMuchStaticData(_)
                    | StoreError::Unmet,
                ) => {}
                // A failure of this node's own is no verdict on the proposal.
                Err(error) => return Err(error.clone()),
            }
            outcomes.push(outcome);
        }
        group.commit(|records, entries| {
            store.disk.append_with(records, next.writes())?;
            let notes = Vec::from_iter(entries.filter_map(|entry| match &entry.content {
                Content::Note { key, value } => {
                    Some(Noted { position: entry.first, key, value: value.as_deref() })
                }
                _ => None,
            }));
            lock(&self.followers)
                .iter()
                .filter(|_| !notes.is_empty())
                .for_each(|follower| follower.notes(&notes));
            Ok(())
        })?;
        Ok(outcomes)
    }
}
