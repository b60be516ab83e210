//! The command line. Results go to standard output, and everything else to standard error.

mod arguments;
mod client;
mod config;
mod demo;
mod failure;
mod input;
mod inspect;
mod limits;
mod nats;
mod oidc;
mod output;
mod partitions;
mod queries;
mod run;
mod serve;
mod trace;

use std::io::{self, Write};
use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::{CommandFactory, Parser};
use failure::Failure;
use output::print_lines;

pub fn main() -> ExitCode {
    execute(Arguments::parse()).map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn execute(Arguments { command, limits }: Arguments) -> Result<(), Failure> {
    let from_environment =
        limits::from_environment().map_err(|cause| Failure::Usage(format!("BDPL_LIMIT: {cause}")))?;
    let changes = [from_environment, limits].concat();
    let limits = limits::Settings::new(&changes);
    // Each connection takes a file descriptor, and so does each file of the store or of the queries' state.
    let _ = rlimit::increase_nofile_limit(u64::MAX);
    match command {
        Command::Serve(options) => serve::serve(*options, &changes),
        Command::Demo(options) => demo::demo(options, &changes),
        Command::Openapi => print_lines([format!("{:#}", bdpl_server::http::description())]),
        Command::Client(command) => client::run(*command, &limits),
        Command::Run(options) => run::run(&options, &limits),
        Command::Inspect(options) => inspect::inspect(&options, &limits),
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "bdpl", &mut script);
            io::stdout().write_all(&script).map_err(Failure::Output)
        }
        Command::Check { queries } => {
            let queries = queries::load(&queries, &limits, false)?;
            print_lines(queries.iter().map(|query| format!("{}: ok", bdpl_event::printable(&query.id))))
        }
        Command::Explain { queries, config } => {
            let partitions = config.map_or(Ok(Vec::new()), |path| config::partitions_in(&path))?;
            print_lines(queries::load(&queries, &limits, false)?.iter().map(|plan| {
                bdpl_server::explain(plan, |pattern, inputs, streams| {
                    bdpl_federation::explain(pattern, inputs, streams, &partitions)
                })
            }))
        }
    }
}
