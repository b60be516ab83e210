//! From a request's headers to its caller, and what browsers are let do.

use std::net::IpAddr;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bdpl_governance::is_jwt;
use warp::http::{HeaderMap, HeaderValue, Method, StatusCode, header};

use super::Server;
use super::request::blocking;
use super::response::{self, Response, WithHeader};
use crate::error::{Code, ServiceError};
use crate::services::Caller;
use crate::settings::Settings;

fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

fn has_scheme(headers: &HeaderMap, wanted: &str) -> bool {
    text(headers, header::AUTHORIZATION)
        .and_then(|value| value.split(' ').next())
        .is_some_and(|scheme| scheme.eq_ignore_ascii_case(wanted))
}

/// With Basic, the token is the password, and the name is passed over. Any other scheme counts as a wrong token.
fn token(headers: &HeaderMap) -> Option<String> {
    let value = text(headers, header::AUTHORIZATION)?.split_once(' ').unwrap_or_default().1.trim();
    if has_scheme(headers, "bearer") {
        return Some(value.to_owned());
    }
    let password = if has_scheme(headers, "basic") { basic_password(value) } else { None };
    Some(password.unwrap_or_default())
}

fn basic_password(credentials: &str) -> Option<String> {
    let credentials = String::from_utf8(BASE64_STANDARD.decode(credentials).ok()?).ok()?;
    let (_, password) = credentials.split_once(':')?;
    Some(password.trim().to_owned())
}

pub(super) async fn sign_in(server: &Server, headers: &HeaderMap) -> Result<Caller, ServiceError> {
    check_origin(&server.node.settings, headers)?;
    match (token(headers), server.node.clone()) {
        (Some(token), node) if is_jwt(&token) => blocking(move || node.sign_in(Some(&token))).await,
        (token, node) => node.sign_in(token.as_deref()),
    }
}

/// Whether a page has made the request, and one that the settings do not name.
pub(super) fn is_of_unknown_page(settings: &Settings, headers: &HeaderMap) -> bool {
    (headers.contains_key(header::ORIGIN) || headers.contains_key("sec-fetch-site"))
        && !text(headers, header::ORIGIN).is_some_and(|origin| {
            settings.cors_origins.iter().any(|known| known.eq_ignore_ascii_case(origin))
        })
}

/// A browser sends what needs no token, or a Basic one that it remembers, for any page that asks it to.
fn check_origin(settings: &Settings, headers: &HeaderMap) -> Result<(), ServiceError> {
    let host = text(headers, header::HOST).unwrap_or("localhost");
    // A page's own name may have been made to resolve to loopback.
    if !settings.needs_token && !is_loopback(host) {
        return Err(ServiceError::new(
            Code::Forbidden,
            "with --no-auth, the Host must be localhost or a loopback address",
        ));
    }
    let is_foreign = match text(headers, header::ORIGIN) {
        Some(origin) => {
            !origin.split_once("://").is_some_and(|(_, own)| own.eq_ignore_ascii_case(host))
                && allowed_origin(settings, headers).is_none()
        }
        None => {
            text(headers, "sec-fetch-site").is_some_and(|site| site == "cross-site" || site == "same-site")
        }
    };
    if is_foreign && (!settings.needs_token || has_scheme(headers, "basic")) {
        Err(foreign())
    } else {
        Ok(())
    }
}

fn foreign() -> ServiceError {
    ServiceError::new(
        Code::Forbidden,
        "this request comes from a page of another origin: the setting cors_origins lists those that may call the server",
    )
}

fn is_loopback(host: &str) -> bool {
    let url = reqwest::Url::parse(&format!("http://{host}"))
        .ok()
        .filter(|_| !host.contains(['@', '/', '\\', '?', '#']));
    url.as_ref().and_then(reqwest::Url::host_str).is_some_and(|name| {
        name == "localhost"
            || name.ends_with(".localhost")
            || name.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
    })
}

/// `*` is only for pages that send a Bearer token, which they must have been given.
fn allowed_origin<'a>(settings: &Settings, headers: &'a HeaderMap) -> Option<&'a str> {
    let fits = |origin: &str, allowed: &String| {
        allowed.eq_ignore_ascii_case(origin) || (allowed == "*" && !has_scheme(headers, "basic"))
    };
    text(headers, header::ORIGIN)
        .filter(|origin| settings.cors_origins.iter().any(|allowed| fits(origin, allowed)))
}

/// The answer, if a browser is asking whether it may send a request.
pub(super) fn preflight(
    settings: &Settings,
    method: &Method,
    headers: &HeaderMap,
) -> Option<Result<Response, ServiceError>> {
    let allow = |_| {
        response::empty(StatusCode::NO_CONTENT)
            .with(header::ACCESS_CONTROL_ALLOW_METHODS, "GET, POST, PUT, DELETE")
            .with(
                header::ACCESS_CONTROL_ALLOW_HEADERS,
                "Authorization, Content-Type, Content-Encoding, Idempotency-Key, Last-Event-ID",
            )
            .with(header::ACCESS_CONTROL_MAX_AGE, 600)
    };
    let is_asking = method == Method::OPTIONS && headers.contains_key(header::ACCESS_CONTROL_REQUEST_METHOD);
    is_asking.then(|| allowed_origin(settings, headers).map(allow).ok_or_else(foreign))
}

/// The headers that any response gets, worked out from the request's headers.
pub(super) struct ResponseHeaders {
    origin: Option<String>,
    varies: bool,
    offers_basic: bool,
}

impl ResponseHeaders {
    pub fn new(settings: &Settings, headers: &HeaderMap) -> Self {
        Self {
            origin: allowed_origin(settings, headers).map(str::to_owned),
            varies: !settings.cors_origins.is_empty(),
            // A browser would open a dialog over the page that made the call.
            offers_basic: !has_scheme(headers, "bearer")
                && text(headers, "sec-fetch-mode").is_none_or(|mode| mode == "navigate"),
        }
    }

    pub fn apply(self, mut response: Response) -> Response {
        if self.offers_basic && response.status() == StatusCode::UNAUTHORIZED {
            response
                .headers_mut()
                .append(header::WWW_AUTHENTICATE, HeaderValue::from_static("Basic realm=\"bdpl\""));
        }
        if self.varies {
            response.headers_mut().append(header::VARY, HeaderValue::from_static("Origin"));
        }
        if let Some(origin) = self.origin {
            response = response.with(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin).with(
                header::ACCESS_CONTROL_EXPOSE_HEADERS,
                "Bdpl-Position, Bdpl-Count, Bdpl-Receipt, Bdpl-Tries, Bdpl-Warning, Link, Location, Retry-After",
            );
        }
        // Users' text is never to be taken for a page.
        let policy = HeaderValue::from_static("sandbox; default-src 'none'; frame-ancestors 'none'");
        response.headers_mut().entry(header::CONTENT_SECURITY_POLICY).or_insert(policy);
        response.with(header::X_CONTENT_TYPE_OPTIONS, "nosniff")
    }
}
