//! One version of the static data for SPARQL to read, behind a cache of lookups.

use std::sync::Arc;

use bdpl_event::{Quad, Term};
use bdpl_sparql::Stream;
use foldhash::HashMap;
use itertools::Itertools;
use quick_cache::sync::DefaultLifecycle;
use quick_cache::{OptionsBuilder, Weighter};

use super::search::{Found, Sought};
use super::{Finder, Pending, Statics};
use crate::disk::Disk;
use crate::error::Result;
use crate::view::{Shelf, Terms, Within, keep, nothing};
use crate::{Position, ReadAuthorizer};

/// What a lookup finds in some versions.
struct Listing {
    /// It is whole for the versions from the first to the second.
    versions: [Position; 2],
    /// The number at which the last of those ends.
    end: u64,
    /// It is `None` if they are too many to keep.
    found: Option<Vec<Found>>,
    bytes: usize,
}

pub(super) struct Cache {
    listings: quick_cache::sync::Cache<Sought, Arc<Listing>, Bytes>,
    /// By a key, and the number at which a version ends.
    counts: quick_cache::sync::Cache<(u64, u64), usize>,
    largest_listing: usize,
}

#[derive(Clone)]
struct Bytes;

impl Weighter<Sought, Arc<Listing>> for Bytes {
    fn weight(&self, sought: &Sought, listing: &Arc<Listing>) -> u64 {
        (400 + sought.terms.iter().chain([&sought.name]).flatten().map(Term::text_len).sum::<usize>()
            + listing.bytes) as u64
    }
}

fn bytes_of(found: &Found) -> usize {
    200 + found.quad.triple.text_len()
}

impl Cache {
    pub fn new(bytes: usize) -> Self {
        const SHARDS: usize = 4;
        let mut options = OptionsBuilder::new();
        options.shards(SHARDS).estimated_items_capacity((bytes >> 12).max(256)).weight_capacity(bytes as u64);
        let options = options.build().expect("both capacities are given");
        Self {
            listings: quick_cache::sync::Cache::with_options(
                options,
                Bytes,
                Default::default(),
                DefaultLifecycle::default(),
            ),
            counts: quick_cache::sync::Cache::new((bytes >> 12).clamp(256, 1 << 16)),
            largest_listing: bytes / SHARDS / 4,
        }
    }
}

/// A version of the static data, with what is pending.
pub(crate) struct StaticShelf<'a> {
    statics: Arc<Statics>,
    disk: &'a Disk,
    version: Position,
    /// The number at which its quads end.
    end: u64,
    pub pending: Option<&'a Pending>,
    pub authorizer: Option<&'a dyn ReadAuthorizer>,
}

impl<'a> StaticShelf<'a> {
    pub fn new(statics: Arc<Statics>, disk: &'a Disk, before: Position) -> Self {
        let (version, end) = statics.known.read().version_before(before);
        Self { statics, disk, version, end, pending: None, authorizer: None }
    }

    /// It is `None` if the version has nothing there.
    fn sought(&self, terms: &Terms, within: &Within) -> Option<Sought> {
        let name = match within {
            _ if self.end == 0 => return None,
            Within::Any => None,
            Within::Name(name) if self.has_graph(name) => Some(name.clone()),
            _ => return None,
        };
        Some(Sought { terms: terms.clone(), name })
    }

    fn has_graph(&self, name: &Term) -> bool {
        self.statics.has_graph(name, self.version + 1)
    }

