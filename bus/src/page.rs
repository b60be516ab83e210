//! Pages of stored events.

use std::ops::Range;

use bdpl_event::{Event, Term, Time};
use bdpl_storage::{Logged, Position, Scan, Store, Stored};

use crate::error::{BusError, Result};

/// Says whether a reader may see an event.
pub type Screen = Box<dyn Fn(&Event) -> bool>;

/// Events in the order of the log.
#[derive(Debug, Default)]
pub struct Page {
    pub events: Vec<Stored>,
    /// Whether the page ended because of its size, so that more events may be there already.
    pub is_full: bool,
    bytes: usize,
}

impl Page {
    pub fn last(&self) -> Option<Position> {
        self.events.last().map(|stored| stored.position)
    }

    /// A page takes at least one event, however large.
    pub(crate) fn add(&mut self, stored: Stored, most: usize, most_bytes: usize) {
        self.bytes += stored.logged.event.text_len();
        self.events.push(stored);
        self.is_full = self.events.len() >= most || self.bytes >= most_bytes;
    }
}

/// Reads up to `limit` stored events. With no `after`, the page begins with the oldest that is kept.
pub fn page(
    store: &Store,
    stream: &Term,
    after: Option<Position>,
    times: Range<Time>,
    limit: usize,
    is_shown: &dyn Fn(&Logged) -> bool,
) -> Result<Page> {
    const MOST_BYTES: usize = 8 << 20;
    let end = store.end();
    if let Some(position) = after
        && position > end
    {
        return Err(BusError::UnknownPosition { position, end });
    }
    let is_shown = |stored: &Stored| is_shown(&stored.logged);
    let events = store.scan(Scan { times, ..Scan::new(stream, after.unwrap_or(0) + 1..end + 1) });
    let mut events = events.filter(|stored| stored.as_ref().map_or(true, is_shown));
    let mut page = Page::default();
    while !page.is_full
        && let Some(stored) = events.next()
    {
        page.add(stored?, limit, MOST_BYTES);
    }
    page.is_full = page.is_full && events.next().is_some();
    if let Some(after) = after {
        check_kept(store, stream, after)?;
    }
    Ok(page)
}

/// Fails if retention has passed `after`. Call this after reading, since the start offset may rise meanwhile.
pub(crate) fn check_kept(store: &Store, stream: &Term, after: Position) -> Result<()> {
    match store.stream(stream).start_offset() {
        earliest if after + 1 < earliest => Err(BusError::Gone { after, earliest }),
        _ => Ok(()),
    }
}
