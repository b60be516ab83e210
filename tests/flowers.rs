//! The Fast Flower Delivery example, against a count that uses no engine.

mod support;

use std::collections::BTreeMap;
use std::path::Path;

use bdpl::{Event, Time};
use support::Folder;
use support::server::{Server, parse};

const FILES: [&str; 6] = ["locations", "requests", "bids", "choices", "pickups", "deliveries"];
const MINUTE: i64 = 60;
const DAY: i64 = 86_400;
/// Each store's name, region and least ranking, and whether it assigns automatically.
const STORES: [(&str, &str, u8, bool); 4] = [
    ("rose", "north", 8, true),
    ("tulip", "south", 5, true),
    ("lily", "north", 5, false),
    ("iris", "south", 10, false),
];
const DRIVERS: [(&str, u8); 4] = [("van1", 12), ("van2", 10), ("van3", 9), ("van4", 6)];
/// The properties that a result's line shows, in this order.
const SHOWN: [&str; 7] = ["request", "driver", "alerts", "change", "days", "assignments", "isWeak"];

fn seconds(text: &str) -> i64 {
    (text.parse::<Time>().unwrap().0 / 1_000_000_000) as i64
}

fn example() -> Folder {
    let folder = Folder::new();
    for entry in Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/flowers").read_dir().unwrap() {
        let entry = entry.unwrap();
        folder.write(&format!("f/{}", entry.file_name().display()), std::fs::read(entry.path()).unwrap());
    }
    folder
}

/// Gives a line for each result: its query, its time and its values.
fn count(folder: &Folder) -> Vec<String> {
    let texts =
        FILES.map(|name| std::fs::read_to_string(folder.path().join(format!("f/{name}.csv"))).unwrap());
    let [locations, requests, bids, choices, pickups, deliveries] = texts.each_ref().map(|text| {
        let rows = text.lines().skip(1).map(|line| Vec::from_iter(line.split(',')));
        Vec::from_iter(rows.map(|cells| (seconds(cells[0]), cells[1..].to_vec())))
    });
    let mut lines = Vec::new();
    let mut outcomes: BTreeMap<&str, Vec<(i64, u8)>> = BTreeMap::new();
    let mut days: BTreeMap<(&str, i64), u32> = BTreeMap::new();
    for (time, cells) in &requests {
        let [request, store, pickup, due] = cells[..] else { panic!("{cells:?}") };
        let (_, region, least, is_automatic) = STORES.into_iter().find(|known| known.0 == store).unwrap();
        for (driver, ranking) in DRIVERS {
            let seen = locations.iter().rfind(|(at, cells)| at < time && cells[0] == driver);
            if ranking >= least && seen.is_some_and(|(_, cells)| cells[1] == region) {
                lines.push(format!("bid-request {time} {request} {driver}"));
            }
        }
        let closing = time + 2 * MINUTE;
        let first = |rows: &[(i64, Vec<&str>)], until: i64| {
            rows.iter().position(|(at, cells)| cells[0] == request && *at <= until)
        };
        let Some(bid) = first(&bids, closing) else {
            lines.push(format!("no-bid {closing} {request}"));
            continue;
        };
        let mut winner = &bids[bid];
        if !is_automatic {
            lines.push(format!("candidates {closing} {request}"));
            let Some(choice) = first(&choices, closing + MINUTE) else {
                lines.push(format!("no-choice {} {request}", closing + MINUTE));
                continue;
            };
            winner = &choices[choice];
        }
        let (assigned, driver) = (winner.0, winner.1[1]);
        let kind = if is_automatic { "automatic" } else { "manual" };
        lines.push(format!("{kind}-assignment {assigned} {request} {driver}"));
        *days.entry((driver, (assigned / DAY + 1) * DAY)).or_default() += 1;
        let [pickup, due] = [seconds(pickup) + 5 * MINUTE, seconds(due) + 10 * MINUTE];
        for (name, rows, deadline) in [("pickup", &pickups, pickup), ("delivery", &deliveries, due)] {
            if first(rows, deadline).is_none() {
                lines.push(format!("{name}-alert {deadline} {request} {driver}"));
            }
        }
        let delivered = deliveries[first(&deliveries, i64::MAX).unwrap()].0;
        let alerts = u8::from(delivered > due);
        lines.push(format!("outcome {delivered} {request} {driver} {alerts}"));
        outcomes.entry(driver).or_default().push((delivered, alerts));
    }
    for (driver, mut outcomes) in outcomes {
        outcomes.sort();
        let mut before = 0;
        for twenty in outcomes.chunks_exact(20) {
            let alerts: u8 = twenty.iter().map(|(_, alerts)| alerts).sum();
            let change = i8::from(alerts == 0) - i8::from(alerts > 5);
            lines.push(format!("ranking {} {driver} {change}", twenty[19].0));
            if before < 0 && change > 0 {
                lines.push(format!("improvement {} {driver}", twenty[19].0));
            }
            before = change;
        }
    }
    let mut months: BTreeMap<(&str, i64), Vec<u32>> = BTreeMap::new();
    for ((driver, end), count) in days {
        lines.push(format!("daily {end} {driver} {count}"));
        let ends = ["2024-02-01T00:00:00Z", "2024-03-01T00:00:00Z"].map(seconds);
        months
            .entry((driver, ends.into_iter().find(|month| end <= *month).unwrap()))
            .or_default()
            .push(count);
    }
    for ((driver, end), counts) in months {
        let (total, is_weak) = (counts.iter().sum::<u32>(), counts.iter().all(|count| *count < 5));
        lines.push(format!("monthly {end} {driver} {} {total} {is_weak}", counts.len()));
    }
    lines.sort();
    lines
}

