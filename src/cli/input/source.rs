//! The events of one file or pipe.

use std::io::{self, Read};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::thread;
use std::time::{Duration, Instant};

use bdpl::{Event, Pause, ReadError, Reader, Time};
use bdpl_event::{PREFETCHED, Skipped, prefetch_events};
use bdpl_tables::{Explanation, Revision, Rules};

use super::file::{BoxedRead, File, FileError};
use super::reader::Input;
use crate::cli::failure::{self, Failure};

const CHUNK_BYTES: usize = 64 << 10;
/// How many chunks a thread may be ahead, which bounds its memory.
const CHUNKS_AHEAD: usize = 4;
/// Waking the thread that matches takes as long as parsing 15 events does. So chunks with fewer than these grow, up to this size.
const EVENTS_PER_CHUNK: usize = 1000;
const LARGEST_CHUNK: usize = 512 << 10;
/// The limit on the threads of one file. More would only wait for the thread that puts their graphs in order.
const MAX_THREADS: usize = 4;
/// How long a pipe must be quiet for each kind of [`Pause`].
const BRIEF: Duration = Duration::from_millis(5);
const LONG: Duration = Duration::from_secs(1);

/// An event, and where it came from.
#[derive(Clone)]
pub struct Arrived {
    pub event: Event,
    pub arrival: Time,
    /// The index of its [`Input`].
    pub input: usize,
    /// Zero unless that input records lines.
    pub line: u64,
}

/// Called before waiting for a live input. It is told whether the input has been quiet since the last call, and gives the time
/// after which it wants to be called again.
pub type BeforeWaiting<'a> = dyn FnMut(bool) -> Result<Option<Duration>, Failure> + 'a;

pub(super) struct Source {
    file: File,
    /// The source's index among the inputs.
    index: usize,
    state: State,
    ready: std::vec::IntoIter<Event>,
    /// The lines of the events that are ready, if lines are recorded.
    lines: std::vec::IntoIter<u64>,
    /// The arrival time of the events that are ready. A file is there from the start, but a pipe's events come later.
    arrival: Time,
    /// How the input has ended, which is reported once the ready events have been taken.
    end: Option<Result<(), FileError>>,
    has_given_any: bool,
    /// Whether no other source is read at the same time.
    is_alone: bool,
    /// How many threads parse the source, if any do so ahead.
    threads: usize,
    pub skipped: u64,
    /// Once it has been read to its end: how, and whether it should be read again.
    pub outcome: Option<Box<(Explanation, Option<Revision>)>>,
}

/// What one read of a pipe gave. No bytes mean the end.
type Chunk = Result<Vec<u8>, FileError>;

enum State {
    Unopened {
        input: Box<Input>,
        size: Option<u64>,
    },
    File(Parser, BoxedRead),
    /// A file that a thread parses ahead.
    Ahead(Receiver<Batch>),
    /// A thread reads, so that waiting for it can time out. The pause is the next one to tell the parser of.
    Live(Parser, Receiver<Chunk>, Option<Pause>),
    Closed,
}

/// What one chunk of input gave.
#[derive(Default)]
struct Batch {
    events: Vec<Event>,
    lines: Vec<u64>,
    warnings: Vec<ReadError>,
    skipped: Skipped,
    outcome: Option<Box<(Explanation, Option<Revision>)>>,
    end: Option<Result<(), FileError>>,
}

impl Source {
    pub fn new(input: Input, index: usize, started: Time, is_alone: bool) -> Result<Self, FileError> {
        let file = input.file.clone();
        let state = State::Unopened { input: Box::new(input), size: file.size()? };
        Ok(Self {
            file,
            index,
            state,
            ready: Vec::new().into_iter(),
            lines: Vec::new().into_iter(),
            arrival: started,
            end: None,
            has_given_any: false,
            is_alone,
            threads: 1,
            skipped: 0,
            outcome: None,
        })
    }

