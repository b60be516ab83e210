use bdpl_event::Time;

/// How far an engine has come in its work. It never goes back.
///
/// Give engines the same input, and each some of the queries with their ranks, none of which sees another's results. Their results,
/// merged by the step at which each came, are then in the order in which one engine with all the queries gives them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Step {
    input: u64,
    phase: Phase,
    time: Time,
    order: [u64; 3],
}

/// The phases of the work on one input, in their order.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Phase {
    #[default]
    Timers,
    /// Each query gives what the event, or the end of the input, has completed.
    Queries,
    LastWindows,
}

impl Step {
    pub(crate) fn begin_input(&mut self) {
        *self = Self { input: self.input + 1, phase: Phase::Timers, time: Time(i128::MIN), order: [0; 3] };
    }

    #[inline]
    pub(crate) fn reach(&mut self, phase: Phase, time: Time, order: [u64; 3]) {
        *self = Self { phase, time, order, ..*self }.max(*self);
    }

    #[inline]
    pub(crate) fn reach_query(&mut self, serial: u64) {
        *self = Self { phase: Phase::Queries, time: Time::EPOCH, order: [serial, 0, 0], ..*self }.max(*self);
    }
}
