use serde_json::json;

use crate::support::server::{Receiver, Server, eventually, send, values};
use crate::support::soap::{envelope, native, notification, subscription, texts, topics};
use crate::{NONE, in_rest};

#[test]
fn a_subscriber_without_permission_gets_a_fault_and_nothing_else() {
    let (server, [refused, witness]) = (Server::start(""), [(); 2].map(|()| Receiver::start()));
    let eve = server.add_user("eve");
    server.notify("s:Secret", "before");
    for filter in [
        topics("s:Secret"),
        topics("s:Nothing"),
        topics("s:*"),
        topics("s://*"),
        topics("s:Secret|s:Other"),
        String::new(),
    ] {
        let answer =
            eve.soap(&subscription(&refused.url, &filter)).faults("SubscribeCreationFailed", "`eve`");
        assert_eq!(texts(&answer.text, "ErrorCode"), ["forbidden"]);
        assert!(filter.contains("Secret") || !answer.text.contains("Secret"));
        println!("{}", texts(&answer.text, "faultstring")[0]);
    }
    eve.soap("<n:GetCurrentMessage><n:Topic>s:Secret</n:Topic></n:GetCurrentMessage>")
        .faults("TopicNotSupported", "`read`");
    server.subscribe(&witness.url, &topics("s:*"));
    server.notify("s:Secret", "after");
    assert_eq!(witness.messages(1), ["after"]);
    assert!(refused.calls().is_empty() && eve.get("/subscriptions").json() == json!([]));
    assert_eq!(values(&server.events("Audit"), "code").iter().filter(|code| *code == "forbidden").count(), 7);
}

#[test]
fn a_wildcard_follows_its_owners_permissions() {
    let (mut server, receiver) = (Server::start(""), Receiver::start());
    let ada = server.add_user("ada");
    server.grant("ada Open subscribe");
    let pull_point = ada.pull_point();
    let [path, _] = [&pull_point, &receiver.url].map(|consumer| ada.subscribe(consumer, &topics("s:*")));
    ada.soap(&subscription(&receiver.url, &topics("s:Open|s:Later")))
        .faults("SubscribeCreationFailed", "Later");
    server.notify("s:Later", "hidden");
    server.put_graph("g", "x:a x:p 1 .").expect(201);
    server.grant("ada Later subscribe");
    server.notify("s:Later", "1");
    server.notify("s:Open", "2");
    assert_eq!(receiver.messages(2), ["1", "2"]);
    server.crash_and_restart();
    let ada = server.with_token(&ada.token);
    assert_eq!(ada.get(&in_rest(&path)).json()["lag"], 2);
    assert_eq!(ada.pull(&pull_point), ["1", "2"]);
    server.revoke("ada Later subscribe");
    server.notify("s:Later", "hidden");
    server.grant("ada Later subscribe");
    server.notify("s:Open", "3");
    assert_eq!(ada.pull(&pull_point), ["3"]);
    ada.put(&in_rest(&path), json!({ "after": 0 })).refuses(403, "forbidden", "goes back");
    eventually("the last message", || receiver.messages(3).contains(&"3".to_owned()).then_some(()));
    assert!(!receiver.messages(3).contains(&"hidden".to_owned()));
}

#[test]
fn a_revocation_is_told_to_a_pull_point_once() {
    let server = Server::start("");
    let ada = server.add_user("ada");
    server.grant("ada S subscribe");
    let pull_point = ada.pull_point();
    ada.subscribe(&pull_point, &topics("s:S"));
    server.revoke("ada S subscribe");
    server.notify("s:S", "hidden");
    ada.soap_to(&pull_point, "<n:GetMessages/>").faults("UnableToGetMessages", "`subscribe`");
    assert_eq!(ada.pull(&pull_point), NONE);
    server.grant("ada S subscribe");
    server.notify("s:S", "shown");
    assert_eq!(ada.pull(&pull_point), ["shown"]);
}

