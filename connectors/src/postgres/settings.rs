//! The tables `[postgres.NAME]`.

use std::path::PathBuf;
use std::sync::Arc;

use bdpl_event::{Term, vocab};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde::Deserialize;
use toml::Spanned;

use super::tls::{SslMode, Tls};
use crate::Connector;
use crate::settings::{self, Mistake, Origin, Secret, check, read_name};

/// PostgreSQL cuts longer names short.
const LONGEST_NAME: usize = 63;

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    url: Spanned<String>,
    #[serde(alias = "username")]
    user: Option<String>,
    password: Option<Spanned<String>>,
    password_file: Option<Spanned<PathBuf>>,
    #[serde(alias = "ca_cert")]
    ca: Option<Spanned<String>>,
    slot: Option<Spanned<String>>,
    publication: Option<Spanned<String>>,
    rejects: Option<Spanned<String>>,
    #[serde(alias = "source")]
    sources: Spanned<Vec<SourceTable>>,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct SourceTable {
    table: Spanned<String>,
    stream: Option<Spanned<String>>,
    graph: Option<Spanned<String>>,
    vocab: Option<Spanned<String>>,
}

#[derive(Debug)]
pub(super) struct Database {
    pub name: String,
    pub host: String,
    pub port: u16,
    pub database: String,
    pub user: String,
    pub password: Secret,
    pub tls: Option<Tls>,
    pub slot: String,
    pub publication: String,
    /// Whether the connector makes, changes and drops the publication. Otherwise the database's administrator does.
    pub owns_publication: bool,
    pub rejects: String,
    pub sources: Vec<TableSource>,
}

#[derive(Clone, Debug)]
pub(super) struct TableSource {
    /// What its stored state is known by.
    pub key: String,
    /// As SQL names it.
    pub table: Arc<str>,
    pub destination: Destination,
}

#[derive(Clone, Debug)]
pub(super) enum Destination {
    Stream(Term),
    Graph { name: Term, vocab: String },
}

impl Table {
    pub fn read(&self, name: &Spanned<String>, origin: Origin<'_>) -> Result<Arc<dyn Connector>, Mistake> {
        let span_of_name = name.span();
        let name = read_name(name)?;
        let expected = "a URL such as postgres://USER@HOST:5432/DATABASE, with no parameter but sslmode";
        let (url, ssl_mode) = check(&self.url, expected, |text| read_url(text))?;
        let decode = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let user = self.user.clone().unwrap_or_else(|| decode(url.username()));
        let user = check(&self.url, "a user in the URL, or `user` beside it", |_| {
            (!user.is_empty()).then_some(user)
        })?;
        let in_url = url.password().map(|text| Spanned::new(self.url.span(), decode(text)));
        let variable = settings::password_variable("postgres", &name);
        let password = origin.password(&variable, &self.password.clone().or(in_url), &self.password_file)?;
        let usual_slot =
            Spanned::new(span_of_name, format!("bdpl_{name}").to_ascii_lowercase().replace('-', "_"));
        let slot = read_sql_name(self.slot.as_ref().unwrap_or(&usual_slot))?;
        let ssl_mode = match (ssl_mode, &self.ca) {
            (None, None) => SslMode::Prefer,
            (None, Some(_)) => SslMode::VerifyFull,
            // As in libpq, a certificate to trust is never left unused.
            (Some(SslMode::Prefer | SslMode::Require), Some(_)) => SslMode::VerifyCa,
            (Some(mode), _) => mode,
        };
        let ca = self.ca.as_ref().map(|ca| origin.certificates(ca)).transpose()?;
        let database = decode(url.path().trim_start_matches('/'));
        Ok(Arc::new(Database {
            host: url.host_str().unwrap_or_default().trim_matches(['[', ']']).to_owned(),
            port: url.port().unwrap_or(5432),
            database: if database.is_empty() { user.clone() } else { database },
            user,
            password: password.unwrap_or(Secret(String::new())),
            tls: Tls::new(ssl_mode, ca.as_deref()),
            publication: self.publication.as_ref().map_or_else(|| Ok(slot.clone()), read_sql_name)?,
            owns_publication: self.publication.is_none(),
            slot,
            rejects: settings::read_rejects(&self.rejects, "PostgresRejects")?,
            sources: self.read_sources()?,
            name,
        }))
    }

