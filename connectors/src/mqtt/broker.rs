//! A broker with its sources and sinks, as the settings give them.

use std::sync::Arc;

use bdpl_tables::InputFormat;
use rumqttc_v5::QoS;

use crate::Queue;
use crate::settings::Secret;

#[derive(Debug)]
pub(super) struct Broker {
    pub name: String,
    pub host: String,
    pub port: u16,
    pub tls: Option<Arc<tokio_rustls::rustls::ClientConfig>>,
    pub credentials: Option<(String, Secret)>,
    /// With none, each version is tried.
    pub version: Option<Version>,
    /// What the client ids of the connections begin with.
    pub client_id: String,
    /// The stream for what a source or a sink could not pass on.
    pub rejects: String,
    pub sources: Vec<SourceSettings>,
    pub sinks: Vec<SinkSettings>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Version {
    /// MQTT 3.1.1.
    Three,
    Five,
}

#[derive(Clone, Debug)]
pub(super) struct SourceSettings {
    /// The topic may have wildcards.
    pub topic: String,
    pub stream: String,
    pub format: Option<InputFormat>,
    /// What the subscription asks for, and the least that the broker must grant.
    pub qos: QoS,
}

#[derive(Debug)]
pub(super) struct SinkSettings {
    pub topic: String,
    pub queue: Queue,
}
