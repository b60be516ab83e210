//! Runs the queries over input that is there to be read to its end.
//!
//! Most files are in order already, so the first pass reads them as they are, and holds its output back. If an event turns out
//! to be out of order, all are sorted, and the work begins again. So it does if a pass [has learned](Runner::foresee) of matches
//! that were decided after their time, or if a column turns out to be of another type than its first rows showed.

use std::collections::HashSet;
use std::io::IsTerminal;

use bdpl::{Event, Foresight, Runner, Team, Term, Time};
use bdpl_storage::Sorter;
use indicatif::ProgressBar;

use super::Run;
use super::job::Job;
use crate::cli::failure::{self, Failure};
use crate::cli::input::{self, Events, File, Order};

/// A chain of queries needs at most a pass for each. A cycle may never come to rest.
const MOST_PASSES: usize = 34;

/// The events of all files in the order of time.
struct Sorted {
    sorter: Sorter,
    /// The streams and the ids of the events that have been retracted.
    retracted: HashSet<(Term, Term)>,
    out_of_order: u64,
    skipped: u64,
    /// What ended the reading before the end of the files. The events before it still give their results.
    fault: Option<String>,
}

struct Pass {
    job: Job,
    runner: Runner,
    team: Option<Team>,
    count: u64,
    bar: ProgressBar,
    /// Whether its results go to the terminal that the bar is on.
    shares_terminal: bool,
}

pub(super) fn run_as_given(run: &Run<'_>, order: Order, has_pipe: bool) -> Result<(), Failure> {
    let mut pass = Pass::new(run, None, has_pipe)?;
    let outcome = pass.read(run, &mut run.events(order)?, false).and_then(|_| pass.end(run));
    pass.conclude(outcome, run)
}

/// If it `can_read_again`, it begins with the files as they are.
pub(super) fn run_in_order(run: &Run<'_>, can_read_again: bool) -> Result<(), Failure> {
    let mut sorted = if can_read_again { None } else { Some(Sorted::read(run)?.0) };
    let mut foresight = Foresight::default();
    let mut passes = 0;
    loop {
        failure::hold_messages();
        let begun = Pass::new(run, Some(std::mem::take(&mut foresight)), false)
            .and_then(|pass| Ok((pass, run.events(Order::Merge)?)));
        let (mut pass, mut events) = begun.inspect_err(|_| failure::release_messages(true))?;
        let is_in_order = match &sorted {
            Some(sorted) => pass.read_sorted(run, sorted).map(|()| true),
            None => pass.read(run, &mut events, true),
        };
        if let Ok(false) = is_in_order {
            drop((pass, events));
            failure::release_messages(false);
            sorted = Some(Sorted::read_with_types(run)?);
            continue;
        }
        if run.revise(&events) {
            failure::release_messages(false);
            continue;
        }
        let outcome = is_in_order.and_then(|_| pass.end(run));
        passes += 1;
        let learned = pass.runner.foresight().filter(|_| outcome.is_ok() && passes < MOST_PASSES);
        failure::release_messages(learned.is_none());
        match learned {
            Some(learned) => foresight = learned,
            None => return pass.conclude(outcome, run),
        }
    }
}

fn cannot_sort(cause: impl std::fmt::Display) -> Failure {
    Failure::Input(format!(
        "the events cannot be sorted in {}, which TMPDIR sets: {cause}",
        std::env::temp_dir().display()
    ))
}

impl Sorted {
    /// Reads the files again if a column turns out to be of another type.
    fn read_with_types(run: &Run<'_>) -> Result<Self, Failure> {
        loop {
            failure::hold_messages();
            let outcome = Self::read(run);
            let is_revised = outcome.as_ref().is_ok_and(|(_, events)| run.revise(events));
            failure::release_messages(!is_revised);
            if !is_revised {
                return outcome.map(|(sorted, _)| sorted);
            }
        }
    }

    fn read(run: &Run<'_>) -> Result<(Self, Events), Failure> {
        let mut events = run.events(Order::Input)?;
        let mut sorted = Self {
            sorter: Sorter::default(),
            retracted: HashSet::new(),
            out_of_order: 0,
            skipped: 0,
            fault: None,
        };
        let mut latest = vec![Time::NEVER; run.options.events.len()];
        let bar = input::progress_bar(&run.options.events);
        let mut count = 0_u64;
        loop {
            let arrived = match events.next_arrived(&mut |_| Ok(None)) {
                Ok(Some(arrived)) => arrived,
                Ok(None) => break,
                Err(Failure::Input(fault)) => {
                    sorted.fault = Some(fault);
                    break;
                }
                Err(failure) => return Err(failure),
            };
            let event = arrived.event;
            if let Some(id) = event.retracts() {
                sorted.retracted.insert((event.stream().clone(), id.clone()));
                continue;
            }
            sorted.out_of_order += u64::from(event.time() < latest[arrived.input]);
            latest[arrived.input] = latest[arrived.input].max(event.time());
            sorted.sorter.add(event, arrived.arrival).map_err(cannot_sort)?;
            count += 1;
            if count.is_multiple_of(4096) {
                bar.set_position(File::bytes_read());
                bar.set_message(format!("sorting {count} events"));
            }
        }
        sorted.sorter.finish().map_err(cannot_sort)?;
        sorted.skipped = events.skipped();
        Ok((sorted, events))
    }
}

