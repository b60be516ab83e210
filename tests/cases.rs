//! Runs each case in `tests/cases` through the binary, three times: straight through, with the engine's state saved
//! and restored after every event, and on a server. Those with a historic part also run with their streams on other stores.
//! `tests/cases/README.md` describes the format. `CASE=words` picks cases by title, `CASE_STEP=5` every fifth, and `CASES=folder` reads
//! them from there.

mod support;

use std::collections::BTreeSet;
use std::path::Path;

use bdpl::{Event, EventFormat, EventWriter, Kind, Term, Time};
use support::server::{Server, escape, parse};
use support::stores::{BOTH, Outside, PLACEMENTS, placed};
use support::{Folder, PREFIXES, Ran, START, timeline, with_prefixes};

struct Section<'a> {
    kind: &'a str,
    name: &'a str,
    text: &'a str,
}

#[test]
fn every_case_gives_its_results() {
    check_each(|_| true, None);
}

#[test]
#[ignore = "needs Oxigraph's server and Virtuoso"]
fn every_historic_case_gives_them_in_each_placement() {
    let is_historic = |section: &Section<'_>| {
        section.kind == "query"
            && bdpl::compile("q", &with_prefixes(section.text)).is_ok_and(|plan| plan.historic.is_some())
    };
    check_each(|sections| sections.iter().any(is_historic), Some(&BOTH.map(Outside::start)));
}

