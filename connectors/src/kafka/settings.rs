//! The tables `[kafka.NAME]`.

use std::path::PathBuf;
use std::sync::Arc;

use bdpl_tables::InputFormat;
use reqwest::Url;
use serde::Deserialize;
use toml::Spanned;

use crate::settings::{self, Mistake, Origin, Secret, check, read_name};
use crate::{Connector, Queue};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    brokers: Spanned<Brokers>,
    tls: Option<Spanned<bool>>,
    #[serde(alias = "ca_cert")]
    ca: Option<Spanned<String>>,
    client_cert: Option<Spanned<String>>,
    client_key: Option<Spanned<String>>,
    mechanism: Option<Spanned<String>>,
    #[serde(alias = "username")]
    user: Option<Spanned<String>>,
    password: Option<Spanned<String>>,
    password_file: Option<Spanned<PathBuf>>,
    client_id: Option<Spanned<String>>,
    rejects: Option<Spanned<String>>,
    #[serde(default, alias = "source")]
    sources: Vec<SourceTable>,
    #[serde(default, alias = "sink")]
    sinks: Vec<SinkTable>,
}

#[derive(Debug, Deserialize)]
#[serde(untagged, expecting = "expected HOST:PORT, or a list of those")]
enum Brokers {
    Text(String),
    List(Vec<String>),
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct SourceTable {
    topic: Spanned<String>,
    stream: Spanned<String>,
    format: Option<Spanned<String>>,
    #[serde(default)]
    start: Start,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct SinkTable {
    topic: Spanned<String>,
    stream: Spanned<String>,
    format: Option<Spanned<String>>,
    filter: Option<Spanned<String>>,
    retractions: Option<bool>,
    key: Option<String>,
    #[serde(default)]
    headers: Vec<String>,
    #[serde(default)]
    time: RecordTime,
}

/// Where a source begins the first time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Start {
    #[default]
    Earliest,
    Latest,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum RecordTime {
    #[default]
    Event,
    Now,
}

#[derive(Debug)]
pub(super) struct Cluster {
    pub name: String,
    pub hosts: Vec<String>,
    /// librdkafka's properties for reaching the brokers.
    pub properties: Vec<(&'static str, Secret)>,
    /// What the names of clients, groups and transactions begin with.
    pub client_id: String,
    pub rejects: String,
    pub sources: Vec<SourceSettings>,
    pub sinks: Vec<SinkSettings>,
}

#[derive(Clone, Debug)]
pub(super) struct SourceSettings {
    pub topic: String,
    pub stream: String,
    pub format: Option<InputFormat>,
    pub start: Start,
}

#[derive(Clone, Debug)]
pub(super) struct SinkSettings {
    pub topic: String,
    pub queue: Queue,
    /// The column whose value is each record's key.
    pub key: Option<String>,
    /// The columns that become headers.
    pub headers: Vec<String>,
    pub time: RecordTime,
}

impl Table {
    pub fn read(&self, name: &Spanned<String>, origin: Origin<'_>) -> Result<Arc<dyn Connector>, Mistake> {
        let name = read_name(name)?;
        let addresses =
            check(&self.brokers, "brokers such as \"kafka1:9092,kafka2:9092\"", Brokers::addresses)?;
        let servers = Vec::from_iter(addresses.iter().map(|(host, port)| format!("{host}:{port}")));
        let mut properties = vec![("bootstrap.servers", servers.join(","))];
        let has_tls = self.add_tls(&mut properties, origin)?;
        let has_sasl = self.add_sasl(&mut properties, &name, origin)?;
        let protocol = match (has_sasl, has_tls) {
            (false, false) => "plaintext",
            (false, true) => "ssl",
            (true, false) => "sasl_plaintext",
            (true, true) => "sasl_ssl",
        };
        properties.push(("security.protocol", protocol.to_owned()));
        self.check_links()?;
        Ok(Arc::new(Cluster {
            hosts: addresses.iter().map(|(host, _)| host.trim_matches(['[', ']']).to_owned()).collect(),
            properties: properties.into_iter().map(|(name, value)| (name, Secret(value))).collect(),
            client_id: self.client_id.as_ref().map_or_else(|| Ok(format!("bdpl-{name}")), read_name)?,
            rejects: settings::read_rejects(&self.rejects, "KafkaRejects")?,
            sources: self.sources.iter().map(SourceTable::read).collect::<Result<_, _>>()?,
            sinks: self.sinks.iter().map(SinkTable::read).collect::<Result<_, _>>()?,
            name,
        }))
    }

    /// Says whether there is TLS.
    fn add_tls(
        &self,
        properties: &mut Vec<(&'static str, String)>,
        origin: Origin<'_>,
    ) -> Result<bool, Mistake> {
        let has_certificates = self.ca.is_some() || self.client_cert.is_some() || self.client_key.is_some();
        match &self.tls {
            Some(tls) if !tls.get_ref() && has_certificates => {
                return Err((
                    tls.span(),
                    "expected true, since there are certificates beside this".to_owned(),
                ));
            }
            Some(tls) if *tls.get_ref() => {}
            _ if has_certificates => {}
            _ => return Ok(false),
        }
        match &self.ca {
            Some(ca) => properties.push(("ssl.ca.pem", origin.certificates(ca)?)),
            // The system that runs this may keep its certificates elsewhere than the one that built it.
            None => properties.push(("ssl.ca.location", "probe".to_owned())),
        }
        match (&self.client_cert, &self.client_key) {
            (Some(certificate), Some(key)) => {
                properties.push(("ssl.certificate.pem", origin.certificates(certificate)?));
                properties.push(("ssl.key.pem", origin.pem(key)?));
            }
            (Some(one), None) | (None, Some(one)) => {
                let place = one.span().start;
                return Err((
                    place..place,
                    "expected both `client_cert` and `client_key`, or neither".to_owned(),
                ));
            }
            (None, None) => {}
        }
        Ok(true)
    }

    /// Says whether there is SASL.
    fn add_sasl(
        &self,
        properties: &mut Vec<(&'static str, String)>,
        name: &str,
        origin: Origin<'_>,
    ) -> Result<bool, Mistake> {
        let variable = settings::password_variable("kafka", name);
        let Some((user, password)) =
            origin.credentials(&self.user, &variable, &self.password, &self.password_file)?
        else {
            return match &self.mechanism {
                Some(mechanism) => Err((mechanism.span(), "expected a `user` beside this".to_owned())),
                None => Ok(false),
            };
        };
        let known = |text: &String| {
            ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
                .into_iter()
                .find(|known| known.eq_ignore_ascii_case(text))
        };
        let mechanism = match &self.mechanism {
            Some(mechanism) => check(mechanism, "PLAIN, SCRAM-SHA-256 or SCRAM-SHA-512", known)?,
            None => "PLAIN",
        };
        properties.extend([
            ("sasl.mechanism", mechanism.to_owned()),
            ("sasl.username", user),
            ("sasl.password", password.0),
        ]);
        Ok(true)
    }

    fn check_links(&self) -> Result<(), Mistake> {
        settings::check_distinct(self.sources.iter().map(|source| (&source.topic, &source.stream)))?;
        settings::check_distinct(self.sinks.iter().map(|sink| (&sink.topic, &sink.stream)))?;
        let is_read_back = |sink: &&SinkTable| {
            self.sources.iter().any(|source| source.topic == sink.topic && source.stream == sink.stream)
        };
        self.sinks.iter().find(is_read_back).map_or(Ok(()), |sink| Err(settings::endless_loop(&sink.topic)))
    }
}

impl Brokers {
    /// Each host with its port. What librdkafka is given is made of these, so it has no host that was not checked.
    fn addresses(&self) -> Option<Vec<(String, u16)>> {
        let text = match self {
            Self::Text(text) => text.clone(),
            Self::List(list) => list.join(","),
        };
        let address = |text: &str| {
            let url = Url::parse(&format!("kafka://{}", text.trim()))
                .ok()
                .filter(|_| !text.contains(['/', '@', '?', '#']))?;
            Some((url.host_str()?.to_owned(), url.port().unwrap_or(9092)))
        };
        text.split(',').map(address).collect()
    }
}

fn read_topic(topic: &Spanned<String>) -> Result<String, Mistake> {
    check(topic, "a topic of up to 249 letters, digits, `.`, `-` and `_`", |text| {
        let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || ".-_".contains(letter));
        (is_plain && (1..=249).contains(&text.len())).then(|| text.clone())
    })
}

impl SourceTable {
    fn read(&self) -> Result<SourceSettings, Mistake> {
        Ok(SourceSettings {
            topic: read_topic(&self.topic)?,
            stream: settings::read_stream(&self.stream)?,
            format: settings::read_input_format(&self.format)?,
            start: self.start,
        })
    }
}

impl SinkTable {
    fn read(&self) -> Result<SinkSettings, Mistake> {
        Ok(SinkSettings {
            topic: read_topic(&self.topic)?,
            queue: settings::read_queue(&self.stream, &self.format, &self.filter, self.retractions)?,
            key: self.key.clone(),
            headers: self.headers.clone(),
            time: self.time,
        })
    }
}
