//! A connector's settings, from the settings file or from a request. Both are read as one table of TOML.

use std::fmt;
use std::sync::Arc;

use bdpl_storage::catalog::Table;
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use toml::Spanned;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use crate::PROTOCOLS;
use crate::connector::{Connector, Protocol};
use crate::settings::{Mistake, Origin, mistake};

/// The settings of the connectors that requests have made, with their secrets, by id.
pub const DEFINITIONS: Table<String, Map<String, Value>> = Table::json("connector/", "connector");
/// A connector that has no mode runs.
pub const MODES: Table<String, Mode> = Table::json("connector-mode/", "mode of the connector");

const SECRETS: [&str; 2] = ["password", "client_key"];
/// A secret is kept only for as long as these stay the same, or it could be sent to another host.
const GUARDS_OF_SECRETS: [&str; 6] = ["url", "brokers", "tls", "ca", "user", "mechanism"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Paused,
    /// What the other system keeps for it is being removed.
    Removing,
    /// That is done, and the settings file still has it.
    Removed,
}

#[derive(Clone)]
pub struct Definition {
    /// As in `mqtt.plant`.
    pub id: String,
    pub protocol: Protocol,
    pub shown: ShownSettings,
    pub connector: Arc<dyn Connector>,
}

/// Settings without their secrets.
#[derive(Clone, Debug)]
pub struct ShownSettings {
    pub settings: Map<String, Value>,
    /// The names of the secrets that are set.
    pub secrets: Vec<String>,
}

/// What is wrong with the settings of a request.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct DefinitionError(String);

impl fmt::Debug for Definition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.id)
    }
}

impl Definition {
    /// Reads the table `[PROTOCOL.NAME]`.
    pub fn read(
        protocol: Protocol,
        name: &Spanned<String>,
        table: Spanned<DeValue<'_>>,
        origin: Origin<'_>,
    ) -> Result<Self, Mistake> {
        let connector = (protocol.read)(name, table.clone().into(), origin)?;
        let settings = Map::deserialize(ValueDeserializer::from(table)).map_err(mistake)?;
        let id = format!("{}.{}", protocol.name, name.get_ref());
        Ok(Self { id, protocol, shown: ShownSettings::of(settings), connector })
    }

    pub fn of_request(id: &str, settings: &Map<String, Value>) -> Result<Self, DefinitionError> {
        let found = id.split_once('.').and_then(|(wanted, name)| {
            Some((*PROTOCOLS.iter().find(|protocol| protocol.name == wanted)?, name))
        });
        let Some((protocol, name)) = found else {
            let ids = Vec::from_iter(PROTOCOLS.iter().map(|protocol| format!("{}.NAME", protocol.name)));
            return Err(DefinitionError(format!("expected one of {} as the connector's id", ids.join(", "))));
        };
        let text = toml::to_string(settings)
            .map_err(|error| DefinitionError(format!("this is no connector: {error}")))?;
        let wrong = |(span, message): Mistake| {
            let before = text.get(..span.start).unwrap_or_default().rsplit('\n').next().unwrap_or_default();
            DefinitionError(match before.split_once(" = ") {
                Some((key, _)) => format!("`{key}`: {message}"),
                None => message,
            })
        };
        let table = DeTable::parse(&text).map_err(mistake).map_err(wrong)?;
        let table = Spanned::new(0..0, DeValue::Table(table.into_inner()));
        Self::read(protocol, &Spanned::new(0..0, name.to_owned()), table, Origin::Request).map_err(wrong)
    }

    /// Refuses a graph that another connector keeps, since each would remove the other's rows.
    pub fn check_beside(&self, other: &Self) -> Result<(), DefinitionError> {
        let taken = if other.id == self.id { Vec::new() } else { other.connector.graphs() };
        match self.connector.graphs().iter().find(|graph| taken.contains(graph)) {
            Some(graph) => {
                Err(DefinitionError(format!("the connector `{}` keeps the graph {graph} already", other.id)))
            }
            None => Ok(()),
        }
    }

    /// Reads settings in TOML, which may stand under the header that the settings file would have for this id.
    pub fn parse_toml(id: &str, text: &str) -> Result<Map<String, Value>, DefinitionError> {
        let settings: Map<String, Value> = toml::from_str(text).map_err(|error| {
            let line =
                text.get(..error.span().map_or(0, |span| span.start)).unwrap_or_default().split('\n').count();
            DefinitionError(format!("line {line}: {}", error.message()))
        })?;
        let inner =
            id.split_once('.').and_then(|(protocol, name)| settings.get(protocol)?.get(name)?.as_object());
        Ok(inner.cloned().unwrap_or(settings))
    }

    /// Gives the settings to store: those of a request, with the old secrets that it does not give. `null` clears a secret.
    pub fn keeping_secrets(
        settings: Map<String, Value>,
        old: Option<&Map<String, Value>>,
    ) -> Result<Map<String, Value>, DefinitionError> {
        let mut settings = with_password_apart(settings);
        for (name, secret) in old.into_iter().flatten().filter(|(name, _)| SECRETS.contains(&name.as_str())) {
            if settings.contains_key(name) {
                continue;
            }
            let is_changed = |guard: &&&str| old.and_then(|old| old.get(**guard)) != settings.get(**guard);
            if let Some(guard) = GUARDS_OF_SECRETS.iter().find(is_changed) {
                return Err(DefinitionError(format!(
                    "`{guard}` has changed, so give `{name}` again, or null in JSON for none"
                )));
            }
            settings.insert(name.clone(), secret.clone());
        }
        settings.retain(|_, value| !value.is_null());
        Ok(settings)
    }
}

impl ShownSettings {
    pub fn of(settings: Map<String, Value>) -> Self {
        let mut settings = with_password_apart(settings);
        let secrets = SECRETS.into_iter().filter(|name| settings.shift_remove(*name).is_some());
        Self { secrets: secrets.map(str::to_owned).collect(), settings }
    }

    pub fn to_toml(&self) -> String {
        toml::to_string(&self.settings).unwrap_or_default()
    }
}

/// Moves a password that is in the URL to a setting of its own.
fn with_password_apart(mut settings: Map<String, Value>) -> Map<String, Value> {
    if let Some(mut url) = settings.get("url").and_then(Value::as_str).and_then(|url| Url::parse(url).ok())
        && let Some(password) =
            url.password().map(|text| percent_decode_str(text).decode_utf8_lossy().into_owned())
        && url.set_password(None).is_ok()
    {
        settings.insert("url".to_owned(), url.as_str().into());
        settings.entry("password").or_insert(password.into());
    }
    settings
}
