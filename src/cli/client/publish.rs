//! `bdpl publish`. Each event gets its id here, so a batch can be sent again whenever its answer is lost.

use std::collections::{HashMap, HashSet};
use std::io::{BufReader, Write};
use std::path::PathBuf;
use std::time::Duration;

use bdpl::{Event, EventFormat, EventWriter, Mapping, MissingTime, ReadOptions, Term, Time, vocab};
use bdpl_event::Skipped;
use bdpl_tables::{Dedupe, Findings, Numbering};
use clap::Args;
use indicatif::ProgressBar;
use reqwest::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::connection::{Client, truncated_answer};
use super::stream;

use crate::cli::failure::{self, Failure};
use crate::cli::input::{self, Arrived, Events, File, Input, InputOptions};
use crate::cli::limits::Settings;

#[derive(Debug, Args)]
#[group(skip)]
pub struct Options {
    /// Events in TriG, N-Quads, JSON-LD, CSV, TSV, JSON, JSON Lines, a workbook or Parquet, plain or gzip. `-` is standard input
    #[arg(value_name = "FILE", required_unless_present = "events")]
    files: Vec<PathBuf>,

    /// The same, as `run` takes them
    #[arg(long, value_name = "FILE", num_args = 1..)]
    events: Vec<PathBuf>,

    /// The most events in one request
    #[arg(long, value_name = "N", default_value_t = 1000, value_parser = clap::value_parser!(u32).range(1..))]
    batch: u32,

    /// Let the stream keep the options for CSV and JSON, for all that is sent to it later
    #[arg(long)]
    keep: bool,

    #[command(flatten)]
    input: InputOptions,
}

const BATCH_BYTES: usize = 2 << 20;
const PATIENCE: Duration = Duration::from_secs(60);
/// Stands in for a time that the server is to add. No one would give this very one.
const NO_TIME: Time = Time(-1_234_567_891);

pub(super) fn run(options: Options, client: &Client, limits: &Settings) -> Result<(), Failure> {
    let paths = [options.files, options.events].concat();
    input::check_options(paths.iter(), &options.input, limits)?;
    let mut inputs = Vec::new();
    let mut found = HashMap::<Term, Findings>::new();
    for path in &paths {
        let mut adjust = |file: &File, read: &mut ReadOptions| settings_for(file, read, client);
        let mut input = Input::new(File::new(path), &options.input, limits, &mut adjust)?;
        input.is_sent = true;
        if input.may_have_rows() {
            let stream = input.options.stream.clone();
            input.findings = found
                .get(&stream)
                .cloned()
                .map_or_else(|| stream::shown_part(client, stream.text(), "found"), Ok)?;
            found.entry(stream).or_insert_with(|| input.findings.clone()).add(input.settle_types()?);
        }
        input.numbering = numbering_of(&input, client)?;
        inputs.push(input);
    }
    let mut events = Events::new(inputs.clone(), options.input.order, &options.input)?;
    if options.keep {
        for input in &inputs {
            let stream = options.input.stream_of(&input.file);
            let (own, _) = options.input.mapping.for_file(Some(&input.file))?;
            let mapping = own.or(stream::stored_mapping(client, stream.text())?);
            let body = json!({ "input": mapping }).to_string();
            client.send(client.request(Method::PUT, &["streams", stream.text()]).body(body))?;
        }
    }
    let bar = input::progress_bar(&paths);
    let mut batch = Batch::new(client, &inputs, bar);
    let outcome = (|| {
        while let Some(arrived) = events.next_arrived(&mut |_| batch.send().map(|()| None))? {
            batch.add(arrived)?;
            if batch.ids.len() >= options.batch as usize || batch.body.len() >= BATCH_BYTES {
                batch.send()?;
            }
        }
        Ok(())
    })();
    // What came before a fault in the input is whole.
    let outcome = batch.send().and(outcome);
    for (stream, findings) in
        found.iter().filter(|(_, findings)| batch.totals.accepted > 0 && **findings != Findings::default())
    {
        let request = client
            .request(Method::POST, &["streams", stream.text(), "findings"])
            .body(json!(findings).to_string());
        // A map may have sent the events to other streams, and they are stored either way.
        let _ = client.send(request);
    }
    let Batch { totals: Receipt { accepted, duplicates, position, skipped, .. }, bar, .. } = batch;
    bar.finish_and_clear();
    if outcome.is_ok() || accepted + duplicates > 0 {
        let mut totals = json!({ "accepted": accepted, "duplicates": duplicates, "position": position });
        if skipped + events.skipped() > 0 {
            totals["skipped"] = (skipped + events.skipped()).into();
        }
        writeln!(std::io::stdout(), "{totals}").map_err(Failure::Output)?;
    }
    outcome
}

