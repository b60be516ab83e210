use serde_json::json;

use crate::support::server::{Answer, Api, Receiver, Server, eventually, names, parse, send, values};
use crate::support::soap::{NAMESPACES, envelope, message, native, notification, texts, topics};
use crate::support::with_prefixes;

const API: &str = "/play/api/v1/platform";
const STREAMS: &str = "http://streams.event-processing.org/ids/";

fn form(api: &Api, path: &str, fields: &[(&str, &str)]) -> Answer {
    send(api.request("POST", &format!("{API}/{path}")).form(fields))
}

#[test]
fn three_missed_calls_reach_each_sort_of_subscriber_across_a_kill() {
    let (mut server, [by_soap, by_rest]) = (Server::start(""), [(); 2].map(|()| Receiver::start()));
    let block =
        |n| format!("EVENT ?id{n} {{ ?e{n} a x:Call ; :stream s:Calls\\#stream ; x:from ?from ; x:to ?to }}");
    let blocks = [1, 2, 3].map(block).join(" SEQ ");
    let pattern = format!(
        "CONSTRUCT {{ :e :stream s:Missed\\#stream ; x:from ?from }} WHERE {{ WINDOW {{ {blocks} }} ('PT3M'^^xsd:duration, sliding) }}"
    );
    form(&server, "patterns", &[("pattern", &with_prefixes(&pattern))]).expect(201);
    let pull_point = server.pull_point();
    [&by_soap.url, &pull_point]
        .into_iter()
        .for_each(|consumer| _ = server.subscribe(consumer, &topics("s:Missed")));
    server
        .send_json(
            "POST",
            &format!("{API}/subscriptions"),
            json!({ "resource": format!("{STREAMS}Missed#stream"), "subscriber": by_rest.url }),
        )
        .expect(201);
    // By their own times they are years apart.
    let call = |server: &Server, year| {
        let event = native(&format!(
            "[] a x:Call ; x:from 'ada' ; x:to 'bob' ; :endTime '{year}-01-01T00:00:00'^^xsd:dateTime ."
        ));
        server
            .soap_to("/petals/services/NotificationConsumerPortService", &notification("s:Calls", &event))
            .expect(202);
    };
    call(&server, 2011);
    call(&server, 2012);
    server.crash_and_restart();
    let mut live = server.follow("/streams/Missed/events", None).unwrap();
    call(&server, 2013);

    let alert = parse(&live.next().unwrap().1);
    assert_eq!(values(&alert, "from"), ["ada"]);
    for messages in [by_soap.messages(1), by_rest.messages(1), server.pull(&pull_point)] {
        assert_eq!(
            names(&bdpl::parse_events(bdpl::EventFormat::TriG, "none", &messages.concat()).unwrap()),
            names(&alert)
        );
    }
}

#[test]
fn publish_takes_rdf_xml_and_a_notify() {
    let server = Server::start("");
    let bare = format!("<n:Notify {NAMESPACES}>{}</n:Notify>", message("s:Other", &native("[] x:n 3 .")));
    let messages = [
        with_prefixes("[] x:n 1 ."),
        "<urn:a> <http://example.org/n> \"2\" <urn:g> .".to_owned(),
        bare,
        envelope("", &notification("s:S", &native("[] x:n 4 ."))),
        "<a>5</a>".to_owned(),
    ];
    for (text, resource) in messages
        .iter()
        .zip([format!("{STREAMS}S#stream"), format!("{STREAMS}S"), "S".to_owned()].iter().cycle())
    {
        form(&server, "publish", &[("resource", resource), ("message", text)]).expect(200);
    }
    let latin = "resource=S&message=%5B%5D+%3Chttp://example.org/n%3E+%22%E6%22+.";
    server
        .post(&format!("{API}/publish/"), "application/x-www-form-urlencoded; charset=ISO-8859-1", latin)
        .expect(200);
    assert_eq!(values(&server.events("S"), "n"), ["1", "2", "3", "4", "", "æ"]);
    let rdf = "<?xml version='1.0' encoding='ISO-8859-1'?><r:RDF xmlns:r='http://www.w3.org/1999/02/22-rdf-syntax-ns#' xmlns:x='http://example.org/'><r:Description x:n='é'/></r:RDF>";
    form(&server, "publish", &[("resource", "T"), ("message", rdf)]).expect(200);
    assert_eq!(values(&server.events("T"), "n"), ["é"]);
    let wrong = [
        (server.post(&format!("{API}/publish"), "application/x-www-form-urlencoded", latin), "is not UTF-8"),
        (
            form(
                &server,
                "publish",
                &[("resource", "S"), ("message", &envelope("<x:Key e:mustUnderstand='1'/>", ""))],
            ),
            "must be understood",
        ),
        (form(&server, "publish", &[("resource", "S")]), "the field `message`"),
        (form(&server, "publish", &[("resource", "S"), ("message", "<a><b></a>")]), "not well-formed"),
    ];
    for (answer, words) in wrong {
        assert!(answer.expect(400).json()["message"].as_str().unwrap().contains(words));
    }
}

