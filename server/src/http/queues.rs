//! Taking events out of queues.

use std::sync::Arc;
use std::time::Duration;

use bdpl_bus::{Leased, POSITION_HEADER, Subscription, duration_of, write_events};
use bdpl_storage::Stored;
use bdpl_tables::OutputFormat;
use schemars::json_schema;
use serde_json::Value;
use tokio::time::{Instant, sleep_until, timeout_at};
use warp::http::StatusCode;

use super::events;
use super::pool::Permits;
use super::request::{Request, bad_request, blocking};
use super::response::{self, Reply, WithHeader};
use super::route::{Content, Parameter, Route, Shape};
use crate::answer::Answer;
use crate::error::{Code, ServiceError};
use crate::services::{deliveries, subscriptions};

const LONGEST_WAIT: u64 = 60;
/// Nothing wakes a worker when a lease ends or a pause does.
const BETWEEN_LOOKS: Duration = Duration::from_millis(200);

pub(super) fn routes() -> Vec<Route> {
    let acknowledgement: Shape = |_| {
        json_schema!({
            "type": "object",
            "properties": { "position": { "type": "integer", "minimum": 0 }, "receipt": { "type": "string" } },
        })
    };
    vec![
        Route::new("GET /subscriptions/{id}/messages", messages, "getMessages", "Get a queue's next events")
            .takes([
                Parameter::whole(
                    "limit",
                    "The most events, and never over 10,000. By default 1,000, or a shared queue's `batch`.",
                    1,
                ),
                Parameter::whole("wait", "Seconds to wait for the first, and never over 60.", 0),
                Parameter::text(
                    "lease",
                    "For a shared queue, the time until the events come again: a duration, or seconds.",
                ),
                Parameter::format(events::EVENT_FORMATS),
            ])
            .gives(200, "They come again until they are acknowledged.", Content::EVENTS)
            .with_headers([
                events::position_header().required(),
                Parameter::whole("Bdpl-Count", "How many there are.", 0).required(),
                Parameter::text("Bdpl-Receipt", "For a shared queue, what acknowledges them."),
                Parameter::whole("Bdpl-Tries", "For a shared queue, how often they have been leased.", 1),
            ])
            .fails([Code::NotAcceptable, Code::Conflict, Code::Gone, Code::OverLimit, Code::RemoteFailure]),
        Route::new(
            "POST /subscriptions/{id}/ack",
            acknowledge,
            "acknowledge",
            "Take all up to a position out of a queue, or a receipt's events out of a shared one",
        )
        .takes([
            Parameter::whole("position", "In place of the body.", 0),
            Parameter::text("receipt", "In place of the body."),
        ])
        .may_read([Content::shaped("application/json", acknowledgement)])
        .gives(204, "They do not come again.", [])
        .fails([Code::Conflict]),
    ]
}

async fn messages(request: Request) -> Reply {
    let mut queue = request.run(subscriptions::queue).await?;
    let format = request.offer().event_format(queue.settings.event_format()?)?;
    let deadline =
        Instant::now() + Duration::from_secs(request.number::<u64>("wait")?.unwrap_or(0).min(LONGEST_WAIT));
    let mut limit = request.limit()?;
    while !queue.is_active() && Instant::now() < deadline {
        sleep_until(deadline.min(Instant::now() + BETWEEN_LOOKS)).await;
        queue = request.run(subscriptions::queue).await?;
    }
    if queue.settings.is_shared() {
        if request.parameter("limit").is_none() {
            limit = queue.settings.batch_size();
        }
        return lease(&request, queue, (limit, format), deadline).await;
    } else if request.parameter("lease").is_some() {
        return Err(bad_request("`lease` is only for a shared queue"));
    }
    if queue.feed.peek(1, false).await?.events.is_empty()
        && let Ok(first) = timeout_at(deadline, queue.feed.peek(1, true)).await
    {
        first?;
    }
    let room = request.room().await?;
    let events = if queue.is_active() { queue.feed.peek(limit, false).await?.events } else { Vec::new() };
    answer(&request, &queue, events, format, room).await
}

async fn lease(
    request: &Request,
    mut queue: Arc<Subscription>,
    (limit, format): (usize, OutputFormat),
    deadline: Instant,
) -> Reply {
    let time = request.parameter("lease").map(read_lease).transpose()?;
    loop {
        let room = request.room().await?;
        let leased = request.run(move |caller, id| deliveries::lease(caller, id, limit, time)).await?;
        match leased {
            Some(Leased { events, receipt, tries }) => {
                let response = answer(request, &queue, events, format, room).await?;
                return Ok(response.with("bdpl-receipt", receipt).with("bdpl-tries", tries));
            }
            None if Instant::now() >= deadline => {
                return answer(request, &queue, Vec::new(), format, room).await;
            }
            None => drop(room),
        }
        let next_look = deadline.min(Instant::now() + BETWEEN_LOOKS);
        if !queue.is_active() {
            sleep_until(next_look).await;
        } else if let Ok(first) = timeout_at(next_look, queue.feed.peek(1, true)).await {
            first?;
        }
        queue = request.run(subscriptions::queue).await?;
    }
}

fn read_lease(text: &str) -> Result<Duration, ServiceError> {
    let value = text.parse::<f64>().map_or_else(|_| Value::from(text), Value::from);
    duration_of(&value).filter(|time| !time.is_zero()).ok_or_else(|| {
        bad_request(format!("expected seconds or a duration, of up to a day, as `lease`, found `{text}`"))
    })
}

async fn answer(
    request: &Request,
    queue: &Subscription,
    events: Vec<Stored>,
    format: OutputFormat,
    room: Permits,
) -> Reply {
    request.caller.enter()?;
    let takes_gzip = request.takes_gzip();
    let position = events.last().map_or_else(|| queue.feed.cursor(), |stored| stored.position);
    blocking(move || {
        let answer = Answer { media_type: format.media_type(), body: write_events(format, &events) };
        Ok(response::counted(answer, takes_gzip, room)?
            .with("bdpl-count", events.len())
            .with(POSITION_HEADER, position))
    })
    .await
}

async fn acknowledge(mut request: Request) -> Reply {
    let in_url = request.number("position")?;
    let body = request.json().await?;
    let is_mistyped =
        |name: &str, is_right: fn(&Value) -> bool| body.get(name).is_some_and(|value| !is_right(value));
    if is_mistyped("position", Value::is_u64) || is_mistyped("receipt", Value::is_string) {
        return Err(bad_request(
            "expected {\"position\": P} with a whole number, or {\"receipt\": R} with a string",
        ));
    }
    let position = body.get("position").map_or(in_url, Value::as_u64);
    let receipt = body.get("receipt").map_or(request.parameter("receipt"), Value::as_str).map(str::to_owned);
    let acknowledge = request.run(move |caller, id| match (subscriptions::queue(caller, id)?, position, receipt) {
        (queue, _, Some(receipt)) if queue.settings.is_shared() => Ok(queue.acknowledge_lease(&receipt)?),
        (queue, ..) if queue.settings.is_shared() => {
            Err(bad_request("this queue is shared: expected {\"receipt\": R}, with the text in the messages' Bdpl-Receipt header"))
        }
        (queue, Some(position), _) => Ok(queue.acknowledge(position)?),
        _ => Err(bad_request("expected {\"position\": P}, with the number in the messages' Bdpl-Position header")),
    });
    acknowledge.await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}
