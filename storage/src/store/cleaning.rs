//! Deletes what no one can read any more, and gives its room back.
//!
//! An event below its stream's start offset is first *swept*: its id is forgotten, and its bytes count as its file's waste. A file is written
//! anew once half of it is waste, and so is a segment's index. So the disk holds at most twice what is kept, and no more is written than is freed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bdpl_event::{Term, vocab};
use foldhash::HashMap;
use itertools::Itertools;

use super::{Store, state};
use crate::disk::{FileUse, Records, Waste};
use crate::error::Result;
use crate::index::{SealedSegment, key};
use crate::{Content, Entry, GraphChange, Position, Record};

/// The ids of so many events are forgotten at once.
const IDS_AT_ONCE: usize = 4096;
/// The file that grows is closed early only for this much waste.
const LEAST_WASTE: u64 = 1 << 20;
/// So many files may wait while their waste is growing, since it will soon cost less to write them anew.
const MOST_WAITING: usize = 2;

#[derive(Default)]
pub(super) struct Deletions {
    /// The number of backups under way. Nothing is deleted while there is one.
    pub holds: usize,
    /// The waste of each file that was worth writing anew at the last look.
    waiting: HashMap<Position, Waste>,
    /// For each segment of the index, how many events have been swept since its share of those was last counted.
    swept: BTreeMap<Position, u64>,
}

/// Keeps all records in the log until it is dropped. It is no lock, so a slow client makes no thread wait.
pub(super) struct DeletionHold<'a>(&'a Store);

impl Drop for DeletionHold<'_> {
    fn drop(&mut self) {
        self.0.deletions.lock().holds -= 1;
    }
}

/// For each stream, the position below which its events are gone.
struct Floors(HashMap<Term, Position>);

impl Floors {
    fn is_gone(&self, stream: &Term, position: Position) -> bool {
        self.0.get(stream).is_some_and(|floor| position < *floor)
    }

    fn touch(&self, entry: &Entry) -> bool {
        entry.streams().any(|(position, stream)| self.is_gone(stream, position))
    }

    /// An entry for each run of the events that are kept. A stub stays whole or goes whole.
    fn prune(&self, entry: Entry) -> Vec<Entry> {
        match &entry.content {
            Content::Events(_) if self.touch(&entry) => {
                let runs = entry
                    .events()
                    .chunk_by(|(position, logged)| self.is_gone(logged.event.stream(), *position));
                let as_entry = |run: Vec<(Position, _)>| Entry {
                    first: run[0].0,
                    arrival: entry.arrival,
                    content: Content::Events(
                        run.into_iter().map(|(_, logged)| Clone::clone(logged)).collect(),
                    ),
                };
                runs.into_iter()
                    .filter(|(is_gone, _)| !is_gone)
                    .map(|(_, run)| as_entry(run.collect()))
                    .collect()
            }
            Content::Offloaded(_)
                if entry.streams().all(|(position, stream)| self.is_gone(stream, position)) =>
            {
                Vec::new()
            }
            _ => vec![entry],
        }
    }
}

