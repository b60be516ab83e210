//! Saves and restores an engine's state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bdpl_compiler::{Plan, TimeSource};
use bdpl_event::{Firing, Hop, Stamp, Term};
use foldhash::HashMap;

use super::changes::{ChangeTracker, Difference};
use super::engine::Engine;
use super::query::Query;
use crate::model::{Limits, Suspension, guarded};
use crate::results::Windows;
use crate::snapshot::{
    Reader, SavedBuffered, SavedGroup, SavedQuery, SavedStreams, Snapshot, SnapshotError, Writer, decode,
    encode,
};
use crate::spill::Base;
use crate::state::{KeyGroup, KeyGroupId, Savepoints, SetId, StoredEntry};
use crate::time::{Buffered, InputOrder};

impl Engine {
    /// Gives a full snapshot, with all that is on disk. It has no bearing on [checkpoints](Engine::checkpoint).
    pub fn save(&self) -> Result<Vec<u8>, SnapshotError> {
        let mut snapshot = self.full_snapshot(self.slots())?;
        let mut files = BTreeMap::new();
        for query in &snapshot.queries {
            let saved = query
                .savepoints
                .iter()
                .flat_map(|(_, savepoint)| savepoint)
                .flat_map(|savepoint| &*savepoint.spilled);
            for file in query.spilled.iter().chain(saved).flat_map(|(_, set)| set.contents()) {
                let (name, bytes) = file.map_err(disk_error)?;
                files.insert(name, bytes);
            }
        }
        snapshot.files = files.into_iter().collect();
        Ok(encode(&snapshot).0)
    }

    /// Gives a snapshot of one query, for another engine to [adopt](Engine::adopt). It only names its [files](Engine::files).
    pub fn save_one(&self, id: &str) -> Result<Vec<u8>, SnapshotError> {
        let snapshot = self.full_snapshot(Vec::from_iter(self.by_id.get(id).copied()))?;
        Ok(encode(&Snapshot { streams: None, ..snapshot }).0)
    }

    /// Gives the checkpoint of an engine that has had the same input as this one, and has only these of its queries.
    pub fn checkpoint_of(&self, ids: &[String]) -> Result<Vec<u8>, SnapshotError> {
        Ok(encode(&self.full_snapshot(ids.iter().filter_map(|id| self.by_id.get(id).copied()).collect())?).0)
    }

    /// Gives a full snapshot, from which [`Engine::checkpoint_changes`] then counts. It only names its [files](Engine::files).
    pub fn checkpoint(&mut self) -> Result<Vec<u8>, SnapshotError> {
        let slots = self.slots();
        let (bytes, id) = encode(&self.full_snapshot(slots.clone())?);
        self.clocks.take_reassigned();
        self.clocks.take_changed(&slots);
        for (_, query) in &mut self.queries {
            query.regroup(&mut BTreeSet::new());
            query.mark_checkpointed();
        }
        self.clocks.waiting.changed.clear();
        self.tracker = Some(ChangeTracker { last_checkpoint: id, ..ChangeTracker::default() });
        Ok(bytes)
    }

    /// Gives what has changed since the last checkpoint of either kind, for [`merge_checkpoints`](crate::merge_checkpoints).
    /// The work and the size follow the key groups and the queries that have changed, and not the whole state.
    ///
    /// The next call counts from this one. So if the bytes get lost, the next checkpoint must be a full one. If there has
    /// been no checkpoint, this is a full one.
    pub fn checkpoint_changes(&mut self) -> Result<Vec<u8>, SnapshotError> {
        if !self.is_idle() {
            return Err(SnapshotError::Busy);
        }
        let Some(ChangeTracker { last_checkpoint, mut changed, removed }) = self.tracker.take() else {
            return self.checkpoint();
        };
        for slot in self.clocks.take_reassigned() {
            if self.queries.contains(slot) {
                changed.entry(slot).or_default();
            }
        }
        let clocks = self.clocks.take_changed(&Vec::from_iter(changed.keys().copied()));
        let mut writer = Writer::default();
        let mut queries = Vec::new();
        let mut buffered = self.save_buffered(changed.keys().copied(), &mut writer);
        for (slot, mut groups) in changed {
            let query = &mut self.queries[slot];
            query.regroup(&mut groups);
            let is_whole = matches!(query.difference, Difference::Whole | Difference::New);
            let groups = if is_whole {
                save_all_groups(query, &mut writer)
            } else {
                save_groups(query, groups, &mut writer)
            };
            queries.push(self.save_query(slot, is_whole, groups, buffered.remove(&slot).unwrap_or_default()));
            self.queries[slot].mark_checkpointed();
        }
        let streams = std::mem::take(&mut self.clocks.waiting.changed);
        queries.sort_by_key(|query| query.rank);
        let (bytes, id) = encode(&Snapshot {
            follows: Some(last_checkpoint),
            merged_up_to: None,
            counters: self.counters,
            tables: writer.finish(),
            clocks,
            streams: Some(self.save_streams(|stream| streams.contains(stream))),
            removed,
            queries,
            files: Vec::new(),
        });
        self.tracker = Some(ChangeTracker { last_checkpoint: id, ..ChangeTracker::default() });
        Ok(bytes)
    }

