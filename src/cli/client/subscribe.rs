//! `bdpl subscribe`. It outlasts restarts of the server, and goes on with no gap and no repeat.

use std::io::{self, BufRead, BufReader, BufWriter, Stdout, Write};
use std::time::Duration;

use bdpl::{EventFormat, EventReader, OutputFormat, ReadOptions, Term, Writer, vocab};
use bdpl_bus::POSITION_HEADER;
use clap::Args;
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use reqwest::Method;
use reqwest::blocking::Response;
use serde_json::{Value, json};

use super::connection::{Client, truncated_answer};
use crate::cli::failure::{self, Failure};

#[derive(Debug, Args)]
#[group(skip)]
pub struct Options {
    /// A short name or an IRI
    stream: String,

    /// Begin after this position; 0 is the start [default: now]
    #[arg(long, value_name = "POSITION")]
    after: Option<u64>,

    /// Let the server keep the position under this name, so that the next run goes on where this one stopped
    #[arg(long, value_name = "NAME")]
    durable: Option<String>,

    /// Only events on which this SPARQL group pattern has a solution
    #[arg(long, value_name = "PATTERN")]
    filter: Option<String>,

    /// Whether to print the retractions of results too [default: true, or what a durable subscription has]
    #[arg(long, value_name = "BOOL")]
    retractions: Option<bool>,
    /// How to print the events
    #[arg(long, ignore_case = true, default_value = "trig", value_parser = formats())]
    format: OutputFormat,

    /// Stop after this many events
    #[arg(long, value_name = "N")]
    count: Option<u64>,
}

struct Output {
    writer: Writer,
    /// The properties that the stream has carried, for CSV's header. They are kept until the first event is printed.
    properties: Vec<Term>,
    out: BufWriter<Stdout>,
    left: u64,
}

fn formats() -> impl TypedValueParser<Value = OutputFormat> {
    let shown = ["trig", "nquads", "jsonld", "jsonl", "json", "csv", "csv-exact"].map(PossibleValue::new);
    let others = ["nq", "n-quads", "json-ld", "ndjson"].map(|name| PossibleValue::new(name).hide(true));
    PossibleValuesParser::new(shown.into_iter().chain(others))
        .try_map(|name| OutputFormat::named(&name).ok_or("there is no such format"))
}

pub(super) fn run(options: &Options, client: &Client) -> Result<(), Failure> {
    let prefixes = [("", vocab::TYPES), ("e", vocab::IDS), ("s", vocab::STREAMS), ("xsd", vocab::XSD)];
    let is_csv = matches!(options.format, OutputFormat::Csv { .. });
    let known = is_csv
        .then(|| client.json(client.request(Method::GET, &["streams", &options.stream])).ok())
        .flatten()
        .unwrap_or_default();
    let properties = known["properties"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Value::as_str)
        .map(Term::iri)
        .collect();
    let writer = Writer::new(options.format, prefixes);
    let mut output = Output {
        writer,
        properties,
        out: BufWriter::new(io::stdout()),
        left: options.count.unwrap_or(u64::MAX),
    };
    match &options.durable {
        Some(name) => pull(name, options, client, &mut output),
        None => follow(options, client, &mut output),
    }?;
    output.writer.finish(&mut output.out).and_then(|()| output.out.flush()).map_err(Failure::Output)
}

