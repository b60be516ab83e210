//! What subscribers may have, as the bus asks it.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock, Weak};

use bdpl::Term;
use bdpl_bus::{Pass, Screen, Subscriptions};
use bdpl_governance::{ADMIN, Mode, Policy};
use bdpl_storage::{Position, Proposal, Store};

use super::{Caller, Policies, screen_for};
use crate::platform::lock;

pub struct Passes {
    store: Arc<Store>,
    policies: Arc<Policies>,
    /// Of the open connections, by user.
    live: Mutex<HashMap<Arc<str>, Vec<Weak<Holder>>>>,
}

struct Holder {
    store: Arc<Store>,
    policies: Arc<Policies>,
    user: Arc<str>,
    stream: Term,
    sort: Sort,
}

enum Sort {
    /// With its [`history_key`].
    Stored(String),
    /// Once it has been refused, it has ended for good, even if its client was not reading just then.
    Live { caller: Caller, mode: Mode, ended: OnceLock<String> },
}

/// Of a note up to whose position a subscription's events are history, which takes `read`.
pub fn history_key(subscription: &str) -> String {
    format!("history/{subscription}")
}

impl Passes {
    pub fn new(store: Arc<Store>, policies: Arc<Policies>) -> Self {
        Self { store, policies, live: Mutex::default() }
    }

    pub fn stored(&self, id: &str, owner: Option<&str>, stream: Term) -> Arc<dyn Pass> {
        self.holder(owner.unwrap_or(ADMIN).into(), stream, Sort::Stored(history_key(id)))
    }

    /// `None` if the caller has `most` connections open already.
    pub fn live(&self, caller: &Caller, mode: Mode, stream: &Term, most: u64) -> Option<Arc<dyn Pass>> {
        let sort = Sort::Live { caller: caller.clone(), mode, ended: OnceLock::new() };
        let (holder, live) = (self.holder(caller.name.clone(), stream.clone(), sort), &mut *lock(&self.live));
        let own = live.entry(caller.name.clone()).or_default();
        own.retain(|holder| holder.strong_count() > 0);
        ((own.len() as u64) < most).then(|| {
            own.push(Arc::downgrade(&holder));
            holder as _
        })
    }

    pub fn count_live(&self, user: &str) -> u64 {
        lock(&self.live).get(user).into_iter().flatten().filter(|holder| holder.strong_count() > 0).count()
            as u64
    }

    pub fn check_live(&self) {
        lock(&self.live).retain(|_, own| {
            own.retain(|holder| holder.upgrade().is_some_and(|holder| holder.check().is_ok()));
            !own.is_empty()
        });
    }

    /// The notes for the subscriptions that a change lets go on, if there are any.
    pub fn resume(&self, subscriptions: &Subscriptions, old: &Policy, new: &Policy) -> Option<Proposal> {
        let resumed = subscriptions.list().into_iter().filter(|(_, stream, owner)| {
            let allows = |policy: &Policy| {
                owner.as_ref().is_none_or(|owner| policy.allows(owner, Mode::Subscribe, stream.text()))
            };
            !allows(old) && allows(new)
        });
        resumed.fold(None, |all: Option<Proposal>, (id, ..)| {
            Some(all.unwrap_or_default().note(history_key(&id), Some(Vec::new())))
        })
    }

    fn holder(&self, user: Arc<str>, stream: Term, sort: Sort) -> Arc<Holder> {
        Arc::new(Holder { store: self.store.clone(), policies: self.policies.clone(), user, stream, sort })
    }
}

impl Pass for Holder {
    fn check(&self) -> Result<Position, String> {
        let (policy, stream) = (self.policies.now(), self.stream.text());
        match &self.sort {
            Sort::Stored(_) if policy.allows(&self.user, Mode::Read, stream) => Ok(0),
            Sort::Stored(key) => {
                policy.require(&self.user, Mode::Subscribe, stream).map_err(|refusal| refusal.to_string())?;
                Ok(self.store.note(key).map_or(0, |note| note.0))
            }
            Sort::Live { caller, mode, ended } => {
                if let Err(refusal) =
                    caller.check(&policy).and_then(|()| policy.require(&self.user, *mode, stream))
                {
                    ended.get_or_init(|| refusal.to_string());
                }
                ended.get().cloned().map_or(Ok(0), Err)
            }
        }
    }

    fn screen(&self) -> Option<Screen> {
        screen_for(self.policies.now(), self.user.clone(), &self.stream)
    }

    fn is_restricted(&self) -> bool {
        !self.policies.now().is_administrator(&self.user)
    }
}
