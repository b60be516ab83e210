//! The tables `[mqtt.NAME]`.

use std::path::PathBuf;
use std::sync::Arc;

use reqwest::Url;
use rumqttc_v5::QoS;
use serde::Deserialize;
use tokio_rustls::rustls::ClientConfig;
use toml::Spanned;

use super::broker::{Broker, SinkSettings, SourceSettings, Version};
use crate::Connector;
use crate::settings::{self, Mistake, Origin, check, read_name};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    url: Spanned<String>,
    version: Option<Spanned<toml::Value>>,
    #[serde(alias = "username")]
    user: Option<Spanned<String>>,
    password: Option<Spanned<String>>,
    password_file: Option<Spanned<PathBuf>>,
    #[serde(alias = "ca_cert")]
    ca: Option<Spanned<String>>,
    client_id: Option<Spanned<String>>,
    rejects: Option<Spanned<String>>,
    #[serde(default, alias = "source")]
    sources: Vec<LinkTable>,
    #[serde(default, alias = "sink")]
    sinks: Vec<LinkTable>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct LinkTable {
    topic: Spanned<String>,
    stream: Spanned<String>,
    format: Option<Spanned<String>>,
    filter: Option<Spanned<String>>,
    retractions: Option<Spanned<bool>>,
    qos: Option<Spanned<u8>>,
}

impl Table {
    pub fn read(&self, name: &Spanned<String>, origin: Origin<'_>) -> Result<Arc<dyn Connector>, Mistake> {
        let name = read_name(name)?;
        let client_id = match &self.client_id {
            Some(client_id) => read_name(client_id)?,
            None => format!("bdpl-{name}"),
        };
        let expected =
            "a URL such as mqtt://127.0.0.1:1883 or mqtts://broker.example.org, with no user or path";
        let url = check(&self.url, expected, |text| Url::parse(text).ok().filter(is_broker_url))?;
        let is_secure = url.scheme() == "mqtts";
        if let Some(ca) = &self.ca
            && !is_secure
        {
            return Err((ca.span(), "expected an mqtts:// URL beside this".to_owned()));
        }
        let variable = settings::password_variable("mqtt", &name);
        let credentials = origin.credentials(&self.user, &variable, &self.password, &self.password_file)?;
        self.check_links()?;
        Ok(Arc::new(Broker {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(if is_secure { 8883 } else { 1883 }),
            tls: if is_secure { Some(self.trust(origin)?) } else { None },
            credentials,
            version: self.version.as_ref().map(read_version).transpose()?,
            client_id,
            rejects: settings::read_rejects(&self.rejects, "MqttRejects")?,
            sources: self.sources.iter().map(LinkTable::source).collect::<Result<_, _>>()?,
            sinks: self.sinks.iter().map(LinkTable::sink).collect::<Result<_, _>>()?,
            name,
        }))
    }

    fn check_links(&self) -> Result<(), Mistake> {
        for links in [&self.sources, &self.sinks] {
            settings::check_distinct(links.iter().map(|link| (&link.topic, &link.stream)))?;
        }
        for sink in &self.sinks {
            let takes_it_back = |source: &LinkTable| {
                source.stream == sink.stream
                    && rumqttc_v5::matches(sink.topic.get_ref(), source.topic.get_ref())
            };
            if self.sources.iter().any(takes_it_back) {
                return Err(settings::endless_loop(&sink.topic));
            }
        }
        Ok(())
    }

    #[allow(
        deprecated,
        reason = "the other provider has post-quantum ciphers, but takes minutes of C to build"
    )]
    fn trust(&self, origin: Origin<'_>) -> Result<Arc<ClientConfig>, Mistake> {
        let pem = self.ca.as_ref().map(|ca| origin.certificates(ca)).transpose()?;
        let roots = settings::trusted_roots(pem.as_deref());
        Ok(Arc::new(ClientConfig::builder().with_root_certificates(roots).with_no_client_auth()))
    }
}

impl LinkTable {
    fn source(&self) -> Result<SourceSettings, Mistake> {
        if let Some(filter) = &self.filter {
            return Err((filter.span(), "expected a filter only on a sink".to_owned()));
        }
        if let Some(retractions) = &self.retractions {
            return Err((retractions.span(), "expected `retractions` only on a sink".to_owned()));
        }
        let qos = match &self.qos {
            None => QoS::AtLeastOnce,
            Some(qos) => match qos.get_ref() {
                0 => QoS::AtMostOnce,
                1 => QoS::AtLeastOnce,
                _ => return Err((qos.span(), "expected 0 or 1 as the QoS".to_owned())),
            },
        };
        Ok(SourceSettings {
            qos,
            topic: check(&self.topic, "a topic, in which + and # stand alone", |topic| {
                rumqttc_v5::valid_filter(topic).then(|| topic.clone())
            })?,
            stream: settings::read_stream(&self.stream)?,
            format: settings::read_input_format(&self.format)?,
        })
    }

    fn sink(&self) -> Result<SinkSettings, Mistake> {
        if let Some(qos) = &self.qos {
            return Err((qos.span(), "expected a QoS only on a source: a sink sends at QoS 1".to_owned()));
        }
        let topic = check(&self.topic, "a topic without wildcards", |topic| {
            (!topic.is_empty() && rumqttc_v5::valid_topic(topic)).then(|| topic.clone())
        })?;
        let retractions = self.retractions.as_ref().map(|retractions| *retractions.get_ref());
        Ok(SinkSettings {
            topic,
            queue: settings::read_queue(&self.stream, &self.format, &self.filter, retractions)?,
        })
    }
}

fn read_version(version: &Spanned<toml::Value>) -> Result<Version, Mistake> {
    check(version, "5 or \"3.1.1\" as the version", |value| {
        match value.as_str().map_or_else(|| value.to_string(), str::to_owned).as_str() {
            "5" | "5.0" => Some(Version::Five),
            "3.1.1" => Some(Version::Three),
            _ => None,
        }
    })
}

fn is_broker_url(url: &Url) -> bool {
    matches!(url.scheme(), "mqtt" | "mqtts")
        && url.has_host()
        && url.username().is_empty()
        && url.password().is_none()
        && url.path().len() < 2
}
