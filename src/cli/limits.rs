//! `--limit NAME=VALUE`.

use std::time::Duration;

use bdpl::{Limits, Notice, QueryLimits, Suspension};
use bdpl_server::ServerLimits;
use bdpl_sparql::Fault;
use bdpl_storage::StoreOptions;
use clap::ValueEnum;
use sysinfo::{MemoryRefreshKind, System};

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Limit {
    QuerySize,
    QueryDepth,
    QueryOperators,
    EventSize,
    State,
    Steps,
    Solutions,
    DerivedEvents,
    Chain,
    RepairResults,
    SavepointEvents,
    Body,
    Bodies,
    Responses,
    Loads,
    XmlDepth,
    Connections,
    ClientSeconds,
    Streams,
    Queries,
    Subscriptions,
    StaticData,
    DiskReserve,
    SparqlSeconds,
    SparqlMemory,
    SparqlResult,
    SparqlRequests,
    Fetched,
    LookAhead,
    Segment,
    Shards,
    Journal,
    UserRate,
    UserQueries,
    UserSubscriptions,
    UserStreams,
    UserState,
}

#[derive(Debug, Default)]
pub struct Settings {
    pub query: QueryLimits,
    pub engine: Limits,
    pub store: StoreOptions,
    pub server: ServerLimits,
}

impl Settings {
    pub fn new(changes: &[(Limit, usize)]) -> Self {
        let Self { mut query, mut engine, mut store, mut server } = Self::default();
        engine.state_bytes = usual_state_bytes();
        let seconds = |value: usize| Duration::from_secs(value.min(u32::MAX as usize) as u64);
        for &(limit, value) in changes {
            match limit {
                Limit::QuerySize => query.bytes = value,
                Limit::QueryDepth => query.depth = value,
                Limit::QueryOperators => query.operators = value,
                Limit::EventSize => engine.event_bytes = value,
                Limit::State => engine.state_bytes = value,
                Limit::Steps => engine.steps = value as u64,
                Limit::Solutions => engine.solutions = value,
                Limit::DerivedEvents => engine.derived_events = value,
                Limit::Chain => engine.chain = value.try_into().unwrap_or(u32::MAX),
                Limit::RepairResults => engine.repair_results = value as u64,
                Limit::SavepointEvents => engine.savepoint_events = value as u64,
                Limit::Body => server.body_bytes = value,
                Limit::Bodies => server.bytes_in_flight = value,
                Limit::Responses => server.response_bytes = value,
                Limit::Loads => server.loads = value,
                Limit::XmlDepth => server.xml_depth = value,
                Limit::Connections => server.connections = value,
                Limit::ClientSeconds => server.client_time = seconds(value),
                Limit::Streams => store.streams = value,
                Limit::Queries => server.queries = value,
                Limit::Subscriptions => server.subscriptions = value,
                Limit::StaticData => store.static_bytes = value,
                Limit::DiskReserve => store.disk_reserve = value as u64,
                Limit::SparqlSeconds => server.sparql_time = seconds(value),
                Limit::SparqlMemory => server.sparql_bytes = value,
                Limit::SparqlResult => server.sparql_result_bytes = value,
                Limit::SparqlRequests => server.sparql_requests = value,
                Limit::Fetched => server.fetched_bytes = value,
                Limit::LookAhead => server.look_ahead = value,
                Limit::Shards => server.shards = Some(value.clamp(1, 64) as u8),
                Limit::Journal => server.journal_bytes = value,
                Limit::UserRate => server.quota.rate = Some(value as u64),
                Limit::UserQueries => server.quota.queries = Some(value as u64),
                Limit::UserSubscriptions => server.quota.subscriptions = Some(value as u64),
                Limit::UserStreams => server.quota.streams = Some(value as u64),
                Limit::UserState => server.quota.state = Some(value as u64),
                Limit::Segment => {
                    store.segment_positions =
                        value.clamp(1, StoreOptions::default().segment_positions as usize) as u32
                }
            }
        }
        Self { query, engine, store, server }
    }
}

/// An eighth of the memory that the process may have. More than 1 GB would only make checkpoints and restarts slow.
fn usual_state_bytes() -> usize {
    let mut system = System::new();
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    let of_cgroup = system.cgroup_limits().map(|limits| limits.total_memory);
    #[cfg(unix)]
    let of_process = rlimit::Resource::AS.get_soft().ok();
    #[cfg(not(unix))]
    let of_process = None;
    let memory = [Some(system.total_memory()), of_cgroup, limit_of_own_cgroup(), of_process]
        .into_iter()
        .flatten()
        .filter(|bytes| *bytes > 0)
        .min();
    memory.map_or(Limits::default().state_bytes, |bytes| (bytes / 8).min(1 << 30) as usize)
}

/// sysinfo sees only the cgroup at the root, as in a container, and not that of a service with systemd's `MemoryMax`.
fn limit_of_own_cgroup() -> Option<u64> {
    let groups = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let own = std::path::Path::new("/sys/fs/cgroup")
        .join(groups.lines().find_map(|line| line.strip_prefix("0::/"))?);
    own.ancestors()
        .filter_map(|group| std::fs::read_to_string(group.join("memory.max")).ok()?.trim().parse().ok())
        .min()
}

#[derive(Debug, thiserror::Error)]
pub enum LimitError {
    #[error("expected NAME=VALUE, as in state=1GB")]
    NoValue,
    #[error("expected one of these names: {}", Limit::names())]
    UnknownName,
    #[error("expected a whole number, which may end in KB, MB or GB")]
    BadAmount,
}

pub fn parse(text: &str) -> Result<(Limit, usize), LimitError> {
    let (name, value) = text.split_once('=').ok_or(LimitError::NoValue)?;
    let limit = Limit::from_str(&name.trim().replace('_', "-"), true).map_err(|_| LimitError::UnknownName)?;
    Ok((limit, parse_amount(value)?))
}

/// Reads a list such as `BDPL_LIMIT=state=1GB,chain=8`.
pub fn from_environment() -> Result<Vec<(Limit, usize)>, LimitError> {
    let list = std::env::var("BDPL_LIMIT").unwrap_or_default();
    list.split(',').filter(|item| !item.is_empty()).map(parse).collect()
}

pub fn parse_amount(value: &str) -> Result<usize, LimitError> {
    let digits = value.trim_end_matches(char::is_alphabetic);
    let unit =
        ["", "KB", "MB", "GB"].iter().position(|unit| unit.eq_ignore_ascii_case(&value[digits.len()..]));
    let value = unit.and_then(|unit| digits.trim().parse::<usize>().ok()?.checked_mul(1 << (10 * unit)));
    value.ok_or(LimitError::BadAmount)
}

impl Limit {
    /// The limit that led to a notice, if one did and it can be changed.
    pub fn behind(notice: &Notice) -> Option<Self> {
        Some(match notice {
            Notice::ChainCut(_) => Self::Chain,
            Notice::EventTooLarge(_) => Self::EventSize,
            Notice::TooManyDerived(_) => Self::DerivedEvents,
            Notice::Suspended(cause) | Notice::OverLimit { cause, .. } => match cause {
                Suspension::Solutions(_) => Self::Solutions,
                Suspension::Evaluation(Fault::TooManySteps(_)) => Self::Steps,
                _ => return None,
            },
            _ => return None,
        })
    }

    fn names() -> String {
        let names: Vec<String> = Self::value_variants().iter().map(|limit| limit.name()).collect();
        names.join(", ")
    }

    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().to_owned()).unwrap_or_default()
    }
}
