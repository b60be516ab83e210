//! The server's settings. Each comes from a flag, else from a `BDPL_` variable, else from the TOML file.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use bdpl::{Diagnostic, Place};
use bdpl_connectors::settings::{Mistake, Origin, mistake};
use bdpl_connectors::{Definition, PROTOCOLS, mail};
use bdpl_federation::PartitionSettings;
use bdpl_net::Destination;
use bdpl_server::OidcSettings;
use clap::Args;
use serde::Deserialize;
use toml::Spanned;
use toml::de::{DeTable, DeValue, Deserializer};

use super::failure::Failure;
use super::input::File;
use super::limits::{self, Limit};
use super::{oidc, partitions};

#[derive(Debug, Default, Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServeOptions {
    /// The folder for the log and all else [default: bdpl-data]
    #[arg(long, value_name = "DIR", env = "BDPL_DATA_DIR")]
    pub data_dir: Option<PathBuf>,

    /// The address to listen on [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", env = "BDPL_LISTEN")]
    pub listen: Option<String>,

    /// A TOML file with any of these settings, as in data_dir = "...", and the tables [limits], [oidc], [smtp], [partitions.NAME],
    /// [kafka.NAME], [mqtt.NAME] and [postgres.NAME]
    #[arg(long, value_name = "FILE", env = "BDPL_CONFIG")]
    #[serde(skip)]
    config: Option<PathBuf>,

    /// Ask for no token. Only on a loopback address
    #[arg(long, env = "BDPL_NO_AUTH", num_args = 0..=1, require_equals = true, default_missing_value = "true",
        value_name = "BOOL", hide_possible_values = true, value_parser = clap::builder::BoolishValueParser::new())]
    pub no_auth: Option<bool>,

    /// The user that SOAP requests with no token count as, for clients that can send none [default: they are refused]
    #[arg(long, value_name = "USER", env = "BDPL_SOAP_GUEST")]
    pub soap_guest: Option<String>,

    /// The hosts that callbacks, SERVICE, remote contexts and added connectors may reach: names, addresses, networks or `loopback` [default: loopback if the server
    /// listens there, else none]
    #[arg(long, value_name = "HOSTS", env = "BDPL_ALLOW_OUTBOUND", value_delimiter = ',')]
    pub allow_outbound: Option<Vec<String>>,

    /// A copy of a remote @context of JSON-LD, which is then not fetched
    #[arg(long = "context", value_name = "URL=FILE")]
    pub contexts: Vec<String>,

    /// The folder at which the paths of those begin.
    #[arg(skip)]
    #[serde(skip)]
    pub folder_of_contexts: PathBuf,

    /// The origins whose pages may call the server, as in https://app.example.org, or `*` [default: none]
    #[arg(long, value_name = "ORIGINS", env = "BDPL_CORS_ORIGINS", value_delimiter = ',')]
    pub cors_origins: Option<Vec<String>>,

    /// Serve HTTPS with this chain of certificates, in PEM
    #[arg(long, value_name = "FILE", env = "BDPL_TLS_CERT")]
    pub tls_cert: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", env = "BDPL_TLS_KEY")]
    pub tls_key: Option<PathBuf>,

    /// How long after it is due a deadline fires on an idle stream [default: 0.5]
    #[arg(long, value_name = "SECONDS", env = "BDPL_IDLE_DELAY")]
    pub idle_delay: Option<f64>,

    /// For how long after a start none does, so that publishers can catch up [default: 5]
    #[arg(long, value_name = "SECONDS", env = "BDPL_RESTART_GRACE")]
    pub restart_grace: Option<f64>,

    /// What to log: off, error, warn, info, debug, which shows each request, or trace, which also shows each query
    /// to a partition [default: info]
    #[arg(long, value_name = "LEVEL", env = "BDPL_LOG")]
    pub log: Option<String>,

    /// Start on a damaged folder, with what can be read of it. Copy the folder first
    #[arg(long)]
    #[serde(skip)]
    pub accept_damage: bool,

    /// Be one node of a cluster on these NATS servers, as in nats://a:4222,nats://b:4222
    #[arg(
        long,
        value_name = "URLS",
        env = "BDPL_NATS",
        hide_env_values = true,
        value_delimiter = ',',
        help_heading = "Cluster"
    )]
    pub nats: Option<Vec<String>>,

    /// The cluster's name, which tells it from others on the same NATS [default: default]
    #[arg(long, value_name = "NAME", env = "BDPL_CLUSTER", help_heading = "Cluster")]
    pub cluster: Option<String>,

    /// This node's name [default: one is made up, and kept in the data folder]
    #[arg(long, value_name = "NAME", env = "BDPL_NODE", help_heading = "Cluster")]
    pub node: Option<String>,

    /// A NATS .creds file, or a file with an nkey's seed, USER:PASSWORD or a token
    #[arg(long, value_name = "FILE", env = "BDPL_NATS_CREDENTIALS", help_heading = "Cluster")]
    pub nats_credentials: Option<PathBuf>,

    /// Speak TLS to NATS, and trust this certificate, in PEM
    #[arg(long, value_name = "FILE", env = "BDPL_NATS_CA_CERT", help_heading = "Cluster")]
    pub nats_ca_cert: Option<PathBuf>,

    /// This node's own certificate for NATS, in PEM
    #[arg(long, value_name = "FILE", env = "BDPL_NATS_CERT", help_heading = "Cluster")]
    pub nats_cert: Option<PathBuf>,

    /// Its private key, in PEM
    #[arg(long, value_name = "FILE", env = "BDPL_NATS_KEY", help_heading = "Cluster")]
    pub nats_key: Option<PathBuf>,

    /// How many NATS servers keep a new cluster's journal [default: 3 if NATS is a cluster, else 1]
    #[arg(long, value_name = "N", env = "BDPL_NATS_REPLICAS", help_heading = "Cluster")]
    pub nats_replicas: Option<usize>,

    /// Begin a new cluster with the data that a single server has left in the data folder
    #[arg(long, help_heading = "Cluster")]
    #[serde(skip)]
    pub import: bool,

    #[arg(skip)]
    limits: BTreeMap<Spanned<String>, toml::Value>,

    #[arg(skip)]
    partitions: BTreeMap<Spanned<String>, partitions::Table>,

    #[arg(skip)]
    oidc: Option<oidc::Table>,

    #[arg(skip)]
    smtp: Option<mail::Table>,
}

