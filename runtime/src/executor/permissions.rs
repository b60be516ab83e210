//! Holds an executor's queries to the policy of the position where it stands.

use std::sync::Arc;

use bdpl_compiler::Plan;
use bdpl_governance::{Mode, Policy, Refusal};
use bdpl_storage::Position;

use super::Executor;
use crate::authorization::{PolicyChange, check_query};
use crate::error::Result;
use crate::input::InputStep;
use crate::query::Query;

impl Executor {
    pub fn policy(&self) -> &Arc<Policy> {
        self.history.policy()
    }

    /// Takes up the policy that holds after this position, and gives the one before.
    pub fn take_policy(&mut self, position: Position) -> Arc<Policy> {
        let earlier = self.history.set_policy(self.history.context.policies.at(position));
        self.history.authorize(&mut self.engine);
        self.drop_prefetcher();
        earlier
    }

    /// Acts on the step if it changes the policy. If that takes anything away, it gives the policy before.
    #[inline]
    pub fn follow_policy(&mut self, step: &InputStep<'_>) -> Result<Option<Arc<Policy>>> {
        let Some(change) = step.catalog_change() else { return Ok(None) };
        let Some(PolicyChange { takes_away }) = PolicyChange::of(&change)? else { return Ok(None) };
        let earlier = self.take_policy(step.position);
        let owned: Vec<Query> = self.engine.running().filter(|plan| plan.owner.is_some()).cloned().collect();
        for plan in owned {
            self.open_streams(&plan, &earlier, step.position);
            if takes_away && let Err(reason) = check_query(&plan, false, &earlier, self.policy()) {
                self.forbid(&plan.id, reason, step.position)?;
            }
        }
        Ok(takes_away.then_some(earlier))
    }

    /// A query that names no stream sees a new one from here on. No repair may show it what that stream had before.
    fn open_streams(&mut self, plan: &Plan, earlier: &Policy, position: Position) {
        let Some(owner) = plan.owner.as_deref().filter(|_| plan.reads.listed().is_none()) else { return };
        let policy = self.policy().clone();
        for stream in policy.resources_of(owner).into_iter().flat_map(|resource| resource.names()) {
            let allows = |policy: &Policy| policy.allows(owner, Mode::Subscribe, stream.text());
            if allows(&policy) && !allows(earlier) {
                self.engine.open_stream(&plan.id, &stream, position);
            }
        }
    }

    /// For a query that was just added. A revocation may have come between its check and its place in the log.
    pub fn check_added(&mut self, plan: &Plan, position: Position) -> Result<()> {
        match check_query(plan, false, self.policy(), self.policy()) {
            Ok(()) => self.drain(position),
            Err(reason) => self.forbid(&plan.id, reason, position),
        }
    }

    pub fn forbid(&mut self, id: &str, reason: Refusal, position: Position) -> Result<()> {
        self.engine.forbid(id, format!("{reason}: once that is mended, register it again"));
        self.drain(position)
    }
}
