//! Mail, against Mailpit.

use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};

use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::support::Folder;
use crate::support::server::{Server, eventually, send};
use crate::support::stores::{own_addresses, tool};

struct Mailpit {
    smtp: SocketAddr,
    http: SocketAddr,
    folder: Folder,
    process: Option<Child>,
}

impl Mailpit {
    /// Not started yet.
    fn new() -> Self {
        let [smtp, http] = own_addresses();
        Self { smtp, http, folder: Folder::new(), process: None }
    }

    fn launch(&mut self, arguments: &str) {
        let mut command = Command::new(tool("mailpit/bin/mailpit"));
        command.args(["--smtp", &self.smtp.to_string(), "--listen", &self.http.to_string()]);
        command.args(["--disable-version-check", "--smtp-disable-rdns", "--database", "mail.db"]);
        command.args(arguments.split_whitespace()).current_dir(self.folder.path()).stdout(Stdio::null());
        self.process = Some(command.spawn().unwrap());
        for address in [self.smtp, self.http] {
            eventually("Mailpit", || TcpStream::connect(address).ok());
        }
    }

    fn server(&self, more: &str) -> Server {
        Server::configured(
            &format!("[smtp]\nurl = 'smtp://{}'\nfrom = 'Alerts <alerts@example.org>'\n{more}", self.smtp),
            "",
        )
    }

    fn get(&self, path: &str) -> Value {
        let client = Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
        send(client.get(format!("http://{}/api/v1/{path}", self.http))).expect(200).json()
    }

    /// From the oldest on, once there are `count`.
    fn messages(&self, count: usize) -> Vec<Value> {
        let all = eventually("the mail", || {
            self.get("messages")["messages"].as_array().filter(|all| all.len() >= count).cloned()
        });
        all.iter().rev().map(|one| self.get(&format!("message/{}", one["ID"].as_str().unwrap()))).collect()
    }
}

impl Drop for Mailpit {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().unwrap();
            process.wait().unwrap();
        }
    }
}

fn subscribe(server: &Server, mut fields: Value) {
    fields["stream"] = "S".into();
    server.put("/subscriptions/mail", fields).expect(201);
}

fn addresses(list: &Value) -> Vec<&str> {
    list.as_array().unwrap().iter().map(|one| one["Address"].as_str().unwrap()).collect()
}

#[test]
#[ignore = "needs Mailpit"]
fn no_text_adds_a_header_or_ends_a_message() {
    let mut mailpit = Mailpit::new();
    mailpit.launch("");
    let server = mailpit.server("");
    subscribe(
        &server,
        json!({ "callback": "mailto:a@example.org, b@example.org", "subject": "Größe {{ note }}", "body": "{{ note }}" }),
    );
    server.publish_rows("S", [json!({ "note": "x\r\nBcc: c@example.org\r\n.\r\n<b>更</b>" })]);
    let [message] = &mailpit.messages(1)[..] else { panic!("expected one message") };
    assert_eq!(message["Subject"], "Größe x Bcc: c@example.org . <b>更</b>");
    assert_eq!(message["Text"].as_str().unwrap().trim_end(), "x\r\nBcc: c@example.org\r\n.\r\n<b>更</b>");
    assert_eq!(
        (addresses(&message["To"]), addresses(&message["Bcc"])),
        (vec!["a@example.org", "b@example.org"], vec![])
    );
    assert_eq!(message["HTML"], "");
}

#[test]
#[ignore = "needs Mailpit"]
fn a_digest_has_each_event_and_waits_out_an_outage() {
    let mut mailpit = Mailpit::new();
    let server = mailpit.server("");
    subscribe(
        &server,
        json!({ "callback": "mailto:a@example.org", "subject": "No. {{ n }}", "body": "n is {{ n }}", "delay": 0.2 }),
    );
    server.publish_rows("S", (1..=3).map(|n| json!({ "n": n })));
    eventually("a failure", || (server.get("/subscriptions/mail").json()["failures"] != 0).then_some(()));
    mailpit.launch("");
    let [message] = &mailpit.messages(1)[..] else { panic!("expected one message") };
    assert_eq!(message["Subject"], "No. 1 (and 2 more)");
    assert_eq!(message["Text"].as_str().unwrap().trim_end(), "n is 1\r\n\r\nn is 2\r\n\r\nn is 3");
}

#[test]
#[ignore = "needs Mailpit"]
fn a_refused_address_costs_the_others_no_mail() {
    let mut mailpit = Mailpit::new();
    mailpit.launch("--smtp-allowed-recipients ^a@");
    let server = mailpit.server("");
    subscribe(&server, json!({ "callback": "mailto:left@example.org,a@example.org" }));
    server.publish_rows("S", [json!({ "n": 1 })]);
    server.subscription_with("mail", "dead_letters", 1);
    assert!(server.get("/subscriptions/mail/dead-letters").text.contains("left@example.org"));
    let [message] = &mailpit.messages(1)[..] else { panic!("expected one message") };
    assert!(message["Text"].as_str().unwrap().contains("n: 1"), "{message}");
}

#[test]
#[ignore = "needs Mailpit"]
fn a_password_goes_over_starttls() {
    let mut mailpit = Mailpit::new();
    let made = rcgen::generate_simple_self_signed([mailpit.smtp.ip().to_string()]).unwrap();
    mailpit
        .folder
        .write("cert.pem", made.cert.pem())
        .write("key.pem", made.signing_key.serialize_pem())
        .write("users", "u:Hush\n");
    mailpit.launch(
        "--smtp-tls-cert cert.pem --smtp-tls-key key.pem --smtp-require-starttls --smtp-auth-file users",
    );
    for (password, is_right) in [("wrong", false), ("Hush", true)] {
        let ca = mailpit.folder.path().join("cert.pem");
        let server = mailpit.server(&format!("user = 'u'\npassword = '{password}'\nca = '{}'", ca.display()));
        subscribe(&server, json!({ "callback": "mailto:a@example.org" }));
        assert_eq!(server.ask("/subscriptions/mail/test").expect(200).json()["delivered"], is_right);
    }
    assert_eq!(mailpit.messages(1)[0]["Subject"], "Test: S");
}

#[test]
fn only_the_domains_in_the_settings_are_written_to() {
    let mailpit = Mailpit::new();
    let put = |server: &Server, callback: &str| {
        server.put("/subscriptions/mail", json!({ "stream": "S", "callback": callback }))
    };
    let server = mailpit.server("");
    put(&server, "mailto:a@example.org,b@example.com").refuses(403, "outbound-not-allowed", "example.com");
    put(&server, "mailto:a@example.org?bcc=b@example.com").refuses(400, "bad-request", "only addresses");
    put(&server, "mailto:b%25example.com@example.org").refuses(400, "bad-request", "expected an address");
    let server = mailpit.server("domains = ['*.example.com']");
    put(&server, "mailto:a@notexample.com").expect(403);
    put(&server, "mailto:a@ops.Example.com").expect(201);
    put(&Server::start(""), "mailto:a@example.org").refuses(400, "bad-request", "[smtp]");
}
