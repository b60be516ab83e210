//! A source that is behind holds back the watermarks of its streams, so that what it has yet to read is not late.

use bdpl_event::{Digest, Term, Time};
use bdpl_storage::{HOLDS, Store, WriteBatch};

/// The keys of one source's holds. A source that cannot tell whether it is behind has none.
#[derive(Default)]
pub(crate) struct Holds(pub Vec<(u64, Term)>);

impl Holds {
    pub fn new(connector: &str, link: &str, streams: impl Iterator<Item = Term>) -> Self {
        let source = Digest::new().bytes(connector.as_bytes()).bytes(link.as_bytes()).finish() as u64;
        Self(streams.map(|stream| (source, stream)).collect())
    }

    /// The changes that put each hold at this time or, with `None`, release it.
    pub fn move_to(&self, store: &Store, time: Option<Time>) -> WriteBatch {
        let changed = self.0.iter().filter(|key| HOLDS.value(store, *key).ok() != Some(time));
        changed.fold(WriteBatch::default(), |batch, key| batch.set(&HOLDS, key, time.as_ref()))
    }

    /// The changes that stop the readers of each stream that is not held yet where they are.
    pub fn standstill(&self, store: &Store) -> WriteBatch {
        let free = self.0.iter().filter(|key| HOLDS.position(store, *key).is_none());
        free.fold(WriteBatch::default(), |batch, key| batch.put(&HOLDS, key, &Time::NEVER))
    }
}
