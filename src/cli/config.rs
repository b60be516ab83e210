//! The server's settings. Each comes from a flag, else from a `BDPL_` variable, else from the TOML file.

use std::collections::BTreeMap;
use std::path::PathBuf;

use bdpl::{Diagnostic, Place};
use clap::Args;
use serde::Deserialize;

use super::failure::Failure;
use super::input::File;
use super::limits::{self, Limit};

#[derive(Debug, Default, Args, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ServeOptions {
    /// The folder for the log and all else [default: bdpl-data]
    #[arg(long, value_name = "DIR", env = "BDPL_DATA_DIR")]
    pub data_dir: Option<PathBuf>,

    /// The address to listen on [default: 127.0.0.1:8080]
    #[arg(long, value_name = "ADDR", env = "BDPL_LISTEN")]
    pub listen: Option<String>,

    /// A TOML file with any of these settings, as in data_dir = "...", and a table [limits]
    #[arg(long, value_name = "FILE", env = "BDPL_CONFIG")]
    #[serde(skip)]
    config: Option<PathBuf>,

    /// Ask for no token. Only on a loopback address
    #[arg(long, env = "BDPL_NO_AUTH", num_args = 0..=1, require_equals = true, default_missing_value = "true",
        value_name = "BOOL", hide_possible_values = true, value_parser = clap::builder::BoolishValueParser::new())]
    pub no_auth: Option<bool>,

    /// The hosts that callbacks may reach: names, addresses, networks or `loopback` [default: loopback if the server
    /// listens there, else none]
    #[arg(long, value_name = "HOSTS", env = "BDPL_ALLOW_OUTBOUND", value_delimiter = ',')]
    pub allow_outbound: Option<Vec<String>>,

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

    /// What to log: off, error, warn, info or debug, which shows each request [default: info]
    #[arg(long, value_name = "LEVEL", env = "BDPL_LOG")]
    pub log: Option<String>,

    /// Start on a damaged folder, with what can be read of it. Copy the folder first
    #[arg(long)]
    #[serde(skip)]
    pub accept_damage: bool,

    #[arg(skip)]
    limits: BTreeMap<toml::Spanned<String>, toml::Value>,
}

impl ServeOptions {
    /// Fills in what the file has and these lack, and gives the file's limits.
    pub fn with_file(self) -> Result<(Self, Vec<(Limit, usize)>), Failure> {
        let Some(path) = &self.config else { return Ok((self, Vec::new())) };
        let bytes = File::new(path).read_up_to(1 << 20).map_err(Failure::Input)?;
        let wrong = |span: Option<std::ops::Range<usize>>, message: &str| {
            let place = Box::new(Place::within(&File::new(path).name(), &bytes, span.unwrap_or(0..0)));
            Failure::input(Diagnostic { place, message: message.to_owned() })
        };
        let file: Self = toml::from_slice(&bytes).map_err(|error| wrong(error.span(), error.message()))?;
        let limits = file.limits.iter().map(|(name, value)| {
            let value = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
            limits::parse(&format!("{}={value}", name.get_ref()))
                .map_err(|cause| wrong(Some(name.span()), &cause))
        });
        let limits = limits.collect::<Result<_, _>>()?;
        let beside_file = |other: Option<PathBuf>| other.map(|other| path.with_file_name("").join(other));
        let options = Self {
            data_dir: self.data_dir.or(beside_file(file.data_dir)),
            listen: self.listen.or(file.listen),
            no_auth: self.no_auth.or(file.no_auth),
            allow_outbound: self.allow_outbound.or(file.allow_outbound),
            tls_cert: self.tls_cert.or(beside_file(file.tls_cert)),
            tls_key: self.tls_key.or(beside_file(file.tls_key)),
            idle_delay: self.idle_delay.or(file.idle_delay),
            restart_grace: self.restart_grace.or(file.restart_grace),
            log: self.log.or(file.log),
            accept_damage: self.accept_damage,
            ..Self::default()
        };
        Ok((options, limits))
    }
}
