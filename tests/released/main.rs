//! What a release has stored opens whole with this build, which carries on from it to the answers that the release gave.
//!
//! `make.py` says how the archives are made, and `queries.toml` which kinds of state they hold.

#[path = "../support/mod.rs"]
mod support;

use std::collections::HashSet;
use std::path::Path;
use std::process::Command;
use std::sync::LazyLock;

use regex::{Captures, Regex};
use serde_json::Value;
use support::Folder;
use support::nats::Nats;
use support::server::{Api, Receiver, Server, eventually, send};
use support::stores::own_addresses;

const LIMITS: &str = "--limit segment=100,journal=32KB";

/// What these queries give from now on is not what the release gave: CHANGELOG.md says why.
const CHANGED: [&str; 2] = ["random", "every"];
static DIGEST: LazyLock<Regex> = LazyLock::new(|| Regex::new("-[0-9a-f]{32}").unwrap());

/// The digests in the ids of the results that the release has stored.
struct Stored(HashSet<String>);

impl Stored {
    fn read(api: &Api, script: &Script) -> Self {
        let ids = api.get("/sparql?format=csv&query=SELECT ?g { GRAPH ?g {} }").expect(200).text;
        let mut stored = HashSet::from_iter(DIGEST.find_iter(&ids).map(|digest| digest.as_str().to_owned()));
        // The release was killed before it had published all that follows from its last events.
        let released = serde_json::to_string(&script.steps).unwrap();
        stored.retain(|digest| released.contains(digest));
        assert!(stored.len() > 200, "{}", stored.len());
        Self(stored)
    }

    fn has(&self, line: &str) -> bool {
        DIGEST.find(line).is_none_or(|digest| self.0.contains(digest.as_str()))
    }

    /// A stored result keeps its id. A new one need not get the id that the release would have given it.
    fn blur(&self, line: &str) -> String {
        let blur = |digest: &Captures<'_>| {
            if self.0.contains(&digest[0]) { digest[0].to_owned() } else { String::new() }
        };
        DIGEST.replace_all(line, blur).into_owned()
    }
}

/// The requests that are to follow, with their answers, and the receiver of the stored webhook.
struct Script {
    steps: Vec<Value>,
    receiver: Receiver,
}

fn unpack(archive: &str, folder: &Folder) -> Script {
    let archive = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/released").join(archive);
    assert!(
        Command::new("tar").arg("-xzf").arg(archive).current_dir(folder.path()).status().unwrap().success()
    );
    let script: Value =
        serde_json::from_slice(&std::fs::read(folder.path().join("steps.json")).unwrap()).unwrap();
    Script {
        steps: script["steps"].as_array().unwrap().clone(),
        receiver: Receiver::start_at(script["mock"].as_str().unwrap()),
    }
}

/// An object may have gained fields.
fn covers(actual: &Value, expected: &Value) -> bool {
    match (actual, expected) {
        (Value::Object(actual), Value::Object(expected)) => {
            expected.iter().all(|(name, value)| actual.get(name).is_some_and(|actual| covers(actual, value)))
        }
        (Value::Array(actual), Value::Array(expected)) => {
            actual.len() == expected.len()
                && actual.iter().zip(expected).all(|(actual, expected)| covers(actual, expected))
        }
        _ => actual == expected,
    }
}

fn check_request(api: &Api, step: &Value, stored: &Stored) {
    let text = |name: &str| step[name].as_str().unwrap();
    let caller = if text("token").is_empty() { api.clone() } else { api.with_token(text("token")) };
    let mut request = caller.request(text("method"), text("path")).body(text("body").to_owned());
    for (name, value) in step["headers"].as_object().unwrap() {
        request = request.header(name, value.as_str().unwrap());
    }
    let answer = send(request);
    let asked = format!("{} {}", text("method"), text("path"));
    assert_eq!(answer.status, step["status"], "{asked}: {}", answer.text);

    if let Some(expected) = step.get("json") {
        assert!(covers(&answer.json(), expected), "{asked} gave {}, and not {expected:#}", answer.text);
    }
    if let Some(expected) = step.get("lines") {
        let is_changed = CHANGED.iter().any(|id| asked.contains(&format!("/streams/{id}/")));
        let expected = expected.as_array().unwrap().iter().map(|line| line.as_str().unwrap());
        let [found, expected] = [Vec::from_iter(answer.text.lines()), expected.collect()].map(|lines| {
            let kept = lines.into_iter().filter(|line| !is_changed || stored.has(line));
            let mut lines = Vec::from_iter(kept.map(|line| stored.blur(line)));
            if text("body").contains("ORDER BY ?e") {
                lines.sort();
            }
            lines
        });
        found.iter().zip(&expected).for_each(|(line, expected)| assert_eq!(line, expected, "{asked}"));
        assert_eq!(found.len(), expected.len(), "{asked}");
    }
    if let Some(parts) = step.get("parts") {
        let pattern = Regex::new(parts[0].as_str().unwrap()).unwrap();
        let mut found = Vec::from_iter(pattern.find_iter(&answer.text).map(|part| part.as_str()));
        let mut expected = Vec::from_iter(parts[1].as_array().unwrap().iter().filter_map(Value::as_str));
        if let Some(every) = found.iter().position(|part| *part == r#""id": "every""#) {
            // Its number of results follows its owner and its state.
            (found[every + 3], expected[every + 3]) = ("", "");
        }
        found.iter().zip(&expected).for_each(|(part, expected)| assert_eq!(part, expected, "{asked}"));
        assert_eq!(found.len(), expected.len(), "{asked}");
    }
}

