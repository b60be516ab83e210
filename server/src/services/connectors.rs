//! Connectors, as administrators see and change them.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bdpl_connectors::{
    ConnectorStatus, DEFINITIONS, Definition, Direction, LinkStatus, MODES, Mode, ShownSettings,
};
use bdpl_storage::WriteBatch;
use bdpl_tasks::Instant;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::caller::Caller;
use crate::error::{Code, ServiceError};

const MOST_CONNECTORS: usize = 200;
/// How long a request waits for its change to be carried out.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Connector")]
pub struct ShownConnector {
    /// Its protocol and its name, as in `kafka.main`.
    pub id: String,
    /// Whether it is in the settings file, where alone it can be changed.
    from_file: bool,
    /// That of the link which fares worst.
    state: ConnectorState,
    /// The sum of its links' lags.
    lag: Option<u64>,
    last_error: Option<String>,
    /// Without the secrets.
    settings: Map<String, Value>,
    /// The same in TOML.
    toml: String,
    /// The names of the secrets that are set.
    secrets: Vec<String>,
    links: Vec<ShownLink>,
}

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "ConnectorLink")]
struct ShownLink {
    name: String,
    direction: Direction,
    /// The topic, or the tables.
    topic: String,
    streams: Vec<String>,
    state: ConnectorState,
    /// What it has yet to pass on: messages or, for PostgreSQL, bytes of WAL.
    lag: Option<u64>,
    /// It stays after the link has recovered.
    last_error: Option<String>,
    /// Since the link was started on the node that runs it.
    messages: u64,
    rejected: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum ConnectorState {
    Running,
    Connecting,
    Failing,
    Paused,
    /// It stays until the other system has let go of it.
    Removing,
    /// That is done, and the settings file still has it.
    Removed,
}

fn require_administrator(caller: &Caller) -> Result<(), ServiceError> {
    caller.require_administrator("see or change the connectors")
}

fn in_file<'a>(caller: &'a Caller, id: &str) -> Option<&'a Definition> {
    caller.settings().connectors.iter().find(|definition| definition.id == id)
}

fn unknown(id: &str) -> ServiceError {
    ServiceError::new(Code::NotFound, format!("there is no connector `{id}`"))
}

fn check_exists(caller: &Caller, id: &str) -> Result<(), ServiceError> {
    let exists = in_file(caller, id).is_some() || DEFINITIONS.position(&caller.context.store, id).is_some();
    if exists { Ok(()) } else { Err(unknown(id)) }
}

/// As the node that runs the connectors has last told, as far as that has the same settings as this one.
fn statuses(caller: &Caller) -> BTreeMap<String, ConnectorStatus> {
    let context = &caller.context;
    let mut own = context.started.links.get().map(|links| links.statuses()).unwrap_or_default();
    let of_leader = context.membership.cluster().filter(|cluster| !cluster.leads()).and_then(|cluster| {
        let told = cluster.state_of(cluster.members().ok()?.first()?)?.connectors;
        serde_json::from_value::<BTreeMap<String, ConnectorStatus>>(told).ok()
    });
    for (id, told) in of_leader.into_iter().flatten() {
        if let Some(status) = own.get_mut(&id).filter(|status| status.version == told.version) {
            *status = told;
        }
    }
    own
}

fn refresh(caller: &Caller) {
    if let Some(links) = caller.context.started.links.get() {
        links.refresh();
    }
}

pub fn list(caller: &Caller) -> Result<Vec<ShownConnector>, ServiceError> {
    require_administrator(caller)?;
    let mut ids = BTreeSet::from_iter(DEFINITIONS.keys(&caller.context.store)?.into_iter().map(|(id, _)| id));
    ids.extend(caller.settings().connectors.iter().map(|definition| definition.id.clone()));
    let mut statuses = statuses(caller);
    ids.into_iter().filter_map(|id| describe(caller, &id, statuses.remove(&id)).transpose()).collect()
}

pub fn show(caller: &Caller, id: &str) -> Result<ShownConnector, ServiceError> {
    require_administrator(caller)?;
    describe(caller, id, statuses(caller).remove(id))?.ok_or_else(|| unknown(id))
}

fn describe(
    caller: &Caller,
    id: &str,
    status: Option<ConnectorStatus>,
) -> Result<Option<ShownConnector>, ServiceError> {
    let store = &caller.context.store;
    let shown = match (in_file(caller, id), DEFINITIONS.value(store, id)?) {
        (Some(definition), _) => definition.shown.clone(),
        (None, Some(settings)) => ShownSettings::of(settings),
        (None, None) => return Ok(None),
    };
    let of_mode = MODES.value(store, id)?.map(|mode| match mode {
        Mode::Paused => ConnectorState::Paused,
        Mode::Removing => ConnectorState::Removing,
        Mode::Removed => ConnectorState::Removed,
    });
    let unstarted = status.is_none().then_some(ConnectorState::Connecting);
    let ConnectorStatus { error, links, .. } = status.unwrap_or_default();
    let links = Vec::from_iter(links.into_iter().map(|link| describe_link(caller, link, of_mode)));
    let states = links.iter().map(|link| link.state).chain(of_mode).chain(unstarted);
    let worst = links.iter().filter(|link| link.last_error.is_some()).max_by_key(|link| link.state);
    Ok(Some(ShownConnector {
        id: id.to_owned(),
        from_file: in_file(caller, id).is_some(),
        state: states
            .chain(error.as_ref().map(|_| ConnectorState::Failing))
            .max()
            .unwrap_or(ConnectorState::Running),
        lag: links.iter().filter_map(|link| link.lag).reduce(|sum, lag| sum + lag),
        last_error: error.or(worst.and_then(|link| link.last_error.clone())),
        toml: shown.to_toml(),
        settings: shown.settings,
        secrets: shown.secrets,
        links,
    }))
}

