//! Plans and events in, results out.
//!
//! The [`Engine`] is a pure function of the events, clock moves and historic answers that it is given. It does no
//! I/O but through a [`SpillStore`], starts no thread and never looks at the wall clock.
//!
//! The modules are layers, and each uses only those before it:
//!
//! | layer | its job |
//! | --- | --- |
//! | `model` | Matches, their keys, limits and notices |
//! | `index` | Finding the blocks that an event may match |
//! | `spill` | The memory budget, and sets of items in files |
//! | `time` | Clocks, timers, and the order in which events are seen |
//! | `state` | Buffers of partial matches, memory accounting, and key groups |
//! | `operators` | The operators of the pattern, a file for each |
//! | `results` | From a match to rows and events: the historic part, aggregates and their windows |
//! | `trace` | Why an event did or did not lead to a result |
//! | `snapshot` | The stored format of the state |
//! | `dispatch` | The engine: it takes events and timers to the queries, saves and restores them, and repairs them |

mod dispatch;
mod index;
mod model;
mod operators;
mod results;
mod snapshot;
mod spill;
mod state;
mod time;
mod trace;

pub use dispatch::{
    Archive, Audience, Correction, DuplicateQuery, Engine, EngineMode, Foresight, Found, Input, Losses,
    Output, Owed, Past, Predecessor, Provenance, Published, QueryStats, Relayed, Repair, Revisions,
    RuleStats, Stats, Trial,
};
pub use index::{EventTest, FilterIndex};
pub use model::{Limits, Notice, QueryAuthorizer, Statics, Suspension};
pub use results::{HistoricAnswer, HistoricRequest};
pub use snapshot::{SnapshotError, merge_checkpoints};
pub use spill::{FileName, SpillFile, SpillStore, StateBudget, catch_disk_failure, file_name};
pub use time::{Cut, Step};
pub use trace::{NO_EVENT_ON, Observer, unknown_stream};
