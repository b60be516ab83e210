use std::num::NonZeroUsize;
use std::path::PathBuf;

use bdpl::{EventFormat, TableFormat, Time};
use clap::{Args, Parser, Subcommand, ValueEnum};

use super::client::ClientCommand;
use super::config::ServeOptions;
use super::demo::DemoOptions;
use super::input::MappingOptions;
use super::limits::{self, Limit};

/// Finds patterns in streams of RDF events, with SPARQL plus SEQ, NOT and windows
#[derive(Debug, Parser)]
#[command(
    name = "bdpl",
    version,
    after_help = "Examples:\n  \
    bdpl demo\n  \
    bdpl inspect readings.csv\n  \
    bdpl run query.bdpl --events readings.csv\n  \
    bdpl serve"
)]
pub struct Arguments {
    #[command(subcommand)]
    pub command: Command,

    /// Change a limit, as in state=1GB. An unknown name lists them all
    #[arg(long = "limit", value_name = "NAME=VALUE", global = true, value_parser = limits::parse, value_delimiter = ',', display_order = 100)]
    pub limits: Vec<(Limit, usize)>,
}

#[derive(Debug, Subcommand)]
pub enum Command {
    /// Run queries on files of events, or on a pipe
    #[command(after_help = "Examples:\n  \
        bdpl run fraud.bdpl --events accounts.trig --data customers.ttl\n  \
        bdpl run queries/ --events day1.nq.gz day2.nq.gz --order time --until forever\n  \
        bdpl run slow.bdpl --events traffic.csv --data roads.csv --trace traffic.csv:12\n  \
        tail -n +1 -f live.trig | bdpl run alarm.bdpl --events -")]
    Run(Box<RunOptions>),
    /// Show the streams, classes, properties and times in files of events, and a first query
    #[command(after_help = "Examples:\n  \
        bdpl inspect readings.csv\n  \
        bdpl inspect readings.csv --query > first.bdpl")]
    Inspect(Box<InspectOptions>),
    /// Show the errors and warnings of queries
    #[command(after_help = "Examples:\n  \
        bdpl check fraud.bdpl\n  \
        bdpl check queries/")]
    Check {
        /// A query file, or a folder of *.bdpl and *.eprq files
        #[arg(value_name = "QUERY", required = true)]
        queries: Vec<PathBuf>,
    },
    /// Show a query's real-time rules, its historic SPARQL, and the streams that it reads and writes
    #[command(after_help = "Examples:\n  \
        bdpl explain fraud.bdpl")]
    Explain {
        /// A query file, or a folder of *.bdpl and *.eprq files
        #[arg(value_name = "QUERY", required = true)]
        queries: Vec<PathBuf>,
        /// A server's TOML file, to show the SPARQL that each of its partitions is sent
        #[arg(long, value_name = "FILE", env = "BDPL_CONFIG")]
        config: Option<PathBuf>,
    },
    /// Run the server: a durable event bus with standing queries and a SPARQL endpoint
    #[command(after_help = "Examples:\n  \
        bdpl serve\n  \
        bdpl serve --data-dir /var/lib/bdpl --config bdpl.toml")]
    Serve(Box<ServeOptions>),
    /// Run a server on a temporary folder, with a made-up mobile network and queries on it, and open its console
    #[command(after_help = "Examples:\n  \
        bdpl demo\n  \
        bdpl demo --rate 10000 --no-open")]
    Demo(DemoOptions),
    /// Print the OpenAPI description of the server's routes
    #[command(after_help = "Examples:\n  \
        bdpl openapi > openapi.json")]
    Openapi,
    /// Print the script that completes these commands in a shell
    #[command(after_help = "Examples:\n  \
        source <(bdpl completions bash)\n  \
        bdpl completions fish > ~/.config/fish/completions/bdpl.fish")]
    Completions { shell: clap_complete::Shell },
    #[command(flatten)]
    Client(Box<ClientCommand>),
}

#[derive(Debug, Args)]
#[command(override_usage = "bdpl run <QUERY>... --events <FILE>... [OPTIONS]")]
pub struct RunOptions {
    /// A query file, whose stem is the query's id, or a folder of *.bdpl and *.eprq files
    #[arg(value_name = "QUERY", required = true)]
    pub queries: Vec<PathBuf>,

    /// Events in TriG, N-Quads, JSON-LD, CSV, TSV, JSON or JSON Lines, plain or gzip. `-` is standard input
    #[arg(long, value_name = "FILE", num_args = 1.., required = true)]
    pub events: Vec<PathBuf>,

