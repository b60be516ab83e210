//! Giving the engine work.

use bdpl_compiler::TimeSource;
use bdpl_event::{Event, Span, Term, Time, Watermark, Watermarks};

use super::engine::Engine;
use crate::time::{Cause, Delivery, Ending, Step, Task};

/// Who sees an event, and where it stands among the others.
#[derive(Clone, Copy, Debug, Default)]
pub struct Audience<'a> {
    /// Only the queries that name the event's stream see it.
    pub is_named_only: bool,
    /// The id of a query that does not see the event, since it derived the event in another engine and saw it there.
    pub except: Option<&'a str>,
    /// The event's place in the order of arrival, if that is not simply counted. Places ascend from 1.
    pub place: Option<u64>,
    /// The least time among this event and those that were announced with it and come after it. An engine that
    /// [waits](crate::EngineMode::waits) moves no clock for an event that has none.
    pub horizon: Option<Time>,
    /// The event has been [relayed](Engine::relay) or derived before, and now goes to the queries with this other source
    /// of time.
    pub only: Option<TimeSource>,
    /// How many repairs in a row have led to the event.
    pub round: u8,
}

/// An event that another engine has derived.
#[derive(Clone, Debug)]
pub struct Relayed<'a> {
    pub event: Event,
    /// The id of the query that derived it, and that query's source of time.
    pub query: &'a str,
    pub source: TimeSource,
    /// See [`Provenance::made`](crate::Provenance::made).
    pub made: Time,
    /// The place of its cause.
    pub place: u64,
    pub is_named_only: bool,
}

impl Engine {
    /// `arrival` is the event's time for queries with `TIME arrival`.
    #[inline]
    pub fn push(&mut self, event: Event, arrival: Time) {
        self.push_for(event, arrival, Audience::default());
    }

    // Otherwise the arguments go through memory, and reading them back stalls for a twentieth of an event's time.
    #[inline(always)]
    pub fn push_for(&mut self, event: Event, arrival: Time, audience: Audience<'_>) {
        self.counters.events += 1;
        let delivery = self.delivery_of(event, arrival, audience);
        self.agenda.inputs.push_back(Task::Deliver(delivery));
    }

    /// Withdraws an event that was given before. The audience must have the event's own place.
    pub fn retract(&mut self, event: Event, audience: Audience<'_>) {
        let delivery = self.delivery_of(event, self.arrival, audience);
        self.agenda.inputs.push_back(Task::Retract(delivery));
    }

    /// Takes a result of another engine, which must be given just before its cause, if this engine gets that at all. All the
    /// engines must [rank](Engine::add_ranked) their queries alike.
    pub fn relay(&mut self, Relayed { event, query, source, made, place, is_named_only }: Relayed<'_>) {
        let audience = Audience {
            is_named_only,
            except: Some(query),
            place: Some(place),
            only: Some(source),
            ..Audience::default()
        };
        let mut delivery = self.delivery_of(event, made, audience);
        if delivery.stamp.time == made {
            delivery.arrival = delivery.event.time();
        }
        delivery.is_derived = true;
        delivery.is_history = true;
        self.agenda.inputs.push_back(Task::Relay(delivery));
    }

    #[inline(always)]
    fn delivery_of(&self, event: Event, arrival: Time, audience: Audience<'_>) -> Box<Delivery> {
        let place = audience.place.unwrap_or(self.counters.events);
        Box::new(Delivery {
            stamp: event.stamp(place),
            event,
            arrival,
            place,
            horizon: audience.horizon.unwrap_or(Time::NEVER),
            cause: Cause::default(),
            author: None,
            is_derived: false,
            is_named_only: audience.is_named_only,
            seen_by: audience.except.and_then(|id| Some(self.queries[*self.by_id.get(id)?].serial)),
            only: audience.only,
            is_muted: false,
            is_history: audience.only.is_none(),
            round: audience.round,
        })
    }

