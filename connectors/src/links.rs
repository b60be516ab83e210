//! Keeps the connectors of the settings file and of the catalog running. Every node has all of them, and the leader connects.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use backon::BackoffBuilder;
use bdpl_storage::{HOLDS, Position, Store, WriteBatch};
use bdpl_tasks::supervisor;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use crate::PROTOCOLS;
use crate::connector::{Connector, Launcher};
use crate::context::Context;
use crate::definition::{DEFINITIONS, Definition, MODES, Mode};
use crate::error::{ConnectorError, blocking};
use crate::link::{LONGEST_PAUSE, Link, LinkStatus, Owner, RECONNECTS, SHORTEST_PAUSE};
use crate::sink::{is_queue_of_sink, queue_prefix};

const BETWEEN_REFRESHES: Duration = Duration::from_millis(200);

pub struct Links {
    context: Arc<dyn Context>,
    runtime: Handle,
    stopping: CancellationToken,
    running: Mutex<BTreeMap<String, Running>>,
    /// The modes at the last sweep, or `None` if a sweep is due. This lock is held for the whole of a refresh.
    swept: Mutex<Option<Vec<(String, Position)>>>,
}

/// One version of a connector's settings. Dropping this ends its links.
struct Running {
    /// The position of its catalog entry. A connector of the settings file has none.
    version: Option<Position>,
    links: Vec<Arc<Link>>,
    error: Arc<Mutex<Option<String>>>,
    _stop: DropGuard,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConnectorStatus {
    /// The position of the settings that it runs with, unless those are in the settings file.
    pub version: Option<Position>,
    /// Why its settings cannot be used, or why it cannot be removed.
    pub error: Option<String>,
    pub links: Vec<LinkStatus>,
}

impl Links {
    /// Starts all connectors, which run until `stopping` is cancelled. This may block.
    pub fn start(
        from_file: &[Definition],
        context: Arc<dyn Context>,
        runtime: Handle,
        stopping: CancellationToken,
    ) -> Arc<Self> {
        let links =
            Arc::new(Self { context, runtime, stopping, running: Mutex::default(), swept: Mutex::default() });
        for definition in from_file {
            let running = links.launch(Ok(definition.clone()), None);
            links.running.lock().insert(definition.id.clone(), running);
        }
        links.refresh();
        for protocol in PROTOCOLS {
            let is_defined =
                |name: &str| links.running.lock().contains_key(&format!("{}.{name}", protocol.name));
            if let Some(warning) = (protocol.left_behind)(&links.context.store(), &is_defined) {
                tracing::warn!("{warning}");
            }
        }
        let own = links.clone();
        supervisor::spawn_task(&links.runtime, "connectors", move || own.clone().keep_refreshing());
        links
    }

    /// How each connector stands on this node, by its id.
    pub fn statuses(&self) -> BTreeMap<String, ConnectorStatus> {
        let status = |running: &Running| ConnectorStatus {
            version: running.version,
            error: running.error.lock().clone(),
            links: running.links.iter().map(|link| link.status.lock().clone()).collect(),
        };
        self.running.lock().iter().map(|(id, running)| (id.clone(), status(running))).collect()
    }

    /// The changes that remove a connector here, whatever the other system still keeps for it.
    pub fn removal_of(&self, id: &str) -> WriteBatch {
        let links = self.running.lock().get(id).map(|running| running.links.clone());
        removal(&self.context.store(), id, &links.unwrap_or_default())
    }

    /// Takes up the catalog's changes. This may block.
    pub fn refresh(&self) {
        let mut swept = self.swept.lock();
        if let Err(error) = self.try_refresh(&mut swept) {
            tracing::debug!(%error, "the connectors are not up to date");
        }
    }

    async fn keep_refreshing(self: Arc<Self>) {
        while self.stopping.run_until_cancelled(sleep(BETWEEN_REFRESHES)).await.is_some() {
            let own = self.clone();
            let _ = tokio::task::spawn_blocking(move || supervisor::attempt("connectors", || own.refresh()))
                .await;
        }
    }

    fn try_refresh(&self, swept: &mut Option<Vec<(String, Position)>>) -> Result<(), ConnectorError> {
        let store = self.context.store();
        let stored = BTreeMap::from_iter(DEFINITIONS.keys(&store)?);
        self.running.lock().retain(|id, running| {
            let is_current = running.version.is_none() || running.version == stored.get(id).copied();
            if !is_current {
                *swept = None;
            }
            is_current
        });
        for id in stored.keys() {
            if self.running.lock().contains_key(id) {
                continue;
            }
            let Some(row) = DEFINITIONS.get(&store, id)? else { continue };
            let definition = Definition::of_request(id, &row.value).map_err(|error| error.to_string());
            let running = self.launch(definition, Some(row.position));
            self.running.lock().insert(id.clone(), running);
        }
        let modes = MODES.keys(&store)?;
        if !self.context.is_leader() {
            *swept = None;
        } else if swept.as_ref() != Some(&modes) {
            self.sweep(&store)?;
            *swept = Some(modes);
        }
        Ok(())
    }

