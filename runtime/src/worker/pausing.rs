//! Holds a worker's state to the memory budget and to its owners' quotas. A query that is past what the disk may take is *paused*: its
//! worker stands still, and nothing is lost.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bdpl_event::Term;
use bdpl_storage::StoreError;
use bdpl_tasks::Instant;

use super::Worker;
use crate::error::Result;
use crate::registry::UserState;

/// How often the state is measured.
const BETWEEN_CHECKS: Duration = Duration::from_millis(200);
/// Some of a window cannot go to disk. A query may keep the whole budget of that in memory, and at least this.
const MOST_UNSPILLED_BYTES: usize = 256 << 20;

/// A query that must not go on, and why.
struct Excess {
    id: String,
    reason: String,
}

impl Worker {
    /// Says whether the worker must stand still.
    pub(super) fn is_paused(&mut self) -> Result<bool> {
        let engine = &mut self.executor.engine;
        if self.next_check.remaining().is_zero() || (engine.spill_failure().is_some() && self.pause.is_none())
        {
            let began = Instant::now();
            self.check_state()?;
            // With very many queries, measuring takes no more than a small part of the time.
            self.next_check = Instant::now() + BETWEEN_CHECKS.max(20 * began.elapsed().min(BETWEEN_CHECKS));
        }
        Ok(self.pause.is_some())
    }

    pub(super) fn stand_still(&mut self) -> Result<()> {
        self.end_removed()?;
        self.save_if_due(Duration::ZERO)?;
        let is_called = || self.context.is_stopping() || self.handle.has_mail();
        self.context.store.wait_past(u64::MAX, BETWEEN_CHECKS, is_called);
        Ok(())
    }

    fn check_state(&mut self) -> Result<()> {
        self.executor.engine.keep_budget();
        self.executor.drain(self.executor.cursor + 1)?;
        self.show_states();
        let mut excesses = self.find_excesses();
        // The others go on meanwhile, and its new worker pauses.
        while let Some(excess) = excesses.first()
            && self.set_apart(&excess.id, false)?
        {
            excesses.retain(|excess| self.running.contains_key(&excess.id));
            self.show_states();
        }
        if !excesses.is_empty() && self.give_way_to_retention(&excesses)? {
            excesses.clear();
        }
        let is_replaying = self.executor.cursor < self.executor.suppressed_through;
        let of_disk = self
            .executor
            .engine
            .spill_failure()
            .map(|cause| format!("the state that does not fit in memory cannot be written: {cause}"));
        let pause =
            of_disk.or(excesses.into_iter().next().filter(|_| !is_replaying).map(|excess| excess.reason));
        match (&self.pause, &pause) {
            (None, Some(reason)) => {
                tracing::warn!(worker = %self.handle.placement, "standing queries are paused, because {reason}")
            }
            (Some(_), None) => tracing::info!(worker = %self.handle.placement, "the paused queries go on"),
            _ => {}
        }
        self.pause = pause;
        self.pause_catching_up();
        let streams = if self.pause.is_some() || self.handle.placement.is_apart() {
            self.streams_needed()?
        } else {
            None
        };
        let suspended = self.running.len() - self.executor.engine.running().count() + self.uncompiled.len();
        let paused = match self.pause {
            Some(_) => self.executor.engine.running().count(),
            None => self.paused_catch_ups.len(),
        };
        self.handle.update_status(|status| {
            status.pause.clone_from(&self.pause);
            status.streams = streams;
            status.paused_queries = paused;
            status.suspended_queries = suspended;
        });
        Ok(())
    }

    /// Tells the other workers what each user's queries hold here.
    fn show_states(&self) {
        let mut states: BTreeMap<Arc<str>, UserState> = BTreeMap::new();
        let running = self
            .executor
            .engine
            .state_sizes()
            .map(|(plan, in_memory, on_disk)| (plan, in_memory as u64 + on_disk));
        let catching_up = self
            .repairs
            .catching_up()
            .filter_map(|(id, bytes, _)| Some((&self.running.get(id)?.plan, bytes)));
        for (plan, bytes) in running.chain(catching_up) {
            if let Some(owner) = &plan.owner {
                let state = states.entry(owner.clone()).or_default();
                *state = UserState { bytes: state.bytes + bytes, queries: state.queries + 1 };
            }
        }
        self.handle.update_status(|status| status.states = states);
    }

