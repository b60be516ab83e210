//! What an event is, and how events and static data are read and written.
//!
//! This crate knows nothing of queries or stores. Readers are fed bytes, so they serve files, pipes and
//! request bodies alike.

mod digest;
mod draft;
mod event;
mod lineage;
mod packed;
mod place;
mod read;
mod term;
mod time;
pub mod vocab;
mod write;

pub use digest::Digest;
pub use draft::{Defaults, Draft, EventError};
pub use event::{Event, Triple};
pub use lineage::{Firing, Hop, Lineage};
pub use place::{Place, printable};
pub use read::{
    DataFormat, EventFormat, EventReader, MAX_EVENT_BYTES, MissingTime, Pause, Quad, ReadError, ReadOptions,
    read_data, read_data_within,
};
pub use term::{Kind, Term};
pub use time::{Span, Time, TimeError};
pub use write::EventWriter;
