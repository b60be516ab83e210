use crate::Position;
use crate::error::Result;

/// An [`crate::Entry`] as bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record {
    /// The last position that it takes.
    pub last: Position,
    pub bytes: Vec<u8>,
}

/// Keeps records in the order of their positions. All else in a store follows from these.
pub trait Log: Send + Sync {
    /// Adds all or none. Once it returns, they survive a crash or a loss of power. If it fails, they may be there.
    fn append(&self, records: &[Record]) -> Result<()>;

    /// The records whose last position is `from` or later: at least one if there is any, and until they fill `bytes`.
    fn read(&self, from: Position, bytes: usize) -> Result<Vec<Record>>;

    /// Puts records in the place of the one with this last position, all or none. The next append makes it last.
    fn replace(&self, last: Position, records: &[Record]) -> Result<()>;

    /// Deletes the records with these last positions.
    fn trim(&self, lasts: &[Position]) -> Result<()>;
}
