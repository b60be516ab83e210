//! A panic in the server's own threads shows in its health, and their work goes on. The panics come from callbacks that those threads run.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use bdpl_bus::{BusError, Feed, Filter, Filters, Selection, Topics};
use bdpl_event::{Event, EventFormat};
use bdpl_governance::{ADMIN, Mode};
use bdpl_storage::WriteBatch;
use bdpl_tasks::supervisor;

use super::lifecycle::Node;
use crate::auth::{Credential, Principal};
use crate::context::EngineFilters;
use crate::error::Code;
use crate::services::operations;
use crate::settings::Settings;

struct Running {
    node: Arc<Node>,
    runtime: tokio::runtime::Runtime,
    _folder: tempfile::TempDir,
}

impl Running {
    fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let runtime =
            tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let settings = Settings {
            data_dir: folder.path().to_owned(),
            needs_token: false,
            oidc: None,
            soap_guest: None,
            cors_origins: Vec::new(),
            allow_outbound: Vec::new(),
            contexts: Default::default(),
            partitions: Vec::new(),
            connectors: Vec::new(),
            smtp: None,
            cluster: None,
            idle_delay: Duration::ZERO,
            restart_grace: Duration::ZERO,
            query: Default::default(),
            engine: Default::default(),
            store: Default::default(),
            limits: Default::default(),
        };
        Self { node: Node::open(settings, runtime.handle().clone()).unwrap(), runtime, _folder: folder }
    }

    #[track_caller]
    fn assert_health_tells(&self, words: &str) {
        let tells = || {
            operations::health(&self.node.as_administrator())
                .is_err_and(|error| error.code == Code::Unavailable && error.detail.contains(words))
        };
        wait_until(words, tells);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.node.stop();
    }
}

#[track_caller]
fn wait_until(what: &str, holds: impl Fn() -> bool) {
    for _ in 0..12_000 {
        if holds() {
            return;
        }
        std::thread::sleep(Duration::from_millis(10));
    }
    panic!("waited in vain for {what}");
}

fn event(name: &str, stream: &str) -> Vec<Event> {
    let time = "<http://events.event-processing.org/types/endTime> '2024-01-01T00:00:00Z'";
    bdpl_runtime::parse_events(EventFormat::TriG, stream, &format!("<x:{name}> {{ <x:{name}> {time} }}"))
        .unwrap()
}

/// It panics when it is first called, and notes a second call.
fn panicking_once(message: &'static str) -> (impl Fn() + Clone + Send + Sync, Arc<AtomicBool>) {
    let has_panicked = Arc::new(AtomicBool::new(false));
    let has_gone_on = Arc::new(AtomicBool::new(false));
    let noted = has_gone_on.clone();
    let call = move || {
        assert!(has_panicked.swap(true, Ordering::Relaxed), "{message}");
        noted.store(true, Ordering::Relaxed);
    };
    (call, has_gone_on)
}

#[test]
fn the_log_fails_the_write_at_hand_and_takes_the_next() {
    let running = Running::start();
    let store = running.node.context().store.clone();
    store.commit(WriteBatch::publish(event("a", "S"), None)).unwrap();
    let namesake = WriteBatch::publish(event("a", "T"), None).sharing_ids(|_, _| panic!("while writing"));
    assert!(store.commit(namesake).is_err());
    running.assert_health_tells("`log` had to begin again (while writing)");
    assert_eq!(store.commit(WriteBatch::publish(event("b", "S"), None)).unwrap().accepted, 1);
    assert_eq!(store.stream(&bdpl_event::vocab::stream("S")).kept.events, 2);
}

#[test]
fn retention_begins_again() {
    let running = Running::start();
    let (call, has_gone_on) = panicking_once("while expiring");
    let work = move || {
        call();
        Ok(())
    };
    running.node.coordinator().repeat("retention", Duration::from_millis(10), work).unwrap();
    running.assert_health_tells("`retention` had to begin again (while expiring)");
    wait_until("retention to go on", || has_gone_on.load(Ordering::Relaxed));
}

/// Its index of filters panics at every event.
struct BrokenIndex(EngineFilters);

impl Filters for BrokenIndex {
    fn add(&self, key: u64, text: &str) -> Result<Arc<dyn Filter>, BusError> {
        self.0.add(key, text)
    }

    fn remove(&self, key: u64) {
        self.0.remove(key);
    }

    fn candidates(&self, _: &Event, _: &mut dyn FnMut(u64)) {
        panic!("while announcing");
    }
}

#[test]
fn a_subscriber_is_still_woken_when_the_topics_fail() {
    let running = Running::start();
    let store = running.node.context().store.clone();
    let topics = Topics::start(store.clone(), Box::new(BrokenIndex(EngineFilters::new(1000)))).unwrap();
    let stream = bdpl_event::vocab::stream("S");
    let caller = Principal::new(ADMIN, Credential::Folder);
    let authorizer =
        running.node.context().subscription_authorizers.live(&caller, Mode::Subscribe, &stream, 1).unwrap();
    let selection = Selection::One(stream);
    let feed = Arc::new(Feed::open(&topics, selection, None, Some("?s ?p ?o"), authorizer).unwrap());
    let page = running.runtime.spawn(async move { feed.peek(1, true).await });
    store.commit(WriteBatch::publish(event("a", "S"), None)).unwrap();
    running.assert_health_tells("`topics` had to begin again (while announcing)");
    assert_eq!(running.runtime.block_on(page).unwrap().unwrap().events.len(), 1);
    topics.stop();
}

#[test]
fn a_task_begins_again_and_a_thread_that_cannot_is_shown_as_stopped() {
    let running = Running::start();
    let (call, has_gone_on) = panicking_once("in a task");
    supervisor::spawn_task(running.runtime.handle(), "task", move || {
        let call = call.clone();
        async move { call() }
    });
    running.assert_health_tells("`task` had to begin again (in a task)");
    wait_until("the task to go on", || has_gone_on.load(Ordering::Relaxed));

    supervisor::spawn_once("thread", || panic!("in a thread")).unwrap();
    running.assert_health_tells("`thread` has stopped, and needs a restart of the server (in a thread)");
}

#[test]
fn a_requests_panic_is_counted_and_is_no_matter_of_health() {
    let before = supervisor::panics();
    assert_eq!(supervisor::contain(|| panic!("in a request")), None::<()>);
    assert!(supervisor::panics() > before);
    assert!(supervisor::failure().is_none_or(|failure| !failure.contains("in a request")));
}