    /// For each user who is past their quota: the size from which a query is paused, and the reason. A query with less than an
    /// even share of the quota goes on.
    fn quotas_passed(&self) -> BTreeMap<Arc<str>, (u64, String)> {
        let policy = self.context.policies.now();
        let passed = |user: Arc<str>| {
            let quota = policy
                .user(&user)
                .and_then(|user| user.quota.state)
                .or(self.context.settings.user_state_bytes)?;
            let state = self.context.registry.state_of(&user);
            let reason = format!(
                "the state of the queries of `{user}` is past their quota of {quota} bytes: raise that, or remove a query"
            );
            (state.bytes > quota).then(|| (user, (quota / state.queries.max(1), reason)))
        };
        self.handle
            .status(|status| Vec::from_iter(status.states.keys().cloned()))
            .into_iter()
            .filter_map(passed)
            .collect()
    }

    fn find_excesses(&self) -> Vec<Excess> {
        let quotas = self.quotas_passed();
        let most_in_memory = self.context.settings.engine.state_bytes.max(MOST_UNSPILLED_BYTES);
        let mut excesses = Vec::new();
        for (plan, in_memory, on_disk) in self.executor.engine.state_sizes() {
            let quota = plan.owner.as_ref().and_then(|owner| quotas.get(owner));
            let reason = match quota {
                Some((least, reason)) if in_memory as u64 + on_disk > *least => reason.clone(),
                _ if in_memory > most_in_memory => format!(
                    "the part of its window that cannot go to disk takes more than {most_in_memory} bytes: start the server with a higher --limit state"
                ),
                _ => continue,
            };
            excesses.push(Excess { id: plan.id.clone(), reason });
        }
        excesses
    }

    /// A query that is catching up has a thread of its own, which stands still by itself.
    fn pause_catching_up(&mut self) {
        let quotas = self.quotas_passed();
        self.paused_catch_ups.clear();
        for (id, bytes, is_paused) in self.repairs.catching_up() {
            let quota = self.running.get(id).and_then(|query| quotas.get(query.plan.owner.as_ref()?));
            let reason = quota.filter(|(least, _)| bytes > *least).map(|(_, reason)| reason.clone());
            is_paused.store(reason.is_some(), Ordering::Relaxed);
            self.paused_catch_ups.extend(reason.map(|reason| (id.clone(), reason)));
        }
    }

    /// The streams that its queries read and write, also those that it has yet to come to. `None` is all.
    fn streams_needed(&mut self) -> Result<Option<Vec<Term>>> {
        let last_change = self.context.registry.last_query_change().min(self.context.store.end());
        if let Some((_, streams)) =
            self.streams_needed.as_ref().filter(|(known_at, _)| *known_at == last_change)
        {
            return Ok(streams.clone());
        }
        let ahead = self
            .own_queries()?
            .into_iter()
            .filter(|query| query.position > self.executor.cursor || !self.running.contains_key(&query.id));
        let plans = Vec::from_iter(
            ahead
                .filter_map(|query| query.compile().ok())
                .chain(self.running.values().map(|query| query.plan.clone())),
        );
        let mut streams = Some(BTreeSet::new());
        for named in plans.iter().flat_map(|plan| [plan.reads.clone(), plan.history().clone(), plan.writes()])
        {
            match named.listed() {
                Some(listed) => streams
                    .iter_mut()
                    .for_each(|all| all.extend(listed.iter().map(|stream| stream.text().to_owned()))),
                None => streams = None,
            }
        }
        let streams = streams.map(|names| names.iter().map(|name| Term::iri(name)).collect());
        Ok(self.streams_needed.insert((last_change, streams)).1.clone())
    }

    /// A paused query keeps the events that it has not come to, past their retention. It must not fill the disk by that, so it is
    /// suspended in the end. Says whether that has happened.
    fn give_way_to_retention(&mut self, excesses: &[Excess]) -> Result<bool> {
        let store = self.context.store.clone();
        if !matches!(store.health_error(), Some(StoreError::Full { .. })) {
            return Ok(false);
        }
        let needed = self.streams_needed()?;
        let is_kept_for_it = |stream: &Term| needed.as_ref().is_none_or(|needed| needed.contains(stream));
        let cursor = self.executor.cursor;
        if !store
            .streams()
            .iter()
            .any(|(stream, state)| state.start_offset() > cursor + 1 && is_kept_for_it(stream))
        {
            return Ok(false);
        }
        for Excess { id, .. } in excesses {
            let reason = "it was paused until the disk was full of the events that it had not come to: register it again to start afresh";
            self.executor.engine.forbid(id, reason.to_owned());
        }
        self.executor.drain(cursor + 1)?;
        self.checkpoints.is_wanted = true;
        Ok(true)
    }
}
