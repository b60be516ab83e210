//! What an owner can do about a subscription's deliveries: pause and test them, lease events, and deal with dead letters.

use std::time::Duration;

use bdpl_bus::{Delivery, Leased, Subscription, flat_event, write_events};
use bdpl_connectors::is_queue_of_sink;
use bdpl_event::{Defaults, Draft, EventFormat, Term, Triple, vocab};
use bdpl_governance::Mode;
use bdpl_storage::{Logged, Position, Stored};
use bdpl_tables::OutputFormat;
use futures_util::future::BoxFuture;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value};

use super::caller::Caller;
use super::subscriptions::{self, ShownSubscription, own_subscription};
use crate::error::{Code, ServiceError};
use crate::ids::fresh_number;

/// A test sends the latest event that passes the filter, if that is among so many.
const LATEST_EVENTS: u64 = 1000;
/// A list of dead letters ends with the one that reaches this.
const MOST_LISTED_BYTES: usize = 4 << 20;

#[derive(Serialize, JsonSchema)]
#[schemars(rename = "DeadLetter")]
pub struct ShownDeadLetter {
    /// That of its event.
    position: Position,
    reason: String,
    tries: u32,
    /// When it was last given up.
    time: String,
    /// Whether it waits to be delivered again.
    retrying: bool,
    /// The event as JSON Lines has it.
    event: Map<String, Value>,
    /// The whole event.
    nquads: String,
}

#[derive(Serialize, JsonSchema)]
pub struct Retried {
    /// How many dead letters are to be delivered again.
    retried: usize,
}

#[derive(Serialize, JsonSchema)]
pub struct TestOutcome {
    /// Whether the callback took the event.
    delivered: bool,
    error: Option<String>,
    /// The event that was sent, as JSON Lines has it.
    event: Map<String, Value>,
}

/// What comes during a pause is delivered after it.
pub fn set_paused(caller: &Caller, id: &str, is_paused: bool) -> Result<ShownSubscription, ServiceError> {
    caller.spend(1)?;
    let guard = caller.context.lock_catalog()?;
    own_subscription(caller, id)?;
    if is_queue_of_sink(id) {
        return Err(ServiceError::new(
            Code::Conflict,
            "this queue belongs to a sink: pause or resume its connector",
        ));
    }
    caller.context.subscriptions.set_paused(id, is_paused)?;
    drop(guard);
    subscriptions::show(caller, id)
}

/// Chooses the event, and gives the work of sending it, which does not block.
pub fn begin_test(caller: &Caller, id: &str) -> Result<BoxFuture<'static, TestOutcome>, ServiceError> {
    caller.spend(1)?;
    let subscription = own_subscription(caller, id)?;
    let Delivery::Push(push) = &subscription.delivery else {
        return Err(ServiceError::new(
            Code::Conflict,
            format!("the subscription `{id}` has no callback to test"),
        ));
    };
    subscription.feed.authorize()?;
    let stream = vocab::stream(&subscription.settings.stream);
    // An earlier event is history, and the callback is the owner's.
    let owner = subscription.settings.owner.as_deref().unwrap_or(bdpl_governance::ADMIN);
    let may_read = caller.policy()?.allows(owner, Mode::Read, stream.text());
    let latest = if may_read { subscription.feed.latest(LATEST_EVENTS)? } else { None };
    let stored = latest.map_or_else(|| made_up_event(&stream), Ok)?;
    let event = flat_event(&stored.logged.event);
    let sending = push.test(subscription.clone(), stored);
    Ok(Box::pin(async move {
        let error = sending.await.err().map(|error| error.to_string());
        TestOutcome { delivered: error.is_none(), error, event }
    }))
}

fn made_up_event(stream: &Term) -> Result<Stored, ServiceError> {
    let time = bdpl_tasks::now();
    let class = Term::iri(&format!("{}Test", vocab::TYPES));
    let draft =
        Draft { name: None, triples: vec![Triple::new(&Term::blank("test"), &vocab::RDF_TYPE, &class)] };
    let event = draft.finish(Defaults { stream, time, serial: 0, seed: Some(fresh_number()) });
    let event = event.map_err(|cause| ServiceError::new(Code::Internal, cause))?;
    Ok(Stored { position: 0, arrival: time, logged: Logged::new(event, None, false) })
}

/// Leases a shared queue's next events, for the queue's own time unless another is given. A paused queue has none.
pub fn lease(
    caller: &Caller,
    id: &str,
    limit: usize,
    time: Option<Duration>,
) -> Result<Option<Leased>, ServiceError> {
    let queue = subscriptions::queue(caller, id)?;
    if !queue.settings.is_shared() {
        return Err(ServiceError::new(Code::Conflict, format!("the queue `{id}` is no longer shared")));
    } else if !queue.is_active() {
        return Ok(None);
    }
    Ok(queue.lease(limit, time.map_or_else(|| queue.settings.lease_time(), Ok)?)?)
}

/// The letters whose events the owner may no longer see are left out.
pub fn dead_letters(
    caller: &Caller,
    id: &str,
    after: Position,
    limit: usize,
) -> Result<Vec<ShownDeadLetter>, ServiceError> {
    let subscription = own_subscription(caller, id)?;
    subscription.feed.authorize()?;
    let mut shown = Vec::new();
    let mut bytes = 0;
    for position in subscription.dead_letter_positions()?.into_iter().filter(|position| *position > after) {
        let letter = subscription.dead_letter(position)?;
        let Some(letter) = letter.filter(|letter| subscription.feed.still_shows(&letter.event)) else {
            continue;
        };
        let nquads =
            write_events(OutputFormat::Rdf(EventFormat::NQuads), std::slice::from_ref(&letter.event));
        bytes += nquads.len();
        shown.push(ShownDeadLetter {
            position,
            reason: letter.reason,
            tries: letter.tries,
            time: letter.time.to_string(),
            retrying: subscription.is_being_retried(position),
            event: flat_event(&letter.event.logged.event),
            nquads: String::from_utf8_lossy(&nquads).into_owned(),
        });
        if shown.len() >= limit || bytes >= MOST_LISTED_BYTES {
            break;
        }
    }
    Ok(shown)
}

/// With no position, all of them.
pub fn retry(caller: &Caller, id: &str, only: Option<Position>) -> Result<Retried, ServiceError> {
    caller.spend(1)?;
    let _guard = caller.context.lock_catalog()?;
    let subscription = own_subscription(caller, id)?;
    subscription.feed.authorize()?;
    Ok(Retried { retried: caller.context.subscriptions.retry(id, &chosen(&subscription, only)?)? })
}

/// With no position, all of them.
pub fn delete_dead_letters(caller: &Caller, id: &str, only: Option<Position>) -> Result<(), ServiceError> {
    let subscription = own_subscription(caller, id)?;
    Ok(subscription.delete_dead_letters(&chosen(&subscription, only)?)?)
}

fn chosen(subscription: &Subscription, only: Option<Position>) -> Result<Vec<Position>, ServiceError> {
    let all = subscription.dead_letter_positions()?;
    match only {
        None => Ok(all),
        Some(position) if all.contains(&position) => Ok(vec![position]),
        Some(position) => {
            Err(ServiceError::new(Code::NotFound, format!("there is no dead letter at position {position}")))
        }
    }
}
