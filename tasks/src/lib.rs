//! Threads, the clock, random numbers and waiting: all that makes one run of a server differ from the next.
//!
//! The log, the workers and the cluster use only this crate for these, so a [`Simulator`] can run them repeatably. That holds
//! as long as a thread that waits holds no plain mutex. A lock that is held across a wait is a [`Lock`].

#![cfg_attr(not(test), warn(clippy::disallowed_methods))]

mod clock;
mod lock;
mod simulator;
mod stop;
pub mod supervisor;
mod turns;
mod watch;

pub use clock::{Instant, cpu_time, now, sleep};
pub use lock::{Lock, LockGuard};
pub use simulator::{Simulator, random, simulate};
pub use stop::Stop;
pub use turns::{Turn, Turns};
pub use watch::Watch;
