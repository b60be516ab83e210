//! Takes a query's state from one engine to another, or to a savepoint and back.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bdpl_event::Time;

use super::changes::Difference;
use super::engine::Engine;
use super::query::Query;
use crate::model::Match;
use crate::results::{WindowHead, Windows};
use crate::snapshot::{read_page, write_page};
use crate::state::{KeyGroup, KeyGroupId, LateKeys, QueryHead, Savepoint, StoredEntry};

/// For each so many bytes of state, the events between two savepoints are as many again as [their least
/// number](crate::Limits::savepoint_events). Saving then takes a small share of the time.
const BYTES_PER_INTERVAL: u64 = 16 << 10;
/// To save more would hold the other queries up for too long.
const MOST_SAVED_BYTES: usize = 64 << 20;
const GROUPS_PER_PAGE: usize = 32;

/// A query's state, or that of some of its keys. THROTTLE's entries are no part of it, since they go by what was published.
pub(super) struct Capture {
    pub head: QueryHead,
    windows: Vec<Option<WindowHead>>,
    /// The groups of one part have their positions and their serials from one engine.
    parts: Vec<Vec<KeyGroup>>,
}

impl Query {
    /// Works the groups out from what the query holds, so that it need not have been regrouped.
    pub fn copy_all(&self) -> Vec<KeyGroup> {
        let mut windows = self.windows.copy_all(&self.program.results.stages);
        let mut groups: BTreeMap<_, _> = windows.keys().map(|id| (*id, Vec::new())).collect();
        for (id, buffer) in self.state.buffers(&self.program.layout).enumerate() {
            for (_, entry) in buffer.iter() {
                groups
                    .entry(buffer.spec.group_of(&entry.found))
                    .or_default()
                    .push(StoredEntry::of(id, entry));
            }
        }
        let fingerprint = self.plan.fingerprint;
        let group = |(id, entries)| KeyGroup {
            id,
            fingerprint,
            next_due: None,
            entries,
            windows: windows.remove(&id).unwrap_or_default(),
        };
        groups.into_iter().map(group).collect()
    }

    pub fn capture(&self, keys: &LateKeys) -> Capture {
        let mut groups = self.copy_all();
        let throttle = self.program.throttle_buffer();
        groups.retain_mut(|group| {
            group.entries.retain(|entry| Some(entry.buffer) != throttle);
            !group.is_empty() && has(keys, group.id)
        });
        Capture { head: self.state.head.clone(), windows: self.windows.heads(), parts: vec![groups] }
    }

    /// Gives `None` if the savepoint is damaged.
    pub fn read_savepoint(&self, savepoint: &Savepoint, keys: &LateKeys) -> Option<Capture> {
        let Savepoint { heads, pages, patches, .. } = savepoint;
        let (head, windows) = postcard::from_bytes(heads).ok()?;
        let mut parts = vec![Vec::new()];
        for (number, page) in pages.iter().enumerate() {
            if keys.as_ref().is_none_or(|keys| keys.keys().any(|id| page_of(*id, pages.len()) == number)) {
                let groups = read_page(page, self.plan.fingerprint)?.into_iter();
                parts[0]
                    .extend(groups.filter(|group| has(keys, group.id) && !patches.contains_key(&group.id)));
            }
        }
        for (_, patch) in patches.iter().filter(|(id, _)| has(keys, **id)) {
            parts.push(read_page(patch, self.plan.fingerprint)?);
        }
        Some(Capture { head, windows, parts })
    }

    /// Hashes all that a query's later results depend on, and none of the numbers that differ from one engine to another.
    pub fn digest(&self, capture: &Capture, is_by_key: bool) -> u64 {
        let groups = capture.parts.iter().flatten();
        if is_by_key {
            groups.map(|group| self.digest_of(&[group])).fold(0, u64::wrapping_add)
        } else {
            self.digest_of(&Vec::from_iter(groups))
                ^ u64::from(capture.head.has_begun && self.plan.has_schedule())
        }
    }

