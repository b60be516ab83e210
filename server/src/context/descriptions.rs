//! What users have said of each stream: its title, its retention, and how its rows are read.

use bdpl_event::{Span, Term};
use bdpl_storage::catalog::Table;
use bdpl_storage::{Retention, Store, StoreError, WriteBatch};
use bdpl_tables::{Findings, Mapping};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{Code, ServiceError};

pub const DESCRIPTIONS: Table<Term, Description> = Table::json("stream/", "description of the stream");
/// What each stream's rows have shown of their time and their types.
pub const FINDINGS: Table<Term, Findings> = Table::json("findings/", "findings for the stream");

#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Description {
    pub(crate) title: Option<String>,
    pub(crate) description: Option<String>,
    pub(crate) tags: Option<Vec<String>>,
    pub(crate) retention: Option<Bounds>,
    /// How the rows that are sent to it become events.
    pub(crate) input: Option<Mapping>,
}

/// How much of a stream is kept. With no bound, all is.
#[derive(Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Retention")]
pub(crate) struct Bounds {
    /// A duration, counted from each event's arrival.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(example = &"P30D")]
    age: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    bytes: Option<u64>,
}

impl Description {
    pub(crate) fn retention(&self) -> Result<Retention, ServiceError> {
        let Some(Bounds { age, bytes }) = &self.retention else { return Ok(Retention::default()) };
        let wrong = |cause: &dyn std::fmt::Display| {
            ServiceError::new(Code::BadRequest, format!("the retention's age will not do: {cause}"))
        };
        match age.as_deref().map(str::parse::<Span>).transpose().map_err(|cause| wrong(&cause))? {
            Some(age) if age <= Span::ZERO => Err(wrong(&"expected more than zero")),
            age => Ok(Retention { age, bytes: *bytes }),
        }
    }
}

pub fn is_described(store: &Store, stream: &Term) -> bool {
    DESCRIPTIONS.position(store, stream).is_some()
}

pub fn mapping_of(store: &Store, stream: &Term) -> Result<Mapping, StoreError> {
    Ok(DESCRIPTIONS.value(store, stream)?.and_then(|description| description.input).unwrap_or_default())
}

pub fn findings_of(store: &Store, stream: &Term) -> Result<Findings, StoreError> {
    Ok(FINDINGS.value(store, stream)?.unwrap_or_default())
}

/// The change that adds these findings to the stream's, if any of them is new.
pub fn change_of_findings(
    store: &Store,
    stream: &Term,
    new: Findings,
) -> Result<Option<WriteBatch>, StoreError> {
    let known = findings_of(store, stream)?;
    let mut all = known.clone();
    all.add(new);
    Ok((all != known).then(|| WriteBatch::default().put(&FINDINGS, stream, &all)))
}

pub fn described_streams(store: &Store) -> Result<Vec<Term>, StoreError> {
    Ok(DESCRIPTIONS.keys(store)?.into_iter().map(|(stream, _)| stream).collect())
}

pub fn retention_of(store: &Store, stream: &Term) -> Result<Retention, ServiceError> {
    DESCRIPTIONS.value(store, stream)?.unwrap_or_default().retention()
}
