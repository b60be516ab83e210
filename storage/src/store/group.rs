//! Decides on write batches in turn. What it decides follows from the log and the write batches alone, so that every node of a cluster comes to the same.

use std::sync::Arc;

use bdpl_event::{Term, Time};
use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use super::Store;
use super::state::Changes;
use crate::batch::{NameCheck, Part};
use crate::error::{Result, StoreError};
use crate::index::IdLine;
use crate::index::{IdKey, Identity, id_key};
use crate::{Condition, Content, Counters, Entry, Logged, Position, Receipt, Record, WriteBatch};

/// The clock and the limits of the node that proposes.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct GroupTerms {
    arrival: Time,
    streams: usize,
    /// Only a group of format 1 has a limit here.
    static_bytes: usize,
}

impl GroupTerms {
    pub fn now(store: &Store) -> Self {
        Self { arrival: bdpl_tasks::now(), streams: store.options.streams, static_bytes: usize::MAX }
    }
}

/// What has been accepted for one sync.
pub(super) struct Group<'a> {
    store: &'a Store,
    end: Position,
    terms: GroupTerms,
    /// Each with its first position.
    parts: Vec<(Position, Part)>,
    /// Each with its stream.
    ids: HashMap<IdKey, SmallVec<[(IdLine, Term); 1]>>,
    /// Those that are new.
    streams: HashSet<Term>,
    /// The static graphs that have been added to.
    graphs: HashSet<Term>,
}

/// The [`NameCheck`]s of one write batch.
#[derive(Default)]
struct NameChecks {
    graphs: HashSet<Term>,
    graphs_after: Option<Position>,
    events_after: Option<Position>,
}

/// What the log has with an event's id.
enum Namesake {
    None,
    Same(Position),
    Other,
}

impl<'a> Group<'a> {
    pub fn new(store: &'a Store, terms: GroupTerms) -> Self {
        // Readers tell the events that have arrived together by their arrival.
        let terms =
            GroupTerms { arrival: terms.arrival.max(Time(store.state().last_arrival.0 + 1)), ..terms };
        Self {
            store,
            end: store.end(),
            terms,
            parts: Vec::new(),
            ids: HashMap::default(),
            streams: HashSet::default(),
            graphs: HashSet::default(),
        }
    }

    /// With what this group has accepted so far. It is 0 for a catalog entry that is not there.
    fn catalog_position(&self, wanted: &str) -> Position {
        let in_group = self.parts.iter().rev().find_map(|(first, part)| match &part.content {
            Content::Catalog { key, value } if key == wanted => Some(value.as_ref().map_or(0, |_| *first)),
            _ => None,
        });
        in_group.unwrap_or_else(|| self.store.catalog_entry(wanted).map_or(0, |entry| entry.0))
    }

    pub fn decide(&mut self, mut batch: WriteBatch) -> Result<Receipt> {
        let mut checks = NameChecks::default();
        for condition in &batch.conditions {
            match condition {
                Condition::Name(NameCheck::Graph(name)) => _ = checks.graphs.insert(Term::iri(name)),
                Condition::Name(NameCheck::GraphsAfter(position)) => checks.graphs_after = Some(*position),
                Condition::Name(NameCheck::EventsAfter(position)) => checks.events_after = Some(*position),
                Condition::StartOffset(stream, start_offset)
                    if self.store.stream(&Term::iri(stream)).start_offset() == *start_offset => {}
                Condition::CatalogEntry(key, position) if self.catalog_position(key) == *position => {}
                Condition::StartOffset(..) | Condition::CatalogEntry(..) => return Err(StoreError::Unmet),
            }
        }
        let parts = std::mem::take(&mut batch.parts);
        let before = (self.end, self.parts.len(), self.streams.clone());
        let mut receipt = Receipt::default();
        if let Err(error) =
            parts.into_iter().try_for_each(|part| self.add(part, &batch, &checks, &mut receipt))
        {
            self.parts.truncate(before.1);
            self.ids.values_mut().for_each(|lines| lines.retain(|(line, _)| line.position <= before.0));
            (self.end, _, self.streams) = before;
            return Err(error);
        }
        for (_, part) in &self.parts[before.1..] {
            self.graphs.extend(part.content.graphs_added_to().cloned());
        }
        if self.end > before.0 || receipt.duplicates == 0 {
            receipt.position = self.end;
        }
        Ok(receipt)
    }

