use crate::{Mode, Resource};

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// Of a token.
    #[error("{0}")]
    Unauthenticated(String),
    /// It reads the same whether or not the resource is there.
    #[error("`{user}` has no `{mode}` permission on {resource}")]
    Denied { user: String, mode: Mode, resource: Resource },
    /// With what was tried.
    #[error("only an administrator may {0}")]
    NotAdministrator(&'static str),
    #[error("there is no {0}")]
    Unknown(String),
    #[error("there is {0} already")]
    Taken(String),
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    OverLimit(String),
}
