//! Holds results to the limit on streams. The log cannot refuse them, since their worker could then never go on.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use bdpl_compiler::Plan;
use bdpl_event::{Term, vocab};
use bdpl_storage::Store;
use parking_lot::Mutex;

pub(crate) struct NewStreams {
    store: Arc<Store>,
    /// Those that have been let pass, and whose first events may not be logged yet.
    admitted: Mutex<HashSet<Term>>,
}

impl fmt::Debug for NewStreams {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the new streams")
    }
}

impl NewStreams {
    pub fn new(store: Arc<Store>) -> Arc<Self> {
        Arc::new(Self { store, admitted: Mutex::default() })
    }

    /// A stream that a query names in its text always passes, since the limit on queries bounds those.
    #[inline]
    pub fn admit(&self, plan: &Plan, stream: &Term) -> Result<(), String> {
        if self.store.is_in_use(stream) || plan.writes().listed().is_some() {
            return Ok(());
        }
        let mut admitted = self.admitted.lock();
        if admitted.contains(stream) {
            return Ok(());
        }
        if self.store.lacks_room_for_streams(admitted.len() + 1).is_some() {
            admitted.retain(|stream| !self.store.is_in_use(stream));
        }
        match self.store.lacks_room_for_streams(admitted.len() + 1) {
            Some(error) => Err(format!("its stream {} is new, and {error}", vocab::name_of_stream(stream))),
            None => {
                admitted.insert(stream.clone());
                Ok(())
            }
        }
    }
}
