//! What is known of each stream.

use std::collections::BTreeSet;

use bdpl_event::{Term, vocab};
use bdpl_federation::{PartitionStatus, StreamPlace};
use bdpl_governance::{ADMIN, GRAPH_CHANGES, Listing, Mode, Modes, Policy, Resource, User};
use bdpl_runtime::DELAYS;
use bdpl_storage::{Store, StoreError, WriteBatch};
use bdpl_tables::{Findings, Mapping};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use super::caller::Caller;
use super::input::{self, check_objects};
use super::watermarks::{ShownTiming, Timing, change_of_delay};
use crate::answer::{Answer, Offer, TripleWriter};
pub use crate::context::descriptions::Description;
use crate::context::descriptions::{
    Bounds, DESCRIPTIONS, FINDINGS, described_streams, is_described, mapping_of, retention_of,
};
use crate::error::{Code, ServiceError};

const LONGEST_DESCRIPTION: usize = 16 << 10;

/// What follows from its events is `null` for a caller who may not subscribe.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Stream")]
pub struct ShownStream {
    /// Its short name, or else its IRI.
    pub name: String,
    iri: String,
    title: Option<String>,
    description: Option<String>,
    tags: Vec<String>,
    owner: String,
    /// The caller's.
    modes: Modes,
    retention: Option<Bounds>,
    #[schemars(with = "Option<Mapping>")]
    input: Option<Value>,
    /// What its rows have shown of their time and their types. It is told of one stream, to those who may subscribe or publish.
    found: Option<Findings>,
    /// Where it belongs.
    partition: String,
    /// Events that this partition does not have yet.
    partition_lag: Option<u64>,
    /// Events that only a partition has.
    offloaded: Option<u64>,
    /// The partitions that it has not wholly left yet.
    leaving: Vec<String>,
    /// The read-only partitions that may have more of it.
    attached: Vec<String>,
    /// How many are kept.
    events: Option<u64>,
    bytes: Option<u64>,
    /// Of its last event.
    position: Option<u64>,
    /// The first position that retention has kept.
    earliest: Option<u64>,
    first_time: Option<String>,
    last_time: Option<String>,
    #[serde(flatten)]
    timing: ShownTiming,
    classes: Option<Vec<String>>,
    properties: Option<Vec<String>>,
}

/// What the server tells of a stream, which may be sent back and is then passed over.
const TOLD: [&str; 21] = [
    "found",
    "watermark",
    "learned_delay",
    "suggested_delay",
    "live",
    "owner",
    "modes",
    "classes",
    "properties",
    "name",
    "iri",
    "partition_lag",
    "offloaded",
    "leaving",
    "attached",
    "events",
    "bytes",
    "position",
    "earliest",
    "first_time",
    "last_time",
];

fn exists(store: &Store, stream: &Term) -> bool {
    is_described(store, stream) || store.stream(stream).kept.events > 0
}

fn unknown(stream: &Term) -> ServiceError {
    ServiceError::new(Code::NotFound, format!("there is no stream {stream}"))
}

/// Those on which the caller has any mode, and that have each of the words.
pub fn list(caller: &Caller, words: &str, offer: &Offer) -> Result<Answer, ServiceError> {
    let policy = caller.policy()?;
    let mut entries: Vec<_> =
        names(caller)?.iter().map(|stream| entry(caller, &policy, stream)).collect::<Result<_, _>>()?;
    entries.retain(|(listing, _)| listing.has_words(words));
    show_streams(caller, entries, offer, |all| Answer::json(&all))
}

pub fn names(caller: &Caller) -> Result<Vec<Term>, ServiceError> {
    let (policy, store, user) = (caller.policy()?, &caller.context.store, caller.name());
    let used = store.streams().into_iter().map(|(stream, _)| stream.text().to_owned());
    let iris: BTreeSet<String> =
        described_streams(store)?.iter().map(|stream| stream.text().to_owned()).chain(used).collect();
    // That it has events would tell of others' graphs.
    let is_listed = |stream: &Term| {
        !policy.modes(user, stream.text()).is_empty()
            && (*stream != *GRAPH_CHANGES || policy.is_administrator(user))
    };
    Ok(iris
        .iter()
        .map(|iri| Term::iri(iri))
        .filter(|stream| is_listed(stream) && exists(store, stream))
        .collect())
}

