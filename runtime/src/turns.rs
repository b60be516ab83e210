//! The system shares the processors out between threads, so an owner with many busy workers would get more than the others.
//! An owner's workers that are behind therefore take turns.

use std::collections::HashMap;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bdpl_tasks::Watch;

use crate::placement::WorkerId;

/// After this long a worker goes on without its turn, since the one that has it may be waiting for this one.
const LONGEST_WAIT: Duration = Duration::from_secs(1);

type Owner = Option<Arc<str>>;

pub(crate) struct Turns {
    /// The workers of each owner that have a turn, and after them those that wait for one.
    lines: Watch<HashMap<Owner, Vec<WorkerId>>>,
    /// It leaves one processor to all others.
    at_once: usize,
}

/// It lasts until it is dropped.
pub(crate) struct Turn<'a> {
    turns: &'a Turns,
    owner: Owner,
    worker: WorkerId,
}

impl Turns {
    pub fn new() -> Self {
        let processors = std::thread::available_parallelism().map_or(1, NonZeroUsize::get);
        Self { lines: Watch::default(), at_once: (processors - 1).max(1) }
    }

    pub fn take(&self, owner: Owner, worker: WorkerId) -> Turn<'_> {
        self.lines.update(|lines| lines.entry(owner.clone()).or_default().push(worker));
        self.lines.wait_until(LONGEST_WAIT, |lines| {
            lines[&owner].iter().take(self.at_once).any(|first| *first == worker)
        });
        Turn { turns: self, owner, worker }
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.turns.lines.update(|lines| {
            if let Some(line) = lines.get_mut(&self.owner)
                && let Some(at) = line.iter().position(|worker| *worker == self.worker)
            {
                line.remove(at);
            }
            lines.retain(|_, line| !line.is_empty());
        });
    }
}
