//! Subscribers: open connections, webhooks and queues.

use std::sync::Arc;

use bdpl_bus::{BusError, Delivery, Feed, HISTORY_ENDS, Phase, Selection, Settings, Subscription};
use bdpl_connectors::is_queue_of_sink;
use bdpl_event::{Term, Time, vocab};
use bdpl_governance::{ADMIN, Mode, Policy, Refusal, Resource};
use bdpl_storage::{Position, WriteBatch};
use bdpl_wsn::{Role, Terms, TopicExpression};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::caller::{Caller, over_quota};
use super::subscription_warnings::warnings_for;
use crate::auth::is_kept_from_wildcards;
use crate::error::{Code, ServiceError};
use crate::ids::check_id;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Subscription")]
pub struct ShownSubscription {
    pub id: String,
    owner: String,
    pub stream: String,
    pub callback: Option<String>,
    pub filter: Option<String>,
    pub format: Option<String>,
    batch: Option<usize>,
    #[schemars(extend("type" = ["string", "number", "null"]))]
    delay: Option<Value>,
    /// Whether it also gets the retractions of its events.
    retractions: bool,
    /// Whether the subscription has a secret.
    signed: bool,
    /// The names of the headers that it sends.
    header_names: Vec<String>,
    #[schemars(extend("type" = ["object", "array", "string", "null"]))]
    body: Option<Value>,
    subject: Option<String>,
    shared: bool,
    #[schemars(extend("type" = ["string", "number", "null"]))]
    lease: Option<Value>,
    tries: Option<u32>,
    /// Nothing up to here is left to deliver.
    position: Position,
    /// The events that are still to be looked at, or in a shared queue to be acknowledged.
    lag: Option<u64>,
    /// The events that workers of a shared queue have got, and not acknowledged.
    leased: u64,
    delivered: u64,
    dead_letters: u64,
    /// The deliveries that have failed since the last success.
    failures: u64,
    last_error: Option<String>,
    /// Retention took events below this position before they were delivered.
    lost_before: Option<Position>,
    pub kind: SubscriptionKind,
    pull_point: Option<String>,
    state: Phase,
    terminates: Option<String>,
    /// Whether its owner may no longer read the stream.
    stopped: bool,
    /// What is likely to be a slip. A list has these only if it is asked to.
    warnings: Vec<String>,
}

#[derive(PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SubscriptionKind {
    Webhook,
    Mail,
    Queue,
    Soap,
    PullPoint,
}

/// With no `after`, the feed is live from now on.
pub fn open_feed(
    caller: &Caller,
    stream: &Term,
    after: Option<Position>,
    filter: Option<&str>,
    has_retractions: bool,
) -> Result<Arc<Feed>, ServiceError> {
    // A client that connects again, and has missed nothing, asks for no history.
    let is_history =
        after.is_some_and(|after| after == 0 || after < caller.context.store.stream(stream).last);
    let mode = if is_history { Mode::Read } else { Mode::Subscribe };
    let policy = caller.policy()?;
    let user = caller.name();
    policy.require(user, mode, stream.text())?;
    let most = caller.quota_of(&policy, user).subscriptions.unwrap_or(u64::MAX);
    let room = most.saturating_sub(ids_of(caller, user).len() as u64);
    let authorizer = caller.context.subscription_authorizers.live(&caller.principal, mode, stream, room);
    let authorizer = authorizer.ok_or_else(|| over_quota(user, most, "subscriptions"))?;
    let mut feed =
        Feed::open(&caller.context.topics, Selection::One(stream.clone()), after, filter, authorizer)?;
    feed.has_retractions = has_retractions;
    feed.check_kept().inspect_err(|error| feed.report_if_overtaken(error))?;
    Ok(Arc::new(feed))
}

