//! Whole clusters in one process, on a simulated clock, through seeded kills, pauses, cuts and lost writes. Most
//! schedules send their events out of order.
//!
//! Each schedule's results must equal what `bdpl run` derives from the acknowledged events. `SCHEDULES=1000` tries more, from
//! `FIRST_SCHEDULE` on. A failure names its seed: `FIRST_SCHEDULE=17 SCHEDULES=1` replays it, and `--nocapture` with `SCHEDULE_LOG=1`
//! shows the faults and the nodes' logs.

mod broker;
mod clients;
mod cluster;
mod faults;
mod scheduler;
#[path = "../support/mod.rs"]
mod support;

use std::collections::BTreeMap;

use bdpl::Event;
use bdpl_tasks::{sleep, supervisor};
use cluster::Cluster;
use scheduler::Scheduler;
use support::server::{essence, names, standing};
use support::workload::run_on;

struct Outcome {
    acknowledged: Vec<String>,
    /// For each node, the events of each stream.
    nodes: Vec<BTreeMap<&'static str, Vec<Event>>>,
}

/// Gives the outcome, and the hash of the order in which all threads ran.
fn simulate(seed: u64) -> (Outcome, u64) {
    Scheduler::run(seed, |scheduler| {
        let cluster = Cluster::start(scheduler, [1, 2, 3, 3][scheduler.below(4) as usize]);
        // Nodes cannot wait for one that they have never heard of, so the cluster is formed before anything fails.
        for machine in (0..cluster.size()).chain(0..cluster.size()) {
            cluster.request(Some(machine), |caller| caller.enter());
        }
        let inject = {
            let cluster = cluster.clone();
            move || {
                for _ in 0..2 + cluster.scheduler.below(3) {
                    sleep(cluster.scheduler.between(0, 5000));
                    faults::inject_one(&cluster);
                }
            }
        };
        let faults = supervisor::spawn_once("faults", inject).unwrap();
        clients::register_first_queries(&cluster);
        let acknowledged = clients::publish(&cluster);
        faults.join();
        clients::wait_for_queries(&cluster);
        let nodes = (0..cluster.size()).map(|machine| clients::read_streams(&cluster, machine)).collect();
        cluster.shut_down();
        Outcome { acknowledged, nodes }
    })
}

/// Gives the numbers of results that were compared, and that had been retracted.
fn check(Outcome { acknowledged, nodes }: Outcome) -> [usize; 2] {
    assert_eq!(supervisor::panics(), 0, "a thread has panicked");
    let input = &nodes[0]["s"];
    assert_eq!(names(input), acknowledged, "the stored events are not the acknowledged ones");
    for node in &nodes {
        assert!(*node == nodes[0], "two nodes have different events");
    }
    let expected = run_on(input, &clients::all_queries());
    for (id, _) in clients::all_queries() {
        let found = essence(&standing(&nodes[0][id]));
        let wanted = essence(expected.get(id).map_or(&[], Vec::as_slice));
        let difference = found.iter().zip(&wanted).find(|(found, wanted)| found != wanted);
        assert_eq!(
            (found.len(), difference),
            (wanted.len(), None),
            "the results of `{id}` are not those of `bdpl run`"
        );
    }
    let retracted = nodes[0].values().flatten().filter(|event| event.retracts().is_some());
    [expected.values().map(Vec::len).sum(), retracted.count()]
}

#[test]
fn nothing_is_lost_or_doubled_in_any_schedule() {
    let setting = |name, usual| std::env::var(name).map_or(usual, |text| text.parse().unwrap());
    if setting("SCHEDULE_LOG", 0) > 0 {
        tracing_subscriber::fmt().with_thread_names(true).with_timer(SimulatedTime).init();
    }
    let first = setting("FIRST_SCHEDULE", 0);
    let count = setting("SCHEDULES", 24);
    let [mut results, mut retractions] = [0; 2];
    let mut failures = Vec::new();
    for seed in first..first + count {
        // The threads of a simulation that has failed are left waiting, so each begins on a thread of its own.
        let schedule = std::thread::Builder::new().name(format!("schedule {seed}"));
        match schedule.spawn(move || check(simulate(seed).0)).unwrap().join() {
            Ok([compared, retracted]) => {
                (results, retractions) = (results + compared, retractions + retracted)
            }
            Err(_) => failures.push(seed),
        }
    }
    assert!(failures.is_empty(), "these of {count} schedules have failed: {failures:?}");
    assert!(results as u64 > 20 * count, "only {results} results were compared");
    assert!(count < 10 || retractions as u64 > count / 2, "only {retractions} results were retracted");
    println!("{count} schedules from {first} on, with {results} results and {retractions} retractions");
}

#[test]
fn a_seed_gives_the_same_schedule_each_time() {
    let traces = [1, 2, 3].map(|seed| simulate(seed).1);
    assert_eq!([1, 2, 3].map(|seed| simulate(seed).1), traces);
    assert_ne!(traces[0], traces[1]);
}

struct SimulatedTime;

impl tracing_subscriber::fmt::time::FormatTime for SimulatedTime {
    fn format_time(&self, out: &mut tracing_subscriber::fmt::format::Writer<'_>) -> std::fmt::Result {
        write!(out, "{}", scheduler::place())
    }
}