fn lines_of(results: &[Event]) -> Vec<String> {
    let line = |result: &Event| {
        let value = |name: &str| {
            let triple =
                result.triples().iter().find(|triple| bdpl_event::local_name(&triple.predicate) == name)?;
            triple.object.text().rsplit('/').next()
        };
        let values = Vec::from_iter(SHOWN.into_iter().filter_map(value)).join(" ");
        format!("{} {} {values}", value("eventPattern").unwrap(), result.time().0 / 1_000_000_000)
    };
    let mut lines = Vec::from_iter(results.iter().map(line));
    lines.sort();
    lines
}

#[track_caller]
fn assert_same(found: &[String], expected: &[String]) {
    let wrong = Vec::from_iter(found.iter().filter(|line| !expected.contains(line)).take(10));
    let missed = Vec::from_iter(expected.iter().filter(|line| !found.contains(line)).take(10));
    assert!(found == expected, "false: {wrong:#?}\nmissed: {missed:#?}");
}

#[test]
fn a_run_over_its_files_gives_what_is_counted() {
    let folder = example();
    let files = FILES.map(|name| format!("f/{name}.csv")).join(" ");
    let printed =
        folder.run(&format!("run f --events {files} --data f/profiles.ttl --until forever --format nquads"));
    let expected = count(&folder);
    assert_same(&lines_of(&parse(&printed.output())), &expected);
    let mut queries = Vec::from_iter(expected.iter().map(|line| line.split(' ').next()));
    queries.dedup();
    assert_eq!(queries.len(), 13);
}

#[test]
fn so_does_a_server_that_gets_one_whole_file_after_another() {
    let (folder, server) = (example(), Server::start(""));
    server
        .post("/graphs", "text/turtle", std::fs::read(folder.path().join("f/profiles.ttl")).unwrap())
        .expect(204);
    let client =
        |arguments: &str| assert!(server.client_in(&folder, arguments).output().unwrap().status.success());
    client("query add f");
    // This takes the clocks past the end of February.
    folder.write("end/requests.csv", "time,note\n2024-03-02T00:00:00Z,end\n");
    for file in
        ["f/deliveries", "f/requests", "end/requests", "f/pickups", "f/choices", "f/bids", "f/locations"]
    {
        client(&format!("publish {file}.csv"));
        server.settled();
    }
    let streams = server.get("/streams").json();
    let names = streams.as_array().unwrap().iter().map(|stream| stream["name"].as_str().unwrap());
    let derived = names.filter(|name| !FILES.contains(name) && !["GraphChanges", "Audit"].contains(name));
    assert_same(&lines_of(&Vec::from_iter(derived.flat_map(|name| server.standing(name)))), &count(&folder));
}
