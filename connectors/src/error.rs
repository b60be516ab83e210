//! Why a source or a sink cannot go on.

use std::error::Error;
use std::time::Duration;
use std::{fmt, io};

use bdpl_bus::BusError;
use bdpl_net::{OutboundError, root_cause};
use bdpl_storage::StoreError;
use serde_json::Value;

/// After any of these errors that does not say otherwise, the work is tried again after a pause.
#[derive(Debug, thiserror::Error)]
pub enum ConnectorError {
    #[error(transparent)]
    Io(#[from] io::Error),
    /// The other system has answered, and says no.
    #[error("{0}")]
    Refused(String),
    /// The other system says no for now, and when to try again.
    #[error("{reason}")]
    Later { reason: String, wait: Duration },
    /// Some of a subscription's recipients have all the events, and another will never take them.
    #[error("{0}")]
    PartlyTaken(String),
    #[error("the callback answered 410 Gone")]
    Gone,
    /// The other system will never take the next event, or for a subscription one of the next. The `details` are a JSON object for the rejects stream.
    #[error("{reason}")]
    Undeliverable { reason: String, details: Value },
    #[error("the callback cannot be reached: {}", root_cause(.0))]
    Unreachable(#[source] reqwest::Error),
    #[error(transparent)]
    Outbound(#[from] OutboundError),
    #[error(transparent)]
    Bus(#[from] BusError),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Server(#[from] ServerError),
}

/// An error of the [`Context`](crate::Context). It shows as its cause does.
#[derive(Debug)]
pub struct ServerError {
    pub kind: ServerErrorKind,
    pub cause: Box<dyn Error + Send + Sync>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ServerErrorKind {
    /// The same call is likely to succeed in a moment.
    Busy,
    /// The call's own data is at fault, so trying again would not help.
    Invalid,
    Unavailable,
}

impl ServerError {
    pub(crate) fn of_panic() -> Self {
        let cause = "a fault in this program, which please report with the server's log".into();
        Self { kind: ServerErrorKind::Unavailable, cause }
    }
}

/// Runs work that may block on a thread for that.
pub(crate) async fn blocking<T: Send + 'static, E: From<ServerError> + Send + 'static>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
) -> Result<T, E> {
    let outcome = tokio::task::spawn_blocking(|| bdpl_tasks::supervisor::attempt("connector", work)).await;
    outcome.ok().flatten().ok_or_else(ServerError::of_panic)?
}

impl fmt::Display for ServerError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

impl Error for ServerError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.cause.source()
    }
}
