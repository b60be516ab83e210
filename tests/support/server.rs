//! The built binary as a server on a port of its own.

mod answer;
mod api;
mod receiver;

use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use reqwest::blocking::Client;

#[allow(unused_imports, reason = "each test binary uses its own part of this")]
pub use self::{
    answer::{Answer, names, parse, values},
    api::{Api, X_S, escape, essence, send, standing, try_send},
    receiver::Receiver,
};
use super::{Folder, Ran};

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
    is_single: bool,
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
            is_single: false,
        }
    }

    /// For a test of what each node of a cluster counts for itself.
    pub fn asked_alone(mut self) -> Self {
        self.api.others.clear();
        self
    }

    /// Never a cluster's node.
    pub fn start_single(arguments: &str) -> Self {
        let mut server = Self::new(arguments).single();
        server.launch().unwrap();
        server
    }

    /// Makes a server that is not started yet never a cluster's node.
    pub fn single(mut self) -> Self {
        self.is_single = true;
        self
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
        let Some(nats) = std::env::var("BDPL_TEST_NATS")
            .ok()
            .filter(|_| !self.is_single && !self.arguments.contains("--nats"))
        else {
            return self.launch_alone("");
        };
        let joining = format!("--nats {nats} --cluster {}", self.cluster_name());
        // All nodes have the same settings, so a change restarts the others too.
        let mut peers = self.peers.take();
        let mut outdated =
            Vec::from_iter(peers.iter_mut().flatten().filter(|peer| peer.arguments != self.arguments));
        for peer in &mut outdated {
            peer.kill();
            peer.arguments.clone_from(&self.arguments);
        }
        for peer in &mut outdated {
            peer.spawn_with(&joining);
        }
        self.launch_alone(&joining)?;
        for peer in outdated {
            peer.wait_until_listening()?;
        }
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
        let peers = peers.map_or_else(|| (0..2).map(start).collect(), Ok)?;
        self.api.others = self.peers.insert(peers).iter().map(|peer| peer.url.clone()).collect();
        Ok(())
    }

    fn cluster_name(&self) -> String {
        self.folder.path().file_name().unwrap().to_str().unwrap().replace('.', "")
    }

    fn launch_alone(&mut self, more: &str) -> Result<(), String> {
        self.spawn_with(more);
        self.wait_until_listening()
    }

    /// As `launch`, but it returns at once, for a node that will wait for others.
    pub fn spawn(&mut self) {
        self.spawn_with("");
    }

    fn spawn_with(&mut self, more: &str) {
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
        self.child = Some(command.spawn().unwrap());
    }

    /// Gives the log if the server ends instead.
    pub fn wait_until_listening(&mut self) -> Result<(), String> {
        let log = self.folder.path().join("log");
        let child = self.child.as_mut().unwrap();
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

    /// The files of its workers' checkpoints.
    pub fn checkpoints(&self) -> Vec<std::path::PathBuf> {
        let files = self.inside("data/store").read_dir().unwrap().map(|file| file.unwrap().path());
        let is_checkpoint = |file: &std::path::PathBuf| {
            file.file_name().unwrap().to_str().unwrap().starts_with("snapshot") && file.extension().is_none()
        };
        files.filter(is_checkpoint).collect()
    }

    pub fn last_log_file(&self) -> std::path::PathBuf {
        self.inside("data/store/records")
            .read_dir()
            .unwrap()
            .map(|entry| entry.unwrap().path())
            .max()
            .unwrap()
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
