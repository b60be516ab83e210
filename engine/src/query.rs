//! One query's state, and how an event or a deadline travels up through its rules.

use std::sync::Arc;

use bdpl_compiler::{NodeId, Window};
use bdpl_event::{Event, Time};
use bdpl_sparql::Context;

use crate::agenda::Cause;
use crate::index::Anchor;
use crate::ledger::Ledger;
use crate::matches::Match;
use crate::program::{Program, StoreId};
use crate::results::HavingState;
use crate::rules::{Forgotten, Rule};
use crate::store::{Entry, Keys, Store};
use crate::timers::{Due, Timer, Timers};
use crate::{Limits, Suspension};

#[derive(Debug)]
pub(crate) struct Query {
    pub program: Arc<Program>,
    /// Its place in the order of registration.
    pub serial: u64,
    /// By block.
    pub anchors: Vec<(u32, Anchor)>,
    pub state: State,
    pub suspension: Option<Suspension>,
}

#[derive(Debug, Default)]
pub(crate) struct State {
    pub stores: Vec<Store>,
    pub forgotten: Forgotten,
    pub having: Option<Box<HavingState>>,
    pub ledger: Ledger,
    /// The last deadline that fired. The clock that the query shares may not have come so far yet.
    pub fired_until: Option<Time>,
    pub entropy: u64,
    /// Tells apart the ids of derived events.
    pub derived_count: u64,
    pub counts: Counts,
}

#[derive(Clone, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Counts {
    /// By node.
    pub matches: Vec<u64>,
    pub results: u64,
    pub late: u64,
}

/// Counts over all queries.
#[derive(Clone, Copy, Debug, Default, serde::Serialize, serde::Deserialize)]
pub(crate) struct Tally {
    /// The position of the last event that was delivered. The first is 1.
    pub position: u64,
    pub last_serial: u64,
    pub events: u64,
    pub results: u64,
    pub late: u64,
    pub without_deadline: u64,
    pub waiting: usize,
    pub peak_waiting: usize,
}

impl State {
    pub fn new(program: &Program) -> Self {
        let stores = program.stores.iter().map(|_| Store::default()).collect();
        let counts = Counts { matches: vec![0; program.rules.len()], ..Counts::default() };
        Self { stores, counts, entropy: program.plan.fingerprint as u64, ..Self::default() }
    }
}

/// Buffers that are kept from one event to the next, so that none allocates them.
#[derive(Debug, Default)]
#[expect(clippy::vec_box, reason = "the matches move on in their boxes")]
pub(crate) struct Scratch {
    incoming: Vec<Box<Match>>,
    /// What the rule at hand has made.
    pub outgoing: Vec<Box<Match>>,
    /// Forbidden matches that act once the event has been offered to every block, with the node of each.
    pub cancelling: Vec<(NodeId, Box<Match>)>,
    /// Matches of the whole pattern.
    pub completed: Vec<Box<Match>>,
}

/// One query at work on one event or timer.
pub(crate) struct Turn<'a> {
    pub program: &'a Program,
    pub state: &'a mut State,
    pub timers: &'a mut Timers,
    pub tally: &'a mut Tally,
    pub scratch: &'a mut Scratch,
    pub limits: &'a Limits,
    /// Its `now` is the query's clock.
    pub context: Context,
    pub is_firing: bool,
    pub cause: Cause,
    pub query: u32,
    pub serial: u64,
}

/// What making a match costs against the budget, besides its solutions. It bounds the memory of one turn.
pub(crate) const STEPS_PER_MATCH: u64 = 20;

