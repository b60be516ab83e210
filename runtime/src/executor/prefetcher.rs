//! A second engine runs ahead of an executor's own, to learn what its matches will ask of other stores.
//!
//! An engine stops at each match until it has the historic part, so by itself it could ask for only one at a time. The
//! prefetcher takes every historic part to be empty. It may therefore guess wrong, which costs time and changes no result.

use std::collections::HashSet;

use bdpl_engine::{Engine, Output};
use bdpl_storage::Position;

use super::{Executor, viewpoint_at};
use crate::authorization::PolicyChange;
use crate::error::Result;
use crate::history::Foreseen;
use crate::input::{InputBatch, InputReader};
use crate::query::Query;

/// What an executor has of other stores.
#[derive(Default)]
pub(super) struct Remote {
    /// Whether any of its queries may ask one.
    is_asked: bool,
    /// The ids of the queries whose answers are committed.
    pub logged: HashSet<String>,
    prefetcher: Option<Prefetcher>,
    /// What has been fetched is for the matches up to here.
    prepared_through: Position,
}

struct Prefetcher {
    engine: Engine,
    cursor: Position,
}

impl Executor {
    /// To be called with all its queries, whenever they may have changed, if its worker depends on another store.
    pub fn set_queries(&mut self, plans: &[Query]) {
        let feeds_state =
            |plan: &Query| plan.remembers_results() || plans.iter().any(|other| plan.feeds(other));
        let logged = plans.iter().filter(|plan| self.history.may_change(plan) && feeds_state(plan));
        self.remote = Remote {
            is_asked: true,
            logged: logged.map(|plan| plan.id.clone()).collect(),
            ..Remote::default()
        };
        self.history.release_fetched();
    }

    /// For a change that the prefetcher has not seen.
    pub fn drop_prefetcher(&mut self) {
        self.remote.prefetcher = None;
        self.remote.prepared_through = 0;
        self.history.release_fetched();
    }

    /// Before the step at `position`, fetches at once what the next matches will ask for.
    #[inline]
    pub(super) fn prefetch(
        &mut self,
        reader: &InputReader,
        batch: &InputBatch,
        position: Position,
    ) -> Result<()> {
        if position <= self.remote.prepared_through { Ok(()) } else { self.look_ahead(reader, batch) }
    }

    fn look_ahead(&mut self, reader: &InputReader, batch: &InputBatch) -> Result<()> {
        self.history.release_fetched();
        self.remote.prepared_through = batch.end;
        let is_batched = self.remote.is_asked && self.history.context.settings.look_ahead > 1;
        // To copy the engine is not worth it for a few events.
        if self.remote.prefetcher.is_none() && is_batched && batch.end - self.cursor > 4 {
            self.remote.prefetcher =
                self.engine.fork().ok().map(|engine| Prefetcher { engine, cursor: self.cursor });
        }
        let Some(prefetcher) = &mut self.remote.prefetcher else { return Ok(()) };
        let foreseen = prefetcher.explore(reader, batch, self.history.look_ahead());
        self.remote.prepared_through = prefetcher.cursor;
        self.history.prefetch(foreseen, prefetcher.cursor)
    }
}

impl Prefetcher {
    /// Goes on to the end of the batch, to the step that brings the matches to `most`, or to a change of policy.
    fn explore(&mut self, reader: &InputReader, batch: &InputBatch, most: usize) -> Vec<Foreseen> {
        let mut requests = Vec::new();
        self.engine.mute(false);
        for step in batch.steps(self.cursor) {
            // A failure shows when the executor comes to this step.
            let _ = reader.give(&step, self.cursor, &mut self.engine);
            while let Some(output) = self.engine.poll() {
                if let Output::Historic(request) = output {
                    self.engine.resume(request.answer(Vec::new()));
                    let viewpoint = viewpoint_at(&request, step.position, step.position);
                    requests.push((*request, viewpoint));
                }
            }
            self.cursor = step.position;
            // Past a change of policy, it would ask with values that its queries may no longer see.
            let changes_policy =
                step.catalog_change().is_some_and(|change| !matches!(PolicyChange::of(&change), Ok(None)));
            if requests.len() >= most || changes_policy {
                break;
            }
        }
        requests
    }
}
