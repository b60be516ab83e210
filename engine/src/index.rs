//! Finds the blocks that an event may match, by looking up each of its triples.
//!
//! A block is filed under one thing that every matching event must have: a predicate with its object if there is
//! one, else a predicate. It is only the hashes that are kept, so a candidate may still fail to match.

use bdpl_compiler::{Block, Streams};
use bdpl_event::vocab::{RDF_TYPE, STREAM};
use bdpl_event::{Event, Term};
use bdpl_sparql::Number;
use bdpl_sparql::algebra::{constant_in, positions, required_triples};
use foldhash::HashMap;
use smallvec::{SmallVec, smallvec};

/// A block of a query. The order is that of registration, and then that of the text.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Candidate {
    pub serial: u64,
    pub node: u32,
    pub query: u32,
}

/// Where a block is filed: under each of these keys.
#[derive(Clone, Debug)]
pub(crate) struct Anchor {
    sort: Sort,
    keys: SmallVec<[u64; 2]>,
}

#[derive(Clone, Copy, Debug)]
enum Sort {
    Object,
    Number,
    Predicate,
    Nothing,
}

#[derive(Debug, Default)]
pub(crate) struct BlockIndex {
    /// Each list is sorted.
    lists: HashMap<u64, Vec<Candidate>>,
    /// How many blocks there are of each sort, so that no lookup is made in vain.
    counts: [usize; 4],
}

const NO_KEY: u64 = 0;

impl BlockIndex {
    pub fn len(&self) -> usize {
        self.lists.values().map(Vec::len).sum()
    }

    /// Prefers an anchor that few other blocks have, since what tells blocks apart also tells events apart.
    pub fn insert(&mut self, block: &Block, candidate: Candidate) -> Anchor {
        let load = |anchor: &Anchor| {
            1 + anchor.keys.iter().filter_map(|key| self.lists.get(key)).map(Vec::len).sum::<usize>()
        };
        let best = anchors(block).min_by_key(|(anchor, commonness)| load(anchor) * commonness);
        let anchor =
            best.map_or(Anchor { sort: Sort::Nothing, keys: smallvec![NO_KEY] }, |(anchor, _)| anchor);
        for key in &anchor.keys {
            let list = self.lists.entry(*key).or_default();
            list.insert(list.partition_point(|other| *other < candidate), candidate);
        }
        self.counts[anchor.sort as usize] += 1;
        anchor
    }

    pub fn remove(&mut self, anchor: &Anchor, candidate: Candidate) {
        self.counts[anchor.sort as usize] -= 1;
        for key in &anchor.keys {
            let Some(list) = self.lists.get_mut(key) else { continue };
            if let Ok(at) = list.binary_search(&candidate) {
                list.remove(at);
            }
            if list.is_empty() {
                self.lists.remove(key);
            }
        }
    }

    /// Fills `found` in order and without repeats.
    #[inline]
    pub fn find(&self, event: &Event, found: &mut Vec<Candidate>) {
        let has = |sort: Sort| self.counts[sort as usize] > 0;
        let mut keys: SmallVec<[u64; 4]> = SmallVec::new();
        let mut look_up = |key: u64| {
            if self.lists.contains_key(&key) {
                keys.push(key);
            }
        };
        for triple in event.triples() {
            if has(Sort::Object) {
                look_up(key(&triple.predicate, triple.object.join_hash()));
            }
            if has(Sort::Predicate) {
                look_up(triple.predicate.join_hash());
            }
            if has(Sort::Number)
                && let Some(number) = Number::of(&triple.object)
            {
                look_up(number_key(&triple.predicate, number.to_f64()));
            }
        }
        if has(Sort::Nothing) {
            look_up(NO_KEY);
        }
        keys.sort_unstable();
        keys.dedup();
        found.clear();
        keys.iter().for_each(|key| found.extend(&self.lists[key]));
        if keys.len() > 1 {
            found.sort();
            found.dedup();
        }
    }
}

#[inline]
fn key(predicate: &Term, object: u64) -> u64 {
    predicate.join_hash().rotate_left(32) ^ object
}

/// Adding zero makes -0 into 0.
fn number_key(predicate: &Term, value: f64) -> u64 {
    key(predicate, (value + 0.0).to_bits())
}

/// Each anchor that the block could have, with a guess at how common it is among events.
fn anchors(block: &Block) -> impl Iterator<Item = (Anchor, usize)> {
    const OF_STREAM: usize = 256;
    let of_triples = required_triples(&block.pattern).into_iter().filter_map(|triple| {
        let [_, predicate, object] = positions(triple).map(|position| constant_in(&position));
        let predicate = predicate?;
        let (sort, keys, commonness) = match object.map(|object| (Number::of(&object), object)) {
            // A float is equal to too many other numbers to be looked up.
            None | Some((Some(Number::Float(_)), _)) => {
                (Sort::Predicate, smallvec![predicate.join_hash()], 4 * OF_STREAM)
            }
            // Any number becomes a float when it is compared with one.
            Some((Some(number), _)) => {
                let values =
                    [number.to_f64(), number.to_f32().into()].map(|value| number_key(&predicate, value));
                (Sort::Number, values[..if values[0] == values[1] { 1 } else { 2 }].into(), 1)
            }
            Some((None, object)) => {
                let commonness = [(&*STREAM, OF_STREAM), (&*RDF_TYPE, 4)]
                    .into_iter()
                    .find(|common| *common.0 == predicate);
                (
                    Sort::Object,
                    smallvec![key(&predicate, object.join_hash())],
                    commonness.map_or(1, |common| common.1),
                )
            }
        };
        Some((Anchor { sort, keys }, commonness))
    });
    let of_streams = match &block.streams {
        Streams::All => None,
        Streams::Only(streams) => Some((
            Anchor {
                sort: Sort::Object,
                keys: streams.iter().map(|stream| key(&STREAM, stream.join_hash())).collect(),
            },
            OF_STREAM,
        )),
    };
    of_triples.chain(of_streams)
}
