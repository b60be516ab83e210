//! What the log adds up to. It is kept in memory, and enough of it on disk that a restart reads only the log's end.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bdpl_event::{Digest, Term, Time, Watermark, Watermarks, prefetch_events};
use fjall::Slice;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use super::{CatalogChange, HOLDS, StoreOptions};
use crate::batch::survey;
use crate::disk::{Disk, Records, Table, Waste, Writes, position_in};
use crate::entry::{Head, encode};
use crate::error::{Result, StoreError};
use crate::index::Identity;
use crate::index::{OpenSegment, RecordPostings, SealedSegment};
use crate::statics::Statics;
use crate::{Content, Counters, Entry, Position, Vocabulary};

pub(super) struct State {
    pub end: Position,
    pub last_arrival: Time,
    pub catalog: BTreeMap<String, CatalogValue>,
    /// How many keys of the catalog begin with each of the [`counted_prefixes`].
    pub catalog_counts: HashMap<String, usize>,
    pub streams: HashMap<Term, StreamState>,
    pub watermarks: Watermarks,
    /// Whether a publisher has ever sent a retraction, which may then come before its event.
    pub has_sent_retractions: bool,
    pub vocabularies: HashMap<Term, Vocabulary>,
    pub sealed: Vec<Arc<SealedSegment>>,
    pub open: OpenSegment,
    pub statics: Arc<Statics>,
    /// The last entries, so that those who keep up share their events and read nothing.
    pub tail: VecDeque<Arc<Entry>>,
    tail_bytes: usize,
    segment_positions: u32,
}

/// With the position that set it.
type CatalogValue = (Position, Arc<[u8]>);

/// A key up to its first `/`, which is its table, and up to its second.
fn counted_prefixes(key: &str) -> impl Iterator<Item = &str> {
    key.match_indices('/').take(2).map(|(at, _)| &key[..=at])
}

