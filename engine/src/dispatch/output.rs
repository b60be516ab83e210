use std::sync::Arc;

use bdpl_compiler::Plan;
use bdpl_event::{Event, Stamp, Term, Time};

use crate::model::Notice;
use crate::results::{HistoricRequest, ThrottleKey};
use crate::time::Cut;

/// What [`crate::Engine::poll`] gives.
#[derive(Debug)]
pub enum Output {
    /// A row of a SELECT, with a value or none for each of its columns.
    Row {
        query: Arc<Plan>,
        values: Vec<Option<Term>>,
    },
    /// The result of a CONSTRUCT, or a row as an event. The engine publishes it to the queries by itself.
    Derived {
        query: Arc<Plan>,
        event: Event,
        provenance: Box<Provenance>,
    },
    /// A match that waits for its historic part. The engine gives this again and again, and nothing else, until
    /// it is resumed with the answer.
    Historic(Box<HistoricRequest>),
    /// Every query has seen this event, pushed, relayed or derived, so from now on it is history.
    Seen {
        event: Event,
        position: u64,
        stamp: Stamp,
        /// Whether the event is a result that came beside its cause.
        is_derived: bool,
        is_named_only: bool,
    },
    Notice {
        query: Arc<Plan>,
        notice: Notice,
    },
}

/// What a repair must know of a result to find it again.
#[derive(Clone, Debug)]
pub struct Provenance {
    /// The time of the event or the timer that the result follows from.
    pub made: Time,
    /// The key by which the query is repaired, if it has one.
    pub key: Option<u64>,
    /// The values of a SELECT's row, unless the engine [has a log](crate::EngineMode::has_log).
    pub row: Option<Vec<Option<Term>>>,
    /// This is later than `made` for a greedy run.
    pub(crate) decided: Cut,
    pub(crate) throttle: Option<Arc<ThrottleKey>>,
}
