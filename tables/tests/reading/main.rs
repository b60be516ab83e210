//! Files as people save them. In what is expected, an event is its time and then its other values, with `|` between events.

mod advice;
mod binary;
mod columns;
mod json;
mod layouts;
mod rdf;
mod times;

use std::collections::HashSet;

use bdpl_event::{Event, Kind, ReadOptions, Term, local_name, vocab};
use bdpl_tables::{Findings, InputFormat, Mapping, Numbering, OutputFormat, Reader, Writer};
use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IteratorRandom;
use rand::{RngExt, SeedableRng};

struct Read {
    events: Vec<Event>,
    /// Its warnings, what was skipped, and its error.
    said: Vec<String>,
    findings: Findings,
}

/// `settings` are JSON. The text comes in pieces of this size.
fn read_in(size: usize, extension: &str, settings: &str, text: &str) -> Read {
    read_with(reader(extension, settings), size, text)
}

fn reader(extension: &str, settings: &str) -> Reader {
    let mapping: Mapping = serde_json::from_str(&format!("{{{settings}}}")).unwrap();
    let rules = mapping.compile("map", Default::default()).unwrap();
    Reader::new(InputFormat::named(extension), rules, ReadOptions::new("f", vocab::stream("s")))
}

fn read_with(mut reader: Reader, size: usize, text: &str) -> Read {
    let outcome =
        text.as_bytes().chunks(size).try_for_each(|piece| reader.feed(piece)).and_then(|()| reader.finish());
    let all = reader.take_warnings().into_iter().chain(reader.take_skipped().causes).chain(outcome.err());
    Read {
        said: all.map(|said| format!("{}: {}", said.place.line, said.message)).collect(),
        events: reader.take_events(),
        findings: reader.findings(),
    }
}

#[track_caller]
fn read(extension: &str, settings: &str, text: &str) -> Read {
    let whole = read_in(usize::MAX, extension, settings, text);
    let bytewise = read_in(1, extension, settings, text);
    assert_eq!((&whole.events, &whole.said), (&bytewise.events, &bytewise.said), "{text}");
    whole
}

impl Read {
    fn shown(&self) -> String {
        let value = |term: &Term| match term.kind() {
            Kind::String => format!("'{}'", term.text()),
            Kind::Blank => "[]".to_owned(),
            Kind::Iri => format!("<{}>", local_name(term)),
            _ => term.text().to_owned(),
        };
        let event = |event: &Event| {
            let own = event.triples().iter().filter(|triple| {
                let name = local_name(&triple.predicate);
                !["stream", "endTime", "time", "date"].contains(&name)
                    && !name.starts_with('_')
                    && !name.ends_with("_list")
            });
            let values: String = own
                .map(|triple| format!(" {}={}", local_name(&triple.predicate), value(&triple.object)))
                .collect();
            format!("{}{values}", event.time().to_string().trim_start_matches("2024-").trim_end_matches('Z'))
        };
        self.events.iter().map(event).collect::<Vec<_>>().join("|")
    }

    fn times(&self) -> String {
        let time = |event: &Event| {
            event.time().to_string().trim_start_matches("2024-").trim_end_matches('Z').to_owned()
        };
        Vec::from_iter(self.events.iter().map(time)).join("|")
    }

    /// The events as JSON Lines, without their ids, times and streams.
    fn flat(&self) -> String {
        let text = Writer::new(OutputFormat::JsonLines, []).document(self.events.iter());
        let rest =
            |line: &str| format!("{{{}", line.split_once("#stream\"").unwrap().1.trim_start_matches(','));
        Vec::from_iter(String::from_utf8(text).unwrap().lines().map(rest)).join("|")
    }

    #[track_caller]
    fn assert_times(&self, times: &str, said: &[&str]) {
        self.check(self.times(), times, said);
    }

    #[track_caller]
    fn assert(&self, shown: &str, said: &[&str]) {
        self.check(self.shown(), shown, said);
    }

    #[track_caller]
    fn check(&self, found: String, shown: &str, said: &[&str]) {
        let fits = self.said.len() == said.len()
            && self.said.iter().zip(said).all(|(found, wanted)| found.contains(wanted));
        assert!(found == shown && fits, "found {found}\nwanted {shown}\n{:#?}", self.said);
    }
}

