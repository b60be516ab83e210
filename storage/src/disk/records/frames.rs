//! A file of the log is a sequence of *frames*. Each has a sort in one byte, a length in four, a checksum in eight, and then its payload.
//!
//! A closed file ends with a frame that holds its [`Directory`], and then that frame's offset in eight bytes.

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::entry::encode;
use crate::{Position, Record};

/// Records in LZ4: for each, its last position and its length, and then its bytes.
const RECORDS: u8 = 1;
const NOTE: u8 = 2;
const DIRECTORY: u8 = 3;
/// Set in the sort of a write's last frame. A write that lacks it was cut off by a crash, and does not count.
const ENDS_WRITE: u8 = 0x80;

const HEAD_BYTES: usize = 13;
/// A frame takes records until they have this size.
const FRAME_BYTES: usize = 8 << 10;
/// A block takes frames until they have this size.
const BLOCK_BYTES: u64 = 4 << 10;

/// Where a file's records are. A *block* is the frames that are read together.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct Directory {
    /// The last position up to each block's end, and the offset of that end.
    blocks: Vec<(Position, u64)>,
    /// The bytes of its records and notes, before compression.
    pub content_bytes: u64,
}

/// What a frame adds to a directory.
#[derive(Clone, Copy)]
pub(super) struct Line {
    last: Position,
    length: usize,
    content_bytes: usize,
}

struct Frame<'a> {
    sort: u8,
    payload: &'a [u8],
}

impl Directory {
    /// The offset at which its frames end.
    pub fn end(&self) -> u64 {
        self.blocks.last().map_or(0, |block| block.1)
    }

    /// The last position of its records, or 0.
    pub fn last(&self) -> Position {
        self.blocks.last().map_or(0, |block| block.0)
    }

    /// The offsets of the first block that has a record which ends at `from` or later.
    pub fn block_with(&self, from: Position) -> Option<[u64; 2]> {
        let number = self.blocks.partition_point(|block| block.0 < from.max(1));
        Some([self.start_of(number), self.blocks.get(number)?.1])
    }

    pub fn add(&mut self, line: Line) {
        let block = (self.last().max(line.last), self.end() + line.length as u64);
        if self.end() - self.start_of(self.blocks.len().saturating_sub(1)) < BLOCK_BYTES {
            self.blocks.pop();
        }
        self.blocks.push(block);
        self.content_bytes += line.content_bytes as u64;
    }

    fn start_of(&self, number: usize) -> u64 {
        number.checked_sub(1).map_or(0, |before| self.blocks[before].1)
    }

    /// What closes its file.
    pub fn trailer(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        put_frame(&mut bytes, DIRECTORY, &encode(self));
        bytes.extend(self.end().to_be_bytes());
        bytes
    }

    pub fn from_trailer(mut bytes: &[u8]) -> Option<Self> {
        let frame = take_frame(&mut bytes).filter(|frame| frame.sort == DIRECTORY)?;
        postcard::from_bytes(frame.payload).ok()
    }

    /// Of the whole writes that a file begins with. Gives also the last note among them.
    pub fn of_writes(mut bytes: &[u8]) -> (Self, Option<Vec<u8>>) {
        let (mut directory, mut note) = (Self::default(), None);
        let mut lines = Vec::new();
        while let Some(frame) = take_frame(&mut bytes).filter(|frame| frame.sort != DIRECTORY) {
            let mut records = Vec::new();
            if frame.add_records_to(&mut records).is_none() {
                break;
            }
            let is_note = frame.sort & !ENDS_WRITE == NOTE;
            if is_note {
                note = Some(frame.payload.to_vec());
            }
            lines.push(Line {
                last: records.last().map_or(0, |record| record.last),
                length: HEAD_BYTES + frame.payload.len(),
                content_bytes: if is_note { frame.payload.len() } else { size_of(&records) },
            });
            if frame.sort & ENDS_WRITE != 0 {
                lines.drain(..).for_each(|line| directory.add(line));
            }
        }
        (directory, note)
    }
}

/// The frames of one write. The note comes last.
pub(super) fn encode_write(mut records: &[Record], note: Option<&[u8]>) -> (Vec<u8>, Vec<Line>) {
    let (mut bytes, mut lines, mut plain) = (Vec::new(), Vec::new(), Vec::new());
    while !records.is_empty() {
        let (mut last, mut content_bytes) = (0, 0);
        plain.clear();
        while plain.len() < FRAME_BYTES
            && let Some(record) = records.split_off_first()
        {
            plain.extend(encode(&(record.last, record.bytes.len())));
            plain.extend_from_slice(&record.bytes);
            last = record.last;
            content_bytes += record.bytes.len();
        }
        let sort = if records.is_empty() && note.is_none() { RECORDS | ENDS_WRITE } else { RECORDS };
        let length = put_frame(&mut bytes, sort, &lz4_flex::compress_prepend_size(&plain));
        lines.push(Line { last, length, content_bytes });
    }
    if let Some(note) = note {
        let length = put_frame(&mut bytes, NOTE | ENDS_WRITE, note);
        lines.push(Line { last: 0, length, content_bytes: note.len() });
    }
    (bytes, lines)
}

/// It is `None` if the block is damaged.
pub(super) fn decode_block(mut bytes: &[u8]) -> Option<Vec<Record>> {
    let mut records = Vec::new();
    while !bytes.is_empty() {
        take_frame(&mut bytes)?.add_records_to(&mut records)?;
    }
    Some(records)
}

pub(super) fn size_of(records: &[Record]) -> usize {
    records.iter().map(|record| record.bytes.len()).sum()
}

impl Frame<'_> {
    fn add_records_to(&self, records: &mut Vec<Record>) -> Option<()> {
        if self.sort & !ENDS_WRITE != RECORDS {
            return Some(());
        }
        let plain = lz4_flex::decompress_size_prepended(self.payload).ok()?;
        let mut rest = &plain[..];
        while !rest.is_empty() {
            let (last, length): (Position, usize);
            ((last, length), rest) = postcard::take_from_bytes(rest).ok()?;
            records.push(Record { last, bytes: rest.split_off(..length)?.to_vec() });
        }
        Some(())
    }
}

/// Gives the frame's length.
fn put_frame(bytes: &mut Vec<u8>, sort: u8, payload: &[u8]) -> usize {
    bytes.push(sort);
    bytes.extend((payload.len() as u32).to_be_bytes());
    bytes.extend(xxh3_64_with_seed(payload, sort.into()).to_be_bytes());
    bytes.extend_from_slice(payload);
    HEAD_BYTES + payload.len()
}

fn take_frame<'a>(bytes: &mut &'a [u8]) -> Option<Frame<'a>> {
    let (sort, rest) = bytes.split_first()?;
    let (length, rest) = rest.split_first_chunk()?;
    let (checksum, rest) = rest.split_first_chunk()?;
    let (payload, rest) = rest.split_at_checked(u32::from_be_bytes(*length) as usize)?;
    *bytes = rest;
    let is_sound = xxh3_64_with_seed(payload, (*sort).into()) == u64::from_be_bytes(*checksum);
    is_sound.then_some(Frame { sort: *sort, payload })
}
