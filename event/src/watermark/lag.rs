//! Learns by how much a stream's events lag, and tells a steady lag from strays.
//!
//! Late events that come close together are one *episode*. A lag is steady while episodes of at least that size keep
//! coming. So a stray, or an upload of old events, teaches nothing, and what was learned is forgotten when the lag ends.

use serde::{Deserialize, Serialize};

use crate::{Span, Time};

const SECOND: i128 = 1_000_000_000;
/// Any steady lag up to this is waited for.
const SHORT: Span = Span(60 * SECOND);
/// A steady lag up to this is waited for if most of the stream has it.
const LONG: Span = Span(15 * 60 * SECOND);
/// A steady lag up to this is told of, so that a user can set the delay.
const LONGEST: Span = Span(24 * 3600 * SECOND);
/// Events that lag by more than this count towards "most of the stream".
const FAR_BEHIND: Span = Span(15 * SECOND);
const EPISODES_NEEDED: usize = 3;
/// An episode of this many events is a batch that a source has saved up.
const BATCH: u32 = 4;
const MOST_EPISODES: usize = 48;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Lag {
    short: Episodes,
    long: Episodes,
    longest: Episodes,
    /// Above zero if most of the latest events were far behind.
    majority: i8,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Episodes {
    /// Oldest first, without those that enough later ones exceed.
    all: Vec<Episode>,
    steady: Span,
    reviewed_at: Time,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Episode {
    at: Time,
    lag: Span,
    events: u32,
}

impl Lag {
    /// How long to wait, with a margin for the next episode being somewhat worse.
    pub fn delay(&self) -> Span {
        with_margin(self.short.steady.max(self.long.steady))
    }

    /// The delay that would also cover the steady lags that are too long to be learned.
    pub fn needed(&self) -> Span {
        with_margin(self.longest.steady)
    }

    /// Takes the lags of events that arrived together. `now` measures the time between episodes.
    pub fn observe(&mut self, now: Time, lags: impl Iterator<Item = Span>) {
        let [mut short, mut long, mut longest] = [Episode { at: now, ..Episode::default() }; 3];
        for lag in lags {
            let is_far_behind = lag > FAR_BEHIND && lag <= LONG;
            self.majority = (self.majority + if is_far_behind { 1 } else { -1 }).clamp(-64, 64);
            if lag <= Span::ZERO {
                continue;
            }
            if lag <= SHORT {
                short.add(lag, 1);
                continue;
            }
            if lag <= LONG && self.majority > 0 {
                long.add(lag, 1);
            }
            if lag <= LONGEST {
                longest.add(lag, 1);
            }
        }
        self.short.observe(short, Span(SECOND));
        self.long.observe(long, Span(10 * SECOND));
        self.longest.observe(longest, Span(10 * SECOND));
    }
}

fn with_margin(lag: Span) -> Span {
    const MILLISECOND: i128 = 1_000_000;
    Span((lag.0 * 5 / 4 + MILLISECOND - 1) / MILLISECOND * MILLISECOND)
}

impl Episode {
    fn add(&mut self, lag: Span, events: u32) {
        self.lag = self.lag.max(lag);
        self.events = self.events.saturating_add(events);
    }
}

impl Episodes {
    /// What comes within `length` of an episode's start belongs to that episode.
    fn observe(&mut self, new: Episode, length: Span) {
        let mut has_changed = new.events > 0;
        match self.all.last_mut() {
            Some(last) if has_changed && new.at < last.at + length => {
                has_changed = new.lag > last.lag || last.events < BATCH;
                last.add(new.lag, new.events);
            }
            _ if has_changed => self.all.push(new),
            Some(_) => {}
            None => return,
        }
        if has_changed || new.at >= self.reviewed_at + length {
            self.review(new.at);
        }
    }

    fn review(&mut self, now: Time) {
        let all = std::mem::take(&mut self.all);
        for (number, episode) in all.iter().enumerate().skip(all.len().saturating_sub(MOST_EPISODES)) {
            let exceeding = all[number + 1..].iter().filter(|later| later.lag >= episode.lag).count();
            if exceeding < EPISODES_NEEDED && now.0 - episode.at.0 <= 5 * longest_gap(episode.lag) {
                self.all.push(*episode);
            }
        }
        let lags = self.all.iter().map(|episode| episode.lag);
        self.steady = lags.filter(|lag| self.is_steady(*lag, now)).max().unwrap_or_default();
        self.reviewed_at = now;
    }

    fn is_steady(&self, lag: Span, now: Time) -> bool {
        let mut latest = self.all.iter().rev().filter(|episode| episode.lag >= lag);
        let (Some(last), Some(before)) = (latest.next(), latest.next()) else { return false };
        let goes_on = |gap: i128| now.0 - last.at.0 <= (3 * gap).max(10 * SECOND);
        let last_gap = last.at.0 - before.at.0;
        // Two batches are enough if the second reaches back to the first: the source has been saving up all along.
        let saves_up =
            last.events.min(before.events) >= BATCH && (lag.0 / 2..=lag.0 * 3 / 2).contains(&last_gap);
        let gap = latest.next().map(|third| last_gap.max(before.at.0 - third.at.0));
        (saves_up && goes_on(last_gap)) || gap.is_some_and(|gap| gap <= longest_gap(lag) && goes_on(gap))
    }
}

/// Episodes that are more nanoseconds apart than this are strays.
fn longest_gap(lag: Span) -> i128 {
    (2 * lag.0).max(120 * SECOND)
}
