//! `bdpl run`, `check` and `explain` as a user meets them: formats, pipes, exit codes and bad files.

mod support;

use std::io::{BufRead, BufReader, Write};
use std::process::Stdio;

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use support::{Folder, gzip, timeline, with_prefixes};

const ROWS: &str = "SELECT ?v { EVENT ?a { ?x :stream x:s ; x:v ?v } }";
const COPY: &str = "CONSTRUCT { :e :stream x:s2 ; x:v ?v } WHERE { EVENT ?a { ?x :stream x:s ; x:v ?v } }";

fn folder() -> Folder {
    let folder = Folder::new();
    folder.write("rows.bdpl", with_prefixes(ROWS)).write("copy.bdpl", with_prefixes(COPY));
    folder.write("in.trig", timeline("a1 1 x:v 'é, \"b\"\\n'\na2 2 x:v 2"));
    folder
}

fn numbered(count: usize) -> String {
    timeline(&(0..count).map(|number| format!("a{number} {number} x:v {number}\n")).collect::<String>())
}

#[test]
fn rows_keep_their_text_in_every_format() {
    let rows = |format: &str| folder().run(&format!("run rows.bdpl --events in.trig {format}")).output();
    assert_eq!(rows(""), "v\r\n\"é, \"\"b\"\"\n\"\r\n2\r\n");
    assert_eq!(rows("--format tsv"), "?v\n\"é, \\\"b\\\"\\n\"\n2\n");
    assert_eq!(rows("--format table"), "v\n--------\né, \"b\"\\n\n2\n");
    let json: serde_json::Value = serde_json::from_str(&rows("--format json")).unwrap();
    assert_eq!(json["results"]["bindings"][0]["v"]["value"], "é, \"b\"\n");
}