fn check_each(is_wanted: impl Fn(&[Section<'_>]) -> bool, stores: Option<&[Outside; 2]>) {
    let picked = std::env::var("CASE").unwrap_or_default();
    let folder = std::env::var("CASES").unwrap_or_else(|_| "tests/cases".to_owned());
    let paths = Path::new(env!("CARGO_MANIFEST_DIR"))
        .join(folder)
        .read_dir()
        .unwrap()
        .map(|entry| entry.unwrap().path());
    let files = Vec::from_iter(
        paths
            .filter(|path| path.extension().is_some_and(|extension| extension == "cases"))
            .map(|path| (format!("\n{}", std::fs::read_to_string(&path).unwrap()), path)),
    );
    let mut cases = Vec::new();
    for (text, path) in &files {
        for case in text.split("\n=== ").skip(1) {
            let mut parts = case.split("\n--- ");
            let title = parts.next().unwrap().trim();
            let sections: Vec<Section<'_>> = parts.map(section).collect();
            if title.contains(&picked) && is_wanted(&sections) {
                cases.push((format!("{}: {title}", path.display()), sections));
            }
        }
    }
    cases.sort_by(|a, b| a.0.cmp(&b.0));
    let step = std::env::var("CASE_STEP").map_or(1, |text| text.parse().unwrap());
    let cases = Vec::from_iter(cases.into_iter().step_by(step));
    // Most of a case's time is spent waiting for a server.
    let count = cases.len();
    let threads = if stores.is_some() { 1 } else { 4 };
    let check_some =
        |first: usize| {
            let own = cases.iter().skip(first).step_by(threads);
            Vec::from_iter(own.filter_map(|(name, sections)| {
                Some(format!("{name}\n    {}", check(sections, stores).err()?))
            }))
        };
    let failures: Vec<String> = std::thread::scope(|scope| {
        let running = Vec::from_iter((0..threads).map(|first| scope.spawn(move || check_some(first))));
        running.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    println!("{count} cases");
    assert!(
        count > 0 && failures.is_empty(),
        "{} of {count} failed:\n{}",
        failures.len(),
        failures.join("\n")
    );
}

fn section(part: &str) -> Section<'_> {
    let (head, text) = part.split_once('\n').unwrap_or((part, ""));
    let (kind, name) = head.split_once(' ').unwrap_or((head, ""));
    Section { kind, name, text }
}

fn check(sections: &[Section<'_>], stores: Option<&[Outside; 2]>) -> Result<(), String> {
    let folder = Folder::new();
    let arguments = arguments(sections, &folder);
    let ran = folder.run(&arguments);
    let code = i32::from(sections.iter().any(|section| section.kind == "error"));
    if ran.code != Some(code) {
        return Err(format!("exit code {:?}, not {code}: {}", ran.code, ran.err));
    }
    let expectations: Vec<_> = sections.iter().filter_map(|section| compare(section, &ran)).collect();
    assert!(!expectations.is_empty(), "a case expects nothing");
    expectations.into_iter().collect::<Result<(), _>>()?;
    let restored = folder.run(&format!("{arguments} --restore-after-each-event"));
    if restored != ran {
        return Err(format!("restoring changes {ran:?} to {restored:?}"));
    }
    let is_for_files = |section: &Section<'_>| {
        section.kind == "error"
            || section.text.contains("TIME arrival")
            || section.text.contains("--order merge")
            || section.text.contains("--order input")
            // On a server, it follows the wall clock.
            || (section.kind == "query" && !section.text.contains("EVENT"))
            || (section.kind == "events" && !section.text.contains(":stream"))
    };
    if sections.iter().any(is_for_files) {
        return Ok(());
    }
    let embedded = Server::start("");
    check_on_server(&embedded, None, &folder, &arguments, &ran)?;
    let Some(stores) = stores else { return Ok(()) };
    let events = published(&embedded);
    let streams: BTreeSet<&str> = events.iter().map(|event| event.stream().text()).collect();
    PLACEMENTS[1..].iter().try_for_each(|placement| {
        let server = placed(placement, stores, &Vec::from_iter(streams.iter().copied()), "");
        check_on_server(&server, Some(&events), &folder, &arguments, &ran)
            .map_err(|why| format!("{placement}: {why}"))
    })
}

/// In the log's order, without those that the server has made.
fn published(server: &Server) -> Vec<Event> {
    let mut events = Vec::new();
    for stream in server.get("/streams").json().as_array().unwrap() {
        let path = format!("/streams/{}/events", escape(stream["iri"].as_str().unwrap()));
        events
            .extend(server.follow(&path, Some(0)).unwrap().take(stream["events"].as_u64().unwrap() as usize));
    }
    events.sort();
    events.retain(|(_, text)| {
        ["/eventPattern>", "/GraphChanges#", "/Audit#"].iter().all(|own| !text.contains(own))
    });
    events.iter().flat_map(|(_, text)| parse(text)).collect()
}

/// The standing query must give as many results as `run`, and a trial over the stored events the very same.
/// `events` stand in for the files, and each is in its partition before the next comes.
fn check_on_server(
    server: &Server,
    events: Option<&[Event]>,
    folder: &Folder,
    arguments: &str,
    ran: &Ran,
) -> Result<(), String> {
    let words: Vec<&str> = arguments.split_whitespace().collect();
    let given = |flag: &str| {
        words
            .windows(2)
            .filter(|pair| pair[0] == flag)
            .map(|pair| format!(" {flag} {}", pair[1]))
            .collect::<String>()
    };
    let queries: Vec<&str> = words.iter().copied().filter(|word| word.ends_with(".bdpl")).collect();
    let client =
        |arguments: String| Ran::from(server.client_in(folder, &arguments).output().unwrap()).output();
    for file in given("--data").split(" --data ").skip(1) {
        server
            .post("/graphs", "application/trig", std::fs::read(folder.path().join(file)).unwrap())
            .expect(204);
    }
    client(format!("query add {}", queries.join(" ")));
    match events {
        None => drop(client(format!("publish {} {}", given("--events"), given("--order")))),
        Some(events) => {
            for event in events {
                let mut text = Vec::new();
                EventWriter::new(EventFormat::NQuads, []).write(event, &mut text).unwrap();
                server.post("/events", "application/n-quads", text).expect(200);
                server.settled();
                server.written();
            }
        }
    }

    // On a server the input does not end, and with this time nothing is due at the end of a file either.
    let unended = folder.run(&format!(
        "{} --stats --until 0001-01-01T00:00:00Z",
        arguments.replace(given("--until").trim(), "").replace("--stats", "")
    ));
    let stats: serde_json::Value = serde_json::from_str(unended.err.lines().last().unwrap()).unwrap();
    let standing = |query: &serde_json::Value| {
        let query = server.get(&format!("/queries/{}", query["id"].as_str().unwrap())).json();
        query["results"].as_u64().unwrap() - query["retracted"].as_u64().unwrap()
    };
    let results: u64 = server.settled().as_array().unwrap().iter().map(standing).sum();
    // A quiet stream lets go of what LATENESS holds, and a file that has not ended does not.
    let has_lateness = queries
        .iter()
        .any(|query| std::fs::read_to_string(folder.path().join(query)).unwrap().contains("LATENESS"));
    if stats["results"] != results && !has_lateness {
        return Err(format!("the server has {results} results, and run {}", stats["results"]));
    }
    let [query] = queries[..] else { return Ok(()) };
    // A trial sees what a CONSTRUCT has published, and gives its events other ids.
    if std::fs::read_to_string(folder.path().join(query)).unwrap().contains("CONSTRUCT") {
        let stored = server.get("/sparql?format=csv&query=SELECT ?g { GRAPH ?g { ?e <http://events.event-processing.org/types/eventPattern> ?q } }").expect(200);
        let lacking = stored.text.lines().skip(1).find(|id| !ran.out.contains(id));
        return lacking.map_or(Ok(()), |id| Err(format!("only the server derives {id}")));
    }
    let tried = client(format!("query try {query} {} --format csv", given("--until")));
    if tried == ran.out { Ok(()) } else { Err(format!("a trial gives {tried:?}, and run {:?}", ran.out)) }
}

fn arguments(sections: &[Section<'_>], folder: &Folder) -> String {
    let mut queries = String::new();
    let mut flags = String::new();
    for (number, Section { kind, name, text }) in sections.iter().enumerate() {
        match *kind {
            "query" => {
                let file = format!("{}.bdpl", if name.is_empty() { "q" } else { name });
                folder.write(&file, with_prefixes(text));
                queries += &format!(" {file}");
            }
            "timeline" | "events" | "data" => {
                let file = format!("{number}.trig");
                folder.write(&file, if *kind == "timeline" { timeline(text) } else { with_prefixes(text) });
                flags += &format!(" --{} {file}", if *kind == "data" { "data" } else { "events" });
            }
            "args" => flags += &format!(" {text}"),
            _ => {}
        }
    }
    let is_graph = sections.iter().any(|section| section.kind == "derived");
    format!("run {queries} {flags} --format {}", if is_graph { "nquads" } else { "csv" })
}

/// `None` for a section that is input.
fn compare(section: &Section<'_>, ran: &Ran) -> Option<Result<(), String>> {
    let mut wanted: Vec<&str> = section.text.lines().filter(|line| !line.trim().is_empty()).collect();
    let mut found = match section.kind {
        "query" | "timeline" | "events" | "data" | "args" => return None,
        "error" | "stderr" => {
            let lacking = wanted.iter().find(|line| !ran.err.contains(**line));
            return Some(lacking.map_or(Ok(()), |line| Err(format!("{line:?} is not in: {}", ran.err))));
        }
        "rows" | "ordered" => rows(&ran.out),
        "derived" => triples(&ran.out),
        other => panic!("there is no section `{other}`"),
    };
    if section.kind != "ordered" {
        wanted.sort_unstable();
        found.sort();
    }
    Some(if found == wanted { Ok(()) } else { Err(format!("expected {wanted:?}, found {found:?}")) })
}

fn rows(csv: &str) -> Vec<String> {
    let cell = |cell: &str| match (cell.parse::<Time>(), cell.parse::<f64>()) {
        (Ok(time), _) => offset(time),
        (_, Ok(number)) => format!("{number:.11e}").parse::<f64>().unwrap().to_string(),
        _ if cell.is_empty() => "-".to_owned(),
        _ => shorten(cell).map_or(cell.to_owned(), |name| name.trim_start_matches("e:").to_owned()),
    };
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    reader.records().map(|row| row.unwrap().iter().map(cell).collect::<Vec<_>>().join(" ")).collect()
}

fn triples(nquads: &str) -> Vec<String> {
    let events = bdpl::parse_events(EventFormat::NQuads, "none", nquads).unwrap();
    let [event] = &events[..] else { return vec![format!("{} derived events", events.len())] };
    let show = |term: &Term| match (term.kind(), term.datatype()) {
        _ if term.text() == format!("{}#event", event.id().text()) => ":e".to_owned(),
        (Kind::DateTime, _) => offset(Time::from_term(term).unwrap()),
        (Kind::Blank, _) => "[]".to_owned(),
        (Kind::Iri, _) => shorten(term.text()).unwrap_or_else(|| term.to_string()),
        (Kind::String | Kind::LangString, _) | (_, None) => term.to_string(),
        (_, Some(datatype)) => format!("{:?}^^{}", term.text(), shorten(datatype.text()).unwrap()),
    };
    event.triples().iter().map(|triple| triple.terms().map(show).join(" ")).collect()
}

fn offset(time: Time) -> String {
    format!("{}s", (time.0 - START.0) as f64 / 1e9)
}

fn shorten(iri: &str) -> Option<String> {
    PREFIXES.iter().find_map(|(name, start)| Some(format!("{name}:{}", iri.strip_prefix(start)?)))
}
