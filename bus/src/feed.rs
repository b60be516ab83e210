//! A subscriber's cursor on the log.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bdpl_event::Term;
use bdpl_storage::{Position, Scan, StoreError, Stored};
use bdpl_tasks::{Instant, supervisor};
use tokio::sync::watch;

use crate::error::{BusError, Cause, Result};
use crate::page::{Page, Screen, check_kept};
use crate::selection::{Filter, Selection};
use crate::topics::{Registration, Topics};

/// One read ends when its filter has turned down this many events, or after the time slice, so that others get the thread.
const MOST_TESTED: usize = 5000;
const TIME_SLICE: Duration = Duration::from_millis(100);

/// Decides what a subscriber may read. A feed asks again for each page.
pub trait Authorizer: Send + Sync {
    /// Gives the position up to which the stream is closed to the subscriber, or the reason why all of it is.
    fn check(&self, stream: &Term) -> Result<Position, Cause>;

    /// Gives a test if the subscriber follows one stream, and may see only some of its events.
    fn screen(&self) -> Option<Screen>;

    /// Whether the subscriber's callback must be kept from the partitions.
    fn is_restricted(&self) -> bool;
}

/// A cursor on some streams, which can wait for their next events.
///
/// A feed of one stream stands still while that stream is closed to it, or once retention has passed it. In a feed of many, one stream
/// must not hold up the others, so the feed passes over closed streams and records what it has lost.
pub struct Feed {
    pub(crate) topics: Arc<Topics>,
    key: u64,
    pub selection: Selection,
    pub(crate) filter: Option<Arc<dyn Filter>>,
    /// Whether it gives retractions. With a filter, it gives those whose events pass.
    pub has_retractions: bool,
    authorizer: Arc<dyn Authorizer>,
    cursor: AtomicU64,
    /// The highest start offset that the feed has passed over, or 0.
    lost: AtomicU64,
    woken: watch::Receiver<()>,
}

/// The most that one page may have.
#[derive(Clone, Copy)]
pub(crate) struct Bounds {
    pub events: usize,
    pub bytes: usize,
    pub last: Position,
}

impl Bounds {
    pub fn of(events: usize) -> Self {
        Self { events, bytes: 1 << 20, last: Position::MAX }
    }
}

impl Feed {
    /// Follows the streams after a position, or with `None` from now on. A `filter` needs a selection of one stream.
    pub fn open(
        topics: &Arc<Topics>,
        selection: Selection,
        after: Option<Position>,
        filter: Option<&str>,
        authorizer: Arc<dyn Authorizer>,
    ) -> Result<Self> {
        let end = topics.store.end();
        let position = after.unwrap_or(end);
        if position > end {
            return Err(BusError::UnknownPosition { position, end });
        }
        let Registration { key, filter, woken } = topics.register(&selection, filter)?;
        let topics = topics.clone();
        Ok(Self {
            topics,
            key,
            selection,
            filter,
            has_retractions: true,
            authorizer,
            cursor: position.into(),
            lost: 0.into(),
            woken,
        })
    }

    /// No event up to this position is left to give.
    pub fn cursor(&self) -> Position {
        self.cursor.load(Ordering::Acquire)
    }

    pub fn advance(&self, position: Position) {
        self.cursor.fetch_max(position, Ordering::AcqRel);
    }

    pub(crate) fn lost_before(&self) -> Option<Position> {
        match self.lost.load(Ordering::Acquire) {
            0 => None,
            start_offset => Some(start_offset),
        }
    }

    /// Counts the streams' events after the cursor, whether or not they pass the filter. Gives `None` if the subscriber may not know.
    pub fn lag(&self) -> Result<Option<u64>> {
        let store = &self.topics.store;
        let Some(stream) = self.selection.one() else {
            let mut lag = 0;
            for (stream, from) in self.open_streams(self.cursor()) {
                lag += store.count(&stream, from)?;
            }
            return Ok(Some(lag));
        };
        if self.authorize().is_err() || self.authorizer.screen().is_some() {
            return Ok(None);
        }
        Ok(Some(store.count(stream, self.next_candidate())?))
    }

    /// Moves the cursor past what is closed to the subscriber, and fails if the whole stream is.
    pub fn authorize(&self) -> Result<()> {
        if let Some(stream) = self.selection.one() {
            self.advance(self.authorizer.check(stream).map_err(BusError::Refused)?);
        }
        Ok(())
    }

    /// Whether the subscriber may still have an event that was read a while ago.
    pub fn still_shows(&self, stored: &Stored) -> bool {
        let event = &stored.logged.event;
        self.authorizer.check(event.stream()).is_ok_and(|closed| closed < stored.position)
            && self.authorizer.screen().is_none_or(|screen| screen(event))
    }

