//! Why an outbound call is not made.

use std::error::Error;
use std::sync::Arc;

#[derive(Clone, Debug, thiserror::Error)]
pub enum OutboundError {
    #[error("expected an http or https URL as the callback or SERVICE")]
    InvalidUrl,
    #[error("the host {0} may not be reached: the setting allow_outbound lists those that may")]
    NotAllowed(String),
    #[error(
        "the host {0} may not be reached on this port: only an administrator may ask a partition directly"
    )]
    Blocked(String),
    #[error("mail may not go to {0}: `domains` in the settings' table [smtp] lists where it may")]
    DomainNotAllowed(String),
    #[error(transparent)]
    Lookup(Arc<std::io::Error>),
    #[error(transparent)]
    Client(Arc<reqwest::Error>),
}

/// The text of the innermost cause, which is where an HTTP client's error says what went wrong.
pub fn root_cause(mut error: &dyn Error) -> String {
    while let Some(source) = error.source() {
        error = source;
    }
    error.to_string()
}
