//! The input reader decides which of the log's events a worker's engine is given, and when.

mod batch;

use std::sync::Arc;

pub(crate) use batch::{InputBatch, InputStep};
use batch::{Source, cause_of};
use bdpl_compiler::TimeSource;
use bdpl_engine::{Audience, Engine, Relayed};
use bdpl_event::Span;
use bdpl_storage::{Content, Derivation, Logged, Position, Store, StoreError, Stored};

use crate::archive::place_of;
use crate::placement::WorkerId;
use crate::registry::WorkerHandle;
use crate::tables::{CURSORS, DELAYS};

pub(crate) struct InputReader {
    store: Arc<Store>,
    worker: WorkerId,
    sources: Vec<Source>,
    /// See [`Store::has_sent_retractions`].
    has_sent_retractions: bool,
}

fn source_of(derivation: &Derivation) -> TimeSource {
    if derivation.is_by_arrival { TimeSource::Arrival } else { TimeSource::Event }
}

impl InputReader {
    /// When the worker goes over the log again, its own results are put beside their causes too: its queries must see what
    /// was published, whatever they derive this time.
    pub fn new(store: Arc<Store>, worker: WorkerId) -> Self {
        let end = CURSORS.position(&store, &worker).map_or(0, |last| last + 1);
        Self {
            store,
            worker,
            sources: vec![Source { worker, positions: 0..end }],
            has_sent_retractions: false,
        }
    }

    /// Makes these workers sources. A worker comes before those that it feeds, which have larger placements.
    pub fn follow(&mut self, workers: &[Arc<WorkerHandle>]) {
        let mut workers = Vec::from_iter(workers);
        workers.sort_by_key(|worker| (worker.placement.len(), worker.id));
        for (at, worker) in workers.into_iter().enumerate() {
            let end = match worker.is_retired {
                true => CURSORS.position(&self.store, &worker.id).map_or(0, |last| last + 1),
                false => Position::MAX,
            };
            match self.sources.iter_mut().find(|source| source.worker == worker.id) {
                Some(source) => source.positions.end = end,
                None => self.sources.insert(at, Source { worker: worker.id, positions: 0..end }),
            }
        }
    }

    /// Reads on from `cursor`. The sources must have committed up to `until`.
    pub fn read(&mut self, cursor: Position, until: Position) -> Result<InputBatch, StoreError> {
        let batch = InputBatch::read(&self.store, cursor, until, &mut self.sources)?;
        self.has_sent_retractions = self.store.has_sent_retractions();
        Ok(batch)
    }

    /// Gives an engine all that lies at a step, after the step at `cursor`. The engine must then be polled.
    #[inline]
    pub fn give(
        &self,
        step: &InputStep<'_>,
        cursor: Position,
        engine: &mut Engine,
    ) -> Result<(), StoreError> {
        if step.content.is_some() && step.arrival > engine.announced() {
            engine.announce(step.arrival, step.group().map(|logged| (&logged.event, logged.is_named_only)));
        }
        for stored in step.derived.iter().filter(|stored| cause_of(stored) > cursor) {
            self.relay(stored, engine);
        }
        match (step.event, step.content) {
            (Some(logged), _) => self.give_event(step, logged, engine)?,
            (None, Some(&Content::Tick(wall))) => engine.tick(wall),
            (None, Some(content)) if content.changes_statics() => engine.change_statics(step.position),
            (None, Some(Content::StartOffset { stream, below, .. }))
                if *stream == *bdpl_event::vocab::GRAPH_CHANGES =>
            {
                engine.forget_statics(self.store.statics_changed_before(*below) + 1)
            }
            (None, Some(Content::StartOffset { stream, kept, lost: None, .. })) if kept.events == 0 => {
                engine.reset_watermark(stream)
            }
            _ => {
                if let Some(change) = step.catalog_change() {
                    if let Some((stream, delay)) = DELAYS.read(&change)? {
                        engine.set_delay(&stream, delay.map(|delay| Span(delay.into())));
                    } else if let Some(((source, stream), time)) = bdpl_storage::HOLDS.read(&change)? {
                        engine.hold_for(&stream, source, time);
                    }
                }
            }
        }
        if step.ends_group() {
            engine.settle();
        }
        Ok(())
    }

    fn relay(&self, Stored { logged, .. }: &Stored, engine: &mut Engine) {
        let Some(of) = &logged.derivation else { return };
        let query = of.query.text();
        // Format 1 does not tell a result's source of time.
        let source = if of.made.is_some() {
            source_of(of)
        } else {
            engine.source_of(query).unwrap_or(TimeSource::Event)
        };
        // What goes by arrival is derived again just as it was.
        if of.worker == self.worker.0 && source == TimeSource::Arrival && engine.source_of(query).is_some() {
            return;
        }
        engine.relay(Relayed {
            event: logged.event.clone(),
            query,
            source,
            made: of.made.unwrap_or(logged.event.time()),
            place: of.cause,
            is_named_only: logged.is_named_only,
        });
    }

    #[inline]
    fn give_event(
        &self,
        step: &InputStep<'_>,
        logged: &Logged,
        engine: &mut Engine,
    ) -> Result<(), StoreError> {
        let InputStep { position, arrival, horizon, .. } = *step;
        let mut audience = Audience {
            is_named_only: logged.is_named_only,
            place: Some(position),
            horizon,
            ..Audience::default()
        };
        if let Some(of) = &logged.derivation {
            audience.except = Some(of.query.text());
            audience.round = of.round;
            if self.sources.iter().any(|source| source.worker.0 == of.worker) {
                // The queries with its own source of time have had it beside its cause.
                let other = if of.is_by_arrival { TimeSource::Event } else { TimeSource::Arrival };
                if of.made.is_none() || !engine.has_queries_by(other) {
                    return Ok(());
                }
                audience.only = Some(other);
            } else if WorkerId(of.worker).is_repair() {
                engine.count_correction(of.query.text(), of.worker, logged.is_retraction);
            }
        }
        if let Some(id) = logged.retracts() {
            if let Some(target) = self.store.event_with(id, logged.event.stream())?
                && target.position < position
                && !target.logged.is_retraction
            {
                let audience = Audience {
                    is_named_only: target.logged.is_named_only,
                    place: Some(place_of(&target)),
                    ..audience
                };
                engine.retract(target.logged.event, audience);
            }
        } else if !self.has_sent_retractions || !self.store.is_retracted(logged, position, position)? {
            engine.push_for(logged.event.clone(), arrival, audience);
        }
        Ok(())
    }
}
