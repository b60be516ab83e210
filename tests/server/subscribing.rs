use std::io::{BufRead, BufReader};
use std::sync::atomic::Ordering::Relaxed;

use hmac::{Hmac, Mac};
use serde_json::{Value, json};

use crate::support::server::{Answer, Receiver, Server, X_S, escape, eventually, names, parse};

fn subscribe(server: &Server, id: &str, mut settings: Value) -> Answer {
    settings["stream"] = json!("http://example.org/s");
    server.put(&format!("/subscriptions/{id}"), settings)
}

fn numbered(numbers: std::ops::Range<u32>) -> String {
    numbers.map(|n| format!("a{n} {n} x:v {n}\n")).collect()
}

fn bodies(receiver: &Receiver, count: usize) -> Vec<String> {
    receiver.taken(count).iter().map(|call| names(&parse(&call.body)).join(" ")).collect()
}

#[test]
fn server_sent_events_are_live_and_resume_with_no_gap_or_repeat() {
    let mut server = Server::start("").asked_alone();
    let path = format!("/streams/{X_S}/events");
    server.publish("a1 1 x:v 1");
    let mut live = server.follow(&path, None).unwrap();
    let third = server.publish("b2 2 :stream x:other\na3 3 x:v 'two\\n\\nid: 9\\rlines'");
    let (id, data) = live.next().unwrap();
    assert_eq!((id, parse(&data)), (third, server.events(X_S).split_off(1)));
    server.stop();
    assert_eq!(live.next(), None);

    server.launch().unwrap();
    let fourth = server.publish("a4 4 x:v 4");
    let resumed = server.follow(&format!("{path}?after=0&format=trig"), Some(id)).unwrap();
    let fifth = server.publish("a5 5 x:v 5");
    let found: Vec<_> = resumed.take(2).collect();
    assert!(found[0].0 == fourth && found[1].0 == fifth && found[1].1.contains("e:a5 {"), "{found:?}");
}

#[test]
fn a_live_client_that_reconnects_before_its_first_event_misses_none() {
    let server = Server::start("");
    let path = format!("/streams/{X_S}/events");
    // The first round is on an empty log.
    for number in 1..3 {
        let response = server.request("GET", &path).header("accept", "text/event-stream").send().unwrap();
        let lines = BufReader::new(response).lines().map(Result::unwrap);
        let first_frame: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
        let id = first_frame.iter().find_map(|line| line.strip_prefix("id: ")).expect("an id");
        server.publish(&numbered(number..number + 1));
        let (_, data) = server.follow(&path, Some(id.parse().unwrap())).unwrap().next().unwrap();
        assert_eq!(names(&parse(&data)), [format!("a{number}")]);
    }
}

#[test]
fn a_webhooks_id_is_ascii_in_its_header() {
    let (server, receiver) = (Server::start(""), Receiver::start());
    subscribe(&server, &escape("Wärme 温度/a.b-c%"), json!({"callback": receiver.url})).expect(201);
    server.publish(&numbered(1..2));
    // The receiver has its headers in lower case.
    assert_eq!(
        receiver.taken(1)[0].header("bdpl-subscription"),
        "w%c3%a4rme%20%e6%b8%a9%e5%ba%a6%2fa.b-c%25"
    );
}

#[test]
fn each_filter_gets_just_its_events_whether_it_is_live_or_behind() {
    let server = Server::start("");
    let filters =
        ["?e <http://example.org/k> 3", "PREFIX x: <http://example.org/> { ?e x:v ?v FILTER (?v >= 590) }"];
    let follow = |after| {
        filters.map(|filter| {
            server.follow(&format!("/streams/{X_S}/events?filter={}", escape(filter)), after).unwrap()
        })
    };
    let before = server.metric("log_position");
    let live = follow(None);
    for batch in 0..6 {
        server.publish(
            &(100 * batch..100 * (batch + 1))
                .map(|n| format!("a{n} {n} x:v {n} ; x:k {}\n", n % 5))
                .collect::<String>(),
        );
    }
    for [of_key, of_range] in [live, follow(Some(0))] {
        assert!(of_key.take(120).map(|event| event.0 - before).eq((4..=600).step_by(5)));
        assert!(of_range.take(10).map(|event| event.0 - before).eq(591..=600));
    }
    let wrong = subscribe(&server, "f", json!({"filter": "?e ?p ?o } UNION { ?s ?p ?o"}));
    assert_eq!(wrong.refuses(400, "bad-query", "closes nothing")["column"], 10);
}

