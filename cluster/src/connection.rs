//! The connection to NATS, and questions between nodes.

use std::path::PathBuf;
use std::sync::atomic::Ordering;
use std::time::Duration;

use async_nats::{Client, ConnectErrorKind, ConnectOptions, Event, Request, RequestErrorKind, ServerAddr};
use bdpl_storage::StoreError;
use bytes::Bytes;
use futures_util::StreamExt;
use percent_encoding::percent_decode_str;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;

#[derive(Clone, Debug)]
pub struct NatsSettings {
    pub urls: Vec<String>,
    /// It tells this cluster from others on the same NATS.
    pub cluster: String,
    pub credentials: Credentials,
    pub ca_cert: Option<PathBuf>,
    /// A certificate and its key, for servers that ask for one.
    pub identity: Option<(PathBuf, PathBuf)>,
    /// By default three if NATS is a cluster, and else one.
    pub replicas: Option<usize>,
}

/// It shows in no log.
#[derive(Clone, Default)]
pub enum Credentials {
    #[default]
    None,
    Token(String),
    Password {
        user: String,
        password: String,
    },
    /// The text of a `.creds` file, or an nkey's seed.
    Keys(String),
}

impl std::fmt::Debug for Credentials {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("(hidden)")
    }
}

#[derive(Clone)]
pub struct Nats {
    pub(crate) client: Client,
    pub(crate) runtime: Handle,
    pub(crate) settings: NatsSettings,
}

/// For any one answer.
const TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) fn failure(cause: impl std::fmt::Display) -> StoreError {
    StoreError::Journal(cause.to_string())
}

impl Nats {
    /// [`StoreError::Journal`] is worth another try. Once connected, it connects again by itself.
    pub fn connect(settings: NatsSettings, runtime: Handle) -> Result<Self, StoreError> {
        let wrong = |cause: &dyn std::fmt::Display| StoreError::Misplaced(format!("NATS: {cause}"));
        let addresses =
            settings.urls.iter().map(|url| url.parse::<ServerAddr>()).collect::<Result<Vec<_>, _>>();
        let addresses = addresses.map_err(|cause| wrong(&cause))?;
        let in_url = addresses.iter().find_map(|address| {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let user = decode(address.username()?);
            Some(match address.password() {
                Some(password) => Credentials::Password { user, password: decode(password) },
                None => Credentials::Token(user),
            })
        });
        let options = ConnectOptions::new()
            .name("bdpl")
            // Addresses that servers tell of each other are often not the ones that lead to them from here.
            .ignore_discovered_servers()
            .ping_interval(Duration::from_secs(1))
            .connection_timeout(TIMEOUT)
            .reconnect_delay_callback(|tries| Duration::from_millis(50 * tries.min(10) as u64))
            .event_callback(|event| async move {
                if let Event::ServerError(error) = event {
                    tracing::warn!(%error, "NATS refuses something");
                }
            })
            // What is dropped beyond this is fetched.
            .subscription_capacity(512);
        let given = Some(settings.credentials.clone()).filter(|given| !matches!(given, Credentials::None));
        let refusal = if given.is_some() || in_url.is_some() {
            "it refuses these credentials"
        } else {
            "it asks for credentials: give --nats-credentials"
        };
        let mut options = match given.or(in_url).unwrap_or_default() {
            Credentials::None => options,
            Credentials::Token(token) => options.token(token),
            Credentials::Password { user, password } => options.user_and_password(user, password),
            Credentials::Keys(seed) if seed.starts_with("SU") => options.nkey(seed),
            // The library finds no key in a last line that has no end.
            Credentials::Keys(text) => options.credentials(&(text + "\n")).map_err(|cause| wrong(&cause))?,
        };
        if let Some(path) = &settings.ca_cert {
            options = options.add_root_certificates(path.clone()).require_tls(true);
        }
        if let Some((certificate, key)) = &settings.identity {
            options = options.add_client_certificate(certificate.clone(), key.clone()).require_tls(true);
        }
        let client = runtime.block_on(options.connect(addresses)).map_err(|error| match error.kind() {
            ConnectErrorKind::Authentication | ConnectErrorKind::AuthorizationViolation => wrong(&refusal),
            ConnectErrorKind::Tls => wrong(&error),
            _ if error.to_string().to_lowercase().contains("certificate") => wrong(&error),
            _ => failure(format_args!("no NATS server can be reached ({error})")),
        })?;
        Ok(Self { client, runtime, settings })
    }

    /// How many it has made.
    pub(crate) fn connections(&self) -> u64 {
        self.client.statistics().connects.load(Ordering::Relaxed)
    }

    pub(crate) fn subject(&self, rest: &str) -> String {
        format!("bdpl.{}.{rest}", self.settings.cluster)
    }

    pub(crate) async fn request(&self, subject: String, payload: Bytes) -> Result<Bytes, StoreError> {
        let unreachable = || failure("no NATS server can be reached");
        // Otherwise it would wait in the client, and be sent long after it was given up.
        if self.client.connection_state() != async_nats::connection::State::Connected {
            return Err(unreachable());
        }
        let answer = self.client.send_request(subject, Request::new().payload(payload).timeout(None));
        match tokio::time::timeout(TIMEOUT, answer).await {
            Ok(Ok(answer)) => Ok(answer.payload),
            Ok(Err(error)) if error.kind() == RequestErrorKind::NoResponders => {
                Err(failure(if self.client.server_info().jetstream {
                    "JetStream has no leader, so it may have no quorum or no room, or have lost the cluster's streams"
                } else {
                    "JetStream is off: nats-server needs --jetstream, and turns it off when its store is full"
                }))
            }
            Ok(Err(error)) => Err(failure(error)),
            Err(_) => Err(failure(
                "JetStream does not answer, so it may have no quorum, or NATS may not permit the request",
            )),
        }
    }

    /// Asks the node that [answers](Nats::answer) under this number.
    pub fn ask(&self, node: u64, question: Vec<u8>) -> Result<Vec<u8>, StoreError> {
        self.runtime
            .block_on(self.request(self.subject(&format!("ask.{node}")), question.into()))
            .map(Vec::from)
    }

    /// Until the handle is aborted. `answer` may block.
    pub fn answer(
        &self,
        node: u64,
        answer: impl Fn(&[u8]) -> Vec<u8> + Clone + Send + 'static,
    ) -> Result<AbortHandle, StoreError> {
        let subscribing = self.client.subscribe(self.subject(&format!("ask.{node}")));
        let (mut questions, client) =
            (self.runtime.block_on(subscribing).map_err(failure)?, self.client.clone());
        let serve = async move {
            while let Some(question) = questions.next().await {
                let (answer, client, to) = (answer.clone(), client.clone(), question.reply);
                tokio::spawn(async move {
                    let bytes = tokio::task::spawn_blocking(move || answer(&question.payload)).await.ok()?;
                    client.publish(to?, bytes.into()).await.ok()
                });
            }
        };
        Ok(self.runtime.spawn(serve).abort_handle())
    }
}