    /// Returns at once if the topics are stopped.
    pub async fn wait_until_authorized(&self) {
        let mut woken = self.woken.clone();
        woken.mark_unchanged();
        while self.authorize().is_err() && woken.changed().await.is_ok() {}
    }

    /// Fails if retention has passed the cursor.
    pub fn check_kept(&self) -> Result<()> {
        let Some(stream) = self.selection.one() else { return Ok(()) };
        check_kept(&self.topics.store, stream, self.cursor())
    }

    /// The highest start offset that lies ahead of the cursor, in any stream that is open to the subscriber.
    pub(crate) fn overtaken_by(&self) -> Option<Position> {
        let streams = match self.selection.one() {
            Some(stream) => {
                let closed = self.authorizer.check(stream).ok()?;
                vec![(stream.clone(), self.cursor().max(closed) + 1)]
            }
            None => self.open_streams(self.cursor()),
        };
        let start_offsets = streams.into_iter().filter_map(|(stream, next)| {
            let start_offset = self.topics.store.stream(&stream).start_offset();
            (next < start_offset).then_some(start_offset)
        });
        start_offsets.max()
    }

    /// Counts and logs the loss of a live connection, which has no stored subscription to show it.
    pub fn report_if_overtaken(&self, error: &BusError) {
        let BusError::Gone { after, earliest } = error else { return };
        self.topics.overtaken_connections.fetch_add(1, Ordering::Relaxed);
        tracing::warn!(
            stream = self.selection.one().map(Term::text),
            after,
            lost_before = earliest,
            "retention took events before a live subscriber got them"
        );
    }

    /// Gives up to `limit` of the next events, which stay until the cursor is [advanced](Feed::advance) past them.
    /// With `waits`, this waits for an event, and fails once the topics are stopped.
    pub async fn peek(self: &Arc<Self>, limit: usize, waits: bool) -> Result<Page> {
        let mut woken = self.woken.clone();
        loop {
            woken.mark_unchanged();
            let feed = self.clone();
            let read = move || supervisor::contain(|| feed.read(Bounds::of(limit)));
            let page = tokio::task::spawn_blocking(read).await.ok().flatten().ok_or(StoreError::Closed)??;
            if !page.events.is_empty() || !(waits || page.is_full) {
                return Ok(page);
            }
            if !page.is_full {
                woken.changed().await.map_err(|_| StoreError::Closed)?;
            }
        }
    }

    /// Moves the cursor past the events that the index rules out for the filter.
    pub fn skip_ruled_out(&self) {
        if self.authorize().is_ok() && self.authorizer.screen().is_none() {
            self.advance(self.next_candidate() - 1);
        }
    }

    /// The first position after the cursor that the index does not rule out.
    fn next_candidate(&self) -> Position {
        let (ranges, end) = self.topics.ranges(self.key, self.cursor());
        ranges.first().map_or(end + 1, |range| range.start)
    }

    /// Moves the cursor on until an event passes the filter, or the cursor is at `start_offset`. This may block.
    pub(crate) fn skip_unwanted(&self, start_offset: Position) {
        let deadline = Instant::now() + 10 * TIME_SLICE;
        self.skip_ruled_out();
        while self.filter.is_some()
            && self.cursor() + 1 < start_offset
            && Instant::now() < deadline
            && self.read(Bounds::of(1)).is_ok_and(|page| page.is_full && page.events.is_empty())
        {}
    }

    /// Reads the next page, and moves the cursor past the unwanted events before it. This may block.
    pub(crate) fn read(&self, bounds: Bounds) -> Result<Page> {
        let (page, skipped) = self.read_after(0, bounds)?;
        self.advance(skipped);
        Ok(page)
    }

    /// Reads the next page after both `after` and the cursor, which stays where it is.
    /// Also gives the last position before the page, up to which no event was wanted.
    pub(crate) fn read_after(&self, after: Position, bounds: Bounds) -> Result<(Page, Position)> {
        let store = &self.topics.store;
        let cursor = self.cursor();
        let (mut ranges, end) = self.topics.ranges(self.key, cursor);
        let after = after.max(cursor);
        let end = end.min(bounds.last);
        // The authorizer is asked after the end is known, so that nothing is given that came after a revocation was answered.
        // Start offsets are looked at after reading, since they may rise meanwhile.
        let (page, stopped_at) = match self.selection.one() {
            Some(stream) => {
                let closed = self.authorizer.check(stream).map_err(BusError::Refused)?;
                for range in &mut ranges {
                    *range = range.start.max(after.max(closed) + 1)..range.end.min(end + 1);
                }
                ranges.retain(|range| !range.is_empty());
                let events = ranges.iter().flat_map(|range| store.scan(Scan::new(stream, range.clone())));
                let found = self.fill_page(events, bounds)?;
                if let Some(first) = ranges.first() {
                    check_kept(store, stream, first.start - 1)?;
                }
                found
            }
            None => {
                let mut streams = self.open_streams(after);
                streams.retain(|(_, from)| *from <= end);
                let found = self.fill_page(store.scan_all(streams.clone(), end), bounds)?;
                for (stream, from) in streams {
                    let start_offset = store.stream(&stream).start_offset();
                    if from < start_offset {
                        self.lost.fetch_max(start_offset, Ordering::AcqRel);
                    }
                }
                found
            }
        };
        let skipped = match page.events.first() {
            Some(first) => first.position - 1,
            None => stopped_at.unwrap_or(end),
        };
        Ok((page, skipped))
    }

