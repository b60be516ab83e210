//! The tables `[mqtt.NAME]` of the server's file.

use std::path::PathBuf;
use std::sync::Arc;

use bdpl_tables::{InputFormat, OutputFormat};
use reqwest::Url;
use rumqttc::QoS;
use serde::Deserialize;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};
use toml::Spanned;

use super::broker::{Broker, Password, SinkSettings, SourceSettings};
use crate::settings::{Mistake, ReadFile, check, password_for};
use crate::{Connector, Queue};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    url: Spanned<String>,
    #[serde(alias = "username")]
    user: Option<Spanned<String>>,
    password: Option<Spanned<String>>,
    password_file: Option<Spanned<PathBuf>>,
    #[serde(alias = "ca_cert")]
    ca: Option<Spanned<PathBuf>>,
    client_id: Option<Spanned<String>>,
    rejects: Option<String>,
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
    pub fn read(
        &self,
        name: &Spanned<String>,
        read_file: ReadFile<'_>,
    ) -> Result<Arc<dyn Connector>, Mistake> {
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
        let credentials = self.credentials(&name, read_file)?;
        self.check_links()?;
        Ok(Arc::new(Broker {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(if is_secure { 8883 } else { 1883 }),
            tls: if is_secure { Some(self.trust(read_file)?) } else { None },
            credentials,
            client_id,
            rejects: self.rejects.clone().unwrap_or_else(|| "MqttRejects".to_owned()),
            sources: self.sources.iter().map(LinkTable::source).collect::<Result<_, _>>()?,
            sinks: self.sinks.iter().map(LinkTable::sink).collect::<Result<_, _>>()?,
            name,
        }))
    }

    fn credentials(
        &self,
        name: &str,
        read_file: ReadFile<'_>,
    ) -> Result<Option<(String, Password)>, Mistake> {
        if let Some(user) = &self.user {
            let variable = format!("BDPL_MQTT_{}_PASSWORD", name.to_ascii_uppercase().replace('-', "_"));
            let password = password_for(user, &variable, &self.password, &self.password_file, read_file)?;
            return Ok(Some((user.get_ref().clone(), Password(password))));
        }
        match self.password.as_ref().map(Spanned::span).or(self.password_file.as_ref().map(Spanned::span)) {
            Some(span) => Err((span.start..span.start, "expected a `user` beside this".to_owned())),
            None => Ok(None),
        }
    }

    fn check_links(&self) -> Result<(), Mistake> {
        for links in [&self.sources, &self.sinks] {
            for (index, link) in links.iter().enumerate() {
                if link.stream.get_ref().is_empty() {
                    return Err((link.stream.span(), "expected a stream's name or IRI".to_owned()));
                }
                if links[..index].iter().any(|other| other.topic == link.topic && other.stream == link.stream)
                {
                    return Err((link.topic.span(), "this topic and stream are linked already".to_owned()));
                }
            }
        }
        for sink in &self.sinks {
            let takes_it_back = |source: &LinkTable| {
                source.stream == sink.stream && rumqttc::matches(sink.topic.get_ref(), source.topic.get_ref())
            };
            if self.sources.iter().any(takes_it_back) {
                let cause = "a source takes this topic back to the same stream, which would never end";
                return Err((sink.topic.span(), cause.to_owned()));
            }
        }
        Ok(())
    }

    #[allow(deprecated, reason = "as for the server's own TLS")]
    fn trust(&self, read_file: ReadFile<'_>) -> Result<Arc<ClientConfig>, Mistake> {
        let mut roots = RootCertStore::empty();
        match &self.ca {
            Some(path) => {
                let pem = read_file(path)?;
                let (added, _) =
                    roots.add_parsable_certificates(CertificateDer::pem_slice_iter(&pem).flatten());
                check(path, "a file of certificates in PEM", |_| (added > 0).then_some(()))?;
            }
            None => {
                roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            }
        }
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
        let format = self.format.as_ref().map(|name| {
            check(name, "json, jsonl, csv, tsv, trig, nquads or jsonld", |name| InputFormat::named(name))
        });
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
                rumqttc::valid_filter(topic).then(|| topic.clone())
            })?,
            stream: self.stream.get_ref().clone(),
            format: format.transpose()?,
        })
    }

    fn sink(&self) -> Result<SinkSettings, Mistake> {
        if let Some(qos) = &self.qos {
            return Err((qos.span(), "expected a QoS only on a source: a sink sends at QoS 1".to_owned()));
        }
        let format = self.format.as_ref().map(|name| {
            check(name, "jsonl, csv, trig, nquads or jsonld", |name| {
                OutputFormat::named(name).map(|_| name.clone())
            })
        });
        if let Some(filter) = &self.filter {
            bdpl_compiler::parse_filter("filter", filter.get_ref(), Default::default())
                .map_err(|error| (filter.span(), error.message))?;
        }
        let topic = check(&self.topic, "a topic without wildcards", |topic| {
            (!topic.is_empty() && rumqttc::valid_topic(topic)).then(|| topic.clone())
        })?;
        let format = match format.transpose()? {
            Some(name) if name != "json" => name,
            // A message is one event, so JSON is one object.
            _ => "jsonl".to_owned(),
        };
        let filter = self.filter.as_ref().map(|filter| filter.get_ref().clone());
        let retractions = self.retractions.as_ref().map(|retractions| *retractions.get_ref());
        Ok(SinkSettings {
            topic,
            queue: Queue { stream: self.stream.get_ref().clone(), format, filter, retractions },
        })
    }
}

fn read_name(name: &Spanned<String>) -> Result<String, Mistake> {
    check(name, "a name of up to 64 letters, digits, `-` and `_`", |text| {
        let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
        (is_plain && (1..=64).contains(&text.len())).then(|| text.clone())
    })
}

fn is_broker_url(url: &Url) -> bool {
    matches!(url.scheme(), "mqtt" | "mqtts")
        && url.has_host()
        && url.username().is_empty()
        && url.password().is_none()
        && url.path().len() < 2
}
