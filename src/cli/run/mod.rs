//! `bdpl run`.

mod files;
mod job;
mod pipe;

use std::cell::RefCell;
use std::path::PathBuf;
use std::time::Instant;

use bdpl::{Query, Runner, Term, Time, TimeError};
use bdpl_compiler::TimeSource;
use bdpl_event::printable;
use bdpl_federation::Services;
use bdpl_sparql::algebra::endpoints;
use clap::Args;

use super::failure::Failure;
use super::input::{self, Events, File, Input, InputOptions, Order};
use super::limits::Settings;
use super::output::Format;
use super::{queries, trace};

#[derive(Debug, Args)]
#[command(override_usage = "bdpl run <QUERY>... --events <FILE>... [OPTIONS]")]
pub struct RunOptions {
    /// A query file, whose stem is the query's id, or a folder of *.bdpl and *.eprq files
    #[arg(value_name = "QUERY", required = true)]
    pub queries: Vec<PathBuf>,

    /// Events in TriG, N-Quads, JSON-LD, CSV, TSV, JSON, JSON Lines, a workbook or Parquet, plain or gzip. `-` is standard input
    #[arg(long, value_name = "FILE", num_args = 1.., required = true)]
    pub events: Vec<PathBuf>,

    /// Static data for the historic part, in any RDF format, or a table
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub data: Vec<PathBuf>,

    /// How to print the results [default: trig for events; for rows, table on a terminal and else csv]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,

    /// At the end of the input, move the clock to this time. `forever` fires every deadline
    #[arg(long, value_name = "TIME", value_parser = parse_until)]
    pub until: Option<Time>,

    /// Say why this event did or did not lead to a result. It is an id, or FILE:LINE for a row
    #[arg(long, value_name = "ID")]
    pub trace: Option<String>,

    /// Print the results of this query alone
    #[arg(long, value_name = "ID")]
    pub only: Option<String>,

    /// Take each event's time of arrival as its time, as if every query had TIME arrival
    #[arg(long)]
    pub arrival_time: bool,

    /// Print one JSON object of counts on standard error
    #[arg(long)]
    pub stats: bool,

    /// Save the engine's state and restore it after every event. Slow: it shows that a restore changes nothing
    #[arg(long, hide = true)]
    pub restore_after_each_event: bool,

    #[command(flatten)]
    pub input: InputOptions,
}

#[derive(Debug, thiserror::Error)]
#[error("{0}, or `forever`")]
struct UntilError(#[from] TimeError);

fn parse_until(text: &str) -> Result<Time, UntilError> {
    if text.eq_ignore_ascii_case("forever") {
        return Ok(Time::FOREVER);
    }
    Ok(text.parse()?)
}

/// All that is settled before the first event is read.
struct Run<'a> {
    options: &'a RunOptions,
    inputs: RefCell<Vec<Input>>,
    queries: Vec<Query>,
    /// It has the queries and the static data, and is given no event.
    runner: Runner,
    /// The event that `--trace` follows.
    target: Option<Term>,
    started: Instant,
}

impl Run<'_> {
    fn events(&self, order: Order) -> Result<Events, Failure> {
        Events::new(self.inputs.borrow().clone(), Some(order), &self.options.input)
    }

    /// Says whether the files must be read again, since a column has turned out to be of another type.
    fn revise(&self, events: &Events) -> bool {
        events.revise(&mut self.inputs.borrow_mut())
    }
}

pub fn run(options: &RunOptions, limits: &Settings) -> Result<(), Failure> {
    let started = Instant::now();
    let paths = options.queries.iter().chain(&options.events).chain(&options.data);
    if paths.filter(|path| File::new(path).is_standard_input()).count() > 1 {
        return Err(Failure::Usage(
            "`-` is given twice, but standard input can be read only once".to_owned(),
        ));
    }
    let queries = queries::load(&options.queries, limits, options.arrival_time)?;
    // A file that is missing is told of before the static data is read.
    let mut inputs = Input::local(&options.events, &options.input, limits)?;
    input::check_options(options.events.iter().chain(&options.data), &options.input, limits)?;
    let mut runner = Runner::with_limits(queries.clone(), limits.engine).map_err(Failure::input)?;
    let allowed = options.input.destinations()?;
    check_services(&queries, &Services::new(allowed.clone()))?;
    runner.allow_outbound(allowed);
    let is_alone = options.events.len() + options.data.len() == 1;
    let mut codes = Input::codes_of(if is_alone { &[] } else { &inputs });
    for path in &options.data {
        runner.add_data(input::read_data(File::new(path), &options.input, &mut codes, limits)?);
    }
    let goes_by_arrival = queries.iter().all(|query| query.time == TimeSource::Arrival);
    let has_pipe = options.events.iter().any(|path| File::new(path).is_pipe());
    let has_standard_input = options.events.iter().any(|path| File::new(path).is_standard_input());
    let is_read_once = has_pipe || has_standard_input || goes_by_arrival || options.input.order.is_some();
    for input in &mut inputs {
        input.findings = codes.clone();
        if is_read_once || options.trace.is_some() {
            input.settle_types()?;
        }
    }

    let target = match &options.trace {
        Some(name) => Some(trace::target(name, &queries[0], &inputs)?),
        None => None,
    };
    let run = Run { options, inputs: inputs.into(), queries, runner, target, started };
    let outcome = match options.input.order {
        Some(order @ (Order::Merge | Order::Input)) => files::run_as_given(&run, order, has_pipe),
        None if has_pipe => pipe::run(&run),
        None if goes_by_arrival => files::run_as_given(&run, Order::Merge, false),
        Some(Order::Time) | None => files::run_in_order(&run, !is_read_once),
    };
    // The system takes the memory back faster than dropping much static data would.
    std::mem::forget(run);
    outcome
}

fn check_services(queries: &[Query], services: &Services) -> Result<(), Failure> {
    for query in queries {
        let Some(historic) = &query.historic else { continue };
        for url in endpoints(&historic.pattern).flatten() {
            services.check(url).map_err(|cause| {
                Failure::Input(printable(&format!("the query {}: {cause} (`--allow-outbound`)", query.id)))
            })?;
        }
    }
    Ok(())
}