    fn digest_of(&self, groups: &[&KeyGroup]) -> u64 {
        let mut hasher = DefaultHasher::new();
        let mut entries = Vec::from_iter(groups.iter().flat_map(|group| &group.entries));
        entries.sort_by_key(|entry| (entry.buffer, entry.serial));
        let ranks = Ranks::of(
            entries
                .iter()
                .flat_map(|entry| [entry.found.extent.first_position, entry.found.extent.last_position]),
        );
        for StoredEntry { buffer, found, due, .. } in entries {
            let Match { members, solutions, extent } = &**found;
            (buffer, due, solutions.cells(), extent.first_time, extent.last_time).hash(&mut hasher);
            [extent.first_position, extent.last_position]
                .map(|position| ranks.of_number(position))
                .hash(&mut hasher);
            for member in members {
                (member.event.id(), member.block).hash(&mut hasher);
            }
        }
        if let Ok(shares) =
            Windows::read(&self.program.results.stages, groups.iter().flat_map(|group| &group.windows))
        {
            shares.hash_content(&mut hasher);
        }
        hasher.finish()
    }
}

impl Capture {
    /// `time` is that of the query's clock.
    pub fn to_savepoint(&self, time: Time) -> Savepoint {
        let groups = Vec::from_iter(self.parts.iter().flatten());
        let mut pages = vec![Vec::new(); groups.len().div_ceil(GROUPS_PER_PAGE)];
        for group in groups {
            let number = page_of(group.id, pages.len());
            pages[number].push(group);
        }
        Savepoint {
            time,
            last_input: self.head.last_input.as_ref().map(|order| order.stamp.clone()),
            heads: encode_heads(&self.head, &self.windows),
            pages: Arc::new(pages.into_iter().map(|page| write_page(page.into_iter())).collect()),
            patches: BTreeMap::new(),
        }
    }

    /// Gives a savepoint with this state in the place of what it has for these keys.
    pub fn patch(&self, old: &Savepoint, keys: &LateKeys) -> Savepoint {
        let Some(keys) = keys else {
            return Savepoint { last_input: old.last_input.clone(), ..self.to_savepoint(old.time) };
        };
        let mut savepoint = old.clone();
        if let Ok((head, mut windows)) =
            postcard::from_bytes::<(QueryHead, Vec<Option<WindowHead>>)>(&old.heads)
        {
            windows.resize(windows.len().max(self.windows.len()), None);
            for (window, own) in windows.iter_mut().zip(&self.windows) {
                *window = WindowHead::merged(window.take(), own);
            }
            savepoint.heads = encode_heads(&head, &windows);
        }
        for id in keys.keys() {
            let page = write_page(self.parts.iter().flatten().filter(|group| group.id == *id));
            savepoint.patches.insert(*id, Arc::new(page));
        }
        savepoint
    }
}

impl Engine {
    /// Puts a capture in the place of what a query has for these keys. Its entries count as newer than all others.
    pub(super) fn graft(&mut self, slot: usize, capture: Capture, keys: &LateKeys) {
        self.remove_keys(slot, keys);
        let (program, windows, mut handle) = self.state_of(slot);
        let stages = &program.results.stages;
        for groups in capture.parts {
            let Ok(shares) = Windows::read(stages, groups.iter().flat_map(|group| &group.windows)) else {
                continue;
            };
            let mut entries = Vec::from_iter(groups.into_iter().flat_map(|group| group.entries));
            let positions = Ranks::of(
                entries.iter_mut().flat_map(|entry| positions_in(&mut entry.found)).map(|position| *position),
            );
            let serials = Ranks::of(entries.iter().map(|entry| entry.serial));
            let base = handle.counters.position.max(handle.query.head.own_position);
            for entry in &mut entries {
                entry.serial = handle.counters.last_serial + serials.of_number(entry.serial);
                for position in positions_in(&mut entry.found) {
                    *position = base + positions.of_number(*position);
                }
            }
            handle.counters.position = base + positions.0.len() as u64;
            handle.query.head.own_position = handle.counters.position;
            handle.counters.last_serial += serials.0.len() as u64;
            handle.restore(entries);
            windows.graft(stages, &capture.windows, shares, &mut handle);
        }
        let [own, other] = [&mut handle.query.head, &mut { capture.head }];
        own.fired_until = own.fired_until.max(other.fired_until);
        own.last_due = own.last_due.max(other.last_due);
        own.last_input = own.last_input.take().max(other.last_input.take());
        own.has_begun = other.has_begun || (own.has_begun && keys.is_some());
        own.began_at = own.began_at.or(other.began_at);
        own.is_entangled |= other.is_entangled;
    }

