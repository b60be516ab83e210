//! Finds patterns in streams of RDF events.
//!
//! [`compile`] a BDPL query, give it to a [`Runner`], [`push`](Runner::push) events, and
//! [`advance`](Runner::advance) the clock when time passes without any.
//!
//! ```
//! use bdpl::{EventFormat, Outcome, Runner};
//!
//! let unpaid = bdpl::compile(
//!     "unpaid",
//!     r#"PREFIX shop: <http://example.org/shop/>
//!        SELECT ?number WHERE {
//!          EVENT ?order { ?o a shop:Order ; shop:number ?number }
//!          SEQ NOT EVENT ?payment { ?p a shop:Payment ; shop:number ?number } FOR "PT10M"
//!        }"#,
//! )?;
//! let events = bdpl::parse_events(
//!     EventFormat::TriG,
//!     "Shop",
//!     r#"PREFIX : <http://events.event-processing.org/types/>
//!        PREFIX shop: <http://example.org/shop/>
//!        shop:e1 { shop:e1 a shop:Order ;   shop:number 1 ; :endTime "2024-05-01T12:00:00Z" }
//!        shop:e2 { shop:e2 a shop:Order ;   shop:number 2 ; :endTime "2024-05-01T12:01:00Z" }
//!        shop:e3 { shop:e3 a shop:Payment ; shop:number 1 ; :endTime "2024-05-01T12:05:00Z" }"#,
//! )?;
//!
//! let mut runner = Runner::new([unpaid])?;
//! for event in events {
//!     assert_eq!(runner.push(event).count(), 0);
//! }
//! let outcomes: Vec<Outcome> = runner.advance("2024-05-01T13:00:00Z".parse()?).collect();
//! let [Outcome::Row { values, .. }] = &outcomes[..] else { panic!("expected one row") };
//! assert_eq!(values[0].as_ref().map(|number| number.text()), Some("2"));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A [`Runner`] takes events as they come. For events that may come out of order, a [`LiveRunner`] waits and repairs as a server does.
//!
//! With `default-features = false` there is no server, no async runtime and no store on disk. The feature `service` adds
//! SERVICE, which takes an HTTP client.

#![warn(missing_docs)]

pub use bdpl_compiler::{Diagnostic, Plan, QueryLimits};
pub use bdpl_engine::{DuplicateQuery, Foresight, Limits, Notice, SnapshotError, Stats, Suspension};
pub use bdpl_event::{
    DataFormat, Defaults, Draft, Event, EventError, EventFormat, EventReader, EventWriter, Kind, MissingTime,
    Pause, Place, Quad, ReadError, ReadOptions, Span, Term, Time, TimeError, Triple, prefetched, read_data,
    vocab,
};
#[cfg(feature = "service")]
pub use bdpl_net::Destination;
pub use bdpl_runtime::{LiveRunner, Outcome, Query, Runner, Team, compile, parse_events};
pub use bdpl_tables::{InputFormat, Mapping, OutputFormat, Reader, TableFormat, Writer};
