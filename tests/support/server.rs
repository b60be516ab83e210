//! The built binary as a server on a port of its own, and the clients that tests need of it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bdpl::{Event, EventFormat};
use reqwest::Method;
use reqwest::blocking::{Body, Client, RequestBuilder};
use reqwest::header::HeaderMap;
use serde_json::Value;

use super::{Folder, Ran, timeline, with_prefixes};

/// No test measures time. This only ends one that would otherwise hang.
const PATIENCE: Duration = Duration::from_secs(120);

#[track_caller]
pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn signal(process: u32, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {process}")]).status().unwrap().success());
}

pub struct Server {
    pub folder: Folder,
    pub api: Api,
    /// For the next start.
    pub arguments: String,
    /// A shell command that ends by running `"$@"`.
    pub wrapper: Option<String>,
    child: Option<Child>,
    /// With `BDPL_TEST_NATS`, it is one of three nodes, and these are the others.
    peers: Option<Vec<Server>>,
}

#[derive(Clone)]
pub struct Api {
    pub url: String,
    pub token: String,
    pub http: Client,
    /// Of those other nodes. Requests go to each in turn.
    pub others: Vec<String>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
}

impl std::ops::Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Server {
    pub fn start(arguments: &str) -> Self {
        let mut server = Self::new(arguments);
        server.launch().unwrap();
        server
    }

    /// Not started yet.
    pub fn new(arguments: &str) -> Self {
        let http =
            Client::builder().no_proxy().tls_built_in_root_certs(false).timeout(PATIENCE).build().unwrap();
        let api = Api { url: String::new(), token: String::new(), http, others: Vec::new() };
        Self {
            folder: Folder::new(),
            api,
            arguments: arguments.to_owned(),
            wrapper: None,
            child: None,
            peers: None,
        }
    }

    /// For a test of what each node of a cluster counts for itself.
    pub fn asked_alone(mut self) -> Self {
        self.api.others.clear();
        self
    }

    /// Never a cluster's node.
    pub fn start_single(arguments: &str) -> Self {
        let mut server = Self::new(arguments);
        server.launch_alone("").unwrap();
        server
    }

    /// One that was started in another way.
    pub fn of(child: Child) -> Self {
        let mut server = Self::new("");
        server.child = Some(child);
        server
    }

    /// Each start takes a port that the system picks, so that no test can ever reach another's server. Gives the log if
    /// the server ends in place of listening.
    pub fn launch(&mut self) -> Result<(), String> {
        let Some(nats) = std::env::var("BDPL_TEST_NATS").ok().filter(|_| !self.arguments.contains("--nats"))
        else {
            return self.launch_alone("");
        };
        let joining = format!("--nats {nats} --cluster {}", self.cluster_name());
        self.launch_alone(&joining)?;
        let start = |_| {
            let mut peer = Self::new(&self.arguments);
            let files = self
                .folder
                .path()
                .read_dir()
                .unwrap()
                .map(Result::unwrap)
                .filter(|entry| entry.path().is_file());
            files.for_each(|file| {
                _ = peer.folder.write(file.file_name().to_str().unwrap(), std::fs::read(file.path()).unwrap())
            });
            peer.launch_alone(&joining).map(|()| peer)
        };
        let peers = self.peers.take().map_or_else(|| (0..2).map(start).collect(), Ok)?;
        self.api.others = self.peers.insert(peers).iter().map(|peer| peer.url.clone()).collect();
        Ok(())
    }

    fn cluster_name(&self) -> String {
        self.folder.path().file_name().unwrap().to_str().unwrap().replace('.', "")
    }