    fn add(
        &mut self,
        mut part: Part,
        batch: &WriteBatch,
        checks: &NameChecks,
        receipt: &mut Receipt,
    ) -> Result<()> {
        let options = self.terms;
        match &mut part.content {
            Content::Events(events) => {
                self.store.state().open.ids.prefetch(part.identities.iter().map(|identity| &identity.id));
                let (mut is_new, mut count, mut has_twins) = (Vec::with_capacity(events.len()), 0, false);
                for (logged, identity) in events.iter_mut().zip(&part.identities) {
                    let namesake = self.namesake(logged, identity, batch)?;
                    is_new.push(!matches!(namesake, Namesake::Same(_)));
                    if let Namesake::Same(position) = namesake {
                        (receipt.duplicates, receipt.position) =
                            (receipt.duplicates + 1, receipt.position.max(position));
                        continue;
                    }
                    logged.is_twin = matches!(namesake, Namesake::Other);
                    (count, has_twins) = (count + 1, has_twins || logged.is_twin);
                    let line = IdLine {
                        position: self.end + count,
                        digest: identity.digest,
                        time: logged.event.time().0 as u64,
                    };
                    self.ids.entry(identity.id).or_default().push((line, logged.event.stream().clone()));
                }
                let new: Vec<&Logged> = events
                    .iter()
                    .zip(is_new)
                    .filter_map(|(logged, is_new)| is_new.then_some(logged))
                    .collect();
                self.check_event_ids(&new, checks)?;
                if batch.is_new_data {
                    self.check_streams(&new)?;
                }
                receipt.accepted += count;
                match new.len() {
                    0 => return Ok(()),
                    count if count < events.len() || has_twins => {
                        part = Part::new(Content::Events(new.into_iter().cloned().collect()), None)
                    }
                    _ => {}
                }
            }
            Content::Graphs(change)
                if !change.added.is_empty()
                    && self.store.statics().footprint_with(change) > options.static_bytes =>
            {
                return Err(StoreError::TooMuchStaticData(options.static_bytes));
            }
            content @ (Content::Graphs(_) | Content::Loaded(_)) => self.check_graph_names(content, checks)?,
            Content::StartOffset { stream, below, kept, .. } => {
                let (now, dropped) = (self.store.stream(stream), *kept);
                *below = (now.last + 1).min(*below);
                *kept = Counters {
                    events: now.kept.events.saturating_sub(dropped.events),
                    bytes: now.kept.bytes.saturating_sub(dropped.bytes),
                };
            }
            _ => {}
        }
        let first = self.end + 1;
        self.end += part.content.positions();
        self.parts.push((first, part));
        Ok(())
    }

    /// A result is logged even if something else has its id.
    fn namesake(&self, logged: &Logged, identity: &Identity, batch: &WriteBatch) -> Result<Namesake> {
        let (own, mut found, mut is_conflict) = (logged.event.stream(), Namesake::None, false);
        let stored = self.store.id_lines(&identity.id)?.into_iter().map(|line| (line, None));
        let in_group = self
            .ids
            .get(&identity.id)
            .into_iter()
            .flatten()
            .map(|(line, stream)| (*line, Some(stream.clone())));
        for (line, stream) in stored.chain(in_group) {
            let is_same =
                line.digest == identity.digest && identity.time.is_none_or(|time| time == line.time);
            let stream = match stream {
                None if is_same => Some(own.clone()),
                None => self.store.stream_at(line.position)?,
                known => known,
            };
            let is_kept = |stream: &Term| {
                self.store
                    .state()
                    .streams
                    .get(stream)
                    .is_none_or(|stream| line.position >= stream.start_offset())
            };
            let Some(stream) = stream.filter(is_kept) else { continue };
            if is_same {
                return Ok(Namesake::Same(line.position));
            }
            is_conflict |= stream == *own || batch.shares_ids.as_ref().is_none_or(|test| test(own, &stream));
            found = Namesake::Other;
        }
        if is_conflict && batch.is_new_data {
            Err(StoreError::Conflict(logged.event.id().clone()))
        } else {
            Ok(found)
        }
    }

