//! One pass over the events: what it prints, and what it says at the end.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};

use bdpl::{Notice, Outcome, Runner, Stats};
use bdpl_event::printable;

use super::Run;
use crate::cli::failure::{self, Failure};
use crate::cli::input::Order;
use crate::cli::limits::Limit;
use crate::cli::output::Printer;
use crate::cli::trace::Tracer;

pub(super) struct Job {
    pub printer: Printer,
    pub tracer: Tracer,
    /// A notice is shown once for each query.
    reported: HashSet<(String, Discriminant<Notice>)>,
    /// The number of notices that were not shown.
    unreported: u64,
    has_lost_results: bool,
    /// The events that came after a later one, and the rows and events that were bad.
    pub out_of_order: u64,
    pub skipped: u64,
    /// Whether late events are repaired, and not taken as they come.
    pub repairs: bool,
}

impl Job {
    /// A job that `is_held` prints nothing before it is concluded.
    pub fn new(run: &Run<'_>, runner: &mut Runner, is_held: bool) -> Result<Self, Failure> {
        Ok(Self {
            printer: Printer::new(&run.queries, run.options.format, run.options.only.as_deref(), is_held)?,
            tracer: Tracer::new(&run.queries, run.target.clone(), runner),
            reported: HashSet::new(),
            unreported: 0,
            has_lost_results: false,
            out_of_order: 0,
            skipped: 0,
            repairs: false,
        })
    }

    pub fn take(&mut self, outcome: Outcome) -> Result<(), Failure> {
        let Outcome::Notice { query, notice } = outcome else {
            return self.printer.print(outcome).map_err(Failure::Output);
        };
        if self.reported.insert((query.id.clone(), discriminant(&notice))) {
            let hint = Limit::behind(&notice)
                .map(|limit| format!(" (`--limit {}=N` changes the limit)", limit.name()));
            let message = printable(&format!("the query {} {notice}{}", query.id, hint.unwrap_or_default()));
            if matches!(notice, Notice::ChainCut(_)) {
                failure::warn(message);
            } else {
                failure::error(message);
                self.has_lost_results = true;
            }
        } else {
            self.unreported += 1;
        }
        Ok(())
    }

    /// `outcome` is how the pass has ended. What came before a fault in the input is still printed.
    pub fn conclude(
        mut self,
        outcome: Result<(), Failure>,
        run: &Run<'_>,
        runner: &mut Runner,
        stats: Stats,
    ) -> Result<(), Failure> {
        let Printer { count: printed, unshown_retractions, .. } = self.printer;
        let finished = self.printer.finish().map_err(Failure::Output);
        outcome.and(finished)?;
        if self.unreported > 0 {
            failure::warn(format_args!(
                "results that were left out for the same reasons: {} more",
                self.unreported
            ));
        }
        advise(&stats, self.repairs, run);
        self.tracer.conclude(&run.queries, printed, runner);
        if run.options.stats {
            let Stats {
                events,
                results,
                late,
                retracted,
                unrepaired,
                pending,
                peak_waiting,
                live_events,
                ..
            } = stats;
            failure::say(format_args!(
                "{{\"events\":{events},\"results\":{results},\"out_of_order\":{},\"late\":{late},\"retracted\":{retracted},\
                 \"unrepaired\":{unrepaired},\"pending\":{pending},\"peak_waiting\":{peak_waiting},\"live_events\":{live_events},\
                 \"skipped\":{},\"seconds\":{:.3}}}",
                self.out_of_order,
                self.skipped,
                run.started.elapsed().as_secs_f64()
            ));
        }
        if unshown_retractions > 0 {
            failure::error(
                "results have been retracted, which this output cannot show: `--order time` reads a pipe to its end and sorts it",
            );
        }
        if self.has_lost_results || unshown_retractions > 0 { Err(Failure::Reported) } else { Ok(()) }
    }
}

/// Tells what may have kept results from coming.
fn advise(stats: &Stats, repairs: bool, run: &Run<'_>) {
    let warn_of = |count: u64, [one, many]: [&str; 2], rest: &str| {
        if count > 0 {
            failure::warn(format_args!("{count} {} {rest}", if count == 1 { one } else { many }));
        }
    };
    if repairs {
        let rest = "too late to be repaired, so results may be wrong: `--order time` reads a pipe to its end and sorts it";
        warn_of(stats.unrepaired, ["event was", "events were"], rest);
    } else {
        let rest = if run.options.input.order.is_some_and(|order| order != Order::Time) {
            "late, so results may be wrong: without `--order`, events are taken in the order of time"
        } else {
            "late, since queries that feed each other give results with earlier times, so results may be wrong"
        };
        warn_of(stats.late, ["event or match was", "events or matches were"], rest);
    }
    let rest = "dropped because the expression after FOR gave no duration or dateTime";
    warn_of(stats.without_deadline, ["match was", "matches were"], rest);
    if run.options.until.is_none() {
        let rest = "still pending, since the end of the input is no proof of absence: `--until TIME` or `--until forever` moves the clock on";
        warn_of(stats.pending as u64, ["deadline is", "deadlines are"], rest);
    }
}
