//! The settings of a stored subscription.

use std::collections::BTreeMap;
use std::time::Duration;

use bdpl_event::{Event, EventFormat, Span, vocab};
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
    /// The URL of a webhook, or `mailto:` and addresses. With none, it is a queue.
    pub callback: Option<String>,
    /// What could stand in an EVENT block.
    pub filter: Option<String>,
    /// nquads, trig, jsonld, jsonl, json, csv or csv-exact.
    pub format: Option<String>,
    /// The position to go on after. It is acted on, and not kept.
    #[serde(default, skip_serializing)]
    pub after: Option<Position>,
    /// The most events in one POST, one mail or one lease.
    #[schemars(range(min = 1, max = MOST_IN_BATCH))]
    pub batch: Option<usize>,
    /// How long a batch may wait to be filled: a duration, or seconds.
    #[schemars(extend("type" = ["string", "number", "null"]))]
    pub delay: Option<Value>,
    /// Whether it also gets the retractions of its events. A new subscription does, unless this is false.
    pub retractions: Option<bool>,
    /// The key for signatures.
    pub secret: Option<String>,
    /// More headers for each POST. Their values are never shown again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub headers: Option<BTreeMap<String, String>>,
    /// For a webhook, JSON whose strings are templates. For mail, one template.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("type" = ["object", "array", "string", "null"]))]
    pub body: Option<Value>,
    /// The template of a mail's subject.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
    /// Whether it is a queue for many workers, which each lease other events.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<bool>,
    /// How long a worker of a shared queue has until its events come again: a duration, or seconds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("type" = ["string", "number", "null"]))]
    pub lease: Option<Value>,
    /// How often an event is leased, or refused by the callback, before it is a dead letter.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = MOST_TRIES))]
    pub tries: Option<u32>,
    /// The server sets the owner.
    #[schemars(skip)]
    pub owner: Option<String>,
    /// What a SOAP Subscribe has asked for. The bus stores this, and leaves its meaning to the [`Binder`](crate::Binder).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(skip)]
    pub wsn: Option<Value>,
}

pub const MOST_IN_BATCH: usize = 10_000;
const MOST_TRIES: u32 = 1000;
const DAY: Duration = Duration::from_secs(24 * 60 * 60);
const USUAL_LEASE: Duration = Duration::from_secs(30);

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
        self.lease_time()?;
        if !(1..=MOST_TRIES).contains(&self.most_tries()) {
            return Err(BusError::WrongSettings(format!("expected 1 to {MOST_TRIES} tries")));
        }
        let has_callback = self.callback.is_some();
        let is_mail = self.is_mail();
        let uses = [
            ("headers", self.headers.is_some(), has_callback && !is_mail, "a webhook"),
            ("secret", self.secret.is_some(), !is_mail, "a webhook"),
            ("body", self.body.is_some(), has_callback, "a webhook or mail"),
            ("subject", self.subject.is_some(), is_mail, "mail"),
            ("shared", self.is_shared(), !has_callback, "a queue"),
            ("lease", self.lease.is_some(), self.is_shared(), "a shared queue"),
            ("tries", self.tries.is_some(), has_callback || self.is_shared(), "a callback or a shared queue"),
        ];
        match uses.into_iter().find(|(_, is_given, applies, _)| *is_given && !applies) {
            Some((name, .., kind)) => {
                Err(BusError::WrongSettings(format!("`{name}` is only for {kind}: null clears it")))
            }
            None => Ok(()),
        }
    }

    pub fn is_mail(&self) -> bool {
        let scheme = self.callback.as_deref().and_then(|callback| callback.split_once(':'));
        scheme.is_some_and(|(scheme, _)| scheme.eq_ignore_ascii_case("mailto"))
    }

    pub fn is_shared(&self) -> bool {
        self.shared == Some(true)
    }

    pub fn most_tries(&self) -> u32 {
        self.tries.unwrap_or(if self.is_shared() { 5 } else { 3 })
    }

    pub fn lease_time(&self) -> Result<Duration> {
        let Some(lease) = &self.lease else { return Ok(USUAL_LEASE) };
        duration_of(lease).filter(|lease| !lease.is_zero()).ok_or_else(|| {
            BusError::WrongSettings(
                "expected a lease of up to a day, as in \"PT5M\", or in seconds".to_owned(),
            )
        })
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
        self.delay.as_ref().map_or(Some(Duration::ZERO), duration_of).ok_or_else(|| {
            BusError::WrongSettings(
                "expected a delay of up to a day, as in \"PT0.5S\", or in seconds".to_owned(),
            )
        })
    }
}

/// Reads a duration of up to a day, which may also be a number of seconds.
pub fn duration_of(value: &Value) -> Option<Duration> {
    let seconds = match value {
        Value::String(text) => text.parse::<Span>().ok()?.0 as f64 / 1e9,
        other => other.as_f64()?,
    };
    Duration::try_from_secs_f64(seconds).ok().filter(|duration| *duration <= DAY)
}

/// An event as the object that JSON Lines has for it.
pub fn flat_event(event: &Event) -> serde_json::Map<String, Value> {
    let line = Writer::new(OutputFormat::JsonLines, []).document(std::iter::once(event));
    serde_json::from_slice(&line).unwrap_or_default()
}

/// Writes events as one document that stands alone.
pub fn write_events(format: OutputFormat, events: &[Stored]) -> Vec<u8> {
    let prefixes = [("", vocab::TYPES), ("e", vocab::IDS), ("s", vocab::STREAMS), ("xsd", vocab::XSD)];
    let prefixes = prefixes.into_iter().filter(|_| format == OutputFormat::Rdf(EventFormat::TriG));
    Writer::new(format, prefixes).document(events.iter().map(|stored| &stored.logged.event))
}