fn follow(options: &Options, client: &Client, output: &mut Output) -> Result<(), Failure> {
    let mut after = options.after;
    while output.left > 0 {
        let response = client.send_with_retries(Duration::MAX, || {
            let request = client
                .request(Method::GET, &["streams", &options.stream, "events"])
                .header("accept", "text/event-stream");
            request.query(&[
                ("after", after.map(|position| position.to_string())),
                ("filter", options.filter.clone()),
                ("retractions", options.retractions.map(|wanted| wanted.to_string())),
            ])
        });
        let response = match response {
            Err(refusal)
                if refusal.code == "forbidden" && options.after.is_none() && after.take().is_some() =>
            {
                failure::warn(format_args!(
                    "events may have been missed while the connection was down: {}",
                    refusal.message
                ));
                continue;
            }
            other => other?,
        };
        after = position_of(&response).or(after);
        let mut reader = BufReader::new(response);
        let mut line = String::new();
        let mut id = None;
        let mut data = String::new();
        let mut is_error = false;
        // An event that a broken connection cuts short is dropped here, and sent again.
        while output.left > 0 && reader.read_line(&mut line).is_ok() && line.ends_with('\n') {
            match line.split_once(": ") {
                Some(("id", value)) => id = value.trim().parse().ok(),
                Some(("data", value)) => data.push_str(value),
                Some(("event", value)) => is_error = value.trim() == "error",
                None if is_error => {
                    return Err(Failure::input(
                        serde_json::from_str::<Value>(&data).unwrap_or_default()["detail"]
                            .as_str()
                            .unwrap_or(&data),
                    ));
                }
                None => {
                    output.print(std::mem::take(&mut data).as_bytes())?;
                    after = id.take().or(after);
                }
                Some(_) => {}
            }
            line.clear();
            if !reader.buffer().windows(2).any(|pair| pair == b"\n\n") {
                output.out.flush().map_err(Failure::Output)?;
            }
        }
    }
    Ok(())
}

/// Events are acknowledged once they are written, so if the command is killed the last may come again.
fn pull(name: &str, options: &Options, client: &Client, output: &mut Output) -> Result<(), Failure> {
    match client.send(client.request(Method::GET, &["subscriptions", name])) {
        Ok(response) => {
            let known: Value = serde_json::from_reader(response).map_err(truncated_answer)?;
            if !known["callback"].is_null()
                || known["shared"] == true
                || known["stream"].as_str().map(vocab::stream) != Some(vocab::stream(&options.stream))
            {
                return Err(Failure::Input(format!(
                    "the subscription `{name}` is there already, shared, with a callback or on another stream: choose another name"
                )));
            }
        }
        Err(refusal) if refusal.code == "not-found" => {}
        Err(refusal) => return Err(refusal.into()),
    }
    let mut settings = json!({ "stream": options.stream, "filter": options.filter, "after": options.after });
    if let Some(wanted) = options.retractions {
        settings["retractions"] = wanted.into();
    }
    client.send(client.request(Method::PUT, &["subscriptions", name]).body(settings.to_string()))?;
    while output.left > 0 {
        let response = client.send_with_retries(Duration::MAX, || {
            let request = client
                .request(Method::GET, &["subscriptions", name, "messages"])
                .header("accept", "application/n-quads");
            request.query(&[("wait", 30), ("limit", output.left.min(1000))])
        })?;
        let position = position_of(&response);
        let Some(body) = response.bytes().ok().filter(|body| !body.is_empty()) else { continue };
        output.print(&body)?;
        output.out.flush().map_err(Failure::Output)?;
        let acknowledge = || {
            client
                .request(Method::POST, &["subscriptions", name, "ack"])
                .body(json!({ "position": position }).to_string())
        };
        client.send_with_retries(Duration::MAX, acknowledge)?;
    }
    Ok(())
}

fn position_of(response: &Response) -> Option<u64> {
    response.headers().get(POSITION_HEADER)?.to_str().ok()?.parse().ok()
}

impl Output {
    fn print(&mut self, nquads: &[u8]) -> Result<(), Failure> {
        let options = ReadOptions {
            max_event_bytes: usize::MAX,
            ..ReadOptions::new("the server's answer", vocab::STREAM.clone())
        };
        for event in EventReader::read_all(EventFormat::NQuads, options, nquads).map_err(Failure::input)? {
            if !self.properties.is_empty() {
                self.writer.expect(&event);
                let others = self
                    .properties
                    .drain(..)
                    .filter(|name| event.triples().iter().all(|triple| triple.predicate != *name));
                for name in others {
                    self.writer.expect_column(bdpl_tables::column_name(&name));
                }
            }
            self.writer.write(&event, &mut self.out).map_err(Failure::Output)?;
            self.left = self.left.saturating_sub(1);
        }
        Ok(())
    }
}