/// Sets how a file is read, and gives the options that count where the command line has none.
fn settings_for(file: &File, read: &mut ReadOptions, client: &Client) -> Result<Mapping, Failure> {
    let is_live = file.size()?.is_none();
    read.missing_time =
        if is_live { MissingTime::Fixed(NO_TIME) } else { MissingTime::Previous(Some(NO_TIME)) };
    read.id_seed = Some(bdpl_server::fresh_number());
    let mut kept = stream::stored_mapping(client, read.stream.text())?;
    // The same file is the same events. Down a pipe, only a time tells that a row is an old one.
    kept.dedupe.get_or_insert(if is_live { Dedupe::Timed } else { Dedupe::Content });
    Ok(kept)
}

/// The numbering under which the rows that the server has got from this file before keep their ids.
fn numbering_of(input: &Input, client: &Client) -> Result<Numbering, Failure> {
    let file = &input.file;
    let is_live = file.size()?.is_none();
    if is_live || !input.may_have_rows() || !input.rules.recognises_rows() {
        return Ok(Numbering::default());
    }
    let open = || Ok((input.reader(), file.preview(&input.rules)?));
    // A first load need not read its files twice.
    if !input.rules.has_map() && is_empty(&input.options.stream, client)? {
        return open().map(Numbering::of_new_table);
    }
    Numbering::find(open, |ids| {
        #[derive(Deserialize)]
        struct Answer {
            stored: HashSet<String>,
        }
        let body = json!({ "ids": Vec::from_iter(ids.iter().map(Term::text)) }).to_string();
        let request = || client.request(Method::POST, &["events", "lookup"]).body(body.clone());
        let answer = BufReader::new(client.send_with_retries(PATIENCE, request)?);
        let Answer { stored } = serde_json::from_reader(answer).map_err(truncated_answer)?;
        Ok(ids.iter().map(|id| stored.contains(id.text())).collect())
    })
}

/// Whether the stream is known to have no event that the caller could have published.
fn is_empty(stream: &Term, client: &Client) -> Result<bool, Failure> {
    match client.send_with_retries(PATIENCE, || client.request(Method::GET, &["streams", stream.text()])) {
        Err(refusal) if matches!(refusal.code.as_str(), "not-found" | "forbidden") => Ok(true),
        outcome => {
            let shown: Value = serde_json::from_reader(outcome?).map_err(truncated_answer)?;
            Ok(shown["events"] == 0)
        }
    }
}

/// The events for the next request.
struct Batch<'a> {
    client: &'a Client,
    inputs: &'a [Input],
    bar: ProgressBar,
    body: Vec<u8>,
    ids: HashSet<Term>,
    /// The origin of each event in the body.
    origins: Vec<Origin>,
    body_lines: u64,
    skips_errors: bool,
    /// The totals of all requests so far, with the last position.
    totals: Receipt,
}

