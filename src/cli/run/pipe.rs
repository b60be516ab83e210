//! Runs the queries over a pipe as a server would: with watermarks, an idle clock and repairs.

use std::time::{Duration, Instant};

use bdpl::{Event, LiveRunner, Outcome, Span, Time};

use super::Run;
use super::job::Job;
use crate::cli::failure::Failure;
use crate::cli::input::Order;

/// The same as a server's default.
const IDLE_DELAY: Span = Span(500_000_000);
/// Late events are repaired once the pipe has been quiet for the first of these times, or the second after the first of them.
const PAUSES: [Duration; 2] = [Duration::from_millis(20), Duration::from_millis(250)];
/// Files beside the pipe never make the reader wait, so their events go in groups of this size.
const MOST_TOGETHER: usize = 10_000;

struct Following {
    job: Job,
    runner: LiveRunner,
    /// The events that have been read since the last wait.
    arrived: Vec<(Event, Time)>,
    /// The engine also counts what repairs give it.
    count: u64,
    outcomes: Vec<Outcome>,
    owed_since: Option<Instant>,
    /// How long the last repair took. No more than half of the time goes on repairs.
    repair_took: Duration,
}

pub(super) fn run(run: &Run<'_>) -> Result<(), Failure> {
    let mut runner = LiveRunner::new(&run.runner);
    let mut job = Job::new(run, runner.runner(), false)?;
    job.repairs = true;
    let mut following = Following {
        job,
        runner,
        arrived: Vec::new(),
        count: 0,
        outcomes: Vec::new(),
        owed_since: None,
        repair_took: Duration::ZERO,
    };
    let outcome = following.follow(run);
    // What came before a fault in the input is still whole.
    let outcome = match outcome {
        Err(fault @ Failure::Input(_)) => {
            following.work(false).and_then(|_| following.release()).and(Err(fault))
        }
        outcome => outcome,
    };
    let Following { job, mut runner, count, .. } = following;
    let mut stats = runner.runner().stats();
    stats.events = count;
    let outcome = job.conclude(outcome, run, runner.runner(), stats);
    // The system takes the memory back faster than dropping the kept events would.
    std::mem::forget(runner);
    outcome
}

impl Following {
    fn follow(&mut self, run: &Run<'_>) -> Result<(), Failure> {
        let mut events = run.events(Order::Merge)?;
        let mut latest = Time::NEVER;
        while let Some((event, arrival)) = events.next(&mut |is_quiet| self.work(is_quiet))? {
            self.job.out_of_order += u64::from(event.time() < latest);
            latest = latest.max(event.time());
            self.count += 1;
            self.arrived.push((event, arrival));
            if self.arrived.len() >= MOST_TOGETHER {
                self.work(false)?;
            }
        }
        self.job.skipped = events.skipped();
        self.work(false)?;
        self.runner.end(run.options.until, &mut self.outcomes);
        self.print()
    }

    /// Does all that is due, and gives the time after which more will be.
    fn work(&mut self, is_quiet: bool) -> Result<Option<Duration>, Failure> {
        let now = bdpl_tasks::now();
        let wall = now - IDLE_DELAY;
        if !self.arrived.is_empty() {
            self.runner.push(std::mem::take(&mut self.arrived), now, &mut self.outcomes);
        } else if is_quiet {
            self.runner.tick(wall, &mut self.outcomes);
        }
        let [brief, longest] = PAUSES;
        let has_waited = |since: &mut Instant| is_quiet || since.elapsed() > longest.max(self.repair_took);
        if !self.runner.owes_repairs() || has_waited(self.owed_since.get_or_insert_with(Instant::now)) {
            let began = Instant::now();
            self.runner.repair(&mut self.outcomes);
            if self.owed_since.take().is_some() {
                self.repair_took = began.elapsed();
            }
        }
        self.print()?;
        self.job.printer.flush().map_err(Failure::Output)?;
        let until_tick = self
            .runner
            .next_tick()
            .map(|due| Duration::from_nanos((due.0 - wall.0).clamp(1_000_000, 60_000_000_000) as u64));
        Ok(self.owed_since.map(|_| brief).into_iter().chain(until_tick).min())
    }

    fn release(&mut self) -> Result<(), Failure> {
        self.runner.release(&mut self.outcomes);
        self.print()
    }

    fn print(&mut self) -> Result<(), Failure> {
        self.outcomes.drain(..).try_for_each(|outcome| self.job.take(outcome))?;
        self.job.tracer.follow(self.job.printer.count, self.runner.runner());
        Ok(())
    }
}
