//! Reads version 2 of the state, which had no key groups.
//!
//! Only a plan tells which group something belongs to, so all of a query is put in the common group here. The engine that
//! restores it assigns the groups anew, as it does for every snapshot.
//!
//! The engine's counters, a term, an event, an accumulator and a line are the same in both versions. Before one of those
//! types changes, this file must get a copy of it.

use bdpl_event::Time;
use bdpl_sparql::{Accumulator, Place};
use foldhash::HashMap;
use serde::Deserialize;

use super::format::{SavedEntry, SavedGroup, SavedQuery, Snapshot};
use super::tables::{EventKey, SavedEvent, SavedMatch, SavedTerm, Tables};
use crate::model::Values;
use crate::results::WindowHead;
use crate::results::stored::{Ahead, Arguments, Contribution, Group, Line, Share, SortKey};
use crate::state::{EngineCounters, ExpiryMarks, KeyGroupId, QueryCounters, QueryHead, RepairState};
use crate::time::{ClockReading, Cut, SavedClock};

pub(super) const VERSION: u32 = 2;

/// Postcard writes a map as it writes a list of pairs.
type Map<K, V> = Vec<(K, V)>;

#[derive(Deserialize)]
struct OldSnapshot {
    counters: EngineCounters,
    terms: Vec<SavedTerm>,
    events: Map<EventKey, SavedEvent>,
    queries: Vec<OldQuery>,
}

#[derive(Deserialize)]
struct OldMatch {
    members: Vec<(EventKey, u32)>,
    width: usize,
    cells: Vec<Option<usize>>,
    positions: [u64; 2],
    times: [Time; 2],
}

#[derive(Deserialize)]
struct OldQuery {
    rank: u64,
    id: String,
    fingerprint: u128,
    uses_arrival: bool,
    suspension: Option<String>,
    clock: Time,
    _heard_at: Option<Time>,
    matches: Vec<u64>,
    results: u64,
    late: u64,
    fired_until: Option<Time>,
    _entropy: u64,
    _derived_count: u64,
    /// The entries of each buffer: the match, the serial and the time of the timer.
    buffers: Vec<Vec<(OldMatch, u64, Option<Time>)>>,
    expiry_marks: ExpiryMarks,
    /// The encoded [`OldWindow`] of each stage.
    windows: Vec<Option<Vec<u8>>>,
    greatest: Time,
    own_position: u64,
    has_begun: bool,
}

/// The fields whose names begin with `_` follow from the others.
#[derive(Deserialize)]
struct OldWindow {
    groups: Map<usize, OldGroup>,
    last_serial: u64,
    _group_bytes: usize,
    /// The contributions in a window of time, each with the number of its group.
    timed: Vec<(Place, usize, Arguments)>,
    last_timed: u64,
    _timed_bytes: usize,
    interval_end: Option<Time>,
    ahead: Vec<(Values, [Time; 2], Arguments)>,
    _sessions: Map<(Time, u64), usize>,
    /// In a count window, the number of each group's matches and its contributions.
    counted: Map<usize, (usize, Vec<OldCounted>)>,
    last_counted: u64,
    _counted_bytes: usize,
    lines: Map<Values, Line>,
    _boards: Map<Values, OldBoard>,
    _line_bytes: usize,
}

#[derive(Deserialize)]
struct OldGroup {
    key: Values,
    serial: u64,
    accumulators: Vec<Accumulator>,
    size: usize,
    times: [Time; 2],
    is_apart: bool,
    bytes: usize,
}

#[derive(Deserialize)]
struct OldCounted {
    number: u64,
    of_match: u64,
    time: Time,
    arguments: Arguments,
}

#[derive(Deserialize)]
struct OldBoard {
    _ranked: Map<(Vec<SortKey>, u64), Line>,
    _copies: Map<Values, usize>,
}

