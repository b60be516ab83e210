//! Up to 64 quads that were added together, with what has removed any of them. A quad's *number* is 64 times its block's, plus its slot.

use bdpl_event::{Quad, Term, Triple};
use foldhash::HashMap;
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::Position;
use crate::disk::{Disk, Table, Writes};
use crate::entry::encode;
use crate::error::Result;
use crate::index::{RecordPostings, key};
use crate::pack::{Pack, Packer};

pub(super) const SLOTS: u64 = 64;
/// The key that every quad has.
pub(super) const ANY: u64 = 1;

/// What has added or removed a quad.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Origin {
    /// The change at this position.
    Change(Position),
    /// The load that began at this position. It counts from its commit on.
    Load(Position),
}

impl Origin {
    pub fn position(self) -> Position {
        let (Self::Change(position) | Self::Load(position)) = self;
        position
    }
}

/// A mask has a bit for each slot.
#[derive(Serialize, Deserialize)]
pub(super) struct BlockHead {
    pub added: Origin,
    /// The slots whose quads are still stored.
    pub slots: u64,
    pub removals: Vec<(Origin, u64)>,
}

pub(super) struct Block {
    pub number: u64,
    pub head: BlockHead,
    pack: Pack,
}

impl Block {
    pub fn read(disk: &Disk, number: u64) -> Result<Option<Self>> {
        disk.get(Table::Blocks, &number.to_be_bytes())?.map(|bytes| Self::decode(number, &bytes)).transpose()
    }

    pub fn decode(number: u64, bytes: &[u8]) -> Result<Self> {
        let (head, rest) = postcard::take_from_bytes(bytes)?;
        Ok(Self { number, head, pack: Pack::open(rest.to_vec())? })
    }

    pub fn quad(&mut self, slot: u64) -> Result<Option<Quad>> {
        let before = (self.head.slots & ((1 << slot) - 1)).count_ones() as usize;
        (self.head.slots >> slot & 1 == 1).then(|| self.pack.quad(before)).transpose()
    }

    /// Each with its slot.
    pub fn quads(&mut self) -> Result<Vec<(u64, Quad)>> {
        (0..SLOTS).filter_map(|slot| self.quad(slot).transpose().map(|quad| Ok((slot, quad?)))).collect()
    }

    /// Writes it with its head as that is now.
    pub fn write(&self, writes: &mut Writes) {
        write_bytes(self.number, &self.head, self.pack.bytes(), writes);
    }
}

/// There is a quad for each of the head's slots. A block with none is deleted.
pub(super) fn write_block<'a>(
    number: u64,
    head: &BlockHead,
    quads: impl Iterator<Item = &'a Quad>,
    writes: &mut Writes,
) {
    write_bytes(number, head, &Packer::of_quads(quads), writes);
}

fn write_bytes(number: u64, head: &BlockHead, pack: &[u8], writes: &mut Writes) {
    let bytes = (head.slots != 0).then(|| [&encode(head), pack].concat().into());
    writes.push((Table::Blocks, number.to_be_bytes().into(), bytes));
}

/// The key of a term as the subject, the predicate or the object, by its place from 0. Keys are stored, so they must never change.
pub(super) fn key_of_term(place: usize, term: &Term) -> u64 {
    key::of_term(term).rotate_left(16 * place as u32)
}

pub(super) fn key_of_graph(graph: Option<&Term>) -> u64 {
    graph.map_or(0, |name| key_of_term(3, name))
}

pub(super) fn key_of_triple(triple: &Triple) -> u64 {
    key_of_all(keys_of_terms(triple))
}

/// From the keys of a triple's terms.
pub(super) fn key_of_all(keys: [u64; 3]) -> u64 {
    xxh3_64_with_seed(keys.map(u64::to_le_bytes).as_flattened(), 0)
}

fn keys_of_terms(triple: &Triple) -> [u64; 3] {
    let terms = triple.terms();
    std::array::from_fn(|place| key_of_term(place, terms[place]))
}

pub(super) fn postings_of<'a>(quads: impl Iterator<Item = (u64, &'a Quad)>) -> RecordPostings {
    let mut masks: HashMap<u64, u64> =
        HashMap::with_capacity_and_hasher(4 * SLOTS as usize, Default::default());
    for (slot, quad) in quads {
        let keys = keys_of_terms(&quad.triple);
        for key in keys.into_iter().chain([key_of_all(keys), key_of_graph(quad.graph.as_ref()), ANY]) {
            *masks.entry(key).or_default() |= 1 << slot;
        }
    }
    masks.into_iter().collect()
}
