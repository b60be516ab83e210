//! Reads and checks the events of one request, and logs them.

use std::fmt::Display;
use std::sync::{Arc, LazyLock};

use bdpl_event::{
    Defaults, Draft, Event, EventFormat, EventReader, MissingTime, Place, ReadError, ReadOptions, Skipped,
    Span, Term, Time, Triple,
};
use bdpl_storage::{Receipt, Store, StoreError, WriteBatch};
use bdpl_tables::Reader;

use crate::error::{BusError, RefusedEvent, Result};

/// How far ahead of its arrival an event's time may be.
const MOST_AHEAD: Span = Span(5 * 60 * 1_000_000_000);

/// The stream of the events that name none. No event can name it, since an IRI has no space.
static NO_STREAM: LazyLock<Term> = LazyLock::new(|| Term::iri("no stream"));

/// Events that were sent together and are fit to be logged, all or none.
pub struct Publication {
    events: Vec<Event>,
    /// Each event that was read from text has an origin.
    origins: Vec<Option<Origin>>,
    arrival: Time,
    /// The length of the events' text.
    bytes: usize,
    warnings: Vec<ReadError>,
    skipped: Skipped,
    /// What is logged in the same write as the events.
    attached: Option<WriteBatch>,
}

/// Where an event was read.
struct Origin {
    input: Arc<str>,
    line: u64,
    /// Whether an error in the event costs only the event.
    skips_errors: bool,
}

impl Origin {
    fn place(&self) -> Place {
        Place::at(&self.input, self.line, 1)
    }
}

/// The stream that events were sent to.
#[derive(Clone, Copy, Debug)]
pub enum Destined<'a> {
    /// No stream was given, so each event must name its own.
    Anywhere,
    /// This stream is for the events that name none.
    Usually(&'a Term),
    /// No event may name another stream.
    Only(&'a Term),
}

#[derive(Debug)]
pub struct Published {
    pub receipt: Receipt,
    pub warnings: Vec<ReadError>,
    pub skipped: Skipped,
}

impl Destined<'_> {
    fn stream(&self) -> &Term {
        match self {
            Self::Anywhere => &NO_STREAM,
            Self::Usually(stream) | Self::Only(stream) => stream,
        }
    }
}

impl Publication {
    pub fn arriving_now() -> Self {
        Self {
            events: Vec::new(),
            origins: Vec::new(),
            arrival: bdpl_tasks::now(),
            bytes: 0,
            warnings: Vec::new(),
            skipped: Skipped::default(),
            attached: None,
        }
    }

    /// Logs `changes` in the same write as the events, so that a source's position cannot part from its events.
    pub fn attach(&mut self, changes: WriteBatch) {
        self.attached = Some(self.attached.take().unwrap_or_default().then(changes));
    }

    /// Adds the events of an RDF text. Only the limits, the seed of ids and the default graph are taken from `options`.
    pub fn add_text(
        &mut self,
        text: &[u8],
        format: EventFormat,
        destined: Destined<'_>,
        options: ReadOptions,
    ) -> Result<()> {
        let options = self.options_for(destined, options);
        let mut reader = EventReader::new(format, options.clone());
        reader.record_lines();
        reader.feed(text)?;
        reader.finish()?;
        let events = reader.take_events();
        let mut warnings = reader.take_warnings();
        if events.is_empty() {
            return Err(warnings.pop().map_or(BusError::NoEvent, BusError::Read));
        }
        self.add_all(events, reader.take_lines(), &options, destined)?;
        self.warnings.append(&mut warnings);
        Ok(())
    }

    /// What a reader for [`Publication::add_read`] must be made with.
    pub fn options_for(&self, destined: Destined<'_>, options: ReadOptions) -> ReadOptions {
        ReadOptions {
            stream: destined.stream().clone(),
            regroup: true,
            missing_time: MissingTime::Fixed(self.arrival),
            max_total_bytes: self.room(&options),
            ..options
        }
    }

    /// Adds all of the text's events, or none. If the reader skips errors, a refused event is skipped too.
    /// Gives the reader, which has finished.
    pub fn add_read(
        &mut self,
        new_reader: impl Fn() -> Reader,
        text: &[u8],
        destined: Destined<'_>,
    ) -> Result<Reader> {
        let mut reader = Reader::read_whole(text, || {
            let mut reader = new_reader();
            reader.record_lines();
            reader
        })?;
        let events = reader.take_events();
        let mut warnings = reader.take_warnings();
        let Skipped { count, mut causes } = reader.take_skipped();
        // If no row at all can be read, the options are more likely to be wrong than each of the rows.
        let has_read_a_row =
            !events.is_empty() || reader.may_be_empty() || causes.iter().any(|cause| cause.is_too_large);
        if !has_read_a_row {
            let cause = causes.into_iter().next().or(warnings.pop());
            return Err(cause.map_or(BusError::NoEvent, BusError::Read));
        }
        self.add_all(events, reader.take_lines(), reader.options(), destined)?;
        self.warnings.append(&mut warnings);
        self.skipped.count += count;
        self.skipped.causes.append(&mut causes);
        Ok(reader)
    }

    /// Adds all events that a reader has by now, or none. The reader must [record lines](Reader::record_lines).
    pub fn add_taken(&mut self, reader: &mut Reader, destined: Destined<'_>) -> Result<()> {
        self.add_all(reader.take_events(), reader.take_lines(), reader.options(), destined)
    }

