use std::io;

use bdpl_event::Term;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum StoreError {
    #[error("there is an event or a static graph with the id {0} already, and it has other content")]
    Conflict(Term),
    #[error("there are {0} streams already, which is the limit")]
    TooManyStreams(usize),
    /// Only of a write batch in a journal of format 1.
    #[error("the static data, with its earlier versions, would be larger than the limit of {0} bytes")]
    TooMuchStaticData(usize),
    #[error("the disk is full: {free} bytes are free, and {reserve} are kept in reserve")]
    Full { free: u64, reserve: u64 },
    #[error("the disk failed: {0}")]
    Io(String),
    #[error("the stored data is damaged: {0}")]
    Damaged(String),
    #[error("the data has format version {0}, and this program reads only versions 1 to {FORMAT}")]
    Version(String),
    /// Of events that another store keeps.
    #[error("{0}")]
    Offloaded(String),
    /// Of a write batch's [`Condition`](crate::Condition).
    #[error("another node has come between, so nothing was changed: try again")]
    Unmet,
    #[error("the cluster's journal cannot be used now: {0}")]
    Journal(String),
    #[error("this node is behind what the cluster's journal keeps, and must begin from a checkpoint")]
    Overtaken,
    /// The folder is a node's and not a single server's, or the other way round.
    #[error("{0}")]
    Misplaced(String),
    /// The settings by which a cluster reaches its broker cannot work.
    #[error("{0}")]
    BrokerSetting(String),
    #[error("a backup is being taken, during which nothing is deleted")]
    BackupRunning,
    #[error("the store is closed")]
    Closed,
}

/// Of the log's records, the indexes and backups. Version 2 adds to the ends of version 1's records, so both are read alike.
pub(crate) const FORMAT: u32 = 2;

pub(crate) fn check_format(version: &str) -> Result<()> {
    match version.parse() {
        Ok(1..=FORMAT) => Ok(()),
        _ => Err(StoreError::Version(version.chars().take(20).collect())),
    }
}

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;

impl StoreError {
    /// Whether this is a verdict on a write batch, to which every node comes, and not a failure of one node's own.
    pub(crate) fn is_refusal(&self) -> bool {
        matches!(self, Self::Conflict(_) | Self::TooManyStreams(_) | Self::TooMuchStaticData(_) | Self::Unmet)
    }

    /// For a write that has panicked. As after any failed write, what is in memory is read anew before the next.
    pub(crate) fn of_panic() -> Self {
        Self::Io("a write met a fault in this program".to_owned())
    }
}

impl From<io::Error> for StoreError {
    fn from(error: io::Error) -> Self {
        Self::Io(error.to_string())
    }
}

impl From<postcard::Error> for StoreError {
    fn from(error: postcard::Error) -> Self {
        Self::Damaged(format!("a record cannot be read ({error})"))
    }
}

impl From<fjall::Error> for StoreError {
    fn from(error: fjall::Error) -> Self {
        match error {
            fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => error.into(),
            fjall::Error::Poisoned => Self::Io("a write in the background failed".to_owned()),
            fjall::Error::Locked => Self::Io("another process has the log open".to_owned()),
            fjall::Error::JournalRecovery(_) => {
                Self::Damaged("an entry of the log's journal fails its checksum".to_owned())
            }
            other => Self::Damaged(format!("{other:?}")),
        }
    }
}

impl From<StoreError> for bdpl_sparql::Fault {
    fn from(error: StoreError) -> Self {
        if let StoreError::Offloaded(cause) = error {
            Self::Remote(cause)
        } else {
            Self::Store(error.to_string())
        }
    }
}
