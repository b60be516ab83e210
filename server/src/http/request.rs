//! A request's parts, read with messages that say what was expected.

use std::str::FromStr;
use std::sync::Arc;

use bdpl_event::{Term, Time, vocab};
use bdpl_tasks::supervisor;
use mediatype::{MediaTypeList, ReadParams, names};
use percent_encoding::percent_decode_str;
use serde_json::{Map, Value};
use warp::http::HeaderMap;
use warp::http::header::{self, AsHeaderName};

use super::Server;
use super::body::{Body, Text};
use super::pool::Permits;
use super::response::{self, Reply};
use crate::answer::Answer;
use crate::answer::Offer;
use crate::error::{Code, ServiceError};
use crate::services::Caller;

pub(super) const MOST_IN_PAGE: usize = 10_000;

pub(super) struct Request {
    pub server: Arc<Server>,
    pub caller: Caller,
    pub path: String,
    /// The stream or the id in the path, if the route has one.
    pub name: Option<String>,
    /// The parameters of the URL and, for SPARQL, from a form.
    pub parameters: Vec<(String, String)>,
    pub body: Body,
    pub headers: HeaderMap,
}

/// Runs work that may block on a thread for that. It runs to its end even if the client leaves.
pub(super) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ServiceError> + Send + 'static,
) -> Result<T, ServiceError> {
    let outcome = tokio::task::spawn_blocking(|| supervisor::contain(work)).await;
    outcome.ok().flatten().ok_or_else(ServiceError::of_panic)?
}

/// The Content-Type, in lower case and without its parameters.
pub(super) fn media_type(headers: &HeaderMap) -> String {
    let value = headers.get(header::CONTENT_TYPE).and_then(|value| str::from_utf8(value.as_bytes()).ok());
    value.and_then(|value| value.split(';').next()).unwrap_or_default().trim().to_ascii_lowercase()
}

pub(super) fn bad_request(detail: impl std::fmt::Display) -> ServiceError {
    ServiceError::new(Code::BadRequest, detail)
}

pub(super) fn bad_json(error: serde_json::Error) -> ServiceError {
    ServiceError::new(Code::BadSyntax, format!("expected a JSON object: {error}"))
        .with("line", error.line())
        .with("column", error.column())
}

impl Request {
    pub fn new(
        server: Arc<Server>,
        caller: Caller,
        path: &str,
        name: Option<&str>,
        query: &str,
        headers: HeaderMap,
        body: Body,
    ) -> Result<Self, ServiceError> {
        let name = name.map(|name| percent_decode_str(name).decode_utf8().map(String::from));
        let name = name.transpose().map_err(|_| bad_request("the path is not UTF-8"))?;
        Ok(Self {
            server,
            caller,
            path: path.to_owned(),
            name,
            parameters: form_urlencoded::parse(query.as_bytes()).into_owned().collect(),
            body,
            headers,
        })
    }