/// What only the file can say.
#[derive(Default)]
pub struct Tables {
    pub limits: Vec<(Limit, usize)>,
    pub partitions: Vec<PartitionSettings>,
    pub oidc: Option<OidcSettings>,
    pub connectors: Vec<Definition>,
    pub smtp: Option<mail::Smtp>,
}

/// Reads the partitions in a settings file, without their passwords and certificates.
pub fn partitions_in(path: &Path) -> Result<Vec<PartitionSettings>, Failure> {
    Ok(read(path, false)?.1.partitions)
}

/// Reads the entries of `allow_outbound`. With none given, it is loopback if `is_local`.
pub fn destinations(entries: Option<&[String]>, is_local: bool) -> Result<Vec<Destination>, Failure> {
    let Some(entries) = entries else { return Ok(Vec::from_iter(is_local.then_some(Destination::Loopback))) };
    let parsed =
        entries.iter().filter(|entry| !entry.is_empty()).map(|entry| entry.trim().parse::<Destination>());
    parsed
        .collect::<Result<Vec<Destination>, _>>()
        .map_err(|cause| Failure::Usage(format!("allow_outbound: {cause}")))
}

/// Reads the entries of `cors_origins`, and gives them as a browser spells them.
pub fn origins(entries: &[String], needs_token: bool) -> Result<Vec<String>, Failure> {
    let read = |entry: &str| match reqwest::Url::parse(entry) {
        _ if entry == "*" && needs_token => Ok(entry.to_owned()),
        _ if entry == "*" => Err("with --no-auth, `*` would let any page do anything".to_owned()),
        Ok(url) if url.origin().is_tuple() && url.path() == "/" && url.query().is_none() => {
            Ok(url.origin().ascii_serialization())
        }
        _ => Err(format!("expected an origin such as https://app.example.org, found `{entry}`")),
    };
    let origins = entries.iter().map(|entry| entry.trim()).filter(|entry| !entry.is_empty()).map(read);
    origins.collect::<Result<_, _>>().map_err(|cause| Failure::Usage(format!("cors_origins: {cause}")))
}

