//! Which hosts the server may reach, and a client that reaches no other.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::HashMap;
use ipnet::IpNet;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::{Client, RequestBuilder, Url};

use crate::error::{BusError, Result};

/// An entry of `allow_outbound`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Loopback,
    Network(IpNet),
    /// Whatever address this name has. With `*.` before it, any name below it.
    Host(String),
}

impl FromStr for Destination {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.strip_prefix("*.").unwrap_or(text);
        let is_name = name.contains(char::is_alphabetic)
            && name.chars().all(|letter| letter.is_ascii_alphanumeric() || "-._".contains(letter));
        match text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
            Ok(network) => Ok(Self::Network(network)),
            Err(_) if text == "loopback" => Ok(Self::Loopback),
            Err(_) if is_name => Ok(Self::Host(text.to_ascii_lowercase())),
            Err(_) => Err(format!(
                "expected a host name, an address, a network such as 10.0.0.0/8, or `loopback`, found `{text}`"
            )),
        }
    }
}

#[derive(Debug)]
struct Allowed {
    list: Vec<Destination>,
    /// Hosts that may not be reached although the list has them, under any name or address.
    barred: Vec<String>,
}

impl Allowed {
    fn has_name(&self, host: &str) -> bool {
        self.list.iter().any(|allowed| {
            matches!(allowed, Destination::Host(name) if name == host || name.strip_prefix('*').is_some_and(|end| host.ends_with(end)))
        })
    }

    fn has_address(&self, address: IpAddr) -> bool {
        self.list.iter().any(|allowed| match allowed {
            Destination::Loopback => address.to_canonical().is_loopback(),
            Destination::Network(network) => network.contains(&address.to_canonical()),
            Destination::Host(_) => false,
        })
    }

    /// A server that listens on all addresses answers on each of loopback's.
    fn is_barred(&self, address: IpAddr) -> bool {
        let is_local = |address: IpAddr| address.is_loopback() || address.is_unspecified();
        let found = self
            .barred
            .iter()
            .flat_map(|host| (host.trim_matches(['[', ']']), 0).to_socket_addrs())
            .flatten();
        let (address, mut barred) = (address.to_canonical(), found.map(|barred| barred.ip().to_canonical()));
        barred.any(|barred| barred == address || (is_local(barred) && is_local(address)))
    }

    /// Those of a name's addresses that are allowed.
    fn resolve(&self, host: &str) -> Result<Vec<SocketAddr>, Box<dyn std::error::Error + Send + Sync>> {
        let is_named = self.has_name(host);
        // No one is asked about a name that no answer could allow.
        let is_local = host == "localhost" || host.ends_with(".localhost");
        let may_be_allowed = |allowed: &Destination| {
            matches!(allowed, Destination::Network(_)) || (is_local && *allowed == Destination::Loopback)
        };
        let found = if is_named || self.list.iter().any(may_be_allowed) {
            (host, 0).to_socket_addrs()?.collect()
        } else {
            Vec::new()
        };
        let allowed: Vec<SocketAddr> =
            found.into_iter().filter(|address| is_named || self.has_address(address.ip())).collect();
        match allowed.iter().any(|address| self.is_barred(address.ip())) {
            true => Err(BusError::Barred(host.to_owned()).into()),
            false if allowed.is_empty() => Err(BusError::NotAllowed(host.to_owned()).into()),
            false => Ok(allowed),
        }
    }
}

struct Resolver(Arc<Allowed>);

impl Resolve for Resolver {
    fn resolve(&self, name: Name) -> Resolving {
        let allowed = self.0.clone();
        Box::pin(async move {
            let addresses = tokio::task::spawn_blocking(move || allowed.resolve(name.as_str())).await??;
            Ok(Box::new(addresses.into_iter()) as Addrs)
        })
    }
}

/// The address is checked for each connection, after the name is resolved. Redirects and proxies are not followed.
#[derive(Debug)]
pub struct Outbound {
    allowed: Arc<Allowed>,
    /// Made when first needed, since it loads the system's certificates.
    client: OnceLock<Result<Client, String>>,
    /// What stands in for it on each port that has a barred host.
    by_port: HashMap<u16, Outbound>,
}

/// What administrators may reach, and what other users may.
#[derive(Clone, Debug)]
pub struct Reaches([Arc<Outbound>; 2]);

