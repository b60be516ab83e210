use bdpl_event::Time;
use serde::{Deserialize, Serialize};

/// How far a query has come: it has done all before `time`, and has seen the events of that very time that had arrived by
/// `place`. No timer of that time has fired.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Cut {
    pub time: Time,
    pub place: u64,
}

impl Cut {
    /// The place of a timer, which comes after all events of its time.
    pub const TIMER: u64 = u64::MAX;

    pub const fn before(time: Time) -> Self {
        Self { time, place: 0 }
    }

    #[inline]
    pub fn includes(self, time: Time, place: u64) -> bool {
        (time, place) <= (self.time, self.place)
    }
}