fn read(path: &Path, needs_secrets: bool) -> Result<(ServeOptions, Tables), Failure> {
    let text = File::new(path).read_text(1 << 20)?;
    let wrong = |(span, message): Mistake| {
        let place = Box::new(Place::within(&File::new(path).name(), &hide_passwords(text.as_bytes()), span));
        Failure::input(Diagnostic { place, message })
    };
    let folder = path.with_file_name("");
    let read_file = |file: &Spanned<PathBuf>| partitions::read_file(&folder, file);
    let mut tables = Tables::default();
    let mut document = DeTable::parse(&text).map_err(mistake).map_err(wrong)?;
    for protocol in PROTOCOLS {
        let Some(value) = document.get_mut().remove(protocol.name).filter(|_| needs_secrets) else {
            continue;
        };
        let span = value.span();
        let DeValue::Table(named) = value.into_inner() else {
            return Err(wrong((span, format!("expected tables such as [{}.NAME]", protocol.name))));
        };
        for (name, table) in named {
            let name = Spanned::new(name.span(), name.into_inner().into_owned());
            let connector = Definition::read(*protocol, &name, table, Origin::File(&read_file));
            let connector = connector.map_err(wrong)?;
            for other in &tables.connectors {
                connector.check_beside(other).map_err(|error| wrong((name.span(), error.to_string())))?;
            }
            tables.connectors.push(connector);
        }
    }
    let mut file = ServeOptions::deserialize(Deserializer::from(document)).map_err(mistake).map_err(wrong)?;
    for (name, value) in &file.limits {
        let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let limit = limits::parse(&format!("{}={value}", name.get_ref()));
        tables.limits.push(limit.map_err(|cause| wrong((name.span(), cause.to_string())))?);
    }
    tables.partitions =
        partitions::read(std::mem::take(&mut file.partitions), &folder, needs_secrets).map_err(wrong)?;
    if needs_secrets && let Some(table) = file.oidc.take() {
        tables.oidc = Some(table.read(&folder).map_err(wrong)?);
    }
    if needs_secrets && let Some(table) = file.smtp.take() {
        tables.smtp = Some(table.read(&read_file).map_err(wrong)?);
    }
    Ok((file, tables))
}

/// An error shows its line, and goes to logs that more people read than the file.
pub fn hide_passwords(text: &[u8]) -> Vec<u8> {
    let secret = regex::bytes::Regex::new(
        r#"(?i-u)(?:(?:pas\w{0,6}|pwd|secret|client_key)["']?[ \t]*[=:]([^\r\n]*)|://[^/\s:]*:([^\s]*)@)"#,
    );
    let mut hidden = text.to_vec();
    for found in secret.iter().flat_map(|secret| secret.captures_iter(text)) {
        for part in found.iter().skip(1).flatten() {
            hidden[part.range()].fill(b'*');
        }
    }
    hidden
}

impl ServeOptions {
    /// The settings of a temporary server, which takes nothing from a file or the environment.
    pub fn passing(data_dir: PathBuf, listen: String) -> Self {
        Self {
            data_dir: Some(data_dir),
            listen: Some(listen),
            restart_grace: Some(0.0),
            log: Some("warn".to_owned()),
            ..Self::default()
        }
    }

    /// Fills in what the file has and these lack.
    pub fn with_file(self) -> Result<(Self, Tables), Failure> {
        let Some(path) = &self.config else { return Ok((self, Tables::default())) };
        let (file, tables) = read(path, true)?;
        let beside_file = |other: Option<PathBuf>| other.map(|other| path.with_file_name("").join(other));
        let (contexts, folder_of_contexts) = match self.contexts.is_empty() {
            true => (file.contexts, path.with_file_name("")),
            false => (self.contexts, PathBuf::new()),
        };
        let options = Self {
            contexts,
            folder_of_contexts,
            data_dir: self.data_dir.or(beside_file(file.data_dir)),
            listen: self.listen.or(file.listen),
            no_auth: self.no_auth.or(file.no_auth),
            soap_guest: self.soap_guest.or(file.soap_guest),
            allow_outbound: self.allow_outbound.or(file.allow_outbound),
            cors_origins: self.cors_origins.or(file.cors_origins),
            tls_cert: self.tls_cert.or(beside_file(file.tls_cert)),
            tls_key: self.tls_key.or(beside_file(file.tls_key)),
            idle_delay: self.idle_delay.or(file.idle_delay),
            restart_grace: self.restart_grace.or(file.restart_grace),
            log: self.log.or(file.log),
            accept_damage: self.accept_damage,
            nats: self.nats.or(file.nats),
            cluster: self.cluster.or(file.cluster),
            node: self.node.or(file.node),
            nats_credentials: self.nats_credentials.or(beside_file(file.nats_credentials)),
            nats_ca_cert: self.nats_ca_cert.or(beside_file(file.nats_ca_cert)),
            nats_cert: self.nats_cert.or(beside_file(file.nats_cert)),
            nats_key: self.nats_key.or(beside_file(file.nats_key)),
            nats_replicas: self.nats_replicas.or(file.nats_replicas),
            import: self.import,
            ..Self::default()
        };
        Ok((options, tables))
    }
}
