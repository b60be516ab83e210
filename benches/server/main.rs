//! `cargo bench --bench server` measures the binary as a server: durable ingest beside Oxigraph's server, latency, a
//! lookup in history at two sizes, memory, and a restart. It needs Linux, and `.ci/install-tools` before it.
//!
//! `BENCH_EVENTS` sets the smaller size. The larger is ten times that.

#[path = "../accounts/counts.rs"]
mod counts;
mod latency;
mod load;
mod peer;
#[allow(dead_code, reason = "only the events are needed here")]
#[path = "../accounts/stream.rs"]
mod stream;
#[path = "../../tests/support/mod.rs"]
mod support;

use std::io::Write;
use std::time::{Duration, Instant};

use load::{batches, send_all};
use support::server::Server;

const QUERY: &str = include_str!("../accounts/queries/seq_oldest.bdpl");
const BATCH: usize = 1000;
const CLIENTS: usize = 4;

fn main() {
    let small: u64 =
        std::env::var("BENCH_EVENTS").map_or(1_000_000, |count| count.parse().expect("a number of events"));
    let [peer, peer_of_several] = [1, CLIENTS].map(|clients| {
        peer::load_rate(&batches(&mut stream::records(small / 10), small / 10, BATCH), clients)
    });
    println!(
        "Oxigraph's server, {} events in transactions of {BATCH}: {peer:.0} a second, {peer_of_several:.0} from {CLIENTS} clients",
        small / 10
    );
    measure_latency();

    let mut server = Server::start("");
    server.put("/queries/seq_oldest", QUERY).expect(201);
    let mut records = stream::records(10 * small);
    let rate = small as f64 / ingest(&server, &batches(&mut records, small, BATCH), 1).as_secs_f64();
    let matches = counts::expected("seq_oldest", &stream::records(small).collect::<Vec<_>>());
    assert_eq!(server.settled()[0]["results"], matches);
    println!(
        "bdpl, {small} events in requests of {BATCH}: {rate:.0} a second, {:.1} times that; {matches} matches",
        rate / peer
    );
    let lookup_in_small = lookup(&server, small);

    let rest: Duration =
        (1..10).map(|_| ingest(&server, &batches(&mut records, small, BATCH), CLIENTS)).sum();
    let rate = (9 * small) as f64 / rest.as_secs_f64();
    println!(
        "the next {} events from {CLIENTS} clients: {rate:.0} a second, {:.1} times",
        9 * small,
        rate / peer_of_several.max(peer)
    );
    let lookup_in_large = lookup(&server, 10 * small);
    let [first, second] = [lookup_in_small, lookup_in_large].map(|time| time.as_secs_f64() * 1e3);
    println!(
        "a lookup by a rare value: {first:.3} ms on {small} events, {second:.3} ms on {}, {:.2} times",
        10 * small,
        second / first
    );
    println!(
        "peak memory: {} MB; on disk: {} bytes an event",
        peak_megabytes(&server),
        server.metric("disk_used_bytes") / (10 * small)
    );

    let results = server.settled()[0]["results"].clone();
    server.kill();
    let began = Instant::now();
    server.launch().expect("a restart");
    assert_eq!(server.settled()[0]["results"], results);
    println!(
        "from SIGKILL to caught up: {:.1} s, with a peak of {} MB",
        began.elapsed().as_secs_f64(),
        peak_megabytes(&server)
    );
    println!("the lookup just after that: {:.3} ms", lookup(&server, 10 * small).as_secs_f64() * 1e3);
}

fn measure_latency() {
    let server = Server::start("");
    let [direct, derived] = latency::delays(&server);
    latency::print("an event to a subscriber", direct);
    latency::print("a query's result to a subscriber", derived);
    let mut file = std::fs::File::create(server.folder.path().join("synced")).expect("a file");
    let sync = |_| {
        let began = Instant::now();
        file.write_all(&[1; 300]).and_then(|()| file.sync_data()).expect("a write");
        began.elapsed()
    };
    latency::print("one sync", (0..500).map(sync).collect());
}

/// The time runs until the query has dealt with all.
fn ingest(server: &Server, batches: &[bytes::Bytes], clients: usize) -> Duration {
    let began = Instant::now();
    send_all(batches, clients, |batch| {
        assert_eq!(
            server.post("/streams/Accounts/events", "application/trig", batch).json()["accepted"],
            BATCH
        )
    });
    server.settled();
    began.elapsed()
}

/// The median of requests that each ask for another event, by its time. The common terms are written first.
fn lookup(server: &Server, count: u64) -> Duration {
    std::thread::sleep(Duration::from_secs(5));
    let mut random = fastrand::Rng::with_seed(count);
    let mut times: Vec<Duration> = (0..2000)
        .map(|_| {
            let query = format!(
                "SELECT ?g ?account {{ GRAPH ?g {{ ?e :stream s:Accounts\\#stream ; a ?type ; \
                 <http://example.org/bank/account> ?account ; :endTime '{}'^^xsd:dateTime }} }}",
                stream::time_text(random.u64(..count))
            );
            let began = Instant::now();
            assert_eq!(server.select("", &query).len(), 1);
            began.elapsed()
        })
        .collect();
    times.sort();
    times[times.len() / 2]
}

fn peak_megabytes(server: &Server) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.pid())).expect("Linux's /proc");
    let kilobytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.trim_end_matches("kB").trim().parse::<u64>().ok());
    kilobytes.expect("the peak in /proc") / 1024
}