const TAIL_BYTES: usize = 16 << 20;
/// About what a catalog entry's record has beside its key and its value.
const HEAD_BYTES: usize = 14;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct StreamState {
    pub kept: Counters,
    /// The position of its last event.
    pub last: Position,
    /// The least and the greatest time since it was last empty.
    times: Option<[i128; 2]>,
    /// Each start offset, after the position that set it. Those that no reader can need any more are forgotten.
    pub(super) start_offsets: Vec<(Position, Position)>,
    /// Below this, its events have been deleted from the disk.
    pub(super) swept: Position,
    /// Since format 2, this is stored after the rest.
    #[serde(skip)]
    pub(super) more: MoreState,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct MoreState {
    lost: Option<Time>,
    expired: Option<Time>,
    /// The positions of its first and its last retraction.
    pub retractions: Option<[Position; 2]>,
    pub has_sent_retractions: bool,
}

impl StreamState {
    /// Its events below this position are gone.
    pub fn start_offset(&self) -> Position {
        self.start_offset_at(Position::MAX)
    }

    pub fn start_offset_at(&self, position: Position) -> Position {
        self.start_offsets[..self.start_offsets.partition_point(|start_offset| start_offset.0 < position)]
            .last()
            .map_or(0, |start_offset| start_offset.1)
    }

    /// The greatest time among its events that are gone.
    pub fn lost(&self) -> Option<Time> {
        self.more.lost
    }

    /// The same for those that retention has taken, and not a user who deleted the stream.
    pub fn expired(&self) -> Option<Time> {
        self.more.expired
    }

    pub fn times(&self) -> Option<[Time; 2]> {
        self.times.map(|times| times.map(Time))
    }
}

/// What a key of the summary begins with.
const APPLIED: u8 = 0;
const CATALOG: u8 = 1;
const STREAM: u8 = 2;
/// Of format 1: a position at which the static data changes.
const GRAPHS: u8 = 3;
const NAME: u8 = 4;
/// Of a replica.
pub(super) const APPLIED_INDEX: u8 = 5;
const WASTE: u8 = 6;

/// A name may be longer than a key can be.
fn summary_key(sort: u8, name: &str) -> Slice {
    [&[sort][..], &Digest::new().bytes(name.as_bytes()).finish().to_be_bytes()].concat().into()
}

/// Of a class or a property that a stream has carried.
fn name_key(stream: &Term, name: &Term, is_class: bool) -> Slice {
    summary_key(NAME, &format!("{stream}{name}{is_class}"))
}

/// What applying entries leaves to be written.
#[derive(Default)]
pub(super) struct Changes {
    writes: Writes,
    streams: HashSet<Term>,
    names: HashMap<Slice, Option<Slice>>,
    /// The records that later ones have made needless, with their sizes.
    replaced: Vec<(Position, usize)>,
}

impl Changes {
    pub fn count_waste(&mut self, disk: &Disk) -> Result<()> {
        let records = disk.records()?;
        for (position, bytes) in self.replaced.drain(..) {
            records.add_waste(position, Waste { gone: 0, replaced: bytes as u64 });
        }
        Ok(())
    }
}

/// What saves the waste of the log's files.
pub(super) fn waste_writes(records: &Records) -> Writes {
    let write = |(start, waste): (Position, Option<Waste>)| {
        (
            Table::Summary,
            [&[WASTE][..], &start.to_be_bytes()].concat().into(),
            waste.map(|waste| encode(&waste).into()),
        )
    };
    records.take_unsaved_waste().into_iter().map(write).collect()
}

impl State {
    pub fn recover(disk: &Disk, options: &StoreOptions) -> Result<Self> {
        let mut state = Self::load(disk, options)?;
        let (applied, mut changes) = (state.end, Changes::default());
        state.open = OpenSegment::new(state.sealed.last().map_or(1, |segment| segment.end));
        loop {
            let records = disk.read(state.open.end, 4 << 20)?;
            if records.is_empty() {
                break;
            }
            for record in records {
                let entry = Arc::new(Entry::from_record(&record)?);
                let (postings, identities) = survey(&entry.content, None);
                if state.is_full_before(entry.first) {
                    let written = state.begin_segment(entry.first).write(disk)?;
                    written.into_iter().for_each(|written| state.replace_last_segment(written));
                }
                if record.last > applied {
                    state.statics.catch_up(disk, &entry)?;
                    state.observe(entry.arrival, std::iter::once(&*entry));
                    state.count(&entry, record.bytes.len(), &mut changes);
                }
                state.index(entry.clone(), &postings, &identities, record.bytes.len());
                for ((position, logged), identity) in entry.events().zip(&identities) {
                    if state.streams.get(logged.event.stream()).is_some_and(|stream| position < stream.swept)
                    {
                        state.open.ids.remove(&identity.id, position);
                    }
                }
            }
            changes.count_waste(disk)?;
            disk.write(state.writes(&mut changes))?;
        }
        if state.end >= state.open.end {
            return Err(StoreError::Damaged(format!(
                "the log ends at position {}, but its index at {applied}",
                state.open.end - 1
            )));
        }
        Ok(state)
    }

    fn load(disk: &Disk, options: &StoreOptions) -> Result<Self> {
        let mut state = Self {
            end: 0,
            last_arrival: Time::default(),
            catalog: BTreeMap::new(),
            catalog_counts: HashMap::default(),
            streams: HashMap::default(),
            watermarks: Watermarks::default(),
            has_sent_retractions: false,
            vocabularies: HashMap::default(),
            sealed: SealedSegment::load_all(disk, Table::Segments)?.into_iter().map(Arc::new).collect(),
            open: OpenSegment::default(),
            statics: Arc::new(Statics::load(disk, options.static_bytes)?),
            tail: VecDeque::new(),
            tail_bytes: 0,
            segment_positions: options.segment_positions,
        };
        let records = disk.records()?;
        let mut graph_changes = Vec::new();
        let mut of_format_1 = Vec::new();
        disk.each(Table::Summary, &[], |key, value| {
            match key.first() {
                Some(&APPLIED) => (state.end, state.last_arrival.0) = postcard::from_bytes(value)?,
                Some(&CATALOG) => {
                    let (key, position, value): (String, _, &[u8]) = postcard::from_bytes(value)?;
                    state.set_in_catalog(&key, Some((position, value.into())));
                }
                Some(&STREAM) => {
                    let ((iri, mut stream), rest): ((_, StreamState), _) = postcard::take_from_bytes(value)?;
                    if rest.is_empty() {
                        of_format_1.push(Term::iri(iri));
                    } else {
                        let watermark: Option<Watermark>;
                        (stream.more, watermark) = postcard::from_bytes(rest)?;
                        state.watermarks.0.extend(watermark.map(|watermark| (Term::iri(iri), watermark)));
                        state.has_sent_retractions |= stream.more.has_sent_retractions;
                    }
                    state.streams.insert(Term::iri(iri), stream);
                }
                Some(&NAME) => {
                    let (stream, name, is_class) = postcard::from_bytes(value)?;
                    state.vocabularies.entry(Term::iri(stream)).or_default().add(&Term::iri(name), is_class);
                }
                Some(&WASTE) => records.load_waste(position_in(key)?, postcard::from_bytes(value)?),
                Some(&GRAPHS) => graph_changes.push(position_in(key)?),
                _ => {}
            }
            Ok(())
        })?;
        // A stream's line is not written again when only a hold changes.
        for watermark in state.watermarks.0.values_mut() {
            watermark.sources_behind.clear();
        }
        for (key, (position, value)) in &state.catalog {
            let change = CatalogChange { position: *position, key, value: Some(value) };
            if let Some(((source, stream), time)) = HOLDS.read(&change)? {
                state.watermarks.hold_for(&stream, source, time);
            }
        }
        for stream in of_format_1 {
            if let Some(stream) = state.streams.get_mut(&stream) {
                stream.more.lost = lost_in_format_1(disk, stream)?;
            }
        }
        for position in graph_changes {
            let missing =
                || StoreError::Damaged(format!("the static data at position {position} is missing"));
            let record =
                disk.read(position, 0)?.pop().filter(|record| record.last == position).ok_or_else(missing)?;
            state.statics.catch_up(disk, &Entry::from_record(&record)?)?;
            records.add_waste(position, Waste { gone: 0, replaced: record.bytes.len() as u64 });
            disk.write(vec![(
                Table::Summary,
                [&[GRAPHS][..], &position.to_be_bytes()].concat().into(),
                None,
            )])?;
        }
        Ok(state)
    }

    /// Moves the watermarks by the entries that have arrived together.
    pub fn observe<'a>(&mut self, arrival: Time, entries: impl Iterator<Item = &'a Entry>) {
        let events = entries
            .flat_map(Entry::events)
            .map(|(_, logged)| logged)
            .filter(|logged| logged.moves_watermark());
        self.watermarks.observe(arrival, events.map(|logged| (&logged.event, logged.is_named_only)));
    }

    /// Adds a new entry to the summary.
    pub fn count(&mut self, entry: &Entry, bytes: usize, changes: &mut Changes) {
        (self.end, self.last_arrival) = (entry.last(), entry.arrival);
        prefetch_events(entry.events().map(|(_, logged)| &logged.event));
        for (stream, run) in &entry.events().chunk_by(|(_, logged)| logged.event.stream()) {
            let stream = self.stream_mut(stream, changes);
            for (position, logged) in run {
                let (time, bytes) = (logged.event.time().0, logged.event.text_len() as u64);
                stream.kept = Counters { events: stream.kept.events + 1, bytes: stream.kept.bytes + bytes };
                stream.times = Some(
                    stream.times.map_or([time; 2], |[least, greatest]| [least.min(time), greatest.max(time)]),
                );
                stream.last = position;
                if logged.is_retraction {
                    stream.more.retractions =
                        Some([stream.more.retractions.map_or(position, |[first, _]| first), position]);
                    stream.more.has_sent_retractions |= logged.derivation.is_none();
                }
            }
            self.has_sent_retractions |= stream.more.has_sent_retractions;
        }
        self.learn_names(entry, changes);
        match &entry.content {
            Content::Catalog { key, value } => {
                let old =
                    self.set_in_catalog(key, value.as_ref().map(|value| (entry.first, value[..].into())));
                changes
                    .replaced
                    .extend(old.map(|(position, value)| (position, HEAD_BYTES + key.len() + value.len())));
                let line = value.as_ref().map(|value| encode(&(key, entry.first, &value[..])).into());
                changes.writes.push((Table::Summary, summary_key(CATALOG, key), line));
                let change = CatalogChange { position: entry.first, key, value: value.as_deref() };
                if let Ok(Some(((source, stream), time))) = HOLDS.read(&change) {
                    self.watermarks.hold_for(&stream, source, time);
                }
            }
            Content::Graphs(_) | Content::Staged(_) | Content::Tick(_) => {
                changes.replaced.push((entry.first, bytes))
            }
            Content::StartOffset { stream, below, kept, lost } => {
                if lost.is_none()
                    && kept.events == 0
                    && let Some(old) = self.watermarks.0.remove(stream)
                {
                    for (source, time) in old.sources_behind {
                        self.watermarks.hold_for(stream, source, Some(time));
                    }
                }
                let stream = self.stream_mut(stream, changes);
                let all = stream.times().map(|[_, greatest]| greatest.min(entry.arrival));
                stream.more.lost = stream.more.lost.max(lost.or(all));
                stream.more.expired = lost.and_then(|lost| stream.more.expired.max(Some(lost)));
                changes.replaced.extend(stream.start_offsets.last().map(|(position, _)| (*position, bytes)));
                stream.start_offsets.push((entry.first, *below));
                // A backup may have the start offset without the events below it.
                stream.last = stream.last.max(below.saturating_sub(1));
                (stream.kept, stream.times) = (*kept, stream.times.filter(|_| kept.events > 0));
            }
            Content::Offloaded(_) => {
                for (position, stream) in entry.streams() {
                    let stream = self.stream_mut(stream, changes);
                    (stream.kept.events, stream.last) = (stream.kept.events + 1, position);
                }
            }
            Content::Events(_) | Content::Loaded(_) => {}
        }
    }

    /// Gives what it replaces.
    fn set_in_catalog(&mut self, key: &str, new: Option<CatalogValue>) -> Option<CatalogValue> {
        let is_there = new.is_some();
        let old = match new {
            Some(new) => self.catalog.insert(key.to_owned(), new),
            None => self.catalog.remove(key),
        };
        for prefix in counted_prefixes(key).filter(|_| is_there != old.is_some()) {
            let count = self.catalog_counts.entry(prefix.to_owned()).or_default();
            *count = if is_there { *count + 1 } else { *count - 1 };
            if *count == 0 {
                self.catalog_counts.remove(prefix);
            }
        }
        old
    }

    fn learn_names(&mut self, entry: &Entry, changes: &mut Changes) {
        match &entry.content {
            Content::Events(events) => {
                for run in events.chunk_by(|a, b| a.event.stream() == b.event.stream()) {
                    let stream = run[0].event.stream();
                    let vocabulary = self.vocabularies.entry(stream.clone()).or_default();
                    for logged in run {
                        vocabulary.learn(&logged.event, |name, is_class| {
                            let line = encode(&(stream.text(), name.text(), is_class));
                            changes.names.insert(name_key(stream, name, is_class), Some(line.into()));
                        });
                    }
                }
            }
            Content::StartOffset { stream, kept, .. } if kept.events == 0 => {
                let vocabulary = self.vocabularies.remove(stream).unwrap_or_default();
                for is_class in [false, true] {
                    changes.names.extend(
                        vocabulary
                            .names(is_class)
                            .iter()
                            .map(|name| (name_key(stream, name, is_class), None)),
                    );
                }
            }
            _ => {}
        }
    }

    pub fn is_in_use(&self, stream: &Term) -> bool {
        self.streams.get(stream).is_some_and(|known| known.kept.events > 0)
    }

    /// Those that count against the limit.
    pub fn streams_in_use(&self) -> usize {
        self.streams
            .iter()
            .filter(|(stream, known)| known.kept.events > 0 && **stream != *bdpl_event::vocab::AUDIT)
            .count()
    }

    /// Whether the open segment has no room for an entry at `next`.
    pub fn is_full_before(&self, next: Position) -> bool {
        self.open.is_full() || next - self.open.first > self.segment_positions.into()
    }

    /// Gives the segment that was open, which has yet to be written.
    pub fn begin_segment(&mut self, first: Position) -> &SealedSegment {
        let full = std::mem::replace(&mut self.open, OpenSegment::new(first));
        self.sealed.push_mut(Arc::new(SealedSegment::in_memory(Table::Segments, full, first)))
    }

    pub fn replace_last_segment(&mut self, written: SealedSegment) {
        self.sealed.pop();
        self.sealed.push(Arc::new(written));
    }

    /// Adds an entry to the open segment and the tail.
    pub fn index(
        &mut self,
        entry: Arc<Entry>,
        postings: &RecordPostings,
        identities: &[Identity],
        bytes: usize,
    ) {
        self.open.add(&entry, postings, identities, bytes);
        self.tail_bytes += footprint(&entry);
        self.tail.push_back(entry);
        while let Some(oldest) = self.tail.pop_front_if(|_| self.tail_bytes > TAIL_BYTES) {
            // It left the cache long ago, and is about to be freed.
            prefetch_events(oldest.events().map(|(_, logged)| &logged.event));
            self.tail_bytes -= footprint(&oldest);
        }
    }

    fn stream_mut(&mut self, stream: &Term, changes: &mut Changes) -> &mut StreamState {
        changes.streams.insert(stream.clone());
        self.streams.entry(stream.clone()).or_default()
    }

    pub fn writes(&self, changes: &mut Changes) -> Writes {
        let mut writes = std::mem::take(&mut changes.writes);
        writes.extend(changes.names.drain().map(|(key, line)| (Table::Summary, key, line)));
        for stream in changes.streams.drain() {
            let state = &self.streams[&stream];
            let line = encode(&(stream.text(), state, state.more, self.watermarks.0.get(&stream)));
            writes.push((Table::Summary, summary_key(STREAM, stream.text()), Some(line.into())));
        }
        writes.push((
            Table::Summary,
            [APPLIED].into(),
            Some(encode(&(self.end, self.last_arrival.0)).into()),
        ));
        writes
    }
}

