use std::sync::Arc;

use bdpl_event::Term;

use crate::wsn::TopicExpression;

/// The streams that a subscriber follows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Selection {
    One(Term),
    /// Those that each of these covers, now or later. With none, that is all.
    Topics(Arc<[TopicExpression]>),
}

impl Selection {
    pub fn covers(&self, stream: &Term) -> bool {
        match self {
            Self::One(own) => own == stream,
            Self::Topics(all) => all.iter().all(|topics| topics.covers(stream)),
        }
    }

    pub fn one(&self) -> Option<&Term> {
        if let Self::One(stream) = self { Some(stream) } else { None }
    }
}
