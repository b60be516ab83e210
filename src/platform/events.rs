//! Publishing, reading and subscribing.

use std::ops::Range;
use std::sync::Arc;

use bdpl::{EventFormat, ReadOptions, Term, Time, vocab};
use bdpl_bus::{Feed, Page, Publication, Published, Settings, Status};
use bdpl_event::Digest;
use bdpl_storage::Position;
use serde_json::{Map, Value, json};

use super::graph_events::GRAPH_CHANGES;
use super::{Code, Mode, Problem, Session, check_id, fresh_number};

impl Session {
    /// Returns once the events are on disk. Those without an id get one that follows from `key`, if there is one.
    pub fn publish(
        &self,
        text: &[u8],
        format: EventFormat,
        stream: Option<&Term>,
        key: Option<&str>,
    ) -> Result<Published, Problem> {
        let max_event_bytes = self.settings().engine.event_bytes;
        let options = ReadOptions {
            max_event_bytes,
            max_total_bytes: self.most_expanded(text.len()),
            id_seed: Some(key.map_or_else(fresh_number, |key| Digest::new().bytes(key.as_bytes()).finish())),
            ..ReadOptions::new("body", vocab::STREAM.clone())
        };
        let publication = Publication::read(text, format, stream, options)?;
        for stream in publication.streams() {
            self.require(Mode::Notify, stream)?;
            if *stream == *GRAPH_CHANGES {
                return Err(Problem::new(Code::Forbidden, "only the server publishes to GraphChanges"));
            }
        }
        self.platform.dispatcher.check_room()?;
        Ok(publication.commit(&self.platform.store)?)
    }

    /// What a body of this size may take in memory, with its IRIs in full.
    pub(super) fn most_expanded(&self, bytes: usize) -> usize {
        let settings = self.settings();
        let most = bytes.saturating_mul(128).min(settings.limits.body_bytes.saturating_mul(16));
        most.saturating_add(settings.engine.event_bytes.saturating_mul(4))
    }

    pub fn page(
        &self,
        stream: &Term,
        after: Option<Position>,
        times: Range<Time>,
        limit: usize,
    ) -> Result<Page, Problem> {
        self.require(Mode::Read, stream)?;
        Ok(bdpl_bus::page(&self.platform.store, stream, after, times, limit)?)
    }

    /// With no `after`, it is live from now on.
    pub fn feed(
        &self,
        stream: &Term,
        after: Option<Position>,
        filter: Option<&str>,
    ) -> Result<Arc<Feed>, Problem> {
        self.require(if after.is_some() { Mode::Read } else { Mode::Subscribe }, stream)?;
        let feed = self.platform.topics.feed(stream, after, filter)?;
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
        let is_new = self.platform.subscriptions.put(&id, |old| {
            let mut merged = if let Value::Object(old) = json!(old) { old } else { Map::new() };
            merged.extend(fields);
            let wrong = |error| Problem::new(Code::BadRequest, format!("this is no subscription: {error}"));
            let settings: Settings = serde_json::from_value(merged.into()).map_err(wrong)?;
            self.require(
                if settings.after.is_some() { Mode::Read } else { Mode::Subscribe },
                vocab::stream(&settings.stream),
            )?;
            Ok::<_, Problem>(settings)
        })?;
        Ok((is_new, self.subscription(&id)?))
    }

    pub fn subscription(&self, id: &str) -> Result<Value, Problem> {
        let Status { id, settings, position, lag, delivered, failures, last_error, lost_before } =
            self.own_subscription(id)?;
        let Settings { stream, callback, filter, format, batch, delay, secret, .. } = settings;
        Ok(json!({
            "id": id, "stream": stream, "callback": callback, "filter": filter, "format": format, "batch": batch,
            "delay": delay, "signed": secret.is_some(), "position": position, "lag": lag, "delivered": delivered,
            "failures": failures, "last_error": last_error, "lost_before": lost_before,
        }))
    }

    pub fn subscriptions(&self) -> Result<Vec<Value>, Problem> {
        self.enter()?;
        let all = self.platform.subscriptions.ids().into_iter().map(|id| self.subscription(&id));
        all.filter(|found| !found.as_ref().is_err_and(|problem| problem.code == Code::NotFound)).collect()
    }

    pub fn remove_subscription(&self, id: &str) -> Result<(), Problem> {
        self.own_subscription(id)?;
        Ok(self.platform.subscriptions.remove(id)?)
    }

    /// With the format that the subscription asks for.
    pub fn queue(&self, id: &str) -> Result<(Arc<Feed>, EventFormat), Problem> {
        self.enter()?;
        let (feed, settings) = self.platform.subscriptions.queue(id)?;
        self.require(Mode::Subscribe, vocab::stream(&settings.stream))?;
        Ok((feed, settings.event_format()?))
    }

    pub fn acknowledge(&self, id: &str, position: Position) -> Result<(), Problem> {
        self.queue(id)?;
        Ok(self.platform.subscriptions.acknowledge(id, position)?)
    }

    fn own_subscription(&self, id: &str) -> Result<Status, Problem> {
        self.enter()?;
        let status = self.platform.subscriptions.status(id)?;
        self.require(Mode::Subscribe, vocab::stream(&status.settings.stream)).map(|()| status)
    }
}
