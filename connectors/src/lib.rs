//! Connectors carry events between the server and other systems. This crate knows neither users nor HTTP routes.
//!
//! A [`Source`] brings messages in, and a [`Sink`] sends events out. Each speaks its protocol and nothing more. What they share is here:
//!
//! - A [`Definition`] is one connector's settings, from the settings file or from a request. [`Links`] keeps all of them running.
//! - A [`Link`] runs one source or sink of a connector. It reconnects, fails over in a cluster, sets aside what cannot be
//!   passed on, and has a status. A source's state is committed in the same write as its events.
//! - The sink of a user's subscription, such as a [`webhook`] or [`mail`], is run with batches, retries and dead letters.
//!
//! Links reach the server only through its [`Context`].

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod callback;
mod connector;
mod context;
mod definition;
mod error;
mod holds;
#[cfg(feature = "kafka")]
mod kafka;
mod link;
mod links;
pub mod mail;
mod message;
mod mqtt;
mod postgres;
mod push;
pub mod settings;
mod sink;
pub mod soap;
mod source;
mod templates;
pub mod webhook;

pub use callback::Callback;
pub use connector::{Connector, Launcher, Protocol};
pub use context::{Context, Queue, Written};
pub use definition::{DEFINITIONS, Definition, DefinitionError, MODES, Mode, ShownSettings};
pub use error::{ConnectorError, ServerError, ServerErrorKind};
pub use link::{Direction, Link, LinkSettings, LinkStatus};
pub use links::{ConnectorStatus, Links};
pub use message::{Content, GraphRow, Message, Payload, QuadBatches};
pub use push::delivery_latency;
pub use sink::{Batch, Sink, is_queue_of_sink};
pub use source::{Received, Source};
pub use templates::names_in_templates;

#[cfg(feature = "kafka")]
const KAFKA: Protocol = kafka::PROTOCOL;
#[cfg(not(feature = "kafka"))]
const KAFKA: Protocol = Protocol {
    name: "kafka",
    title: "Kafka",
    read: |name, _, _| {
        let cause = "this program was built without Kafka: use the release archive or the image, or build it with `cargo build --release --features kafka`";
        Err((name.span(), cause.to_owned()))
    },
    left_behind: |_, _| None,
};

/// The protocol of every connector that there can be.
pub const PROTOCOLS: &[Protocol] = &[KAFKA, mqtt::PROTOCOL, postgres::PROTOCOL];