    fn remove_keys(&mut self, slot: usize, keys: &LateKeys) {
        if keys.is_some() {
            self.regrouped(slot);
        }
        let (program, windows, mut handle) = self.state_of(slot);
        let throttle = program.throttle_buffer();
        if let Some(keys) = keys {
            for id in keys.keys() {
                handle.remove_group(*id, throttle);
            }
            return windows.remove_groups(
                &program.results.stages,
                &Vec::from_iter(keys.keys().copied()),
                &mut handle,
            );
        }
        let throttled = throttle
            .into_iter()
            .flat_map(|id| handle.buffer(id).iter().map(move |(_, entry)| StoredEntry::of(id, entry)));
        let throttled = Vec::from_iter(throttled);
        windows.clear(&mut handle);
        handle.clear();
        handle.restore(throttled);
        let difference = &mut self.queries[slot].difference;
        if *difference != Difference::New {
            *difference = Difference::Whole;
        }
    }

    /// Counts an event or a timer towards a query's next savepoint.
    #[inline]
    pub(super) fn count_work(&mut self, slot: usize) {
        let query = &mut self.queries[slot];
        if query.keeps_savepoints {
            query.repairs.work += 1;
            if query.repairs.work == query.repairs.savepoint_at.max(self.limits.savepoint_events).max(1) {
                self.due_savepoints.push(slot);
            }
        }
    }

    #[cold]
    pub(super) fn take_savepoints(&mut self) {
        for slot in std::mem::take(&mut self.due_savepoints) {
            let Query { state, repairs, .. } = &mut self.queries[slot];
            let needed =
                (state.memory.bytes as u64).saturating_mul(self.limits.savepoint_events) / BYTES_PER_INTERVAL;
            if repairs.work < needed || state.memory.bytes > MOST_SAVED_BYTES {
                repairs.savepoint_at = needed.max(repairs.work * 3 / 2 + 1);
                continue;
            }
            (repairs.work, repairs.savepoint_at) = (0, needed);
            let savepoint = self.queries[slot].capture(&None).to_savepoint(self.clocks.reading_of(slot).time);
            self.note_change(slot);
            let savepoints = &mut self.queries[slot].repairs.savepoints;
            savepoints.insert(savepoint);
            savepoints.thin();
        }
    }
}

fn encode_heads(head: &QueryHead, windows: &[Option<WindowHead>]) -> Vec<u8> {
    postcard::to_allocvec(&(head, windows)).expect("plain data can be written to memory")
}

fn has(keys: &LateKeys, id: KeyGroupId) -> bool {
    keys.as_ref().is_none_or(|keys| keys.contains_key(&id))
}

fn page_of(id: KeyGroupId, pages: usize) -> usize {
    (id.number() % pages as u64) as usize
}

fn positions_in(found: &mut Match) -> impl Iterator<Item = &mut u64> {
    let members = found.members.iter_mut().map(|member| &mut member.position);
    members.chain([&mut found.extent.first_position, &mut found.extent.last_position])
}

/// Numbers of which only the order matters.
struct Ranks(Vec<u64>);

impl Ranks {
    fn of(numbers: impl Iterator<Item = u64>) -> Self {
        let mut numbers = Vec::from_iter(numbers);
        numbers.sort_unstable();
        numbers.dedup();
        Self(numbers)
    }

    /// The least number has rank 1.
    fn of_number(&self, number: u64) -> u64 {
        self.0.partition_point(|other| *other <= number) as u64
    }
}
