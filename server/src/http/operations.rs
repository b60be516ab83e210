//! Health, metrics, backup and restore.

use std::io::{self, BufReader, BufWriter, Write};

use bdpl_tasks::supervisor;
use schemars::JsonSchema;
use serde::Serialize;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{Sender, channel};

use super::request::Request;
use super::response::{self, Reply};
use super::route::{Content, Parameter, Route};
use crate::answer::Answer;
use crate::error::{Code, ServiceError};
use crate::services::{metrics, operations};

#[derive(Serialize, JsonSchema)]
struct Health {
    /// It is `degraded` while any query is paused or suspended. The server then still takes all requests.
    #[schemars(extend("enum" = ["ok", "degraded"]))]
    status: &'static str,
    version: &'static str,
    /// The number of standing queries that are paused, unless that is 0.
    #[serde(skip_serializing_if = "Option::is_none")]
    paused_queries: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    suspended_queries: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
struct Restored {
    /// The last position in the log.
    position: u64,
}

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::new("GET /health", health, "getHealth", "Tell whether the server can do all its work")
            .open()
            .lenient()
            .gives(200, "It can.", [Content::json::<Health>()])
            .fails([Code::DiskFull, Code::Damaged]),
        Route::new("GET /metrics", metrics, "getMetrics", "Get the metrics").for_outages().lenient().gives(
            200,
            "For Prometheus.",
            [Content::text("text/plain")],
        ),
        Route::new("GET /backup", back_up, "backUp", "Take a backup").gives(
            200,
            "The whole server at one position.",
            [Content::BYTES],
        ),
        Route::new("POST /restore", restore, "restore", "Restore a backup into a server that is still empty")
            .takes([Parameter::text("check", "With any value: only ask whether one would be taken.")])
            .may_read([Content::BYTES])
            .gives(200, "It is restored.", [Content::json::<Restored>()])
            .gives(204, "One would be taken.", [])
            .fails([Code::Conflict]),
    ]
}

async fn health(request: Request) -> Reply {
    let [paused_queries, suspended_queries] =
        operations::health(&request.caller)?.map(|count| (count > 0).then_some(count));
    let status = if paused_queries.or(suspended_queries).is_some() { "degraded" } else { "ok" };
    response::ok(Health { status, version: env!("CARGO_PKG_VERSION"), paused_queries, suspended_queries })
}

async fn metrics(request: Request) -> Reply {
    let server = request.server.clone();
    let takes_gzip = request.takes_gzip();
    let gather = request.run(move |caller, _| {
        let metrics = metrics::gather(caller)?;
        let limits = caller.settings().limits;
        let used = |all: usize, permits: &Semaphore| all.saturating_sub(permits.available_permits()) as u64;
        metrics.add("http_connections", "Open connections", used(limits.connections, &server.connections))?;
        let sparql = used(limits.sparql_requests, server.sparql.whole());
        metrics.add("sparql_running", "SPARQL requests and trials under way", sparql)?;
        let body_bytes = 1024 * used(super::body_permits(&limits), server.bodies.whole());
        metrics.add("http_body_bytes", "Request bodies in memory", body_bytes)?;
        server.requests.add_to(&metrics)?;
        let body = metrics.into_text()?.into();
        let answer = Answer { media_type: "text/plain; version=0.0.4; charset=utf-8", body };
        Ok(response::document(answer, takes_gzip, ()))
    });
    gather.await
}

async fn back_up(request: Request) -> Reply {
    operations::check_backing_up(&request.caller)?;
    let (sender, chunks) = channel(2);
    let caller = request.caller;
    tokio::task::spawn_blocking(move || {
        let write = || {
            operations::back_up(&caller, &mut BufWriter::with_capacity(256 << 10, Outgoing(sender.clone())))
        };
        if let Err(error) = supervisor::contain(write).unwrap_or_else(|| Err(ServiceError::of_panic())) {
            tracing::warn!(%error, "a backup was broken off");
            let _ = sender.blocking_send(Err(io::Error::other(error.detail)));
        }
    });
    Ok(response::streamed("application/octet-stream", chunks))
}

async fn restore(request: Request) -> Reply {
    operations::check_restorable(&request.caller)?;
    if request.parameter("check").is_some() {
        return Ok(response::empty(warp::http::StatusCode::NO_CONTENT));
    }
    let Request { server, caller, mut body, .. } = request;
    let node = server.node.clone();
    let restore = body.stream(&server, move |backup| node.restore(&caller, &mut BufReader::new(backup)));
    response::ok(Restored { position: restore.await? })
}

struct Outgoing(Sender<io::Result<Vec<u8>>>);

impl Write for Outgoing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0
            .blocking_send(Ok(bytes.to_vec()))
            .map(|()| bytes.len())
            .map_err(|_| io::Error::other("the client has left"))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
