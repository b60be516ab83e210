//! The bridges, against Mosquitto and its own clients.

mod redelivery;
mod sinks;
mod sources;

use std::collections::BTreeSet;
use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};

use crate::support::Folder;
use crate::support::server::{Server, eventually, values};

struct Mosquitto {
    folder: Folder,
    port: u16,
    process: Option<Child>,
}

impl Mosquitto {
    /// `more` is for its configuration, in which `FOLDER` is the folder.
    fn start(folder: Folder, more: &str) -> Self {
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let settings = format!(
            "user root\nlistener {port} 127.0.0.1\npersistence true\npersistence_location FOLDER/\nmax_queued_messages 0\n{more}\n"
        );
        folder.write("mosquitto.conf", settings.replace("FOLDER", folder.path().to_str().unwrap()));
        let mut broker = Self { folder, port, process: None };
        broker.launch();
        broker
    }

    fn launch(&mut self) {
        let mut command = Command::new("/usr/sbin/mosquitto");
        command.arg("-c").arg(self.folder.path().join("mosquitto.conf")).stderr(Stdio::null());
        self.process = Some(command.spawn().expect("Mosquitto is installed"));
        eventually("the broker", || TcpStream::connect(("127.0.0.1", self.port)).ok());
    }

    /// It saves its sessions.
    fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            Command::new("sh").args(["-c", &format!("kill {}", process.id())]).status().unwrap();
            process.wait().unwrap();
        }
    }

    fn client(&self, name: &str, arguments: &str) -> Command {
        let mut command = Command::new(format!("mosquitto_{name}"));
        command
            .args(["-h", "127.0.0.1", "-p", &self.port.to_string(), "-q", "1"])
            .args(arguments.split(' '))
            .current_dir(self.folder.path());
        command
    }

    /// A message for each line.
    fn publish(&self, arguments: &str, lines: &str) {
        let mut client =
            self.client("pub", &format!("-l {arguments}")).stdin(Stdio::piped()).spawn().unwrap();
        client.stdin.take().unwrap().write_all(lines.as_bytes()).unwrap();
        assert!(client.wait().unwrap().success());
    }
}

impl Drop for Mosquitto {
    fn drop(&mut self) {
        self.stop();
    }
}

fn wait_for_links(server: &Server, count: usize) {
    let is_up = |line: &&str| line.starts_with("bdpl_mqtt_connected") && line.ends_with(" 1");
    eventually("the links", || {
        (server.get("/metrics").text.lines().filter(is_up).count() == count).then_some(())
    });
}

/// A server with one broker, to which `links` gives sources or sinks.
fn server_for(port: u16, links: &str) -> Server {
    Server::configured(&format!("[mqtt.plant]\nurl = 'mqtt://127.0.0.1:{port}'\n{links}"), "")
}

/// The sum of a metric over all links.
fn total(server: &Server, metric: &str) -> u64 {
    let metrics = server.get("/metrics").text;
    let lines = metrics.lines().filter(|line| line.starts_with(&format!("bdpl_{metric}{{")));
    lines.map(|line| line.rsplit(' ').next().unwrap().parse::<u64>().unwrap()).sum()
}

fn wait_for_events(server: &Server, stream: &str, least: u64) {
    eventually("the events", || (server.count(stream) >= least).then_some(()));
}

#[test]
#[ignore = "needs Mosquitto"]
fn no_message_is_lost_when_the_server_is_killed_under_load() {
    let mut broker = Mosquitto::start(Folder::new(), "allow_anonymous true");
    let settings = format!(
        "[mqtt.plant]\nurl = 'mqtt://127.0.0.1:{}'\nsources = [{{ topic = 'in/#', stream = 'In' }}]\nsinks = [{{ stream = 'In', topic = 'out' }}]",
        broker.port
    );
    assert!(broker.client("sub", "-c -i reader -t out -E").status().unwrap().success());
    let (mut server, mut kills_with_backlog) = (Server::configured(&settings, ""), 0);
    wait_for_links(&server, 2);
    for round in 0..10 {
        let lines: String = (1000 * round..1000 * (round + 1))
            .map(|n| format!("{{\"time\": {}, \"n\": {n}}}\n", 1_700_000_000 + n))
            .collect();
        std::thread::scope(|scope| {
            scope.spawn(|| broker.publish("-t in/a", &lines));
            kills_with_backlog += u32::from(
                eventually("a message", || Some(server.count("In")).filter(|count| *count > 1000 * round))
                    < 1000 * (round + 1),
            );
            server.crash_and_restart();
        });
        if round == 5 {
            broker.stop();
            broker.launch();
        }
    }
    assert!(kills_with_backlog > 0, "no kill came in the middle");
    eventually("all messages", || (server.count("In") >= 10_000).then_some(()));
    let numbers = Vec::from_iter((0..10_000).map(|n| n.to_string()));
    assert_eq!(BTreeSet::from_iter(values(&server.events("In"), "n")), BTreeSet::from_iter(numbers.clone()));
    assert_eq!(server.count("In"), 10_000);

    eventually("the sink", || (server.get("/subscriptions").json()[0]["lag"] == 0).then_some(()));
    let sent =
        String::from_utf8(broker.client("sub", "-c -i reader -t out -W 5").output().unwrap().stdout).unwrap();
    let sent = Vec::from_iter(
        sent.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap()["n"].to_string()),
    );
    println!("{kills_with_backlog} of 10 kills in the middle; the sink sent {} for 10,000", sent.len());
    assert_eq!(BTreeSet::from_iter(sent), BTreeSet::from_iter(numbers));
}

