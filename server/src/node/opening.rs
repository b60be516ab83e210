//! Opens a data folder's store, alone or as a member of a cluster, and starts the work on it.

use std::fs::{File, TryLockError};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bdpl_cluster::{Broker, Joiner, Membership, NodeSettings};
use bdpl_event::Digest;
use bdpl_storage::{Store, StoreError};
use bdpl_tasks::Stop;
use tokio::runtime::Handle;

use super::coordinator::Coordinator;
use crate::auth::{AuthSetupError, Authenticator};
use crate::context::{Context, Started};
use crate::error::{Code, ServiceError};
use crate::settings::{ClusterSettings, Settings};

/// All that it takes to open the data folder's store, and to start the work on it.
pub(super) struct Opener {
    pub settings: Arc<Settings>,
    pub runtime: Handle,
    pub joiner: Option<Joiner>,
    pub started: Arc<Started>,
}

/// Why a server cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error("{}: cannot use it as the data folder: {source}", folder.display())]
    Folder { folder: PathBuf, source: std::io::Error },
    #[error("{}: another server is using this data folder: stop it, or choose another --data-dir", .0.display())]
    FolderInUse(PathBuf),
    /// The administrator's token or the issuer's keys cannot be had.
    #[error(transparent)]
    Authentication(#[from] AuthSetupError),
    #[error(transparent)]
    Broker(StoreError),
    #[error("{}: {source}", folder.display())]
    Data { folder: PathBuf, source: ServiceError },
    #[error(
        "{}: {source}. Restore a backup, or copy the folder and start with --accept-damage to go on with what can be read",
        folder.display()
    )]
    Damage { folder: PathBuf, source: ServiceError },
}

impl StartError {
    pub(super) fn of(error: ServiceError, settings: &Settings) -> Self {
        let folder = settings.data_dir.clone();
        match error.store_error() {
            Some(error @ (StoreError::Journal(_) | StoreError::BrokerSetting(_))) => {
                Self::Broker(error.clone())
            }
            _ if error.code == Code::Damaged && settings.cluster.is_none() => {
                Self::Damage { folder, source: error }
            }
            _ => Self::Data { folder, source: error },
        }
    }
}

pub fn store_folder(data_dir: &Path) -> PathBuf {
    data_dir.join("store")
}

/// Creates the folder if need be. It is this process's own for as long as the file is open.
pub fn lock_folder(data_dir: &Path) -> Result<File, StartError> {
    let cannot = |source| StartError::Folder { folder: data_dir.to_owned(), source };
    std::fs::create_dir_all(data_dir).map_err(cannot)?;
    let file = File::create(data_dir.join("lock")).map_err(cannot)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::Error(cause)) => Err(cannot(cause)),
        Err(TryLockError::WouldBlock) => Err(StartError::FolderInUse(data_dir.to_owned())),
    }
}

impl Opener {
    pub fn open(&self, stop: &Stop) -> Result<Arc<Coordinator>, ServiceError> {
        let settings = &self.settings;
        let (store, membership) = match &self.joiner {
            None => (Store::open(&store_folder(&settings.data_dir), settings.store)?, Membership::Alone),
            Some(joiner) => {
                let (store, cluster) = joiner.open_store(&|| !stop.is_requested())?;
                (store, Membership::Member(Arc::new(cluster)))
            }
        };
        let built =
            Context::new(store.clone(), membership.clone(), settings, &self.runtime, self.started.clone());
        let context = built.inspect_err(|_| {
            membership.close();
            store.close();
        })?;
        Coordinator::start(context)
    }
}

pub(super) fn joiner_for(
    settings: &Settings,
    cluster: &ClusterSettings,
    authenticator: &Authenticator,
    connect: impl FnOnce(&ClusterSettings) -> Result<Arc<dyn Broker>, StoreError>,
) -> Result<Joiner, ServiceError> {
    let refuse = |detail| Err(ServiceError::new(Code::BadRequest, detail));
    let folder = store_folder(&settings.data_dir);
    if settings.store.accepts_damage {
        return refuse("a node needs no --accept-damage: give it an empty folder, and it catches up");
    }
    if cluster.imports && !folder.exists() {
        return refuse("there is no server's data here to --import");
    }
    let broker = connect(cluster)?;
    if cluster.imports {
        bdpl_cluster::import(&broker, &folder, settings.store)?;
    }
    let limits = format!("{:?}", (settings.query, settings.engine, settings.limits));
    let node = NodeSettings {
        name: cluster.node.clone(),
        store_folder: folder,
        store: settings.store,
        token_hash: authenticator.hash().map(|hash| serde_json::json!(hash)),
        limits_digest: format!("{:x}", Digest::new().bytes(limits.as_bytes()).finish()),
        journal_bytes: settings.limits.journal_bytes as u64,
    };
    Ok(Joiner::new(broker, node)?)
}
