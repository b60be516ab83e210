use serde_json::json;

use crate::support::server::{Server, eventually};
use crate::support::soap::{notification, subscription, texts, topics};
use crate::{NONE, in_rest};

#[test]
fn a_pull_point_gives_each_message_once_and_in_order_across_crashes() {
    let mut server = Server::start("");
    let (pull_point, other) = (server.pull_point(), server.pull_point());
    ["s:A", "s:B"].into_iter().for_each(|topic| _ = server.subscribe(&pull_point, &topics(topic)));
    server.notify("s:A", "1 2");
    server.notify("s:B", "3");
    server.soap_to(&pull_point, &notification("x:Direct", "<x:word>4</x:word>")).expect(202);
    server.notify("s:A", "5");
    let take = |server: &Server, most: usize| {
        server
            .soap_to(
                &pull_point,
                &format!("<n:GetMessages><n:MaximumNumber>{most}</n:MaximumNumber></n:GetMessages>"),
            )
            .expect(200)
            .text
    };
    assert_eq!(texts(&take(&server, 0), "word"), NONE);
    assert_eq!(texts(&take(&server, 3), "word"), ["1", "2", "3"]);
    server.crash_and_restart();
    assert_eq!(texts(&take(&server, 9), "Topic"), ["x:Direct", "t:A"]);
    server.crash_and_restart();
    assert_eq!(server.pull(&pull_point), NONE);
    assert_eq!(server.pull(&other), NONE);
}

#[test]
fn clients_that_pull_at_once_share_the_messages() {
    let server = Server::start("");
    let pull_point = server.pull_point();
    ["s:A", "s:B/*"].into_iter().for_each(|topic| _ = server.subscribe(&pull_point, &topics(topic)));
    for start in (0..3000).step_by(100) {
        let words = Vec::from_iter((start..start + 100).map(|n| n.to_string())).join(" ");
        server.notify(["s:A", "s:B/C", "s:B/D"][start / 100 % 3], &words);
    }
    let drain = || {
        Vec::from_iter(
            std::iter::repeat_with(|| server.pull(&pull_point)).take_while(|some| !some.is_empty()).flatten(),
        )
    };
    let shares =
        std::thread::scope(|scope| [(); 3].map(|()| scope.spawn(drain)).map(|client| client.join().unwrap()));
    let shares = shares.map(|share| Vec::from_iter(share.iter().map(|word| word.parse::<usize>().unwrap())));
    assert!(shares.iter().all(|share| share.is_sorted()));
    let mut all = shares.concat();
    all.sort();
    assert_eq!(all, Vec::from_iter(0..3000));
}

#[test]
fn what_is_in_a_pull_point_outlasts_a_pause_and_its_subscription() {
    let server = Server::start("");
    let pull_point = server.pull_point();
    let path = server.subscribe(&pull_point, &topics("s:S"));
    server.notify("s:S", "1");
    server.soap_to(&path, "<n:PauseSubscription/>").expect(200);
    server.notify("s:S", "2");
    assert_eq!(server.pull(&pull_point), ["1"]);
    server.soap_to(&path, "<n:ResumeSubscription/>").expect(200);
    server.soap_to(&path, "<n:Unsubscribe/>").expect(200);
    server.notify("s:S", "3");
    server.soap_to(&path, "<n:Unsubscribe/>").faults("ResourceUnknown", "");
    assert_eq!(server.pull(&pull_point), ["2"]);
    eventually("its removal", || (server.get(&in_rest(&path)).status == 404).then_some(()));
}

#[test]
fn a_pull_points_subscriptions_go_with_it() {
    let server = Server::start("");
    let pull_point = server.pull_point();
    server.subscribe(&pull_point, &topics("s:S"));
    server.soap_to(&pull_point, "<n:DestroyPullPoint/>").expect(200);
    assert_eq!(server.get("/subscriptions").json(), json!([]));
    server.soap_to(&pull_point, "<n:GetMessages/>").faults("ResourceUnknown", "no pull point");
    server
        .soap(&subscription(&format!("{}{pull_point}", server.url), ""))
        .faults("SubscribeCreationFailed", "no pull point");
}

#[test]
fn a_loss_to_retention_is_told_once() {
    let server = Server::start("");
    let pull_points = ["s:S", "s:*"].map(|topic| {
        let pull_point = server.pull_point();
        server.subscribe(&pull_point, &topics(topic));
        pull_point
    });
    server.notify("s:S", "lost");
    server.put("/streams/S", json!({ "retention": { "bytes": 1 } })).expect(200);
    eventually("retention", || server.events("S").is_empty().then_some(()));
    server.put("/streams/S", json!({ "retention": null })).expect(200);
    server.notify("s:S", "kept");
    for pull_point in pull_points {
        server.soap_to(&pull_point, "<n:GetMessages/>").faults("UnableToGetMessages", "retention took");
        assert_eq!(server.pull(&pull_point), ["kept"]);
    }
}

#[test]
fn a_change_by_rest_doubles_no_message() {
    let server = Server::start("");
    let pull_point = server.pull_point();
    let paths = [in_rest(&server.subscribe(&pull_point, &topics("s:S"))), in_rest(&pull_point)];
    let words = Vec::from_iter((0..200).map(|n| n.to_string()));
    server.notify("s:S", &words.join(" "));
    let take = || {
        texts(
            &server
                .soap_to(&pull_point, "<n:GetMessages><n:MaximumNumber>1</n:MaximumNumber></n:GetMessages>")
                .text,
            "word",
        )
        .pop()
    };
    std::thread::scope(|scope| {
        scope.spawn(|| {
            paths
                .iter()
                .cycle()
                .take(200)
                .for_each(|path| _ = server.put(path, json!({ "batch": 2 })).expect(200))
        });
        assert_eq!(Vec::from_iter(std::iter::from_fn(take)), words);
    });
}