/// Creates or changes a subscription, and says whether it is new. Fields that are not given stay as they are, and `null` clears
/// a field. With no id, one is made up.
pub fn put(
    caller: &Caller,
    id: Option<&str>,
    fields: Map<String, Value>,
) -> Result<(bool, ShownSubscription), ServiceError> {
    let id = id.map_or_else(|| format!("{:016x}", rand::random::<u64>()), str::to_owned);
    check_id(&id)?;
    if is_queue_of_sink(&id) {
        caller.require_administrator("have a subscription whose id is like that of a sink's queue")?;
    }
    let is_new = store_subscription(caller, &id, None, |old| merge_settings(caller, &id, old, &fields))?;
    Ok((is_new, show(caller, &id)?))
}

fn merge_settings(
    caller: &Caller,
    id: &str,
    old: Option<&Settings>,
    fields: &Map<String, Value>,
) -> Result<Settings, ServiceError> {
    let owner = old.map_or_else(|| caller.principal.as_owner(), |old| old.owner.clone());
    if !caller.controls(owner.as_deref()) {
        let detail = format!("the id `{id}` is taken by another user's subscription");
        return Err(ServiceError::new(Code::Forbidden, detail));
    }
    check_fields(old, fields)?;
    let mut merged = if let Value::Object(old) = json!(old) { old } else { Map::new() };
    merged.extend(fields.clone());
    let mut settings: Settings = serde_json::from_value(merged.into())
        .map_err(|error| ServiceError::new(Code::BadRequest, format!("this is no subscription: {error}")))?;
    let origin_of =
        |settings: &Settings| Some(reqwest::Url::parse(settings.callback.as_ref()?).ok()?.origin());
    if let Some(old) = old.filter(|old| old.headers.is_some() && !fields.contains_key("headers"))
        && origin_of(old) != origin_of(&settings)
    {
        let detail =
            "the headers are secret, and the callback has another host: give `headers` again, or null";
        return Err(ServiceError::new(Code::BadRequest, detail));
    }
    if old.is_none() || fields.contains_key("retractions") {
        settings.retractions.get_or_insert(true);
    }
    Ok(Settings { owner, ..settings })
}

/// Stores the settings that `change` makes of the old ones, and says whether the subscription is new.
pub(super) fn store_subscription(
    caller: &Caller,
    id: &str,
    terminates: Option<Time>,
    change: impl Fn(Option<&Settings>) -> Result<Settings, ServiceError>,
) -> Result<bool, ServiceError> {
    caller.spend(1)?;
    let subscriptions = &caller.context.subscriptions;
    let prepare = |old: Option<&Subscription>| {
        let settings = change(old.map(|old| &old.settings))?;
        let batch = authorize_subscription(caller, id, old, &settings)?;
        Ok::<_, ServiceError>((settings, batch))
    };
    // Checking a callback may wait for a name server, so it is done in a trial, before any lock is taken. If another change comes
    // between, the callback is still this request's or that change's, and so has been checked.
    let old = subscriptions.get(id).ok();
    if change(old.as_ref().map(|old| &old.settings))?.callback.is_some() {
        let (settings, _) = prepare(old.as_deref())?;
        subscriptions.check(id, &settings)?;
    }
    let _guard = caller.context.lock_catalog()?;
    subscriptions.put(id, terminates, prepare)
}

