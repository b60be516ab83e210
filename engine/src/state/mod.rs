//! What a query remembers between events. Nothing here knows what an operator makes of it.
//!
//! An operator keeps *entries* in [buffers](Buffer) that it has [declared](BufferSpec). The buffers give it the hash
//! index, the timers, the memory accounting, key groups and snapshots.

mod accounting;
mod backend;
mod buffer;
mod counters;
mod debt;
mod expiry_marks;
mod group;
mod handle;
mod layout;
mod query;
mod repairs;
mod savepoint;
mod static_versions;

pub(crate) use accounting::weight;
pub use backend::{ForeignGroup, KeyGroup, StateBackend};
pub(crate) use backend::{StoredEntry, WindowShare};
pub(crate) use buffer::{BufferView, Entry, Order, Progress};
pub(crate) use counters::{EngineCounters, QueryCounters};
pub(crate) use debt::{Debt, LateKeys, LateSpan};
pub(crate) use expiry_marks::ExpiryMarks;
pub(crate) use group::GroupedSlab;
pub use group::KeyGroupId;
pub(crate) use handle::StateHandle;
pub(crate) use layout::{BufferId, BufferSpec, Horizon, Lookup, Role, StateLayout};
pub(crate) use query::{QueryHead, QueryState};
pub(crate) use repairs::{CatchUp, RepairState};
pub(crate) use savepoint::{Savepoint, Savepoints};
pub(crate) use static_versions::StaticVersions;
