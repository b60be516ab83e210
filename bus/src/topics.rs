//! Follows the log's end, and wakes just those subscribers that a new event may be for.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use bdpl_event::Term;
use bdpl_storage::{Position, Store};
use bdpl_tasks::supervisor;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use tokio::sync::watch;

use crate::error::Result;
use crate::selection::{Filter, Filters, Selection};

pub struct Topics {
    pub(crate) store: Arc<Store>,
    filters: Box<dyn Filters>,
    listeners: Mutex<Listeners>,
    last_key: AtomicU64,
    is_stopped: AtomicBool,
    pub(crate) overtaken_connections: AtomicU64,
}

#[derive(Default)]
struct Listeners {
    /// The log has been looked at up to here.
    done: Position,
    /// The feeds of one stream that have no filter in the index share a channel.
    of_stream: HashMap<Term, watch::Sender<()>>,
    of_many: HashMap<u64, (Selection, watch::Sender<()>)>,
    filtered: HashMap<u64, Filtered>,
}

struct Filtered {
    stream: Term,
    /// Up to `done`, the filter can pass only at these positions. When there are too many, the last one grows.
    hints: VecDeque<Range<Position>>,
    wake: watch::Sender<()>,
}

pub(crate) struct Registration {
    pub key: u64,
    pub filter: Option<Arc<dyn Filter>>,
    pub woken: watch::Receiver<()>,
}

const MOST_HINTS: usize = 64;

impl Topics {
    /// Starts a thread, which runs until [`Topics::stop`].
    pub fn start(store: Arc<Store>, filters: Box<dyn Filters>) -> std::io::Result<Arc<Self>> {
        let listeners = Listeners { done: store.end(), ..Listeners::default() }.into();
        let topics = Arc::new(Self {
            store,
            filters,
            listeners,
            last_key: 0.into(),
            is_stopped: false.into(),
            overtaken_connections: 0.into(),
        });
        let own = topics.clone();
        supervisor::spawn("topics", move || own.follow())?;
        Ok(topics)
    }

    /// How often retention has overtaken the client of a live connection.
    pub fn overtaken_connections(&self) -> u64 {
        self.overtaken_connections.load(Ordering::Relaxed)
    }