pub fn show(caller: &Caller, stream: &Term, offer: &Offer) -> Result<Answer, ServiceError> {
    let policy = caller.policy()?;
    if policy.modes(caller.name(), stream.text()).is_empty() {
        caller.require(Mode::Subscribe, stream)?;
    }
    if !exists(&caller.context.store, stream) && (*stream != *GRAPH_CHANGES || caller.is_administrator()) {
        return Err(unknown(stream));
    }
    let (listing, mut shown) = entry(caller, &policy, stream)?;
    if shown.events.is_some() {
        shown.timing =
            Timing::of(&caller.context, stream)?.following_writers(&caller.context, stream)?.shown();
    }
    if shown.events.is_some() || shown.modes.allow(Mode::Notify) {
        shown.found = FINDINGS.value(&caller.context.store, stream)?;
    }
    show_streams(caller, vec![(listing, shown)], offer, |one| Answer::json(&one[0]))
}

fn show_streams(
    caller: &Caller,
    entries: Vec<(Listing, ShownStream)>,
    offer: &Offer,
    as_json: fn(Vec<ShownStream>) -> Answer,
) -> Result<Answer, ServiceError> {
    if offer.prefers_json() {
        return Ok(as_json(entries.into_iter().map(|entry| entry.1).collect()));
    }
    let triples = entries.iter().enumerate().flat_map(|(number, entry)| entry.0.triples(number));
    TripleWriter::document(offer, &Listing::PREFIXES, caller.settings().limits.sparql_result_bytes, triples)
}

/// What follows from its events is only for those who may see them all.
fn entry(caller: &Caller, policy: &Policy, stream: &Term) -> Result<(Listing, ShownStream), ServiceError> {
    let (store, user) = (&caller.context.store, caller.name());
    let modes = policy.modes(user, stream.text());
    let is_open =
        modes.allow(Mode::Subscribe) && (*stream != *GRAPH_CHANGES || policy.is_administrator(user));
    let (state, names) = (is_open.then(|| store.stream(stream)), is_open.then(|| store.vocabulary(stream)));
    let [properties, classes] = [false, true].map(|of_classes| {
        let mut sorted = Vec::from_iter(names.iter().flat_map(|names| names.names(of_classes)).cloned());
        sorted.sort_by(|a, b| a.text().cmp(b.text()));
        sorted
    });
    let Description { title, description, tags, retention, input } =
        DESCRIPTIONS.value(store, stream)?.unwrap_or_default();
    let StreamPlace { partition, lag, offloaded, leaving, attached } =
        caller.context.federation.place_of(stream)?;
    let (owner, tags, state) = (policy.owner(stream.text()), tags.unwrap_or_default(), state.as_ref());
    let times = state.and_then(|state| state.times());
    let [first_time, last_time] = [0, 1].map(|end| times.map(|times| times[end].to_string()));
    let texts =
        |terms: &[Term]| is_open.then(|| terms.iter().map(|term| term.text().to_owned()).collect::<Vec<_>>());
    let described = ShownStream {
        name: vocab::name_of_stream(stream),
        iri: stream.text().to_owned(),
        title: title.clone(),
        description: description.clone(),
        tags: tags.clone(),
        owner: owner.to_owned(),
        modes,
        retention,
        input: input.as_ref().map(Mapping::to_json),
        found: None,
        partition,
        partition_lag: is_open.then_some(lag),
        offloaded: is_open.then_some(offloaded),
        leaving,
        attached,
        events: state.map(|state| state.kept.events),
        bytes: state.map(|state| state.kept.bytes),
        position: state.map(|state| state.last),
        earliest: state.map(|state| state.start_offset().max(1)),
        first_time,
        last_time,
        timing: if is_open { Timing::of(&caller.context, stream)?.shown() } else { ShownTiming::default() },
        classes: texts(&classes),
        properties: texts(&properties),
    };
    let agent =
        policy.user(owner).map_or_else(|| User::default().agent_of(ADMIN), |known| known.agent_of(owner));
    let (owner, events) = ((owner.to_owned(), Term::iri(agent.iri())), state.map(|state| state.kept.events));
    Ok((
        Listing {
            stream: stream.clone(),
            title,
            description,
            tags,
            owner,
            classes,
            properties,
            events,
            times,
        },
        described,
    ))
}

