//! Checks JWTs against the keys of the configured issuer, and keeps those keys up to date.

use std::collections::HashMap;
use std::io::Read;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, TryLockError};
use std::time::{Duration, Instant};

use bdpl_governance::{Identity, Issuer, KeySet, TokenHash};
use reqwest::Url;
use serde_json::Value;

use crate::platform::{Code, Problem, lock};

#[derive(Clone, Debug)]
pub struct OidcSettings {
    pub issuer: Issuer,
    pub keys: KeySource,
    /// In PEM, to be trusted beside the system's.
    pub certificates: Option<Vec<u8>>,
}

#[derive(Clone, Debug)]
pub enum KeySource {
    File(PathBuf),
    Url(Url),
    /// The issuer's own document, which has the URL.
    Discovery(Url),
}

pub(super) struct Verifier {
    settings: OidcSettings,
    known: Mutex<Known>,
    /// When the keys were last asked for. It is held while they are.
    asked: Mutex<Option<Instant>>,
}

#[derive(Default)]
struct Known {
    keys: Option<(Arc<KeySet>, Instant)>,
    /// A signature takes longer to check than most requests take.
    verified: HashMap<TokenHash, Arc<Identity>>,
}

const KEEP_KEYS: Duration = Duration::from_secs(300);
/// Anyone can send a JWT with an unknown key, and must not make the server ask more often than this.
const BETWEEN_FETCHES: Duration = Duration::from_secs(2);
const MOST_VERIFIED: usize = 10_000;
const LONGEST_DOCUMENT: u64 = 1 << 20;

impl KeySource {
    /// Keys that come in the clear could be anyone's.
    pub fn check_url(text: &str) -> Result<Url, String> {
        let is_local = |host: &str| {
            host == "localhost"
                || host
                    .trim_matches(['[', ']'])
                    .parse()
                    .is_ok_and(|address: std::net::IpAddr| address.is_loopback())
        };
        let is_safe = |url: &Url| {
            url.scheme() == "https" || (url.scheme() == "http" && url.host_str().is_some_and(is_local))
        };
        Url::parse(text)
            .ok()
            .filter(is_safe)
            .ok_or_else(|| "expected an https URL, or an http one on loopback".to_owned())
    }
}

impl Verifier {
    /// A file is read at once. An issuer need not be up.
    pub fn new(settings: OidcSettings) -> Result<Self, String> {
        let verifier = Self { settings, known: Mutex::default(), asked: Mutex::default() };
        if let KeySource::File(_) = verifier.settings.keys {
            lock(&verifier.known).keys = Some((Arc::new(verifier.fetch()?), Instant::now()));
        }
        Ok(verifier)
    }

    pub fn verify(&self, token: &str) -> Result<Arc<Identity>, Problem> {
        let (hash, keys) = (TokenHash::of(token), self.keys_for(token)?);
        if let Some(identity) = lock(&self.known).verified.get(&hash) {
            return Ok(identity.clone());
        }
        let identity = Arc::new(self.settings.issuer.verify(token, &keys, bdpl_storage::now())?);
        let known = &mut *lock(&self.known);
        if known.verified.len() >= MOST_VERIFIED {
            known.verified.clear();
        }
        if known.keys.as_ref().is_some_and(|(now, _)| Arc::ptr_eq(now, &keys)) {
            known.verified.insert(hash, identity.clone());
        }
        Ok(identity)
    }

    /// While the issuer is down, the keys that it last gave stay in use.
    fn keys_for(&self, token: &str) -> Result<Arc<KeySet>, Problem> {
        let present = || lock(&self.known).keys.clone();
        let turn = match present() {
            Some((keys, at)) if !keys.lacks_key_for(token) => match self.asked.try_lock() {
                _ if at.elapsed() < KEEP_KEYS => return Ok(keys),
                Err(TryLockError::WouldBlock) => return Ok(keys),
                turn => turn.ok(),
            },
            _ => Some(lock(&self.asked)),
        };
        if let Some(mut asked) = turn.filter(|asked| asked.is_none_or(|at| at.elapsed() > BETWEEN_FETCHES)) {
            match self.fetch() {
                Ok(keys) => {
                    *lock(&self.known) =
                        Known { keys: Some((Arc::new(keys), Instant::now())), ..Known::default() }
                }
                Err(cause) => tracing::warn!("{}", bdpl_event::printable(&cause)),
            }
            *asked = Some(Instant::now());
        }
        let lacking = || {
            Problem::new(
                Code::Unavailable,
                "the issuer's keys cannot be fetched now: the server's log says why",
            )
        };
        present().map(|(keys, _)| keys).ok_or_else(lacking)
    }

    fn fetch(&self) -> Result<KeySet, String> {
        let (place, json) = match &self.settings.keys {
            KeySource::File(path) => (
                path.display().to_string(),
                std::fs::File::open(path).map_err(|error| error.to_string()).and_then(read),
            ),
            KeySource::Url(url) => (url.to_string(), self.get(url)),
            KeySource::Discovery(url) => {
                (url.to_string(), self.discover(url).and_then(|keys| self.get(&keys)))
            }
        };
        json.and_then(|json| KeySet::parse(&json))
            .map_err(|cause| format!("{place}: cannot get the issuer's keys: {cause}"))
    }

    fn discover(&self, url: &Url) -> Result<Url, String> {
        let document: Value =
            serde_json::from_slice(&self.get(url)?).map_err(|error| format!("expected JSON: {error}"))?;
        if document["issuer"] != self.settings.issuer.name {
            return Err(format!("its `issuer` is {}, which is not the configured one", document["issuer"]));
        }
        KeySource::check_url(document["jwks_uri"].as_str().unwrap_or_default())
            .map_err(|cause| format!("{cause} as `jwks_uri`"))
    }

    fn get(&self, url: &Url) -> Result<Vec<u8>, String> {
        let get = || {
            let mut builder = reqwest::blocking::Client::builder()
                .timeout(Duration::from_secs(5))
                .redirect(reqwest::redirect::Policy::none())
                .no_proxy();
            for certificate in self
                .settings
                .certificates
                .as_deref()
                .map_or(Ok(Vec::new()), reqwest::Certificate::from_pem_bundle)?
            {
                builder = builder.add_root_certificate(certificate);
            }
            builder.build()?.get(url.clone()).send()?.error_for_status()
        };
        get().map_err(|error| bdpl_bus::root_cause(&error)).and_then(read)
    }
}

fn read(from: impl Read) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    from.take(LONGEST_DOCUMENT).read_to_end(&mut bytes).map_err(|error| error.to_string())?;
    Ok(bytes)
}
