//! What a query remembers between events. Nothing here knows what an operator makes of it.
//!
//! An operator keeps *entries* in [buffers](BufferView) that it has [declared](BufferSpec). The buffers give it the hash
//! index, the timers, the memory accounting, key groups, snapshots, and room on disk.

mod accounting;
mod buffer;
mod counters;
mod debt;
mod expiry_marks;
mod group;
mod handle;
mod key_group;
mod layout;
mod query;
mod repairs;
mod savepoint;
mod spilled;
mod spilling;
mod static_versions;
mod view;

pub(crate) use buffer::{Entry, Progress};
pub(crate) use counters::{EngineCounters, QueryCounters};
pub(crate) use debt::{Debt, LateKeys, LateSpan};
pub(crate) use expiry_marks::ExpiryMarks;
pub(crate) use group::{GroupedSlab, KeyGroupId};
pub(crate) use handle::StateHandle;
pub(crate) use key_group::{KeyGroup, SetId, Spilled, StoredEntry, WindowShare};
pub(crate) use layout::{BufferId, BufferSpec, Horizon, Lookup, Role, StateLayout};
pub(crate) use query::{QueryHead, QueryState};
pub(crate) use repairs::{CatchUp, RepairState};
pub(crate) use savepoint::{Savepoint, Savepoints};
pub(crate) use static_versions::StaticVersions;
pub(crate) use view::BufferView;

pub(crate) use crate::spill::Order;