#[test]
fn patterns_and_subscriptions_are_listed_shown_and_deleted() {
    let (server, receiver) = (Server::start(""), Receiver::start());
    let ada = server.add_user("ada");
    let text = with_prefixes(
        "CONSTRUCT { :e :stream s:Out\\#stream ; x:n ?n } WHERE { EVENT ?a { ?x :stream s:In\\#stream ; x:n ?n } }",
    );
    let analyze = || form(&ada, "patterns/analyze", &[("pattern", &text)]).expect(200).json();
    assert!(
        form(&ada, "patterns", &[("pattern", &text)]).expect(412).json()["message"]
            .as_str()
            .unwrap()
            .contains("In")
    );
    assert_eq!(
        (&analyze()["allowed"], &analyze()["input_streams"]),
        (&json!(false), &json!([format!("{STREAMS}In#stream")]))
    );
    form(&ada, "patterns/analyze", &[("pattern", "CONSTRUCT")]).expect(400);
    server.grant("ada In subscribe");
    assert_eq!(analyze()["allowed"], true);

    let pattern = form(&ada, "patterns", &[("pattern", &text)]).expect(201).json();
    let fields = json!({ "resource": format!("{STREAMS}Out#stream"), "subscriber": receiver.url });
    let subscription =
        ada.send_json("POST", &format!("{API}/subscriptions"), fields.clone()).expect(201).json();
    assert_eq!(
        (&pattern["data"], &subscription["resource"], &subscription["subscriber"]),
        (&json!(text), &fields["resource"], &fields["subscriber"])
    );
    server.soap(&notification("s:In", &native("[] x:n 1 ."))).expect(202);
    assert_eq!(texts(&eventually("the result", || receiver.calls().pop()).body, "Topic"), ["t:Out"]);
    for (collection, id, made) in
        [("patterns", "pattern_id", pattern), ("subscriptions", "subscription_id", subscription)]
    {
        let path = format!("{API}/{collection}/{}", made[id].as_str().unwrap());
        assert_eq!(made["resource_url"], format!("{}{path}", server.url));
        assert_eq!(
            (ada.get(&path).json(), ada.get(&format!("{API}/{collection}")).json()),
            (made.clone(), json!([made]))
        );
        ada.delete(&path).expect(204);
        assert!(ada.get(&path).expect(404).json()["message"].is_string());
    }
}

#[test]
fn topics_and_streams_are_those_that_the_caller_has_a_mode_on() {
    let server = Server::start("");
    let ada = server.add_user("ada");
    ["s:Calls", "s:Hidden"].into_iter().for_each(|topic| server.notify(topic, "first"));
    server.grant("ada Calls subscribe");
    let url = |collection: &str| format!("{}{API}/{collection}/Calls", server.url);
    let topic = json!({ "name": "Calls", "ns": STREAMS, "prefix": "s", "resource_url": url("topics") });
    let stream = json!({ "id": format!("{STREAMS}Calls#stream"), "resource_url": url("streams") });
    for (collection, one) in [("topics", topic), ("streams", stream)] {
        assert_eq!(ada.get(&format!("{API}/{collection}/Calls")).json(), one);
        assert_eq!(ada.get(&format!("{API}/{collection}")).json(), json!([one]));
    }
    for (rest, status) in [
        ("Calls/access/subscribe", 200),
        ("Calls/access/Notify", 403),
        ("Hidden/access/read", 403),
        ("Calls/access/fly", 400),
    ] {
        assert!(ada.get(&format!("{API}/streams/{rest}")).expect(status).json()["message"].is_string());
    }
}
