//! A shared queue gives each worker other events. Every event up to the queue's cursor is done, is a dead letter, or is in one *lease*.
//!
//! Leases are catalog entries, and each change to them is conditional on what it has read. So they hold across restarts and nodes.

use std::time::Duration;

use bdpl_event::{Span, Time};
use bdpl_storage::catalog::Table;
use bdpl_storage::{Position, Scan, StoreError, Stored, WriteBatch};
use serde::{Deserialize, Serialize};

use crate::dead_letters::DeadLetter;
use crate::error::{BusError, Result};
use crate::feed::Bounds;
use crate::subscription::Subscription;

/// The last position that each shared queue has leased.
pub(crate) const CURSORS: Table<String, Position> =
    Table::of_positions("leased/", "cursor of the shared queue");
/// The key is the queue's [key](Subscription::key) and the receipt. A receipt begins with the lease's end, so the first key ends first.
const LEASES: Table<(String, String), Lease> = Table::json("lease/", "lease");

const MOST_LEASES: usize = 10_000;

#[derive(Serialize, Deserialize)]
struct Lease {
    positions: Vec<Position>,
    /// How often these events have been leased.
    tries: u32,
}

/// The events that one worker has got.
pub struct Leased {
    pub events: Vec<Stored>,
    pub receipt: String,
    /// How often they have been leased, with this time.
    pub tries: u32,
}

/// A lease whose time is up.
struct Ended {
    key: (String, String),
    version: Position,
    lease: Lease,
}

fn new_receipt(end: Time) -> String {
    format!("{:016x}{:016x}", end.0.max(0) as u64, bdpl_tasks::random())
}

fn end_of(receipt: &str) -> Option<Time> {
    let number = u128::from_str_radix(receipt, 16).ok().filter(|_| receipt.len() == 32)?;
    Some(Time((number >> 64) as i128))
}

impl Subscription {
    /// Leases up to `limit` events: those whose lease has ended, or else the next ones. It returns once the lease is on disk.
    pub fn lease(&self, limit: usize, time: Duration) -> Result<Option<Leased>> {
        // The workers at one node queue up, since only one of them could win.
        let _searching = self.searching.lock();
        loop {
            self.give_up_leases()?;
            let receipt = new_receipt(bdpl_tasks::now() + Span(time.as_nanos() as i128));
            let outcome = match self.ended_leases()?.next().transpose()? {
                Some(ended) => self.lease_again(ended, limit, receipt),
                None => self.lease_next(limit, receipt),
            };
            match outcome {
                Ok(Some(leased)) if leased.events.is_empty() => {}
                // Another node has been quicker, unless the queue itself has changed.
                Err(BusError::Store(StoreError::Unmet)) if self.is_up_to_date() => {}
                Err(BusError::Store(StoreError::Unmet)) => return Ok(None),
                outcome => return outcome,
            }
        }
    }

    fn lease_next(&self, limit: usize, receipt: String) -> Result<Option<Leased>> {
        let cursor = CURSORS.get(self.store(), &self.id)?;
        self.feed.advance(cursor.as_ref().map_or(0, |row| row.value));
        let events = self.feed.read(Bounds::of(limit))?.events;
        let Some(last) = events.last().map(|stored| stored.position) else { return Ok(None) };
        if LEASES.len_under(self.store(), &self.key()) >= MOST_LEASES {
            return Err(BusError::TooManyLeases(MOST_LEASES));
        }
        let batch = WriteBatch::default()
            .only_if([CURSORS.is_at(&self.id, cursor.map(|row| row.position))])
            .put(&CURSORS, &self.id, &last);
        self.commit_lease(batch, Leased { events, receipt, tries: 1 })
    }

    fn lease_again(&self, ended: Ended, limit: usize, receipt: String) -> Result<Option<Leased>> {
        let Lease { positions, tries } = &ended.lease;
        // An event has its last try alone, so that one which no worker can do takes no others with it.
        let most = if tries + 1 >= self.settings.most_tries() { 1 } else { limit };
        let (taken, rest) = positions.split_at(most.min(positions.len()));
        let mut batch = self.add_ended_lease(ended.removal(), rest, *tries);
        let mut events = Vec::new();
        for position in taken {
            match self.leased_event(*position)? {
                Some(event) => events.push(event),
                None => batch = self.delete_letters(batch, &[*position]),
            }
        }
        self.commit_lease(batch, Leased { events, receipt, tries: tries + 1 })
    }

    fn commit_lease(&self, mut batch: WriteBatch, leased: Leased) -> Result<Option<Leased>> {
        let positions = Vec::from_iter(leased.events.iter().map(|stored| stored.position));
        if !positions.is_empty() {
            let lease = Lease { positions, tries: leased.tries };
            batch = batch.put(&LEASES, &(self.key(), leased.receipt.clone()), &lease);
        }
        self.submit(|_| batch).wait()?;
        self.feed.advance(CURSORS.value(self.store(), &self.id)?.unwrap_or(0));
        Ok(Some(leased))
    }

