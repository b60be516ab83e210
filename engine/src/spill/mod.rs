//! State that does not fit in memory. Nothing here knows what an item holds.
//!
//! A [`SpillSet`] keeps *items* in files that never change. To remove an item is to set a bit in memory. So a copy of a set
//! costs little, and a checkpoint only names the files.
//!
//! A file that cannot be read [unwinds](fail), since a search for a match has no way to go on without it.

mod blocks;
mod budget;
mod directory;
mod file;
mod merging;
mod set;
mod store;

pub(crate) use budget::BudgetShare;
pub use budget::StateBudget;
pub(crate) use file::{Base, Item, MOST_FILE_BYTES, MOST_FILE_ITEMS};
pub(crate) use merging::Order;
pub(crate) use set::{Address, SpillSet};
pub(crate) use store::fail;
pub use store::{FileName, SpillFile, SpillStore, catch_disk_failure, file_name};
