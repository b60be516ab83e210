//! Decides where each query is [placed](crate::placement), and logs that.
//!
//! When a query comes to depend on more, it moves to the worker for that, with all that waits in it. It never moves to a worker
//! that depends on less, since the worker that takes it must be one that waits for the worker that it leaves.
//!
//! A query with PARTITION BY can be *spread*: each shard's worker runs it for its *share* of the partitions. A share waits for no
//! other worker, so it can read no query's results.

mod apart;
mod flows;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub(crate) use apart::Leaver;
use bdpl_compiler::Plan;
use bdpl_sparql::algebra::endpoints;
use bdpl_storage::{CatalogChange, Listener, StoreError, WriteBatch};
use bdpl_tasks::Lock;
use flows::{Flows, PlacedQuery, is_intended_flow, must_wait};
use parking_lot::Mutex;

use crate::checkpoint;
use crate::context::Context;
use crate::definition::{Definition, Registration};
use crate::error::{Result, RuntimeError};
use crate::placement::{Dependency, Placement, Shard};
use crate::query::Query;
use crate::tables::{MOVES, Move, QUERIES, QueryRecord, SHARES, WORKERS, WorkerRecord, placement_of};

/// Each worker has a thread.
const MOST_WORKERS: usize = 128;
/// Each worker also goes over the whole log. So once there are this many beside the common shards, a user gets no more of their own.
const MOST_USER_WORKERS: usize = 32;
/// A user gets another shard once those before have this many queries each.
const QUERIES_PER_SHARD: usize = 8;
/// When more queries than this have changed, all are read anew.
const MOST_CHANGED: usize = 100_000;

/// The callers of its methods hold the catalog's lock, but for a worker that sets a query apart.
pub(crate) struct Planner {
    context: Arc<Context>,
    /// It is loaded when it is first needed, and is taken out while a change is planned.
    flows: Mutex<Option<Flows>>,
    changed: Arc<ChangedQueries>,
    /// Held while a change is planned and committed.
    planning: Lock,
}

/// The queries that have changed since the flows were brought up to date. With `None`, any may have.
#[derive(Default)]
struct ChangedQueries(Mutex<Option<BTreeSet<String>>>);

/// One change to the placements, while it is worked out.
struct Planning<'a> {
    context: &'a Context,
    flows: &'a mut Flows,
    /// The queries that move, each with the placement that it leaves.
    moved: BTreeMap<String, Placement>,
    /// The placements that must have a worker.
    needed: BTreeSet<Placement>,
}

impl ChangedQueries {
    fn add(&self, id: String) {
        self.0.lock().take_if(|ids| ids.insert(id) && ids.len() > MOST_CHANGED);
    }
}

impl Listener for ChangedQueries {
    fn catalog_changed(&self, changes: &[CatalogChange<'_>]) -> Result<(), StoreError> {
        for change in changes {
            if let Some(id) = QUERIES.key_in(change)?.or(MOVES.key_in(change)?) {
                self.add(id);
            }
        }
        Ok(())
    }
}

impl Planner {
    pub fn new(context: Arc<Context>) -> Result<Self> {
        let changed = context.store.listen(|| Ok::<_, StoreError>(Arc::default()))?;
        Ok(Self { context, flows: Mutex::default(), changed, planning: Lock::default() })
    }

    /// Logs a query's registration, together with the changes in `with`.
    pub fn register(
        &self,
        definition: &Definition,
        plan: &Query,
        registration: Registration,
        with: WriteBatch,
    ) -> Result<()> {
        self.change(Some(&plan.id), |planning| {
            let record = planning.place(definition, plan, registration)?;
            planning.commit(with, |batch| self.write_query(batch, &plan.id, Some(&record)))?;
            planning.flows.set_position(&plan.id, QUERIES.position(&self.context.store, &plan.id));
            Ok(())
        })
    }

    /// Logs a query's removal, together with the changes in `with`.
    pub fn remove(&self, id: &str, with: WriteBatch) -> Result<()> {
        Ok(self.context.commit(self.write_query(with, id, None)?)?)
    }

    /// Moves the queries whose streams are going to a partition that their worker does not wait for, and those that have no shard yet.
    pub fn reassign(&self) -> Result<()> {
        self.change(None, |planning| {
            for id in planning.flows.ids() {
                planning.reassign(&id);
            }
            planning.commit(WriteBatch::default(), Ok)
        })
    }

