//! RDF as it is published.

use std::sync::Arc;

use bdpl_event::{Contexts, ReadOptions, local_name, vocab};
use bdpl_tables::{Mapping, Reader};

use crate::{Read, read, read_in, read_with};

const TIMES: &str = "01-01T00:00:00|01-02T00:00:00";
const PREFIXES: &str = "PREFIX x: <http://example.org/> PREFIX sosa: <http://www.w3.org/ns/sosa/> PREFIX time: <http://www.w3.org/2006/time#> \
    PREFIX prov: <http://www.w3.org/ns/prov#> PREFIX saref: <https://saref.etsi.org/core/> PREFIX tree: <https://w3id.org/tree#> \
    PREFIX ldes: <https://w3id.org/ldes#> PREFIX xsd: <http://www.w3.org/2001/XMLSchema#> PREFIX : <http://events.event-processing.org/types/>\n";

fn with_days(text: &str) -> String {
    format!("{PREFIXES}{text}")
        .replace("D1", "'2024-01-01T00:00:00Z'^^xsd:dateTime")
        .replace("D2", "'2024-01-02T00:00:00Z'^^xsd:dateTime")
}

fn trig(settings: &str, text: &str) -> Read {
    read("trig", settings, &with_days(text))
}

/// The values of `x:v` in each event, after the local name of its node.
fn values(found: &Read) -> String {
    let of_event = |event: &bdpl_event::Event| {
        let values = event.triples().iter().filter(|triple| local_name(&triple.predicate) == "v");
        format!(
            "{}={}",
            local_name(event.node()),
            Vec::from_iter(values.map(|triple| triple.object.text())).join(",")
        )
    };
    Vec::from_iter(found.events.iter().map(of_event)).join(" ")
}

#[test]
fn each_timed_node_is_an_event_with_what_hangs_from_it() {
    for text in [
        "x:a sosa:resultTime D1 ; sosa:hasResult [ x:v 1 ] . x:b sosa:resultTime D2 ; sosa:hasResult x:r . x:r x:v 2 .",
        "x:s sosa:madeObservation x:a, x:b . x:a sosa:phenomenonTime [ time:inXSDDateTimeStamp D1 ] ; x:v 1 . x:b sosa:phenomenonTime [ time:hasEnd [ time:inXSDDateTime D2 ] ] ; x:v 2 .",
        "<a> saref:hasTimestamp D1 ; x:v 1 . <b> saref:hasTimestamp D2 ; x:v 2 .",
        "x:a prov:generatedAtTime D1 ; x:v 1 . x:b prov:startedAtTime D1 ; prov:endedAtTime D2 ; prov:used x:a ; x:v 2 .",
        "x:a :endTime D1 ; x:v 1 . x:b :endTime D2 ; x:v 2 .",
        "x:a x:seen D1 ; x:v 1 . x:b x:seen D2 ; x:v 2 .",
        "x:s ldes:timestampPath x:made ; tree:member x:a, x:b ; tree:view [ x:v 0 ] . x:a x:made D1 ; x:due D2 ; x:v 1 . x:b x:made D2 ; x:v 2 .",
        "x:g { x:a x:v 1 } x:g prov:generatedAtTime D1 . x:h prov:generatedAtTime D2 . x:h { x:b x:v 2 }",
        "x:g { x:a x:v 1 ; sosa:resultTime D1 } x:h { x:b x:v 2 ; sosa:resultTime D2 }",
    ] {
        let found = trig("", text);
        found.assert_times(TIMES, &[]);
        assert_eq!(values(&found), "a=1 b=2", "{text}");
    }
    let found = trig(
        "",
        "x:a sosa:resultTime D1 ; x:by x:s . x:b sosa:resultTime D2 ; x:by x:s . x:s x:v 7 . x:other x:v 8 .",
    );
    found.assert_times(TIMES, &["in no event: 1, the first about <http://example.org/other>"]);
    assert_eq!(values(&found), "a=7 b=7");
}

#[test]
fn what_is_one_event_stays_one() {
    for text in [
        "x:a :endTime D1 ; x:v 1 ; x:member [ :endTime D2 ], [ :endTime D2 ] .",
        "x:a :stream x:s ; sosa:resultTime D1 ; x:v 1 ; x:part [ sosa:resultTime D2 ] .",
        "x:a :endTime D1 ; x:v 1 ; x:part x:b, x:c . x:b sosa:resultTime D2 . x:c sosa:resultTime D2 .",
        "x:mast sosa:hosts x:s . x:a sosa:resultTime D1 ; x:v 1 .",
    ] {
        let found = trig("", text);
        found.assert_times("01-01T00:00:00", &[]);
        assert_eq!(values(&found), "a=1", "{text}");
    }
}

