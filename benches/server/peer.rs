//! Oxigraph's own server, on RocksDB.

use std::time::Instant;

use crate::support::server::send;
use crate::support::stores::{Make, Outside};

/// Events a second, each batch as one transaction.
pub fn load_rate(batches: &[bytes::Bytes], clients: usize) -> f64 {
    let server = Outside::start(Make::Oxigraph);
    let (address, http) =
        (server.address, reqwest::blocking::Client::builder().no_proxy().build().expect("a client"));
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