    /// Runs `work`, which may change the flows of the query `id` and of those that it moves before it fails.
    fn change<T>(&self, id: Option<&str>, work: impl FnOnce(&mut Planning<'_>) -> Result<T>) -> Result<T> {
        let _planning = self.planning.lock();
        let mut flows = self.take_flows()?;
        let mut planning = Planning {
            context: &self.context,
            flows: &mut flows,
            moved: BTreeMap::new(),
            needed: BTreeSet::new(),
        };
        let outcome = work(&mut planning);
        // A move that was not committed is undone when the flows are next taken.
        for id in planning.moved.into_keys().chain(id.filter(|_| outcome.is_err()).map(str::to_owned)) {
            self.changed.add(id);
        }
        *self.flows.lock() = Some(flows);
        outcome
    }

    /// The flows, with all that any node has changed since they were last used.
    fn take_flows(&self) -> Result<Flows> {
        let store = &self.context.store;
        // While the log stands still, each change that the listener has heard of can be read.
        let changed = store.while_standing_still(|| self.changed.0.lock().replace(BTreeSet::new()));
        let known = self.flows.lock().take();
        let (mut flows, ids) = match known.zip(changed) {
            Some(up_to_date) => up_to_date,
            None => (Flows::default(), QUERIES.keys(store)?.into_iter().map(|(id, _)| id).collect()),
        };
        for id in ids {
            let old = flows.remove(&id);
            let Some(row) = QUERIES.get(store, &id)? else { continue };
            let plan = match old {
                Some(old) if old.position == Some(row.position) => Ok(old.plan),
                _ => row.value.to_query(&id, row.position).compile(),
            };
            // A query that no longer compiles reads and writes nothing. Its worker shows why.
            if let Ok(plan) = plan {
                let placement = placement_of(store, &id, &row.value)?;
                flows.insert(PlacedQuery {
                    plan,
                    placement,
                    is_spread: row.value.is_spread(),
                    position: Some(row.position),
                });
            }
        }
        Ok(flows)
    }

    /// Adds the query's entry and those of its shares, and removes the entries that it no longer has.
    fn write_query(
        &self,
        mut batch: WriteBatch,
        id: &str,
        record: Option<&QueryRecord>,
    ) -> Result<WriteBatch> {
        let store = &self.context.store;
        if MOVES.position(store, id).is_some() {
            batch = batch.delete(&MOVES, id);
        }
        let mut placements = record
            .into_iter()
            .filter(|record| record.is_spread())
            .flat_map(|record| record.placement.of_shares());
        for number in 0..u8::MAX {
            let key = (number, id.to_owned());
            match record.zip(placements.next()) {
                Some((record, placement)) => {
                    let share = QueryRecord { placement, share: Some(number), ..record.clone() };
                    batch = batch.put(&SHARES, &key, &share);
                }
                _ if SHARES.position(store, &key).is_some() => batch = batch.delete(&SHARES, &key),
                _ => break,
            }
        }
        Ok(batch.set(&QUERIES, id, record))
    }
}

impl Planning<'_> {
    fn shard_count(&self) -> u8 {
        self.context.settings.shards
    }

    /// Places a query in the place of any with its id, and moves the queries that must now wait for it.
    fn place(
        &mut self,
        definition: &Definition,
        plan: &Query,
        registration: Registration,
    ) -> Result<QueryRecord> {
        let Registration { is_spread, is_as_of } = registration;
        let (spread, old) = match self.flows.remove(&plan.id) {
            Some(old) if old.is_spread => (Some(old.placement), None),
            old => (None, old),
        };
        let asked = self.stores_asked_by(plan);
        self.check_spreading(plan, is_spread, &asked)?;
        let shares = if is_spread { self.shard_count() } else { 0 };
        let placement = if is_spread {
            let own = Placement::of_shards(&plan.owner, shares);
            let common = Placement::of_shards(&None, shares);
            // The shares of a replacement stay where their state is.
            let is_own = spread.map_or_else(|| self.has_room_for(own.of_shares()), |old| old == own);
            let placement = if is_own { own } else { common };
            self.needed.extend(placement.of_shares());
            placement
        } else {
            let placement = self.placement_for(plan, asked, old);
            self.needed.insert(placement.clone());
            placement
        };
        self.move_readers(plan, &placement);

        let may_be_apart = |theirs: &Placement| is_spread || *theirs != placement;
        let has_readers = self.flows.possible_readers(plan).any(|(theirs, mut readers)| {
            may_be_apart(theirs) && readers.any(|reader| must_wait(plan, &placement, &reader.plan))
        });
        self.flows.insert(PlacedQuery {
            plan: plan.clone(),
            placement: placement.clone(),
            is_spread,
            position: None,
        });
        Ok(QueryRecord {
            definition: definition.clone(),
            placement,
            has_readers,
            is_as_of,
            shares,
            share: None,
        })
    }

