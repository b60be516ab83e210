//! Turns bytes into events. The libraries parse; what is here finds where each event ends, and where a
//! fault lies.

mod contexts;
mod data;
mod decode;
mod format;
mod grouper;
mod json_frames;
mod quick;
mod reader;
mod recent;
mod shaper;
mod trig_braces;

use std::fmt;
use std::sync::Arc;

pub use contexts::Contexts;
pub use data::{Quad, read_data, read_data_with, read_data_within, stream_data};
pub use decode::{Decoding, Encoding, TextReader};
pub use format::{DataFormat, EventFormat};
pub use json_frames::{Edge, JsonFrames};
pub use reader::{EventReader, Pause};
pub use recent::Recent;
pub use shaper::{Shaped, Shaper};

use crate::{Place, Term, Time};

/// The default limit on one event: the text of its triples, with IRIs in full.
pub const MAX_EVENT_BYTES: usize = 1 << 20;

/// What a triple takes in memory beside its text.
const TRIPLE_BYTES: usize = 64;

fn too_much(limit: usize) -> String {
    format!("with its IRIs in full, the input is larger than the limit of {limit} bytes")
}

/// How an [`EventReader`] treats its input.
#[derive(Clone, Debug)]
pub struct ReadOptions {
    /// What messages call the input.
    pub name: String,
    /// The stream of events that name none.
    pub stream: Term,
    /// The id of the event that is outside named graphs. With none, one is minted.
    pub default_graph: Option<Term>,
    /// Makes one event of a graph whose quads lie apart, at the price of holding all until the end.
    pub regroup: bool,
    pub max_event_bytes: usize,
    /// The limit on the estimated memory of all events together. Prefixes let a short text stand for a very long one.
    pub max_total_bytes: usize,
    pub missing_time: MissingTime,
    /// What minted ids follow from, beside the event's number. With none, it is the event's content.
    pub id_seed: Option<u128>,
    /// Whether a bad event is left out and [counted](EventReader::take_skipped), where it would else end the reading.
    pub skips_errors: bool,
    /// With none, a remote `@context` is an error.
    pub contexts: Option<Arc<dyn Contexts>>,
}

/// The bad events or rows that were left out.
#[derive(Debug, Default)]
pub struct Skipped {
    pub count: u64,
    /// The errors of the first few rows or events that were skipped.
    pub causes: Vec<ReadError>,
}

impl Skipped {
    pub const MOST_CAUSES: usize = 20;

    pub fn add(&mut self, cause: ReadError) {
        self.count += 1;
        if self.causes.len() < Self::MOST_CAUSES {
            self.causes.push(cause);
        }
    }
}

/// The time of an event that gives none.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MissingTime {
    /// The event gets the time of the event before it. The first event gets this time or, with a warning, the epoch.
    Previous(Option<Time>),
    Fixed(Time),
}

impl ReadOptions {
    pub fn new(name: &str, stream: Term) -> Self {
        Self {
            name: name.to_owned(),
            stream,
            default_graph: None,
            regroup: false,
            max_event_bytes: MAX_EVENT_BYTES,
            max_total_bytes: usize::MAX,
            missing_time: MissingTime::Previous(None),
            id_seed: None,
            skips_errors: false,
            contexts: None,
        }
    }
}

/// A fault in a file of events or static data.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct ReadError {
    pub place: Box<Place>,
    pub message: String,
    /// Whether the input is refused for its size alone.
    pub is_too_large: bool,
}

impl ReadError {
    pub fn new(place: Place, message: impl fmt::Display) -> Self {
        const LONGEST: usize = 600;
        let mut message = message.to_string();
        if message.len() > LONGEST {
            // The cause comes last, after the user's text.
            let cut = message.floor_char_boundary(LONGEST / 2)
                ..message.floor_char_boundary(message.len() - LONGEST / 2);
            message.replace_range(cut, "...");
        }
        Self { place: Box::new(place), message, is_too_large: false }
    }

    pub fn too_large(place: Place, message: impl fmt::Display) -> Self {
        Self { is_too_large: true, ..Self::new(place, message) }
    }
}

impl fmt::Display for ReadError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.place.report(f, &self.message)
    }
}

/// A parser's message without the position that it begins with.
fn cause_of(error: &impl fmt::Display) -> String {
    let message = error.to_string();
    if message.contains("LoadDocumentCallback") {
        return "a remote @context is not fetched: expected it written into the document".to_owned();
    }
    match message.split_once(": ") {
        Some((start, cause)) if start.starts_with("Parser error") => cause.to_owned(),
        _ => message,
    }
}
