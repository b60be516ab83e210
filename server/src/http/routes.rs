//! The table of routes, and the way from a request to its handler.

use std::collections::BTreeMap;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use bdpl_governance::without_tokens;
use matchit::Router;
use warp::Filter;
use warp::http::{HeaderMap, Method, header};
use warp::path::FullPath;

use super::access::{self, ResponseHeaders};
use super::body::Body;
use super::protocol::Protocol;
use super::request::{Request, blocking};
use super::response::{self, Reply, Response, WithHeader};
use super::route::Route;
use super::{
    Server, cluster, connectors, console, events, graphs, operations, partitions, permissions, play, queries,
    soap, sparql, streams, subscriptions, users,
};
use crate::error::{Code, ServiceError};
use crate::services::Caller;

pub(super) struct Area {
    pub name: &'static str,
    pub about: &'static str,
    pub routes: Vec<Route>,
}

pub(super) static AREAS: LazyLock<Vec<Area>> = LazyLock::new(|| {
    let area = |name, about, routes| Area { name, about, routes };
    vec![
        area("events", "Publishing and reading.", events::routes()),
        area("streams", "The catalogue.", streams::routes()),
        area("queries", "Standing BDPL queries.", queries::routes()),
        area("subscriptions", "Webhooks, mail and queues.", subscriptions::routes()),
        area("connectors", "Kafka, MQTT and PostgreSQL.", connectors::routes()),
        area("sparql", "The SPARQL 1.1 Protocol, over history and static data.", sparql::routes()),
        area("graphs", "The Graph Store Protocol, for static data.", graphs::routes()),
        area("users", "Users and their tokens.", users::routes()),
        area("permissions", "Web Access Control, for each stream and graph.", permissions::routes()),
        area("partitions", "Other stores that keep streams.", partitions::routes()),
        area("cluster", "Several servers on NATS JetStream.", cluster::routes()),
        area("operations", "Health, metrics and backup.", operations::routes()),
        area("ws-notification", "SOAP. The WSDL describes its messages.", soap::routes()),
        area("play", "The REST interface of the PLAY platform.", play::routes()),
        area("console", "The pages for a browser, and this description.", console::routes()),
    ]
});

/// The routes of each path. As in OpenAPI, a path that is spelled out goes before one with braces.
static ROUTER: LazyLock<Router<Vec<&Route>>> = LazyLock::new(|| {
    let mut by_path: BTreeMap<&str, Vec<&Route>> = BTreeMap::new();
    for route in AREAS.iter().flat_map(|area| &area.routes) {
        by_path.entry(route.path).or_default().push(route);
    }
    let mut router = Router::new();
    for (path, routes) in by_path {
        router.insert(path, routes).expect("no two paths differ only in the names in their braces");
    }
    router
});

/// What the router makes of a request's method and path.
enum Routing<'a> {
    /// `name` is the segment that the first braces stand for, still percent-encoded.
    Found {
        route: &'static Route,
        name: Option<&'a str>,
    },
    /// The path has only these routes, for other methods.
    WrongMethod(&'static [&'static Route]),
    NotFound,
}

impl<'a> Routing<'a> {
    fn of(method: &Method, path: &'a str) -> Self {
        let Ok(matched) = ROUTER.at(path) else { return Self::NotFound };
        let method = if method == Method::HEAD { "GET" } else { method.as_str() };
        match matched.value.iter().find(|route| route.method == method) {
            Some(route) => Self::Found { route, name: matched.params.iter().next().map(|(_, name)| name) },
            None => Self::WrongMethod(matched.value),
        }
    }

    fn route(&self) -> Option<&'static Route> {
        if let Self::Found { route, .. } = self { Some(route) } else { None }
    }
}

/// A request as it has come in.
struct Incoming {
    method: Method,
    query: String,
    headers: HeaderMap,
    body: Body,
    /// Whether the connection is within the limit on connections.
    is_admitted: bool,
}

