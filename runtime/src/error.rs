//! Why the runtime refuses a query, or cannot go on with one.

use std::error::Error;
use std::sync::Arc;

use bdpl_compiler::Diagnostic;
use bdpl_engine::Notice;
use bdpl_sparql::Fault;
use bdpl_storage::StoreError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum RuntimeError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Evaluation(#[from] Fault),
    #[error("the checkpoint of the standing queries cannot be used: {0}")]
    Checkpoint(#[source] Arc<dyn Error + Send + Sync>),
    #[error("this release cannot compile its text. Register a corrected one: {0}")]
    Compile(#[from] Diagnostic),
    #[error(
        "the standing queries use {0} different sets of partitions and SERVICE hosts already, which is the limit"
    )]
    TooManyWorkers(usize),
    /// The reader's id is given only if both queries have one owner.
    #[error(
        "{} is spread by key, and so cannot read this one's results: register that without `spread`, or write to another stream",
        .0.as_ref().map_or("another user's query".to_owned(), |id| format!("the query `{id}`"))
    )]
    ReaderIsSpread(Option<String>),
    #[error("a query that asks another store cannot be spread")]
    SpreadAsksStore,
    #[error(
        "a query that reads another's results, or its own, cannot be spread: name streams that only publishers write to"
    )]
    SpreadReadsResults,
    /// The worker's memory is in doubt, so it begins again from its checkpoint.
    #[error("{0}")]
    Interrupted(String),
    /// A trial went past a limit.
    #[error("the query {0}")]
    Trial(#[source] Notice),
}

pub(crate) type Result<T, E = RuntimeError> = std::result::Result<T, E>;

impl RuntimeError {
    pub(crate) fn checkpoint(cause: impl Into<Box<dyn Error + Send + Sync>>) -> Self {
        Self::Checkpoint(cause.into().into())
    }

    pub(crate) fn of_state_files(cause: impl std::fmt::Display) -> Self {
        Self::Interrupted(format!("the disk failed for the state that does not fit in memory: {cause}"))
    }

    /// What another store's failure says, if this is one.
    pub(crate) fn remote_cause(&self) -> Option<&str> {
        match self {
            Self::Store(StoreError::Offloaded(cause))
            | Self::Evaluation(Fault::Remote(cause) | Fault::Unanswerable(cause)) => Some(cause),
            _ => None,
        }
    }
}