    /// Gives `None` if the event is gone, if the subscriber may no longer see it, or if a worker has got its retraction.
    fn leased_event(&self, position: Position) -> Result<Option<Stored>> {
        let Some(stream) = self.feed.selection.one() else { return Ok(None) };
        self.feed.authorize()?;
        let found = match self.dead_letter(position)? {
            Some(letter) => Some(letter.event),
            None => self.store().scan(Scan::new(stream, position..position + 1)).next().transpose()?,
        };
        if found.is_none() {
            self.skip_lost(position + 1);
            self.save();
        }
        let Some(stored) = found.filter(|stored| self.feed.still_shows(stored)) else { return Ok(None) };
        let leased_through = CURSORS.value(self.store(), &self.id)?.unwrap_or(0);
        let is_withdrawn = self.feed.has_retractions
            && self.store().is_retracted(&stored.logged, position, leased_through + 1)?;
        Ok((!is_withdrawn).then_some(stored))
    }

    /// Makes dead letters of the events whose last lease has ended. If there is no room for them, they go on being leased.
    pub(crate) fn give_up_leases(&self) -> Result<()> {
        for ended in self.ended_leases()? {
            let ended = ended?;
            if ended.lease.tries < self.settings.most_tries() {
                continue;
            }
            match self.give_up(&ended) {
                Ok(()) | Err(BusError::Store(StoreError::Unmet)) => {}
                Err(BusError::TooManyDeadLetters(_)) => break,
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn give_up(&self, ended: &Ended) -> Result<()> {
        let mut batch = ended.removal();
        for position in &ended.lease.positions {
            let Some(event) = self.leased_event(*position)? else { continue };
            let reason = "no worker acknowledged it before its lease ended".to_owned();
            let letter = DeadLetter {
                event,
                retracted: None,
                reason,
                tries: ended.lease.tries,
                time: bdpl_tasks::now(),
            };
            batch = self.add_letter(batch, &letter)?;
        }
        self.submit(|_| batch).wait()
    }

    fn ended_leases(&self) -> Result<impl Iterator<Item = Result<Ended>>> {
        let now = Some(bdpl_tasks::now());
        let receipts = LEASES.keys_under(self.store(), &self.key())?.into_iter().map(|(receipt, _)| receipt);
        Ok(receipts.take_while(move |receipt| end_of(receipt) <= now).filter_map(|receipt| {
            let key = (self.key(), receipt);
            let row = LEASES.get(self.store(), &key).map_err(BusError::from).transpose()?;
            Some(row.map(|row| Ended { key, version: row.position, lease: row.value }))
        }))
    }

    /// Takes a lease's events out of the queue, and returns once that is on disk. Doing so twice does no harm.
    pub fn acknowledge_lease(&self, receipt: &str) -> Result<()> {
        let end = end_of(receipt).ok_or_else(|| {
            BusError::WrongSettings(
                "expected the text in the messages' Bdpl-Receipt header as the receipt".to_owned(),
            )
        })?;
        let key = (self.key(), receipt.to_owned());
        if let Some(row) = LEASES.get(self.store(), &key)? {
            let batch =
                WriteBatch::default().only_if([LEASES.is_at(&key, Some(row.position))]).delete(&LEASES, &key);
            match self.store().commit(self.delete_letters(batch, &row.value.positions)) {
                Err(StoreError::Unmet) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        // Before its end, only an acknowledgement takes a lease away.
        if end > bdpl_tasks::now() { Ok(()) } else { Err(BusError::LeaseEnded) }
    }

    /// The positions of the events that are leased, or wait to be leased again.
    pub(crate) fn leased_positions(&self) -> Result<Vec<Position>> {
        let mut positions = Vec::new();
        for (receipt, _) in LEASES.keys_under(self.store(), &self.key())? {
            let lease = LEASES.value(self.store(), &(self.key(), receipt))?;
            positions.extend(lease.into_iter().flat_map(|lease| lease.positions));
        }
        Ok(positions)
    }

    /// Has these events leased before any new ones.
    pub(crate) fn add_ended_lease(
        &self,
        batch: WriteBatch,
        positions: &[Position],
        tries: u32,
    ) -> WriteBatch {
        if positions.is_empty() {
            return batch;
        }
        batch.put(
            &LEASES,
            &(self.key(), new_receipt(Time(0))),
            &Lease { positions: positions.to_vec(), tries },
        )
    }

    /// Deletes all leases, and the cursor. The batch fails if another lease is made meanwhile.
    pub(crate) fn delete_leases(&self, mut batch: WriteBatch) -> Result<WriteBatch> {
        if !self.settings.is_shared() {
            return Ok(batch);
        }
        batch = batch.only_if([CURSORS.is_at(&self.id, CURSORS.position(self.store(), &self.id))]);
        for (receipt, _) in LEASES.keys_under(self.store(), &self.key())? {
            batch = batch.delete(&LEASES, &(self.key(), receipt));
        }
        self.call_off_retries(batch.delete(&CURSORS, &self.id))
    }
}

impl Ended {
    fn removal(&self) -> WriteBatch {
        WriteBatch::default()
            .only_if([LEASES.is_at(&self.key, Some(self.version))])
            .delete(&LEASES, &self.key)
    }
}