    /// Runs `work` where it may block, with the caller and the name in the path.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Caller, &str) -> Result<T, ServiceError> + Send + 'static,
    ) -> Result<T, ServiceError> {
        let caller = self.caller.clone();
        let name = self.name.clone().unwrap_or_default();
        blocking(move || work(&caller, &name)).await
    }

    /// Takes room for a large document before it is made. [`response::counted`] keeps as much as it needs.
    pub async fn room(&self) -> Result<Permits, ServiceError> {
        const USUAL_KB: usize = 16 << 10;
        self.server.responses.take(self.caller.name(), USUAL_KB).await
    }

    /// Like [`Request::run`], for work that makes a document which may be large.
    pub async fn document(
        &self,
        work: impl FnOnce(&Caller, &str) -> Result<Answer, ServiceError> + Send + 'static,
    ) -> Reply {
        let (room, takes_gzip) = (self.room().await?, self.takes_gzip());
        self.run(move |caller, name| response::counted(work(caller, name)?, takes_gzip, room)).await
    }

    pub fn stream(&self) -> Option<Term> {
        self.name.as_deref().map(vocab::stream)
    }

    pub fn header(&self, name: impl AsHeaderName) -> Option<&str> {
        str::from_utf8(self.headers.get(name)?.as_bytes()).ok()
    }

    pub fn media_type(&self) -> String {
        media_type(&self.headers)
    }

    pub fn media_parameter(&self, wanted: &str) -> Option<String> {
        let mut parameters =
            self.header(header::CONTENT_TYPE)?.split(';').filter_map(|part| part.split_once('='));
        let (_, value) = parameters.find(|(name, _)| name.trim().eq_ignore_ascii_case(wanted))?;
        Some(value.trim().trim_matches(['"', '\'']).to_owned())
    }

    /// The server's URL, as this client knows it. It is told to no other, so a client that lies misleads only itself.
    pub fn base(&self) -> String {
        let first = |name: &str| self.header(name)?.split(',').next().map(str::trim);
        let is_secure = first("x-forwarded-proto")
            .map_or(self.server.has_tls, |scheme| scheme.eq_ignore_ascii_case("https"));
        let scheme = if is_secure { "https" } else { "http" };
        let host = first("x-forwarded-host").or(first("host")).filter(|host| host.len() < 300);
        let url = host.and_then(|host| reqwest::Url::parse(&format!("{scheme}://{host}")).ok());
        url.map_or_else(|| format!("{scheme}://localhost"), |url| url.origin().ascii_serialization())
    }

    pub fn idempotency_key(&self) -> Option<String> {
        self.header("idempotency-key").filter(|key| !key.is_empty()).map(str::to_owned)
    }

    /// Whether the client has said nothing of the body's format, or only what curl says by itself.
    pub fn has_no_media_type(&self) -> bool {
        ["", "application/x-www-form-urlencoded"].contains(&self.media_type().as_str())
    }

    /// Whether the body's first bytes must tell its format, as they do for a workbook or Parquet.
    pub fn has_format_in_body(&self) -> bool {
        let media_type = self.media_type();
        self.has_no_media_type()
            || media_type == "application/octet-stream"
            || bdpl_tables::Binary::has_media_type(&media_type)
    }

    /// The media ranges in `Accept`, each with its quality. A range that is not well-formed accepts nothing.
    pub fn accepted(&self) -> Offer {
        let mut ranges = Vec::new();
        for value in self.headers.get_all(header::ACCEPT) {
            for range in MediaTypeList::new(value.to_str().unwrap_or_default()) {
                let Ok(range) = range else {
                    ranges.push((String::new(), 0.0));
                    continue;
                };
                let quality = range.get_param(names::Q).and_then(|quality| quality.as_str().parse().ok());
                ranges.push((range.essence().to_string().to_ascii_lowercase(), quality.unwrap_or(1.0)));
            }
        }
        Offer(ranges)
    }

    /// The formats that `?format=` asks for, or else `Accept`.
    pub fn offer(&self) -> Offer {
        self.parameter("format").map_or_else(
            || self.accepted(),
            |format| Offer(vec![(format.to_ascii_lowercase().replace(' ', "+"), 1.0)]),
        )
    }

    pub fn takes_gzip(&self) -> bool {
        let mut codings = self
            .header(header::ACCEPT_ENCODING)
            .unwrap_or_default()
            .split(',')
            .map(|coding| coding.split_once(';').unwrap_or((coding, "")));
        codings.any(|(name, quality)| {
            name.trim().eq_ignore_ascii_case("gzip")
                && quality.trim().strip_prefix("q=").is_none_or(|quality| quality.parse() != Ok(0.0))
        })
    }

    pub fn all(&self, name: &str) -> impl Iterator<Item = &str> {
        self.parameters.iter().filter(move |(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, ServiceError> {
        let parse = |text: &str| {
            text.parse()
                .map_err(|_| bad_request(format!("expected a whole number as `{name}`, found `{text}`")))
        };
        self.parameter(name).map(parse).transpose()
    }

    pub fn time(&self, name: &str) -> Result<Option<Time>, ServiceError> {
        let parse = |text: &str| match text {
            "forever" => Ok(Time::FOREVER),
            // The `+` of a zone that was not escaped arrives as a space.
            _ => text
                .replace(' ', "+")
                .parse()
                .map_err(|cause| bad_request(format!("`{name}` is no time: {cause}, found `{text}`"))),
        };
        self.parameter(name).map(parse).transpose()
    }

    /// A whole number from 1 up.
    pub fn count(&self, name: &str) -> Result<Option<usize>, ServiceError> {
        match self.number(name)? {
            Some(0) => Err(bad_request(format!("expected 1 or more as `{name}`"))),
            count => Ok(count),
        }
    }

    /// The number of events in a page.
    pub fn limit(&self) -> Result<usize, ServiceError> {
        Ok(self.count("limit")?.unwrap_or(1000).min(MOST_IN_PAGE))
    }

    /// A misspelt parameter would otherwise change the answer in silence.
    pub fn allow_only<'a>(
        &self,
        names: impl IntoIterator<Item = &'a str> + Clone,
    ) -> Result<(), ServiceError> {
        let is_unknown = |name: &str| !names.clone().into_iter().any(|known| known == name);
        let Some((name, _)) = self.parameters.iter().find(|(name, _)| is_unknown(name)) else {
            return Ok(());
        };
        let known = Vec::from_iter(names).join(", ");
        Err(bad_request(format!(
            "there is no parameter `{name}` here: expected {}",
            if known.is_empty() { "none" } else { &known }
        )))
    }

    pub async fn text(&mut self) -> Result<Text, ServiceError> {
        self.body.read(&self.server, self.caller.name()).await
    }

    /// A body of settings.
    pub async fn short_text(&mut self) -> Result<Vec<u8>, ServiceError> {
        const LONGEST: usize = 256 << 10;
        match self.text().await?.bytes.trim_ascii_end() {
            text if text.len() > LONGEST => Err(ServiceError::new(
                Code::TooLarge,
                format!("the body is longer than the limit of {LONGEST} bytes"),
            )),
            text => Ok(text.to_vec()),
        }
    }

    /// An empty body counts as an empty object.
    pub async fn json(&mut self) -> Result<Map<String, Value>, ServiceError> {
        match self.short_text().await?.trim_ascii() {
            [] => Ok(Map::new()),
            text => serde_json::from_slice(text).map_err(bad_json),
        }
    }
}
