//! Runs the standing queries.
//!
//! A *lane* is a cursor on the log and an engine. All live queries share the main lane, so that each sees what another
//! derives at once, just as in `bdpl run`. A query that must first go over stored events does so in a lane of its own,
//! and is taken into the main one when it has caught up. The main lane waits for that only if it is a replacement whose
//! refill is short, or whose results another query reads.
//!
//! A lane commits its results together with its cursor. After a crash it goes on from the snapshot, in silence up to that
//! cursor. The engine is a pure function of the log, so no result is missed or doubled.

mod catch_up;
mod definition;
mod lane;
mod main_lane;
mod replay;
mod snapshot;
mod trial;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::mpsc::{Sender, channel};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use bdpl_engine::QueryStats;
use bdpl_sparql::Cancellation;
use bdpl_storage::{Position, Store, StoreError};
pub use definition::{Definition, Origin, QUERIES, Registered};
use main_lane::MainLane;
use serde::{Deserialize, Serialize};
pub use trial::try_out;

use super::{Code, Problem, Settings, lock};

pub struct Dispatcher {
    shared: Arc<Shared>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

/// What the lanes have in common, and tell the rest of the server.
pub struct Shared {
    store: Arc<Store>,
    settings: Arc<Settings>,
    stop: Cancellation,
    /// All that the main lane derives from the log up to here is committed.
    progress: (Mutex<Position>, Condvar),
    /// No lane will need the log up to here again, not even after a crash.
    safe: AtomicU64,
    /// Why a lane stands still, while it tries again.
    trouble: Mutex<Option<String>>,
    /// Whether the main lane holds too many results for its historic parts, because it is far behind.
    is_congested: AtomicBool,
    mail: Mutex<Vec<Letter>>,
}

/// For the main lane.
enum Letter {
    Report(Vec<String>, Sender<Vec<Report>>),
    /// The thread of the query that was registered at this position has ended, with its lane if that has caught up.
    Arrived(Position, Option<Box<catch_up::Runner>>),
}

/// How a query stands.
#[derive(Clone, Debug, Default)]
pub struct Report {
    pub stats: Option<QueryStats>,
    is_catching_up: bool,
    /// Positions that its lane has not come to.
    pub lag: u64,
    pub left_out: LeftOut,
}

/// Results that were cut or not valid, with what was said of the last.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LeftOut {
    pub count: u64,
    last: Option<String>,
}

/// How long a request waits for the main lane, which may be in the middle of a slow event.
const PATIENCE: Duration = Duration::from_secs(1);

impl Dispatcher {
    pub fn start(store: Arc<Store>, settings: Arc<Settings>) -> Result<Self, Problem> {
        let (stop, progress, safe, trouble, is_congested, mail) = Default::default();
        let shared = Arc::new(Shared { store, settings, stop, progress, safe, trouble, is_congested, mail });
        let (lane, own) = (MainLane::recover(shared.clone())?, shared.clone());
        let thread = spawn("queries", move || {
            let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| lane.run()));
            let cause = outcome.map_or(Some("of a fault in this program".to_owned()), |outcome| {
                outcome.err().map(|problem| problem.detail)
            });
            if let Some(cause) = cause.filter(|_| own.stop.check().is_ok()) {
                tracing::error!(cause, "the standing queries have stopped");
                *lock(&own.trouble) = Some(cause);
            }
        })?;
        Ok(Self { shared, thread: Some(thread).into() })
    }

    /// Commits, and saves a snapshot.
    pub fn stop(&self) {
        self.shared.stop.cancel();
        self.shared.store.wake();
        if let Some(thread) = lock(&self.thread).take() {
            let _ = thread.join();
        }
    }

    pub fn shared(&self) -> Arc<Shared> {
        self.shared.clone()
    }

    pub fn trouble(&self) -> Option<Problem> {
        let cause = lock(&self.shared.trouble).clone()?;
        Some(Problem::new(Code::Unavailable, format!("the standing queries stand still, because {cause}")))
    }

    pub fn lag(&self) -> u64 {
        self.shared.store.end().saturating_sub(self.shared.progress())
    }

    /// Whether more events may be published.
    pub fn check_room(&self) -> Result<(), Problem> {
        if self.shared.is_congested.load(Ordering::Relaxed) {
            return Err(Problem::new(
                Code::Busy,
                "the standing queries are too far behind: try again shortly",
            ));
        }
        Ok(())
    }

    /// One for each id. They count all that is logged by now, unless the lane is far behind.
    pub fn reports(&self, ids: Vec<String>) -> Vec<Report> {
        let (count, (sender, reports)) = (ids.len(), channel());
        self.shared.wait_for(self.shared.store.end(), PATIENCE);
        self.shared.post(Letter::Report(ids, sender));
        reports
            .recv_timeout(2 * PATIENCE)
            .unwrap_or_else(|_| vec![Report { lag: self.lag(), ..Report::default() }; count])
    }
}

impl Shared {
    pub fn safe_position(&self) -> Position {
        self.safe.load(Ordering::Acquire)
    }

    fn progress(&self) -> Position {
        *lock(&self.progress.0)
    }

    fn wait_for(&self, position: Position, timeout: Duration) {
        drop(
            self.progress
                .1
                .wait_timeout_while(lock(&self.progress.0), timeout, |progress| *progress < position),
        );
    }

    fn post(&self, letter: Letter) {
        lock(&self.mail).push(letter);
        self.store.wake();
    }

    /// A store that fails is shown and tried again, until the server stops.
    fn retry<T, E: Into<Problem>>(&self, mut work: impl FnMut() -> Result<T, E>) -> Result<T, Problem> {
        let mut has_failed = false;
        loop {
            match work().map_err(Into::into) {
                Err(problem) if self.stop.check().is_ok() => {
                    if !std::mem::replace(&mut has_failed, true) {
                        tracing::warn!(%problem, "the standing queries wait for the store");
                    }
                    *lock(&self.trouble) = Some(problem.detail);
                    std::thread::sleep(Duration::from_millis(200));
                }
                outcome => {
                    lock(&self.trouble).take_if(|_| has_failed);
                    return outcome;
                }
            }
        }
    }
}

impl Report {
    pub fn registering(is_catching_up: bool) -> Self {
        Self { stats: (!is_catching_up).then(QueryStats::default), is_catching_up, ..Self::default() }
    }

    pub fn state(&self) -> &'static str {
        match &self.stats {
            _ if self.is_suspended() => "suspended",
            _ if self.is_catching_up => "catching-up",
            Some(_) => "running",
            None => "behind",
        }
    }

    pub fn is_suspended(&self) -> bool {
        self.stats.as_ref().is_some_and(|stats| stats.suspension.is_some())
    }

    pub fn last_error(&self) -> Option<String> {
        let suspension = self.stats.as_ref().and_then(|stats| stats.suspension.as_ref());
        suspension
            .map(|reason| format!("the query is suspended, because {reason}"))
            .or_else(|| self.left_out.last.clone())
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>, StoreError> {
    // As much stack as `bdpl run` has on its main thread.
    Ok(std::thread::Builder::new().name(name.to_owned()).stack_size(8 << 20).spawn(work)?)
}
