//! What the connectors' tables of settings have in common.

use std::fmt;
use std::ops::Range;
use std::path::PathBuf;

use bdpl_tables::{InputFormat, OutputFormat};
use tokio_rustls::rustls::RootCertStore;
use tokio_rustls::rustls::pki_types::CertificateDer;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use toml::Spanned;

use crate::Queue;

/// Where in the file, and what is wrong there.
pub type Mistake = (Range<usize>, String);

pub fn mistake(error: toml::de::Error) -> Mistake {
    (error.span().unwrap_or(0..0), error.message().to_owned())
}

/// Reads a file that the settings name, such as a certificate.
pub type ReadFile<'a> = &'a dyn Fn(&Spanned<PathBuf>) -> Result<Vec<u8>, Mistake>;

/// Where settings come from.
#[derive(Clone, Copy)]
pub enum Origin<'a> {
    File(ReadFile<'a>),
    /// A request may use neither the server's files nor its environment, since it could have those sent to a host of its choice.
    Request,
}

/// A secret shows in no log.
#[derive(Clone)]
pub(crate) struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("(hidden)")
    }
}

/// Reads a value. If `read` gives `None`, the mistake says what was `expected`.
pub fn check<'a, T, U>(
    value: &'a Spanned<T>,
    expected: &str,
    read: impl FnOnce(&'a T) -> Option<U>,
) -> Result<U, Mistake> {
    read(value.get_ref()).ok_or_else(|| (value.span(), format!("expected {expected}")))
}

impl Origin<'_> {
    fn text_in(self, path: &Spanned<PathBuf>) -> Result<String, Mistake> {
        let Self::File(read_file) = self else {
            return Err((
                path.span(),
                "a request cannot name a file on the server: give its content".to_owned(),
            ));
        };
        String::from_utf8(read_file(path)?)
            .map_err(|_| (path.span(), "expected that file saved as UTF-8".to_owned()))
    }

    /// Reads a setting that is either text in PEM, or the path of a file that has that.
    pub(crate) fn pem(self, value: &Spanned<String>) -> Result<String, Mistake> {
        if value.get_ref().contains("-----BEGIN ") {
            return Ok(value.get_ref().clone());
        }
        self.text_in(&Spanned::new(value.span(), value.get_ref().into()))
    }

    /// As [`Origin::pem`], for one certificate or more.
    pub(crate) fn certificates(self, value: &Spanned<String>) -> Result<String, Mistake> {
        let pem = self.pem(value)?;
        let has_any = !trusted_roots(Some(&pem)).is_empty();
        check(value, "a file of certificates in PEM", |_| has_any.then_some(pem))
    }

    /// Takes a password from the environment's `variable`, the table, or a file.
    pub(crate) fn password(
        self,
        variable: &str,
        password: &Option<Spanned<String>>,
        file: &Option<Spanned<PathBuf>>,
    ) -> Result<Option<Secret>, Mistake> {
        if let (Some(_), Some(path)) = (password, file) {
            return Err((path.span(), "expected `password` or `password_file`, not both".to_owned()));
        }
        let text = match (self, std::env::var(variable), password, file) {
            (Self::File(_), Ok(text), ..) => text,
            (_, _, Some(password), _) => password.get_ref().clone(),
            (.., Some(path)) => self.text_in(path)?.trim_end_matches(['\r', '\n']).to_owned(),
            _ => return Ok(None),
        };
        Ok(Some(Secret(text)))
    }

    /// Gives the user and its [password](Origin::password). Neither may be there without the other.
    pub(crate) fn credentials(
        self,
        user: &Option<Spanned<String>>,
        variable: &str,
        password: &Option<Spanned<String>>,
        file: &Option<Spanned<PathBuf>>,
    ) -> Result<Option<(String, Secret)>, Mistake> {
        let Some(user) = user else {
            return match password.as_ref().map(Spanned::span).or(file.as_ref().map(Spanned::span)) {
                Some(span) => Err((span.start..span.start, "expected a `user` beside this".to_owned())),
                None => Ok(None),
            };
        };
        let expected = match self {
            Self::File(_) => format!("expected `password`, `password_file` or {variable} for this user"),
            Self::Request => "expected a `password` for this user".to_owned(),
        };
        let password = self.password(variable, password, file)?.ok_or((user.span(), expected))?;
        Ok(Some((user.get_ref().clone(), password)))
    }
}

