//! Estimates the memory of a query's state, which the [budget](crate::StateBudget) is held against.

use bdpl_event::Term;
use foldhash::{HashMap, HashSet};

use crate::model::{Match, Member};

/// The bytes of one query's state. An event counts once, however many matches hold it.
#[derive(Debug, Default)]
pub(crate) struct MemoryAccount {
    pub bytes: usize,
    /// How many times each event is a member, and what it was charged, by the event's position.
    holders: HashMap<u64, (u32, u32)>,
}

/// The bytes of an entry, with its place in a bucket and its timer.
const ENTRY_BYTES: usize = 350;
/// A term this short is shared with an event, or too small to matter. A longer term may have been computed.
const SHORT_TEXT: usize = 128;

/// Estimates the bytes of a match without its events.
#[inline]
pub(super) fn own_bytes(found: &Match) -> usize {
    let cells = found.solutions.cells();
    let has_long_text = cells.iter().flatten().any(|term| term.text().len() > SHORT_TEXT);
    let texts = if has_long_text { long_texts(cells) } else { 0 };
    ENTRY_BYTES + size_of_val(cells) + size_of_val::<[Member]>(&found.members) + texts
}

/// A text that many solutions share counts once.
#[inline(never)]
fn long_texts(cells: &[Option<Term>]) -> usize {
    let mut seen = HashSet::default();
    let long = cells.iter().flatten().map(Term::text).filter(|text| text.len() > SHORT_TEXT);
    long.filter(|text| seen.insert(text.as_ptr())).map(|text| text.len() - SHORT_TEXT).sum()
}

impl MemoryAccount {
    /// Charges a match. Gives the amount to pass to [`MemoryAccount::release`].
    pub fn charge(&mut self, found: &Match) -> usize {
        for member in &found.members {
            let (holders, charged) = self.holders.entry(member.position).or_default();
            *holders += 1;
            if *holders == 1 {
                *charged = member.event.footprint() as u32;
                self.bytes += *charged as usize;
            }
        }
        let bytes = own_bytes(found);
        self.bytes += bytes;
        bytes
    }

    pub fn release(&mut self, found: &Match, bytes: usize) {
        self.bytes -= bytes;
        for member in &found.members {
            match self.holders.get_mut(&member.position) {
                Some((holders @ 2.., _)) => *holders -= 1,
                _ => self.bytes -= self.holders.remove(&member.position).map_or(0, |held| held.1 as usize),
            }
        }
        if self.holders.is_empty() && self.holders.capacity() > 1024 {
            self.holders = HashMap::default();
        }
    }

    /// Replaces an earlier charge of `before` bytes.
    pub fn adjust(&mut self, before: usize, after: usize) {
        self.bytes = self.bytes + after - before;
    }

    /// Gives the positions of the events that the state holds.
    pub fn event_positions(&self) -> impl Iterator<Item = u64> {
        self.holders.keys().copied()
    }
}
