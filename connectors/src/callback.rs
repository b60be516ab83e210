//! The POST to a subscriber's URL, which webhooks and SOAP share.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use bdpl_bus::{Authorizer, BusError, POSITION_HEADER, SUBSCRIPTION_HEADER};
use bdpl_event::{Digest, printable};
use bdpl_net::{EgressPolicy, Outbound};
use bdpl_storage::Stored;
use hmac::{Hmac, Mac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{RequestBuilder, Response};

use crate::error::ConnectorError;
use crate::sink::Batch;

/// The header that tells a callback that retention took events below this position before it got them.
const LOST_BEFORE_HEADER: &str = "bdpl-lost-before";
const SIGNATURE_HEADER: &str = "bdpl-signature";
const TEST_HEADER: &str = "bdpl-test";
/// The bytes of a refusal's body that its reason shows.
const LONGEST_EXCERPT: usize = 200;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(24 * 60 * 60);

/// All but the unreserved characters of URIs. A header must be ASCII, where an IRI may have any letter.
const ESCAPED_IN_HEADER: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// Where a subscription's events are POSTed.
#[derive(Clone)]
pub struct Callback {
    pub subscription: String,
    pub url: String,
    /// The key for signatures.
    pub secret: Option<String>,
    pub egress: EgressPolicy,
    /// The owner's rights may change, so the authorizer is asked for each POST.
    pub authorizer: Arc<dyn Authorizer>,
}

/// A name for one delivery of these events, which is the same each time that it is tried.
pub(crate) fn delivery_id(subscription: &str, events: &[Stored], is_test: bool) -> String {
    let mut digest = Digest::new();
    digest.bytes(subscription.as_bytes());
    for stored in events {
        digest.number(stored.position).bytes(stored.logged.event.id().text().as_bytes());
    }
    // A receiver must not take a test for a repeat, or the real delivery for a repeat of the test.
    if is_test {
        digest.number(bdpl_tasks::random());
    }
    format!("msg_{:032x}", digest.finish())
}

impl Callback {
    fn client(&self) -> &Outbound {
        self.egress.client(self.authorizer.is_restricted())
    }

    pub(crate) fn check(&self) -> Result<(), BusError> {
        Ok(self.client().check(&self.url)?)
    }

    /// Makes the POST of a body that was made of these events of the batch.
    pub(crate) fn request(
        &self,
        batch: &Batch,
        events: &[Stored],
        headers: HeaderMap,
        body: Vec<u8>,
    ) -> Result<RequestBuilder, ConnectorError> {
        let subscription = utf8_percent_encode(&self.subscription, ESCAPED_IN_HEADER).to_string();
        let id = delivery_id(&self.subscription, events, batch.is_test);
        let seconds = (bdpl_tasks::now().0 / 1_000_000_000).to_string();
        let mut request = self.client().post(&self.url)?.headers(headers);
        request = request.header(SUBSCRIPTION_HEADER, subscription);
        request = request.header("webhook-id", &id).header("webhook-timestamp", &seconds);
        if batch.is_test {
            request = request.header(TEST_HEADER, "true");
        } else if let Some(last) = events.last() {
            request = request.header(POSITION_HEADER, last.position);
        }
        if let Some(position) = batch.lost_before {
            request = request.header(LOST_BEFORE_HEADER, position);
        }
        if let Some(secret) = &self.secret {
            let own = keyed(secret.as_bytes()).chain_update(&body).finalize().into_bytes();
            request = request.header(SIGNATURE_HEADER, format!("sha256={own:x}"));
            request = request.header("webhook-signature", standard_signature(secret, &id, &seconds, &body));
        }
        Ok(request.body(body))
    }
}

fn keyed(key: &[u8]) -> Hmac<sha2::Sha256> {
    Hmac::new_from_slice(key).expect("HMAC takes any key")
}

/// As Standard Webhooks 1.0 has it. Its secrets are `whsec_` and the key in Base64.
fn standard_signature(secret: &str, id: &str, seconds: &str, body: &[u8]) -> String {
    let decoded = secret.strip_prefix("whsec_").and_then(|text| STANDARD.decode(text).ok());
    let mac = keyed(decoded.as_deref().unwrap_or(secret.as_bytes()));
    let signature = mac.chain_update(format!("{id}.{seconds}.")).chain_update(body).finalize().into_bytes();
    format!("v1,{}", STANDARD.encode(signature))
}

/// Sends a POST. The callback takes all of its events, or none.
pub(crate) async fn post(request: RequestBuilder) -> Result<(), ConnectorError> {
    let mut response = request.send().await.map_err(ConnectorError::Unreachable)?;
    let status = response.status();
    if status.is_success() {
        // A short answer is read, so that the connection can be used again.
        if response.content_length().is_some_and(|length| length < 4096) {
            while let Ok(Some(_)) = response.chunk().await {}
        }
        return Ok(());
    }
    let advice = if status.is_redirection() { ", and redirects are not followed" } else { "" };
    let reason = format!("the callback answered {status}{advice}");
    Err(match (status.as_u16(), retry_after(&response)) {
        (410, _) => ConnectorError::Gone,
        (_, Some(wait)) => ConnectorError::Later { reason, wait },
        (400 | 413 | 415 | 422, None) => {
            let start = response.chunk().await.ok().flatten().unwrap_or_default();
            let shown = String::from_utf8_lossy(&start[..start.len().min(LONGEST_EXCERPT)]);
            let words = printable(&Vec::from_iter(shown.split_whitespace()).join(" "));
            let rest = if start.len() > LONGEST_EXCERPT { "…" } else { "" };
            let reason = if words.is_empty() { reason } else { format!("{reason}: {words}{rest}") };
            ConnectorError::Undeliverable { reason, details: serde_json::Value::Null }
        }
        (_, None) => ConnectorError::Refused(reason),
    })
}

/// The header has seconds or a date. A refusal of the content itself does not pass with time, except that 413 may (RFC 9110, 15.5.14).
fn retry_after(response: &Response) -> Option<Duration> {
    if matches!(response.status().as_u16(), 400 | 415 | 422) {
        return None;
    }
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?.trim();
    let wait = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default(),
    };
    Some(wait.min(LONGEST_RETRY_AFTER))
}
