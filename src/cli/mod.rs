//! The command line. Results go to standard output, and everything else to standard error.

mod arguments;
mod failure;
mod input;
mod limits;
mod output;
mod queries;
mod run;

use std::io::{self, Write};
use std::process::ExitCode;

use arguments::{Arguments, Command};
use clap::Parser;
use failure::Failure;

pub fn main() -> ExitCode {
    let Arguments { command, limits } = Arguments::parse();
    let limits = limits::Settings::new(&limits);
    let outcome = match command {
        Command::Run(options) => run::run(&options, &limits),
        Command::Check { queries } => queries::load(&queries, &limits, false).and_then(|queries| {
            print(queries.iter().map(|query| format!("{}: ok", bdpl_event::printable(&query.id))))
        }),
        Command::Explain { queries } => {
            queries::load(&queries, &limits, false).and_then(|queries| print(&queries))
        }
    };
    outcome.map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}

fn print(lines: impl IntoIterator<Item = impl std::fmt::Display>) -> Result<(), Failure> {
    let mut out = io::stdout().lock();
    lines.into_iter().try_for_each(|line| writeln!(out, "{line}")).map_err(Failure::Output)
}
