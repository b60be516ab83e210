//! What a source hands to the server.

use std::io;
use std::sync::Arc;

use bdpl_event::{Quad, Term, Time};
use bdpl_tables::{InputFormat, TypedColumn};
use bytes::Bytes;

#[derive(Clone)]
pub struct Message {
    /// The topic or the table that it comes from.
    pub topic: Arc<str>,
    /// The messages of one partition come in the order of their times, more or less.
    pub partition: i32,
    /// What the ids of the events follow from, if they have none of their own.
    pub id_seed: u128,
    /// The time of the events that have none. By default that is their arrival.
    pub time: Option<Time>,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Payload(Payload),
    /// One event, whose values have their types.
    Row {
        stream: Term,
        columns: Vec<TypedColumn>,
    },
    GraphRow(GraphRow),
    /// All that a static graph is to have. This message has a write to itself.
    Graph {
        graph: Term,
        quads: QuadBatches,
    },
    /// Something for the rejects stream alone, such as a gap in the other system.
    Notice(String),
}

/// Bytes that are read as a request's body is.
#[derive(Clone)]
pub struct Payload {
    pub stream: Term,
    /// With no format, the first bytes tell.
    pub format: Option<InputFormat>,
    /// They may be cut short if they are too many.
    pub bytes: Bytes,
    /// Their length as they were sent.
    pub length: usize,
    /// Each row gets those of these columns that it lacks.
    pub columns: Vec<TypedColumn>,
    /// Why it is not to be read, if its source knows that.
    pub refusal: Option<&'static str>,
    /// Its place in its partition, for a reject.
    pub offset: Option<i64>,
}

/// A change to the triples of one subject in a static graph.
#[derive(Clone)]
pub struct GraphRow {
    pub graph: Term,
    /// The subject whose triples go.
    pub old: Term,
    /// The subject that has them from now on, unless the row is deleted.
    pub new: Option<Term>,
    /// Each property with its new value or, with `None`, with the value that it had.
    pub values: Vec<(Term, Option<Term>)>,
}

/// Reads quads from their start, each time that it is called.
pub type QuadBatches =
    Arc<dyn Fn() -> io::Result<Box<dyn Iterator<Item = io::Result<Vec<Quad>>>>> + Send + Sync>;
