//! Events from files and pipes, in the order that was asked for.

mod file;
mod source;

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::path::PathBuf;

use bdpl::{Event, ReadOptions, Time, vocab};
pub use file::File;
use source::Source;

use super::arguments::{InputOptions, Order};
use super::failure::Failure;

/// An event and its time of arrival.
type Arrived = (Event, Time);

/// Called before waiting for a live input.
type BeforeWaiting<'a> = dyn FnMut() -> Result<(), Failure> + 'a;

pub struct Events {
    sources: Vec<Source>,
    order: Order,
    /// Threads that may still be given a file to parse ahead.
    spare_threads: usize,
    /// The sources that must be asked for an event before the next one is known, the first last.
    unasked: Vec<usize>,
    /// The time and the source of each event in `heads`.
    by_time: BinaryHeap<Reverse<(Time, usize)>>,
    heads: Vec<Option<Arrived>>,
    /// With `--order time`, once all has been read.
    sorted: Option<std::vec::IntoIter<Arrived>>,
}

impl Events {
    /// Fails at once for a file that is not there, not after hours spent on the ones before it.
    pub fn new(
        paths: &[PathBuf],
        options: &InputOptions,
        adjust: impl Fn(&File, ReadOptions) -> ReadOptions,
    ) -> Result<Self, Failure> {
        let started = bdpl_storage::now();
        let sources = paths.iter().map(|path| {
            let file = File::new(path);
            let stream =
                options.stream.as_deref().map_or_else(|| vocab::stream_named(&file.stem()), vocab::stream);
            let read = adjust(
                &file,
                ReadOptions {
                    regroup: options.order == Order::Time,
                    ..ReadOptions::new(&file.name(), stream)
                },
            );
            Source::new(file, options.input_format.map(Into::into), read, started).map_err(Failure::Input)
        });
        let threads = options.threads.or_else(|| std::thread::available_parallelism().ok());
        Ok(Self {
            sources: sources.collect::<Result<_, _>>()?,
            order: options.order,
            spare_threads: threads.map_or(0, |threads| threads.get() - 1),
            unasked: (0..paths.len()).rev().collect(),
            by_time: BinaryHeap::new(),
            heads: vec![None; paths.len()],
            sorted: None,
        })
    }

    pub fn next(&mut self, before_waiting: &mut BeforeWaiting<'_>) -> Result<Option<Arrived>, Failure> {
        match self.order {
            Order::Merge => self.next_by_time(before_waiting),
            Order::Input => self.next_in_turn(before_waiting),
            Order::Time => {
                if self.sorted.is_none() {
                    let mut all: Vec<Arrived> =
                        std::iter::from_fn(|| self.next_in_turn(before_waiting).transpose())
                            .collect::<Result<_, _>>()?;
                    all.sort_by_key(|(event, _)| event.time());
                    self.sorted = Some(all.into_iter());
                }
                Ok(self.sorted.as_mut().and_then(Iterator::next))
            }
        }
    }

    fn next_in_turn(&mut self, before_waiting: &mut BeforeWaiting<'_>) -> Result<Option<Arrived>, Failure> {
        while let Some(source) = self.unasked.last() {
            if let Some(arrived) = self.sources[*source].next(&mut self.spare_threads, before_waiting)? {
                return Ok(Some(arrived));
            }
            self.unasked.pop();
        }
        Ok(None)
    }

    /// Of events with one time, that of the earlier file comes first.
    fn next_by_time(&mut self, before_waiting: &mut BeforeWaiting<'_>) -> Result<Option<Arrived>, Failure> {
        while let Some(source) = self.unasked.pop() {
            self.heads[source] = self.sources[source].next(&mut self.spare_threads, before_waiting)?;
            self.by_time
                .extend(self.heads[source].as_ref().map(|(event, _)| Reverse((event.time(), source))));
        }
        let Some(Reverse((_, source))) = self.by_time.pop() else { return Ok(None) };
        self.unasked.push(source);
        Ok(self.heads[source].take())
    }
}
