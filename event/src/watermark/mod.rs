//! A stream's *watermark* is the time up to which the stream is believed complete. It is worked out from the times of
//! the events and of their arrivals alone, so all who follow one log come to the same.

mod lag;

use foldhash::HashMap;
use lag::Lag;
use serde::{Deserialize, Serialize};

use crate::{Event, Span, Term, Time};

const MILLISECOND: i128 = 1_000_000;
const SECOND: i128 = 1000 * MILLISECOND;
/// A stream whose times are this near to the wall clock is live.
const NEAR: Span = Span(5 * 60 * SECOND);
/// So is one that keeps the wall clock's pace, up to this far behind.
const MOST_OFFSET: Span = Span(24 * 3600 * SECOND);
/// An event is *ahead* if its time is this much after its arrival.
const AHEAD: Span = Span(SECOND);
/// The idle delay covers this much jitter, which therefore teaches nothing.
const JITTER: Span = Span(400 * MILLISECOND);
/// For this long after its last event, beside the idle delay, a stream holds the others back.
pub const PATIENCE: Span = Span(500 * MILLISECOND);
/// A stream that has kept pace is known to have its offset, and is waited for longer.
const PATIENCE_WITH_PACE: Span = Span(60 * SECOND);

/// The watermark of one stream.
///
/// Its methods take `wall`, which is the wall clock less the idle delay, and `least`, the least that the reader waits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Watermark {
    /// The greatest time that is believed. There is none before the first event.
    greatest: Option<Time>,
    /// When an event with that time last arrived.
    heard_at: Time,
    last_arrival: Time,
    /// Above one if most of the latest events were ahead: the source's clock is fast, and its times are believed.
    lead: i8,
    pace: Pace,
    /// How far events come behind the greatest time.
    disorder: Lag,
    /// How far they come behind that time run on with the wall clock, as when a source saves them up.
    saving: Lag,
    /// The delay that a user has set, in place of what is learned.
    pub set_delay: Option<Span>,
    /// Whether only the queries that name the stream see it.
    pub is_named_only: bool,
    /// For each source that is catching up, its number and the time that it has come to.
    pub sources_behind: Vec<(u64, Time)>,
}

/// For how many arrivals in a row the stream's offset from the wall clock has stayed the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Pace {
    since: Time,
    offset: Span,
    arrivals: u8,
}

/// The watermarks of all streams that publishers write to.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Watermarks(pub HashMap<Term, Watermark>);

impl Watermarks {
    /// Takes the events that arrived together, each with whether it is seen only by name. Gives their streams.
    pub fn observe<'a>(
        &mut self,
        arrival: Time,
        events: impl Iterator<Item = (&'a Event, bool)>,
    ) -> Vec<Term> {
        let mut streams: Vec<(&Term, bool, Vec<Time>)> = Vec::new();
        let mut numbers = HashMap::default();
        let mut number = 0;
        for (event, is_named_only) in events {
            if streams.get(number).is_none_or(|(stream, ..)| *stream != event.stream()) {
                number = *numbers.entry(event.stream()).or_insert(streams.len());
                if number == streams.len() {
                    streams.push((event.stream(), is_named_only, Vec::new()));
                }
            }
            streams[number].2.push(event.time());
        }
        for (stream, is_named_only, times) in &streams {
            let watermark = self.0.entry((*stream).clone()).or_default();
            watermark.is_named_only = *is_named_only;
            watermark.observe(arrival, times);
        }
        streams.into_iter().map(|(stream, ..)| stream.clone()).collect()
    }

    /// See [`Watermark::hold_for`]. A stream of which nothing is left to say is forgotten.
    pub fn hold_for(&mut self, stream: &Term, source: u64, time: Option<Time>) {
        let watermark = self.0.entry(stream.clone()).or_default();
        watermark.hold_for(source, time);
        if *watermark == Watermark::default() {
            self.0.remove(stream);
        }
    }
}

impl Watermark {
    /// Takes the times of events that arrived together. Their order among each other does not matter to any reader.
    pub fn observe(&mut self, arrival: Time, times: &[Time]) {
        let before = self.greatest;
        let ran_on = before.map(|greatest| greatest + Span(arrival.0 - self.heard_at.0));
        let mut newest = None;
        for &time in times {
            let is_ahead = time > arrival + AHEAD;
            self.lead = (self.lead + if is_ahead { 1 } else { -1 }).clamp(-32, 32);
            if !is_ahead || self.lead > 1 {
                newest = newest.max(Some(time));
            }
        }
        self.last_arrival = arrival;
        if newest >= before {
            let newest = newest.unwrap_or(arrival);
            self.greatest = Some(newest);
            self.heard_at = arrival;
            self.pace.observe(arrival, Span(arrival.0 - newest.0));
        }
        // The partitions of a backlog come in any order, which says nothing of how the stream lags.
        let Some(greatest) = self.greatest.filter(|_| self.sources_behind.is_empty()) else { return };
        if let Some(before) = before {
            // Episodes go by the stream's own time, so a fast replay learns as its source did, and an upload is one episode.
            self.disorder.observe(greatest, times.iter().map(|time| Span(before.0 - time.0)));
        }
        if self.is_live() {
            let expected = ran_on.map_or(greatest, |ran_on| ran_on.max(greatest));
            let lags = times.iter().map(|time| Span(expected.0 - time.0));
            self.saving.observe(arrival, lags.map(|lag| if lag > JITTER { lag } else { Span::ZERO }));
        }
    }