    pub fn next(
        &mut self,
        spare_threads: &mut usize,
        before_waiting: &mut BeforeWaiting<'_>,
    ) -> Result<Option<Arrived>, Failure> {
        loop {
            if self.ready.len().is_multiple_of(PREFETCHED) {
                prefetch_events(self.ready.as_slice().iter().take(PREFETCHED));
            }
            if let Some(event) = self.ready.next() {
                self.has_given_any = true;
                let line = self.lines.next().unwrap_or(0);
                return Ok(Some(Arrived { event, arrival: self.arrival, input: self.index, line }));
            }
            if let Some(end) = self.end.take() {
                self.file.warn_of_skipped(self.skipped);
                if end.is_ok() && !self.has_given_any && self.skipped == 0 {
                    failure::warn(format_args!(
                        "{}: the input is empty: it holds no event",
                        self.file.name()
                    ));
                }
                end?;
                return Ok(None);
            }
            let batch = self.read(spare_threads, before_waiting)?;
            for warning in &batch.warnings {
                failure::warn(warning);
            }
            let untold = Skipped::MOST_CAUSES.saturating_sub(self.skipped as usize);
            for cause in batch.skipped.causes.iter().take(untold) {
                failure::warn(format_args!("skipped: {cause}"));
            }
            self.skipped += batch.skipped.count;
            // At once, so that thousands of small files can be merged.
            if batch.end.is_some()
                && matches!(std::mem::replace(&mut self.state, State::Closed), State::Ahead(_))
            {
                *spare_threads += self.threads;
            }
            self.ready = batch.events.into_iter();
            self.lines = batch.lines.into_iter();
            self.end = batch.end;
            if let Some(outcome) = batch.outcome {
                if let Some(revision) = &outcome.1 {
                    failure::warn(format_args!(
                        "{}: {}",
                        self.file.name(),
                        bdpl_event::printable(&revision.warning())
                    ));
                }
                self.outcome = Some(outcome);
            }
        }
    }

    fn read(
        &mut self,
        spare_threads: &mut usize,
        before_waiting: &mut BeforeWaiting<'_>,
    ) -> Result<Batch, Failure> {
        let stopped = || Failure::Input(format!("{}: the thread that read it stopped", self.file.name()));
        match &mut self.state {
            State::Unopened { .. } => {
                self.open(spare_threads)?;
                Ok(Batch::default())
            }
            State::File(parser, text) => Ok(parser.read_chunk(text)),
            State::Ahead(batches) => batches.recv().map_err(|_| stopped()),
            State::Live(parser, chunks, pause) => {
                let limit =
                    pause.map(|pause| Instant::now() + if pause == Pause::Brief { BRIEF } else { LONG });
                let chunk = receive(chunks, limit, before_waiting)?;
                match (chunk, *pause) {
                    (Ok(chunk), _) => {
                        self.arrival = bdpl_tasks::now();
                        if parser.is_sent {
                            parser.reader.set_arrival(self.arrival);
                        }
                        *pause = Some(Pause::Brief);
                        Ok(match chunk {
                            Ok(bytes) => parser.feed(&bytes, bytes.is_empty().then_some(Ok(()))),
                            Err(cause) => parser.feed(&[], Some(Err(cause))),
                        })
                    }
                    (Err(RecvTimeoutError::Timeout), Some(length)) => {
                        *pause = (length == Pause::Brief).then_some(Pause::Long);
                        Ok(parser.batch(|reader| reader.pause(length)))
                    }
                    _ => Err(stopped()),
                }
            }
            State::Closed => Ok(Batch { end: Some(Ok(())), ..Batch::default() }),
        }
    }

    fn open(&mut self, spare_threads: &mut usize) -> Result<(), FileError> {
        let State::Unopened { input, size } = std::mem::replace(&mut self.state, State::Closed) else {
            return Ok(());
        };
        // A file that is merged with others leaves them their threads.
        let is_large = size.is_some_and(|size| size > 64 * CHUNK_BYTES as u64);
        self.threads = if is_large && self.is_alone { (*spare_threads).clamp(1, MAX_THREADS) } else { 1 };
        let chunk_bytes = if self.threads > 1 { 4 * self.threads * CHUNK_BYTES } else { CHUNK_BYTES };
        let mut parser = Parser {
            file: self.file.clone(),
            reader: input.reader().with_threads(self.threads),
            chunk_bytes,
            is_sent: input.is_sent,
        };
        self.state = match size {
            None => State::Live(parser, pump(self.file.clone(), input.rules)?, None),
            Some(size) if size > CHUNK_BYTES as u64 && *spare_threads > 0 => {
                *spare_threads -= self.threads;
                let mut text = self.file.open(&input.rules)?;
                let (sender, batches) = sync_channel(CHUNKS_AHEAD);
                spawn(&self.file, move || {
                    loop {
                        let batch = parser.read_chunk(&mut text);
                        if batch.events.len() < EVENTS_PER_CHUNK && parser.chunk_bytes < LARGEST_CHUNK {
                            parser.chunk_bytes *= 2;
                        }
                        if batch.end.is_some() | sender.send(batch).is_err() {
                            break;
                        }
                    }
                })?;
                State::Ahead(batches)
            }
            Some(_) => State::File(parser, self.file.open(&input.rules)?),
        };
        Ok(())
    }
}

