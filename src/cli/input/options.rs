//! The options that say how files of events are read.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use bdpl::{EventFormat, TableFormat, Term, vocab};
use bdpl_event::Contexts;
use bdpl_net::{Destination, Outbound};
use clap::{Args, ValueEnum};

use super::contexts::{LocalContexts, context_files};
use super::file::File;
use super::mapping::MappingOptions;
use crate::cli::config;
use crate::cli::failure::Failure;

/// How files of events are read.
#[derive(Debug, Args)]
pub struct InputOptions {
    /// The format of events, for files whose extension does not tell it
    #[arg(long, value_name = "FORMAT", ignore_case = true)]
    pub input_format: Option<InputFormat>,

    /// The order in which events are taken [default: for `run`, that of time; otherwise merge]
    #[arg(long, value_enum)]
    pub order: Option<Order>,

    /// The stream of events that name none: a short name or an IRI [default: the file's stem]
    #[arg(long)]
    pub stream: Option<String>,

    /// How many threads to use. The results and their order do not depend on it [default: all cores]
    #[arg(long, value_name = "N")]
    pub threads: Option<NonZeroUsize>,

    /// A copy of a remote @context of JSON-LD. With no URL, it stands for any
    #[arg(long, value_name = "[URL=]FILE")]
    context: Vec<String>,

    /// The hosts that SERVICE and remote contexts may reach: names, addresses, networks or `loopback` [default: loopback]
    #[arg(long, value_name = "HOSTS", env = "BDPL_ALLOW_OUTBOUND", value_delimiter = ',')]
    allow_outbound: Option<Vec<String>>,

    #[arg(skip)]
    contexts: OnceLock<Arc<dyn Contexts>>,

    #[command(flatten)]
    pub mapping: MappingOptions,
}

impl InputOptions {
    pub fn destinations(&self) -> Result<Vec<Destination>, Failure> {
        config::destinations(self.allow_outbound.as_deref(), true)
    }

    /// All files share these, so that each context is fetched once.
    pub fn contexts(&self) -> Result<Arc<dyn Contexts>, Failure> {
        if let Some(contexts) = self.contexts.get() {
            return Ok(contexts.clone());
        }
        let files = context_files(&self.context, Path::new(""))?;
        let outbound = Arc::new(Outbound::new(self.destinations()?));
        Ok(self
            .contexts
            .get_or_init(|| Arc::new(LocalContexts { files, outbound, fetched: Default::default() }))
            .clone())
    }

    pub fn threads(&self) -> usize {
        self.threads.or_else(|| std::thread::available_parallelism().ok()).map_or(1, NonZeroUsize::get)
    }

    /// The stream of the file's events that name none.
    pub fn stream_of(&self, file: &File) -> Term {
        match &self.stream {
            Some(name) => vocab::stream(name),
            None => vocab::stream_named(&file.stem()),
        }
    }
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Order {
    /// Each file in its own order, and the files merged by time
    Merge,
    /// File after file
    Input,
    /// Read all, a pipe too, regroup graphs whose quads lie apart, and sort
    Time,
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
