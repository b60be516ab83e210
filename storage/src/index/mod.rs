//! From a term, a stream or an id to the positions of the events that have it.
//!
//! The log is cut into segments. The open one has its index in memory. When it is full, that is written once, sorted,
//! in small pages. Only a filter stays in memory, so that a rare term costs a look at few pages, however long the log.

mod identity;
mod ids;
mod lists;
mod open;
mod sealed;
mod times;

use bdpl_event::{Term, Time};
use foldhash::HashMap;
pub(crate) use identity::{IdKey, Identity, id_key};
pub(crate) use ids::{IdLine, IdLines, encode_lines, joined, lines_on};
pub(crate) use lists::LongLists;
pub(crate) use open::OpenSegment;
pub(crate) use sealed::SealedSegment;
use serde::{Deserialize, Serialize};
pub(crate) use times::{TimePostings, keys_between, of_made};

use crate::Position;

/// Keys, each with a bit for each event of one entry that has it.
pub(crate) type RecordPostings = Vec<(u64, u64)>;

/// These are stored, so they must never change. Two things may share one, since every find is checked.
pub(crate) mod key {
    use xxhash_rust::xxh3::xxh3_64_with_seed;

    use super::Term;
    pub use crate::quads::term_key as of_term;

    /// Of derived events.
    pub const DERIVED: u64 = 1;
    // An index of format 1 also has the key 2, and 3 is of times that cannot be read.
    /// Of the positions in stubs, which may have any other key.
    pub const OFFLOADED: u64 = 4;
    /// Of results in format 1.
    pub const UNSTAMPED: u64 = 5;

    /// Of the results of a query, or of those with one repair key.
    pub fn of_results(query: &Term, key: Option<u64>) -> u64 {
        xxh3_64_with_seed(query.text().as_bytes(), key.unwrap_or(16))
    }

    /// Of the retractions of the event with this id.
    pub fn of_retraction(stream: &Term, id: &Term) -> u64 {
        xxh3_64_with_seed(id.text().as_bytes(), of_stream(stream))
    }

    /// Of the events with a term that joins with this one. All equal integers do.
    pub fn of_value(term: &Term) -> u64 {
        match term.integer() {
            Some(number) => of_term(&Term::typed(&number.to_string(), &bdpl_event::vocab::XSD_INTEGER)),
            None => of_term(term),
        }
    }

    pub fn of_stream(stream: &Term) -> u64 {
        xxh3_64_with_seed(stream.text().as_bytes(), 1)
    }
}

/// Those in the range, of ascending postings that are counted from `first`.
fn within(
    postings: &[u32],
    first: Position,
    range: std::ops::Range<Position>,
) -> impl ExactSizeIterator<Item = Position> {
    let position = move |posting: &u32| first + Position::from(*posting);
    let [from, to] =
        [range.start, range.end].map(|bound| postings.partition_point(|posting| position(posting) < bound));
    postings[from..to.max(from)].iter().map(position)
}

/// What a segment has of one stream.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Extent {
    pub last: Position,
    earliest: i128,
    latest: i128,
}

/// By the key of the stream.
pub(crate) type Extents = HashMap<u64, Extent>;

impl Extent {
    pub fn is_within(&self, times: &std::ops::Range<Time>) -> bool {
        self.earliest >= times.start.0 && self.latest < times.end.0
    }

    pub fn overlaps(&self, times: &std::ops::Range<Time>) -> bool {
        self.latest >= times.start.0 && self.earliest < times.end.0
    }
}
