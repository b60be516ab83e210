//! Takes a query over stored events, and publishes nothing.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bdpl_compiler::{Plan, TimeSource};
use bdpl_event::Time;

use super::archive::Archive;
use super::replay::{Replay, Setup, Stop, Take, Through};
use crate::dispatch::{Engine, Output};
use crate::state::StaticVersions;
use crate::trace::Observer;

#[derive(Debug)]
pub struct Trial {
    pub plan: Arc<Plan>,
    /// The place after the last event.
    pub place: u64,
    /// The times of the events that it goes over.
    pub since: Time,
    pub until: Option<Time>,
    /// With no `until`, the streams have been silent up to this [tick](Engine::tick), and then the input ends.
    pub wall: Time,
    /// Whether each event has the static data of its arrival, and not the present data.
    pub is_as_of: bool,
    pub observer: Option<Observer>,
}

impl Engine {
    /// Runs a trial with the settings and the watermarks of this engine, which must have no query. `take` is given the
    /// rows, the events and the notices, and says whether it wants more. This gives the trial's own engine, for what its observer has learned.
    pub fn try_query<'a, A: Archive<'a>>(
        mut self,
        trial: Trial,
        archive: &mut A,
        take: &mut dyn FnMut(Output) -> Result<bool, A::Error>,
    ) -> Result<Self, A::Error> {
        let Trial { plan, place, since, until, wall, is_as_of, observer } = trial;
        let _ = self.add_ranked(plan.clone(), place);
        let standing = self.by_id.get(&plan.id).map(|slot| self.clocks.standing(*slot, wall));
        let present = match standing {
            _ if plan.time == TimeSource::Arrival => wall,
            Some(standing) => standing.time,
            None => Time::NEVER,
        };
        let mut statics = StaticVersions::default();
        statics.follows_arrival = is_as_of;
        statics.base = if is_as_of { 0 } else { place };
        let setup = Setup { empty: self, plan, rank: place, statics, began_at: None, keys: None };
        let stop = Stop { time: until.unwrap_or(Time::FOREVER), through: Through::All, ending: None };
        let end = |replay: &mut Replay, archive: &mut A, take: Take<'_, A, A::Error>| {
            match until {
                Some(until) => replay.engine.advance(until),
                None => {
                    replay.engine.advance(present);
                    replay.engine.finish();
                }
            }
            replay.drain(archive, take)
        };
        let mut replay = setup.replay(since, None, None);
        if replay.query().foresees() {
            let mut scout = setup.replay(since, None, None);
            scout.scout(&stop, archive)?;
            end(&mut scout, archive, &mut |_, _| Ok(()))?;
            replay.engine.runs = Some(scout.into_runs());
        }
        replay.engine.observe(observer.map(Box::new));
        let has_enough = replay.has_enough.clone();
        let take = &mut |output: Output, archive: &mut A| {
            if let Output::Derived { event, .. } = &output {
                archive.remember(event)?;
            }
            if !has_enough.load(Ordering::Relaxed) && !take(output)? {
                has_enough.store(true, Ordering::Relaxed);
            }
            Ok(())
        };
        replay.run_to(&stop, archive, take)?;
        if !has_enough.load(Ordering::Relaxed) {
            end(&mut replay, archive, take)?;
        }
        Ok(replay.engine)
    }
}
