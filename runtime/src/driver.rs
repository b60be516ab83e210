//! The one loop that polls an engine: for a runner, a worker and a prefetcher alike.

use bdpl_engine::{Engine, HistoricAnswer, HistoricRequest, Notice, Output, Provenance};
use bdpl_event::{Event, Stamp, Term};
use bdpl_storage::Scope;

use crate::query::Query;

/// What a query gives.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Outcome {
    /// A row of a SELECT.
    Row {
        /// The SELECT.
        query: Query,
        /// A value, or none, for each of the query's `columns`.
        values: Vec<Option<Term>>,
    },
    /// The result of a CONSTRUCT. The runner passes it on to its queries by itself.
    Event {
        /// The CONSTRUCT.
        query: Query,
        /// The derived event.
        event: Event,
    },
    /// A result that no longer holds, since an event has come late. Only a [`LiveRunner`](crate::LiveRunner) gives this.
    Retraction {
        /// The query that gave the result.
        query: Query,
        /// The event that withdraws it.
        event: Event,
        /// For a SELECT, the values of the row.
        values: Option<Vec<Option<Term>>>,
    },
    /// Results are missing, because a limit was reached or a derived event was not valid.
    Notice {
        /// The query whose results they would have been.
        query: Query,
        /// What happened.
        notice: Notice,
    },
}

/// An outcome with its provenance, which only a derived event has.
pub(crate) type Given = (Outcome, Option<Box<Provenance>>);

/// An event that every query has seen, and that is history from now on.
#[cfg_attr(
    not(feature = "workers"),
    expect(dead_code, reason = "only a worker asks what sort of event it is")
)]
pub(crate) struct Seen {
    pub event: Event,
    /// The engine's count of events.
    pub number: u64,
    pub stamp: Stamp,
    pub is_derived: bool,
    pub is_named_only: bool,
}

/// An engine, with the history that its queries' historic parts read.
pub(crate) trait Driver {
    type Error;

    fn engine(&mut self) -> &mut Engine;

    /// Evaluates the historic part of one match.
    fn answer(&mut self, request: Box<HistoricRequest>) -> Result<HistoricAnswer, Self::Error>;

    fn record(&mut self, seen: Seen) -> Result<(), Self::Error>;

    /// Runs the engine until it has an outcome, or has nothing left to do.
    #[inline]
    fn next_outcome(&mut self) -> Result<Option<Given>, Self::Error> {
        while let Some(output) = self.engine().poll() {
            match output {
                Output::Historic(request) => {
                    let answer = self.answer(request)?;
                    self.engine().resume(answer);
                }
                Output::Seen { event, position, stamp, is_derived, is_named_only } => {
                    self.record(Seen { event, number: position, stamp, is_derived, is_named_only })?;
                }
                other => return Ok(outcome_of(other)),
            }
        }
        Ok(None)
    }
}

#[inline]
pub(crate) fn outcome_of(output: Output) -> Option<Given> {
    match output {
        Output::Row { query, values } => Some((Outcome::Row { query, values }, None)),
        Output::Derived { query, event, provenance } => {
            Some((Outcome::Event { query, event }, Some(provenance)))
        }
        Output::Notice { query, notice } => Some((Outcome::Notice { query, notice }, None)),
        Output::Historic(_) | Output::Seen { .. } => None,
    }
}

/// What a match's historic part may see.
pub(crate) fn scope_of(request: &HistoricRequest) -> Scope {
    let historic = request.query().historic.as_ref();
    let dataset = historic.and_then(|historic| historic.dataset.as_ref());
    let terms = |names: &[oxrdf::NamedNode]| names.iter().map(Term::from_rdf).collect();
    Scope {
        before: request.before(),
        until: request.until().cloned(),
        statics_before: None,
        streams: historic.and_then(|historic| historic.streams.listed().map(<[_]>::to_vec)),
        has_events_by_default: false,
        from: dataset.map(|dataset| terms(&dataset.default)),
        from_named: dataset.and_then(|dataset| dataset.named.as_deref()).map(terms),
    }
}