/// Waits for a pipe's next chunk, up to `limit`.
fn receive(
    chunks: &Receiver<Chunk>,
    limit: Option<Instant>,
    before_waiting: &mut BeforeWaiting<'_>,
) -> Result<Result<Chunk, RecvTimeoutError>, Failure> {
    let mut is_quiet = false;
    loop {
        let wake = before_waiting(is_quiet)?.map(|pause| Instant::now() + pause);
        let chunk = match wake.into_iter().chain(limit).min() {
            Some(until) => chunks.recv_timeout(until.saturating_duration_since(Instant::now())),
            None => chunks.recv().map_err(RecvTimeoutError::from),
        };
        if !matches!(chunk, Err(RecvTimeoutError::Timeout))
            || limit.is_some_and(|limit| limit <= Instant::now())
        {
            return Ok(chunk);
        }
        is_quiet = true;
    }
}

fn spawn(file: &File, work: impl FnOnce() + Send + 'static) -> Result<(), FileError> {
    thread::Builder::new().spawn(work).map_err(|cause| file.error(cause))?;
    Ok(())
}

/// Reads a pipe on a thread of its own.
fn pump(file: File, rules: Arc<Rules>) -> Result<Receiver<Chunk>, FileError> {
    let (sender, chunks) = sync_channel(CHUNKS_AHEAD);
    spawn(&file.clone(), move || {
        let last = send_chunks(&file, &rules, &sender).map(|()| Vec::new());
        // Nobody needs the end of the input once the receiver is gone.
        let _ = sender.send(last);
    })?;
    Ok(chunks)
}

fn send_chunks(file: &File, rules: &Rules, sender: &SyncSender<Chunk>) -> Result<(), FileError> {
    let mut text = file.open(rules)?;
    let mut buffer = vec![0; CHUNK_BYTES];
    loop {
        let length = match text.read(&mut buffer) {
            Ok(length) => length,
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            Err(cause) => return Err(file.error(cause)),
        };
        if length == 0 || sender.send(Ok(buffer[..length].to_vec())).is_err() {
            return Ok(());
        }
    }
}

struct Parser {
    file: File,
    reader: Reader,
    chunk_bytes: usize,
    is_sent: bool,
}

impl Parser {
    fn read_chunk(&mut self, text: &mut impl Read) -> Batch {
        let mut bytes = Vec::with_capacity(self.chunk_bytes);
        let end = match text.take(self.chunk_bytes as u64).read_to_end(&mut bytes) {
            Ok(length) if length == self.chunk_bytes => None,
            Ok(_) => Some(Ok(())),
            Err(cause) => Some(Err(self.file.error(cause))),
        };
        self.feed(&bytes, end)
    }

    /// `end` says that nothing follows these bytes, and why.
    fn feed(&mut self, bytes: &[u8], end: Option<Result<(), FileError>>) -> Batch {
        let mut batch = self.batch(|reader| {
            reader.feed(bytes)?;
            match end {
                Some(Ok(())) => reader.finish(),
                // The file will be read again in another encoding, so a table's format must not be settled on a part of it.
                Some(Err(FileError::Encoding(_))) => reader.pause(Pause::Brief),
                Some(Err(_)) => reader.break_off(),
                None => Ok(()),
            }
        });
        batch.end = batch.end.or(end);
        batch.outcome = batch.end.as_ref().map(|_| Box::new((self.reader.explain(), self.reader.revision())));
        batch
    }

    fn batch(&mut self, work: impl FnOnce(&mut Reader) -> Result<(), ReadError>) -> Batch {
        let reader = &mut self.reader;
        let end = work(reader).err().map(|error| Err(FileError::Syntax(error)));
        Batch {
            events: reader.take_events(),
            lines: reader.take_lines(),
            warnings: reader.take_warnings(),
            skipped: reader.take_skipped(),
            outcome: None,
            end,
        }
    }
}