    fn launch_alone(&mut self, more: &str) -> Result<(), String> {
        let log = self.folder.path().join("log");
        let mut command = Command::new("sh");
        command.args([
            "-c",
            self.wrapper.as_deref().unwrap_or("exec \"$@\""),
            "sh",
            env!("CARGO_BIN_EXE_bdpl"),
        ]);
        command
            .args(["serve", "--listen", "127.0.0.1:0", "--data-dir", "data"])
            .args(self.arguments.split_whitespace().chain(more.split_whitespace()));
        command
            .current_dir(self.folder.path())
            .stdout(Stdio::null())
            .stderr(std::fs::File::create(&log).unwrap());
        let child = self.child.insert(command.spawn().unwrap());
        self.api.url = eventually("the server to listen", || {
            let has_ended = child.try_wait().unwrap().is_some();
            let log = std::fs::read_to_string(&log).unwrap();
            let url = log
                .split_once("listening on ")
                .and_then(|(_, rest)| Some(rest.split_once('\n')?.0.to_owned()));
            url.map(Ok).or(has_ended.then_some(Err(log)))
        })?;
        self.api.token = std::fs::read_to_string(self.inside("data/admin.token")).unwrap();
        Ok(())
    }

    /// A path in its folder as the server sees it, which may have mounts of its own.
    pub fn inside(&self, path: &str) -> std::path::PathBuf {
        let has_mounts = self.wrapper.as_ref().is_some_and(|wrapper| wrapper.contains("unshare"));
        if has_mounts {
            format!("/proc/{}/cwd/{path}", self.pid()).into()
        } else {
            self.folder.path().join(path)
        }
    }

    pub fn pid(&self) -> u32 {
        self.child.as_ref().unwrap().id()
    }

    /// With SIGKILL.
    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            child.wait().unwrap();
        }
    }

    /// With SIGTERM.
    pub fn stop(&mut self) {
        signal(self.pid(), "TERM");
        let child = self.child.as_mut().unwrap();
        assert!(eventually("the server to stop", || child.try_wait().unwrap()).success());
        self.child = None;
    }

    pub fn crash_and_restart(&mut self) {
        self.kill();
        self.launch().unwrap();
    }

    pub fn log(&self) -> String {
        std::fs::read_to_string(self.folder.path().join("log")).unwrap()
    }

    pub fn client_in(&self, folder: &Folder, arguments: &str) -> Command {
        let mut command = folder.command(arguments);
        command.env("BDPL_SERVER", self.any_url()).env("BDPL_TOKEN", &self.token);
        command
    }

    /// Runs a client command.
    pub fn cli(&self, arguments: &str) -> Ran {
        self.client_in(&self.folder, arguments).output().unwrap().into()
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        if let (Some(peers), Ok(nats)) = (self.peers.take(), std::env::var("BDPL_TEST_NATS")) {
            drop(peers);
            super::nats::delete_streams(&nats, &self.cluster_name());
        }
        if std::thread::panicking() {
            eprintln!(
                "the server's log:\n{}",
                std::fs::read_to_string(self.folder.path().join("log")).unwrap_or_default()
            );
        }
    }
}

pub fn escape(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}

/// The stream of a timeline's events, for a path.
pub const X_S: &str = "http%3A%2F%2Fexample.org%2Fs";

pub fn send(request: RequestBuilder) -> Answer {
    try_send(request).unwrap()
}

pub fn try_send(request: RequestBuilder) -> reqwest::Result<Answer> {
    let response = request.send()?;
    Ok(Answer {
        status: response.status().as_u16(),
        headers: response.headers().clone(),
        text: response.text()?,
    })
}

impl Api {
    fn any_url(&self) -> &str {
        thread_local!(static TURN: std::cell::Cell<usize> = const { std::cell::Cell::new(0) });
        self.others.get(TURN.replace(TURN.get() + 1) % (self.others.len() + 1)).unwrap_or(&self.url)
    }

    pub fn request(&self, method: &str, path: &str) -> RequestBuilder {
        self.http
            .request(Method::from_bytes(method.as_bytes()).unwrap(), format!("{}{path}", self.any_url()))
            .bearer_auth(&self.token)
    }

    pub fn get(&self, path: &str) -> Answer {
        send(self.request("GET", path))
    }

    pub fn delete(&self, path: &str) -> Answer {
        send(self.request("DELETE", path))
    }

    pub fn put(&self, path: &str, body: impl ToString) -> Answer {
        send(self.request("PUT", path).body(body.to_string()))
    }

