//! How far the watermarks let each clock go.
//!
//! A clock goes up to the least watermark of the streams that hold it, and never past the time that some stream has reached.

use bdpl_compiler::TimeSource;
use bdpl_event::{Event, PATIENCE, Span, Term, Time, Watermark, Watermarks};
use foldhash::HashSet;

use super::clock::{Clock, ClockReading, SavedClock};
use super::clocks::Clocks;
use super::flows::{ClockSource, Upstream};

/// What the engine knows of its streams and of the wall clock.
#[derive(Debug)]
pub(crate) struct Waiting {
    pub watermarks: Watermarks,
    /// The streams whose watermarks have changed since the last checkpoint.
    pub changed: HashSet<Term>,
    /// When the events that were last announced arrived.
    pub announced: Time,
    /// The wall clock, as far as it is known.
    pub now: Time,
    /// The time of the last tick. The streams' silence is believed up to here.
    pub wall: Time,
    /// The clocks that the events last announced have a bearing on.
    pub(super) unsettled: Vec<usize>,
}

impl Default for Waiting {
    fn default() -> Self {
        let watermarks = Watermarks::default();
        Self {
            watermarks,
            changed: HashSet::default(),
            announced: Time::NEVER,
            now: Time::NEVER,
            wall: Time::NEVER,
            unsettled: Vec::new(),
        }
    }
}

/// What a clock's streams allow at one moment.
#[derive(Clone, Copy, Debug)]
pub(super) struct Bounds {
    hold: Time,
    /// How far the live streams have come, with their silence.
    ran_on: Time,
    /// An event with a later time than this has not shown that its stream has come so far.
    believed: Time,
}

impl Default for Bounds {
    fn default() -> Self {
        Self { hold: Time::FOREVER, ran_on: Time::NEVER, believed: Time::NEVER }
    }
}

impl Bounds {
    #[inline]
    fn limit(self, reading: ClockReading) -> Time {
        self.hold.min(self.ran_on.max(reading.greatest.min(self.believed)))
    }
}

impl Clock {
    #[inline]
    pub(super) fn limit(&self) -> Time {
        self.bounds.limit(self.reading)
    }
}

/// One of the streams that a clock follows.
struct Input<'a> {
    /// The stream that the clock's own queries read, if they may know it.
    via: Option<&'a Term>,
    /// A stream that has never had an event has none.
    watermark: Option<&'a Watermark>,
    holds: bool,
}

/// Where a query's clock stands.
#[derive(Clone, Debug)]
pub(crate) struct Standing {
    pub time: Time,
    pub held_by: Option<Term>,
    /// Whether the clock goes on if no event comes.
    pub is_live: bool,
}