/// Fields that are not given stay as they are, and `null` clears one. True if the stream is new.
pub fn describe(
    caller: &Caller,
    stream: &Term,
    mut fields: Map<String, Value>,
) -> Result<(bool, ShownStream), ServiceError> {
    let (store, alone) = (&caller.context.store, caller.context.lock_catalog()?);
    let resource = Resource::of(stream);
    caller.check_obtainable(Mode::Write, &resource)?;
    let (is_new, most) = (!exists(store, stream), caller.settings().store.streams);
    if is_new && DESCRIPTIONS.len(store) >= most {
        return Err(StoreError::TooManyStreams(most).into());
    }
    let partition = chosen_partition(caller, stream, fields.shift_remove("partition"))?;
    let delay = change_of_delay(stream, &mut fields)?;
    check_objects(&fields, &["retention", "input"])?;
    // What was found under other options may not hold under these.
    let forgets = fields.get("input").is_some_and(|input| {
        input.is_null()
            || serde_json::from_value::<Mapping>(input.clone()).ok() != mapping_of(store, stream).ok()
    });
    let delay = if forgets && FINDINGS.position(store, stream).is_some() {
        delay.delete(&FINDINGS, stream)
    } else {
        delay
    };
    fields.retain(|name, _| !TOLD.contains(&name.as_str()));
    let mut merged =
        if let Value::Object(old) = json!(DESCRIPTIONS.value(store, stream)?) { old } else { Map::new() };
    merged.extend(fields);
    let wrong =
        |error| ServiceError::new(Code::BadRequest, format!("this is no description of a stream: {error}"));
    let description: Description = serde_json::from_value(merged.into()).map_err(wrong)?;
    description.input.clone().map(|mapping| input::rules_of(caller, mapping)).transpose()?;
    let retention = description.retention()?;
    if json!(description).to_string().len() > LONGEST_DESCRIPTION {
        return Err(ServiceError::new(
            Code::TooLarge,
            format!("the description is longer than the limit of {LONGEST_DESCRIPTION} bytes"),
        ));
    }
    caller.spend(1).and_then(|()| caller.obtain(Mode::Write, &[resource].into()))?;
    let record = caller.record("StreamChange", |record| {
        record.with("resource", stream.clone()).with_text("detail", &json!(description.retention).to_string())
    });
    let has_other_retention = retention_of(store, stream)? != retention;
    store.commit(if has_other_retention { record } else { WriteBatch::default() }.then(delay).put(
        &DESCRIPTIONS,
        stream,
        &description,
    ))?;
    if let Some(partition) = partition {
        caller.context.federation.choose(stream, partition.as_deref())?;
        caller.context.queries.reassign()?;
    }
    drop(alone);
    if !caller.context.federation.is_out_of_reach(stream) {
        let warn = |start_offset| caller.context.subscriptions.keep_up(stream, start_offset);
        match store.expire(stream, retention, bdpl_tasks::now(), warn) {
            // The change is made, and the retention is applied once the store is back.
            Err(StoreError::Offloaded(_)) => {}
            outcome => outcome?,
        }
    }
    Ok((is_new, entry(caller, &*caller.policy()?, stream)?.1))
}

pub fn partitions(caller: &Caller) -> Result<Vec<PartitionStatus>, ServiceError> {
    caller.require_administrator("see the partitions")?;
    Ok(caller.context.federation.statuses()?)
}

/// `None` if the stream stays where it is, and `Some(None)` if it goes where the configuration says.
fn chosen_partition(
    caller: &Caller,
    stream: &Term,
    field: Option<Value>,
) -> Result<Option<Option<String>>, ServiceError> {
    let federation = &caller.context.federation;
    match field {
        None => Ok(None),
        Some(Value::String(name)) if name == federation.place_of(stream)?.partition => Ok(None),
        Some(_) if let Err(refusal) = caller.require_administrator("move a stream") => Err(refusal),
        Some(Value::Null) if caller.context.store.is_replicated() && !federation.has_partitions() => Ok(None),
        Some(_) if let Err(refusal) = federation.check_movable() => Err(refusal.into()),
        Some(Value::Null) => Ok(Some(None)),
        Some(Value::String(name)) => Ok(federation.check_choice(&name).map(|()| Some(Some(name)))?),
        Some(_) => Err(ServiceError::new(
            Code::BadRequest,
            "expected the name of a partition, or null, as `partition`",
        )),
    }
}

/// Its events and its description go. Its rules stay, and so do queries and subscriptions on it.
pub fn delete(caller: &Caller, stream: &Term) -> Result<(), ServiceError> {
    caller.require(Mode::Write, stream)?;
    let _guard = caller.context.lock_catalog()?;
    if !exists(&caller.context.store, stream) {
        return Err(unknown(stream));
    }
    caller.context.subscriptions.keep_up(stream, caller.context.store.stream(stream).last + 1);
    let record = caller.record("StreamDeletion", |record| record.with("resource", stream.clone()));
    caller.context.store.empty(
        stream,
        record.delete(&DESCRIPTIONS, stream).delete(&DELAYS, stream).delete(&FINDINGS, stream),
    )?;
    Ok(())
}
