//! `bdpl query`.

use std::io::Write;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use reqwest::Method;
use reqwest::blocking::RequestBuilder;

use super::connection::{Client, truncated_answer};
use super::print::{print_json, print_table};
use super::sparql::{accepting, print_answer};
use crate::cli::failure::{self, Failure};
use crate::cli::input::File;
use crate::cli::output::Format;
use crate::cli::queries;

#[derive(Debug, Args)]
#[group(skip)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Register queries, or replace those with the same ids
    #[command(aliases = ["register", "put"])]
    Add {
        /// A query file, whose stem is the query's id, or a folder of *.bdpl and *.eprq files
        #[arg(value_name = "QUERY", required = true)]
        queries: Vec<PathBuf>,
        #[command(flatten)]
        start: Start,
        /// On a cluster, divide the partitions of PARTITION BY among the nodes
        #[arg(long)]
        spread: bool,
    },
    /// List the queries, each with its state
    #[command(alias = "ls")]
    List,
    /// Show a query's text, plan, state and counters as JSON
    Show { id: String },
    /// Run a query over the stored events, and publish nothing
    Try {
        /// A query file
        query: PathBuf,
        #[command(flatten)]
        start: Start,
        /// Leave out later events, and move the clock to this time. `forever` fires every deadline
        #[arg(long, value_name = "TIME")]
        until: Option<String>,
        /// How to print the results [default: trig for events; for rows, table on a terminal and else csv]
        #[arg(long, ignore_case = true)]
        format: Option<Format>,
        /// Also say why this event did or did not lead to a result
        #[arg(long, value_name = "ID")]
        trace: Option<String>,
    },
    /// Remove queries. The events that they derived stay
    #[command(aliases = ["rm", "delete"])]
    Remove {
        #[arg(value_name = "ID", required = true)]
        ids: Vec<String>,
    },
}

#[derive(Debug, Args)]
struct Start {
    /// Begin with the stored events of this time and later
    #[arg(long, value_name = "TIME")]
    since: Option<String>,
    /// Take each event's time of arrival as its time
    #[arg(long)]
    arrival_time: bool,
    /// `as-of` gives each stored event the static data of its arrival, and not the present data
    #[arg(long = "static", value_name = "WHEN", value_parser = ["as-of"])]
    static_data: Option<String>,
}

pub(super) fn run(options: Options, client: &Client) -> Result<(), Failure> {
    match options.action {
        Action::Add { queries, start, spread } => {
            queries::files(&queries)?.iter().try_for_each(|file| add(file, &start, spread, client))
        }
        Action::List => print_table(
            &client.json(client.request(Method::GET, &["queries"]))?,
            &["id", "state", "results", "last_error"],
        ),
        Action::Show { id } => print_json(&client.json(client.request(Method::GET, &["queries", &id]))?),
        Action::Try { query, start, until, format, trace } => {
            let file = File::new(&query);
            let request =
                with_text(client.request(Method::POST, &["try"]), &file, &start)?.query(&[("until", until)]);
            let again = request.try_clone();
            let response = client
                .send(accepting(request, format, "application/trig"))
                .map_err(|refusal| in_file(refusal, "try", &file))?;
            let warning = response.headers().get("bdpl-warning").and_then(|warning| warning.to_str().ok());
            let left_out = warning.map(|warning| Failure::Input(warning.to_owned()));
            let has_results = print_answer(response, format)?;
            if let Some((request, id)) = again.zip(trace.or((!has_results).then(|| "why".to_owned()))) {
                let words = client.send(request.query(&[("trace", id)]))?.text().map_err(truncated_answer)?;
                for line in words.lines() {
                    failure::say(bdpl_event::printable(line));
                }
            }
            left_out.map_or(Ok(()), Err)
        }
        Action::Remove { ids } => ids.iter().try_for_each(|id| {
            Ok(client.send(client.request(Method::DELETE, &["queries", id])).map(drop)?)
        }),
    }
}

fn add(file: &File, start: &Start, spreads: bool, client: &Client) -> Result<(), Failure> {
    let id = file.stem();
    let request = with_text(client.request(Method::PUT, &["queries", &id]), file, start)?
        .query(&[("spread", spreads.then_some("key"))]);
    let response = client.send(request).map_err(|refusal| in_file(refusal, &id, file))?;
    let done = if response.status() == 201 { "added" } else { "up to date" };
    let query: serde_json::Value = serde_json::from_reader(response).map_err(truncated_answer)?;
    for warning in query["warnings"].as_array().into_iter().flatten() {
        let message = bdpl_event::printable(warning["message"].as_str().unwrap_or_default());
        failure::warn(format_args!("{}:{}:{}: {message}", file.name(), warning["line"], warning["column"]));
    }
    writeln!(std::io::stdout(), "{}: {done}", bdpl_event::printable(&id)).map_err(Failure::Output)
}

fn with_text(request: RequestBuilder, file: &File, start: &Start) -> Result<RequestBuilder, Failure> {
    let parameters = [
        ("since", start.since.as_deref()),
        ("time", start.arrival_time.then_some("arrival")),
        ("static", start.static_data.as_deref()),
    ];
    Ok(request.query(&parameters).body(file.read_text(16 << 20)?))
}

/// The server names the place by the query's id, where the user knows the file.
fn in_file(refusal: super::connection::Refusal, id: &str, file: &File) -> Failure {
    match refusal.message.strip_prefix(id).filter(|_| refusal.code == "bad-query") {
        Some(rest) => Failure::Input(format!("{}{rest}", file.name())),
        None => refusal.into(),
    }
}
