//! The thread that sends this node's proposals to the journal, one batch at a time.

use std::time::{Duration, Instant};

use super::Replica;
use super::message::{Heading, Message, OVERHEAD, encode_batch};
use crate::error::{Result, StoreError};
use crate::store::group::Terms;
use crate::store::writer::{Job, Queue};
use crate::store::{Store, lock};

/// The batch that is on its way. Whoever takes it answers its jobs.
pub(super) struct Pending {
    pub batch: u64,
    pub heading: Heading,
    pub jobs: Vec<Job>,
}

/// For how long a chunk is sent again, before its publishers are told to try again themselves.
const KEEP_TRYING: Duration = Duration::from_secs(3);

impl Replica {
    pub(super) fn propose_all(&self, store: &Store, mut queue: Queue) {
        let mut batch = 0;
        while let Some(mut jobs) = queue.next_group() {
            jobs.retain_mut(|job| {
                let room = store.check_space(job.proposal.is_new_data, job.proposal.bytes());
                let refusal = room.err().or_else(|| self.outage());
                refusal.map(|error| job.answer(Err(error))).is_none()
            });
            if jobs.is_empty() {
                continue;
            }
            batch += 1;
            let seen = self.hold().with_end(store);
            let heading = Heading { terms: Terms::now(store), seen };
            let bytes = encode_batch(store, heading, jobs.iter_mut().map(|job| &mut job.proposal));
            *lock(&self.pending) = Some(Pending { batch, heading, jobs });
            let outcome =
                bytes.and_then(|bytes| self.send(batch, &bytes)).and_then(|last| self.wait_for(last));
            let error = outcome
                .err()
                .unwrap_or_else(|| StoreError::Journal("a batch took too long to be sent".to_owned()));
            let unanswered = lock(&self.pending).take();
            unanswered
                .into_iter()
                .flat_map(|pending| pending.jobs)
                .for_each(|mut job| job.answer(Err(error.clone())));
        }
    }

    /// Gives the number of its last message. A chunk that comes twice does no harm.
    fn send(&self, batch: u64, bytes: &[u8]) -> Result<u64> {
        let chunks = bytes.chunks(self.journal.most_bytes().saturating_sub(OVERHEAD).max(1));
        let (count, mut last) = (chunks.len() as u32, 0);
        for (index, bytes) in (0..).zip(chunks) {
            let began = Instant::now();
            last = loop {
                match self
                    .journal
                    .append(Message::Chunk { sender: self.sender, batch, index, count, bytes }.to_bytes())
                {
                    Err(_) if began.elapsed() < KEEP_TRYING => std::thread::sleep(Duration::from_millis(100)),
                    outcome => break outcome?,
                }
            };
        }
        Ok(last)
    }
}
