//! A greedy CONSECUTIVE is decided by a later row, but its match lies at its own times. So one pass over the events finds
//! the runs, and the next is told of them, and reports each as soon as it has the run's last row.

use bdpl_event::{Term, Time};
use foldhash::HashMap;

/// The pieces that took a run's rows, each with how many rows in a row it took.
pub(crate) type Run = Vec<(usize, usize)>;

/// The runs that end at each row, by the hash of the query, the operator, the partition and the row.
pub(crate) type Runs = HashMap<u64, Vec<Run>>;

/// A run that has been decided after its last row.
#[derive(Debug)]
pub(crate) struct Decision {
    pub row: u64,
    pub run: Run,
    /// The time of the last row.
    pub time: Time,
    /// A solution that tells the partition.
    pub like: Vec<Option<Term>>,
}
