//! Sorts any number of events by their times in bounded memory, with a temporary file for what does not fit.

use std::fs::File;
use std::io::{BufWriter, Read, Seek, SeekFrom, Write};
use std::ops::Range;

use bdpl_event::{Event, Time};
use itertools::Itertools;

use crate::Logged;
use crate::entry::encode;
use crate::error::Result;
use crate::pack::{Pack, Packer};

/// The estimated size of the events that are sorted in memory.
const RUN_BYTES: usize = 96 << 20;
/// While the runs are merged, one block of each is in memory.
const BLOCK_BYTES: usize = 256 << 10;

/// Events with equal times stay in the order in which they were added. Each has a second time, such as its arrival.
#[derive(Default)]
pub struct Sorter {
    events: Vec<(Event, Time)>,
    bytes: usize,
    file: Option<File>,
    /// For each sorted run, where its blocks lie in the file.
    runs: Vec<Vec<Range<u64>>>,
}

impl Sorter {
    pub fn add(&mut self, event: Event, other: Time) -> Result<()> {
        self.bytes += event.footprint();
        self.events.push((event, other));
        if self.bytes > RUN_BYTES { self.write_run() } else { Ok(()) }
    }

    /// No event may be added afterwards.
    pub fn finish(&mut self) -> Result<()> {
        if self.runs.is_empty() {
            self.events.sort_by_cached_key(|(event, _)| event.time());
            return Ok(());
        }
        self.write_run()
    }

    /// Gives the events once the sorter is [finished](Sorter::finish), as often as it is asked.
    pub fn sorted(&self) -> impl Iterator<Item = Result<(Event, Time)>> {
        let runs = self.file.iter().flat_map(|file| {
            self.runs.iter().enumerate().map(move |(number, blocks)| {
                blocks
                    .iter()
                    .map(move |block| read_block(file, block))
                    .flatten_ok()
                    .map_ok(move |event| (number, event))
            })
        });
        // An error comes first.
        let rank = |next: &Result<(usize, (Event, Time))>| {
            next.as_ref().ok().map(|(run, (event, _))| (event.time(), *run))
        };
        let merged = runs.kmerge_by(move |a, b| rank(a) < rank(b)).map_ok(|(_, event)| event);
        merged.chain(self.events.iter().cloned().map(Ok))
    }

    fn write_run(&mut self) -> Result<()> {
        self.events.sort_by_cached_key(|(event, _)| event.time());
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(tempfile::tempfile()?),
        };
        let mut end = file.seek(SeekFrom::End(0))?;
        let mut out = BufWriter::new(file);
        let mut blocks = Vec::new();
        let mut events = self.events.drain(..).peekable();
        while events.peek().is_some() {
            let mut packer = Packer::default();
            let mut times = Vec::new();
            let mut bytes = 0;
            while let Some((event, other)) = events.next_if(|_| bytes < BLOCK_BYTES) {
                bytes += event.footprint();
                times.push(other.0 - event.time().0);
                packer.add_event(&Logged::new(event, None, false));
            }
            let block = [encode(&times), packer.finish()].concat();
            out.write_all(&block)?;
            blocks.push(end..end + block.len() as u64);
            end += block.len() as u64;
        }
        out.flush()?;
        self.runs.push(blocks);
        self.bytes = 0;
        Ok(())
    }
}

fn read_block(mut file: &File, block: &Range<u64>) -> Result<Vec<(Event, Time)>> {
    let mut bytes = Vec::new();
    file.seek(SeekFrom::Start(block.start))?;
    file.take(block.end - block.start).read_to_end(&mut bytes)?;
    let (times, rest): (Vec<i128>, _) = postcard::take_from_bytes(&bytes)?;
    let mut pack = Pack::at(bytes.len() - rest.len(), bytes)?;
    let read = |(number, difference): (usize, i128)| {
        let event = pack.event(number)?.event;
        let other = Time(event.time().0 + difference);
        Ok((event, other))
    };
    times.into_iter().enumerate().map(read).collect()
}
