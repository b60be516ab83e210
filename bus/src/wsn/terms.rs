use std::sync::Arc;

use bdpl_event::{Event, Term, Time, vocab};
use serde::{Deserialize, Serialize};

use super::content::Paths;
use super::message::PULL_POINT;
use super::{Consumer, ContentFilter, TopicExpression};
use crate::Filter;
use crate::error::Result;

/// What a subscription of WS-Notification has beside the settings of any other. It is stored with them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub role: Role,
    /// The server's URL, as the subscriber knows it.
    pub base: String,
    /// Whether it is on all streams that each of `topics` covers. Otherwise it is on the one that its settings name.
    pub covers_many: bool,
    pub topics: Vec<TopicExpression>,
    pub contents: Vec<ContentFilter>,
    /// For a new one. It is kept with the progress, so that a Renew disturbs no delivery.
    #[serde(skip)]
    pub terminates: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// Its messages go to its callback.
    Push(Consumer),
    /// They wait for a GetMessages to the pull point with this id.
    Pull(String),
    /// It is that pull point, and a queue of what is sent straight to it.
    PullPoint,
}

/// The stream that keeps what is sent straight to a user's pull points.
pub fn inbox_of(user: &str) -> Term {
    Term::iri(&format!("urn:bdpl:pull-points:{}", vocab::escape(user)))
}

struct SentTo(Term);

impl Filter for SentTo {
    fn passes(&self, event: &Event) -> Result<bool, String> {
        Ok(event.triples().iter().any(|triple| triple.predicate == *PULL_POINT && triple.object == self.0))
    }
}

impl Terms {
    pub fn new(role: Role, base: &str) -> Self {
        Self {
            role,
            base: base.to_owned(),
            covers_many: false,
            topics: Vec::new(),
            contents: Vec::new(),
            terminates: None,
        }
    }

    pub(crate) fn filter(&self, id: &str) -> Result<Option<Arc<dyn Filter>>> {
        Ok(match self.role {
            Role::PullPoint => Some(Arc::new(SentTo(Term::string(id)))),
            _ if self.contents.is_empty() => None,
            _ => Some(Arc::new(Paths::new(&self.contents)?)),
        })
    }
}