#[test]
#[ignore = "needs Mosquitto"]
fn over_tls_with_a_password_any_payload_is_kept() {
    let (folder, pair) =
        (Folder::new(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    folder.write("cert.pem", pair.cert.pem()).write("key.pem", pair.signing_key.serialize_pem());
    assert!(
        Command::new("mosquitto_passwd")
            .args(["-c", "-b", "users", "ada", "open-sesame"])
            .current_dir(folder.path())
            .status()
            .unwrap()
            .success()
    );
    let broker = Mosquitto::start(
        folder,
        "certfile FOLDER/cert.pem\nkeyfile FOLDER/key.pem\npassword_file FOLDER/users",
    );
    let signed = "--cafile cert.pem -u ada -P open-sesame -t in/hall";
    broker.publish(&format!("{signed} -r"), "20\n");
    let mut server = Server::configured(
        &format!(
            "[mqtt.a]\nurl = 'mqtts://127.0.0.1:{}'\nuser = 'ada'\npassword = 'open-sesame'\nca = '{}/cert.pem'\nsources = [{{ topic = 'in/+', stream = 'In' }}]",
            broker.port,
            broker.folder.path().display()
        ),
        "",
    );
    wait_for_links(&server, 1);
    broker.publish(
        signed,
        "21.5\n21.5\n{\"value\": \nON\n{\"time\": \"2999-01-01\"}\n[] <http://example.org/value> 5 .\n",
    );
    eventually("the messages", || (server.count("In") == 5).then_some(()));
    server.crash_and_restart();
    wait_for_links(&server, 1);
    broker.publish(signed, "last\n");
    eventually("the last", || (server.count("In") > 5).then_some(()));
    assert_eq!(values(&server.events("In"), "value"), ["20", "21.5", "21.5", "ON", "5", "last"]);
    assert!(server.events("In")[0].triples().iter().any(|triple| triple.object.text() == "in/hall"));
    assert_eq!(
        values(&server.events("MqttRejects"), "payload"),
        ["{\"value\": ", "{\"time\": \"2999-01-01\"}"]
    );
    assert!(!server.log().contains("sesame"));
}

#[test]
fn a_mistake_in_the_settings_is_shown_in_its_place() {
    for (lines, message) in [
        ("url = 'http://127.0.0.1'", "bdpl.toml:2:7: expected a URL such as mqtt://"),
        ("url = 'mqtt://127.0.0.1'\nsources = [{ topic = 'a#', stream = 'A' }]", "+ and # stand alone"),
        ("url = 'mqtt://127.0.0.1'\nsources = [{ topic = 'a', stream = 'A', qos = 2 }]", "expected 0 or 1"),
        (
            "url = 'mqtt://127.0.0.1'\nsinks = [{ topic = 'a', stream = 'A', format = 'xml' }]",
            "expected jsonl",
        ),
        (
            "url = 'mqtt://127.0.0.1'\nsources = [{ topic = '#', stream = 'A' }]\nsinks = [{ topic = 'a', stream = 'A' }]",
            "would never end",
        ),
    ] {
        Folder::new()
            .write("bdpl.toml", format!("[mqtt.a]\n{lines}"))
            .run("serve --config bdpl.toml")
            .assert_says(1, message);
    }
}

#[test]
#[ignore = "needs Mosquitto"]
fn equal_messages_are_new_events_unless_the_stream_says_otherwise() {
    let broker = Mosquitto::start(Folder::new(), "allow_anonymous true");
    let streams =
        [("Plain", "--type Plain", 3), ("Content", "--dedupe content", 2), ("Ids", "--id-column n", 2)];
    let sources = streams.map(|(name, ..)| format!("{{ topic = '{name}', stream = '{name}' }}")).join(", ");
    let settings = format!("[mqtt.a]\nurl = 'mqtt://127.0.0.1:{}'\nsources = [{sources}]", broker.port);
    let server = Server::configured(&settings, "");
    wait_for_links(&server, 3);
    for (name, options, expected) in streams {
        server.cli(&format!("stream set {name} {options}")).output();
        let messages = [1, 1, 2].map(|n| format!("{{\"time\": \"2024-01-01\", \"n\": {n}}}\n"));
        broker.publish(&format!("-t {name}"), &messages.concat());
        eventually("the last message", || {
            let has_last =
                server.count(name) > 0 && values(&server.events(name), "n").contains(&"2".to_owned());
            has_last.then_some(())
        });
        assert_eq!(server.events(name).len(), expected, "{name}");
    }
}
