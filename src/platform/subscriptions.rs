//! Subscribers: open connections, webhooks and queues.

use std::sync::Arc;

use bdpl::{EventFormat, Term, vocab};
use bdpl_bus::{BusError, Feed, Settings, Status};
use bdpl_governance::{ADMIN, Mode, Policy};
use bdpl_storage::{Position, Proposal};
use serde_json::{Map, Value, json};

use super::access::{history_key, over_quota};
use super::{Code, Problem, Session, check_id, fresh_number};

impl Session {
    /// With no `after`, it is live from now on.
    pub fn feed(
        &self,
        stream: &Term,
        after: Option<Position>,
        filter: Option<&str>,
    ) -> Result<Arc<Feed>, Problem> {
        // One who connects again, and has missed nothing, asks for no history.
        let is_history =
            after.is_some_and(|after| after == 0 || after < self.platform.store.stream(stream).last);
        let (mode, policy, user) =
            (if is_history { Mode::Read } else { Mode::Subscribe }, self.policy()?, &self.caller.name);
        policy.require(user, mode, stream.text())?;
        let most = self.quota_of(&policy, user).subscriptions;
        let room =
            most.map_or(u64::MAX, |most| most.saturating_sub(self.subscriptions_of(user).len() as u64));
        let pass = self.platform.passes.live(&self.caller, mode, stream, room);
        let pass = pass.ok_or_else(|| over_quota(user, most.unwrap_or_default(), "subscriptions"))?;
        let feed = self.platform.topics.feed(stream, after, filter, pass)?;
        feed.check_kept()?;
        Ok(Arc::new(feed))
    }

    /// Fields that are not given stay as they are, and `null` clears one. With no id, one is made. True if it is new.
    pub fn put_subscription(
        &self,
        id: Option<&str>,
        fields: Map<String, Value>,
    ) -> Result<(bool, Value), Problem> {
        let id = id.map_or_else(|| format!("{:016x}", fresh_number() as u64), str::to_owned);
        check_id(&id)?;
        self.spend(1)?;
        let is_new = self.platform.subscriptions.put(&id, |old| {
            let owner = old.map_or_else(|| self.caller.as_owner(), |old| old.owner.clone());
            if !self.controls(owner.as_deref()) {
                return Err(Problem::new(
                    Code::Forbidden,
                    format!("the id `{id}` is taken by another user's subscription"),
                ));
            }
            let mut merged = if let Value::Object(old) = json!(old) { old } else { Map::new() };
            merged.extend(fields);
            let wrong = |error| Problem::new(Code::BadRequest, format!("this is no subscription: {error}"));
            let settings = Settings { owner, ..serde_json::from_value(merged.into()).map_err(wrong)? };
            self.admit_subscription(&id, old, &settings, &*self.policy()?).map(|notes| (settings, notes))
        })?;
        Ok((is_new, self.subscription(&id)?))
    }

    /// Gives what is to be logged with it.
    fn admit_subscription(
        &self,
        id: &str,
        old: Option<&Settings>,
        new: &Settings,
        policy: &Policy,
    ) -> Result<Proposal, Problem> {
        let (user, stream) = (new.owner.as_deref().unwrap_or(ADMIN), vocab::stream(&new.stream));
        let reached = match old.filter(|old| vocab::stream(&old.stream) == stream) {
            Some(_) => self.platform.subscriptions.status(id)?.position,
            None => Position::MAX,
        };
        let is_history = new.after.is_some_and(|after| after < reached);
        policy.require(user, if is_history { Mode::Read } else { Mode::Subscribe }, stream.text())?;
        if let Some(most) = self.quota_of(policy, user).subscriptions.filter(|_| old.is_none())
            && self.subscriptions_of(user).len() as u64 + self.platform.passes.count_live(user) >= most
        {
            return Err(over_quota(user, most, "subscriptions"));
        }
        let record =
            self.record("Subscription", |deed| deed.with_text("subscription", id).with("resource", stream));
        Ok(if is_history && new.owner.is_some() {
            record.note(history_key(id), Some(Vec::new()))
        } else {
            record
        })
    }

    pub fn subscription(&self, id: &str) -> Result<Value, Problem> {
        self.check_own(id, &self.platform.subscriptions.settings(id)?)?;
        let Status { id, settings, position, lag, delivered, failures, last_error, lost_before } =
            self.platform.subscriptions.status(id)?;
        self.check_own(&id, &settings)?;
        let Settings { stream, callback, filter, format, batch, delay, secret, owner, .. } = settings;
        Ok(json!({
            "id": id, "owner": owner.as_deref().unwrap_or(ADMIN), "stream": stream, "callback": callback, "filter": filter,
            "format": format, "batch": batch, "delay": delay, "signed": secret.is_some(), "position": position, "lag": lag,
            "delivered": delivered, "failures": failures, "last_error": last_error, "lost_before": lost_before,
        }))
    }

    pub fn subscriptions(&self) -> Result<Vec<Value>, Problem> {
        self.enter()?;
        let all = self.platform.subscriptions.list().into_iter().map(|(id, ..)| self.subscription(&id));
        all.filter(|found| !found.as_ref().is_err_and(|problem| problem.code == Code::NotFound)).collect()
    }

    pub fn remove_subscription(&self, id: &str) -> Result<(), Problem> {
        self.platform.subscriptions.remove(id, |settings| {
            self.check_own(id, settings)?;
            let record = self.record("SubscriptionRemoval", |deed| deed.with_text("subscription", id));
            Ok(if settings.owner.is_some() { record.note(history_key(id), None) } else { record })
        })
    }

    /// With the format that the subscription asks for.
    pub fn queue(&self, id: &str) -> Result<(Arc<Feed>, EventFormat), Problem> {
        self.check_own(id, &self.platform.subscriptions.settings(id)?)?;
        let (feed, settings) = self.platform.subscriptions.queue(id)?;
        self.check_own(id, &settings)?;
        feed.check_pass()?;
        Ok((feed, settings.event_format()?))
    }

    pub fn acknowledge(&self, id: &str, position: Position) -> Result<(), Problem> {
        self.queue(id)?;
        Ok(self.platform.subscriptions.acknowledge(id, position)?)
    }

    pub(super) fn subscriptions_of(&self, user: &str) -> Vec<String> {
        let all = self.platform.subscriptions.list().into_iter();
        all.filter(|(.., owner)| owner.as_deref() == Some(user)).map(|(id, ..)| id).collect()
    }

    /// Another's is as if it were not there.
    fn check_own(&self, id: &str, settings: &Settings) -> Result<(), Problem> {
        self.enter()?;
        if self.controls(settings.owner.as_deref()) {
            Ok(())
        } else {
            Err(BusError::UnknownSubscription(id.to_owned()).into())
        }
    }
}
