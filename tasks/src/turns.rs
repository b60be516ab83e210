//! The system shares the processors out between threads, so a user with many busy threads would get more than the others.
//! A user's busy threads therefore take turns.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use crate::Watch;

/// After this long a thread goes on without its turn, since the one that has it may be waiting for this one.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

type Owner = Option<Arc<str>>;

pub struct Turns {
    /// The tickets of each owner's threads that have a turn, and after them of those that wait for one.
    lines: Watch<HashMap<Owner, Vec<u64>>>,
    tickets: AtomicU64,
    /// It leaves one processor to all others.
    at_once: usize,
}

/// It lasts until it is dropped.
pub struct Turn<'a> {
    turns: &'a Turns,
    owner: Owner,
    ticket: u64,
}

impl Default for Turns {
    fn default() -> Self {
        let processors = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self { lines: Watch::default(), tickets: AtomicU64::new(0), at_once: (processors - 1).max(1) }
    }
}

impl Turns {
    pub fn take(&self, owner: Owner) -> Turn<'_> {
        let ticket = self.tickets.fetch_add(1, Ordering::Relaxed);
        self.lines.update(|lines| lines.entry(owner.clone()).or_default().push(ticket));
        self.lines.wait_until(LONGEST_WAIT, |lines| {
            lines[&owner].iter().take(self.at_once).any(|first| *first == ticket)
        });
        Turn { turns: self, owner, ticket }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.lines.update(|lines| {
            if let Some(line) = lines.get_mut(&self.owner) {
                line.retain(|ticket| *ticket != self.ticket);
            }
            lines.retain(|_, line| !line.is_empty());
        });
    }
}
