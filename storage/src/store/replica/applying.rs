//! The thread that reads the journal and writes the log.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bdpl_tasks::{Instant, supervisor};
use xxhash_rust::xxh3::xxh3_64;

use super::applied_index::Sender;
use super::message::{Message, decode_group};
use super::proposing::{Decision, Pending};
use super::{AppliedIndex, Replica};
use crate::Progress;
use crate::error::{Result, StoreError};
use crate::store::Store;

/// What it keeps in memory alone.
#[derive(Default)]
struct Memory {
    /// The chunks of groups that are not whole yet, by the number of their message.
    chunks: HashMap<u64, Vec<u8>>,
    /// Whether the journal was verified when the message at hand was taken up.
    is_verified: bool,
}

impl Replica {
    pub(super) fn apply_all(&self, store: &Arc<Store>) {
        let mut memory = Memory::default();
        while !self.is_closing.load(Ordering::Acquire) && self.halt().is_none() {
            let attempt = supervisor::attempt("log", || self.apply_next(store, &mut memory));
            match attempt.unwrap_or_else(|| Err(StoreError::of_panic())) {
                Ok(()) => continue,
                Err(error @ (StoreError::Overtaken | StoreError::Damaged(_))) => {
                    return self.halt_with(error);
                }
                Err(error @ StoreError::Journal(_)) => {
                    let mut failure = self.read_failure.lock();
                    let since = failure.as_ref().map_or_else(Instant::now, |(since, _)| *since);
                    *failure = Some((since, error));
                }
                Err(error) if store.failure.lock().is_none() => store.fail(&error),
                Err(_) => {}
            }
            self.is_in_doubt.store(true, Ordering::Release);
            bdpl_tasks::sleep(Duration::from_millis(100));
        }
    }

    fn apply_next(&self, store: &Arc<Store>, memory: &mut Memory) -> Result<()> {
        if store.has_failed() {
            let _applying = store.applying.lock();
            store.recover_from_failure()?;
            *self.applied_index.lock() = AppliedIndex::on(&store.disk)?.unwrap_or_default();
            *self.last_verified.lock() = Progress::last_verified_on(&store.disk)?;
            *memory = Memory::default();
        }
        let AppliedIndex { applied, digest, .. } = *self.applied_index.lock();
        let check = || {
            let is_in_doubt = self.is_in_doubt.swap(false, Ordering::AcqRel);
            if is_in_doubt
                && applied > 0
                && self.journal.get(applied)?.is_none_or(|bytes| xxh3_64(&bytes) != digest)
            {
                return Err(self.lost_messages());
            }
            Ok(())
        };
        let messages = check().and_then(|()| self.journal.read(applied + 1))?;
        check()?;
        *self.read_failure.lock() = None;
        for (number, bytes) in (applied + 1..).zip(messages) {
            self.apply(store, memory, number, bytes)?;
            self.applied.set(number);
            store.seal_if_full()?;
        }
        Ok(())
    }