pub(super) fn filter(
    server: Arc<Server>,
    is_admitted: bool,
) -> impl Filter<Extract = (Response,), Error = warp::Rejection> + Clone {
    let query = warp::query::raw().or(warp::any().map(String::new)).unify();
    let parts = warp::method().and(warp::path::full()).and(query).and(warp::header::headers_cloned());
    parts.and(warp::body::stream()).then(move |method, path, query, headers: HeaderMap, body| {
        let body = Body::new(body, &headers);
        answer(server.clone(), path, Incoming { method, query, headers, body, is_admitted })
    })
}

async fn answer(server: Arc<Server>, path: FullPath, incoming: Incoming) -> Response {
    let began = Instant::now();
    let method = incoming.method.clone();
    let protocol = Protocol::of(path.as_str(), &incoming.headers);
    let path = protocol.plain_path(path.as_str());
    let routing = Routing::of(&method, path);
    let response_headers = ResponseHeaders::new(&server.node.settings, &incoming.headers);
    let mut caller = server.node.stranger();
    let response = match handle(&server, &mut caller, &protocol, path, &routing, incoming).await {
        Ok(response) => response,
        Err(error) => protocol.error_response(&response::report(&caller, &format!("{method} {path}"), error)),
    };

    let time = began.elapsed();
    let status = response.status();
    tracing::debug!(
        %method,
        path = &*without_tokens(path),
        user = &**caller.name(),
        status = status.as_u16(),
        seconds = time.as_secs_f64()
    );
    match routing.route() {
        Some(route) => server.requests.observe(route.method, route.path, status, time),
        None => server.requests.observe("other", "other", status, time),
    }
    response_headers.apply(response)
}

/// Signs the caller in as `caller`, and runs the route's handler.
async fn handle(
    server: &Arc<Server>,
    caller: &mut Caller,
    protocol: &Protocol,
    path: &str,
    routing: &Routing<'_>,
    Incoming { method, query, headers, body, is_admitted }: Incoming,
) -> Reply {
    if !is_admitted {
        return Err(ServiceError::at_limit(
            Code::Unavailable,
            "there are too many connections",
            "connections",
        ));
    }
    if let Some(reply) = access::preflight(&server.node.settings, &method, &headers) {
        return reply;
    }
    let route = routing.route();
    if let Some(route) = route
        && route.needs_token
        && server.node.is_clustered()
    {
        let node = server.node.clone();
        let caught_up = blocking(move || node.read_barrier()).await;
        if !route.is_for_outages {
            caught_up?;
        }
    }
    match access::sign_in(server, &headers).await {
        Ok(known) => *caller = known,
        // A link on any other page may lead to the console, whose files hold no data.
        Err(_) if route.is_some_and(console::is_file) => {}
        Err(error) if route.is_some_and(|route| !route.needs_token) && error.code != Code::Forbidden => {}
        Err(error) if protocol.may_hold_token() && error.code == Code::Unauthorized => {}
        Err(error) => return Err(error),
    }
    match routing {
        Routing::Found { route, name } => {
            let mut request =
                Request::new(server.clone(), caller.clone(), path, *name, &query, headers, body)?;
            if !route.is_lenient {
                for (name, _) in &mut request.parameters {
                    *name = name.replace('_', "-");
                }
                request.allow_only(route.query_names())?;
            }
            (route.handle)(request).await
        }
        Routing::WrongMethod(routes) => {
            let allowed = Vec::from_iter(routes.iter().map(|route| route.method)).join(", ");
            let error = ServiceError::new(Code::MethodNotAllowed, format!("expected {allowed}"));
            Ok(protocol.error_response(&error).with(header::ALLOW, allowed))
        }
        Routing::NotFound => Err(ServiceError::new(
            Code::NotFound,
            "there is no such route: an IRI in a path must be percent-encoded",
        )),
    }
}
