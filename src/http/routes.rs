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
use super::face::Face;
use super::request::Request;
use super::response::{Reply, Response, WithHeader};
use super::{
    Server, events, graphs, operations, partitions, permissions, play, queries, soap, sparql, streams,
    subscriptions, users,
};
use crate::platform::{Code, Problem, Session};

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
    GET "/wsn" => soap::describe,
    POST "/wsn" => soap::answer,
    POST "/wsn/subscriptions/{id}" => soap::answer,
    POST "/wsn/pull-points/{id}" => soap::answer,
    POST "/wsn/registrations/{id}" => soap::answer,
    GET "/petals/services/NotificationConsumerPortService" => soap::describe,
    POST "/petals/services/NotificationConsumerPortService" => soap::answer,
    GET "/petals/services/NotificationProducerPortService" => soap::describe,
    POST "/petals/services/NotificationProducerPortService" => soap::answer,
    GET "/petals/services/SubscriptionManagerPortService" => soap::describe,
    POST "/petals/services/SubscriptionManagerPortService" => soap::answer,
    POST "/play/api/v1/platform/publish" => play::publish,
    GET "/play/api/v1/platform/subscriptions" => play::subscriptions,
    POST "/play/api/v1/platform/subscriptions" => play::subscribe,
    GET "/play/api/v1/platform/subscriptions/{id}" => play::subscription,
    DELETE "/play/api/v1/platform/subscriptions/{id}" => subscriptions::remove,
    GET "/play/api/v1/platform/patterns" => play::patterns,
    POST "/play/api/v1/platform/patterns" => play::register,
    POST "/play/api/v1/platform/patterns/analyze" => play::analyze,
    GET "/play/api/v1/platform/patterns/{id}" => play::pattern,
    DELETE "/play/api/v1/platform/patterns/{id}" => queries::remove,
    GET "/play/api/v1/platform/topics" => play::topics,
    GET "/play/api/v1/platform/topics/{stream}" => play::topic,
    GET "/play/api/v1/platform/streams" => play::streams,
    GET "/play/api/v1/platform/streams/{stream}" => play::stream,
    GET "/play/api/v1/platform/streams/{stream}/access/{mode}" => play::access,
    GET "/backup" => operations::back_up,
    POST "/restore" => operations::restore,
    GET "/metrics" => operations::metrics,
    GET "/health" => operations::health,
};

/// It needs no token.
const OPEN: &str = "/health";

impl Route {
    /// The part of the path that the first braces stand for, or nothing if it has none.
    fn fit<'a>(&self, path: &'a str) -> Option<&'a str> {
        let (mut parts, mut name) = (path.split('/'), "");
        for wanted in self.path.split('/') {
            match parts.next()? {
                part if wanted.starts_with('{') && !part.is_empty() => {
                    name = if name.is_empty() { part } else { name }
                }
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
    let (began, face) = (Instant::now(), Face::of(path.as_str(), &headers));
    let path = face.plain_path(path.as_str());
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
            Err(problem) if face.is_open(wanted) && problem.code == Code::Unauthorized => {}
            Err(problem) => return Err(problem),
        }
        match found {
            Some((route, name)) => {
                (route.handle)(Request::new(
                    server.clone(),
                    session.clone(),
                    (path, name, &query),
                    headers,
                    body,
                )?)
                .await
            }
            None if allowed().is_empty() => Err(Problem::new(
                Code::NotFound,
                "there is no such route: an IRI in a path must be percent-encoded",
            )),
            None => Ok(face
                .tell(&Problem::new(Code::MethodNotAllowed, format!("expected {}", allowed())))
                .with(header::ALLOW, allowed())),
        }
    };
    let response = reply
        .await
        .unwrap_or_else(|problem| face.tell(&report(&session, &format!("{method} {path}"), problem)));

    let (status, seconds) = (response.status().as_u16(), began.elapsed().as_secs_f64());
    tracing::debug!(%method, path = &*without_tokens(path), user = &**session.user_name(), status, seconds);
    let key = found.map_or(("other", "other", status), |(route, _)| (route.method, route.path, status));
    let mut requests = server.requests.lock().unwrap_or_else(PoisonError::into_inner);
    let (count, total) = requests.entry(key).or_default();
    (*count, *total) = (*count + 1, *total + seconds);
    closing.apply(response)
}

/// Logs a failed request where it belongs, and gives as much of the problem as the caller may know.
pub(super) fn report(session: &Session, request: &str, problem: Problem) -> Problem {
    if problem.code.status() == 500 {
        tracing::error!(
            request = &*without_tokens(request),
            "{}",
            bdpl_event::printable(&without_tokens(&problem.detail))
        );
    }
    session.refuse(request, problem)
}
