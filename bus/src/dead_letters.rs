//! Dead letters are the events that a subscriber would not take. Each is a copy in the catalog, so it outlives retention.

use bdpl_event::{Time, vocab};
use bdpl_storage::catalog::Table;
use bdpl_storage::{Position, Store, Stored, WriteBatch};
use serde::{Deserialize, Serialize};

use crate::error::{BusError, Result};
use crate::subscription::{PROGRESS, Progress, Subscription};

/// The key is the subscription's [owner and id](Subscription::key), and the event's position.
const LETTERS: Table<(String, Position), StoredLetter> = Table::new(
    "dead-letter/",
    "dead letter",
    |letter| postcard::to_stdvec(letter).expect("a dead letter has only bytes, text and numbers"),
    |bytes| Ok(postcard::from_bytes(bytes)?),
);
/// The letters that are to be tried again.
const RETRIES: Table<(String, Position), ()> =
    Table::of_markers("dead-letter-retry/", "retry of the dead letter");

/// The catalog is in memory, so each owner's letters have a limit. A letter counts as its bytes and the overhead.
const MOST_BYTES: usize = 64 << 20;
const OVERHEAD_BYTES: usize = 512;

#[derive(Serialize, Deserialize)]
enum StoredLetter {
    V1 { event: Vec<u8>, retracted: Option<Vec<u8>>, reason: String, tries: u32, time: Time },
}

pub struct DeadLetter {
    pub event: Stored,
    /// The event that it withdraws, if it is a retraction.
    pub retracted: Option<Stored>,
    pub reason: String,
    pub tries: u32,
    /// When it was last given up.
    pub time: Time,
}

impl Subscription {
    pub(crate) fn store(&self) -> &Store {
        &self.feed.topics.store
    }

    /// What the keys of its dead letters and its leases begin with.
    pub(crate) fn key(&self) -> String {
        self.key_of_owner() + &vocab::escape(&self.id)
    }

    fn key_of_owner(&self) -> String {
        vocab::escape(self.settings.owner.as_deref().unwrap_or_default()) + ":"
    }

    pub fn dead_letter_count(&self) -> usize {
        LETTERS.len_under(self.store(), &self.key())
    }

    /// In ascending order.
    pub fn dead_letter_positions(&self) -> Result<Vec<Position>> {
        Ok(sorted(LETTERS.keys_under(self.store(), &self.key())?))
    }

    pub fn dead_letter(&self, position: Position) -> Result<Option<DeadLetter>> {
        let Some(letter) = LETTERS.value(self.store(), &(self.key(), position))? else { return Ok(None) };
        let StoredLetter::V1 { event, retracted, reason, tries, time } = letter;
        let retracted = retracted.as_deref().map(Stored::from_copy).transpose()?;
        Ok(Some(DeadLetter { event: Stored::from_copy(&event)?, retracted, reason, tries, time }))
    }

    pub fn has_retries(&self) -> bool {
        RETRIES.len_under(self.store(), &self.key()) > 0
    }

    pub fn is_being_retried(&self, position: Position) -> bool {
        RETRIES.position(self.store(), &(self.key(), position)).is_some()
    }

    /// The positions of the letters that are to be tried again, in ascending order.
    pub fn retries(&self) -> Result<Vec<Position>> {
        Ok(sorted(RETRIES.keys_under(self.store(), &self.key())?))
    }

    /// Keeps a letter, and moves on past its event. It returns once both are on disk.
    pub fn set_aside(&self, letter: &DeadLetter) -> Result<()> {
        let position = letter.event.position;
        let batch = self.add_letter(WriteBatch::default(), letter)?;
        let write = self.submit(|progress| {
            batch.put(
                &PROGRESS,
                &self.id,
                &Progress { position: progress.position.max(position), ..progress },
            )
        });
        write.wait()?;
        self.record_delivery(position, 0, None);
        Ok(())
    }

    /// Deletes those letters that there are at these positions, and returns once that is on disk.
    pub fn delete_dead_letters(&self, positions: &[Position]) -> Result<()> {
        let batch = self.delete_letters(WriteBatch::default(), positions);
        if !batch.is_empty() {
            self.store().commit(batch)?;
        }
        Ok(())
    }

    pub(crate) fn add_letter(&self, batch: WriteBatch, letter: &DeadLetter) -> Result<WriteBatch> {
        let store = self.store();
        let key = (self.key(), letter.event.position);
        let (count, bytes) = LETTERS.size_from(store, &self.key_of_owner());
        if bytes + count * OVERHEAD_BYTES >= MOST_BYTES && LETTERS.position(store, &key).is_none() {
            return Err(BusError::TooManyDeadLetters(MOST_BYTES));
        }
        let stored = StoredLetter::V1 {
            event: letter.event.to_copy(),
            retracted: letter.retracted.as_ref().map(Stored::to_copy),
            reason: letter.reason.clone(),
            tries: letter.tries,
            time: letter.time,
        };
        Ok(self.delete_letters(batch, &[key.1]).put(&LETTERS, &key, &stored))
    }

    pub(crate) fn delete_letters(&self, mut batch: WriteBatch, positions: &[Position]) -> WriteBatch {
        let own = self.key();
        for position in positions {
            let key = (own.clone(), *position);
            if LETTERS.position(self.store(), &key).is_some() {
                batch = batch.delete(&LETTERS, &key);
            }
            if RETRIES.position(self.store(), &key).is_some() {
                batch = batch.delete(&RETRIES, &key);
            }
        }
        batch
    }

    pub(crate) fn mark_retries(&self, batch: WriteBatch, positions: &[Position]) -> WriteBatch {
        positions.iter().fold(batch, |batch, position| batch.put(&RETRIES, &(self.key(), *position), &()))
    }

    pub(crate) fn call_off_retries(&self, batch: WriteBatch) -> Result<WriteBatch> {
        Ok(self
            .retries()?
            .into_iter()
            .fold(batch, |batch, position| batch.delete(&RETRIES, &(self.key(), position))))
    }
}

fn sorted(keys: Vec<(Position, Position)>) -> Vec<Position> {
    let mut positions = Vec::from_iter(keys.into_iter().map(|(position, _)| position));
    positions.sort_unstable();
    positions
}