    fn stored(&self, sought: Sought) -> Result<Stream<'_, Quad>> {
        let version = self.version;
        // A caller that asks for everything may want only the first.
        let is_narrow = sought.terms.iter().any(Option::is_some);
        let listing = if is_narrow { Some(self.listing(&sought)?) } else { None };
        let Some((count, listing)) =
            listing.and_then(|listing| Some((listing.found.as_ref()?.len(), listing)))
        else {
            let found =
                self.finder().find(sought, 0..self.end).filter_ok(move |found| found.life.contains(&version));
            return Ok(Box::new(found.map(|found| Ok(found?.quad))));
        };
        Ok(Box::new((0..count).filter_map(move |at| {
            let found = &listing.found.as_ref()?[at];
            found.life.contains(&version).then(|| Ok(found.quad.clone()))
        })))
    }

    fn listing(&self, sought: &Sought) -> Result<Arc<Listing>> {
        let cached = self.statics.cache.listings.get(sought);
        let is_whole = |listing: &Listing| {
            listing.found.is_none() || (listing.versions[0]..=listing.versions[1]).contains(&self.version)
        };
        if let Some(listing) = cached.as_ref().filter(|listing| is_whole(listing)) {
            return Ok(listing.clone());
        }
        let listing = Arc::new(self.list_anew(sought, cached.as_deref())?);
        self.statics.cache.listings.insert(sought.clone(), listing.clone());
        Ok(listing)
    }

    /// Up to the latest version. After a change, only what has come since is searched, however many versions a quad has had before.
    fn list_anew(&self, sought: &Sought, earlier: Option<&Listing>) -> Result<Listing> {
        /// A reader that is this many quads behind another can share its listing.
        const MOST_GONE: usize = 64;
        let known = self.statics.known.read();
        let ((latest, end), last_load) = (known.version_before(Position::MAX), known.last_load);
        drop(known);
        // A load's quads count from later than their numbers tell.
        let earlier =
            earlier.filter(|earlier| earlier.versions[0] <= self.version && last_load <= earlier.versions[1]);
        let (mut found, mut finder) =
            (earlier.and_then(|earlier| earlier.found.clone()).unwrap_or_default(), self.finder());
        for found in found.iter_mut().filter(|found| found.life.end == Position::MAX) {
            found.life = finder.life_of(found.number)?;
        }
        let gone = found.iter().filter(|found| found.life.end <= self.version).count();
        let oldest =
            earlier.filter(|_| gone <= MOST_GONE).map_or(self.version, |earlier| earlier.versions[0]);
        found.retain(|found| found.life.end > oldest);
        let mut bytes = found.iter().map(bytes_of).sum();
        for new in finder
            .find(sought.clone(), earlier.map_or(0, |earlier| earlier.end)..end)
            .filter_ok(|new| new.life.end > oldest)
        {
            bytes += bytes_of(found.push_mut(new?));
            if bytes > self.statics.cache.largest_listing {
                return Ok(Listing { versions: [oldest, latest], end, found: None, bytes: 0 });
            }
        }
        found.shrink_to_fit();
        Ok(Listing { versions: [oldest, latest], end, found: Some(found), bytes })
    }

    fn finder(&self) -> Finder<'_> {
        Finder::new(&self.statics, self.disk, None)
    }

    /// It depends on nothing after the version, so that a replay orders its joins alike.
    fn count(&self, sought: &Sought) -> usize {
        // A failure shows when the quads are read.
        let count = |key: &u64| {
            let anew = || self.statics.count_with(self.disk, *key, self.end);
            self.statics.cache.counts.get_or_insert_with(&(*key, self.end), anew).unwrap_or(self.end as usize)
        };
        sought.keys().iter().map(count).min().unwrap_or(self.end as usize)
    }
}

impl Shelf for StaticShelf<'_> {
    fn find(&self, terms: &Terms, within: Within) -> Stream<'_, Quad> {
        let stored = self.sought(terms, &within).map_or_else(|| Ok(nothing()), |sought| self.stored(sought));
        let mut found = stored.unwrap_or_else(|error| Box::new(std::iter::once(Err(error.into()))));
        if let Some(pending) = self.pending.filter(|_| !matches!(within, Within::Stream(_))) {
            let kept = keep(found, |quad| Ok(!pending.removes(quad)));
            found = Box::new(kept.chain(pending.find(terms.clone(), within.clone()).map(Ok)));
        }
        match (self.authorizer.filter(|authorizer| authorizer.is_restricted()), &within) {
            (None, _) => found,
            (Some(authorizer), Within::Name(name)) if authorizer.sees_graph(Some(name)) => found,
            (Some(_), Within::Name(_)) => nothing(),
            (Some(authorizer), _) => {
                let mut seen: HashMap<Option<Term>, bool> = HashMap::default();
                keep(found, move |Quad { graph, .. }| {
                    Ok(*seen.entry(graph.clone()).or_insert_with(|| authorizer.sees_graph(graph.as_ref())))
                })
            }
        }
    }

    fn estimate(&self, terms: &Terms, within: &Within) -> usize {
        let pending = self.pending.map_or(0, |pending| pending.candidates(terms, within).len());
        self.sought(terms, within).map_or(0, |sought| self.count(&sought)) + pending
    }

    /// A graph is there while it has a triple.
    fn names(&self, within: Within) -> Stream<'_, Term> {
        let names = match within {
            Within::Any => {
                let stored = self.statics.known.read().names.clone();
                let new = self
                    .pending
                    .into_iter()
                    .flat_map(Pending::names)
                    .unique()
                    .filter(|name| self.statics.first_position(name).is_none());
                stored.into_iter().chain(new.cloned()).collect()
            }
            Within::Name(name) => vec![name],
            Within::Stream(_) => Vec::new(),
        };
        let is_there = |name: &Term| match (
            self.pending,
            self.authorizer.filter(|authorizer| authorizer.is_restricted()),
        ) {
            (Some(_), _) => self.find(&Terms::default(), Within::Name(name.clone())).next().is_some(),
            (None, authorizer) => {
                self.has_graph(name) && authorizer.is_none_or(|authorizer| authorizer.sees_graph(Some(name)))
            }
        };
        Box::new(names.into_iter().filter(is_there).map(Ok))
    }
}
