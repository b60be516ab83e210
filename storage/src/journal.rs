use crate::error::Result;

/// Messages in one order that all nodes agree on. Each node's log follows from them.
pub trait Journal: Send + Sync {
    /// It names it among all: the identity of its log, and if another journal has had that log, `/` and more.
    fn identity(&self) -> &str;

    /// Of one message.
    fn most_bytes(&self) -> usize;

    /// Gives the message's number, from 1, once it would outlast the loss of a server. If it fails, the message may yet
    /// appear, at any time.
    fn append(&self, message: Vec<u8>) -> Result<u64>;

    /// The messages from this number on, without a gap. It waits a moment for the first, and may give none. One thread reads.
    /// A message is empty if the journal has used its number for one that it refused.
    ///
    /// It fails once after anything by which the journal may have lost what was read, so that the reader looks whether it has.
    /// It fails with [`StoreError::Overtaken`](crate::StoreError::Overtaken) if that one has been trimmed away.
    fn read(&self, from: u64) -> Result<Vec<Vec<u8>>>;

    /// As `read`, for one message that was read before. `None` if the journal has none with this number.
    fn get(&self, number: u64) -> Result<Option<Vec<u8>>>;
}
