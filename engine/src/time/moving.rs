//! Moving clocks. A move is made in three steps: each clock gets a target, the timers and buffered events on the way are
//! taken out in one order over all clocks, and then the clocks show their targets.

use bdpl_compiler::TimeSource;
use bdpl_event::{Stamp, Time};

use super::agenda::Delivery;
use super::clock::{Kind, Next, Work};
use super::clocks::Clocks;
use super::step::{Phase, Step};

/// What decides how far an input moves a clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Pace {
    /// Events are taken as they come, and move the clocks that follow their streams.
    AsGiven,
    /// Events come in the order of time, and each clock knows its last. So every event moves every clock.
    Foreseen,
    Watermarks,
}

impl Clocks {
    /// Sets a clock on its way to `target`, unless it has a later one.
    #[inline]
    pub(super) fn aim(&mut self, id: usize, target: Time) {
        let clock = &mut self.clocks[id];
        if clock.target.is_none() {
            self.moving.push(id);
        }
        clock.target = clock.target.max(Some(target.max(clock.reading.time)));
    }

    pub fn aim_query(&mut self, query: usize, target: Time) {
        self.aim(self.of_query[query], target);
    }

    pub fn aim_all(&mut self, target: Time) {
        for id in self.ids() {
            self.aim(id, target);
        }
    }

    pub(super) fn ids(&self) -> Vec<usize> {
        self.clocks.iter().map(|(id, _)| id).collect()
    }

    /// Gives their targets to the clocks that an input moves.
    #[inline]
    pub fn aim_by(&mut self, delivery: &Delivery, pace: Pace) {
        let Delivery { event, stamp, arrival, horizon, is_named_only, only, .. } = delivery;
        let Self { clocks, by_stream, on_every_stream, authorizer, moving, .. } = self;
        let by_name = by_stream.get(event.stream()).map_or(&[][..], Vec::as_slice);
        let unnamed = if *is_named_only { &[][..] } else { on_every_stream };
        for (number, id) in by_name.iter().chain(unnamed).enumerate() {
            let clock = &mut clocks[*id];
            let source = &clock.source;
            if only.is_some_and(|only| only != source.time) {
                continue;
            }
            let is_unnamed = number >= by_name.len();
            let mut is_heard = !is_unnamed || !clock.upstream.all_for.is_empty();
            if let (Some(owner), Some(authorizer)) = (&source.owner, &authorizer)
                && (is_unnamed || source.is_screened)
            {
                is_heard &= authorizer.shows(owner, event);
            }
            if !is_heard && !clock.upstream.follows_wall {
                continue;
            }
            let time = if source.time == TimeSource::Event || event.time() == *arrival {
                stamp.time
            } else {
                *arrival
            };
            if is_heard {
                clock.reading.greatest = clock.reading.greatest.max(time);
            }
            let target = match pace {
                Pace::Watermarks if source.time == TimeSource::Event => clock.limit().min(*horizon),
                _ => time - clock.lag(),
            };
            if clock.target.is_none() {
                moving.push(*id);
            }
            clock.target = clock.target.max(Some(target.max(clock.reading.time)));
        }
        if pace == Pace::Foreseen && delivery.author.is_none() {
            self.aim_foreseen(stamp.time);
        }
    }

    fn aim_foreseen(&mut self, time: Time) {
        for (id, clock) in &mut self.clocks {
            let target = (time - clock.lag()).min(clock.reading.greatest);
            if clock.source.time == TimeSource::Event && target > clock.reading.time {
                if clock.target.is_none() {
                    self.moving.push(id);
                }
                clock.target = clock.target.max(Some(target));
            }
        }
    }

    /// For the end of the input: sets each clock on its way to the greatest time that it has heard of. Says whether any
    /// has a way to go.
    pub fn aim_at_greatest(&mut self) -> bool {
        for id in self.ids() {
            let clock = &self.clocks[id];
            let last = clock.buffer.last().map(|(order, _)| order.ready_at());
            if last.is_some() || clock.reading.greatest > clock.reading.time {
                self.aim(id, clock.reading.greatest.max(last.unwrap_or(Time::NEVER)));
            }
        }
        self.is_moving()
    }

    #[inline]
    pub fn is_moving(&self) -> bool {
        !self.moving.is_empty()
    }

    /// Takes the first work that the moving clocks pass, and brings `step` there. Buffered events from `bound` on are left.
    #[inline]
    pub fn pop_work(&mut self, bound: Option<&Stamp>, step: &mut Step) -> Option<Work> {
        let mut first: Option<(Next<'_>, usize)> = None;
        for id in &self.moving {
            let clock = &self.clocks[*id];
            let Some((time, what)) = clock.next(bound) else { continue };
            // A query that names no stream may read any writer.
            let reads_any = !clock.upstream.all_for.is_empty() && !self.flows.is_empty();
            let next = Next { time: time + clock.lag(), level: (reads_any, clock.upstream.level), what };
            if first.is_none_or(|(first, _)| next < first) {
                first = Some((next, *id));
            }
        }
        let (Next { time, what, .. }, id) = first?;
        step.reach(Phase::Timers, time, what.numbers());
        match what {
            Kind::Deadline(&due) | Kind::Expiry(&due) => {
                let clock = &mut self.clocks[id];
                Some(Work::Timer { due, timer: clock.timers.remove(&due)?, target: clock.target? })
            }
            Kind::Event(_) | Kind::Echo(_) => {
                let ((order, _), buffered) = self.clocks[id].buffer.pop_first()?;
                Some(Work::Event(order, buffered))
            }
        }
    }

    /// Ends the move. A clock that still has an event to let go stays on its way.
    #[inline]
    pub fn arrive(&mut self) {
        let mut twins = Vec::new();
        self.moving.retain(|id| {
            let clock = &mut self.clocks[*id];
            clock.reading.time = clock.target.unwrap_or(clock.reading.time);
            if clock.has_twin {
                twins.push(*id);
            }
            if clock.is_checkpointed {
                clock.is_checkpointed = false;
                self.moved.push(*id);
            }
            let has_more =
                clock.buffer.first().is_some_and(|(order, _)| order.ready_at() <= clock.reading.time);
            clock.target = clock.target.filter(|_| has_more);
            has_more
        });
        for id in twins {
            self.merge_with_twin(id);
        }
    }
}