/// Gives `None` if the content is damaged.
pub(super) fn migrate(content: &[u8]) -> Option<Snapshot> {
    let old: OldSnapshot = postcard::from_bytes(content).ok()?;
    let tables = Tables { terms: old.terms, events: old.events.into_iter().collect(), ..Tables::default() };
    let mut snapshot = Snapshot { counters: old.counters, tables, ..Snapshot::default() };
    for (clock, query) in old.queries.into_iter().enumerate() {
        let reading = ClockReading { time: query.clock, greatest: query.greatest.max(query.clock) };
        snapshot.clocks.push((clock, SavedClock { reading, began: None, is_unsettled: false }));
        snapshot.queries.push(migrate_query(query, clock)?);
    }
    Some(snapshot)
}

fn migrate_query(old: OldQuery, clock: usize) -> Option<SavedQuery> {
    let buffer_count = old.buffers.len();
    let mut repairs = RepairState {
        floor: Some(Cut { time: old.clock, place: Cut::TIMER - 1 }),
        sees_after: old.rank,
        ..RepairState::default()
    };
    repairs.statics.follows_arrival = true;
    let mut group = SavedGroup { id: KeyGroupId::COMMON, entries: Vec::new(), windows: Vec::new() };
    for (buffer, entries) in old.buffers.into_iter().enumerate() {
        for (OldMatch { members, width, cells, positions, times }, serial, due) in entries {
            let members = members.into_iter().map(|(event, block)| (event, block, event.0)).collect();
            let found = SavedMatch { members, width, cells, positions, times, flags: [false; 3] };
            group.entries.push(SavedEntry { buffer, found, serial, due });
        }
    }
    let mut windows = vec![None; old.windows.len()];
    for (stage, bytes) in old.windows.iter().enumerate() {
        let Some(bytes) = bytes else { continue };
        let (head, share) = migrate_window(postcard::from_bytes(bytes).ok()?)?;
        windows[stage] = Some(head);
        group.windows.push(share.encode(stage));
    }
    Some(SavedQuery {
        id: old.id,
        rank: old.rank,
        fingerprint: old.fingerprint,
        uses_arrival: old.uses_arrival,
        suspension: old.suspension,
        clock,
        buffer_count,
        head: QueryHead {
            counters: QueryCounters {
                matches: old.matches,
                results: old.results,
                late: old.late,
                ..QueryCounters::default()
            },
            fired_until: old.fired_until,
            began_at: old.has_begun.then_some(old.clock),
            own_position: old.own_position,
            has_begun: old.has_begun,
            expiry_marks: old.expiry_marks,
            ..QueryHead::default()
        },
        repairs,
        savepoints: Vec::new(),
        spilled: Vec::new(),
        buffered: Vec::new(),
        windows,
        is_whole: true,
        groups: vec![group],
    })
}

fn migrate_window(old: OldWindow) -> Option<(WindowHead, Share)> {
    let mut groups = HashMap::default();
    for (number, OldGroup { key, serial, accumulators, size, times, is_apart, bytes }) in old.groups {
        let contributions = Default::default();
        groups.insert(
            number,
            Group { key, serial, accumulators, size, times, is_apart, bytes, matches: 0, contributions },
        );
    }
    for ((time, number), group, arguments) in old.timed {
        groups.get_mut(&group)?.contributions.push_back(Contribution {
            time,
            number,
            of_match: 0,
            arguments,
        });
    }
    for (group, (matches, contributions)) in old.counted {
        let group = groups.get_mut(&group)?;
        group.matches = matches;
        for OldCounted { number, of_match, time, arguments } in contributions {
            group.contributions.push_back(Contribution { time, number, of_match, arguments });
        }
    }
    let mut share =
        Share { groups: Vec::from_iter(groups.into_values()), lines: old.lines, ahead: Vec::new() };
    share.groups.sort_unstable_by_key(|group| group.serial);
    let mut last_number = old.last_timed.max(old.last_counted);
    for (key, times, arguments) in old.ahead {
        last_number += 1;
        share.ahead.push(Ahead { number: last_number, key, times, arguments });
    }
    Some((WindowHead { last_serial: old.last_serial, last_number, interval_end: old.interval_end }, share))
}
