//! A spill file is a row of blocks, each of which ends with a checksum. Offsets count the content alone.

use std::io;
use std::sync::Arc;

use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::store::{SpillFile, fail};

const BLOCK_BYTES: usize = 2048;
const CHECKSUM_BYTES: usize = 8;
const CONTENT_BYTES: usize = BLOCK_BYTES - CHECKSUM_BYTES;
/// A search reads a block of each table and a block of items, and the next search often reads the same.
const CACHED_BLOCKS: usize = 6;

pub(super) fn to_blocks(content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(stored_size(content.len()));
    for (number, block) in (0..).zip(content.chunks(CONTENT_BYTES)) {
        bytes.extend_from_slice(block);
        bytes.extend(xxh3_64_with_seed(block, number).to_le_bytes());
    }
    bytes
}

pub(super) fn stored_size(content_bytes: usize) -> usize {
    content_bytes + CHECKSUM_BYTES * content_bytes.div_ceil(CONTENT_BYTES)
}

#[derive(Debug)]
pub(super) struct BlockReader {
    file: Arc<dyn SpillFile>,
    content_bytes: usize,
    /// Each block with its number, the last that was used first.
    cache: Mutex<Vec<(usize, Vec<u8>)>>,
}

impl BlockReader {
    pub fn new(file: Arc<dyn SpillFile>, content_bytes: usize) -> Self {
        Self { file, content_bytes, cache: Mutex::default() }
    }

    pub fn array<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes = [0; N];
        self.fill(offset, &mut bytes);
        bytes
    }

    pub fn bytes(&self, offset: usize, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.fill(offset, &mut bytes);
        bytes
    }

    /// Gives the file as it is stored.
    pub fn whole(&self) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; stored_size(self.content_bytes)];
        self.file.read_at(0, &mut bytes)?;
        Ok(bytes)
    }

    fn fill(&self, mut offset: usize, mut bytes: &mut [u8]) {
        let mut cache = self.cache.lock();
        while !bytes.is_empty() {
            let number = offset / CONTENT_BYTES;
            let at = cache.iter().position(|(known, _)| *known == number).unwrap_or_else(|| {
                let spare = if cache.len() == CACHED_BLOCKS { cache.pop() } else { None };
                let block = self.read_block(number, spare.unwrap_or_default().1);
                cache.push((number, block));
                cache.len() - 1
            });
            cache[..=at].rotate_right(1);
            let rest = &cache[0].1[offset % CONTENT_BYTES..];
            let (filled, unfilled) = bytes.split_at_mut(rest.len().min(bytes.len()));
            filled.copy_from_slice(&rest[..filled.len()]);
            offset += filled.len();
            bytes = unfilled;
        }
    }

    fn read_block(&self, number: usize, mut block: Vec<u8>) -> Vec<u8> {
        let length = CONTENT_BYTES.min(self.content_bytes - number * CONTENT_BYTES);
        block.resize(length + CHECKSUM_BYTES, 0);
        if let Err(error) = self.file.read_at((number * BLOCK_BYTES) as u64, &mut block) {
            fail(error);
        }
        if xxh3_64_with_seed(&block[..length], number as u64).to_le_bytes() != block[length..] {
            fail("a file of its state fails its checksum");
        }
        block.truncate(length);
        block
    }
}