const CLEAN: &str =
    "time,id,v,ok\n2024-03-01T12:00:00,007,1234.5,true\n2024-03-14 13:00,\"a, \"\"ø\"\"\",-3,\n";
const EVENTS: &str = "03-01T12:00:00 id='007' v=1234.5 ok=true|03-14T13:00:00 id='a, \"ø\"' v=-3";

#[test]
fn the_ways_to_save_a_table_give_the_same_events() {
    let with_semicolons =
        "time;id;v;ok\n2024-03-01T12:00:00;007;1.234,5;TRUE\n2024-03-14 13:00;\"a, \"\"ø\"\"\";−3;\n";
    let same = [
        CLEAN.replace('\n', "\r\n"),
        CLEAN.replace('\n', "\r"),
        CLEAN.replace('\n', ",\n \n,,,\n"),
        CLEAN.trim_end().to_owned(),
        format!("# a note\n{CLEAN}"),
        CLEAN.replace("time,id,", " time , id,").replace("00,", "00 , "),
        CLEAN.replace("1234.5", "\"1,234.5\""),
        CLEAN.replace("true\n", "true\ntime,id,v,ok\n"),
        with_semicolons.to_owned(),
        with_semicolons.replace("1.234", "1\u{A0}234"),
        with_semicolons.replace(';', "\t"),
        format!("sep=|\n{}", with_semicolons.replace(';', "|")),
    ];
    let clean = read("csv", "", CLEAN);
    clean.assert(EVENTS, &[]);
    for (text, extension) in same.iter().flat_map(|text| [(text, "csv"), (text, "")]) {
        let found = read(extension, "", text);
        assert_eq!((&found.events, &found.said), (&clean.events, &Vec::new()), "{text}");
    }
    for above in ["Readings\n\n", "Readings,,,\n,,,\n", "Exported,2024-04-01\nDate,today\n", "When,What,,\n"]
    {
        read("csv", "", &format!("{above}{CLEAN}")).assert(EVENTS, &["is taken as the header"]);
    }
    read("csv", r#""header_line": 2"#, &format!("a,b,c,d\n{CLEAN}")).assert(EVENTS, &[]);
    let bare = CLEAN.split_once('\n').unwrap().1;
    read("csv", "", bare).assert("", &["--columns"]);
    read("csv", r#""columns": ["time", "id", "v", "ok"]"#, bare).assert(EVENTS, &[]);
}

#[test]
fn any_name_makes_a_property() {
    let found = read("csv", "", "time,Speed (km/h),,n,n,e\u{301}\n2024-01-01,1,2,3,4,e\u{301}\n");
    found.assert("01-01T00:00:00 Speed%20%28km%2Fh%29=1 column3=2 n=3 n_2=4 é='é'", &["`n_2`"]);
    read("csv", r#""type": "{kind}""#, "time,kind\n2024-01-01,Log in\n")
        .assert("01-01T00:00:00 type=<Log%20in> kind='Log in'", &[]);
}

#[test]
fn a_number_that_could_be_two_is_told_by_the_others_or_refused() {
    let values = |settings, separator, cells: &[&str]| {
        let rows: String = cells.iter().map(|cell| format!("2024-01-01{separator}\"{cell}\"\n")).collect();
        let found = read("csv", settings, &format!("time{separator}v\n{rows}"));
        (found.shown().replace("01-01T00:00:00 v=", ""), found.said.concat())
    };
    for (settings, separator, cells, shown, said) in [
        ("", ',', &["1.234", "1e3", "+5", ".5"][..], "1.234|1e3|+5|.5", ""),
        ("", ',', &["1,234", "2.5"], "1234|2.5", ""),
        ("", ',', &["1,234"], "", "may be 1.234 or 1234: give --decimal"),
        ("", ',', &["12,5"], "12.5", "is read as 12.5"),
        ("", ';', &["1,234"], "1.234", ""),
        ("", ';', &["1.234", "2,5"], "1234|2.5", ""),
        ("", ';', &["1.234", "2.5"], "1.234|2.5", ""),
        ("", ';', &["1.234"], "", "--decimal"),
        (r#""decimal": "comma""#, ';', &["1.234"], "1234", ""),
        (r#""decimal": "point""#, ';', &["1.234", "1,2"], "1.234|'1,2'", "stays text"),
        ("", ';', &["192.168.100.200", "01.02"], "'192.168.100.200'|'01.02'", ""),
        ("", ',', &["5", "<3.25"], "5|'<3.25'", "`<3.25` is none"),
    ] {
        let found = values(settings, separator, cells);
        assert!(
            found.0 == shown && found.1.contains(said) && found.1.is_empty() == said.is_empty(),
            "{cells:?}: {found:?}"
        );
    }
}

#[test]
fn times_are_read_in_their_usual_spellings() {
    for text in [
        "2024-01-31T13:05:00Z",
        "2024-01-31 13:05",
        "2024-01-31T14:05:00.000+0100",
        "2024-01-31 08:05:00 -05",
        "2024-01-31 13:05:00,0 UTC",
        "2024/01/31 13:05",
        "31.01.2024 13.05.00",
        "31/01/2024 13:05",
        "1/31/2024 1:05 PM",
        "31 Jan 2024 13:05",
        "January 31, 2024 1:05:00 pm",
        "Wed, 31 Jan 2024 13:05:00 GMT",
        "31/Jan/2024:13:05:00 +0000",
        "20240131T130500Z",
        "20240131130500",
        "1706706300",
        "1706706300.0",
        "1706706300000",
        "1706706300000000",
        "1706706300000000000",
    ] {
        read("csv", "", &format!("time,v\n\"{text}\",1\n")).assert("01-31T13:05:00 v=1", &[]);
    }
    for (settings, text) in [
        (r#""time_format": "%y%m%d %H%M""#, "240131 1305"),
        (r#""time_format": "%d/%m/%Y""#, "31/01/2024 13:05"),
        (r#""time_format": "excel""#, "45322.54513889"),
        (r#""time_zone": "Asia/Kolkata""#, "2024-01-31 18:35"),
        (r#""time_zone": "-05:00""#, "2024-01-31 08:05"),
        (r#""time_zone": "Asia/Tokyo""#, "2024-01-31T13:05:00Z"),
    ] {
        read("csv", settings, &format!("time,v\n{text},1\n")).assert("01-31T13:05:00 v=1", &[]);
    }
    read("csv", "", "date,time\n31.01.2024,13:05\n31.01.2024,24:00:00\n")
        .assert("01-31T13:05:00|02-01T00:00:00", &[]);
    read("csv", r#""time_columns": ["none", "b", "a"]"#, "a,b\n2024-01-01,2024-01-02\n")
        .assert("01-02T00:00:00 a='2024-01-01' b='2024-01-02'", &[]);
}

#[test]
fn a_time_that_could_be_two_is_told_by_the_others_or_refused() {
    read("csv", "", "time,v\n01/02/2024,1\n13/02/2024,2\n")
        .assert("02-01T00:00:00 v=1|02-13T00:00:00 v=2", &[]);
    read("csv", "", "time,v\n01/02/2024,1\n01/13/2024,2\n")
        .assert("01-02T00:00:00 v=1|01-13T00:00:00 v=2", &[]);
    read("csv", "", "time,v\n13/02/2024,1\n02/14/2024,2\n")
        .assert("02-13T00:00:00 v=1", &["3: the time `02/14/2024` in `time` has the day and"]);
    for text in
        ["01/02/2024", "01/02/03", "45322.5", "202401311305", "2024-01-31 13:05 CST", "13:05", "2024-02-30"]
    {
        read("csv", "", &format!("time,v\n{text},1\n")).assert("", &["--time-format"]);
    }
    let zone = r#""time_zone": "Europe/Berlin""#;
    let autumn = read("csv", zone, "time\n2024-10-27 02:30\n2024-10-27 02:10\n2024-10-27 02:40\n");
    autumn.assert("10-27T00:30:00|10-27T01:10:00|10-27T01:40:00", &["comes twice"]);
    read("csv", zone, "time\n2024-03-31 02:30\n").assert("", &["does not exist"]);
    read("csv", r#""time_column": "millis""#, "millis\n0\n1500\n")
        .assert("1970-01-01T00:00:00 millis=0|1970-01-01T00:00:01.5 millis=1500", &[]);
}

#[test]
fn a_bad_row_stops_the_reading_or_is_skipped_and_changes_no_other_id() {
    let good = read("csv", "", "time,v\n2024-01-01,1\n2024-01-02,2\n2024-01-03,\"3\"\n");
    for (bad, cause) in [
        ("2024-01-02,2,2", "3: this row has 3 cells, and the header has 2"),
        ("2024-01-02", "3: this row has 1 cell,"),
        (",2", "3: this row has no time in `time`"),
        ("Total,2", "3: the time `Total`"),
        ("2024-01-02,\"2", "3: this quote is not closed"),
    ] {
        let text = format!("time,v\n2024-01-01,1\n{bad}\n2024-01-03,\"3\"\n");
        read("csv", "", &text).assert("01-01T00:00:00 v=1", &[cause]);
        let skipping = read("csv", r#""on_error": "skip""#, &text);
        skipping.assert("01-01T00:00:00 v=1|01-03T00:00:00 v=3", &[cause]);
        assert_eq!(skipping.events[1], good.events[2]);
    }
    let twice = read("csv", "", "time,v\n2024-01-01,1\n2024-01-01,1\n");
    assert_ne!(twice.events[0].id(), twice.events[1].id());
}

#[test]
fn json_comes_as_lines_an_array_or_an_apis_answer() {
    let one = r#"{"time": "2024-01-01", "v": 1.50, "at": {"x": 1e3}, "tags": ["a", "b"], "no": null}"#;
    let two = r#"{"v": "7", "time": 1704153600}"#;
    let shown = "01-01T00:00:00 v=1.50 at=[] x=1e3 tags='a' tags='b'|01-02T00:00:00 v='7'";
    let lines = read("jsonl", "", &format!("{one}\r\n\n{two}"));
    lines.assert(shown, &[]);
    for text in [
        format!("[\n{one},\n{two},\n]"),
        format!("{one}{two}").replace(", ", ",\n  "),
        format!(r#"{{"data": {{"items": [{one}, {two}]}}}}"#),
    ] {
        for found in [read("json", "", &text), read("", "", &text)] {
            found.assert(shown, &[]);
            assert_eq!(found.events[1], lines.events[1]);
        }
    }
    read("json", r#""time_column": "meta.at""#, r#"{"meta": {"at": "2024-01-01"}}"#)
        .assert("01-01T00:00:00 meta=[] at='2024-01-01'", &[]);
    read("json", "", r#"{"@id": "x:1", "x:v": 1}"#).assert("1970-01-01T00:00:00 v=1", &["no :endTime"]);
    for bad in [
        r#"{"time": "2024-01-01", "v": NaN}"#,
        r#"{"time": "2024-01-01", "v":"#,
        r#"{"time": "20"#,
        r#"{"v": 1}"#,
        "// note",
    ] {
        let text = format!("{one}\n{bad}\n{two}\n");
        read("jsonl", "", &text).assert(shown.split('|').next().unwrap(), &["2: "]);
        read("jsonl", r#""on_error": "skip""#, &text).assert(shown, &["2: "]);
    }
    read("json", "", &format!("[{one}, {two}")).assert(shown, &["cut short"]);
}

#[test]
fn nothing_in_an_odd_shape_is_dropped_in_silence() {
    let batch = r#"{"device": "d1", "v": 0, "readings": [{"time": "2024-01-01", "v": 1}]}"#;
    read("json", "", batch).assert("01-01T00:00:00 v=1 v_2=0 device='d1'", &[]);
    assert!(
        read("json", "", &batch.replace("\"v\": 0", "\"timestamp\": \"2024-01-02\"")).said[0]
            .contains("--rows readings")
    );
    read("json", "", r#"{"time": "2024-01-01", "at": {"@id": 1}}"#)
        .assert("01-01T00:00:00 at=[] %40id=1", &[]);
    read("csv", "", "word,meaning\nhus,house\ndato,date\n").assert(
        "1970-01-01T00:00:00 word='hus' meaning='house'|1970-01-01T00:00:00 word='dato' meaning='date'",
        &["--time-column"],
    );
    read("", "", "# logger\nBase station,time\n1,2024-01-01\n")
        .assert("01-01T00:00:00 Base%20station=1", &[]);
    read("csv", "", "time,v2024-01-01,a").assert("", &["no row"]);
    read("csv", r#""time_zone": "Europe/Berlin""#, "time\n2024-10-27 02:00\n2024-10-27 02:00\n")
        .assert("10-27T00:00:00|10-27T01:00:00", &["twice"]);

    let map = |text: &str| {
        format!(
            "\"time_zone\": \"+01:00\", \"map\": \"CONSTRUCT {{ ?s <{}endTime> ?t ; <x:v> ?v }} {{ {text} }}\"",
            vocab::TYPES
        )
    };
    let cast = map("BIND (IRI(CONCAT('x:', ?v)) AS ?s) BIND (xsd:dateTime(?time) AS ?t)");
    let rows = "time,v\n2024-01-01T10:00:00,1\n2024-01-01 11:00,2\n2024-01-01 12:00,a b\n";
    read("csv", &cast, rows).assert(
        "01-01T09:00:00 v='1'|01-01T10:00:00 v='2'",
        &["4: `v` has numbers", "4: this row is left out"],
    );
    read("csv", &cast.replace("?time", "?at"), &rows.replace("time,", "at,"))
        .assert("01-01T09:00:00 v='1'", &["3: the map's :endTime has no value"]);
    for settings in [map("BIND (1 + ?v AS ?v)"), r#""time_format": "%F %Z""#.to_owned()] {
        assert!(
            serde_json::from_str::<Mapping>(&format!("{{{settings}}}"))
                .unwrap()
                .compile("", Default::default())
                .is_err()
        );
    }
}

#[test]
fn a_bad_event_in_rdf_is_skipped_whole() {
    let time = format!("<{}endTime> \"2024-01-01T00:00:00Z\"", vocab::TYPES);
    let trig = |middle: &str| {
        format!(
            "PREFIX x: <x:>\nx:1 {{ x:1 {time} ; x:v 1 }}\nx:2 {{ x:2 x:w 0 ; {middle} ; x:u 0 }}\nx:3 {{ x:3 {time} ; x:v 3 }}\n"
        )
    };
    let quads = |middle: &str| {
        format!(
            "<x:1> {time} <x:1> .\n<x:1> <x:v> \"1\" <x:1> .\n<x:2> <x:w> \"0\" <x:2> .\n{middle}\n<x:2> <x:u> \"0\" <x:2> .\n<x:3> <x:v> \"3\" <x:3> .\n"
        )
    };
    for text in ["x:v ?", "y:v 2", "x:v \"2\n", &time.replace("2024-01-01T00:00:00Z", "soon")].map(trig) {
        read("trig", r#""on_error": "skip""#, &text)
            .assert("01-01T00:00:00 v=1|01-01T00:00:00 v=3", &["3: "]);
    }
    for open in ["'2", "<x:2"] {
        let text = trig("x:v @").replace("@ ; x:u 0", open);
        read("trig", r#""on_error": "skip""#, &text)
            .assert("01-01T00:00:00 v=1|01-01T00:00:00 v=3", &["3: "]);
    }
    for text in ["<x:2> <x:v> 2 <x:2> .", "rubbish", "<x:2> <x:v> \"2 <x:2> ."].map(quads) {
        read("nq", r#""on_error": "skip""#, &text)
            .assert("01-01T00:00:00 v='1'|01-01T00:00:00 v='3'", &["4: "]);
    }
}

#[test]
fn a_map_shapes_each_row() {
    let map =
        |text: &str| format!("\"map\": {:?}", format!("PREFIX : <{}> PREFIX x: <x:> {text}", vocab::TYPES));
    let own = map(
        "CONSTRUCT { :e a x:Reading ; x:by ?by ; x:twice ?twice ; x:row ?ROWNUM ; x:file ?FILENAME ; x:in [ x:unit ?the_unit ] } \
         WHERE { BIND (IRI(CONCAT('x:', ?id)) AS ?by) BIND (2 * ?v AS ?twice) FILTER (?id != '9') }",
    );
    let found = read("csv", &own, "time;id;v;the unit\n2024-01-01;9;1;m\n2024-01-02;12;1,5;m\n");
    let mut values = Vec::from_iter(found.shown().split(' ').map(str::to_owned));
    values.sort();
    assert_eq!(
        values.join(" "),
        "01-02T00:00:00 by=<12> file='f' in=[] row=2 twice=3 type=<Reading> unit='m'"
    );
    let timed = map(
        "CONSTRUCT { [] :endTime ?t ; x:v ?valeu } WHERE { BIND (xsd:dateTime(CONCAT(?day, 'T06:00:00Z')) AS ?t) }",
    );
    read("csv", &timed, "day,value\n2024-01-01,1\n").assert("01-01T06:00:00", &["did you mean ?value?"]);
    let nested = map(
        "CONSTRUCT { :e x:sku ?sku ; x:lat ?at_lat } WHERE { ?ROW <http://example.org/items>/<http://example.org/sku> ?sku FILTER (?sku > 1) }",
    );
    let text = r#"{"time": "2024-01-01", "at": {"lat": 5}, "items": [{"sku": 1}, {"sku": 2}]}"#;
    read("json", &nested, text).assert("01-01T00:00:00 sku=2 lat=5", &[]);
}

#[test]
fn events_go_out_flat_and_formulas_are_made_safe() {
    let text = r#"{"time": "2024-01-01", "id": 7, "a b": "=1+1", "n": -1.50, "at": {"x": [1, 2]}} {"time": "2024-01-02", "t": "a\n\"b\"", "ok": true}"#;
    let events = read("json", "", text).events;
    let written = |name| {
        let text =
            String::from_utf8(Writer::new(OutputFormat::named(name).unwrap(), []).document(events.iter()))
                .unwrap();
        events.iter().fold(text.replace(events[0].stream().text(), "S"), |text, event| {
            text.replace(event.id().text(), "ID")
        })
    };
    let csv = "eventId,endTime,stream,time,id,a b,n,at.x,t,ok\nID,2024-01-01T00:00:00Z,S,2024-01-01,7,=1+1,-1.50,1 2,,\n,2024-01-02T00:00:00Z,S,2024-01-02,ID,,,,\"a\n\"\"b\"\"\",true\n";
    assert_eq!(written("csv-exact"), csv);
    assert_eq!(written("csv"), csv.replace("=1", "'=1"));
    let first = r#"{"eventId":"ID","endTime":"2024-01-01T00:00:00Z","stream":"S","time":"2024-01-01","id":7,"a b":"=1+1","n":-1.50,"at":{"x":[1,2]}}"#;
    assert_eq!(written("jsonl").lines().next(), Some(first));
    assert_eq!(serde_json::from_str::<serde_json::Value>(&written("json")).unwrap()[1]["t"], "a\n\"b\"");
}

#[test]
fn no_damage_makes_a_reader_panic_or_depend_on_the_pieces() {
    let json =
        "[\n {\"time\": \"2024-01-01 10:00\", \"a\": {\"b\": [1, \"ø\"]}},\n {\"time\": 1704153600}\n]";
    let trig = "PREFIX x: <x:>\nx:1 { x:1 x:v 'a', [ x:w 1 ] }\nx:2 { x:2 x:v \"\"\"b\"\"\" }\n";
    for seed in 0..std::env::var("PROPERTY_CASES").map_or(1500, |cases| cases.parse().unwrap()) {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let (extension, whole) =
            [("csv", CLEAN), ("json", json), ("jsonl", json), ("trig", trig)][seed as usize % 4];
        let mut letters = Vec::from_iter(whole.chars());
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..letters.len());
            let new = "\"\n\r,;{}[]\\:0-ø ".chars().choose(&mut random).unwrap();
            if random.random_bool(0.5) { letters.insert(at, new) } else { _ = letters.remove(at) }
        }
        let text = String::from_iter(letters);
        let settings = if random.random_bool(0.5) { r#""on_error": "skip""# } else { "" };
        let [whole, pieces] =
            [usize::MAX, random.random_range(1..9)].map(|size| read_in(size, extension, settings, &text));
        assert_eq!(whole.events, pieces.events, "seed {seed}: {text}");
    }
}

#[test]
fn each_event_has_its_line_however_the_input_is_cut() {
    let long = format!("time,v\n{}", "2024-01-01,1\n\n".repeat(20_000));
    let cases = [
        ("csv", "title\r\ntime,v\r\n2024-01-01,\"a\r\nb\"\r\n\r\nsoon,1\r\n2024-01-02,2\r\n", vec![3, 7]),
        ("csv", "time,v\r2024-01-01,1\r\r2024-01-02,2\r", vec![2, 4]),
        ("csv", &long, (1..=20_000).map(|row| 2 * row).collect()),
        ("json", "[\n {\"v\": 1},\n {\n  \"v\": 2\n }, {\"v\": 3}\n]", vec![2, 3, 5]),
        ("trig", "\n<x:a> { <x:a> <x:v> 1 }\n\n<x:b> {\n <x:b> <x:v> 2\n}\n\n<x:c> <x:v> 3 .", vec![2, 4, 8]),
        (
            "nq",
            "<x:a> <x:v> \"1\" <x:a> .\r\n<x:a> <x:w> \"1\" <x:a> .\r\n\r\n<x:b> <x:v> \"2\" <x:b> .\r\n",
            vec![1, 4],
        ),
        (
            "jsonld",
            "[\n{\"@id\": \"x:a\", \"@graph\": {\"x:v\": 1}},\n\n{\"@id\": \"x:b\", \"@graph\": {\"x:v\": 2}}]",
            vec![2, 4],
        ),
    ];
    for (extension, text, lines) in cases {
        for size in [usize::MAX, 1 + text.len() / 1000, 7] {
            let rules = Mapping::default().compile("", Default::default()).unwrap();
            let options = ReadOptions { skips_errors: true, ..ReadOptions::new("f", vocab::stream("s")) };
            let mut reader = Reader::new(InputFormat::named(extension), rules, options);
            reader.record_lines();
            text.as_bytes().chunks(size).try_for_each(|piece| reader.feed(piece)).unwrap();
            reader.finish().unwrap();
            assert!(reader.take_lines() == lines, "{extension} in pieces of {size}: {:?}", &lines[..2]);
        }
    }
}

/// Stores a table as a server would, and gives how many of its events are new.
fn store(stored: &mut HashSet<Term>, rows: &[String]) -> usize {
    let text = format!("state,door\n{}", rows.concat());
    let new_reader = || {
        let mapping: Mapping =
            serde_json::from_str(r#"{"dedupe": "content", "header_line": 1, "on_error": "skip"}"#).unwrap();
        let rules = mapping.compile("", Default::default()).unwrap();
        Reader::new(InputFormat::named("csv"), rules, ReadOptions::new("f", vocab::stream("s")))
    };
    let numbering = Numbering::find(
        || Ok::<_, ()>((new_reader(), text.as_bytes())),
        |ids| Ok(ids.iter().map(|id| stored.contains(id)).collect()),
    );
    let mut reader = new_reader().with_numbering(numbering.unwrap());
    reader.feed(text.as_bytes()).and_then(|()| reader.finish()).unwrap();
    reader.take_events().iter().filter(|event| stored.insert(event.id().clone())).count()
}

#[test]
fn a_table_that_grows_at_either_end_adds_just_its_new_rows() {
    const BAD: &str = "too,many,cells\n";
    for seed in 0..300 {
        let mut random = Xoshiro256PlusPlus::seed_from_u64(seed);
        let longest = if seed < 3 { 1000 } else { 6 };
        let states = random.random_range(1..=3);
        let some_rows = |random: &mut Xoshiro256PlusPlus| {
            let row = |random: &mut Xoshiro256PlusPlus| match random.random_range(0..10) {
                0 => BAD.to_owned(),
                _ => format!("s{},1\n", random.random_range(0..states)),
            };
            Vec::from_iter((0..random.random_range(0..longest)).map(|_| row(random)))
        };
        let mut stored = HashSet::new();
        let mut rows = Vec::new();
        for _ in 0..4 {
            let front = some_rows(&mut random);
            let back = some_rows(&mut random);
            let new = front.iter().chain(&back).filter(|row| *row != BAD).count();
            rows = [front, rows, back].concat();
            assert_eq!(store(&mut stored, &rows), new, "seed {seed}");
            assert_eq!(store(&mut stored, &rows), 0, "seed {seed}");
        }
    }
}

#[test]
fn a_table_is_recognised_without_its_first_row() {
    let rows = |names: &str| Vec::from_iter(names.split(' ').map(|name| format!("{name},1\n")));
    let mut stored = HashSet::new();
    assert_eq!(store(&mut stored, &rows("bad,bad b c")), 2);
    assert_eq!(store(&mut stored, &rows("x y a b c")), 3);
}

#[test]
fn separate_tables_lose_no_row_to_equal_ones_in_each_other() {
    let mut random = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut row =
        || format!("{},{}\n", ["open", "shut"][random.random_range(0..2)], random.random_range(0..3));
    let mut days = Vec::from_iter((0..20).map(|day| Vec::from_iter((0..10 + 3 * day).map(|_| row()))));
    let mut stored = HashSet::new();
    for day in &days {
        assert_eq!(store(&mut stored, day), day.len());
    }
    for day in &mut days {
        assert_eq!(store(&mut stored, day), 0);
        day.insert(0, row());
        day.extend([row(), row()]);
        assert_eq!(store(&mut stored, day), 3);
    }
}
