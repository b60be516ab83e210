//! Oxigraph's own server, on RocksDB.

use std::process::{Child, Command, Stdio};
use std::time::Instant;

use crate::support::Folder;
use crate::support::server::{eventually, send, try_send};

struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Events a second, each batch as one transaction.
pub fn load_rate(batches: &[bytes::Bytes], clients: usize) -> f64 {
    let (folder, program) =
        (Folder::new(), concat!(env!("CARGO_MANIFEST_DIR"), "/target/tools/python/bin/oxigraph"));
    let address = std::net::TcpListener::bind("127.0.0.1:0")
        .and_then(|listener| listener.local_addr())
        .expect("a free port");
    let mut command = Command::new(program);
    command
        .args(["serve", "--bind", &address.to_string(), "--location"])
        .arg(folder.path())
        .stderr(Stdio::null());
    let _server = Running(command.spawn().expect("Oxigraph's server, which .ci/install-tools installs"));
    let http = reqwest::blocking::Client::builder().no_proxy().build().expect("a client");
    eventually("Oxigraph's server", || try_send(http.get(format!("http://{address}/"))).ok());

    let began = Instant::now();
    crate::send_all(batches, clients, |batch| {
        let answer = send(
            http.post(format!("http://{address}/store"))
                .header("content-type", "application/trig")
                .body(batch),
        );
        assert!(answer.status < 300, "{answer:?}");
    });
    (batches.len() * crate::BATCH) as f64 / began.elapsed().as_secs_f64()
}