    fn slots(&self) -> Vec<usize> {
        self.queries.iter().map(|(slot, _)| slot).collect()
    }

    fn full_snapshot(&self, mut slots: Vec<usize>) -> Result<Snapshot, SnapshotError> {
        if !self.is_idle() {
            return Err(SnapshotError::Busy);
        }
        slots.sort_by_key(|slot| self.queries[*slot].serial);
        let mut writer = Writer::default();
        let mut clocks = BTreeMap::new();
        let mut queries = Vec::new();
        let mut buffered = self.save_buffered(slots.iter().copied(), &mut writer);
        for slot in slots {
            let clock = self.clocks.id_of(slot);
            clocks.entry(clock).or_insert_with(|| self.clocks.saved(clock));
            let groups = save_all_groups(&self.queries[slot], &mut writer);
            queries.push(self.save_query(slot, true, groups, buffered.remove(&slot).unwrap_or_default()));
        }
        Ok(Snapshot {
            counters: self.counters,
            tables: writer.finish(),
            clocks: clocks.into_iter().collect(),
            streams: Some(self.save_streams(|_| true)),
            queries,
            ..Snapshot::default()
        })
    }

    fn save_streams(&self, is_wanted: impl Fn(&Term) -> bool) -> SavedStreams {
        let waiting = &self.clocks.waiting;
        let watermarks = waiting.watermarks.0.iter().filter(|(stream, _)| is_wanted(stream));
        let mut watermarks =
            Vec::from_iter(watermarks.map(|(stream, watermark)| (stream.clone(), watermark.clone())));
        watermarks.sort_by(|a, b| a.0.text().cmp(b.0.text()));
        SavedStreams { times: [waiting.announced, waiting.now, waiting.wall], place: self.place, watermarks }
    }

    fn save_buffered(
        &self,
        slots: impl Iterator<Item = usize>,
        writer: &mut Writer,
    ) -> HashMap<usize, Vec<SavedBuffered>> {
        let mut all =
            Vec::from_iter(self.clocks.buffered(slots.filter(|slot| self.queries[*slot].buffered > 0)));
        all.sort_by_key(|(slot, _)| self.queries[*slot].serial);
        let mut save =
            |(order, buffered): (&InputOrder, &Buffered)| SavedBuffered::write(order, buffered, writer);
        all.into_iter().map(|(slot, events)| (slot, events.into_iter().map(&mut save).collect())).collect()
    }

    fn save_query(
        &self,
        slot: usize,
        is_whole: bool,
        groups: Vec<SavedGroup>,
        buffered: Vec<SavedBuffered>,
    ) -> SavedQuery {
        let query = &self.queries[slot];
        let Savepoints { all, checkpointed, .. } = &query.repairs.savepoints;
        let savepoints = all.iter().map(|(number, savepoint)| {
            (*number, (is_whole || number > checkpointed).then(|| savepoint.clone()))
        });
        SavedQuery {
            repairs: (*query.repairs).clone(),
            savepoints: savepoints.collect(),
            buffered,
            spilled: query.sets().map(|(id, set)| (id, set.clone())).collect(),
            id: query.plan.id.clone(),
            rank: query.serial,
            fingerprint: query.plan.fingerprint,
            uses_arrival: query.plan.time == TimeSource::Arrival,
            suspension: query.suspension.as_ref().map(Suspension::to_string),
            clock: self.clocks.id_of(slot),
            buffer_count: query.program.layout.buffers.len(),
            head: query.state.head.clone(),
            windows: query.windows.heads(),
            is_whole,
            groups,
        }
    }

    /// `plans` must hold each query that was saved, in any order. Other plans are passed over.
    pub fn restore(bytes: &[u8], plans: &[Arc<Plan>], limits: Limits) -> Result<Self, SnapshotError> {
        let mut engine = Self::new(limits);
        engine.adopt(bytes, plans)?;
        Ok(engine)
    }

