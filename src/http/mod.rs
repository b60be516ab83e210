//! The HTTP interface: connections, routes, and the wire form of each request. What they do is the platform's.

mod body;
mod connections;
mod events;
mod graphs;
mod live;
mod operations;
mod partitions;
mod queries;
mod request;
mod response;
mod routes;
mod sparql;
mod streams;
mod subscriptions;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

pub use connections::{serve, tls_acceptor};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::platform::{Node, ServerLimits};

/// What all requests share.
struct Server {
    node: Arc<Node>,
    /// A permit for each KB of the request bodies in memory.
    bodies: Arc<Semaphore>,
    /// For parsing a large body, which takes several times its size.
    large_bodies: Arc<Semaphore>,
    sparql: Arc<Semaphore>,
    connections: Arc<Semaphore>,
    stopping: CancellationToken,
    requests: Mutex<RequestCounts>,
}

/// By method, route and status: how many requests there were, and the seconds that they took.
type RequestCounts = BTreeMap<(&'static str, &'static str, u16), (u64, f64)>;

/// The largest body must fit.
fn body_permits(limits: &ServerLimits) -> usize {
    limits.bytes_in_flight.max(limits.body_bytes).div_ceil(1024)
}

impl Server {
    fn new(node: Arc<Node>, stopping: CancellationToken) -> Self {
        let limits = node.settings.limits;
        let permits = |count: usize| Arc::new(Semaphore::new(count.min(u32::MAX as usize)));
        Self {
            bodies: permits(body_permits(&limits)),
            large_bodies: permits(std::thread::available_parallelism().map_or(1, usize::from) + 1),
            sparql: permits(limits.sparql_requests),
            connections: permits(limits.connections),
            requests: Mutex::default(),
            stopping,
            node,
        }
    }
}
