//! Every node knows every worker, from the catalog, and has a handle on each. A worker shows its progress there, and takes requests.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bdpl_event::Term;
use bdpl_storage::{CatalogChange, Listener, Position, Store, StoreError};
use bdpl_tasks::Watch;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::placement::{Placement, WorkerId};
use crate::report::Report;
use crate::tables::{MOVES, QUERIES, WORKERS, WorkerRecord, placement_of};

/// Why a worker or a repair stands still, while it tries another store again.
pub(crate) type Stall = Arc<Mutex<Option<String>>>;

pub(crate) struct Registry {
    handles: Mutex<BTreeMap<WorkerId, Arc<WorkerHandle>>>,
    /// The position of the last change to any query or placement, or a later one.
    last_query_change: Mutex<Position>,
    /// Whether the status of any worker has changed since the other nodes were told.
    pub has_news: Arc<Watch<bool>>,
}

/// One life of a worker. When the worker is retired, or begins again, it gets a new handle.
pub(crate) struct WorkerHandle {
    pub id: WorkerId,
    pub placement: Placement,
    /// The position of the catalog entry that says so, if there is one.
    pub since: Option<Position>,
    pub is_retired: bool,
    pub stall: Stall,
    status: Watch<WorkerStatus>,
    inbox: Mutex<Inbox>,
    has_news: Arc<Watch<bool>>,
}

/// For a worker on another node, this is what that node has last said.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct WorkerStatus {
    /// All that the worker derives from the log up to here is committed.
    pub progress: Position,
    /// The worker will not need the log up to here again, not even after a crash.
    pub safe: Position,
    /// The worker had no query when it had come to this position.
    pub empty_at: Option<Position>,
    /// If it holds too many results for its historic parts, because it is far behind: the owners of its queries.
    pub congested_by: BTreeSet<Option<Arc<str>>>,
    /// The state of each user's queries.
    pub states: BTreeMap<Arc<str>, UserState>,
    /// Why the worker stands still with its state kept, if it does.
    pub pause: Option<String>,
    /// The streams whose events it needs, if it is known to need no others.
    pub streams: Option<Vec<Term>>,
    pub paused_queries: usize,
    pub suspended_queries: usize,
    /// Whether it runs in this process.
    #[serde(skip)]
    pub is_here: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct UserState {
    pub bytes: u64,
    /// The number of the queries that have any.
    pub queries: u64,
}

/// What a node tells the others of a worker that it runs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WorkerNews {
    id: WorkerId,
    since: Option<Position>,
    status: WorkerStatus,
    stall: Option<String>,
}

#[derive(Default)]
pub(crate) struct Inbox {
    pub questions: Vec<Question>,
    /// Whether one of its repairs has done a round.
    pub has_round_ended: bool,
}

/// Asks for a report on each of these queries.
pub(crate) struct Question {
    pub ids: Vec<String>,
    pub reply: Arc<Watch<Option<Vec<Report>>>>,
}

impl Registry {
    pub fn load(store: &Store) -> Result<Arc<Self>, StoreError> {
        store.listen(|| {
            let registry = Self {
                handles: Mutex::default(),
                last_query_change: store.end().into(),
                has_news: Arc::default(),
            };
            if WORKERS.position(store, &WorkerId::UNSHARDED).is_none() {
                let record = WorkerRecord {
                    placement: Placement::default(),
                    is_retired: !has_unsharded_worker(store)?,
                    start: None,
                };
                registry.insert(record, None, 0);
            }
            for (_, row) in WORKERS.rows(store)? {
                registry.insert(row.value, Some(row.position), 0);
            }
            Ok(Arc::new(registry))
        })
    }

    pub fn get(&self, id: WorkerId) -> Option<Arc<WorkerHandle>> {
        self.handles.lock().get(&id).cloned()
    }

    pub fn all(&self) -> Vec<Arc<WorkerHandle>> {
        self.handles.lock().values().cloned().collect()
    }

    pub fn active(&self) -> Vec<Arc<WorkerHandle>> {
        self.handles.lock().values().filter(|handle| !handle.is_retired).cloned().collect()
    }

    pub fn last_query_change(&self) -> Position {
        *self.last_query_change.lock()
    }

    /// The state of a user's queries in all workers.
    pub fn state_of(&self, user: &str) -> UserState {
        let states = self
            .active()
            .into_iter()
            .filter_map(|handle| handle.status(|status| status.states.get(user).copied()));
        states.fold(UserState::default(), |sum, more| UserState {
            bytes: sum.bytes + more.bytes,
            queries: sum.queries + more.queries,
        })
    }