    /// Ends every [`Feed`](crate::Feed).
    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
        let listeners = &mut *self.listeners.lock();
        listeners.of_stream.clear();
        listeners.of_many.clear();
        // The hints stay, so that each feed can still tell how far it has come.
        for listener in listeners.filtered.values_mut() {
            listener.wake = watch::channel(()).0;
        }
        self.store.wake();
    }

    /// Makes every [`Feed`](crate::Feed) that waits for a permission ask its authorizer again.
    pub fn wake_all(&self) {
        let listeners = self.listeners.lock();
        let filtered = listeners.filtered.values().map(|listener| &listener.wake);
        for wake in listeners.of_stream.values().chain(filtered) {
            wake.send_replace(());
        }
    }

    /// Registers a feed, and adds its filter to the index. A `filter` needs a selection of one stream.
    pub(crate) fn register(&self, selection: &Selection, filter: Option<&str>) -> Result<Registration> {
        let key = self.last_key.fetch_add(1, Ordering::Relaxed);
        let filter = filter.map(|text| self.filters.add(key, text)).transpose()?;
        let listeners = &mut *self.listeners.lock();
        let (wake, mut woken) = watch::channel(());
        match selection {
            _ if self.is_stopped.load(Ordering::Acquire) => {}
            Selection::Many(_) => {
                listeners.of_many.insert(key, (selection.clone(), wake));
            }
            Selection::One(stream) if filter.is_some() => {
                // The thread may be in the middle of entries for which it did not know this filter.
                let hints = std::iter::once(0..self.store.end() + 1).collect();
                listeners.filtered.insert(key, Filtered { stream: stream.clone(), hints, wake });
            }
            Selection::One(stream) => {
                woken = listeners.of_stream.entry(stream.clone()).or_insert(wake).subscribe();
            }
        }
        Ok(Registration { key, filter, woken })
    }

    /// The ranges in which a feed must look for its events after `cursor`, and the position up to which that holds.
    pub(crate) fn ranges(&self, key: u64, cursor: Position) -> (Vec<Range<Position>>, Position) {
        let listeners = &mut *self.listeners.lock();
        let end = self.store.end();
        let Some(Filtered { hints, .. }) = listeners.filtered.get_mut(&key) else {
            return (std::iter::once(cursor + 1..end + 1).collect(), end);
        };
        while hints.pop_front_if(|hint| hint.end <= cursor + 1).is_some() {}
        let unindexed = listeners.done + 1..end + 1;
        let mut ranges = Vec::new();
        let mut from = cursor + 1;
        for hint in hints.iter().chain([&unindexed]) {
            let range = hint.start.max(from)..hint.end;
            from = from.max(hint.end);
            if !range.is_empty() {
                ranges.push(range);
            }
        }
        (ranges, end)
    }

    /// The feed must still have its receiver when it calls this.
    pub(crate) fn unregister(&self, key: u64, selection: &Selection) {
        self.filters.remove(key);
        let listeners = &mut *self.listeners.lock();
        listeners.of_many.remove(&key);
        if listeners.filtered.remove(&key).is_none()
            && let Some(stream) = selection.one()
            && listeners.of_stream.get(stream).is_some_and(|wake| wake.receiver_count() == 1)
        {
            listeners.of_stream.remove(stream);
        }
    }

    fn follow(&self) {
        let is_stopped = || self.is_stopped.load(Ordering::Acquire);
        while !is_stopped() {
            let done = self.listeners.lock().done;
            self.store.wait_past(done, Duration::from_secs(60), is_stopped);
            let end = self.store.end();
            match self.store.entries(done, end) {
                Ok(entries) if !entries.is_empty() => {
                    let announce = || {
                        for chunk in entries.chunks(16) {
                            self.announce(chunk);
                        }
                    };
                    // These entries would only cause the same panic again.
                    if supervisor::attempt("topics", announce).is_none() {
                        self.announce_unknown(done + 1..end + 1);
                    }
                }
                // Each feed reads for itself, and meets the error.
                _ if end > done => self.announce_unknown(done + 1..end + 1),
                _ => {}
            }
        }
    }

    fn announce(&self, entries: &[Arc<bdpl_storage::Entry>]) {
        let Listeners { done, of_stream, of_many, filtered } = &mut *self.listeners.lock();
        let mut streams = HashSet::default();
        for (position, logged) in entries.iter().flat_map(|entry| entry.events()) {
            let event = &logged.event;
            streams.insert(event.stream());
            if filtered.is_empty() {
                continue;
            }
            if logged.is_retraction {
                // Whether it is wanted depends on the event that it withdraws.
                for listener in filtered.values_mut().filter(|listener| listener.stream == *event.stream()) {
                    listener.hint(position..position + 1);
                }
                continue;
            }
            self.filters.candidates(event, &mut |key| {
                if let Some(listener) = filtered.get_mut(&key)
                    && listener.stream == *event.stream()
                {
                    listener.hint(position..position + 1);
                }
            });
        }
        *done = entries.last().map_or(*done, |entry| entry.last());
        for (selection, wake) in of_many.values() {
            if streams.iter().any(|stream| selection.covers(stream)) {
                wake.send_replace(());
            }
        }
        for stream in streams {
            if let Some(wake) = of_stream.get(stream) {
                wake.send_replace(());
            }
        }
    }

    fn announce_unknown(&self, positions: Range<Position>) {
        let listeners = &mut *self.listeners.lock();
        for listener in listeners.filtered.values_mut() {
            listener.hint(positions.clone());
        }
        for wake in listeners.of_stream.values().chain(listeners.of_many.values().map(|(_, wake)| wake)) {
            wake.send_replace(());
        }
        listeners.done = positions.end - 1;
    }
}

impl Filtered {
    fn hint(&mut self, positions: Range<Position>) {
        let is_full = self.hints.len() == MOST_HINTS;
        match self.hints.back_mut() {
            Some(last) if is_full || last.end >= positions.start => last.end = last.end.max(positions.end),
            _ => self.hints.push_back(positions),
        }
        self.wake.send_replace(());
    }
}
