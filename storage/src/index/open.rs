use std::ops::Range;

use bdpl_event::Time;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::ids::OpenIds;
use super::{Extent, Extents, IdLine, RecordPostings, key, within};
use crate::index::Identity;
use crate::{Content, Entry, Position};

/// The index of the log's last stretch.
#[derive(Debug, Default)]
pub(crate) struct OpenSegment {
    pub first: Position,
    /// One past its last position.
    pub end: Position,
    /// Ascending, and counted from `first`.
    pub(super) postings: HashMap<u64, SmallVec<[u32; 3]>>,
    pub extents: Extents,
    pub ids: OpenIds,
    posting_count: usize,
    bytes: usize,
}

/// These bound its memory, and what a restart must read to make it again.
const MOST_KEYS: usize = 400_000;
const MOST_POSTINGS: usize = 2_000_000;
const MOST_BYTES: usize = 64 << 20;

impl OpenSegment {
    pub fn new(first: Position) -> Self {
        Self { first, end: first, ..Self::default() }
    }

    pub fn is_full(&self) -> bool {
        self.postings.len() > MOST_KEYS || self.posting_count > MOST_POSTINGS || self.bytes > MOST_BYTES
    }

    pub fn add(&mut self, entry: &Entry, postings: &RecordPostings, identities: &[Identity], bytes: usize) {
        self.add_postings(entry.first..entry.last() + 1, postings, bytes);
        self.add_events(entry, identities);
    }

    /// The first bit of each mask is for the first of the positions.
    pub fn add_postings(&mut self, positions: Range<Position>, postings: &RecordPostings, bytes: usize) {
        // To grow a large table would hold the log up for many milliseconds, so a busy segment takes all its room early.
        if (MOST_KEYS / 32..MOST_KEYS).contains(&self.postings.len()) && self.postings.capacity() < MOST_KEYS
        {
            self.postings.reserve(MOST_KEYS - self.postings.len());
            self.ids.make_room(if self.extents.is_empty() { 0 } else { MOST_KEYS / 2 });
        }
        let base = (positions.start - self.first) as u32;
        // A short loop has many fetches from memory under way at once, which the long one below then need not wait for.
        let known = postings.iter().filter_map(|(key, _)| self.postings.get(key));
        std::hint::black_box(known.fold(0, |sum, postings| sum ^ postings.last().unwrap_or(&0)));
        for &(key, mut events) in postings {
            let postings = self.postings.entry(key).or_default();
            self.posting_count += events.count_ones() as usize;
            while events != 0 {
                let posting = base + events.trailing_zeros();
                match postings.last() {
                    // Two terms of this entry share the key.
                    Some(last) if *last >= posting => {
                        _ = postings.binary_search(&posting).map_err(|at| postings.insert(at, posting))
                    }
                    _ => postings.push(posting),
                }
                events &= events - 1;
            }
        }
        self.end = positions.end;
        self.bytes += bytes;
    }

    fn add_events(&mut self, entry: &Entry, identities: &[Identity]) {
        for ((last, logged), Identity { id, digest, .. }) in entry.events().zip(identities) {
            let time = logged.event.time().0;
            self.ids.add(*id, IdLine { position: last, digest: *digest, time: time as u64 }, logged.is_twin);
            let new = Extent { last, earliest: time, latest: time };
            let extent = self.extents.entry(key::of_stream(logged.event.stream())).or_insert(new);
            *extent = Extent { last, earliest: extent.earliest.min(time), latest: extent.latest.max(time) };
        }
        // Only an index that is built anew from a damaged log meets these. Their times are not known.
        if let Content::Offloaded(_) = entry.content {
            let extent = |last| Extent { last, earliest: Time::NEVER.0, latest: Time::FOREVER.0 };
            self.extents.extend(entry.streams().map(|(last, stream)| (key::of_stream(stream), extent(last))));
        }
    }

    /// The first positions in the range that have all the keys, and where to go on.
    pub fn with_all(&self, keys: &[u64], range: Range<Position>) -> (Vec<Position>, Position) {
        const MOST_AT_ONCE: usize = 1024;
        let with = |key: &u64| self.positions(*key, range.clone());
        let rarest = keys.iter().min_by_key(|key| with(key).len());
        let mut found: Vec<Position> = rarest.into_iter().flat_map(with).take(MOST_AT_ONCE).collect();
        let next = found.get(MOST_AT_ONCE - 1).map_or(range.end, |last| last + 1);
        for key in keys.iter().filter(|key| Some(*key) != rarest) {
            found.retain(|position| self.positions(*key, *position..position + 1).len() > 0);
        }
        (found, next)
    }

    pub fn positions(
        &self,
        key: u64,
        range: Range<Position>,
    ) -> impl ExactSizeIterator<Item = Position> + use<'_> {
        within(self.postings.get(&key).map_or(&[][..], |postings| postings), self.first, range)
    }
}