impl Pass {
    /// A pass with foresight may be given up, and so holds its output back.
    fn new(run: &Run<'_>, foresight: Option<Foresight>, has_pipe: bool) -> Result<Self, Failure> {
        let mut runner = run.runner.afresh();
        let job = Job::new(run, &mut runner, foresight.is_some())?;
        // A pipe's results must come at once, and not with the next batch.
        let is_plain = !has_pipe && run.target.is_none() && !run.options.restore_after_each_event;
        let team = is_plain.then(|| Team::new(&runner, run.options.input.threads())).flatten();
        let shares_terminal = foresight.is_none() && std::io::stdout().is_terminal();
        if let Some(foresight) = foresight {
            runner.foresee(foresight);
        }
        Ok(Self {
            job,
            runner,
            team,
            count: 0,
            bar: input::progress_bar(&run.options.events),
            shares_terminal,
        })
    }

    /// Takes the events as they come. If it `needs_order`, it gives false at the first that is out of order or a retraction.
    fn read(&mut self, run: &Run<'_>, events: &mut Events, needs_order: bool) -> Result<bool, Failure> {
        let mut latest = Time::NEVER;
        while let Some((event, arrival)) =
            events.next(&mut |_| self.job.printer.flush().map(|()| None).map_err(Failure::Output))?
        {
            let is_retraction = event.retracts().is_some();
            if event.time() < latest || is_retraction {
                if needs_order {
                    return Ok(false);
                }
                self.job.out_of_order += 1;
            }
            if !is_retraction {
                latest = latest.max(event.time());
                self.push(run, event, arrival)?;
            }
        }
        self.job.skipped = events.skipped();
        Ok(true)
    }

    fn read_sorted(&mut self, run: &Run<'_>, sorted: &Sorted) -> Result<(), Failure> {
        self.job.out_of_order = sorted.out_of_order;
        self.job.skipped = sorted.skipped;
        self.bar = failure::progress_bar(None);
        for next in sorted.sorter.sorted() {
            let (event, arrival) = next.map_err(cannot_sort)?;
            if sorted.retracted.is_empty()
                || !sorted.retracted.contains(&(event.stream().clone(), event.id().clone()))
            {
                self.push(run, event, arrival)?;
            }
        }
        sorted.fault.clone().map_or(Ok(()), |fault| Err(Failure::Input(fault)))
    }

    #[inline]
    fn push(&mut self, run: &Run<'_>, event: Event, arrival: Time) -> Result<(), Failure> {
        let Self { job, runner, team, count, bar, shares_terminal } = self;
        match team {
            Some(team) => team.push(event, arrival, |outcome| job.take(outcome))?,
            None => runner.push_arrived(event, arrival).try_for_each(|outcome| job.take(outcome))?,
        }
        job.tracer.follow(job.printer.count, runner);
        *count += 1;
        // Results on the same terminal show progress enough, and would break the bar up.
        if *shares_terminal && job.printer.count > 0 && !bar.is_finished() {
            bar.finish_and_clear();
        } else if count.is_multiple_of(4096) && !bar.is_finished() {
            bar.set_position(File::bytes_read());
            bar.set_message(format!("{count} events"));
        }
        if run.options.restore_after_each_event {
            runner.save().and_then(|state| runner.restore(&state)).map_err(Failure::input)?;
        }
        Ok(())
    }

    fn end(&mut self, run: &Run<'_>) -> Result<(), Failure> {
        let Self { job, runner, team, .. } = self;
        match (team, run.options.until) {
            (Some(team), until) => team.end(until, |outcome| job.take(outcome)),
            (None, Some(time)) => runner.advance(time).try_for_each(|outcome| job.take(outcome)),
            (None, None) => runner.finish().try_for_each(|outcome| job.take(outcome)),
        }
    }

    fn conclude(self, outcome: Result<(), Failure>, run: &Run<'_>) -> Result<(), Failure> {
        let Self { mut job, mut runner, mut team, bar, .. } = self;
        bar.finish_and_clear();
        let outcome = match (outcome, &mut team) {
            (Err(fault @ Failure::Input(_)), Some(team)) => {
                team.flush(|outcome| job.take(outcome)).and(Err(fault))
            }
            (outcome, _) => outcome,
        };
        let stats = team.as_ref().map_or_else(|| runner.stats(), Team::stats);
        let outcome = job.conclude(outcome, run, &mut runner, stats);
        // The system takes the memory back faster than dropping a long history would.
        std::mem::forget((runner, team));
        outcome
    }
}
