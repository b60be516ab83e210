//! The thread that frees the log of old events that a partition has, and brings them back for a stream that moves here.
//! It also logs the layout.

use std::time::Duration;

use bdpl_event::Term;
use bdpl_storage::{Position, Segment, StoreError};
use foldhash::HashMap;

use crate::Federation;
use crate::layout::Placement;
use crate::remote::wait;

pub fn run(federation: &Federation) {
    let (mut has_failed, mut is_busy, mut freed) = (false, false, HashMap::default());
    while federation.rest(if is_busy { Duration::ZERO } else { Duration::from_secs(1) }) {
        let outcome = match federation.leads() {
            true => federation.layouts.save().and_then(|()| {
                let (brought, offloaded) = (bring_back(federation), offload(federation));
                Ok(brought? | offloaded?)
            }),
            false => federation.layouts.reload().and_then(|()| follow_offloading(federation, &mut freed)),
        };
        if let Some(error) = outcome.as_ref().err().filter(|_| !has_failed && federation.stop.check().is_ok())
        {
            tracing::warn!(%error, "moving events between the log and the partitions is held up");
        }
        (has_failed, is_busy) = (outcome.is_err(), outcome == Ok(true));
    }
}

/// Deals with one segment. False if there is none to deal with.
fn offload(federation: &Federation) -> Result<bool, StoreError> {
    let Federation { layouts, store, .. } = federation;
    let mut due: Vec<(Segment, Term, Position)> = Vec::new();
    for (stream, placement) in &layouts.now().streams {
        let Some(home) = placement.home.as_ref().and_then(|name| federation.partition(name)) else {
            continue;
        };
        let Some(age) = home.settings.keep_local else { continue };
        if let Some((segment, last)) = store.sealed_with(stream, placement.offloaded)?
            && segment.positions.end <= federation.safe() + 1
            && segment.arrival + age <= bdpl_storage::now()
        {
            due.push((segment, stream.clone(), last));
        }
    }
    // A reader that began earlier looks in the log for all that the partition did not have by then.
    let in_use = layouts.in_use();
    let is_at_home = |stream: &Term, placement: &Placement, last: Position| {
        placement.home == federation.target(stream, placement)
            && placement.at_home().is_some_and(|(_, holding)| holding.through >= last)
    };
    due.retain(|(_, stream, last)| {
        in_use.iter().all(|layout| is_at_home(stream, &layout.placement(stream), *last))
    });
    drop(in_use);
    let mut sound: HashMap<String, bool> = HashMap::default();
    due.retain(|(_, stream, _)| {
        let home = layouts.now().placement(stream).home.clone().unwrap_or_default();
        *sound.entry(home).or_insert_with_key(|home| has_all(federation, home))
    });
    let Some(segment) = due.iter().map(|due| due.0.clone()).min_by_key(|segment| segment.positions.start)
    else {
        return Ok(false);
    };
    let end = segment.positions.end;
    layouts.change(|layout| {
        for (_, stream, last) in due.iter().filter(|due| due.0.positions.end == end) {
            layout.place(stream, |placement| {
                if is_at_home(stream, placement, *last) {
                    placement.offloaded = end;
                    // It has all that there is up to there.
                    let home = placement.home.clone().unwrap_or_default();
                    placement
                        .holdings
                        .entry(home)
                        .and_modify(|holding| holding.through = holding.through.max(end - 1));
                }
            });
        }
    });
    layouts.save()?;
    let layout = layouts.now();
    store.offload(&segment, |stream, position| {
        layout.streams.get(stream).is_some_and(|placement| position < placement.offloaded)
    })?;
    Ok(true)
}

/// Frees one segment of what the leading node has found to be at home. `freed` is how far that is done for each stream.
fn follow_offloading(
    federation: &Federation,
    freed: &mut HashMap<Term, Position>,
) -> Result<bool, StoreError> {
    let Federation { layouts, store, .. } = federation;
    // A reader that began earlier looks in the log for all that the partition did not have by then.
    let in_use = layouts.in_use();
    let away_below =
        |stream: &Term| in_use.iter().map(|layout| layout.placement(stream).offloaded).min().unwrap_or(0);
    for stream in layouts.now().streams.keys() {
        let from = freed.entry(stream.clone()).or_default();
        if let Some((segment, _)) =
            store.sealed_with(stream, *from)?.filter(|(_, last)| *last < away_below(stream))
        {
            store.offload(&segment, |stream, position| position < away_below(stream))?;
            *from = segment.positions.end;
            return Ok(true);
        }
    }
    Ok(false)
}

/// Whether the store answers, and has every write that the layout counts on. If not, the log's copies may be the last.
fn has_all(federation: &Federation, name: &str) -> bool {
    let (partition, mark) =
        (federation.partition(name).cloned(), federation.layouts.now().marks.get(name).copied());
    let Some((partition, mark)) = partition.filter(|partition| !partition.is_failing()).zip(mark) else {
        return false;
    };
    let found = wait(async move { partition.find_mark(mark).await }, &federation.stop);
    matches!(found, Ok(Ok(Some(_))))
}

/// Deals with one segment of each stream that is moving to the embedded partition. False if none has one.
fn bring_back(federation: &Federation) -> Result<bool, StoreError> {
    let Federation { layouts, store, .. } = federation;
    let (mut is_busy, streams) = (false, layouts.now().streams.clone());
    for (stream, placement) in streams.iter().filter(|(stream, placement)| {
        placement.home.is_some() && federation.target(stream, placement).is_none()
    }) {
        // From the last backwards, so that `offloaded` tells how far it has come.
        let (mut from, mut last) = (federation.floor(stream), None);
        while let Some((segment, _)) = store
            .sealed_with(stream, from)?
            .filter(|(segment, _)| segment.positions.start < placement.offloaded)
        {
            from = segment.positions.end;
            last = Some(segment);
        }
        if let Some(segment) = &last {
            store.bring_back(segment, stream)?;
            is_busy = true;
        }
        layouts.change(|layout| {
            layout.place(stream, |now| match last {
                Some(segment) => now.offloaded = segment.positions.start,
                None => (now.offloaded, now.home) = (0, None),
            })
        });
    }
    Ok(is_busy)
}
