//! All that a request can do. Each function takes its [`Caller`], and checks that caller's permissions before it acts.
//!
//! A function may block unless its doc says otherwise.

mod caller;
pub mod cluster;
pub mod connectors;
pub mod deliveries;
pub mod events;
mod graph_events;
pub mod graph_loading;
pub mod graphs;
mod input;
pub(crate) mod messages;
pub mod metrics;
pub mod operations;
pub mod permissions;
pub mod preview;
pub mod queries;
pub mod rates;
pub mod sparql;
pub mod streams;
mod subscription_warnings;
pub mod subscriptions;
pub mod users;
mod watermarks;
pub mod wsn;

pub use caller::Caller;
pub use input::Input;
