use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bdpl_event::{Event, Term, Time};
use bdpl_storage::{Position, Scan, Store, StoreError, Stored};
use tokio::sync::watch;

use crate::error::{BusError, Result};
use crate::{Filter, Topics};

/// What a subscriber may have. It is asked again for each page.
pub trait Pass: Send + Sync {
    /// Gives the position up to which the stream is closed to it. `Err` says why all of it is.
    fn check(&self) -> Result<Position, String>;

    /// For a stream of which it may see only some events.
    fn screen(&self) -> Option<Screen>;

    /// Whether its callback must be kept from the partitions.
    fn is_restricted(&self) -> bool;
}

pub type Screen = Box<dyn Fn(&Event) -> bool>;

/// Events in the order of the log.
#[derive(Debug, Default)]
pub struct Page {
    pub events: Vec<Stored>,
    /// Whether it ended for its size, so that more may be there already.
    pub is_full: bool,
    bytes: usize,
}

impl Page {
    pub fn last(&self) -> Option<Position> {
        self.events.last().map(|stored| stored.position)
    }

    /// At least one is taken, however large.
    fn add(&mut self, stored: Stored, most: usize, most_bytes: usize) {
        self.bytes += stored.logged.event.text_len();
        self.events.push(stored);
        self.is_full = self.events.len() >= most || self.bytes >= most_bytes;
    }
}

/// Up to `limit` stored events. With no `after`, it begins with the oldest that is kept.
pub fn page(
    store: &Store,
    stream: &Term,
    after: Option<Position>,
    times: Range<Time>,
    limit: usize,
    screen: Option<Screen>,
) -> Result<Page> {
    const MOST_BYTES: usize = 8 << 20;
    let end = store.end();
    if let Some(position) = after.filter(|after| *after > end) {
        return Err(BusError::UnknownPosition { position, end });
    }
    let is_shown = |stored: &Stored| screen.as_ref().is_none_or(|screen| screen(&stored.logged.event));
    let events = store.scan(Scan { times, ..Scan::new(stream, after.unwrap_or(0) + 1..end + 1) });
    let mut events = events.filter(|stored| stored.as_ref().map_or(true, is_shown));
    let mut page = Page::default();
    while let Some(stored) = (!page.is_full).then(|| events.next()).flatten() {
        page.add(stored?, limit, MOST_BYTES);
    }
    page.is_full = page.is_full && events.next().is_some();
    after.map_or(Ok(()), |after| check_kept(store, stream, after))?;
    Ok(page)
}

/// It is asked after reading, since the floor may rise meanwhile.
fn check_kept(store: &Store, stream: &Term, after: Position) -> Result<()> {
    match store.stream(stream).floor() {
        earliest if after + 1 < earliest => Err(BusError::Gone { after, earliest }),
        _ => Ok(()),
    }
}

/// A cursor on one stream, which can wait for its next events.
pub struct Feed {
    pub(crate) topics: Arc<Topics>,
    pub(crate) key: u64,
    pub(crate) stream: Term,
    pub(crate) filter: Option<Arc<dyn Filter>>,
    pub(crate) pass: Arc<dyn Pass>,
    pub(crate) cursor: AtomicU64,
    pub(crate) woken: watch::Receiver<()>,
}

const MOST_BYTES: usize = 1 << 20;
/// A filter looks at this many events before it lets others have the thread.
const MOST_TESTED: usize = 5000;

impl Feed {
    /// Nothing up to here is left to give.
    pub fn cursor(&self) -> Position {
        self.cursor.load(Ordering::Acquire)
    }

    pub fn advance(&self, position: Position) {
        self.cursor.fetch_max(position, Ordering::AcqRel);
    }

    /// How many of the stream's events lie after the cursor, whether or not they pass the filter. `None` if that
    /// is not for the subscriber to know.
    pub fn lag(&self) -> Result<Option<u64>> {
        if self.check_pass().is_err() || self.pass.screen().is_some() {
            return Ok(None);
        }
        let (places, end) = self.topics.places(self.key, self.cursor());
        let from = places.first().map_or(end + 1, |place| place.start);
        Ok(Some(self.topics.store.count(&self.stream, from)?))
    }