/// Format 1 does not tell the times of what retention has taken, but that had arrived before the first event that is kept.
fn lost_in_format_1(disk: &Disk, stream: &StreamState) -> Result<Option<Time>> {
    if stream.start_offset() == 0 {
        return Ok(None);
    }
    let first_kept = disk.read(stream.start_offset(), 0)?.pop();
    let arrival =
        first_kept.map(|record| Head::of(&record).map(|(head, _)| Time(head.arrival))).transpose()?;
    Ok(arrival.into_iter().chain(stream.times().map(|[_, greatest]| greatest)).min())
}

fn footprint(entry: &Entry) -> usize {
    200 + match &entry.content {
        Content::Events(events) => events.iter().map(|logged| logged.event.footprint()).sum(),
        Content::Catalog { key, value } => key.len() + value.as_ref().map_or(0, Vec::len),
        Content::Graphs(change) => {
            change.added.iter().chain(&change.removed).map(|quad| 100 + quad.triple.text_len()).sum()
        }
        Content::Staged(staged) => staged.added.len() + 16 * staged.removed.len(),
        Content::Loaded(loaded) => 100 * loaded.graphs.len(),
        Content::StartOffset { .. } | Content::Tick(_) | Content::Offloaded(_) => 0,
    }
}

/// Drops all that follows from the log, and sees to it that no position that was lost is given again.
pub(super) fn start_over(disk: &Disk) -> Result<()> {
    [Table::Summary, Table::Segments, Table::Ids].into_iter().try_for_each(|table| disk.clear(table))?;
    let acknowledged = disk.acknowledged()?.max(Statics::applied_on(disk)?);
    if acknowledged > 0 && disk.read(acknowledged, 0)?.is_empty() {
        let entry =
            Entry { first: acknowledged, arrival: bdpl_tasks::now(), content: Content::Tick(Time::NEVER) };
        disk.append(&[entry.to_record(&[])])?;
    }
    Ok(())
}
