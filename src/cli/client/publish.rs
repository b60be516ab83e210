//! `bdpl publish`. Each event gets its id here, so a batch can be sent again whenever its answer is lost.

use std::collections::HashSet;
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use bdpl::{Event, EventFormat, EventWriter, InputFormat, Mapping, MissingTime, Term, Time, vocab};
use clap::Args;
use indicatif::ProgressBar;
use reqwest::Method;
use serde_json::{Value, json};

use super::{Client, broken_off, stream};
use crate::cli::arguments::InputOptions;
use crate::cli::failure::Failure;
use crate::cli::input::{self, Events, File};
use crate::cli::limits::Settings;

#[derive(Debug, Args)]
#[group(skip)]
pub struct Options {
    /// Events in TriG, N-Quads, JSON-LD, CSV, TSV, JSON or JSON Lines, plain or gzip. `-` is standard input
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
    options.input.mapping.check_maps(paths.iter())?;
    let mut events = Events::new(&paths, &options.input, limits, |file, read| {
        // The same bytes down a pipe are new events, where the same file is the same events.
        let is_live = file.size() == Ok(None);
        read.missing_time =
            if is_live { MissingTime::Fixed(NO_TIME) } else { MissingTime::Previous(Some(NO_TIME)) };
        read.id_seed = is_live.then(crate::platform::fresh_number);
        let is_rdf = matches!(InputFormat::named(&file.extension()), Some(InputFormat::Rdf(_)));
        if is_rdf { Ok(Mapping::default()) } else { stream::kept_mapping(client, read.stream.text()) }
    })?;
    for file in paths.iter().map(|path| File::new(path)).filter(|_| options.keep) {
        let name = input::stream_of(&file, &options.input);
        let mapping =
            options.input.mapping.for_file(Some(&file))?.0.or(stream::kept_mapping(client, name.text())?);
        client.send(
            client
                .request(Method::PUT, &["streams", name.text()])
                .body(json!({ "input": mapping }).to_string()),
        )?;
    }
    let bar = input::progress_bar(&paths);
    let mut batch = Batch { client, bar, body: Vec::new(), ids: HashSet::new(), totals: [0; 3] };
    let outcome = (|| {
        while let Some((event, _)) = events.next(&mut || batch.send())? {
            // In one request, two graphs with one name would be one event.
            if batch.ids.contains(event.id()) {
                batch.send()?;
            }
            batch.add(event);
            if batch.ids.len() >= options.batch as usize || batch.body.len() >= BATCH_BYTES {
                batch.send()?;
            }
        }
        Ok(())
    })();
    // What came before a fault in the input is whole.
    let outcome = batch.send().and(outcome);
    let Batch { totals: [accepted, duplicates, position], bar, .. } = batch;
    bar.finish_and_clear();
    if outcome.is_ok() || accepted + duplicates > 0 {
        let mut totals = json!({ "accepted": accepted, "duplicates": duplicates, "position": position });
        if events.skipped() > 0 {
            totals["skipped"] = events.skipped().into();
        }
        writeln!(std::io::stdout(), "{totals}").map_err(Failure::Output)?;
    }
    outcome
}

struct Batch<'a> {
    client: &'a Client,
    bar: ProgressBar,
    body: Vec<u8>,
    ids: HashSet<Term>,
    /// Accepted, duplicates, and the last position.
    totals: [u64; 3],
}

impl Batch<'_> {
    fn add(&mut self, mut event: Event) {
        if event.time() == NO_TIME {
            let given = event
                .triples()
                .iter()
                .filter(|triple| triple.predicate != *vocab::END_TIME || triple.subject != *event.node());
            let [id, node, stream] = [event.id(), event.node(), event.stream()].map(Term::clone);
            event = Event::from_parts(id, node, stream, NO_TIME, given.cloned().collect());
        }
        self.body.extend(EventWriter::new(EventFormat::NQuads, []).document([&event]));
        self.ids.insert(event.id().clone());
    }

    fn send(&mut self) -> Result<(), Failure> {
        if std::mem::take(&mut self.ids).is_empty() {
            return Ok(());
        }
        let body = bytes::Bytes::from(std::mem::take(&mut self.body));
        let request = || {
            self.client
                .request(Method::POST, &["events"])
                .header("content-type", "application/n-quads")
                .body(body.clone())
        };
        let answer: Value =
            serde_json::from_reader(self.client.insist(PATIENCE, request)?).map_err(broken_off)?;
        let [accepted, duplicates, position] =
            ["accepted", "duplicates", "position"].map(|name| answer[name].as_u64().unwrap_or(0));
        self.totals = [self.totals[0] + accepted, self.totals[1] + duplicates, self.totals[2].max(position)];
        self.bar.set_position(File::bytes_read());
        self.bar.set_message(format!("{} events", self.totals[0] + self.totals[1]));
        Ok(())
    }
}