#[test]
fn a_document_may_be_larger_than_an_event_and_its_sensor_may_list_all() {
    let one = |n| {
        format!(
            "x:s sosa:madeObservation x:o{n} . x:o{n} sosa:resultTime D1 ; sosa:madeBySensor x:s ; x:note '{}' .\n",
            "n".repeat(500)
        )
    };
    let found = read_in(50_000, "ttl", "", &with_days(&String::from_iter((0..16_000).map(one))));
    assert_eq!((found.events.len(), found.events[9].triples().len(), found.said), (16_000, 6, Vec::new()));
}

#[test]
fn any_property_may_be_named_and_several_are_not_guessed_between() {
    let text = "x:a x:in D1 ; x:out D2 . x:b x:in D2 ; x:out D2 .";
    trig("", text)
        .assert_times("", &["--time-column http://example.org/in or --time-column http://example.org/out"]);
    for name in ["http://example.org/in", "x:in", "in"] {
        trig(&format!(r#""time_column": "{name}""#), text).assert_times(TIMES, &[]);
    }
    trig(r#""time_column": "x:none""#, text).assert_times("", &["nothing here has the property `x:none`"]);
    trig(r#""time_column": "x:at", "time_zone": "+01:00""#, "x:a x:at '01.01.2024 01:00' .")
        .assert_times("01-01T00:00:00", &[]);
}

#[test]
fn a_map_shapes_rdf() {
    let map = |text: &str| format!("\"map\": {:?}", format!("{PREFIXES} CONSTRUCT {text}"));
    let doubled = map("{ ?o x:v ?twice } WHERE { ?o x:v ?v BIND (2 * ?v AS ?twice) }");
    assert_eq!(
        values(&trig(&doubled, "x:a sosa:resultTime D1 ; x:v 1 . x:b sosa:resultTime D2 ; x:v 2 .")),
        "a=2 b=4"
    );
    assert_eq!(values(&trig(&doubled, "x:g { x:a :endTime D1 ; x:v 1 }")), "a=2");
    let timed = map("{ :e :endTime ?day ; x:v ?v } WHERE { ?o x:day ?day ; x:w ?v }");
    trig(&timed, "x:a x:day '2024-01-01' ; x:w 1 . x:b x:day '2024-01-02' ; x:w 2 .")
        .assert("01-01T00:00:00 v=1|01-02T00:00:00 v=2", &[]);
}

#[test]
fn quantities_in_two_units_are_told_of() {
    let quantity = |text| format!("'{text}'^^<https://w3id.org/cdt/ucum>");
    let text = format!(
        "x:g {{ x:a :endTime D1 ; x:v {} }} x:h {{ x:b :endTime D2 ; x:v {} }}",
        quantity("21 Cel"),
        quantity("70 [degF]")
    );
    trig("", &text).assert_times(TIMES, &["in `Cel` and in `[degF]`"]);
}

#[derive(Debug)]
struct Core;

impl Contexts for Core {
    fn load(&self, url: &str) -> Result<Vec<u8>, String> {
        let terms = r#"{"@context": {"id": "@id", "v": "x:/v", "observedAt": "https://uri.etsi.org/ngsi-ld/observedAt", "@vocab": "x:/"}}"#;
        if url == "https://example.org/core" { Ok(terms.into()) } else { Err("there is none".to_owned()) }
    }
}

#[test]
fn the_attributes_that_an_entity_has_at_one_time_are_one_event() {
    let attribute = |value, day| format!(r#"{{"v": {value}, "observedAt": "2024-01-0{day}T00:00:00Z"}}"#);
    let text = format!(
        r#"{{"@context": "https://example.org/core", "id": "urn:room", "heat": [{}, {}], "damp": {}}}"#,
        attribute(1, 1),
        attribute(2, 2),
        attribute(3, 2)
    );
    let read = |text: &str| {
        let options =
            ReadOptions { contexts: Some(Arc::new(Core)), ..ReadOptions::new("f", vocab::stream("s")) };
        read_with(
            Reader::new(None, Mapping::default().compile("", Default::default()).unwrap(), options),
            7,
            text,
        )
    };
    read(&text).assert_times(TIMES, &[]);
    assert_eq!(values(&read(&text)), "room=1 room=2,3");
    read(&text.replace("/core", "/other")).assert_times("", &["there is none"]);
}

#[test]
fn the_date_of_something_that_an_event_names_is_not_its_time() {
    assert_eq!(
        trig("", "x:alarm x:sensor x:s ; x:v 5 . x:s x:installed D1 .").times(),
        "1970-01-01T00:00:00"
    );
}

#[test]
fn snapshots_of_one_entity_in_an_array_stay_apart() {
    let snapshot = |day: u8| {
        format!(
            r#"{{"@context": {{"@vocab": "http://example.org/", "observedAt": "https://uri.etsi.org/ngsi-ld/observedAt"}},
                "@id": "http://example.org/door", "v": {day}, "t": {{"observedAt": "2024-01-0{day}T00:00:00Z"}}}}"#
        )
    };
    let found = read("jsonld", "", &format!("[{}, {}]", snapshot(1), snapshot(2)));
    assert_eq!((values(&found).as_str(), found.times().as_str()), ("door=1 door=2", TIMES));
}
