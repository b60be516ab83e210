//! A standing query as the log has it.

use std::sync::Arc;

use bdpl_compiler::{QueryLimits, Share, TimeSource};
use bdpl_event::Time;
use bdpl_storage::Position;
use serde::{Deserialize, Serialize};

use crate::error::Result;
use crate::query::Query;

/// What a user has registered.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Definition {
    pub text: String,
    pub uses_arrival_time: bool,
    #[serde(with = "as_text")]
    pub since: Option<i128>,
    pub replaces: Option<Origin>,
    /// A query with no owner is the administrator's.
    pub owner: Option<String>,
}

/// How a query is to be run, beside its definition.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registration {
    pub is_spread: bool,
    /// Whether `since` gives each event the static data of its arrival, and not the present data.
    pub is_as_of: bool,
}

/// What a replacement needs to know to fill its windows again.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Origin {
    /// Where the first of the queries that have replaced each other began.
    pub start: Start,
    /// The latest time on its streams.
    #[serde(with = "as_text")]
    pub latest: Option<i128>,
    /// Whether its streams have had so few events since the start that it can catch up at once.
    pub is_short: bool,
}

/// Which stored events a query goes over: those after a position, of a time or later.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Start {
    pub after: Position,
    #[serde(with = "as_text")]
    pub time: Option<i128>,
}

/// A definition, with its id and its place in the log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredQuery {
    pub id: String,
    /// The query is in force from this position on.
    pub position: Position,
    pub definition: Definition,
    /// Which share this is of a query that is spread by key. A checkpoint keeps the shares apart.
    #[serde(skip)]
    pub share: Option<Share>,
}

impl StoredQuery {
    /// The query was within the limits when it was registered, whatever they are now.
    pub fn compile(&self) -> Result<Query> {
        let mut plan = bdpl_compiler::compile(&self.id, &self.id, &self.definition.text, QueryLimits::NONE)?;
        if self.definition.uses_arrival_time {
            plan.time = TimeSource::Arrival;
        }
        plan.owner = self.definition.owner.as_deref().map(Arc::from);
        if let Some(share) = self.share {
            plan.take_share(share);
        }
        Ok(Arc::new(plan))
    }

    pub fn start(&self) -> Start {
        match (self.definition.since, self.definition.replaces) {
            (Some(time), Some(Origin { start: Start { after: 0, time: earlier }, .. })) => {
                Start { after: 0, time: earlier.min(Some(time)) }
            }
            (Some(time), _) => Start { after: 0, time: Some(time) },
            (None, Some(origin)) => origin.start,
            (None, None) => Start { after: self.position, time: None },
        }
    }

    /// Each of these gives the query stored events from before its registration.
    pub(crate) fn pasts(&self) -> impl Iterator<Item = Start> {
        let since = self.definition.since.map(|time| Start { after: 0, time: Some(time) });
        since.into_iter().chain(self.definition.replaces.map(|origin| origin.start))
    }
}

impl Start {
    pub(crate) fn first_time(self) -> Time {
        self.time.map_or(Time::NEVER, Time)
    }
}

/// JSON's numbers do not hold nanoseconds of any year.
mod as_text {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(number: &Option<i128>, serializer: S) -> Result<S::Ok, S::Error> {
        number.map(|number| number.to_string()).serialize(serializer)
    }

    pub fn deserialize<'a, D: Deserializer<'a>>(deserializer: D) -> Result<Option<i128>, D::Error> {
        Option::<String>::deserialize(deserializer)?
            .map(|text| text.parse().map_err(D::Error::custom))
            .transpose()
    }
}
