//! `bdpl stream`.

use bdpl::Mapping;
use clap::{Args, Subcommand};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

use super::connection::Client;
use super::print::{print_json, print_table};
use crate::cli::failure::Failure;
use crate::cli::input::MappingOptions;
use crate::cli::limits;

#[derive(Debug, Args)]
#[group(skip)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// List the streams
    #[command(alias = "ls")]
    List {
        /// Only those that have each of these words in their name, title, description, tags, owner, classes or properties
        words: Option<String>,
    },
    /// Show a stream as JSON
    Show { stream: String },
    /// Describe a stream, set its retention, or move it. What is not given stays as it is
    #[command(alias = "create")]
    Set {
        /// A short name or an IRI
        stream: String,
        #[arg(long)]
        title: Option<String>,
        #[arg(long)]
        description: Option<String>,
        /// All its tags
        #[arg(long, alias = "tag", value_delimiter = ',')]
        tags: Option<Vec<String>>,
        /// Keep events for this long after their arrival, as in P30D
        #[arg(long, value_name = "DURATION")]
        max_age: Option<String>,
        /// Keep this much of their text, as in 10GB
        #[arg(long, value_name = "SIZE", value_parser = limits::parse_amount)]
        max_bytes: Option<usize>,
        /// Keep all events from now on
        #[arg(long, conflicts_with_all = ["max_age", "max_bytes"])]
        keep_all: bool,
        /// Wait this long for events that are out of order, as in PT10M. With "", the delay is learned again
        #[arg(long, value_name = "DURATION")]
        delay: Option<String>,
        /// Move it to this partition, or to `embedded`. With "", it goes where the configuration says
        #[arg(long, value_name = "NAME")]
        partition: Option<String>,
        /// Forget what its rows have shown, and the options for CSV and JSON that it keeps, but for those given now
        #[arg(long)]
        reset_input: bool,
        #[command(flatten)]
        input: Box<MappingOptions>,
    },
    /// Delete a stream and all its events
    #[command(aliases = ["rm", "remove"])]
    Delete { stream: String },
}

pub(super) fn run(options: Options, client: &Client) -> Result<(), Failure> {
    let at = |method, stream: &str| client.request(method, &["streams", stream]);
    match options.action {
        Action::List { words } => {
            let streams = client.json(client.request(Method::GET, &["streams"]).query(&[("q", words)]))?;
            print_table(
                &streams,
                &["name", "events", "last_time", "retention", "partition", "owner", "title"],
            )
        }
        Action::Show { stream } => print_json(&client.json(at(Method::GET, &stream))?),
        Action::Set {
            stream,
            title,
            description,
            tags,
            max_age,
            max_bytes,
            keep_all,
            delay,
            partition,
            reset_input,
            input,
        } => {
            let given = |fields: [(&str, Value); 2]| {
                fields
                    .into_iter()
                    .filter(|field| !field.1.is_null())
                    .map(|(name, value)| (name.to_owned(), value))
                    .collect()
            };
            let mut fields: Map<String, Value> =
                given([("title", json!(title)), ("description", json!(description))]);
            fields.extend(
                tags.map(|tags| {
                    ("tags".to_owned(), tags.into_iter().filter(|tag| !tag.is_empty()).collect())
                }),
            );
            if let Some(delay) = delay {
                fields.insert("delay".to_owned(), if delay.is_empty() { Value::Null } else { json!(delay) });
            }
            if let Some(name) = partition {
                fields
                    .insert("partition".to_owned(), if name.is_empty() { Value::Null } else { json!(name) });
            }
            let bounds: Map<String, Value> = given([("age", json!(max_age)), ("bytes", json!(max_bytes))]);
            if keep_all {
                fields.insert("retention".to_owned(), Value::Null);
            } else if !bounds.is_empty() {
                let known = client.json(at(Method::GET, &stream)).unwrap_or_default();
                let mut retention = known["retention"].as_object().cloned().unwrap_or_default();
                retention.extend(bounds);
                fields.insert("retention".to_owned(), retention.into());
            }
            let own = input.for_file(None)?.0;
            if reset_input || own != Mapping::default() {
                let kept = if reset_input { Mapping::default() } else { stored_mapping(client, &stream)? };
                let mapping = own.or(kept);
                fields.insert(
                    "input".to_owned(),
                    if mapping == Mapping::default() { Value::Null } else { json!(mapping) },
                );
            }
            print_json(&client.json(at(Method::PUT, &stream).body(Value::from(fields).to_string()))?)
        }
        Action::Delete { stream } => Ok(client.send(at(Method::DELETE, &stream)).map(drop)?),
    }
}

/// The options for CSV and JSON that a stream keeps. One that is not there, or is closed to the caller, keeps none.
pub(super) fn stored_mapping(client: &Client, stream: &str) -> Result<Mapping, Failure> {
    shown_part(client, stream, "input")
}

/// One field of what the server tells of a stream, or else the default.
pub(super) fn shown_part<T: Default + DeserializeOwned>(
    client: &Client,
    stream: &str,
    field: &str,
) -> Result<T, Failure> {
    match client.send(client.request(Method::GET, &["streams", stream])) {
        Err(refusal) if matches!(refusal.code.as_str(), "not-found" | "forbidden") => Ok(T::default()),
        outcome => {
            let mut known: Value =
                serde_json::from_reader(outcome?).map_err(super::connection::truncated_answer)?;
            Ok(serde_json::from_value::<Option<T>>(known[field].take())
                .map_err(Failure::input)?
                .unwrap_or_default())
        }
    }
}
