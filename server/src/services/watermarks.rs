//! How far each stream is believed complete, and the delays that users set.

use bdpl_event::{Span, Term, Time};
use bdpl_runtime::DELAYS;
use bdpl_storage::WriteBatch;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use crate::context::{Context, reports};
use crate::error::{Code, ServiceError};

const LONGEST_DELAY: Span = Span(365 * 24 * 3600 * 1_000_000_000);

/// How a stream stands in time.
#[derive(Default)]
pub(super) struct Timing {
    pub watermark: Option<Time>,
    pub delay: Span,
    pub is_delay_set: bool,
    pub suggested_delay: Option<Span>,
    pub is_live: bool,
}

#[derive(Default, Serialize, JsonSchema)]
pub(super) struct ShownTiming {
    /// The time up to which it is believed complete. A list does not tell that of a stream that queries write.
    watermark: Option<String>,
    /// For how long its readers wait for events that are out of order.
    delay: Option<String>,
    /// The same, unless a user has set the delay.
    learned_delay: Option<String>,
    /// A delay that would cover the events that steadily come late.
    suggested_delay: Option<String>,
    /// Whether its watermark goes on with the wall clock while it is quiet.
    live: Option<bool>,
}

impl Timing {
    /// For a stream that publishers write to.
    pub fn of(context: &Context, stream: &Term) -> Result<Self, ServiceError> {
        let mut watermark = context.store.watermark(stream, false)?.unwrap_or_default();
        watermark.set_delay = DELAYS.value(&context.store, stream)?.map(|delay| Span(delay.into()));
        Ok(Self {
            watermark: watermark
                .at(context.queries.tick_time(), Span::ZERO)
                .filter(|time| *time > Time::NEVER),
            delay: watermark.delay(),
            is_delay_set: watermark.set_delay.is_some(),
            suggested_delay: watermark.suggested_delay(),
            is_live: watermark.is_live(),
        })
    }

    /// A derived stream follows the queries that have written its latest events. This waits for their workers.
    pub fn following_writers(mut self, context: &Context, stream: &Term) -> Result<Self, ServiceError> {
        const LATEST: u64 = 32;
        if self.watermark.is_some() {
            return Ok(self);
        }
        let after = context.store.position_before_last(stream, LATEST)?;
        let positions: Vec<_> = context
            .store
            .positions(stream, after + 1..u64::MAX)
            .take(LATEST as usize)
            .collect::<Result<_, _>>()?;
        let latest = context.store.local_events(&positions)?;
        let mut writers = Vec::from_iter(
            latest.into_iter().filter_map(|stored| Some(stored.logged.derivation?.query.text().to_owned())),
        );
        writers.sort();
        writers.dedup();
        let running = reports(context, &writers)?.into_iter().filter(|report| !report.is_suspended());
        if let Some(last) = running.filter_map(|report| report.stats).min_by_key(|stats| stats.clock) {
            self.watermark = last.clock;
            self.is_live = last.is_live;
        }
        Ok(self)
    }

    pub fn shown(self) -> ShownTiming {
        ShownTiming {
            watermark: self.watermark.map(|time| time.to_string()),
            delay: Some(self.delay.to_string()),
            learned_delay: (!self.is_delay_set).then(|| self.delay.to_string()),
            suggested_delay: self.suggested_delay.map(|delay| delay.to_string()),
            live: Some(self.is_live),
        }
    }
}

/// Takes `delay` out of the fields of a stream, and gives the change that it asks for. `null` has the delay learned again.
pub(super) fn change_of_delay(
    stream: &Term,
    fields: &mut Map<String, Value>,
) -> Result<WriteBatch, ServiceError> {
    // What the server has told may be sent back, and must not fix what is learned.
    let given = fields
        .shift_remove("delay")
        .filter(|delay| delay.is_null() || fields.get("learned_delay") != Some(delay));
    let delay = match &given {
        None => return Ok(WriteBatch::default()),
        Some(Value::Null) => return Ok(WriteBatch::default().delete(&DELAYS, stream)),
        Some(Value::String(text)) => text.parse().ok(),
        Some(other) => other.as_f64().map(|seconds| Span((seconds * 1e9) as i128)),
    };
    match delay.filter(|delay| (Span::ZERO..=LONGEST_DELAY).contains(delay)) {
        Some(delay) => Ok(WriteBatch::default().put(&DELAYS, stream, &(delay.0 as u64))),
        None => Err(ServiceError::new(
            Code::BadRequest,
            "expected a delay of up to a year, as in \"PT10M\", or in seconds, or null to have it learned",
        )),
    }
}
