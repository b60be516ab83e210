//! What a server is told at its start.

use std::path::PathBuf;
use std::time::Duration;

use bdpl_cluster::NatsSettings;
use bdpl_compiler::QueryLimits;
use bdpl_connectors::Definition;
use bdpl_connectors::mail::Smtp;
use bdpl_engine::Limits;
use bdpl_federation::{ContextFiles, PartitionSettings};
use bdpl_governance::{Issuer, Quota};
use bdpl_net::Destination;
use bdpl_runtime::RuntimeSettings;
use bdpl_storage::StoreOptions;
use reqwest::Url;

/// A cluster has this many shards by default, so that two or three nodes get even parts.
const SHARDS_OF_CLUSTER: u8 = 6;
const MOST_SHARDS: usize = 64;

#[derive(Clone, Debug)]
pub struct Settings {
    pub data_dir: PathBuf,
    pub needs_token: bool,
    pub oidc: Option<OidcSettings>,
    /// The user that a SOAP request with no token counts as.
    pub soap_guest: Option<String>,
    /// The origins whose pages may call the server, or `*`.
    pub cors_origins: Vec<String>,
    pub allow_outbound: Vec<Destination>,
    /// Copies of remote contexts of JSON-LD.
    pub contexts: ContextFiles,
    pub partitions: Vec<PartitionSettings>,
    pub connectors: Vec<Definition>,
    pub smtp: Option<Smtp>,
    pub cluster: Option<ClusterSettings>,
    /// How long after it is due a deadline fires on an idle stream, so that an event on its way is still in time.
    pub idle_delay: Duration,
    /// For how long after a start none does, so that publishers can send what they could not.
    pub restart_grace: Duration,
    pub query: QueryLimits,
    pub engine: Limits,
    pub store: StoreOptions,
    pub limits: ServerLimits,
}

#[derive(Clone, Copy, Debug)]
pub struct ServerLimits {
    /// After decompression.
    pub body_bytes: usize,
    pub bytes_in_flight: usize,
    pub xml_depth: usize,
    pub connections: usize,
    /// For a client to send a request, or to take any more of a response.
    pub client_time: Duration,
    /// The bytes of all large responses that clients have yet to read.
    pub response_bytes: usize,
    /// The loads of static data at once that may be larger than a body.
    pub loads: usize,
    pub queries: usize,
    pub subscriptions: usize,
    pub sparql_time: Duration,
    pub sparql_bytes: usize,
    pub sparql_result_bytes: usize,
    pub sparql_requests: usize,
    /// The most that one request or one worker holds of other stores.
    pub fetched_bytes: usize,
    /// The matches whose historic parts are asked of other stores together.
    pub look_ahead: usize,
    /// The number of workers among which independent queries are divided. By default a single server has one for each core.
    pub shards: Option<u8>,
    /// Beyond this, a cluster's journal gets a checkpoint and is trimmed.
    pub journal_bytes: usize,
    /// For a user who has none of its own.
    pub quota: Quota,
}

impl Default for ServerLimits {
    fn default() -> Self {
        Self {
            body_bytes: 16 << 20,
            bytes_in_flight: 256 << 20,
            xml_depth: bdpl_xml::USUAL_DEPTH,
            connections: 4096,
            client_time: Duration::from_secs(60),
            response_bytes: 512 << 20,
            loads: 4,
            queries: 100_000,
            subscriptions: 10_000,
            sparql_time: Duration::from_secs(30),
            sparql_bytes: 256 << 20,
            sparql_result_bytes: 64 << 20,
            sparql_requests: 8,
            fetched_bytes: 512 << 20,
            look_ahead: 2000,
            shards: None,
            journal_bytes: 128 << 20,
            quota: Quota {
                rate: None,
                queries: Some(1000),
                subscriptions: Some(1000),
                streams: Some(1000),
                state: Some(10 << 30),
            },
        }
    }
}

#[derive(Clone, Debug)]
pub struct ClusterSettings {
    pub nats: NatsSettings,
    /// By default a name is made up, and kept in the data folder.
    pub node: Option<String>,
    /// Whether the data folder has a single server's data, with which a new cluster is to begin.
    pub imports: bool,
}

#[derive(Clone, Debug)]
pub struct OidcSettings {
    pub issuer: Issuer,
    pub keys: KeySource,
    /// In PEM, to be trusted beside the system's.
    pub certificates: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub enum KeySource {
    File(PathBuf),
    Url(Url),
    /// The issuer's own document, which has the URL.
    Discovery(Url),
}

#[derive(Debug, thiserror::Error)]
#[error("expected an https URL, or an http one on loopback")]
pub struct UnsafeUrl;

impl KeySource {
    /// Keys that come in the clear could be anyone's.
    pub fn check_url(text: &str) -> Result<Url, UnsafeUrl> {
        let is_local = |host: &str| {
            host == "localhost"
                || host
                    .trim_matches(['[', ']'])
                    .parse()
                    .is_ok_and(|address: std::net::IpAddr| address.is_loopback())
        };
        let is_safe = |url: &Url| {
            url.scheme() == "https" || (url.scheme() == "http" && url.host_str().is_some_and(is_local))
        };
        Url::parse(text).ok().filter(is_safe).ok_or(UnsafeUrl)
    }
}

impl Settings {
    pub(crate) fn of_runtime(&self) -> RuntimeSettings {
        let cores = std::thread::available_parallelism().map_or(1, usize::from).min(MOST_SHARDS) as u8;
        let usual_shards = if self.cluster.is_some() { SHARDS_OF_CLUSTER } else { cores };
        RuntimeSettings {
            engine: self.engine,
            idle_delay: self.idle_delay,
            restart_grace: self.restart_grace,
            shards: self.limits.shards.unwrap_or(usual_shards),
            look_ahead: self.limits.look_ahead,
            fetched_bytes: self.limits.fetched_bytes,
            trial_bytes: self.limits.sparql_bytes,
            accepts_damage: self.store.accepts_damage,
            user_state_bytes: self.limits.quota.state,
        }
    }
}
