//! The HTTP interface: connections, routes, and the wire form of each request. The services do the work.

mod access;
mod body;
mod cloud_events;
mod cluster;
mod connections;
mod connectors;
mod console;
mod dead_letters;
mod events;
mod graphs;
mod live;
mod mapping;
mod metrics;
mod openapi;
mod operations;
mod partitions;
mod permissions;
mod play;
mod pool;
mod protocol;
mod queries;
mod queues;
mod request;
mod response;
mod route;
mod routes;
mod soap;
mod sparql;
mod streams;
mod subscriptions;
mod users;

use std::sync::Arc;

pub use connections::{serve, tls_acceptor};
use metrics::RequestMetrics;
pub use openapi::description;
use pool::Pool;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::node::Node;
use crate::settings::ServerLimits;

/// What all requests share.
struct Server {
    node: Arc<Node>,
    /// A permit for each KB of the request bodies in memory.
    bodies: Arc<Pool>,
    /// The same for the bodies that must be read before it is known who sent them, so that strangers cannot crowd others out.
    unsigned_bodies: Arc<Pool>,
    /// The permits for parsing a large body, which takes several times its size.
    large_bodies: Arc<Semaphore>,
    sparql: Arc<Pool>,
    /// A permit for each KB of the documents that are being made, or that their clients have yet to read.
    responses: Arc<Pool>,
    /// For loads of static data that may be larger than a body.
    loads: Arc<Pool>,
    connections: Arc<Semaphore>,
    has_tls: bool,
    stopping: CancellationToken,
    requests: RequestMetrics,
}

/// The largest body must fit in one user's half.
fn body_permits(limits: &ServerLimits) -> usize {
    limits.bytes_in_flight.max(limits.body_bytes.saturating_mul(2)).div_ceil(1024)
}

impl Server {
    fn new(node: Arc<Node>, has_tls: bool, stopping: CancellationToken) -> Self {
        let limits = node.settings.limits;
        let permits = |count: usize| Arc::new(Semaphore::new(count.min(u32::MAX as usize)));
        let too_much = ["bodies", "too much is being sent at once: try again shortly"];
        Self {
            bodies: Pool::new(body_permits(&limits), 2, too_much),
            unsigned_bodies: Pool::new(
                (body_permits(&limits) / 4).max(limits.body_bytes.div_ceil(1024)),
                1,
                too_much,
            ),
            large_bodies: permits(std::thread::available_parallelism().map_or(1, usize::from) + 1),
            sparql: Pool::new(
                limits.sparql_requests,
                2,
                ["sparql-requests", "too many SPARQL requests are running: try again shortly"],
            ),
            responses: Pool::new(
                limits.response_bytes / 1024,
                4,
                ["responses", "too many responses are waiting to be read: read those, and try again"],
            ),
            loads: Pool::new(
                limits.loads,
                2,
                ["loads", "too many loads of static data are under way: try again when one has ended"],
            ),
            connections: permits(limits.connections),
            requests: RequestMetrics::new().expect("the metrics have valid names"),
            has_tls,
            stopping,
            node,
        }
    }
}