#[test]
fn a_webhook_gets_each_event_in_order_and_signed_however_often_it_fails() {
    let (server, receiver) = (Server::start(""), Receiver::start());
    receiver.status.store(302, Relaxed);
    let made = server.post(
        "/subscriptions",
        "application/json",
        json!({"stream": "http://example.org/s", "callback": receiver.url, "secret": "hush"}).to_string(),
    );
    let path = made.expect(201).header("location").to_owned();
    let last = server.publish(&numbered(1..4));
    let status = eventually("two failures", || {
        Some(server.get(&path).json()).filter(|status| status["failures"].as_u64() > Some(1))
    });
    assert!(
        status["lag"] == 3 && status["last_error"].as_str().unwrap().contains("redirects are not followed"),
        "{status}"
    );
    assert!(!status.to_string().contains("hush"));

    receiver.status.store(200, Relaxed);
    assert_eq!(bodies(&receiver, 3), ["a1", "a2", "a3"]);
    let call = receiver.taken(3).pop().unwrap();
    let signature = Hmac::<sha2::Sha256>::new_from_slice(b"hush")
        .unwrap()
        .chain_update(&call.body)
        .finalize()
        .into_bytes();
    assert_eq!(call.header("bdpl-signature"), format!("sha256={signature:x}"));
    assert_eq!(
        [call.header("bdpl-position"), call.header("content-type")],
        [&last.to_string(), "application/n-quads"]
    );
    assert!(receiver.calls().iter().all(|call| call.head.starts_with("post /hook ")));
    eventually("no lag", || {
        Some(server.get(&path).json()).filter(|status| status["lag"] == 0 && status["last_error"].is_null())
    });
}

#[test]
fn a_batch_goes_when_it_is_full_or_its_delay_is_over() {
    let (server, full, timed) = (Server::start(""), Receiver::start(), Receiver::start());
    subscribe(&server, "full", json!({"callback": full.url, "batch": 3, "delay": "PT1H"})).expect(201);
    subscribe(&server, "timed", json!({"callback": timed.url, "batch": 100, "delay": 0.05})).expect(201);
    (1..8).for_each(|n| _ = server.publish(&numbered(n..n + 1)));
    assert_eq!(bodies(&timed, 7).join(" "), "a1 a2 a3 a4 a5 a6 a7");
    assert_eq!(bodies(&full, 6), ["a1 a2 a3", "a4 a5 a6"]);
    subscribe(&server, "wrong", json!({"callback": full.url, "delay": "soon"})).refuses(
        400,
        "bad-request",
        "expected a delay",
    );
}

#[test]
fn a_dead_subscriber_delays_no_one_and_a_put_of_after_skips() {
    let (mut server, dead, sound) = (Server::start(""), Receiver::start(), Receiver::start());
    dead.status.store(0, Relaxed);
    subscribe(&server, "dead", json!({"callback": dead.url})).expect(201);
    subscribe(&server, "sound", json!({"callback": sound.url, "batch": 5000})).expect(201);
    let _never_read = server.follow(&format!("/streams/{X_S}/events"), None).unwrap();
    let padding = "x".repeat(4000);
    let last = (0..4)
        .map(|batch| {
            server.publish(
                &numbered(1000 * batch..1000 * (batch + 1)).replace('\n', &format!(", '{padding}'\n")),
            )
        })
        .max()
        .unwrap();
    sound.taken(4000);
    assert_eq!(server.get("/subscriptions/dead").json()["lag"], 4000);

    server.crash_and_restart();
    assert_eq!(server.put("/subscriptions/dead", json!({"after": last - 1})).expect(200).json()["lag"], 1);
    dead.status.store(200, Relaxed);
    server.crash_and_restart();
    assert_eq!(bodies(&dead, 1)[0], "a3999");
}

#[test]
fn a_queue_gives_its_events_until_they_are_acknowledged() {
    let mut server = Server::start("");
    subscribe(&server, "q", json!({"filter": "?e <http://example.org/v> ?v FILTER (?v != 2)"})).expect(201);
    server.publish(&numbered(1..5));
    let first = server.get("/subscriptions/q/messages?limit=2");
    assert_eq!(names(&first.events()), ["a1", "a3"]);
    assert_eq!(server.get("/subscriptions/q/messages?limit=2").text, first.text);
    let acknowledge = |server: &Server, position: &str| {
        server.post("/subscriptions/q/ack", "application/json", format!("{{\"position\": {position}}}"))
    };
    acknowledge(&server, first.header("bdpl-position")).expect(204);
    acknowledge(&server, "99").refuses(400, "bad-request", "no position 99");

    server.crash_and_restart();
    let rest = server.get("/subscriptions/q/messages");
    assert_eq!(names(&rest.events()), ["a4"]);
    acknowledge(&server, rest.header("bdpl-position")).expect(204);
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| server.api.get("/subscriptions/q/messages?wait=60"));
        server.publish(&numbered(5..6));
        assert_eq!(names(&waiting.join().unwrap().events()), ["a5"]);
    });
    server.delete("/subscriptions/q").expect(204);
    server.crash_and_restart();
    server.get("/subscriptions/q/messages").refuses(404, "not-found", "no subscription");
}

