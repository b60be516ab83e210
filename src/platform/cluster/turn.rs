//! One node at a time reads and changes what the server is told to do, as one thread does on a single server. The turn is a note.

use std::time::{Duration, Instant};

use bdpl_storage::{Condition, Position, Proposal, StoreError};

use super::Cluster;
use crate::platform::{Code, Problem, lock};

/// It holds the epoch of the member whose turn it is.
const TURN: &str = "cluster/turn";

/// Longer than it takes to find that the holder is dead.
const PATIENCE: Duration = Duration::from_secs(15);

/// All of a node's threads share its turn.
pub struct Turn<'a>(&'a Cluster);

impl Cluster {
    fn holder(&self) -> Option<(Position, Position)> {
        let (position, note) = self.store.note(TURN)?;
        Some((Position::from_be_bytes(*note.first_chunk()?), position))
    }

    /// `refresh` is run when the turn has come to this node, before any of its threads goes on.
    pub(super) fn take_turn(
        &self,
        refresh: impl FnOnce() -> Result<(), Problem>,
    ) -> Result<Turn<'_>, Problem> {
        let (began, mut count) = (Instant::now(), lock(&self.turn));
        if *count == 0 {
            self.wait_for_turn(began)?;
            refresh()?;
        }
        *count += 1;
        Ok(Turn(self))
    }

    fn wait_for_turn(&self, began: Instant) -> Result<(), Problem> {
        while began.elapsed() < PATIENCE {
            let (end, own, members) = (self.store.end(), self.epoch(), self.members());
            let (holder, position) = self.holder().unwrap_or_default();
            let is_member = |epoch| members.iter().any(|member| member.epoch == epoch);
            if !is_member(own) {
                return Err(Problem::new(
                    Code::Unavailable,
                    "this node was taken for dead, and is joining the cluster again",
                ));
            }
            if holder != own && is_member(holder) {
                self.replica().outage().map_or(Ok(()), Err)?;
                self.store.wait_past(end, Duration::from_millis(100), || false);
                continue;
            }
            let taking = Proposal::default().note(TURN, Some(own.to_be_bytes().into()));
            match self.store.commit(taking.only_if([Condition::Note(TURN.to_owned(), position)])) {
                Err(StoreError::Unmet) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        Err(Problem::new(Code::Busy, "other nodes are making changes all the time: try again shortly"))
    }

    /// Also for one that was taken, or not given back, while the journal failed.
    pub(super) fn give_back_idle_turn(&self) {
        if let Ok(count) = self.turn.try_lock() {
            self.give_back_unless(*count);
        }
    }

    /// For one who has the lock on the `count`.
    fn give_back_unless(&self, count: usize) {
        if let Some((_, position)) = self.holder().filter(|(holder, _)| count == 0 && *holder == self.epoch())
        {
            let giving =
                Proposal::default().note(TURN, None).only_if([Condition::Note(TURN.to_owned(), position)]);
            self.store.submit(giving, drop);
        }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut count = lock(&self.0.turn);
        *count -= 1;
        self.0.give_back_unless(*count);
    }
}