    fn launch(&self, definition: Result<Definition, String>, version: Option<Position>) -> Running {
        let stopping = self.stopping.child_token();
        let mut running = Running {
            version,
            links: Vec::new(),
            error: Arc::default(),
            _stop: stopping.clone().drop_guard(),
        };
        let Definition { id, protocol, connector, .. } = match definition {
            Ok(definition) => definition,
            Err(cause) => {
                tracing::warn!("a stored connector cannot run: {cause}");
                *running.error.lock() = Some(cause);
                return running;
            }
        };
        let mut launcher = Launcher {
            context: self.context.clone(),
            runtime: self.runtime.clone(),
            stopping,
            owner: Owner { id: id.clone(), protocol, version },
            links: Vec::new(),
        };
        connector.clone().start(&mut launcher);
        running.links.clone_from(&launcher.links);
        let remover = Remover {
            id,
            context: self.context.clone(),
            connector,
            links: running.links.clone(),
            error: running.error.clone(),
        };
        launcher.spawn(move || remover.clone().run());
        running
    }

    /// Removes the queues, holds and modes that no connector has any more. A source's state stays, in case it comes back.
    fn sweep(&self, store: &Store) -> Result<(), ConnectorError> {
        let running = self.running.lock();
        let ids = Vec::from_iter(running.keys().cloned());
        let links = Vec::from_iter(running.values().flat_map(|running| &running.links).cloned());
        // The queues of a connector that this program cannot run wait for one that can.
        let idle =
            running.iter().filter(|(_, running)| running.links.is_empty() && running.error.lock().is_some());
        let idle = Vec::from_iter(idle.map(|(id, _)| queue_prefix(id)));
        drop(running);
        let links = Vec::from_iter(links.iter().filter(|link| link.mode() != Some(Mode::Removed)));
        let is_used = |id: &str| {
            idle.iter().any(|prefix| id.starts_with(prefix))
                || links.iter().any(|link| link.status.lock().queue.as_deref() == Some(id))
        };
        self.context.remove_queues(&|id| is_queue_of_sink(id) && !is_used(id))?;
        let mut batch = WriteBatch::default();
        for (key, _) in HOLDS.keys(store)? {
            if !links.iter().any(|link| link.holds.0.contains(&key)) {
                batch = batch.delete(&HOLDS, &key);
            }
        }
        for (id, _) in MODES.keys(store)? {
            if !ids.contains(&id) {
                batch = batch.delete(&MODES, &id).only_if([DEFINITIONS.is_at(&id, None)]);
            }
        }
        if !batch.is_empty() {
            store.commit(batch)?;
        }
        Ok(())
    }
}

fn removal(store: &Store, id: &str, links: &[Arc<Link>]) -> WriteBatch {
    let mut batch = WriteBatch::default();
    for link in links {
        batch = (link.forget)(store, &link.name, batch).then(link.holds.move_to(store, None));
    }
    if links.iter().any(|link| link.owner.is_from_file()) || DEFINITIONS.position(store, id).is_none() {
        return batch.put(&MODES, id, &Mode::Removed);
    }
    batch.delete(&DEFINITIONS, id).delete(&MODES, id)
}

/// Removes one connector once its mode says so. The connector stays until the other system has let go of it.
#[derive(Clone)]
struct Remover {
    id: String,
    context: Arc<dyn Context>,
    connector: Arc<dyn Connector>,
    links: Vec<Arc<Link>>,
    error: Arc<Mutex<Option<String>>>,
}

impl Remover {
    async fn run(self) {
        let mut pauses = RECONNECTS.build();
        loop {
            sleep(SHORTEST_PAUSE).await;
            let asked = MODES.get(&self.context.store(), &self.id).ok().flatten();
            let Some(asked) = asked.filter(|row| row.value == Mode::Removing && self.context.is_leader())
            else {
                pauses = RECONNECTS.build();
                *self.error.lock() = None;
                continue;
            };
            if self.links.iter().any(|link| link.status.lock().is_running) {
                continue;
            }
            if let Err(error) = self.remove(asked.position).await {
                *self.error.lock() = Some(format!("it cannot be removed yet: {error}"));
                sleep(pauses.next().unwrap_or(LONGEST_PAUSE)).await;
            }
        }
    }

    async fn remove(&self, asked_at: Position) -> Result<(), ConnectorError> {
        self.connector.clone().clean_up(self.links.clone()).await?;
        let store = self.context.store();
        let batch = removal(&store, &self.id, &self.links).only_if([MODES.is_at(&self.id, Some(asked_at))]);
        blocking(move || Ok(store.commit(batch).map(drop)?)).await
    }
}
