//! `cargo bench` times five queries on the accounts stream: the engine alone, and the binary from file to results.
//!
//! `BENCH_EVENTS` sets the length of the stream, and names on the command line pick workloads.

mod counts;
mod stream;

use std::error::Error;
use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::Command;
use std::time::Instant;

use bdpl::{Event, EventFormat, Outcome, Runner, Time};

type Outcomes<T> = Result<T, Box<dyn Error>>;

/// As in the binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const WORKLOADS: [&str; 5] = ["filter", "seq_all", "seq_next", "seq_oldest", "absence"];
const RUNS: usize = 3;

fn main() -> Outcomes<()> {
    let count: u64 = std::env::var("BENCH_EVENTS").map_or(Ok(1_000_000), |count| count.parse())?;
    let picked: Vec<String> =
        std::env::args().filter(|argument| WORKLOADS.contains(&argument.as_str())).collect();

    let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join("accounts.trig");
    let mut out = BufWriter::new(File::create(&file)?);
    stream::write_trig(stream::records(count), &mut out)?;
    out.flush()?;
    let table = file.with_file_name("Accounts.csv");
    let mut out = BufWriter::new(File::create(&table)?);
    stream::write_csv(stream::records(count), &mut out).and_then(|()| out.flush())?;
    let events = bdpl::parse_events(EventFormat::TriG, "Accounts", &std::fs::read_to_string(&file)?)?;
    let records: Vec<stream::Record> = stream::records(count).collect();

    println!("{count} events in {}; events a second, median of {RUNS}", file.display());
    println!(
        "{:<12}{:>10}{:>16}{:>12}{:>12}",
        "workload", "matches", "engine alone", "from TriG", "from CSV"
    );
    for workload in WORKLOADS
        .into_iter()
        .filter(|workload| picked.is_empty() || picked.iter().any(|name| name == workload))
    {
        let query =
            Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("benches/accounts/queries/{workload}.bdpl"));
        let matches = counts::expected(workload, &records);
        let alone = median_seconds(matches, || engine_alone(&query, &events))?;
        let [trig, csv] =
            [&file, &table].map(|file| median_seconds(matches, || file_to_results(&query, file)));
        let [alone, trig, csv] = [alone, trig?, csv?].map(|seconds| count as f64 / seconds);
        println!("{workload:<12}{matches:>10}{alone:>16.0}{trig:>12.0}{csv:>12.0}");
    }
    Ok(())
}

fn median_seconds(expected: usize, mut run: impl FnMut() -> Outcomes<usize>) -> Outcomes<f64> {
    let mut seconds = Vec::new();
    for _ in 0..RUNS {
        let started = Instant::now();
        let matches = run()?;
        seconds.push(started.elapsed().as_secs_f64());
        if matches != expected {
            return Err(format!("expected {expected} matches, found {matches}").into());
        }
    }
    seconds.sort_by(f64::total_cmp);
    Ok(seconds[RUNS / 2])
}

/// On one thread, with the events parsed beforehand. Every row is built and handed out.
fn engine_alone(query: &Path, events: &[Event]) -> Outcomes<usize> {
    let mut runner = Runner::new([bdpl::compile("bench", &std::fs::read_to_string(query)?)?])?;
    let is_row = |outcome: &Outcome| matches!(outcome, Outcome::Row { .. });
    let rows: usize = events.iter().map(|event| runner.push(event.clone()).filter(is_row).count()).sum();
    Ok(rows + runner.advance(Time::FOREVER).filter(is_row).count())
}

fn file_to_results(query: &Path, events: &Path) -> Outcomes<usize> {
    let mut command = Command::new(env!("CARGO_BIN_EXE_bdpl"));
    command.arg("run").arg(query).arg("--events").arg(events).args(["--until", "forever"]);
    let output = command.args(["--vocab", "http://example.org/bank/", "--type", "{kind}"]).output()?;
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(String::from_utf8(output.stdout)?.lines().skip(1).count())
}
