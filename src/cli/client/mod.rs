//! The commands that are clients of a server.

mod backup;
mod cluster;
mod connection;
mod connector;
mod partition;
mod permissions;
mod print;
mod publish;
mod query;
mod sparql;
mod stream;
mod subscribe;
mod user;

use clap::{Args, Subcommand};
use connection::{Client, ServerOptions};

use super::failure::Failure;
use super::limits::Settings;

#[derive(Debug, Subcommand)]
pub enum ClientCommand {
    /// Send events to a server
    #[command(after_help = "Examples:\n  \
        bdpl publish day1.trig day2.nq.gz\n  \
        bdpl publish readings.csv --stream Readings --time-zone Europe/Copenhagen --keep\n  \
        tail -n +1 -f log.jsonl | bdpl publish - --stream Log")]
    Publish(Box<WithServer<publish::Options>>),
    /// Print a stream's events as they come
    #[command(after_help = "Examples:\n  \
        bdpl subscribe Alerts --format jsonl | jq .account\n  \
        bdpl subscribe Readings --after 0 --count 1000 --format csv > readings.csv")]
    Subscribe(WithServer<subscribe::Options>),
    /// Add, list, show, try and remove a server's standing queries
    #[command(after_help = "Examples:\n  \
        bdpl query add fraud.bdpl --since 2024-01-01T00:00:00Z\n  \
        bdpl query try fraud.bdpl --trace e:4")]
    Query(WithServer<query::Options>),
    /// Ask a server's history and static data in SPARQL, or change the static data
    #[command(after_help = "Examples:\n  \
        bdpl sparql 'SELECT (COUNT(*) AS ?n) { GRAPH ?g { ?e a ?class } }'\n  \
        bdpl sparql report.rq --format csv")]
    Sparql(WithServer<sparql::Options>),
    /// List, describe and delete a server's streams, and set their retention and partition
    #[command(after_help = "Examples:\n  \
        bdpl stream list\n  \
        bdpl stream set Readings --max-age P30D --time-column measured --type Reading")]
    Stream(WithServer<stream::Options>),
    /// Add, list, pause and remove a server's connectors to Kafka, MQTT and PostgreSQL
    #[command(after_help = "Examples:\n  \
        bdpl connector add connectors.toml\n  \
        bdpl connector pause kafka.main")]
    Connector(WithServer<connector::Options>),
    /// Add, list, change and remove users, and manage their tokens
    #[command(after_help = "Examples:\n  \
        bdpl user add ada\n  \
        bdpl user list")]
    User(WithServer<user::Options>),
    /// Give a user or a group permissions on a stream or a graph
    #[command(
        after_help = "Examples:\n  bdpl grant ada Calls read\n  bdpl grant group:sensors Weather notify\n  bdpl grant --file rules.ttl"
    )]
    Grant(WithServer<permissions::RuleOptions>),
    /// Take permissions away, at once
    #[command(after_help = "Examples:\n  \
        bdpl revoke ada Calls read")]
    Revoke(WithServer<permissions::RuleOptions>),
    /// List the rules that name you, and those on what you control
    #[command(after_help = "Examples:\n  \
        bdpl permissions")]
    Permissions(WithServer<permissions::ListOptions>),
    /// Show how the other stores stand that a server keeps streams in
    #[command(after_help = "Examples:\n  \
        bdpl partition list")]
    Partition(WithServer<partition::Options>),
    /// Show how a cluster stands
    #[command(after_help = "Examples:\n  \
        bdpl cluster status")]
    Cluster(WithServer<cluster::Options>),
    /// Copy all that a running server holds into a file
    #[command(after_help = "Examples:\n  \
        bdpl backup monday.backup")]
    Backup(WithServer<backup::BackupOptions>),
    /// Put a backup into a server that is still empty, or into a new data folder
    #[command(after_help = "Examples:\n  \
        bdpl restore monday.backup --data-dir restored")]
    Restore(WithServer<backup::RestoreOptions>),
}

#[derive(Debug, Args)]
pub struct WithServer<T: Args> {
    #[command(flatten)]
    options: T,
    #[command(flatten)]
    server: ServerOptions,
}

pub fn run(command: ClientCommand, limits: &Settings) -> Result<(), Failure> {
    match command {
        ClientCommand::Publish(with) => publish::run(with.options, &Client::new(with.server)?, limits),
        ClientCommand::Subscribe(with) => subscribe::run(&with.options, &Client::new(with.server)?),
        ClientCommand::Query(with) => query::run(with.options, &Client::new(with.server)?),
        ClientCommand::Sparql(with) => sparql::run(&with.options, &Client::new(with.server)?),
        ClientCommand::Stream(with) => stream::run(with.options, &Client::new(with.server)?),
        ClientCommand::Connector(with) => connector::run(with.options, &Client::new(with.server)?),
        ClientCommand::User(with) => user::run(with.options, &Client::new(with.server)?),
        ClientCommand::Grant(with) => permissions::change(with.options, true, &Client::new(with.server)?),
        ClientCommand::Revoke(with) => permissions::change(with.options, false, &Client::new(with.server)?),
        ClientCommand::Permissions(with) => permissions::list(with.options, &Client::new(with.server)?),
        ClientCommand::Partition(with) => partition::run(with.options, &Client::new(with.server)?),
        ClientCommand::Cluster(with) => cluster::run(with.options, &Client::new(with.server)?),
        ClientCommand::Backup(with) => backup::back_up(&with.options, &Client::new(with.server)?),
        ClientCommand::Restore(with) => backup::restore(&with.options, &Client::new(with.server)?),
    }
}