    /// The workers that have no query, and for which the log has none further on.
    pub fn idle(&self) -> Vec<Arc<WorkerHandle>> {
        let last_change = self.last_query_change();
        let mut idle = self.active();
        idle.retain(|handle| handle.status(|status| status.empty_at) >= Some(last_change));
        idle
    }

    /// News comes by the journal, and so after the commits and the checkpoints that it tells of.
    pub fn hear(&self, news: WorkerNews) {
        let Some(handle) = self.get(news.id) else { return };
        if handle.since != news.since || handle.status(|status| status.is_here) {
            return;
        }
        *handle.stall.lock() = news.stall;
        handle.status.update(|status| {
            let progress = status.progress.max(news.status.progress);
            let safe = status.safe.max(news.status.safe);
            *status = WorkerStatus { progress, safe, ..news.status };
        });
    }

    /// The worker derives nothing from the log up to `progress`.
    fn insert(&self, record: WorkerRecord, since: Option<Position>, progress: Position) {
        let handle = WorkerHandle {
            id: record.placement.worker(),
            placement: record.placement,
            since,
            is_retired: record.is_retired,
            stall: Stall::default(),
            status: Watch::new(WorkerStatus { progress, safe: progress, ..WorkerStatus::default() }),
            inbox: Mutex::default(),
            has_news: self.has_news.clone(),
        };
        self.handles.lock().insert(handle.id, Arc::new(handle));
    }
}

/// Version 0.1.0 made no catalog entry for that worker.
fn has_unsharded_worker(store: &Store) -> Result<bool, StoreError> {
    if store.has_checkpoint(WorkerId::UNSHARDED.0)? {
        return Ok(true);
    }
    for (id, row) in QUERIES.rows(store)? {
        if placement_of(store, &id, &row.value)?.is_empty() {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Listener for Registry {
    fn catalog_changed(&self, changes: &[CatalogChange<'_>]) -> Result<(), StoreError> {
        for change in changes {
            if let Some((id, Some(record))) = WORKERS.read(change)? {
                if self.get(id).is_none_or(|known| known.since < Some(change.position)) {
                    let start = record.start.unwrap_or(change.position);
                    self.insert(record, Some(change.position), start);
                }
            } else if QUERIES.key_in(change)?.is_some() || MOVES.key_in(change)?.is_some() {
                *self.last_query_change.lock() = change.position;
            }
        }
        Ok(())
    }
}

impl WorkerHandle {
    pub fn status<T>(&self, read: impl FnOnce(&WorkerStatus) -> T) -> T {
        self.status.read(read)
    }

    /// This is called for each batch, so it copies nothing.
    pub fn set_progress(&self, progress: Position) {
        if self.status.update(|status| std::mem::replace(&mut status.progress, progress) != progress) {
            self.has_news.set(true);
        }
    }

    pub fn update_status(&self, change: impl FnOnce(&mut WorkerStatus)) {
        let has_changed = self.status.update(|status| {
            let before = status.clone();
            change(status);
            *status != before
        });
        if has_changed {
            self.has_news.set(true);
        }
    }

    pub fn progress(&self) -> Position {
        self.status(|status| status.progress)
    }

    pub fn stalled(&self) -> Option<String> {
        self.stall.lock().clone()
    }

    pub fn pause(&self) -> Option<String> {
        self.status(|status| status.pause.clone())
    }

    pub fn wait_for(&self, position: Position, timeout: Duration) {
        self.status.wait_until(timeout, |status| status.progress >= position);
    }

    /// Waits until the worker runs on this node and has come to `position`, or the time is up. Says whether it runs here.
    pub fn wait_until_here_at(&self, position: Position, timeout: Duration) -> bool {
        self.status.wait_until(timeout, |status| {
            status.is_here && (status.progress >= position || status.pause.is_some())
        });
        self.status(|status| status.is_here)
    }

    pub fn news(&self) -> WorkerNews {
        WorkerNews { id: self.id, since: self.since, status: self.status.get(), stall: self.stalled() }
    }

    /// The worker looks at its inbox once the store has been woken.
    pub fn post(&self, store: &Store, change: impl FnOnce(&mut Inbox)) {
        change(&mut self.inbox.lock());
        store.wake();
    }

    pub fn has_mail(&self) -> bool {
        let inbox = self.inbox.lock();
        inbox.has_round_ended || !inbox.questions.is_empty()
    }

    pub fn take_inbox(&self) -> Inbox {
        std::mem::take(&mut self.inbox.lock())
    }
}
