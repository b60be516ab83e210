//! The shapes of JSON.

use crate::{read, read_with, reader};

const TIMES: &str = "01-01T00:00:00|01-02T00:00:00";

fn with_days(text: &str) -> String {
    text.replace("D1", "\"2024-01-01T00:00:00Z\"").replace("D2", "\"2024-01-02T00:00:00Z\"")
}

#[test]
fn each_way_to_lay_out_a_table_gives_its_rows() {
    for text in [
        r#"{"Records": [{"eventTime": D1, "value": 1}, {"eventTime": D2, "value": 2}], "next": null}"#,
        r#"{"Records": []} {"Records": [{"eventTime": D1, "value": 1}, {"eventTime": D2, "value": 2}]} {"Records": []}"#,
        r#"{"meta": {"generated": D2}, "features": [{"value": 1, "properties": {"time": 1704067200000}}, {"value": 2, "properties": {"time": 1704153600000}}]}"#,
        r#"{"log:a1": {"log:seen": D1, "value": 1}, "log:a2": {"log:seen": D2, "value": 2}}"#,
        r#"{"series": {D1: {"value": 1}, D2: {"value": 2}}}"#,
        r#"[[{"time": D1, "value": 1}], [{"time": D2, "value": 2}]]"#,
        r#"{"site": "A", "devices": [{"r": [{"time": D1, "value": 1}, {"time": D2, "value": 2}]}]}"#,
        r#"{"place": "Lund", "hourly": {"time": [D1, D2], "value": [1, 2]}}"#,
        r#"{"at": {"0": D1, "1": D2}, "value": {"0": 1, "1": 2}}"#,
        r#"{"results": [{"series": [{"columns": ["time", "value"], "values": [[D1, 1], [D2, 2]]}]}]}"#,
        r#"{"data": {"result": [{"name": "a", "values": [[1704067200, 1]]}, {"name": "b", "values": [[1704153600, 2]]}]}}"#,
    ] {
        let found = read("json", "", &with_days(text));
        found.assert_times(TIMES, &[]);
        let shown = found.shown();
        let (first, second) = shown.split_once('|').unwrap();
        assert!(
            first.contains(" value=1") && second.contains(" value=2") && !first.contains("value=2"),
            "{shown}"
        );
    }
    let two = with_days(r#"{"hourly": {"time": [D1, D2]}, "daily": {"time": [D1]}}"#);
    read("json", "", &two).assert_times("", &["--rows hourly or --rows daily"]);
    read("json", r#""rows": "hourly""#, &two).assert_times(TIMES, &[]);
    read(
        "json",
        r#""time_column": "lines.added""#,
        &with_days(r#"{"id": 1, "lines": [{"added": D1}, {"added": D2}]}"#),
    )
    .assert_times(TIMES, &[]);
}

#[test]
fn a_nested_array_makes_no_more_events() {
    for text in [
        r#"{"received_at": D1, "uplink": {"gateways": [{"time": D2}, {"time": D2}]}}"#,
        r#"{"ordered": D1, "items": [{"added_at": D2}, {"added_at": D2}]}"#,
        r#"{"meta": {"at": D1}, "gateways": [{"timestamp": 1000000123}, {"timestamp": 2900000123}]}"#,
        r#"{"at": D1, "visits": [D2, D2], "start": {"time": D2}, "end": {"time": D2}}"#,
        r#"{"at": D1, "items": []}"#,
    ] {
        read("json", "", &with_days(text)).assert_times("01-01T00:00:00", &[]);
    }
}

#[test]
fn an_envelope_that_is_known_may_be_empty() {
    let findings = read("json", "", &with_days(r#"{"door": 1, "swings": [{"time": D1}]}"#)).findings;
    read_with(reader("json", "").with_findings(findings.clone()), 9, r#"{"door": 1, "swings": []}"#)
        .assert("", &["no rows under `swings`"]);
    let much = r#"{"door": {"id": 1}, "swings": [], "removed": true}"#;
    assert_eq!(read_with(reader("json", "").with_findings(findings), 9, much).events.len(), 1);
    read("json", "", "[ ]").assert("", &[]);
}

#[test]
fn no_field_of_a_row_or_its_envelope_is_lost() {
    read("json", "", &with_days(r#"{"id": "d", "readings": [{"time": D1, "id": 1}]}"#))
        .assert("01-01T00:00:00 id=1 id_2='d'", &[]);
    let deep = with_days(r#"{"data": [{"v": 1, "meta": {"seen": {"value": D1}}}]}"#);
    for settings in ["", r#""time_column": "data.meta.seen.value""#] {
        assert!(read("json", settings, &deep).shown().starts_with("01-01T00:00:00 v=1 "), "{settings}");
    }
    read("json", "", &with_days(r#"{"time": [D1, D2], "v": [1, 2, 3]}"#))
        .assert_times(TIMES, &["`v` has not as many"]);
}

#[test]
fn an_array_comes_out_as_it_went_in() {
    let text = r#"{"time":"2024-01-01","v":[40,40,7,40],"one":[1],"deep":[[1,2],[2,null,1]],"all":[{"a":[1,1]},{"a":[1,1]}]}"#;
    assert_eq!(read("json", "", text).flat(), text);
}

#[test]
fn a_cloud_event_has_its_id_its_type_and_its_time() {
    let event = |source: &str| {
        with_days(&format!(
            r#"{{"specversion": "1.0", "id": "7", "source": "{source}", "type": "door.opened", "time": D1, "data": {{"id": 3, "events": [{{"time": D2}}]}}}}"#
        ))
    };
    let found = read("json", "", &format!("[{}, {}, {}]", event("/a"), event("/b"), event("/a")));
    found.assert_times(&["01-01T00:00:00"; 3].join("|"), &[]);
    assert!(found.events[0].id() != found.events[1].id() && found.events[0] == found.events[2]);
    assert!(
        found.shown().starts_with("01-01T00:00:00 type=<door.opened> specversion='1.0' id='7'"),
        "{}",
        found.shown()
    );
}

#[test]
fn the_records_of_senml_are_resolved() {
    let pack = r#"[{"bn": "urn:dev:1:", "bt": 1.7040672e9, "bu": "A", "bv": 0.1, "n": "in", "v": 0.2}, {"n": "out", "u": "V", "t": 86400, "v": 3}]"#;
    read("json", "", pack).assert(
        "01-01T00:00:00 n='urn:dev:1:in' u='A' v=0.3|01-02T00:00:00 t=86400 n='urn:dev:1:out' u='V' v=3.1",
        &[],
    );
    let mut live = reader("json", "");
    live.set_arrival("2024-01-01T00:00:05Z".parse().unwrap());
    read_with(live, 9, r#"[{"n": "in", "t": -5, "vb": true}]"#).assert_times("01-01T00:00:00", &[]);
}
