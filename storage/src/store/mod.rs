//! The log on disk, with all that follows from it.

mod applying;
mod archive;
mod backup;
mod checkpoints;
mod cleaning;
mod graph_names;
mod group;
mod history;
mod ids;
mod image;
mod loading;
mod ordered;
mod postings;
mod queue;
mod reading;
mod replica;
mod retention;
mod retractions;
mod sealing;
mod sequencer;
mod state;
mod watermarks;

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock, Weak};
use std::time::{Duration, SystemTime};

pub use applying::{CatalogChange, Listener};
pub use archive::{Archive, Segment};
use bdpl_event::Term;
use bdpl_tasks::supervisor::{self, Thread};
use bdpl_tasks::{Lock, Watch};
pub use checkpoints::FIRST_CHECKPOINT_ID;
use cleaning::Deletions;
use foldhash::HashSet;
pub use history::Moment;
pub use loading::GraphLoad;
pub use ordered::{Search, Subject};
use parking_lot::Mutex;
use queue::{Job, Queue};
pub use reading::Scan;
pub use replica::{AppliedIndex, Replica, SignalListener};
pub use retention::Retention;
use sequencer::{LocalSequencer, Sequencer};
use state::State;
pub use state::StreamState;
pub use watermarks::HOLDS;

use crate::disk::{Disk, remove_folder};
use crate::error::{Result, StoreError};
use crate::index::LongLists;
use crate::lock::{Reading, Shared};
use crate::statics::Statics;
use crate::{Position, Receipt, Vocabulary, WriteBatch};

#[derive(Clone, Copy, Debug)]
pub struct StoreOptions {
    /// New data is refused while fewer bytes are free. At most an eighth of the file system is reserved.
    pub disk_reserve: u64,
    pub streams: usize,
    /// The memory of the cache of static data.
    pub static_bytes: usize,
    /// A segment of the index is sealed after this many positions, or sooner if its events are large.
    pub segment_positions: u32,
    /// Goes on with what can be read of a damaged log, and builds the indexes anew.
    pub accepts_damage: bool,
}

impl Default for StoreOptions {
    fn default() -> Self {
        Self {
            disk_reserve: 256 << 20,
            streams: 10_000,
            static_bytes: 256 << 20,
            segment_positions: 200_000,
            accepts_damage: false,
        }
    }
}

/// One node's log. Any number of threads may read it, and submit write batches to its sequencer.
pub struct Store {
    disk: Disk,
    lists: LongLists,
    options: StoreOptions,
    identity: String,
    archive: OnceLock<Weak<dyn Archive>>,
    state: Shared<State>,
    /// Readers see the log up to here.
    end: AtomicU64,
    growth: Watch<()>,
    /// Why the last write failed, until one succeeds.
    failure: Mutex<Option<StoreError>>,
    /// Why a listener could not follow the catalog. Nothing more is submitted then.
    damage: OnceLock<StoreError>,
    listeners: Mutex<Vec<Arc<dyn Listener>>>,
    /// Held while a group is applied, and by whoever needs the log to stand still.
    applying: Lock,
    /// Held while anything is deleted.
    deletions: Mutex<Deletions>,
    /// Held while a segment is sealed or written, and while ids are deleted.
    sealing: Mutex<()>,
    /// Held while the files of checkpoints are changed or opened.
    checkpointing: Mutex<()>,
    /// The keys of the loads of static data that this node is doing.
    loading: Mutex<HashSet<u64>>,
    queue: Queue,
    sequencer: Arc<dyn Sequencer>,
    thread: Mutex<Option<Thread>>,
}

impl Store {
    /// Opens a single server's store, and creates the folder if need be. The store runs until it is [closed](Store::close).
    pub fn open(folder: &Path, options: StoreOptions) -> Result<Arc<Self>> {
        let disk = Disk::open(folder, options.accepts_damage)?;
        if AppliedIndex::on(&disk)?.is_some() {
            let detail = "this is the folder of a cluster's node: start it with --nats, or restore a backup of the cluster";
            return Err(StoreError::Misplaced(detail.to_owned()));
        }
        Self::start(disk, options, Arc::new(LocalSequencer))
    }

