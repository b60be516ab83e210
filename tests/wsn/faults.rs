use serde_json::json;

use crate::support::server::Server;
use crate::support::soap::{DIALECTS, envelope, notification, subscription, texts, topics};

#[test]
fn hostile_and_broken_xml_get_a_fault_that_names_the_place() {
    let server = Server::start("");
    let entities = String::from_iter(
        (1..10).map(|n| format!("<!ENTITY e{n} '{}'>", format!("&e{};", n - 1).repeat(10))),
    );
    let with = |payload: &str| envelope("", &notification("s:S", payload));
    let filter = |path: &str| {
        envelope(
            "",
            &subscription(
                "http://127.0.0.1:9/",
                &format!("<n:Filter><n:MessageContent>{path}</n:MessageContent></n:Filter>"),
            ),
        )
    };
    let cases = [
        (
            format!("<!DOCTYPE a [<!ENTITY e0 'ha'>{entities}]>{}", with("<a>&e9;</a>")),
            "Base",
            "line 1, column 1: a DOCTYPE is not accepted",
        ),
        (
            format!("<!DOCTYPE a [<!ENTITY e SYSTEM 'data/admin.token'>]>{}", with("<a>&e;</a>")),
            "Base",
            "a DOCTYPE is not accepted",
        ),
        (with(&("<a>".repeat(100_000) + &"</a>".repeat(100_000))), "Base", "past the limit of 64 levels"),
        (
            with(&format!("<a {}/>", String::from_iter((0..100_000).map(|n| format!("a{n}='' "))))),
            "Base",
            "256 attributes",
        ),
        (with(&format!("<a>{}</a>", "<b/>".repeat(600_000))), "Base", "500000 elements"),
        (with(&format!("<a>{}</a>", "x".repeat(1 << 20))), "Base", "message 1: the event is larger"),
        (with("\n<a></b>"), "Base", "line 4, column 4: this is not well-formed"),
        (
            with(
                "<mt:nativeMessage syntax='application/rdf+xml'><![CDATA[<!DOCTYPE a [<!ENTITY e 'ha'>]><a/>]]></mt:nativeMessage>",
            ),
            "Base",
            "RDF/XML, line 1, column 1: a DOCTYPE",
        ),
        (with("<nowhere:a/>"), "Base", "unknown namespace prefix"),
        (with("<a>&nbsp;</a>"), "Base", "unknown entity"),
        (with("<a/>")[..500].to_owned(), "Base", "not well-formed"),
        (String::new(), "Base", "not well-formed"),
        (
            filter("/nowhere:a"),
            "InvalidMessageContentExpression",
            "the prefix `nowhere:` in this XPath is not declared",
        ),
        (filter("//a["), "InvalidMessageContentExpression", "at its character 5"),
        (
            filter(&("(".repeat(900) + "1" + &")".repeat(900))),
            "InvalidMessageContentExpression",
            "nested more than",
        ),
        (filter("//*[//*[//*[//*[//*]]]]"), "InvalidMessageContentExpression", "costs too much"),
    ];
    for (request, name, words) in cases {
        let began = std::time::Instant::now();
        server.post("/wsn", "text/xml", request).faults(name, words);
        println!("{:7.1} ms  {name}Fault: {words}", began.elapsed().as_secs_f64() * 1e3);
    }
    assert!(server.events("S").is_empty() && server.get("/subscriptions").json() == json!([]));
}

#[test]
fn each_wrong_request_gets_the_standards_fault() {
    let server = Server::start("");
    let subscribe = |rest: &str| subscription("http://127.0.0.1:9/", rest);
    let in_dialect =
        |dialect: &str, text: &str| subscribe(&topics(text).replace(&format!("{DIALECTS}Full"), dialect));
    let cases = [
        (in_dialect("urn:other", "s:A"), "TopicExpressionDialectUnknown", "urn:other"),
        (in_dialect(&format!("{DIALECTS}Simple"), "s:A/B"), "InvalidTopicExpression", "has no `/`"),
        (in_dialect(&format!("{DIALECTS}Concrete"), "s:*"), "InvalidTopicExpression", "has no `*`"),
        (subscribe(&topics("nowhere:A")), "InvalidTopicExpression", "not declared"),
        (subscribe(&topics("s:A//")), "InvalidTopicExpression", "expected a topic"),
        (subscribe("<n:Filter><n:ProducerProperties/></n:Filter>"), "InvalidFilter", "ProducerProperties"),
        (
            subscribe("<n:SubscriptionPolicy><x:Fast/></n:SubscriptionPolicy>"),
            "UnrecognizedPolicyRequest",
            "Fast",
        ),
        (
            subscribe("<n:InitialTerminationTime>soon</n:InitialTerminationTime>"),
            "UnacceptableInitialTerminationTime",
            "`soon`",
        ),
        (subscribe("<n:Filtre/>"), "Base", "does not belong in Subscribe"),
        (subscription("ftp://127.0.0.1/", ""), "SubscribeCreationFailed", "http"),
        (notification("s:A|s:B", "<a/>"), "InvalidTopicExpression", "has no `|`"),
        (notification("s:A", "text"), "Base", "expected one element"),
        (notification("s:Audit", "<a/>"), "Base", "only the server publishes"),
        (
            "<br:RegisterPublisher><br:Demand>true</br:Demand></br:RegisterPublisher>".to_owned(),
            "PublisherRegistrationRejected",
            "Demand",
        ),
        ("<x:Hello/>".to_owned(), "Base", "is no request of WS-Notification"),
    ];
    for (body, name, words) in cases {
        server.soap(&body).faults(name, words);
    }
    let with_header =
        |header: &str| server.post("/wsn", "text/xml", envelope(header, "<n:CreatePullPoint/>"));
    with_header("<x:Secret e:mustUnderstand='1'/>").faults("MustUnderstand", "Secret");
    with_header("<a:ReplyTo><a:Address>http://127.0.0.1:9/</a:Address></a:ReplyTo>")
        .faults("OnlyAnonymousAddressSupported", "");
    server.post("/wsn", "text/xml", "<Envelope xmlns='urn:soap3'/>").faults("VersionMismatch", "");
    assert_eq!(
        texts(&with_header("<a:MessageID>urn:a&amp;b</a:MessageID>").expect(200).text, "RelatesTo"),
        ["urn:a&b"]
    );
}

#[test]
fn the_servers_limits_give_faults_too() {
    let server = Server::start(
        "--limit xml-depth=8 --limit body=4KB --limit subscriptions=1 --allow-outbound=hooks.invalid",
    );
    server.soap(&notification("s:S", "<a><a><a><a/></a></a></a>")).faults("Base", "8 levels");
    server.soap(&" ".repeat(5000)).faults("Base", "limit `body`");
    server.soap(&subscription("http://127.0.0.1:9/", "")).faults("SubscribeCreationFailed", "allow_outbound");
    server.pull_point();
    server.soap("<n:CreatePullPoint/>").faults("UnableToCreatePullPoint", "limit `subscriptions`");
    let answer = server.post("/wsn", "application/soap+xml", "<").expect(400);
    assert_eq!(texts(&answer.text, "Value"), ["soap:Sender"]);
}