    /// The selected streams that may have events for the subscriber after `cursor`, each with the first position at which it may.
    fn open_streams(&self, cursor: Position) -> Vec<(Term, Position)> {
        let mut open = Vec::new();
        for stream in self.topics.store.streams_after(cursor) {
            if self.selection.covers(&stream)
                && let Ok(closed) = self.authorizer.check(&stream)
            {
                open.push((stream, cursor.max(closed) + 1));
            }
        }
        open
    }

    /// The event that a retraction withdraws, if that is kept and the subscriber may see it. This may block.
    pub fn retracted_by(&self, retraction: &Stored) -> Result<Option<Stored>> {
        let Some(id) = retraction.logged.retracts() else { return Ok(None) };
        let target = self.topics.store.event_with(id, retraction.logged.event.stream())?;
        Ok(target.filter(|target| self.still_shows(target)))
    }

    /// The latest event that stands and passes the filter, among the last `count` of the feed's one stream. This may block.
    pub fn latest(&self, count: u64) -> Result<Option<Stored>> {
        let Some(stream) = self.selection.one() else { return Ok(None) };
        let store = &self.topics.store;
        let mut latest = None;
        for stored in
            store.scan(Scan::new(stream, store.position_before_last(stream, count)? + 1..store.end() + 1))
        {
            let stored = stored?;
            let passes = |filter: &Arc<dyn Filter>| filter.passes(&stored.logged.event).unwrap_or(false);
            if !stored.logged.is_retraction
                && self.still_shows(&stored)
                && self.filter.as_ref().is_none_or(passes)
                && !store.is_retracted(&stored.logged, stored.position, store.end() + 1)?
            {
                latest = Some(stored);
            }
        }
        Ok(latest)
    }

    /// Whether the event that a retraction withdraws has passed the filter. If retention has taken that, it may have.
    fn passes_retracted(&self, filter: &dyn Filter, retraction: &Stored) -> Result<bool> {
        let stream = retraction.logged.event.stream();
        let Some(id) = retraction.logged.retracts() else { return Ok(false) };
        Ok(match self.topics.store.event_with(id, stream)? {
            // The filter must tell nothing of an event that is closed to the subscriber.
            Some(target) if self.still_shows(&target) => filter.passes(&target.logged.event).unwrap_or(false),
            Some(_) => false,
            None => true,
        })
    }

    /// Also gives the last position that was looked at, if the page ends before the events do.
    fn fill_page(
        &self,
        events: impl Iterator<Item = Result<Stored, StoreError>>,
        bounds: Bounds,
    ) -> Result<(Page, Option<Position>)> {
        let screen = self.authorizer.screen();
        let began = Instant::now();
        let mut page = Page::default();
        let mut tested = 0;
        for stored in events {
            let stored = stored?;
            let position = stored.position;
            let event = &stored.logged.event;
            let is_shown = (self.has_retractions || !stored.logged.is_retraction)
                && screen.as_ref().is_none_or(|screen| screen(event));
            let is_wanted = match &self.filter {
                Some(filter) if is_shown && stored.logged.is_retraction => {
                    Ok(self.passes_retracted(&**filter, &stored)?)
                }
                Some(filter) if is_shown => filter.passes(event),
                _ => Ok(is_shown),
            };
            match is_wanted {
                Ok(true) => page.add(stored, bounds.events, bounds.bytes),
                Ok(false) => tested += 1,
                Err(cause) if page.events.is_empty() => {
                    return Err(BusError::FilterFailed { position, cause });
                }
                Err(_) => page.is_full = true,
            }
            if page.is_full
                || tested == MOST_TESTED
                || (self.filter.is_some() && began.elapsed() > TIME_SLICE)
            {
                page.is_full = true;
                return Ok((page, Some(position)));
            }
        }
        Ok((page, None))
    }
}

impl Drop for Feed {
    fn drop(&mut self) {
        self.topics.unregister(self.key, &self.selection);
    }
}