    /// Makes a copy of an engine that is at rest, which will give the same outputs for the same input.
    pub fn fork(&self) -> Result<Self, SnapshotError> {
        let mut fork = self.sibling(self.mode);
        fork.is_replay = self.is_replay;
        fork.is_muted = self.is_muted;
        fork.runs = self.runs.clone();
        for (writes, writer) in self.foreign_writers.values() {
            fork.clocks.count_writer(writes, writer, true);
        }
        let state = encode(&self.full_snapshot(self.slots())?).0;
        fork.adopt(&state, &Vec::from_iter(self.queries.iter().map(|(_, query)| query.plan.clone())))?;
        for (_, query) in &mut fork.queries {
            query.keeps_savepoints = false;
        }
        Ok(fork)
    }

    /// Takes over the queries that another engine saved, with all that waits in them, and adds its counters.
    pub fn adopt(&mut self, bytes: &[u8], plans: &[Arc<Plan>]) -> Result<(), SnapshotError> {
        match self.adopt_where_possible(bytes, plans)?.into_iter().next() {
            Some(id) => Err(SnapshotError::QueryChanged(id)),
            None => Ok(()),
        }
    }

    /// Does the same as [`Engine::adopt`], but leaves out each query whose state fits none of the plans. Gives the ids of
    /// those queries.
    pub fn adopt_where_possible(
        &mut self,
        bytes: &[u8],
        plans: &[Arc<Plan>],
    ) -> Result<Vec<String>, SnapshotError> {
        if !self.is_idle() {
            return Err(SnapshotError::Busy);
        }
        let (mut snapshot, _) = decode(bytes)?;
        if snapshot.follows.is_some() {
            return Err(SnapshotError::MissingBase);
        }
        let reader = Reader::new(&std::mem::take(&mut snapshot.tables), self.counters)
            .ok_or(SnapshotError::Damaged)?;
        self.attach_files(&mut snapshot)?;
        let plans: HashMap<&str, &Arc<Plan>> = plans.iter().map(|plan| (plan.id.as_str(), plan)).collect();
        let clocks: HashMap<_, _> = snapshot.clocks.into_iter().collect();
        self.counters.absorb(&snapshot.counters);
        if let Some(SavedStreams { times, place, watermarks }) = snapshot.streams {
            let waiting = &mut self.clocks.waiting;
            [waiting.announced, waiting.now, waiting.wall] = times;
            waiting.watermarks.0.extend(watermarks);
            self.place = self.place.max(place);
        }
        let mut left_out = Vec::new();
        for mut query in snapshot.queries {
            let is_same = |plan: &Plan| {
                plan.fingerprint == query.fingerprint
                    && (plan.time == TimeSource::Arrival) == query.uses_arrival
            };
            let Some(&plan) = plans.get(query.id.as_str()).filter(|plan| is_same(plan)) else {
                left_out.push(query.id);
                continue;
            };
            let clock = *clocks.get(&query.clock).ok_or(SnapshotError::Damaged)?;
            let rank = self.mode.keeps_ranks.then_some(query.rank);
            let slot = self.add_at(plan.clone(), clock.reading, rank).map_err(|_| SnapshotError::Damaged)?;
            self.clocks.restore(slot, clock);
            let restored = guarded(|| Ok(self.restore_query(slot, &mut query, &reader)));
            if restored.map_err(disk_error)?.is_none() {
                self.remove(&query.id);
                left_out.push(query.id);
            }
        }
        Ok(left_out)
    }

    /// Opens the files of all sets in a snapshot.
    fn attach_files(&self, snapshot: &mut Snapshot) -> Result<(), SnapshotError> {
        let store = self.budget.store();
        let mut included = HashMap::default();
        for (name, bytes) in std::mem::take(&mut snapshot.files) {
            included.insert(name, store.write(name, &bytes).map_err(disk_error)?);
        }
        let find = |name| included.get(&name).cloned().or_else(|| store.find(name));
        for query in &mut snapshot.queries {
            let saved = query.savepoints.iter_mut().flat_map(|(_, savepoint)| savepoint);
            let saved = saved.flat_map(|savepoint| Arc::make_mut(&mut Arc::make_mut(savepoint).spilled));
            for (_, set) in query.spilled.iter_mut().chain(saved) {
                guarded(|| Ok(set.attach(&find)))
                    .map_err(disk_error)?
                    .ok_or_else(|| disk_error("a file is missing"))?;
            }
        }
        Ok(())
    }

