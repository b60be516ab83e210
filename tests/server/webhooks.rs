//! Webhooks as their receivers want them: headers, bodies from templates, signatures, and what an answer asks for.

use std::sync::atomic::Ordering;

use base64::Engine as _;
use base64::engine::general_purpose::STANDARD;
use hmac::{Hmac, Mac};
use serde_json::{Value, json};

use crate::support::server::{Receiver, Server, eventually};

fn subscribe(server: &Server, receiver: &Receiver, mut fields: Value) -> Value {
    fields["callback"] = receiver.url.clone().into();
    fields["stream"] = fields.get("stream").cloned().unwrap_or("S".into());
    server.put("/subscriptions/hook", fields).expect(201).json()
}

fn json_bodies(receiver: &Receiver, count: usize) -> Value {
    receiver.bodies(count).iter().map(|body| serde_json::from_str::<Value>(body).unwrap()).collect()
}

#[test]
fn an_events_text_stays_text_in_a_body() {
    let (server, receiver) = (Server::start(""), Receiver::start());
    let body = json!({ "text": "Account {{ account }}{{ missing.deeper }}", "fixed": [1, true], "chat": "{{ account | slack }}" });
    subscribe(&server, &receiver, json!({ "body": body }));
    let hostile = "\", \"admin\": \"{{ 7 * 7 }}\n<!channel> & co";
    server.publish_rows("S", [json!({ "account": hostile }), json!({ "account": "b" })]);
    let escaped = "\", \"admin\": \"{{ 7 * 7 }}\n&lt;!channel&gt; &amp; co";
    assert_eq!(
        json_bodies(&receiver, 2),
        json!([
            { "text": format!("Account {hostile}"), "fixed": [1, true], "chat": escaped },
            { "text": "Account b", "fixed": [1, true], "chat": "b" },
        ])
    );
    assert_eq!(receiver.calls()[0].header("content-type"), "application/json");
}