    pub fn post(&self, path: &str, media_type: &str, body: impl Into<Body>) -> Answer {
        send(self.request("POST", path).header("content-type", media_type).body(body))
    }

    /// Gives the last position.
    #[track_caller]
    pub fn publish(&self, lines: &str) -> u64 {
        self.post("/events", "application/trig", timeline(lines)).expect(200).json()["position"]
            .as_u64()
            .unwrap()
    }

    /// `id` may have parameters after it.
    pub fn register(&self, id: &str, text: &str) -> Answer {
        self.put(&format!("/queries/{id}"), with_prefixes(text))
    }

    /// The list of queries, once all have dealt with the whole log.
    pub fn settled(&self) -> Value {
        eventually("the queries to catch up", || {
            let is_behind = |query: &Value| {
                ["catching-up", "behind", "stalled"].contains(&query["state"].as_str().unwrap())
            };
            let is_level = |queries: &Value| !queries.as_array().unwrap().iter().any(is_behind);
            let is_settled = is_level(&self.get("/queries").json()) && self.metric("query_lag") == 0;
            is_settled.then(|| self.get("/queries").json())
        })
    }

    pub fn metric(&self, name: &str) -> u64 {
        let text = self.get("/metrics").expect(200).text;
        text.lines().find_map(|line| line.strip_prefix(&format!("bdpl_{name} "))).unwrap().parse().unwrap()
    }

    /// All of a stream, page by page.
    pub fn events(&self, stream: &str) -> Vec<Event> {
        let (mut events, mut next) = (Vec::new(), Some(format!("/streams/{stream}/events?limit=5000")));
        while let Some(page) = next.map(|path| self.get(&path).expect(200)) {
            events.extend(page.events());
            next = page
                .headers
                .get("link")
                .map(|link| link.to_str().unwrap()[1..].split('>').next().unwrap().to_owned());
        }
        events
    }

    /// The rows of a SELECT as CSV, without the header and with IRIs cut to their last part.
    #[track_caller]
    pub fn select(&self, parameters: &str, text: &str) -> Vec<String> {
        let answer = self.post(
            &format!("/sparql?format=csv&{parameters}"),
            "application/sparql-query",
            with_prefixes(text),
        );
        answer.expect(200).rows()
    }

    pub fn update(&self, text: &str) -> Answer {
        self.post("/sparql", "application/sparql-update", with_prefixes(text))
    }

    pub fn follow(&self, path: &str, last_id: Option<u64>) -> reqwest::Result<Sse> {
        let mut request = self.request("GET", path).header("accept", "text/event-stream");
        if let Some(id) = last_id {
            request = request.header("last-event-id", id);
        }
        Ok(Sse(BufReader::new(request.send()?.error_for_status()?)))
    }
}

impl Answer {
    #[track_caller]
    pub fn expect(self, status: u16) -> Self {
        assert_eq!(self.status, status, "{}", self.text);
        self
    }

    /// Checks that it is a problem with this status and code, whose detail has these words.
    #[track_caller]
    pub fn refuses(self, status: u16, code: &str, words: &str) -> Value {
        let problem = self.json();
        assert_eq!((self.status, problem["code"].as_str()), (status, Some(code)), "{}", self.text);
        assert_eq!(self.header("content-type"), "application/problem+json");
        assert!(problem["detail"].as_str().unwrap().contains(words), "{}", self.text);
        problem
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.text).unwrap_or_else(|_| panic!("{} {}", self.status, self.text))
    }

    #[track_caller]
    pub fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    pub fn events(&self) -> Vec<Event> {
        parse(&self.text)
    }

    pub fn rows(&self) -> Vec<String> {
        let row = |line: &str| {
            line.split(',').map(|cell| cell.rsplit('/').next().unwrap()).collect::<Vec<_>>().join(" ")
        };
        self.text.lines().skip(1).map(row).collect()
    }
}

pub fn parse(nquads: &str) -> Vec<Event> {
    bdpl::parse_events(EventFormat::NQuads, "none", nquads).unwrap()
}

