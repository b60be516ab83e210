//! What an event is, and how events and static data are read and written.
//!
//! This crate knows nothing of queries or stores. Readers are fed bytes, so they serve files, pipes and
//! request bodies alike.

mod digest;
mod draft;
mod event;
mod names;
mod packed;
mod place;
mod prefetch;
mod quantity;
mod read;
mod retraction;
mod stamp;
mod survey;
mod term;
mod time;
pub mod vocab;
mod watermark;
mod write;

pub use digest::{Digest, write_hex};
pub use draft::{Defaults, Draft, EventError};
pub use event::{Event, Triple};
pub use names::{local_name, nearest};
pub use place::{Place, printable};
pub use prefetch::{PREFETCHED, prefetch_events, prefetched};
pub use read::{
    Contexts, DataFormat, Decoding, Edge, Encoding, EventFormat, EventReader, JsonFrames, MAX_EVENT_BYTES,
    MissingTime, Pause, Quad, ReadError, ReadOptions, Recent, Shaped, Shaper, Skipped, TextReader, read_data,
    read_data_with, read_data_within, stream_data,
};
pub use retraction::split_revision;
pub use stamp::{Firing, Hop, Stamp};
pub use survey::{Property, StreamSurvey, Survey};
pub use term::{Kind, Term, TermCache};
pub use time::{Span, Time, TimeError};
pub use watermark::{PATIENCE, Watermark, Watermarks};
pub use write::EventWriter;