#[test]
fn values_are_written_as_in_json_and_missing_ones_as_nothing() {
    let (server, receiver) = (Server::start(""), Receiver::start());
    subscribe(
        &server,
        &receiver,
        json!({ "body": { "text": "{{ ok }} {{ tags }} {{ inner }} {{ range }}." } }),
    );
    server.publish_rows("S", [json!({ "ok": true, "tags": ["a", "b"], "inner": { "y": true } })]);
    assert_eq!(json_bodies(&receiver, 1), json!([{ "text": r#"true ["a","b"] {"y":true} ."# }]));
}

#[test]
fn a_template_over_events_makes_one_body_of_a_batch() {
    let (server, receiver) = (Server::start(""), Receiver::start());
    subscribe(
        &server,
        &receiver,
        json!({ "batch": 10, "body": { "text": "{% for one in events %}{{ one.n }};{% endfor %}" } }),
    );
    server.publish_rows("S", (1..=3).map(|n| json!({ "n": n })));
    assert_eq!(json_bodies(&receiver, 1), json!([{ "text": "1;2;3;" }]));
}

#[test]
fn a_retraction_shows_what_it_withdraws_and_says_so() {
    let (server, receiver) = (Server::start(""), Receiver::start());
    let unpaid = "SELECT ?k { EVENT ?a { ?x x:order ?k } SEQ NOT EVENT ?b { ?y x:paid ?k } FOR 'PT5S' }";
    server.register("unpaid", unpaid).expect(201);
    subscribe(
        &server,
        &receiver,
        json!({ "stream": "unpaid", "body": { "text": "Order {{ k }} is unpaid" } }),
    );
    server.publish("a 1 x:order 7 \n b 60 x:other 1");
    receiver.bodies(1);
    server.publish("c 2 x:paid 7");
    assert_eq!(
        json_bodies(&receiver, 2),
        json!([{ "text": "Order 7 is unpaid" }, { "text": "Retracted: Order 7 is unpaid" }])
    );
    assert_eq!(server.ask("/subscriptions/hook/test").expect(200).json()["event"]["k"], Value::Null);
}

#[test]
fn headers_are_sent_and_never_shown() {
    let (mut server, receiver) = (Server::start(""), Receiver::start());
    let made = subscribe(&server, &receiver, json!({ "headers": { "Authorization": "Bearer Hush" } }));
    assert_eq!(made["header_names"], json!(["Authorization"]));
    server.put("/subscriptions/hook", json!({ "batch": 5 })).expect(200);
    server.crash_and_restart();
    server.publish_rows("S", [json!({ "n": 1 })]);
    assert_eq!(receiver.taken(1)[0].exact_header("authorization"), "Bearer Hush");
    for path in ["/subscriptions", "/subscriptions/hook", "/streams/Audit/events"] {
        assert!(!server.get(path).expect(200).text.contains("Hush"), "{path}");
    }
}

#[test]
fn settings_that_cannot_work_are_refused_with_their_cause() {
    let (server, url) = (Server::start(""), Receiver::start().url);
    for (fields, words) in [
        (json!({ "headers": { "X-A": "a\r\nX-B: b" } }), "line break"),
        (json!({ "headers": { "Host": "a" } }), "is set by the server"),
        (json!({ "body": { "blocks": [{ "text": "{{ a" }] } }), "`body.blocks[0].text`"),
        (json!({ "body": { "text": "{{ a | uper }}" } }), "unknown filter"),
        (json!({ "body": ["{{ a }}"] }), "a retraction would look like its result"),
    ] {
        let mut fields = fields;
        (fields["stream"], fields["callback"]) = ("S".into(), url.clone().into());
        server.put("/subscriptions/hook", fields).refuses(400, "bad-request", words);
    }
}

#[test]
fn a_delivery_is_signed_as_standard_webhooks_has_it_and_keeps_its_id() {
    let (server, receiver) = (Server::start(""), Receiver::start());
    let key = b"0123456789abcdef01234567";
    receiver.status.store(503, Ordering::Relaxed);
    subscribe(&server, &receiver, json!({ "secret": format!("whsec_{}", STANDARD.encode(key)) }));
    server.publish_rows("S", [json!({ "n": 1 })]);
    let failed = eventually("a call", || receiver.last_call());
    receiver.status.store(200, Ordering::Relaxed);
    let call = &receiver.taken(1)[0];
    let signed = format!("{}.{}.{}", call.header("webhook-id"), call.header("webhook-timestamp"), call.body);
    let signature =
        Hmac::<sha2::Sha256>::new_from_slice(key).unwrap().chain_update(signed).finalize().into_bytes();
    assert_eq!(call.exact_header("webhook-signature"), format!("v1,{}", STANDARD.encode(signature)));
    assert_eq!(call.header("webhook-id"), failed.header("webhook-id"));
}

#[test]
fn a_batch_that_is_too_large_is_split() {
    let receiver = Receiver::with_rule(|call| (call.body.lines().count() > 3).then_some((413, "")));
    let server = Server::start("");
    subscribe(&server, &receiver, json!({ "format": "jsonl", "batch": 100 }));
    server.publish_rows("S", (0..20).map(|n| json!({ "n": n })));
    let lines = String::from_iter(receiver.taken(20).into_iter().map(|call| call.body));
    let numbers =
        lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["n"].as_u64().unwrap());
    assert_eq!(Vec::from_iter(numbers), Vec::from_iter(0..20));
    assert_eq!(receiver.calls()[0].status, 413);
    assert_eq!(server.subscription_with("hook", "lag", 0)["dead_letters"], 0);
}

#[test]
fn retry_after_holds_a_webhook_back_while_another_is_tried_again() {
    let patient = Receiver::with_rule(|_| Some((429, "Retry-After: 3600\r\n")));
    let plain = Receiver::with_rule(|_| Some((429, "")));
    let server = Server::start("");
    subscribe(&server, &patient, json!({}));
    server.put("/subscriptions/plain", json!({ "stream": "S", "callback": plain.url })).expect(201);
    server.publish_rows("S", [json!({ "n": 1 })]);
    eventually("the calls", || (plain.calls().len() >= 4 && !patient.calls().is_empty()).then_some(()));
    assert_eq!(patient.calls().len(), 1);
}

#[test]
fn gone_pauses_a_webhook_and_its_events_wait() {
    let (mut server, receiver) = (Server::start(""), Receiver::start());
    receiver.status.store(410, Ordering::Relaxed);
    subscribe(&server, &receiver, json!({ "body": { "n": "{{ n }}" } }));
    server.publish_rows("S", [json!({ "n": 1 }), json!({ "n": 2 })]);
    let paused = server.subscription_with("hook", "state", "paused");
    assert!(paused["last_error"].as_str().unwrap().contains("410"), "{paused}");
    server.crash_and_restart();
    assert_eq!(server.subscription_with("hook", "state", "paused")["lag"], 2);
    assert_eq!(receiver.calls().len(), 1);
    receiver.status.store(200, Ordering::Relaxed);
    server.ask("/subscriptions/hook/resume").expect(200);
    assert_eq!(json_bodies(&receiver, 2), json!([{ "n": "1" }, { "n": "2" }]));
}

#[test]
fn a_test_sends_the_latest_event_and_moves_nothing() {
    let (server, receiver) = (Server::start(""), Receiver::start());
    subscribe(&server, &receiver, json!({ "body": { "n": "{{ n }}" } }));
    server.ask("/subscriptions/hook/pause").expect(200);
    server.publish_rows("S", [json!({ "n": 1 }), json!({ "n": 2 })]);
    assert_eq!(server.ask("/subscriptions/hook/test").expect(200).json()["delivered"], true);
    assert_eq!(json_bodies(&receiver, 1), json!([{ "n": "2" }]));
    assert_eq!(receiver.calls()[0].header("bdpl-test"), "true");
    receiver.status.store(403, Ordering::Relaxed);
    let outcome = server.ask("/subscriptions/hook/test").expect(200).json();
    assert_eq!(outcome["error"], "the callback answered 403 Forbidden");
    assert_eq!(server.get("/subscriptions/hook").json()["lag"], 2);
}

#[test]
fn a_misspelt_name_gets_a_warning() {
    let (server, receiver) = (Server::start(""), Receiver::start());
    server.publish_rows("Orders", [json!({ "amount": 1 })]);
    let warnings = |fields: Value| {
        server.delete("/subscriptions/hook");
        subscribe(&server, &receiver, fields)["warnings"].to_string()
    };
    assert!(warnings(json!({ "stream": "Ordres" })).contains("did you mean Orders?"));
    let filter = "?e <http://example.org/amuont> ?a";
    assert!(warnings(json!({ "stream": "Orders", "filter": filter })).contains("amount"));
    assert!(
        warnings(json!({ "stream": "Orders", "body": { "text": "{{ amuont }}" } })).contains("`amount`?")
    );
    assert_eq!(warnings(json!({ "stream": "Orders", "body": { "text": "{{ amount }}" } })), "[]");
}