    /// Tells an engine that [waits](crate::EngineMode::waits) of the events that have arrived together, each with whether
    /// it is seen only by name. They must then be pushed, and the engine [settled](Engine::settle).
    pub fn announce<'a>(&mut self, arrival: Time, events: impl Iterator<Item = (&'a Event, bool)>) {
        self.clocks.announce(arrival, events);
    }

    /// When the events that were last announced arrived.
    pub fn announced(&self) -> Time {
        self.clocks.waiting.announced
    }

    /// Moves the clocks as far as the announced events allow.
    pub fn settle(&mut self) {
        self.agenda.inputs.push_back(Task::Settle);
    }

    /// Takes up what is known of the streams so far. It takes the place of all that the engine has learned.
    pub fn set_watermarks(&mut self, watermarks: Watermarks, now: Time) {
        self.clocks.waiting.changed.extend(watermarks.0.keys().cloned());
        self.clocks.waiting.watermarks = watermarks;
        self.clocks.waiting.now = now;
    }

    /// Sets a stream's delay or, with `None`, has it learned again.
    pub fn set_delay(&mut self, stream: &Term, delay: Option<Span>) {
        self.clocks.change_watermark(stream, |watermark| watermark.set_delay = delay);
    }

    /// Keeps a stream's watermark from passing the time that a source has come to. With `None`, that source has caught up.
    pub fn hold_for(&mut self, stream: &Term, source: u64, time: Option<Time>) {
        self.clocks.hold_for(stream, source, time);
    }

    /// The stream has been emptied, so its next events may have any times.
    pub fn reset_watermark(&mut self, stream: &Term) {
        self.clocks.change_watermark(stream, Watermark::reset);
    }

    pub fn watermarks(&self) -> &Watermarks {
        &self.clocks.waiting.watermarks
    }

    /// Moves every clock that is behind `time` to it, which fires the deadlines before it. [`Time::FOREVER`] ends the
    /// input too.
    pub fn advance(&mut self, time: Time) {
        let is_end = time >= Time::FOREVER;
        if is_end {
            self.agenda.inputs.push_back(Task::Flush);
        }
        self.agenda.inputs.push_back(Task::Advance(time));
        if is_end {
            self.agenda.inputs.push_back(Task::Finish(Ending::All));
        }
    }

    /// Moves every clock to the greatest time that it has heard of, so that no event is left in a reorder buffer.
    pub fn release(&mut self) {
        self.agenda.inputs.push_back(Task::Release);
    }

    /// Moves every clock to where it would be had the events been taken as they came.
    pub fn release_as_given(&mut self) {
        for (slot, query) in &self.queries {
            let greatest = self.clocks.reading_of(slot).greatest.min(self.clocks.waiting.now);
            self.clocks.aim_query(slot, greatest - query.plan.options.lateness.unwrap_or_default());
        }
    }

    /// Ends the input: buffered events are seen, greedy runs end, and open windows and sessions close. No deadline fires
    /// for that.
    pub fn finish(&mut self) {
        self.agenda.inputs.push_back(Task::Flush);
        self.agenda.inputs.push_back(Task::Finish(Ending::All));
    }

    /// Does the first half of [`Engine::finish`], so that the queries can be repaired for their runs before any window closes.
    pub fn end_runs(&mut self) {
        self.agenda.inputs.push_back(Task::Flush);
        self.agenda.inputs.push_back(Task::Finish(Ending::Runs));
    }

    /// The streams have been silent up to this time on the wall clock, so the watermarks of the live ones go on.
    pub fn tick(&mut self, wall: Time) {
        self.agenda.inputs.push_back(Task::Tick(wall));
    }

    /// Gives the first time at which a [tick](Engine::tick) would let an event go or fire a deadline.
    pub fn next_tick(&self) -> Option<Time> {
        self.clocks.next_tick()
    }

    /// Gives the position of the last event that was seen, pushed or derived. The first event has position 1.
    pub fn position(&self) -> u64 {
        self.counters.position
    }

    /// Gives the step at which the last output came.
    pub fn step(&self) -> Step {
        self.agenda.step
    }
}
