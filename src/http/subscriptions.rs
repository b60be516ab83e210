//! Webhooks and queues.

use std::time::Duration;

use bdpl_bus::{POSITION_HEADER, Page, write_events};
use tokio::time::timeout;
use warp::http::StatusCode;

use super::request::{Request, bad_request, blocking};
use super::response::{self, Reply, WithHeader};
use crate::platform::Answer;

pub(super) async fn list(request: Request) -> Reply {
    response::ok(request.run(|session, _| session.subscriptions()).await?)
}

pub(super) async fn show(request: Request) -> Reply {
    response::ok(request.run(|session, id| session.subscription(id)).await?)
}

pub(super) async fn put(mut request: Request) -> Reply {
    request.allow_only(&[])?;
    let fields = request.json().await?;
    response::stored(
        "subscriptions",
        "id",
        request
            .run(|session, id| session.put_subscription(Some(id).filter(|id| !id.is_empty()), fields))
            .await?,
    )
}

pub(super) async fn remove(request: Request) -> Reply {
    request.run(|session, id| session.remove_subscription(id)).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}

pub(super) async fn messages(request: Request) -> Reply {
    const LONGEST_WAIT: u64 = 60;
    request.allow_only(&["limit", "wait", "format"])?;
    let (feed, usual) = request.run(|session, id| session.queue(id)).await?;
    let (limit, format, takes_gzip) =
        (request.limit()?, request.offer().event_format(usual)?, request.takes_gzip());
    let mut page = feed.peek(limit, false).await?;
    if let Some(seconds) = request.number::<u64>("wait")?.filter(|_| page.events.is_empty()) {
        page = timeout(Duration::from_secs(seconds.min(LONGEST_WAIT)), feed.peek(limit, true))
            .await
            .unwrap_or_else(|_| Ok(Page::default()))?;
    }
    request.session.enter()?;
    blocking(move || {
        let answer = Answer { media_type: format.media_type(), body: write_events(format, &page.events) };
        let response = response::document(answer, takes_gzip, ()).with("bdpl-count", page.events.len());
        Ok(response.with(POSITION_HEADER, page.last().unwrap_or_else(|| feed.cursor())))
    })
    .await
}

pub(super) async fn acknowledge(mut request: Request) -> Reply {
    request.allow_only(&["position"])?;
    let position = request
        .json()
        .await?
        .get("position")
        .and_then(serde_json::Value::as_u64)
        .or(request.number("position")?);
    let position = position.ok_or_else(|| {
        bad_request("expected {\"position\": P}, with the number in the messages' Bdpl-Position header")
    })?;
    request.run(move |session, id| session.acknowledge(id, position)).await?;
    Ok(response::empty(StatusCode::NO_CONTENT))
}
