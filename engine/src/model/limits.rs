/// What queries may use. Past `state_bytes`, state goes to disk. Past any other limit, the event or match at hand is left out.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The work for one event, one deadline or one match's historic part. A step is about one look at a triple.
    pub steps: u64,
    /// The memory of all that waits, in all queries together. An engine keeps to it once it has a [budget](crate::StateBudget).
    pub state_bytes: usize,
    /// The number of solutions of one match.
    pub solutions: usize,
    /// The number of events derived from one event or deadline, directly or not.
    pub derived_events: usize,
    /// A longer chain of derivations is cut.
    pub chain: u32,
    /// A larger derived event is refused.
    pub event_bytes: usize,
    /// A repair that would retract more results than this for each late event publishes nothing for the past.
    pub repair_results: u64,
    /// A query whose state has no bound in time saves it for repairs after this many events, or more if the state is large.
    pub savepoint_events: u64,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            steps: 20_000_000,
            state_bytes: 256 << 20,
            solutions: 10_000,
            derived_events: 10_000,
            chain: 32,
            event_bytes: bdpl_event::MAX_EVENT_BYTES,
            repair_results: 1000,
            savepoint_events: 512,
        }
    }
}
