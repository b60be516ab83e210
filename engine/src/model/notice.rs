//! What goes wrong in a query, as its owner is told.

use std::panic::{AssertUnwindSafe, catch_unwind};

use bdpl_event::{Event, EventError, Term};
use bdpl_sparql::Fault;

/// Something that a query's owner must be told, since results are missing because of it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Notice {
    #[error("is suspended, because {0}")]
    Suspended(Suspension),
    #[error("is in a chain of more than {0} derivations from one event, which was cut there")]
    ChainCut(u32),
    #[error("derived a graph that is no event, which was left out: {0}")]
    InvalidEvent(EventError),
    #[error("derived an event larger than the limit of {0} bytes, which was left out")]
    EventTooLarge(usize),
    #[error("derived an event that was left out, because {0}")]
    Forbidden(String),
    #[error("left out a match, because {0}")]
    Unanswered(String),
    #[error(
        "left out the rest of what it derived from one event, because that was more than the limit of {0} events"
    )]
    TooManyDerived(usize),
    #[error("left out {0} of the times at which EVERY matches, because its clock jumped so far")]
    Skipped(u128),
    /// The work on one event or match went past a limit. The query goes on.
    #[error("left out {}, because {cause}", event.as_ref().map_or("a match".to_owned(), |id| format!("the event {id}")))]
    OverLimit { event: Option<Term>, cause: Suspension },
}

impl Notice {
    /// Gives `cause` back if the query cannot go on after it.
    pub(crate) fn over_limit(cause: Suspension, event: Option<&Event>) -> Result<Self, Suspension> {
        if !cause.is_of_one_event() {
            return Err(cause);
        }
        Ok(Self::OverLimit { event: event.map(|event| event.id().clone()), cause })
    }
}

/// Why a query no longer runs, or why it [left something out](Notice::OverLimit). A suspension is serialised as its text.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, serde::Serialize, serde::Deserialize)]
#[serde(into = "String", from = "String")]
#[non_exhaustive]
pub enum Suspension {
    #[error(transparent)]
    Evaluation(#[from] Fault),
    #[error("the disk failed for the part of its state that does not fit in memory: {0}")]
    Disk(String),
    #[error("one match had more than the limit of {0} solutions")]
    Solutions(usize),
    #[error("one match alone would have added more than the limit of {0} bytes to a window")]
    MatchSize(usize),
    #[error("it met a fault in this program, which please report: {0}")]
    Panic(String),
    /// The text says what the query's owner may not do any more.
    #[error("{0}")]
    Forbidden(String),
    /// The reason as it was shown before the state was saved.
    #[error("{0}")]
    Restored(String),
}

impl Suspension {
    /// Whether the query can go on with the next event.
    fn is_of_one_event(&self) -> bool {
        match self {
            Self::Solutions(_) | Self::MatchSize(_) => true,
            Self::Evaluation(Fault::Cancelled | Fault::Store(_) | Fault::Remote(_)) => false,
            Self::Evaluation(_) => true,
            Self::Disk(_) | Self::Panic(_) | Self::Forbidden(_) | Self::Restored(_) => false,
        }
    }
}

impl From<Suspension> for String {
    fn from(reason: Suspension) -> Self {
        reason.to_string()
    }
}

impl From<String> for Suspension {
    fn from(reason: String) -> Self {
        Self::Restored(reason)
    }
}

/// Makes a panic the end of one query, not of all.
#[inline]
pub(crate) fn guarded<T>(work: impl FnOnce() -> Result<T, Suspension>) -> Result<T, Suspension> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        if let Some(suspension) = panic.downcast_ref::<Suspension>() {
            return Err(suspension.clone());
        }
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        Err(Suspension::Panic(message.unwrap_or_default().to_owned()))
    })
}
