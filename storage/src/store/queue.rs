//! The write batches that wait for the sequencer, and the groups in which they are committed.
//!
//! Small batches and large ones take turns, so that a small one waits for one large one at most, however many there are.

use std::collections::VecDeque;
use std::time::Duration;

use bdpl_tasks::Watch;

use crate::error::{Result, StoreError};
use crate::{Content, Receipt, WriteBatch};

const GROUP_BYTES: usize = 1 << 20;
/// A batch with more events than fit in this is large.
const SMALL_BYTES: usize = 32 << 10;

/// After a small batch, so many large ones are committed one by one, since another small one is likely to come.
const LARGE_ONES_ALONE: usize = 32;

type Done = Box<dyn FnOnce(Result<Receipt>) + Send>;

/// A write batch, and who waits for it.
pub(super) struct Job {
    pub batch: WriteBatch,
    done: Option<Done>,
}

impl Job {
    pub fn new(batch: WriteBatch, done: impl FnOnce(Result<Receipt>) + Send + 'static) -> Self {
        Self { batch, done: Some(Box::new(done)) }
    }

    pub fn answer(&mut self, outcome: Result<Receipt>) {
        if let Some(done) = self.done.take() {
            done(outcome);
        }
    }

    /// Changes of the catalog alone are never large, so they keep their order.
    fn is_large(&self) -> bool {
        !self.must_be_alone()
            && self
                .batch
                .parts
                .iter()
                .map(|part| part.pack.len())
                .chain(self.batch.checkpoints.iter().map(|(_, bytes)| bytes.len()))
                .sum::<usize>()
                > SMALL_BYTES
    }

    /// A start offset is worked out from all before it, and changes which ids are known for all after it.
    fn must_be_alone(&self) -> bool {
        self.batch.parts.iter().any(|part| matches!(part.content, Content::StartOffset { .. }))
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        self.answer(Err(StoreError::Closed));
    }
}

#[derive(Default)]
pub(super) struct Queue(Watch<Waiting>);

#[derive(Default)]
struct Waiting {
    /// The small and the large.
    jobs: [VecDeque<Job>; 2],
    /// Which of those gave the last group.
    last_turn: usize,
    large_ones_alone: usize,
    is_closed: bool,
}

impl Queue {
    pub fn push(&self, job: Job) {
        let refused = self.0.update(|waiting| {
            if waiting.is_closed {
                return Some(job);
            }
            waiting.jobs[usize::from(job.is_large())].push_back(job);
            None
        });
        // Dropping a job answers it, which must not happen under the lock.
        drop(refused);
    }

    /// Takes no more jobs. Those that wait are still given out.
    pub fn close(&self) {
        self.0.update(|waiting| waiting.is_closed = true);
    }

    /// Closes the queue, and fails the jobs that wait.
    pub fn abandon(&self) {
        self.close();
        drop(self.0.update(|waiting| std::mem::take(&mut waiting.jobs)));
    }

    /// The next group, which is empty after a second with no job. It is `None` once the queue is closed and empty.
    pub fn next_group(&self) -> Option<Vec<Job>> {
        let group = self.0.wait_for(Duration::from_secs(1), |waiting| match waiting.take_group() {
            Some(group) => Some(Some(group)),
            None => waiting.is_closed.then_some(None),
        });
        group.unwrap_or(Some(Vec::new()))
    }
}

impl Waiting {
    fn take_group(&mut self) -> Option<Vec<Job>> {
        self.last_turn =
            [1 - self.last_turn, self.last_turn].into_iter().find(|turn| !self.jobs[*turn].is_empty())?;
        self.large_ones_alone =
            if self.last_turn == 0 { LARGE_ONES_ALONE } else { self.large_ones_alone.saturating_sub(1) };
        let jobs = &mut self.jobs[self.last_turn];
        let first = jobs.pop_front()?;
        if first.must_be_alone() || (self.large_ones_alone > 0 && self.last_turn == 1) {
            return Some(vec![first]);
        }
        let mut bytes = first.batch.bytes();
        let mut group = vec![first];
        while bytes < GROUP_BYTES
            && let Some(job) = jobs.pop_front_if(|job| !job.must_be_alone())
        {
            bytes += job.batch.bytes();
            group.push(job);
        }
        Some(group)
    }
}