/// `expected` has each body with its signature.
fn check_webhook(receiver: &Receiver, expected: &Value, stored: &Stored) {
    let blur = |body: &str, signature: &str| {
        (stored.blur(body), if stored.blur(body) == body { signature.to_owned() } else { String::new() })
    };
    let expected = expected.as_array().unwrap().iter();
    let expected =
        Vec::from_iter(expected.map(|call| blur(call[0].as_str().unwrap(), call[1].as_str().unwrap())));
    let taken = eventually("the webhook's last call", || {
        let calls = receiver.calls().into_iter().filter(|call| call.head.starts_with("post /hook"));
        let mut taken = Vec::new();
        for call in calls {
            let call = blur(&call.body, call.header("bdpl-signature"));
            // A call may come again when the webhook goes to another node.
            if !taken.contains(&call) {
                taken.push(call);
            }
        }
        (taken.last() == expected.last()).then_some(taken)
    });
    assert_eq!(taken, expected);
}

fn carry_on(api: &Api, script: &Script) {
    let stored = Stored::read(api, script);
    for step in &script.steps {
        if step.get("settle").is_some() {
            api.settled();
        } else if let Some(expected) = step.get("webhook") {
            check_webhook(&script.receiver, expected, &stored);
        } else {
            check_request(api, step, &stored);
        }
    }
    // The results from before the upgrade stand, and the subscriptions from before it take no retractions.
    let before = api.events("seq-all");
    api.publish("late 50 :stream s:In\\#stream ; a x:B ; x:k 1 ; x:v 1");
    api.settled();
    assert_eq!(api.events("seq-all"), before);
    assert_eq!(api.get("/queries/seq-all").json()["unrepaired"], 1);
    assert_eq!(api.get("/subscriptions/hook").json()["retractions"], false);
    api.get("/health").expect(200);
}

#[test]
fn the_folder_of_a_killed_server_opens_and_goes_on() {
    let mut server = Server::new(LIMITS);
    let script = unpack("0.1.0/folder.tar.gz", &server.folder);
    server.launch().unwrap();
    // What this build saves of it must be whole too.
    server.stop();
    server.launch().unwrap();
    carry_on(&server, &script);
}

#[test]
fn a_backup_is_restored_and_goes_on() {
    let mut server = Server::new(LIMITS);
    let script = unpack("0.1.0/backup.tar.gz", &server.folder);
    server.folder.run("restore backup.gz --data-dir data").output();
    server.launch().unwrap();
    carry_on(&server, &script);
}

#[test]
#[ignore = "needs nats-server"]
fn a_cluster_goes_on_from_its_checkpoint_its_journal_and_a_nodes_folder() {
    let folder = Folder::new();
    let script = unpack("0.1.0/cluster.tar.gz", &folder);
    let mut old_node = Server::new("");
    std::fs::rename(folder.path().join("data"), old_node.folder.path().join("data")).unwrap();
    let nats = Nats::start_at(folder, &[own_addresses()], "");

    old_node.arguments = format!("--nats {} --node a {LIMITS}", nats.urls());
    old_node.launch().unwrap();
    let new_node = Server::node(&nats.urls(), "b", LIMITS);
    assert!(new_node.log().contains("fetching the cluster's checkpoint"));
    new_node.balanced(2);
    let both = Api { others: vec![old_node.url.clone()], ..new_node.api.clone() };
    carry_on(&both, &script);
}
