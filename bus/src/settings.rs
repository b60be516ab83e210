//! The settings of a stored subscription.

use std::time::Duration;

use bdpl_event::{EventFormat, Span, vocab};
use bdpl_storage::{Position, Stored};
use bdpl_tables::{OutputFormat, Writer};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::error::{BusError, Result};

/// A subscription, as its owner gives it and as it is stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    /// A short name or an IRI.
    #[schemars(length(min = 1), example = &"Alerts")]
    pub stream: String,
    /// The URL of a webhook. With none, it is a queue.
    pub callback: Option<String>,
    /// What could stand in an EVENT block.
    pub filter: Option<String>,
    /// nquads, trig, jsonld, jsonl, json, csv or csv-exact.
    pub format: Option<String>,
    /// The position to go on after. It is acted on, and not kept.
    #[serde(default, skip_serializing)]
    pub after: Option<Position>,
    /// The most events in one POST.
    #[schemars(range(min = 1, max = MOST_IN_BATCH))]
    pub batch: Option<usize>,
    /// How long a batch may wait to be filled: a duration, or seconds.
    #[schemars(extend("type" = ["string", "number", "null"]))]
    pub delay: Option<Value>,
    /// Whether it also gets the retractions of its events. A new subscription does, unless this is false.
    pub retractions: Option<bool>,
    /// The key for signatures.
    pub secret: Option<String>,
    /// The server sets the owner.
    #[schemars(skip)]
    pub owner: Option<String>,
    /// What a SOAP Subscribe has asked for. The bus stores this, and leaves its meaning to the [`Binder`](crate::Binder).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub wsn: Option<Value>,
}

pub const MOST_IN_BATCH: usize = 10_000;
const LONGEST_DELAY: Duration = Duration::from_secs(24 * 60 * 60);

impl Settings {
    pub(crate) fn check(&self) -> Result<()> {
        if self.stream.is_empty() {
            return Err(BusError::WrongSettings("expected a name or an IRI as the stream".to_owned()));
        }
        if !(1..=MOST_IN_BATCH).contains(&self.batch_size()) {
            return Err(BusError::WrongSettings(format!("expected a batch of 1 to {MOST_IN_BATCH} events")));
        }
        self.event_format()?;
        self.batch_delay()?;
        Ok(())
    }

    pub fn event_format(&self) -> Result<OutputFormat> {
        let Some(name) = &self.format else { return Ok(OutputFormat::Rdf(EventFormat::NQuads)) };
        OutputFormat::named(name).ok_or_else(|| {
            BusError::WrongSettings(
                "expected nquads, trig, jsonld, jsonl, json, csv or csv-exact as the format".to_owned(),
            )
        })
    }

    /// A subscription that was stored without the setting has a consumer that would take a retraction for an alert.
    pub fn has_retractions(&self) -> bool {
        self.retractions == Some(true)
    }

    pub fn batch_size(&self) -> usize {
        self.batch.unwrap_or(if self.delay.is_some() { 1000 } else { 1 })
    }

    pub fn batch_delay(&self) -> Result<Duration> {
        let seconds = match &self.delay {
            None => Some(0.0),
            Some(Value::String(text)) => text.parse::<Span>().ok().map(|span| span.0 as f64 / 1e9),
            Some(other) => other.as_f64(),
        };
        match seconds.map(Duration::try_from_secs_f64) {
            Some(Ok(delay)) if delay <= LONGEST_DELAY => Ok(delay),
            _ => Err(BusError::WrongSettings(
                "expected a delay of up to a day, as in \"PT0.5S\", or in seconds".to_owned(),
            )),
        }
    }
}

/// Writes events as one document that stands alone.
pub fn write_events(format: OutputFormat, events: &[Stored]) -> Vec<u8> {
    let prefixes = [("", vocab::TYPES), ("e", vocab::IDS), ("s", vocab::STREAMS), ("xsd", vocab::XSD)];
    let prefixes = prefixes.into_iter().filter(|_| format == OutputFormat::Rdf(EventFormat::TriG));
    Writer::new(format, prefixes).document(events.iter().map(|stored| &stored.logged.event))
}
