//! Publishing events, and keeping track of subscribers. This crate knows nothing of BDPL, of HTTP routes or of SOAP.
//!
//! A subscriber is a cursor on the log with no queue of its own, so a slow or dead one delays no other and costs no memory.

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod dead_letters;
mod error;
mod feed;
mod leases;
mod page;
mod publish;
mod selection;
mod settings;
mod subscription;
mod subscriptions;
mod topics;

pub use dead_letters::DeadLetter;
pub use error::{BusError, Cause};
pub use feed::{Authorizer, Feed};
pub use leases::Leased;
pub use page::{Page, Screen, page};
pub use publish::{Destined, Publication, Published};
pub use selection::{Filter, Filters, Selection, StreamPattern};
pub use settings::{MOST_IN_BATCH, Settings, duration_of, flat_event, write_events};
pub use subscription::{Delivery, HISTORY_ENDS, Phase, Push, Render, Status, Subscription};
pub use subscriptions::{Binder, Binding, Subscriptions};
pub use topics::Topics;

/// The header that names the subscription of a POST.
pub const SUBSCRIPTION_HEADER: &str = "bdpl-subscription";
/// The header that gives the position of the last event in a body.
pub const POSITION_HEADER: &str = "bdpl-position";
