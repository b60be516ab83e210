use std::sync::LazyLock;

use bdpl_event::{Event, EventFormat, EventReader, MissingTime, ReadError, ReadOptions, Span, Term, Time};
use bdpl_storage::{Proposal, Receipt, Store};

use crate::error::{BusError, Result};

/// How far ahead of its arrival an event's time may be.
const MOST_AHEAD: Span = Span(5 * 60 * 1_000_000_000);

/// With its space, no event can name it.
static NO_STREAM: LazyLock<Term> = LazyLock::new(|| Term::iri("no stream"));

/// Events that were sent together and are fit to be logged, all or none.
#[derive(Debug)]
pub struct Publication {
    events: Vec<Event>,
    arrival: Time,
    warnings: Vec<ReadError>,
}

#[derive(Debug)]
pub struct Published {
    pub receipt: Receipt,
    pub warnings: Vec<ReadError>,
}

impl Publication {
    /// With no `stream`, each event must name its own. Of `options`, the limits and the seed of ids count.
    pub fn read(
        text: &[u8],
        format: EventFormat,
        stream: Option<&Term>,
        options: ReadOptions,
    ) -> Result<Self> {
        let arrival = bdpl_storage::now();
        let options = ReadOptions {
            stream: stream.unwrap_or(&NO_STREAM).clone(),
            regroup: true,
            missing_time: MissingTime::Fixed(arrival),
            ..options
        };
        let mut reader = EventReader::new(format, options);
        reader.feed(text)?;
        reader.finish()?;
        let (events, mut warnings) = (reader.take_events(), reader.take_warnings());
        if events.is_empty() {
            return Err(warnings.pop().map_or(BusError::NoEvent, BusError::Read));
        }
        for event in &events {
            let (id, named) = (|| event.id().clone(), event.stream());
            match stream {
                Some(stream) if stream != named => {
                    return Err(BusError::OtherStream {
                        id: id(),
                        named: named.clone(),
                        sent_to: stream.clone(),
                    });
                }
                None if *named == *NO_STREAM => return Err(BusError::NoStream(id())),
                _ if event.time() > arrival + MOST_AHEAD => {
                    return Err(BusError::FutureTime { id: id(), time: event.time(), now: arrival });
                }
                _ => {}
            }
        }
        Ok(Self { events, arrival, warnings })
    }

    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// Returns once the events are on disk. `shares_ids` is as for [`Proposal::sharing_ids`].
    pub fn commit(
        self,
        store: &Store,
        shares_ids: impl Fn(&Term, &Term) -> bool + Send + 'static,
    ) -> Result<Published> {
        let receipt =
            store.commit(Proposal::publish(self.events, Some(self.arrival)).sharing_ids(shares_ids))?;
        Ok(Published { receipt, warnings: self.warnings })
    }
}
