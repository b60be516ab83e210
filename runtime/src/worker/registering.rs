//! Begins, replaces and ends a worker's queries, where the log says so.

use bdpl_compiler::{Plan, TimeSource};
use bdpl_engine::{Past, Predecessor};
use bdpl_event::Time;
use bdpl_storage::{CatalogChange, Position};

use super::{RunningQuery, Worker};
use crate::archive::{may_go_back, streams_in};
use crate::context::Context;
use crate::definition::StoredQuery;
use crate::error::Result;
use crate::query::Query;
use crate::tables::{QUERIES, QueryRecord, SHARES};

impl Worker {
    pub(super) fn follow_queries(&mut self, change: &CatalogChange<'_>) -> Result<()> {
        let own = self.handle.placement.clone();
        if let Some(((_, id), Some(share))) = SHARES.read(change)? {
            return if share.placement == own {
                self.define(&id, change.position, Some(share))
            } else {
                Ok(())
            };
        }
        let Some((id, record)) = QUERIES.read(change)? else { return Ok(()) };
        let writer = record.as_ref().filter(|record| record.is_writer_for(&record.placement, &own));
        self.set_writer(&id, writer.map(|record| record.to_query(&id, change.position)));
        match record {
            Some(record) if !record.is_spread() && record.placement == own => {
                self.define(&id, change.position, Some(record))
            }
            // The entry of this worker's share has said it all.
            Some(record) if record.is_spread() && record.placement.of_shares().any(|share| share == own) => {
                Ok(())
            }
            _ => self.define(&id, change.position, None),
        }
    }

    /// Has this worker's clocks follow a query of one of its feeders, in the place of any with that id.
    pub(super) fn set_writer(&mut self, id: &str, writer: Option<StoredQuery>) {
        if self.writers.remove(id).is_none() && writer.is_none() {
            return;
        }
        let plan = writer.as_ref().and_then(|writer| writer.compile().ok());
        self.executor.engine.set_foreign_writer(id, plan.as_deref());
        self.writers.extend(writer.map(|writer| (id.to_owned(), writer)));
        self.executor.drop_prefetcher();
    }

    /// Ends the query with this id, if this worker has one, and begins the one in `record`.
    fn define(&mut self, id: &str, position: Position, record: Option<QueryRecord>) -> Result<()> {
        self.uncompiled.remove(id);
        if record.is_none() && !self.running.contains_key(id) {
            return Ok(());
        }
        self.executor.move_to(position)?;
        let stored = record.as_ref().map(|record| record.to_query(id, position));
        match stored.and_then(|stored| self.compile(&stored).map(|plan| (stored, plan))).zip(record) {
            Some(((stored, plan), record)) => self.replace(stored, plan, &record)?,
            None => self.end(id)?,
        }
        self.list_queries();
        Ok(())
    }

    fn replace(&mut self, stored: StoredQuery, plan: Query, record: &QueryRecord) -> Result<()> {
        let id = &stored.id.clone();
        let since = stored.definition.since.map(Time);
        let origin = stored.definition.replaces;
        // If only comments or spacing have changed, the state is kept as it is.
        if let Some(old) = self.running.get_mut(id)
            && origin.is_some()
            && since.is_none()
            && (plan.fingerprint, plan.time) == (old.plan.fingerprint, old.plan.time)
            && self.executor.engine.suspension(id).is_none()
        {
            old.stored = stored;
            return Ok(());
        }
        let is_short = origin.is_some_and(|origin| origin.is_short);
        if is_short && since.is_none() {
            // The results of the query that ends will stand as they are.
            self.repair_now(id, false)?;
        }
        let predecessor = origin.and_then(|_| self.executor.engine.predecessor(id, stored.position));
        self.end(id)?;
        if since.is_none() && origin.is_none() {
            // There is no other query with its id.
            let _ = self.executor.engine.add_ranked(plan.clone(), stored.position);
            return self.begin(stored, plan);
        }
        // Other queries must not go on without the results that they read, unless all would then wait for a store.
        let is_read = || record.has_readers || self.running.values().any(|other| plan.feeds(&other.plan));
        let is_awaited =
            since.is_none() && (is_short || (is_read() && !self.needs_offloaded_events(&stored, &plan)));
        self.begin_with_past(stored, plan, since, predecessor, record.is_as_of)?;
        if is_awaited { self.repair_now(id, true) } else { Ok(()) }
    }

    /// Whether any of the events that a replacement goes over may be in a partition alone.
    fn needs_offloaded_events(&self, stored: &StoredQuery, plan: &Plan) -> bool {
        let Context { store, federation, .. } = &*self.context;
        let latest = stored.definition.replaces.and_then(|origin| origin.latest).map(Time);
        let by_time = match (latest.zip(plan.memory()).map(|(latest, memory)| latest - memory), plan.time) {
            (None, _) => 0,
            (Some(time), TimeSource::Event) => store.position_before(time, plan.reads.listed()),
            (Some(time), TimeSource::Arrival) => store.position_at(time).unwrap_or(0),
        };
        let after = by_time.max(stored.start().after);
        streams_in(store, &plan.reads).iter().any(|stream| federation.is_offloaded(stream, after))
    }

    pub(super) fn end(&mut self, id: &str) -> Result<()> {
        self.call_off_repair(id);
        self.executor.engine.remove(id);
        self.executor.left_out.remove(id);
        self.accounts.close(id);
        if self.running.remove(id).is_some_and(|old| old.plan.historic.is_some()) {
            self.reload_recent()?;
        }
        Ok(())
    }

    /// Begins a query that must first catch up with the stored events. It gives their results from `since` on.
    pub(super) fn begin_with_past(
        &mut self,
        stored: StoredQuery,
        plan: Query,
        since: Option<Time>,
        predecessor: Option<Predecessor>,
        is_as_of: bool,
    ) -> Result<()> {
        let store = &self.context.store;
        let streams = streams_in(store, &plan.reads);
        let watermarks = &self.executor.engine.watermarks().0;
        let unmarked = streams
            .iter()
            .filter(|stream| watermarks.get(*stream).is_none_or(|own| own.greatest().is_none()));
        let stored_greatest =
            unmarked.filter_map(|stream| store.stream(stream).times()).map(|[_, greatest]| greatest).max();
        // The store may have later events by now.
        let latest = stored
            .definition
            .replaces
            .and_then(|origin| origin.latest)
            .filter(|_| stored.position == self.executor.cursor);
        let greatest = stored_greatest
            .map_or(Time::NEVER, |greatest| latest.map_or(greatest, |latest| greatest.min(Time(latest))));
        let goes_back = streams.iter().all(|stream| may_go_back(&plan, self.executor.policy(), stream));
        let after =
            stored.pasts().filter(|_| goes_back).map(|past| past.after).fold(stored.position, Position::min);
        let past = Past { after, greatest, since, is_as_of };
        // There is no other query with its id.
        let _ = self.executor.engine.add_with_past(plan.clone(), stored.position, past, predecessor);
        self.begin(stored, plan)
    }

    fn begin(&mut self, stored: StoredQuery, plan: Query) -> Result<()> {
        self.executor.check_added(&plan, self.executor.cursor.max(stored.position))?;
        let reads_more = self.executor.record_for(&plan);
        self.set_running(stored, plan);
        if reads_more { self.reload_recent() } else { Ok(()) }
    }

    pub(super) fn set_running(&mut self, stored: StoredQuery, plan: Query) {
        self.running.insert(stored.id.clone(), RunningQuery { stored, plan });
    }
}
