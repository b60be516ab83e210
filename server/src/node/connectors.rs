//! The server as its connectors see it. They act as the administrator.

use std::path::PathBuf;
use std::sync::Arc;

use bdpl_bus::{Publication, Subscription};
use bdpl_connectors::{Context, Links, Message, Queue, ServerError, ServerErrorKind, Written};
use bdpl_event::Term;
use bdpl_storage::{Position, Store, WriteBatch};
use serde_json::{Map, Value, json};

use super::lifecycle::Node;
use crate::error::{Code, ServiceError};
use crate::services::messages::{self, is_invalid};
use crate::services::{events, subscriptions};

impl Node {
    pub fn start_connectors(self: &Arc<Self>) {
        let context = Arc::new(NodeContext(self.clone()));
        let stopping = self.connectors_stopping.clone();
        let links = Links::start(&self.settings.connectors, context, self.runtime.clone(), stopping);
        let _ = self.context().started.links.set(links);
    }
}

struct NodeContext(Arc<Node>);

impl Context for NodeContext {
    fn store(&self) -> Arc<Store> {
        self.0.context().store.clone()
    }

    fn is_leader(&self) -> bool {
        self.0.context().membership.leads()
    }

    fn folder(&self) -> PathBuf {
        self.0.settings.data_dir.join("connectors")
    }

    fn check_host(&self, host: &str) -> Result<(), ServerError> {
        Ok(self.0.context().egress.client(false).check_host(host).map_err(ServiceError::from)?)
    }

    fn most_payload_bytes(&self) -> usize {
        self.0.settings.limits.body_bytes
    }

    fn write(
        &self,
        rejects: &Term,
        messages: &[Message],
        with: &dyn Fn() -> WriteBatch,
    ) -> Result<Written, ServerError> {
        Ok(messages::write(&self.0.as_administrator(), rejects, messages, with)?)
    }

    fn reject(&self, rejects: &Term, row: &Value, id_seed: u128) -> Result<(), ServerError> {
        let caller = self.0.as_administrator();
        let mut publication = Publication::arriving_now();
        messages::add_reject(&caller, &mut publication, row, rejects, id_seed)?;
        events::commit_publication(&caller, publication)?;
        Ok(())
    }

    fn open_queue(&self, id: &str, queue: &Queue) -> Result<Arc<Subscription>, ServerError> {
        let caller = self.0.as_administrator();
        let is_up_to_date = self.0.context().subscriptions.get(id).is_ok_and(|known| {
            known.settings.stream == queue.stream
                && known.settings.format.as_ref() == Some(&queue.format)
                && known.settings.filter == queue.filter
                && queue.retractions.is_none_or(|wanted| wanted == known.settings.has_retractions())
        });
        if !is_up_to_date {
            let mut fields = Map::new();
            fields.insert("stream".to_owned(), json!(queue.stream));
            fields.insert("format".to_owned(), json!(queue.format));
            fields.insert("filter".to_owned(), json!(queue.filter));
            fields.extend(queue.retractions.map(|wanted| ("retractions".to_owned(), json!(wanted))));
            subscriptions::put(&caller, Some(id), fields)?;
        }
        Ok(subscriptions::queue(&caller, id)?)
    }

    fn acknowledge(&self, id: &str, position: Position) -> Result<(), ServerError> {
        Ok(subscriptions::acknowledge(&self.0.as_administrator(), id, position)?)
    }

    fn skip_lost(&self, id: &str, earliest: Position) -> Result<(), ServerError> {
        let queue = subscriptions::queue(&self.0.as_administrator(), id)?;
        queue.skip_lost(earliest);
        Ok(queue.acknowledge(earliest - 1).map_err(ServiceError::from)?)
    }

    fn remove_queues(&self, is_unused: &dyn Fn(&str) -> bool) -> Result<(), ServerError> {
        let caller = self.0.as_administrator();
        for queue in self.0.context().subscriptions.matching(|one| is_unused(&one.id)) {
            tracing::info!(subscription = queue.id, "its sink is gone, so it is removed");
            match subscriptions::remove(&caller, &queue.id) {
                // Another node has been quicker.
                Err(error) if error.code == Code::NotFound => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }
}

impl From<ServiceError> for ServerError {
    fn from(error: ServiceError) -> Self {
        let kind = match error.code {
            Code::Busy => ServerErrorKind::Busy,
            _ if is_invalid(&error) => ServerErrorKind::Invalid,
            _ => ServerErrorKind::Unavailable,
        };
        Self { kind, cause: Box::new(error) }
    }
}
