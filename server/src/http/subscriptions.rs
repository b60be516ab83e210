//! Webhooks and queues.

use std::time::Duration;

use bdpl_bus::{POSITION_HEADER, Settings, write_events};
use schemars::json_schema;
use serde_json::Value;
use tokio::time::timeout;
use warp::http::StatusCode;

use super::events;
use super::request::{Request, bad_request, blocking};
use super::response::{self, Reply, WithHeader};
use super::route::{Content, Parameter, Route, Shape, fields_of};
use crate::answer::Answer;
use crate::error::Code;
use crate::services::subscriptions::{self, ShownSubscription};

pub(super) fn routes() -> Vec<Route> {
    let shown = [Content::json::<ShownSubscription>()];
    let change: Shape = |generator| fields_of::<Settings>(generator, Value::Null, &[]);
    let refusals = [Code::BadQuery, Code::OutboundNotAllowed, Code::Gone];
    let position: Shape = |_| json_schema!({ "type": "object", "properties": { "position": { "type": "integer", "minimum": 0 } } });
    vec![
        Route::new(
            "GET /subscriptions",
            list,
            "listSubscriptions",
            "List the caller's subscriptions, or for an administrator all",
        )
        .gives(200, "The subscriptions.", [Content::json::<Vec<ShownSubscription>>()]),
        Route::new("POST /subscriptions", put, "addSubscription", "Make a webhook or a queue")
            .reads([Content::json::<Settings>()])
            .gives(201, "It is made.", shown)
            .fails(refusals),
        Route::new("GET /subscriptions/{id}", show, "getSubscription", "Show a subscription").gives(
            200,
            "How it stands.",
            shown,
        ),
        Route::new(
            "PUT /subscriptions/{id}",
            put,
            "putSubscription",
            "Make or change a subscription. Fields that are not given stay, and null clears one",
        )
        .may_read([Content::shaped("application/json", change)])
        .gives(200, "It is changed.", shown)
        .gives(201, "It is made.", shown)
        .fails(refusals),
        Route::new("DELETE /subscriptions/{id}", remove, "deleteSubscription", "Remove a subscription")
            .gives(204, "It is gone.", []),
        Route::new("GET /subscriptions/{id}/messages", messages, "getMessages", "Get a queue's next events")
            .takes([
                Parameter::whole("limit", "The most events: 1,000 by default, and never over 10,000.", 1),
                Parameter::whole("wait", "Seconds to wait for the first, and never over 60.", 0),
                Parameter::format(events::EVENT_FORMATS),
            ])
            .gives(200, "They come again until they are acknowledged.", Content::EVENTS)
            .with_headers([
                events::position_header().required(),
                Parameter::whole("Bdpl-Count", "How many there are.", 0).required(),
            ])
            .fails([Code::NotAcceptable, Code::Conflict, Code::Gone, Code::OverLimit, Code::RemoteFailure]),
        Route::new(
            "POST /subscriptions/{id}/ack",
            acknowledge,
            "acknowledge",
            "Take all up to a position out of a queue",
        )
        .takes([Parameter::whole("position", "In place of the body.", 0)])
        .may_read([Content::shaped("application/json", position)])
        .gives(204, "They do not come again.", [])
        .fails([Code::Conflict]),
    ]
}

async fn list(request: Request) -> Reply {
    response::ok(request.run(|caller, _| subscriptions::list(caller)).await?)
}

async fn show(request: Request) -> Reply {
    response::ok(request.run(subscriptions::show).await?)
}

async fn put(mut request: Request) -> Reply {
    let fields = request.json().await?;
    let id = request.name.clone();
    let put = request.run(move |caller, _| subscriptions::put(caller, id.as_deref(), fields));
    let (is_new, subscription) = put.await?;
    response::stored("subscriptions", &subscription.id, is_new, &subscription)
}

pub(super) async fn remove(request: Request) -> Reply {
    request.run(subscriptions::remove).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

async fn messages(request: Request) -> Reply {
    const LONGEST_WAIT: u64 = 60;
    let queue = request.run(subscriptions::queue).await?;
    let feed = queue.feed.clone();
    let usual = queue.settings.event_format()?;
    let limit = request.limit()?;
    let format = request.offer().event_format(usual)?;
    let takes_gzip = request.takes_gzip();
    if let Some(seconds) = request.number::<u64>("wait")?
        && feed.peek(1, false).await?.events.is_empty()
        && let Ok(first) = timeout(Duration::from_secs(seconds.min(LONGEST_WAIT)), feed.peek(1, true)).await
    {
        first?;
    }
    let room = request.room().await?;
    let page = feed.peek(limit, false).await?;
    request.caller.enter()?;
    blocking(move || {
        let answer = Answer { media_type: format.media_type(), body: write_events(format, &page.events) };
        let response = response::counted(answer, takes_gzip, room)?.with("bdpl-count", page.events.len());
        Ok(response.with(POSITION_HEADER, page.last().unwrap_or_else(|| feed.cursor())))
    })
    .await
}

async fn acknowledge(mut request: Request) -> Reply {
    let in_url = request.number("position")?;
    let position = request.json().await?.get("position").map_or(in_url, Value::as_u64);
    let position = position.ok_or_else(|| {
        bad_request("expected {\"position\": P}, with the number in the messages' Bdpl-Position header")
    })?;
    request.run(move |caller, id| subscriptions::acknowledge(caller, id, position)).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}
