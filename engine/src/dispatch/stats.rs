use std::sync::Arc;

use bdpl_compiler::Plan;
use bdpl_event::{Term, Time};
use foldhash::HashSet;
use serde::{Deserialize, Serialize};

use super::engine::Engine;
use super::query::Query;
use crate::model::Suspension;
use crate::state::EngineCounters;
use crate::time::Priority;

/// What an engine has done, and what it holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// The events that were pushed, and not derived.
    pub events: u64,
    /// Rows and derived events.
    pub results: u64,
    /// The events that were behind the clock of a query that they matter to, once for each such query.
    pub late: u64,
    pub retracted: u64,
    /// The late events for which a query's results could not be brought to what they would have been.
    pub unrepaired: u64,
    /// Matches whose FOR expression gave no time.
    pub without_deadline: u64,
    /// Deadlines that have not fired.
    pub pending: usize,
    pub waiting: usize,
    /// Events that wait for their turn, once for each query.
    pub buffered: usize,
    pub peak_waiting: usize,
    /// Events that some waiting match holds.
    pub live_events: usize,
    /// An estimate of the state in memory, over all queries.
    pub state_bytes: usize,
    /// The state that has gone to disk.
    pub disk_bytes: u64,
    pub timers: usize,
    /// Queries, their entries in the index of blocks, and their clocks.
    pub registrations: usize,
}

/// What one query has done, and what it holds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct QueryStats {
    /// The figures of each node of the plan.
    pub rules: Vec<RuleStats>,
    pub results: u64,
    pub late: u64,
    pub retracted: u64,
    pub unrepaired: u64,
    /// The events that wait for their turn.
    pub buffered: usize,
    /// The state in memory, and on disk.
    pub state_bytes: usize,
    pub disk_bytes: u64,
    /// The query has no clock until it has seen an event.
    pub clock: Option<Time>,
    /// The stream that holds the clock back, if one does.
    pub held_by: Option<Term>,
    /// Whether the clock goes on if no event comes.
    pub is_live: bool,
    /// The time of a deadline or of a window's end that the clock has not passed.
    pub next_deadline: Option<Time>,
    /// Whether a repair is owed or under way.
    pub is_repairing: bool,
    /// Whether that repair is its way through the stored events.
    pub is_catching_up: bool,
    pub suspension: Option<Suspension>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct RuleStats {
    pub matches: u64,
    pub waiting: usize,
}

impl Stats {
    /// Adds up the figures of two engines that have had the same events. `peak_waiting` and `live_events` are then upper bounds.
    pub fn beside(self, other: Self) -> Self {
        Self {
            events: self.events.max(other.events),
            results: self.results + other.results,
            late: self.late + other.late,
            retracted: self.retracted + other.retracted,
            unrepaired: self.unrepaired + other.unrepaired,
            without_deadline: self.without_deadline + other.without_deadline,
            pending: self.pending + other.pending,
            waiting: self.waiting + other.waiting,
            buffered: self.buffered + other.buffered,
            peak_waiting: self.peak_waiting + other.peak_waiting,
            live_events: self.live_events + other.live_events,
            state_bytes: self.state_bytes + other.state_bytes,
            disk_bytes: self.disk_bytes + other.disk_bytes,
            timers: self.timers + other.timers,
            registrations: self.registrations + other.registrations,
        }
    }
}

impl QueryStats {
    /// Adds up the figures of two shares of one query.
    pub fn beside(mut self, other: Self) -> Self {
        for (own, other) in self.rules.iter_mut().zip(other.rules) {
            *own = RuleStats { matches: own.matches + other.matches, waiting: own.waiting + other.waiting };
        }
        Self {
            rules: self.rules,
            results: self.results + other.results,
            late: self.late + other.late,
            retracted: self.retracted + other.retracted,
            unrepaired: self.unrepaired + other.unrepaired,
            state_bytes: self.state_bytes + other.state_bytes,
            disk_bytes: self.disk_bytes + other.disk_bytes,
            clock: self.clock.min(other.clock),
            buffered: self.buffered + other.buffered,
            held_by: self.held_by.or(other.held_by),
            is_live: self.is_live && other.is_live,
            next_deadline: self.next_deadline.into_iter().chain(other.next_deadline).min(),
            is_repairing: self.is_repairing || other.is_repairing,
            is_catching_up: self.is_catching_up || other.is_catching_up,
            suspension: self.suspension.or(other.suspension),
        }
    }
}

