//! Why a publication, a read or a change to a subscription fails.

use std::sync::Arc;

use bdpl_event::{Place, ReadError, Term, Time};
use bdpl_net::OutboundError;
use bdpl_storage::{Position, StoreError};

/// An error of a crate that the bus does not know: from a filter or an authorizer.
pub type Cause = Arc<dyn std::error::Error + Send + Sync>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum BusError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("the body holds no event")]
    NoEvent,
    #[error("{name}: the event is larger than the limit of {limit} bytes")]
    EventTooLarge { name: String, limit: usize },
    #[error("{}the event {} names the stream {named}, but was sent to {sent_to}", .event.prefix(), .event.id)]
    OtherStream { event: RefusedEvent, named: Term, sent_to: Term },
    #[error(
        "{}the event {} names no :stream: expected one, or the event sent to /streams/NAME/events or with a Topic",
        .0.prefix(), .0.id
    )]
    NoStream(RefusedEvent),
    #[error(
        "{}the time of the event {} is {time}, more than five minutes ahead of this server's clock, {now}. \
         Does it lack a time zone? A time without one is UTC",
        .event.prefix(), .event.id
    )]
    FutureTime { event: RefusedEvent, time: Time, now: Time },
    #[error(
        "retention, or the stream's deletion, has passed position {after}: the stream's events are kept from position {earliest} on, so go on after {}", earliest - 1
    )]
    Gone { after: Position, earliest: Position },
    #[error("there is no position {position} yet: the log ends at {end}")]
    UnknownPosition { position: Position, end: Position },
    /// The message includes the filter's line and a caret.
    #[error("{message}")]
    WrongFilter { message: String, place: Box<Place> },
    #[error("the filter failed on the event at position {position}, because {cause}")]
    FilterFailed {
        position: Position,
        #[source]
        cause: Cause,
    },
    #[error("{0}")]
    WrongSettings(String),
    #[error("{0}")]
    WrongMessage(String),
    #[error(
        "retention took messages of `{subscription}` before they were fetched: ask again for those from position {earliest} on"
    )]
    Lost { subscription: String, earliest: Position },
    #[error(transparent)]
    Outbound(#[from] OutboundError),
    /// An [`Authorizer`](crate::Authorizer) refuses the stream.
    #[error(transparent)]
    Refused(Cause),
    #[error("the subscription `{subscription}` gets no messages, because {cause}")]
    MemberRefused {
        subscription: String,
        #[source]
        cause: Cause,
    },
    #[error("there is no subscription `{0}`")]
    UnknownSubscription(String),
    #[error("there is no pull point `{0}`")]
    UnknownPullPoint(String),
    #[error("the subscription `{0}` has a callback or a pull point, so it is no queue")]
    NoQueue(String),
    #[error(
        "the subscription `{0}` is a plain queue, which has no way to try an event again: make it shared"
    )]
    NoRetries(String),
    #[error("the lease has ended, and its events have gone to another worker or to the dead letters")]
    LeaseEnded,
    #[error("the queue has {0} leases already, which is the limit: acknowledge some")]
    TooManyLeases(usize),
    #[error("the owner's dead letters fill their {} MB, so no other event is set aside: retry or delete them", .0 >> 20)]
    TooManyDeadLetters(usize),
    #[error("there are {0} subscriptions already, which is the limit")]
    TooManySubscriptions(usize),
    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The event that an error is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RefusedEvent {
    pub(crate) id: Term,
    /// Where the event begins, if it was read from text.
    pub(crate) place: Option<Box<Place>>,
}

impl RefusedEvent {
    fn prefix(&self) -> String {
        match &self.place {
            Some(place) => format!("{}:{}:{}: ", place.file, place.line, place.column),
            None => String::new(),
        }
    }
}

impl BusError {
    /// Where the event begins that was read, and then refused.
    pub fn place_of_event(&self) -> Option<&Place> {
        match self {
            Self::OtherStream { event, .. } | Self::NoStream(event) | Self::FutureTime { event, .. } => {
                event.place.as_deref()
            }
            _ => None,
        }
    }
}

pub(crate) type Result<T, E = BusError> = std::result::Result<T, E>;