    /// Forgets the events, as when the stream is deleted.
    pub fn reset(&mut self) {
        let sources_behind = std::mem::take(&mut self.sources_behind);
        *self = Self { set_delay: self.set_delay, sources_behind, ..Self::default() };
    }

    /// Keeps the watermark from passing the time that a source has come to. With `None`, that source has caught up.
    pub fn hold_for(&mut self, source: u64, time: Option<Time>) {
        self.sources_behind.retain(|(other, _)| *other != source);
        self.sources_behind.extend(time.map(|time| (source, time)));
    }

    /// Whether the stream has had an event, or a source says that it will.
    pub fn has_begun(&self) -> bool {
        self.greatest.is_some() || !self.sources_behind.is_empty()
    }

    /// How far the sources that are catching up let the watermark go.
    fn by_sources(&self, least: Span) -> Time {
        let slowest = self.sources_behind.iter().map(|(_, time)| *time).min();
        slowest.map_or(Time::FOREVER, |time| {
            (time - self.set_delay.unwrap_or_else(|| self.disorder.delay()).max(least)).max(Time::NEVER)
        })
    }

    pub fn greatest(&self) -> Option<Time> {
        self.greatest
    }

    /// How far the stream's events come out of order, or for how long its source saves them up.
    pub fn delay(&self) -> Span {
        self.set_delay.unwrap_or_else(|| self.disorder.delay().max(self.saving.delay()))
    }

    /// A longer delay that would cover what steadily comes late, if there is such.
    pub fn suggested_delay(&self) -> Option<Span> {
        let lags = [&self.disorder, &self.saving];
        let needed = lags.map(|lag| lag.delay().max(lag.needed())).into_iter().max()?;
        // The margin alone is no reason to change a delay that was set.
        (needed.0 * 4 / 5 > self.delay().0 + MILLISECOND).then_some(needed)
    }

    pub fn is_live(&self) -> bool {
        let Some(offset) = self.offset() else { return false };
        offset <= NEAR || (offset <= MOST_OFFSET && self.pace.is_kept())
    }

    fn offset(&self) -> Option<Span> {
        Some(Span(self.heard_at.0 - self.greatest?.0))
    }

    /// The watermark by the events' times alone.
    fn by_events(&self, least: Span) -> Option<Time> {
        Some(self.greatest? - self.set_delay.unwrap_or_else(|| self.disorder.delay()).max(least))
    }

    /// How far a live stream's watermark stays behind `wall` while the stream is quiet.
    pub fn distance(&self, least: Span) -> Option<Span> {
        Some(self.offset().filter(|_| self.is_live())? + self.delay().max(least))
    }

    /// The watermark. It goes on with the wall clock while a live stream is quiet.
    pub fn at(&self, wall: Time, least: Span) -> Option<Time> {
        let own = match self.distance(least) {
            Some(distance) => self.by_events(least).max(Some(wall - distance)),
            None if wall >= self.quiet_at(least) => self.greatest,
            None => self.by_events(least),
        };
        Some(own?.min(self.by_sources(least)))
    }

    /// From when on the stream's own offset no longer holds other streams back.
    fn quiet_at(&self, least: Span) -> Time {
        if !self.is_live() {
            return self.last_arrival + PATIENCE.max(least);
        }
        self.heard_at + self.delay() + if self.pace.is_kept() { PATIENCE_WITH_PACE } else { PATIENCE }
    }

    /// The time beyond which this stream keeps its readers from working.
    pub fn hold(&self, wall: Time, least: Span) -> Time {
        let hold = match self.at(wall, least) {
            Some(own) if wall < self.quiet_at(least) => own,
            Some(own) if self.is_live() => own.max(wall - self.delay().max(least)),
            _ => Time::FOREVER,
        };
        hold.min(self.by_sources(least))
    }

    /// The first `wall` at which the [hold](Watermark::hold) reaches this time, if no event comes.
    pub fn lets_go(&self, time: Time, least: Span) -> Time {
        if self.by_sources(least) < time {
            return Time::FOREVER;
        } else if self.by_events(least).is_none_or(|own| own >= time) {
            return Time::NEVER;
        }
        let quiet_at = self.quiet_at(least);
        match self.distance(least) {
            Some(distance) => (time + distance).min(quiet_at.max(time + self.delay().max(least))),
            None => quiet_at,
        }
    }
}