    /// Opens a folder that may be a node's, whose cluster is gone.
    pub fn open_any(folder: &Path, options: StoreOptions) -> Result<Arc<Self>> {
        Self::start(Disk::open(folder, options.accepts_damage)?, options, Arc::new(LocalSequencer))
    }

    fn start(disk: Disk, options: StoreOptions, sequencer: Arc<dyn Sequencer>) -> Result<Arc<Self>> {
        if options.accepts_damage {
            state::start_over(&disk)?;
        }
        let scratch = checkpoints::scratch_folder(disk.folder());
        remove_folder(&scratch)?;
        std::fs::create_dir(scratch)?;
        let state = State::recover(&disk, &options)?;
        let store = Arc::new(Self {
            identity: disk.identity()?,
            archive: OnceLock::new(),
            disk,
            lists: LongLists::new(),
            options,
            end: state.end.into(),
            state: Shared::new(state),
            growth: Watch::default(),
            failure: Mutex::default(),
            damage: OnceLock::new(),
            listeners: Mutex::default(),
            applying: Lock::default(),
            deletions: Mutex::default(),
            sealing: Mutex::default(),
            checkpointing: Mutex::default(),
            loading: Mutex::default(),
            queue: Queue::default(),
            sequencer: sequencer.clone(),
            thread: Mutex::default(),
        });
        let own = store.clone();
        let run = move || {
            supervisor::run_once("log", || sequencer.run(&own));
            own.queue.abandon();
        };
        *store.thread.lock() = Some(supervisor::spawn_once("log", run)?);
        Ok(store)
    }

    /// Whether other nodes write to this log too.
    pub fn is_replicated(&self) -> bool {
        self.sequencer.applied_index().is_some()
    }

    /// Writes what was submitted, and lets go of the files. All later calls fail.
    pub fn close(&self) {
        self.queue.close();
        let thread = self.thread.lock().take();
        if let Some(thread) = thread {
            thread.join();
        }
        // A segment that is not written is made again from the log at the next start.
        drop(self.finish_sealing());
        self.listeners.lock().clear();
        let _no_deletion = self.deletions.lock();
        let _no_checkpoint = self.checkpointing.lock();
        self.disk.close();
    }

    /// `done` is called on the sequencer's thread, once the batch is on disk and can be read, or has failed.
    pub fn submit(&self, mut batch: WriteBatch, done: impl FnOnce(Result<Receipt>) + Send + 'static) {
        // What a publisher sends does not depend on what its node knows.
        if !batch.is_unfenced && batch.shares_ids.is_none() {
            batch.conditions.extend(self.sequencer.fence());
        }
        let name_checks = self.name_checks(&batch);
        self.queue.push(Job::new(batch.only_if(name_checks), done));
    }

    /// Submits a batch, and waits for it.
    pub fn commit(&self, batch: WriteBatch) -> Result<Receipt> {
        let outcome = Arc::new(Watch::new(None));
        let slot = outcome.clone();
        self.submit(batch, move |receipt| slot.set(Some(receipt)));
        outcome.wait(Option::take)
    }

    /// Returns once this log has all that any node had acknowledged when this was called.
    pub fn read_barrier(&self) -> Result<()> {
        self.sequencer.read_barrier()
    }

    /// Why this log is not known to be up to date, if it is not.
    pub fn outage(&self) -> Option<StoreError> {
        self.damage.get().cloned().or_else(|| self.sequencer.outage())
    }

    /// When its folder was made, which no copy of the files keeps. It is `None` in a cluster, whose log has no one folder, and on a
    /// file system that does not tell.
    pub fn folder_created(&self) -> Option<SystemTime> {
        if self.is_replicated() { None } else { self.disk.created() }
    }

    /// The last position in the log, or 0.
    pub fn end(&self) -> Position {
        self.end.load(Ordering::Acquire)
    }

    /// Waits until the log goes past `position`, `is_called_off` after a [`Store::wake`], or the time is up.
    pub fn wait_past(&self, position: Position, timeout: Duration, is_called_off: impl Fn() -> bool) {
        self.growth.wait_until(timeout, |()| self.end() > position || is_called_off());
    }

    pub fn wake(&self) {
        self.growth.set(());
    }