#[test]
fn permission_is_checked_on_the_events_own_stream() {
    let server = Server::start("");
    let ada = server.add_user("ada");
    server.notify("s:Theirs", "first");
    ada.soap(&notification("s:Mine", &native("[] :stream s:Theirs\\#stream ."))).faults("Base", "`notify`");
    ada.soap(&notification("s:Theirs", &native("[] :stream s:Mine\\#stream ."))).expect(202);
    assert_eq!((server.events("Theirs").len(), ada.events("Mine").len()), (1, 1));
    ada.soap("<br:RegisterPublisher><br:Topic>s:Theirs</br:Topic></br:RegisterPublisher>")
        .faults("PublisherRegistrationRejected", "`notify`");
}

#[test]
fn anothers_pull_point_is_as_if_it_were_not_there() {
    let server = Server::start("");
    let (ada, eve) = (server.add_user("ada"), server.add_user("eve"));
    let pull_point = ada.pull_point();
    eve.notify("s:Eves", "first");
    for request in ["<n:GetMessages/>", "<n:DestroyPullPoint/>", &notification("s:Eves", "<a/>")] {
        eve.soap_to(&pull_point, request).faults("ResourceUnknown", "no pull point");
    }
    eve.soap(&subscription(&format!("{}{pull_point}", server.url), ""))
        .faults("SubscribeCreationFailed", "no pull point");
    ada.soap_to(&pull_point, &notification("s:Eves", "<a>own</a>")).expect(202);
    assert_eq!((ada.pull(&pull_point), server.events("Eves").len()), (vec!["own".to_owned()], 1));
    let registration = ada.soap("<br:RegisterPublisher/>").reference();
    server.delete("/users/ada").expect(204);
    assert_eq!(server.get("/subscriptions").json(), json!([]));
    server.soap_to(&registration, "<br:DestroyRegistration/>").faults("ResourceUnknown", "");
}

#[test]
fn a_token_may_come_in_each_of_three_ways() {
    let server = Server::start("");
    let ada = server.add_user("ada");
    let with_password = |kind: &str, token: &str| {
        let header = format!(
            r##"<w:Security e:mustUnderstand="1" xmlns:w="http://docs.oasis-open.org/wss/2004/01/oasis-200401-wss-wssecurity-secext-1.0.xsd">
               <w:UsernameToken><w:Username>ada</w:Username><w:Password Type="#{kind}">{token}</w:Password></w:UsernameToken></w:Security>"##
        );
        send(server.http.post(format!("{}/wsn", server.url)).body(envelope(&header, "<n:CreatePullPoint/>")))
    };
    let plain = || server.http.post(format!("{}/wsn", server.url)).body(envelope("", "<n:CreatePullPoint/>"));
    with_password("PasswordText", &ada.token).expect(200);
    send(plain().basic_auth("ada", Some(&ada.token))).expect(200);
    send(plain().bearer_auth(&ada.token)).expect(200);
    with_password("PasswordText", "wrong").faults("FailedAuthentication", "not valid");
    with_password("PasswordDigest", &ada.token).faults("UnsupportedSecurityToken", "PasswordText");
    send(plain().bearer_auth("wrong")).faults("FailedAuthentication", "not valid");
    let unsigned = send(plain()).expect(401).faults("FailedAuthentication", "soap_guest");
    assert!(
        unsigned
            .headers
            .get_all("www-authenticate")
            .iter()
            .any(|scheme| scheme.as_bytes().starts_with(b"Basic"))
    );
    assert_eq!(ada.get("/subscriptions").json().as_array().unwrap().len(), 3);
}

#[test]
fn a_guest_has_its_users_permissions_and_only_over_soap() {
    let server = Server::start("--soap-guest legacy");
    let request = |topic: &str| {
        server.http.post(format!("{}/wsn", server.url)).body(envelope("", &notification(topic, "<a/>")))
    };
    send(request("s:Open")).faults("FailedAuthentication", "no enabled user");
    server.add_user("legacy");
    ["s:Open", "s:Closed"].into_iter().for_each(|topic| server.notify(topic, "first"));
    server.grant("legacy Open notify read");
    send(request("s:Open")).expect(202);
    send(request("s:Closed")).faults("Base", "`notify`");
    send(request("s:Open").bearer_auth("wrong")).expect(401);
    send(request("s:Open").header("origin", &server.url)).expect(401);
    send(server.http.get(format!("{}/streams/Open/events", server.url))).expect(401);
    server.put("/users/legacy", json!({ "groups": ["administrators"] })).expect(200);
    send(request("s:Open")).faults("FailedAuthentication", "administrator");
}