impl Reaches {
    /// Other users are kept from the hosts and ports of `stores`, which hold streams and know nothing of permissions.
    pub fn new<'a>(allowed: &[Destination], stores: impl IntoIterator<Item = &'a Url>) -> Self {
        let mut hosts: HashMap<u16, Vec<String>> = HashMap::default();
        for (port, host) in
            stores.into_iter().filter_map(|url| url.port_or_known_default().zip(url.host_str()))
        {
            hosts.entry(port).or_default().push(host.to_owned());
        }
        let by_port =
            hosts.into_iter().map(|(port, barred)| (port, Outbound::barring(allowed.to_vec(), barred)));
        let restricted = Outbound { by_port: by_port.collect(), ..Outbound::new(allowed.to_vec()) };
        Self([Outbound::new(allowed.to_vec()), restricted].map(Arc::new))
    }

    pub fn of(&self, is_restricted: bool) -> &Arc<Outbound> {
        &self.0[usize::from(is_restricted)]
    }
}

impl Outbound {
    pub fn new(allowed: Vec<Destination>) -> Self {
        Self::barring(allowed, Vec::new())
    }

    fn barring(list: Vec<Destination>, barred: Vec<String>) -> Self {
        Self {
            allowed: Arc::new(Allowed { list, barred }),
            client: OnceLock::new(),
            by_port: HashMap::default(),
        }
    }

    /// Refuses at once what would be refused later. It may block, to resolve the name.
    pub fn check(&self, url: &str) -> Result<()> {
        let (Self { allowed, .. }, url) = self.parse(url)?;
        let Some(host) = url.domain().filter(|host| !allowed.has_name(host) || !allowed.barred.is_empty())
        else {
            return Ok(());
        };
        match allowed.resolve(host).map_err(|error| error.downcast::<BusError>()) {
            Err(Ok(refusal)) => Err(*refusal),
            Err(_) if !allowed.has_name(host) => Err(BusError::NotAllowed(host.to_owned())),
            _ => Ok(()),
        }
    }

    pub fn post(&self, url: &str) -> Result<RequestBuilder, String> {
        let (outbound, url) = self.parse(url).map_err(|error| error.to_string())?;
        let build = || {
            let builder = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
            let builder = builder.connect_timeout(Duration::from_secs(10)).timeout(Duration::from_secs(30));
            let builder = builder.user_agent(concat!("bdpl/", env!("CARGO_PKG_VERSION")));
            builder
                .dns_resolver(Arc::new(Resolver(outbound.allowed.clone())))
                .build()
                .map_err(|error| error.to_string())
        };
        Ok(outbound.client.get_or_init(build).as_ref()?.post(url))
    }

    /// An address in a URL never reaches the resolver, so it is checked here.
    fn parse(&self, text: &str) -> Result<(&Self, Url)> {
        let url = Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let url = url.ok_or_else(|| {
            BusError::WrongSettings("expected an http or https URL as the callback or SERVICE".to_owned())
        })?;
        let outbound = url.port_or_known_default().and_then(|port| self.by_port.get(&port)).unwrap_or(self);
        match url.host_str().unwrap_or_default().trim_matches(['[', ']']).parse() {
            Ok(address) if !self.allowed.has_address(address) => {
                Err(BusError::NotAllowed(address.to_string()))
            }
            Ok(address) if outbound.allowed.is_barred(address) => Err(BusError::Barred(address.to_string())),
            _ => Ok((outbound, url)),
        }
    }
}

/// An HTTP client's error says little but in its innermost cause.
pub fn root_cause(error: &dyn std::error::Error) -> String {
    std::iter::successors(Some(error), |error| (*error).source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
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
            assert_eq!(outbound(&["loopback"]).check(url), Ok(()), "{url}");
            assert!(matches!(outbound(&["127.0.0.1"]).check(url), Err(BusError::NotAllowed(_))), "{url}");
        }
        assert_eq!(outbound(&["*.hooks.invalid"]).check("https://A.hooks.invalid/"), Ok(()));
        assert!(outbound(&["*.hooks.invalid", "loopback"]).check("https://otherhooks.invalid/").is_err());
        assert!(matches!(outbound(&["loopback"]).check("file:///a"), Err(BusError::WrongSettings(_))));
    }
}
