//! The built binary, run in a folder of its own.

#![allow(dead_code, reason = "each test binary uses its own part of this")]

pub mod cluster;
pub mod connectors;
pub mod generator;
pub mod nats;
#[cfg(target_os = "linux")]
pub mod power;
pub mod proxy;
pub mod server;
pub mod soap;
pub mod stores;
pub mod users;
pub mod workload;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Output};

use flate2::Compression;
use flate2::write::GzEncoder;

pub const PREFIXES: [(&str, &str); 7] = [
    ("", "http://events.event-processing.org/types/"),
    ("e", "http://events.event-processing.org/ids/"),
    ("s", "http://streams.event-processing.org/ids/"),
    ("x", "http://example.org/"),
    ("rdf", "http://www.w3.org/1999/02/22-rdf-syntax-ns#"),
    ("rdfs", "http://www.w3.org/2000/01/rdf-schema#"),
    ("xsd", "http://www.w3.org/2001/XMLSchema#"),
];

/// Puts the usual prefixes before the first line, so that line numbers stay as they are.
pub fn with_prefixes(text: &str) -> String {
    PREFIXES.iter().map(|(name, iri)| format!("PREFIX {name}: <{iri}> ")).chain([text.to_owned()]).collect()
}

/// Each as its method, its path and its description, from `bdpl openapi`.
pub fn routes() -> Vec<(String, String, serde_json::Value)> {
    let description: serde_json::Value =
        serde_json::from_str(&Folder::new().run("openapi").output()).unwrap();
    let paths = description["paths"].as_object().unwrap().iter();
    paths
        .flat_map(|(path, methods)| {
            methods
                .as_object()
                .unwrap()
                .iter()
                .map(|(method, route)| (method.to_uppercase(), path.clone(), route.clone()))
        })
        .collect()
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// 2024-01-01T00:00:00Z.
pub const START: bdpl::Time = bdpl::Time(1_704_067_200_000_000_000);

/// TriG for lines of a name, the seconds after [`START`], and Turtle about the event's node.
pub fn timeline(lines: &str) -> String {
    let event = |line: &str| {
        let (name, rest) = line.trim().split_once(' ').unwrap();
        let (seconds, about) = rest.trim().split_once(' ').unwrap();
        let time = START + bdpl::Span((seconds.parse::<f64>().unwrap() * 1e6).round() as i128 * 1000);
        let stream = if about.contains(":stream") { "" } else { ":stream x:s ; " };
        format!("e:{name} {{ e:{name}\\#event {stream}:endTime \"{time}\"^^xsd:dateTime ; {about} }}\n")
    };
    with_prefixes(&lines.lines().filter(|line| !line.trim().is_empty()).map(event).collect::<String>())
}

pub struct Folder(tempfile::TempDir);

#[derive(Debug, PartialEq)]
pub struct Ran {
    pub code: Option<i32>,
    pub out: String,
    pub err: String,
}

impl Folder {
    pub fn new() -> Self {
        Self(tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn write(&self, name: &str, bytes: impl AsRef<[u8]>) -> &Self {
        let path = self.path().join(name);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, bytes).unwrap();
        self
    }

    /// The arguments are split at spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bdpl"));
        command.env_clear().current_dir(self.path()).args(arguments.split_whitespace());
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.command(arguments).output().unwrap().into()
    }
}

impl From<Output> for Ran {
    fn from(Output { status, stdout, stderr }: Output) -> Self {
        let [out, err] = [stdout, stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: status.code(), out, err }
    }
}

impl Ran {
    /// Standard output, of a command that must have succeeded.
    #[track_caller]
    pub fn output(self) -> String {
        assert_eq!(self.code, Some(0), "{}", self.err);
        self.out
    }

    #[track_caller]
    pub fn assert_says(&self, code: i32, message: &str) {
        assert!(
            self.code == Some(code) && self.err.contains(message),
            "expected {code} and {message:?}: {self:#?}"
        );
    }
}