impl Query {
    fn all_buffered(&self) -> usize {
        self.buffered + self.spilled_events.as_ref().map_or(0, |events| events.set.len())
    }

    fn disk_bytes(&self) -> u64 {
        self.files().into_values().map(|bytes| bytes as u64).sum()
    }
}

impl Engine {
    /// Gives each query that has worked since the last call, with a measure of that work by which time can be shared out.
    pub fn take_efforts(&mut self) -> Vec<(Arc<Plan>, u64)> {
        let take = |slot| {
            let query = self.queries.get_mut(slot).filter(|query| query.effort > 0)?;
            Some((query.plan.clone(), std::mem::take(&mut query.effort)))
        };
        self.busy.drain(..).filter_map(take).collect()
    }

    /// Gives each query that has any state, with the bytes of that in memory and on disk.
    pub fn state_sizes(&self) -> impl Iterator<Item = (&Arc<Plan>, usize, u64)> {
        let all =
            self.queries.iter().map(|(_, query)| (&query.plan, query.state.memory.bytes, query.disk_bytes()));
        all.filter(|(_, in_memory, on_disk)| *in_memory > 0 || *on_disk > 0)
    }

    pub fn stats(&self) -> Stats {
        let states = || self.queries.iter().map(|(_, query)| &query.state);
        let buffers = self.queries.iter().flat_map(|(_, query)| query.state.buffers(&query.program.layout));
        let pending = buffers.filter(|buffer| buffer.spec.priority == Priority::DEADLINE);
        let EngineCounters { events, results, late, without_deadline, waiting, peak_waiting, .. } =
            self.counters;
        Stats {
            events,
            results,
            late,
            retracted: states().map(|state| state.head.counters.retracted).sum(),
            unrepaired: states().map(|state| state.head.counters.unrepaired).sum(),
            without_deadline,
            pending: pending.map(|buffer| buffer.len()).sum(),
            waiting,
            buffered: self.queries.iter().map(|(_, query)| query.all_buffered()).sum(),
            peak_waiting,
            live_events: states()
                .flat_map(|state| state.memory.event_positions())
                .collect::<HashSet<_>>()
                .len(),
            state_bytes: states().map(|state| state.memory.bytes).sum(),
            disk_bytes: self.queries.iter().map(|(_, query)| query.disk_bytes()).sum(),
            timers: self.clocks.timer_count(),
            registrations: self.queries.len() + self.index.len() + self.clocks.len(),
        }
    }

    pub fn query_stats(&self, id: &str) -> Option<QueryStats> {
        self.query_stats_at(id, Time::NEVER)
    }

    /// Gives a query's figures, with its clock where a [tick](Engine::tick) at `wall` would put it.
    pub fn query_stats_at(&self, id: &str, wall: Time) -> Option<QueryStats> {
        let slot = *self.by_id.get(id)?;
        let query = &self.queries[slot];
        let Query { program, state, windows, suspension, repairs, is_ordered, .. } = query;
        let mut standing = self.clocks.standing(slot, wall);
        if !self.mode.waits {
            standing.time = self.clocks.reading_of(slot).time;
        } else if !is_ordered {
            standing.time = standing.time.max(self.clocks.frontier(slot));
        }
        let timed = state.buffers(&program.layout).filter(|buffer| buffer.spec.priority.is_deadline());
        let deadlines = timed.flat_map(|buffer| {
            let in_memory = buffer.in_memory().next().and_then(|(_, entry)| entry.due);
            in_memory.into_iter().chain(buffer.first_due_on_disk().map(|due| due.time))
        });
        let mut rules: Vec<RuleStats> =
            state.head.counters.matches.iter().map(|&matches| RuleStats { matches, waiting: 0 }).collect();
        for buffer in state.buffers(&program.layout) {
            rules[buffer.spec.node].waiting += buffer.len();
        }
        Some(QueryStats {
            rules,
            results: state.head.counters.results,
            late: state.head.counters.late,
            state_bytes: state.memory.bytes,
            retracted: state.head.counters.retracted,
            unrepaired: state.head.counters.unrepaired,
            disk_bytes: query.disk_bytes(),
            buffered: query.all_buffered(),
            clock: Some(standing.time).filter(|time| *time > Time::NEVER),
            held_by: standing.held_by.filter(|_| *is_ordered && self.mode.waits),
            is_live: standing.is_live,
            next_deadline: deadlines.chain(windows.next_result()).min(),
            is_repairing: self.indebted.contains(&slot),
            is_catching_up: repairs.catch_up.is_some(),
            suspension: suspension.clone(),
        })
    }
}
