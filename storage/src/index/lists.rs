use std::sync::Arc;

use quick_cache::Weighter;
use quick_cache::sync::Cache;

const MOST_BYTES: u64 = 32 << 20;

/// The long postings that were decoded lately. A query that is behind needs those of its common terms for every match.
pub(crate) struct LongLists(Cache<(u64, u64), Arc<[u32]>, Bytes>);

#[derive(Clone)]
struct Bytes;

impl<K> Weighter<K, Arc<[u32]>> for Bytes {
    fn weight(&self, _: &K, postings: &Arc<[u32]>) -> u64 {
        80 + size_of_val(&**postings) as u64
    }
}

impl LongLists {
    pub fn new() -> Self {
        // So few that it has one shard, in which the longest list fits.
        const EXPECTED: usize = 32;
        Self(Cache::with_weighter(EXPECTED, MOST_BYTES, Bytes))
    }

    pub(super) fn get(&self, segment: u64, key: u64) -> Option<Arc<[u32]>> {
        self.0.get(&(segment, key))
    }

    pub(super) fn insert(&self, segment: u64, key: u64, postings: Arc<[u32]>) {
        self.0.insert((segment, key), postings);
    }
}
