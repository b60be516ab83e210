//! What the log adds up to. It is kept in memory, and enough of it on disk that a restart reads only the log's end.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bdpl_event::{Digest, Term, Time, Watermark, Watermarks, prefetch_events};
use fjall::Slice;
use foldhash::{HashMap, HashSet};
use itertools::Itertools;
use serde::{Deserialize, Serialize};

use crate::batch::survey;
use crate::disk::{Disk, Table, Writes, position_in};
use crate::entry::{Head, encode};
use crate::error::{Result, StoreError};
use crate::index::Identity;
use crate::index::{OpenSegment, RecordPostings, SealedSegment};
use crate::statics::Statics;
use crate::{Content, Counters, Entry, Position, Vocabulary};

#[derive(Default)]
pub(super) struct State {
    pub end: Position,
    pub last_arrival: Time,
    pub catalog: BTreeMap<String, (Position, Arc<[u8]>)>,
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
    /// Below this, replaced catalog entries have been looked for.
    pub tidied: Position,
}

const TAIL_BYTES: usize = 16 << 20;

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
const GRAPHS: u8 = 3;
const NAME: u8 = 4;
/// Of a replica: how far it has come in the journal.
pub(super) const APPLIED_INDEX: u8 = 5;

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
}

impl State {
    pub fn recover(disk: &Disk, segment_positions: u32) -> Result<Self> {
        let mut state = Self { segment_positions, ..Self::load(disk)? };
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
                    state.observe(entry.arrival, std::iter::once(&*entry));
                    state.count(&entry, &mut changes);
                }
                state.index(entry, &postings, &identities, record.bytes.len());
            }
            disk.write(state.writes(std::mem::take(&mut changes)))?;
        }
        if state.end >= state.open.end {
            return Err(StoreError::Damaged(format!(
                "the log ends at position {}, but its index at {applied}",
                state.open.end - 1
            )));
        }
        Ok(state)
    }

    fn load(disk: &Disk) -> Result<Self> {
        let mut state = Self {
            sealed: SealedSegment::load_all(disk)?.into_iter().map(Arc::new).collect(),
            ..Self::default()
        };
        let mut graph_changes = Vec::new();
        let mut of_format_1 = Vec::new();
        disk.each(Table::Summary, &[], |key, value| {
            match key.first() {
                Some(&APPLIED) => (state.end, state.last_arrival.0) = postcard::from_bytes(value)?,
                Some(&CATALOG) => {
                    let (key, position, value): (String, _, &[u8]) = postcard::from_bytes(value)?;
                    state.catalog.insert(key, (position, value.into()));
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
                Some(&APPLIED_INDEX) => {}
                _ => graph_changes.push(position_in(key)?),
            }
            Ok(())
        })?;
        for stream in of_format_1 {
            if let Some(stream) = state.streams.get_mut(&stream) {
                stream.more.lost = lost_in_format_1(disk, stream)?;
            }
        }
        for position in graph_changes {
            match disk.read(position, 0)?.first().map(Entry::from_record).transpose()? {
                Some(Entry { first, content: Content::Graphs(change), .. }) if first == position => {
                    state.statics.apply(&change, position)
                }
                _ => {
                    return Err(StoreError::Damaged(format!(
                        "the static data at position {position} is missing"
                    )));
                }
            }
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
    pub fn count(&mut self, entry: &Entry, changes: &mut Changes) {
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
                match value {
                    Some(value) => self.catalog.insert(key.clone(), (entry.first, value[..].into())),
                    None => self.catalog.remove(key),
                };
                let line = value.as_ref().map(|value| encode(&(key, entry.first, &value[..])).into());
                changes.writes.push((Table::Summary, summary_key(CATALOG, key), line));
            }
            Content::Graphs(change) => {
                self.statics.apply(change, entry.first);
                let key = [&[GRAPHS][..], &entry.first.to_be_bytes()].concat();
                changes.writes.push((Table::Summary, key.into(), Some(Slice::empty())));
            }
            Content::StartOffset { stream, below, kept, lost } => {
                if lost.is_none() && kept.events == 0 {
                    self.watermarks.0.remove(stream);
                }
                let stream = self.stream_mut(stream, changes);
                let all = stream.times().map(|[_, greatest]| greatest.min(entry.arrival));
                stream.more.lost = stream.more.lost.max(lost.or(all));
                stream.more.expired = lost.and_then(|lost| stream.more.expired.max(Some(lost)));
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
            Content::Events(_) | Content::Tick(_) => {}
        }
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

    /// Whether the open segment has no room for an entry at `next`.
    pub fn is_full_before(&self, next: Position) -> bool {
        self.open.is_full() || next - self.open.first > self.segment_positions.into()
    }

    /// Gives the segment that was open, which has yet to be written.
    pub fn begin_segment(&mut self, first: Position) -> &SealedSegment {
        let full = std::mem::replace(&mut self.open, OpenSegment::new(first));
        self.sealed.push_mut(Arc::new(SealedSegment::in_memory(full, first)))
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

    pub fn writes(&self, Changes { mut writes, streams, names }: Changes) -> Writes {
        writes.extend(names.into_iter().map(|(key, line)| (Table::Summary, key, line)));
        for stream in streams {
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
        Content::Graphs(change) => 32 * (change.added.len() + change.removed.len()),
        Content::StartOffset { .. } | Content::Tick(_) | Content::Offloaded(_) => 0,
    }
}

/// Drops all that follows from the log, and sees to it that no position that was lost is given again.
pub(super) fn start_over(disk: &Disk) -> Result<()> {
    [Table::Summary, Table::Segments, Table::Ids].into_iter().try_for_each(|table| disk.clear(table))?;
    let acknowledged = disk.acknowledged()?;
    if acknowledged > 0 && disk.read(acknowledged, 0)?.is_empty() {
        let entry =
            Entry { first: acknowledged, arrival: bdpl_tasks::now(), content: Content::Tick(Time::NEVER) };
        disk.append(&[entry.to_record(&[])])?;
    }
    Ok(())
}