#[test]
fn a_subscriber_is_told_what_retention_took_from_it() {
    let (server, receiver) = (Server::start(""), Receiver::start());
    receiver.status.store(500, Relaxed);
    subscribe(&server, "hook", json!({"callback": receiver.url})).expect(201);
    subscribe(&server, "queue", json!({})).expect(201);
    let last = server.publish(&numbered(1..3));
    server.delete(&format!("/streams/{X_S}")).expect(204);
    server.get("/subscriptions/queue/messages").refuses(410, "gone", "the stream's deletion, has passed");
    assert_eq!(server.get("/subscriptions/queue").json()["lost_before"], last + 1);
    let hook = eventually("the webhook to go on", || {
        Some(server.get("/subscriptions/hook").json()).filter(|hook| hook["position"].as_u64() >= Some(last))
    });
    assert_eq!(hook["lost_before"], last + 1);
    receiver.status.store(200, Relaxed);
    server.publish(&numbered(3..4));
    assert_eq!(bodies(&receiver, 1), ["a3"]);
}

#[test]
fn a_webhook_is_told_of_a_loss_until_it_has_taken_that_even_across_a_restart() {
    let (mut server, receiver) = (Server::start(""), Receiver::start());
    receiver.status.store(500, Relaxed);
    subscribe(&server, "hook", json!({"callback": receiver.url})).expect(201);
    let last = server.publish(&numbered(1..3));
    server.delete(&format!("/streams/{X_S}")).expect(204);
    server.publish(&numbered(3..5));
    eventually("a try of the next event", || receiver.last_call().filter(|call| call.body.contains("/a3")));
    server.crash_and_restart();
    receiver.status.store(200, Relaxed);
    let calls = receiver.taken(2);
    assert_eq!(calls[0].header("bdpl-lost-before"), (last + 1).to_string());
    assert!(!calls[1].head.contains("bdpl-lost-before"), "{calls:?}");
}

/// Not on a cluster, where the warning is in the log of whichever node applies retention.
#[test]
fn a_loss_to_retention_shows_in_the_metrics_and_the_log() {
    let (server, receiver) = (Server::start_single(""), Receiver::start());
    receiver.status.store(500, Relaxed);
    subscribe(&server, "hook", json!({"callback": receiver.url})).expect(201);
    subscribe(&server, "queue", json!({})).expect(201);
    server.put("/subscriptions/unharmed", json!({"stream": "Other"})).expect(201);
    let last = server.publish(&numbered(1..3));
    server.delete(&format!("/streams/{X_S}")).expect(204);
    for (id, lost_before) in [("hook", last + 1), ("queue", last + 1), ("unharmed", 0)] {
        assert_eq!(server.metric(&format!("subscription_lost_before{{subscription=\"{id}\"}}")), lost_before);
    }
    let warnings = || server.log().matches("before the subscriber got them").count();
    eventually("a warning for each", || (warnings() == 2).then_some(()));

    assert!(server.follow(&format!("/streams/{X_S}/events"), Some(last - 1)).is_err());
    assert_eq!(server.metric("live_overtaken_total"), 1);
    assert!(server.log().contains("before a live subscriber got them"));
}

#[test]
fn a_callback_reaches_only_what_allow_outbound_lists() {
    let (mut server, receiver) = (Server::start(""), Receiver::start());
    let by_name = receiver.url.replace("127.0.0.1", "localhost");
    subscribe(&server, "address", json!({"callback": receiver.url})).expect(201);
    subscribe(&server, "name", json!({"callback": by_name})).expect(201);
    server.arguments = "--allow-outbound 127.0.0.2".to_owned();
    server.crash_and_restart();
    for url in [&receiver.url, &by_name] {
        subscribe(&server, "new", json!({"callback": url})).refuses(
            403,
            "outbound-not-allowed",
            "allow_outbound",
        );
    }
    server.publish(&numbered(1..2));
    for id in ["address", "name"] {
        let error = eventually("a refusal", || {
            server.get(&format!("/subscriptions/{id}")).json()["last_error"].as_str().map(str::to_owned)
        });
        assert!(error.contains("allow_outbound"), "{error}");
    }
    assert!(receiver.calls().is_empty());
}

#[test]
fn a_filter_loses_nothing_when_what_it_did_not_want_expires() {
    let mut server = Server::start("");
    subscribe(&server, "indexed", json!({"filter": "?e <http://example.org/v> 9"})).expect(201);
    subscribe(&server, "tested", json!({"filter": "?e <http://example.org/v> ?v FILTER (?v > 8)"}))
        .expect(201);
    server.publish(&numbered(1..5));
    server.put(&format!("/streams/{X_S}"), json!({"retention": {"bytes": 0}})).expect(200);
    server.put(&format!("/streams/{X_S}"), json!({"retention": null})).expect(200);
    server.crash_and_restart();
    server.publish(&numbered(9..10));
    for id in ["indexed", "tested"] {
        assert_eq!(names(&server.get(&format!("/subscriptions/{id}/messages")).expect(200).events()), ["a9"]);
    }
}