impl Turn<'_> {
    /// Offers the event to one block. A query's blocks must get it in the order of the text.
    #[inline]
    pub fn offer(&mut self, node: NodeId, event: &Event, time: Time) -> Result<(), Suspension> {
        let Rule::Block(block) = &self.program.rules[node] else { return Ok(()) };
        block.offer(event, time, self)?;
        self.propagate(node)
    }

    /// Acts on an entry whose time has passed.
    pub fn on_due(&mut self, store: StoreId, slot: u32) -> Result<(), Suspension> {
        let entry = self.forget(store, slot);
        let node = self.program.stores[store].node;
        self.program.rules[node].on_due(store, entry, self)?;
        self.propagate(node)
    }

    /// Hands what `node` has made to its parent, and so on up.
    #[inline]
    fn propagate(&mut self, mut node: NodeId) -> Result<(), Suspension> {
        while !self.scratch.outgoing.is_empty() {
            self.state.counts.matches[node] += self.scratch.outgoing.len() as u64;
            let Some(parent) = self.program.plan.nodes[node].parent else {
                self.scratch.completed.append(&mut self.scratch.outgoing);
                break;
            };
            let spare = std::mem::take(&mut self.scratch.incoming);
            let mut incoming = std::mem::replace(&mut self.scratch.outgoing, spare);
            incoming.drain(..).try_for_each(|found| self.program.rules[parent].receive(node, found, self))?;
            (self.scratch.incoming, node) = (incoming, parent);
        }
        Ok(())
    }

    /// Ends the turn.
    #[inline]
    pub fn settle(&mut self) -> Result<(), Suspension> {
        while let Some((node, found)) = self.scratch.cancelling.pop() {
            if let Some(parent) = self.program.plan.nodes[node].parent {
                self.program.rules[parent].cancel(node, &found, self)?;
            }
        }
        for horizon in &self.program.horizons {
            let oldest = self.state.stores[horizon.waiting].iter().next();
            let position = oldest.map_or(u64::MAX, |(_, entry)| entry.found.extent.last_position);
            for store in &horizon.dependents {
                let stale = |store: &Store| {
                    store
                        .iter()
                        .next()
                        .filter(|(_, entry)| entry.found.extent.first_position <= position)
                        .map(|(slot, _)| slot)
                };
                while let Some(slot) = stale(&self.state.stores[*store]) {
                    self.remove(*store, slot);
                }
            }
        }
        self.state.entropy = self.context.entropy;
        Ok(self.context.spend(0)?)
    }

    #[inline]
    pub fn is_inside(&self, windows: &[Window], first_time: Time) -> bool {
        windows.iter().all(|window| window.holds(first_time, self.context.now, self.is_firing))
    }

    pub fn wait(
        &mut self,
        store: StoreId,
        found: Box<Match>,
        keys: Keys,
        due: Option<Time>,
    ) -> Result<(), Suspension> {
        self.tally.last_serial += 1;
        self.insert(
            store,
            Entry { found, serial: self.tally.last_serial, due, cause: self.cause, bytes: 0 },
            keys,
        );
        self.check_state()
    }

    pub fn insert(&mut self, store: StoreId, mut entry: Entry, keys: Keys) {
        entry.bytes = self.state.ledger.hold(&entry.found);
        let due = self.due(store, &entry);
        let slot = self.state.stores[store].insert(entry, keys);
        if let Some(due) = due {
            self.timers.insert(due, Timer { query: self.query, store: store as u32, slot });
        }
        self.tally.waiting += 1;
        self.tally.peak_waiting = self.tally.peak_waiting.max(self.tally.waiting);
    }

    pub fn count_late(&mut self) {
        self.tally.late += 1;
        self.state.counts.late += 1;
    }

    pub fn check_state(&self) -> Result<(), Suspension> {
        if self.state.ledger.bytes > self.limits.state_bytes {
            Err(Suspension::State(self.limits.state_bytes))
        } else {
            Ok(())
        }
    }

    pub fn remove(&mut self, store: StoreId, slot: u32) {
        let entry = self.forget(store, slot);
        if let Some(due) = self.due(store, &entry) {
            self.timers.remove(&due);
        }
    }

    /// Lets go of everything, for a query that is removed or suspended.
    pub fn clear(&mut self) {
        for store in 0..self.state.stores.len() {
            let slots: Vec<u32> = self.state.stores[store].iter().map(|(slot, _)| slot).collect();
            slots.into_iter().for_each(|slot| self.remove(store, slot));
        }
        if let Some(having) = self.state.having.take() {
            having.disarm(self.timers);
        }
        (self.state.ledger, self.state.forgotten, *self.scratch) = Default::default();
    }

    fn forget(&mut self, store: StoreId, slot: u32) -> Entry {
        let entry = self.state.stores[store].remove(slot);
        self.state.ledger.release(&entry.found, entry.bytes);
        self.tally.waiting -= 1;
        entry
    }

    fn due(&self, store: StoreId, entry: &Entry) -> Option<Due> {
        Some(Due::new(entry.due?, self.program.stores[store].rank, self.serial, entry.serial))
    }
}
