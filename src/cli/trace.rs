//! `--trace`, and what `run` says when it has no result.

use bdpl::{Query, Runner, Term};

use super::failure::{self, Failure};
use super::input::Input;

/// With more queries, gathering the causes would take too long, and nobody would read them.
const MAX_DIAGNOSED: usize = 50;

pub struct Tracer {
    target: Option<Term>,
    has_traced: bool,
    is_gathering: bool,
}

impl Tracer {
    pub fn new(queries: &[Query], target: Option<Term>, runner: &mut Runner) -> Self {
        let is_gathering = queries.len() <= MAX_DIAGNOSED;
        runner.observe(target.clone(), is_gathering);
        Self { target, has_traced: false, is_gathering }
    }

    /// Prints the trace's new lines. Call it after each event, with the number of results that have been printed.
    #[inline]
    pub fn follow(&mut self, printed: u64, runner: &mut Runner) {
        if printed > 0 && std::mem::take(&mut self.is_gathering) {
            runner.stop_gathering();
        }
        if self.target.is_none() {
            return;
        }
        for line in runner.take_trace() {
            failure::say(format_args!("trace: {line}"));
            self.has_traced = true;
        }
    }

    pub fn conclude(&mut self, queries: &[Query], printed: u64, runner: &mut Runner) {
        self.follow(printed, runner);
        if let Some(target) = &self.target
            && !self.has_traced
        {
            failure::warn(format_args!(
                "--trace: no event has the id {}: for a row, give FILE:LINE",
                bdpl_event::printable(&target.to_string())
            ));
        }
        if !self.is_gathering || runner.stats().events == 0 {
            return;
        }
        for query in queries {
            let lines = runner.diagnose(&query.id);
            if !lines.is_empty() {
                failure::say(format_args!(
                    "note: the query {} gave no result\n  {}",
                    bdpl_event::printable(&query.id),
                    lines.join("\n  ")
                ));
            }
        }
    }
}

/// The id of the event that `--trace` names, by its id or as `FILE:LINE`.
pub fn target(name: &str, query: &Query, inputs: &[Input]) -> Result<Term, Failure> {
    let Some((input, line)) = input_and_line(name, inputs) else { return Ok(query.event_named(name)) };
    if input.file.is_pipe() {
        return Err(Failure::Usage(
            "--trace FILE:LINE reads the file twice, so it cannot be a pipe".to_owned(),
        ));
    }
    input.id_on_line(line)?.ok_or_else(|| {
        Failure::Input(format!(
            "--trace: {} has no good row on line {line}; an event in RDF is named by its id",
            input.file.name()
        ))
    })
}

fn input_and_line<'a>(name: &str, inputs: &'a [Input]) -> Option<(&'a Input, u64)> {
    let (glob, line) = name.rsplit_once(':')?;
    let glob = glob.trim_start_matches("./");
    Some((inputs.iter().find(|input| input.file.matches(glob))?, line.parse().ok()?))
}
