//! The stored format of an engine's state. Nothing here needs a plan or an engine.
//!
//! A snapshot is `MAGIC`, the format's version as four bytes, the state in postcard's encoding, and a digest of all
//! that. The state of each query is a small head and its key groups. A *full* snapshot has all of them. A checkpoint of
//! *changes* has only what differs from the checkpoint before it, which it names. Terms and events are written once, and
//! are shared again when read. Plans are not stored: they are compiled again from their text, and checked by their
//! fingerprint.

mod envelope;
mod format;
mod merge;
mod tables;
mod version2;

pub use envelope::SnapshotError;
pub(crate) use envelope::{decode, encode, read_page, write_page};
pub(crate) use format::{SavedBuffered, SavedGroup, SavedQuery, SavedStreams, Snapshot};
pub use merge::merge_checkpoints;
pub(crate) use tables::{Reader, Writer};
