//! Runs a query over the stored events, and publishes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use bdpl_engine::{Engine, Notice, Observer, Trial};
use bdpl_event::Time;
use bdpl_sparql::Cancellation;

use crate::archive::{Coverage, LogArchive};
use crate::context::Context;
use crate::definition::Start;
use crate::driver::{Outcome, outcome_of};
use crate::error::{Result, RuntimeError};
use crate::history::HistoryReader;
use crate::query::Query;
use crate::registry::Stall;
use crate::tables::watermarks;

/// A trial in which more events go past a limit is refused, since its query is then at fault and each of them takes long.
const MOST_LEFT_OUT: usize = 20;

/// The times of the events that a trial goes over.
#[derive(Clone, Copy, Debug)]
pub struct TrialRange {
    pub since: Option<Time>,
    /// The clock is moved to this time at the end. With `None`, it is moved to the present.
    pub until: Option<Time>,
    /// Whether each event has the static data of its arrival, and not the present data.
    pub is_as_of: bool,
}

fn costs_one_event(notice: &Notice) -> bool {
    matches!(notice, Notice::OverLimit { .. } | Notice::TooManyDerived(_) | Notice::EventTooLarge(_))
}

pub(crate) fn run(
    context: &Arc<Context>,
    plan: &Query,
    range: TrialRange,
    cancellation: &Cancellation,
    observer: Option<Observer>,
    take: &mut dyn FnMut(Outcome) -> bool,
) -> Result<Engine> {
    let store = &*context.store;
    let (mut watermarks, end, arrival) = watermarks(store)?;
    for stream in plan.reads.listed().into_iter().flatten() {
        if watermarks.0.get(stream).is_none_or(|watermark| watermark.greatest().is_none()) {
            watermarks.0.extend(store.watermark(stream, true)?.map(|watermark| (stream.clone(), watermark)));
        }
    }
    let place = end + 1;
    let mut history = HistoryReader::new(context.clone(), Stall::default(), context.policies.at(place));
    history.is_trial = true;
    history.cancellation = cancellation.clone();
    let mut engine = history.new_engine();
    engine.set_watermarks(watermarks, arrival);
    let TrialRange { since, until, is_as_of } = range;
    let pasts = vec![Start { after: 0, time: None }];
    let mut archive = LogArchive {
        store,
        plan,
        coverage: &Coverage { rank: place, pasts, opened: BTreeMap::new(), start_offsets_at: place },
        place,
        end: place,
        history: &mut history,
        answers: None,
        notices: &mut Vec::new(),
        progress: &|_| {},
        last_published: bdpl_tasks::Instant::now(),
    };
    let wall = context.settings.tick_time();
    let trial = Trial {
        plan: plan.clone(),
        place,
        since: since.unwrap_or(Time::NEVER),
        until,
        wall,
        is_as_of,
        observer,
    };
    let mut left_out = 0;
    engine.try_query(trial, &mut archive, &mut |output| match outcome_of(output) {
        None | Some((Outcome::Notice { notice: Notice::ChainCut(_), .. }, _)) => Ok(true),
        Some((Outcome::Notice { query, notice }, _))
            if costs_one_event(&notice) && left_out < MOST_LEFT_OUT =>
        {
            left_out += 1;
            take(Outcome::Notice { query, notice });
            Ok(true)
        }
        Some((Outcome::Notice { notice, .. }, _)) => Err(RuntimeError::Trial(notice)),
        Some((result, _)) => Ok(take(result)),
    })
}
