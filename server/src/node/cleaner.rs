//! The log cleaner holds each stream to its retention, ends subscriptions on time, and deletes what no one needs any more.

use bdpl_storage::Position;

use crate::context::Context;
use crate::context::descriptions::{described_streams, retention_of};
use crate::error::ServiceError;

/// One node logs what is to go, and each node deletes its own copy.
pub(super) fn clean(context: &Context) -> Result<(), ServiceError> {
    let safe = context.queries.safe_position();
    context.federation.set_safe(safe);
    context.queries.forget_through(safe);
    let logged = if context.membership.leads() { log_deletions(context, safe) } else { Ok(()) };
    context.store.sweep(safe, context.queries.safe_positions())?;
    logged
}

/// Each part is done even if another fails.
fn log_deletions(context: &Context, safe: Position) -> Result<(), ServiceError> {
    // A subscription that cannot be ended stays due, and is tried again.
    let _ = context.subscriptions.expire();
    let expired = expire_streams(context);
    let deleted = context.queries.delete_through(safe).map_err(ServiceError::from);
    let retired = retire_idle_workers(context);
    let given_up = context.store.give_up_dead_loads().map_err(ServiceError::from);
    expired.and(deleted).and(retired).and(given_up)
}

/// A stream whose partition is down must not hold up the others.
fn expire_streams(context: &Context) -> Result<(), ServiceError> {
    let mut outcome = Ok(());
    for stream in described_streams(&context.store)? {
        if context.federation.is_out_of_reach(&stream) {
            continue;
        }
        let warn = |start_offset| context.subscriptions.keep_up(&stream, start_offset);
        let expired = retention_of(&context.store, &stream)
            .and_then(|retention| Ok(context.store.expire(&stream, retention, bdpl_tasks::now(), warn)?));
        outcome = outcome.and(expired);
    }
    outcome
}

fn retire_idle_workers(context: &Context) -> Result<(), ServiceError> {
    if context.queries.has_idle_workers() {
        let _guard = context.lock_catalog()?;
        context.queries.retire_idle_workers()?;
    }
    Ok(())
}
