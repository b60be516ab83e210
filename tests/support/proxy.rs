//! What an organisation puts in front of a store: TLS and Basic authentication. It notes the queries, and can spoil answers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use tokio_rustls::rustls::pki_types::PrivatePkcs8KeyDer;
use tokio_rustls::rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::server::try_send;

/// Changes the answer to a query, as bytes of HTTP. With nothing, the connection is closed.
pub type Spoil = fn(status: u16, body: &str) -> Option<String>;

pub struct Proxy {
    /// Without a path.
    pub url: String,
    /// In PEM.
    pub certificate: String,
    shared: Arc<Shared>,
}

struct Shared {
    target: String,
    is_guarded: bool,
    queries: Mutex<Vec<String>>,
    spoil: Mutex<Option<Spoil>>,
    http: reqwest::blocking::Client,
}

pub fn response(status: u16, headers: &str, body: &str) -> String {
    format!("HTTP/1.1 {status} X\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len())
}

impl Proxy {
    /// If it `is_guarded`, it speaks TLS and lets in only `ann` with the password `sésame`.
    pub fn start(target: impl std::fmt::Display, is_guarded: bool) -> Self {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let key = PrivatePkcs8KeyDer::from(made.signing_key.serialize_der());
        #[allow(deprecated, reason = "it takes the provider that the server is built with")]
        let tls = ServerConfig::builder()
            .with_no_client_auth()
            .with_single_cert(vec![made.cert.der().clone()], key.into());
        let (tls, listener) = (Arc::new(tls.unwrap()), TcpListener::bind("127.0.0.1:0").unwrap());
        let http =
            reqwest::blocking::Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        let (queries, spoil) = Default::default();
        let shared =
            Arc::new(Shared { target: format!("http://{target}"), is_guarded, queries, spoil, http });
        let url = format!("http{}://{}", if is_guarded { "s" } else { "" }, listener.local_addr().unwrap());
        let proxy = Self { url, certificate: made.cert.pem(), shared: shared.clone() };
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (shared, session) = (shared.clone(), ServerConnection::new(tls.clone()).unwrap());
                std::thread::spawn(move || match is_guarded {
                    true => shared.serve(StreamOwned::new(session, socket)),
                    false => shared.serve(socket),
                });
            }
        });
        proxy
    }

    /// For a server's configuration, with Oxigraph behind it.
    pub fn table(&self, name: &str, more: &str) -> String {
        format!("[partitions.{name}]\nquery = '{0}/query'\nupdate = '{0}/update'\n{more}\n", self.url)
    }

    /// Those since the last call.
    pub fn queries(&self) -> Vec<String> {
        std::mem::take(&mut self.shared.queries.lock().unwrap())
    }

    pub fn spoil(&self, spoil: Option<Spoil>) {
        *self.shared.spoil.lock().unwrap() = spoil;
    }
}

impl Shared {
    fn serve(&self, socket: impl Read + Write) -> Option<()> {
        let mut socket = BufReader::new(socket);
        loop {
            let mut head = String::new();
            while !head.ends_with("\r\n\r\n") {
                socket.read_line(&mut head).ok().filter(|length| *length > 0)?;
            }
            let header =
                |name: &str| head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": "));
            let mut body = vec![0; header("content-length")?.parse().ok()?];
            socket.read_exact(&mut body).ok()?;
            let answer = match header("authorization") {
                given if self.is_guarded && given != Some("Basic YW5uOnPDqXNhbWU=") => {
                    response(401, "WWW-Authenticate: Basic realm=\"store\"\r\n", "")
                }
                _ => self.forward(head.split(' ').nth(1)?, header("accept")?, body)?,
            };
            socket.get_mut().write_all(answer.as_bytes()).ok()?;
            if answer.contains("\r\nConnection: close") {
                return None;
            }
        }
    }

    fn forward(&self, path: &str, accept: &str, body: Vec<u8>) -> Option<String> {
        let query =
            form_urlencoded::parse(&body).find(|field| field.0 == "query").map(|field| field.1.into_owned());
        let request = self.http.post(format!("{}{path}", self.target)).header("accept", accept);
        let answer =
            try_send(request.header("content-type", "application/x-www-form-urlencoded").body(body)).ok()?;
        let spoil = self.spoil.lock().unwrap().filter(|_| query.is_some());
        self.queries.lock().unwrap().extend(query);
        spoil.map_or_else(
            || Some(response(answer.status, "", &answer.text)),
            |spoil| spoil(answer.status, &answer.text),
        )
    }
}