#[test]
fn derived_events_can_be_read_again_however_they_are_saved() {
    let folder = folder();
    folder.write("again.bdpl", with_prefixes(&ROWS.replace("x:s", "x:s2")));
    let expected = folder.run("run rows.bdpl --events in.trig").output();
    for format in ["trig", "nquads", "jsonld"] {
        let text = folder.run(&format!("run copy.bdpl --events in.trig --format {format}")).output();
        let utf16: Vec<u8> = format!("\u{FEFF}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        let windows = format!("\u{FEFF}{}", text.replace('\n', "\r\n")).into_bytes();
        for bytes in [gzip(text.as_bytes()), utf16, windows, text.into_bytes()] {
            assert_eq!(
                folder.write("saved", bytes).run("run again.bdpl --events saved").output(),
                expected,
                "{format}"
            );
        }
    }
}

#[test]
fn a_live_pipe_gets_each_result_before_the_next_event() {
    let trig = |number: u8| format!("<x:e{number}> {{ <x:e> <x:v> {number} }}\n");
    let nquads = |number: u8| format!("<x:e> <x:v> \"{number}\" <x:e{number}> .\n\n");
    let jsonld = |number: u8| format!("{{\"@context\": {{}}, \"x:v\": {number}}}\n");
    let json = |number: u8| format!("{{\"v\": {number}}}\n");
    let csv = |number: u8| format!("{}{number},0\n", if number == 1 { "v,w\n" } else { "" });
    for event in [&trig as &dyn Fn(u8) -> String, &nquads, &jsonld, &json, &csv] {
        let folder = Folder::new();
        folder.write("q.bdpl", "SELECT ?v { EVENT ?a { ?x <x:v> ?v } }");
        let mut command = folder.command("run q.bdpl --events - --vocab x:");
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let mut input = child.stdin.take().unwrap();
        let (sender, lines) = std::sync::mpsc::channel();
        let output = BufReader::new(child.stdout.take().unwrap());
        std::thread::spawn(move || output.lines().skip(1).try_for_each(|line| sender.send(line.unwrap())));
        for number in 1..=3 {
            input.write_all(event(number).as_bytes()).unwrap();
            assert_eq!(lines.recv_timeout(std::time::Duration::from_secs(60)), Ok(number.to_string()));
        }
        drop(input);
        assert!(child.wait().unwrap().success());
    }
}

#[test]
fn a_closed_pipe_ends_the_run_quietly() {
    let folder = folder();
    let mut command = folder.write("many.trig", numbered(5000)).command("run copy.bdpl --events many.trig");
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    drop(child.stdout.take());
    let ended = child.wait_with_output().unwrap();
    assert_eq!((ended.status.code(), ended.stderr), (Some(0), Vec::new()));
}

#[test]
fn the_results_do_not_depend_on_the_threads() {
    let folder = folder();
    folder.write("one.trig", numbered(3000)).write("two.trig.gz", gzip(numbered(2000).as_bytes()));
    let run = |threads: u8| {
        folder.run(&format!("run copy.bdpl --events one.trig two.trig.gz --threads {threads}")).output()
    };
    assert_eq!(run(1).matches("x:v").count(), 5000);
    assert_eq!(run(1), run(4));
}

#[test]
fn stats_are_one_json_object() {
    let folder = Folder::new();
    let query = "SELECT ?a { EVENT ?a { ?x a x:A } SEQ NOT EVENT ?b { ?y a x:B } FOR 'PT5S' }";
    folder
        .write("q.bdpl", with_prefixes(query))
        .write("in.trig", timeline("a1 1 a x:A\na2 20 a x:A\na3 2 a x:A"));
    let ran = folder.run("run q.bdpl --events in.trig --stats");
    let stats: serde_json::Value = serde_json::from_str(ran.err.lines().last().unwrap()).unwrap();
    let names = ["events", "results", "out_of_order", "late", "pending", "peak_waiting", "live_events"];
    assert_eq!(names.map(|name| stats[name].as_u64().unwrap()), [3, 2, 1, 0, 1, 2, 1]);
    assert!(stats["seconds"].is_f64());
}

#[test]
fn a_bad_file_is_located_and_the_results_before_it_stand() {
    let folder = folder();
    let whole = numbered(3);
    let ran = folder.write("cut.trig", &whole[..whole.len() - 9]).run("run rows.bdpl --events cut.trig");
    ran.assert_says(1, "cut.trig:3:");
    ran.assert_says(1, "is it cut short?");
    assert_eq!(ran.out, "v\r\n0\r\n1\r\n");

    let packed = gzip(numbered(300).as_bytes());
    let deep_xml = format!("a1 1 x:v '{}{}'", "<a>".repeat(50_000), "</a>".repeat(50_000));
    folder.write("xml.bdpl", with_prefixes(&ROWS.replace("SELECT ?v", "SELECT (XPATH(?v, '/a') AS ?text)")));
    assert_eq!(
        folder
            .write("xml.trig", timeline(&deep_xml))
            .run("run xml.bdpl --events xml.trig")
            .output()
            .lines()
            .count(),
        2
    );
    for (name, bytes, code, message) in [
        ("cut.trig.gz", &packed[..packed.len() / 2], 1, "cut.trig.gz: the gzip data ends too early"),
        ("time.trig", whole.replace("01-01T00:00:01", "13-01T00:00:01").as_bytes(), 1, "time.trig:2:"),
        ("empty.trig", b"", 0, "empty.trig: the input is empty"),
        ("binary.nq", b"\x00\xFF\xFE\x01", 1, "binary.nq:1:2: this byte is not UTF-8"),
    ] {
        folder.write(name, bytes).run(&format!("run rows.bdpl --events {name}")).assert_says(code, message);
    }
    folder.run("run rows.bdpl --events missing.trig").assert_says(1, "missing.trig: cannot read it");
    folder
        .write("bad.ttl", "<x:a> <x:b> .")
        .run("run rows.bdpl --events in.trig --data bad.ttl")
        .assert_says(1, "bad.ttl:1:13");
}

#[test]
fn a_bad_query_is_refused_with_its_line_and_a_caret() {
    let folder = Folder::new();
    let ran = folder.write("q.bdpl", "SELECT * {\n  EVENT ?a { ?x a } }").run("check q.bdpl");
    ran.assert_says(1, "q.bdpl:2:19: expected a variable");
    ran.assert_says(1, "\n  2 |   EVENT ?a { ?x a } }\n    |                   ^\n");
    let deep = format!("SELECT * {{ {} EVENT ?a {{ }} {} }}", "{".repeat(10_000), "}".repeat(10_000));
    folder.write("q.bdpl", deep).run("check q.bdpl").assert_says(1, "nested more than 32 deep");
    folder.write("q.bdpl", "").run("check q.bdpl").assert_says(1, "the query is empty");
    folder
        .write("q.bdpl", b"# \xC3\xA9\nSELECT \xE9")
        .run("check q.bdpl")
        .assert_says(1, "q.bdpl:2:8: this byte is not UTF-8");
}

#[test]
fn wrong_usage_has_exit_code_2() {
    let folder = folder();
    folder.write("more.bdpl", with_prefixes(ROWS));
    for (arguments, message) in [
        ("run rows.bdpl", "--events"),
        ("run rows.bdpl --events - -", "given twice"),
        ("run rows.bdpl --events in.trig --format trig", "a SELECT gives rows"),
        ("run rows.bdpl more.bdpl --events in.trig", "--only and one of rows, more"),
        ("run rows.bdpl --events in.trig --only other", "expected one of rows"),
        ("run rows.bdpl --events in.trig --until soon", "or `forever`"),
        ("run rows.bdpl --events in.trig --limit state=big", "a whole number"),
    ] {
        folder.run(arguments).assert_says(2, message);
    }
}

#[test]
fn a_folder_gives_all_its_queries() {
    let folder = folder();
    folder
        .write("all/b.eprq", with_prefixes(COPY))
        .write("all/a.bdpl", with_prefixes(ROWS))
        .write("all/notes.txt", "");
    assert_eq!(folder.run("check all").output(), "a: ok\nb: ok\n");
    assert_eq!(
        folder.run("run all --events in.trig --only b --format nquads").output().matches("/v>").count(),
        2
    );
}

#[test]
fn the_longest_chains_that_the_limits_allow_run() {
    let folder = folder();
    let alternatives = (0..990).map(|number| format!("?v = {number}")).collect::<Vec<_>>().join(" || ");
    let unions = vec!["{ ?s x:none ?o }"; 250].join(" UNION ");
    let steps = vec!["EVENT x:step { ?x x:v ?v }"; 990].join(" AND ");
    for body in [
        format!("EVENT ?a {{ ?x x:v ?v FILTER ({alternatives}) }}"),
        format!("EVENT ?a {{ ?x x:v ?v }} . FILTER ({alternatives}) OPTIONAL {{ ?v ?p ?o }}"),
        format!("EVENT ?a {{ ?x x:v ?v FILTER (?v = 2) }} . {unions} UNION {{ }}"),
        format!("{steps} FILTER (?v = 2)"),
    ] {
        folder.write("long.bdpl", with_prefixes(&format!("SELECT ?v {{ {body} }}")));
        assert_eq!(folder.run("run long.bdpl --events in.trig").output(), "v\r\n2\r\n");
    }
}

#[test]
fn inspect_shows_a_table_and_gives_a_query_that_matches_it() {
    let folder = Folder::new();
    folder.write(
        "my-roads.csv",
        "Time;Speed (km/h);Straße\r\n01.02.2024 10:00;51,5;König\r\n01.02.2024 09:00;;Ring\r\n",
    );
    let shown = folder.run("inspect my-roads.csv --type Reading");
    assert_eq!(shown.code, Some(0), "{}", shown.err);
    for words in [
        "2 events from 2024-02-01T09:00:00Z to 2024-02-01T10:00:00Z, 1 out of order",
        "x:Reading  2",
        "xsd:decimal",
    ] {
        assert!(shown.out.contains(words), "{}", shown.out);
    }
    folder.write("q.bdpl", folder.run("inspect my-roads.csv --type Reading --query").output());
    let rows = folder.run("run q.bdpl --events my-roads.csv --type Reading --format jsonl").output();
    assert!(rows.lines().count() == 2 && rows.contains(r#""Speed__km_h_":51.5,"Straße":"König"}"#), "{rows}");
}

const TOWNS: &str = "SELECT ?obec { EVENT ?a { ?x x:obec ?obec } }";
const CZECH: &[u8] = b"time;obec\r\n2024-01-01;Brno\r\n2024-01-02;T\xF8eb\xED\xE8\r\n2024-01-03;Most\r\n";

#[test]
fn a_czech_export_is_refused_until_its_encoding_is_given() {
    let folder = folder();
    folder.write("towns.bdpl", with_prefixes(TOWNS)).write("in.csv", CZECH).write("in.csv.gz", gzip(CZECH));
    folder.write(
        "static.bdpl",
        with_prefixes("SELECT ?obec { EVENT ?a { ?x x:v 2 } . ?row x:obec ?obec } ORDER BY ?obec"),
    );
    folder.write("ascii.trig", timeline("a2 2 x:v 2"));
    for arguments in [
        "run towns.bdpl --events in.csv",
        "run towns.bdpl --events in.csv.gz",
        "run static.bdpl --events ascii.trig --data in.csv",
    ] {
        let refused = folder.run(arguments);
        refused.assert_says(
            1,
            ":3:13: this byte is not UTF-8: name the text's encoding, as in --encoding windows-1250",
        );
        let output = folder.run(&format!("{arguments} --encoding windows-1250")).output();
        let mut towns: Vec<&str> = output.lines().skip(1).collect();
        towns.sort_unstable();
        assert_eq!(towns, ["Brno", "Most", "Třebíč"]);
    }
}

#[test]
fn bytes_that_do_not_fit_are_skipped_with_their_row_but_not_in_a_header() {
    let folder = Folder::new();
    folder.write("towns.bdpl", with_prefixes(TOWNS)).write("in.csv", CZECH);
    folder.write("in.jsonl", b"{\"obec\": \"Brno\"}\n{\"obec\": \"T\xF8eb\"}\n{\"obec\": \"Most\"}\n");
    for name in ["in.csv", "in.jsonl"] {
        let ran = folder.run(&format!("run towns.bdpl --events {name} --on-error skip"));
        ran.assert_says(0, "as in --encoding windows-1250");
        ran.assert_says(0, "1 bad row or event was skipped");
        assert_eq!(ran.out, "obec\r\nBrno\r\nMost\r\n");
    }
    folder.write("header.csv", b"\xE8as;obec\n1;Brno\n");
    folder.run("run towns.bdpl --events header.csv --on-error skip").assert_says(1, "error: header.csv:1:1");
}

#[test]
fn a_bad_byte_deep_in_a_large_file_is_placed_by_its_line() {
    let folder = Folder::new();
    // The rows' odd length makes some of their characters straddle the chunks that are read.
    let rows = "2024-01-01,Žďár🚂\n".repeat(30_000);
    folder.write("towns.bdpl", with_prefixes(TOWNS));
    folder.write("in.csv", [b"time,obec\n", rows.as_bytes(), b"2024-01-02,T\xF8eb\n"].concat());
    for threads in [1, 2] {
        let ran = folder.run(&format!("run towns.bdpl --events in.csv --threads {threads}"));
        ran.assert_says(1, "in.csv:30002:13: this byte is not UTF-8");
        assert!(ran.out == format!("obec\r\n{}", "Žďár🚂\r\n".repeat(30_000)));
    }
}

#[test]
fn utf16_with_no_mark_needs_the_encoding_that_its_error_names() {
    let folder = Folder::new();
    let utf16 = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    folder.write("towns.bdpl", utf16(&format!("\u{FEFF}{}", with_prefixes(TOWNS))));
    folder.write("in.csv", utf16("time,obec\n2024-01-01,Třebíč\n"));
    let run = "run towns.bdpl --events in.csv";
    folder.run(run).assert_says(
        1,
        "UTF-16 with no byte order mark: name the text's encoding, as in --encoding utf-16le",
    );
    assert_eq!(folder.run(&format!("{run} --encoding utf-16le")).output(), "obec\r\nTřebíč\r\n");
    for (name, text) in
        [("in.json", r#"[{"obec": "Brno"}]"#), ("in.trig", "PREFIX x: <x:> x:a { x:a x:v 1 }")]
    {
        folder.write(name, utf16(text));
        folder.run(&format!("run towns.bdpl --events {name}")).assert_says(1, "--encoding utf-16le");
    }
    folder.write("towns.bdpl", utf16(&with_prefixes(TOWNS)));
    folder.run("check towns.bdpl").assert_says(1, "no byte order mark: convert the text to UTF-8");
}

#[test]
fn tables_join_a_row_is_traced_by_its_line_and_bad_ones_are_counted() {
    let folder = Folder::new();
    folder
        .write("t.csv", "time,road,speed\n2024-01-01,1,30\nsoon,1,0\n2024-01-03,2,40\n")
        .write("roads.tsv", "id\tname\n1\t=Ring\n");
    folder.write("q.bdpl", support::with_prefixes("SELECT ?name ?v { EVENT ?a { ?x :stream s:t\\#stream ; x:road ?id ; x:speed ?v } [] x:id ?id ; x:name ?name }"));
    let run = |more: &str| folder.run(&format!("run q.bdpl --events t.csv --data roads.tsv {more}"));
    run("").assert_says(1, "t.csv:3:1: the time `soon`");
    let ran = run("--on-error skip --stats --trace t.csv:4");
    for words in
        ["t.csv: 1 bad row or event was skipped", "\"skipped\":1", "the static data has 1, and not 2"].iter()
    {
        ran.assert_says(0, words);
    }
    assert_eq!(ran.out, "name,v\r\n'=Ring,30\r\n");
    assert_eq!(run("--on-error skip --format csv-exact").out, "name,v\r\n=Ring,30\r\n");
    run("--map *.json=q.bdpl").assert_says(2, "no file fits");
    run("--time-zone Nowhere").assert_says(2, "Europe/Copenhagen");
}

#[test]
fn each_command_has_examples_and_completes() {
    let folder = Folder::new();
    let help = folder.run("--help").output();
    let script = folder.run("completions bash").output();
    let commands =
        help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    let names = Vec::from_iter(
        commands
            .filter(|line| !line.starts_with("   "))
            .filter_map(|line| line.split_whitespace().next())
            .filter(|name| *name != "help"),
    );
    assert!(names.len() > 15);
    for name in names {
        assert!(
            folder.run(&format!("{name} --help")).output().contains("Examples:") && script.contains(name),
            "{name}"
        );
    }
    let complete = format!(
        "{script}\nCOMP_WORDS=(bdpl run --time-z); COMP_CWORD=2; _bdpl bdpl --time-z run; echo $COMPREPLY"
    );
    let completed = std::process::Command::new("bash")
        .arg(folder.write("complete.sh", complete).path().join("complete.sh"))
        .output()
        .unwrap();
    assert_eq!(completed.stdout, b"--time-zone\n");
}

#[test]
fn many_queries_give_the_same_output_on_any_number_of_threads() {
    const FORMS: [&str; 8] = [
        "WHERE { WINDOW { A SEQ B } ('PT9S', sliding) } POLICY all",
        "WHERE { A SEQ NOT B FOR 'PT_S' }",
        "WHERE { { A SEQ NOT B FOR 'PT_S' } SEQ NOT C FOR 'PT1S' }",
        "WHERE { A SEQ B+ FOR 'PT_S' }",
        "WHERE { CONSECUTIVE { A B+ } } AFTER MATCH RESET",
        "WHERE { A } LATENESS 'PT_S'",
        "WHERE { SELECT (SUM(?v) AS ?w) { WINDOW { A } ('PT_0S', tumbling) } }",
        "WHERE { SELECT (MAX(?v) AS ?w) { WINDOW { A } ('PT_S', session) } GROUP by ?k }",
    ];
    let folder = Folder::new();
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    for number in 0..128 {
        let mut block = |name: &str, value: &str| {
            let stream = ["s", "t"].choose(&mut random).unwrap();
            format!(
                " EVENT ?{name} {{ ?{name}x :stream x:{stream} ; x:k ?k ; x:sort {} ; x:v ?{value} }}",
                random.random_range(0..12)
            )
        };
        let blocks =
            [(" A ", block("a", "v") + " "), (" B", block("b", "u")), (" C ", block("c", "z") + " ")];
        let text = blocks
            .iter()
            .fold(FORMS[number % 8].to_owned(), |text, (letter, block)| text.replace(letter, block));
        let text = format!(
            "CONSTRUCT {{ :e x:v ?v ; x:w ?w }} {}",
            text.replace('_', &random.random_range(1..6).to_string())
        );
        folder.write(&format!("q/{number}.bdpl"), with_prefixes(&text));
    }
    let line = |n: u32| {
        let second = n / 3 + random.random_range(0..3);
        let key = random.random_range(0..2);
        let sort = random.random_range(0..12);
        let stream = ["s", "t"].choose(&mut random).unwrap();
        format!(
            "a{n} {second} :stream x:{stream} ; x:k {key} ; x:sort {sort} ; x:v {n} ; x:pad '{}'\n",
            "} ".repeat(900)
        )
    };
    let events = timeline(&String::from_iter((0..2500).map(line)));
    folder.write("in.trig", &events).write("cut.trig", &events[..events.len() / 2]);
    for options in ["in.trig", "in.trig --until forever", "cut.trig"] {
        let [one, others @ ..] =
            [1, 2, 4].map(|threads| folder.run(&format!("run q --threads {threads} --events {options}")));
        assert!(one.out.matches(":eventPattern").count() > 2000, "{}", one.err);
        assert!(others.iter().all(|other| *other == one), "{options}");
    }
}
