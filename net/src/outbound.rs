//! An HTTP client that reaches only the allowed hosts.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::HashMap;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, Method, RequestBuilder, Url};

use crate::OutboundError;
use crate::allow_list::{AllowList, Destination};

/// What administrators may reach, and what other users may.
#[derive(Clone, Debug)]
pub struct EgressPolicy {
    unrestricted: Arc<Outbound>,
    restricted: Arc<Outbound>,
}

impl EgressPolicy {
    /// Other users are kept from the hosts and ports of `stores`, which hold streams and know nothing of permissions.
    pub fn new<'a>(allowed: &[Destination], stores: impl IntoIterator<Item = &'a Url>) -> Self {
        let mut hosts_by_port: HashMap<u16, Vec<String>> = HashMap::default();
        for url in stores {
            if let (Some(port), Some(host)) = (url.port_or_known_default(), url.host_str()) {
                hosts_by_port.entry(port).or_default().push(host.to_owned());
            }
        }
        let mut restricted = Outbound::new(allowed.to_vec());
        for (port, blocked) in hosts_by_port {
            restricted.by_port.insert(port, Outbound::with(AllowList { allowed: allowed.to_vec(), blocked }));
        }
        Self { unrestricted: Arc::new(Outbound::new(allowed.to_vec())), restricted: Arc::new(restricted) }
    }

    pub fn client(&self, is_restricted: bool) -> &Arc<Outbound> {
        if is_restricted { &self.restricted } else { &self.unrestricted }
    }
}

/// A client that checks the address of each connection, after the name is resolved. It follows no redirect and uses no proxy.
#[derive(Debug)]
pub struct Outbound {
    list: Arc<AllowList>,
    /// The client is made when it is first needed, since it loads the system's certificates.
    client: OnceLock<Result<Client, OutboundError>>,
    /// Each port that has a blocked host has a client of its own, because a resolver is not told the port.
    by_port: HashMap<u16, Outbound>,
}

impl Outbound {
    pub fn new(allowed: Vec<Destination>) -> Self {
        Self::with(AllowList { allowed, blocked: Vec::new() })
    }

    fn with(list: AllowList) -> Self {
        Self { list: Arc::new(list), client: OnceLock::new(), by_port: HashMap::default() }
    }

    /// Refuses at once a URL that would be refused later. The check may block, to resolve the name.
    pub fn check(&self, url: &str) -> Result<(), OutboundError> {
        let (Self { list, .. }, url) = self.parse(url)?;
        let Some(host) = url.domain() else { return Ok(()) };
        let is_named = list.has_name(host);
        if is_named && list.blocked.is_empty() {
            return Ok(());
        }
        match list.resolve(host) {
            Err(OutboundError::Lookup(_)) if is_named => Ok(()),
            Err(OutboundError::Lookup(_)) => Err(OutboundError::NotAllowed(host.to_owned())),
            outcome => outcome.map(drop),
        }
    }

    /// For a protocol other than HTTP: fails unless every address of the host may be reached. The check may block, to resolve the name.
    pub fn check_host(&self, host: &str) -> Result<(), OutboundError> {
        self.list.check_host(&host.to_ascii_lowercase())
    }

    pub fn get(&self, url: &str) -> Result<RequestBuilder, OutboundError> {
        self.request(Method::GET, url)
    }

    pub fn post(&self, url: &str) -> Result<RequestBuilder, OutboundError> {
        self.request(Method::POST, url)
    }

    fn request(&self, method: Method, url: &str) -> Result<RequestBuilder, OutboundError> {
        let (outbound, url) = self.parse(url)?;
        let client = outbound.client.get_or_init(|| outbound.build_client());
        Ok(client.as_ref().map_err(Clone::clone)?.request(method, url))
    }

    fn build_client(&self) -> Result<Client, OutboundError> {
        Client::builder()
            .no_proxy()
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .timeout(Duration::from_secs(30))
            .user_agent(concat!("bdpl/", env!("CARGO_PKG_VERSION")))
            .dns_resolver(Arc::new(Resolver(self.list.clone())))
            .build()
            .map_err(|error| OutboundError::Client(error.into()))
    }

    /// Gives the URL with the client for its port. An address in a URL never reaches the resolver, so it is checked here.
    fn parse(&self, text: &str) -> Result<(&Self, Url), OutboundError> {
        let url = match Url::parse(text) {
            Ok(url) if matches!(url.scheme(), "http" | "https") => url,
            _ => return Err(OutboundError::InvalidUrl),
        };
        let outbound = url.port_or_known_default().and_then(|port| self.by_port.get(&port)).unwrap_or(self);
        if let Ok(address) = url.host_str().unwrap_or_default().trim_matches(['[', ']']).parse() {
            if !outbound.list.has_address(address) {
                return Err(OutboundError::NotAllowed(address.to_string()));
            }
            if outbound.list.is_blocked(address) {
                return Err(OutboundError::Blocked(address.to_string()));
            }
        }
        Ok((outbound, url))
    }
}

struct Resolver(Arc<AllowList>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let list = self.0.clone();
        Box::pin(async move {
            let addresses = tokio::task::spawn_blocking(move || list.resolve(name.as_str())).await??;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// None of these opens a connection or asks a name server.
    #[test]
    fn an_address_is_checked_however_it_is_spelt() {
        let outbound =
            |list: &[&str]| Outbound::new(list.iter().map(|entry| entry.parse().unwrap()).collect());
        for url in [
            "http://127.0.0.2/",
            "http://2130706434/",
            "http://0x7f.0.0.2/",
            "http://[::ffff:127.0.0.2]/",
            "http://a@127.0.0.2:1/",
        ] {
            assert!(outbound(&["loopback"]).check(url).is_ok(), "{url}");
            assert!(
                matches!(outbound(&["127.0.0.1"]).check(url), Err(OutboundError::NotAllowed(_))),
                "{url}"
            );
        }
        assert!(outbound(&["*.hooks.invalid"]).check("https://A.hooks.invalid/").is_ok());
        assert!(outbound(&["*.hooks.invalid", "loopback"]).check("https://otherhooks.invalid/").is_err());
        assert!(matches!(outbound(&["loopback"]).check("file:///a"), Err(OutboundError::InvalidUrl)));
    }
}
