//! A stream as Server-Sent Events.

use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use bdpl_bus::{Feed, POSITION_HEADER, write_events};
use bdpl_event::{EventFormat, vocab};
use bdpl_storage::Stored;
use bdpl_tables::OutputFormat;
use bdpl_tasks::supervisor;
use bytes::Bytes;
use serde_json::json;
use tokio::sync::mpsc::{Sender, channel};
use tokio::time::timeout;

use super::pool::Permits;
use super::request::{Request, bad_request};
use super::response::{self, Reply, WithHeader};
use crate::error::{Code, ServiceError};
use crate::services::subscriptions;

pub(super) const MEDIA_TYPE: &str = "text/event-stream";

/// A heartbeat keeps proxies from closing a quiet connection, and finds a client that has gone.
const HEARTBEAT: Duration = Duration::from_secs(15);
const EVENTS_AT_ONCE: usize = 200;
const SMALL_CHUNK_BYTES: usize = 32 << 10;

pub(super) async fn follow(request: Request) -> Reply {
    request.allow_only(["after", "format", "filter", "retractions"])?;
    let has_retractions = super::events::has_retractions(&request)?;
    let usual = OutputFormat::Rdf(EventFormat::NQuads);
    let format = request.parameter("format").map_or(Ok(usual), |_| request.offer().event_format(usual))?;
    // A client that connects again sends the same URL, so the header wins.
    let last_seen = request.header("last-event-id").filter(|id| !id.is_empty()).map(str::parse).transpose();
    let after = last_seen
        .map_err(|_| bad_request("expected a position as Last-Event-ID"))?
        .or(request.number("after")?);
    let filter = request.parameter("filter").map(str::to_owned);
    let feed = request
        .run(move |caller, name| {
            subscriptions::open_feed(caller, &vocab::stream(name), after, filter.as_deref(), has_retractions)
        })
        .await?;

    let position = feed.cursor();
    let (sender, chunks) = channel(1);
    let Request { server, caller, .. } = request;
    let take_room = move |bytes: usize| server.responses.try_take(caller.name(), bytes / 1024);
    supervisor::spawn_for_request(async move {
        tokio::select! {
            _ = send(&feed, format, &sender, take_room) => {}
            () = sender.closed() => {}
        }
    });
    Ok(response::streamed(MEDIA_TYPE, chunks).with(POSITION_HEADER, position).with("x-accel-buffering", "no"))
}

/// Nothing more is read until the client has taken the last, so a slow one holds only that. A large chunk counts against the limit on
/// responses. Past that limit, events are sent a few at a time.
async fn send(
    feed: &Arc<Feed>,
    format: OutputFormat,
    out: &Sender<io::Result<Bytes>>,
    take_room: impl Fn(usize) -> Option<Permits>,
) -> Option<()> {
    // An id with no data is no event, but a client that connects again goes on from it.
    let comment = |text: &str| format!(": {text}\nid: {}\n\n", feed.cursor());
    out.send(Ok(comment("live").into())).await.ok()?;
    loop {
        let room = out.reserve().await.ok()?;
        let chunk = match timeout(HEARTBEAT, feed.peek(EVENTS_AT_ONCE, true)).await {
            Err(_) => comment("quiet").into(),
            Ok(Ok(mut page)) => {
                let bytes: usize = page.events.iter().map(|stored| stored.logged.event.text_len()).sum();
                let held = (bytes > SMALL_CHUNK_BYTES).then(|| take_room(bytes));
                if let Some(None) = held {
                    page.events.truncate((page.events.len() * SMALL_CHUNK_BYTES).div_ceil(bytes));
                }
                feed.advance(page.last()?);
                response::holding(frames(format, &page.events), held)
            }
            Ok(Err(error)) => {
                feed.report_if_overtaken(&error);
                let last = match ServiceError::from(error) {
                    ServiceError { code: Code::Unavailable, .. } => {
                        feed.skip_ruled_out();
                        comment("closing")
                    }
                    ServiceError { code, detail, .. } => format!(
                        "event: error\ndata: {}\n\n",
                        json!({ "code": code.name(), "detail": detail })
                    ),
                };
                room.send(Ok(last.into()));
                return None;
            }
        };
        room.send(Ok(chunk));
    }
}

/// Each line of an event's document is a line of data. Only CSV has line breaks inside a value, and SSE makes each of those an LF.
fn frames(format: OutputFormat, events: &[Stored]) -> Vec<u8> {
    let mut text = Vec::new();
    for stored in events {
        let _ = writeln!(text, "id: {}", stored.position);
        let document = write_events(format, std::slice::from_ref(stored));
        let lines = document
            .strip_suffix(b"\n")
            .unwrap_or(&document)
            .split(|byte| *byte == b'\n')
            .flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|byte| *byte == b'\r'));
        for line in lines.filter(|line| !line.is_empty() || matches!(format, OutputFormat::Csv { .. })) {
            text.extend_from_slice(b"data: ");
            text.extend_from_slice(line);
            text.push(b'\n');
        }
        text.push(b'\n');
    }
    text
}