    fn add_all(
        &mut self,
        events: Vec<Event>,
        lines: Vec<u64>,
        options: &ReadOptions,
        destined: Destined<'_>,
    ) -> Result<()> {
        debug_assert_eq!(events.len(), lines.len());
        let input = Arc::<str>::from(options.name.as_str());
        let count_before = self.events.len();
        let bytes_before = self.bytes;
        for (event, line) in events.into_iter().zip(lines) {
            let origin = Origin { input: input.clone(), line, skips_errors: options.skips_errors };
            if let Err(error) = self.add(event, Some(origin), destined) {
                self.events.truncate(count_before);
                self.origins.truncate(count_before);
                self.bytes = bytes_before;
                return Err(error);
            }
        }
        Ok(())
    }

    pub fn add_graph(&mut self, draft: Draft, destined: Destined<'_>, options: &ReadOptions) -> Result<()> {
        let limit = options.max_event_bytes.min(self.room(options));
        match draft.triples.iter().map(Triple::text_len).sum::<usize>() {
            0 => return Err(BusError::NoEvent),
            size if size > limit => {
                return Err(BusError::EventTooLarge { name: options.name.clone(), limit });
            }
            _ => {}
        }
        let defaults =
            Defaults { stream: destined.stream(), time: self.arrival, serial: 0, seed: options.id_seed };
        let wrong = |cause| BusError::WrongMessage(format!("{}: {cause}", options.name));
        self.add(draft.finish(defaults).map_err(wrong)?, None, destined)
    }

    /// What is left of the limit on all events together.
    pub fn room(&self, options: &ReadOptions) -> usize {
        options.max_total_bytes.saturating_sub(self.bytes)
    }

    fn add(&mut self, event: Event, origin: Option<Origin>, destined: Destined<'_>) -> Result<()> {
        match &origin {
            Some(origin) if origin.skips_errors => {
                if let Err(error) = self.check(&event, None, destined) {
                    self.skipped.add(ReadError::new(origin.place(), error));
                    return Ok(());
                }
            }
            _ => self.check(&event, origin.as_ref(), destined)?,
        }
        self.bytes += event.text_len();
        self.events.push(event);
        self.origins.push(origin);
        Ok(())
    }

    /// The error names the place of `origin`.
    fn check(&self, event: &Event, origin: Option<&Origin>, destined: Destined<'_>) -> Result<()> {
        let refused =
            || RefusedEvent { id: event.id().clone(), place: origin.map(Origin::place).map(Box::new) };
        let named = event.stream();
        match destined {
            Destined::Only(stream) if stream != named => {
                Err(BusError::OtherStream { event: refused(), named: named.clone(), sent_to: stream.clone() })
            }
            Destined::Anywhere if *named == *NO_STREAM => Err(BusError::NoStream(refused())),
            _ if event.time() > self.arrival + MOST_AHEAD => {
                Err(BusError::FutureTime { event: refused(), time: event.time(), now: self.arrival })
            }
            _ => Ok(()),
        }
    }

    pub fn arrival(&self) -> Time {
        self.arrival
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Where the event with this index begins, if it was read from text.
    pub fn place_of(&self, index: usize) -> Option<Place> {
        self.origins[index].as_ref().map(Origin::place)
    }

    /// Whether any event is to be skipped if it has an error.
    pub fn skips_errors(&self) -> bool {
        self.origins.iter().flatten().any(|origin| origin.skips_errors)
    }

    /// Leaves out the events that have these errors, each given with its event's index, in ascending order.
    /// If one event may not be skipped, none is, and its error is returned.
    pub fn skip<E: Display>(&mut self, errors: Vec<(usize, E)>) -> Result<(), (usize, E)> {
        let mut causes = Vec::new();
        let mut is_kept = vec![true; self.events.len()];
        for (index, error) in errors {
            let Some(origin) = self.origins[index].as_ref().filter(|origin| origin.skips_errors) else {
                return Err((index, error));
            };
            causes.push(ReadError::new(origin.place(), error));
            is_kept[index] = false;
        }
        for cause in causes {
            self.skipped.add(cause);
        }
        let mut answers = is_kept.iter();
        self.events.retain(|_| answers.next() == Some(&true));
        let mut answers = is_kept.iter();
        self.origins.retain(|_| answers.next() == Some(&true));
        Ok(())
    }

    /// The events whose ids would make [`Publication::commit`] fail now, each by its index.
    pub fn conflicts(
        &self,
        store: &Store,
        shares_ids: impl Fn(&Term, &Term) -> bool + Clone + Send + 'static,
    ) -> Result<Vec<(usize, StoreError)>> {
        let errors = store.conflicts(&self.events, Some(self.arrival), shares_ids)?;
        Ok(errors.into_iter().enumerate().filter_map(|(index, error)| Some((index, error?))).collect())
    }

    /// Whether a commit that has failed may be tried again. The first try uses up what is attached.
    pub fn can_be_retried(&self) -> bool {
        self.attached.is_none()
    }

    /// Returns once the events are on disk. `shares_ids` is as for [`WriteBatch::sharing_ids`].
    pub fn commit(
        &mut self,
        store: &Store,
        shares_ids: impl Fn(&Term, &Term) -> bool + Send + 'static,
    ) -> Result<Published> {
        let events = WriteBatch::publish(self.events.clone(), Some(self.arrival)).sharing_ids(shares_ids);
        let receipt = store.commit(events.then(self.attached.take().unwrap_or_default()))?;
        let warnings = std::mem::take(&mut self.warnings);
        Ok(Published { receipt, warnings, skipped: std::mem::take(&mut self.skipped) })
    }
}
