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
    predicate_class: usize,
    keys: Keys,
}

type Keys = SmallVec<[u64; 2]>;

#[derive(Clone, Copy, Debug)]
enum Sort {
    Object,
    Number,
    Predicate,
}

#[derive(Debug)]
pub(crate) struct BlockIndex {
    /// Each list is sorted.
    lists: HashMap<u64, Vec<Candidate>>,
    /// How many anchors there are of each class of predicates and each sort. Most triples are ruled out by this,
    /// before their object is fetched from memory.
    counts: Box<[[u32; 3]; PREDICATE_CLASSES]>,
}

const PREDICATE_CLASSES: usize = 256;

impl Default for BlockIndex {
    fn default() -> Self {
        Self { lists: HashMap::default(), counts: Box::new([[0; 3]; PREDICATE_CLASSES]) }
    }
}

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
        // Every event has a stream.
        self.file(best.map_or_else(|| Anchor::on_predicate(&STREAM), |(anchor, _)| anchor), candidate)
    }

    /// For what any event on these streams may match.
    pub fn insert_on(&mut self, streams: &Streams, candidate: Candidate) -> Anchor {
        self.file(
            streams.listed().map_or_else(
                || Anchor::on_predicate(&STREAM),
                |streams| Anchor::on_objects(&STREAM, streams),
            ),
            candidate,
        )
    }

    fn file(&mut self, anchor: Anchor, candidate: Candidate) -> Anchor {
        for key in &anchor.keys {
            let list = self.lists.entry(*key).or_default();
            list.insert(list.partition_point(|other| *other < candidate), candidate);
        }
        self.counts[anchor.predicate_class][anchor.sort as usize] += 1;
        anchor
    }

    pub fn remove(&mut self, anchor: &Anchor, candidate: Candidate) {
        self.counts[anchor.predicate_class][anchor.sort as usize] -= 1;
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
        let mut lists: SmallVec<[&Vec<Candidate>; 4]> = SmallVec::new();
        let mut look_up = |key: u64| {
            if let Some(list) = self.lists.get(&key) {
                lists.push(list);
            }
        };
        for triple in event.triples() {
            let has = |sort: Sort| self.counts[class_of(&triple.predicate)][sort as usize] > 0;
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
        found.clear();
        if let [only] = lists[..] {
            found.extend(only);
        } else if !lists.is_empty() {
            // Many triples may lead to one list.
            lists.sort_unstable_by_key(|list| list.as_ptr());
            lists.dedup_by_key(|list| list.as_ptr());
            found.extend(lists.into_iter().flatten());
            found.sort();
            found.dedup();
        }
    }
}

impl Anchor {
    fn new(sort: Sort, predicate: &Term, keys: Keys) -> Self {
        Self { sort, predicate_class: class_of(predicate), keys }
    }

    fn on_predicate(predicate: &Term) -> Self {
        Self::new(Sort::Predicate, predicate, smallvec![predicate.join_hash()])
    }

    fn on_objects(predicate: &Term, objects: &[Term]) -> Self {
        Self::new(
            Sort::Object,
            predicate,
            objects.iter().map(|object| key(predicate, object.join_hash())).collect(),
        )
    }

    /// Also under its value as a float, which it becomes when it is compared with one.
    fn on_number(predicate: &Term, number: Number) -> Self {
        let mut keys: Keys =
            [number.to_f64(), number.to_f32().into()].map(|value| number_key(predicate, value)).into();
        keys.dedup();
        Self::new(Sort::Number, predicate, keys)
    }
}

#[inline]
fn class_of(predicate: &Term) -> usize {
    predicate.join_hash() as usize % PREDICATE_CLASSES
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
    const OF_TYPE: usize = 4;
    const OF_STREAM: usize = 256;
    const OF_PREDICATE: usize = 1024;
    let of_triples = required_triples(&block.pattern).into_iter().filter_map(|triple| {
        let [_, predicate, object] = positions(triple).map(|position| constant_in(&position));
        let predicate = predicate?;
        Some(match object.map(|object| (Number::of(&object), object)) {
            // A float is equal to too many other numbers to be looked up.
            None | Some((Some(Number::Float(_)), _)) => (Anchor::on_predicate(&predicate), OF_PREDICATE),
            Some((Some(number), _)) => (Anchor::on_number(&predicate, number), 1),
            Some((None, object)) => {
                let commonness = [(&*STREAM, OF_STREAM), (&*RDF_TYPE, OF_TYPE)]
                    .into_iter()
                    .find(|common| *common.0 == predicate);
                (Anchor::on_objects(&predicate, &[object]), commonness.map_or(1, |common| common.1))
            }
        })
    });
    let of_streams = match &block.streams {
        Streams::All => None,
        Streams::Only(streams) => Some((Anchor::on_objects(&STREAM, streams), OF_STREAM)),
    };
    of_triples.chain(of_streams)
}