fn describe_link(caller: &Caller, link: LinkStatus, of_mode: Option<ConnectorState>) -> ShownLink {
    let queue = link.queue.and_then(|id| caller.context.subscriptions.get(&id).ok());
    let state = match of_mode {
        Some(state) => state,
        None if link.is_failing => ConnectorState::Failing,
        None if link.is_connected => ConnectorState::Running,
        None => ConnectorState::Connecting,
    };
    ShownLink {
        name: link.name,
        direction: link.direction,
        topic: link.topic,
        streams: link.streams,
        state,
        lag: link.lag.or(queue.and_then(|queue| queue.feed.lag().ok()?)),
        last_error: link.last_error,
        messages: link.messages,
        rejected: link.rejected,
    }
}

/// Makes or replaces a connector, and says whether it is new. Its sources and sinks go on where they were.
pub fn put(
    caller: &Caller,
    id: &str,
    settings: Map<String, Value>,
) -> Result<(bool, ShownConnector), ServiceError> {
    require_administrator(caller)?;
    let store = &caller.context.store;
    if in_file(caller, id).is_some() {
        return Err(ServiceError::new(
            Code::Conflict,
            format!("the connector `{id}` is in the settings file: change it there"),
        ));
    }
    let old = DEFINITIONS.get(store, id)?;
    let settings = Definition::keeping_secrets(settings, old.as_ref().map(|row| &row.value))?;
    let definition = Definition::of_request(id, &settings)?;
    for host in definition.connector.hosts() {
        caller.context.egress.client(false).check_host(&host)?;
    }
    let guard = caller.context.lock_catalog()?;
    if DEFINITIONS.position(store, id) != old.as_ref().map(|row| row.position) {
        return Err(ServiceError::new(
            Code::Conflict,
            format!("the connector `{id}` has just been changed: try again"),
        ));
    } else if old.is_none() && DEFINITIONS.len(store) >= MOST_CONNECTORS {
        return Err(ServiceError::new(
            Code::OverLimit,
            format!("there are {MOST_CONNECTORS} connectors already, which is the limit"),
        ));
    }
    if !definition.connector.graphs().is_empty() {
        let added = DEFINITIONS
            .rows(store)?
            .into_iter()
            .filter_map(|(id, row)| Definition::of_request(&id, &row.value).ok());
        for other in added.chain(caller.settings().connectors.iter().cloned()) {
            definition.check_beside(&other)?;
        }
    }
    if old.as_ref().is_none_or(|row| row.value != settings) {
        let batch = record(caller, "Connector", id).put(&DEFINITIONS, id, &settings);
        // A connector of this id may have been in the settings file.
        store.commit(if old.is_none() { batch.delete(&MODES, id) } else { batch })?;
    }
    drop(guard);
    refresh(caller);
    Ok((old.is_none(), show(caller, id)?))
}

/// What comes during a pause is passed on after it. Resuming also calls a removal off.
pub fn set_paused(caller: &Caller, id: &str, is_paused: bool) -> Result<ShownConnector, ServiceError> {
    let class = if is_paused { "ConnectorPause" } else { "ConnectorResumption" };
    set_mode(caller, id, is_paused.then_some(Mode::Paused), class)?;
    if is_paused {
        wait_until(|| {
            statuses(caller).get(id).is_none_or(|status| status.links.iter().all(|link| !link.is_running))
        });
    }
    show(caller, id)
}

/// Gives the connector if it is still there, because the other system has not let go of it yet. With `is_forced`, that is not waited for.
pub fn remove(caller: &Caller, id: &str, is_forced: bool) -> Result<Option<ShownConnector>, ServiceError> {
    let store = &caller.context.store;
    set_mode(caller, id, Some(Mode::Removing), "ConnectorRemoval")?;
    let is_done = || !matches!(MODES.value(store, id), Ok(Some(Mode::Removing)));
    let is_unusable =
        || statuses(caller).get(id).is_some_and(|status| status.links.is_empty() && status.error.is_some());
    wait_until(|| is_done() || is_unusable());
    if let Some(links) = caller.context.started.links.get().filter(|_| is_forced && !is_done()) {
        store.commit(links.removal_of(id))?;
    }
    refresh(caller);
    if is_done() { Ok(None) } else { describe(caller, id, statuses(caller).remove(id)) }
}

fn set_mode(caller: &Caller, id: &str, mode: Option<Mode>, class: &'static str) -> Result<(), ServiceError> {
    require_administrator(caller)?;
    let store = &caller.context.store;
    let _guard = caller.context.lock_catalog()?;
    check_exists(caller, id)?;
    if MODES.value(store, id)? != mode {
        store.commit(record(caller, class, id).set(&MODES, id, mode.as_ref()))?;
    }
    Ok(())
}

fn record(caller: &Caller, class: &'static str, id: &str) -> WriteBatch {
    caller.record(class, |record| record.with_text("connector", id))
}

fn wait_until(is_done: impl Fn() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !is_done() && Instant::now() < deadline {
        bdpl_tasks::sleep(Duration::from_millis(20));
    }
}
