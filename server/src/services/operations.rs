//! What an operator needs: health, and backups.

use std::io::Write;

use bdpl_storage::{Position, Store, StoreError};

use super::caller::Caller;
use crate::error::{Code, ServiceError};

/// Anyone may ask, but only an administrator is told more than the sort of the trouble. With none, this counts the queries that are
/// paused, and those that are suspended.
pub fn health(caller: &Caller) -> Result<[usize; 2], ServiceError> {
    let unavailable = |trouble: ServiceError| {
        if trouble.code == Code::Damaged { trouble.with_code(Code::Unavailable) } else { trouble }
    };
    match caller.context.health_error().map(unavailable) {
        None => Ok(caller.context.queries.idle_queries()),
        Some(trouble) if caller.is_administrator() => Err(trouble),
        // It names no host, and a load balancer's log is where it is looked for.
        Some(trouble) if matches!(trouble.store_error(), Some(StoreError::Journal(_))) => Err(trouble),
        Some(ServiceError { code, .. }) => Err(ServiceError::new(
            code,
            "the server cannot do all its work now: with an administrator's token, it says why",
        )),
    }
}

pub fn check_backing_up(caller: &Caller) -> Result<(), ServiceError> {
    caller.require_administrator("take a backup")
}

pub fn back_up(caller: &Caller, out: &mut impl Write) -> Result<Position, ServiceError> {
    check_backing_up(caller)?;
    Ok(caller.context.store.back_up(out)?)
}

pub fn check_restorable(caller: &Caller) -> Result<(), ServiceError> {
    caller.require_administrator("restore a backup")?;
    if caller.context.store.is_replicated() {
        return Err(ServiceError::new(
            Code::Conflict,
            "a cluster takes no backup: restore it into a folder, and start a new cluster on that with --import",
        ));
    }
    check_empty(&caller.context.store)
}

pub(crate) fn check_empty(store: &Store) -> Result<(), ServiceError> {
    match store.end() {
        0 => Ok(()),
        _ => Err(ServiceError::new(
            Code::Conflict,
            "this server has data already: restore to one with a new data folder",
        )),
    }
}
