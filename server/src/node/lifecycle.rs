//! One server on one data folder, from its start to its stop.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use bdpl_cluster::{Broker, Nats};
use bdpl_storage::StoreError;
use bdpl_tasks::Stop;
use bdpl_tasks::supervisor::{self, Thread};
use parking_lot::{Mutex, RwLock};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::coordinator::Coordinator;
use super::opening::{Opener, StartError, joiner_for, lock_folder};
use crate::auth::Authenticator;
use crate::context::Context;
use crate::error::ServiceError;
use crate::settings::{ClusterSettings, Settings};

/// How often a node looks whether the journal has left it behind.
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

pub struct Node {
    pub settings: Arc<Settings>,
    pub(super) authenticator: Authenticator,
    pub(super) runtime: Handle,
    /// The connectors outlive a restore, so they belong to the node.
    pub(super) connectors_stopping: CancellationToken,
    pub(super) is_restoring: AtomicBool,
    /// A restore, or a cluster's checkpoint, puts another in its place.
    coordinator: RwLock<Arc<Coordinator>>,
    opener: Opener,
    stop: Stop,
    rejoining: Mutex<Option<Thread>>,
    _lock: File,
}

impl Node {
    /// `runtime` runs the webhooks and the connectors. In a cluster, this returns once the node is a member.
    pub fn open(settings: Settings, runtime: Handle) -> Result<Arc<Self>, StartError> {
        let own_runtime = runtime.clone();
        let connect =
            move |cluster: &ClusterSettings| Ok(Arc::new(Nats::connect(&cluster.nats, &own_runtime)?) as _);
        Self::open_with(settings, runtime, connect, Stop::default())
    }

    /// As [`Node::open`], with the broker that `connect` gives. A request to `stop` ends the waiting for other nodes.
    pub fn open_with(
        settings: Settings,
        runtime: Handle,
        connect: impl FnOnce(&ClusterSettings) -> Result<Arc<dyn Broker>, StoreError>,
        stop: Stop,
    ) -> Result<Arc<Self>, StartError> {
        let folder_lock = lock_folder(&settings.data_dir)?;
        let authenticator = Authenticator::open(&settings)?;
        let settings = Arc::new(settings);
        let refusal = |error| StartError::of(error, &settings);
        let joiner =
            settings.cluster.as_ref().map(|cluster| joiner_for(&settings, cluster, &authenticator, connect));
        let joiner = joiner.transpose().map_err(refusal)?;
        let opener =
            Opener { settings: settings.clone(), runtime: runtime.clone(), joiner, started: Arc::default() };
        let node = Arc::new(Self {
            coordinator: opener.open(&stop).map_err(refusal)?.into(),
            settings: settings.clone(),
            authenticator,
            runtime,
            connectors_stopping: CancellationToken::new(),
            is_restoring: false.into(),
            opener,
            stop,
            rejoining: Mutex::default(),
            _lock: folder_lock,
        });
        if node.opener.joiner.is_some() {
            let own = node.clone();
            let thread = supervisor::spawn("rejoining", move || own.rejoin_when_overtaken());
            *node.rejoining.lock() = Some(thread.map_err(|error| refusal(StoreError::from(error).into()))?);
        }
        Ok(node)
    }

    /// The other nodes of a cluster are told where this one listens.
    pub fn set_url(&self, url: &str) {
        let _ = self.opener.started.url.set(url.to_owned());
    }

    /// Whether a request must first pass the [read barrier](Node::read_barrier).
    pub fn is_clustered(&self) -> bool {
        self.opener.joiner.is_some()
    }

    /// Returns once this node has all that any had acknowledged when this was called. It may block.
    pub fn read_barrier(&self) -> Result<(), ServiceError> {
        let context = self.context();
        context.store.outage().map_or_else(|| context.store.read_barrier(), Err)?;
        Ok(context.subscriptions.refresh()?)
    }

    /// Ends every feed, so that no request waits for events any more.
    pub fn begin_stopping(&self) {
        self.connectors_stopping.cancel();
        self.context().subscriptions.stop_delivering();
        self.context().topics.stop();
    }

    pub fn stop(&self) {
        self.stop.request();
        let rejoining = self.rejoining.lock().take();
        if let Some(thread) = rejoining {
            thread.join();
        }
        self.coordinator().stop();
    }

    pub(super) fn context(&self) -> Arc<Context> {
        self.coordinator.read().context.clone()
    }

    pub(super) fn coordinator(&self) -> Arc<Coordinator> {
        self.coordinator.read().clone()
    }

    /// Opens the data folder's store again. The coordinator before must have been stopped.
    pub(super) fn reopen(&self) -> Result<(), ServiceError> {
        let coordinator = self.opener.open(&self.stop)?;
        *self.coordinator.write() = coordinator;
        Ok(())
    }

    /// A node that the journal has left behind begins anew from the cluster's checkpoint.
    fn rejoin_when_overtaken(&self) {
        while self.stop.pause(BETWEEN_LOOKS) {
            let coordinator = self.coordinator();
            if coordinator.context.membership.halt() != Some(StoreError::Overtaken) {
                continue;
            }
            coordinator.stop();
            if let Err(error) = self.reopen() {
                tracing::warn!(%error, "this node cannot begin anew yet");
                self.stop.pause(Duration::from_secs(1));
            }
        }
    }
}
