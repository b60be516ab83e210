//! Which queries read which others' results. The work for one query follows the number of placements, not the number of queries.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use bdpl_compiler::{Plan, Streams};
use bdpl_event::Term;
use bdpl_storage::Position;

use crate::authorization::needs_of;
use crate::placement::{Placement, Shard};
use crate::query::Query;

#[derive(Clone)]
pub(super) struct PlacedQuery {
    pub plan: Query,
    pub placement: Placement,
    pub is_spread: bool,
    /// The position of its registration, or `None` until that is logged.
    pub position: Option<Position>,
}

#[derive(Default)]
pub(super) struct Flows {
    queries: BTreeMap<Arc<str>, PlacedQuery>,
    writers: Index,
    readers: Index,
    spread_readers: Index,
    /// The number of queries that have each shard as their only one.
    shard_sizes: BTreeMap<Shard, usize>,
}

/// A query can read another's results only if one of the channels that it reads is one that the other writes.
#[derive(PartialEq, Eq, Hash)]
enum Channel {
    Stream(Term),
    /// Every CONSTRUCT writes it, and every pattern that names no stream reads it.
    AnyEvent,
    /// Every query writes it, and every historic part that names no stream reads it.
    AnyResult,
    /// A query whose template has a variable as its stream writes it, and every query reads it.
    UnknownStream,
}

type Index = HashMap<Channel, BTreeMap<Placement, BTreeSet<Arc<str>>>>;

fn written_by(plan: &Plan) -> Vec<Channel> {
    let mut channels = vec![Channel::AnyResult];
    if plan.columns().is_none() {
        channels.push(Channel::AnyEvent);
    }
    match plan.writes() {
        Streams::All => channels.push(Channel::UnknownStream),
        Streams::Only(streams) => channels.extend(streams.into_iter().map(Channel::Stream)),
    }
    channels
}

fn read_by(plan: &Plan) -> Vec<Channel> {
    let mut channels = vec![Channel::UnknownStream];
    channels.extend(plan.named_streams.iter().cloned().map(Channel::Stream));
    let historic = plan.historic.as_ref().map(|historic| (&historic.streams, Channel::AnyResult));
    for (streams, wildcard) in [(&plan.reads, Channel::AnyEvent)].into_iter().chain(historic) {
        match streams {
            Streams::All => channels.push(wildcard),
            Streams::Only(streams) => channels.extend(streams.iter().cloned().map(Channel::Stream)),
        }
    }
    channels
}

/// Whether the two queries have one owner, or both name the stream between them.
pub(super) fn is_intended_flow(source: &Plan, reader: &Plan) -> bool {
    let is_named = |stream: &Term| needs_of(reader, false).any(|(_, named)| named == stream);
    source.feeds(reader)
        && (source.owner == reader.owner || source.writes().listed().into_iter().flatten().any(is_named))
}

/// Whether `reader` must wait for `source`, which has this placement. One user's costly query or failing store must not hold up
/// another user's query by chance. A reader that does not wait gets the results where they lie in the log.
pub(super) fn must_wait(source: &Plan, placement: &Placement, reader: &Plan) -> bool {
    if placement.has_other_stores() || source.owner.is_some() {
        is_intended_flow(source, reader)
    } else {
        source.feeds(reader)
    }
}

impl Flows {
    pub fn get(&self, id: &str) -> Option<&PlacedQuery> {
        self.queries.get(id)
    }

    /// In the order of their registration.
    pub fn ids(&self) -> Vec<Arc<str>> {
        let mut ids = Vec::from_iter(self.queries.keys().cloned());
        ids.sort_by_cached_key(|id| self.queries[id].position);
        ids
    }

    pub fn insert(&mut self, query: PlacedQuery) {
        let id = Arc::<str>::from(query.plan.id.as_str());
        self.remove(&id);
        for (index, channels) in self.indexes_of(&query) {
            for channel in channels {
                index
                    .entry(channel)
                    .or_default()
                    .entry(query.placement.clone())
                    .or_default()
                    .insert(id.clone());
            }
        }
        if let Some(shard) = query.placement.sole_shard() {
            *self.shard_sizes.entry(shard.clone()).or_default() += 1;
        }
        self.queries.insert(id, query);
    }

    pub fn remove(&mut self, id: &str) -> Option<PlacedQuery> {
        let query = self.queries.remove(id)?;
        for (index, channels) in self.indexes_of(&query) {
            for channel in channels {
                let Some(groups) = index.get_mut(&channel) else { continue };
                if let Some(ids) = groups.get_mut(&query.placement) {
                    ids.remove(id);
                }
                groups.retain(|_, ids| !ids.is_empty());
                if groups.is_empty() {
                    index.remove(&channel);
                }
            }
        }
        if let Some(shard) = query.placement.sole_shard()
            && let Some(size) = self.shard_sizes.remove(shard).filter(|size| *size > 1)
        {
            self.shard_sizes.insert(shard.clone(), size - 1);
        }
        Some(query)
    }

    pub fn set_position(&mut self, id: &str, position: Option<Position>) {
        if let Some(query) = self.queries.get_mut(id) {
            query.position = position;
        }
    }

    /// The queries whose results the plan may read, in groups that each have one placement. A query may come more than once.
    pub fn possible_sources(
        &self,
        plan: &Plan,
    ) -> impl Iterator<Item = (&Placement, impl Iterator<Item = &PlacedQuery>)> {
        self.groups(&self.writers, read_by(plan))
    }

    /// The same for the queries that may read the plan's results, and are not spread.
    pub fn possible_readers(
        &self,
        plan: &Plan,
    ) -> impl Iterator<Item = (&Placement, impl Iterator<Item = &PlacedQuery>)> {
        self.groups(&self.readers, written_by(plan))
    }

    pub fn possible_spread_readers(
        &self,
        plan: &Plan,
    ) -> impl Iterator<Item = (&Placement, impl Iterator<Item = &PlacedQuery>)> {
        self.groups(&self.spread_readers, written_by(plan))
    }

    /// Chooses among the first `count` shards of an owner: that of a query which reads the plan's results, or else the one with
    /// the fewest queries.
    pub fn choose_shard(&self, plan: &Plan, owner: &Option<Arc<str>>, count: u8) -> Shard {
        for (placement, mut readers) in self.possible_readers(plan) {
            if let Some(shard) = placement.sole_shard().filter(|shard| shard.owner == *owner)
                && readers.any(|reader| plan.feeds(&reader.plan))
            {
                return shard.clone();
            }
        }
        let shard = |number| Shard { owner: owner.clone(), number };
        shard((0..count).min_by_key(|number| self.size_of(&shard(*number))).unwrap_or(0))
    }

    /// The number of queries that have this shard as their only one.
    pub fn size_of(&self, shard: &Shard) -> usize {
        self.shard_sizes.get(shard).copied().unwrap_or(0)
    }

    fn indexes_of(&mut self, query: &PlacedQuery) -> [(&mut Index, Vec<Channel>); 2] {
        let readers = if query.is_spread { &mut self.spread_readers } else { &mut self.readers };
        [(&mut self.writers, written_by(&query.plan)), (readers, read_by(&query.plan))]
    }

    fn groups<'a>(
        &'a self,
        index: &'a Index,
        channels: Vec<Channel>,
    ) -> impl Iterator<Item = (&'a Placement, impl Iterator<Item = &'a PlacedQuery>)> {
        let groups = channels.into_iter().filter_map(|channel| index.get(&channel)).flatten();
        groups.map(|(placement, ids)| (placement, ids.iter().map(|id| &self.queries[id])))
    }
}