    /// For a query that is not spread. `placement` has the other stores that it asks, and `old` is the query that it replaces.
    fn placement_for(&self, plan: &Plan, mut placement: Placement, old: Option<PlacedQuery>) -> Placement {
        // A query that keeps its state must stay where that is. One that was set apart may be far behind, and is followed there.
        let stays = old.as_ref().filter(|old| {
            old.placement.is_apart() || (old.plan.fingerprint, old.plan.time) == (plan.fingerprint, plan.time)
        });
        if let Some(old) = stays {
            placement.widen(&old.placement, self.shard_count());
        }
        for (theirs, mut sources) in self.flows.possible_sources(plan) {
            if !placement.contains_all(theirs) && sources.any(|source| must_wait(&source.plan, theirs, plan))
            {
                placement.widen(theirs, self.shard_count());
            }
        }
        let old_shard = old.as_ref().and_then(|old| old.placement.sole_shard());
        if placement.is_empty() {
            return Placement::of_shard(old_shard.cloned().unwrap_or_else(|| self.choose_shard(plan)));
        }
        // A user's query does not run in the worker of what it reads, where it would hold up other users' queries.
        if let Some(user) = &plan.owner
            && !placement.is_of(user)
            && old.as_ref().is_none_or(|old| old.placement.is_of(user))
        {
            let mut own = placement.clone();
            own.widen(&Placement::of_shards(&plan.owner, 1), self.shard_count());
            if self.has_room_for([own.clone()]) {
                return own;
            }
        }
        placement
    }

    fn choose_shard(&self, plan: &Plan) -> Shard {
        let own = |number| Shard { owner: plan.owner.clone(), number };
        let is_open = |number: &u8| {
            let is_wanted = *number == 0 || self.flows.size_of(&own(*number - 1)) >= QUERIES_PER_SHARD;
            is_wanted && self.has_room_for([Placement::of_shard(own(*number))])
        };
        match (0..self.shard_count()).take_while(is_open).count() {
            count @ 1.. if plan.owner.is_some() => self.flows.choose_shard(plan, &plan.owner, count as u8),
            _ => self.flows.choose_shard(plan, &None, self.shard_count()),
        }
    }

    /// Whether these placements of a user have their workers, or may get them.
    fn has_room_for(&self, placements: impl IntoIterator<Item = Placement>) -> bool {
        let active = self.context.registry.active();
        let is_new = |placement: &Placement| active.iter().all(|worker| worker.placement != *placement);
        let new = placements.into_iter().filter(is_new).count();
        let of_users =
            active.iter().filter(|worker| worker.placement.is_of_users() && !worker.placement.is_apart());
        new == 0 || (of_users.count() + new <= MOST_USER_WORKERS && active.len() + new <= MOST_WORKERS)
    }

    fn reassign(&mut self, id: &str) {
        let Some(query) = self.flows.get(id).cloned().filter(|query| !query.is_spread) else { return };
        let mut more = self.stores_asked_by(&query.plan);
        if more.is_empty() && query.placement.is_empty() {
            more = Placement::of_shard(self.choose_shard(&query.plan));
        }
        if let Some(moved) = self.widen(id, &more) {
            self.move_readers(&moved.plan, &moved.placement);
        }
    }

    /// Widens the placements of all queries that wait for `source`, directly or through others.
    fn move_readers(&mut self, source: &Query, placement: &Placement) {
        let mut grown = vec![(source.clone(), placement.clone())];
        while let Some((source, placement)) = grown.pop() {
            let groups =
                self.flows.possible_readers(&source).filter(|(theirs, _)| !theirs.contains_all(&placement));
            let readers = groups.flat_map(|(_, readers)| readers);
            let waiting = readers.filter(|reader| must_wait(&source, &placement, &reader.plan));
            for id in Vec::from_iter(waiting.map(|reader| reader.plan.id.clone())) {
                grown.extend(self.widen(&id, &placement).map(|moved| (moved.plan, moved.placement)));
            }
        }
    }

