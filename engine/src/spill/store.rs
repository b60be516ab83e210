//! The seam at which the engine's state leaves memory.

use std::fmt::{Debug, Display};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;

use crate::model::Suspension;

/// The digest of a file's bytes.
pub type FileName = u128;

pub fn file_name(bytes: &[u8]) -> FileName {
    xxhash_rust::xxh3::xxh3_128(bytes)
}

/// Where the state goes that is past the [budget](crate::StateBudget).
pub trait SpillStore: Debug + Send + Sync {
    /// Makes a file, which lasts until the last handle on it is dropped.
    fn write(&self, name: FileName, bytes: &[u8]) -> io::Result<Arc<dyn SpillFile>>;

    /// Finds a file on which there is a handle, for a snapshot that names it.
    fn find(&self, name: FileName) -> Option<Arc<dyn SpillFile>>;
}

pub trait SpillFile: Debug + Send + Sync {
    /// Fills `bytes` from this offset on.
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()>;
}

/// Ends the work on a query, as far as the next [`guarded`](crate::model::guarded).
#[cold]
pub(crate) fn fail(cause: impl Display) -> ! {
    resume_unwind(Box::new(Suspension::Disk(cause.to_string())))
}

/// Runs work on an engine or a repair, and gives the cause if a file of its state has failed. The work is then half done.
pub fn catch_disk_failure<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|payload| match payload.downcast_ref() {
        Some(Suspension::Disk(cause)) => cause.clone(),
        _ => resume_unwind(payload),
    })
}

/// The store of an engine that has been given none. Its files come from a snapshot, since such an engine spills nothing.
#[derive(Debug, Default)]
pub(crate) struct MemoryFiles;

impl SpillStore for MemoryFiles {
    fn write(&self, _: FileName, bytes: &[u8]) -> io::Result<Arc<dyn SpillFile>> {
        Ok(Arc::new(bytes.to_vec()))
    }

    fn find(&self, _: FileName) -> Option<Arc<dyn SpillFile>> {
        None
    }
}

impl SpillFile for Vec<u8> {
    fn read_at(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        io::Read::read_exact(&mut self.get(offset as usize..).unwrap_or_default(), bytes)
    }
}