    /// The bytes of a catalog entry, after the position that set it.
    pub(crate) fn catalog_entry(&self, key: &str) -> Option<(Position, Arc<[u8]>)> {
        self.state().catalog.get(key).cloned()
    }

    /// Visits the catalog entries whose keys begin with `prefix`, in the order of their keys. `visit` must not use the store.
    pub(crate) fn scan_catalog(&self, prefix: &str, mut visit: impl FnMut(&str, Position, &Arc<[u8]>)) {
        let state = self.state();
        let entries = state.catalog.range(prefix.to_owned()..);
        for (key, (position, value)) in entries.take_while(|(key, _)| key.starts_with(prefix)) {
            visit(key, *position, value);
        }
    }

    /// How many catalog entries have keys that begin with `prefix`, which ends at a key's first or second `/`.
    pub(crate) fn count_catalog(&self, prefix: &str) -> usize {
        debug_assert!(prefix.ends_with('/') && prefix.matches('/').count() <= 2);
        self.state().catalog_counts.get(prefix).copied().unwrap_or(0)
    }

    /// Whether the stream keeps any event.
    pub fn is_in_use(&self, stream: &Term) -> bool {
        self.state().is_in_use(stream)
    }

    /// Why so many more streams cannot be in use, if they cannot.
    pub fn lacks_room_for_streams(&self, more: usize) -> Option<StoreError> {
        let (state, most) = (self.state(), self.options.streams);
        (state.streams.len() + more > most && state.streams_in_use() + more > most)
            .then_some(StoreError::TooManyStreams(most))
    }

    pub fn stream(&self, stream: &Term) -> StreamState {
        self.state().streams.get(stream).cloned().unwrap_or_default()
    }

    /// Each that ever had an event.
    pub fn streams(&self) -> Vec<(Term, StreamState)> {
        self.state().streams.iter().map(|(stream, state)| (stream.clone(), state.clone())).collect()
    }

    pub fn vocabulary(&self, stream: &Term) -> Vocabulary {
        self.state().vocabularies.get(stream).cloned().unwrap_or_default()
    }

    /// Whether a static graph with this name has ever had a triple.
    pub fn knows_graph(&self, name: &Term) -> bool {
        self.statics().first_position(name).is_some()
    }

    /// How many triples a static graph has now. `None` is the graph with no name.
    pub fn graph_size(&self, graph: &Option<Term>) -> u64 {
        self.statics().size_of(graph)
    }

    fn statics(&self) -> Arc<Statics> {
        self.state().statics.clone()
    }

    /// Why new data would be refused now, if it would.
    pub fn health_error(&self) -> Option<StoreError> {
        self.check_space(true, 0).err().or_else(|| self.failure.lock().clone()).or_else(|| self.outage())
    }

    /// Whether its own disk has refused a write, and has not taken one since.
    pub fn has_failed(&self) -> bool {
        self.failure.lock().is_some()
    }

    /// The bytes that it takes, and those that are free.
    pub fn disk_use(&self) -> Result<(u64, u64)> {
        Ok((self.disk.size()?, self.disk.space()?.0))
    }

    /// What only keeps the books may use most of the reserve, so that results are still committed and data can be deleted.
    fn check_space(&self, is_new_data: bool, bytes: usize) -> Result<()> {
        self.check_space_with(if is_new_data { 1 } else { 8 }, bytes)
    }

    /// The bytes must leave one part in so many of the reserve.
    fn check_space_with(&self, parts: u64, bytes: usize) -> Result<()> {
        let (free, total) = self.disk.space()?;
        let reserve = self.options.disk_reserve.min(total / 8) / parts;
        if free < reserve + bytes as u64 { Err(StoreError::Full { free, reserve }) } else { Ok(()) }
    }

    fn reserve(&self) -> Result<u64> {
        Ok(self.options.disk_reserve.min(self.disk.space()?.1 / 8))
    }

    fn fail(&self, error: &StoreError) {
        tracing::error!(%error, "the log takes no writes for now");
        *self.failure.lock() = Some(error.clone());
    }

    fn state(&self) -> Reading<'_, State> {
        self.state.read()
    }

    /// The end moves under the same lock, so that every position that the state tells of can be read.
    fn change_state<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.write();
        let outcome = change(state);
        self.end.store(state.end, Ordering::Release);
        outcome
    }
}