/// The last part of each id.
pub fn names(events: &[Event]) -> Vec<&str> {
    events.iter().map(|event| event.id().text().rsplit('/').next().unwrap()).collect()
}

/// The last part of each value of the properties that end in this name, event by event.
pub fn values(events: &[Event], property: &str) -> Vec<String> {
    let of_event = |event: &Event| {
        let triples = event
            .triples()
            .iter()
            .filter(|triple| triple.predicate.text().ends_with(&format!("/{property}")));
        triples
            .map(|triple| triple.object.text().rsplit('/').next().unwrap().trim_end_matches("#event"))
            .collect::<Vec<_>>()
            .join(" ")
    };
    events.iter().map(of_event).collect()
}

/// Server-Sent Events, each as its id and its data. It ends with the connection.
pub struct Sse(BufReader<reqwest::blocking::Response>);

impl Iterator for Sse {
    type Item = (u64, String);

    fn next(&mut self) -> Option<Self::Item> {
        let (mut id, mut data) = (0, String::new());
        loop {
            let mut line = String::new();
            self.0.read_line(&mut line).ok().filter(|_| line.ends_with('\n'))?;
            match line.split_once(": ") {
                Some(("id", value)) => id = value.trim().parse().unwrap(),
                Some(("data", value)) => data += value,
                None if !data.is_empty() => return Some((id, data)),
                _ => {}
            }
        }
    }
}

/// A webhook's other end.
pub struct Receiver {
    pub url: String,
    /// What it answers. With 0 it never does.
    pub status: Arc<AtomicU16>,
    calls: Arc<Mutex<Vec<Call>>>,
}

#[derive(Clone, Debug)]
pub struct Call {
    /// In lower case.
    pub head: String,
    pub body: String,
    pub status: u16,
}

impl Receiver {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let receiver = Self {
            url: format!("http://{}/hook", listener.local_addr().unwrap()),
            status: Arc::new(200.into()),
            calls: Arc::default(),
        };
        let (status, calls) = (receiver.status.clone(), receiver.calls.clone());
        std::thread::spawn(move || {
            for socket in listener.incoming().flatten() {
                let (status, calls) = (status.clone(), calls.clone());
                std::thread::spawn(move || while take_call(&socket, &status, &calls).is_some() {});
            }
        });
        receiver
    }

    pub fn calls(&self) -> Vec<Call> {
        self.calls.lock().unwrap().clone()
    }

    pub fn last_call(&self) -> Option<Call> {
        self.calls.lock().unwrap().last().cloned()
    }

    /// Those that it has answered with 200, once they hold `count` events.
    pub fn taken(&self, count: usize) -> Vec<Call> {
        eventually("the webhook's calls", || {
            let taken: Vec<Call> = self.calls().into_iter().filter(|call| call.status == 200).collect();
            (taken.iter().map(|call| call.body.matches("endTime").count()).sum::<usize>() >= count)
                .then_some(taken)
        })
    }
}

fn take_call(mut socket: &TcpStream, status: &AtomicU16, calls: &Mutex<Vec<Call>>) -> Option<()> {
    let (mut reader, mut head) = (BufReader::new(socket), String::new());
    while !head.ends_with("\r\n\r\n") {
        reader.read_line(&mut head).ok().filter(|length| *length > 0)?;
    }
    let mut call =
        Call { head: head.to_lowercase(), body: String::new(), status: status.load(Ordering::Relaxed) };
    let mut body = vec![0; call.header("content-length").parse().unwrap()];
    reader.read_exact(&mut body).ok()?;
    call.body = String::from_utf8(body).unwrap();
    let answer = format!("HTTP/1.1 {} X\r\nContent-Length: 0\r\nLocation: /elsewhere\r\n\r\n", call.status);
    let is_silent = call.status == 0;
    calls.lock().unwrap().push(call);
    if is_silent { Some(()) } else { socket.write_all(answer.as_bytes()).ok() }
}

impl Call {
    pub fn header(&self, name: &str) -> &str {
        self.head.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(": ")).unwrap()
    }
}
