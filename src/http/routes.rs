//! The table of routes, and the way from a request to its handler.

use std::sync::{Arc, PoisonError};
use std::time::Instant;

use bdpl_governance::without_tokens;
use futures_util::future::BoxFuture;
use warp::Filter;
use warp::http::{HeaderMap, Method, header};
use warp::path::FullPath;

use super::access::{self, Closing};
use super::body::Body;
use super::request::Request;
use super::response::{self, Reply, Response, WithHeader};
use super::{
    Server, events, graphs, operations, partitions, permissions, queries, sparql, streams, subscriptions,
    users,
};
use crate::platform::{Code, Problem};

struct Route {
    method: &'static str,
    /// A part in braces stands for any one.
    path: &'static str,
    handle: fn(Request) -> BoxFuture<'static, Reply>,
}

macro_rules! routes {
    ($($method:ident $path:literal => $handler:path,)*) => {
        &[$(Route { method: stringify!($method), path: $path, handle: |request| Box::pin($handler(request)) },)*]
    };
}

const ROUTES: &[Route] = routes! {
    POST "/streams/{stream}/events" => events::publish,
    GET "/streams/{stream}/events" => events::read,
    POST "/events" => events::publish,
    GET "/streams" => streams::list,
    GET "/streams/{stream}" => streams::show,
    PUT "/streams/{stream}" => streams::describe,
    DELETE "/streams/{stream}" => streams::delete,
    GET "/partitions" => partitions::list,
    GET "/partitions/{name}" => partitions::show,
    GET "/queries" => queries::list,
    POST "/queries" => queries::register,
    GET "/queries/{id}" => queries::show,
    PUT "/queries/{id}" => queries::register,
    DELETE "/queries/{id}" => queries::remove,
    POST "/try" => queries::try_out,
    GET "/subscriptions" => subscriptions::list,
    POST "/subscriptions" => subscriptions::put,
    GET "/subscriptions/{id}" => subscriptions::show,
    PUT "/subscriptions/{id}" => subscriptions::put,
    DELETE "/subscriptions/{id}" => subscriptions::remove,
    GET "/subscriptions/{id}/messages" => subscriptions::messages,
    POST "/subscriptions/{id}/ack" => subscriptions::acknowledge,
    GET "/sparql" => sparql::get,
    POST "/sparql" => sparql::post,
    GET "/graphs" => graphs::get,
    PUT "/graphs" => graphs::put,
    POST "/graphs" => graphs::post,
    DELETE "/graphs" => graphs::delete,
    GET "/me" => users::me,
    GET "/users" => users::list,
    POST "/users" => users::add,
    GET "/users/{name}" => users::show,
    PUT "/users/{name}" => users::put,
    DELETE "/users/{name}" => users::remove,
    GET "/users/{name}/tokens" => users::tokens,
    POST "/users/{name}/tokens" => users::issue_token,
    DELETE "/users/{name}/tokens" => users::revoke_tokens,
    POST "/tokens/{id}/rotate" => users::rotate_token,
    DELETE "/tokens/{id}" => users::revoke_token,
    GET "/permissions" => permissions::list,
    POST "/permissions" => permissions::grant,
    DELETE "/permissions" => permissions::revoke,
    GET "/backup" => operations::back_up,
    POST "/restore" => operations::restore,
    GET "/metrics" => operations::metrics,
    GET "/health" => operations::health,
};

/// The one route that needs no token.
const OPEN: &str = "/health";

impl Route {
    /// The part of the path that the braces stand for, or nothing if it has none.
    fn fit<'a>(&self, path: &'a str) -> Option<&'a str> {
        let (mut parts, mut name) = (path.split('/'), "");
        for wanted in self.path.split('/') {
            match parts.next()? {
                part if wanted.starts_with('{') && !part.is_empty() => name = part,
                part if part == wanted => {}
                _ => return None,
            }
        }
        parts.next().is_none().then_some(name)
    }
}

pub(super) fn filter(
    server: Arc<Server>,
    is_admitted: bool,
) -> impl Filter<Extract = (Response,), Error = warp::Rejection> + Clone {
    let query = warp::query::raw().or(warp::any().map(String::new)).unify();
    let parts = warp::method().and(warp::path::full()).and(query).and(warp::header::headers_cloned());
    parts.and(warp::body::stream()).then(move |method, path, query, headers: HeaderMap, body| {
        let body = Body::new(body, &headers);
        answer(server.clone(), is_admitted, (method, path, query), headers, body)
    })
}

async fn answer(
    server: Arc<Server>,
    is_admitted: bool,
    (method, path, query): (Method, FullPath, String),
    headers: HeaderMap,
    body: Body,
) -> Response {
    let (began, path) = (Instant::now(), path.as_str());
    let wanted = if method == Method::HEAD { "GET" } else { method.as_str() };
    let fitting = || ROUTES.iter().filter_map(|route| Some((route, route.fit(path)?)));
    let found = fitting().find(|(route, _)| route.method == wanted);
    let allowed = || fitting().map(|(route, _)| route.method).collect::<Vec<_>>().join(", ");

    let (mut session, closing) = (server.node.stranger(), Closing::new(&server.node.settings, &headers));
    let reply = async {
        if !is_admitted {
            return Err(Problem::at_limit(
                Code::Unavailable,
                "there are too many connections",
                "connections",
            ));
        }
        if let Some(reply) = access::preflight(&server.node.settings, &method, &headers) {
            return reply;
        }
        match access::sign_in(&server, &headers).await {
            Ok(known) => session = known,
            Err(problem) if path == OPEN && problem.code != Code::Forbidden => {}
            Err(problem) => return Err(problem),
        }
        match found {
            Some((route, name)) => {
                (route.handle)(Request::new(server.clone(), session.clone(), name, &query, headers, body)?)
                    .await
            }
            None if allowed().is_empty() => Err(Problem::new(
                Code::NotFound,
                "there is no such route: an IRI in a path must be percent-encoded",
            )),
            None => {
                Ok(response::problem(Problem::new(Code::MethodNotAllowed, format!("expected {}", allowed())))
                    .with(header::ALLOW, allowed()))
            }
        }
    };
    let response = reply.await.unwrap_or_else(|problem| {
        if problem.code.status() == 500 {
            tracing::error!(%method, path = &*without_tokens(path), "{}", bdpl_event::printable(&without_tokens(&problem.detail)));
        }
        response::problem(session.refuse(&format!("{method} {path}"), problem))
    });

    let (status, seconds) = (response.status().as_u16(), began.elapsed().as_secs_f64());
    tracing::debug!(%method, path = &*without_tokens(path), user = &**session.user_name(), status, seconds);
    let key = found.map_or(("other", "other", status), |(route, _)| (route.method, route.path, status));
    let mut requests = server.requests.lock().unwrap_or_else(PoisonError::into_inner);
    let (count, total) = requests.entry(key).or_default();
    (*count, *total) = (*count + 1, *total + seconds);
    closing.apply(response)
}
