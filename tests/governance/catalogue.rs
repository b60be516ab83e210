use serde_json::{Value, json};

use crate::support::server::{Api, Server, send};

const TRAFFIC: &str = "t1 1 :stream s:Traffic\\#stream ; a x:Reading ; x:avgSpeed 50 ; x:sensor [ a x:Loop ]
                       t2 9 :stream s:Traffic\\#stream ; a x:Reading ; x:vehicleCount 3";

fn found(user: &Api, words: &str) -> Vec<String> {
    let streams = user.get(&format!("/streams?q={words}")).expect(200).json();
    streams.as_array().unwrap().iter().map(|stream| stream["name"].as_str().unwrap().to_owned()).collect()
}

fn warnings(answer: Value) -> Vec<String> {
    let all = answer["warnings"].as_array().unwrap().iter();
    all.map(|warning| {
        format!("{}:{} {}", warning["line"], warning["column"], warning["message"].as_str().unwrap())
    })
    .filter(|text| text.contains("carried"))
    .collect()
}

#[test]
fn a_stream_is_described_searched_and_given_as_rdf() {
    let mut server = Server::start("");
    let ada = server.add_user("ada");
    ada.publish(&format!("{TRAFFIC}\nw 1 :stream s:Weather\\#stream ; x:wind 1"));
    ada.put(
        "/streams/Traffic",
        json!({ "title": "Århus \"roads\"", "description": "Loop sensors", "tags": ["city", "open"] }),
    )
    .expect(200);
    server.crash_and_restart();
    let ada = server.with_token(&ada.token);
    let traffic = ada.get("/streams/Traffic").json();
    assert_eq!(
        [&traffic["owner"], &traffic["events"], &traffic["last_time"]],
        [&json!("ada"), &json!(2), &json!("2024-01-01T00:00:09Z")]
    );
    assert_eq!(traffic["classes"], json!(["http://example.org/Loop", "http://example.org/Reading"]));
    assert_eq!(traffic["properties"].as_array().unwrap().len(), 6);
    assert_eq!(ada.put("/streams/Traffic", &traffic).expect(200).json(), traffic);
    for words in ["CITY", "århus", "avgspeed+open", "reading", "http://example.org/Loop"] {
        assert_eq!(found(&ada, words), ["Traffic"], "{words}");
    }
    assert_eq!([found(&ada, "city+wind").len(), found(&ada, "ada").len()], [0, 2]);

    let turtle = send(ada.request("GET", "/streams").header("accept", "text/turtle")).expect(200).text;
    ada.put("/graphs?graph=http://example.org/catalogue", turtle).expect(201);
    let ask = "PREFIX void: <http://rdfs.org/ns/void#> PREFIX dcat: <http://www.w3.org/ns/dcat#> \
               SELECT ?class ?n { ?s dcat:keyword 'city' ; void:documents ?n ; void:classPartition/void:class ?class } ORDER BY ?class";
    assert_eq!(ada.select("", ask), ["Loop 2", "Reading 2"]);

    ada.delete("/streams/Traffic").expect(204);
    ada.publish("t3 1 :stream s:Traffic\\#stream ; a x:Jam");
    server.crash_and_restart();
    assert_eq!(server.get("/streams/Traffic").json()["classes"], json!(["http://example.org/Jam"]));
}

#[test]
fn one_who_may_only_publish_learns_nothing_of_the_events() {
    let server = Server::start("");
    let ada = server.add_user("ada");
    server.publish(TRAFFIC);
    server.grant("ada Traffic notify");
    let entry = ada.get("/streams/Traffic").expect(200).json();
    assert!(
        ["events", "bytes", "position", "last_time", "classes", "properties"]
            .iter()
            .all(|field| entry[field].is_null()),
        "{entry:#}"
    );
    assert!(!ada.get("/streams?format=ntriples").text.contains("avgSpeed"));
    assert!(warnings(ada.register("q", "SELECT * { EVENT ?a { ?x x:avgSped ?v } }").json()).is_empty());
}

#[test]
fn registration_warns_of_a_name_that_the_stream_has_never_carried() {
    let server = Server::start("");
    server.publish(&format!("{TRAFFIC}\nw 1 :stream s:Weather\\#stream ; x:wind 1"));
    let text = "CONSTRUCT { :e x:avgspeed ?v ; x:new 1 } WHERE {
EVENT ?a { ?x :stream s:Traffic\\#stream ; a x:Raeding ; x:avgspeed ?v ; x:vehicleCount ?c ; x:wind ?w }
SEQ EVENT ?b { ?y :stream s:Empty\\#stream ; x:anything ?v }
GRAPH ?g { ?z :stream s:Weather\\#stream ; <http://other.example/wind>/x:wind ?w } ?x x:static ?s }";
    let expected = [
        "2:45 the stream Traffic has never carried the class x:Raeding: did you mean x:Reading?",
        "2:57 the stream Traffic has never carried the property x:avgspeed: did you mean x:avgSpeed?",
        "2:93 the stream Traffic has never carried the property x:wind",
        "4:43 the stream Weather has never carried the property <http://other.example/wind>: did you mean x:wind?",
    ];
    assert_eq!(warnings(server.register("q", text).expect(201).json()), expected);
    server.publish("t3 1 :stream s:Traffic\\#stream ; a x:Raeding");
    assert_eq!(warnings(server.get("/queries/q").json()), expected[1..]);
    let anywhere =
        warnings(server.register("any", "SELECT * { EVENT ?a {\n?x x:wind ?w ; x:vehicles ?v } }").json());
    assert_eq!(anywhere, ["2:16 no stream has ever carried the property x:vehicles"]);

    // Past the limit it cannot tell.
    server.publish(&format!(
        "many 1 :stream s:Traffic\\#stream {}",
        (0..1100).map(|n| format!("; x:p{n} 1 ")).collect::<String>()
    ));
    assert_eq!(warnings(server.get("/queries/q").json()), expected[3..]);
}
