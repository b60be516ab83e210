//! Webhooks: each batch is POSTed as one document, in the subscription's format or as its `body` says.

mod body;

use std::sync::Arc;

use bdpl_bus::{BusError, Push, Settings, write_events};
use body::Body;
use reqwest::RequestBuilder;
use reqwest::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};

use crate::callback::post;
use crate::error::blocking;
use crate::push::{Pusher, Subscriber};
use crate::{Batch, Callback, ConnectorError, Sink};

/// The server sets these, or they belong to the connection.
const RESERVED_HEADERS: [&str; 12] = [
    "connection",
    "content-encoding",
    "content-length",
    "expect",
    "host",
    "keep-alive",
    "te",
    "transfer-encoding",
    "upgrade",
    "webhook-id",
    "webhook-signature",
    "webhook-timestamp",
];

pub fn push(callback: Callback, settings: &Settings) -> Arc<dyn Push> {
    let webhook = Webhook::new(callback, settings).map(Arc::new);
    Arc::new(Pusher(WebhookSink(webhook)))
}

/// Settings that will not do are refused when they are given. If they are stored all the same, each delivery says so.
#[derive(Clone)]
struct WebhookSink(Result<Arc<Webhook>, BusError>);

struct Webhook {
    callback: Callback,
    headers: HeaderMap,
    body: Option<Body>,
}

impl Webhook {
    fn new(callback: Callback, settings: &Settings) -> Result<Self, BusError> {
        let mut headers = HeaderMap::new();
        for (name, value) in settings.headers.iter().flatten() {
            let wrong = |cause: &str| {
                BusError::WrongSettings(format!("the header `{}` {cause}", name.escape_default()))
            };
            let name = HeaderName::try_from(name).map_err(|_| wrong("has no valid name"))?;
            if RESERVED_HEADERS.contains(&name.as_str()) || name.as_str().starts_with("bdpl-") {
                return Err(wrong("is set by the server"));
            }
            let mut value = HeaderValue::try_from(value.trim())
                .map_err(|_| wrong("has a line break or a control character"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        let body = settings.body.as_ref().map(|body| Body::new(body, &callback.url)).transpose()?;
        Ok(Self { callback, headers, body })
    }

    /// Makes the POST of the batch's events from `start` on, or of the first of them, and gives their number.
    fn request(&self, batch: &Batch, start: usize) -> Result<(RequestBuilder, usize), ConnectorError> {
        let mut events = &batch.events[start..];
        let (media_type, bytes) = match &self.body {
            Some(body) => {
                events = body.templates.next_group(events);
                ("application/json", body.render(batch, events)?)
            }
            None => (batch.format.media_type(), write_events(batch.format, events)),
        };
        let mut headers = self.headers.clone();
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(media_type));
        Ok((self.callback.request(batch, events, headers, bytes)?, events.len()))
    }
}

impl Subscriber for WebhookSink {
    fn check(&self) -> Result<(), BusError> {
        self.0.clone()?.callback.check()
    }
}

impl Sink for WebhookSink {
    async fn send(&mut self, batch: Batch, accepted: &mut usize) -> Result<(), ConnectorError> {
        let webhook = self.0.clone()?;
        if webhook.body.is_none() {
            let (request, count) = webhook.request(&batch, 0)?;
            // A slow callback holds only the body in memory.
            drop(batch);
            post(request).await?;
            *accepted = count;
            return Ok(());
        }
        let batch = Arc::new(batch);
        while *accepted < batch.events.len() {
            let (webhook, batch, start) = (webhook.clone(), batch.clone(), *accepted);
            // A template may take long.
            let (request, count) = blocking(move || webhook.request(&batch, start)).await?;
            post(request).await?;
            *accepted += count;
        }
        Ok(())
    }

    fn sends_singly(&self) -> bool {
        self.0.iter().flat_map(|webhook| &webhook.body).any(|body| !body.templates.takes_batches())
    }
}
