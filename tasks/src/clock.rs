//! The system's clocks, or the simulator's.

use std::ops::Add;
use std::time::{Duration, SystemTime};

use bdpl_event::Time;

use crate::simulator;

/// The wall clock.
pub fn now() -> Time {
    if let Some(simulator) = simulator::current() {
        return simulator.wall_clock();
    }
    let since_epoch = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    Time(since_epoch.as_nanos() as i128)
}

/// The processor time that this thread has taken. Under the simulator, work takes none.
pub fn cpu_time() -> Duration {
    let time = simulator::current().is_none().then(cpu_time::ThreadTime::try_now);
    time.and_then(Result::ok).map_or(Duration::ZERO, |time| time.as_duration())
}

pub fn sleep(duration: Duration) {
    match simulator::current() {
        Some(simulator) => simulator.block(None, Some(simulator.instant() + duration)),
        None => std::thread::sleep(duration),
    }
}

/// A reading of the clock that never goes back, like [`std::time::Instant`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub(crate) std::time::Instant);

impl Instant {
    pub fn now() -> Self {
        match simulator::current() {
            Some(simulator) => Self(simulator.instant()),
            None => Self(std::time::Instant::now()),
        }
    }

    pub fn elapsed(self) -> Duration {
        Self::now().0.saturating_duration_since(self.0)
    }

    /// How long it is until this instant, or zero if it has passed.
    pub fn remaining(self) -> Duration {
        self.0.saturating_duration_since(Self::now().0)
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        Self(self.0 + duration)
    }
}
