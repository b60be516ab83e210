//! Builds responses.

use std::fmt::Display;
use std::io::{self, Write};

use bdpl_governance::without_tokens;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::mpsc::Receiver;
use warp::http::header::{self, IntoHeaderName};
use warp::http::{HeaderValue, StatusCode};
pub(super) use warp::reply::Response;

use super::pool::Permits;
use crate::answer::Answer;
use crate::error::{Code, ServiceError};
use crate::services::Caller;

pub(super) type Reply = Result<Response, ServiceError>;

pub(super) trait WithHeader {
    fn with(self, name: impl IntoHeaderName, value: impl Display) -> Self;

    /// Adds the start of a warning, with all that is not printable ASCII escaped.
    fn with_warning(self, warning: &str) -> Self
    where
        Self: Sized,
    {
        self.with("bdpl-warning", warning[..warning.floor_char_boundary(500)].escape_default())
    }
}

impl WithHeader for Response {
    /// A value that no header can hold is left out.
    fn with(mut self, name: impl IntoHeaderName, value: impl Display) -> Self {
        if let Ok(value) = HeaderValue::try_from(value.to_string()) {
            self.headers_mut().insert(name, value);
        }
        self
    }
}

pub(super) fn empty(status: StatusCode) -> Response {
    warp::Reply::into_response(status)
}

pub(super) fn json(status: StatusCode, value: &impl Serialize) -> Response {
    let Answer { media_type, body } = Answer::json(value);
    let mut response = Response::new(body.into()).with(header::CONTENT_TYPE, media_type);
    *response.status_mut() = status;
    response
}

pub(super) fn ok(value: impl Serialize) -> Reply {
    Ok(json(StatusCode::OK, &value))
}

/// The answer for what a PUT or a POST made or changed, which lies in the `collection` under its `name`.
pub(super) fn stored(collection: &str, name: &str, is_new: bool, value: &impl Serialize) -> Reply {
    let name = percent_encoding::utf8_percent_encode(name, IN_PATH);
    Ok(json(if is_new { StatusCode::CREATED } else { StatusCode::OK }, value)
        .with(header::LOCATION, format!("/{collection}/{name}")))
}

pub const IN_PATH: &percent_encoding::AsciiSet =
    &percent_encoding::NON_ALPHANUMERIC.remove(b'-').remove(b'_');

pub(super) fn status(code: u16) -> StatusCode {
    StatusCode::from_u16(code).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

pub(super) fn problem(error: &ServiceError) -> Response {
    let ServiceError { code, detail, facts, .. } = error;
    let status = status(code.status());
    let mut body = json!({ "title": status.canonical_reason(), "status": status.as_u16(), "code": code.name(), "detail": detail });
    for (name, value) in facts.iter() {
        body[name] = value.clone();
    }
    with_advice(json(status, &body).with(header::CONTENT_TYPE, "application/problem+json"), error)
}

/// Logs a failed request where it belongs, and gives as much of the error as the caller may know.
pub(super) fn report(caller: &Caller, request: &str, error: ServiceError) -> ServiceError {
    if error.code.status() == 500 {
        let detail = bdpl_event::printable(&without_tokens(&error.detail));
        tracing::error!(request = &*without_tokens(request), "{detail}");
    }
    caller.refuse(request, error)
}

/// The schema of what [`problem`] gives.
pub(super) fn problem_schema() -> Value {
    let [text, whole] =
        ["string", "integer"].map(|sort| move |about: &str| json!({ "type": sort, "description": about }));
    json!({
        "type": "object",
        "required": ["title", "status", "code", "detail"],
        "properties": {
            "title": text("The status in words."),
            "status": whole("As in the response's first line."),
            "code": { "type": "string", "description": "For programs. It never changes.", "enum": Vec::from_iter(Code::ALL.iter().map(|code| code.name())) },
            "detail": text("For people."),
            "line": whole("Of the fault in the body, from 1."),
            "column": whole("In characters, from 1."),
            "id": text("Of the event that conflicts."),
            "position": whole("Of the event at which a filter failed."),
            "earliest": whole("The first position that is kept."),
            "mode": text("The one that is lacking."),
            "resource": text("The stream or graph on which it is."),
            "limit": text("The name of the server's limit."),
            "quota": text("The name of the user's quota."),
            "journal": text("Why a cluster's node cannot use NATS."),
            "retry_after": whole("Seconds until the quota allows more."),
        },
    })
}

/// Adds the headers that tell a client how to get past an error.
pub(super) fn with_advice(response: Response, ServiceError { code, facts, .. }: &ServiceError) -> Response {
    match code {
        Code::Unauthorized => response.with(header::WWW_AUTHENTICATE, "Bearer"),
        Code::Busy | Code::Unavailable | Code::RemoteFailure => response.with(header::RETRY_AFTER, 1),
        Code::OverQuota => {
            response.with(header::RETRY_AFTER, facts.get("retry_after").and_then(Value::as_u64).unwrap_or(60))
        }
        Code::DiskFull => response.with(header::RETRY_AFTER, 5),
        _ => response,
    }
}

/// Like [`document`], for one that counts against the limit on responses until it has been sent.
pub(super) fn counted(answer: Answer, takes_gzip: bool, room: Permits) -> Reply {
    let room = room.resize(answer.body.len() / 1024)?;
    Ok(document(answer, takes_gzip, room))
}

/// This may block, to compress. `held` is dropped once the body has been sent.
pub(super) fn document(
    Answer { media_type, mut body }: Answer,
    takes_gzip: bool,
    held: impl Send + 'static,
) -> Response {
    const WORTH_PACKING: usize = 2048;
    let mut is_packed = false;
    if takes_gzip && body.len() > WORTH_PACKING {
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        if let Ok(packed) = encoder.write_all(&body).and_then(|()| encoder.finish()) {
            body = packed;
            is_packed = true;
        }
    }
    body.shrink_to_fit();
    let charset = if media_type.starts_with("text/") && !media_type.contains("charset") {
        "; charset=utf-8"
    } else {
        ""
    };
    let response = Response::new(holding(body, held).into())
        .with(header::CONTENT_TYPE, format!("{media_type}{charset}"));
    let response = response.with(header::VARY, "Accept, Accept-Encoding");
    if is_packed { response.with(header::CONTENT_ENCODING, "gzip") } else { response }
}

/// `held` is dropped together with the bytes.
pub(super) fn holding(bytes: Vec<u8>, held: impl Send + 'static) -> Bytes {
    struct Holding<T>(Vec<u8>, T);
    impl<T> AsRef<[u8]> for Holding<T> {
        fn as_ref(&self) -> &[u8] {
            &self.0
        }
    }
    Bytes::from_owner(Holding(bytes, held))
}

/// An error breaks the connection off, so that the client does not take what it got for the whole.
pub(super) fn streamed(
    media_type: &str,
    mut chunks: Receiver<io::Result<impl Into<Bytes> + Send + 'static>>,
) -> Response {
    let chunks = futures_util::stream::poll_fn(move |context| chunks.poll_recv(context));
    warp::Reply::into_response(warp::reply::stream(chunks))
        .with(header::CONTENT_TYPE, media_type)
        .with(header::CACHE_CONTROL, "no-store")
}