impl Store {
    pub(super) fn hold_deletions(&self) -> DeletionHold<'_> {
        self.deletions.lock().holds += 1;
        DeletionHold(self)
    }

    /// Does one round of deleting. All readers of the log must have come to `safe` for good, and those of each stream to `safe_for` it.
    pub fn sweep(&self, safe: Position, safe_for: impl Fn(&Term) -> Position) -> Result<()> {
        let Some(mut deletions) = self.deletions.try_lock().filter(|deletions| deletions.holds == 0) else {
            return Ok(());
        };
        // Each step is done even if another fails, since a full disk may fail one and be freed by the next.
        let swept = self.sweep_events(&mut deletions, safe_for);
        let floors =
            Floors(self.streams().into_iter().map(|(stream, state)| (stream, state.swept)).collect());
        let oldest_change = self.stream(&vocab::GRAPH_CHANGES).start_offset_at(safe + 1);
        let outcomes = [
            swept,
            self.clean_files(&mut deletions, &floors, safe),
            self.clean_segments(&mut deletions, &floors),
            self.statics().clean(&self.disk, oldest_change, |load| self.is_loading(load)),
            self.disk.compact(),
        ];
        outcomes.into_iter().collect()
    }

    fn sweep_events(&self, deletions: &mut Deletions, safe_for: impl Fn(&Term) -> Position) -> Result<()> {
        let archive = self.archive();
        let mut due = HashMap::default();
        for (stream, state) in
            self.streams().into_iter().filter(|(_, state)| state.swept < state.start_offset())
        {
            let deleted_elsewhere =
                archive.as_ref().map_or(Position::MAX, |archive| archive.deleted_below(&stream));
            let safe = safe_for(&stream);
            let positions = state.swept..state.start_offset_at(safe + 1).min(deleted_elsewhere);
            due.extend((!positions.is_empty()).then_some((stream, (positions, safe))));
        }
        let records = self.disk.records()?;
        let lists = due
            .iter()
            .map(|(stream, (positions, _))| self.postings(key::of_stream(stream), positions.clone()));
        let (mut done, mut ids) = (0, Vec::new());
        for position in lists.kmerge_by(|a, b| a.as_ref().ok() < b.as_ref().ok()) {
            let position = position?;
            if position <= done {
                continue;
            }
            let Some(record) = records.read(position, 0)?.pop() else { break };
            let entry = Entry::from_record(&record)?;
            if entry.first > position {
                done = entry.first - 1;
                continue;
            }
            done = record.last;
            let is_due = |stream: &Term, position| {
                due.get(stream).is_some_and(|(positions, _)| positions.contains(&position))
            };
            let (count, share) = share_of(&entry, is_due);
            records.add_waste(
                position,
                Waste { gone: (record.bytes.len() as f64 * share).round() as u64, replaced: 0 },
            );
            *deletions.swept.entry(self.segment_of(position)).or_default() += count;
            let events = entry.events().filter(|(position, logged)| is_due(logged.event.stream(), *position));
            ids.extend(events.map(|(position, logged)| (position, logged.event.id().clone())));
            if ids.len() >= IDS_AT_ONCE {
                self.forget_ids(std::mem::take(&mut ids).iter().map(|(position, id)| (*position, id)))?;
            }
        }
        if !ids.is_empty() {
            self.forget_ids(ids.iter().map(|(position, id)| (*position, id)))?;
        }
        self.disk.write(state::waste_writes(&records))?;
        // This is saved with the stream's next change. Until then, a restart only sweeps the same again.
        for (stream, (positions, safe)) in due {
            self.change_state(|state| {
                let Some(known) = state.streams.get_mut(&stream) else { return };
                known.swept = positions.end;
                let passed = known.start_offsets.partition_point(|start_offset| start_offset.0 <= safe);
                known.start_offsets.drain(..passed.saturating_sub(1));
            });
        }
        Ok(())
    }

    /// The first position of the index's segment.
    fn segment_of(&self, position: Position) -> Position {
        let state = self.state();
        let segment = state.sealed.get(state.sealed.partition_point(|segment| segment.end <= position));
        segment.map_or(state.open.first, |segment| segment.first)
    }

    fn clean_files(&self, deletions: &mut Deletions, floors: &Floors, safe: Position) -> Result<()> {
        let records = self.disk.records()?;
        // When room is short, it is worth more writing.
        let is_short = self.check_space(true, self.reserve()? as usize / 2).is_err();
        let least_share = if is_short { 16 } else { 2 };
        let removable = |file: &FileUse| match file.positions.end <= safe + 1 || file.is_growing() {
            true => file.waste,
            false => Waste { replaced: 0, ..file.waste },
        };
        let bytes = |waste: Waste| waste.gone + waste.replaced;
        let mut files = records.wasteful()?;
        files.retain(|file| {
            let least = if file.is_growing() { LEAST_WASTE } else { 1 };
            bytes(removable(file)) >= least.max(file.content_bytes / least_share)
        });
        // Those that need the least room come first.
        files.sort_by_key(|file| {
            (file.content_bytes.saturating_sub(bytes(removable(file))), Reverse(file.content_bytes))
        });
        let before = std::mem::take(&mut deletions.waiting);
        for file in files {
            let (waste, start) = (removable(&file), file.positions.start);
            let is_nearly_all = bytes(waste) >= file.content_bytes - file.content_bytes / 16;
            let has_grown = before.get(&start).is_some_and(|earlier| earlier.gone < waste.gone);
            let is_large = file.content_bytes > 8 * LEAST_WASTE;
            if !is_short
                && !is_nearly_all
                && is_large
                && (has_grown || !before.contains_key(&start))
                && deletions.waiting.len() < MOST_WAITING
            {
                deletions.waiting.insert(start, waste);
                continue;
            }
            if file.is_growing() {
                self.roll(&records)?;
            }
            // What the records add up to must not need them again.
            self.disk.sync()?;
            let is_passed = file.positions.end.min(self.end() + 1) <= safe + 1;
            records.rewrite(start..start + 1, &mut |record| self.what_stays(record, floors, safe))?;
            records.remove_waste(start, if is_passed { waste } else { Waste { replaced: 0, ..waste } });
        }
        while !is_short && records.merge_small()? {}
        self.disk.write(state::waste_writes(&records))
    }

    /// A failure leaves the last file in doubt.
    pub(super) fn roll(&self, records: &Records) -> Result<()> {
        let _standing_still = self.applying.lock();
        match self.failure.lock().clone() {
            Some(failure) => return Err(failure),
            None => self.disk.check_open()?,
        }
        records.roll().inspect_err(|error| self.fail(error))
    }

    /// The last record always stays, since it tells where the log ends.
    fn what_stays(&self, record: Record, floors: &Floors, safe: Position) -> Result<Vec<Record>> {
        let entry = Entry::from_record(&record)?;
        let is_passed = record.last <= safe;
        let entries = match &entry.content {
            _ if record.last >= self.end() => return Ok(vec![record]),
            Content::Events(_) | Content::Offloaded(_) if floors.touch(&entry) => floors.prune(entry),
            _ if is_passed && self.is_replaced(&entry, safe) => Vec::new(),
            // Whoever goes over the log again must still see that the static data has changed here.
            Content::Graphs(_) => vec![Entry { content: Content::Graphs(GraphChange::default()), ..entry }],
            _ => return Ok(vec![record]),
        };
        Ok(entries.iter().map(|entry| entry.to_record(&entry.content.pack())).collect())
    }

    /// A removal stays, or building the summary anew could bring back what it removed.
    fn is_replaced(&self, entry: &Entry, safe: Position) -> bool {
        match &entry.content {
            Content::Catalog { key, value: Some(_) } => {
                self.catalog_entry(key).is_none_or(|current| current.0 != entry.first)
            }
            Content::StartOffset { stream, .. } => self
                .stream(stream)
                .start_offsets
                .iter()
                .any(|start_offset| (entry.first + 1..=safe).contains(&start_offset.0)),
            Content::Graphs(_) | Content::Loaded(_) => entry.first < self.statics().oldest_version(),
            Content::Tick(_) | Content::Staged(_) => true,
            _ => false,
        }
    }

    fn clean_segments(&self, deletions: &mut Deletions, floors: &Floors) -> Result<()> {
        let by_key: HashMap<u64, Position> =
            floors.0.iter().map(|(stream, floor)| (key::of_stream(stream), *floor)).collect();
        let mut sealed = self.written_segments()?;
        // The last one tells where the open segment begins.
        let last = sealed.pop();
        let mut half_gone = BTreeSet::new();
        for segment in sealed.iter().chain(&last) {
            let is_all_gone = segment
                .extents
                .iter()
                .all(|(key, extent)| by_key.get(key).is_some_and(|floor| extent.last < *floor));
            let swept = deletions.swept.get(&segment.first).copied().unwrap_or(0);
            if is_all_gone && last.as_ref().is_some_and(|last| last.first != segment.first) {
                self.change_state(|state| state.sealed.retain(|other| !Arc::ptr_eq(other, segment)));
                segment.delete(&self.disk)?;
                deletions.swept.remove(&segment.first);
            } else if swept > (segment.end - segment.first) / 16 {
                half_gone.extend(self.is_half_gone(segment, &by_key)?.then_some(segment.first));
                deletions.swept.remove(&segment.first);
            }
        }
        drop((sealed, last));
        half_gone.into_iter().try_for_each(|first| self.index_anew(first, |entry| floors.prune(entry)))
    }

    /// A segment whose streams are all being deleted will soon go whole.
    fn is_half_gone(&self, segment: &SealedSegment, floors: &HashMap<u64, Position>) -> Result<bool> {
        let (mut all, mut gone, mut is_going) = (0, 0, true);
        for (key, extent) in &segment.extents {
            let floor = floors.get(key).copied().unwrap_or(0);
            all += self.look_up(segment, *key, 0..Position::MAX, 0)?.0;
            gone += self.look_up(segment, *key, 0..floor, 0)?.0;
            is_going &= (segment.first..=extent.last).contains(&floor);
        }
        Ok(2 * gone > all && !is_going)
    }
}

/// How many of an entry's events pass the test, and their share of its size.
fn share_of(entry: &Entry, test: impl Fn(&Term, Position) -> bool) -> (u64, f64) {
    let (mut count, mut part, mut whole) = (0, 0, 0);
    for (number, (position, stream)) in entry.streams().enumerate() {
        let size =
            if let Content::Events(events) = &entry.content { events[number].event.text_len() } else { 1 };
        whole += size;
        if test(stream, position) {
            count += 1;
            part += size;
        }
    }
    (count, part as f64 / whole.max(1) as f64)
}
