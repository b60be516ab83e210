//! From a data folder to a member's store that is up to date.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, Instant};

use bdpl_cluster::{JetStream, Nats};
use bdpl_event::Digest;
use bdpl_governance::TokenHash;
use bdpl_storage::{Store, StoreError};
use tokio::runtime::Handle;

use super::beats::Peers;
use super::{Cluster, ClusterSettings, name_in};
use crate::platform::{Code, Problem, Settings, store_folder};

/// NATS may be starting too.
const KEEP_TRYING: Duration = Duration::from_secs(60);

fn persist<T>(mut work: impl FnMut() -> Result<T, StoreError>) -> Result<T, StoreError> {
    let (began, mut told) = (Instant::now(), None);
    loop {
        match work() {
            Err(StoreError::Journal(cause)) if began.elapsed() < KEEP_TRYING => {
                if told.replace(cause.clone()).as_ref() != Some(&cause) {
                    tracing::info!("waiting for NATS: {cause}");
                }
                std::thread::sleep(Duration::from_millis(100 + fastrand::u64(..200)));
            }
            outcome => return outcome,
        }
    }
}

/// The node has yet to join.
pub fn open_store(
    settings: &Settings,
    cluster: &ClusterSettings,
    runtime: &Handle,
    token: Option<TokenHash>,
) -> Result<(Arc<Store>, Arc<Cluster>), Problem> {
    if settings.store.accepts_damage {
        return Err(Problem::new(
            Code::BadRequest,
            "a node needs no --accept-damage: give it an empty folder, and it catches up",
        ));
    }
    let name =
        cluster.node.clone().map_or_else(|| name_in(&settings.data_dir), Ok).map_err(StoreError::from)?;
    let nats = persist(|| Nats::connect(cluster.nats.clone(), runtime.clone()))?;
    let journal = Arc::new(persist(|| JetStream::open(&nats, None))?);
    let folder = store_folder(&settings.data_dir);
    let store = loop {
        let store = Store::open_replica(&folder, settings.store, journal.clone())?;
        let Err(error) = persist(|| store.replica().map_or(Ok(()), |replica| replica.catch_up())) else {
            break store;
        };
        store.close();
        if error != StoreError::Overtaken {
            return Err(error.into());
        }
        tracing::info!("fetching the cluster's checkpoint");
        let fetched = folder.with_file_name("fetched");
        let _ = std::fs::remove_dir_all(&fetched);
        persist(|| journal.restore(&fetched))?;
        Store::replace(&folder, &fetched)?;
    };
    let peers = Peers::follow(&store)?;
    let cluster = Cluster {
        nats,
        journal,
        store: store.clone(),
        name,
        token,
        epoch: AtomicU64::new(0),
        peers,
        limits: format!(
            "{:x}",
            Digest::new()
                .bytes(format!("{:?}", (settings.query, settings.engine, settings.limits)).as_bytes())
                .finish()
        ),
        turn: Default::default(),
    };
    Ok((store, Arc::new(cluster)))
}

impl Cluster {
    pub(super) fn join_at_last(&self) -> Result<(), StoreError> {
        persist(|| self.replica().catch_up().and_then(|()| self.join()))
    }
}

impl ClusterSettings {
    /// Makes the folder's log the beginning of a new cluster's, and puts it aside.
    pub fn import(&self, settings: &Settings, runtime: &Handle) -> Result<(), Problem> {
        let folder = store_folder(&settings.data_dir);
        if !folder.exists() {
            return Err(Problem::new(Code::BadRequest, "there is no server's data here to --import"));
        }
        let nats = persist(|| Nats::connect(self.nats.clone(), runtime.clone()))?;
        let store = Store::open_any(&folder, settings.store)?;
        let outcome = persist(|| JetStream::open(&nats, Some(store.identity())))
            .and_then(|journal| journal.import(&store));
        store.close();
        outcome?;
        let aside = folder.with_file_name(format!("store-before-{}", self.nats.cluster));
        std::fs::rename(&folder, &aside).map_err(StoreError::from)?;
        tracing::info!("the data is imported, and {} can be deleted", aside.display());
        Ok(())
    }
}
