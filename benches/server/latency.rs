//! From publishing one event to its arrival at an SSE subscriber.

use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::support::server::{Server, parse, values};

const COUNT: usize = 5000;
const INTERVAL: Duration = Duration::from_millis(2);
const CLIENTS: usize = 8;

/// Each event is timed from when it was due to be sent, so that a stall counts for all that it held up.
pub fn measure() {
    let server = Server::start("");
    server
        .register("copy", "CONSTRUCT { :e x:n ?n } WHERE { EVENT ?a { ?x :stream s:In\\#stream ; x:n ?n } }")
        .expect(201);
    let subscribers = ["In", "copy"]
        .map(|stream| server.follow(&format!("/streams/{stream}/events"), None).expect("a subscription"));
    let (start, next) = (Instant::now() + Duration::from_millis(100), AtomicUsize::new(0));
    let due = |number: usize| start + INTERVAL * number as u32;
    let [direct, derived] = std::thread::scope(|scope| {
        for _ in 0..CLIENTS {
            scope.spawn(|| {
                while let number @ ..COUNT = next.fetch_add(1, Ordering::Relaxed) {
                    std::thread::sleep(due(number).saturating_duration_since(Instant::now()));
                    server
                        .api
                        .post(
                            "/streams/In/events",
                            "text/turtle",
                            format!("[] <http://example.org/n> {number} ."),
                        )
                        .expect(200);
                }
            });
        }
        let delay = move |(_, data): (u64, String)| {
            Instant::now() - due(values(&parse(&data), "n")[0].parse().expect("a number"))
        };
        subscribers
            .map(|events| scope.spawn(move || events.take(COUNT).map(delay).collect()))
            .map(|times| times.join().expect("all events"))
    });

    let mut file = std::fs::File::create(server.folder.path().join("synced")).expect("a file");
    let sync = |_| {
        let began = Instant::now();
        file.write_all(&[1; 300]).and_then(|()| file.sync_data()).expect("a write");
        began.elapsed()
    };
    for (what, times) in [
        ("an event to a subscriber", direct),
        ("a query's result to a subscriber", derived),
        ("one sync", (0..500).map(sync).collect()),
    ] {
        let mut times: Vec<Duration> = times;
        times.sort();
        let [median, slow] = [50, 99].map(|percent| times[times.len() * percent / 100].as_secs_f64() * 1e3);
        println!("{what}: p50 {median:.2} ms, p99 {slow:.2} ms");
    }
}
