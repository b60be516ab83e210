//! `bdpl demo`. It uses the server as any client could.

mod network;

use std::io::{self, IsTerminal, Write};
use std::net::TcpListener;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bdpl::{Event, EventFormat, InputFormat, Mapping, Term, vocab};
use bdpl_event::local_name;
use bdpl_server::services::graph_loading::{self, Loading};
use bdpl_server::services::permissions::{self, RuleFields, Rules};
use bdpl_server::services::queries::{self, Registration};
use bdpl_server::services::{Caller, Input, events, streams, subscriptions, users};
use bdpl_server::{Code, Node, ServiceError, TOKEN_FILE};
use clap::Args;
use network::Network;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::config::ServeOptions;
use super::failure::{self, Failure};
use super::limits::Limit;
use super::serve::{self, DEFAULT_ADDRESS};

#[derive(Debug, Args)]
pub struct DemoOptions {
    /// The address to listen on [default: 127.0.0.1:8080, or a free port if that is taken]
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,

    /// About how many calls to make up each second
    #[arg(long, value_name = "N", default_value_t = 40, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    rate: u32,

    /// Do not open a browser
    #[arg(long)]
    no_open: bool,
}

macro_rules! queries {
    ($($id:literal),*) => {
        &[$(($id, include_str!(concat!("../../../examples/demo/", $id, ".bdpl"))),)*]
    };
}

const QUERIES: &[(&str, &str)] =
    queries!("sim-swap-fraud", "silent-cell", "drop-rate", "unhappy-customer", "outage");

/// The demo's streams, each with its title and description.
const STREAMS: [[&str; 3]; 7] = [
    ["Calls", "Calls", "One event for each call that ends or drops."],
    ["Heartbeats", "Heartbeats of cells", "Each cell reports its load once a second."],
    ["Accounts", "Account changes", "Logins, and SIM swaps, which the shops send seconds late."],
    ["Complaints", "Complaints", "What subscribers have told the help desk."],
    ["Alerts", "Alerts", "Fraud, silent cells and unhappy customers, found by standing queries."],
    ["Quality", "Network quality", "Cells that drop too many calls, every five seconds."],
    ["Incidents", "Incidents", "Outages, derived from two other queries' results."],
];

const TICK: Duration = Duration::from_millis(100);

pub fn demo(options: DemoOptions, limits: &[(Limit, usize)]) -> Result<(), Failure> {
    let folder = tempfile::Builder::new().prefix("bdpl-demo-").tempdir();
    let folder =
        folder.map_err(|cause| Failure::Input(format!("cannot make a temporary folder: {cause}")))?;
    let usual = || if TcpListener::bind(DEFAULT_ADDRESS).is_ok() { DEFAULT_ADDRESS } else { "127.0.0.1:0" };
    let listen = options.listen.clone().unwrap_or_else(|| usual().to_owned());
    let serving = ServeOptions::passing(folder.path().to_owned(), listen);
    serve::serve_with(serving, limits, move |node, url, stopping| play(&options, node, url, stopping))
}

fn play(
    options: &DemoOptions,
    node: &Arc<Node>,
    url: &str,
    stopping: &CancellationToken,
) -> Result<(), Failure> {
    let token = std::fs::read_to_string(node.settings.data_dir.join(TOKEN_FILE)).map_err(Failure::input)?;
    let caller = node.sign_in(Some(&token)).map_err(Failure::input)?;
    let mut network = Network::new(options.rate);
    furnish(&caller, &network).map_err(Failure::input)?;
    invite(options, url, &token);
    let began = Instant::now();
    let mut shown = 0;
    for tick in 0.. {
        std::thread::sleep((began + TICK * tick).saturating_duration_since(Instant::now()));
        if stopping.is_cancelled() {
            break;
        }
        let outcome =
            network.tick(bdpl_tasks::now()).map_or(Ok(()), |trig| publish(&caller, &trig)).and_then(|()| {
                events::page(&caller, &vocab::stream("Alerts"), events::Extract::after(Some(shown), 1000))
            });
        match outcome {
            Ok(alerts) => {
                shown = alerts.last().unwrap_or(shown);
                let mut lines = alerts.events.iter().map(|alert| in_words(&alert.logged.event));
                lines.try_for_each(|line| writeln!(io::stdout(), "{line}")).map_err(Failure::Output)?;
            }
            // Someone has deleted the alerts.
            Err(ServiceError { code: Code::Gone, facts, .. }) => {
                shown = facts["earliest"].as_u64().map_or(shown, |first| first - 1)
            }
            Err(ServiceError { code: Code::Busy, .. }) => {}
            Err(problem) => failure::warn(problem),
        }
    }
    Ok(())
}