struct Origin {
    /// The line of the request's body on which the event begins.
    body_line: u64,
    input: usize,
    line: u64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Receipt {
    accepted: u64,
    duplicates: u64,
    position: u64,
    skipped: u64,
    warnings: Vec<String>,
}

impl<'a> Batch<'a> {
    fn new(client: &'a Client, inputs: &'a [Input], bar: ProgressBar) -> Self {
        Self {
            client,
            inputs,
            bar,
            body: Vec::new(),
            ids: HashSet::new(),
            origins: Vec::new(),
            body_lines: 0,
            skips_errors: false,
            totals: Receipt::default(),
        }
    }

    /// First sends the events so far, if this one cannot share their request.
    fn add(&mut self, Arrived { mut event, input, line, .. }: Arrived) -> Result<(), Failure> {
        let skips_errors = self.inputs[input].rules.skips_errors();
        // In one request, two graphs with one name would be one event.
        if self.ids.contains(event.id()) || skips_errors != self.skips_errors {
            self.send()?;
        }
        if event.time() == NO_TIME {
            let given = event
                .triples()
                .iter()
                .filter(|triple| triple.predicate != *vocab::END_TIME || triple.subject != *event.node());
            let [id, node, stream] = [event.id(), event.node(), event.stream()].map(Term::clone);
            event = Event::from_parts(id, node, stream, NO_TIME, given.cloned().collect());
        }
        let text = EventWriter::new(EventFormat::NQuads, []).document([&event]);
        self.origins.push(Origin { body_line: self.body_lines + 1, input, line });
        self.body_lines += text.iter().filter(|byte| **byte == b'\n').count() as u64;
        self.body.extend(text);
        self.ids.insert(event.id().clone());
        self.skips_errors = skips_errors;
        Ok(())
    }

    fn send(&mut self) -> Result<(), Failure> {
        if std::mem::take(&mut self.ids).is_empty() {
            return Ok(());
        }
        let body = bytes::Bytes::from(std::mem::take(&mut self.body));
        let origins = std::mem::take(&mut self.origins);
        self.body_lines = 0;
        let request = || {
            self.client
                .request(Method::POST, &["events"])
                .query(&[("on-error", if self.skips_errors { "skip" } else { "stop" })])
                .header("content-type", "application/n-quads")
                .body(body.clone())
        };
        let answer = self.client.send_with_retries(PATIENCE, request);
        let answer = answer.map_err(|refusal| Failure::Input(self.relocate(&refusal.message, &origins)))?;
        let receipt: Receipt = serde_json::from_reader(answer).map_err(truncated_answer)?;
        // The causes of what was skipped are the last warnings.
        let causes =
            receipt.warnings.len().saturating_sub(Skipped::MOST_CAUSES.min(receipt.skipped as usize));
        let untold = Skipped::MOST_CAUSES.saturating_sub(self.totals.skipped as usize);
        for cause in receipt.warnings[causes..].iter().take(untold) {
            failure::warn(format_args!(
                "skipped: {}",
                bdpl_event::printable(&self.relocate(cause, &origins))
            ));
        }
        self.totals.accepted += receipt.accepted;
        self.totals.duplicates += receipt.duplicates;
        self.totals.skipped += receipt.skipped;
        self.totals.position = self.totals.position.max(receipt.position);
        self.bar.set_position(File::bytes_read());
        self.bar.set_message(format!("{} events", self.totals.accepted + self.totals.duplicates));
        Ok(())
    }

    /// Makes a message of the server's name the user's file and line, in place of `body:LINE:COLUMN` and its excerpt.
    fn relocate(&self, message: &str, origins: &[Origin]) -> String {
        let relocated = || {
            let (body_line, rest) = message.strip_prefix("body:")?.split_once(':')?;
            let body_line: u64 = body_line.parse().ok()?;
            let cause = rest.split_once(": ")?.1.lines().next()?;
            let origin = origins.iter().rfind(|origin| origin.body_line <= body_line)?;
            Some(format!("{}:{}:1: {cause}", self.inputs[origin.input].file.name(), origin.line))
        };
        relocated().unwrap_or_else(|| message.to_owned())
    }
}