impl Clocks {
    fn inputs<'a>(
        &'a self,
        source: &'a ClockSource,
        upstream: &'a Upstream,
    ) -> impl Iterator<Item = Input<'a>> {
        let watermarks = &self.waiting.watermarks.0;
        let named = upstream.streams.iter().map(|followed| {
            let watermark = watermarks.get(&followed.stream).filter(|watermark| watermark.has_begun());
            Input { via: Some(&followed.via), watermark, holds: watermark.is_some() || !followed.has_writer }
        });
        let unnamed = upstream.all_for.iter().flat_map(move |owner| {
            let authorizer = self.authorizer.as_deref();
            let is_seen = move |(stream, watermark): &(&Term, &Watermark)| {
                !watermark.is_named_only
                    && watermark.greatest().is_some()
                    && authorizer.is_none_or(|authorizer| authorizer.shows_stream(owner.as_deref(), stream))
            };
            watermarks.iter().filter(is_seen).map(move |(stream, watermark)| Input {
                via: (*owner == source.owner).then_some(stream),
                watermark: Some(watermark),
                holds: authorizer.is_none_or(|authorizer| authorizer.owns(owner.as_deref(), stream)),
            })
        });
        named.chain(unnamed)
    }

    /// Also gives the stream that holds the clock back most.
    fn bounds_at<'a>(&'a self, clock: &'a Clock, now: Time, wall: Time) -> (Bounds, Option<&'a Term>) {
        let Upstream { lateness, margin, follows_wall, .. } = clock.upstream;
        let mut bounds = Bounds { believed: now, ..Bounds::default() };
        let mut held_by = None;
        for input in self.inputs(&clock.source, &clock.upstream) {
            let hold = match input.watermark {
                Some(watermark) => {
                    bounds.believed = bounds.believed.max(watermark.greatest().unwrap_or(Time::NEVER));
                    if watermark.is_live() {
                        bounds.ran_on =
                            bounds.ran_on.max(watermark.at(wall, lateness).unwrap_or(Time::NEVER));
                    }
                    watermark.hold(wall, lateness)
                }
                None if clock.began.is_some_and(|began| wall < began + PATIENCE) => Time::NEVER,
                None => Time::FOREVER,
            };
            if input.holds && hold < bounds.hold {
                bounds.hold = hold;
                held_by = input.via;
            }
        }
        if follows_wall {
            bounds.ran_on = bounds.ran_on.max(now);
            bounds.hold = bounds.hold.min(now - lateness);
        }
        bounds.hold = bounds.hold - margin;
        (bounds, held_by)
    }

    pub(super) fn update_bounds(&mut self, id: usize) {
        self.clocks[id].bounds = self.bounds_at(&self.clocks[id], self.waiting.now, self.waiting.wall).0;
    }

    /// Takes note of the events that arrived together.
    pub fn announce<'a>(&mut self, arrival: Time, events: impl Iterator<Item = (&'a Event, bool)>) {
        let waiting = &mut self.waiting;
        waiting.announced = arrival;
        waiting.now = waiting.now.max(arrival);
        let streams = waiting.watermarks.observe(arrival, events);
        if streams.is_empty() {
            return;
        }
        let by_name = streams.iter().filter_map(|stream| self.by_stream.get(stream)).flatten();
        let mut ids = Vec::from_iter(by_name.chain(&self.on_every_stream).copied());
        ids.sort_unstable();
        ids.dedup();
        waiting.changed.extend(streams);
        for id in &ids {
            let clock = &mut self.clocks[*id];
            clock.began.get_or_insert(arrival);
            if std::mem::take(&mut clock.is_checkpointed) {
                self.moved.push(*id);
            }
            self.update_bounds(*id);
        }
        self.waiting.unsettled.append(&mut ids);
    }

    /// Sets a query's clock on its way to all that the watermarks allow, although none of its streams has had an event.
    pub fn aim_at_limit(&mut self, query: usize) {
        let id = self.of_query[query];
        self.update_bounds(id);
        self.aim(id, self.clocks[id].limit());
    }

    pub fn saved(&self, id: usize) -> SavedClock {
        let Clock { reading, began, .. } = self.clocks[id];
        SavedClock { reading, began, is_unsettled: self.waiting.unsettled.contains(&id) }
    }

    /// Gives the clock that a query has just joined the rest of what was saved of it.
    pub fn restore(&mut self, query: usize, saved: SavedClock) {
        let id = self.of_query[query];
        self.clocks[id].began = self.clocks[id].began.or(saved.began);
        self.update_bounds(id);
        if saved.is_unsettled {
            self.waiting.unsettled.push(id);
        }
    }

    /// Sets the clocks on their way to all that the announced events allow.
    pub fn aim_unsettled(&mut self) {
        for id in std::mem::take(&mut self.waiting.unsettled) {
            if let Some(clock) = self.clocks.get(id)
                && clock.source.time == TimeSource::Event
            {
                self.aim(id, clock.limit());
            }
        }
    }

    /// Sets the clocks on their way to all that the streams' silence allows.
    pub fn aim_by_wall(&mut self, wall: Time) {
        self.waiting.wall = self.waiting.wall.max(wall);
        self.waiting.now = self.waiting.now.max(wall);
        for id in self.ids() {
            let clock = &self.clocks[id];
            if clock.source.time == TimeSource::Event {
                self.update_bounds(id);
                self.aim(id, self.clocks[id].limit());
            } else if clock.reading.time > Time::NEVER {
                self.aim(id, wall);
            }
        }
    }

    /// The first time on the wall clock, less the idle delay, at which a clock gets work if no event comes.
    pub fn next_tick(&self) -> Option<Time> {
        self.clocks.iter().filter_map(|(_, clock)| self.reaches_at(clock, clock.awaited()?)).min()
    }

    fn reaches_at(&self, clock: &Clock, time: Time) -> Option<Time> {
        if clock.source.time == TimeSource::Arrival {
            return Some(time);
        }
        let Upstream { lateness, margin, follows_wall, .. } = clock.upstream;
        let has_heard = clock.reading.greatest >= time;
        let mut let_go = if follows_wall { time + margin + lateness } else { Time::NEVER };
        let mut reached = (has_heard || follows_wall).then_some(time);
        for input in self.inputs(&clock.source, &clock.upstream) {
            let lets_go = match input.watermark {
                Some(watermark) => {
                    let is_there = has_heard && watermark.greatest() >= Some(time);
                    let runs_there = watermark.distance(lateness).map(|distance| time + distance);
                    reached =
                        [reached, runs_there, is_there.then_some(Time::NEVER)].into_iter().flatten().min();
                    watermark.lets_go(time + margin, lateness)
                }
                None => clock.began.map_or(Time::NEVER, |began| began + PATIENCE),
            };
            if input.holds {
                let_go = let_go.max(lets_go);
            }
        }
        Some(reached?.max(let_go)).filter(|due| *due < Time::FOREVER)
    }

    /// Says where a query's clock would stand after a tick at `wall`.
    pub fn standing(&self, query: usize, wall: Time) -> Standing {
        let clock = &self.clocks[self.of_query[query]];
        let reading = clock.reading;
        if clock.source.time == TimeSource::Arrival {
            return Standing { time: reading.time, held_by: None, is_live: true };
        }
        let (bounds, held_by) =
            self.bounds_at(clock, self.waiting.now.max(wall), self.waiting.wall.max(wall));
        let is_held = bounds.hold < bounds.ran_on.max(reading.greatest);
        Standing {
            time: reading.time.max(bounds.limit(reading)),
            held_by: held_by.filter(|_| is_held).cloned(),
            is_live: bounds.ran_on > Time::NEVER,
        }
    }

    /// The latest time that a query's clock has heard of and believes.
    pub fn frontier(&self, query: usize) -> Time {
        let clock = &self.clocks[self.of_query[query]];
        clock.reading.time.max(clock.reading.greatest.min(clock.bounds.believed))
    }

    /// The reading of a clock that has gone over all that its streams have had. `stored` is the greatest time among the
    /// stored events that its own queries read.
    pub fn caught_up(&self, source: &ClockSource, stored: Time) -> ClockReading {
        let Waiting { now, .. } = self.waiting;
        if source.time == TimeSource::Arrival {
            return ClockReading { time: now, greatest: now };
        }
        let upstream = self.flows.upstream_of(source);
        let mut greatest = if upstream.follows_wall { now } else { stored.min(now) };
        let mut delay = upstream.lateness;
        for watermark in self.inputs(source, &upstream).filter_map(|input| input.watermark) {
            greatest = greatest.max(watermark.greatest().unwrap_or(Time::NEVER));
            delay = delay.max(watermark.delay());
        }
        let time = if greatest == Time::NEVER { greatest } else { greatest - delay - upstream.margin };
        ClockReading { time, greatest: greatest.max(stored) }
    }

    /// Changes what is known of one stream.
    pub fn change_watermark(&mut self, stream: &Term, change: impl FnOnce(&mut Watermark)) {
        change(self.waiting.watermarks.0.entry(stream.clone()).or_default());
        self.waiting.changed.insert(stream.clone());
        for id in self.ids() {
            self.update_bounds(id);
        }
    }

    /// See [`Watermark::hold_for`]. The clocks that it frees move once the engine settles.
    pub fn hold_for(&mut self, stream: &Term, source: u64, time: Option<Time>) {
        self.change_watermark(stream, |watermark| watermark.hold_for(source, time));
        let by_name = self.by_stream.get(stream).into_iter().flatten();
        for id in by_name.chain(&self.on_every_stream) {
            if std::mem::take(&mut self.clocks[*id].is_checkpointed) {
                self.moved.push(*id);
            }
            self.waiting.unsettled.push(*id);
        }
    }

    /// It is greater for a query than for those whose results it reads.
    pub fn level_of(&self, query: usize) -> (bool, u32) {
        let upstream = &self.clocks[self.of_query[query]].upstream;
        (!upstream.all_for.is_empty() && !self.flows.is_empty(), upstream.level)
    }

    /// How far a query's clock stays behind events that are taken as they come.
    pub fn lateness_of(&self, query: usize) -> Span {
        self.clocks[self.of_query[query]].upstream.lateness
    }
}
