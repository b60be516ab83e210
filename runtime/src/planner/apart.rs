//! Gives a query a worker of its own, from the position that its present worker has come to.
//!
//! An ordinary move takes effect at the log's end. That is of no use for a query which keeps its worker from getting there.

use bdpl_storage::{Condition, Position, WriteBatch};

use super::{MOST_WORKERS, Planner, Planning};
use crate::error::{Result, RuntimeError};
use crate::placement::{Dependency, Placement};
use crate::tables::{CURSORS, DEPARTURES, Departure, MOVES, Move, QUERIES, WORKERS, WorkerRecord};

/// The workers for queries that were set apart: in all, and for those of one user.
const MOST_APART: [usize; 2] = [32, 4];

/// The worker that a query leaves.
pub(crate) trait Leaver {
    fn placement(&self) -> &Placement;

    fn cursor(&self) -> Position;

    /// Gives the position of a query's registration, if the worker runs it.
    fn position_of(&self, id: &str) -> Option<Position>;

    fn query_count(&self) -> usize;

    /// Saves the first checkpoint of the worker for `placement`, which gets these queries.
    fn save_for(&mut self, placement: &Placement, ids: &[String], condition: &Condition) -> Result<()>;

    fn commit(&self, batch: WriteBatch) -> Result<()>;
}

impl Planner {
    /// Sets a query apart, with the queries that read its results. Gives their ids, or none if that cannot be done. With
    /// `is_for_others`, it is done only if some query stays behind, or may be on its way.
    pub fn set_apart(&self, id: &str, is_for_others: bool, worker: &mut dyn Leaver) -> Result<Vec<String>> {
        self.change(None, |planning| match planning.plan_apart(id, is_for_others, worker) {
            Some((rank, placement)) => planning.commit_apart(rank, &placement, worker),
            None => Ok(Vec::new()),
        })
    }
}

impl Planning<'_> {
    /// Gives the position of the query's registration, and its new placement.
    fn plan_apart(
        &mut self,
        id: &str,
        is_for_others: bool,
        worker: &dyn Leaver,
    ) -> Option<(Position, Placement)> {
        let query =
            self.flows.get(id).filter(|query| !query.is_spread && !query.placement.has_other_stores())?;
        let rank = query.position?;
        let active = self.context.registry.active();
        let apart = || active.iter().filter(|other| other.placement.is_apart());
        let of_owner = query
            .plan
            .owner
            .as_deref()
            .map_or(0, |user| apart().filter(|other| other.placement.is_of(user)).count());
        if active.len() >= MOST_WORKERS || apart().count() >= MOST_APART[0] || of_owner >= MOST_APART[1] {
            return None;
        }
        let moved = self.widen(id, &Placement::from_iter([Dependency::Apart(rank)]))?;
        self.move_readers(&moved.plan, &moved.placement);
        // A reader in another worker could not know that it must wait from here on.
        let is_here = |(id, from): (&String, &Placement)| {
            from == worker.placement()
                && self.flows.get(id).is_some_and(|query| query.position == worker.position_of(id))
                && MOVES
                    .position(&self.context.store, id)
                    .is_none_or(|moved| moved <= worker.cursor() || self.was_set_apart(id))
        };
        let has_others = self.moved.len() < worker.query_count();
        let is_of_use = has_others
            || (!worker.placement().is_apart()
                && (!is_for_others || self.context.registry.last_query_change() > worker.cursor()));
        (is_of_use && self.moved.iter().all(is_here)).then_some((rank, moved.placement))
    }

    fn was_set_apart(&self, id: &str) -> bool {
        MOVES.value(&self.context.store, id).is_ok_and(|moved| moved.is_some_and(|moved| moved.is_done))
    }

    fn commit_apart(
        &self,
        rank: Position,
        placement: &Placement,
        worker: &mut dyn Leaver,
    ) -> Result<Vec<String>> {
        let store = &self.context.store;
        let ids = Vec::from_iter(self.moved.keys().cloned());
        let new = placement.worker();
        if self.context.registry.get(new).is_some_and(|known| !known.is_retired) {
            return Ok(Vec::new());
        }
        let is_unchanged = WORKERS.is_at(&new, WORKERS.position(store, &new));
        worker.save_for(placement, &ids, &is_unchanged)?;
        let (from, cursor) = (worker.placement().clone(), worker.cursor());
        let record = WorkerRecord { placement: placement.clone(), is_retired: false, start: Some(cursor) };
        let mut batch = WriteBatch::default()
            .put(&WORKERS, &new, &record)
            .put(&DEPARTURES, &(from.worker(), rank), &Departure { cursor, queries: ids.clone() })
            .put(&CURSORS, &from.worker(), &cursor)
            .only_if([is_unchanged]);
        for id in &ids {
            let moved = Move { from: from.clone(), to: placement.clone(), is_done: true };
            let is_as_planned =
                [QUERIES.is_at(id, worker.position_of(id)), MOVES.is_at(id, MOVES.position(store, id))];
            batch = batch.put(&MOVES, id, &moved).only_if(is_as_planned);
        }
        match worker.commit(batch) {
            Ok(()) => Ok(ids),
            Err(RuntimeError::Store(bdpl_storage::StoreError::Unmet)) => Ok(Vec::new()),
            // The batch may be in the log all the same.
            Err(error) => Err(RuntimeError::Interrupted(format!("a query could not be set apart: {error}"))),
        }
    }
}