    fn check_event_ids(&self, events: &[&Logged], checks: &NameChecks) -> Result<()> {
        let Some(checked_through) = checks.graphs_after else { return Ok(()) };
        let statics = self.store.statics();
        for id in events.iter().map(|logged| logged.event.id()) {
            let is_in_group = self.graphs.contains(id);
            let counts = match statics.first_position(id) {
                Some(first) => first > checked_through || checks.graphs.contains(id),
                None => is_in_group,
            };
            if counts && (is_in_group || statics.has_graph(id, Position::MAX)) {
                return Err(StoreError::Conflict(id.clone()));
            }
        }
        Ok(())
    }

    fn check_graph_names(&self, content: &Content, checks: &NameChecks) -> Result<()> {
        let Some(checked_through) = checks.events_after else { return Ok(()) };
        let statics = self.store.statics();
        let mut seen = HashSet::default();
        for name in content.graphs_added_to() {
            if !seen.insert(name) || statics.has_graph(name, Position::MAX) {
                continue;
            }
            let id = id_key(name);
            let mut is_taken = self.ids.get(&id).is_some_and(|lines| !lines.is_empty());
            for line in self.store.id_lines(&id)?.iter().filter(|line| line.position > checked_through) {
                // Only some nodes may have swept an event that is below its start offset.
                let stream = self.store.stream_at(line.position)?;
                is_taken |=
                    stream.is_some_and(|stream| line.position >= self.store.stream(&stream).start_offset());
            }
            if is_taken {
                return Err(StoreError::Conflict(name.clone()));
            }
        }
        Ok(())
    }

    fn check_streams(&mut self, events: &[&Logged]) -> Result<()> {
        let (state, most) = (self.store.state(), self.terms.streams);
        let count = self.streams.len();
        self.streams.extend(
            events
                .iter()
                .map(|logged| logged.event.stream())
                .filter(|stream| !state.is_in_use(stream))
                .cloned(),
        );
        if self.streams.len() > count && state.streams_in_use() + self.streams.len() > most {
            Err(StoreError::TooManyStreams(most))
        } else {
            Ok(())
        }
    }

    /// `append` must put the records in the log.
    pub fn commit(
        self,
        append: impl FnOnce(&[Record], &mut dyn Iterator<Item = &Entry>) -> Result<()>,
    ) -> Result<()> {
        let Self { store, terms, parts, .. } = self;
        let (mut records, mut entries) = (Vec::new(), Vec::new());
        for (first, Part { content, pack, postings, identities, .. }) in parts {
            let entry = Arc::new(Entry { first, arrival: terms.arrival, content });
            records.push(entry.to_record(&pack));
            entries.push((entry, postings, identities));
        }
        append(&records, &mut entries.iter().map(|(entry, ..)| &**entry))?;
        if records.is_empty() {
            return Ok(());
        }
        let statics = store.statics();
        entries.iter().try_for_each(|(entry, ..)| statics.apply(&store.disk, entry))?;
        let mut changes = Changes::default();
        let writes = store.change_state(|state| {
            state.observe(terms.arrival, entries.iter().map(|(entry, ..)| &**entry));
            for ((entry, postings, identities), record) in entries.into_iter().zip(&records) {
                state.count(&entry, record.bytes.len(), &mut changes);
                state.index(entry, &postings, &identities, record.bytes.len());
            }
            state.writes(&mut changes)
        });
        store.wake();
        changes.count_waste(&store.disk)?;
        store.disk.write_at_leisure(writes)
    }
}