    /// Moves the cursor past what is closed to the subscriber, and fails if all is.
    pub fn check_pass(&self) -> Result<()> {
        self.pass.check().map(|closed| self.advance(closed)).map_err(BusError::Refused)
    }

    pub(crate) async fn wait_for_pass(&self) {
        let mut woken = self.woken.clone();
        woken.mark_unchanged();
        while self.check_pass().is_err() && woken.changed().await.is_ok() {}
    }

    /// Fails if retention has passed the cursor.
    pub fn check_kept(&self) -> Result<()> {
        check_kept(&self.topics.store, &self.stream, self.cursor())
    }

    /// Up to `limit` of the next events, which stay until the cursor is [advanced](Feed::advance) past them. It waits
    /// for one if `waits`, and fails once the topics are stopped.
    pub async fn peek(self: &Arc<Self>, limit: usize, waits: bool) -> Result<Page> {
        let mut woken = self.woken.clone();
        loop {
            woken.mark_unchanged();
            let feed = self.clone();
            let page = tokio::task::spawn_blocking(move || feed.read(limit))
                .await
                .map_err(|_| StoreError::Closed)??;
            if !page.events.is_empty() || !(waits || page.is_full) {
                return Ok(page);
            }
            if !page.is_full {
                woken.changed().await.map_err(|_| StoreError::Closed)?;
            }
        }
    }

    /// Moves the cursor past the events that the index rules out for its filter.
    pub fn skip_ruled_out(&self) {
        if self.check_pass().is_err() || self.pass.screen().is_some() {
            return;
        }
        let (places, end) = self.topics.places(self.key, self.cursor());
        self.advance(places.first().map_or(end, |place| place.start - 1));
    }

    /// Also tests events, until one passes or the cursor is at `floor`. It may block.
    pub(crate) fn skip_unwanted(&self, floor: Position) {
        const MOST_ROUNDS: usize = 100;
        self.skip_ruled_out();
        let is_behind = || self.filter.is_some() && self.cursor() + 1 < floor;
        let _ = (0..MOST_ROUNDS)
            .all(|_| is_behind() && self.read(1).is_ok_and(|page| page.is_full && page.events.is_empty()));
    }

    /// Moves the cursor past what does not pass the filter, as long as nothing has.
    fn read(&self, limit: usize) -> Result<Page> {
        let (store, mut page, mut tested) = (&self.topics.store, Page::default(), 0);
        let (places, mut passed) = self.topics.places(self.key, self.cursor());
        // It is asked after the end is known, so that nothing is given that came after a revocation was answered.
        let (closed, screen) = (self.pass.check().map_err(BusError::Refused)?, self.pass.screen());
        let places = places.into_iter().map(|place| place.start.max(closed + 1)..place.end);
        let places: Vec<_> = places.filter(|place| !place.is_empty()).collect();
        let first = places.first().map(|place| place.start);
        for stored in places.into_iter().flat_map(|place| store.scan(Scan::new(&self.stream, place))) {
            let stored = stored?;
            let position = stored.position;
            let is_shown = screen.as_ref().is_none_or(|screen| screen(&stored.logged.event));
            match self
                .filter
                .as_ref()
                .filter(|_| is_shown)
                .map_or(Ok(is_shown), |filter| filter.passes(&stored.logged.event))
            {
                Ok(true) => page.add(stored, limit, MOST_BYTES),
                Ok(false) => tested += 1,
                Err(cause) if page.events.is_empty() => {
                    return Err(BusError::FilterFailed { position, cause });
                }
                Err(_) => page.is_full = true,
            }
            if page.is_full || tested == MOST_TESTED {
                (page.is_full, passed) = (true, position);
                break;
            }
        }
        first.map_or(Ok(()), |first| check_kept(store, &self.stream, first - 1))?;
        self.advance(page.events.first().map_or(passed, |stored| stored.position - 1));
        Ok(page)
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.topics.leave(self.key, &self.stream);
    }
}