fn furnish(caller: &Caller, network: &Network) -> Result<(), ServiceError> {
    let fields = |value: Value| if let Value::Object(fields) = value { fields } else { Map::new() };
    for [name, title, description] in STREAMS {
        // It may be left running at any rate.
        let described =
            json!({ "title": title, "description": description, "retention": { "bytes": 500_000_000 } });
        streams::describe(caller, &vocab::stream(name), fields(described))?;
    }
    let graph = Term::iri("http://example.org/telecom/network");
    let mapping = Mapping::default();
    let text = network.static_data();
    graph_loading::load(
        caller,
        &Loading::Replace(Some(graph)),
        Input { bytes: text.as_bytes(), format: None, mapping: &mapping },
        None,
    )?;
    publish(caller, &network.past_complaints(bdpl_tasks::now()))?;
    for (id, text) in QUERIES {
        queries::register(
            caller,
            Some(id),
            Registration {
                text: (*text).to_owned(),
                since: None,
                uses_arrival_time: false,
                spreads: false,
                is_as_of: false,
            },
        )?;
    }
    subscriptions::put(caller, Some("fraud-desk"), fields(json!({ "stream": "Alerts", "format": "jsonl" })))?;
    users::add(caller, fields(json!({ "name": "dashboard", "groups": ["operations"] })))?;
    let rule = |stream: &str| RuleFields {
        agent: Some("group:operations".to_owned()),
        stream: Some(stream.to_owned()),
        modes: Some(vec!["read".to_owned()]),
        ..RuleFields::default()
    };
    permissions::grant(caller, Rules::Listed(["Quality", "Incidents"].map(rule).into())).map(drop)
}

fn publish(caller: &Caller, trig: &str) -> Result<(), ServiceError> {
    let format = Some(InputFormat::Rdf(EventFormat::TriG));
    events::publish(
        caller,
        Input { bytes: trig.as_bytes(), format, mapping: &Mapping::default() },
        None,
        None,
    )
    .map(drop)
}

/// What follows `#` is sent to no server, and the console takes it out of the address at once.
fn invite(options: &DemoOptions, url: &str, token: &str) {
    let link = format!("{url}/#token={token}");
    let _ = writeln!(
        io::stderr(),
        "A made-up mobile network is running, with {} queries on it. Ctrl-C stops it and deletes its data.\n\n  \
         Console:  {link}\n  \
         Clients:  export BDPL_SERVER={url} BDPL_TOKEN={token}\n\nIts alerts:",
        QUERIES.len()
    );
    let has_desktop = !cfg!(target_os = "linux")
        || ["DISPLAY", "WAYLAND_DISPLAY"].iter().any(|name| std::env::var_os(name).is_some());
    if !options.no_open && has_desktop && io::stderr().is_terminal() {
        // The link is there to click if this fails.
        std::thread::spawn(move || webbrowser::open(&link));
    }
}

fn in_words(alert: &Event) -> String {
    let about = || alert.triples().iter().filter(|triple| triple.subject == *alert.node());
    let short = |term: &Term| {
        bdpl_event::printable(if term.kind() == bdpl::Kind::Iri { local_name(term) } else { term.text() })
    };
    let class =
        about().find(|triple| local_name(&triple.predicate) == "type").map(|triple| short(&triple.object));
    let own = about().filter(|triple| triple.predicate.text().starts_with(network::VOCABULARY));
    let values =
        Vec::from_iter(own.map(|triple| format!("{}={}", short(&triple.predicate), short(&triple.object))));
    let time = alert.time().to_string();
    format!("{}  {:<16} {}", time.get(11..19).unwrap_or(&time), class.unwrap_or_default(), values.join(" "))
}