impl Pace {
    fn observe(&mut self, arrival: Time, offset: Span) {
        let elapsed = arrival.0 - self.since.0;
        if self.arrivals == 0 || (offset.0 - self.offset.0).abs() > SECOND / 2 + elapsed / 10 {
            *self = Self { since: arrival, offset, arrivals: 1 };
        } else if elapsed >= i128::from(self.arrivals.min(2)) * SECOND {
            self.arrivals = self.arrivals.saturating_add(1);
            if elapsed > 60 * SECOND && self.is_kept() {
                *self = Self { since: arrival, offset, ..*self };
            }
        }
    }

    fn is_kept(self) -> bool {
        self.arrivals >= 3
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const START: i128 = 1_700_000_000;

    fn at(seconds: f64) -> Time {
        Time(START * SECOND + (seconds * 1e9) as i128)
    }

    /// Each second, an event on time and those that `more` gives, by how many seconds they are behind.
    fn follow(
        watermark: &mut Watermark,
        seconds: std::ops::Range<u32>,
        more: impl Fn(u32) -> Vec<f64>,
    ) -> f64 {
        for second in seconds {
            let now = f64::from(second);
            watermark.observe(at(now), &[at(now)]);
            let times = Vec::from_iter(more(second).into_iter().map(|behind| at(now - behind)));
            if !times.is_empty() {
                watermark.observe(at(now + 0.1), &times);
            }
        }
        watermark.delay().0 as f64 / 1e9
    }

    #[test]
    fn a_steady_lag_is_learned_and_forgotten() {
        let watermark = &mut Watermark::default();
        assert_eq!(follow(watermark, 0..20, |_| vec![]), 0.0);
        assert!((15.0..20.0).contains(&follow(watermark, 20..50, |second| vec![
            15.0;
            usize::from(
                second % 10 == 0
            )
        ])));
        assert_eq!(follow(watermark, 50..90, |_| vec![]), 0.0);
    }

    #[test]
    fn strays_uploads_and_events_from_the_future_teach_nothing() {
        let watermark = &mut Watermark::default();
        let more = |second| match second {
            10 => vec![50.0],
            20 => vec![86_400.0],
            30 => vec![-240.0],
            40 => (0..800).map(f64::from).collect(),
            _ => vec![],
        };
        for second in 0..60 {
            assert_eq!(follow(watermark, second..second + 1, more), 0.0, "{second}");
            assert_eq!(watermark.hold(at(f64::from(second) - 0.5), Span::ZERO), at(f64::from(second)));
        }
    }

    #[test]
    fn a_long_lag_is_learned_only_if_most_events_have_it() {
        let watermark = &mut Watermark::default();
        assert_eq!(follow(watermark, 0..60, |second| vec![600.0; usize::from(second % 4 == 0)]), 0.0);
        assert!(watermark.suggested_delay().is_some_and(|delay| delay > Span(600 * SECOND)));
        assert!(follow(watermark, 60..200, |_| vec![600.0; 3]) > 600.0);
        assert_eq!(watermark.suggested_delay(), None);
    }

    #[test]
    fn a_source_that_saves_up_is_waited_for_after_two_batches_but_its_events_are_not() {
        let mut watermark = Watermark::default();
        for flush in [8.0, 16.0] {
            watermark
                .observe(at(flush), &Vec::from_iter((0..8).map(|step| at(flush - 7.0 + f64::from(step)))));
        }
        assert_eq!(watermark.hold(at(23.5), Span::ZERO), at(16.0));
        let wall = watermark.lets_go(at(17.0), Span::ZERO);
        assert!(wall < at(28.0) && watermark.hold(wall, Span::ZERO) >= at(17.0));
    }

    #[test]
    fn a_source_that_is_behind_holds_the_watermark_and_teaches_nothing() {
        let watermark = &mut Watermark::default();
        watermark.hold_for(1, Some(Time::NEVER));
        assert_eq!(watermark.hold(at(0.0), Span::ZERO), Time::NEVER);
        watermark.hold_for(1, Some(at(5.0)));
        watermark.hold_for(2, Some(at(9.0)));
        assert_eq!(follow(watermark, 0..50, |_| vec![15.0]), 0.0);
        assert_eq!(watermark.hold(at(1000.0), Span::ZERO), at(5.0));
        assert_eq!(watermark.lets_go(at(6.0), Span::ZERO), Time::FOREVER);
        watermark.hold_for(1, None);
        assert_eq!(watermark.at(at(1000.0), Span::ZERO), Some(at(9.0)));
        watermark.hold_for(2, None);
        assert_eq!(watermark.hold(at(1000.0), Span::ZERO), at(1000.0));
    }

    #[test]
    fn a_slow_clock_is_live_and_a_replay_is_not() {
        let [mut slow, mut replay] = [Watermark::default(), Watermark::default()];
        for step in 0..10 {
            let now = f64::from(step) / 2.0;
            slow.observe(at(now), &[at(now - 360.0)]);
            replay.observe(at(now), &[at(10.0 * now - 3600.0)]);
        }
        assert_eq!(slow.at(at(10.0), Span::ZERO), Some(at(-350.0)));
        assert_eq!(replay.at(at(10.0), Span::ZERO), replay.greatest());
        assert_eq!(replay.hold(at(10.0), Span::ZERO), Time::FOREVER);
    }
}
