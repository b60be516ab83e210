//! The table `[smtp]` of the server's file.

use std::path::PathBuf;
use std::time::Duration;

use lettre::message::Mailbox;
use lettre::transport::smtp::authentication::Credentials;
use lettre::transport::smtp::client::{Certificate, CertificateStore, Tls, TlsParameters};
use lettre::transport::smtp::extension::ClientId;
use lettre::{AsyncSmtpTransport, Tokio1Executor};
use percent_encoding::percent_decode_str;
use reqwest::Url;
use serde::Deserialize;
use toml::Spanned;

use crate::settings::{Mistake, Origin, ReadFile, check};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    url: Spanned<String>,
    from: Spanned<String>,
    #[serde(alias = "allow_domains", alias = "allowed_domains")]
    domains: Option<Vec<Spanned<String>>>,
    #[serde(alias = "username")]
    user: Option<Spanned<String>>,
    password: Option<Spanned<String>>,
    password_file: Option<Spanned<PathBuf>>,
    ca: Option<Spanned<String>>,
    tls: Option<Spanned<bool>>,
}

/// The mail server that takes all mail.
#[derive(Clone)]
pub struct Smtp {
    pub(super) transport: AsyncSmtpTransport<Tokio1Executor>,
    pub(super) from: Mailbox,
    /// In lower case. One that begins with `*` stands for all that end with the rest.
    pub(super) domains: Vec<String>,
}

impl std::fmt::Debug for Smtp {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "mail from {}", self.from)
    }
}

impl Smtp {
    pub(super) fn may_write_to(&self, domain: &str) -> bool {
        let domain = domain.to_lowercase();
        self.domains
            .iter()
            .any(|own| *own == domain || own.strip_prefix('*').is_some_and(|end| domain.ends_with(end)))
    }
}

impl Table {
    pub fn read(&self, read_file: ReadFile<'_>) -> Result<Smtp, Mistake> {
        let origin = Origin::File(read_file);
        let is_of_smtp = |url: &Url| {
            matches!(url.scheme(), "smtp" | "smtps")
                && url.has_host()
                && url.path().len() < 2
                && url.query().is_none()
        };
        let expected = "a URL such as smtp://mail.example.org:587 or smtps://mail.example.org";
        let url = check(&self.url, expected, |text| Url::parse(text).ok().filter(is_of_smtp))?;
        let from: Mailbox =
            check(&self.from, "an address such as `Alerts <alerts@example.org>`", |text| text.parse().ok())?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let is_wrapped = url.scheme() == "smtps";
        let mut builder = AsyncSmtpTransport::<Tokio1Executor>::builder_dangerous(host)
            .port(url.port().unwrap_or(if is_wrapped { 465 } else { 587 }))
            .tls(self.tls(host, is_wrapped, origin)?)
            .hello_name(ClientId::Domain(from.email.domain().to_owned()))
            .timeout(Some(Duration::from_secs(30)));
        let in_url = |text: &str| {
            Spanned::new(self.url.span(), percent_decode_str(text).decode_utf8_lossy().into_owned())
        };
        let user = self.user.clone().or((!url.username().is_empty()).then(|| in_url(url.username())));
        let password = self.password.clone().or(url.password().map(in_url));
        if let Some((user, password)) =
            origin.credentials(&user, "BDPL_SMTP_PASSWORD", &password, &self.password_file)?
        {
            builder = builder.credentials(Credentials::new(user, password.0));
        }
        let domains = match &self.domains {
            Some(domains) => domains.iter().map(read_domain).collect::<Result<_, _>>()?,
            None => vec![from.email.domain().to_lowercase()],
        };
        Ok(Smtp { transport: builder.build(), from, domains })
    }

    /// Mail and a password cross a network in the clear only if the settings say so.
    fn tls(&self, host: &str, is_wrapped: bool, origin: Origin<'_>) -> Result<Tls, Mistake> {
        let is_local =
            host == "localhost" || host.parse().is_ok_and(|address: std::net::IpAddr| address.is_loopback());
        match &self.tls {
            Some(tls) if !tls.get_ref() && is_wrapped => {
                return Err((tls.span(), "expected an smtp:// URL beside this".to_owned()));
            }
            Some(tls) if !tls.get_ref() => return Ok(Tls::None),
            None if is_local && !is_wrapped && self.ca.is_none() => return Ok(Tls::None),
            _ => {}
        }
        let mut parameters = TlsParameters::builder(host.to_owned());
        if let Some(ca) = &self.ca {
            let pem = origin.certificates(ca)?;
            let certificate =
                check(ca, "a file of certificates in PEM", |_| Certificate::from_pem(pem.as_bytes()).ok())?;
            parameters =
                parameters.certificate_store(CertificateStore::None).add_root_certificate(certificate);
        }
        let parameters = parameters.build_rustls().map_err(|error| (self.url.span(), error.to_string()))?;
        Ok(if is_wrapped { Tls::Wrapper(parameters) } else { Tls::Required(parameters) })
    }
}

fn read_domain(domain: &Spanned<String>) -> Result<String, Mistake> {
    check(domain, "a domain such as example.org or *.example.org, or `*` for all", |text| {
        let name = text.strip_prefix("*.").unwrap_or(text);
        let is_name =
            !name.is_empty() && name.chars().all(|letter| letter.is_alphanumeric() || "-.".contains(letter));
        (is_name || text == "*").then(|| text.to_lowercase())
    })
}