    fn read_sources(&self) -> Result<Vec<TableSource>, Mistake> {
        check(&self.sources, "at least one source", |sources| sources.first())?;
        let mut sources: Vec<TableSource> = Vec::new();
        for table in self.sources.get_ref() {
            let source = table.read()?;
            let clashes = |other: &TableSource| match (&other.destination, &source.destination) {
                (Destination::Graph { name: one, .. }, Destination::Graph { name: other, .. }) => {
                    one == other
                }
                _ => other.key == source.key,
            };
            if sources.iter().any(clashes) {
                let cause = "another source has this table and stream, or this graph, already";
                return Err((table.table.span(), cause.to_owned()));
            }
            sources.push(source);
        }
        Ok(sources)
    }
}

impl SourceTable {
    fn read(&self) -> Result<TableSource, Mistake> {
        let table = check(&self.table, "a table such as public.orders", |text| {
            (!text.trim().is_empty() && !text.contains(char::is_control)).then(|| text.trim())
        })?;
        let (destination, target) = match (&self.stream, &self.graph, &self.vocab) {
            (Some(_), None, Some(vocab)) => {
                return Err((
                    vocab.span(),
                    "expected `vocab` only beside `graph`: a stream keeps its own".to_owned(),
                ));
            }
            (Some(stream), None, None) => {
                let stream = vocab::stream(&settings::read_stream(stream)?);
                (Destination::Stream(stream.clone()), stream.to_string())
            }
            (None, Some(graph), vocab) => {
                let name = Term::iri(&read_iri(graph)?);
                let vocab = vocab.as_ref().map_or_else(|| Ok("http://example.org/".to_owned()), read_iri)?;
                (Destination::Graph { name: name.clone(), vocab: vocab.clone() }, format!("{name} {vocab}"))
            }
            _ => {
                return Err((
                    self.table.span(),
                    "expected either `stream` or `graph` beside this".to_owned(),
                ));
            }
        };
        Ok(TableSource { key: format!("{table} {target}"), table: table.into(), destination })
    }
}

fn read_iri(value: &Spanned<String>) -> Result<String, Mistake> {
    check(value, "an IRI such as http://example.org/customers", |text| {
        (vocab::stream(text).text() == text).then(|| text.clone())
    })
}

fn read_sql_name(name: &Spanned<String>) -> Result<String, Mistake> {
    check(name, "a name for a slot or a publication, of up to 63 small letters, digits and `_`", |text| {
        let is_plain = text.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '_'));
        let is_word = text.starts_with(|letter: char| !letter.is_ascii_digit());
        (is_plain && is_word && text.len() <= LONGEST_NAME).then(|| text.clone())
    })
}

fn read_url(text: &str) -> Option<(Url, Option<SslMode>)> {
    let url = Url::parse(text)
        .ok()
        .filter(|url| matches!(url.scheme(), "postgres" | "postgresql") && url.has_host())?;
    let mut ssl_mode = None;
    for (name, value) in url.query_pairs() {
        ssl_mode = Some(match (&*name, &*value) {
            ("sslmode", "disable") => SslMode::Disable,
            ("sslmode", "allow" | "prefer") => SslMode::Prefer,
            ("sslmode", "require") => SslMode::Require,
            ("sslmode", "verify-ca") => SslMode::VerifyCa,
            ("sslmode", "verify-full") => SslMode::VerifyFull,
            _ => return None,
        });
    }
    // A `#` in a password that is not escaped would leave the rest of it in plain view.
    url.fragment().is_none().then_some((url, ssl_mode))
}
