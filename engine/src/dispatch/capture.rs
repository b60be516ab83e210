//! Copies a query's state, for another engine or as a savepoint.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use bdpl_event::Time;

use super::engine::Engine;
use super::query::Query;
use crate::model::{Match, Ranks};
use crate::results::{WindowHead, Windows};
use crate::snapshot::{read_page, write_page};
use crate::spill::SpillSet;
use crate::state::{KeyGroup, KeyGroupId, LateKeys, QueryHead, Savepoint, SetId, Spilled, StoredEntry};

/// For each so many bytes of state, the events between two savepoints are as many again as [their least
/// number](crate::Limits::savepoint_events). Saving then takes a small share of the time.
const BYTES_PER_INTERVAL: u64 = 16 << 10;
/// A larger state goes to disk before it is saved, and so does one of more than the second size while memory is short.
const MOST_SAVED_BYTES: [usize; 2] = [64 << 20, 1 << 20];
const GROUPS_PER_PAGE: usize = 32;

/// A query's state, or that of some of its keys. THROTTLE's entries are no part of it, since they go by what was published.
pub(super) struct Capture {
    pub head: QueryHead,
    pub windows: Vec<Option<WindowHead>>,
    /// The groups of one part have their positions and their serials from one engine.
    pub parts: Vec<Vec<KeyGroup>>,
    /// What the first part has on disk.
    pub spilled: Spilled,
}

impl Query {
    /// Works the groups out from what the query holds, so that it need not have been regrouped.
    pub fn copy_all(&self) -> Vec<KeyGroup> {
        let mut windows = self.windows.copy_all(&self.program.results.stages);
        let mut groups: BTreeMap<_, _> = windows.keys().map(|id| (*id, Vec::new())).collect();
        for (id, buffer) in self.state.buffers(&self.program.layout).enumerate() {
            for (_, entry) in buffer.in_memory() {
                groups
                    .entry(buffer.spec.group_of(&entry.found))
                    .or_default()
                    .push(StoredEntry::of(id, entry));
            }
        }
        let group =
            |(id, entries)| KeyGroup { id, entries, windows: windows.remove(&id).unwrap_or_default() };
        groups.into_iter().map(group).collect()
    }

    pub fn capture(&self, keys: &LateKeys) -> Capture {
        let mut groups = self.copy_all();
        let throttle = self.program.throttle_buffer();
        groups.retain_mut(|group| {
            group.entries.retain(|entry| Some(entry.buffer) != throttle);
            !group.is_empty() && has(keys, group.id)
        });
        let is_state = |id: &SetId| *id != SetId::Events && Some(*id) != throttle.map(SetId::Entries);
        let spilled = copy_sets(self.sets().filter(|(id, _)| is_state(id)), keys);
        Capture { head: self.state.head.clone(), windows: self.windows.heads(), parts: vec![groups], spilled }
    }

    /// Gives `None` if the savepoint is damaged.
    pub fn read_savepoint(&self, savepoint: &Savepoint, keys: &LateKeys) -> Option<Capture> {
        let Savepoint { heads, pages, patches, .. } = savepoint;
        let (head, windows) = postcard::from_bytes(heads).ok()?;
        let mut parts = vec![Vec::new()];
        for (number, page) in pages.iter().enumerate() {
            if keys.as_ref().is_none_or(|keys| keys.keys().any(|id| page_of(*id, pages.len()) == number)) {
                let groups = read_page(page)?.into_iter();
                parts[0]
                    .extend(groups.filter(|group| has(keys, group.id) && !patches.contains_key(&group.id)));
            }
        }
        for (_, patch) in patches.iter().filter(|(id, _)| has(keys, **id)) {
            parts.push(read_page(patch)?);
        }
        let mut spilled = copy_sets(savepoint.spilled.iter().map(|(id, set)| (*id, set)), keys);
        for (_, set) in &mut spilled {
            set.remove_keys(patches.keys().filter(|id| has(keys, **id)).filter_map(|id| id.on_disk()));
        }
        spilled.retain(|(_, set)| !set.is_empty());
        Some(Capture { head, windows, parts, spilled })
    }

    /// Hashes all that a query's later results depend on, and none of the numbers that differ from one engine to another.
    /// A state that is partly on disk has no digest.
    pub fn digest(&self, capture: &Capture, is_by_key: bool) -> Option<u64> {
        let groups = capture.parts.iter().flatten();
        capture.spilled.is_empty().then(|| {
            if is_by_key {
                groups.map(|group| self.digest_of(&[group])).fold(0, u64::wrapping_add)
            } else {
                self.digest_of(&Vec::from_iter(groups))
                    ^ u64::from(capture.head.has_begun && self.plan.has_schedule())
            }
        })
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
        if let Some(shares) =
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
            spilled: Arc::new(self.spilled.clone()),
            patches: BTreeMap::new(),
        }
    }

    /// Gives a savepoint with this state in the place of what it has for these keys, unless they are too large for memory.
    pub fn patch(&self, old: &Savepoint, keys: &LateKeys) -> Option<Savepoint> {
        let Some(keys) = keys else {
            return Some(Savepoint { last_input: old.last_input.clone(), ..self.to_savepoint(old.time) });
        };
        if !self.spilled.is_empty() {
            return None;
        }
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
        Some(savepoint)
    }
}

impl Engine {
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
            let query = &mut self.queries[slot];
            let in_memory = query.state.memory.bytes;
            let on_disk: usize = query.sets().flat_map(|(_, set)| set.files()).map(|(_, bytes)| bytes).sum();
            let needed = ((in_memory + on_disk) as u64).saturating_mul(self.limits.savepoint_events)
                / BYTES_PER_INTERVAL;
            if query.repairs.work < needed {
                query.repairs.savepoint_at = needed.max(query.repairs.work * 3 / 2 + 1);
                continue;
            }
            let is_large = in_memory > MOST_SAVED_BYTES[usize::from(self.budget.is_tight())];
            if is_large && self.budget.limit() < usize::MAX / 2 {
                // If that fails, the state is still all there.
                let _ = self.spill_query(slot, 1.0);
            }
            self.due_savepoints.retain(|other| *other != slot);
            self.note_change(slot);
            let time = self.clocks.reading_of(slot).time;
            let query = &mut self.queries[slot];
            (query.repairs.work, query.repairs.savepoint_at) = (0, needed);
            if query.suspension.is_none() && query.state.memory.bytes <= MOST_SAVED_BYTES[0] {
                let savepoint = query.capture(&None).to_savepoint(time);
                self.counters.grown += savepoint.memory_bytes();
                query.repairs.savepoints.insert(savepoint);
                query.repairs.savepoints.thin();
            }
        }
    }
}

fn copy_sets<'a>(sets: impl Iterator<Item = (SetId, &'a SpillSet)>, keys: &LateKeys) -> Spilled {
    let copy = |set: &SpillSet| match keys {
        Some(keys) => set.only(keys.keys().filter_map(|id| id.on_disk())),
        None => set.clone(),
    };
    sets.map(|(id, set)| (id, copy(set))).filter(|(_, set)| !set.is_empty()).collect()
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