/// Checks the owner's permissions and quota, and gives what is to be logged with the subscription.
fn authorize_subscription(
    caller: &Caller,
    id: &str,
    old: Option<&Subscription>,
    new: &Settings,
) -> Result<WriteBatch, ServiceError> {
    let policy = caller.policy()?;
    let user = new.owner.as_deref().unwrap_or(ADMIN);
    let terms = Terms::of(new)?;
    let stream = vocab::stream(&new.stream);
    let covers_many = terms.as_ref().is_some_and(|terms| terms.covers_many);
    let reached = match old {
        Some(old) if covers_many || old.feed.selection.one() == Some(&stream) => old.status()?.position,
        _ => Position::MAX,
    };
    let is_history = new.after.is_some_and(|after| after < reached);
    match &terms {
        Some(terms) if terms.role == Role::PullPoint => {}
        Some(terms) if covers_many => {
            if is_history && !policy.is_administrator(user) {
                let action = "have a subscription on several topics that goes back";
                return Err(Refusal::NotAdministrator(action).into());
            }
            check_topics(&policy, user, &terms.topics)?;
        }
        _ => policy.require(user, if is_history { Mode::Read } else { Mode::Subscribe }, stream.text())?,
    }
    if old.is_none()
        && let Some(most) = caller.quota_of(&policy, user).subscriptions
    {
        let live = caller.context.subscription_authorizers.count_live(user);
        if ids_of(caller, user).len() as u64 + live >= most {
            return Err(over_quota(user, most, "subscriptions"));
        }
    }
    let mut batch = caller.record("Subscription", |record| {
        let record = record.with_text("subscription", id);
        if covers_many { record.with_text("topics", &new.stream) } else { record.with("resource", stream) }
    });
    if is_history && new.owner.is_some() {
        batch = batch.put(&HISTORY_ENDS, id, &());
    }
    Ok(batch)
}

pub fn show(caller: &Caller, id: &str) -> Result<ShownSubscription, ServiceError> {
    show_subscription(caller, &*own_subscription(caller, id)?, true)
}

pub fn list(caller: &Caller, has_warnings: bool) -> Result<Vec<ShownSubscription>, ServiceError> {
    caller.enter()?;
    let mut shown = Vec::new();
    for subscription in caller.context.subscriptions.all() {
        if caller.controls(subscription.settings.owner.as_deref()) {
            shown.push(show_subscription(caller, &subscription, has_warnings)?);
        }
    }
    Ok(shown)
}

fn show_subscription(
    caller: &Caller,
    subscription: &Subscription,
    has_warnings: bool,
) -> Result<ShownSubscription, ServiceError> {
    let mut status = subscription.status()?;
    if let Some(cluster) = caller.context.membership.cluster()
        && let Some((failures, error)) = cluster.failure_of(&subscription.id)
    {
        status.failures = failures;
        status.last_error = Some(error);
    }
    let settings = subscription.settings.clone();
    let (kind, pull_point) = match &subscription.delivery {
        Delivery::Queue => (SubscriptionKind::Queue, None),
        Delivery::Push(_) if settings.is_mail() => (SubscriptionKind::Mail, None),
        Delivery::Push(_) if settings.wsn.is_none() => (SubscriptionKind::Webhook, None),
        Delivery::Push(_) => (SubscriptionKind::Soap, None),
        Delivery::Pull(pull_point, _) => (SubscriptionKind::Soap, Some(pull_point.clone())),
        Delivery::PullPoint(_) => (SubscriptionKind::PullPoint, None),
    };
    Ok(ShownSubscription {
        id: subscription.id.clone(),
        warnings: if has_warnings { warnings_for(caller, &settings)? } else { Vec::new() },
        retractions: settings.has_retractions(),
        shared: settings.is_shared(),
        owner: settings.owner.unwrap_or_else(|| ADMIN.to_owned()),
        stream: settings.stream,
        callback: settings.callback,
        filter: settings.filter,
        format: settings.format,
        batch: settings.batch,
        delay: settings.delay,
        signed: settings.secret.is_some(),
        header_names: settings.headers.unwrap_or_default().into_keys().collect(),
        body: settings.body,
        subject: settings.subject,
        lease: settings.lease,
        tries: settings.tries,
        position: status.position,
        lag: status.lag,
        leased: status.leased,
        dead_letters: status.dead_letters,
        stopped: status.is_stopped,
        delivered: status.delivered,
        failures: status.failures,
        last_error: status.last_error,
        lost_before: status.lost_before,
        kind,
        pull_point,
        state: status.phase,
        terminates: status.terminates.map(|time| time.to_string()),
    })
}

pub fn remove(caller: &Caller, id: &str) -> Result<(), ServiceError> {
    caller.enter()?;
    let _guard = caller.context.lock_catalog()?;
    caller.context.subscriptions.remove(id, |settings| {
        check_own(caller, id, settings)?;
        Ok(record_of_removal(caller, id))
    })
}