    /// Gives the query if this has moved it.
    fn widen(&mut self, id: &str, more: &Placement) -> Option<PlacedQuery> {
        let mut query = self.flows.get(id)?.clone();
        if query.placement.contains_all(more) {
            return None;
        }
        self.moved.entry(id.to_owned()).or_insert_with(|| query.placement.clone());
        query.placement.widen(more, self.shard_count());
        self.flows.insert(query.clone());
        Some(query)
    }

    /// Fails if a query that is spread, or is to be, would read what a query writes. `asked` are its other stores.
    fn check_spreading(&self, plan: &Plan, is_spread: bool, asked: &Placement) -> Result<()> {
        for (_, mut readers) in self.flows.possible_spread_readers(plan) {
            if let Some(reader) = readers.find(|reader| is_intended_flow(plan, &reader.plan)) {
                let is_own = reader.plan.owner == plan.owner;
                return Err(RuntimeError::ReaderIsSpread(is_own.then(|| reader.plan.id.clone())));
            }
        }
        if !is_spread {
            return Ok(());
        }
        if !asked.is_empty() {
            return Err(RuntimeError::SpreadAsksStore);
        }
        let others =
            self.flows.possible_sources(plan).flat_map(|(_, sources)| sources).map(|source| &*source.plan);
        if others.chain([plan]).any(|source| is_intended_flow(source, plan)) {
            return Err(RuntimeError::SpreadReadsResults);
        }
        Ok(())
    }

    fn stores_asked_by(&self, plan: &Plan) -> Placement {
        let Some(historic) = &plan.historic else { return Placement::default() };
        let partitions = self.context.federation.partitions_for(historic.streams.listed());
        let origin = |url: &str| Some(url::Url::parse(url).ok()?.origin().ascii_serialization());
        let services = endpoints(&historic.pattern).map(|url| match &plan.owner {
            Some(owner) => Dependency::ServicesOf(owner.to_string()),
            None => Dependency::ServiceHost(url.and_then(origin).unwrap_or_else(|| "*".to_owned())),
        });
        partitions.into_iter().map(Dependency::Partition).chain(services).collect()
    }

    /// Logs the new workers, the moves, and then what `finish` adds, in one batch.
    fn commit(
        &mut self,
        mut batch: WriteBatch,
        finish: impl FnOnce(WriteBatch) -> Result<WriteBatch>,
    ) -> Result<()> {
        let mut moves = Vec::new();
        for (id, from) in &self.moved {
            let Some(query) = self.flows.get(id) else { continue };
            self.needed.insert(query.placement.clone());
            moves.push((
                query.position,
                id,
                Move { from: from.clone(), to: query.placement.clone(), is_done: false },
            ));
        }
        // The queries keep their order among each other.
        moves.sort_by_key(|(position, ..)| *position);
        batch = self.begin_workers(batch)?;
        for (_, id, moved) in moves {
            // A worker on another node may have set the query apart meanwhile.
            let is_unmoved = MOVES.is_at(id, MOVES.position(&self.context.store, id));
            batch = batch.put(&MOVES, id, &moved).only_if([is_unmoved]);
        }
        let batch = finish(batch)?;
        if !batch.is_empty() {
            self.context.commit(batch)?;
        }
        Ok(())
    }

    /// Gives each needed placement that has no worker a first checkpoint, and adds its catalog entry.
    fn begin_workers(&self, mut batch: WriteBatch) -> Result<WriteBatch> {
        let Context { store, registry, .. } = self.context;
        let active = registry.active();
        let is_new = |placement: &&Placement| active.iter().all(|worker| worker.placement != **placement);
        let new = Vec::from_iter(self.needed.iter().filter(is_new));
        if active.len() + new.len() > MOST_WORKERS {
            return Err(RuntimeError::TooManyWorkers(MOST_WORKERS));
        }
        for placement in new {
            let id = placement.worker();
            let is_unchanged = WORKERS.is_at(&id, WORKERS.position(store, &id));
            checkpoint::save_empty(self.context, placement, &is_unchanged)?;
            let record = WorkerRecord { placement: placement.clone(), is_retired: false, start: None };
            batch = batch.put(&WORKERS, &id, &record).only_if([is_unchanged]);
        }
        Ok(batch)
    }
}