/// Takes a user's password from the environment's `variable`, the table, or a file.
pub fn password_for(
    user: &Spanned<String>,
    variable: &str,
    password: &Option<Spanned<String>>,
    file: &Option<Spanned<PathBuf>>,
    read_file: ReadFile<'_>,
) -> Result<String, Mistake> {
    let credentials = Origin::File(read_file).credentials(&Some(user.clone()), variable, password, file)?;
    Ok(credentials.map(|(_, password)| password.0).unwrap_or_default())
}

/// The certificates in this PEM, or else the system's.
pub(crate) fn trusted_roots(pem: Option<&str>) -> RootCertStore {
    let mut roots = RootCertStore::empty();
    match pem {
        Some(pem) => {
            roots.add_parsable_certificates(CertificateDer::pem_slice_iter(pem.as_bytes()).flatten())
        }
        None => roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs),
    };
    roots
}

/// The variable that may have a connector's password, as in `BDPL_MQTT_PLANT_PASSWORD`.
pub(crate) fn password_variable(protocol: &str, name: &str) -> String {
    format!("BDPL_{protocol}_{name}_PASSWORD").to_ascii_uppercase().replace('-', "_")
}

pub(crate) fn read_name(name: &Spanned<String>) -> Result<String, Mistake> {
    check(name, "a name of up to 64 letters, digits, `-` and `_`", |text| {
        let is_plain = text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-_".contains(letter));
        (is_plain && (1..=64).contains(&text.len())).then(|| text.clone())
    })
}

pub(crate) fn read_stream(stream: &Spanned<String>) -> Result<String, Mistake> {
    check(stream, "a stream's name or IRI", |text| (!text.is_empty()).then(|| text.clone()))
}

/// Reads the stream for what a connector cannot pass on.
pub(crate) fn read_rejects(rejects: &Option<Spanned<String>>, usual: &str) -> Result<String, Mistake> {
    rejects.as_ref().map_or_else(|| Ok(usual.to_owned()), read_stream)
}

pub(crate) fn read_input_format(format: &Option<Spanned<String>>) -> Result<Option<InputFormat>, Mistake> {
    let read = |name| {
        check(name, "json, jsonl, csv, tsv, trig, nquads or jsonld", |name: &String| InputFormat::named(name))
    };
    format.as_ref().map(read).transpose()
}

/// Reads the settings that every sink has.
pub(crate) fn read_queue(
    stream: &Spanned<String>,
    format: &Option<Spanned<String>>,
    filter: &Option<Spanned<String>>,
    retractions: Option<bool>,
) -> Result<Queue, Mistake> {
    let format = format.as_ref().map(|name| {
        check(name, "jsonl, csv, trig, nquads or jsonld", |name| {
            OutputFormat::named(name).map(|_| name.clone())
        })
    });
    if let Some(filter) = filter {
        bdpl_compiler::parse_filter("filter", filter.get_ref(), Default::default())
            .map_err(|error| (filter.span(), error.message))?;
    }
    let format = match format.transpose()? {
        Some(name) if name != "json" => name,
        // A message is one event, so JSON is one object.
        _ => "jsonl".to_owned(),
    };
    let filter = filter.as_ref().map(|filter| filter.get_ref().clone());
    Ok(Queue { stream: read_stream(stream)?, format, filter, retractions })
}

/// Refuses a second link between the same topic and stream.
pub(crate) fn check_distinct<'a>(
    links: impl Iterator<Item = (&'a Spanned<String>, &'a Spanned<String>)>,
) -> Result<(), Mistake> {
    let mut seen = std::collections::BTreeSet::new();
    for (topic, stream) in links {
        if !seen.insert((topic.get_ref(), stream.get_ref())) {
            return Err((topic.span(), "this topic and stream are linked already".to_owned()));
        }
    }
    Ok(())
}

pub(crate) fn endless_loop(topic: &Spanned<String>) -> Mistake {
    (topic.span(), "a source takes this topic back to the same stream, which would never end".to_owned())
}
