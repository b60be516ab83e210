//! `bdpl connector`.

use std::path::{Path, PathBuf};

use bdpl::{Diagnostic, Place};
use bdpl_connectors::PROTOCOLS;
use clap::{Args, Subcommand};
use reqwest::{Method, StatusCode};
use serde_json::{Map, Value};

use super::connection::{Client, truncated_answer};
use super::print::{print_json, print_table};
use crate::cli::config::hide_passwords;
use crate::cli::failure::{self, Failure};
use crate::cli::input::File;

const LONGEST_FILE: usize = 1 << 20;

#[derive(Debug, Args)]
#[group(skip)]
pub struct Options {
    #[command(subcommand)]
    action: Action,
}

#[derive(Debug, Subcommand)]
enum Action {
    /// Add or replace each connector in a TOML file, whose tables are those of the server's settings file
    Add { file: PathBuf },
    /// List the sources and sinks, with their state, their lag and their last error
    #[command(alias = "ls")]
    List,
    /// Show a connector as JSON
    Show {
        /// As in kafka.main
        id: String,
    },
    /// Stop a connector until it is resumed
    Pause { id: String },
    /// Let a connector go on where it was
    Resume { id: String },
    /// Remove a connector, and what the other system keeps for it
    #[command(alias = "rm")]
    Remove {
        id: String,
        /// Remove it even if the other system cannot be reached
        #[arg(long)]
        force: bool,
    },
}

pub(super) fn run(options: Options, client: &Client) -> Result<(), Failure> {
    let post =
        |id: &str, verb| client.json(client.request(Method::POST, &["connectors", id, verb])).map(drop);
    match options.action {
        Action::Add { file } => add(&file, client),
        Action::List => list(client),
        Action::Show { id } => print_json(&client.json(client.request(Method::GET, &["connectors", &id]))?),
        Action::Pause { id } => post(&id, "pause"),
        Action::Resume { id } => post(&id, "resume"),
        Action::Remove { id, force } => {
            let response = client
                .send(client.request(Method::DELETE, &["connectors", &id]).query(&[("force", force)]))?;
            if response.status() == StatusCode::ACCEPTED {
                let connector: Value = serde_json::from_reader(response).map_err(truncated_answer)?;
                let cause =
                    connector["last_error"].as_str().unwrap_or("the other system has not answered yet");
                failure::warn(format_args!(
                    "{id} has stopped, and the server goes on trying to remove it: {cause}"
                ));
            }
            Ok(())
        }
    }
}

fn list(client: &Client) -> Result<(), Failure> {
    let connectors = client.json(client.request(Method::GET, &["connectors"]))?;
    let mut rows = Vec::new();
    for connector in connectors.as_array().into_iter().flatten() {
        let links = connector["links"].as_array().filter(|links| !links.is_empty());
        for mut row in links.cloned().unwrap_or_else(|| vec![connector.clone()]) {
            row["id"] = connector["id"].clone();
            if connector["state"] == "removing" {
                row["last_error"] = connector["last_error"].clone();
            }
            rows.push(row);
        }
    }
    print_table(
        &rows.into(),
        &["id", "direction", "topic", "streams", "state", "lag", "messages", "rejected", "last_error"],
    )
}

fn add(path: &Path, client: &Client) -> Result<(), Failure> {
    let file = File::new(path);
    let text = file.read_text(LONGEST_FILE)?;
    let document: Map<String, Value> = toml::from_str(&text).map_err(|error| {
        let place =
            Place::within(&file.name(), &hide_passwords(text.as_bytes()), error.span().unwrap_or(0..0));
        Failure::input(Diagnostic { place: Box::new(place), message: error.message().to_owned() })
    })?;
    let wrong = |found: &str| {
        let tables =
            Vec::from_iter(PROTOCOLS.iter().map(|protocol| format!("[{}.NAME]", protocol.name))).join(", ");
        Failure::Input(format!("{}: expected tables such as {tables}, found {found}", file.name()))
    };
    let mut connectors = Vec::new();
    for (protocol, named) in document {
        let named = named.as_object().filter(|_| PROTOCOLS.iter().any(|known| known.name == protocol));
        for (name, settings) in named.ok_or_else(|| wrong(&format!("`{protocol}`")))? {
            let settings = settings.as_object().ok_or_else(|| wrong(&format!("`{name}` in [{protocol}]")))?;
            connectors.push((
                format!("{protocol}.{name}"),
                with_files(settings.clone(), &path.with_file_name(""))?,
            ));
        }
    }
    if connectors.is_empty() {
        return Err(wrong("none"));
    }
    for (id, settings) in connectors {
        let request =
            client.request(Method::PUT, &["connectors", &id]).body(Value::from(settings).to_string());
        let response =
            client.send(request).map_err(|refusal| Failure::Input(format!("{id}: {}", refusal.message)))?;
        failure::say(format_args!(
            "{id}: {}",
            if response.status() == StatusCode::CREATED { "added" } else { "replaced" }
        ));
    }
    Ok(())
}

/// The files that settings name are on this machine, so the request has their content.
fn with_files(mut settings: Map<String, Value>, folder: &Path) -> Result<Map<String, Value>, Failure> {
    let read = |name: &str| File::new(&folder.join(".").join(name)).read_text(LONGEST_FILE);
    for key in ["ca", "ca_cert", "client_cert", "client_key"] {
        if let Some(Value::String(text)) = settings.get_mut(key)
            && !text.contains("-----BEGIN ")
        {
            *text = read(text)?;
        }
    }
    if !settings.contains_key("password")
        && let Some(Value::String(name)) = settings.shift_remove("password_file")
    {
        settings.insert("password".to_owned(), read(&name)?.trim_end_matches(['\r', '\n']).into());
    }
    Ok(settings)
}
