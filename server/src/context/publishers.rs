//! While several users publish, the large requests of each take turns, so that no user has all the processors.

use std::sync::Arc;
use std::time::Duration;

use bdpl_tasks::{Instant, Turn, Turns};
use parking_lot::Mutex;

/// A smaller request takes less time than its wait for a turn would.
const LARGE_BYTES: usize = 8 << 10;
/// A user who has been alone for this long takes no turns.
const ALONE_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct Publishers {
    turns: Turns,
    /// Who published last, and when they took over from another.
    last: Mutex<Option<(Arc<str>, Option<Instant>)>>,
}

impl Publishers {
    /// Waits for the user's turn, if a request of this size needs one.
    pub fn take_turn(&self, user: &Arc<str>, bytes: usize) -> Option<Turn<'_>> {
        let has_company = {
            let mut last = self.last.lock();
            let (name, changed_at) = last.get_or_insert_with(|| (user.clone(), None));
            if name != user {
                *name = user.clone();
                *changed_at = Some(Instant::now());
            }
            changed_at.is_some_and(|at| at.elapsed() < ALONE_AFTER)
        };
        (has_company && bytes > LARGE_BYTES).then(|| self.turns.take(Some(user.clone())))
    }
}