    /// Gives `None` if the state does not fit the query.
    fn restore_query(&mut self, slot: usize, saved: &mut SavedQuery, reader: &Reader) -> Option<()> {
        if let Some(reason) = &saved.suspension {
            self.stop(slot);
            self.queries[slot].suspension = Some(Suspension::Restored(reason.clone()));
        }
        let mut entries = Vec::new();
        for group in &saved.groups {
            entries.extend(group.read_entries(reader)?);
        }
        let mut buffered: Vec<_> =
            saved.buffered.iter().map(|saved| saved.read(reader, slot)).collect::<Option<_>>()?;
        let mut buffer_count = saved.buffer_count;
        let query = &self.queries[slot];
        if query.plan.options.lateness.is_some() && buffer_count == query.program.layout.buffers.len() + 1 {
            buffered = take_reorder_buffer(query, slot, &mut entries)?;
            buffer_count -= 1;
        }
        let (program, windows, mut handle) = self.state_of(slot);
        let stages = &program.results.stages;
        if buffer_count != program.layout.buffers.len()
            || saved.head.counters.matches.len() != program.shape.nodes.len()
            || !entries.iter().all(|entry| entry.fits(&program.layout))
        {
            return None;
        }
        let shares = Windows::read(stages, saved.groups.iter().flat_map(|group| &group.windows))?;
        handle.restore(entries);
        windows.restore_heads(stages, &saved.windows);
        windows.insert(stages, shares, &mut handle);
        handle.query.head = saved.head.clone();
        handle.query.head.own_position += reader.base.position;
        self.asked_until = self.asked_until.max(saved.head.asked_until.as_ref().map(|asked| asked.time));
        for (order, buffered) in buffered {
            self.buffer(order, buffered);
        }
        for (id, mut set) in std::mem::take(&mut saved.spilled) {
            if let SetId::Entries(_) = id {
                set.shift(Base { rank: reader.base.last_serial, position: reader.base.position });
            }
            self.restore_set(slot, id, set)?;
        }
        self.settle_sets(slot);
        let mut repairs = saved.repairs.clone();
        for (_, savepoint) in &saved.savepoints {
            repairs.savepoints.insert((**savepoint.as_ref()?).clone());
        }
        repairs.owe_again();
        if repairs.debt.is_some() || repairs.catch_up.is_some() {
            self.indebted.insert(slot);
        }
        *self.queries[slot].repairs = repairs;
        Some(())
    }
}

fn disk_error(cause: impl ToString) -> SnapshotError {
    SnapshotError::Disk(cause.to_string())
}

impl Query {
    fn mark_checkpointed(&mut self) {
        self.difference = Difference::None;
        self.repairs.savepoints.checkpointed = self.repairs.savepoints.last_number;
    }
}

/// Version 2 of the state has the events that wait under LATENESS in a buffer of their query, after those of its operators.
/// Each entry has the event as its member, and the event's place as its value.
fn take_reorder_buffer(
    query: &Query,
    slot: usize,
    entries: &mut Vec<StoredEntry>,
) -> Option<Vec<(InputOrder, Buffered)>> {
    let program = &query.program;
    let reorder_buffer = program.throttle_buffer().unwrap_or(program.layout.buffers.len());
    let mut buffered = Vec::new();
    for StoredEntry { found, .. } in entries.extract_if(.., |entry| entry.buffer == reorder_buffer) {
        let event = found.members.first()?.event.clone();
        let place = found.first()[0].as_ref()?.integer()?.try_into().ok()?;
        // Results of one cause have one place.
        let stamp = Stamp::of_input(found.extent.last_time, place).then(Hop {
            query: 0,
            first: Firing::default(),
            number: 0,
            digest: found.members[0].position,
        });
        let nodes = program.entrances().map(|(node, ..)| node as u32).collect();
        buffered.push((
            InputOrder::new(stamp, query.serial),
            Buffered { event, place, cause: None, is_charged: true, slot, nodes },
        ));
    }
    for entry in entries.iter_mut().filter(|entry| entry.buffer > reorder_buffer) {
        entry.buffer -= 1;
    }
    Some(buffered)
}

/// The query must have been [regrouped](Query::regroup).
fn save_groups(query: &Query, groups: BTreeSet<KeyGroupId>, writer: &mut Writer) -> Vec<SavedGroup> {
    let stages = &query.program.results.stages;
    let save =
        |id| SavedGroup::write(id, &query.state.copy_group(id), query.windows.copy_group(stages, id), writer);
    groups.into_iter().map(save).collect()
}

fn save_all_groups(query: &Query, writer: &mut Writer) -> Vec<SavedGroup> {
    let save = |group: KeyGroup| SavedGroup::write(group.id, &group.entries, group.windows, writer);
    query.copy_all().into_iter().map(save).collect()
}
