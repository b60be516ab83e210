//! The parts of a running server, and how they are put together on one store.

use std::sync::{Arc, OnceLock};

use bdpl_bus::{Subscriptions, Topics};
use bdpl_cluster::{Lease, Membership};
use bdpl_connectors::Links;
use bdpl_event::Contexts;
use bdpl_federation::Federation;
use bdpl_governance::{Change, Policy, RateLimiter};
use bdpl_net::EgressPolicy;
use bdpl_runtime::Runtime;
use bdpl_runtime::authorization::Policies;
use bdpl_storage::{Store, StoreError};
use bdpl_tasks::supervisor;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::binder::SubscriptionBinder;
use super::filters::EngineFilters;
use super::locks::{ChangeGuard, ChangeLocks};
use super::publishers::Publishers;
use super::remote_contexts::RemoteContexts;
use crate::auth::{Auditor, SubscriptionAuthorizers};
use crate::error::{Code, ServiceError};
use crate::settings::Settings;

/// What a node has only once it has started, and keeps from one context to the next.
#[derive(Default)]
pub struct Started {
    /// Where it listens.
    pub url: OnceLock<String>,
    pub links: OnceLock<Arc<Links>>,
}

/// A restore, or a cluster's checkpoint, puts a new context in the place of the old one.
pub struct Context {
    pub settings: Arc<Settings>,
    pub store: Arc<Store>,
    pub membership: Membership,
    pub policies: Arc<Policies>,
    pub subscription_authorizers: Arc<SubscriptionAuthorizers>,
    pub auditor: Auditor,
    pub rates: Mutex<RateLimiter>,
    pub federation: Arc<Federation>,
    pub remote_contexts: Arc<dyn Contexts>,
    pub publishers: Publishers,
    pub topics: Arc<Topics>,
    pub subscriptions: Arc<Subscriptions>,
    pub queries: Runtime,
    pub egress: EgressPolicy,
    pub started: Arc<Started>,
    locks: ChangeLocks,
}

impl Context {
    /// No query runs and nothing is delivered before a coordinator starts.
    pub fn new(
        store: Arc<Store>,
        membership: Membership,
        settings: &Arc<Settings>,
        runtime: &Handle,
        started: Arc<Started>,
    ) -> Result<Arc<Self>, ServiceError> {
        let stores = settings
            .partitions
            .iter()
            .flat_map(|partition| partition.update.iter().chain([&partition.query]));
        let outbound = EgressPolicy::new(&settings.allow_outbound, stores);
        let federation = Federation::open(store.clone(), &settings.partitions, &outbound)?;
        let remote_contexts = Arc::new(RemoteContexts {
            files: settings.contexts.clone(),
            store: store.clone(),
            outbound: outbound.client(true).clone(),
        });
        let policies = Policies::load(store.clone())?;
        let queries =
            Runtime::open(store.clone(), federation.clone(), policies.clone(), settings.of_runtime())?;
        let filters = Box::new(EngineFilters::new(settings.engine.steps));
        let topics = Topics::start(store.clone(), filters).map_err(StoreError::from)?;
        let subscription_authorizers =
            Arc::new(SubscriptionAuthorizers::new(store.clone(), policies.clone()));
        let subscriptions = Arc::new(Subscriptions::start(
            topics.clone(),
            Box::new(SubscriptionBinder::new(
                subscription_authorizers.clone(),
                outbound.clone(),
                settings.smtp.clone(),
            )),
            runtime.clone(),
            settings.limits.subscriptions,
        )?);
        Ok(Arc::new(Self {
            settings: settings.clone(),
            store,
            membership,
            policies,
            subscription_authorizers,
            auditor: Auditor::new(settings.needs_token),
            rates: Mutex::default(),
            federation,
            remote_contexts,
            publishers: Publishers::default(),
            topics,
            subscriptions,
            queries,
            locks: Default::default(),
            egress: outbound,
            started,
        }))
    }

    /// Fails unless this user, or with `None` the administrator, may publish more events.
    pub fn check_room(&self, user: Option<&str>) -> Result<(), ServiceError> {
        if self.queries.is_congested(user) {
            return Err(ServiceError::new(
                Code::Busy,
                "your standing queries are too far behind: try again shortly",
            ));
        }
        Ok(())
    }

    /// Why the server cannot do all its work now.
    pub fn health_error(&self) -> Option<ServiceError> {
        if let Some(failure) = supervisor::failure() {
            return Some(ServiceError::new(Code::Unavailable, failure));
        }
        if let Some(error) = self.store.health_error() {
            return Some(error.into());
        }
        if let Some(error) = self.queries.failure() {
            return Some(ServiceError::new(
                Code::Unavailable,
                format!("the standing queries stand still, because {error}"),
            ));
        }
        self.membership.check_health().err().map(ServiceError::from)
    }

    /// For a change to users, rules, queries, subscriptions or descriptions.
    pub fn lock_catalog(&self) -> Result<ChangeGuard<'_>, ServiceError> {
        Ok(self.locks.catalog(self.lease()?))
    }

    pub fn lock_graphs(&self) -> Result<ChangeGuard<'_>, ServiceError> {
        Ok(self.locks.graphs(self.lease()?))
    }

    /// Keeps out only the other nodes. This node then has all their changes.
    pub fn lease(&self) -> Result<Option<Lease<'_>>, ServiceError> {
        let lease = self.membership.lease()?;
        self.subscriptions.refresh()?;
        Ok(lease)
    }

    /// Logs what `work` does to the policy, all or nothing. When this returns, the change holds for every way in.
    pub fn change_policy<T>(
        &self,
        author: &str,
        work: impl FnOnce(&mut Change) -> Result<T, ServiceError>,
    ) -> Result<T, ServiceError> {
        let _guard = self.lock_catalog()?;
        let old = self.policies.now();
        let mut change = Change::new(Policy::clone(&old), author, bdpl_tasks::now());
        let outcome = work(&mut change)?;
        if change.after.is_empty() {
            return Ok(outcome);
        }
        let resumed = self.subscription_authorizers.resume(&self.subscriptions, &old, change.policy());
        self.store.commit(Policies::write(
            self.auditor.record(&change.records),
            &change,
            resumed.unwrap_or_default(),
        ))?;
        // The coordinator does this too, as on every other node, but a moment later.
        if change.takes_away {
            self.enforce_policy();
        }
        Ok(outcome)
    }

    /// Ends the connections that the policy no longer allows, and wakes the subscriptions that it allows again.
    pub fn enforce_policy(&self) {
        self.subscription_authorizers.check_live();
        self.topics.wake_all();
    }
}