pub(super) fn record_of_removal(caller: &Caller, id: &str) -> WriteBatch {
    caller.record("SubscriptionRemoval", |record| record.with_text("subscription", id))
}

/// Gives one of the caller's queues, if its owner may still read it.
pub fn queue(caller: &Caller, id: &str) -> Result<Arc<Subscription>, ServiceError> {
    let queue = own_subscription(caller, id)?;
    if !matches!(queue.delivery, Delivery::Queue) {
        return Err(BusError::NoQueue(id.to_owned()).into());
    }
    queue.feed.authorize()?;
    Ok(queue)
}

pub fn acknowledge(caller: &Caller, id: &str, position: Position) -> Result<(), ServiceError> {
    Ok(queue(caller, id)?.acknowledge(position)?)
}

/// The ids of a user's stored subscriptions.
pub(super) fn ids_of(caller: &Caller, user: &str) -> Vec<String> {
    let own = caller.context.subscriptions.matching(|one| one.settings.owner.as_deref() == Some(user));
    own.iter().map(|one| one.id.clone()).collect()
}

pub(super) fn own_subscription(caller: &Caller, id: &str) -> Result<Arc<Subscription>, ServiceError> {
    let subscription = caller.context.subscriptions.get(id)?;
    check_own(caller, id, &subscription.settings)?;
    Ok(subscription)
}

/// Another user's subscription is treated as if it were not there.
fn check_own(caller: &Caller, id: &str, settings: &Settings) -> Result<(), ServiceError> {
    caller.enter()?;
    if !caller.controls(settings.owner.as_deref()) {
        return Err(BusError::UnknownSubscription(id.to_owned()).into());
    }
    Ok(())
}

/// What a Subscribe has asked for stays as it is.
fn check_fields(old: Option<&Settings>, fields: &Map<String, Value>) -> Result<(), ServiceError> {
    const OPEN: [&str; 6] = ["after", "batch", "delay", "retractions", "secret", "tries"];
    if old.is_some_and(|old| old.wsn.is_some())
        && let Some(name) = fields.keys().find(|name| !OPEN.contains(&name.as_str()))
    {
        let open = OPEN.join(", ");
        let detail = format!(
            "this subscription is one of WS-Notification, whose `{name}` cannot change: expected {open}"
        );
        return Err(ServiceError::new(Code::BadRequest, detail));
    }
    if fields.contains_key("wsn") {
        return Err(ServiceError::new(Code::BadRequest, "this is no subscription: unknown field `wsn`"));
    }
    Ok(())
}

/// Each side of a `|` must cover a stream that the user may subscribe to. The refusal tells nothing of which there are.
fn check_topics(policy: &Policy, user: &str, topics: &[TopicExpression]) -> Result<(), ServiceError> {
    let open = policy.resources_of(user).into_iter().flat_map(Resource::names);
    let open = Vec::from_iter(open.filter(|stream| {
        policy.allows(user, Mode::Subscribe, stream.text()) && !is_kept_from_wildcards(stream)
    }));
    let refuse = |detail: String| Err(ServiceError::new(Code::Forbidden, detail));
    for topic in topics.iter().flat_map(TopicExpression::alternatives) {
        match topic.stream() {
            Some(stream) if is_kept_from_wildcards(&stream) => {
                return refuse(format!("the server's own stream {topic} needs a subscription to itself"));
            }
            Some(stream) => policy.require(user, Mode::Subscribe, stream.text())?,
            None if policy.is_administrator(user) || open.iter().any(|stream| topic.covers(stream)) => {}
            None => return refuse(format!("`{user}` has `subscribe` on no stream that {topic} covers")),
        }
    }
    if open.is_empty() && !policy.is_administrator(user) {
        return refuse(format!("`{user}` has `subscribe` on no stream"));
    }
    Ok(())
}