    /// Static data for the historic part, in any RDF format, or CSV or JSON
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub data: Vec<PathBuf>,

    /// How to print the results [default: trig for events; for rows, table on a terminal and else csv]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,

    /// At the end of the input, move the clock to this time. `forever` fires every deadline
    #[arg(long, value_name = "TIME", value_parser = parse_until)]
    pub until: Option<Time>,

    /// Say why this event did or did not lead to a result. It is an id, or FILE:LINE for a row
    #[arg(long, value_name = "ID")]
    pub trace: Option<String>,

    /// Print the results of this query alone
    #[arg(long, value_name = "ID")]
    pub only: Option<String>,

    /// Take each event's time of arrival as its time, as if every query had TIME arrival
    #[arg(long)]
    pub arrival_time: bool,

    /// The hosts that SERVICE may reach: names, addresses, networks or `loopback` [default: loopback]
    #[arg(long, value_name = "HOSTS", env = "BDPL_ALLOW_OUTBOUND", value_delimiter = ',')]
    pub allow_outbound: Option<Vec<String>>,

    /// Print one JSON object of counts on standard error
    #[arg(long)]
    pub stats: bool,

    /// Save the engine's state and restore it after every event. Slow: it shows that a restore changes nothing
    #[arg(long, hide = true)]
    pub restore_after_each_event: bool,

    #[command(flatten)]
    pub input: InputOptions,
}

#[derive(Debug, Args)]
pub struct InspectOptions {
    /// Events in any format. `-` is standard input
    #[arg(value_name = "FILE", required = true)]
    pub files: Vec<PathBuf>,

    /// Print just the query
    #[arg(long)]
    pub query: bool,

    #[command(flatten)]
    pub input: InputOptions,
}

/// How files of events are read.
#[derive(Debug, Args)]
pub struct InputOptions {
    /// The format of events, for files whose extension does not tell it
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub input_format: Option<InputFormat>,

    /// The order in which events arrive
    #[arg(long, value_enum, default_value_t)]
    pub order: Order,

    /// The stream of events that name none: a short name or an IRI [default: the file's stem]
    #[arg(long)]
    pub stream: Option<String>,

    /// How many threads to use. The results and their order do not depend on it [default: all cores]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,

    #[command(flatten)]
    pub mapping: MappingOptions,
}

impl InputOptions {
    pub fn threads(&self) -> usize {
        self.threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Trig,
    Nquads,
    Jsonld,
    Csv,
    /// CSV in which text that a spreadsheet would run as a formula stays as it is
    CsvExact,
    Tsv,
    Json,
    #[value(alias = "ndjson")]
    Jsonl,
    Table,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum InputFormat {
    #[value(aliases = ["turtle", "ttl"])]
    Trig,
    #[value(aliases = ["nq", "n-quads", "ntriples", "nt"])]
    Nquads,
    #[value(alias = "json-ld")]
    Jsonld,
    Csv,
    Tsv,
    Json,
    #[value(alias = "ndjson")]
    Jsonl,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Order {
    /// Each file in its own order, and the files merged by time
    #[default]
    Merge,
    /// File after file
    Input,
    /// Read all, regroup graphs whose quads lie apart, and sort
    Time,
}

impl Format {
    /// `None` if it is one for rows.
    pub fn for_events(self) -> Option<EventFormat> {
        match self {
            Self::Trig => Some(EventFormat::TriG),
            Self::Nquads => Some(EventFormat::NQuads),
            Self::Jsonld => Some(EventFormat::JsonLd),
            Self::Csv | Self::CsvExact | Self::Tsv | Self::Json | Self::Jsonl | Self::Table => None,
        }
    }
}

impl From<InputFormat> for bdpl::InputFormat {
    fn from(format: InputFormat) -> Self {
        match format {
            InputFormat::Trig => Self::Rdf(EventFormat::TriG),
            InputFormat::Nquads => Self::Rdf(EventFormat::NQuads),
            InputFormat::Jsonld => Self::Rdf(EventFormat::JsonLd),
            InputFormat::Csv => Self::Table(TableFormat::Csv),
            InputFormat::Tsv => Self::Table(TableFormat::Tsv),
            InputFormat::Json => Self::Table(TableFormat::Json),
            InputFormat::Jsonl => Self::Table(TableFormat::JsonLines),
        }
    }
}

fn parse_until(text: &str) -> Result<Time, String> {
    if text.eq_ignore_ascii_case("forever") {
        return Ok(Time::FOREVER);
    }
    text.parse().map_err(|cause| format!("{cause}, or `forever`"))
}
