//! Which hosts may be reached.

use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::str::FromStr;

use ipnet::IpNet;

use crate::OutboundError;

/// An entry of `allow_outbound`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Destination {
    Loopback,
    Network(IpNet),
    /// A host name allows whatever address it has. With `*.` before it, it allows any name below it.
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
pub(crate) struct AllowList {
    pub allowed: Vec<Destination>,
    /// These hosts may not be reached under any name or address, even if they are allowed.
    pub blocked: Vec<String>,
}

impl AllowList {
    pub fn has_name(&self, host: &str) -> bool {
        self.allowed.iter().any(|destination| {
            let Destination::Host(name) = destination else { return false };
            name == host || name.strip_prefix('*').is_some_and(|suffix| host.ends_with(suffix))
        })
    }

    pub fn has_address(&self, address: IpAddr) -> bool {
        self.allowed.iter().any(|destination| match destination {
            Destination::Loopback => address.to_canonical().is_loopback(),
            Destination::Network(network) => network.contains(&address.to_canonical()),
            Destination::Host(_) => false,
        })
    }

    pub fn is_blocked(&self, address: IpAddr) -> bool {
        // A server that listens on all addresses answers on each of loopback's.
        let is_local = |address: IpAddr| address.is_loopback() || address.is_unspecified();
        let address = address.to_canonical();
        self.blocked
            .iter()
            .flat_map(|host| (host.trim_matches(['[', ']']), 0).to_socket_addrs())
            .flatten()
            .map(|blocked| blocked.ip().to_canonical())
            .any(|blocked| blocked == address || (is_local(blocked) && is_local(address)))
    }

    /// The client that connects looks the name up by itself, and may take any of its addresses.
    pub fn check_host(&self, host: &str) -> Result<(), OutboundError> {
        let is_allowed = match host.parse() {
            Ok(address) => self.has_address(address),
            Err(_) => self.has_name(host) || self.look_up(host)?.iter().all(|one| self.has_address(one.ip())),
        };
        if is_allowed { Ok(()) } else { Err(OutboundError::NotAllowed(host.to_owned())) }
    }

    fn look_up(&self, host: &str) -> Result<Vec<SocketAddr>, OutboundError> {
        let is_local = host == "localhost" || host.ends_with(".localhost");
        let may_allow = |destination: &Destination| match destination {
            Destination::Loopback => is_local,
            Destination::Network(_) => true,
            Destination::Host(_) => false,
        };
        // No name server is asked about a name that no answer could allow.
        if !self.has_name(host) && !self.allowed.iter().any(may_allow) {
            return Err(OutboundError::NotAllowed(host.to_owned()));
        }
        Ok((host, 0).to_socket_addrs().map_err(|error| OutboundError::Lookup(error.into()))?.collect())
    }

    /// Looks a name up, and gives its allowed addresses.
    pub fn resolve(&self, host: &str) -> Result<Vec<SocketAddr>, OutboundError> {
        let is_named = self.has_name(host);
        let mut addresses = self.look_up(host)?;
        addresses.retain(|address| is_named || self.has_address(address.ip()));
        if addresses.is_empty() {
            return Err(OutboundError::NotAllowed(host.to_owned()));
        }
        if addresses.iter().any(|address| self.is_blocked(address.ip())) {
            return Err(OutboundError::Blocked(host.to_owned()));
        }
        Ok(addresses)
    }
}