    /// The applied index moves only if all goes well.
    fn apply(&self, store: &Store, memory: &mut Memory, number: u64, bytes: Vec<u8>) -> Result<()> {
        let _applying = store.applying.lock();
        let applied_index = self.applied_index.lock().clone();
        let mut next = AppliedIndex { applied: number, digest: xxh3_64(&bytes), ..applied_index.clone() };
        next.forget_the_silent();
        memory.is_verified = self.journal.is_verified();
        if !memory.is_verified {
            self.begin_unverified(store, &applied_index)?;
        }
        let (sender, signal) = match Message::from_bytes(&bytes)? {
            Message::Imported if number == 1 => return Err(StoreError::Overtaken),
            Message::Imported | Message::Refused => (0, None),
            Message::Signal { sender, payload } => (sender, Some(payload)),
            Message::Chunk { sender, group, index, count, bytes } => {
                let known = next.senders.entry(sender).or_default();
                if group > known.group {
                    *known = Sender { group, ..Sender::default() };
                }
                known.heard = number;
                if group == known.group && !known.is_applied && !known.chunks.contains_key(&index) {
                    known.chunks.insert(index, number);
                    memory.chunks.insert(number, bytes.to_vec());
                }
                if known.chunks.len() == count as usize && group == known.group {
                    known.is_applied = true;
                    let chunks = Vec::from_iter(std::mem::take(&mut known.chunks).into_values());
                    self.carry_out(store, memory, (sender, group), &chunks, &next)?;
                }
                (sender, None)
            }
        };
        // A node that only hears signals must not be overtaken by a checkpoint for that.
        if number.is_multiple_of(64) {
            store.disk.append_unsynced(&[], next.note())?;
        }
        if memory.is_verified {
            self.end_unverified(store, &next)?;
            self.verified.store(number, Ordering::Release);
        }
        let first_needed = next.first_needed();
        memory.chunks.retain(|number, _| *number >= first_needed);
        self.agreement.lock().record(number, store.end());
        *self.applied_index.lock() = next;
        let listener = self.signal_listener.lock().clone();
        if let Some((listener, payload)) = listener.zip(signal) {
            listener.heard(sender, payload);
        }
        Ok(())
    }

    /// What follows may stand in the place of lost messages, so it must not count when nodes compare their logs.
    fn begin_unverified(&self, store: &Store, applied_index: &AppliedIndex) -> Result<()> {
        let mut last_verified = self.last_verified.lock();
        if last_verified.is_none() {
            let progress = Progress::of(store, applied_index);
            store.disk.write(Progress::writes_of_last_verified(Some(&progress)))?;
            store.disk.sync()?;
            *last_verified = Some(progress);
        }
        Ok(())
    }

    /// The journal has been verified with all that was applied meanwhile, so that now counts too.
    fn end_unverified(&self, store: &Store, next: &AppliedIndex) -> Result<()> {
        let mut last_verified = self.last_verified.lock();
        if last_verified.is_some() {
            store.disk.append_with(&[], next.note())?;
            store.disk.write(Progress::writes_of_last_verified(None))?;
            store.disk.sync()?;
            *last_verified = None;
        }
        Ok(())
    }

    fn carry_out(
        &self,
        store: &Store,
        memory: &mut Memory,
        (sender, group): (u64, u64),
        chunks: &[u64],
        next: &AppliedIndex,
    ) -> Result<()> {
        let own = self.pending.lock().take_if(|pending| sender == self.sender && pending.group == group);
        let (heading, batches, proposer) = match own {
            Some(Pending { heading, batches, decision, .. }) => (heading, batches, Some(decision)),
            None => {
                let (heading, batches) = decode_group(&self.gather(memory, chunks)?)?;
                (heading, batches, None)
            }
        };
        for number in chunks {
            memory.chunks.remove(number);
        }
        self.compare_end(sender, heading.seen);
        let outcomes = store.apply(heading.terms, batches, |records| {
            if memory.is_verified {
                store.disk.append_with(records, next.note())
            } else {
                // Nothing is acknowledged meanwhile, so a node that starts far behind syncs only once, at the end.
                store.disk.append_unsynced(records, next.note())
            }
        });
        let failure = outcomes.as_ref().err().cloned();
        if let Some(proposer) = proposer {
            proposer.fill(outcomes.map(|outcomes| Decision { message: next.applied, outcomes }));
        }
        failure.map_or(Ok(()), Err)
    }

    /// After a restart, some are no longer in memory.
    fn gather(&self, memory: &Memory, chunks: &[u64]) -> Result<Vec<u8>> {
        let mut whole = Vec::new();
        for number in chunks {
            match memory.chunks.get(number) {
                Some(bytes) => whole.extend_from_slice(bytes),
                None => match Message::from_bytes(&self.journal.get(*number)?.unwrap_or_default())? {
                    Message::Chunk { bytes, .. } => whole.extend_from_slice(bytes),
                    _ => return Err(StoreError::Overtaken),
                },
            }
        }
        Ok(whole)
    }
}
