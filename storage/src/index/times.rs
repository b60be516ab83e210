//! Keys for the spans of time that a dateTime lies in, so that a range of times is a few hundred keys at most.

use bdpl_event::{Kind, Term, Time};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Each has spans 256 times as long as the one before: 4 seconds, 18 minutes, 3 days and 2 years.
const LEVELS: u32 = 4;
/// Of a dateTime that cannot be read as a [`Time`]. It may be in any range.
const UNREADABLE: u64 = 3;

/// The number of its shortest span. Times before 1678 share the first, and those after 2262 the last.
fn span_of(time: Time) -> u32 {
    ((time.0.clamp(i64::MIN.into(), i64::MAX.into()) - i128::from(i64::MIN)) >> 32) as u32
}

/// These are stored, so they must never change.
fn key(level: u32, span: u64) -> u64 {
    xxh3_64_with_seed(&span.to_le_bytes(), 2 + u64::from(level))
}

/// Gathers the keys of the dateTimes in one entry, each with the events that have it.
#[derive(Default)]
pub(crate) struct TimePostings(foldhash::HashMap<Option<u32>, u64>);

impl TimePostings {
    #[inline]
    pub fn add(&mut self, term: &Term, events: u64) {
        if term.kind() == Kind::DateTime {
            *self.0.entry(term.text().parse().ok().map(span_of)).or_default() |= events;
        }
    }

    #[inline]
    pub fn add_time(&mut self, time: Time, events: u64) {
        *self.0.entry(Some(span_of(time))).or_default() |= events;
    }

    /// A key may come more than once.
    pub fn keys(self) -> impl Iterator<Item = (u64, u64)> {
        self.0.into_iter().flat_map(|(span, events)| {
            (0..LEVELS).map(move |level| {
                (span.map_or(UNREADABLE, |span| key(level, u64::from(span) >> (8 * level))), events)
            })
        })
    }
}

/// Turns the key of a span into that of the results that were made in it.
pub(crate) fn of_made(key: u64) -> u64 {
    !key
}

/// Every dateTime between the two has one of these.
pub(crate) fn keys_between([earliest, latest]: [Time; 2]) -> Vec<u64> {
    let (mut next, end, mut keys) =
        (u64::from(span_of(earliest)), u64::from(span_of(latest)) + 1, vec![UNREADABLE]);
    while next < end {
        let fits = |level: &u32| next.trailing_zeros() >= 8 * level && next + (1 << (8 * level)) <= end;
        let level = (0..LEVELS).rfind(fits).unwrap_or_default();
        keys.push(key(level, next >> (8 * level)));
        next += 1 << (8 * level);
    }
    keys
}

#[cfg(test)]
mod tests {
    use rand::rngs::Xoshiro256PlusPlus;
    use rand::{RngExt, SeedableRng};

    use super::*;

    #[test]
    fn a_range_has_a_key_of_each_time_in_it_and_of_none_that_is_far_outside() {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
        for _ in 0..2000 {
            let (middle, reach) = (random.random_range(-1 << 61..1 << 61), 1 << random.random_range(20..62));
            let [earliest, time, latest] =
                [(); 3].map(|()| Time(middle + random.random_range(-reach..reach)));
            let (keys, mut postings) = (keys_between([earliest, latest]), TimePostings::default());
            postings.add(&time.to_term(), 1);
            let is_found = postings.keys().any(|(key, _)| keys.contains(&key));
            assert!(is_found || !(earliest..=latest).contains(&time));
            assert!(!is_found || (earliest.0 - (1 << 32)..latest.0 + (1 << 32)).contains(&time.0));
            assert!(keys.len() < 2000);
        }
    }
}
